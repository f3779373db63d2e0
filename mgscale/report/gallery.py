"""The cases that a page shows. However many images pass through, it holds a bounded number of bytes."""

import base64
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import cv2
import numpy as np

from mgscale.datasets.catalog import Image, malignancy, usable
from mgscale.evaluate.findings import Scored, by_breast
from mgscale.evaluate.froc import match
from mgscale.evaluate.privacy import shareable_names
from mgscale.files import stable_hash, write_csv
from mgscale.geometry import Box, Grid, resize
from mgscale.graphstore.store import Store
from mgscale.locations import Location
from mgscale.predict.overlay import HEAT_RGB, heat_cells
from mgscale.report.lettering import without_lettering

MOST_IMAGES = 400
MOST_BYTES = 23_000_000  # of cases as JSON, which leaves room for the rest of a 25 MB page
_MARK_BYTES = 5000  # allowed for a view's heat map, findings and lesions
_JPEG_QUALITY = 80
_PIXELS_A_BYTE = 12  # what a mammogram gives at best at that quality
_LONGEST_SIDE_PX = 2400


class Gallery:
    """A case is one breast. If not all fit, a random sample is kept or, with `suspect_first`, the most suspect."""

    def __init__(self, images: Sequence[Image], grid: Grid, suspect_first: bool = False) -> None:
        self.images, self.grid, self.suspect_first = usable(images), grid, suspect_first
        self._numbers = {breast: n for n, breast in enumerate(dict.fromkeys(i.breast for i in self.images), 1)}
        self._jpeg_bytes = (MOST_BYTES // min(max(len(self.images), 1), MOST_IMAGES) - _MARK_BYTES) * 3 // 4
        self._rank: dict[int, tuple[float, int]] = {}
        self._kept: list[Scored] = []
        self._pictures: dict[str, str] = {}

    def choose(self, results: Iterable[Scored]) -> list[Scored]:
        """Those of the breasts that have the best claim to a place, best first."""
        breasts: dict[int, list[Scored]] = {}
        for result in results:
            breasts.setdefault(self._numbers[result.image.breast], []).append(result)
        for n in breasts.keys() - self._rank.keys():
            self._rank[n] = -_suspicion(breasts[n]) if self.suspect_first else stable_hash(n), n
        chosen: list[Scored] = []
        for number in sorted(breasts, key=self._rank.__getitem__):
            if chosen and len(chosen) + len(breasts[number]) > MOST_IMAGES:
                break
            chosen += sorted(breasts[number], key=lambda result: result.image.view)
        return chosen[:MOST_IMAGES]

    def add(self, read: Sequence[tuple[Scored, np.ndarray]]) -> None:
        """Offer the results of whole breasts, each with the picture that the model saw."""
        kept = self.choose([*self._kept, *(result for result, _ in read)])
        paths = {result.image.path for result in kept}
        self._pictures |= {r.image.path: self._picture(r, breast) for r, breast in read if r.image.path in paths}
        self._kept, self._pictures = kept, {path: self._pictures[path] for path in paths}

    def cases(self, judged: bool = True) -> list[dict[str, Any]]:
        """What the browser draws. Unless `judged`, findings are not told apart as hits and false marks."""
        views, size = shareable_names(self.images, "view"), 0
        cases: list[dict[str, Any]] = []
        for breast, group in groupby(self._kept, lambda result: result.image.breast):
            own = list(group)
            case = {
                "number": self._numbers[breast],
                "side": own[0].image.side,
                "p": by_breast(own)[breast],
                "malignant": malignancy([result.image for result in own]),
                "views": [self._view(result, judged) | {"name": views.get(result.image.view, "")} for result in own],
            }
            # Only images with hundreds of lesions each overrun their share.
            if size + (length := len(json.dumps(case))) <= MOST_BYTES:
                size += length
                cases.append(case)
        return cases if self.suspect_first else sorted(cases, key=lambda case: case["number"])

    def write_key(self, path: Location) -> None:
        """The table that tells who each case is. It stays with the data."""
        rows = ([self._numbers[i.breast], i.name, i.patient, i.study, i.side, i.view] for i in self.images)
        write_csv(path, ["case", "image", "patient", "study", "side", "view"], rows)

    def _picture(self, result: Scored, breast: np.ndarray) -> str:
        frame = result.tiles.frame
        picture = without_lettering(breast[: frame.height, : frame.width], self.grid.spacing_mm)
        scale = min(1, _LONGEST_SIDE_PX / max(picture.shape), (self._jpeg_bytes * _PIXELS_A_BYTE / picture.size) ** 0.5)
        options = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
        while True:
            small = resize(picture, *(max(round(side * scale), 1) for side in (frame.width, frame.height)))
            jpeg = cv2.imencode(".jpg", cv2.flip(small, 1) if frame.mirrored else small, options)[1].tobytes()
            if len(jpeg) <= self._jpeg_bytes:
                return data_url("image/jpeg", jpeg)
            scale *= 0.97 * (self._jpeg_bytes / len(jpeg)) ** 0.5

    def _view(self, result: Scored, judged: bool) -> dict[str, Any]:
        """Places are in mm from the picture's top left. It faces the way that the source does."""
        image, frame, grid = result.image, result.tiles.frame, self.grid
        as_shown = replace(frame, mirrored=False)

        def place(box: Box) -> list[float]:
            return (as_shown.to_working(box)[0] * grid.spacing_mm).round(1).tolist()

        cells = heat_cells(result, grid)
        heat = np.dstack([np.full((*cells.shape, 3), HEAT_RGB[::-1], np.uint8), cells])
        heat_png = cv2.imencode(".png", cv2.flip(heat, 1) if frame.mirrored else heat)[1].tobytes()
        hits = match(result.findings, image) if judged else [None] * len(result.findings)
        return {
            "picture": self._pictures[image.path],
            "size": place(frame.crop)[2:],
            "heat": data_url("image/png", heat_png),
            "heatBox": place(frame.to_source(np.array([0, 0, *cells.shape[::-1]]) * grid.tile_px)[0]),
            "annotated": image.annotated,
            "judged": judged and image.fully_located,
            "findings": [
                {"box": place(f.box), "kind": f.kind, "score": f.score, "p": f.p_malignant, "hit": hit}
                for f, hit in zip(result.findings, hits, strict=True)
            ],
            "lesions": [
                {"box": x.box and place(x.box), "kind": x.kind, "pathology": x.pathology} for x in image.lesions
            ],
        }


def stored_gallery(store: Store, results: Sequence[Scored]) -> Gallery:
    """Only the pictures that will be shown are read."""
    gallery = Gallery([result.image for result in results], store.contents.grid)
    shown = {result.image.path: result for result in gallery.choose(results)}
    for entry, _, breast in store.breasts(lambda image: image.path in shown):
        gallery.add([(shown[entry.image.path], breast)])
    return gallery


def data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _suspicion(views: Sequence[Scored]) -> float:
    (p_malignant,) = by_breast(views).values()
    return max(float(view.lesion_score.max()) for view in views) if p_malignant is None else p_malignant
