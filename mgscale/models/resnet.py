"""ResNet inference on grey images: one-channel stem, folded batch norm, channels last."""

from collections.abc import Callable
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mgscale.models import winograd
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


class CpuFloatConv(nn.Module):
    """`FoldedConv` as matrix products. In float32 on AVX2, oneDNN takes up to ten times as long for wide layers."""

    kernels: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor, stride: int) -> None:
        super().__init__()
        self.stride = stride
        kernels = winograd.transform_kernels(weight, stride) if weight.shape[-1] == 3 else weight.flatten(1)
        self.register_buffer("kernels", kernels.contiguous())
        self.register_buffer("bias", bias)

    def forward(self, x: Tensor, residual: Tensor | None = None, relu: bool = True) -> Tensor:
        if self.kernels.ndim == 4:
            return winograd.convolve(x, self.kernels, self.bias, residual, relu)
        pixels = x.permute(0, 2, 3, 1)[:, :: self.stride, :: self.stride].contiguous()
        y = F.linear(pixels, self.kernels, self.bias).permute(0, 3, 1, 2)
        y = y if residual is None else y.add_(residual)
        return y.relu_() if relu else y


class GreyStem(nn.Module):
    """Three equal channels, each normalised in its own way, are one channel and a bias.

    Near the edges part of that bias falls on the padding, and `edge` takes that part back.
    """

    edge: Tensor

    def __init__(self, weights: Weights, dtype: torch.dtype, onednn: bool) -> None:
        super().__init__()
        weight, bias = _fold(weights, "conv1", "bn1")
        mean, std = (torch.tensor(values).view(3, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_STD))
        self.centre, self.onednn = round(255 * mean.mean().item()), onednn
        # Of these 4 x 4 outputs, the third in each direction is clear of the padding.
        offset = F.conv2d(((self.centre / 255 - mean) / std).expand(3, 8, 8), weight, stride=2, padding=3)
        self.register_buffer("edge", (offset - offset[:, 2:3, 2:3]).to(dtype))
        self.conv = FoldedConv((weight / (255 * std)).sum(1, keepdim=True), bias + offset[:, 2, 2], 2, dtype, onednn)

    def forward(self, grey: Tensor) -> Tensor:
        centred = (grey.float() - self.centre).to(self.edge.dtype)
        x = self.conv(centred.contiguous(memory_format=torch.channels_last), relu=False)
        places = [(slice(0, 2), slice(0, 2)), (slice(2, -1), slice(2, 3)), (slice(-1, None), slice(3, 4))]
        for (rows, edge_rows), (columns, edge_columns) in product(places, places):
            if rows.start != 2 or columns.start != 2:
                x[:, :, rows, columns].add_(self.edge[:, edge_rows, edge_columns])
        return _relu_max_pool(x) if self.onednn else F.max_pool2d(x, 3, 2, 1).relu_()


class Block(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Module, shortcut: nn.Module | None) -> None:
        super().__init__()
        self.first, self.second, self.shortcut = first, second, shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x), x if self.shortcut is None else self.shortcut(x, relu=False))


def make_stage(weights: Weights, number: int, conv: Callable[[str, str, int], nn.Module]) -> nn.Sequential:
    """`conv` takes the names of a convolution and of its batch norm, and the stride."""

    def block(name: str) -> Block:
        stride = 2 if f"{name}.downsample.0.weight" in weights else 1
        shortcut = conv(f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride == 2 else None
        return Block(conv(f"{name}.conv1", f"{name}.bn1", stride), conv(f"{name}.conv2", f"{name}.bn2", 1), shortcut)

    return nn.Sequential(*map(block, sorted({key[:8] for key in weights if key.startswith(f"layer{number}.")})))


class GreyResNet(nn.Module):
    """The first `depth` stages of a ResNet of basic blocks."""

    @classmethod
    def on(cls, device: torch.device, weights: Weights, depth: int, dtype: torch.dtype | None = None) -> "GreyResNet":
        onednn = device.type == "cpu" and torch.backends.mkldnn.is_available()
        return cls(weights, depth, dtype or fastest_dtype(device), onednn).to(device)

    def __init__(self, weights: Weights, depth: int, dtype: torch.dtype, onednn: bool) -> None:
        super().__init__()

        def conv(name: str, norm: str, stride: int) -> nn.Module:
            if onednn and dtype == torch.float32:
                return CpuFloatConv(*_fold(weights, name, norm), stride)
            return FoldedConv(*_fold(weights, name, norm), stride, dtype, onednn)

        # The 8 bits of bfloat16 would put steps into smooth tissue, which the stem's edge filters then find.
        self.stem = GreyStem(weights, torch.float32 if dtype == torch.bfloat16 else dtype, onednn)
        self.dtype, self.onednn = dtype, onednn
        self.stages = nn.ModuleList(make_stage(weights, number, conv) for number in range(1, depth + 1))

    def forward(self, grey: Tensor) -> list[Tensor]:
        """Each stage's map, for `grey` [n, 1, height, width] in 0..255 with sides divisible by 4."""
        # On a CPU the stem's large output stays in the cache only one image at a time.
        stems = [self.stem(part).to(self.dtype) for part in grey.split(1 if self.onednn else len(grey))]
        x, maps = torch.cat(stems) if len(stems) > 1 else stems.pop(), []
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


def _relu_max_pool(x: Tensor) -> Tensor:
    """`max_pool2d(relu(x), 3, 2, 1)`, without the indices that torch's CPU kernel also finds."""
    # Positive floats sort as their bits do, above all negative ones, and integer maxima need no conversion.
    pooled = x.view(torch.int16 if x.element_size() == 2 else torch.int32)
    for axis in (2, 3):
        lines = pooled.transpose(0, axis)
        pooled = torch.maximum(lines[0::2], lines[1::2])
        torch.maximum(pooled[1:], lines[1:-1:2], out=pooled[1:])
        pooled = pooled.transpose(0, axis)
    return pooled.clamp_(min=0).view(x.dtype)
