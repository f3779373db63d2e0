"""Bad input, and output folders that are in use."""

import shutil

import cv2
import numpy as np
import pytest
from commands import files_of, mgscale, read_rows
from pydicom import dcmread


@pytest.fixture
def source(all_planted):
    return all_planted[2].source


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_unusable_input_is_refused_before_anything_is_written(finished_run, source, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.dcm").write_text("not an image")
    cv2.imwrite(str(tmp_path / "plain.png"), dcmread(source).pixel_array)
    for model, data, message in [
        (finished_run, tmp_path / "absent.dcm", "does not exist"),
        (finished_run, tmp_path / "empty", "holds no manifest.csv"),
        (finished_run, tmp_path / "text.dcm", "No image is usable"),
        (finished_run, tmp_path / "plain.png", "--spacing"),
        (tmp_path / "empty", source, "is not a model"),
    ]:
        outcome = mgscale("predict", model, data, "--out", tmp_path / "out")
        assert outcome.status == 2
        assert message in outcome.err
        assert not (tmp_path / "out").exists()


def test_good_images_keep_their_results_when_others_fail(finished_run, source, tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    data.mkdir()
    cv2.imwrite(str(data / "good.png"), dcmread(source).pixel_array)
    cv2.imwrite(str(data / "blank.png"), np.zeros((900, 650), np.uint8))
    (data / "cut.dcm").write_bytes(source.read_bytes()[:50_000])
    outcome = mgscale("predict", finished_run, data, "--out", out, "--spacing", 0.2)
    assert outcome.status == 2
    assert "2 of 3 images failed" in outcome.err
    assert [row["image"] for row in read_rows(out / "images.csv")] == [str(data / "good.png")]
    assert [row["reason"] for row in read_rows(out / "skipped.csv")] == ["it is blank", "it is truncated"]
    assert "1 image skipped: it is blank." in (out / "report.html").read_text()
    assert not (out / "dicom").exists()


def test_a_lone_image_that_fails_to_decode_is_an_error(finished_run, source, tmp_path):
    (tmp_path / "cut.dcm").write_bytes(source.read_bytes()[:50_000])
    outcome = mgscale("predict", finished_run, tmp_path / "cut.dcm", "--out", tmp_path / "out")
    assert outcome.status == 2
    assert "No image is usable: it is truncated" in outcome.err


def test_a_folder_is_reused_only_for_the_same_work(finished_run, all_planted, source, tmp_path):
    out = tmp_path / "out"
    assert mgscale("predict", finished_run, source, "--out", out).status == 0
    first = contents(out)
    other = mgscale("predict", finished_run, all_planted[0].source, "--out", out)
    assert other.status == 2
    assert "Name a new folder" in other.err
    assert contents(out) == first
    written = files_of(out)
    assert "already holds these results" in mgscale("predict", finished_run, source, "--out", out).err
    assert files_of(out) == written
    next(out.glob("overlays/*")).unlink()
    assert mgscale("predict", finished_run, source, "--out", out).status == 0
    assert contents(out).keys() == first.keys()
    assert contents(out)[out / "findings.csv"] == first[out / "findings.csv"]


def test_a_users_own_folder_or_file_is_left_alone(finished_run, source, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    for out in (tmp_path, tmp_path / "report.html", finished_run):
        assert mgscale("predict", finished_run, source, "--out", out).status == 2
    assert contents(tmp_path) == {tmp_path / "report.html": b"mine"}


def test_results_inside_the_input_folder_are_not_read_as_mammograms(finished_run, source, tmp_path):
    shutil.copy(source, tmp_path)
    for _ in range(2):
        assert mgscale("predict", finished_run, tmp_path, "--out", tmp_path / "out").status == 0
    assert len(read_rows(tmp_path / "out" / "images.csv")) == 1
