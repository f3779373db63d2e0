"""VinDr-Mammo: `finding_annotations.csv`, and images as `<study>/<image>.dicom`."""

from collections import defaultdict
from typing import Any

from mgscale.datasets import birads, shapes
from mgscale.datasets.catalog import Image, Lesion
from mgscale.datasets.headers import found, missing, with_headers
from mgscale.datasets.manifest import SIDES, SPLITS
from mgscale.datasets.sources import Listing, Sources
from mgscale.datasets.table import Row, read_table
from mgscale.locations import Location

NAME = "VinDr-Mammo"
_TABLE_NAME = r"finding_annotations\.csv"
_BOX = ("xmin", "ymin", "xmax", "ymax")
_COLUMNS = (
    *("study_id", "image_id", "laterality", "view_position", "breast_birads", "breast_density", "split"),
    *("finding_categories", "finding_birads", *_BOX),
)


def recognises(listing: Listing) -> bool:
    return listing.first(_TABLE_NAME) is not None


def read(listing: Listing, sources: Sources) -> list[Image]:
    table, cut = listing.first(_TABLE_NAME), birads.checked_cut(sources.birads_cut)
    assert table
    rows = defaultdict(list)
    for row in read_table(table, _COLUMNS, "image_id", complete=True):
        rows[row.filled("image_id")].append(row)
    files = {name[1]: file for file, name in listing.named(r"(.+)\.(dicom|dcm)")}
    images = with_headers([_image(own[0], files.get(key)) for key, own in rows.items()])
    return [_annotated(image, own, cut) for image, own in zip(images, rows.values(), strict=True)]


def _image(row: Row, file: Location | None) -> Image:
    study = row.filled("study_id")
    fields: dict[str, Any] = {"patient": study, "study": study, "split": row.choice("split", SPLITS)}
    fields |= {"side": row.choice("laterality", SIDES), "view": row.text("view_position").upper()}
    fields |= {"density": birads.density(row.text("breast_density"))}
    if file:
        return found(file, **fields)
    return missing(row.file.parent / "images" / study / f"{row.text('image_id')}.dicom", **fields)


def _annotated(image: Image, rows: list[Row], cut: str) -> Image:
    lesions = []
    for row in rows:
        names = row.filled("finding_categories").lower()
        if "no finding" in names:
            continue
        kind = "mass" if "mass" in names else "calcification" if "calcification" in names else "other"
        lesion = Lesion(kind, birads.pathology(birads.category(row.text("finding_birads")), cut))
        box = [value for column in _BOX if (value := row.number_in(column)) is not None]
        lesions.append(shapes.with_box(lesion, box, image) if len(box) == 4 else lesion)
    assessed = birads.category(rows[0].text("breast_birads"))
    if not lesions and assessed not in ("1", "2"):  # the finding was drawn on the other view, or not at all
        lesions = [Lesion("other", birads.pathology(assessed, cut))]
    return shapes.with_lesions(image, lesions)
