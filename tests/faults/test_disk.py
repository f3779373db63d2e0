"""A disk that fills up, a shard that rots, and two commands that write to one store."""

import json
import shutil
import subprocess

import pytest
from commands import damage, files_of, mgscale, read_rows
from disturbing import Command, assert_same

from mgscale.graphstore.store import open_store

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture
def tiny_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=80m", "tmpfs", tmp_path], check=False).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)


def test_a_full_disk_gives_a_clear_error_and_loses_no_shard(small_job, undisturbed, tiny_disk):
    run = tiny_disk / "run"

    def receipts():
        return [json.loads(path.read_bytes()) for path in (run / "store" / "receipts").rglob("[!.]*.json")]

    def attempt(fill=False):
        with Command(*small_job, "--out", run) as command:
            if fill:
                command.wait_until(receipts)
                with pytest.raises(OSError, match="No space"):
                    (tiny_disk / "ballast").write_bytes(bytes(80 << 20))
            status = command.finish()
        assert ("No space is left" in command.err) == (status == 1), command.err
        return status

    assert attempt(fill=True) == 1
    finished = {receipt["shard"]["features"]["path"] for receipt in receipts()}
    assert finished
    (tiny_disk / "ballast").unlink()
    assert attempt() == 1  # there is room for the store, and not for the model as well
    assert finished <= {shard.features.path for shard in open_store(run / "store").contents.shards}
    subprocess.run(["mount", "-o", "remount,size=200m", tiny_disk], check=True)
    assert attempt() == 0
    assert_same(run, undisturbed)
    assert not list(run.rglob(".partial-*"))


def test_a_damaged_shard_stops_training_and_is_repaired_alone(small_job, undisturbed, tmp_path):
    run = shutil.copytree(undisturbed, tmp_path / "run")
    before, model = open_store(run / "store").contents, files_of(run / "model")
    # A shard has one patient here, and training reads none of a test patient's.
    broken = [row["split"] for row in read_rows(run / "split.csv")].index("train")
    damage(run / "store" / before.shards[broken].features.path)
    with Command("train", run / "store", "--out", tmp_path / "other", *small_job[2:]) as command:
        assert command.finish() == 1
    assert f"{before.shards[broken].features.path} is missing or damaged" in command.err

    with Command(*small_job, "--out", run) as command:
        assert command.finish() == 0
    after = open_store(run / "store").contents
    assert [n for n, shard in enumerate(after.shards) if shard != before.shards[n]] == [broken]
    assert (after.graphs, files_of(run / "model")) == (before.graphs, model)
    assert_same(run, undisturbed)


def test_of_two_writers_one_is_refused(small_job, undisturbed, tmp_path):
    ingest = "ingest", *small_job[1:], "--store", tmp_path
    with Command(*ingest) as one, Command(*ingest) as other:
        assert sorted([one.finish(), other.finish()]) == [0, 2]
    assert "Another mgscale command is writing" in one.err + other.err
    assert mgscale("doctor", tmp_path).status == 0
    assert open_store(tmp_path).identity == open_store(undisturbed / "store").identity
