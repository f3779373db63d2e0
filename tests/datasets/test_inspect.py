"""`mgscale inspect`, and the checks that `run` makes before any long work."""

import json

import cv2
import pytest
from commands import mgscale

from mgscale import api
from mgscale.api import inspection

HEADER = "image,patient,split,lesion,pathology,x,y,width,height\n"


@pytest.fixture
def manifest(tmp_path, write, picture):
    """Its images are a good one, a copy of that under another header, one with a lesion in the air, and a blank."""
    write(tmp_path / "a.dcm", picture)
    write(tmp_path / "copy.dcm", picture, PatientName="Another^Header^Of^Another^Length")
    write(tmp_path / "air.dcm", ViewPosition="MLO")
    write(tmp_path / "blank.dcm", picture * 0)
    rows = "a.dcm,1,train,mass,benign,40,150,30,30\ncopy.dcm,2,test,none\nair.dcm,3,,mass,,230,320,9,9\nblank.dcm,4,,\n"
    (tmp_path / "manifest.csv").write_text(HEADER + rows)
    return tmp_path / "manifest.csv"


def test_counts_and_problems(manifest):
    summary = json.loads(mgscale("inspect", manifest, "--json").out)
    assert (summary["images"], summary["patients"], summary["lesions"]) == (3, 3, 2)
    assert summary["lesions_by_class"] == {"mass benign": 1, "mass unknown": 1}
    assert summary["images_by_view"] == {"CC": 2, "MLO": 1}
    assert summary["images_by_split"] == {"train": 1, "test": 1, "not stated": 1}
    assert summary["skipped"] == {"it is blank": 1}
    problems = {problem["file"]: problem["message"] for problem in summary["problems"]}
    assert list(problems) == ["blank.dcm", "air.dcm", "copy.dcm"]
    assert "wholly in background" in problems["air.dcm"]
    assert "a.dcm and copy.dcm have identical pixels" in problems["copy.dcm"]
    assert "  it is blank (1)\n    blank.dcm\n" in mgscale("inspect", manifest).out


def test_run_refuses_identical_pixels_across_a_split_before_it_writes(manifest, tmp_path):
    outcome = mgscale("run", manifest, "--out", tmp_path / "run")
    assert (outcome.status, "identical pixels" in outcome.err, (tmp_path / "run").exists()) == (2, True, False)


def test_the_preview_shows_lesions_and_spares_the_data(manifest, tmp_path):
    assert mgscale("inspect", manifest, "--preview", tmp_path / "sheet.png").status == 0
    panels = cv2.imread(str(tmp_path / "sheet.png")).reshape(280, 3, 220, 3)
    yellow, red = ((panels == bgr).all(axis=3).any(axis=(0, 2)).tolist() for bgr in [(0, 230, 255), (60, 60, 255)])
    assert (yellow, red) == ([True, False, False], [False, False, True])
    for option, name in [("--preview", "a.dcm"), ("--manifest", "manifest.csv"), ("--manifest", "new.xlsx")]:
        assert mgscale("inspect", manifest, option, tmp_path / name).status == 2
    assert mgscale("inspect", tmp_path / "sheet.png", "--spacing", 0.5, "--preview", tmp_path / "sheet.png").status == 2


def test_a_large_collection_is_sampled_unless_all_are_asked_for(manifest, monkeypatch):
    monkeypatch.setattr(inspection, "MOST_DECODED", 3)
    monkeypatch.setattr(inspection, "SAMPLE", 1)
    assert [problem["file"] for problem in api.inspect(manifest).problems] == ["copy.dcm"]
    assert len(api.inspect(manifest, decode_all=True).problems) == 3


@pytest.mark.parametrize(("name", "lesions", "lost"), [("cbis-mass", 1318, []), ("mini-mias", 64, ["mdb212.png"])])
def test_the_breast_mask_keeps_real_lesions(real_data, name, lesions, lost):
    catalog = [image for image in api.inspect(real_data / name).catalog if not image.problem]
    assert sum(len(image.lesions) for image in catalog) == lesions
    assert [i.name.split("/")[-1] for i in catalog if any(lesion.in_background for lesion in i.lesions)] == lost
