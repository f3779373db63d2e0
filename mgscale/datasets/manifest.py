"""The manifest: one row per lesion, or one for an image without any."""

import unicodedata
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from mgscale.datasets import birads, pixels, shapes
from mgscale.datasets.catalog import SPACING_RANGE_MM, Image, Lesion
from mgscale.datasets.headers import with_headers
from mgscale.datasets.table import Row, read_table
from mgscale.errors import ImageError, InputError
from mgscale.files import write_csv
from mgscale.locations import Location, follow, refer

_IMAGE_COLUMNS = ("patient", "study", "side", "view", "spacing_x", "spacing_y", "split", "density", "scanner")
_BOX_COLUMNS = ("x", "y", "width", "height")
COLUMNS = ("image", *_IMAGE_COLUMNS, "lesion", "pathology", *_BOX_COLUMNS, "mask")

SIDES = {"l": "L", "left": "L", "r": "R", "right": "R"}
SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_KINDS = {
    "mass": "mass",
    **dict.fromkeys(["calcification", "calcifications", "calc"], "calcification"),
    "other": "other",
    **dict.fromkeys(["none", "normal"], "none"),
}
PATHOLOGIES = {
    "benign": "benign",
    "benign_without_callback": "benign",
    "malignant": "malignant",
    "unknown": "",
}


def read_manifest(path: Location) -> list[Image]:
    """The manifest's images, completed from their headers and masks."""
    rows_by_file: dict[str, list[Row]] = {}
    for row in _one_spelling(read_table(path, COLUMNS, required="image")):
        rows_by_file.setdefault(_resolve(row, "image"), []).append(row)
    if not rows_by_file:
        raise InputError(f"{path} has no rows under its header.")
    # Every cell is checked before any file is opened.
    stated = [_stated_image(file, rows) for file, rows in rows_by_file.items()]
    with ThreadPoolExecutor() as pool:
        try:
            return list(pool.map(_complete, with_headers(stated), rows_by_file.values()))
        finally:
            pool.shutdown(cancel_futures=True)


def write_manifest(images: Sequence[Image], path: Location) -> None:
    def rows() -> Iterator[list[Any]]:
        for image in images:
            start = [refer(path.parent, image.path), *(getattr(image, c) or "" for c in _IMAGE_COLUMNS)]
            for lesion in image.lesions or [Lesion("none" if image.annotated else "")]:
                place: list[Any] = [""] * 5
                if lesion.mask:
                    place[4] = refer(path.parent, lesion.mask)
                elif lesion.box:
                    x0, y0, x1, y1 = lesion.box
                    place[:4] = (round(value, 6) for value in (x0, y0, x1 - x0, y1 - y0))
                yield [*start, lesion.kind, lesion.pathology, *place]

    write_csv(path, COLUMNS, rows())


def _one_spelling(rows: list[Row]) -> Iterator[Row]:
    """`p7` and `P7` are one patient. Taken as two, they could lie in two splits."""
    first: dict[tuple[str, str], str] = {}
    for row in rows:
        ids = {column: row.text(column) for column in ("patient", "study")}
        ids = {c: first.setdefault((c, unicodedata.normalize("NFC", text.casefold())), text) for c, text in ids.items()}
        yield replace(row, cells=row.cells | ids)


def _resolve(row: Row, column: str) -> str:
    if "\0" in row.text(column):
        raise row.error(column, "a file name cannot hold a NUL character.")
    reference = row.filled(column).replace("\\", "/")
    try:
        return follow(row.file.parent, reference)
    except InputError as error:
        raise row.error(column, str(error)) from None


def _stated_image(file: str, rows: list[Row]) -> Image:
    fields: dict[str, Any] = {}
    for row in rows:
        for column, value in _image_fields(row).items():
            if value and fields.setdefault(column, value) != value:
                raise row.error(column, f"{value!r}, but an earlier row of this image has {fields[column]!r}.")
    kinds = [row.choice("lesion", _KINDS) for row in rows]
    for row, kind in zip(rows, kinds, strict=True):
        if kind != kinds[0] and {kind, kinds[0]} & {"", "none"}:
            first = f"row {rows[0].number} has {kinds[0]!r} for the same image"
            raise row.error("lesion", f"{kind!r}, but {first}. Remove one of them.")
    lesions = tuple(filter(None, map(_stated_lesion, rows, kinds)))
    return Image(rows[0].text("image"), file, annotated=bool(kinds[0]), lesions=lesions, row=rows[0].number, **fields)


def _image_fields(row: Row) -> dict[str, Any]:
    spacing = {column: row.number_in(column) for column in ("spacing_x", "spacing_y")}
    low, high = SPACING_RANGE_MM
    for column, value in spacing.items():
        if value is None and any(spacing.values()):
            raise row.error(column, "it is empty. Give both spacings or neither.")
        if value is not None and not low <= value <= high:
            raise row.error(column, f"{value:g} is not between {low:g} and {high:g} mm a pixel.")
    return {
        "patient": row.text("patient"),
        "study": row.text("study"),
        "side": row.choice("side", SIDES),
        "view": row.text("view").upper(),
        "split": row.choice("split", SPLITS),
        "density": birads.density(row.text("density")),
        "scanner": row.text("scanner"),
        **spacing,
    }


def _stated_lesion(row: Row, kind: str) -> Lesion | None:
    pathology = row.choice("pathology", PATHOLOGIES)
    box = {column: value for column in _BOX_COLUMNS if (value := row.number_in(column)) is not None}
    if kind in ("", "none"):
        if pathology or any(box.values()) or row.text("mask"):
            raise row.error("lesion", "a row with a pathology or a place needs mass, calcification or other.")
        return None
    if row.text("mask"):
        if box:
            raise row.error("mask", "give a box or a mask, not both.")
        return Lesion(kind, pathology, mask=_resolve(row, "mask"))
    if not box:
        return Lesion(kind, pathology)
    for column in _BOX_COLUMNS:
        if column not in box:
            raise row.error(column, "it is empty, and a box needs x, y, width and height.")
        if column in ("width", "height") and box[column] <= 0:
            raise row.error(column, f"{box[column]:g} is not above zero.")
    x, y, width, height = box.values()
    if x + width <= 1 and y + height <= 1 and width < 1:
        raise row.error("width", "the box is smaller than a pixel. Give pixels, not shares of the image.")
    return Lesion(kind, pathology, (x, y, x + width, y + height))


def _complete(image: Image, rows: list[Row]) -> Image:
    if image.problem or not image.lesions:
        return image
    lesions = [_placed(lesion, image, row) for lesion, row in zip(image.lesions, rows, strict=True)]
    # A repeated row is one lesion: counted twice, it would be a certain miss.
    distinct = [lesion for i, lesion in enumerate(lesions) if not lesion.box or lesion not in lesions[:i]]
    return shapes.with_lesions(image, distinct)


def _placed(lesion: Lesion, image: Image, row: Row) -> Lesion:
    size = f"{image.width} x {image.height}"
    if lesion.mask:
        try:
            header = pixels.read_header(lesion.mask)
            if (header["width"], header["height"]) != (image.width, image.height):
                raise ImageError(f"it is {header['width']} x {header['height']}, and its image is {size}")
            grey = pixels.decode(pixels.read_bytes(lesion.mask), as_mask=True)
            return shapes.with_mask(lesion, pixels.foreground(grey))
        except ImageError as error:
            raise row.error("mask", f"cannot use {row.text('mask')}: {error}.") from None
    if lesion.box is None:
        return lesion
    inside = shapes.with_box(lesion, lesion.box, image)
    if inside.box is None:
        beside = lesion.box[0] >= image.width or lesion.box[2] <= 0
        raise row.error("x" if beside else "y", f"the box lies outside its image, which is {size}.")
    return inside
