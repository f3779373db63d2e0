"""Crops, folds, and the refusals that come before any work."""

import cv2
import numpy as np
import pytest
from commands import mgscale
from hypothesis import given
from hypothesis import strategies as st

from mgscale.datasets.discover import load_catalog
from mgscale.files import write_csv
from mgscale.masses.cases import as_ready_crop, count_left_out, find_masses
from mgscale.masses.crops import cut
from mgscale.masses.folds import plan_rounds, shuffled_by_patient
from mgscale.masses.rounds import extractor_rows
from mgscale.masses.settings import MassSettings

HEADER = ["image", "patient", "split", "lesion", "pathology", "x", "y", "width", "height"]
BOX = (50, 50, 30, 30)


def manifest(folder, pathologies, box=BOX, split=""):
    rows = []
    for number, pathology in enumerate(pathologies):
        cv2.imwrite(folder / f"{number}.png", np.tile(np.roll(np.arange(200, dtype=np.uint8), number), (200, 1)))
        rows.append([f"{number}.png", f"p{number}", split, "mass", pathology, *box])
    write_csv(folder / "manifest.csv", HEADER, rows)
    return folder


@given(st.floats(0.1, 0.3), st.floats(0.1, 0.3), st.floats(1.2, 3), st.floats(31, 49))
def test_a_round_mass_is_round_and_central_whatever_the_spacing(spacing_x, spacing_y, context, centre):
    x, y = (np.arange(0.5, 80 / step) * step for step in (spacing_x, spacing_y))
    disc = np.hypot(x[None] - centre, y[:, None] - 40) < 10
    box = tuple(np.array([centre - 10, 30, centre + 10, 50]) / ([spacing_x, spacing_y] * 2))
    rows, columns = np.nonzero(cut(disc.astype(np.uint16) * 900, box, context, 96, (spacing_x, spacing_y)) > 127)
    for places in (rows, columns):
        assert np.ptp(places) + 1 == pytest.approx(96 / context, abs=2.5)
        assert places.mean() == pytest.approx(47.5, abs=1)


def test_a_window_past_the_edge_repeats_the_edge_and_equals_its_ready_crop():
    picture = np.random.default_rng(0).integers(0, 4096, (100, 100)).astype(np.uint16)
    ready = np.pad(picture, 10, "edge")[:40, 80:120]
    assert np.abs(cut(picture, (80, 0, 100, 20), 2, 32).astype(int) - cut(3 * ready + 7, None, 2, 32)).max() <= 1


@given(st.lists(st.tuples(st.integers(0, 40), st.booleans()), max_size=60), st.integers(0, 99), st.booleans())
def test_no_patient_is_on_both_sides_of_any_fold(more, seed, fine_tune):
    owners, malignant = np.array([(p, p % 2) for p in range(14)] + more).T
    patients, malignant = owners.astype(str), malignant.astype(bool)
    settings = MassSettings(seed=seed, extractor={"fine_tune": fine_tune})
    rounds = plan_rounds(patients, malignant, {}, settings)
    assert sorted(np.concatenate([r.held_out for r in rounds])) == list(range(len(patients)))
    assert len(rounds[-1].training) == len(patients)
    for round_ in rounds:
        assert not set(patients[round_.training]) & set(patients[round_.held_out])
        for fold, fitted in enumerate(extractor_rows(round_, settings)):
            scored = round_.training[round_.inner == fold]
            assert not set(patients[fitted]) & {*patients[scored], *patients[round_.held_out]}
            assert fold == 5 or set(malignant[scored]) == {False, True}


def test_stated_test_patients_are_held_out_and_everyone_else_trains():
    patients = np.array([f"p{number}" for number in range(14)])
    stated = {"p0": "test", "p1": "test", "p2": "val", "p3": "train"}
    (only,) = plan_rounds(patients, np.arange(14) % 2 == 0, stated, MassSettings())
    assert (only.name, only.held_out.tolist(), only.training.tolist()) == ("test", [0, 1], list(range(2, 14)))


def test_patients_who_share_a_copied_file_count_as_one(tmp_path):
    manifest(tmp_path, ["benign", "malignant"] * 7)
    for number in (2, 4, 6, 8, 10):
        (tmp_path / f"{number}.png").write_bytes((tmp_path / "0.png").read_bytes())
    outcome = mgscale("masses", tmp_path, "--out", tmp_path / "run", "--spacing", 0.2)
    assert outcome.status == 2
    assert "2 have a benign mass" in outcome.err


def test_shuffling_moves_labels_between_whole_patients():
    patients, malignant = np.repeat(np.arange(200).astype(str), 2), np.arange(400) < 200
    shuffled = shuffled_by_patient(patients, malignant, 0)
    assert shuffled.sum() == 200
    assert (shuffled[::2] == shuffled[1::2]).all()
    assert 0.4 < (shuffled == malignant).mean() < 0.6


def test_masses_that_cannot_be_used_are_counted_by_cause(tmp_path):
    manifest(tmp_path, ["benign"] * 3)
    rows = [
        ["0.png", "a", "", "mass", "benign", *BOX],
        ["0.png", "a", "", "calcification", "malignant", *BOX],
        ["1.png", "b", "", "mass", "", *BOX],
        ["2.png", "c", "", "mass", "benign"],
        ["gone.png", "d", "", "mass", "benign", *BOX],
    ]
    write_csv(
        tmp_path / "manifest.csv",
        [*HEADER[:2], "spacing_x", "spacing_y", *HEADER[3:]],
        [[*r[:2], 0.2, 0.2, *r[3:]] for r in rows],
    )
    images = load_catalog(tmp_path)
    kept = [mass for mass in find_masses(images) if mass.pathology]
    assert [(mass.image.name, mass.pathology) for mass in kept] == [("0.png", "benign")]
    assert count_left_out(images, kept) == {"unknown pathology": 1, "no place": 1, "skipped image": 1}


def test_a_whole_mammogram_is_not_taken_for_a_crop(collection):
    (image,) = load_catalog(next(collection.parent.glob("*.dcm")))
    assert "too large to be a crop" in as_ready_crop(image).problem


@pytest.mark.parametrize(
    ("pathologies", "options", "message"),
    [
        (["benign"] * 12, {}, "Only one class: every mass to train on is benign"),
        (["benign"] * 9 + ["malignant"] * 3, {}, "Too few patients for 5 folds: of those to divide, 3 have a malig"),
        (["benign", "malignant"] * 5, {}, "lower search.inner_folds"),
        (["benign", "malignant"] * 8, {"box": (500, 50, 30, 30)}, "row 2, column x: the box lies outside its image"),
        (["benign", "malignant"] * 8, {"split": "test"}, "No patient is left to train on"),
        ([""] * 12, {}, "No mass has a known pathology"),
    ],
)
def test_unusable_data_get_a_clear_message_and_no_folder(tmp_path, pathologies, options, message):
    outcome = mgscale("masses", manifest(tmp_path, pathologies, **options), "--spacing", 0.2, "--out", tmp_path / "run")
    assert outcome.status == 2
    assert message in outcome.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[search]\nridge = 1", "search.ridge: no such setting"),
        ("[search]\nridges = [-1]", "search.ridges.0"),
        ('[[extractor.backbones]]\nname = "vgg91"', "timm has no backbone 'vgg91'"),
        ('[[extractor.backbones]]\nname = "resnet18.nowhere"', "timm has no backbone"),
        ('[[extractor.backbones]]\nname = "resnet18"\nweights = "gone.safetensors"', "file that exists"),
        ('[[extractor.backbones]]\nname = "resnet18.tv_in1k"\nstages = [9]', "Cannot use the backbone"),
    ],
)
def test_bad_settings_get_a_clear_message_and_no_folder(tmp_path, weights, toml, message):
    (tmp_path / "own.toml").write_text(toml)
    data = manifest(tmp_path, ["benign", "malignant"] * 8)
    outcome = mgscale("masses", data, "--spacing", 0.2, "--config", tmp_path / "own.toml", "--out", tmp_path / "run")
    assert outcome.status == 2
    assert message in outcome.err
    assert not (tmp_path / "run").exists()
