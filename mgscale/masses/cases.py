"""The masses of a catalog: those with a place in a mammogram, or ready crops."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from mgscale.datasets.catalog import Image, malignancy, usable
from mgscale.errors import UnsuitableImage
from mgscale.files import checksum_json, checksum_path, in_threads
from mgscale.geometry import Box
from mgscale.locations import locate

# Above these sizes an image without a box is taken for a whole mammogram.
_LARGEST_CROP_MM = 160
_LARGEST_CROP_PX = 2000


@dataclass(frozen=True)
class Mass:
    image: Image
    pathology: str  # benign, malignant, or empty where unknown
    box: Box | None  # source pixels; None where the image is a ready crop


def are_ready_crops(images: Sequence[Image]) -> bool:
    return not any(lesion.box or lesion.mask for image in images for lesion in image.lesions)


def as_ready_crop(image: Image) -> Image:
    """A crop needs no spacing and may be of any small size, so the catalog's objections to those are lifted."""
    if image.problem and not (image.width and "spacing" in image.problem):
        return image
    longest_mm = max(image.width * image.spacing_x, image.height * image.spacing_y)
    if longest_mm > _LARGEST_CROP_MM or (not longest_mm and min(image.width, image.height) > _LARGEST_CROP_PX):
        return image.skipped(UnsuitableImage("it is too large to be a crop; give its mass a box or a mask"))
    return replace(image, problem="", failed=False)


def find_masses(images: Sequence[Image]) -> list[Mass]:
    """In an order that the order of the manifest's rows does not change."""
    if are_ready_crops(images):
        spelled = {True: "malignant", False: "benign", None: ""}
        crops = (i for i in usable(images) if not i.annotated or any(x.kind == "mass" for x in i.lesions))
        masses = [Mass(image, spelled[malignancy([image])], None) for image in crops]
    else:
        masses = [Mass(i, x.pathology, x.box) for i in usable(images) for x in i.lesions if x.kind == "mass" and x.box]
    return sorted(masses, key=lambda mass: (mass.image.patient, mass.image.name, mass.box or (), mass.pathology))


def count_left_out(images: Sequence[Image], kept: Collection[Mass]) -> dict[str, int]:
    """How many of the listed masses are not among `kept`, by cause."""
    counts: Counter[str] = Counter()
    for image in images:
        for lesion in (lesion for lesion in image.lesions if lesion.kind == "mass"):
            cause = "skipped image" if image.problem else "no place" if lesion.pathology else "unknown pathology"
            counts[cause] += 1
    counts["no place"] -= len(kept)
    return dict(+counts)


def fingerprint(masses: Sequence[Mass]) -> str:
    """Equal for the same pixels, names and labels, wherever the files lie."""
    contents = in_threads(checksum_path, (locate(mass.image.path) for mass in masses))
    images = [(i.name, i.patient, i.split, i.spacing_x, i.spacing_y) for i in (mass.image for mass in masses)]
    return checksum_json([contents, images, [(mass.box, mass.pathology) for mass in masses]])
