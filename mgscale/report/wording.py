"""Names and warnings that figures and pages share."""

from typing import Any

CLASS_NAMES = {
    "normal": "Normal",
    "mass_malignant": "Malignant mass",
    "mass_benign": "Benign mass",
    "calc_malignant": "Malignant calcification",
    "calc_benign": "Benign calcification",
}


def caveat(metrics: dict[str, Any]) -> str:
    """What must stay beside a figure that is taken out of the report. Empty if nothing need."""
    notes = {
        "Synthetic data": metrics.get("synthetic"),
        "Transductive": metrics.get("protocol") == "tile",
        "Validation patients": metrics.get("split") == "val",
    }
    return ". ".join(note for note, applies in notes.items() if applies)
