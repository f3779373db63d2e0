"""How the time to build all three kinds of edge grows with the nodes, on synthetic features."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import arguments, row, save, seconds
from synthetic_store import write_store

from mgscale import api, cluster

SETTINGS = api.Settings(graph={"edges": ["grid", "view", "similar"]}, train={"network": "mmgcn", "batches": "sampled"})


def build(patients: int) -> tuple[int, float, float]:
    """The nodes, the microseconds for each, and the recall."""
    with tempfile.TemporaryDirectory() as folder:
        store, built = write_store(Path(folder), patients, shards=patients // 16), []
        took = seconds(lambda: built.append(api.graph(store.root, SETTINGS)))
    nodes = int(store.shard_starts[-1])
    return nodes, took / nodes * 1e6, built[0].latest_graph().recall


def cases(sizes: list[int]) -> Iterator[dict]:
    with cluster.session():
        build(32)  # starts the workers
        (first, least, recall), *larger = map(build, sizes)
    for nodes, cost, own_recall in larger:
        recalls = {first: recall, nodes: own_recall}
        yield row(f"{nodes} nodes", cost, least, f"{first} nodes", "µs a node", None, recall=recalls)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--patients", type=int, nargs="+", default=[150, 1200], help="each has about 500 nodes")
    options = parser.parse_args()
    save(cases(options.patients), options.json)
