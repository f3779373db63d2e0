"""What a data set holds and what is wrong with it."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mgscale import progress
from mgscale.datasets.catalog import Image, usable
from mgscale.datasets.discover import Data, load_catalog
from mgscale.datasets.manifest import write_manifest
from mgscale.datasets.splits import stated_splits
from mgscale.errors import InputError
from mgscale.ingest.prepare import choose_grid, prepare_all
from mgscale.settings import IngestSettings


@dataclass(frozen=True)
class Inspection:
    catalog: list[Image]
    problems: list[dict[str, str]]  # each has `file` and `message`

    def summary(self) -> dict[str, Any]:
        """Counts of what is usable, and the problems."""
        images = usable(self.catalog)
        lesions = [lesion for image in images for lesion in image.lesions]
        return {
            "images": len(images),
            "patients": len({image.patient for image in images} - {""}),
            "lesions": len(lesions),
            "annotated_images": sum(image.annotated for image in images),
            "lesions_by_class": dict(Counter(f"{x.kind} {x.pathology or 'unknown'}" for x in lesions)),
            "images_by_view": dict(Counter(image.view or "unknown" for image in images)),
            "images_by_split": dict(Counter(image.split or "not stated" for image in images)),
            "problems": self.problems,
        }


def inspect(data: Data, *, manifest: str | Path | None = None) -> Inspection:
    """Read every header and decode every image. `manifest` is a new file to list the usable images in."""
    if manifest and Path(manifest).exists():
        raise InputError(f"{manifest} exists, and its labels would be lost. Name a new file.")
    catalog = _decoded(load_catalog(data))
    problems = [{"file": image.name, "message": image.problem} for image in catalog if image.problem]
    try:
        stated_splits(catalog)
    except InputError as error:
        problems.append({"file": "", "message": str(error)})
    if manifest:
        write_manifest(usable(catalog), Path(manifest))
    return Inspection(catalog, problems)


def _decoded(catalog: list[Image]) -> list[Image]:
    images = usable(catalog)
    if not images:
        return catalog
    grid = choose_grid(images, IngestSettings())
    skipped: dict[str, Image] = {}
    with ThreadPoolExecutor(4) as pool, progress.bar("Inspect", len(images)) as advance:
        for failures in pool.map(lambda image: prepare_all([image], grid)[1], images):
            skipped |= {image.path: image for image in failures}
            advance()
    return [skipped.get(image.path, image) for image in catalog]
