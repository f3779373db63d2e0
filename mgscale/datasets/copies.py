"""Finding copied files without decoding every image."""

import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from typing import Literal

from mgscale.datasets import pixels
from mgscale.datasets.catalog import Image, usable
from mgscale.errors import ImageError
from mgscale.files import checksum
from mgscale.locations import locate

_SAMPLE_BYTES = 1 << 15


def fingerprint(image: Image) -> str:
    """Empty for a file that cannot be decoded."""
    with suppress(ImageError):
        return image.fingerprint or pixels.fingerprint(pixels.load(image.path)[0])
    return ""


def with_suspects_decoded(images: Sequence[Image], apart: Literal["split", "patient"] = "split") -> list[Image]:
    """The images, with fingerprints for those whose file resembles one of another stated split, or patient.

    A copy in another format is found only when all are decoded, at the end of ingest.
    """
    side = attrgetter(apart)
    stated = list(filter(side, usable(images)))
    if len(set(map(side, stated))) < 2:
        return list(images)
    alike = defaultdict(list)
    with ThreadPoolExecutor(4) as pool:
        for image, sample in zip(stated, pool.map(_sample, stated), strict=True):
            alike[sample].append(image)
        suspects = [image for group in alike.values() if len(set(map(side, group))) > 1 for image in group]
        known = dict(zip(suspects, pool.map(fingerprint, suspects), strict=True))
    return [replace(image, fingerprint=known[image]) if image in known else image for image in images]


def _sample(image: Image) -> str:
    """Bytes well inside the pixels. They are counted from the end, since copies differ in their headers."""
    with suppress(OSError), locate(image.path).open("rb") as stream:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(-(1 << size.bit_length() >> 2), os.SEEK_END)
        return checksum(stream.read(_SAMPLE_BYTES))
    return image.path
