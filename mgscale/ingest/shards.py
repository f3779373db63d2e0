"""One shard's way from image files to the store. Nothing here knows of Ray."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from pydantic import ConfigDict

from mgscale.datasets.catalog import Image, by_patient
from mgscale.files import checksum_json, write_text
from mgscale.geometry import Grid
from mgscale.graphstore import parts
from mgscale.graphstore.store import Entry, Part, Shard, is_intact, put
from mgscale.ingest.labels import label_tiles
from mgscale.ingest.prepare import Breast, prepare_all
from mgscale.locations import Location, file_stamp
from mgscale.models.weights import Weights
from mgscale.settings import Record

if TYPE_CHECKING:
    from torch import nn

MOST_IMAGES = 32
RECEIPTS = "receipts"


@dataclass(frozen=True)
class Plan:
    key: str  # changes with the files, their labels and the settings
    images: list[Image]
    stamps: list[str]


class Receipt(Record):
    """Proof that a planned shard is written, so that an interrupted ingest need not redo it."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    key: str
    shard: Shard | None  # None if all its images were skipped
    width: int
    entries: list[Entry]
    skipped: list[Image]
    in_background: list[str]  # names of the images with a lesion that no tile touches


@dataclass(frozen=True)
class Decoded:
    plan: Plan
    breasts: list[tuple[Image, Breast]]
    skipped: list[Image]
    pictures: Part


def group_patients(images: Sequence[Image]) -> list[list[Image]]:
    """Whole patients, in groups small enough that workers finish together."""
    size = min(MOST_IMAGES, len(images) // 48 + 1)
    groups: list[list[Image]] = []
    for patient, own in by_patient(images).items():
        for unit in [own] if patient else [[image] for image in own]:
            if not groups or len(groups[-1]) >= size:
                groups.append([])
            groups[-1] += unit
    return groups


def plan_shards(images: Sequence[Image], recipe: object) -> list[Plan]:
    stamped = [(group, [file_stamp(image.path) for image in group]) for group in group_patients(images)]
    return [Plan(checksum_json([recipe, group, stamps]), group, stamps) for group, stamps in stamped]


def find_receipt(root: Location, plan: Plan) -> Receipt | None:
    path = root / RECEIPTS / f"{plan.key}.json"
    if not path.exists():
        return None
    receipt = Receipt.model_validate_json(path.read_bytes())
    written = [part for _, part in receipt.shard or () if isinstance(part, Part)]
    # A skipped image is tried again, since its cause may have passed.
    return receipt if not receipt.skipped and all(is_intact(root, part) for part in written) else None


def decode_shard(root: Location, grid: Grid, plan: Plan) -> Decoded:
    breasts, skipped = prepare_all(plan.images, grid)
    pictures = put(root, "breasts", ".zarr", lambda path: parts.write_breasts(path, [b.pixels for _, b in breasts]))
    return Decoded(plan, breasts, skipped, pictures)


class ShardWriter:
    """Embeds decoded shards and writes their nodes, features and labels."""

    def __init__(
        self, root: Location, grid: Grid, weights: Weights, mode: str, module: "nn.Module | None", expected_tiles: int
    ) -> None:
        # Imported here so that decode tasks, which share this module, never load torch.
        from mgscale.models.encoder import make_encoder

        self.root, self.grid = root, grid
        self.encoder = make_encoder(weights, mode, module, expected_tiles)

    def __call__(self, decoded: Decoded) -> Receipt:
        root, plan, breasts = self.root, decoded.plan, decoded.breasts
        labels = [label_tiles(image, b.frame, self.grid, b.cells) for image, b in breasts]
        shard, width = None, 0
        if breasts:
            features = np.concatenate([self.encoder(b.pixels, b.cells, self.grid.tile_px) for _, b in breasts])
            label, offsets = (
                np.concatenate([x.label for x in labels]),
                np.concatenate([x.offsets for x in labels]),
            )
            width = features.shape[1]
            shard = Shard(
                tiles=len(features),
                nodes=put(root, "nodes", ".parquet", lambda p: parts.write_nodes(p, [b.cells for _, b in breasts])),
                breasts=decoded.pictures,
                features=put(root, "features", ".zarr", lambda p: parts.write_features(p, features)),
                labels=put(root, "labels", ".parquet", lambda p: parts.write_labels(p, label, offsets)),
            )
        stamps = dict(zip(plan.images, plan.stamps, strict=True))
        receipt = Receipt(
            key=plan.key,
            shard=shard,
            width=width,
            entries=[Entry(i, b.file_checksum, stamps[i], tiles=len(b.cells), frame=b.frame) for i, b in breasts],
            skipped=decoded.skipped,
            in_background=[image.name for (image, _), x in zip(breasts, labels, strict=True) if x.in_background],
        )
        write_text(root / RECEIPTS / f"{plan.key}.json", receipt.model_dump_json())
        return receipt
