"""The few figures that sum up an evaluation, in words."""

from collections.abc import Mapping
from typing import Any


def headline(metrics: dict[str, Any]) -> dict[str, Any]:
    if metrics["protocol"] == "tile":
        return {
            "Tile AUC, transductive": metrics["tile"]["lesion"]["auc"],
            "Tile average precision, transductive": metrics["tile"]["lesion"]["average_precision"],
        }
    return {
        "Lesions found at 1 false mark an image": metrics["froc"]["sensitivity"]["1"],
        "Image AUC, malignant or not": metrics["image"]["auc"],
        "Breast AUC, malignant or not": metrics["breast"]["auc"],
        "Tile AUC, lesion or normal": metrics["tile"]["lesion"]["auc"],
    }


def spell(figure: Mapping[str, Any] | None) -> str:
    return "{value:.3f} ({low:.3f} to {high:.3f})".format(**figure) if figure else "not defined"
