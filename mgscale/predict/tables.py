"""The tables that `predict` writes. docs/results.md describes them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mgscale.classes import CLASSES
from mgscale.datasets.catalog import Image
from mgscale.evaluate.findings import Scored, by_breast
from mgscale.files import staged, write_csv
from mgscale.locations import Location

_BOX = ("x", "y", "width", "height")
_IMAGES_A_ROW_GROUP = 1000


def write_tables(results: Sequence[Scored], folder: Location) -> None:
    findings = (
        [r.image.name, *_corner_and_size(np.array([f.box]))[0].round(2), f.kind, f.score, f.p_malignant]
        for r in results
        for f in r.findings
    )
    write_csv(folder / "findings.csv", ["image", *_BOX, "class", "score", "p_malignant"], findings)

    images = ([r.image.name, *_breast(r.image), r.image.view, r.p_malignant] for r in results)
    write_csv(folder / "images.csv", ["image", "patient", "study", "side", "view", "p_malignant"], images)

    first_view = {result.image.breast: result.image for result in reversed(results)}
    breasts = ([*_breast(first_view[key]), p, first_view[key].name] for key, p in by_breast(results).items())
    write_csv(folder / "breasts.csv", ["patient", "study", "side", "p_malignant", "first_image"], breasts)

    with staged(folder / "tiles.parquet") as partial, pq.ParquetWriter(partial, _tiles([]).schema) as writer:
        for start in range(0, len(results), _IMAGES_A_ROW_GROUP):
            writer.write_table(_tiles(results[start : start + _IMAGES_A_ROW_GROUP]))


def write_skipped(images: Sequence[Image], folder: Location) -> None:
    write_csv(folder / "skipped.csv", ["image", "reason"], ([i.name, i.problem] for i in images if i.problem))


def _tiles(results: Sequence[Scored]) -> pa.Table:
    boxes = _corner_and_size(np.concatenate([np.empty((0, 4)), *(r.boxes for r in results)]))
    probabilities = np.concatenate([np.empty((0, len(CLASSES)), np.float32), *(r.probabilities for r in results)])
    owner = np.repeat(np.arange(len(results)), [len(r.boxes) for r in results])
    columns = [pa.array([r.image.name for r in results], pa.string()).take(owner), *boxes.T, *probabilities.T]
    return pa.table(columns, ["image", *_BOX, *(f"p_{name}" for name in CLASSES)])


def _breast(image: Image) -> tuple[str, str, str]:
    return image.patient, image.study, image.side


def _corner_and_size(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
