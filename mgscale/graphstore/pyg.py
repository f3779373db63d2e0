"""A store as PyG's FeatureStore and GraphStore, with our sampler behind its BaseSampler. pyg-lib is not needed."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, EdgeAttr, FeatureStore, GraphStore, TensorAttr
from torch_geometric.data.graph_store import EdgeLayout
from torch_geometric.loader import NodeLoader
from torch_geometric.sampler import BaseSampler, NodeSamplerInput, SamplerOutput

from mgscale.classes import class_index
from mgscale.graphstore.partition import Partition, store_partition
from mgscale.graphstore.sampler import Fanouts, fanout_table
from mgscale.graphstore.store import open_store
from mgscale.locations import Where, locate


def _refuse_writing(*arguments: object) -> bool:
    raise TypeError("An mgscale store is read-only.")


class TileFeatures(FeatureStore):
    """`x`: float32 features. `y`: the index of the tile's class, or -1 where it has no five-class label."""

    _put_tensor = _remove_tensor = _refuse_writing

    def __init__(self, partition: Partition) -> None:
        super().__init__()
        self.__dict__["_arrays"] = {"x": partition.features, "y": class_index(partition.label)}

    def _get_tensor(self, attr: TensorAttr) -> Tensor | None:
        if attr.attr_name not in self._arrays:
            return None
        array, index = self._arrays[attr.attr_name], slice(None) if attr.index is None else attr.index
        rows = torch.as_tensor(array[index.numpy() if isinstance(index, Tensor) else index])
        return rows.float() if attr.attr_name == "x" else rows

    def _get_tensor_size(self, attr: TensorAttr) -> tuple[int, ...] | None:
        return self._arrays[attr.attr_name].shape if attr.attr_name in self._arrays else None

    def get_all_tensor_attrs(self) -> list[TensorAttr]:
        return [TensorAttr(None, name) for name in self._arrays]


class TileEdges(GraphStore):
    """Incoming edges, which is PyG's CSC layout."""

    _put_edge_index = _remove_edge_index = _refuse_writing

    def __init__(self, partition: Partition) -> None:
        super().__init__()
        self.__dict__["_adjacency"] = partition.adjacency

    def _get_edge_index(self, edge_attr: EdgeAttr) -> tuple[Tensor, Tensor] | None:
        if edge_attr.layout != EdgeLayout.CSC:
            return None
        nodes, links = self._adjacency.nodes, self._adjacency.links
        return torch.from_numpy(links[:, 0].astype(np.int64)), torch.from_numpy(np.append(nodes[:, 1], len(links)))

    def get_all_edge_attrs(self) -> list[EdgeAttr]:
        return [EdgeAttr(None, EdgeLayout.CSC, size=(len(self._adjacency.nodes),) * 2)]


class TileSampler(BaseSampler):
    """Draws follow torch's random state. Weights and types travel in the output's metadata."""

    def __init__(self, partition: Partition, fanouts: Fanouts, weighted: bool = False) -> None:
        self._sampler = partition.sampler(fanout_table(fanouts), weighted)

    def sample_from_nodes(self, index: NodeSamplerInput, **options: Any) -> SamplerOutput:
        sample = self._sampler(index.node.numpy(), int(torch.randint(1 << 62, ())))
        target = np.repeat(np.arange(len(sample.indptr) - 1), np.diff(sample.indptr))
        node, row, col, kind = (
            torch.from_numpy(a).long() for a in (sample.global_id, sample.source, target, sample.kind)
        )
        return SamplerOutput(
            node,
            row,
            col,
            edge=None,
            num_sampled_nodes=np.diff(sample.within, prepend=0).tolist(),
            num_sampled_edges=np.diff(sample.indptr[sample.within[:-1]], prepend=0).tolist(),
            metadata=(index.input_id, index.time, torch.from_numpy(sample.weight), kind),
        )

    def sample_from_edges(self, *arguments: object, **options: object) -> SamplerOutput:
        raise TypeError("Tiles are classified, not links: sample from nodes.")


class _Loader(NodeLoader):
    def filter_fn(self, out: SamplerOutput) -> Data:
        # PyG drops edge attributes for custom stores, and applies the transform before they could be added.
        transform, self.transform = self.transform, None  # type: ignore[has-type]
        try:
            batch = super().filter_fn(out)
        finally:
            self.transform = transform
        batch.edge_weight, batch.edge_type = out.metadata[2:]
        return transform(batch) if transform else batch


class PyGStore:
    """The latest graph of the store in the folder `root`, whole, in this process."""

    def __init__(self, root: Where) -> None:
        self._store = open_store(locate(root))
        self._graph = self._store.latest_graph()
        self._partition = store_partition(self._store, self._graph, alone=True)
        self.feature_store, self.graph_store = TileFeatures(self._partition), TileEdges(self._partition)
        self.num_nodes, self.num_features = self._partition.features.shape

    def labelled_nodes(self, split: str) -> Tensor:
        """The tiles with a five-class label in `train`, `val` or `test` patients."""
        inside = self._store.among([p for p, name in self._graph.split.items() if name == split], range(self.num_nodes))
        return torch.from_numpy(np.flatnonzero(inside & (class_index(self._partition.label) >= 0)))

    def loader(self, nodes: Tensor, fanouts: Fanouts, weighted: bool = False, **options: Any) -> NodeLoader:
        """Batches around `nodes`, with `edge_weight` and `edge_type`. `options` are those of PyG's `NodeLoader`.

        Each hop's fan-out is a number for every kind of edge, or one for each kind by name; -1 takes all.
        """
        sampler = TileSampler(self._partition, fanouts, weighted)
        return _Loader((self.feature_store, self.graph_store), sampler, input_nodes=nodes, **options)
