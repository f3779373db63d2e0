"""INbreast: `AllDICOMs`, the outlines in `AllXML`, and the table `INbreast.csv` or `.xls`."""

import plistlib
import re
from dataclasses import replace

import numpy as np

from mgscale.datasets import birads, shapes
from mgscale.datasets.catalog import Image, Lesion
from mgscale.datasets.headers import assume_spacing, found, missing, with_headers
from mgscale.datasets.sources import Listing, Sources
from mgscale.datasets.table import Row, read_table
from mgscale.errors import ImageError
from mgscale.locations import Location

NAME = "INbreast"
_TABLE_NAME = r"INbreast\.(csv|xlsx?)"
_FILM_NAME = r"(\d+)_(\w+)_MG_([LR])_([A-Z]+)_ANON\.dcm"
_SPACING_MM = 0.07
# The names were typed freely, typos and all.
_KINDS = {r"mass": "mass", r"calcif.*|cluster": "calcification", r"distort.*|ass?ymm?etry|e?spiculated region": "other"}


def recognises(listing: Listing) -> bool:
    return bool(listing.first(_TABLE_NAME) and listing.first(_FILM_NAME))


def read(listing: Listing, sources: Sources) -> list[Image]:
    table, cut = listing.first(_TABLE_NAME), birads.checked_cut(sources.birads_cut)
    assert table
    listed = read_table(table, ("file_name", "acquisition_date", "acr", "bi_rads"), "file_name", complete=True)
    rows = {row.text("file_name"): row for row in listed if row.text("file_name")}
    outlines = {name[1]: file for file, name in listing.named(r"(\d+)\.xml")}
    films = {
        # In these names ML stands for MLO.
        name[1]: found(file, patient=name[2], side=name[3].upper(), view=re.sub("^ML$", "MLO", name[4].upper()))
        for file, name in listing.named(_FILM_NAME)
    }
    films |= {key: missing(table.with_name(f"{key}.dcm")) for key in rows if key not in films}
    return [
        assume_spacing(_annotated(image, rows.get(key), outlines.get(key), cut), sources.spacing, _SPACING_MM)
        for key, image in zip(films, with_headers(list(films.values())), strict=True)
    ]


def parse_outlines(data: bytes) -> list[tuple[str, np.ndarray]]:
    """Each region's kind, empty for a name that is not known, and its points as (x, y)."""
    try:
        marks = []
        for region in plistlib.loads(data)["Images"][0]["ROIs"]:
            name = region.get("Name", "").strip().lower()
            kind = next((kind for pattern, kind in _KINDS.items() if re.fullmatch(pattern, name)), "")
            points = [point.strip(" ()").split(",") for point in region["Point_px"]]
            marks.append((kind, np.asarray_chkfinite(points, float).reshape(len(points), 2)))
        return marks
    except Exception as error:  # plistlib has no error class of its own for most faults
        raise ImageError("its XML file is truncated or damaged") from error


def _annotated(image: Image, row: Row | None, outlines: Location | None, cut: str) -> Image:
    if image.problem:
        return image
    assessed = birads.category(row.text("bi_rads")) if row else ""
    pathology = birads.pathology(assessed, cut)
    if row:
        image = replace(image, study=row.text("acquisition_date"), density=birads.density(row.text("acr")))
    try:
        marks = parse_outlines(outlines.read_bytes()) if outlines else []
    except ImageError as error:
        return image.skipped(error)
    if not marks and not assessed:
        return image.noted("it has neither outlines nor a BI-RADS category, so it has no labels")
    if not marks and assessed != "1":
        return shapes.with_lesions(image, [Lesion("other", pathology)])
    if not all(kind for kind, _ in marks):
        image = image.noted("a region's name is not known, so its kind is `other`")
    lesions = [shapes.with_polygon(Lesion(kind or "other", pathology), points, image) for kind, points in marks]
    return shapes.with_lesions(image, lesions)
