"""The encoder, the sampler and a training step on one device, beside plain torch and PyG.

It needs no Ray, Zarr, pydicom or download: weights are random and the graph is synthetic.
"""

import itertools
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
import torch_geometric.typing
import torchvision
from harness import arguments, row, save
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from training_peer import MMGCN as PeerMMGCN

from mgscale.classes import CLASSES
from mgscale.graphstore.edges import Neighbours, grid_adjacency, to_edges
from mgscale.graphstore.graph import TileGraph
from mgscale.graphstore.partition import load_partition
from mgscale.graphstore.sampler import Sample, fanout_table
from mgscale.models.encoder import Encoder
from mgscale.models.networks import MMGCN
from mgscale.train.losses import CrossEntropy
from mgscale.train.sampled import SampledBatches, Seeds
from mgscale.train.step import backward

WIDTH, SEEDS, HOPS, FANOUT = 512, 256, 4, {"grid": 3, "view": 1, "similar": 1}
ROWS, COLUMNS, TILE_PX = 22, 12, 128  # of one breast
Timer = Callable[[Callable[[], object]], float]


def timer(device: torch.device, least_s: float) -> Timer:
    """Calls a second, after one that warms up."""
    finish = torch.cuda.synchronize if device.type == "cuda" else lambda: None

    def rate(work: Callable[[], object]) -> float:
        work()
        finish()
        started, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() - started < least_s:
            work()
            calls += 1
        finish()
        return calls / (time.perf_counter() - started)

    return rate


def encoder(device: torch.device, rate: Timer) -> Iterator[dict]:
    """Both start from a breast's pixels in main memory, and end with its features there."""
    plain = torchvision.models.resnet18().eval()
    plain.fc = torch.nn.Identity()
    weights = {name: value.numpy().copy() for name, value in plain.state_dict().items() if value.ndim}
    pixels = np.random.default_rng(0).integers(256, size=(ROWS * TILE_PX, COLUMNS * TILE_PX), dtype=np.uint8)
    cells, on_gpu = np.argwhere(np.ones((ROWS, COLUMNS))), device.type == "cuda"
    plain.to(device, memory_format=torch.channels_last)

    @torch.inference_mode()
    def with_torchvision() -> torch.Tensor:
        tiles = torch.from_numpy(pixels).to(device).unfold(0, TILE_PX, TILE_PX).unfold(1, TILE_PX, TILE_PX)
        with torch.autocast(device.type, enabled=on_gpu):
            batches = tiles.flatten(0, 1)[:, None].split(len(cells) if on_gpu else 8)
            colour = (F.interpolate(batch / 255, 224, mode="bilinear").repeat(1, 3, 1, 1) for batch in batches)
            return torch.cat([plain(batch.contiguous(memory_format=torch.channels_last)) for batch in colour]).cpu()

    peer = len(cells) * rate(with_torchvision)
    for mode, case in [("tile", "Encoder, tiles at 224 px"), ("breast", "Encoder, one pass (different work)")]:
        own = Encoder(weights, mode, device)
        ours = len(cells) * rate(lambda own=own: own(pixels, cells, TILE_PX))
        yield row(case, ours, peer, "torchvision at 224 px", "tiles/s", None)


def multigraph(images: int) -> TileGraph:
    rng, tiles = np.random.default_rng(0), ROWS * COLUMNS
    starts, own = np.arange(images + 1) * tiles, np.arange(images * tiles)[:, None]
    sources = {
        "loop": own,
        "grid": grid_adjacency(starts, np.tile(np.argwhere(np.ones((ROWS, COLUMNS))), (images, 1))),
        "view": (own + tiles + np.arange(3)) % len(own),
        "similar": rng.integers(len(own), size=(len(own), 4)),
    }
    tables = [Neighbours(kind, s.astype(np.int32), (s >= 0).astype(np.float32)) for kind, s in sources.items()]
    features = torch.rand(len(own), WIDTH, dtype=torch.float16).numpy()
    label = (1 << rng.integers(len(CLASSES), size=len(own))).astype(np.uint8)
    return TileGraph(starts, features, to_edges(tables), own[:, 0], label, np.zeros((len(own), 4), np.float32))


def plain_sampler(graph: TileGraph, device: torch.device) -> Callable[[], object]:
    """All on the device. It draws with replacement and whatever the kind, which is less work."""
    indptr, source, features = (
        torch.tensor(a, device=device) for a in (graph.edges.indptr, graph.edges.source, graph.features)
    )

    def sample() -> object:
        reached = [torch.randint(len(features), (SEEDS,), device=device)]
        for _ in range(HOPS):
            nodes = reached[-1].unique()[:, None]
            draws = torch.rand(len(nodes), sum(FANOUT.values()), device=device) * (indptr[nodes + 1] - indptr[nodes])
            reached.append(source[indptr[nodes] + draws.long()].ravel().long())
        ids, positions = torch.cat(reached).unique(return_inverse=True)
        return features[ids], positions

    return sample


def as_pyg(sample: Sample, graph: TileGraph) -> Data:
    target = np.repeat(np.arange(len(sample.indptr) - 1), np.diff(sample.indptr))
    return Data(
        x=torch.tensor(graph.features[sample.global_id]).float(),
        y=torch.tensor(graph.label[sample.global_id]).log2().long(),
        edge_index=torch.tensor(np.stack([sample.source, target])),
        edge_weight=torch.tensor(sample.weight),
        num_sampled_nodes=np.diff([0, *sample.within]).tolist(),
        num_sampled_edges=np.diff(sample.indptr[[0, *sample.within[:-1]]]).tolist(),
    )


def learning(device: torch.device, rate: Timer, images: int) -> Iterator[dict]:
    graph, steps = multigraph(images), itertools.count()
    partition = load_partition([graph], len(graph.key), len(graph.edges.source), WIDTH, spanning=True, alone=True)
    shares = np.bincount(1 << np.arange(len(CLASSES)))
    sampler, seeds = partition.sampler(fanout_table([FANOUT] * HOPS)), Seeds(graph.label, shares, SEEDS, 0, 0)
    batches, case = SampledBatches(partition, sampler, seeds, 0, device), "Sampler, with features on the device"
    ours = rate(lambda: batches.batch(next(steps)))
    yield row(case, ours, rate(plain_sampler(graph, device)), "plain torch", "batches/s", None)
    if torch_geometric.typing.WITH_PYG_LIB:
        data = Data(torch.tensor(graph.features), torch.tensor(np.stack([graph.edges.source, graph.edges.target])))
        loader = NeighborLoader(data, [sum(FANOUT.values())] * HOPS, batch_size=SEEDS)
        peer = rate(lambda: loader(torch.randint(len(graph.key), (SEEDS,)).unique().tolist()).to(device))
        yield row(case, ours, peer, "PyG NeighborLoader", "batches/s", None)
    else:
        print("PyG's NeighborLoader is not timed, since it needs pyg-lib.")

    objective = CrossEntropy(MMGCN(WIDTH, CLASSES, 0.5), shares).to(device)
    optimiser, batch = torch.optim.AdamW(objective.parameters(), fused=True), batches.batch(0)

    def step() -> None:
        for matrix in batch.hops:
            vars(matrix).pop("transposed", None)  # a new batch would not have it yet
        backward(objective, batch, next(steps))
        optimiser.step()

    data = as_pyg(sampler(seeds(0), 0), graph).to(device)
    peers = (PeerMMGCN(WIDTH, sparse).to(device) for sparse in (False, True))
    peer = max(rate(lambda model=model: model.epoch([data])) for model in peers)
    yield row("MMGCN step", rate(step), peer, "PyG GCNConv", "steps/s", None, nodes=len(batch.features))


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda", help="`cpu` only shows that the script works")
    parser.add_argument("--images", type=int, default=2000, help="in the graph")
    parser.add_argument("--seconds", type=float, default=5, help="for each figure")
    options = parser.parse_args()
    if options.device.type == "cuda" and not torch.cuda.is_available():
        raise SystemExit("torch sees no GPU. Give --device cpu to run without one.")
    name = torch.cuda.get_device_name(options.device) if options.device.type == "cuda" else "CPU"
    rate = timer(options.device, options.seconds)
    results = itertools.chain(encoder(options.device, rate), learning(options.device, rate, options.images))
    save((result | {"device": name} for result in results), options.json)
