"""The one description of a data set: its images, each with its lesions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from mgscale.errors import ImageError, InputError, UnsuitableImage
from mgscale.geometry import Box
from mgscale.progress import say

MAX_FAILED_SHARE = 0.05
SPACING_RANGE_MM = (0.01, 2.0)
_MOST_NAMED = 5


@dataclass(frozen=True)
class Lesion:
    kind: str  # mass, calcification or other
    pathology: str = ""  # benign, malignant, or empty where unknown
    box: Box | None = None  # source pixels; None where the lesion has no place
    mask: str = ""  # the mask file that gave the box
    outline: bytes = b""  # that mask inside the box, as PNG
    # Found when the image is tiled. The box stays, so that FROC counts the lesion as missed.
    in_background: bool = field(default=False, compare=False, repr=False)


@dataclass(frozen=True)
class Image:
    """One mammogram. Text fields are empty and numbers zero where unknown."""

    name: str  # as the user spelled it
    path: str
    patient: str = ""
    study: str = ""
    side: str = ""
    view: str = ""
    spacing_x: float = 0.0
    spacing_y: float = 0.0
    width: int = 0
    height: int = 0
    split: str = ""
    annotated: bool = False  # someone read it, so `lesions` is complete
    lesions: tuple[Lesion, ...] = ()
    problem: str = ""  # why it is skipped
    failed: bool = False  # skipped as faulty, not merely as unsuitable
    row: int = 0  # its first row in the manifest
    density: str = ""  # BI-RADS A to D, or the data set's own words
    scanner: str = ""  # the machine or film digitiser
    instance: str = ""  # DICOM's SOPInstanceUID
    notes: tuple[str, ...] = field(default=(), compare=False)  # what was assumed or repaired, or needs a look
    fingerprint: str = field(default="", compare=False)  # a checksum of the pixels, once they are decoded

    @property
    def case(self) -> str:
        """The unit of the bootstrap: the patient, or the image itself where it names none."""
        return self.patient or self.path

    @property
    def breast(self) -> tuple[str, ...]:
        """Equal for the views of one breast. An image of unknown patient or side stands alone."""
        return (self.patient, self.study, self.side) if self.patient and self.side else (self.path,)

    @property
    def fully_located(self) -> bool:
        """Whether everything outside the lesions' boxes is known to be normal."""
        return self.annotated and all(lesion.box for lesion in self.lesions)

    @property
    def marks(self) -> tuple[bool, list[Lesion]]:
        """What its tiles' labels depend on, wherever its masks lie."""
        return self.annotated, [replace(lesion, mask="") for lesion in self.lesions]

    @property
    def unplaced(self) -> bool:
        """Whether it has lesions, and none has a place."""
        return bool(self.lesions) and not any(lesion.box for lesion in self.lesions)

    def skipped(self, error: ImageError) -> Self:
        return replace(self, problem=str(error), failed=not isinstance(error, UnsuitableImage))

    def noted(self, *notes: str) -> Self:
        return replace(self, notes=tuple(dict.fromkeys([*self.notes, *filter(None, notes)])))


def malignancy(images: Sequence[Image]) -> bool | None:
    """The truth for an image or a breast: malignant if any lesion is, else None if anything is unknown."""
    pathologies = {lesion.pathology for image in images for lesion in image.lesions}
    if "malignant" in pathologies:
        return True
    return None if "" in pathologies or not all(image.annotated for image in images) else False


def usable(images: Iterable[Image]) -> list[Image]:
    return [image for image in images if not image.problem]


def suitable(images: Iterable[Image]) -> list[Image]:
    """The mammograms, be they usable or faulty. The rest were never meant to be part of the data."""
    return [image for image in images if image.failed or not image.problem]


def by_patient(images: Iterable[Image]) -> dict[str, list[Image]]:
    """Images by patient, both in a fixed order that the order of the rows does not change."""
    groups: dict[str, list[Image]] = {}
    for image in sorted(images, key=lambda image: (image.patient, image.name)):
        groups.setdefault(image.patient, []).append(image)
    return groups


def announce_skipped(images: Iterable[Image]) -> None:
    """Every faulty image is named. Those that are merely unsuitable are counted, if they are many."""
    skipped = [image for image in images if image.problem]
    counts = Counter(image.problem for image in skipped if not image.failed)
    for image in skipped:
        if counts[image.problem] <= _MOST_NAMED:
            say(f"Skipped {image.name}: {image.problem}")
    for cause, count in counts.items():
        if count > _MOST_NAMED:
            say(f"Skipped {count:,} files: {cause}")


def count_notes(images: Iterable[Image]) -> dict[str, int]:
    return dict(Counter(note for image in usable(images) for note in image.notes))


def refuse_many_failures(images: Sequence[Image]) -> None:
    """Raise if no image is usable, or if so many are faulty that the rest may be a biased sample."""
    failed, good = sum(image.failed for image in images), len(usable(images))
    if good and failed <= MAX_FAILED_SHARE * (failed + good):
        return
    causes = Counter(image.problem for image in images if image.problem).most_common(3)
    headline = f"{failed} of {failed + good} images failed, which is over {MAX_FAILED_SHARE:.0%}"
    raise InputError(
        f"{headline if good else 'No image is usable'}: {'; '.join(f'{cause} ({n})' for cause, n in causes)}. "
        "Repair or remove them; `mgscale inspect` lists them all."
    )
