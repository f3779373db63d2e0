"""A store's graph as one file for other tools. Patients and images appear as numbers only."""

import warnings
from pathlib import Path

import numpy as np

from mgscale.classes import CLASSES, class_index
from mgscale.errors import InputError
from mgscale.graphstore.edges import KINDS
from mgscale.graphstore.store import Graph, Store

SPLITS = ("train", "val", "test")
# The graph and its writer take about 1.5 kB of memory for each edge.
MOST_GRAPHML_EDGES = 5_000_000
Columns = dict[str, np.ndarray]


def write_pyg(store: Store, graph: Graph, path: Path) -> None:
    """A `torch_geometric.data.Data`, saved by `torch.save`."""
    import torch

    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of PyG's own use of torch
        from torch_geometric.data import Data

    nodes, edges = _tables(store, graph)
    split, x = nodes.pop("split"), np.concatenate([store.features(shard) for shard in range(len(graph.edges))])
    masks = {f"{name}_mask": (split == index) & (nodes["y"] >= 0) for index, name in enumerate(SPLITS)}
    pos, index = (
        np.column_stack([nodes.pop("column"), nodes.pop("row")]),
        np.stack([edges.pop("source"), edges.pop("target")]),
    )
    fields = nodes | masks | {"pos": pos, "edge_index": index} | {f"edge_{name}": a for name, a in edges.items()}
    torch.save(Data(x=torch.from_numpy(x).float(), **{name: torch.from_numpy(a) for name, a in fields.items()}), path)


def write_graphml(store: Store, graph: Graph, path: Path) -> None:
    """A directed multigraph without the features."""
    import rustworkx as rx

    if sum(graph.edge_counts) > MOST_GRAPHML_EDGES:
        raise InputError(
            f"GraphML is limited to {MOST_GRAPHML_EDGES:,} edges, and this graph has more. Use --format pyg."
        )
    nodes, edges = _tables(store, graph)
    nodes["class"], nodes["split"] = (
        np.array([*CLASSES, "unlabelled"])[nodes.pop("y")],
        np.array(SPLITS)[nodes["split"]],
    )
    edges["type"] = np.array(KINDS)[edges["type"]]

    def rows(columns: Columns) -> list[dict[str, object]]:
        values = zip(*(c.tolist() for c in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True), id=str(number)) for number, row in enumerate(values)]

    ends = edges.pop("source").tolist(), edges.pop("target").tolist()
    multigraph = rx.PyDiGraph()
    multigraph.add_nodes_from(rows(nodes))
    multigraph.add_edges_from(zip(*ends, rows(edges), strict=True))
    # Left to itself, rustworkx gives keys of nodes and of edges the same ids, which NetworkX misreads.
    types = {"i": rx.GraphMLType.Long, "f": rx.GraphMLType.Double, "U": rx.GraphMLType.String}
    keys = [
        rx.GraphMLKey(name, domain, name, types[values.dtype.kind], None)
        for domain, columns in [(rx.GraphMLDomain.Node, nodes), (rx.GraphMLDomain.Edge, edges)]
        for name, values in columns.items()
    ]
    try:
        rx.write_graphml(multigraph, str(path), keys)
    except Exception as error:  # it raises nothing narrower, for a full disk too
        raise OSError(f"Cannot write the GraphML file. {error}") from None


def _tables(store: Store, graph: Graph) -> tuple[Columns, Columns]:
    shards = range(len(graph.edges))
    entries = [entry for own in store.shard_entries for entry in own]
    numbers = {patient: number for number, patient in enumerate(store.patient_ids)}
    image = np.repeat(np.arange(len(entries)), [entry.tiles for entry in entries])
    row, column = np.concatenate([store.nodes(shard)[1] for shard in shards]).astype(np.int64).T
    nodes = {
        "y": class_index(np.concatenate([store.labels(shard)[1] for shard in shards])),
        "image": image,
        "patient": np.array([numbers[entry.image.patient] for entry in entries])[image],
        "split": np.array([SPLITS.index(graph.split[entry.image.patient]) for entry in entries])[image],
        "row": row,
        "column": column,
    }
    parts = []
    for shard, first in zip(shards, store.shard_starts, strict=False):
        own = store.read_edges(shard, graph)
        source = own.source.astype(np.int64) + (0 if graph.settings.spanning else first)
        parts.append((source, own.target + first, own.kind.astype(np.int64), own.cosine, own.weight))
    names = ("source", "target", "type", "cosine", "weight")
    return nodes, dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))
