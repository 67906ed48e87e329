"""Validation metrics, which select the best epoch, the survivors of a rung and the winner.

A metric function maps `log_p` and `weighted_targets`, both of shape (n_rows, n_classes), to a
scalar for which lower is better. `weighted_targets` is the one-hot labels times the row weights.
The functions use only array methods, so they accept traced JAX arrays and float64 NumPy arrays.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

MetricFn = Callable[[Any, Any], Any]


def compute_error_rate(log_p: Any, weighted_targets: Any) -> Any:
    """Return the weighted fraction of misclassified rows."""
    is_misclassified = log_p.argmax(1) != weighted_targets.argmax(1)
    errors = is_misclassified.astype(weighted_targets.dtype)
    return (errors * weighted_targets.sum(1)).sum() / weighted_targets.sum()


def compute_log_loss(log_p: Any, weighted_targets: Any) -> Any:
    """Return the weighted mean cross-entropy, in nats."""
    return -(weighted_targets * log_p).sum() / weighted_targets.sum()


def balance_classes(weighted_targets: Any) -> Any:
    """Rescale `weighted_targets` so that each class that occurs has a total weight of 1."""
    return weighted_targets / weighted_targets.sum(0, keepdims=True).clip(1e-30)


def compute_balanced_error(log_p: Any, weighted_targets: Any) -> Any:
    """Return the mean of the per-class error rates."""
    return compute_error_rate(log_p, balance_classes(weighted_targets))


def compute_auc_complement(log_p: Any, weighted_targets: Any) -> Any:
    """Return 1 minus the area under the ROC curve, averaged over each class against the rest.

    Ties count half. Classes without rows are skipped, and a single class gives 0.5.
    """
    positive = weighted_targets
    negative = weighted_targets.sum(1, keepdims=True) - positive
    # A stable sort breaks ties by row order, so the two row orders break each tie both ways.
    concordant = sum(
        _sum_concordant_pairs(log_p[::step], positive[::step], negative[::step]) for step in (1, -1)
    )
    pair_weight = positive.sum(0) * negative.sum(0)
    is_defined = (pair_weight > 0).astype(pair_weight.dtype)
    excess_area = is_defined * (concordant / (2 * pair_weight).clip(1e-30) - 0.5)
    return 0.5 - excess_area.sum() / is_defined.sum().clip(1)


def _sum_concordant_pairs(scores: Any, positive: Any, negative: Any) -> Any:
    """Return each column's total weight of the pairs whose negative row sorts first."""
    take_along_axis = scores.__array_namespace__().take_along_axis
    order = scores.argsort(axis=0, stable=True)
    preceding_negative = take_along_axis(negative, order, axis=0).cumsum(0)
    return (take_along_axis(positive, order, axis=0) * preceding_negative).sum(0)


def apply_class_weight(weighted_targets: Any, class_weight: str) -> Any:
    """Apply the setting `class_weight` to `weighted_targets`, preserving the total weight."""
    if class_weight == "none":
        return weighted_targets
    rescaled = balance_classes(weighted_targets)
    return rescaled * (weighted_targets.sum() / rescaled.sum())


class Metric(NamedTuple):
    """A named metric function, and a second one that breaks its ties."""

    name: str
    measure: MetricFn
    tie_break: MetricFn

    def __call__(self, log_p: Any, weighted_targets: Any) -> tuple[Any, Any]:
        return self.measure(log_p, weighted_targets), self.tie_break(log_p, weighted_targets)

    @property
    def tie_break_name(self) -> str:
        """The stored name of the metric that breaks ties."""
        names = (name for name, metric in METRICS.items() if metric.measure is self.tie_break)
        return next(names, "its tie-break")


METRICS = {
    metric.name: metric
    for metric in (
        Metric("error", compute_error_rate, tie_break=compute_log_loss),
        Metric("balanced_error", compute_balanced_error, tie_break=compute_log_loss),
        Metric("log_loss", compute_log_loss, tie_break=compute_error_rate),
        Metric("auc", compute_auc_complement, tie_break=compute_log_loss),
    )
}
