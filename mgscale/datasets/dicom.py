"""How a DICOM file's stored values are to be shown."""

from io import BytesIO
from typing import Any

import cv2
import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.multival import MultiValue
from pydicom.pixels import apply_color_lut
from scipy.special import expit

from mgscale.datasets.codecs import stored_values
from mgscale.datasets.tone import stretch


def is_dicom(start: bytes) -> bool:
    """From a file's first 132 bytes. Without a preamble it starts with a tag of group 2 or 8."""
    return start[128:132] == b"DICM" or start[:2] in (b"\x02\x00", b"\x08\x00", b"\x00\x08")


def read_pixels(data: bytes, as_mask: bool = False) -> np.ndarray:
    """Decode, rescale, window, invert, and set padding to 0. A mask keeps its stored values."""
    dataset = dcmread(BytesIO(data), force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, little_endian = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    stored = stored_values(dataset)
    if dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
        stored = apply_color_lut(stored, dataset)
    if stored.ndim == 3:
        stored = cv2.cvtColor(stored, cv2.COLOR_RGB2GRAY)
    if as_mask:
        return stretch(stored)
    sign = -1 if _is_inverted(dataset) else 1
    return stretch(stored, lambda x: sign * _window(dataset, _rescale(dataset, x)), _padding(dataset))


def _is_inverted(dataset: Dataset) -> bool:
    shape = dataset.get("PresentationLUTShape")
    return shape == "INVERSE" if shape else dataset.get("PhotometricInterpretation") == "MONOCHROME1"


def _padding(dataset: Dataset) -> tuple[int, int] | None:
    value, limit = dataset.get("PixelPaddingValue"), dataset.get("PixelPaddingRangeLimit")
    if value is None:
        return None
    signed = dataset.get("PixelRepresentation") == 1
    low, high = sorted(_word(number, signed) for number in (value, value if limit is None else limit))
    return low, high


def _word(value: int, signed: bool) -> int:
    """Some 16-bit tags are signed or not by their context, which implicit VR and careless writers lose."""
    return (value + 32768) % 65536 - 32768 if signed else value % 65536


def _rescale(dataset: Dataset, x: np.ndarray) -> np.ndarray:
    if dataset.get("ModalityLUTSequence"):
        return _look_up(dataset, dataset.ModalityLUTSequence[0], x)
    return x * float(dataset.get("RescaleSlope") or 1) + float(dataset.get("RescaleIntercept") or 0)


def _window(dataset: Dataset, x: np.ndarray) -> np.ndarray:
    """The first VOI LUT, else the first window (PS3.3 C.11.2), up to a scale that `stretch` removes."""
    if dataset.get("VOILUTSequence"):
        return _look_up(dataset, dataset.VOILUTSequence[0], x)
    centre, width = _first(dataset.get("WindowCenter")), _first(dataset.get("WindowWidth"))
    if centre is None or not width:
        return x
    match dataset.get("VOILUTFunction"):
        case "SIGMOID":
            return expit(4 * (x - centre) / width)
        case "LINEAR_EXACT":
            return np.clip((x - centre) / width + 0.5, 0, 1)
        case _:
            return np.clip((x - centre + 0.5) / max(width - 1, 1e-6) + 0.5, 0, 1)


def _look_up(dataset: Dataset, lut: Dataset, x: np.ndarray) -> np.ndarray:
    entries, first_input, _bits = lut.LUTDescriptor
    entries, table = _word(entries, False) or 65536, lut.LUTData
    first_input = _word(first_input, signed=first_input < 0 or x.min() < 0)
    if isinstance(table, bytes):
        word = "<u2" if dataset.original_encoding[1] else ">u2"
        table = np.frombuffer(table, word if len(table) >= 2 * entries else "u1")
    return np.asarray(table, np.float64)[np.clip(np.rint(x) - first_input, 0, entries - 1).astype(int)]


def _first(value: Any) -> float | None:
    value = value[0] if isinstance(value, MultiValue) else value
    return None if value in (None, "") else float(value)
