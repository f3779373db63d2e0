"""Chromium, and results that are made up without a model, so that the right answer is known."""

import json
import re
import shutil

import numpy as np
import pytest

from mgscale.classes import NORMAL
from mgscale.datasets.catalog import Image, Lesion
from mgscale.evaluate.findings import Finding, Scored, Tiles
from mgscale.geometry import Frame, Grid
from mgscale.models.saved import load_model

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def chromium():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def visit(chromium):
    """Opens a page. The test fails if the page logs, throws, opens a dialog or asks for anything but itself."""
    page, faults = chromium.new_page(viewport={"width": 1366, "height": 768}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, faults.append)
    page.on("request", lambda r: r.is_navigation_request() or r.url.startswith("data:") or faults.append(r.url))

    def go(path):
        page.goto(path.as_uri())
        page.wait_for_function("viewers.every((viewer) => viewer.pen)")
        return page

    yield go
    page.close()
    assert faults == []


@pytest.fixture(scope="session")
def card(finished_run):
    return load_model(finished_run / "model").card


@pytest.fixture(scope="session")
def cases_in():
    def read(page):
        return json.loads(re.search(r'type="application/json">(.*?)</script>', page.read_text(), re.DOTALL)[1])["cases"]

    return read


class MadeUp:
    """Images of 640 x 960 pixels at 0.2 mm. Each has one mass, which is malignant for odd patients."""

    grid = Grid(0.2, 64)
    lesion = (96, 160, 224, 288)
    elsewhere = (400, 700, 500, 800)

    def result(self, patient, view="CC", hit=None, false=(), p=0.5, mirrored=False, **fields):
        """`hit` is the score of a finding on the mass, and `false` are those of findings elsewhere."""
        name = f"scan-{patient}-{view}.dcm"
        known = {"annotated": True, "lesions": (Lesion("mass", ["benign", "malignant"][patient % 2], self.lesion),)}
        image = Image(name, f"/data/{name}", f"person-{patient}", "", "L", view, 0.2, 0.2, 640, 960, **known | fields)
        frame, cells = Frame((0, 0, 640, 960), 640, 960, mirrored), np.argwhere(np.ones((15, 10)))
        boxes = frame.to_source(self.grid.boxes(cells))
        on_mass = (boxes[:, 0] == 128) & (boxes[:, 1] == 192)
        probabilities = np.where(on_mass[:, None], [0, 1, 0, 0, 0], [1, 0, 0, 0, 0]).astype(np.float32)
        marks = [(hit, self.lesion)] * (hit is not None) + [(score, self.elsewhere) for score in false]
        findings = [Finding(box, "mass_benign", score, p) for score, box in sorted(marks, reverse=True)]
        tiles = Tiles(image, frame, cells, np.where(on_mass, 2, NORMAL).astype(np.uint8), on_mass)
        return Scored(tiles, boxes, probabilities, findings, p)


@pytest.fixture(scope="session")
def made_up():
    return MadeUp()
