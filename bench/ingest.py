"""Full-size synthetic DICOM files to stored features, and the encoder alone, each beside its peers."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
import torchvision
from full_size import write_images
from harness import arguments, row, save, seconds

from mgscale.graphstore.store import Store, open_store
from mgscale.models.encoder import Encoder
from mgscale.models.resnet import IMAGENET_MEAN, IMAGENET_STD, fastest_dtype
from mgscale.models.weights import fetch_weights
from mgscale.settings import IngestSettings

WEIGHTS = fetch_weights(IngestSettings().weights)


def plain_network() -> torch.nn.Module:
    network = torchvision.models.resnet18()
    network.fc = torch.nn.Identity()
    network.load_state_dict({name: torch.tensor(value) for name, value in WEIGHTS.items()})
    return network.eval()


@torch.inference_mode()
def plain_script(store: Store, out: Path, count: int) -> int:
    """What a researcher would write, on the first `count` images. It is handed our tiles' places for nothing."""
    import pydicom
    from torchvision.transforms.functional import normalize, resize

    network, tiles = plain_network(), 0
    places = (cells for shard in range(len(store.contents.shards)) for cells in _by_image(*store.nodes(shard)))
    for entry, cells in zip(store.entries[:count], places, strict=False):
        dataset = pydicom.dcmread(entry.image.path)
        pixels = pydicom.pixels.apply_voi_lut(dataset.pixel_array, dataset)
        pixels = torch.from_numpy((pixels - pixels.min()) / np.ptp(pixels)).float()
        boxes = entry.frame.clip(entry.frame.to_source(store.contents.grid.boxes(cells))).round().astype(int)
        crops = torch.stack([resize(pixels[None, y0:y1, x0:x1], [224, 224]) for x0, y0, x1, y1 in boxes])
        batches = (normalize(batch.repeat(1, 3, 1, 1), IMAGENET_MEAN, IMAGENET_STD) for batch in crops.split(16))
        np.save(out / f"{entry.image.name}.npy", torch.cat([network(batch) for batch in batches]).numpy())
        tiles += len(cells)
    return tiles


def _by_image(starts: np.ndarray, cells: np.ndarray) -> list[np.ndarray]:
    return np.split(cells, starts[1:-1])


def whole_job(folder: Path, images: int, peer_images: int) -> Iterator[dict]:
    """Ours is the whole command, with Python's and Ray's start. The peer's imports are not timed."""
    write_images(folder / "data", range(images))
    os.sync()
    took = {}
    for preset in ("paper", "fast"):
        command = ["ingest", folder / "data", "--store", folder / preset, "--preset", preset]
        took[preset] = seconds(lambda c=command: subprocess.run([sys.executable, "-m", "mgscale", *c], check=True))
    store = open_store(folder / "paper")
    started = time.perf_counter()
    peer = plain_script(store, folder, peer_images) / (time.perf_counter() - started)
    tiles, name = int(store.shard_starts[-1]), "pydicom and torchvision, float32"
    facts = {"images": images, "tiles": tiles, "peer_images": peer_images}
    yield row("DICOM to features, tiles at 224 px", tiles / took["paper"], peer, name, "tiles/s", 5, **facts)
    yield row("DICOM to features, default recipe (different work)", tiles / took["fast"], peer, name, "tiles/s", None)


def encoder_alone(rounds: int = 6, tiles: int = 96) -> Iterator[dict]:
    """Each at the fastest precision of this CPU, in turns, so that all meet the same noise."""
    sys.modules["openvino_telemetry"] = None  # it would report to its makers
    import openvino

    cpu, grey = torch.device("cpu"), torch.rand(tiles, 224, 224) * 255
    dtype = fastest_dtype(cpu)
    colour = (grey[:, None].repeat(1, 3, 1, 1) / 255).contiguous(memory_format=torch.channels_last)
    torch._inductor.config.freezing = True
    compiled = torch.compile(plain_network().to(dtype, memory_format=torch.channels_last))
    converted = openvino.convert_model(plain_network(), example_input=colour[:1], input=[1, 3, 224, 224])
    options = {
        "PERFORMANCE_HINT": "THROUGHPUT",
        "INFERENCE_PRECISION_HINT": "bf16" if dtype == torch.bfloat16 else "f32",
    }
    queue = openvino.AsyncInferQueue(openvino.compile_model(converted, "CPU", options))
    singles, encoder = list(colour.contiguous().numpy()[:, None]), Encoder(WEIGHTS, "tile", cpu)

    def with_openvino() -> None:
        for tile in singles:
            queue.start_async(tile, share_inputs=True)
        queue.wait_all()

    runners: dict[str, Callable[[], object]] = {
        "ours": lambda: encoder.embed_tiles(grey),
        "torch.compile": torch.no_grad()(lambda: [compiled(batch.to(dtype)) for batch in colour.split(8)]),
        "OpenVINO": with_openvino,
    }
    times = np.array([[seconds(runner) for runner in runners.values()] for _ in range(rounds + 1)])[1:]
    ours, *peers = tiles / np.median(times, axis=0)
    for name, peer in zip(list(runners)[1:], peers, strict=True):
        yield row(f"Encoder at 224 px, {str(dtype).removeprefix('torch.')}", ours, peer, name, "tiles/s", 0.9)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--images", type=int, default=200, help="each takes 32 MB of temporary disk")
    parser.add_argument("--peer-images", type=int, default=8, help="the peer's rate is taken on the first so many")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        parts = whole_job(Path(temporary), options.images, options.peer_images), encoder_alone()
        save((result for part in parts for result in part), options.json)
