from dataclasses import replace

import numpy as np
import pytest
from pydicom import uid

from mgscale.datasets.catalog import Image, Lesion
from mgscale.datasets.discover import load_catalog
from mgscale.datasets.synthetic import draw_breast, to_dicom
from mgscale.datasets.transcode import LOSSLESS, transcode
from mgscale.geometry import Grid
from mgscale.ingest.prepare import choose_grid, prepare, prepare_all
from mgscale.models.encoder import Encoder, default_device
from mgscale.settings import IngestSettings

GRID = Grid(0.4, 32)


def saved(path, side="L", spacing=(0.4, 0.4), syntax=uid.ExplicitVRLittleEndian, monochrome1=False):
    picture, lesions = draw_breast(np.random.default_rng(0), spacing, side, [("mass", "benign", 40, 70)])
    dataset = to_dicom(picture, Image(path.name, "", "P", "", side, "CC", *spacing), monochrome1)
    path.write_bytes(transcode(dataset, syntax))
    return replace(load_catalog(path)[0], annotated=True, lesions=lesions)


def test_every_lossless_syntax_and_monochrome1_give_the_same_features(tmp_path, weights):
    encoder = Encoder(weights, "breast", default_device())
    images = [saved(tmp_path / f"{n}.dcm", syntax=syntax) for n, syntax in enumerate(LOSSLESS)]
    images += [saved(tmp_path / f"m{n}.dcm", syntax=s, monochrome1=True) for n, s in enumerate(LOSSLESS[::4])]
    first, *others = (prepare(image, GRID) for image in images)
    features = encoder(first.pixels, first.cells, GRID.tile_px)
    for other in others:
        assert other.fingerprint == first.fingerprint
        np.testing.assert_array_equal(encoder(other.pixels, other.cells, GRID.tile_px), features)


@pytest.mark.parametrize("side", "LR")
@pytest.mark.parametrize("spacing", [(0.4, 0.4), (0.2, 0.35)])
def test_a_planted_mass_is_bright_where_the_frame_says(tmp_path, side, spacing):
    image = saved(tmp_path / "a.dcm", side, spacing)
    breast = prepare(image, GRID)
    rows, columns = np.nonzero(breast.pixels > 235)
    x0, y0, x1, y1 = breast.frame.to_working(image.lesions[0].box)[0]
    assert breast.frame.mirrored == (side == "R")
    assert np.median(columns) == pytest.approx((x0 + x1) / 2, abs=8) == 40 / GRID.spacing_mm
    assert np.median(rows) == pytest.approx((y0 + y1) / 2, abs=8)


def test_the_film_label_is_not_tiled(tmp_path):
    breast = prepare(saved(tmp_path / "a.dcm"), GRID)
    tiled = breast.frame.on_source(breast.pixels, 325, 450)
    assert tiled[200:250, :150].all()
    assert not tiled[:40, 265:].any()


def test_a_lesion_in_the_air_beside_a_tile_is_in_background(tmp_path):
    image = saved(tmp_path / "a.dcm")
    breast = prepare(image, GRID)
    x, y = next(p for p in (breast.cells[:, ::-1] * 32 + 28) if not breast.pixels[p[1] - 4 :, p[0] - 4 :][:8, :8].any())
    in_air = Lesion("mass", "benign", tuple(breast.frame.to_source([x - 2, y - 2, x + 2, y + 2])[0]))
    [(prepared, _)], _ = prepare_all([replace(image, lesions=(*image.lesions, in_air))], GRID)
    assert [lesion.in_background for lesion in prepared.lesions] == [False, True]


def test_a_faulty_file_is_skipped_and_the_rest_go_on(tmp_path):
    good, cut, gone = (saved(tmp_path / name) for name in ("good.dcm", "cut.dcm", "gone.dcm"))
    (tmp_path / "cut.dcm").write_bytes((tmp_path / "cut.dcm").read_bytes()[:-999])
    (tmp_path / "gone.dcm").unlink()
    breasts, skipped = prepare_all([cut, good, gone], GRID)
    assert [image for image, _ in breasts] == [good]
    assert [(i.problem, i.failed) for i in skipped] == [("it is truncated", True), ("the file does not exist", True)]


@pytest.mark.parametrize(("own_mm", "grid"), [(0.05, Grid(0.1, 128)), (0.2, Grid(0.2, 64)), (1.9, Grid(1.9, 16))])
def test_the_grid_follows_coarse_data(own_mm, grid):
    assert choose_grid([Image("a", "a", spacing_x=own_mm, spacing_y=2)], IngestSettings()) == grid
