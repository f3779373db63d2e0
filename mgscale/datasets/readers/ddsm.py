"""The original DDSM: a folder for each case, with an `.ics`, four films, and an `.OVERLAY` for each marked film."""

import re
from dataclasses import replace

import numpy as np

from mgscale.datasets import shapes
from mgscale.datasets.catalog import Image, Lesion
from mgscale.datasets.headers import found, missing, with_headers
from mgscale.datasets.ljpeg import FILM_NAME, film_of, parse_ics
from mgscale.datasets.manifest import PATHOLOGIES
from mgscale.datasets.sources import Listing, Sources
from mgscale.errors import ImageError
from mgscale.locations import Location, locate

NAME = "DDSM"
_ICS_NAME = r"([A-D])[-_](\d+)[-_](\d+)\.ics"
_STEPS = np.array([(0, -1), (1, -1), (1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1)])  # (x, y) of each chain code


def recognises(listing: Listing) -> bool:
    return listing.first(_ICS_NAME) is not None


def read(listing: Listing, sources: Sources) -> list[Image]:
    # A decoded `.LJPEG.1` sorts after its `.LJPEG`, and so replaces it.
    films = {_stem(file): found(file, **_fields(file)) for file, _ in listing.named(FILM_NAME.pattern)}
    for ics, name in listing.named(_ICS_NAME):
        for view in parse_ics(ics.read_text("latin-1"), name[1]):
            file = ics.with_name(f"{'_'.join(name.groups())}.{view}.LJPEG")
            films.setdefault(_stem(file), missing(file, **_fields(file)))
    overlays = {_stem(file): file for file, _ in listing.named(r".*\.OVERLAY")}
    images = zip(films, with_headers(list(films.values())), strict=True)
    return [image if image.problem else _annotated(image, overlays.get(stem)) for stem, image in images]


def parse_overlay(text: str) -> list[tuple[Lesion, np.ndarray]]:
    """Each abnormality with its boundary as (x, y) pixels. A core is no lesion of its own."""
    head, *parts = re.split(r"\bABNORMALITY\s+\d+", text.upper())
    total = re.search(r"TOTAL_ABNORMALITIES\s+(\d{1,3})\b", head)
    if not total or int(total[1]) != len(parts):
        raise ImageError("its .OVERLAY file is truncated or damaged")
    marks = []
    for part in parts:
        kinds, pathology = re.findall(r"LESION_TYPE\s+(\w+)", part), re.search(r"PATHOLOGY\s+(\w+)", part)
        kind = "mass" if "MASS" in kinds else "calcification" if "CALCIFICATION" in kinds else "other"
        points = np.empty((0, 2))
        if chain := re.search(r"BOUNDARY\s+(-?\d{1,6})\s+(-?\d{1,6})\s([0-7\s]*)#", part):
            codes = np.frombuffer("".join(chain[3].split()).encode(), np.uint8) - ord("0")
            points = np.vstack([[int(chain[1]), int(chain[2])], _STEPS[codes]]).cumsum(axis=0)
        marks.append((Lesion(kind, PATHOLOGIES.get(pathology[1].lower(), "") if pathology else ""), points))
    return marks


def _stem(file: Location) -> str:
    return ".".join(file.name.upper().split(".")[:2])


def _fields(file: Location) -> dict[str, str]:
    site, case, study, side, view = re.split(r"[_.]", _stem(file))
    return {"patient": f"{site}_{case}", "study": study, "side": side[0], "view": view}


def _annotated(image: Image, overlay: Location | None) -> Image:
    if overlay is None:
        if not film_of(locate(image.path)).has_overlay:
            return replace(image, annotated=True)
        return shapes.with_lesions(image, [Lesion("other")]).noted("its .OVERLAY file is missing from the download")
    try:
        marks = parse_overlay(overlay.read_text("latin-1"))
    except ImageError as error:
        return image.skipped(error)
    return shapes.with_lesions(image, [shapes.with_polygon(lesion, points, image) for lesion, points in marks])
