"""RSNA screening mammography: `train.csv`, and images as `train_images/<patient>/<image>.dcm`."""

from typing import Any

from mgscale.datasets import birads
from mgscale.datasets.catalog import Image, Lesion
from mgscale.datasets.headers import assume_spacing, found, missing, with_headers
from mgscale.datasets.manifest import SIDES
from mgscale.datasets.sources import Listing, Sources
from mgscale.datasets.table import Row, read_table
from mgscale.locations import Location

NAME = "RSNA screening"
_COLUMNS = ("patient_id", "image_id", "laterality", "view", "cancer", "biopsy", "birads", "density", "machine_id")
_FLAGS = {"0": "0", "0.0": "0", "1": "1", "1.0": "1"}
# Many files state no spacing, and the machines have 0.05 to 0.1 mm. Their detectors differ far less in length.
_DETECTOR_MM = 260


def recognises(listing: Listing) -> bool:
    table = listing.first(r"train\.csv")
    if table is None:
        return False
    with table.open("rb") as stream:  # the name is too common to go by
        return b"machine_id" in stream.read(1000).lower()


def read(listing: Listing, sources: Sources) -> list[Image]:
    table = listing.first(r"train\.csv")
    assert table
    files = {(file.parent.name, name[1]): file for file, name in listing.named(r"(.+)\.dcm")}
    rows = read_table(table, _COLUMNS, "image_id", complete=True)
    images = with_headers([_image(row, files.get((row.filled("patient_id"), row.filled("image_id")))) for row in rows])
    return [assume_spacing(i, sources.spacing, round(_DETECTOR_MM / max(i.width, i.height, 1), 3)) for i in images]


def _image(row: Row, file: Location | None) -> Image:
    """Labels are the breast's, and nothing has a place. A breast that was recalled or biopsied is not normal."""
    cancer = row.choice("cancer", _FLAGS)
    suspected = row.choice("biopsy", _FLAGS) == "1" or row.number_in("birads") == 0
    lesions = [Lesion("other", "malignant")] if cancer == "1" else [Lesion("other", "benign")] * suspected
    fields: dict[str, Any] = {"patient": row.text("patient_id"), "study": "1", "view": row.text("view").upper()}
    fields |= {"side": row.choice("laterality", SIDES), "scanner": row.text("machine_id")}
    fields |= {"density": birads.density(row.text("density"))}
    fields |= {"annotated": True, "lesions": tuple(lesions)} if cancer else {}
    if file:
        return found(file, **fields)
    return missing(row.file.parent / "train_images" / fields["patient"] / f"{row.text('image_id')}.dcm", **fields)
