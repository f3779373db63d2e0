"""The four official tables of CBIS-DDSM, as views with their lesions and their split."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mgscale.datasets import birads
from mgscale.datasets.catalog import Lesion
from mgscale.datasets.manifest import PATHOLOGIES, SIDES
from mgscale.datasets.table import Row, read_table
from mgscale.locations import Location

TABLE_NAME = r"(mass|calc)[_-]case[_-]description[_-](train|test)[_-]set\.csv"
_PATHS = ("image_file_path", "cropped_image_file_path", "roi_mask_file_path")
_COLUMNS = ("patient_id", "breast_density", "left_or_right_breast", "image_view", "pathology", *_PATHS)


@dataclass(frozen=True)
class Series:
    key: str  # as in Mass-Training_P_00001_LEFT_CC, with _1 after it for a lesion's crop and mask
    uid: str


@dataclass(frozen=True)
class Mark:
    lesion: Lesion
    film: Series
    masks: tuple[Series, ...]  # those of its crop and its mask, since either may hold the mask


@dataclass
class View:
    patient: str
    side: str
    view: str
    density: str
    split: str  # empty for a training view of a patient who is also in a test set
    marks: list[Mark] = field(default_factory=list)


def read_views(tables: Mapping[tuple[str, str], Location]) -> list[View]:
    """`tables` are keyed as ("mass", "train"). A view in several tables is one view, and test wins."""
    views: dict[tuple[str, str, str], View] = {}
    for (kind, split), path in sorted(tables.items(), reverse=True):
        for row in read_table(path, _COLUMNS, "patient_id", complete=True):
            key = row.filled("patient_id"), row.choice("left_or_right_breast", SIDES), row.filled("image_view").upper()
            view = views.setdefault(key, View(*key, birads.density(row.text("breast_density")), split))
            if split == "test":
                view.split = split
            lesion = Lesion("mass" if kind == "mass" else "calcification", row.choice("pathology", PATHOLOGIES))
            film, *masks = (_series(row, column) for column in _PATHS)
            view.marks.append(Mark(lesion, film, tuple(dict.fromkeys(masks))))
    tested = {view.patient for view in views.values() if view.split == "test"}
    for view in views.values():
        if view.split == "train" and view.patient in tested:
            view.split = ""
    return list(views.values())


def _series(row: Row, column: str) -> Series:
    parts = row.filled(column).replace("\\", "/").split("/")
    if len(parts) < 4:
        raise row.error(column, "it is not KEY/study/series/file. Use the table as it was published.")
    return Series(parts[-4], parts[-2])
