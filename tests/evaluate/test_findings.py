import numpy as np
import pytest

from mgscale.classes import CLASSES
from mgscale.datasets.catalog import Image, Lesion
from mgscale.evaluate.findings import Finding, Scored, Tiles, image_malignancy, score_image
from mgscale.evaluate.metrics import evaluate
from mgscale.geometry import Frame, Grid, to_offsets

GRID, FRAME = Grid(0.1, 100), Frame((0, 0, 800, 800), 800, 800, False)
CELLS = np.argwhere(np.ones((8, 8)))
A, B = (0, 0, 100, 100), (300, 300, 400, 400)


def tiles_of(image):
    return Tiles(image, FRAME, CELLS, np.ones(64, np.uint8), np.zeros(64, bool))


def image_of(name, *lesions, annotated=True):
    return Image(name, name, name, side="L", annotated=annotated, lesions=lesions)


def reading(image, marks, p_malignant=0.5):
    findings = [Finding(box, "mass_benign", score, 0.5) for box, score in marks]
    return Scored(tiles_of(image), GRID.boxes(CELLS), np.full((64, 5), 0.2), findings, p_malignant)


def test_tiles_that_point_at_one_lesion_give_one_finding_with_its_box():
    box, boxes = np.array([[230.0, 310, 470, 480]]), GRID.boxes(CELLS)
    on = (boxes[:, 2:] > box[:, :2]).all(1) & (boxes[:, :2] < box[:, 2:]).all(1)
    probabilities = np.where(on[:, None], [0.1, 0.6, 0.3, 0, 0], [0.999, 0, 0.001, 0, 0])
    offsets = np.where(on[:, None], to_offsets(box, boxes), 0)
    first, second, *_ = score_image(tiles_of(image_of("a")), GRID, probabilities, offsets, CLASSES).findings
    assert first.box == pytest.approx(box[0], abs=0.1)
    assert (first.kind, first.score, first.p_malignant) == (
        "mass_malignant",
        pytest.approx(0.9),
        pytest.approx(2 / 3, 1e-3),
    )
    assert second.score < 0.01


def test_froc_counts_second_marks_as_false_and_lost_lesions_as_missed():
    results = [
        reading(image_of("a", Lesion("mass", "benign", A), Lesion("mass", "", B)), [(A, 0.9), (A, 0.8), (B, 0.3)]),
        reading(image_of("normal"), [(A, 0.7)]),
        reading(image_of("b", Lesion("other", "", B)), [(B, 0.75)]),
        reading(image_of("unread", annotated=False), [(A, 0.99)]),
        reading(image_of("unplaced", Lesion("mass", "malignant")), [(A, 0.99)]),
    ]
    froc = evaluate(results, [image_of("lost", Lesion("mass", "benign", A))], CLASSES).metrics["froc"]
    assert (froc["images"], froc["lesions"], froc["images_left_out"]) == (4, 4, 2)
    # By falling score: hit, false, hit, false, hit.
    assert [froc["sensitivity"][rate]["value"] for rate in ("0.25", "0.5", "4")] == [0.5, 0.75, 0.75]


def test_unknown_pathology_is_left_out_of_auc_and_counted():
    truths = {"m": ["malignant", ""], "b": ["benign"], "n": [], "u": ["benign", ""]}
    images = [image_of(name, *(Lesion("mass", p, A) for p in own)) for name, own in truths.items()]
    results = [reading(image, [], p) for image, p in zip(images, [0.6, 0.7, 0.1, 0.9], strict=True)]
    metrics = evaluate(results, [], ["normal", "mass_benign"]).metrics
    assert (metrics["image"]["auc"]["value"], metrics["image"]["left_out"]) == (0.5, 1)
    assert not metrics["tile"]["classes"]["calc_benign"]["trained"]
    assert metrics["tile"]["classes"]["mass_benign"]["auc"] is None


def test_faint_tiles_do_not_outvote_the_lesion_in_an_images_malignancy():
    probabilities = np.tile([0.95, 0, 0.05, 0, 0], (500, 1))
    probabilities[0] = 0.36, 0.64, 0, 0, 0
    assert image_malignancy(probabilities) == pytest.approx(0.64, abs=0.01)
    assert image_malignancy(probabilities, lesion_prevalence=1) == pytest.approx(0.8, abs=0.015)
