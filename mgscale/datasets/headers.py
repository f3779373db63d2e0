"""Completing an image's record from its file."""

from dataclasses import replace

from mgscale.datasets import pixels
from mgscale.datasets.catalog import SPACING_RANGE_MM, Image
from mgscale.errors import ImageError, InputError

FIELD_RANGE_MM = (20, 600)


def with_header(image: Image) -> Image:
    """Fill the fields that are empty, or mark the image as skipped."""
    try:
        header = pixels.read_header(image.path)
    except ImageError as error:
        return image.skipped(error)
    return replace(image, **{key: value for key, value in header.items() if not getattr(image, key)})


def with_spacing(image: Image, assumed_mm: float | None) -> Image:
    """Fill in `assumed_mm` where no spacing is stated, and skip an image whose size cannot be right."""
    low, high = SPACING_RANGE_MM
    if assumed_mm is not None and not low <= assumed_mm <= high:
        raise InputError(f"--spacing {assumed_mm:g} is not between {low:g} and {high:g} mm a pixel.")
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
