"""mini-MIAS: films `mdb001.pgm` to `mdb322.pgm`, and their table `Info.txt`."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from mgscale.datasets import shapes
from mgscale.datasets.catalog import Image, Lesion
from mgscale.datasets.headers import found, missing, with_headers
from mgscale.datasets.sources import Listing, Sources
from mgscale.errors import ImageError, InputError
from mgscale.locations import Location

NAME = "mini-MIAS"
_FILM_NAME = r"mdb(\d{3})\.(pgm|png|tiff?|jpe?g)"
_SIDE_PX, _SPACING_MM = 1024, 0.2
_DENSITIES = {"F": "fatty", "G": "fatty-glandular", "D": "dense-glandular"}
_KINDS = {"CALC": "calcification", "CIRC": "mass", "SPIC": "mass", "MISC": "mass", "ARCH": "other", "ASYM": "other"}
_ROW = re.compile(
    rf"MDB(\d{{3}}) ([FGD]) (?:NORM|({'|'.join(_KINDS)}) ([BM])(?: (\d{{1,4}}) (\d{{1,4}}) (\d{{1,4}})(?:\.0)?| \*.*)?)"
)


@dataclass(frozen=True)
class Entry:
    density: str
    lesion: Lesion | None
    circle: tuple[int, int, int] | None  # x, y from the bottom, radius


def recognises(listing: Listing) -> bool:
    return bool(listing.first(r"Info\.txt") and listing.first(_FILM_NAME))


def read(listing: Listing, sources: Sources) -> list[Image]:
    table = listing.first(r"Info\.txt")
    assert table
    entries = parse_info(table.read_text("utf-8-sig", errors="replace"), table)
    # Of several copies of a film, the last is kept, and that is not the JPEG.
    files = {int(name[1]): file for file, name in listing.named(_FILM_NAME)}
    numbers = sorted({*entries, *files})
    images = []
    for number in numbers:
        # Films come in pairs. By the markers on them, the odd one is the left.
        fields: dict[str, Any] = {"patient": f"mias{(number + 1) // 2:03}", "side": "RL"[number % 2], "view": "MLO"}
        fields |= {"density": entries[number][0].density} if number in entries else {}
        absent = table.with_name(f"mdb{number:03}.pgm")
        images.append(found(files[number], **fields) if number in files else missing(absent, **fields))
    return [_annotated(image, entries.get(n, [])) for n, image in zip(numbers, with_headers(images), strict=True)]


def parse_info(text: str, file: Location) -> dict[int, list[Entry]]:
    """Each film's rows, by its number. Prose is passed over."""
    entries = defaultdict(list)
    for number, line in enumerate(text.splitlines(), 1):
        line = " ".join(line.upper().split())
        if not re.match(r"MDB\d+ \w ", line):
            continue
        row = _ROW.fullmatch(line)
        if not row:
            raise InputError(f"{file}, line {number}: it is not `film tissue class severity x y radius`.")
        lesion = Lesion(_KINDS[row[3]], "malignant" if row[4] == "M" else "benign") if row[3] else None
        circle = (int(row[5]), int(row[6]), int(row[7])) if row[5] else None
        entries[int(row[1])].append(Entry(_DENSITIES[row[2]], lesion, circle))
    return dict(entries)


def _annotated(image: Image, entries: list[Entry]) -> Image:
    if not image.problem and (image.width, image.height) != (_SIDE_PX, _SIDE_PX):
        image = image.skipped(ImageError(f"it is not {_SIDE_PX} x {_SIDE_PX}, so the table's places do not fit it"))
    image = replace(image, spacing_x=_SPACING_MM, spacing_y=_SPACING_MM)
    lesions = []
    for entry in entries:
        if entry.lesion and entry.circle:
            x, y, radius = entry.circle
            lesions.append(shapes.with_circle(entry.lesion, x, _SIDE_PX - 1 - y, radius, image))
        elif entry.lesion:
            lesions.append(entry.lesion)
    return shapes.with_lesions(image, lesions) if entries else image.noted("it is not in Info.txt, so it has no labels")
