"""One shard's way from image files, or from other shards, to the store. Nothing here knows of Ray."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from pydantic import ConfigDict, Field

from mgscale.datasets.catalog import Image
from mgscale.files import local_copy
from mgscale.geometry import Grid
from mgscale.graphstore import parts
from mgscale.graphstore.receipts import Receipts
from mgscale.graphstore.store import Entry, Part, Shard, put, verified
from mgscale.ingest.labels import label_tiles
from mgscale.ingest.plans import Origin, Plan, file_checksum
from mgscale.ingest.prepare import Breast, as_found_in, prepare_all
from mgscale.locations import Location
from mgscale.models.weights import Weights
from mgscale.settings import Record

if TYPE_CHECKING:
    from torch import nn


class Receipt(Record):
    """A shard that is written."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    shard: Shard | None  # None if all its images were skipped
    width: int
    entries: list[Entry]
    skipped: list[Entry] = Field(default_factory=list)
    in_background: list[str] = Field(default_factory=list)  # names of the images with a lesion that no tile touches


@dataclass(frozen=True)
class Decoded:
    plan: Plan
    breasts: list[tuple[Image, Breast, np.ndarray | None]]  # with the features, where the store has them
    skipped: list[Image]
    pictures: Part


def unchanged(plan: Plan, width: int) -> Receipt | None:
    """The receipt of a plan that is carried out already, with the images' present names and details."""
    entries = []
    for entry, origin in zip(plan.entries, plan.origins, strict=True):
        if not origin or entry.image.marks != origin.entry.image.marks:
            return None
        image, before = entry.image, origin.entry.image
        pairs = zip(image.lesions, before.lesions, strict=True)
        lesions = tuple(replace(lesion, in_background=same.in_background) for lesion, same in pairs)
        image = replace(image, lesions=lesions, fingerprint=before.fingerprint)
        entries.append(replace(origin.entry, image=image, stamp=entry.stamp))
    return Receipt(shard=plan.same_tiles, width=width, entries=entries) if plan.same_tiles else None


def decode_shard(root: Location, grid: Grid, plan: Plan) -> Decoded:
    breasts: list[tuple[Image, Breast, np.ndarray | None]] = []
    skipped, recall = [], _recaller(root)

    def decode(write: Callable[[np.ndarray], None]) -> None:
        """Pixels are not kept. The encoder reads them back one image at a time, so none wait in Ray's queues."""
        for entry, origin in zip(plan.entries, plan.origins, strict=True):
            if origin:
                breast, features = recall(origin)
                prepared = [(as_found_in(entry.image, breast), breast)]
            else:
                (prepared, failed), features = prepare_all([entry.image], grid), None
                skipped.extend(failed)
            for image, breast in prepared:
                breasts.append((image, replace(breast, pixels=np.empty((0, 0), np.uint8)), features))
                write(breast.pixels)

    if plan.same_tiles:
        decode(lambda _: None)
        return Decoded(plan, breasts, skipped, plan.same_tiles.breasts)
    written = put(root, "breasts", ".zarr", lambda path: decode(parts.breast_writer(path)))
    return Decoded(plan, breasts, skipped, written)


def write_shard(receipts: Receipts[Receipt], grid: Grid, decoded: Decoded) -> Receipt:
    """Every image of `decoded` must have its features."""
    root, plan, breasts = receipts.root, decoded.plan, [(image, breast) for image, breast, _ in decoded.breasts]
    labels = [label_tiles(image, b.frame, grid, b.cells) for image, b in breasts]
    shard, width = None, 0
    if breasts:
        features = np.concatenate([np.asarray(own) for _, _, own in decoded.breasts])
        label, offsets = np.concatenate([x.label for x in labels]), np.concatenate([x.offsets for x in labels])
        width, labelled = (
            features.shape[1],
            put(root, "labels", ".parquet", lambda p: parts.write_labels(p, label, offsets)),
        )
        if plan.same_tiles:
            shard = plan.same_tiles.model_copy(update={"labels": labelled})
        else:
            shard = Shard(
                tiles=len(features),
                nodes=put(root, "nodes", ".parquet", lambda p: parts.write_nodes(p, [b.cells for _, b in breasts])),
                breasts=decoded.pictures,
                features=put(root, "features", ".zarr", lambda p: parts.write_features(p, features)),
                labels=labelled,
            )
    stamps = {entry.image.path: entry.stamp for entry in plan.entries}
    receipt = Receipt(
        shard=shard,
        width=width,
        entries=[Entry(i, b.file_checksum, stamps[i.path], tiles=len(b.cells), frame=b.frame) for i, b in breasts],
        # Without a checksum an image is tried again next time, since a failure to read may pass.
        skipped=[
            Entry(i, "" if "be read" in i.problem else file_checksum(i.path), stamps[i.path]) for i in decoded.skipped
        ],
        in_background=[image.name for (image, _), x in zip(breasts, labels, strict=True) if x.in_background],
    )
    return receipts.write(f"{time.time_ns()}-{uuid.uuid4().hex[:8]}", receipt)


class ShardWriter:
    """Embeds the images of decoded shards that have no features yet, and writes the shards."""

    def __init__(
        self,
        receipts: Receipts[Receipt],
        grid: Grid,
        weights: Weights,
        mode: str,
        module: "nn.Module | None",
        expected_tiles: int,
    ) -> None:
        # Imported here so that decode tasks, which share this module, never load torch.
        from mgscale.models.encoder import make_encoder

        self.receipts, self.grid = receipts, grid
        self.encoder = make_encoder(weights, mode, module, expected_tiles)

    def __call__(self, decoded: Decoded) -> Receipt:
        breasts = list(decoded.breasts)
        with local_copy(self.receipts.root / decoded.pictures.path) as pictures:
            for place, (image, breast, features) in enumerate(decoded.breasts):
                if features is None:
                    pixels = parts.read_breast(pictures, place)
                    breasts[place] = image, breast, self.encoder(pixels, breast.cells, self.grid.tile_px)
        return write_shard(self.receipts, self.grid, replace(decoded, breasts=breasts))


def _recaller(root: Location) -> Callable[[Origin], tuple[Breast, np.ndarray]]:
    """Reads an image's breast and features back from its shard. Each part is checked once."""
    local = cache(lambda part: verified(root, part))

    def recall(origin: Origin) -> tuple[Breast, np.ndarray]:
        shard, entry = origin.shard, origin.entry
        assert entry.frame
        starts, cells = parts.read_nodes(local(shard.nodes))
        rows, pixels = slice(*starts[origin.place :][:2]), parts.read_breast(local(shard.breasts), origin.place)
        breast = Breast(pixels, cells[rows], entry.frame, entry.checksum, entry.image.fingerprint)
        return breast, parts.map_features(local(shard.features))[rows]

    return recall
