"""The store: immutable, uniquely named parts, committed by a manifest that is written last."""

import json
import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from mgscale.datasets.catalog import Image
from mgscale.errors import InputError, MgscaleError
from mgscale.files import checksum_json, checksum_path, stable_hash, write_json
from mgscale.geometry import Frame, Grid
from mgscale.graphstore import parts
from mgscale.graphstore.graph import TileGraph
from mgscale.settings import IngestSettings, Record

FORMAT = 1
MANIFEST = "store.json"


class Part(Record):
    path: str  # relative to the store
    checksum: str


class Shard(Record):
    """The tiles of some whole patients."""

    tiles: int
    nodes: Part
    breasts: Part
    features: Part
    labels: Part
    edges: Part | None = None


class Contents(Record):
    format: Literal[1] = 1
    preset: str
    settings: IngestSettings
    grid: Grid
    width: int
    catalog: Part
    encoder: Part
    shards: tuple[Shard, ...]


@dataclass(frozen=True)
class Entry:
    """An image's row in the store's catalog. Within a shard, rows are in the order of their tiles."""

    image: Image
    checksum: str  # of the file
    stamp: str  # its size and time of change, which spare reading it again
    shard: int = -1  # -1 for a skipped image
    tiles: int = 0
    frame: Frame | None = None


_ENTRIES = TypeAdapter(list[Entry])


def put(root: Path, kind: str, suffix: str, write: Callable[[Path], object]) -> Part:
    """Write a new part. Nothing reads it until a manifest names it."""
    path = f"{kind}/{uuid.uuid4().hex}{suffix}"
    (root / kind).mkdir(parents=True, exist_ok=True)
    write(root / path)
    return Part(path=path, checksum=checksum_path(root / path))


def put_catalog(root: Path, entries: list[Entry]) -> Part:
    table = pa.Table.from_pylist(_ENTRIES.dump_python(entries))
    return put(root, "catalog", ".parquet", lambda path: pq.write_table(table, path))


def is_intact(root: Path, part: Part) -> bool:
    return (root / part.path).exists() and checksum_path(root / part.path) == part.checksum


def commit(root: Path, contents: Contents) -> "Store":
    fields = contents.model_dump(mode="json")
    write_json(root / MANIFEST, fields | {"checksum": checksum_json(fields)})
    return Store(root, contents)


def open_store(root: Path) -> "Store":
    if not (root / MANIFEST).is_file():
        raise InputError(f"{root} is not a finished store. Make one with `mgscale ingest`.")
    try:
        fields = json.loads((root / MANIFEST).read_bytes())
        if fields["format"] > FORMAT:
            raise InputError(
                f"{root} has store format {fields['format']}; this mgscale reads up to {FORMAT}. Upgrade it."
            )
        if fields.pop("checksum") != checksum_json(fields):
            raise ValueError
        return Store(root.resolve(), Contents.model_validate(fields))
    except (ValueError, KeyError, TypeError):
        raise MgscaleError(f"{root / MANIFEST} is damaged. Ingest the data into a new store.") from None


@dataclass(frozen=True)
class Store:
    root: Path
    contents: Contents

    def verified(self, part: Part) -> Path:
        # Zarr would read a missing chunk as zeros.
        if not is_intact(self.root, part):
            raise MgscaleError(f"{self.root / part.path} is missing or damaged. Ingest the data into a new store.")
        return self.root / part.path

    @cached_property
    def entries(self) -> list[Entry]:
        return _ENTRIES.validate_python(pq.read_table(self.verified(self.contents.catalog)).to_pylist())

    @property
    def images(self) -> list[Image]:
        return [entry.image for entry in self.entries]

    @property
    def identity(self) -> str:
        """Changes when anything that training reads changes."""
        shards = [(s.nodes.checksum, s.features.checksum, s.labels.checksum) for s in self.contents.shards]
        return checksum_json([self.contents.catalog.checksum, shards])

    def patients(self, wanted: Collection[str]) -> Iterator[tuple[list[Entry], np.ndarray, TileGraph]]:
        """Each wanted patient's images, grid cells and graph, in store order. Other shards are not read."""
        for index, group in groupby(self.entries, lambda entry: entry.shard):
            entries = list(group)
            if index < 0 or not any(entry.image.patient in wanted for entry in entries):
                continue
            cells, graph = self._read_shard(self.contents.shards[index], entries)
            stop = 0
            for patient, rows in groupby(entries, lambda entry: entry.image.patient):
                own = list(rows)
                first, stop = stop, stop + len(own)
                if patient in wanted:
                    yield (
                        own,
                        cells[graph.image_starts[first] : graph.image_starts[stop]],
                        graph.images(first, stop),
                    )

    def _read_shard(self, shard: Shard, entries: list[Entry]) -> tuple[np.ndarray, TileGraph]:
        if shard.edges is None:
            raise InputError(f"{self.root} has no edges yet. Run `mgscale graph` on it.")
        starts, cells = parts.read_nodes(self.verified(shard.nodes))
        features = parts.map_features(self.verified(shard.features))
        edges = parts.read_edges(self.verified(shard.edges))
        key = np.concatenate([stable_hash(entry.checksum) // 2 + np.arange(entry.tiles) for entry in entries])
        return cells, TileGraph(starts, features, edges, key, *parts.read_labels(self.verified(shard.labels)))
