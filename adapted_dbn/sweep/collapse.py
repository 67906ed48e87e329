"""Collapse detection, which distinguishes failed training from data without signal."""

import warnings

import numpy as np

from adapted_dbn.data.cells import Cells
from adapted_dbn.sweep.calibration import compute_log_likelihood_gain, compute_skill_score
from adapted_dbn.training.batches import Rows

Predictions = tuple[np.ndarray, np.ndarray]
"""Log-probabilities and weighted one-hot targets, both of shape (rows, classes)."""

_MIN_SKILL_SCORE = 0.05
_MIN_LOG_LIKELIHOOD_GAIN = 10.0
_MAX_LINEAR_ROWS = 2000


def has_skill_score_dropped(model: Predictions, reference: Predictions) -> bool:
    """Return whether `reference` has significant skill and `model` has under a quarter of it."""
    is_significant = (
        compute_skill_score(*reference) > _MIN_SKILL_SCORE
        and compute_log_likelihood_gain(*reference) > _MIN_LOG_LIKELIHOOD_GAIN
    )
    return is_significant and not compute_skill_score(*model) >= compute_skill_score(*reference) / 4


def underperforms_linear_baseline(model: Predictions, rows: Rows) -> bool:
    """Return whether `model` is near the prior baseline while a linear model on `rows` beats it."""
    if compute_skill_score(*model) > _MIN_SKILL_SCORE:
        return False
    # Imported lazily, because most grids do not need scikit-learn.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    from adapted_dbn.data.duplicates import compute_row_hashes

    indices = np.random.RandomState(0).permutation(len(rows.y))[:_MAX_LINEAR_ROWS]
    x = rows.x[indices]
    y = np.asarray(rows.y)[indices]
    targets = rows.host_weighted_targets[indices]
    # Two-fold cross-validation, with duplicate rows in the same fold.
    group_ids = np.unique(compute_row_hashes([Cells(x)])[0], return_inverse=True)[1]
    is_odd_fold = np.random.RandomState(0).permutation(len(y))[group_ids] % 2 == 1
    log_p = np.full(targets.shape, np.log(1e-6))
    for is_held_out in (is_odd_fold, ~is_odd_fold):
        if len(set(y[~is_held_out])) < 2 or not is_held_out.any():
            return False
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            linear = LogisticRegression().fit(
                x[~is_held_out], y[~is_held_out], targets[~is_held_out].sum(1)
            )
        probabilities = linear.predict_proba(x[is_held_out])
        log_p[np.ix_(is_held_out, linear.classes_)] = np.log(probabilities.clip(1e-6))
    return has_skill_score_dropped(model, (log_p, targets))
