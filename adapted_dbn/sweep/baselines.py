"""Baselines for a winner's test scores: the class prior and logistic regression."""

import warnings
import weakref
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from adapted_dbn.data import Dataset, Split
from adapted_dbn.metrics import apply_class_weight, compute_log_loss

if TYPE_CHECKING:
    from sklearn.pipeline import Pipeline

# Ordered from the strongest penalty, which is also the fastest to fit, to the weakest.
_INVERSE_PENALTIES = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0)
_linear_log_p_cache: weakref.WeakKeyDictionary[Dataset, dict[tuple[bool, str], np.ndarray]]
_linear_log_p_cache = weakref.WeakKeyDictionary()


def compute_weighted_targets(split: Split, class_count: int, class_weight: str) -> np.ndarray:
    """Return one-hot labels of shape (rows, class_count), scaled by row and class weights."""
    one_hot = np.equal.outer(split.y, range(class_count))
    row_weights = np.reshape(1.0 if split.weight is None else split.weight, (-1, 1))
    return apply_class_weight(one_hot * row_weights, class_weight)


def compute_clipped_log(probabilities: np.ndarray) -> np.ndarray:
    """Return the float64 log. A probability that underflows float32 gives -87, not -inf."""
    return np.log(probabilities.clip(np.finfo(np.float32).tiny), dtype=np.float64)


def predict_log_prior(train_targets: np.ndarray, row_count: int) -> np.ndarray:
    """Return the log class prior of `train_targets`, repeated for `row_count` rows."""
    class_prior = train_targets.sum(0) / train_targets.sum()
    return np.broadcast_to(compute_clipped_log(class_prior), (row_count, len(class_prior)))


def predict_linear_log_p(dataset: Dataset, refit: bool, class_weight: str) -> np.ndarray:
    """Return logistic regression's log-probabilities for the test rows.

    Like the winner, it trains on the training split, and with `refit` on the validation split too.
    """
    cache = _linear_log_p_cache.setdefault(dataset, {})
    if (refit, class_weight) not in cache:
        # JAX may be using every core, and oversubscribed BLAS threads are very slow.
        with threadpool_limits(1):
            model, inverse_penalty = _select_regression(dataset, class_weight)
            if refit:
                _fit_regression(
                    model, dataset, dataset.train_and_valid, class_weight, inverse_penalty
                )
            cache[refit, class_weight] = _predict_log_p(model, dataset, dataset.test)
    return cache[refit, class_weight]


def _select_regression(dataset: Dataset, class_weight: str) -> tuple["Pipeline", float]:
    """Return the best model and its inverse penalty, weakening it while validation loss falls.

    An untuned baseline would overstate the winner's advantage.
    """
    # Imported lazily, because benchmark grids do not need scikit-learn.
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    valid_targets = compute_weighted_targets(dataset.valid, len(dataset.classes), class_weight)
    best = (None, np.nan)
    best_loss = np.inf
    for inverse_penalty in _INVERSE_PENALTIES:
        model = make_pipeline(StandardScaler(), LogisticRegression())
        _fit_regression(model, dataset, dataset.train, class_weight, inverse_penalty)
        loss = compute_log_loss(_predict_log_p(model, dataset, dataset.valid), valid_targets)
        if loss >= best_loss:
            break
        best = (model, inverse_penalty)
        best_loss = loss
    return best


def _fit_regression(
    model: "Pipeline", dataset: Dataset, split: Split, class_weight: str, inverse_penalty: float
) -> None:
    from sklearn.exceptions import ConvergenceWarning

    weight = compute_weighted_targets(split, len(dataset.classes), class_weight).sum(1)
    # Equivalent to C=inverse_penalty, which scikit-learn 1.10 deprecates; 1.6 has no `alpha`.
    weight = inverse_penalty * weight / weight.mean()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(split.x, split.y, logisticregression__sample_weight=weight)


def _predict_log_p(model: "Pipeline", dataset: Dataset, split: Split) -> np.ndarray:
    probabilities = np.zeros((len(split.y), len(dataset.classes)))
    probabilities[:, model.classes_] = model.predict_proba(split.x)
    return compute_clipped_log(probabilities)
