"""The penalty of `l1_cost`: a concave prior that sets small weights to zero."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from adapted_dbn.models.groups import Groups
from adapted_dbn.models.rbm import RBMParams
from adapted_dbn.training.batches import Batch

_HALF_SLOPE_WEIGHT = 0.2  # The penalty's slope is halved at this weight.
_RAMP_FRACTION = 0.25  # Without a ramp, a table's weights never leave zero.


def compute_sparse_prior(
    params: RBMParams,
    hidden: Array,
    batch: Batch,
    progress: ArrayLike,
    row_count: ArrayLike,
    l1_cost: ArrayLike,
) -> Array:
    """Return the penalty for each row: L1 near zero, and logarithmic for large weights.

    Large weights are barely shrunk, so training needs no early stop.
    """
    weights = params.weights.T
    if params.variance is not None:
        weights = weights * jnp.sqrt(params.variance)[:, None]
    if isinstance(params.kind, str):
        norms = jnp.abs(weights)
        scale = np.full((1, 1), _HALF_SLOPE_WEIGHT, "f")
    else:
        sizes = _list_segment_sizes(params.kind)
        segments = np.repeat(np.arange(len(sizes)), sizes)
        squares = jax.ops.segment_sum(weights**2, segments, len(sizes), indices_are_sorted=True)
        norms = jnp.sqrt(squares + 1e-12)
        scale = _HALF_SLOPE_WEIGHT * np.sqrt(sizes, dtype="f")[:, None]
    ramp = jnp.minimum(progress / _RAMP_FRACTION, 1.0)
    return ramp * l1_cost / jnp.sqrt(row_count) * (scale * jnp.log1p(norms / scale)).sum()


def _list_segment_sizes(groups: Groups) -> list[int]:
    """A categorical column's units share one norm. Each ordinal unit has its own."""
    return [
        size
        for kind, units in groups
        for size in ([units] if kind == "categorical" else [1] * units)
    ]
