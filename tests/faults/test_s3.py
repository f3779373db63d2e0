"""Data, stores and runs on a real S3 server, which goes away, and whose writers die or stand still."""

import json
import signal
import sys
import time
from dataclasses import replace

import networkx as nx
import pytest
from commands import read_rows
from disturbing import assert_same
from s3_server import KEY_ID, MGSCALE, SECRET, finish, serve

from mgscale.datasets.discover import load_catalog
from mgscale.datasets.manifest import write_manifest
from mgscale.datasets.synthetic import write_collection
from mgscale.graphstore.store import open_store

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

SMALL_MASSES = """
extractor.backbones = [{name = "resnet18.tv_in1k", px = 64, stages = [2, 3]}]
search = {inner_folds = 3, features = ["fea88"], widths = [6], draws = 1, shallow_widths = [40], spiking_widths = [20]}
"""
WRITER = """
import sys
from mgscale import errors, folders, lease, locations
folder = locations.locate("s3://bucket/contended")
try:
    with folders.claim(folder, "store"):
        print("held", flush=True)
        sys.stdin.readline()
        lease.commit_file(folder / "store.json", sys.argv[1].encode())
except errors.MgscaleError as error:
    sys.exit(str(error))
"""


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="module")
def job(s3, small_job):
    s3.copy(small_job[1].parent, "s3://bucket/my data")
    return ["run", "s3://bucket/my data", *small_job[2:]]


def test_a_run_outlives_a_kill_a_second_writer_and_20_seconds_without_s3(s3, job, undisturbed, tmp_path):
    run, scratch = [*job, "--out", "s3://bucket/run"], tmp_path / "scratch"
    with s3.start(*MGSCALE, *run) as killed:
        s3.wait_for("bucket/run/store/receipts/ingest/*/*.json", killed)
        killed.kill()

    with s3.start(*MGSCALE, *run) as repeated:
        s3.wait_for("bucket/run/store/store.json", repeated)
        assert "Another mgscale command is writing" in s3.mgscale(*run, status=2)
        with s3.away():
            time.sleep(20)
        assert "The store has the features of the other" in finish(repeated)
    assert not s3.others()

    scratch.mkdir()
    assert "not trained again" in s3.mgscale(*run, TMPDIR=str(scratch))
    assert [path.name for path in scratch.rglob("*") if path.is_file()] == []
    s3.copy("s3://bucket/run", tmp_path / "run")
    assert_same(tmp_path / "run", undisturbed)
    for file in filter(lambda path: path.is_file(), (tmp_path / "run").rglob("*")):
        assert SECRET.encode() not in file.read_bytes()
        assert KEY_ID.encode() not in file.read_bytes()


def test_an_outage_in_ingest_skips_no_image_and_a_lost_chunk_is_repaired(s3, job):
    ingest = "ingest", *job[1:], "--store", "s3://bucket/store"
    with s3.start(*MGSCALE, *ingest) as command:
        s3.wait_for("bucket/store/breasts/*", command)
        with s3.away():
            time.sleep(20)
        assert "of 30 images; 0 images skipped" in finish(command)

    chunk = s3.wait_for("bucket/store/features/*/c/0/0")[0]
    s3.python("import s3fs, sys; s3fs.S3FileSystem().rm_file(sys.argv[1])", chunk)
    assert f"{chunk.removesuffix('/c/0/0')} is missing or damaged" in s3.mgscale(
        "doctor", "s3://bucket/store", status=1
    )
    assert "Images to embed: 2." in s3.mgscale(*ingest)
    assert "match their checksums" in s3.mgscale("doctor", "s3://bucket/store")


def test_the_other_commands_read_and_write_s3(s3, job, undisturbed, tmp_path):
    s3.copy(undisturbed, "s3://bucket/copied")
    out, image = "s3://bucket/outputs", f"{job[1]}/synthetic-000-L-CC.dcm"
    s3.mgscale("inspect", job[1], "--manifest", f"{out}/listed.csv", "--preview", f"{out}/preview.png")
    s3.mgscale("evaluate", "s3://bucket/copied", f"{out}/listed.csv", "--out", f"{out}/evaluated")
    s3.mgscale("predict", "s3://bucket/copied/model", image, "--out", f"{out}/predicted")
    s3.mgscale("export", "s3://bucket/copied/store", "--format", "graphml", "--out", f"{out}/graph.xml")
    s3.copy(out, tmp_path)
    assert read_rows(tmp_path / "listed.csv")[0]["image"] == "../my data/synthetic-000-L-CC.dcm"
    own, expected = (json.loads((f / "metrics.json").read_bytes()) for f in (tmp_path / "evaluated", undisturbed))
    assert own["images"] == expected["images"]
    assert len(list((tmp_path / "predicted" / "dicom").iterdir())) == 2
    assert len(nx.read_graphml(tmp_path / "graph.xml")) == open_store(undisturbed / "store").shard_starts[-1]


def test_masses_trains_and_scores_on_s3(s3, weights, tmp_path):
    manifest = tmp_path / "data" / "manifest.csv"
    write_collection(manifest, patients=30, spacing_mm=0.75)
    write_manifest(
        [replace(i, split="test" if i.patient[-3:] >= "025" else "train") for i in load_catalog(manifest)], manifest
    )
    (manifest.parent / "small.toml").write_text(SMALL_MASSES)
    data, run = "s3://bucket/masses", "s3://bucket/masses-run"
    s3.copy(manifest.parent, data)
    assert "4 masses of 2 held-out patients" in s3.mgscale(
        "masses", data, "--config", f"{data}/small.toml", "--out", run
    )
    assert "Masses scored: 24" in s3.mgscale("masses", data, "--model", run, "--out", tmp_path / "scored")
    s3.copy(run, tmp_path / "run")
    assert not list((tmp_path / "run").glob("work/**/*.*"))
    scored = {row["image"]: float(row["p_malignant"]) for row in read_rows(tmp_path / "scored" / "predictions.csv")}
    held_out = {row["image"]: float(row["p_malignant"]) for row in read_rows(tmp_path / "run" / "predictions.csv")}
    assert held_out == pytest.approx({name: scored[name] for name in held_out}, abs=0.01)


def test_a_writer_that_stood_still_cannot_undo_the_next_ones_commit(s3):
    with s3.start(sys.executable, "-c", WRITER, "stale") as sleeper:
        assert sleeper.stdout.readline() == "held\n"
        sleeper.send_signal(signal.SIGSTOP)
        try:
            s3.python(WRITER, "fresh")
        finally:
            sleeper.send_signal(signal.SIGCONT)
        assert "took over" in finish(sleeper, status=1)
    assert s3.python("import s3fs; print(s3fs.S3FileSystem().cat('bucket/contended/store.json'))") == "b'fresh'\n"


@pytest.mark.parametrize(
    ("url", "variables", "message"),
    [
        ("s3://bucket/x", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "S3 denies access"),
        ("s3://bucket/x", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "There are no credentials"),
        ("s3://no-bucket/x", {}, "does not exist. Create it"),
        ("s3://bucket/x", {"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}, "S3 has not served"),
    ],
)
def test_a_server_that_refuses_or_stays_away_gives_a_clear_error(s3, url, variables, message):
    assert message in s3.mgscale("inspect", url, status=1, **variables)
