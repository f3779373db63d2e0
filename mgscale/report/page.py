"""Filling in the templates."""

import math
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mgscale import __version__
from mgscale.evaluate.headline import spell
from mgscale.files import write_text
from mgscale.locations import Location
from mgscale.predict.overlay import HEAT_OPACITY, LEAST_SCORE
from mgscale.report.gallery import Gallery, data_url
from mgscale.report.wording import CLASS_NAMES, describe

_LOWEST_START = 0.1  # a model with few false marks reaches its allowance only among scores near zero


def write_page(path: Location, template: str, **values: Any) -> None:
    """All values are escaped. `base.html` gives a template its style and its research notice."""
    environment = Environment(loader=PackageLoader("mgscale.report"), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"figure": spell, "counted": _counted, "svg_url": lambda svg: data_url("image/svg+xml", svg)}
    environment.filters["describe"] = describe
    write_text(path, environment.get_template(template).render(version=__version__, class_names=CLASS_NAMES, **values))


def write_browsable(
    folder: Location,
    template: str,
    gallery: Gallery,
    threshold: float | None,
    judged: bool = True,
    **values: Any,
) -> None:
    """A page with the case browser, and the table that maps its case numbers back."""
    cases = gallery.cases(judged)
    browser = {
        "cases": cases,
        "shown": sum(len(case["views"]) for case in cases),
        "threshold": LEAST_SCORE if threshold is None else max(math.floor(threshold * 1000) / 1000, _LOWEST_START),
        "opacity": HEAT_OPACITY,
    }
    gallery.write_key(folder / "cases.csv")
    write_page(folder / "report.html", template, browser=browser, **values)


def _counted(number: int, noun: str = "") -> str:
    return f"{number:,} {noun}{'s' if noun and number != 1 else ''}".strip()
