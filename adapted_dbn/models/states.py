"""Sampled visible states, in the form in which a chain is fastest.

The states of binary or Gaussian units are the units. Those of a mixed layer are its groups' state
indices, of shape (n_rows, n_groups), so that a chain need not encode them as units at every step.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from adapted_dbn.models import prng
from adapted_dbn.models.groups import (
    Block,
    Groups,
    encode_states,
    find_quantile_state,
    merge_blocks,
    partition_groups,
)
from adapted_dbn.models.matmul import apply_transposed_weights, apply_weights, broadcast_to_rows
from adapted_dbn.models.rbm import RBMParams, compute_visible_preactivation, sample_visible

# Above both, a CPU looks up each group's weights faster than it multiplies by all of them.
_MIN_LOOKUP_UNITS = 256
_MIN_LOOKUP_UNITS_PER_GROUP = 6


def to_states(rbm: RBMParams, visible: Array) -> Array:
    """Convert `visible` units of shape (n_rows, n_visible) to states."""
    if isinstance(rbm.kind, str):
        return visible

    def find_block_states(block: Block) -> Array:
        is_active = jnp.round(block.gather_states(jnp.asarray(visible, "f").T))
        return (is_active * _make_state_indices(block)).max(0)

    return merge_blocks(rbm.kind, list(map(find_block_states, partition_groups(rbm.kind)))).T


def to_units(rbm: RBMParams, states: Array) -> Array:
    """Convert `states` to visible units of shape (n_rows, n_visible)."""
    return states if isinstance(rbm.kind, str) else encode_states(rbm.kind, states.T)


def sample_states(
    key: Array,
    rbm: RBMParams,
    hidden: Array,
    precision: str = "float32",
    row_indices: Array | None = None,
) -> tuple[Array, Array]:
    """Sample a state for each row of `hidden`, or for each of `row_indices`.

    Returns the states, and each one's dot product with the visible preactivations.
    """

    def select_rows(values: Array, axis: int) -> Array:
        return values if row_indices is None else jnp.take(values, row_indices, axis, mode="clip")

    if isinstance(rbm.kind, str):
        preactivation = select_rows(compute_visible_preactivation(rbm, hidden, precision), 0)
        mean = rbm.units.mean(preactivation, rbm.broadcast_variance(preactivation))
        visible = sample_visible(key, rbm, mean)
        return visible, (visible * preactivation).sum(1)
    # XLA folds this transpose into the product, unless the bias is added first.
    by_unit = apply_transposed_weights(hidden, rbm.weights, precision).T + rbm.visible_bias[:, None]
    return _sample_group_states(key, rbm.kind, select_rows(by_unit, 1))


def _sample_group_states(key: Array, groups: Groups, preactivations: Array) -> tuple[Array, Array]:
    """Sample from `preactivations` of shape (n_units, n_rows), as `sample_visible` would."""
    uniform = prng.sample_uniform(key, (len(groups), preactivations.shape[1]))

    def sample_block(block: Block) -> tuple[Array, Array]:
        log_weights = block.compute_log_weights(preactivations)
        largest = log_weights.max(0)
        numbers = block.select_members(uniform)[None]
        quantile = block.select_by_kind(lambda: 1 - numbers, lambda: numbers)
        states = find_quantile_state(jnp.exp(log_weights - largest[None]), quantile)
        states += 0 * largest  # Propagates NaN.
        is_sampled = _make_state_indices(block) == states[None]
        return states, jnp.where(is_sampled, log_weights, 0.0).sum((0, 1))

    states, dots = zip(*map(sample_block, partition_groups(groups)), strict=True)
    return merge_blocks(groups, states).T, sum(dots[1:], dots[0])


def _make_state_indices(block: Block) -> np.ndarray:
    return np.arange(len(block.units), dtype="f")[:, None, None]


def apply_weights_to_states(
    rbm: RBMParams, states: Array, weights: Array, precision: str = "float32"
) -> Array:
    """Compute `to_units(rbm, states) @ weights.T`."""
    if not _uses_lookup(rbm, weights, precision):
        return apply_weights(to_units(rbm, states), weights, precision)
    assert not isinstance(rbm.kind, str)

    def add_group(total: Array, group: tuple[Array, Array]) -> tuple[Array, None]:
        table, indices = group
        return total + jnp.take(table, indices, 0, mode="clip"), None

    total = jnp.broadcast_to(0 * states[:, :1], (len(states), len(weights)))  # Propagates NaN.
    for block in partition_groups(rbm.kind):
        tables = block.compute_log_weights(jnp.asarray(weights).T).swapaxes(0, 1)
        indices = block.select_members(states.T).astype(jnp.int32)
        total, _ = jax.lax.scan(add_group, total, (tables, indices))
    return total


def _uses_lookup(rbm: RBMParams, weights: Array, precision: str) -> bool:
    if isinstance(rbm.kind, str) or precision != "float32" or not isinstance(weights, Array):
        return False
    min_units = max(_MIN_LOOKUP_UNITS, _MIN_LOOKUP_UNITS_PER_GROUP * len(rbm.kind))
    return len(rbm.visible_bias) > min_units and jax.default_backend() == "cpu"


def propagate_states(rbm: RBMParams, states: Array, precision: str = "float32") -> Array:
    """Compute the hidden preactivations of `states`."""
    product = apply_weights_to_states(rbm, states, rbm.weights, precision)
    return product + broadcast_to_rows(rbm.hidden_bias, product)


def compute_bias_term(rbm: RBMParams, states: Array) -> Array:
    """Compute each state's dot product with the visible bias."""
    if _uses_lookup(rbm, rbm.visible_bias, "float32"):
        return apply_weights_to_states(rbm, states, rbm.visible_bias[None])[:, 0]
    return (to_units(rbm, states) * rbm.visible_bias[None]).sum(1)
