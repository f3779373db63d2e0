import cv2
import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from mgscale.classes import CLASSES, NORMAL, UNLABELLED
from mgscale.geometry import Grid, from_offsets
from mgscale.models.resnet import GreyResNet
from mgscale.models.tuned import CELL_PX, Crops, LearningEncoder, TunedEncoder
from mgscale.train.crops import CROP_PX, Cropper, Picture, crop

CPU = torch.device("cpu")
CELLS = Grid(0, CELL_PX).boxes(np.argwhere(np.ones((CROP_PX // CELL_PX,) * 2)))


def picture(axes=(14, 6), rest=NORMAL):
    """A white ellipse on black, and far from it a plain tile and a grey one that looks suspect."""
    pixels = cv2.ellipse(np.zeros((900, 300), np.uint8), (120, 80), axes, 0, 0, 360, 255, -1)
    pixels[700:] = 128
    box = np.array([120.5, 80.5] * 2) + np.r_[np.negative(axes), axes]
    return Picture(pixels, box[None], np.array([2]), rest, np.array([[150, 450], [150, 800]]), np.array([0, 0.9]))


@given(st.integers(0, 2**32), st.tuples(st.integers(5, 22), st.integers(5, 22)))
def test_labels_and_boxes_follow_the_lesion_through_any_augmentation(seed, axes):
    pixels, label, offsets = crop(picture(axes), np.array([120, 80]), np.random.default_rng(seed))
    x, y, width, height = cv2.boundingRect((pixels > 0).view(np.uint8))
    core = label.ravel() == 2
    assert 1 <= core.sum() <= 7
    assert np.abs(from_offsets(offsets.reshape(-1, 4)[core], CELLS[core]) - [x, y, x + width, y + height]).max() < 3
    on_lesion = pixels[CELL_PX // 2 :: CELL_PX, CELL_PX // 2 :: CELL_PX] > 0
    assert NORMAL not in label[on_lesion]
    assert (label == NORMAL).sum() > 32


def test_an_image_that_is_not_fully_located_gives_no_normal_cell():
    assert set(Cropper([picture(rest=UNLABELLED)]).mosaic(np.random.default_rng(0))[1]) <= {UNLABELLED, 2}


def test_suspect_tiles_are_drawn_more_often_than_plain_ones():
    cropper = Cropper([picture()])
    mosaics = np.array([cropper.mosaic(np.random.default_rng(seed))[0] for seed in range(60)])
    lit = (mosaics.reshape(-1, 2, CROP_PX, 2, CROP_PX) > 0).mean(axis=(2, 4))
    assert abs((lit > 0.5).mean() - 0.5 * (0.75 + 0.125)) < 0.08
    assert abs((lit == 0).mean() - 0.5 * 0.125) < 0.04


@torch.no_grad()
def test_the_saved_encoder_reads_each_quarter_as_the_one_that_trained(weights):
    learning = LearningEncoder(weights, CLASSES[:3]).eval()
    for parameter in learning.parameters():
        parameter *= 1 + 0.05 * torch.randn_like(parameter)
    pixels = cv2.blur(np.random.default_rng(0).integers(0, 255, (96, 64), np.uint8), (3, 3))
    front = GreyResNet.on(CPU, weights, 1, torch.float32)

    def read(grey):
        log_probabilities, offsets = learning(Crops(front(torch.tensor(grey.copy())[None, None])[0], None, None))
        return (log_probabilities[:, 1:].logsumexp(1) - log_probabilities[:, 0]).view(6, 4), offsets.view(6, 4, 4)

    (odds, offsets), (turned_odds, turned_offsets) = read(pixels), read(pixels[::-1, ::-1])
    odds = (odds + turned_odds.flip(0, 1)) / 2
    offsets = (offsets + turned_offsets.flip(0, 1) * torch.tensor([-1, -1, 1, 1])) / 2
    (found,), (found_offsets,) = TunedEncoder(learning.weights(), CPU)(pixels, np.array([[2, 1]]), 32)
    assert not found[:, 3:].any()
    np.testing.assert_allclose(np.log(found[:, 1:].sum(1) / found[:, 0]), odds[4:, 2:].flatten(), atol=0.02)
    np.testing.assert_allclose(found_offsets, offsets[4:, 2:].flatten(0, 1), atol=0.02)
