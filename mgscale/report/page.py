"""Filling in the report's template."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mgscale.classes import CLASSES
from mgscale.evaluate.headline import headline, spell
from mgscale.evaluate.metrics import Evaluation
from mgscale.files import write_text
from mgscale.models.saved import Card
from mgscale.report.figures import draw_figures, to_svg


def write_report(path: Path, card: Card, metrics: dict[str, Any], evaluation: Evaluation) -> None:
    environment = Environment(loader=PackageLoader("mgscale.report"), autoescape=True, undefined=StrictUndefined)
    environment.filters["figure"] = spell
    figures = {
        title: base64.b64encode(to_svg(f).encode()).decode() for title, f in draw_figures(card, evaluation).items()
    }
    template = environment.get_template("report.html")
    write_text(
        path,
        template.render(card=card, metrics=metrics, headline=headline(metrics), figures=figures, classes=CLASSES),
    )
