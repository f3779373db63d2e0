"""The pages in headless Chromium."""

import base64
import json
from io import BytesIO

import numpy as np
import PIL.Image
import pytest

from mgscale.report.evaluation import write_evaluation
from mgscale.report.gallery import Gallery
from mgscale.report.predictions import write_predictions

GREY = np.full((960, 640), 150, np.uint8)


def pixels(page):
    return page.locator("#views canvas").first.evaluate("(canvas) => canvas.toDataURL()")


def colour_at(page, x_mm, y_mm):
    """On the first view, unzoomed: a picture of 128 x 192 mm, fitted to its canvas."""
    canvas = PIL.Image.open(BytesIO(base64.b64decode(pixels(page).split(",")[1])))
    place = np.divide(canvas.size, 2) + np.array([x_mm - 64, y_mm - 96]) * np.divide(canvas.size, [128, 192]).min()
    return list(canvas.getpixel(tuple(place.astype(int).tolist())))[:3]


def listed(page):
    return [int(text.split()[1]) for text in page.locator("#case-list button").all_inner_texts()]


@pytest.fixture(scope="module")
def known(made_up):
    """Four cases, and a gallery of them."""
    results = [
        made_up.result(1, hit=0.9, mirrored=True, p=0.3),
        made_up.result(1, "MLO", hit=0.6, p=0.3),
        made_up.result(2, false=[0.8], p=0.1),
        made_up.result(3, hit=0.95, false=[0.3], p=0.9),
        made_up.result(4, false=[0.99], annotated=False, lesions=(), p=0.6),
    ]
    galleries = [Gallery([result.image for result in results], made_up.grid, first) for first in (False, True)]
    for gallery in galleries:
        gallery.add([(result, GREY) for result in results])
    return results, *galleries


@pytest.fixture(scope="module")
def known_page(known, card, tmp_path_factory):
    folder, (results, _, gallery) = tmp_path_factory.mktemp("page"), known
    write_predictions(folder, card, [result.image for result in results], gallery)
    return folder / "report.html"


def test_a_runs_report_states_its_figures_and_every_slider_redraws(visit, finished_run):
    page, metrics = visit(finished_run / "report.html"), json.loads((finished_run / "metrics.json").read_text())
    assert page.locator(".headline b").first.inner_text() == f"{metrics['froc']['sensitivity']['1']['value']:.2f}"
    assert page.locator(".plots img").evaluate_all("(all) => all.map((img) => img.naturalWidth > 0)") == [True] * 6
    assert page.locator("#views canvas").count() == 2
    assert page.locator("#marks .finding").count() < 10  # it does not open on a clutter of scores near zero
    for slider, values in {"#opacity": ("0", "1"), "#threshold": ("1", "0"), "#zoom": ("1", "4")}.items():
        seen = set()
        for value in values:
            page.fill(slider, value)
            seen.add(pixels(page))
        assert len(seen) == 2


def test_nothing_overflows_a_phone(visit, finished_run):
    page = visit(finished_run / "report.html")
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    first, second = (canvas.bounding_box() for canvas in page.locator("#views canvas").all())
    assert first["y"] == second["y"]
    assert second["x"] + second["width"] <= 360


def test_filters_follow_the_threshold(visit, known_page):
    page = visit(known_page)
    assert listed(page) == [3, 4, 1, 2]  # most suspect first
    for threshold, misses, false_marks in [("0.2", [2], [3, 2]), ("0.7", [1, 2], [2]), ("0.97", [3, 1, 2], [])]:
        page.fill("#threshold", threshold)
        page.click("[data-filter=misses]")
        assert listed(page) == misses
        page.click("[data-filter=falseMarks]")
        assert listed(page) == false_marks


def test_heat_and_boxes_lie_on_the_lesion_of_a_mirrored_breast(visit, known_page):
    page = visit(known_page)
    page.get_by_role("button", name="Case 1").click()
    page.wait_for_function("viewers.every((viewer) => viewer.pen)")
    red, green, _ = colour_at(page, 32, 45)
    assert red - green > 40
    assert colour_at(page, 128 - 32, 45) == [150] * 3
    assert any(colour_at(page, 32, y) == [255, 214, 10] for y in np.arange(57, 58.4, 0.2))  # the box's lower edge
    page.fill("#opacity", "0")
    assert colour_at(page, 32, 45) == [150] * 3


def test_stepping_zooming_and_dragging(visit, known_page):
    page = visit(known_page)
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#case-title") == "Case 4 · left breast"
    page.click("#previous")
    page.wait_for_function("viewers.every((viewer) => viewer.pen)")
    page.locator("#marks button").first.click()
    assert page.input_value("#zoom") == "3"
    before = pixels(page)
    page.locator("#views canvas").hover()
    page.mouse.down()
    page.mouse.move(700, 100)
    page.mouse.up()
    assert pixels(page) != before


def test_a_tile_split_is_labelled_and_judges_no_finding(visit, known, card, tmp_path):
    results, gallery, _ = known
    write_evaluation(tmp_path, card, results, [], gallery, {"split": "test", "protocol": "tile"})
    page = visit(tmp_path / "report.html")
    for heading in [*page.locator("h1, h2:not(#left-out), .headline span").all_inner_texts(), page.title()]:
        assert "transductive" in heading.lower()
    assert not any(word in page.inner_text("#browser").lower() for word in ("miss", "false mark", "hit"))
    assert all("Transductive" in figure.read_text() for figure in (tmp_path / "figures").glob("*.svg"))
    assert not (tmp_path / "figures" / "froc.svg").exists()


def test_a_users_text_stays_text(visit, made_up, card, tmp_path):
    markup = "<img src=x onerror=alert(1)><script>"
    results = [made_up.result(n, view=markup, hit=0.9, scanner=markup) for n in range(5)]
    gallery = Gallery([result.image for result in results], made_up.grid)
    gallery.add([(result, GREY) for result in results])
    skipped = made_up.result(9, problem=markup).image
    write_evaluation(tmp_path, card, results, [skipped], gallery, {"split": "test", "skipped_elsewhere": {markup: 2}})
    page = visit(tmp_path / "report.html")
    assert page.locator("img[src=x]").count() == 0
    assert page.locator("th", has_text=markup).count() == 2
    assert page.locator("li", has_text=markup).count() == 2
    assert markup in page.inner_text("#marks")
