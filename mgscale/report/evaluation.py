"""Everything that is written of an evaluation: its metrics, figures and report."""

from collections.abc import Sequence
from typing import Any

from mgscale.datasets.catalog import Image
from mgscale.evaluate.findings import Scored
from mgscale.evaluate.froc import HEADLINE_KEY
from mgscale.evaluate.headline import headline
from mgscale.evaluate.metrics import evaluate
from mgscale.files import write_json
from mgscale.locations import Location
from mgscale.models.saved import Card
from mgscale.report.figures import save_figures
from mgscale.report.gallery import Gallery
from mgscale.report.page import write_browsable
from mgscale.report.wording import caveat


def write_evaluation(
    folder: Location,
    card: Card,
    results: Sequence[Scored],
    skipped: Sequence[Image],
    gallery: Gallery,
    facts: dict[str, Any],
) -> dict[str, Any]:
    """Returns the metrics. `facts` are those of them that the results cannot tell, such as the split."""
    protocol = facts.get("protocol", "patient")
    evaluation = evaluate(results, skipped, card.classes, protocol, card.calibration)
    metrics = facts | evaluation.metrics
    write_json(folder / "metrics.json", metrics)
    write_browsable(
        folder,
        "report.html",
        gallery,
        threshold=metrics["froc"]["threshold"][HEADLINE_KEY],
        judged=protocol == "patient",
        card=card,
        metrics=metrics,
        headline=headline(metrics),
        caveat=caveat(metrics),
        plots=save_figures(folder / "figures", card, metrics, evaluation),
    )
    return metrics
