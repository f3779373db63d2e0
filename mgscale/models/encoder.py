"""Tile features from a breast image, by one pass over it or tile by tile."""

import copy
from collections.abc import Callable

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mgscale.errors import InputError
from mgscale.models.batching import Batcher
from mgscale.models.resnet import GreyResNet
from mgscale.models.weights import Weights

TILE_INPUT_PX = 224
# Masses show best to ImageNet features when small, so the breast is also seen at these pixels a tile.
COARSE_TILE_PX = (32, 16)
_TILE_BATCH = {"cpu": 8, "cuda": 256}
# An estimate: compiling takes tens of seconds, in which a GPU embeds some hundred thousand tiles.
_TILES_THAT_REPAY_COMPILING = 1_000_000


class Encoder:
    """`mode` is `breast` or `tile`. `expected_tiles` is the length of this encoder's job."""

    def __init__(
        self,
        weights: Weights,
        mode: str,
        device: torch.device,
        expected_tiles: int = 0,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.mode, self.device = mode, device
        network = GreyResNet.on(device, weights, 4 if mode == "tile" else 3, dtype)
        # Whole breasts come in too many shapes to compile, and the oneDNN kernels are already fused.
        self.compiled = mode == "tile" and not network.onednn and expected_tiles >= _TILES_THAT_REPAY_COMPILING
        self.network: Callable[[Tensor], list[Tensor]] = torch.compile(network) if self.compiled else network
        self.batcher = Batcher(_TILE_BATCH[device.type])

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray, cells: np.ndarray, tile_px: int) -> np.ndarray:
        """Float16 features [tiles, width] of the `cells` (row, column) of a uint8 image of whole tiles."""
        if self.mode == "tile":
            return self.embed_tiles(_cut(pixels, cells, tile_px).to(self.device)).half().cpu().numpy()
        rows, columns = pixels.shape[0] // tile_px, pixels.shape[1] // tile_px
        pooled = []
        for px in (tile_px, *COARSE_TILE_PX):
            pixels = cv2.resize(pixels, (columns * px, rows * px), interpolation=cv2.INTER_AREA)
            for stage in self.network(torch.tensor(pixels, device=self.device)[None, None])[1:]:
                by_tile = stage[0].permute(1, 2, 0).unflatten(1, (columns, -1)).unflatten(0, (rows, -1))
                pooled.append(by_tile.mean(1, dtype=torch.float32).mean(2))
        return torch.cat(pooled, 2).half().cpu().numpy()[cells[:, 0], cells[:, 1]]

    @torch.inference_mode()
    def embed_tiles(self, tiles: Tensor) -> Tensor:
        """Eq. 1: the pooled last stage [n, 512] of tiles [n, side, side], each enlarged to 224 px."""
        return self.batcher(self._embed_batch, tiles)

    def _embed_batch(self, batch: Tensor) -> Tensor:
        grey = batch[:, None].float()
        if grey.shape[-1] != TILE_INPUT_PX:
            grey = F.interpolate(grey, TILE_INPUT_PX, mode="bilinear", antialias=grey.shape[-1] > TILE_INPUT_PX)
        if self.compiled:
            grey = F.pad(grey, (0, 0, 0, 0, 0, 0, 0, self.batcher.size - len(batch)))  # one shape, one compilation
        return self.network(grey)[-1].mean((2, 3), dtype=torch.float32)[: len(batch)]


class OwnEncoder:
    """A user's module, which maps grey tiles [n, 1, side, side] in 0..1 to features [n, width]."""

    def __init__(self, module: nn.Module, weights: Weights, device: torch.device) -> None:
        self.module, self.device = copy.deepcopy(module).eval().to(device), device
        self.batcher = Batcher(_TILE_BATCH[device.type])
        try:
            self.module.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
        except RuntimeError as error:
            raise InputError(f"This is not the encoder that the model was trained with. {error}") from None

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray, cells: np.ndarray, tile_px: int) -> np.ndarray:
        tiles = _cut(pixels, cells, tile_px).to(self.device)[:, None] / 255
        features = self.batcher(self.module, tiles).half()
        if features.ndim != 2 or len(features) != len(cells) or not features.isfinite().all():
            raise InputError("The encoder must return one row for each tile, finite in float16.")
        return features.cpu().numpy()


def make_encoder(
    weights: Weights, mode: str, module: nn.Module | None, expected_tiles: int = 0
) -> Encoder | OwnEncoder:
    if module is not None:
        return OwnEncoder(module, weights, default_device())
    return Encoder(weights, mode, default_device(), expected_tiles)


def _cut(pixels: np.ndarray, cells: np.ndarray, tile_px: int) -> Tensor:
    return torch.from_numpy(pixels.reshape(len(pixels) // tile_px, tile_px, -1, tile_px)[cells[:, 0], :, cells[:, 1]])


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
