import numpy as np
import pytest
import safetensors.numpy
import timm
import torch
import torch.nn.functional as F

from mgscale.datasets.synthetic import draw_breast
from mgscale.errors import InputError
from mgscale.models.encoder import Encoder
from mgscale.models.resnet import IMAGENET_MEAN, IMAGENET_STD, GreyResNet
from mgscale.models.weights import fetch_weights

CPU = torch.device("cpu")
DEVICES = [
    CPU,
    pytest.param(torch.device("cuda"), marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
TILE_PX = 64


@pytest.fixture(scope="module")
def reference(weights):
    """The stages of a plain float32 ResNet-18 on three channels."""
    network = timm.create_model("resnet18", features_only=True, out_indices=(1, 2, 3, 4)).eval()
    network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_STD))
    return torch.no_grad()(lambda grey: network((grey / 255 - mean) / std))


@pytest.fixture(scope="module")
def breast():
    picture, _ = draw_breast(np.random.default_rng(0), (0.25, 0.25), "L", [("mass", "malignant", 40, 90)])
    return (picture[192:512, :448] // 16).astype(np.uint8), np.argwhere(np.ones((5, 7))).astype(np.int16)[::2]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [None, torch.float32])
def test_tile_features_keep_the_plain_networks_direction(weights, reference, breast, device, dtype):
    pixels, cells = breast
    tiles = (
        torch.tensor(pixels).float().unfold(0, TILE_PX, TILE_PX).unfold(1, TILE_PX, TILE_PX)[tuple(cells.T.tolist())]
    )
    expected = reference(F.interpolate(tiles[:, None], 224, mode="bilinear"))[-1].mean((2, 3))
    features = Encoder(weights, "tile", device, dtype=dtype)(pixels, cells, TILE_PX)
    assert F.cosine_similarity(torch.tensor(features).float(), expected).min() >= 0.999


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [None, torch.float32])
def test_breast_features_keep_the_plain_networks_direction(weights, reference, breast, device, dtype):
    (pixels, cells), pooled = breast, []
    for shrink in (1, 2, 4):
        stages = reference(F.avg_pool2d(torch.tensor(pixels).float()[None, None], shrink))[1:3]
        pooled += [F.adaptive_avg_pool2d(stage, (5, 7))[0] for stage in stages]
    expected = torch.cat(pooled).permute(1, 2, 0)[tuple(cells.T.tolist())]
    features = Encoder(weights, "breast", device, dtype=dtype)(pixels, cells, TILE_PX)
    assert F.cosine_similarity(torch.tensor(features).float(), expected).min() >= 0.999


def test_the_path_for_other_devices_agrees_with_the_fused_kernels(weights, breast):
    grey = torch.tensor(breast[0])[None, None]
    fused, plain = (GreyResNet(weights, 4, torch.float32, onednn)(grey)[-1] for onednn in (True, False))
    torch.testing.assert_close(fused, plain, atol=1e-3, rtol=1e-3)


def test_weights_of_another_network_are_refused(tmp_path):
    safetensors.numpy.save_file({"conv1.weight": np.zeros(3)}, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="not those of a ResNet"):
        fetch_weights(str(tmp_path / "other.safetensors"))
