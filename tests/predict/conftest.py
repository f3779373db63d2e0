"""One `predict` on synthetic DICOMs with a mass at a known place, lying every way."""

from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from mgscale import api
from mgscale.datasets.catalog import Image
from mgscale.datasets.synthetic import draw_breast, to_dicom

DEPTH_MM, TOP_MM = 52, 62  # off both axes of symmetry, so that any flip shows
KINDS = list(product("LR", ["MONOCHROME1", "MONOCHROME2"], [(0.2, 0.2), (0.15, 0.3)]))


class Planted(NamedTuple):
    source: Path
    spacing: np.ndarray  # mm, (x, y)
    centre: np.ndarray  # source pixels, (x, y)
    out: Path

    def file(self, pattern):
        (found,) = self.out.glob(pattern.format(f"*_{self.source.stem}"))
        return found

    def miss_mm(self, x, y):
        return np.hypot(*(([x, y] - self.centre) * self.spacing))

    def heat_miss_mm(self, heat):
        """How far the middle of the hottest part of a picture, of any size, is from the mass."""
        rows, columns = np.nonzero(heat > heat.max() / 2)
        scale = np.array([130, 180]) / self.spacing / heat.shape[::-1]
        return self.miss_mm(*(np.array([columns.mean(), rows.mean()]) + 0.5) * scale)


@pytest.fixture(scope="session")
def all_planted(finished_run, tmp_path_factory):
    data, out, planted = tmp_path_factory.mktemp("planted"), tmp_path_factory.mktemp("predicted"), []
    for number, (side, photometric, spacing) in enumerate(KINDS):
        rng, source = np.random.default_rng(number), data / f"image{number}.dcm"
        picture, _ = draw_breast(rng, spacing, side, [("mass", "benign", DEPTH_MM, TOP_MM)])
        image = Image(source.name, "", f"patient{number}", "", side, ["CC", "MLO"][number % 2], *spacing)
        to_dicom(picture, image, photometric == "MONOCHROME1").save_as(source, enforce_file_format=True)
        x = DEPTH_MM / spacing[0] if side == "L" else picture.shape[1] - DEPTH_MM / spacing[0]
        planted.append(Planted(source, np.array(spacing), np.array([x, TOP_MM / spacing[1]]), out))
    api.predict(finished_run, data, out)
    return planted


@pytest.fixture(params=range(len(KINDS)), ids=["{}-{}-{}x{}".format(side, p, *mm) for side, p, mm in KINDS])
def planted(all_planted, request):
    return all_planted[request.param]
