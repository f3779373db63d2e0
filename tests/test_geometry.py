import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mgscale.geometry import Frame, from_offsets, to_offsets

sides = st.integers(1, 3000)
boxes = st.tuples(sides, sides, sides, sides).map(lambda b: (b[0], b[1], b[0] + b[2], b[1] + b[3]))


def test_a_mirrored_frame_by_hand():
    frame = Frame((100, 50, 300, 450), 100, 100, mirrored=True)
    assert frame.to_working([100, 50, 120, 90]).tolist() == [[90, 0, 100, 10]]


@given(boxes, sides, sides, st.booleans(), boxes)
def test_a_box_comes_back_from_the_working_image_and_from_offsets(crop, width, height, mirrored, box):
    frame, tile = Frame(crop, width, height, mirrored), np.array([[64.0, 128, 128, 192]])
    working = from_offsets(to_offsets(frame.to_working(box), tile), tile)
    np.testing.assert_allclose(frame.to_source(working)[0], box, atol=1e-5)
