"""Class codes, and Eq. 4, which mixes one into the hidden layer during pretraining."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from adapted_dbn.errors import InputError
from adapted_dbn.models import prng
from adapted_dbn.models.matmul import apply_weights, sum_outer_products
from adapted_dbn.models.network import Dense
from adapted_dbn.models.plugins import Keywords, Plugin
from adapted_dbn.models.rbm import INITIAL_WEIGHT_STD


@dataclasses.dataclass(frozen=True)
class Code(Plugin):
    """A class code: the target S of Eq. 4 for each labelled row's hidden layer.

    Each function may also name `key`, `progress`, `row_count`, `image_shape` and any of
    `hyperparameters`.

    Attributes
    ----------
    name : str
        Name in the store.
    apply : callable
        `apply(state, hidden, labels, classes)` returns S, of shape (n_rows, n_hidden) with values
        in [0, 1].
    init : callable or None
        `init(key, n_hidden, classes)` returns the initial state. If None, the state is None.
    update : callable or None
        `update(state, hidden, labels, step_sizes)` returns the next state. `step_sizes` has shape
        (n_rows,).
    version : int
        Increment it to stop the reuse of stored results.
    hyperparameters : mapping
        The names and defaults of the functions' hyperparameters.
    program : str
        Hash of the traced functions. The engine sets it.
    """

    kind: ClassVar = "code"
    signatures: ClassVar = {
        "apply": ("state", "hidden", "labels", "classes"),
        "init": ("key", "n_hidden", "classes"),
        "update": ("state", "hidden", "labels", "step_sizes"),
    }
    stream: ClassVar = 2000

    name: str
    apply: Callable[..., Array]
    init: Callable[..., Any] | None = None
    update: Callable[..., Any] | None = None
    version: int = 1
    hyperparameters: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    program: str = ""

    def init_state(self, keywords: Keywords, key: Array, hidden_count: int, classes: int) -> Any:
        return self.call("init", keywords, key, hidden_count, classes) if self.init else None

    def compute_code(
        self, keywords: Keywords, state: Any, hidden: Array, labels: Array, classes: int
    ) -> Array:
        """Compute S, broadcast to the shape of `hidden`."""
        code = self.call("apply", keywords, state, hidden, labels, classes)
        try:
            return jnp.broadcast_to(jnp.asarray(code, jnp.float32), hidden.shape)
        except (TypeError, ValueError):
            raise InputError(
                f"{self.describe_function('apply')} must return an array of shape "
                f"(n_rows, n_hidden) = {hidden.shape}; got {jax.tree.map(jnp.shape, code)}"
            ) from None

    def update_state(
        self, keywords: Keywords, state: Any, hidden: Array, labels: Array, step_sizes: Array
    ) -> Any:
        if self.update is None:
            return state
        next_state = self.call("update", keywords, state, hidden, labels, step_sizes)
        self.check_result("update", next_state, state)
        return next_state


def mix(hidden: Array, code: ArrayLike, p: ArrayLike) -> Array:
    """Mix a class code into the hidden activations by Eq. 4: h = p h + (1 - p) S.

    Parameters
    ----------
    hidden : Array of shape (n_rows, n_hidden)
        Hidden probabilities h.
    code : array-like
        The code S, broadcastable to `hidden`.
    p : float or array-like
        Weight of `hidden`, in [0, 1]. With 1, the code has no effect.

    Returns
    -------
    Array of shape (n_rows, n_hidden)
        The mixed activations.

    Examples
    --------
    >>> mix(jnp.array([[0.5, 0.5]]), jnp.array([[1.0, 0.0]]), p=0.5).tolist()
    [[0.75, 0.25]]
    """
    return hidden * p + (1 - p) * code


def assign_class_blocks(hidden_count: int, classes: int) -> Array:
    """Return each hidden unit's class under Prop1. Block sizes differ by at most one.

    >>> assign_class_blocks(5, 2).tolist()
    [0, 0, 0, 1, 1]
    """
    size, remainder = divmod(hidden_count, classes)
    unit = jnp.arange(hidden_count, dtype=jnp.int32)
    return jnp.maximum(unit // (size + 1), (unit - remainder) // size)


def block_code(state: None, hidden: Array, labels: Array, classes: int) -> Array:
    """Compute Prop1's code: ones in the block of hidden units assigned to the row's class.

    The blocks are contiguous and disjoint, and their sizes differ by at most one.

    Parameters
    ----------
    state : None
        Unused.
    hidden : Array of shape (n_rows, n_hidden)
        Hidden probabilities. Only the shape is used.
    labels : Array of shape (n_rows,)
        Class indices.
    classes : int
        Number of classes.

    Returns
    -------
    Array of shape (n_rows, n_hidden)
        The binary code.

    Examples
    --------
    >>> block_code(None, jnp.zeros((2, 3)), jnp.array([0, 1]), classes=2).tolist()
    [[1.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """
    return (assign_class_blocks(hidden.shape[1], classes)[None] == labels[:, None]).astype(
        jnp.float32
    )


def ranked_code(head: Dense, hidden: Array, labels: Array, classes: int) -> Array:
    """Compute Prop2's code: ones at the units that contribute most to the row's class logit.

    Unit j contributes `head.weights[label, j] * hidden[j]`. Ties go to the lowest index.

    Parameters
    ----------
    head : Dense
        Softmax head, with weights of shape (classes, n_hidden).
    hidden : Array of shape (n_rows, n_hidden)
        Hidden probabilities, before mixing.
    labels : Array of shape (n_rows,)
        Class indices.
    classes : int
        Number of classes.

    Returns
    -------
    Array of shape (n_rows, n_hidden)
        The binary code, with `n_hidden // classes` ones in each row.
    """
    contributions = jnp.asarray(head.weights)[labels] * hidden
    return compute_top_k_mask(contributions, hidden.shape[1] // classes).astype(jnp.float32)


def constant_code(state: None, hidden: Array, labels: Array, classes: int) -> Array:
    """Compute the control code, which has Prop1's mean activation and no label information.

    Parameters
    ----------
    state : None
        Unused.
    hidden : Array of shape (n_rows, n_hidden)
        Hidden probabilities. Only the shape is used.
    labels : Array of shape (n_rows,)
        Unused.
    classes : int
        Number of classes.

    Returns
    -------
    Array of shape (n_rows, n_hidden)
        `1 / classes` everywhere.
    """
    return jnp.full_like(hidden, 1 / classes)


def init_head(key: Array, hidden: int, classes: int) -> Dense:
    # A zero head would give every class the same code.
    weights = INITIAL_WEIGHT_STD * prng.sample_normal(key, (classes, hidden))
    return Dense(weights, jnp.zeros(classes, jnp.float32))


def update_head(head: Dense, hidden: Array, labels: Array, step_sizes: Array) -> Dense:
    """Take one SGD step of softmax regression on the unmixed activations `hidden`."""
    predicted = jax.nn.softmax(apply_weights(hidden, head.weights) + head.bias[None])
    error = step_sizes[:, None] * (jax.nn.one_hot(labels, len(head.bias), dtype="f") - predicted)
    return Dense(head.weights + sum_outer_products([error], [hidden]), head.bias + error.sum(0))


def compute_top_k_mask(scores: Array, count: int) -> Array:
    """Select exactly the `count` largest `scores` of each row. Ties go to the lowest index."""
    bits = lax.bitcast_convert_type(scores, jnp.int32)
    # The integers have the order of the floats, with -0.0 equal to 0.0.
    ranks = jnp.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    threshold, selected_count = lax.platform_dependent(
        ranks,
        cpu=partial(_bisect_for_threshold, count=count),
        default=partial(_sort_for_threshold, count=count),
    )

    def break_ties() -> Array:
        above = ranks > threshold[:, None]
        tied = ranks == threshold[:, None]
        return above | (tied & (tied.cumsum(1) <= count - above.sum(1, keepdims=True)))

    return lax.cond(
        (selected_count == count).all(), lambda: ranks >= threshold[:, None], break_ties
    )


def _sort_for_threshold(ranks: Array, count: int) -> tuple[Array, Array]:
    """Return each row's threshold and the number of `ranks` at or above it.

    That number is `count`, or more with ties.
    """
    threshold = jnp.sort(ranks, axis=1, stable=False)[:, -count]
    return threshold, (ranks >= threshold[:, None]).sum(1, dtype=jnp.float32)


def _bisect_for_threshold(ranks: Array, count: int) -> tuple[Array, Array]:
    """Find a threshold like `_sort_for_threshold`, one bit per iteration.

    On a CPU this is many times faster than sorting. A GPU would synchronise with the host at each
    bit.
    """
    rows, width = ranks.shape

    def should_continue(carry: tuple[Array, Array, Array]) -> Array:
        stride, _, selected_count = carry
        return (stride != 0) & (selected_count != count).any()

    def refine_threshold(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        stride, threshold, selected_count = carry
        candidate = threshold + stride
        # A matrix product is the fastest row sum on a CPU, and is exact for these counts.
        is_selected = (ranks >= candidate[:, None]).astype(jnp.float32)
        candidate_count = is_selected @ jnp.ones(width, jnp.float32)
        is_accepted = candidate_count >= count
        return (
            lax.shift_right_logical(stride, jnp.int32(1)),
            jnp.where(is_accepted, candidate, threshold),
            jnp.where(is_accepted, candidate_count, selected_count),
        )

    # The first stride is 2**31, which overflows the minimum int32 to zero.
    min_int32 = jnp.int32(-(2**31))
    start = (min_int32, jnp.full(rows, min_int32), jnp.full(rows, width, jnp.float32))
    return lax.while_loop(should_continue, refine_threshold, start)[1:]


# The names enter the store's keys.
BLOCKS = Code("blocks", block_code)
"""Prop1: see `block_code`."""
RANKED = Code("ranked", ranked_code, init_head, update_head)
"""Prop2: see `ranked_code`. Its state is a softmax head that trains with the RBM."""
CONSTANT = Code("constant", constant_code)
"""The label-free control: see `constant_code`."""
BUILT_IN_CODES = (BLOCKS, RANKED, CONSTANT)
