"""The original DDSM's films: the `.ics` that describes them, their lossless JPEG, and each digitiser's greys."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import cv2
import imagecodecs
import numpy as np

from mgscale.datasets import birads
from mgscale.datasets.codecs import coded_shape, jpeg_layout, refuse_cut_codestream
from mgscale.datasets.tone import Curve, stretch
from mgscale.errors import ImageError
from mgscale.locations import Location

FILM_NAME = re.compile(r"([A-D])_(\d+)_(\d+)\.((?:LEFT|RIGHT)_(?:CC|MLO))\.LJPEG(\.1)?", re.IGNORECASE)
_VIEW_LINE = re.compile(
    r"((?:LEFT|RIGHT)_(?:CC|MLO))\s+LINES\s+(\d{1,6})\s+PIXELS_PER_LINE\s+(\d{1,6})\s+BITS_PER_PIXEL\s+(\d\d?)\s+"
    r"RESOLUTION\s+(\d+(?:\.\d+)?)\s+((?:NON_)?OVERLAY)"
)
_OPTICAL_DENSITY: dict[str, Curve] = {
    "DBA": lambda grey: (4.80662 - np.log10(np.maximum(grey, 1))) / 1.07553,
    "HOWTEK A": lambda grey: 3.789 - 0.00094568 * grey,
    "HOWTEK D": lambda grey: 3.96604095240593 - 0.00099055807612 * grey,
    "LUMISYS": lambda grey: (4096.99 - grey) / 1009.01,
}


@dataclass(frozen=True)
class Film:
    width: int
    height: int
    bits: int
    spacing_mm: float
    has_overlay: bool
    scanner: str
    density: str


def parse_ics(text: str, site: str) -> dict[str, Film]:
    """Films by view, as `LEFT_CC`. `site` is the letter that starts the case's name."""
    text = text.upper()
    words = dict(re.findall(r"^(DIGITIZER|DENSITY)[ \t]+(\S+)", text, re.MULTILINE))
    scanner = words.get("DIGITIZER", "").replace("HOWTEK", f"HOWTEK {site.upper()}")
    density = birads.density(words.get("DENSITY", ""))
    return {
        view: Film(int(width), int(height), int(bits), float(microns) / 1000, overlay == "OVERLAY", scanner, density)
        for view, height, width, bits, microns, overlay in _VIEW_LINE.findall(text)
    }


def film_of(path: Location) -> Film:
    """From the `.ics` beside a file that `FILM_NAME` matches."""
    name = FILM_NAME.fullmatch(path.name)
    assert name
    ics = next(path.parent.glob(f"{name[1]}[-_]{name[2]}[-_]{name[3]}.[iI][cC][sS]"), None)
    if ics is None:
        raise ImageError("the .ics file that gives its size and digitiser is not beside it")
    film = parse_ics(ics.read_text("latin-1"), name[1]).get(name[4].upper())
    if film is None:
        raise ImageError("its .ics file does not describe it")
    if film.scanner not in _OPTICAL_DENSITY:
        raise ImageError("its .ics file names a digitiser whose calibration is not known")
    return film


def read_pixels(data: bytes, film: Film, raw: bool) -> np.ndarray:
    """Brightness as optical density between 0.05 and 3. `raw` is the PVRG decoder's output, `.LJPEG.1`."""
    if (len(data) / 2 if raw else np.prod(coded_shape(data))) != film.width * film.height:
        raise ImageError("its pixels and its .ics file differ in size")
    grey = np.frombuffer(data, ">u2").astype(np.uint16) if raw else decode_lossless(data)
    # Some codestreams have width and height exchanged, with the pixels in the right order.
    grey = grey.reshape(film.height, film.width)
    if int(grey.max()) >> film.bits or not _is_plausible(grey):
        raise ImageError("it does not decode to a plausible image")
    return stretch(grey, lambda x: -_OPTICAL_DENSITY[film.scanner](x).clip(0.05, 3))


def decode_lossless(data: bytes) -> np.ndarray:
    """Standard lossless JPEG, or that of the PVRG encoder, which wrote DDSM.

    PVRG predicts the first row as if a row of mid grey lay above it. A standard decoder turns
    that into gradients, with any predictor but 1, 4 and 5.
    """
    refuse_cut_codestream(data)
    frame, scan = jpeg_layout(data)
    bits, predictor = data[frame + 4], data[scan + 7]
    if data[frame + 1] != 0xC3 or data[frame + 9] != 1 or data[scan + 9] or not 1 <= predictor <= 7:
        raise ImageError("it is not a lossless JPEG of one channel")
    # Under predictor 1 at 16 bits the decoder only adds up the coded differences, so they can be had back.
    plain = bytearray(data)
    plain[frame + 4], plain[scan + 7] = 16, 1
    sums = imagecodecs.jpeg8_decode(plain)
    # Read as standard, PVRG's first row runs away far past any grey.
    pvrg = np.ptp(np.diff(sums[0]).view(np.int16).cumsum()) > 4 << bits
    return _compiled()(sums, predictor, 1 << (bits - 1), bool(pvrg))


@cache
def _compiled() -> Callable[..., np.ndarray]:
    import numba  # slow to import, and only DDSM needs it here

    return numba.njit(nogil=True, cache=True)(_predict)


def _predict(sums: np.ndarray, predictor: int, middle: int, pvrg: bool) -> np.ndarray:
    """ITU-T T.81, table H.1, in place. `a` is the pixel to the left, `b` above, and `c` above left."""
    above = np.full(sums.shape[1], middle, np.uint16)
    for y in range(len(sums)):
        row, rule = sums[y], predictor if y or pvrg else 1
        before = np.int64(row[0])
        row[0] = a = (before - 32768 + middle) & 0xFFFF
        for x in range(1, len(row)):
            b, c, total = np.int64(above[x]), np.int64(above[x - 1]), np.int64(row[x])
            if rule == 7:
                a = (a + b) >> 1
            elif rule == 6:
                a = b + ((a - c) >> 1)
            elif rule == 5:
                a += (b - c) >> 1
            elif rule == 4:
                a += b - c
            elif rule > 1:
                a = b if rule == 2 else c
            row[x] = a = (a + total - before) & 0xFFFF
            before = total
        above = row
    return sums


def _is_plausible(grey: np.ndarray) -> bool:
    """A wrong decode is noise, stripes or a ramp. In a film, neighbours are alike and the whole is no plane."""
    step = max(min(grey.shape) // 128, 1)
    here, below, right = (grey[y : y - 1 or None : step, x : x - 1 or None : step] for y, x in [(0, 0), (1, 0), (0, 1)])
    spread = here.std()
    if not spread:
        return True  # refused as blank
    if max(cv2.absdiff(here, below).mean(), cv2.absdiff(here, right).mean()) > 0.25 * spread:
        return False
    plane = np.column_stack([np.ones(here.size), *np.indices(here.shape).reshape(2, -1)])
    return bool((plane @ np.linalg.lstsq(plane, here.ravel())[0] - here.ravel()).std() > 0.1 * spread)
