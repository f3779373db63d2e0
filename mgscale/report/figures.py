"""The report's plots, and the files that they are saved as."""

from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from mgscale.classes import CLASSES
from mgscale.evaluate.froc import FALSE_MARKS
from mgscale.evaluate.metrics import Evaluation
from mgscale.evaluate.ranking import Ranking
from mgscale.files import write_bytes, write_csv
from mgscale.locations import Location
from mgscale.models.saved import Card
from mgscale.report.wording import CLASS_NAMES, caveat

_STYLE: Any = {
    "font.size": 10,
    "axes.prop_cycle": cycler(color=["#0072b2", "#d55e00", "#009e73"]),  # Okabe and Ito's, for colour-blind readers
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8eaed",
    "legend.fontsize": 9,
    "legend.edgecolor": "none",
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.hashsalt": "mgscale",
    "savefig.dpi": 300,
}
_FORMATS = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
_LEVELS = {"image": "Image, malignant", "breast": "Breast, malignant", "tile": "Tile, lesion"}
_MOST_POINTS = 1000
_UNIT = (-0.01, 1.01)


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    svg: bytes


def save_figures(folder: Location, card: Card, metrics: dict[str, Any], evaluation: Evaluation) -> list[Plot]:
    """Write each plot in every format, and the points of all curves. A plot that the data cannot give is left out."""
    curves = {level: evaluation.rankings[level] for level in _LEVELS if evaluation.rankings[level].has_both}
    plots, points = [], []
    with rc_context(_STYLE):
        drawn = {
            ("froc", "FROC"): _froc(evaluation) if metrics["froc"]["lesions"] else None,
            ("roc", "ROC"): _roc(curves) if curves else None,
            ("precision-recall", "Precision and recall"): _precision_recall(curves) if curves else None,
            ("confusion", "Confusion"): _confusion(np.array(metrics["tile"]["confusion"]["counts"])),
            ("calibration", "Calibration"): _calibration(curves) if curves else None,
            ("learning", "Learning curves"): _learning(card),
        }
        for (name, title), plot in drawn.items():
            if plot is None:
                continue
            axes, caption = plot
            axes.set_title(caveat(metrics), loc="right", fontsize=9, color="#9a3412")
            files = {suffix: _render(axes, suffix) for suffix in _FORMATS}
            for suffix, data in files.items():
                write_bytes(folder / f"{name}.{suffix}", data)
            plots.append(Plot(title, caption, files["svg"]))
            for line, label in zip(*axes.get_legend_handles_labels(), strict=True):
                points += [[name, label, x, y] for x, y in line.get_xydata().tolist()]  # type: ignore[attr-defined]
    write_csv(folder / "curves.csv", ["figure", "curve", "x", "y"], points)
    return plots


def _render(axes: Axes, suffix: str) -> bytes:
    stream = BytesIO()
    axes.figure.savefig(stream, format=suffix, metadata=_FORMATS[suffix])  # type: ignore[union-attr]
    return stream.getvalue()


def _axes(left: float = 0.14, bottom: float = 0.14, **labels: Any) -> Axes:
    # Fixed margins, since a layout engine would draw each figure twice for each format.
    return Figure((4, 3.5)).add_axes((left, bottom, 0.97 - left, 0.93 - bottom), **labels)


def _curve(axes: Axes, x: np.ndarray, y: np.ndarray, label: str, **style: Any) -> None:
    kept = np.unique(np.linspace(0, len(x) - 1, min(len(x), _MOST_POINTS)).round().astype(int))
    axes.plot(x[kept], y[kept], label=label, **style)


def _diagonal(**labels: Any) -> Axes:
    axes = _axes(xlim=_UNIT, ylim=_UNIT, **labels)
    axes.plot([0, 1], [0, 1], color="#9aa0a6", linestyle=":", linewidth=1)
    return axes


def _froc(evaluation: Evaluation) -> tuple[Axes, str]:
    axes = _axes(xlabel="False marks an image", ylabel="Lesions found", xlim=(0, FALSE_MARKS[-1] + 0.1), ylim=_UNIT)
    x, y = (np.append(0, values) for values in evaluation.marks.curve())
    x, y = np.append(x[x <= FALSE_MARKS[-1]], FALSE_MARKS[-1]), y[x <= FALSE_MARKS[-1]]
    _curve(axes, x, np.append(y, y[-1]), "Lesions found", drawstyle="steps-post")
    found = evaluation.metrics["froc"]["sensitivity"].values()
    low, value, high = np.array([[figure[key] for figure in found] for key in ("low", "value", "high")])
    axes.vlines(FALSE_MARKS, low, high, linewidth=1)
    axes.scatter(FALSE_MARKS, value, 16, zorder=3)
    return axes, "A finding hits when its centre lies in a lesion's box. Bars are 95% intervals."


def _roc(curves: Mapping[str, Ranking]) -> tuple[Axes, str]:
    axes = _diagonal(xlabel="1 - specificity", ylabel="Sensitivity")
    for level, ranking in curves.items():
        false_rate, sensitivity, _ = roc_curve(ranking.positive, ranking.score)
        _curve(axes, false_rate, sensitivity, _LEVELS[level], color=_colour(level))
    axes.legend(loc="lower right")
    return axes, "How well scores rank cases. The dotted line is chance."


def _precision_recall(curves: Mapping[str, Ranking]) -> tuple[Axes, str]:
    axes = _axes(xlabel="Recall (sensitivity)", ylabel="Precision", xlim=_UNIT, ylim=_UNIT)
    for level, ranking in curves.items():
        precision, recall, _ = precision_recall_curve(ranking.positive, ranking.score, drop_intermediate=True)
        _curve(axes, recall, precision, _LEVELS[level], color=_colour(level), drawstyle="steps-post")
    axes.legend(loc="lower left")
    return axes, "Precision depends on how common disease is in these data. In screening it would differ."


def _calibration(curves: Mapping[str, Ranking]) -> tuple[Axes, str]:
    axes = _diagonal(xlabel="Predicted probability", ylabel="Observed share")
    for level, ranking in curves.items():
        # Nearly all tiles score close to zero, so bins of equal count would show nothing else.
        bins = (10, "uniform") if level == "tile" else (int(np.clip(len(ranking.score) // 20, 2, 10)), "quantile")
        observed, predicted = calibration_curve(ranking.positive, ranking.score, n_bins=bins[0], strategy=bins[1])
        _curve(axes, predicted, observed, _LEVELS[level], color=_colour(level), marker="o", markersize=4)
    axes.legend(loc="upper left")
    return axes, "Below the dotted line, scores overstate the chance. Above it, they understate it."


def _confusion(counts: np.ndarray) -> tuple[Axes, str] | None:
    shown = np.flatnonzero(counts.sum(axis=0) + counts.sum(axis=1))
    if not len(shown):
        return None
    counts, names = counts[np.ix_(shown, shown)], [CLASS_NAMES[CLASSES[i]] for i in shown]
    names = [name.replace("calcification", "calc.").replace(" ", "\n") for name in names]
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes = _axes(0.23, 0.18, xlabel="Predicted", ylabel="Truth")
    edges = np.arange(len(shown) + 1) - 0.5
    axes.grid(False)
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1)
    axes.invert_yaxis()
    axes.set_xticks(range(len(shown)), names, fontsize=8)
    axes.set_yticks(range(len(shown)), names, fontsize=8)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", fontsize=9, color=colour)
    return axes, "Tiles, each under its most probable class. Shading is the share of the row."


def _learning(card: Card) -> tuple[Axes, str]:
    axes = _axes(xlabel="Epoch", ylabel="Loss, or score")
    epochs = np.arange(1, len(card.history) + 1)
    _curve(axes, epochs, np.array([epoch.loss for epoch in card.history]), "Training loss")
    _curve(axes, epochs, np.array([epoch.validation_score for epoch in card.history]), "Validation score")
    axes.axvline(card.best_epoch, color="#5f6368", linestyle=":", linewidth=1)
    axes.set_ylim(bottom=0)
    axes.locator_params("x", integer=True, nbins=6)
    axes.legend()
    return axes, "The score is average precision for lesion tiles. The dotted line is the epoch that was kept."


def _colour(level: str) -> str:
    return f"C{list(_LEVELS).index(level)}"
