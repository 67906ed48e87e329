"""Confidence intervals for the difference between two models' test scores."""

import numpy as np
from scipy.special import stdtrit

from adapted_dbn.metrics import MetricFn

MIN_SEEDS = 3  # A verdict needs this many to estimate the variance between seeds.
_JACKKNIFE_GROUPS = 40


def compute_paired_interval(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Return the mean of `first - second` and the half-width of its 95% confidence interval.

    Both hold costs of shape (seeds, test rows). Rows and seeds are both random samples, so their
    variances add. With one seed, the interval covers the rows only. It is never narrower than the
    paired t interval over the seeds alone, or over the rows alone.
    """
    differences = first.astype(float) - second
    means = (differences.mean(0), differences.mean(1))
    components = [(m.var(ddof=1) / len(m), len(m) - 1) for m in means if len(m) > 1]
    total_variance = sum(variance for variance, _ in components)
    if total_variance == 0:
        return differences.mean(), 0.0
    # Welch-Satterthwaite degrees of freedom. With few seeds, the rows inflate them so much that
    # this interval alone can be narrower than the seeds' own, and its coverage falls to 92%.
    welch_degrees = total_variance**2 / sum(variance**2 / count for variance, count in components)
    half_widths = (
        stdtrit(degrees_of_freedom, 0.975) * np.sqrt(variance)
        for variance, degrees_of_freedom in [(total_variance, welch_degrees), *components]
    )
    return differences.mean(), max(half_widths)


def is_significantly_lower(costs: np.ndarray, reference_costs: np.ndarray) -> bool:
    """Return whether the 95% interval of `costs - reference_costs` lies below zero."""
    difference, half_width = compute_paired_interval(costs[None], reference_costs[None])
    return bool(difference + half_width < -1e-9)  # Equal scores can differ by rounding.


def compute_jackknife_values(
    measure: MetricFn, log_p: np.ndarray, weighted_targets: np.ndarray
) -> np.ndarray:
    """Return jackknife pseudo-values of `measure`, over equal-sized groups of rows.

    Their mean equals the measure. They replace per-row costs in an interval, so the measure need
    not be a mean over rows.
    """
    full_score = measure(log_p, weighted_targets)
    group_count = min(_JACKKNIFE_GROUPS, int(weighted_targets.any(1).sum()))
    if group_count < 2:
        return np.array([full_score])
    row_groups = np.random.RandomState(0).permutation(len(weighted_targets)) % group_count
    partial_scores = np.array(
        [
            measure(log_p, weighted_targets * (row_groups != group)[:, None])
            for group in range(group_count)
        ]
    )
    return full_score + (group_count - 1) * (partial_scores.mean() - partial_scores)
