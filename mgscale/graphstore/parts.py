"""How each part of a shard lies on disk. docs/formats.md describes the same."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from zarr.codecs import BloscCodec

from mgscale.graphstore.edges import Edges, Neighbours

_OFFSET_COLUMNS = ("dx", "dy", "log_width", "log_height")


def write_nodes(path: Path, cells_by_image: Sequence[np.ndarray]) -> None:
    cells = np.concatenate(cells_by_image)
    image = np.repeat(np.arange(len(cells_by_image), dtype=np.int32), [len(c) for c in cells_by_image])
    pq.write_table(pa.table({"image": image, "row": cells[:, 0], "column": cells[:, 1]}), path)


def read_nodes(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Where each image's nodes start, and each node's cell."""
    image, row, column = (values.to_numpy() for values in pq.ParquetFile(path).read())
    return np.cumulative_sum(np.bincount(image), include_initial=True), np.column_stack([row, column])


def write_labels(path: Path, label: np.ndarray, offsets: np.ndarray) -> None:
    pq.write_table(pa.table({"label": label, **dict(zip(_OFFSET_COLUMNS, offsets.T, strict=True))}), path)


def read_labels(path: Path) -> tuple[np.ndarray, np.ndarray]:
    label, *offsets = (values.to_numpy() for values in pq.ParquetFile(path).read())
    return label, np.column_stack(offsets)


def write_features(path: Path, features: np.ndarray) -> None:
    _write_array(path, features.astype("<f2", copy=False), None)


def map_features(path: Path) -> np.ndarray:
    """The array's one uncompressed chunk as a memory map, so rows are read on demand."""
    return np.asarray(np.memmap(path / "c/0/0", "<f2", "c", shape=zarr.open_array(path, mode="r").shape))


def breast_writer(path: Path) -> Callable[[np.ndarray], None]:
    """A function that appends a picture."""
    zarr.create_group(path)
    places = count()
    return lambda picture: _write_array(path / str(next(places)), picture, BloscCodec(cname="zstd", clevel=1))


def read_breast(path: Path, place: int) -> np.ndarray:
    return np.asarray(zarr.open_array(path / str(place), mode="r"))


def write_neighbours(path: Path, tables: Sequence[Neighbours]) -> None:
    np.savez(path, *(array for table in tables for array in (np.array(table.kind), table.source, table.cosine)))


def read_neighbours(path: Path) -> list[Neighbours]:
    with np.load(path) as file:
        arrays = list(file.values())
    return [Neighbours(str(arrays[i]), *arrays[i + 1 : i + 3]) for i in range(0, len(arrays), 3)]


def write_edges(path: Path, edges: Edges) -> None:
    zarr.create_group(path)
    for field in fields(edges):
        _write_array(path / field.name, getattr(edges, field.name), None)


def read_edges(path: Path) -> Edges:
    return Edges(*(np.asarray(zarr.open_array(path / field.name, mode="r")) for field in fields(Edges)))


def _write_array(path: Path, data: np.ndarray, compressor: BloscCodec | None) -> None:
    zarr.create_array(path, data=data, chunks=data.shape, compressors=compressor, config={"write_empty_chunks": True})
