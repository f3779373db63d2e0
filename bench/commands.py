"""Every command, on a small and on a large input, beside its floor. On the small one, its function too.

A floor is the start of the libraries that the command needs, plus its operations over the measured matrix rate, plus
its bytes over the measured rate of reading and checksumming.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import arguments, row, save, seconds

from mgscale import api, cluster
from mgscale.datasets.discover import load_catalog
from mgscale.datasets.manifest import write_manifest
from mgscale.datasets.synthetic import write_collection
from mgscale.files import checksum_path
from mgscale.graphstore.store import Store, open_store
from mgscale.models.encoder import COARSE_TILE_PX
from mgscale.models.resnet import fastest_dtype
from mgscale.models.saved import load_model

DTYPE = fastest_dtype(torch.device("cpu"))
# Multiplications of ResNet-18 up to stage 3 for each pixel: by Winograd's method in float32, else directly.
MULTIPLICATIONS_A_PIXEL = 8_100 if torch.float32 == DTYPE else 26_400
MULTIPLICATIONS_A_CROP = 2.6e9  # DenseNet201 and three stages of ConvNeXt-Tiny, at 128 px
FAST = api.Settings(preset="fast")
GRAPHML_BYTES_AN_EDGE = 200
STARTS = {
    "python": "pass",
    "readers": "import cv2, pydicom, pyarrow.parquet",
    "torch": "import cv2, pydicom, pyarrow.parquet, torch",
    "pyg": "import torch_geometric",
    "ray": "from mgscale import cluster\nwith cluster.session(): import ray; ray.get(ray.remote(lambda: 0).remote())",
}
STARTS["ray, torch"] = STARTS["ray"].replace("lambda: 0", "lambda: __import__('torch') and 0")


def python(*words: object) -> float:
    command = [sys.executable, *map(str, words)]
    return seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def matrix_rate() -> float:
    """Multiplications a second, each with its addition."""
    square = torch.ones(2048, 2048, dtype=DTYPE)
    return len(square) ** 3 / min(seconds(lambda: square @ square) for _ in range(8))


def byte_rate(folder: Path) -> float:
    (folder / "bytes").write_bytes(bytes(1 << 28))
    return (1 << 28) / min(seconds(lambda: checksum_path(folder / "bytes")) for _ in range(3))


def steps(data: Path, out: Path, chained: bool = False) -> dict[str, tuple[list, Callable[[], object] | None]]:
    """In order, each as a command and as a call. `chained` adds those that only join up others."""
    out.mkdir()
    run, store, fast = out / "run", out / "store", ["--preset", "fast"]
    settings, one = api.Settings(preset="fast", split={"label_fraction": 0.8}), out / "one.csv"
    write_manifest(load_catalog(data)[:1], one)
    ingest = ["ingest", data, "--store", store, *fast], partial(api.ingest, data, store, settings)
    train = ["train", store, "--out", run, "--label-fraction", 0.8], partial(api.train, store, run, settings)
    single = {
        "--help": (["--help"], None),
        "inspect": (["inspect", data], partial(api.inspect, data)),
        "ingest": ingest,
        "ingest, repeated": ingest,
        "graph": (["graph", store], partial(api.graph, store)),
        "train": train,
        "train, repeated": train,
        "evaluate": (["evaluate", run], partial(api.evaluate, run)),
        "suggest": (["suggest", run], partial(api.suggest, run)),
        "predict, one image": (["predict", run, one, "--out", out / "1"], partial(api.predict, run, one, out / "1")),
        "predict": (["predict", run, data, "--out", out / "all"], partial(api.predict, run, data, out / "all")),
        "export": (
            ["export", store, "--format", "pyg", "--out", out / "graph.pt"],
            partial(api.export, store, out / "graph.pt", "pyg"),
        ),
        "export, GraphML": (
            ["export", store, "--format", "graphml", "--out", out / "graph.graphml"],
            partial(api.export, store, out / "graph.graphml", "graphml"),
        ),
        "doctor RUN": (["doctor", run], partial(api.verify, run)),
        "doctor": (["doctor"], api.doctor),
        "masses": (
            ["masses", data, "--out", out / "masses", *fast],
            partial(api.masses, data, out / "masses", api.MassSettings(preset="fast")),
        ),
        "masses --model": (
            ["masses", data, "--model", out / "masses", "--out", out / "scores"],
            partial(api.score_masses, out / "masses", data, out / "scores"),
        ),
    }
    if not chained:
        return single
    joined = {
        "run": (["run", data, "--out", out / "whole", *fast], partial(api.run, data, out / "whole", FAST)),
        "demo": (["demo", "--out", out / "demo"], partial(api.demo, out / "demo")),
        "evaluate MODEL DATA": (
            ["evaluate", out / "demo", data, "--out", out / "external"],
            partial(api.evaluate, out / "demo", data, out / "external"),
        ),
    }
    return single | joined


def work(store: Store, run: Path) -> dict[str, tuple[str, float, float]]:
    """For each step, the start that it needs, its multiplications and its bytes."""
    tiles, images, model = int(store.shard_starts[-1]), len(store.entries), load_model(run / "model")
    pixels = tiles * sum(np.square([store.contents.grid.tile_px, *COARSE_TILE_PX]).tolist())
    files = sum(Path(image.path).stat().st_size for image in store.images)
    stored, features = sum(p.stat().st_size for p in store.root.rglob("*")), 2 * tiles * store.contents.width
    encoding, reading = pixels * MULTIPLICATIONS_A_PIXEL, tiles * sum(p.numel() for p in model.network.parameters())
    masses = sum(lesion.kind == "mass" for image in store.images for lesion in image.lesions)
    training = (3 * 0.8 * 0.7 + 0.15) * reading * len(model.card.history)
    return {
        "--help": ("python", 0, 0),
        "inspect": ("readers", 0, files),
        "ingest": ("ray, torch", encoding, files + stored),
        "ingest, repeated": ("readers", 0, stored),
        "graph": ("ray", 0, features),
        "train": ("ray, torch", training, features),
        "train, repeated": ("readers", 0, 0),
        "evaluate": ("torch", 0.15 * reading, 0.15 * stored),
        "suggest": ("torch", 0.2 * 0.7 * reading, features),
        "predict, one image": ("torch", encoding / images, files / images),
        "predict": ("torch", encoding + reading, files),
        "export": ("pyg", 0, 3 * features),
        "export, GraphML": ("readers", 0, GRAPHML_BYTES_AN_EDGE * sum(store.latest_graph().edge_counts)),
        "doctor RUN": ("torch", 0, stored),
        "doctor": ("ray, torch", 0, 0),
        "masses": ("ray, torch", masses * MULTIPLICATIONS_A_CROP, files),
        "masses --model": ("torch", masses * MULTIPLICATIONS_A_CROP, files),
        "run": ("ray, torch", encoding + training, files + stored),
        "evaluate MODEL DATA": ("torch", encoding + reading, files),
    }


def inputs(large: Path | None, folder: Path) -> dict[str, Path]:
    write_collection(small := folder / "data" / "manifest.csv", patients=40, spacing_mm=0.3, seed=1)
    return {"small": small} | ({"large": large} if large else {})


def cases(large: Path | None, folder: Path) -> Iterator[dict]:
    starts = {name: min(python("-c", code) for _ in range(2)) for name, code in STARTS.items()}
    rates = {"multiplications_a_second": matrix_rate(), "bytes_a_second": byte_rate(folder)}
    for size, data in inputs(large, folder).items():
        out, calls, small = folder / size, {}, size == "small"
        took = {name: python("-m", "mgscale", *words) for name, (words, _) in steps(data, out, small).items()}
        store = open_store(out / "store")
        needs = work(store, out / "run")
        if small:
            needs["demo"] = work(open_store(out / "demo/store"), out / "demo")["run"]
            with cluster.session():
                calls = {name: seconds(call) for name, (_, call) in steps(data, out / "api", small).items() if call}
        for name in took:
            start, *amounts = needs[name]
            floor = starts[start] + sum(amount / rate for amount, rate in zip(amounts, rates.values(), strict=True))
            facts = {"command": name, "size": size, "images": len(store.entries), "call": calls.get(name)} | rates
            yield row(f"{name}, {size}", took[name], floor, "floor", "s", 0.5, **facts)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--data", type=Path, help="the large input: annotated images with masses")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        save(cases(options.data, Path(temporary)), options.json)
