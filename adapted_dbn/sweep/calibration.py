"""Temperature scaling with class offsets, fitted on held-out rows.

Log-probabilities are multiplied by an inverse temperature, and each class gets an offset. At an
inverse temperature of 0, the prediction is the same for every row. `weighted_targets` is defined in
`metrics`. Several models' log-probabilities, stacked along a leading axis, get an inverse
temperature each and are summed, so those are also the weights of their average.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from adapted_dbn.metrics import compute_log_loss

_MAX_INVERSE_TEMPERATURE = 20.0
# Total held-out gain, in nats, that the best of a few uninformative models has by chance.
_CHANCE_GAIN_NATS = 1.5
# In nats, for each squared deviation of several models' weights from their mean.
_UNEQUAL_WEIGHT_COST = 1.0


class Calibration(NamedTuple):
    inverse_temperature: np.ndarray | float = 1.0
    offsets: np.ndarray | float = 0.0

    def __call__(self, log_p: np.ndarray) -> np.ndarray:
        scores = np.tensordot(self.inverse_temperature, log_p, log_p.ndim - 2)
        return log_softmax(scores + self.offsets, axis=1)


def compute_log_class_prior(weighted_targets: np.ndarray) -> np.ndarray:
    """Return the log class prior, of shape (1, n_classes)."""
    return np.log((weighted_targets.sum(0, keepdims=True) / weighted_targets.sum()).clip(1e-30))


def predict_class_prior(weighted_targets: np.ndarray) -> np.ndarray:
    """Return the prior baseline's log-probabilities: the log class prior in every row."""
    return np.broadcast_to(compute_log_class_prior(weighted_targets), weighted_targets.shape)


def compute_skill_score(log_p: np.ndarray, weighted_targets: np.ndarray) -> float:
    """Return the relative reduction in log-loss from the prior baseline, at most 1."""
    baseline_loss = compute_log_loss(predict_class_prior(weighted_targets), weighted_targets)
    return float(1 - compute_log_loss(log_p, weighted_targets) / max(baseline_loss, 1e-30))


def compute_log_likelihood_gain(log_p: np.ndarray, weighted_targets: np.ndarray) -> float:
    """Return the total log-likelihood gain over the prior baseline, in nats.

    The mean gain is multiplied by the effective sample size of the row weights.
    """
    effective_row_count = weighted_targets.sum() ** 2 / (weighted_targets**2).sum()
    baseline_loss = compute_log_loss(predict_class_prior(weighted_targets), weighted_targets)
    return float(effective_row_count * (baseline_loss - compute_log_loss(log_p, weighted_targets)))


def fit_calibration(
    log_p: np.ndarray, weighted_targets: np.ndarray, log_prior: np.ndarray
) -> Calibration:
    """Fit a calibration to held-out `log_p`. `log_prior` is that of the training rows.

    The result is shrunk towards `log_prior`, and equals it if the gain is at most
    `_CHANCE_GAIN_NATS`.
    """
    row_count = len(weighted_targets)
    model_shape = log_p.shape[:-2]
    model_count = math.prod(model_shape)
    log_ratios = (log_p - log_prior).reshape(model_count, -1)
    # As in Platt scaling, smoothed targets keep probabilities below 1 when all rows are correct.
    smoothing = weighted_targets.sum(1, keepdims=True) * np.exp(log_prior) / row_count
    smoothed_targets = (weighted_targets + smoothing) / weighted_targets.sum()

    def build_calibration(parameters: np.ndarray) -> Calibration:
        weights, offsets = np.split(parameters, [model_count])
        return Calibration(
            weights.reshape(model_shape), (1 - weights.sum()) * log_prior[0] + offsets
        )

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        # The offsets have a standard normal prior.
        calibrated = build_calibration(parameters)(log_p)
        weights, offsets = np.split(parameters, [model_count])
        deviations = weights - weights.mean()
        penalty = offsets @ offsets / 2 + _UNEQUAL_WEIGHT_COST * deviations @ deviations
        penalty_gradient = np.r_[2 * _UNEQUAL_WEIGHT_COST * deviations, offsets]
        residual = smoothed_targets.sum(1, keepdims=True) * np.exp(calibrated) - smoothed_targets
        gradient = np.r_[(log_ratios * residual.ravel()).sum(1), residual.sum(0)]
        loss = penalty / row_count - (smoothed_targets * calibrated).sum()
        return loss, gradient + penalty_gradient / row_count

    start = np.r_[np.full(model_count, 1 / model_count), 0 * log_prior[0]]
    bounds = [(0, _MAX_INVERSE_TEMPERATURE)] * model_count + [(None, None)] * log_p.shape[-1]
    best = minimize(compute_loss_and_gradient, start, jac=True, bounds=bounds).x
    gain = compute_log_likelihood_gain(build_calibration(best)(log_p), weighted_targets)
    return build_calibration(best * (1 - _CHANCE_GAIN_NATS / max(gain, _CHANCE_GAIN_NATS)))
