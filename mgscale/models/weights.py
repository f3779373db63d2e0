"""Pretrained ResNet weights, by timm name or from a file."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from mgscale.errors import InputError, MgscaleError
from mgscale.settings import IngestSettings

if TYPE_CHECKING:
    from torch import nn

Weights = dict[str, np.ndarray]


def fetch_weights(source: str) -> Weights:
    """The convolutions and batch norms of a ResNet of basic blocks, under torchvision's names.

    A cached copy is used without asking the network.
    """
    path = Path(source) if source.endswith(".safetensors") or Path(source).is_file() else from_hub(source)
    try:
        weights = load_file(path)
    except (OSError, SafetensorError, TypeError) as error:
        raise InputError(f"Cannot read the weights in {source}, which must be a safetensors file: {error}") from None
    basic = "layer4.0.downsample.1.running_var" in weights and "layer1.0.conv3.weight" not in weights
    if not basic or np.shape(weights.get("conv1.weight", 0)) != (64, 3, 7, 7) or any(".se." in k for k in weights):
        raise InputError(f"The weights {source} are not those of a ResNet-18 or ResNet-34.")
    return {key: value for key, value in weights.items() if not key.startswith("fc.") and value.ndim}


def weights_for(settings: IngestSettings, module: "nn.Module | None") -> Weights:
    """Those of the user's own encoder, if there is one."""
    if (module is not None) != (settings.mode == "own"):
        raise InputError('An encoder of your own and ingest.mode = "own" go together. Pass it as `encoder` in Python.')
    if module is None:
        return fetch_weights(settings.weights)
    return {name: value.cpu().contiguous().numpy() for name, value in module.state_dict().items()}


def cached_file(name: str) -> str | None:
    """Where the weights of this name lie, if they have been downloaded."""
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(_repository(name), "model.safetensors")
    return cached if isinstance(cached, str) else None


def _repository(name: str) -> str:
    return name if "/" in name else f"timm/{name}"


def from_hub(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    repository = _repository(name)
    try:
        return Path(cached_file(name) or hf_hub_download(repository, "model.safetensors"))
    except Exception as error:
        raise MgscaleError(
            f"Cannot fetch the weights {repository} from Hugging Face ({type(error).__name__}). Check the name and "
            "the network, or set ingest.weights in --config to a local .safetensors file."
        ) from None
