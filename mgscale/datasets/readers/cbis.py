"""CBIS-DDSM in any of its layouts. Folder and file names differ between them, and are often wrong."""

import re
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from mgscale.datasets import pixels, shapes
from mgscale.datasets.catalog import Image, Lesion
from mgscale.datasets.headers import assume_spacing, found, missing, read_headers, with_header
from mgscale.datasets.readers.cbis_tables import TABLE_NAME, Mark, Series, View, read_views
from mgscale.datasets.sources import Listing, Sources
from mgscale.errors import ImageError, InputError, UnsuitableImage
from mgscale.locations import Location, locate

NAME = "CBIS-DDSM"
SPACING_MM = 0.05  # the digitisers have 0.042 to 0.05, and the files do not say which
_KEY = re.compile(r"(?:Mass|Calc)-(?:Training|Test)_(P_\d{5})_(?:LEFT|RIGHT)_(CC|MLO)(_\d+)?", re.IGNORECASE)
_UID_ROOT = "1.3.6.1.4.1.9590.100.1.2."
_MASK_SCALES = (0.8, 1.25)  # of the film's size. Some masks are 0.87 of it.


def recognises(listing: Listing) -> bool:
    return listing.first(TABLE_NAME) is not None


def is_part(listing: Listing) -> bool:
    """Whether it holds the tables or the images, which are downloaded apart."""
    paths = map(str, listing.files)
    return recognises(listing) or any(_UID_ROOT in p or _KEY.search(p) or "cbis_ddsm" in p for p in paths)


def without_tables(image: Image) -> Image:
    """A file of CBIS-DDSM in a plain folder. Its PatientID names one view, which would put a patient in two splits."""
    key = _KEY.fullmatch(image.patient)
    if not key:
        return image
    image = replace(image, patient=key[1], study="1", view=key[2])
    if key[3]:
        return image.skipped(UnsuitableImage("it is a crop or a mask of CBIS-DDSM; add the tables to DATA"))
    return image.noted("it is from CBIS-DDSM, and has no labels until the tables are added to DATA")


def read(listing: Listing, sources: Sources) -> list[Image]:
    tables = {(name[1].lower(), name[2].lower()): file for file, name in listing.named(TABLE_NAME)}
    tables = {key: file for key, file in tables.items() if sources.subset in (None, key[0])}
    if not tables:
        raise InputError(
            f"--subset {sources.subset} needs {sources.subset}_case_description_train_set.csv or its twin."
        )
    views = read_views(tables)
    files = _Files(file for file in listing.files if pixels.looks_like_image(file))
    with ThreadPoolExecutor(4) as pool:
        images = pool.map(partial(_image, listing.root, files), views)
        return [assume_spacing(image, sources.spacing, SPACING_MM) for image in images]


class _Files:
    """The download's files, by series UID and by key."""

    def __init__(self, files: Iterable[Location]) -> None:
        images = [found(file) for file in files]
        self.by_uid: dict[str, list[Image]] = defaultdict(list)
        self.by_key: dict[str, list[Image]] = defaultdict(list)
        for image, header in zip(images, read_headers([image.path for image in images]), strict=True):
            image, stated = with_header(image, header), header if isinstance(header, dict) else {}
            # A JPEG has no header, and a damaged file's is lost: their folders speak for them.
            self.by_uid[stated.get("series") or locate(image.name).parent.name.removeprefix("MG_")].append(image)
            if keys := list(_KEY.finditer(f"{image.name} {image.patient}")):
                self.by_key[keys[-1][0].upper()].append(image)

    def of(self, *series: Series) -> list[Image]:
        """The largest first."""
        images = [i for s in series for i in self.by_uid.get(s.uid) or self.by_key.get(s.key.upper(), [])]
        return sorted(dict.fromkeys(images), key=lambda image: -image.width * image.height)


def _image(root: Location, files: _Files, view: View) -> Image:
    fields = {"patient": view.patient, "study": "1", "side": view.side, "view": view.view}
    fields |= {"density": view.density, "split": view.split}
    copies = {mark.film: own[0] for mark in view.marks if (own := files.of(mark.film))}
    film = min(copies.values(), key=lambda image: image.failed, default=None)
    image = replace(film, **fields) if film else missing(root / view.marks[0].film.key, **fields)  # type: ignore[arg-type]
    if not view.split:
        image = image.skipped(UnsuitableImage("it is dropped from training, since its patient is in a test set"))
    if image.problem:
        return replace(image, annotated=True, lesions=tuple(mark.lesion for mark in view.marks))

    # The mass set and the calcification set each have their own copy of a view, with masks drawn on it.
    other = {series for series, copy in copies.items() if copy is not film and not _same_film(image, copy)}
    if other:
        image = image.noted("its copies in the mass and calcification sets differ, so one's masks are not used")
    placed = [(mark.lesion, "") if mark.film in other else _placed(mark, image, files) for mark in view.marks]
    lossy = "it is a lossy JPEG copy" if image.path.lower().endswith((".jpg", ".jpeg")) else ""
    return shapes.with_lesions(image, [lesion for lesion, _ in placed]).noted(lossy, *(note for _, note in placed))


def _same_film(one: Image, other: Image) -> bool:
    """A copy that cannot be read is no evidence of a difference."""
    try:
        films = [pixels.load(image.path)[0] for image in (one, other)]
    except ImageError:
        return True
    small = [cv2.resize(film, (64, 64), interpolation=cv2.INTER_AREA).ravel() for film in films]
    return bool(np.corrcoef(small)[0, 1] > 0.99)


def _placed(mark: Mark, film: Image, files: _Files) -> tuple[Lesion, str]:
    """The lesion, and a note. A mask is two-valued and near its film's size; a crop never gives a place."""
    note = "a lesion's mask is missing from the download"
    for file in files.of(*mark.masks):
        scales = np.array([file.width / film.width, file.height / film.height])
        if not file.problem and scales.max() < _MASK_SCALES[0]:
            continue
        try:
            grey = pixels.decode(pixels.read_bytes(file.path), as_mask=True)
        except ImageError as error:
            note = f"a lesion's mask cannot be used, since {error}"
            continue
        if np.isin(grey[::8, ::8] >> 14, (1, 2)).mean() > 0.01:
            continue
        if np.ptp(scales) > 0.005 * scales.max() or scales.max() > _MASK_SCALES[1]:
            return mark.lesion, "a lesion's mask has another shape than its film"
        mask = pixels.foreground(grey)
        if (scales == 1).all():
            return shapes.with_mask(replace(mark.lesion, mask=file.path), mask), ""
        mask = cv2.resize(mask, (film.width, film.height), interpolation=cv2.INTER_NEAREST_EXACT)
        return shapes.with_mask(mark.lesion, mask), "a lesion's mask was resized to fit it"
    return mark.lesion, note
