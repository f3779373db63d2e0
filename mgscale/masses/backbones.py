"""Pretrained timm networks that turn a crop into one vector."""

import copy
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mgscale.errors import InputError, MgscaleError
from mgscale.masses.settings import BackboneSettings, ExtractorSettings
from mgscale.models.resnet import fastest_dtype
from mgscale.models.weights import from_hub

_BATCH = {"cpu": 16, "cuda": 256}
# Quarter turns, and whether to flip. The first two, and the first four, are as unlike each other as they can be.
_VIEWS = ((0, False), (1, True), (2, False), (3, True), (0, True), (1, False), (2, True), (3, False))

logging.getLogger("timm").setLevel(logging.ERROR)


class Backbone(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, settings: BackboneSettings, pretrained: bool) -> None:
        super().__init__()
        self.settings, config = settings, _config(settings.name)
        options: dict[str, Any] = {"img_size": settings.px} if config.fixed_input_size else {}
        if settings.stages:
            options |= {"features_only": True, "out_indices": settings.stages}
        if pretrained:
            options["pretrained_cfg_overlay"] = {"file": str(weights_file(settings)), "custom_load": False}
        self.register_buffer("mean", 255 * torch.tensor(config.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(config.std).view(-1, 1, 1), persistent=False)
        try:
            self.network: Any = timm.create_model(settings.name, pretrained, **options).eval()
            with torch.no_grad():
                self.width = self(torch.zeros(1, settings.px, settings.px)).shape[1]
        except Exception as error:
            cause = str(error).partition("\n")[0][:200] or type(error).__name__
            raise InputError(
                f"Cannot use the backbone {settings.name} ({cause}). Check its px, stages and weights."
            ) from None

    def forward(self, crops: Tensor) -> Tensor:
        """Float32 [n, width] for crops [n, side, side] in 0..255."""
        grey, px = _middle(crops[:, None], self.settings.zoom).float(), self.settings.px
        if grey.shape[-1] != px:
            grey = F.interpolate(grey, px, mode="bilinear", antialias=True)
        x = ((grey - self.mean) / self.std).to(self.mean.dtype).contiguous(memory_format=torch.channels_last)
        if not self.settings.stages:
            return self.network.forward_head(self.network.forward_features(x), pre_logits=True).float()
        last = str(getattr(self.network, "output_fmt", "")).endswith("NHWC")
        maps = (stage.movedim(3, 1) if last else stage for stage in self.network(x))
        # The middle of a map lies on the mass. Averaged with the surroundings, it says much less.
        return torch.cat([_middle(m, self.settings.centre).mean((2, 3), dtype=torch.float32) for m in maps], 1)


class Backbones(nn.Module):
    """One or more backbones side by side."""

    def __init__(self, settings: ExtractorSettings, pretrained: bool = False) -> None:
        super().__init__()
        members = [Backbone(backbone, pretrained) for backbone in settings.backbones]
        self.members, self.views = nn.ModuleList(members), settings.views
        self.widths = [member.width for member in members]

    def forward(self, crops: Tensor) -> Tensor:
        return torch.cat([member(crops) for member in self.members], 1)

    def own_classifiers(self) -> Sequence[nn.Module]:
        """The layers that gave ImageNet's classes, in those backbones that still have them."""
        return [m.network.get_classifier() for m in self.members if isinstance(m, Backbone) and not m.settings.stages]


class Pooler:
    """A frozen copy of the backbones, in the device's fastest precision."""

    def __init__(self, backbones: Backbones, device: torch.device) -> None:
        self.device, self.backbones = device, copy.deepcopy(backbones).eval().to(device, fastest_dtype(device))
        for parameter in self.backbones.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)

    @torch.inference_mode()
    def __call__(self, crops: np.ndarray) -> np.ndarray:
        """Float32 [n, width], averaged over the views."""
        pooled = [np.empty((0, sum(self.backbones.widths)), np.float32)]
        views = self.backbones.views
        for start in range(0, len(crops), size := _BATCH[self.device.type] // views):
            batch = torch.tensor(crops[start : start + size], device=self.device)
            vectors = self.backbones(torch.cat([view_of(batch, view) for view in range(views)]))
            pooled.append(vectors.unflatten(0, (views, -1)).mean(0).cpu().numpy())
        return np.concatenate(pooled)


def view_of(crops: Tensor, view: int) -> Tensor:
    turns, flipped = _VIEWS[view % len(_VIEWS)]
    turned = crops.rot90(turns, (1, 2))
    return turned.flip(2) if flipped else turned


def _middle(maps: Tensor, share: float) -> Tensor:
    side = maps.shape[-1]
    margin = min(round(side * (1 - share) / 2), (side - 1) // 2)
    return maps[..., margin : side - margin, margin : side - margin]


def _config(name: str) -> Any:
    try:
        if timm.is_model(name):
            return timm.get_pretrained_cfg(name)
    except RuntimeError:
        pass
    raise InputError(f"timm has no backbone {name!r}. `timm.list_pretrained()` lists their names.")


def weights_file(settings: BackboneSettings) -> Path:
    if settings.weights:
        if not settings.weights.endswith(".safetensors") or not Path(settings.weights).is_file():
            raise InputError(f"The weights {settings.weights} must be a .safetensors file that exists.")
        return Path(settings.weights)
    try:
        return from_hub(_config(settings.name).hf_hub_id or settings.name)
    except MgscaleError:
        raise MgscaleError(
            f"Cannot fetch the weights of {settings.name} from Hugging Face. Check the network, or name a local "
            ".safetensors file in --config: as the backbone's `weights` for `masses`, else as tune.second_look_weights."
        ) from None
