"""Synthetic mammograms with planted lesions, for the demo, the tests and the benchmarks."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from pydicom import Dataset, uid

from mgscale.datasets.catalog import Image, Lesion
from mgscale.datasets.manifest import write_manifest
from mgscale.files import staged
from mgscale.locations import Location, follow

FIELD_MM = (130, 180)  # width, height
WHITE = 4095
CASES = [
    ("mass", "malignant"),
    ("mass", "benign"),
    ("calcification", "malignant"),
    ("calcification", "benign"),
    None,
]
# What a Digital Mammography X-Ray Image must hold (PS3.3 A.27), beside what `to_dicom` works out.
_FIXED_HEADER: dict = {
    "SpecificCharacterSet": "ISO_IR 192",
    "SOPClassUID": uid.DigitalMammographyXRayImageStorageForPresentation,
    "Modality": "MG",
    "PresentationIntentType": "FOR PRESENTATION",
    "ImageType": ["DERIVED", "PRIMARY", ""],
    "ImageComments": "Synthetic",
    "StudyDate": "20000101",
    "StudyTime": "120000",
    "StudyID": "1",
    "SeriesNumber": 1,
    "InstanceNumber": 1,
    "OrganExposed": "BREAST",
    "PositionerType": "NONE",
    "PixelIntensityRelationship": "LOG",
    "RescaleIntercept": 0,
    "RescaleSlope": 1,
    "RescaleType": "US",
    "BurnedInAnnotation": "NO",
    "LossyImageCompression": "00",
}
_UNKNOWN_HEADER: dict = dict.fromkeys(
    [
        "PatientBirthDate",
        "PatientSex",
        "AccessionNumber",
        "ReferringPhysicianName",
        "Manufacturer",
        "DetectorType",
        "AcquisitionContextSequence",
    ]
)
_VIEWS = {"CC": ("399162004", "cranio-caudal"), "MLO": ("399368009", "medio-lateral oblique")}


def draw_breast(
    rng: np.random.Generator,
    spacing_mm: tuple[float, float],
    side: str,
    lesions: Sequence[tuple[str, str, float, float]] = (),
    field_mm: tuple[float, float] = FIELD_MM,
) -> tuple[np.ndarray, tuple[Lesion, ...]]:
    """A 12-bit picture with tissue bright, and its lesions in source pixels.

    A lesion is given as (kind, pathology, mm from the chest wall, mm from the top). `spacing_mm` is (x, y).
    """
    width, height = (round(mm / step) for mm, step in zip(field_mm, spacing_mm, strict=True))
    x = ((np.arange(width, dtype=np.float32) + 0.5) * spacing_mm[0])[None]
    y = ((np.arange(height, dtype=np.float32) + 0.5) * spacing_mm[1])[:, None]
    depth, half_height = rng.uniform(0.72, 0.82) * field_mm[0], rng.uniform(0.42, 0.47) * field_mm[1]
    thickness = np.clip(1 - (x / depth) ** 2 - ((y - field_mm[1] / 2) / half_height) ** 2, 0, 1) ** 0.3

    tissue = np.full((height, width), rng.uniform(0.38, 0.45), np.float32)
    for grain_mm, strength in [(14, 0.035), (5, 0.022), (1.5, 0.012), (0.5, 0.006)]:
        noise = rng.standard_normal([round(mm / grain_mm) for mm in field_mm[::-1]], np.float32)
        tissue += strength * cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)

    planted = []
    for kind, pathology, centre_x, centre_y in lesions:
        radius = rng.uniform(7, 10)
        low = np.maximum((np.array([centre_x, centre_y]) - 2 * radius) / spacing_mm, 0).astype(int)
        columns, rows = (
            slice(start, start + int(4 * radius / step)) for start, step in zip(low, spacing_mm, strict=True)
        )
        draw = _mass if kind == "mass" else _calcifications
        tissue[rows, columns] += draw(
            rng, x[:, columns] - centre_x, y[rows] - centre_y, radius, pathology == "malignant"
        )
        middle = (centre_x if side == "L" else width * spacing_mm[0] - centre_x), centre_y
        x0, y0, x1, y1 = (np.add.outer([-radius, radius], middle) / spacing_mm).round().ravel().tolist()
        planted.append(Lesion(kind, pathology, (x0, y0, x1, y1)))

    picture = (np.clip(tissue * thickness + 0.01, 0, 1) * WHITE).astype(np.uint16)
    picture[(x > field_mm[0] - 22) & (x < field_mm[0] - 6) & (y > 6) & (y < 14)] = WHITE  # a film label
    return np.ascontiguousarray(picture if side == "L" else picture[:, ::-1]), tuple(planted)


def to_dicom(picture: np.ndarray, image: Image, monochrome1: bool = False) -> Dataset:
    """A 12-bit picture with the patient, study, side, view and spacing of `image`."""
    dataset = Dataset()
    dataset.update(_FIXED_HEADER)
    dataset.update(_UNKNOWN_HEADER)
    dataset.PatientName, dataset.PatientID = "Synthetic^Phantom", image.patient
    dataset.StudyInstanceUID = uid.generate_uid(entropy_srcs=[image.patient, image.study])
    dataset.SeriesInstanceUID = uid.generate_uid(entropy_srcs=[image.patient, image.study, image.name, "series"])
    dataset.SOPInstanceUID = uid.generate_uid(entropy_srcs=[image.patient, image.study, image.name, "image"])
    dataset.ImageLaterality, dataset.ViewPosition = image.side, image.view
    outward, medial = ("P", "L") if image.side == "R" else ("A", "R")
    dataset.PatientOrientation = [outward, f"F{medial}" if image.view == "MLO" else medial]
    dataset.AnatomicRegionSequence = [_code("76752008", "Breast")]
    if image.view in _VIEWS:
        dataset.ViewCodeSequence = [_code(*_VIEWS[image.view])]
        dataset.ViewCodeSequence[0].ViewModifierCodeSequence = []
    dataset.ImagerPixelSpacing = [image.spacing_y, image.spacing_x]
    dataset.WindowCenter, dataset.WindowWidth = (WHITE + 1) // 2, WHITE + 1
    stored, photometric = (WHITE - picture, "MONOCHROME1") if monochrome1 else (picture, "MONOCHROME2")
    dataset.PresentationLUTShape = "INVERSE" if monochrome1 else "IDENTITY"
    dataset.PixelIntensityRelationshipSign = 1 if monochrome1 else -1
    dataset.set_pixel_data(stored, photometric, WHITE.bit_length(), generate_instance_uid=False)
    return dataset


def write_collection(manifest: Location, patients: int = 60, spacing_mm: float = 0.2, seed: int = 0) -> None:
    """Two views of one breast for each patient. In turn they have each class of lesion, and none."""
    images = []
    for number in range(patients):
        rng = np.random.default_rng([seed, number])
        case, side, depth = CASES[number % len(CASES)], "LR"[number % 2], rng.uniform(18, 62)
        for view in ("CC", "MLO"):
            name = f"synthetic-{number:03}-{side}-{view}.dcm"
            path = follow(manifest.parent, name)
            image = Image(name, path, f"synthetic-{number:03}", "", side, view, spacing_mm, spacing_mm, annotated=True)
            places = [(*case, depth, rng.uniform(55, 125))] if case else []
            picture, lesions = draw_breast(rng, (spacing_mm, spacing_mm), side, places)
            with staged(manifest.parent / name) as partial:
                to_dicom(picture, image, monochrome1=number % 3 == 0).save_as(partial, enforce_file_format=True)
            images.append(replace(image, lesions=lesions))
    write_manifest(images, manifest)


def _code(value: str, meaning: str) -> Dataset:
    item = Dataset()
    item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning = value, "SCT", meaning
    return item


def _mass(rng: np.random.Generator, x: np.ndarray, y: np.ndarray, radius: float, malignant: bool) -> np.ndarray:
    """Round and smooth, or spiculated."""
    spicules = np.cos(rng.integers(9, 14) * np.arctan2(y, x) + rng.uniform(0, 6))
    edge = radius * (0.65 + 0.55 * spicules.clip(0) ** 3) if malignant else radius
    return 0.25 * np.clip((edge - np.hypot(x, y)) / 1.5, 0, 1)


def _calcifications(
    rng: np.random.Generator, x: np.ndarray, y: np.ndarray, radius: float, malignant: bool
) -> np.ndarray:
    """Many fine specks, or a few coarse ones."""
    count, size_mm = (45, 0.35) if malignant else (7, 1.1)
    specks = rng.uniform(-0.85 * radius, 0.85 * radius, (count, 2))
    return 0.4 * np.max([np.exp(-((((x - u) ** 2 + (y - v) ** 2) / size_mm**2) ** 2)) for u, v in specks], axis=0)
