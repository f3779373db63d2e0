"""Repeating a command on data that are the same, or have changed."""

import shutil
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy
from commands import damage, files_of, mgscale, read_rows
from graphs import SAMPLED

from mgscale import api
from mgscale.api.stores import split_of
from mgscale.classes import NORMAL, lesion_label
from mgscale.datasets.synthetic import write_collection
from mgscale.files import write_csv
from mgscale.graphstore.store import open_store

FAST = api.Settings(preset="fast")


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture
def data(collection, tmp_path):
    return shutil.copytree(collection.parent, tmp_path / "data")


@pytest.fixture
def no_ray():
    with mock.patch("ray.is_initialized", side_effect=AssertionError("Ray was started")):
        yield


def edit(data, change):
    (data / "manifest.csv").write_text(change((data / "manifest.csv").read_text()))


def without(*names):
    return lambda text: "".join(line for line in text.splitlines(True) if not line.startswith(names))


def by_image(store):
    """Each image's features and labels, by its name."""
    found = {}
    for shard, entries in enumerate(store.shard_entries):
        cuts = store.nodes(shard)[0][1:-1]
        features, labels = np.split(np.array(store.features(shard)), cuts), np.split(store.labels(shard)[1], cuts)
        found |= {e.image.name: (f.tobytes(), y.tolist()) for e, f, y in zip(entries, features, labels, strict=True)}
    return found


def test_a_finished_command_starts_no_ray_and_writes_nothing(run, collection, no_ray):
    before, store = files_of(run), run / "store"
    for command in (
        ["run", collection, "--out", run, "--preset", "fast"],
        ["ingest", collection, "--store", store, "--preset", "fast"],
        ["graph", store],
        ["train", store, "--out", run],
        ["evaluate", run],
    ):
        assert mgscale(*command).status == 0
    assert files_of(run) == before


def test_moved_data_keep_their_store_and_their_model(run, data, no_ray):
    before = files_of(run / "store" / "features") | files_of(run / "store" / "labels") | files_of(run / "model")
    api.run(data, run, FAST)
    assert before.items() <= files_of(run).items()
    assert all(image.path.startswith(str(data)) for image in open_store(run / "store").images)


def test_changed_labels_embed_nothing_and_move_no_patient_to_another_split(run, data, no_ray):
    old, embedded = open_store(run / "store"), files_of(run / "store" / "features")
    before, splits = by_image(old), [split_of(old, api.Settings(seed=seed)) for seed in (0, 7)]
    edit(data, lambda text: text.replace("mass,malignant", "mass,benign", 6))
    new = api.ingest(data, run / "store", FAST)

    changed = {name: own for name, own in by_image(new).items() if own != before[name]}
    assert len(changed) == 6
    for name, (features, labels) in changed.items():
        assert (features, max(labels)) == (before[name][0], lesion_label("mass", "benign"))
        assert [label > NORMAL for label in labels] == [label > NORMAL for label in before[name][1]]
    assert files_of(run / "store" / "features") == embedded
    assert new.contents.graphs == old.contents.graphs
    assert [split_of(new, api.Settings(seed=seed)) for seed in (0, 7)] == splits
    assert "no longer the store" in mgscale("evaluate", run).err


def test_removed_and_renamed_images_and_damaged_labels_embed_nothing(run, data, no_ray):
    old = open_store(run / "store")
    expected = {
        name: own for name, own in by_image(old).items() if not name.startswith(("synthetic-001", "synthetic-002-L-CC"))
    }
    expected["other.dcm"] = expected.pop("synthetic-003-R-CC.dcm")
    (data / "synthetic-003-R-CC.dcm").rename(data / "other.dcm")
    edit(data, without("synthetic-001", "synthetic-002-L-CC"))
    edit(data, lambda text: text.replace("synthetic-003-R-CC.dcm,synthetic-003", "other.dcm,someone-else"))
    damage(old.root / old.contents.shards[9].labels.path)

    outcome = mgscale("ingest", data, "--store", old.root, "--preset", "fast")
    assert "no longer have them: 3" in outcome.err
    new = open_store(old.root)
    assert by_image(new) == expected
    assert not new.contents.graphs
    assert not files_of(new.root / "edges")
    assert len(list((new.root / "features").iterdir())) == len(new.contents.shards)


def test_only_added_changed_and_damaged_images_are_embedded(run, finished_run, data, collection):
    edit(data, without("synthetic-001", "synthetic-002-L-CC"))
    old = api.ingest(data, run / "store", FAST)
    shutil.copy(collection, data)
    changed = data / "synthetic-005-R-CC.dcm"
    changed.write_bytes(changed.read_bytes()[:-200_000] + bytes(200_000))
    broken = old.contents.shards[20].features
    damage(old.root / broken.path)
    checked = mgscale("doctor", old.root)
    assert (checked.status, checked.out.count("is missing or damaged")) == (1, 1)
    assert broken.path in checked.out

    assert "Images to embed: 6." in mgscale("ingest", data, "--store", old.root, "--preset", "fast").err
    new, expected = open_store(old.root), by_image(open_store(finished_run / "store"))
    found = by_image(new)
    assert found.pop(changed.name) != expected.pop(changed.name)
    assert found.keys() == expected.keys()
    for name, (features, labels) in found.items():
        np.testing.assert_allclose(*(np.frombuffer(f, np.float16) for f in (features, expected[name][0])), atol=2e-3)
        assert labels == expected[name][1]
    assert len(set(old.contents.shards) - set(new.contents.shards)) == 3
    assert mgscale("doctor", old.root).status == 0


@pytest.mark.slow
def test_a_run_on_grown_data_keeps_its_split_and_its_earlier_model(private_ray, tmp_path):
    """Also with `similar` edges, whose models need the store as it was."""
    data, run = tmp_path / "data", tmp_path / "run"
    write_collection(data / "manifest.csv", patients=16, spacing_mm=0.75)
    everything, image = (data / "manifest.csv").read_text(), data / "synthetic-000-L-CC.dcm"
    short = SAMPLED | {"epochs": 1, "steps_per_epoch": 4}
    settings = api.Settings(preset="fast", graph={"edges": ["grid", "similar"]}, train=short)
    edit(data, without("synthetic-001", "synthetic-004", "synthetic-007"))
    api.run(data, run, settings)
    first = {name: (run / name).read_bytes() for name in ("model/network.safetensors", "metrics.json", "split.csv")}
    (before,) = api.predict(run, image, tmp_path / "before", store=run / "store")

    edit(data, lambda _: everything)
    api.run(data, run, settings)
    assert {name: (run / "earlier" / "1" / name).read_bytes() for name in first} == first
    assert (run / "model/network.safetensors").read_bytes() != first["model/network.safetensors"]
    old, new = read_rows(run / "earlier" / "1" / "split.csv"), read_rows(run / "split.csv")
    assert (len(old), len(new)) == (13, 16)
    assert all(row in new for row in old)
    (after,) = api.predict(run / "earlier" / "1", image, tmp_path / "after")
    np.testing.assert_array_equal(after.probabilities, before.probabilities)
    assert [check.ok for check in api.verify(run)] == [True] * 3


@pytest.mark.slow
def test_a_store_built_in_steps_trains_as_a_fresh_one(private_ray, tmp_path):
    data, settings = tmp_path / "data", api.Settings(preset="fast", train={"epochs": 3})
    write_collection(data / "manifest.csv", patients=50, spacing_mm=0.75)  # enough for two in a shard
    rows = read_rows(data / "manifest.csv")
    stated = [row | {"split": {0: "val", 1: "test"}.get(int(row["patient"][-3:]) % 7, "train")} for row in rows]
    write_csv(data / "manifest.csv", list(rows[0]), [list(row.values()) for row in stated])
    everything = (data / "manifest.csv").read_text()
    edit(data, without("synthetic-002", "synthetic-017-R-CC", "synthetic-023", "synthetic-04"))
    api.ingest(data, tmp_path / "grown", settings)
    edit(data, lambda _: everything)
    stores = [api.ingest(data, tmp_path / name, settings) for name in ("grown", "fresh")]
    assert list(stores[0].patient_ids) != list(stores[1].patient_ids)
    assert stores[0].identity == stores[1].identity
    models = [api.train(store.root, store.root.with_suffix(".run"), settings) for store in stores]
    own, fresh = (safetensors.numpy.load_file(model / "network.safetensors") for model in models)
    for name, value in fresh.items():
        np.testing.assert_allclose(own[name], value, atol=1e-4, err_msg=name)
