"""Filling a store from a catalog, and telling whether a store already holds one."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import safetensors.numpy

from mgscale import cluster, progress
from mgscale.datasets.catalog import Image, announce_skipped, refuse_many_failures, suitable, usable
from mgscale.errors import InputError
from mgscale.files import checksum, checksum_path, remove
from mgscale.graphstore.store import Contents, Entry, Store, commit, put, put_catalog
from mgscale.ingest.prepare import choose_grid
from mgscale.ingest.shards import RECEIPTS, ShardWriter, decode_shard, find_receipt, plan_shards
from mgscale.locations import Location, file_stamp, locate
from mgscale.models.weights import Weights, weights_for
from mgscale.settings import Settings, differences

if TYPE_CHECKING:
    from torch import nn

_TYPICAL_TILES = 200


def fill_store(
    images: Sequence[Image],
    root: Location,
    settings: Settings,
    weights: Weights,
    module: "nn.Module | None",
    workers: int | None,
) -> Store:
    """Needs Ray. Shards that an interrupted call finished are kept."""
    from mgscale.ingest.pipeline import ENCODERS_PER_CPU_NODE, stream

    good = usable(images)
    grid = choose_grid(good, settings.ingest)
    encoder = safetensors.numpy.save(weights)
    plans = plan_shards(good, [grid, settings.ingest.mode, checksum(encoder)])
    (root / RECEIPTS).mkdir(parents=True, exist_ok=True)
    receipts = {plan.key: receipt for plan in plans if (receipt := find_receipt(root, plan))}
    remaining = [plan for plan in plans if plan.key not in receipts]

    allocation = cluster.allocate(workers, ENCODERS_PER_CPU_NODE)
    tiles_each = _TYPICAL_TILES * len(good) // allocation.workers
    make_writer = partial(ShardWriter, root, grid, weights, settings.ingest.mode, module, tiles_each)
    skipped = {image.path: image for image in images if image.problem}
    with progress.bar("Ingest", len(good)) as advance:
        advance(sum(len(receipt.entries) for receipt in receipts.values()))
        for receipt in stream(remaining, partial(decode_shard, root, grid), make_writer, allocation):
            receipts[receipt.key] = receipt
            advance(len(receipt.entries) + len(receipt.skipped))
            for name in receipt.in_background:
                progress.say(f"{name}: a lesion lies wholly in background, so the image gives no normal tiles")
            if receipt.skipped:
                announce_skipped(receipt.skipped)
                skipped |= {image.path: image for image in receipt.skipped}
                refuse_many_failures([skipped.get(image.path, image) for image in images])

    filled = [receipts[plan.key] for plan in plans if receipts[plan.key].shard]
    entries = [replace(entry, shard=index) for index, receipt in enumerate(filled) for entry in receipt.entries]
    entries += [
        Entry(image, _file_checksum(path) if image.failed else "", file_stamp(path))
        for path, image in sorted(skipped.items())
    ]
    contents = Contents(
        preset=settings.preset,
        settings=settings.ingest,
        grid=grid,
        width=filled[0].width,
        catalog=put_catalog(root, entries),
        encoder=put(root, "encoder", ".safetensors", lambda path: path.write_bytes(encoder)),
        shards=tuple(receipt.shard for receipt in filled if receipt.shard),
    )
    store = commit(root, contents)
    remove(root / RECEIPTS)
    return store


def refuse_other_settings(store: Store, settings: Settings, module: "nn.Module | None" = None) -> None:
    changes = differences(store.contents.settings, settings.ingest, "ingest.")
    if not changes and (module is not None or Path(settings.ingest.weights).is_file()):
        weights = safetensors.numpy.save(weights_for(settings.ingest, module))
        changes = [] if checksum(weights) == store.contents.encoder.checksum else ["the encoder's weights have changed"]
    if changes:
        raise InputError(f"{store.root} was made with other settings: {'; '.join(changes)}. Name a new folder.")


def refuse_other_data(store: Store, images: Sequence[Image]) -> None:
    """Data are the same if file contents and their rows are, wherever the files now lie. Stray files do not count."""
    images = suitable(images)
    known = {(entry.image.path, entry.stamp): entry.checksum for entry in store.entries}

    def current(image: Image) -> str:
        return known.get((image.path, file_stamp(image.path))) or _file_checksum(image.path)

    def facts(image: Image, file_checksum: str) -> tuple[str, Image]:
        lesions = tuple(sorted((replace(lesion, mask="") for lesion in image.lesions), key=repr))
        return file_checksum, replace(image, name="", path="", row=0, problem="", failed=False, lesions=lesions)

    stored = Counter(facts(entry.image, entry.checksum) for entry in store.entries if suitable([entry.image]))
    if len(images) != stored.total():
        difference = f"it has {stored.total()} images, and these data have {len(images)}"
    else:
        with ThreadPoolExecutor() as pool:
            given = list(map(facts, images, pool.map(current, images)))
        extra = Counter(given) - stored
        if not extra:
            return
        name = next(image.name for image, own in zip(images, given, strict=True) if own in extra)
        difference = f"the pixels, labels or details of {name} differ"
    raise InputError(f"{store.root} was made from other data: {difference}. Name a new folder.")


def _file_checksum(path: str) -> str:
    with suppress(OSError):
        return checksum_path(locate(path))
    return ""
