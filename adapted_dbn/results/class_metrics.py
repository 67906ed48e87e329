"""Per-class test metrics, whose size is independent of the number of test rows."""

from typing import Any

import numpy as np

FALSE_POSITIVE_RATES = np.linspace(0, 1, 101)
_MAX_CONFUSION_CLASSES = 30
_CALIBRATION_BINS = 10


def compute_class_metrics(log_p: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Return JSON-serializable per-class metrics of `log_p` (rows, classes) against `labels`.

    With two classes, the ROC and calibration curves describe the minority class.
    """
    class_count = log_p.shape[1]
    predicted = log_p.argmax(1)
    counts = np.bincount(labels, minlength=class_count)
    roc_classes = [int(counts.argmin())] if class_count == 2 else range(class_count)
    curves = [
        _compute_roc(log_p[:, c], labels == c) for c in roc_classes if 0 < counts[c] < len(labels)
    ]
    calibration_classes = np.full(len(labels), counts.argmin()) if class_count == 2 else predicted
    scores = {
        "found": np.bincount(labels[predicted == labels], minlength=class_count).tolist(),
        "calibration": _compute_calibration_curve(
            np.exp(log_p[range(len(labels)), calibration_classes]), labels == calibration_classes
        ),
    }
    if curves:
        scores["roc"] = np.mean([curve for curve, _ in curves], 0).round(4).tolist()
        scores["auc"] = np.mean([area for _, area in curves])
    if class_count <= _MAX_CONFUSION_CLASSES:
        cells = np.bincount(labels * class_count + predicted, minlength=class_count**2)
        scores["confusion"] = cells.reshape(class_count, class_count).tolist()
    return scores


def _compute_roc(score: np.ndarray, is_positive: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the recall at each of `FALSE_POSITIVE_RATES`, and the AUC of the full curve."""
    from sklearn.metrics import auc, roc_curve  # Lazy: benchmark runs never need it.

    false_positive_rates, recall, _ = roc_curve(is_positive, score)
    return np.interp(FALSE_POSITIVE_RATES, false_positive_rates, recall), auc(
        false_positive_rates, recall
    )


def _compute_calibration_curve(
    probability: np.ndarray, is_correct: np.ndarray
) -> list[list[float]]:
    """Return the mean probability and the observed frequency in each quantile bin."""
    bin_count = np.clip(len(is_correct) // 10, 1, _CALIBRATION_BINS)
    edges = np.quantile(probability, np.linspace(0, 1, bin_count + 1))[1:-1]
    bin_indices = np.searchsorted(edges, probability)  # Equal probabilities share a bin.
    bin_masks = (bin_indices == index for index in np.unique(bin_indices))
    return [[probability[mask].mean(), is_correct[mask].mean()] for mask in bin_masks]
