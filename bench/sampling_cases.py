"""The sampling cases and their timing, which we and each peer run alike. As a script it runs a peer."""

import json
import sys
from collections.abc import Callable

import numpy as np
import torch
from harness import CORES, rate

BATCH_SIZES = (64, 1024, 8192)
WIDTH = 512
LEAST_S = 0.3
Sample = Callable[[np.ndarray, int], tuple]  # (seeds, number) to (the nodes reached, the number of edges)


def measure(sample: Sample, gather: Callable, nodes: int) -> list[dict]:
    """For each batch size, the best rate over the ways to use the cores, without and with float16 features."""
    results = []
    for size in BATCH_SIZES:
        seeds = [np.random.default_rng(n).choice(nodes, size, replace=False).astype(np.int32) for n in range(64)]

        def sampled(number: int, seeds: list = seeds) -> tuple:
            return sample(seeds[number % len(seeds)], number)

        reached, edges = sampled(0)
        rates = {"sampling": 0.0, "with features": 0.0}
        for threads in (1, CORES):
            torch.set_num_threads(CORES // threads)
            for name, work in zip(rates, [sampled, lambda number: gather(sampled(number)[0])], strict=True):
                rates[name] = max(rates[name], rate(work, threads, LEAST_S))
        results.append({"rates": rates, "nodes": len(reached), "edges": edges})
    return results


def pyg_lib_sampler(indptr: torch.Tensor, source: torch.Tensor, fanouts: list[int]) -> Sample:
    """The operator under NeighborLoader, called directly, which spares it the loader's overhead."""
    from pyg_lib.sampler import neighbor_sample

    def sample(seeds: np.ndarray, number: int) -> tuple:
        row, _, node, *_ = neighbor_sample(indptr, source, torch.from_numpy(seeds), fanouts, csc=True)
        return node, len(row)

    return sample


def graphbolt_sampler(indptr: torch.Tensor, source: torch.Tensor, fanouts: list[int]) -> Sample:
    """The two calls that GraphBolt's NeighborSampler makes for each layer, without its data pipe."""
    from dgl import graphbolt
    from dgl.graphbolt.internal import unique_and_compact_csc_formats

    graph, layers = graphbolt.fused_csc_sampling_graph(indptr, source), [torch.tensor([n]) for n in fanouts]

    def sample(seeds: np.ndarray, number: int) -> tuple:
        nodes, edges = torch.from_numpy(seeds), 0
        for fanout in layers:
            nodes, block = unique_and_compact_csc_formats(graph.sample_neighbors(nodes, fanout).sampled_csc, nodes)
            edges += len(block.indices)
        return nodes, edges

    return sample


if __name__ == "__main__":
    make, results, features = {"pyg": pyg_lib_sampler, "dgl": graphbolt_sampler}[sys.argv[1]], [], None
    for graph in map(np.load, sys.argv[2:]):
        indptr, source = torch.from_numpy(graph["indptr"]).int(), torch.from_numpy(graph["source"])
        if features is None:
            features = torch.from_numpy(np.ones((len(indptr) - 1, WIDTH), np.float16))
        sampler = make(indptr, source, graph["fanouts"].tolist())
        results.append(measure(sampler, lambda nodes, x=features: x.index_select(0, nodes), len(indptr) - 1))
    print(json.dumps(results))
