import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgscale.classes import ANY_LESION, CLASSES, NORMAL, UNLABELLED
from mgscale.datasets.catalog import Image, Lesion
from mgscale.geometry import Frame, Grid
from mgscale.ingest.labels import label_tiles

GRID, CELLS = Grid(1.0, 16), np.argwhere(np.ones((4, 4)))
MALIGNANT_MASS, BENIGN_MASS = (1 << CLASSES.index(name) for name in ("mass_malignant", "mass_benign"))


def labels(*lesions, annotated=True, mirrored=False):
    """Of a 64 x 64 image in 4 x 4 tiles."""
    image = Image("a", "a", annotated=annotated, lesions=lesions)
    return label_tiles(image, Frame((0, 0, 64, 64), 64, 64, mirrored), GRID, CELLS).label.reshape(4, 4)


@given(st.integers(0, 60), st.integers(0, 60), st.integers(1, 40), st.integers(1, 40), st.booleans())
def test_labels_follow_a_count_of_pixels(x, y, width, height, mirrored):
    mask = np.zeros((64, 64))
    mask[y : y + height, x : x + width] = 1
    cover = (mask[:, ::-1] if mirrored else mask).reshape(4, 16, 4, 16).mean(axis=(1, 3))
    expected = np.select([cover == 0, cover >= min(0.25, cover.max())], [NORMAL, BENIGN_MASS], UNLABELLED)
    assert (labels(Lesion("mass", "benign", (x, y, x + width, y + height)), mirrored=mirrored) == expected).all()


def test_an_outline_labels_its_own_tiles_and_not_its_box():
    outline = np.kron(np.eye(2, dtype=np.uint8), np.ones((16, 16), np.uint8))
    lesion = Lesion("mass", "benign", (0, 0, 32, 32), outline=cv2.imencode(".png", outline)[1].tobytes())
    assert labels(lesion)[:2, :2].tolist() == [[BENIGN_MASS, NORMAL], [NORMAL, BENIGN_MASS]]


def test_unknown_is_never_normal():
    assert (labels() == NORMAL).all()
    assert (labels(annotated=False) == UNLABELLED).all()
    assert set(labels(Lesion("mass", "benign", (0, 0, 16, 16)), Lesion("mass")).ravel()) == {BENIGN_MASS, UNLABELLED}


@pytest.mark.parametrize(
    "lesion", [Lesion("mass", "benign", (70, 0, 80, 9)), Lesion("mass", "benign", (0, 0, 9, 9), in_background=True)]
)
def test_a_lesion_in_background_has_no_place(lesion):
    assert (labels(lesion) == UNLABELLED).all()


@pytest.mark.parametrize(
    ("first", "second", "label"), [("benign", "malignant", MALIGNANT_MASS), ("benign", "", ANY_LESION)]
)
def test_the_graver_lesion_takes_a_shared_tile(first, second, label):
    lesions = Lesion("mass", first, (0, 0, 16, 16)), Lesion("mass", second, (0, 0, 9, 9))
    assert labels(*lesions)[0, 0] == labels(*lesions[::-1])[0, 0] == label
