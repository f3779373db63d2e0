"""ResNet inference on grey images: one-channel stem, folded batch norm, channels last."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mgscale.models.weights import Weights

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_BATCH_NORM_EPS = 1e-5


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Half precision where the hardware computes in it; emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


class FoldedConv(nn.Module):
    """Convolution, batch norm, residual sum and ReLU as one step.

    With `onednn` that step is a single kernel on prepacked weights. It is the kernel that
    `torch.compile` picks on a CPU, here without the compile time and for any image size.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor, stride: int, dtype: torch.dtype, onednn: bool) -> None:
        super().__init__()
        self.onednn = onednn
        self.geometry = ([weight.shape[-1] // 2] * 2, [stride] * 2, [1, 1], 1)
        weight = weight.to(dtype).contiguous(memory_format=torch.channels_last)
        if onednn:
            weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *self.geometry, [8, weight.shape[1], 28, 28])
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias.to(dtype))

    def forward(self, x: Tensor, residual: Tensor | None = None, relu: bool = True) -> Tensor:
        """`residual` may be overwritten."""
        if not self.onednn:
            y = F.conv2d(x, self.weight, self.bias, stride=self.geometry[1], padding=self.geometry[0])
            y = y if residual is None else y.add_(residual)
            return y.relu_() if relu else y
        operands, activation = (x, self.weight, self.bias, *self.geometry), "relu" if relu else "none"
        if residual is None:
            return torch.ops.mkldnn._convolution_pointwise(*operands, activation, [], "")
        return torch.ops.mkldnn._convolution_pointwise_.binary(residual, *operands, "add", None, activation, [], None)


class Block(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Module, shortcut: nn.Module | None) -> None:
        super().__init__()
        self.first, self.second, self.shortcut = first, second, shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x), x if self.shortcut is None else self.shortcut(x, relu=False))


class GreyResNet(nn.Module):
    """The first `depth` stages of a ResNet of basic blocks."""

    def __init__(self, weights: Weights, depth: int, dtype: torch.dtype, onednn: bool) -> None:
        super().__init__()
        self.dtype, self.onednn = dtype, onednn

        def conv(name: str, norm: str, stride: int = 1) -> FoldedConv:
            return FoldedConv(*_fold(weights, name, norm), stride, dtype, onednn)

        def block(name: str) -> Block:
            stride = 2 if f"{name}.downsample.0.weight" in weights else 1
            shortcut = conv(f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride == 2 else None
            return Block(conv(f"{name}.conv1", f"{name}.bn1", stride), conv(f"{name}.conv2", f"{name}.bn2"), shortcut)

        # Three equal channels, each normalised in its own way, are one channel and a bias.
        weight, bias = _fold(weights, "conv1", "bn1")
        mean, std = (torch.tensor(values).view(3, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_STD))
        self.centre = round(255 * mean.mean().item())
        bias = bias + (weight * (self.centre / 255 - mean) / std).sum((1, 2, 3))
        self.stem = FoldedConv((weight / (255 * std)).sum(1, keepdim=True), bias, 2, dtype, onednn)
        self.stages = nn.ModuleList()
        for stage in range(1, depth + 1):
            names = sorted({key[:8] for key in weights if key.startswith(f"layer{stage}.")})
            self.stages.append(nn.Sequential(*map(block, names)))

    def forward(self, grey: Tensor) -> list[Tensor]:
        """Each stage's map, for `grey` [n, 1, height, width] in 0..255 with sides divisible by 4."""
        x = self.stem((grey.float() - self.centre).to(self.dtype).contiguous(memory_format=torch.channels_last))
        x = _max_pool(x) if self.onednn else F.max_pool2d(x, 3, 2, 1)
        maps = []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        return maps


def _fold(weights: Weights, conv: str, norm: str) -> tuple[Tensor, Tensor]:
    gain, shift, mean, variance = (
        torch.tensor(weights[f"{norm}.{name}"]).float() for name in ("weight", "bias", "running_mean", "running_var")
    )
    scale = gain / (variance + _BATCH_NORM_EPS).sqrt()
    return torch.tensor(weights[f"{conv}.weight"]) * scale.view(-1, 1, 1, 1), shift - mean * scale


def _max_pool(x: Tensor) -> Tensor:
    """`max_pool2d(x, 3, 2, 1)` for x >= 0, without the indices that torch's CPU kernel also finds."""
    # Floats that are not negative sort as their bits do, and integer maxima need no conversion.
    pooled = x.view(torch.int16 if x.element_size() == 2 else torch.int32)
    for axis in (2, 3):
        lines = pooled.transpose(0, axis)
        pooled = torch.maximum(lines[0::2], lines[1::2])
        torch.maximum(pooled[1:], lines[1:-1:2], out=pooled[1:])
        pooled = pooled.transpose(0, axis)
    return pooled.view(x.dtype)
