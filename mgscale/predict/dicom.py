"""A result as DICOM objects that join the source's study and lie on its pixel grid."""

import struct

import highdicom as hd
import imagecodecs
import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate
from pydicom.sr.codedict import codes

from mgscale import __version__
from mgscale.errors import ImageError
from mgscale.evaluate.findings import Scored
from mgscale.geometry import Grid
from mgscale.locations import locate
from mgscale.predict.overlay import NOTICE, draw_overlay, heat_map

# By these an archive files an object under its patient and study. No other identifying field is even parsed.
_REQUIRED = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
)
_JOINING = ("SpecificCharacterSet", "IssuerOfPatientID", *_REQUIRED)
_REFERENCE = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
_OF_PIXELS = ("PatientOrientation", "LossyImageCompression")
_SERIES_NUMBERS = {"segmentation": 9001, "overlay": 9002}  # high, so that viewers list them after the mammograms


def dicom_results(result: Scored, breast: np.ndarray, grid: Grid) -> dict[str, Dataset]:
    """The `segmentation` and the `overlay`. Raises `ImageError` if the source cannot be referred to."""
    image = result.image
    with locate(image.path).open("rb") as stream:
        source = dcmread(
            stream, stop_before_pixels=True, force=True, specific_tags=[*_JOINING, *_REFERENCE, *_OF_PIXELS]
        )
    if missing := [keyword for keyword in _REFERENCE if not source.get(keyword)]:
        raise ImageError(f"it has no {missing[0]}")
    heat = result.tiles.frame.on_source(heat_map(result, grid), image.width, image.height)
    objects = {
        "segmentation": _segmentation(source, heat),
        "overlay": _overlay(source, draw_overlay(result, breast, grid), (image.spacing_y, image.spacing_x)),
    }
    # CBIS-DDSM keeps the view's name in this field.
    orientation = (
        source.PatientOrientation if "PatientOrientation" in source and source["PatientOrientation"].VM == 2 else []
    )
    for kind, dataset in objects.items():
        # Copied afterwards, since highdicom refuses an odd date and quotes an odd name in its log.
        for keyword in _JOINING:
            if keyword in source:
                dataset[keyword] = source[keyword]
        dataset.SeriesDescription = f"mgscale {kind}. {NOTICE}"
        dataset.ContentQualification = "RESEARCH"
        dataset.BodyPartExamined, dataset.PatientOrientation = "BREAST", orientation
        setattr(dataset, "ImageLaterality" if image.side else "Laterality", image.side)
    return objects


def _segmentation(source: Dataset, heat: np.ndarray) -> Dataset:
    """It has the source's geometry and states none, since highdicom reads no spacing without a slice thickness."""
    anonymous = Dataset()
    for keyword in (*_REQUIRED, *_REFERENCE):
        setattr(anonymous, keyword, source.get(keyword) if keyword in _REFERENCE else "")
    anonymous.Modality, (anonymous.Rows, anonymous.Columns) = "MG", heat.shape
    anonymous.LossyImageCompression = "01" if source.get("LossyImageCompression") == "01" else "00"
    segment = hd.seg.SegmentDescription(
        segment_number=1,
        segment_label="Lesion score (research)",
        segmented_property_category=codes.SCT.MorphologicallyAbnormalStructure,
        segmented_property_type=codes.SCT.Lesion,
        algorithm_type="AUTOMATIC",
        algorithm_identification=hd.AlgorithmIdentificationSequence(
            "mgscale", codes.DCM.ArtificialIntelligence, __version__
        ),
    )
    # highdicom takes fractions only as floats, which it sorts, and its RLE encoder is pure Python.
    # So it is given an empty frame, and the real one is put in afterwards.
    dataset = hd.seg.Segmentation(
        [anonymous],
        np.zeros(heat.shape, np.uint8),
        "FRACTIONAL",
        [segment],
        omit_empty_frames=False,
        content_label="RESEARCH_ONLY",
        content_description=NOTICE,
        device_serial_number="none",
        **_new_series("segmentation"),
    )
    dataset.file_meta.TransferSyntaxUID = uid.RLELossless
    dataset.add_new("PixelData", "OB", encapsulate([_run_lengths(heat)]))
    return dataset


def _overlay(source: Dataset, picture: np.ndarray, spacing_mm: tuple[float, float]) -> Dataset:
    dataset = hd.sc.SCImage(
        picture,
        "YBR_FULL_422",
        8,
        "PATIENT",
        source.StudyInstanceUID,
        patient_orientation=("A", "F"),  # replaced later: highdicom needs one, and refuses oblique ones
        pixel_spacing=spacing_mm,
        transfer_syntax_uid=uid.JPEGBaseline8Bit,
        **_new_series("overlay"),
    )
    dataset.ConversionType, dataset.ImageComments = "WSD", NOTICE
    dataset.LossyImageCompression, dataset.LossyImageCompressionMethod = "01", "ISO_10918_1"
    dataset.LossyImageCompressionRatio = round(picture.size / len(dataset.PixelData), 1)
    dataset.SourceImageSequence = [Dataset()]
    dataset.SourceImageSequence[0].update(
        {
            "ReferencedSOPClassUID": source.SOPClassUID,
            "ReferencedSOPInstanceUID": source.SOPInstanceUID,
            "SpatialLocationsPreserved": "YES",
        }
    )
    return dataset


def _new_series(kind: str) -> dict:
    return {
        "series_instance_uid": hd.UID(),
        "series_number": _SERIES_NUMBERS[kind],
        "sop_instance_uid": hd.UID(),
        "instance_number": 1,
        "manufacturer": "mgscale",
        "manufacturer_model_name": "mgscale",
        "software_versions": __version__,
    }


def _run_lengths(frame: np.ndarray) -> bytes:
    """PS3.5 Annex G for 8-bit grey: a header that names one segment, then each row in PackBits."""
    segment = bytes(imagecodecs.packbits_encode(frame, axis=-1))
    return struct.pack("<2I56x", 1, 64) + segment + b"\0" * (len(segment) % 2)
