"""What the user names as data, and the files that lie there."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mgscale.errors import InputError
from mgscale.files import MARKER
from mgscale.locations import Location, Where, files_under

Paths = Where | Sequence[Where]


@dataclass(frozen=True)
class Sources:
    """Paths to data, with the choices that reading them may need."""

    paths: Paths
    spacing: float | None = None  # mm a pixel, for files that state none
    subset: Literal["mass", "calc"] | None = None  # one official set of CBIS-DDSM
    birads_cut: str | None = None  # the lowest BI-RADS category that counts as malignant


Data = Paths | Sources


@dataclass(frozen=True)
class Listing:
    """A folder's files at any depth, in a fixed order, spelled from the folder as the user spelled it."""

    root: Location
    files: list[Location]

    def named(self, pattern: str) -> Iterator[tuple[Location, re.Match[str]]]:
        """The files whose whole name matches, in any letter case."""
        compiled = re.compile(pattern, re.IGNORECASE)
        return ((file, match) for file in self.files if (match := compiled.fullmatch(file.name)))

    def first(self, pattern: str) -> Location | None:
        return next((file for file, _ in self.named(pattern)), None)


def list_folder(folder: Location) -> Listing:
    """Hidden files, and folders that mgscale wrote, are left out."""
    if not isinstance(folder, Path):
        names = files_under(folder)
        ours = tuple(f"/{name}".removesuffix(MARKER) for name in names if f"/{name}".endswith(f"/{MARKER}"))
        shown = (name for name in names if "/." not in f"/{name}" and not f"/{name}".startswith(ours))
        return Listing(folder, [folder / name for name in sorted(shown, key=_files_before_folders)])

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.")

    visited, files = set(), []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited or MARKER in names:  # our own overlays are not mammograms
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "lost+found")
        inside = Path(parent)
        files += [inside / name for name in sorted(names) if not name.startswith(".")]
    return Listing(folder, [file for file in files if file.is_file()])


def _files_before_folders(name: str) -> tuple[list[str], str]:
    *folders, file = name.split("/")
    return folders, file
