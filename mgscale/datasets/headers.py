"""Completing an image's record from its file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from joblib import Parallel, delayed

from mgscale.datasets import pixels
from mgscale.datasets.catalog import SPACING_RANGE_MM, Image
from mgscale.errors import ImageError, InputError, UnsuitableImage
from mgscale.files import in_threads
from mgscale.locations import Location, absolute, is_url

FIELD_RANGE_MM = (20, 600)
# Parsing holds the interpreter's lock, so threads hide only the disk's delay. Processes take a second to start.
_FILES_WORTH_PROCESSES = 3000
_FILES_A_TASK = 64

Header = dict[str, Any] | ImageError


def found(file: Location, **fields: Any) -> Image:
    return Image(str(file), absolute(file), **fields)


def missing(file: Location, **fields: Any) -> Image:
    """An image that a data set's table lists. A partial download is not a faulty one."""
    return found(file, **fields).skipped(UnsuitableImage("it is listed, and missing from the download"))


def read_headers(paths: Sequence[str]) -> list[Header]:
    """Each file's header, or why it has none, read in parallel."""
    if any(map(is_url, paths)):
        return [header for (header,) in in_threads(_read_each, ([path] for path in paths))]
    tasks = [paths[start : start + _FILES_A_TASK] for start in range(0, len(paths), _FILES_A_TASK)]
    many = len(paths) >= _FILES_WORTH_PROCESSES
    pool = Parallel(-1, prefer="processes") if many else Parallel(min(len(tasks), 4) or 1, prefer="threads")
    return [header for headers in pool(map(delayed(_read_each), tasks)) for header in headers]


def with_headers(images: Sequence[Image]) -> list[Image]:
    """`with_header` for each image that is not skipped already."""
    headers = iter(read_headers([image.path for image in images if not image.problem]))
    return [image if image.problem else with_header(image, next(headers)) for image in images]


def with_header(image: Image, header: Header) -> Image:
    """Fill the fields that are empty, or mark the image as skipped."""
    if isinstance(header, ImageError):
        return image.skipped(header)
    return replace(image, **{key: value for key, value in header.items() if not getattr(image, key, True)})


def assume_spacing(image: Image, given_mm: float | None, usual_mm: float) -> Image:
    """For a data set whose files state none. The user's `given_mm` is filled in later, by `with_spacing`."""
    if image.problem or image.spacing_x or given_mm is not None:
        return image
    note = f"it states no pixel spacing, so {usual_mm:g} mm is assumed; --spacing MM changes that"
    return replace(image, spacing_x=usual_mm, spacing_y=usual_mm).noted(note)


def check_spacing(assumed_mm: float | None) -> None:
    low, high = SPACING_RANGE_MM
    if assumed_mm is not None and not low <= assumed_mm <= high:
        raise InputError(f"--spacing {assumed_mm:g} is not between {low:g} and {high:g} mm a pixel.")


def with_spacing(image: Image, assumed_mm: float | None) -> Image:
    """Fill in `assumed_mm` where no spacing is stated, and skip an image whose size cannot be right."""
    if image.problem:
        return image
    if not (image.spacing_x and image.spacing_y):
        if assumed_mm is None:
            where = f" (row {image.row}, column spacing_x)" if image.row else ""
            return image.skipped(ImageError(f"it states no pixel spacing{where}; give one, or pass --spacing MM"))
        image = replace(image, spacing_x=assumed_mm, spacing_y=assumed_mm)
    size_mm = image.width * image.spacing_x, image.height * image.spacing_y
    if not all(FIELD_RANGE_MM[0] <= side <= FIELD_RANGE_MM[1] for side in size_mm):
        cause = "its spacing makes it {:.0f} x {:.0f} mm, and a side must be {} to {} mm"
        return image.skipped(ImageError(cause.format(*size_mm, *FIELD_RANGE_MM)))
    return image


def _read_each(paths: Sequence[str]) -> list[Header]:
    headers: list[Header] = []
    for path in paths:
        try:
            headers.append(pixels.read_header(path))
        except ImageError as error:
            headers.append(type(error)(str(error)))  # without the traceback, which holds the file's contents
    return headers
