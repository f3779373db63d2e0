"""The report's plots."""

from io import StringIO

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from mgscale.evaluate.froc import FALSE_MARKS
from mgscale.evaluate.metrics import Evaluation
from mgscale.models.saved import Card


def draw_figures(card: Card, evaluation: Evaluation) -> dict[str, Figure]:
    """By title. A curve that the data cannot give is left out."""
    figures: dict[str, Figure] = {}

    def axes(title: str, **labels: object) -> Axes:
        figures[title] = Figure((4.4, 3.6), layout="constrained")
        return figures[title].add_subplot(**labels)

    if evaluation.metrics["froc"]["lesions"]:
        froc = axes(
            "FROC",
            xlabel="False marks an image",
            ylabel="Lesions found",
            xlim=(0, FALSE_MARKS[-1]),
            ylim=(0, 1.01),
        )
        froc.step(*evaluation.marks.curve(), where="post")
    if rankings := {name: r for name, r in evaluation.rankings.items() if len(set(r.positive)) == 2}:
        roc = axes("ROC", xlabel="1 - specificity", ylabel="Sensitivity")
        for name, ranking in rankings.items():
            label = "tile, lesion" if name == "tile" else f"{name}, malignant"
            roc.plot(*roc_curve(ranking.positive, ranking.score)[:2], label=label)
        roc.legend(loc="lower right")
    learning = axes("Learning curves", xlabel="Epoch")
    epochs = range(1, len(card.history) + 1)
    learning.plot(epochs, [epoch.loss for epoch in card.history], label="training loss")
    learning.plot(epochs, [epoch.validation_score for epoch in card.history], label="validation score")
    learning.axvline(card.best_epoch, color="grey", linestyle=":", label="epoch kept")
    learning.legend()
    return figures


def to_svg(figure: Figure) -> str:
    text = StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()
