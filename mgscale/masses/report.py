"""The report of a run: one HTML file that names no patient, image or path."""

import base64
from collections.abc import Iterator
from io import BytesIO
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from mgscale.evaluate.headline import spell
from mgscale.files import write_text
from mgscale.locations import Location
from mgscale.masses.job import Outcome
from mgscale.masses.metrics import METRICS
from mgscale.masses.selection import PAPER_DEPTH
from mgscale.masses.settings import MassSettings

CLASSIFIERS = {
    "drvfl": "dRVFL",
    "edrvfl": "Ensemble dRVFL",
    "rvfl": "RVFL",
    "elm": "ELM",
    "spiking": "Spiking",
    "svm": "SVM",
    "knn": "KNN",
    "tree": "Decision tree",
    "bagged_trees": "Bagged trees",
    "softmax": "The head's softmax",
}
_COLOURS = {kind: f"C{number}" for number, kind in enumerate(CLASSIFIERS)}
_ROC_AXES = {"xlabel": "1 - specificity", "ylabel": "Sensitivity"}


def write_report(
    path: Location, metrics: dict[str, Any], outcome: Outcome, malignant: np.ndarray, settings: MassSettings
) -> None:
    """`malignant` is the truth of the held-out masses."""
    figures: dict[tuple[str, str], Figure]
    figures = {("width", name): _width_figure(outcome, name, settings) for name in settings.search.features}
    if metrics["auc"]:
        figures |= {("roc", name): _roc_figure(outcome, malignant, name) for name in settings.search.features}
        figures |= {("model", name): figure for name, figure in _model_figures(outcome.scores["model", ""], malignant)}
    pages = Environment(loader=PackageLoader("mgscale.masses"), autoescape=True, undefined=StrictUndefined)
    pages.filters.update(figure=spell, data_url=_data_url)
    names = {"classifiers": CLASSIFIERS, "measures": METRICS}
    write_text(path, pages.get_template("report.html").render(names, metrics=metrics, settings=settings, plots=figures))


def _model_figures(probabilities: np.ndarray, malignant: np.ndarray) -> Iterator[tuple[str, Figure]]:
    roc, calibration = _blank(**_ROC_AXES), _blank(xlabel="Probability given", ylabel="Share malignant")
    roc.axes[0].plot(*roc_curve(malignant, probabilities)[:2])
    bins = int(np.clip(len(malignant) // 30, 2, 10))
    calibration.axes[0].plot(*calibration_curve(malignant, probabilities, n_bins=bins, strategy="quantile")[::-1], "o-")
    for name, figure in (("ROC", roc), ("Calibration", calibration)):
        figure.axes[0].plot([0, 1], [0, 1], ":", color="grey")
        yield name, figure


def _roc_figure(outcome: Outcome, malignant: np.ndarray, features: str) -> Figure:
    figure = _blank(**_ROC_AXES)
    for kind, label in CLASSIFIERS.items():
        if (kind, features) in outcome.scores:
            curve = roc_curve(malignant, outcome.scores[kind, features])[:2]
            figure.axes[0].plot(*curve, label=label, color=_COLOURS[kind], linewidth=1)
    figure.axes[0].legend(loc="lower right", fontsize="small")
    return figure


def _width_figure(outcome: Outcome, features: str, settings: MassSettings) -> Figure:
    """Lines join the ladders of equal widths, and crosses are the networks of random shape."""
    figure = _blank(xlabel="Mean width of a layer", ylabel="Inner AUC at the best ridge", xscale="log")
    aucs = outcome.inner_aucs.max(axis=2).mean(axis=0)
    ladders: dict[str, list[tuple[float, float]]] = {kind: [] for kind in CLASSIFIERS}
    for candidate, auc in zip(outcome.candidates, aucs, strict=True):
        if candidate.features != features:
            continue
        widths, usual = candidate.widths, candidate.activation == settings.search.activations[0]
        if "drvfl" not in candidate.kind or (usual and widths == widths[:1] * PAPER_DEPTH):
            ladders[candidate.kind].append((widths[0], auc))
        else:
            figure.axes[0].plot(np.mean(widths), auc, "x", color=_COLOURS[candidate.kind])
    for kind, points in ladders.items():
        if points:
            figure.axes[0].plot(*np.transpose(sorted(points)), ".-", label=CLASSIFIERS[kind], color=_COLOURS[kind])
    figure.axes[0].legend(fontsize="small")
    return figure


def _blank(**labels: str) -> Figure:
    figure = Figure((4.4, 3.8), layout="constrained")
    figure.add_subplot(**labels)
    return figure


def _data_url(figure: Figure) -> str:
    svg = BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
