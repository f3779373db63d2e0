"""What a DICOM header says about an image, and whether that is a mammogram for display."""

import re
from typing import Any, BinaryIO

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.datadict import tag_for_keyword

from mgscale.errors import ImageError, UnsuitableImage

# SNOMED CT codes, and the older SNOMED RT ones.
_VIEW_CODES = {"399162004": "CC", "R-10242": "CC", "399368009": "MLO", "R-10226": "MLO"}
_SPECIMEN_CODES = {"127457009", "G-8310"}
_CLOSE_UP_CODES = {"399163009", "R-102D6", "399055006", "R-102D7"}  # magnification, spot compression
# Digitised films and anonymised exports go by all of these.
_MODALITIES = {"MG", "OT", "SC", "CR", "DX", "DR", "RG", ""}
_TOMOSYNTHESIS = {
    uid.BreastTomosynthesisImageStorage,
    uid.BreastProjectionXRayImageStorageForPresentation,
    uid.BreastProjectionXRayImageStorageForProcessing,
}


def read_header(stream: BinaryIO) -> dict[str, Any]:
    """The catalog's fields, and `series`. Nothing else leaves the header."""
    dataset = dcmread(stream, stop_before_pixels=True, force=True)
    if "Rows" not in dataset or "Columns" not in dataset:
        sop_class = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
        # A vendor's private class is no image either, but a cut file's UID may look like one.
        if sop_class and "Image" not in sop_class.name and (sop_class.type or "SeriesInstanceUID" in dataset):
            raise UnsuitableImage("it is a DICOM file that holds no image")
        raise ImageError("it is truncated")
    view = (dataset.get("ViewCodeSequence") or [Dataset()])[0]
    image_type = _text(dataset, "ImageType").upper()
    spacing_y, spacing_x = _spacing(dataset)
    side = _text(dataset, "ImageLaterality") or _text(dataset, "Laterality")
    return {
        "patient": _text(dataset, "PatientID"),
        "study": _text(dataset, "StudyInstanceUID"),
        "series": _text(dataset, "SeriesInstanceUID"),
        "instance": _text(dataset, "SOPInstanceUID"),
        "side": side if side in ("L", "R") else "",
        "view": _text(dataset, "ViewPosition").upper() or _VIEW_CODES.get(_text(view, "CodeValue"), ""),
        "scanner": f"{_text(dataset, 'Manufacturer')} {_text(dataset, 'ManufacturerModelName')}".strip(),
        "spacing_x": spacing_x,
        "spacing_y": spacing_y,
        "width": int(dataset.Columns),
        "height": int(dataset.Rows),
        "problem": _unsuitable(dataset, view, image_type),
        "notes": _notes(dataset, view, image_type),
    }


def _text(dataset: Dataset, keyword: str) -> str:
    # Converting values costs pydicom a third of a scan, and plain ASCII needs no converting.
    value = getattr(dataset.get_item(tag_for_keyword(keyword) or 0), "value", None)
    if isinstance(value, bytes) and value.isascii() and b"\x1b" not in value:
        return value.decode().strip("\0 ")
    return str(dataset.get(keyword) or "").strip() if value else ""


def _unsuitable(dataset: Dataset, view: Dataset, image_type: str) -> str:
    modality, sop_class = _text(dataset, "Modality").upper(), _text(dataset, "SOPClassUID")
    other_part = not re.search("BREAST|MAMM|^$", _text(dataset, "BodyPartExamined").upper())
    document = _text(dataset, "ConversionType") == "SD"
    if modality not in _MODALITIES or (modality != "MG" and other_part) or document:
        return "it is not a mammogram"
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        return "it has several frames, as tomosynthesis does"
    if sop_class in _TOMOSYNTHESIS or ("TOMO" in image_type and not re.search("GENERATED_2D|TOMO_2D", image_type)):
        return "it is part of a tomosynthesis scan"
    raw = sop_class == uid.DigitalMammographyXRayImageStorageForProcessing
    if raw or _text(dataset, "PresentationIntentType") == "FOR PROCESSING":
        return "it is raw detector data (FOR PROCESSING)"
    if _text(view, "CodeValue") in _SPECIMEN_CODES:
        return "it shows a specimen"
    return ""


def _notes(dataset: Dataset, view: Dataset, image_type: str) -> tuple[str, ...]:
    modifiers = {_text(item, "CodeValue") for item in view.get("ViewModifierCodeSequence") or []}
    polarity = _text(dataset, "PhotometricInterpretation"), _text(dataset, "PresentationLUTShape")
    conflict = polarity in [("MONOCHROME1", "IDENTITY"), ("MONOCHROME2", "INVERSE")]
    notes = {
        "it is synthesised from tomosynthesis": "GENERATED_2D" in image_type,
        "it is a magnified or spot view": bool(modifiers & _CLOSE_UP_CODES),
        "it shows an implant": _text(dataset, "BreastImplantPresent") == "YES",
        "its photometric interpretation and LUT shape disagree, and the shape is followed": conflict,
    }
    return tuple(note for note, applies in notes.items() if applies)


def _spacing(dataset: Dataset) -> tuple[float, float]:
    """(row, column) spacing in mm at the breast, or zeros."""
    calibrated, imager = dataset.get("PixelSpacing"), dataset.get("ImagerPixelSpacing")
    if calibrated and calibrated != imager:
        spacing, magnification = calibrated, 1.0
    else:
        spacing, magnification = imager or 0, dataset.get("EstimatedRadiographicMagnificationFactor") or 1.0
    row, column = np.broadcast_to(np.array(spacing, float), 2) / float(magnification)
    return float(row), float(column)
