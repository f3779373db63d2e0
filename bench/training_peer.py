"""MMGCN written with PyG's own parts. As a script it times NeighborLoader, which needs pyg-lib."""

import json
import sys
import time
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GCNConv
from torch_geometric.utils import to_torch_csr_tensor, trim_to_layer

WIDTHS = (512, 128, 64, 32)


class MMGCN(torch.nn.Module):
    """Features and edge weights come normalised. `sparse` picks PyG's sparse product over gather and scatter."""

    def __init__(self, width: int, sparse: bool) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(GCNConv(*size, normalize=False) for size in pairwise((width, *WIDTHS)))
        self.head, self.sparse = torch.nn.Linear(WIDTHS[-1], 5), sparse
        self.optimiser = torch.optim.Adam(self.parameters(), 1e-3, fused=True)

    def forward(self, batch: Data) -> torch.Tensor:
        x, index, weight, sampled = batch.x, batch.edge_index, batch.edge_weight, "num_sampled_nodes" in batch
        for number, layer in enumerate(self.layers):
            if sampled:
                x, index, weight = trim_to_layer(
                    number, batch.num_sampled_nodes, batch.num_sampled_edges, x, index, weight
                )
            if self.sparse and (sampled or not number):
                adjacency = to_torch_csr_tensor(index.flip(0), weight, len(x))
            x = layer(x, adjacency) if self.sparse else layer(x, index, weight)
            # What the next layer would trim is cut before dropout, which is slow on a CPU.
            kept = sum(batch.num_sampled_nodes[: len(self.layers) - number]) if sampled else len(x)
            x = F.pad(F.dropout(x[:kept].relu(), 0.5, self.training), (0, 0, 0, len(x) - kept))
        return self.head(x[:kept])

    def epoch(self, batches: Iterable[Data], class_weights: torch.Tensor | None = None) -> float:
        """Its length in seconds."""
        started = time.perf_counter()
        for batch in batches:
            output = self.train()(batch)
            self.optimiser.zero_grad()
            F.cross_entropy(output, batch.y[: len(output)], class_weights, ignore_index=-1).backward()
            self.optimiser.step()
        return time.perf_counter() - started


if __name__ == "__main__":
    fields = {name: torch.from_numpy(array) for name, array in np.load(sys.argv[1]).items()}
    seeds, fanout, times = fields.pop("seeds"), int(sys.argv[2]), {}
    data = Data(**fields | {"x": F.normalize(fields["x"].float())})

    def loader(steps: int, workers: int = 0) -> NeighborLoader:
        options = {"batch_size": seeds.shape[1], "is_sorted": True, "num_workers": workers}
        return NeighborLoader(data, [fanout] * len(WIDTHS), seeds[:steps].ravel(), **options)

    for sparse in (False, True):
        for workers in (0, 1):
            model = MMGCN(data.num_features, sparse)
            model.epoch(loader(1))
            times[sparse, workers] = model.epoch(loader(4, workers))
    sparse, workers = min(times, key=times.get)
    batch, epoch_s = next(iter(loader(1))), MMGCN(data.num_features, sparse).epoch(loader(len(seeds), workers))
    print(
        json.dumps(
            {
                "seconds": epoch_s,
                "nodes": batch.num_nodes,
                "edges": batch.num_edges,
                "sparse": sparse,
                "workers": workers,
            }
        )
    )
