"""Datasets as pytrees, and batches of a fixed shape, so that an epoch is one compiled loop."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from adapted_dbn.errors import InputError
from adapted_dbn.models import prng
from adapted_dbn.models.groups import Groups
from adapted_dbn.settings import Settings
from adapted_dbn.training.sparse import SparseRows, take_rows

UNLABELLED = -1
_MAX_BLOCK_ROWS = 512


@struct.dataclass
class Rows:
    """A set of rows, as a pytree whose leaves are `x`, `y`, `weight` and `count`.

    Attributes
    ----------
    x : Array of shape (n_rows, n_features)
        Features in float32. The engine also accepts a CSR matrix.
    y : Array of shape (n_rows,)
        Class indices, or `UNLABELLED` (-1).
    classes : int
        Number of classes.
    weight : Array of shape (n_rows,) or None
        Row weights in float32. None means ones.
    groups : tuple of Group
        Unit groups of the columns, for `visible="mixed"`.
    has_gaps : bool
        Whether NaN marks missing values in `x`.
    count : Array or None
        Number of leading rows that hold data. The rest are padding, so that similar sizes share one
        compiled program. None means all rows.
    image_shape : tuple of int or None
        The shape of the image that each row flattens, for augmentation.
    linear_count : int
        Number of trailing columns of `x` that `linear_inputs` appends. Pretraining has none.
    """

    x: Any
    y: Array | np.ndarray
    classes: int = struct.field(pytree_node=False)
    weight: Array | np.ndarray | None = None
    groups: Groups = struct.field(pytree_node=False, default=())
    has_gaps: bool = struct.field(pytree_node=False, default=False)
    count: Array | np.ndarray | None = None
    image_shape: tuple[int, ...] | None = struct.field(pytree_node=False, default=None)
    linear_count: int = struct.field(pytree_node=False, default=0)

    @property
    def size(self) -> int | Array | np.ndarray:
        return len(self.y) if self.count is None else self.count

    @property
    def weighted_targets(self) -> Array:
        """The one-hot labels times the row weights, of shape (n_rows, n_classes)."""
        one_hot = jax.nn.one_hot(self.y, self.classes, dtype=jnp.float32)
        is_data = jnp.arange(len(self.y), dtype=jnp.int32) < self.size
        weight = jnp.where(is_data, 1 if self.weight is None else self.weight, 0)
        targets = one_hot * weight.astype("f")[:, None]
        return mark_invalid_labels(targets, self.y[:, None], self.classes)

    @property
    def host_weighted_targets(self) -> np.ndarray:
        """`weighted_targets` in float64 NumPy, in which equal error counts tie exactly."""
        one_hot = np.equal.outer(self.y, range(self.classes)).astype(float)
        return one_hot if self.weight is None else one_hot * np.asarray(self.weight)[:, None]


class TrialData(NamedTuple):
    """The training and validation rows of a trial."""

    train: Rows
    valid: Rows | None = None
    with_unlabelled: Rows | None = None  # If not None, replaces `train` in pretraining.

    @property
    def pretraining(self) -> Rows:
        return self.with_unlabelled or self.train


class Batch(NamedTuple):
    """The rows of one training step.

    Attributes
    ----------
    x : Array of shape (batch_size, n_features)
        Features in float32.
    y : Array of shape (batch_size,)
        Class indices, or `UNLABELLED`.
    weight : Array of shape (batch_size,)
        Row weights divided by the batch size. Rows that pad the last batch have 0, so its update is
        proportionally smaller.
    """

    x: Array
    y: Array
    weight: Array


def find_invalid_labels(labels: Array | np.ndarray, classes: int) -> Array | np.ndarray:
    return (labels < UNLABELLED) | (labels >= classes)


def check_labels(rows: Rows) -> None:
    """Raise `InputError` if a label is not a class index or `UNLABELLED`, unless it is traced."""
    if isinstance(rows.y, jax.core.Tracer):
        return
    labels = np.asarray(rows.y)
    if find_invalid_labels(labels, rows.classes).any():
        raise InputError(
            f"labels must be from 0 to {rows.classes - 1} for classes={rows.classes}, or "
            f"{UNLABELLED} for an unlabelled row; got labels from {labels.min()} to {labels.max()}"
        )


def mark_invalid_labels(weight: Array, labels: Array | np.ndarray, classes: int) -> Array:
    """Return `weight` with NaN for each invalid label, which then reaches every result."""
    return jnp.where(find_invalid_labels(labels, classes), jnp.nan, weight)


def replace_masked_rows(batch: Batch) -> Batch:
    """Overwrite the rows of weight 0 with copies of the other rows. The weights do not change.

    Masked rows are padding or held out, so a user's function that mixes rows must not read them.
    """
    is_active = batch.weight != 0
    indices = jnp.arange(len(is_active), dtype=jnp.int32)
    active_indices = jnp.nonzero(is_active, size=len(indices))[0].astype(jnp.int32)
    active_count = is_active.sum(dtype=jnp.int32)
    sources = jnp.where(is_active, indices, active_indices[indices % active_count.clip(1)])
    x = jnp.where(active_count > 0, batch.x[sources], 0.0)
    y = jnp.where(active_count > 0, batch.y[sources], 0)
    return Batch(x, y, batch.weight)


def round_up_to_bucket(row_count: int) -> int:
    """Round `row_count` up to a bucket size: 32, 64, 96, 128, 192, 256 and so on."""
    step = max(2 ** (row_count.bit_length() - 2), 32)
    return -(-row_count // step) * step


def shuffle_row_indices(key: Array, rows: Rows) -> Array:
    """Return a random order of the row indices. Padding rows come last and do not affect it."""
    return prng.sample_permutation(key, len(rows.y), rows.count)


def _split_into_batches(order: Array, batch_size: int, count: ArrayLike) -> tuple[Array, Array]:
    """Split `order` into row indices and weights, each of shape (n_steps, batch_size).

    Entries after the first `count` are padding, with a weight of 0.
    """
    size = min(batch_size, len(order))
    padding = (0, -len(order) % size)
    weights = jnp.where(jnp.arange(sum(padding) + len(order)) < count, jnp.float32(1 / size), 0)
    order = jnp.pad(order, padding)
    return jnp.where(weights > 0, order, 0).reshape(-1, size), weights.reshape(-1, size)


def _gather_batch(rows: Rows, indices: Array, weight: Array) -> Batch:
    take = partial(jnp.take, indices=indices, axis=0, mode="clip")
    x = take_rows(rows.x, indices) if isinstance(rows.x, SparseRows) else take(rows.x)
    if rows.weight is not None:
        weight = weight * take(rows.weight).astype(jnp.float32)
    return Batch(x.astype(jnp.float32), take(rows.y), weight)


def scan_epoch[State](
    key: Array,
    step: Callable[[Array, State, Batch, Array], tuple[State, Array]],
    state: State,
    rows: Rows,
    batch_size: int,
    by_weight: bool = False,
) -> tuple[State, Array]:
    """Run `step(key, state, batch, epoch_fraction)` over `rows` in a random order.

    `step` returns the next state and the batch's weighted loss. The result is the final state and
    the mean loss per row. `by_weight` resamples rows in proportion to their weights, so that
    batches spend no computation on rows of negligible weight.
    """
    order = shuffle_row_indices(prng.fold_in(key, 0), rows)
    if by_weight and rows.weight is not None:
        order = _resample_by_weight(key, order, rows)
        rows = dataclasses.replace(rows, weight=None)
    indices, weights = _split_into_batches(order, batch_size, rows.size)
    step_count = -(-rows.size // indices.shape[1])

    def run_step(step_index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, loss_sum = carry
        index = jnp.int32(step_index)
        batch = _gather_batch(rows, indices[index], weights[index])
        epoch_fraction = _to_float32(index) / _to_float32(step_count)
        state, loss = step(prng.fold_in(key, index + 1), state, batch, epoch_fraction)
        return state, loss_sum + loss

    state, loss_sum = jax.lax.fori_loop(0, step_count, run_step, (state, jnp.float32(0)))
    return state, loss_sum * (indices.shape[1] / sum_row_weights(rows))


def _to_float32(number: ArrayLike) -> Array:
    return jnp.asarray(number).astype(jnp.float32)


def sample_batch(key: Array, rows: Rows, size: int) -> Batch:
    """Sample `size` rows uniformly with replacement."""
    indices = (prng.sample_uniform(key, (size,)) * _to_float32(rows.size)).astype(jnp.int32)
    return _gather_batch(rows, indices, jnp.full(size, 1 / size, jnp.float32))


def _resample_by_weight(key: Array, order: Array, rows: Rows) -> Array:
    """Resample systematically: each row's count is its expected count, rounded up or down."""
    weight: Any = rows.weight
    cumulative_weights = jax.lax.associative_scan(
        jnp.maximum, jnp.where(weight > 0, jnp.cumsum(weight), 0.0)
    )
    offsets = order.astype("f") + prng.sample_uniform(key, ())
    positions = offsets * (cumulative_weights[-1] / _to_float32(rows.size))
    positions = jnp.minimum(positions, cumulative_weights[-1])
    return jnp.searchsorted(cumulative_weights, positions).astype(order.dtype)


def sum_row_weights(rows: Rows) -> Array:
    if rows.weight is None:
        return _to_float32(rows.size)
    return jnp.sum(rows.weight, dtype=jnp.float32)


def _split_into_blocks(rows: Rows) -> tuple[Array, Array]:
    row_count = len(rows.y)
    block_count = -(-row_count // _MAX_BLOCK_ROWS)
    return _split_into_batches(jnp.arange(row_count), -(-row_count // block_count), rows.size)


def map_blocks(function: Callable[[Array], Array], rows: Rows) -> Array:
    """Compute `function(rows.x)` in blocks of rows, to bound memory."""
    results = jax.lax.map(
        lambda block: function(_gather_batch(rows, *block).x), _split_into_blocks(rows)
    )
    return results.reshape(-1, results.shape[-1])[: len(rows.y)]


def compute_row_mean(function: Callable[[Array], Array], rows: Rows) -> Array:
    """Compute the weighted mean of `function(rows.x)` in blocks, to bound memory."""

    def sum_block(block: tuple[Array, Array]) -> Array:
        x, _, weight = _gather_batch(rows, block[0], (block[1] > 0).astype(jnp.float32))
        return (function(x).T * weight[None]).sum(-1)

    return jax.lax.map(sum_block, _split_into_blocks(rows)).sum(0) / sum_row_weights(rows)


def to_single_precision(settings: Settings) -> Settings:
    """Cast the leaves of `settings` to float32 or int32, even under `JAX_ENABLE_X64`.

    Python values of custom hyperparameters stay as they are, as they may determine a shape.
    """

    def cast_leaf(leaf: ArrayLike) -> Array:
        return jnp.asarray(leaf, "f" if jnp.result_type(leaf).kind == "f" else jnp.int32)

    custom_values = {
        name: value if isinstance(value, int | float | str) else jax.tree.map(cast_leaf, value)
        for name, value in settings.custom_values.items()
    }
    built_in = dataclasses.replace(settings, method_params={}, code_values={})
    return dataclasses.replace(jax.tree.map(cast_leaf, built_in), method_params=custom_values)


def is_finite(values: object) -> Array:
    float_leaves = (
        leaf for leaf in jax.tree.leaves(values) if jnp.issubdtype(leaf.dtype, jnp.floating)
    )
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in float_leaves]).all()
