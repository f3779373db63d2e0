"""What a DICOM header says about an image, and how its stored values are to be shown."""

from io import BytesIO
from typing import Any, BinaryIO

import cv2
import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.multival import MultiValue
from pydicom.pixels import apply_color_lut
from scipy.special import expit

from mgscale.datasets.codecs import stored_values
from mgscale.datasets.tone import stretch
from mgscale.errors import ImageError, UnsuitableImage

# SNOMED CT codes, and the older SNOMED RT ones.
_VIEW_CODES = {"399162004": "CC", "R-10242": "CC", "399368009": "MLO", "R-10226": "MLO"}


def is_dicom(start: bytes) -> bool:
    """From a file's first 132 bytes. Without a preamble it starts with a tag of group 2 or 8."""
    return start[128:132] == b"DICM" or start[:2] in (b"\x02\x00", b"\x08\x00", b"\x00\x08")


def read_header(stream: BinaryIO) -> dict[str, Any]:
    """The catalog's fields. Nothing else leaves the header."""
    dataset = dcmread(stream, stop_before_pixels=True, force=True)
    if "Rows" not in dataset or "Columns" not in dataset:
        sop_class = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
        if sop_class and sop_class.type == "SOP Class" and "Image" not in sop_class.name:
            raise UnsuitableImage("it is a DICOM file that holds no image")
        raise ImageError("it is truncated")
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise UnsuitableImage("it has several frames, as tomosynthesis does")
    if dataset.get("PresentationIntentType") == "FOR PROCESSING":
        raise UnsuitableImage("it is raw detector data (FOR PROCESSING)")
    spacing_y, spacing_x = _spacing(dataset)
    side = dataset.get("ImageLaterality") or dataset.get("Laterality")
    coded_view = (dataset.get("ViewCodeSequence") or [Dataset()])[0].get("CodeValue")
    return {
        "patient": str(dataset.get("PatientID") or "").strip(),
        "study": str(dataset.get("StudyInstanceUID") or ""),
        "side": side if side in ("L", "R") else "",
        "view": str(dataset.get("ViewPosition") or _VIEW_CODES.get(coded_view, "")).upper(),
        "scanner": " ".join(str(dataset.get(key) or "") for key in ("Manufacturer", "ManufacturerModelName")).strip(),
        "spacing_x": spacing_x,
        "spacing_y": spacing_y,
        "width": int(dataset.Columns),
        "height": int(dataset.Rows),
    }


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


def _spacing(dataset: Dataset) -> tuple[float, float]:
    """(row, column) spacing in mm at the breast, or zeros."""
    calibrated, imager = dataset.get("PixelSpacing"), dataset.get("ImagerPixelSpacing")
    if calibrated and calibrated != imager:
        spacing, magnification = calibrated, 1.0
    else:
        spacing, magnification = imager or 0, dataset.get("EstimatedRadiographicMagnificationFactor") or 1.0
    row, column = np.broadcast_to(np.array(spacing, float), 2) / float(magnification)
    return float(row), float(column)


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
