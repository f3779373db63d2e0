"""Decoding one synthetic mammogram in each transfer syntax, and scanning a folder of DICOM headers."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pydicom
from harness import arguments, row, save, seconds
from pydicom import Dataset, uid
from pydicom.pixels import get_decoder

from mgscale.datasets import codecs, ljpeg
from mgscale.datasets.catalog import Image, usable
from mgscale.datasets.discover import load_catalog
from mgscale.datasets.synthetic import draw_breast, to_dicom
from mgscale.datasets.transcode import LOSSLESS, transcode

SCAN_BUDGET_S = 15  # for 10,000 headers


def mammogram(spacing_mm: float) -> Dataset:
    rng = np.random.default_rng(0)
    picture, _ = draw_breast(rng, (spacing_mm, spacing_mm), "L", field_mm=(179.2, 232.96))
    # A detector's noise is what makes a real file slow to decode.
    noisy = picture + rng.normal(0, 12, picture.shape) * (picture > picture.min())
    return to_dicom(noisy.clip(0, 4095).astype(np.uint16), Image("a", "", "P", "", "L", "CC", spacing_mm, spacing_mm))


def best_ms(decode: Callable[[], np.ndarray], expected: np.ndarray) -> float:
    np.testing.assert_array_equal(decode(), expected)
    return 1000 * min(seconds(decode) for _ in range(2))


def decoding(spacing_mm: float) -> Iterator[dict]:
    dataset = mammogram(spacing_mm)
    timed = partial(best_ms, expected=dataset.pixel_array)
    for syntax in LOSSLESS:
        data = transcode(dataset, syntax)

        def read(data: bytes = data) -> Dataset:
            return pydicom.dcmread(BytesIO(data))

        if get_decoder(syntax).is_available:
            peer, name = timed(lambda: read().pixel_array), "pydicom"
        else:  # pydicom reads these only with a further package, so the peer is the other free decoder at hand
            other = "htj2k_decode" if syntax == uid.HTJ2KLossless else "ljpeg_decode"
            frame = pydicom.encaps.get_frame(read().PixelData, 0)
            peer, name = timed(partial(getattr(imagecodecs, other), frame)), f"imagecodecs.{other}"
        yield row(syntax.keyword, timed(lambda: codecs.stored_values(read())), peer, name, "ms", None)
    film = bytes(imagecodecs.jpeg8_encode(dataset.pixel_array, lossless=True, predictor=7, bitspersample=12))
    ours, peer = (timed(partial(decode, film)) for decode in (ljpeg.decode_lossless, imagecodecs.ljpeg_decode))
    yield row("DDSM LJPEG", ours, peer, "imagecodecs.ljpeg_decode", "ms", None)


def scanning(files: int) -> Iterator[dict]:
    dataset = mammogram(2.0)
    # A scanner's header has some 200 elements, many of them private.
    block = dataset.private_block(0x0019, "SYNTHETIC", create=True)
    for element in range(200 - len(dataset)):
        block.add_new(element, "LO", "a private value")
    dataset.PatientID, dataset.SOPInstanceUID = "P#######", "1.2.3.97777777"
    template = transcode(dataset, uid.ExplicitVRLittleEndian)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number // 4:05}", f"IM{number % 4}") for number in range(files)]
        for number, path in enumerate(paths):
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(
                template.replace(b"#######", b"%07d" % (number // 4)).replace(b"7777777", b"%07d" % number)
            )
        found: list[Image] = []
        ours = seconds(lambda: found.extend(load_catalog(folder)))
        assert len(usable(found)) == files
        plain = seconds(lambda: [pydicom.dcmread(path, stop_before_pixels=True).PatientID for path in paths])
    yield row(f"scan {files:,} headers", ours, SCAN_BUDGET_S * files / 10_000, "budget", "s", 1)
    yield row(f"scan {files:,} headers, beside a loop", ours, plain, "pydicom, reading one tag", "s", None)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--spacing", type=float, default=0.07, metavar="MM", help="0.07 gives 2560 x 3328 pixels")
    parser.add_argument("--files", type=int, default=10_000)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    save((result for part in (decoding(options.spacing), scanning(options.files)) for result in part), options.json)
