"""What may be passed on names no patient, and the local tables are safe to open."""

import base64
import csv
import re
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from commands import read_rows
from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread

from mgscale.datasets.catalog import Image
from mgscale.datasets.synthetic import draw_breast, to_dicom
from mgscale.evaluate.privacy import shareable_names, skip_causes
from mgscale.geometry import Grid
from mgscale.ingest.prepare import prepare
from mgscale.report.lettering import without_lettering

GRID = Grid(0.2, 64)


def unpacked(path):
    """A file's bytes, with whatever it embeds as base64 decoded in place."""
    return re.sub(rb"base64,([\w+/=]+)", lambda found: base64.b64decode(found[1]), path.read_bytes())


def breast_from(picture, folder):
    image = Image("a", str(folder / "a.png"), spacing_x=0.2, spacing_y=0.2)
    cv2.imwrite(image.path, picture)
    return prepare(image, GRID).pixels


def test_a_runs_report_model_and_figures_name_nobody(finished_run, collection):
    header = dcmread(min(collection.parent.glob("*.dcm")))
    uid_root = ".".join(header.StudyInstanceUID.split(".")[:6])
    secrets = [
        header.PatientName.given_name,
        "synthetic-0",
        uid_root,
        str(collection.parent),
        str(finished_run),
        ".dcm",
    ]
    shared = [finished_run / "report.html", finished_run / "metrics.json", *finished_run.glob("model/*")]
    for path in [*shared, *finished_run.glob("figures/*.svg"), finished_run / "figures/curves.csv"]:
        content = unpacked(path)
        assert [secret for secret in secrets if secret.encode() in content] == []
    # The name is no field of the catalog, so not even the store and the local tables hold it.
    assert not any(secrets[0].encode() in path.read_bytes() for path in finished_run.rglob("*") if path.is_file())


def test_predict_keeps_a_name_out_of_page_and_log_and_formulas_out_of_tables(finished_run, tmp_path):
    picture, _ = draw_breast(np.random.default_rng(0), (0.25, 0.25), "L")
    names = {"=1+1.dcm": "<script>", "<script>.dcm": "=1+1", "@cut.dcm": "+cmd"}
    for name, patient in names.items():
        dataset = to_dicom(picture, Image(name, "", patient, "", "L", "CANARY", 0.25, 0.25))
        dataset.PatientName = "Canary"  # without a caret, which makes highdicom warn and quote it
        dataset.save_as(tmp_path / name, enforce_file_format=True)
    (tmp_path / "@cut.dcm").write_bytes((tmp_path / "@cut.dcm").read_bytes()[:9000])
    command = [sys.executable, "-m", "mgscale", "predict", finished_run, *names, "--out", "out"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert "1 of 3 images failed" in done.stderr
    assert len(list(tmp_path.glob("out/dicom/*"))) == 4
    page = unpacked(tmp_path / "out/report.html").decode(errors="replace")
    assert "canary" not in (done.stdout + done.stderr + page).lower()
    assert "=1+1" not in page
    assert page.count("<script") == 2  # our own code and data
    for table in ("findings", "images", "breasts", "cases", "skipped"):
        rows = list(csv.reader((tmp_path / f"out/{table}.csv").read_text().splitlines()))
        assert len(rows) > 1
        assert not any(cell.startswith(("=", "+", "-", "@")) for row in rows for cell in row)
    assert [row["patient"] for row in read_rows(tmp_path / "out/images.csv")] == ["<script>", "'=1+1"]


def test_a_name_is_quoted_only_if_standard_or_common():
    def names(field, values):
        images = [Image(f"{n}.dcm", "", f"person-{n}", **{field: value}) for n, value in enumerate(values)]
        return shareable_names(images, field)

    assert names("view", ["CC", "JANE DOE", ""]) == {"CC": "CC", "JANE DOE": "other"}
    assert names("scanner", ["Acme X1"] * 5 + ["Jane Doe"] * 4) == {"Acme X1": "Acme X1", "Jane Doe": "other"}
    assert names("scanner", ["/srv/scans"] * 9 + ["1.2.840.99.1"] * 9) == {
        "/srv/scans": "other",
        "1.2.840.99.1": "other",
    }


@given(st.from_regex(r"[A-Z][a-zé]{3,8}[ _^+(]?[0-9]{1,4}", fullmatch=True))
def test_a_cause_of_skipping_names_no_patient_or_file(secret):
    image = Image(f"{secret}.dcm", f"/data/{secret}.dcm", secret)
    problems = [
        f"{secret} is odd",
        f"it repeats /elsewhere/{secret}.png",
        f"{image.name} is cut",
        "it is 1.2.840.7 (row 3)",
    ]
    causes = skip_causes([replace(image, problem=problem) for problem in problems])
    assert sum(causes.values()) == 4
    assert not re.search(r"\d|/", " ".join(causes))


@pytest.mark.parametrize("level", [0, 4095])
@pytest.mark.parametrize("upright", [True, False])
@pytest.mark.parametrize("side", "LR")
def test_text_over_the_breast_is_blanked(level, upright, side, tmp_path):
    picture, _ = draw_breast(np.random.default_rng(0), (0.2, 0.2), "L")
    ink = np.zeros((400, 400), np.uint8)
    cv2.putText(ink, "Doe, Jane 1961-04-07", (20, 200), cv2.FONT_HERSHEY_SIMPLEX, 0.9, 255, 2)
    marked = picture.copy()
    marked[250:650, :400][(ink if upright else ink.T) > 127] = level
    plain, written = (breast_from(p if side == "L" else p[:, ::-1], tmp_path) for p in (picture, marked))
    letters = written >= 250 if level else (written == 0) & (plain > 100)
    assert letters.sum() > 500
    bar = without_lettering(written, GRID.spacing_mm) != written
    assert cv2.dilate(bar.view(np.uint8), np.ones((9, 9), np.uint8))[letters].all()


def test_lesions_are_not_taken_for_text(tmp_path):
    kinds = [(kind, pathology) for kind in ("mass", "calcification") for pathology in ("benign", "malignant")]
    for seed in range(10):
        lesions = [(*kind, 30, 45 + 30 * index) for index, kind in enumerate(kinds)]
        breast = breast_from(draw_breast(np.random.default_rng(seed), (0.2, 0.2), "L", lesions)[0], tmp_path)
        assert np.array_equal(without_lettering(breast, GRID.spacing_mm), breast)
