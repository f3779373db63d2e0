"""Names and warnings that figures and pages share."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mgscale.models.saved import Card

CLASS_NAMES = {
    "normal": "Normal",
    "mass_malignant": "Malignant mass",
    "mass_benign": "Benign mass",
    "calc_malignant": "Malignant calcification",
    "calc_benign": "Benign calcification",
    "malignant": "Malignant lesion of any kind",
    "benign": "Benign lesion of any kind",
}


def caveat(metrics: dict[str, Any]) -> str:
    """What must stay beside a figure that is taken out of the report. Empty if nothing need."""
    notes = {
        "Synthetic data": metrics.get("synthetic"),
        "Transductive": metrics.get("protocol") == "tile",
        "Validation patients": metrics.get("split") == "val",
    }
    return ". ".join(note for note, applies in notes.items() if applies)


def describe(card: "Card") -> str:
    """What a model is, and for which images its probabilities hold."""
    settings, grid, saved = card.settings, card.grid, card.calibration
    parts = " with a tuned encoder" * any(card.tuned) + " and a second look at masses" * card.second_look
    parts += f", from {len(card.tuned)} folds," * (len(card.tuned) > 1)
    words = (
        f"A graph network ({settings.train.network}, preset “{settings.preset}”){parts} that reads tiles of "
        f"{grid.tile_px * grid.spacing_mm:.1f} mm at {grid.spacing_mm:.2g} mm a pixel. "
        f"It was taught: {', '.join(CLASS_NAMES[name].lower() for name in card.classes)}. "
    )
    if not saved:
        return words + "Its scores are not calibrated."
    words += f"It was calibrated on {saved.images:,} images, of which {saved.lesion_prevalence:.0%} had a lesion"
    if saved.malignant_prevalence is not None:
        words += f" and {saved.malignant_prevalence:.0%} were malignant"
    enriched = (saved.lesion_prevalence or 0) > 0.5 or (saved.malignant_prevalence or 0) > 0.05
    return words + (". So it is not calibrated for screening, where disease is far rarer." if enriched else ".")
