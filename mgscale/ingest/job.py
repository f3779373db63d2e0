"""Bringing a store up to date with a catalog. Only what is new, changed or damaged is embedded."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import safetensors.numpy

from mgscale import cluster, progress
from mgscale.datasets.catalog import Image, announce_skipped, refuse_many_failures, usable
from mgscale.errors import InputError
from mgscale.files import checksum, checksum_json
from mgscale.geometry import Grid
from mgscale.graphstore.receipts import Receipts
from mgscale.graphstore.revisions import revise
from mgscale.graphstore.store import (
    MANIFEST,
    RECEIPTS,
    Contents,
    Entry,
    Part,
    Store,
    commit,
    open_store,
    put,
    put_catalog,
)
from mgscale.ingest.plans import Filled, Plan, plan_shards, recognise
from mgscale.ingest.prepare import choose_grid
from mgscale.ingest.shards import Receipt, ShardWriter, decode_shard, unchanged, write_shard
from mgscale.locations import Location, files_under
from mgscale.models.weights import weights_for
from mgscale.prefetch import prefetch
from mgscale.settings import Settings, differences

if TYPE_CHECKING:
    from torch import nn

LEAST_SHARE_KEPT = 0.5  # of a store's images, or else the data count as another collection
_TYPICAL_TILES = 200
_REWRITING_THREADS = 4


def fill_store(
    images: Sequence[Image],
    root: Location,
    settings: Settings,
    module: "nn.Module | None",
    workers: int | None,
    start_ray: Callable[[], None],
) -> Store:
    """The caller holds the store's folder. Ray is started only if there is something to embed."""
    old = open_store(root) if (root / MANIFEST).is_file() else None
    damaged: set[Part] = set()
    if old:
        refuse_other_settings(old, settings, module)
        damaged = old.damaged([old.contents.catalog, old.contents.encoder, old.contents.shards, old.contents.earlier])
    stored = old.entries if old and old.contents.catalog not in damaged else []
    grid = old.contents.grid if old else choose_grid(usable(images), settings.ingest)
    encoder = _encoder(old, damaged, settings, module)
    receipts = Receipts(root, f"ingest/{checksum_json([grid, settings.ingest.mode, checksum(encoder)])}", Receipt)
    resumed = list(receipts.read().values())

    known = [*stored, *(entry for receipt in resumed for entry in (*receipt.entries, *receipt.skipped))]
    given, skipped = _without_known_faults(recognise(usable(images), known), known)
    _refuse_other_collection(root, stored, given)
    skipped |= {image.path: Entry(image, "", "") for image in images if image.problem}

    def refuse_failures() -> None:
        refuse_many_failures([skipped[image.path].image if image.path in skipped else image for image in images])

    refuse_failures()
    filled: list[Filled] = list(zip(old.contents.shards, old.shard_entries, strict=True)) if old and stored else []
    filled += [(receipt.shard, receipt.entries) for receipt in resumed if receipt.shard]
    width = old.contents.width if old else max((receipt.width for receipt in resumed), default=0)
    done, plans = [], []
    for plan in plan_shards(given, filled, damaged):
        receipt = unchanged(plan, width)
        if receipt and receipt.shard and receipt.shard.labels not in damaged:
            done.append(receipt)
        else:
            plans.append(plan)

    if damaged:
        progress.say(f"Repairing {len(damaged)} damaged or missing parts of {root}.")
    if filled and plans:
        to_embed = sum(plan.to_embed for plan in plans)
        progress.say(
            f"Images to embed: {to_embed:,}. The store has the features of the other {len(given) - to_embed:,}."
        )
    for receipt in _carry_out(plans, receipts, grid, encoder, settings, module, workers, start_ray):
        done.append(receipt)
        for name in receipt.in_background:
            progress.say(f"{name}: a lesion lies wholly in background, so the image gives no normal tiles")
        if receipt.skipped:
            announce_skipped([entry.image for entry in receipt.skipped])
            skipped |= {entry.image.path: entry for entry in receipt.skipped}
            refuse_failures()

    done = sorted((receipt for receipt in done if receipt.shard), key=lambda receipt: receipt.entries[0].image.patient)
    entries = [replace(entry, shard=index) for index, receipt in enumerate(done) for entry in receipt.entries]
    entries += [skipped[path] for path in sorted(skipped)]
    if old and not (damaged or plans or resumed) and entries == stored:
        progress.say(f"{root} already holds these images, so it is used as it is.")
        if files_under(root / RECEIPTS / "ingest"):
            old.sweep()
        return old
    kept_encoder = old.contents.encoder if old and old.contents.encoder not in damaged else None
    contents = Contents(
        preset=old.contents.preset if old else settings.preset,
        settings=settings.ingest,
        grid=grid,
        width=done[0].width,
        catalog=put_catalog(root, entries),
        encoder=kept_encoder or put(root, "encoder", ".safetensors", lambda path: path.write_bytes(encoder)),
        shards=tuple(receipt.shard for receipt in done if receipt.shard),
    )
    store = commit(root, revise(old, Store(root, contents), damaged) if old else contents)
    store.sweep()
    if gone := _gone(stored, entries):
        progress.say(f"Images removed from the store, since the data no longer have them: {gone:,}")
    return store


def refuse_other_settings(store: Store, settings: Settings, module: "nn.Module | None" = None) -> None:
    changes = differences(store.contents.settings, settings.ingest, "ingest.")
    if not changes and (module is not None or Path(settings.ingest.weights).is_file()):
        weights = safetensors.numpy.save(weights_for(settings.ingest, module))
        changes = [] if checksum(weights) == store.contents.encoder.checksum else ["the encoder's weights have changed"]
    if changes:
        raise InputError(f"{store.root} was made with other settings: {'; '.join(changes)}. Name a new folder.")


def _encoder(old: Store | None, damaged: Collection[Part], settings: Settings, module: "nn.Module | None") -> bytes:
    """The weights, as safetensors. A store's own serve for what is added to it, so nothing is downloaded."""
    if old and old.contents.encoder not in damaged:
        return old.verified(old.contents.encoder).read_bytes()
    encoder = safetensors.numpy.save(weights_for(settings.ingest, module))
    if old and checksum(encoder) != old.contents.encoder.checksum:
        raise InputError(f"The encoder in {old.root} is damaged, and its source has changed since. Name a new folder.")
    return encoder


def _without_known_faults(entries: list[Entry], known: Sequence[Entry]) -> tuple[list[Entry], dict[str, Entry]]:
    """The entries to use and, by path, those whose very file has failed to decode before."""
    faults = {entry.source: entry.image for entry in known if entry.checksum and entry.image.problem}
    skipped = {
        entry.image.path: replace(entry, image=replace(entry.image, problem=fault.problem, failed=fault.failed))
        for entry in entries
        if (fault := faults.get(entry.source))
    }
    announce_skipped([entry.image for entry in skipped.values()])
    return [entry for entry in entries if entry.image.path not in skipped], skipped


def _refuse_other_collection(root: Location, stored: Sequence[Entry], given: Sequence[Entry]) -> None:
    """Files are told by their contents, wherever they now lie."""
    checksums = {entry.checksum for entry in given}
    kept = [entry.checksum in checksums for entry in stored if entry.tiles]
    if sum(kept) < LEAST_SHARE_KEPT * len(kept):
        raise InputError(
            f"{root} was made from other data: these have {sum(kept):,} of its {len(kept):,} images. "
            "Name a new folder or, to add to this one, give its data along with the new."
        )


def _gone(stored: Sequence[Entry], entries: Sequence[Entry]) -> int:
    paths, checksums = {entry.image.path for entry in entries}, {entry.checksum for entry in entries}
    return sum(bool(e.tiles) and e.image.path not in paths and e.checksum not in checksums for e in stored)


def _carry_out(
    plans: Sequence[Plan],
    receipts: Receipts[Receipt],
    grid: Grid,
    encoder: bytes,
    settings: Settings,
    module: "nn.Module | None",
    workers: int | None,
    start_ray: Callable[[], None],
) -> Iterator[Receipt]:
    """Shards with nothing to embed are written here, and the rest on Ray."""
    decode, to_embed = partial(decode_shard, receipts.root, grid), sum(plan.to_embed for plan in plans)

    def written() -> Iterator[Receipt]:
        here = (plan for plan in plans if not plan.to_embed)
        yield from prefetch(lambda plan: write_shard(receipts, grid, decode(plan)), here, _REWRITING_THREADS)
        if to_embed:
            from mgscale.ingest.pipeline import ENCODERS_PER_CPU_NODE, stream

            allocation = cluster.allocate(workers, ENCODERS_PER_CPU_NODE)
            weights, tiles_each = safetensors.numpy.load(encoder), _TYPICAL_TILES * to_embed // allocation.workers
            make_writer = partial(ShardWriter, receipts, grid, weights, settings.ingest.mode, module, tiles_each)
            yield from stream([plan for plan in plans if plan.to_embed], decode, make_writer, allocation)

    if to_embed:
        start_ray()
    if plans:
        with progress.bar("Ingest", sum(len(plan.entries) for plan in plans)) as advance:
            for receipt in written():
                advance(len(receipt.entries) + len(receipt.skipped))
                yield receipt
