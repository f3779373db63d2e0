"""URLs, on fsspec's filesystem in memory. tests/faults/ has a real S3 server."""

import uuid
from dataclasses import replace
from pathlib import Path

import pytest
from commands import mgscale, read_rows

from mgscale import api, lease
from mgscale.datasets.discover import load_catalog
from mgscale.datasets.synthetic import write_collection
from mgscale.errors import InputError, StorageError
from mgscale.files import checksum_path, copy, remove, write_text
from mgscale.folders import claim
from mgscale.locations import files_under, follow, locate, refer


@pytest.fixture
def url():
    folder = locate(f"memory://{uuid.uuid4().hex}")
    yield folder
    remove(folder)


@pytest.fixture
def quick_lease(monkeypatch):
    monkeypatch.setattr(lease, "RENEW_S", 0.02)
    monkeypatch.setattr(lease, "LAPSE_S", 0.5)


@pytest.mark.parametrize(
    "text",
    [
        "s3://id:hunter2@bucket/a",
        "s3://id:hun/ter2@bucket/a",
        "https://me:hunter2@host/a",
        "https://host/a?sig=hunter2",
    ],
)
def test_a_url_with_credentials_is_refused_and_not_shown(text):
    outcome = mgscale("inspect", text)
    assert outcome.status == 2
    assert "password or a query" in outcome.err
    assert "ter2" not in outcome.err


@pytest.mark.parametrize(("text", "fault"), [("s3:/a/b", "two slashes"), ("s3://", "no bucket"), ("zz://a", "zz://")])
def test_a_bad_url_is_refused(text, fault):
    with pytest.raises(InputError, match=fault):
        locate(text)


def test_a_local_location_is_a_plain_path():
    assert [locate(text) for text in ("a/b", "file:///a%20b")] == [Path("a/b"), Path("/a b")]


@pytest.mark.parametrize(
    ("folder", "target", "reference"),
    [
        ("s3://b/runs/1/", "s3://b/a store", "../../a store"),
        ("s3://b/run", "s3://other/store", "s3://other/store"),
        ("s3://b/run", "/disk/store", "/disk/store"),
        ("/disk/run", "s3://b/store", "s3://b/store"),
        ("/disk/run", "/disk/run/store", "store"),
    ],
)
def test_references_are_relative_within_one_disk_or_bucket(folder, target, reference):
    assert refer(locate(folder), target) == reference
    assert follow(locate(folder), reference) == target


def test_data_at_a_url_read_as_on_disk(url, tmp_path):
    write_collection(tmp_path / "manifest.csv", patients=2, spacing_mm=0.75)
    copy(tmp_path, url)
    for name in (".hidden/a.dcm", "out/mgscale.json", "out/overlay.png"):
        write_text(tmp_path / name, "")
        write_text(url / name, "")

    def read(folder):
        return [replace(image, name=Path(image.name).name, path="") for image in load_catalog(str(folder))]

    assert read(url) == read(tmp_path)
    assert checksum_path(url) == checksum_path(tmp_path)
    remove(url / "manifest.csv")
    remove(tmp_path / "manifest.csv")
    assert len(read(url)) == 4
    assert read(url) == read(tmp_path)


def test_a_run_at_a_url_is_checked_and_predicts_into_one(url, finished_run, collection, tmp_path):
    image = next(collection.parent.glob("*.dcm"))
    copy(finished_run, url / "run")
    copy(image, url / image.name)
    assert mgscale("doctor", url / "run").status == 0
    assert mgscale("predict", url / "run", url / image.name, "--out", url / "out").status == 0
    api.predict(finished_run, image, tmp_path)
    assert files_under(url / "out") == [name for name in files_under(tmp_path) if name != ".lock"]
    assert [row["score"] for row in read_rows(url / "out" / "findings.csv")] == [
        row["score"] for row in read_rows(tmp_path / "findings.csv")
    ]


def test_a_lease_holds_while_it_is_renewed_and_lapses_when_it_is_not(url, quick_lease):
    with claim(url, "store"), pytest.raises(InputError, match="Another mgscale command"), claim(url, "store"):
        pass
    write_text(url / ".lock", "of a killed writer")
    with claim(url, "store"):
        pass
    assert files_under(url) == ["mgscale.json"]


def test_a_writer_who_lost_the_lease_cannot_commit(url):
    with claim(url, "store"):
        write_text(url / ".lock", "of a later writer")
        with pytest.raises(StorageError, match="took over"):
            lease.commit_file(url / "store.json", b"late")
    assert files_under(url) == [".lock", "mgscale.json"]
