"""The tuned encoder: a ResNet whose later stages learn lesions from pixels, and read each quarter of a tile."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mgscale.models import winograd
from mgscale.models.batch import Prediction
from mgscale.models.networks import class_bias_for, to_prediction
from mgscale.models.resnet import GreyResNet, make_stage
from mgscale.models.weights import Weights

TILE_PX, CELL_PX = 32, 16
_HEAD = "head."


class Crops(NamedTuple):
    maps: Tensor  # [pictures, 64, height, width], from the first stage, which is not tuned
    label: Tensor  # int64 [cells], in reading order
    offsets: Tensor  # [cells, 4], as in `geometry.to_offsets`


def shrink(pixels: np.ndarray, tile_px: int) -> np.ndarray:
    """A breast of whole tiles at the size at which the tuned encoder sees it."""
    height, width = (side // tile_px * TILE_PX for side in pixels.shape)
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)


class Head(nn.Module):
    class_bias: Tensor
    HIDDEN = 256

    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__()
        self.near, self.far = nn.Linear(256, self.HIDDEN), nn.Linear(512, self.HIDDEN)
        self.out = nn.Linear(self.HIDDEN, 9)
        with torch.no_grad():
            self.out.bias[0] = -2  # lesions are rare
        self.register_buffer("class_bias", class_bias_for(classes))

    def forward(self, third: Tensor, fourth: Tensor) -> Tensor:
        """[pictures, rows, columns, 9] from the maps of stages 3 and 4."""
        far = self.far(fourth.float().permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        far = F.interpolate(far, scale_factor=2, mode="bilinear").permute(0, 2, 3, 1)
        return self.out(F.gelu(self.near(third.float().permute(0, 2, 3, 1)) + far))


class _LearningConv(nn.Module):
    def __init__(self, weights: Weights, name: str, norm: str, stride: int) -> None:
        super().__init__()
        self.name, self.norm_name, self.stride = name, norm, stride
        self.weight = nn.Parameter(torch.tensor(weights[f"{name}.weight"]))
        self.norm = nn.BatchNorm2d(len(self.weight))
        own = {key.removeprefix(f"{norm}."): value for key, value in weights.items() if key.startswith(f"{norm}.")}
        self.norm.load_state_dict({key: torch.tensor(value) for key, value in own.items()})

    def forward(self, x: Tensor, residual: Tensor | None = None, relu: bool = True) -> Tensor:
        y = self.norm(self._convolve(x))
        y = y if residual is None else y + residual
        return y.relu() if relu else y

    def _convolve(self, x: Tensor) -> Tensor:
        padding = self.weight.shape[-1] // 2
        if not x.is_cpu or x.dtype != torch.float32:
            return F.conv2d(x, self.weight.to(x.dtype), None, self.stride, padding)
        if self.stride == 1:
            return winograd.Convolution.apply(x, self.weight)
        # In float32, oneDNN is fast only with channels first.
        y = F.conv2d(x.contiguous(), self.weight, None, self.stride, padding)
        return y.contiguous(memory_format=torch.channels_last)


class LearningEncoder(nn.Module):
    """Stages 2 to 4 and the head, as they train. `weights` are pretrained ones, or those of an earlier tuning."""

    def __init__(self, weights: Weights, classes: Sequence[str]) -> None:
        super().__init__()
        # The later blocks of stage 4 would take a third of the time, and see far beyond a crop.
        self._start = weights = {k: v for k, v in weights.items() if not k.startswith("layer4") or "layer4.0" in k}
        self.stages = nn.ModuleList(
            make_stage(weights, n, lambda *own: _LearningConv(weights, *own)) for n in (2, 3, 4)
        )
        self.head = Head(classes)
        learnt = {
            name: torch.tensor(weights[_HEAD + name])
            for name, _ in self.head.named_parameters()
            if _HEAD + name in weights
        }
        self.head.load_state_dict(self.head.state_dict() | learnt)

    def forward(self, crops: Crops, draw: int = 0) -> Prediction:
        # Gradients would underflow in float16.
        maps = (
            crops.maps.to(torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float32)
            if crops.maps.is_cuda
            else crops.maps
        )
        third = self.stages[1](self.stages[0](maps))
        return to_prediction(self.head(third, self.stages[2](third)).flatten(0, 2), self.head.class_bias)

    def weights(self) -> Weights:
        """The whole ResNet under torchvision's names, and the head."""
        learnt = self.head.state_dict(prefix=_HEAD)
        for conv in (module for module in self.modules() if isinstance(module, _LearningConv)):
            learnt |= {f"{conv.name}.weight": conv.weight, **conv.norm.state_dict(prefix=f"{conv.norm_name}.")}
        return self._start | {
            name: value.contiguous().numpy(force=True) for name, value in learnt.items() if value.ndim
        }


class TunedEncoder:
    def __init__(self, weights: Weights, device: torch.device) -> None:
        self.network, self.head, self.device = GreyResNet.on(device, weights, 4), Head(["normal"]).to(device), device
        self.head.load_state_dict({name: torch.tensor(weights[_HEAD + name]) for name in self.head.state_dict()})

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray, cells: np.ndarray, tile_px: int) -> tuple[np.ndarray, np.ndarray]:
        """Class probabilities [tiles, 4, 5] and offsets [tiles, 4, 4] for the quarters of each of the `cells`."""
        grey = torch.tensor(shrink(pixels, tile_px), device=self.device)[None]
        upright, turned = self.head(*self.network(torch.stack([grey, grey.flip(1, 2)]))[2:])
        turned = turned.flip(0, 1)
        turned[..., 5:7] *= -1
        by_tile = ((upright + turned) / 2).unflatten(1, (-1, 2)).unflatten(0, (-1, 2))
        rows, columns = torch.tensor(cells.T, device=self.device).long()
        log_probabilities, offsets = to_prediction(by_tile[rows, :, columns].flatten(0, 2), self.head.class_bias)
        return log_probabilities.exp().view(-1, 4, 5).cpu().numpy(), offsets.reshape(-1, 4, 4).cpu().numpy()
