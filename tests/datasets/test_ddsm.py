"""The original DDSM, on files made from its description."""

from contextlib import suppress
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgscale.datasets import pixels
from mgscale.datasets.discover import load_catalog
from mgscale.datasets.ljpeg import decode_lossless, parse_ics
from mgscale.datasets.readers.ddsm import parse_overlay
from mgscale.errors import ImageError

ICS = """ics_version 1.0
filename {0}-3024-1
DENSITY 4
DIGITIZER {1} LASER
SEQUENCE
LEFT_CC LINES 360 PIXELS_PER_LINE 260 BITS_PER_PIXEL {2} RESOLUTION 500 OVERLAY
LEFT_MLO LINES 360 PIXELS_PER_LINE 260 BITS_PER_PIXEL {2} RESOLUTION 500 NON_OVERLAY
RIGHT_CC LINES 360 PIXELS_PER_LINE 260 BITS_PER_PIXEL {2} RESOLUTION 500 OVERLAY
RIGHT_MLO LINES 360 PIXELS_PER_LINE 260 BITS_PER_PIXEL {2} RESOLUTION 500 NON_OVERLAY
"""
OVERLAY = f"""TOTAL_ABNORMALITIES 2
ABNORMALITY 1
LESION_TYPE CALCIFICATION TYPE PLEOMORPHIC DISTRIBUTION SEGMENTAL
LESION_TYPE MASS SHAPE OVAL MARGINS OBSCURED
ASSESSMENT 5
PATHOLOGY MALIGNANT
TOTAL_OUTLINES 2
BOUNDARY
40 100 {"2 " * 20}{"4 " * 10}{"6 " * 20}{"0 " * 10}#
CORE
45 102 2 2 4 4 6 6 0 0 #
ABNORMALITY 2
LESION_TYPE CALCIFICATION TYPE PUNCTATE DISTRIBUTION CLUSTERED
PATHOLOGY UNPROVEN
TOTAL_OUTLINES 1
BOUNDARY
2 200 {"3 " * 5}{"5 " * 9}{"7 " * 5}{"1 " * 9}#
"""
# Each digitiser's grey for an optical density: the inverses of the published fits.
GREYS = {
    ("A", "DBA", 16): lambda density: 10 ** (4.80662 - 1.07553 * density),
    ("A", "HOWTEK", 12): lambda density: (3.789 - density) / 0.00094568,
    ("B", "LUMISYS", 12): lambda density: 4096.99 - 1009.01 * density,
    ("D", "HOWTEK", 12): lambda density: (3.96604095 - density) / 0.00099055808,
}


def lossless(grey, bits=12, predictor=1):
    return imagecodecs.jpeg8_encode(np.ascontiguousarray(grey), lossless=True, predictor=predictor, bitspersample=bits)


def case(folder, data, scanner=("B", "LUMISYS", 12), suffix=".LJPEG"):
    """All of a case but its last film and the overlay of its third."""
    (folder / f"{scanner[0]}-3024-1.ics").write_text(ICS.format(*scanner), newline="\r\n")
    (folder / f"{scanner[0]}_3024_1.LEFT_CC.OVERLAY").write_text(OVERLAY)
    (folder / "TAPE_3024_1.COMB.16_PGM").write_bytes(b"P5\n1 1\n255\n0")
    for view in ("LEFT_CC", "LEFT_MLO", "RIGHT_CC"):
        (folder / f"{scanner[0]}_3024_1.{view}{suffix}").write_bytes(data)
    return load_catalog(folder)


def test_a_case(tmp_path, picture):
    marked, normal, without_overlay, absent = case(tmp_path, lossless(picture))
    assert (marked.patient, marked.side, marked.view, marked.density) == ("B_3024", "L", "CC", "D")
    assert (marked.scanner, marked.width, marked.height, marked.spacing_x) == ("LUMISYS", 260, 360, 0.5)
    assert [(x.kind, x.pathology, x.box) for x in marked.lesions] == [
        ("mass", "malignant", (40, 100, 61, 111)),
        ("calcification", "", (0, 200, 8, 213)),
    ]
    assert (normal.fully_located, normal.lesions) == (True, ())
    assert not without_overlay.fully_located
    assert ("missing" in absent.problem, absent.failed, absent.side, absent.view) == (True, False, "R", "MLO")


@pytest.mark.parametrize("scanner", GREYS)
def test_every_digitiser_gives_the_same_picture_of_one_film(tmp_path, picture, scanner):
    density = 3.2 - 3.2 * picture / 4095
    grey = np.rint(GREYS[scanner](density)).clip(0, 2 ** scanner[2] - 1).astype(np.uint16)
    image = case(tmp_path, lossless(grey, scanner[2]), scanner)[0]
    np.testing.assert_allclose(pixels.load(image.path)[0] / 65535, (3 - density.clip(0.05, 3)) / 2.95, atol=0.003)


def test_exchanged_sides_and_raw_output_give_the_same_pixels(tmp_path, picture):
    forms = [
        (lossless(picture), ""),
        (lossless(picture.reshape(260, 360)), ""),
        (picture.astype(">u2").tobytes(), ".1"),
    ]
    loaded = [pixels.load(case(tmp_path, data, suffix=f".LJPEG{end}")[0].path)[0] for data, end in forms]
    assert (loaded[0] == loaded[1]).all()
    assert (loaded[0] == loaded[2]).all()


@pytest.mark.parametrize("predictor", range(1, 8))
def test_files_from_the_pvrg_encoder(predictor):
    """Made from this formula by `pvrg-jpeg -iw 64 -ih 6 -p 12 -k PREDICTOR`, version 1.2.1."""
    y, x = np.mgrid[:6, :64]
    data = (Path(__file__).parent / "pvrg" / f"predictor-{predictor}.ljpeg").read_bytes()
    np.testing.assert_array_equal(decode_lossless(data), 200 + 7 * x + 40 * y + (x * x * 13 + y * y * 29) % 23)


@given(st.integers(1, 7), st.sampled_from([12, 16]), st.integers(0, 340))
def test_standard_lossless_jpeg(picture, predictor, bits, top):
    grey = picture[top : top + 20] << (bits - 12)
    np.testing.assert_array_equal(decode_lossless(lossless(grey, bits, predictor)), grey)


def test_an_implausible_decode_is_refused(tmp_path, picture):
    ramp = np.add.outer(np.arange(360), np.arange(260))
    noise = np.random.default_rng(0).integers(0, 4096, picture.shape)
    for wrong in (ramp * 6, ramp * 700 % 4096, noise, picture.T, picture * 16):
        with pytest.raises(ImageError, match="plausible"):
            pixels.load(case(tmp_path, lossless(wrong.astype(np.uint16), 16))[0].path)
    with pytest.raises(ImageError, match="differ in size"):
        pixels.load(case(tmp_path, lossless(picture[1:]))[0].path)


@given(st.integers(0, 999), st.integers(0, 999), st.lists(st.integers(0, 7)))
def test_chain_codes_walk_clockwise_from_north(x, y, codes):
    text = f"TOTAL_ABNORMALITIES 1\nABNORMALITY 1\nBOUNDARY\n{x} {y} {' '.join(map(str, codes))} #\n"
    angles = np.array(codes) * np.pi / 4
    [(_, points)] = parse_overlay(text)
    assert points[-1].tolist() == [x + np.rint(np.sin(angles)).sum(), y - np.rint(np.cos(angles)).sum()]


@given(st.integers(0, len(OVERLAY) - 2))
def test_a_cut_overlay_never_passes_for_a_whole_one(length):
    with suppress(ImageError):
        assert not len(parse_overlay(OVERLAY[:length])[1][1])


@given(st.integers(1, 9999), st.integers(1, 9999), st.sampled_from([" ", "  ", "\t"]))
def test_the_ics_gives_rows_before_columns(rows, columns, gap):
    line = f"RIGHT_MLO LINES {rows} PIXELS_PER_LINE {columns} BITS_PER_PIXEL 12 RESOLUTION 43.5 NON_OVERLAY"
    film = parse_ics(f"DIGITIZER HOWTEK\n{line}".replace(" ", gap), "D")["RIGHT_MLO"]
    assert (film.height, film.width, film.spacing_mm, film.scanner) == (rows, columns, 0.0435, "HOWTEK D")
