import json
import shutil
import subprocess
import sys

import pytest
from commands import files_of, mgscale, read_rows

from mgscale import api
from mgscale.classes import CLASSES
from mgscale.datasets.synthetic import write_collection
from mgscale.graphstore.store import open_store


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


def test_a_run_learns_all_five_classes_and_writes_what_the_manual_lists(finished_run):
    names = {path.name for path in finished_run.iterdir()}
    assert names >= {"store", "model", "config.toml", "split.csv", "metrics.json", "report.html", "tensorboard"}
    assert {path.suffix for path in (finished_run / "model").iterdir()} == {".json", ".safetensors"}
    split = [row["split"] for row in read_rows(finished_run / "split.csv")]
    assert [split.count(name) for name in ("train", "val", "test")] == [28, 6, 6]
    metrics = json.loads((finished_run / "metrics.json").read_text())
    assert (metrics["split"], metrics["patients"]) == ("test", 6)
    assert metrics["froc"]["sensitivity"]["1"]["value"] >= 0.9
    assert all(metrics["tile"]["classes"][name]["auc"]["value"] > 0.9 for name in CLASSES)
    assert api.load_settings(finished_run / "config.toml") == api.Settings(preset="fast")


def test_a_run_is_not_reused_for_other_settings_or_another_collection(run, collection, tmp_path):
    before, data = files_of(run), shutil.copytree(collection.parent, tmp_path / "data")

    def refusal(*options):
        outcome = mgscale("run", data, "--out", run, "--preset", "fast", *options)
        assert outcome.status == 2
        return outcome.err

    assert "seed was 0, is now 1" in refusal("--seed", 1)
    for file in sorted(data.glob("*.dcm"))[:41]:
        file.write_bytes(file.read_bytes()[:-2] + b"\x01\x01")
    assert "other data: these have 39 of its 80 images" in refusal()
    assert files_of(run) == before


def test_a_folder_of_other_files_is_left_alone(collection, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    outcome = mgscale("run", collection, "--out", tmp_path)
    assert (outcome.status, [path.name for path in tmp_path.iterdir()]) == (2, ["thesis.tex"])


def test_a_bad_manifest_is_refused_by_row_and_column_before_any_work(collection, tmp_path):
    manifest = tmp_path / "manifest.csv"
    manifest.write_text(collection.read_text().replace("benign", "begnin", 1))
    outcome = mgscale("run", manifest, "--out", tmp_path / "run")
    assert outcome.status == 2
    assert "row 4, column pathology" in outcome.err
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_loss_that_is_not_finite_fails_the_run(finished_run, tmp_path):
    (tmp_path / "wild.toml").write_text("[train]\nlearning_rate = 1e30\n")
    outcome = mgscale("train", finished_run / "store", "--out", tmp_path / "run", "--config", tmp_path / "wild.toml")
    assert outcome.status == 1
    assert "The loss is not finite" in outcome.err
    assert "Traceback" not in outcome.err
    assert not {"model", "checkpoints"} & {path.name for path in (tmp_path / "run").iterdir()}


@pytest.mark.slow
def test_train_with_the_same_seed_gives_the_runs_model_bit_for_bit(finished_run, tmp_path):
    assert mgscale("train", finished_run / "store", "--out", tmp_path).status == 0
    assert mgscale("evaluate", tmp_path).status == 0
    for name in ("model/network.safetensors", "metrics.json"):
        assert (tmp_path / name).read_bytes() == (finished_run / name).read_bytes()


def test_ingest_skips_a_few_bad_images_and_refuses_many(private_ray, tmp_path):
    write_collection(tmp_path / "data" / "manifest.csv", patients=11, spacing_mm=0.75)
    files = sorted((tmp_path / "data").glob("*.dcm"))
    files[0].write_bytes(files[0].read_bytes()[:-5000])
    outcome = mgscale("ingest", tmp_path / "data", "--store", tmp_path / "store")
    assert outcome.status == 0
    assert f"Skipped {files[0].name}: it is truncated" in outcome.err
    assert "21 images; 1 images skipped" in outcome.out
    assert sum(entry.tiles > 0 for entry in open_store(tmp_path / "store").entries) == 21
    assert "already holds these images" in mgscale("ingest", tmp_path / "data", "--store", tmp_path / "store").err

    files[1].write_bytes(b"")
    files[2].unlink()
    outcome = mgscale("ingest", tmp_path / "data", "--store", tmp_path / "second")
    assert outcome.status == 2
    assert "over 5%" in outcome.err


def test_help_loads_nothing_heavy():
    script = "import sys, mgscale.cli.main; print(*{'numpy', 'torch', 'ray', 'pydantic'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"
