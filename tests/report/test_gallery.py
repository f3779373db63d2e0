"""Which cases a page shows, and its size."""

import base64

import cv2
import numpy as np
from commands import read_rows
from pydicom import dcmread

from mgscale.datasets.catalog import Lesion
from mgscale.report import gallery as galleries
from mgscale.report.gallery import MOST_IMAGES, Gallery
from mgscale.report.predictions import write_predictions


def picture_of(view):
    return cv2.imdecode(np.frombuffer(base64.b64decode(view["picture"].split(",")[1]), np.uint8), 0)


def test_a_page_of_many_noisy_images_keeps_the_most_suspect_within_its_size(made_up, card, cases_in, tmp_path):
    rng = np.random.default_rng(0)
    noise, chances = rng.integers(40, 200, (960, 640), np.uint8), np.sort(rng.random(400))[::-1]
    chances[-3:] = 1  # these come last, and must displace others
    marks = rng.random(20).tolist()
    patients = [[made_up.result(n, v, false=marks, p=p) for v in ("CC", "MLO")] for n, p in enumerate(chances.tolist())]
    images = [result.image for own in patients for result in own]
    gallery = Gallery(images, made_up.grid, suspect_first=True)
    for own in patients:
        gallery.add([(result, noise) for result in own])
    write_predictions(tmp_path, card, images, gallery)

    assert 15e6 < (tmp_path / "report.html").stat().st_size < 23.1e6
    cases = cases_in(tmp_path / "report.html")
    assert [case["number"] for case in cases] == [398, 399, 400, *range(1, MOST_IMAGES // 2 - 2)]
    assert all(len(case["views"]) == 2 for case in cases)
    assert len(read_rows(tmp_path / "cases.csv")) == 800


def test_countless_lesions_cannot_overrun_the_size(made_up, monkeypatch):
    monkeypatch.setattr(galleries, "MOST_BYTES", 200_000)
    results = [made_up.result(n, lesions=(Lesion("calcification", "", made_up.lesion),) * 1000) for n in range(5)]
    gallery = Gallery([result.image for result in results], made_up.grid)
    gallery.add([(result, np.zeros((960, 640), np.uint8)) for result in results])
    assert 0 < len(gallery.cases()) < 5


def test_an_evaluations_sample_ignores_how_well_the_model_did(made_up):
    def sample(scores):
        results = [made_up.result(n, hit=score, p=score) for n, score in enumerate(scores)]
        return {result.image.name for result in Gallery([r.image for r in results], made_up.grid).choose(results)}

    rising = np.linspace(0, 1, 600).tolist()
    assert sample(rising) == sample(rising[::-1])
    assert len(sample(rising)) == MOST_IMAGES
    assert 100 < len(sample(rising) & {f"scan-{n}-CC.dcm" for n in range(300)}) < 300


def test_a_case_number_leads_back_to_the_file_that_is_shown(finished_run, collection, cases_in):

    key, cases = read_rows(finished_run / "cases.csv"), cases_in(finished_run / "report.html")
    held_out = {row["patient"] for row in read_rows(finished_run / "split.csv") if row["split"] == "test"}
    assert {row["patient"] for row in key} == held_out
    for case in cases:
        for view in case["views"]:
            (row,) = (row for row in key if row["case"] == str(case["number"]) and row["view"] == view["name"])
            source = dcmread(collection.parent / row["image"])
            stored = source.pixel_array.astype(np.float32)
            bright = -stored if source.PhotometricInterpretation == "MONOCHROME1" else stored
            # The middle of the picture is a piece of that file, the same way round.
            shown = picture_of(view).astype(np.float32)
            piece = shown[250:400, 100:250]
            texture = [image - cv2.blur(image, (15, 15)) for image in (bright, piece)]
            assert cv2.matchTemplate(*texture, cv2.TM_CCOEFF_NORMED).max() > 0.7
