"""A planted mass comes back at its place in source pixels."""

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from commands import read_rows


def test_the_best_finding_is_the_planted_mass(planted):
    rows = [row for row in read_rows(planted.out / "findings.csv") if row["image"] == str(planted.source)]
    best = max(rows, key=lambda row: float(row["score"]))
    x, y, width, height = (float(best[key]) for key in ("x", "y", "width", "height"))
    assert planted.miss_mm(x + width / 2, y + height / 2) < 5
    # The mass is round and 14 to 20 mm across, whatever the shape of a pixel.
    size_mm = planted.spacing * [width, height]
    assert np.all((size_mm > 10) & (size_mm < 28))
    assert 0.75 < size_mm[0] / size_mm[1] < 1.33


def test_the_hottest_tile_touches_the_mass(planted):
    tiles = pq.read_table(planted.out / "tiles.parquet", filters=[("image", "=", str(planted.source))]).to_pylist()
    tile = min(tiles, key=lambda tile: tile["p_normal"])
    nearest = np.clip(planted.centre, [tile["x"], tile["y"]], [tile["x"] + tile["width"], tile["y"] + tile["height"]])
    assert planted.miss_mm(*nearest) < 7


def test_the_overlay_is_warm_at_the_mass_and_has_no_film_label(planted):
    blue, green, red = cv2.split(cv2.imread(str(planted.file("overlays/{}.png"))))
    assert np.multiply(red.shape, 0.3) == pytest.approx([180, 130], abs=0.3)  # mm
    assert planted.heat_miss_mm(cv2.medianBlur(cv2.subtract(red, green), 9)) < 8
    label_rows = blue[25:40]
    assert max(label_rows[:, 25:65].max(), label_rows[:, -65:-25].max()) < 200  # it was white
