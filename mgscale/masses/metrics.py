"""The paper's six metrics, with intervals from a bootstrap of patients."""

from typing import Any

import numpy as np

from mgscale.evaluate.bootstrap import Bootstrap, interval, ratio

METRICS = {
    "auc": "AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "f1": "F1",
}


def six_metrics(score: np.ndarray, malignant: np.ndarray, patient: np.ndarray, bootstrap: Bootstrap) -> dict[str, Any]:
    """A score above a half calls a mass malignant. `patient` holds indices of `bootstrap`."""
    true_benign, false_malignant, false_benign, true_malignant = bootstrap.count(
        patient, 2 * malignant + (score > 0.5), 4
    )
    wrong, right = false_malignant + false_benign, true_malignant + true_benign
    return {
        "auc": interval(bootstrap.sweep(score, malignant, patient).auc),
        "sensitivity": ratio(true_malignant, true_malignant + false_benign),
        "specificity": ratio(true_benign, true_benign + false_malignant),
        "accuracy": ratio(right, right + wrong),
        "precision": ratio(true_malignant, true_malignant + false_malignant),
        "f1": ratio(2 * true_malignant, 2 * true_malignant + wrong),
    }
