"""The page that `predict` writes. It has no plots, so it loads no plotting library."""

from collections.abc import Sequence

from mgscale.datasets.catalog import Image, usable
from mgscale.evaluate.froc import HEADLINE_KEY
from mgscale.evaluate.privacy import skip_causes
from mgscale.locations import Location
from mgscale.models.saved import Card
from mgscale.report.gallery import Gallery
from mgscale.report.page import write_browsable


def write_predictions(folder: Location, card: Card, images: Sequence[Image], gallery: Gallery) -> None:
    """`images` are all of the input, with those that were skipped marked."""
    threshold = card.calibration.finding_thresholds.get(HEADLINE_KEY) if card.calibration else None
    read, skipped = len(usable(images)), skip_causes(images)
    write_browsable(folder, "predictions.html", gallery, threshold, card=card, read=read, skipped=skipped)
