"""A visible layer of mixed types, in which each column is a group of units with one state.

A categorical group is one-hot. An ordinal group of n units has n + 1 ordered states in a
thermometer code: state k has the first k units on, so adjacent states share most of their weights.
A binary column is an ordinal group of one unit.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from adapted_dbn.models import prng
from adapted_dbn.models.units import Units

_MIN_STATE_PROBABILITY = 1e-4  # Initial probability of a state that no row has.
_PADDING_ALLOWANCE = 100  # Padding states that a block may always have.
# Up to this state count, a matrix product is faster than `cumsum`.
_MAX_MATMUL_STATES = 256
_CHUNK_STATES = 32  # A block of more states than that is padded to a multiple of this.


class Group(NamedTuple):
    """The visible units that encode one column.

    Attributes
    ----------
    kind : {"categorical", "ordinal"}
        A one-hot code with `units` states, or a thermometer code with `units + 1` states.
    units : int
        Number of units.
    """

    kind: str
    units: int

    @property
    def states(self) -> int:
        return self.units + (self.kind == "ordinal")


Groups = tuple[Group, ...]
BIT = Group("ordinal", 1)


class Block(NamedTuple):
    """Groups padded to one array of shape (n_states, n_groups), for vectorised operations.

    `units` holds the index of the last unit that each state activates. `has_unit` is False for
    padding and for an ordinal group's first state.
    """

    members: np.ndarray  # (groups,)
    is_ordinal: np.ndarray  # (groups,)
    units: np.ndarray
    has_unit: np.ndarray
    is_state: np.ndarray  # False for padding.

    def gather_states(self, values: Array) -> Array:
        """Map `values` from (n_units, n_rows) to (n_states, n_groups, n_rows).

        The states come first because sums over the first axis vectorise well.
        """
        return jnp.where(self.has_unit[..., None], values[self.units], 0.0)

    def select_members(self, values: Array) -> Array:
        """Select this block's groups on the first axis of `values`."""
        return values if len(values) == len(self.members) else values[self.members]

    def select_by_kind(
        self, ordinal: Callable[[], Array], categorical: Callable[[], Array]
    ) -> Array:
        if self.is_ordinal.all() or not self.is_ordinal.any():
            return ordinal() if self.is_ordinal.all() else categorical()
        return jnp.where(self.is_ordinal[None, :, None], ordinal(), categorical())

    def compute_log_weights(self, preactivations: Array) -> Array:
        gathered = self.gather_states(preactivations)
        by_state = self.select_by_kind(lambda: _compute_cumulative_sums(gathered), lambda: gathered)
        return jnp.where(self.is_state[..., None], by_state, -jnp.inf)

    def compute_mean(self, preactivations: Array) -> Array:
        probabilities = jax.nn.softmax(self.compute_log_weights(preactivations), 0)
        return self.select_by_kind(
            lambda: _compute_cumulative_sums(probabilities, reverse=True), lambda: probabilities
        )

    def sample_states(self, means: Array, uniform: Array) -> Array:
        """Sample each group's state index by inverting its cumulative distribution."""
        gathered = self.gather_states(means)
        uniform = self.select_members(uniform)[None]
        return self.select_by_kind(
            lambda: (uniform < gathered).astype("f").sum(0, keepdims=True),
            lambda: find_quantile_state(gathered, uniform)[None],
        )[0]


def find_quantile_state(weights: Array, quantile: Array) -> Array:
    """Return the index, on the first axis of `weights`, at which their CDF reaches `quantile`."""
    if len(weights) <= _MAX_MATMUL_STATES:
        cumulative = _compute_cumulative_sums(weights)
        return (cumulative < quantile * cumulative[-1:]).astype("f").sum(0)
    # A long cumulative sum is slow, so find the chunk first, and then the state within it.
    chunks = weights.reshape(-1, _CHUNK_STATES, *weights.shape[1:])
    cumulative = _compute_cumulative_sums(chunks.sum(1))
    target = quantile * cumulative[-1:]
    is_passed = cumulative < target
    lower = jnp.where(is_passed, cumulative, 0.0).max(0)[None]
    upper = jnp.where(is_passed, jnp.inf, cumulative).min(0)[None]
    index = is_passed.sum(0, dtype=jnp.int32)
    chunk = jnp.take_along_axis(chunks, index[None, None], 0, mode="clip")[0]
    offset = find_quantile_state(chunk, (target - lower) / (upper - lower))
    return _CHUNK_STATES * index.astype("f") + offset


def _compute_cumulative_sums(values: Array, reverse: bool = False) -> Array:
    if len(values) > _MAX_MATMUL_STATES:
        return jax.lax.cumsum(values, reverse=reverse)
    triangle = np.tri(len(values), dtype="f")
    return jnp.tensordot(triangle.T if reverse else triangle, values, 1, precision="highest")


@functools.lru_cache(64)
def partition_groups(groups: Groups) -> tuple[Block, ...]:
    """Partition `groups` into few blocks with bounded padding.

    Each block adds seconds of compilation time.
    """
    states, sizes = np.array([(group.states, group.units) for group in groups]).T
    first_units = sizes.cumsum() - sizes
    is_ordinal = states > sizes
    remaining = np.argsort(-states, stable=True)
    blocks = []
    while len(remaining):
        padded = states[remaining[0]] * np.arange(1, len(remaining) + 1)
        count = np.count_nonzero(padded <= 1.5 * states[remaining].cumsum() + _PADDING_ALLOWANCE)
        members = np.sort(remaining[:count])
        remaining = remaining[count:]
        state_count = states[members].max()
        if state_count > _MAX_MATMUL_STATES:
            state_count += -state_count % _CHUNK_STATES
        state = np.arange(state_count)[:, None]
        unit_index = state - is_ordinal[members]
        is_state = state < states[members]
        has_unit = is_state & (unit_index >= 0)
        units = (first_units[members] + unit_index) * has_unit
        blocks.append(Block(members, is_ordinal[members], units, has_unit, is_state))
    return tuple(blocks)


def merge_blocks(groups: Groups, values: Sequence[Array]) -> Array:
    """Concatenate each block's `values`, of shape (n_members, n_rows), in the order of `groups`."""
    members = np.concatenate([block.members for block in partition_groups(groups)])
    return jnp.concatenate(values)[np.argsort(members)] if values[1:] else values[0]


def _locate_units(groups: Groups) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each unit's group index, its index in the group, and whether it is ordinal."""
    sizes = [group.units for group in groups]
    is_ordinal = np.repeat([group.kind == "ordinal" for group in groups], sizes)
    unit_indices = np.concatenate([np.arange(size, dtype="f") for size in sizes])
    return np.repeat(np.arange(len(groups)), sizes), unit_indices, is_ordinal


def encode_states(groups: Groups, states: Array) -> Array:
    """Encode state indices of shape (n_groups, n_rows) as units of shape (n_rows, n_units)."""
    group_index, unit_index, is_ordinal = _locate_units(groups)
    state = states[group_index].astype("f")
    unit_index = unit_index[:, None]
    units = jnp.where(is_ordinal[:, None], state > unit_index, state == unit_index)
    return (units.astype("f") + 0 * state).T  # Propagates NaN.


@functools.lru_cache(64)
def make_grouped_units(groups: Groups) -> Units:
    """Build the `Units` record of a layer that consists of `groups`."""
    blocks = partition_groups(groups)
    group_index, unit_index, is_ordinal = _locate_units(groups)
    # Index of each unit in the concatenated outputs of the blocks.
    padded = np.concatenate(
        [np.where(b.has_unit, b.units, len(group_index)).ravel() for b in blocks]
    )
    unit_order = np.argsort(padded)[: len(group_index)]

    def to_unit_major(values: Array) -> Array:
        return values.reshape(-1, len(group_index)).T

    def compute_mean(preactivation: Array, _: Array) -> Array:
        preactivations = to_unit_major(preactivation)
        means = [
            block.compute_mean(preactivations).reshape(-1, preactivations.shape[1])
            for block in blocks
        ]
        return jnp.concatenate(means)[unit_order].T.reshape(preactivation.shape)

    def sample_units(key: Array, mean: Array, _: Array) -> Array:
        means = to_unit_major(mean)
        uniform = prng.sample_uniform(key, (len(groups), means.shape[1]))
        states = merge_blocks(groups, [block.sample_states(means, uniform) for block in blocks])
        # Adding `0 * mean` propagates NaN.
        return encode_states(groups, states).reshape(mean.shape) + 0 * mean

    def compute_log_normalizer(preactivation: Array, _: Array) -> Array:
        """Return each group's log normalizer at its first unit, and 0 at its other units."""
        sums = [
            jax.nn.logsumexp(block.compute_log_weights(to_unit_major(preactivation)), 0)
            for block in blocks
        ]
        per_unit = merge_blocks(groups, sums)[group_index]
        return jnp.where(unit_index[:, None] == 0, per_unit, 0.0).T.reshape(preactivation.shape)

    def invert_mean(mean: Array, _: Array) -> Array:
        """Return the preactivations for one row of means.

        An ordinal unit's preactivation is the log odds of its state against the previous state.
        """
        previous_mean = jnp.where(unit_index == 0, 1.0, jnp.roll(mean, 1))
        next_mean = jnp.where((np.roll(unit_index, -1) == 0) | ~is_ordinal, 0.0, jnp.roll(mean, -1))
        previous_probability = jnp.where(is_ordinal, previous_mean - mean, 1.0)
        return jnp.log(
            (mean - next_mean).clip(_MIN_STATE_PROBABILITY)
            / previous_probability.clip(_MIN_STATE_PROBABILITY)
        )

    return Units(
        compute_mean,
        invert_mean,
        sample_units,
        lambda v, _: jnp.zeros_like(v),
        compute_log_normalizer,
    )
