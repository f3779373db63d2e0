"""The store: immutable, uniquely named parts, committed by a manifest that is written last."""

import json
import re
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, groupby
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field, TypeAdapter

from mgscale.datasets.catalog import Image, suitable
from mgscale.errors import InputError, MgscaleError
from mgscale.files import PARTIAL, checksum_json, checksum_path, copy, in_threads, remove, stable_hash, staged
from mgscale.geometry import Frame, Grid
from mgscale.graphstore import parts
from mgscale.graphstore.edges import Edges
from mgscale.graphstore.graph import TileGraph
from mgscale.lease import commit_file, confirm
from mgscale.locations import Location, files_under
from mgscale.scratch import shared_folder, temporary_folder
from mgscale.settings import GraphSettings, IngestSettings, Record

FORMAT = 1
MANIFEST, RECEIPTS = "store.json", "receipts"
REPAIR = "To repair the store, repeat `mgscale run`, or `mgscale ingest` and `mgscale graph`."
_PART = re.compile(rf"\w+/([0-9a-f]{{32}}\.|{re.escape(PARTIAL)})[^/]*")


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


class Graph(Record):
    """One set of edges over all the shards. A store may hold several."""

    settings: GraphSettings
    split: dict[str, str]  # the split for which it was built; only `similar` edges depend on it
    edges: tuple[Part, ...]  # one for each shard
    edge_counts: tuple[int, ...]
    index: Part | None = None  # of the tiles that send `similar` messages
    recall: float | None = None  # of that index, against exact search


class Revision(Record):
    """The store before one change of its data."""

    identity: str
    cohort: Part | None = None  # its patients, if the change could have moved them to other splits
    contents: "Contents | None" = None  # only with `similar` graphs, which the models trained on them need


class Contents(Record):
    format: Literal[1] = 1
    preset: str
    settings: IngestSettings
    grid: Grid
    width: int
    catalog: Part
    encoder: Part
    shards: tuple[Shard, ...]
    graphs: dict[str, Graph] = Field(default_factory=dict)  # by `Store.graph_key`, the latest last
    earlier: tuple[Revision, ...] = ()  # the oldest first


@dataclass(frozen=True)
class Entry:
    """An image's row in the store's catalog. Within a shard, rows are in the order of their tiles."""

    image: Image
    checksum: str  # of the file
    stamp: str  # its size and time of change, which spare reading it again
    shard: int = -1  # -1 for a skipped image
    tiles: int = 0
    frame: Frame | None = None

    @property
    def source(self) -> tuple[str, float, float, int, int]:
        """What its picture, tiles and features depend on, besides the store's settings."""
        return self.checksum, self.image.spacing_x, self.image.spacing_y, self.image.width, self.image.height


Revision.model_rebuild()
_ENTRIES = TypeAdapter(list[Entry])


def put(root: Location, kind: str, suffix: str, write: Callable[[Path], object]) -> Part:
    """Write a new part. Nothing reads it until a manifest names it."""
    path = f"{kind}/{uuid.uuid4().hex}{suffix}"
    with staged(root / path) as local:
        write(local)
        return Part(path=path, checksum=checksum_path(local))


def put_catalog(root: Location, entries: list[Entry]) -> Part:
    table = pa.Table.from_pylist(_ENTRIES.dump_python(entries))
    return put(root, "catalog", ".parquet", lambda path: pq.write_table(table, path))


def is_intact(root: Location, part: Part) -> bool:
    return _has_checksum(root / part.path, part.checksum)


def verified(root: Location, part: Part) -> Path:
    """The part as a local file or folder. It is checked, since Zarr would read a missing chunk as zeros."""
    path = root / part.path
    if isinstance(path, Path) and is_intact(root, part):
        return path
    if not isinstance(path, Path) and (local := _fetch(path, part.checksum)):
        return local
    raise MgscaleError(f"{path} is missing or damaged. {REPAIR}")


def parts_of(value: object) -> Iterator[Part]:
    """Every part that a record, or a collection of them, names."""
    if isinstance(value, Part):
        yield value
    elif isinstance(value, Record | dict | list | tuple):
        for inner in dict(value).values() if isinstance(value, Record | dict) else value:
            yield from parts_of(inner)


def commit(root: Location, contents: Contents) -> "Store":
    fields = contents.model_dump(mode="json")
    commit_file(root / MANIFEST, json.dumps(fields | {"checksum": checksum_json(fields)}, indent=2).encode())
    return Store(root, contents)


def open_store(root: Location) -> "Store":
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
    root: Location
    contents: Contents

    def verified(self, part: Part) -> Path:
        return verified(self.root, part)

    def damaged(self, among: object) -> set[Part]:
        """Which of the `parts_of(among)` are missing or do not match their checksums. Every byte is read."""
        named = list(set(parts_of(among)))
        intact = in_threads(partial(is_intact, self.root), named)
        return {part for part, good in zip(named, intact, strict=True) if not good}

    def sweep(self, *folders: str) -> None:
        """Delete the receipts, and the parts that the manifest does not name, in `folders` or everywhere."""
        if isinstance(self.root, Path):  # a write that failed may leave a folder without any file
            paths = (path for folder in folders or ["*"] for path in self.root.glob(f"{folder}/*"))
            names = [path.relative_to(self.root).as_posix() for path in paths]
        else:
            names = [f"{folder}/{name}" for folder in folders for name in files_under(self.root / folder)]
            names = names if folders else files_under(self.root)
        present = {match[0] for match in map(_PART.match, names) if match}
        # After the listing, so that nothing is in it that a later writer made.
        confirm(self.root)
        unnamed = present - {part.path for part in parts_of(self.contents)}
        in_threads(remove, [self.root / path for path in unnamed])
        for folder in folders or [RECEIPTS]:
            if folder.startswith(RECEIPTS):
                remove(self.root / folder)

    def with_latest(self, key: str, graph: Graph) -> "Store":
        """Commit `graph` as the latest, unless it is."""
        graphs = {other: own for other, own in self.contents.graphs.items() if other != key} | {key: graph}
        if list(graphs.items()) == list(self.contents.graphs.items()):
            return self
        return commit(self.root, self.contents.model_copy(update={"graphs": graphs}))

    @cached_property
    def entries(self) -> list[Entry]:
        return _ENTRIES.validate_python(pq.read_table(self.verified(self.contents.catalog)).to_pylist())

    @property
    def images(self) -> list[Image]:
        return [entry.image for entry in self.entries]

    @cached_property
    def identity(self) -> str:
        """Changes with the pixels, labels and details of the images, and not with where they lie or their shards."""

        def facts(entry: Entry) -> str:
            image = replace(entry.image, name="", path="", row=0, problem="", notes=(), fingerprint="", lesions=())
            return checksum_json([entry.checksum, image, sorted(map(repr, entry.image.marks[1]))])

        images = sorted(facts(entry) for entry in self.entries if suitable([entry.image]))
        return checksum_json([self.contents.grid, self.contents.settings.mode, self.contents.encoder.checksum, images])

    @cached_property
    def layout(self) -> str:
        """Changes when edges or global ids would."""
        return checksum_json(
            [
                [(e.source, e.tiles, i.patient, i.study, i.side, i.view) for e in own for i in [e.image]]
                for own in self.shard_entries
            ]
        )

    @cached_property
    def shard_entries(self) -> list[list[Entry]]:
        return [list(own) for index, own in groupby(self.entries, lambda entry: entry.shard) if index >= 0]

    @cached_property
    def shard_starts(self) -> np.ndarray:
        """A node's global id is its shard's start plus its row."""
        return np.cumulative_sum([shard.tiles for shard in self.contents.shards], include_initial=True)

    @cached_property
    def patient_ids(self) -> dict[str, range]:
        """Each patient's global ids."""
        ids: dict[str, range] = {}
        stop = 0
        for entry in chain.from_iterable(self.shard_entries):
            start, stop = ids.get(entry.image.patient, range(stop, stop)).start, stop + entry.tiles
            ids[entry.image.patient] = range(start, stop)
        return ids

    def among(self, patients: Iterable[str], ids: range) -> np.ndarray:
        """Which of the nodes `ids` belong to `patients`."""
        mask = np.zeros(len(ids), bool)
        for own in filter(None, map(self.patient_ids.get, patients)):
            mask[max(own.start - ids.start, 0) : max(own.stop - ids.start, 0)] = True
        return mask

    def graph_key(self, settings: GraphSettings, split: Mapping[str, str]) -> str:
        """Names a set of edges. With `similar` ones it names the tiles that send them too."""
        if not settings.spanning:
            return checksum_json(settings.model_dump())
        senders = [(e.checksum, e.tiles) for e in self.entries if e.tiles and split[e.image.patient] == "train"]
        recipe = self.contents.grid, self.contents.settings.mode, self.contents.encoder.checksum
        return checksum_json([settings.model_dump(), recipe, senders])

    def latest_graph(self) -> Graph:
        if not self.contents.graphs:
            raise InputError(f"{self.root} has no edges yet. Run `mgscale graph` on it.")
        return list(self.contents.graphs.values())[-1]

    def features(self, shard: int) -> np.ndarray:
        return parts.map_features(self.verified(self.contents.shards[shard].features))

    def labels(self, shard: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each tile's key, label and offsets, as in `TileGraph`."""
        key = np.concatenate([stable_hash(e.checksum) // 2 + np.arange(e.tiles) for e in self.shard_entries[shard]])
        return key, *parts.read_labels(self.verified(self.contents.shards[shard].labels))

    def nodes(self, shard: int) -> tuple[np.ndarray, np.ndarray]:
        """Where each image's tiles start, and each tile's cell."""
        return parts.read_nodes(self.verified(self.contents.shards[shard].nodes))

    def breasts(self, wanted: Callable[[Image], bool]) -> Iterator[tuple[Entry, np.ndarray, np.ndarray]]:
        """Each wanted image with its tiles' cells and its normalised breast, in store order."""
        for shard, entries in enumerate(self.shard_entries):
            if own := [index for index, entry in enumerate(entries) if wanted(entry.image)]:
                (starts, cells), pictures = self.nodes(shard), self.verified(self.contents.shards[shard].breasts)
                for index in own:
                    yield entries[index], cells[starts[index] : starts[index + 1]], parts.read_breast(pictures, index)

    def read_edges(self, shard: int, graph: Graph) -> Edges:
        return parts.read_edges(self.verified(graph.edges[shard]))

    def read_shard(self, shard: int, graph: Graph) -> TileGraph:
        starts = np.cumulative_sum([entry.tiles for entry in self.shard_entries[shard]], include_initial=True)
        return TileGraph(starts, self.features(shard), self.read_edges(shard, graph), *self.labels(shard))

    def patients(self, wanted: Collection[str], graph: Graph) -> Iterator[tuple[str, TileGraph]]:
        """Each wanted patient's own graph, in store order. Other shards are not read."""
        assert not graph.settings.spanning
        for index, entries in enumerate(self.shard_entries):
            if any(entry.image.patient in wanted for entry in entries):
                shard, stop = self.read_shard(index, graph), 0
                for patient, own in groupby(entries, lambda entry: entry.image.patient):
                    first, stop = stop, stop + len(list(own))
                    if patient in wanted:
                        yield patient, shard.images(first, stop)


def _has_checksum(path: Location, expected: str) -> bool:
    with suppress(FileNotFoundError, IsADirectoryError):
        return checksum_path(path) == expected
    return False


def _fetch(source: Location, expected: str) -> Path | None:
    """A checked copy in this node's scratch folder, where its processes share it."""
    local = shared_folder() / expected / f"part{source.suffix}"
    if not local.exists():
        with temporary_folder() as folder:
            with suppress(FileNotFoundError):
                copy(source, folder / "copy" / local.name)
            if not _has_checksum(folder / "copy" / local.name, expected):
                return None
            with suppress(OSError):  # another process was quicker
                (folder / "copy").rename(local.parent)
    return local
