"""From the paths that a user names to a catalog."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mgscale.datasets.catalog import Image
from mgscale.datasets.headers import with_header, with_spacing
from mgscale.datasets.manifest import read_manifest
from mgscale.datasets.pixels import looks_like_image
from mgscale.errors import InputError
from mgscale.files import MARKER

Paths = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class Sources:
    """Paths to data, with the choices that reading them may need."""

    paths: Paths
    spacing: float | None = None  # mm a pixel, for files that state none
    subset: Literal["mass", "calc"] | None = None  # one official set of CBIS-DDSM
    birads_cut: str | None = None  # the lowest BI-RADS category that counts as malignant


Data = Paths | Sources


def load_catalog(data: Data) -> list[Image]:
    """Each source is a manifest, a folder with one, a folder of images, or an image.

    Images that cannot be used stay in the list, with their `problem`. A file named twice counts once.
    """
    images: dict[str, Image] = {}
    sources = data if isinstance(data, Sources) else Sources(data)
    for source in [sources.paths] if isinstance(sources.paths, str | Path) else sources.paths:
        for image in _load(str(source)):
            images.setdefault(image.path, with_spacing(image, sources.spacing))
    return list(images.values())


def _load(source: str) -> list[Image]:
    path = Path(source)
    if not path.exists():
        raise InputError(f"{source} does not exist.")
    if path.is_file():
        if path.suffix.lower() not in (".csv", ".parquet") and looks_like_image(path):
            return [with_header(Image(source, os.path.realpath(path)))]
        return read_manifest(path)
    for name in ("manifest.csv", "manifest.parquet"):
        if (path / name).is_file():
            return read_manifest(path / name)
    found = [Image(str(file), os.path.realpath(file)) for file in _image_files(path)]
    if not found:
        raise InputError(f"{source} holds no manifest.csv and no DICOM, PNG, JPEG, PGM or TIFF file.")
    with ThreadPoolExecutor() as pool:
        return list(pool.map(with_header, found))


def _image_files(folder: Path) -> Iterator[Path]:
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited or MARKER in names:  # our own overlays are not mammograms
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (file for file in files if file.is_file() and looks_like_image(file))
