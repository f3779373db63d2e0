"""Synthetic 16-bit DICOMs of 3,100 x 5,200 pixels, as in CBIS-DDSM, quickly enough to write thousands."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from mgscale.datasets.catalog import Image, Lesion
from mgscale.datasets.manifest import write_manifest
from mgscale.datasets.synthetic import CASES, WHITE, draw_breast, to_dicom

SPACING_MM, FIELD_MM = 0.05, (155, 260)
FILE_BYTES = 2 * 3100 * 5200
_PHANTOMS, _GRAIN, _NOISE_OFFSETS = 20, 24, 1 << 20


def write_images(folder: Path, numbers: range) -> Path:
    """Two views a patient, and their manifest. Each file is one of a few phantoms with a noise of its own."""
    folder.mkdir(exist_ok=True)
    images = []
    for number in numbers:
        (picture, lesions), name = _phantom(number % _PHANTOMS), f"{number:05}.dcm"
        details = f"{number // 2:05}", "", _side(number), ("CC", "MLO")[number % 2], SPACING_MM, SPACING_MM
        image = Image(name, str(folder / name), *details, annotated=True)
        noise = _noise()[number * 7919 % _NOISE_OFFSETS :][: picture.size].reshape(picture.shape)
        to_dicom(picture + noise, image).save_as(image.path, enforce_file_format=True)
        images.append(replace(image, lesions=lesions))
    write_manifest(images, folder / "manifest.csv")
    return folder / "manifest.csv"


def _side(number: int) -> str:
    return "LR"[number // 2 % 2]


@cache
def _phantom(number: int) -> tuple[np.ndarray, tuple[Lesion, ...]]:
    rng, case = np.random.default_rng(number), CASES[number // 2 % len(CASES)]
    places = [(*case, rng.uniform(20, 70), rng.uniform(80, 180))] if case else []
    picture, lesions = draw_breast(rng, (SPACING_MM, SPACING_MM), _side(number), places, FIELD_MM)
    return picture.clip(max=WHITE - _GRAIN), lesions


@cache
def _noise() -> np.ndarray:
    return np.random.default_rng(0).integers(_GRAIN, size=FILE_BYTES // 2 + _NOISE_OFFSETS, dtype=np.uint16)
