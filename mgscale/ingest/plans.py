"""Which images go into which shard, and what the store already holds of them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from mgscale.datasets.catalog import Image, by_patient
from mgscale.files import checksum_path, in_threads
from mgscale.graphstore.store import Entry, Part, Shard
from mgscale.locations import file_stamp, locate

MOST_IMAGES = 32

Filled = tuple[Shard, list[Entry]]


@dataclass(frozen=True)
class Origin:
    """Where an image's picture, tiles and features already lie."""

    shard: Shard
    place: int
    entry: Entry


@dataclass(frozen=True)
class Plan:
    """One shard."""

    entries: list[Entry]  # without tiles yet
    origins: list[Origin | None]  # None for an image to embed
    same_tiles: Shard | None = None  # a shard with just these tiles, of which at most the labels need writing

    @property
    def to_embed(self) -> int:
        return self.origins.count(None)


def group_patients(images: Sequence[Image], total: int = 0) -> list[list[Image]]:
    """Whole patients, in groups small enough that workers finish together. `images` may be some of a `total`."""
    size = min(MOST_IMAGES, (total or len(images)) // 48 + 1)
    groups: list[list[Image]] = []
    for patient, own in by_patient(images).items():
        for unit in [own] if patient else [[image] for image in own]:
            if not groups or len(groups[-1]) >= size:
                groups.append([])
            groups[-1] += unit
    return groups


def recognise(images: Sequence[Image], known: Sequence[Entry]) -> list[Entry]:
    """Each image with its file's stamp, and with its checksum if it may be a known file.

    A file is read only if it has the size of a known one that is no longer as it was, or where it was.
    """
    paths = [image.path for image in images]
    files = list(zip(paths, in_threads(file_stamp, paths), strict=True))
    checksums = {(entry.image.path, entry.stamp): entry.checksum for entry in known if entry.checksum}
    sizes = {stamp.partition(":")[0] for _, stamp in checksums.keys() - files}
    suspects = [file for file in files if file not in checksums and file[1].partition(":")[0] in sizes]
    checksums |= zip(suspects, in_threads(file_checksum, [path for path, _ in suspects]), strict=True)
    return [Entry(image, checksums.get(file, ""), file[1]) for image, file in zip(images, files, strict=True)]


def plan_shards(entries: Sequence[Entry], filled: Sequence[Filled], damaged: Collection[Part]) -> list[Plan]:
    """Patients stay in the last of the `filled` shards that has them. New ones get new shards."""
    home = {entry.image.patient: number for number, (_, own) in enumerate(filled) for entry in own}
    stored = {
        number: [Origin(shard, place, entry) for place, entry in enumerate(own)]
        for number, (shard, own) in enumerate(filled)
        if not any(part in damaged for part in (shard.nodes, shard.breasts, shard.features))
    }
    anywhere = {origin.entry.source: origin for own in stored.values() for origin in own}
    by_path = {entry.image.path: entry for entry in entries}

    def plan(images: list[Image], before: Sequence[Origin] = ()) -> Plan:
        own = [by_path[image.path] for image in images]
        if [entry.source for entry in own] == [origin.entry.source for origin in before]:
            return Plan(own, list(before), before[0].shard)
        return Plan(own, [anywhere.get(entry.source) for entry in own])

    groups: dict[int, list[Image]] = defaultdict(list)
    for patient, images in by_patient(entry.image for entry in entries).items():
        groups[home.get(patient, -1)] += images
    plans = list(map(plan, group_patients(groups.pop(-1, []), len(entries))))
    return plans + [plan(images, stored.get(number, ())) for number, images in groups.items()]


def file_checksum(path: str) -> str:
    """Empty for a file that cannot be read."""
    with suppress(OSError):
        return checksum_path(locate(path))
    return ""
