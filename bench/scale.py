"""A synthetic store the size of the full DDSM, and one ten times that, on two cores; and ingest's memory.

Memory limits need Linux, and root or systemd. The defaults take hours, and about 100 GB in TMPDIR.
"""

import math
import os
import shutil
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from full_size import write_images
from harness import arguments, row, save
from limited import Cost, evict, mgscale
from synthetic_store import Draw, around, write_store

from mgscale import api
from mgscale.graphstore.store import commit, open_store

DDSM_IMAGES, SHARD_PATIENTS, LESION_TILES_AN_IMAGE, TRAINING_SHARE = 10_480, 16, 9, 0.7
RECIPES = {"all edges": {"preset": "paper", "pretrain": {"epochs": 0}}, "preset fast": {"preset": "fast"}}


@dataclass(frozen=True)
class Job:
    graph: Cost
    train: Cost
    facts: dict

    @property
    def seconds(self) -> float:
        return self.graph.seconds + self.train.seconds

    @property
    def peak_gb(self) -> float:
        return max(self.graph.peak_gb, self.train.peak_gb)


class Stores:
    """Synthetic stores in `folder`. One that is there already is used again, without its edges."""

    def __init__(self, folder: Path, real: Path | None) -> None:
        self._folder, self._real, self._draw = folder, real, cache(self._around_real)

    def __call__(self, images: int, width: int) -> Path:
        root, patients = self._folder / f"{images}-{width}", images // 2
        if not (root / "store.json").exists():
            write_store(root, patients, math.ceil(patients / SHARD_PATIENTS), width=width, draw=self._draw(width))
        bare = open_store(root).contents.model_copy(update={"graphs": {}})
        commit(root, bare).sweep()
        return root

    def _around_real(self, width: int) -> Draw:
        real = self._real or self._folder / "real"
        if not self._real:
            if "MGSCALE_REAL_DATA" not in os.environ:
                raise SystemExit("Features are drawn around real ones. Name a store of real mammograms with --real.")
            data = Path(os.environ["MGSCALE_REAL_DATA"], "cbis-mass", "manifest.csv")
            mgscale("ingest", data, "--store", real, "--preset", "fast")
        return around(open_store(real), width)


@cache
def graph_and_epoch(stores: Stores, images: int, width: int, name: str, limit_gb: float) -> Job:
    """Two whole commands, each from a cold disk cache.

    With `similar` edges an epoch draws as many lesion tiles as the training patients have, in balanced batches, and
    ends with a pass over every node. Without them it goes through every training tile, and every validation tile.
    """
    store, recipe = stores(images, width), RECIPES[name]
    opened, settings = open_store(store), api.load_settings(**recipe)
    lesion_tiles = TRAINING_SHARE * LESION_TILES_AN_IMAGE * len(opened.entries)
    steps = math.ceil(lesion_tiles / (settings.train.batch_tiles * 2 / 3)) if settings.graph.spanning else None
    config, run = store.with_name("config.toml"), store.with_name("run")
    config.write_text(
        api.load_settings(
            **recipe, train={"epochs": 1, "steps_per_epoch": steps}, ingest=opened.contents.settings.model_dump()
        ).to_toml()
    )
    costs = []
    for command in (["graph", store], ["train", store, "--out", run]):
        evict(store)
        costs.append(mgscale(*command, "--config", config, limit_gb=limit_gb))
        print(f"{command[0]}, {images:,} images, {name}: {costs[-1]}", flush=True)
    shutil.rmtree(run)
    built = open_store(store).latest_graph()
    facts = {"images": len(opened.entries), "nodes": int(opened.shard_starts[-1]), "width": opened.contents.width}
    facts |= {"edges": sum(built.edge_counts), "recall": built.recall, "sampled_steps": steps, "limit_GB": limit_gb}
    facts["store_GB"] = sum(path.stat().st_size for path in store.rglob("*")) / 1e9
    return Job(*costs, facts | {"graph": costs[0]._asdict(), "train": costs[1]._asdict()})


def full_size(options: Namespace, stores: Stores) -> Iterator[dict]:
    job = graph_and_epoch(stores, options.images, options.width, "all edges", 8)
    case = f"{job.facts['nodes']:,} nodes, all edges"
    yield row(f"{case}: graph and an epoch", job.seconds, 900, "budget", "s", 1, **job.facts)
    yield row(f"{case}: peak memory", job.peak_gb, 8, "budget", "GB", 1)
    recall = job.facts["recall"]
    yield row(f"{case}: recall of similar", recall, 0.9, "least", "recall", 1) | {"ratio": recall / 0.9}


def ten_times(options: Namespace, stores: Stores, name: str) -> Iterator[dict]:
    sizes = options.larger // 10, options.larger
    small, large = (graph_and_epoch(stores, n, options.width, name, options.limit_gb) for n in sizes)
    case = f"{small.facts['nodes']:,} to {large.facts['nodes']:,} nodes, {name}"
    facts = {"small": small.facts, "large": large.facts, "outgrows_memory": large.facts["store_GB"] > options.limit_gb}
    yield row(f"{case}: time", large.seconds / small.seconds, 12, "budget", "times", 1, **facts)
    yield row(f"{case}: peak memory", large.peak_gb, 1.25 * small.peak_gb, "the smaller's and a quarter", "GB", 1)


def ingest_memory(counts: list[int], folder: Path) -> Iterator[dict]:
    costs = []
    for count in counts:
        manifest = write_images(folder / "dicom", range(count))
        costs.append(mgscale("ingest", manifest, "--store", folder / "ingested", "--preset", "fast"))
        shutil.rmtree(folder / "ingested")
    shutil.rmtree(folder / "dicom")
    case, (few, many) = f"Ingest of {counts[0]} to {counts[1]} full-size DICOMs: peak memory", costs
    facts = {"few": few._asdict(), "many": many._asdict()}
    yield row(case, many.peak_gb, 1.1 * few.peak_gb, "that of the fewer and a tenth", "GB", 1, **facts)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--real", type=Path, metavar="STORE", help="by default made from MGSCALE_REAL_DATA/cbis-mass")
    parser.add_argument("--images", type=int, default=DDSM_IMAGES, help="in the full-size case, of 250 nodes each")
    parser.add_argument("--larger", type=int, default=10 * DDSM_IMAGES, help="images, to compare with a tenth of them")
    parser.add_argument("--limit-gb", type=float, default=8, help="the memory allowed in that comparison")
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--dicoms", type=int, nargs=2, default=[100, 1000])
    parser.add_argument("--stores", type=Path, metavar="DIR", help="where to keep the synthetic stores for next time")
    parser.add_argument("--only", nargs="+", choices=["full", "ten-times", "ten-times-fast", "ingest"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        stores = Stores(options.stores or Path(temporary), options.real)
        cases = {
            "full": full_size(options, stores),
            "ten-times": ten_times(options, stores, "all edges"),
            "ten-times-fast": ten_times(options, stores, "preset fast"),
            "ingest": ingest_memory(options.dicoms, Path(temporary)),
        }
        save((result for name in options.only or cases for result in cases[name]), options.json)
