"""An epoch of MMGCN beside PyG, with sampled and with whole-patient batches; then on more ranks."""

import resource
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch
from harness import arguments, ask_peer, row, save, seconds
from synthetic_store import write_store

from mgscale import api, cluster
from mgscale.classes import CLASSES, class_index
from mgscale.evaluate.bootstrap import average_precision
from mgscale.graphstore.store import open_store
from mgscale.models.networks import make_network
from mgscale.ranks import gather
from mgscale.train.feeds import Task, open_feed
from mgscale.train.launch import launch
from mgscale.train.loop import fit
from mgscale.train.losses import CrossEntropy, balancing_weights
from mgscale.train.roles import assign_roles
from mgscale.train.worker import train_rank

CPU = torch.device("cpu")
PLAIN = {"preset": "paper", "pretrain": {"epochs": 0}}
STEPS, PATIENT_EPOCHS = 20, 6


def task_on(root: Path, **options: object) -> Task:
    settings, store = api.Settings(**PLAIN | options), open_store(root)
    split = api.stores.split_of(store, settings)
    if store.graph_key(settings.graph, split) not in store.contents.graphs:
        store = api.stores.with_graph(store, settings, split)
    graph = store.contents.graphs[store.graph_key(settings.graph, split)]
    return Task(store, graph, split, assign_roles(store, split, settings), settings)


def sampled_epoch(task: Task, device: torch.device, *_: object) -> list[dict]:
    """Each rank's figures for the second of two epochs."""
    at_start = psutil.Process().memory_info().rss
    network = make_network(task.settings, task.store.contents.width, CLASSES)
    batches, weights, _ = open_feed(task, device, labelled=True).labelled(network)
    epochs = fit(CrossEntropy(network, weights), batches, None, task.settings.train, 0)
    next(epochs)
    before = batches.partition.exchange.bytes_received
    took, received = seconds(lambda: next(epochs)), batches.partition.exchange.bytes_received - before
    peak, batch = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, batches.batch(0)
    sizes = {"nodes": len(batch.features), "edges": batch.hops[-1].entries}
    seeds = np.array([batches.seeds(step) for step in range(STEPS)], object)
    return gather({"seconds": took, "received": received, "peak": peak, "at_start": at_start, "seeds": seeds} | sizes)


def sampled(task: Task, folder: Path) -> dict:
    (own,), store = sampled_epoch(task, CPU), task.store
    shards = [store.read_shard(shard, task.graph) for shard in range(len(task.graph.edges))]
    targets = [shard.edges.target + first for shard, first in zip(shards, store.shard_starts, strict=False)]
    np.savez(
        folder / "graph.npz",
        x=np.concatenate([shard.features for shard in shards]),
        y=class_index(np.concatenate([shard.label for shard in shards])),
        edge_index=np.stack([np.concatenate([shard.edges.source for shard in shards]), np.concatenate(targets)]),
        edge_weight=np.concatenate([shard.edges.weight for shard in shards]),
        seeds=own["seeds"].astype(np.int64),
    )
    peer = ask_peer("pyg", "training_peer.py", folder / "graph.npz", sum(task.settings.train.fanouts[0].values()))
    facts = {"nodes_and_edges": {"ours": [own["nodes"], own["edges"]]}, "peer_details": peer}
    return row(f"{STEPS} sampled steps", own["seconds"], peer["seconds"], "PyG NeighborLoader", "s", 3, **facts)


def whole_patients(task: Task) -> dict:
    from torch_geometric.data import Data
    from torch_geometric.loader import DataLoader
    from training_peer import MMGCN

    history = train_rank(task, None, CPU, None, lambda state: None)[2]
    data = {}
    for role in ("train", "val"):
        data[role] = [
            Data(
                x=torch.nn.functional.normalize(torch.tensor(graph.features).float()),
                y=torch.tensor(class_index(graph.label)),
                edge_index=torch.tensor(np.stack([graph.edges.source, graph.edges.target])),
                edge_weight=torch.tensor(graph.edges.weight),
            )
            for _, graph in task.store.patients(task.roles.patients[role], task.graph)
        ]
    weights = balancing_weights(open_feed(task, CPU, labelled=True).counts)[1 << np.arange(len(CLASSES))]
    weights, width = torch.tensor(weights).float(), task.store.contents.width
    batches = DataLoader(data["train"], task.settings.train.batch_patients, shuffle=True)
    sparse = min((False, True), key=lambda s: MMGCN(width, s).epoch(DataLoader(data["train"][:80], 8), weights))
    torch.manual_seed(0)
    model, times, scores = MMGCN(width, sparse), [], []
    truth = torch.cat([graph.y for graph in data["val"]]).numpy()

    @torch.no_grad()
    def validate() -> None:
        normal = torch.cat([model.eval()(batch).softmax(1)[:, 0] for batch in DataLoader(data["val"], 8)]).numpy()
        scores.append(average_precision(-normal[truth >= 0], truth[truth >= 0] > 0))

    for _ in history:
        times.append(model.epoch(batches, weights) + seconds(validate))
    quality = {"ours": max(epoch["validation_score"] for epoch in history), "peer": max(scores)}
    own = float(np.median([epoch["seconds"] for epoch in history]))
    facts = {"validation_average_precision": quality, "epochs": len(history), "peer_sparse": sparse}
    return row("Whole-patient epoch with validation", own, float(np.median(times)), "PyG DataLoader", "s", 3, **facts)


def on_ranks(task: Task, folder: Path) -> Iterator[dict]:
    """The ranks share this machine's cores, so they can show what exchange costs but no gain."""
    runs = {n: launch("Ranks", partial(sampled_epoch, task), folder / f"ranks-{n}", 1, n) for n in (1, 2, 4)}
    seeds = STEPS * task.settings.train.batch_tiles

    def memory(ranks: list[dict]) -> float:
        return max(rank["peak"] - rank["at_start"] for rank in ranks) / 1e6

    for world in (2, 4):
        exchanged = {"MB_exchanged_a_step": sum(rank["received"] for rank in runs[world]) / STEPS / 1e6}
        rates = (seeds / runs[n][0]["seconds"] for n in (world, 1))
        yield row(f"{world} ranks, throughput", *rates, "one rank", "seeds/s", None, **exchanged)
        peaks = {"peak_MB": {n: max(rank["peak"] for rank in runs[n]) / 1e6 for n in (1, world)}}
        yield row(
            f"{world} ranks, peak memory a rank above its start",
            memory(runs[world]),
            memory(runs[1]),
            "one rank",
            "MB",
            1,
            **peaks,
        )


def cases(root: Path | None, folder: Path) -> Iterator[dict]:
    root = root or write_store(folder / "store", patients=300, shards=24).root
    with cluster.session():
        by_sample = task_on(root, train={"epochs": 2, "steps_per_epoch": STEPS})
        by_patient = task_on(root, graph={"edges": ["grid"]}, train={"batches": "patients", "epochs": PATIENT_EPOCHS})
    yield sampled(by_sample, folder)
    yield whole_patients(by_patient)
    with cluster.session():
        yield from on_ranks(by_sample, folder)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--store", type=Path, help="a store made with --preset paper; by default a synthetic one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        save(cases(options.store, Path(temporary)), options.json)
