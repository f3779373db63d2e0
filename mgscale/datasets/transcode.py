"""One DICOM image written in each transfer syntax, for the tests and the benchmarks."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from io import BytesIO
from typing import Any

import imagecodecs
import numpy as np
from pydicom import Dataset, dcmwrite, uid
from pydicom.encaps import encapsulate

Encoder = Callable[[np.ndarray, int], bytes]


def _jpeg(values: np.ndarray, bits: int, **options: Any) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(values.view(f"u{values.itemsize}"), bitspersample=bits, **options))


def _jpeg_ls(values: np.ndarray, bits: int, level: int = 0) -> bytes:
    return bytes(imagecodecs.jpegls_encode(values, level=level))


def _jpeg_2000(values: np.ndarray, bits: int, level: int = 0) -> bytes:
    return bytes(imagecodecs.jpeg2k_encode(values, level, codecformat="j2k", bitspersample=bits, reversible=not level))


def _high_throughput(values: np.ndarray, bits: int) -> bytes:
    return bytes(imagecodecs.htj2k_encode(values, reversible=True))


_LOSSLESS: dict[uid.UID, Encoder] = {
    uid.JPEGLossless: partial(_jpeg, lossless=True, predictor=6),
    uid.JPEGLosslessSV1: partial(_jpeg, lossless=True, predictor=1),
    uid.JPEGLSLossless: _jpeg_ls,
    uid.JPEG2000Lossless: _jpeg_2000,
    uid.HTJ2KLossless: _high_throughput,
}
_LOSSY: dict[uid.UID, Encoder] = {
    uid.JPEGBaseline8Bit: partial(_jpeg, level=95),
    uid.JPEGExtended12Bit: partial(_jpeg, level=95),
    uid.JPEGLSNearLossless: partial(_jpeg_ls, level=2),
    uid.JPEG2000: partial(_jpeg_2000, level=60),
}
LOSSLESS = [*uid.UncompressedTransferSyntaxes, uid.RLELossless, *_LOSSLESS]
LOSSY = list(_LOSSY)


def transcode(uncompressed: Dataset, syntax: uid.UID) -> bytes:
    """The file of a data set whose pixels are little endian. Baseline JPEG needs 8 bits."""
    values, dataset = uncompressed.pixel_array, deepcopy(uncompressed)
    if syntax == uid.RLELossless:
        dataset.compress(syntax, values, generate_instance_uid=False)
    elif syntax.is_compressed:
        if syntax not in uid.JPEG2000TransferSyntaxes:  # only JPEG 2000 knows of signs
            values = values.view(f"u{values.itemsize}") & ((1 << dataset.BitsStored) - 1)
        dataset.PixelData = encapsulate([(_LOSSLESS | _LOSSY)[syntax](values, dataset.BitsStored)])
        dataset["PixelData"].VR = "OB"
    elif not syntax.is_little_endian:
        dataset.PixelData = values.byteswap().tobytes()
    dataset.file_meta.TransferSyntaxUID = syntax
    dcmwrite(file := BytesIO(), dataset, enforce_file_format=True)
    return file.getvalue()
