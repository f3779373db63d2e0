"""What a data set holds and what is wrong with it."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from mgscale import progress
from mgscale.datasets.catalog import Image, count_notes, usable
from mgscale.datasets.copies import with_suspects_decoded
from mgscale.datasets.discover import Data, load_catalog
from mgscale.datasets.manifest import write_manifest
from mgscale.datasets.splits import split_faults
from mgscale.errors import InputError
from mgscale.files import write_bytes
from mgscale.ingest.prepare import choose_grid, prepare_all
from mgscale.ingest.preview import contact_sheet, draw_panel
from mgscale.locations import Where, absolute, locate
from mgscale.settings import IngestSettings

MOST_DECODED = 5000  # of a larger collection, only a sample is decoded unless all are asked for
SAMPLE = 100


@dataclass(frozen=True)
class Inspection:
    catalog: list[Image]
    problems: list[dict[str, str]]  # each has `file` and `message`

    def summary(self) -> dict[str, Any]:
        """Counts of what is usable, and the problems."""
        images = usable(self.catalog)
        lesions = [lesion for image in images for lesion in image.lesions]
        return {
            **_sizes(images),
            "annotated_images": sum(image.annotated for image in images),
            "decoded_images": sum(bool(image.fingerprint) for image in images),
            "lesions_by_class": dict(Counter(f"{x.kind} {x.pathology or 'unknown'}" for x in lesions)),
            "images_by_view": dict(Counter(image.view or "unknown" for image in images)),
            "images_by_split": dict(Counter(image.split or "not stated" for image in images)),
            "images_by_scanner": dict(Counter(image.scanner or "unknown" for image in images)),
            "listed": _sizes(self.catalog),
            "skipped": dict(Counter(image.problem for image in self.catalog if image.problem)),
            "notes": count_notes(images),
            "problems": self.problems,
        }


def inspect(
    data: Data, *, manifest: Where | None = None, preview: Where | None = None, decode_all: bool = False
) -> Inspection:
    """Read every header, and decode the images.

    `manifest` is a new file to list the usable images in, and `preview` a PNG or JPEG to draw a sample of them in.
    """
    if manifest and locate(manifest).exists():
        raise InputError(f"{manifest} exists, and its labels would be lost. Name a new file.")
    if manifest and locate(manifest).suffix.lower() != ".csv":
        raise InputError(f"--manifest {manifest} must end in .csv.")
    if preview and locate(preview).suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--preview {preview} must end in .png or .jpg.")
    catalog = load_catalog(data)
    files = (path for image in usable(catalog) for path in (image.path, *(x.mask for x in image.lesions)))
    if preview and absolute(locate(preview)) in files:
        raise InputError(f"{preview} is part of the data, and would be lost. Name a new file.")
    catalog, panels = _decoded(catalog, decode_all, draw=bool(preview))
    catalog = with_suspects_decoded(catalog)
    if manifest:
        write_manifest(usable(catalog), locate(manifest))
    if preview and panels:
        write_bytes(locate(preview), contact_sheet(panels, locate(preview).suffix))
    elif preview:
        progress.say("No image is usable, so there is no preview.")

    problems = [(image.name, image.problem) for image in catalog if image.problem]
    lost = "a lesion lies wholly in background, so it has no place and the image gives no normal tiles"
    problems += [(image.name, lost) for image in catalog if any(lesion.in_background for lesion in image.lesions)]
    problems += [(image.name, message) for image, message in split_faults(catalog)]
    return Inspection(catalog, [{"file": file, "message": message} for file, message in problems])


def _sizes(images: Sequence[Image]) -> dict[str, int]:
    patients = {image.patient for image in images} - {""}
    return {"images": len(images), "patients": len(patients), "lesions": sum(len(image.lesions) for image in images)}


def _decoded(catalog: list[Image], decode_all: bool, draw: bool) -> tuple[list[Image], list[np.ndarray]]:
    """The catalog with what decoding shows, and the preview's panels."""
    images = usable(catalog)
    if not images:
        return catalog, []
    grid = choose_grid(images, IngestSettings())
    sample = {images[index].path for index in np.linspace(0, len(images) - 1, SAMPLE).round().astype(int)}
    if len(images) > MOST_DECODED and not decode_all:
        progress.say(f"Decoding a sample of {len(sample)} of the {len(images):,} images. --decode-all checks them all.")
        images = [image for image in images if image.path in sample]

    def examine(image: Image) -> tuple[Image, list[np.ndarray]]:
        breasts, skipped = prepare_all([image], grid)
        if skipped:
            return skipped[0], []
        return breasts[0][0], [draw_panel(*breasts[0], grid)] if draw and image.path in sample else []

    examined, panels = {}, []
    with ThreadPoolExecutor(4) as pool, progress.bar("Inspect", len(images)) as advance:
        for image, own in pool.map(examine, images):
            examined[image.path] = image
            panels += own
            advance()
    return [examined.get(image.path, image) for image in catalog], panels
