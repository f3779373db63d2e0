"""A store of made-up features on breast-shaped grids, written without images or an encoder."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import safetensors.numpy

from mgscale.classes import NORMAL, lesion_label
from mgscale.datasets.catalog import Image, Lesion
from mgscale.folders import update_marker
from mgscale.geometry import Frame, Grid
from mgscale.graphstore import parts
from mgscale.graphstore.store import Contents, Entry, Part, Shard, Store, commit, put, put_catalog
from mgscale.settings import IngestSettings

GRID = Grid(0.1, 128)
Draw = Callable[[np.random.Generator, int], np.ndarray]  # float32 features of so many tiles of one image


def around(real: Store, width: int) -> Draw:
    """Each made-up tile is a real one plus noise, in a random `width` of the real features.

    The noise has the real features' covariance. Two draws around one tile lie as far apart as a real tile and its
    nearest do, although there are many more of them.
    """
    import faiss

    rng = np.random.default_rng(0)
    if width > real.contents.width:
        raise SystemExit(f"{real.root} has only {real.contents.width} features a tile.")
    columns = np.sort(rng.permutation(real.contents.width)[:width])
    tiles = np.vstack([real.features(n)[:, columns] for n in range(len(real.contents.shards))], dtype=np.float32)
    tiles, some = np.ascontiguousarray(tiles), tiles[rng.integers(len(tiles), size=200)]
    nearest = np.sqrt(faiss.knn(some, tiles, 2)[0][:, 1])
    spread = np.float32(np.median(nearest) / np.sqrt(2) / np.median(np.linalg.norm(some - some[::-1], axis=1)))

    def draw(rng: np.random.Generator, count: int) -> np.ndarray:
        anchor, one, other = tiles[rng.integers(len(tiles), size=(3, count))]
        return anchor + spread * (one - other)

    return draw


def breast_cells(rng: np.random.Generator, tiles: int) -> np.ndarray:
    """A half ellipse of about `tiles` cells."""
    radius = np.sqrt(2 * tiles / np.pi) * rng.uniform(0.85, 1.15)
    row, column = np.indices((int(2 * radius) + 1, int(radius) + 1))
    return np.argwhere(np.hypot(row + 0.5 - radius, column + 0.5) <= radius).astype(np.int16)


@cache
def _shared(width: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.standard_normal((12, width), np.float32), rng.standard_normal((2, width))


def patient_views(number: int, tiles: int, width: int, seed: int, draw: Draw | None = None) -> list[tuple]:
    """Two views, each as (image, cells, features, labels). Lesion tiles lean towards their class's direction."""
    rng, (tissues, directions) = np.random.default_rng([seed, number]), _shared(width)
    pathology, views = ("malignant", "benign")[number % 2], []
    for view in ("CC", "MLO"):
        cells = breast_cells(rng, tiles)
        if draw:
            features = draw(rng, len(cells))
        else:
            features = rng.standard_normal((len(cells), len(tissues)), np.float32) @ tissues / 4
            features += 0.5 + 0.3 * rng.standard_normal(features.shape, np.float32)
        lesion = np.abs(cells - cells[rng.integers(len(cells))]).max(axis=1) <= 1
        features[lesion] += 0.5 * (features.std(axis=0) if draw else 1) * directions[number % 2]
        boxes = GRID.boxes(cells[lesion])
        lesions = (Lesion("mass", pathology, (*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0))),)
        height, across = ((cells.max(axis=0) + 1).astype(int) * GRID.tile_px).tolist()
        name, patient = f"{number:06}-{view}", f"{number:06}"
        size = {"spacing_x": 0.1, "spacing_y": 0.1, "width": across, "height": height}
        image = Image(name, name, patient, side="L", view=view, annotated=True, lesions=lesions, **size)
        label = np.where(lesion, lesion_label("mass", pathology), NORMAL).astype(np.uint8)
        views.append((image, cells, features.astype(np.float16), label))
    return views


def write_store(
    root: Path,
    patients: int,
    shards: int,
    tiles: int = 250,
    width: int = 512,
    seeds: dict[int, int] | None = None,
    draw: Draw | None = None,
) -> Store:
    """A patient's data depend on their number and their entry in `seeds`, and not on the sharding."""
    update_marker(root, kind="store", identity="")
    written, entries, pictures = [], [], cache(partial(_blank_pictures, root))
    for index, numbers in enumerate(np.array_split(range(patients), shards)):
        views = [view for n in numbers for view in patient_views(n, tiles, width, (seeds or {}).get(n, 0), draw)]
        written.append(_write_shard(root, views, pictures(len(views))))
        for image, cells, features, _ in views:
            frame = Frame((0, 0, image.width, image.height), image.width, image.height, False)
            entries.append(Entry(image, features[0].tobytes().hex()[:32], "", index, len(cells), frame))
    encoder = put(root, "encoder", ".safetensors", lambda path: path.write_bytes(safetensors.numpy.save({})))
    fields = {"preset": "default", "settings": IngestSettings(), "grid": GRID, "width": width, "encoder": encoder}
    return commit(root, Contents(catalog=put_catalog(root, entries), shards=tuple(written), **fields))


def _blank_pictures(root: Path, count: int) -> Part:
    blank = [np.zeros((1, 1), np.uint8)] * count
    return put(root, "breasts", ".zarr", lambda path: list(map(parts.breast_writer(path), blank)))


def _write_shard(root: Path, views: list[tuple], pictures: Part) -> Shard:
    _, cells, features, labels = zip(*views, strict=True)
    label = np.concatenate(labels)
    offsets = np.where(label[:, None] > NORMAL, np.zeros(4, np.float32), np.nan)
    return Shard(
        tiles=len(label),
        nodes=put(root, "nodes", ".parquet", lambda path: parts.write_nodes(path, cells)),
        breasts=pictures,
        features=put(root, "features", ".zarr", lambda path: parts.write_features(path, np.concatenate(features))),
        labels=put(root, "labels", ".parquet", lambda path: parts.write_labels(path, label, offsets)),
    )
