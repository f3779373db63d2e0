import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgscale.errors import ImageError
from mgscale.ingest.breast import faces_left, find_breast


def film(depth=90, air=0.0, seed=0):
    """A synthetic film at 1 mm a pixel with its chest wall on the left, and the breast's true mask."""
    y, x = np.mgrid[:240, :180]
    thickness = np.clip(1 - (x / depth) ** 2 - ((y - 120) / 112) ** 2, 0, 1) ** 0.3
    return air + 0.55 * thickness + np.random.default_rng(seed).normal(0, 0.002, x.shape), thickness > 0


def overlap(a, b):
    return (a & b).sum() / (a | b).sum()


@given(st.integers(40, 150), st.floats(0, 0.2), st.booleans(), st.integers(0, 99))
def test_the_breast_is_found_on_either_side(depth, air, mirrored, seed):
    picture, truth = (part[:, ::-1] if mirrored else part for part in film(depth, air, seed))
    found = find_breast(picture)
    assert overlap(found, truth) > 0.97
    assert faces_left(found) == mirrored


def test_a_label_is_left_out_even_where_it_touches_the_breast():
    picture, truth = film()
    picture[20:45, 110:165] = picture[38:42, 50:110] = 1
    found = find_breast(picture)
    assert not found[:50, 80:].any()
    assert overlap(found, truth) > 0.97


@pytest.mark.parametrize(("at_chest", "at_nipple"), [(4, 4), (10, 10), (20, 20), (12, 21), (18, 10)])
def test_a_wide_or_slanted_border_is_left_out(at_chest, at_nipple):
    picture, truth = film()
    border = np.arange(240)[:, None] < np.linspace(at_chest, at_nipple, 180)
    found = find_breast(np.where(border, 1, picture))
    assert not (found & border).any()
    assert overlap(found, truth & ~border) > 0.96


def test_black_margins_are_not_taken_for_the_air_of_a_grey_film():
    picture, truth = (np.pad(part, [(0, 0), (150, 150)]) for part in film(air=0.12))
    assert overlap(find_breast(picture), truth) > 0.97


def test_a_bright_lesion_at_the_chest_wall_is_no_border():
    picture, _ = film()
    cv2.circle(picture, (0, 120), 11, 1, -1)
    assert find_breast(picture)[112:128, :8].all()


def test_an_inverted_picture_is_refused():
    with pytest.raises(ImageError, match="inverted"):
        find_breast(1 - film()[0] - np.linspace(0, 0.01, 180))


def test_a_label_alone_is_no_breast():
    picture = np.zeros((240, 180))
    picture[20:30, 100:160] = 1
    with pytest.raises(ImageError, match="no breast"):
        find_breast(picture)
