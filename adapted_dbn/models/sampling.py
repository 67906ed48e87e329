"""Unconditional and class-conditional sampling from an RBM or a stack."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from adapted_dbn.models import annealing, prng
from adapted_dbn.models.chains import gibbs_step, jump
from adapted_dbn.models.codes import mix
from adapted_dbn.models.rbm import (
    RBMParams,
    hidden_probabilities,
    sample_hidden,
    sample_visible,
    visible_mean,
)

_STEPS_PER_JUMP = 3


def sample_means(
    key: Array,
    rbms: tuple[RBMParams, ...],
    count: int,
    steps: int = 1000,
    code: ArrayLike = 0.5,
    p: ArrayLike = 1.0,
    precision: str = "float32",
) -> Array:
    """Run Gibbs chains in the top RBM, sample down the stack, and return E[v | h].

    The means give smoother images than the samples of `sample`.

    Parameters
    ----------
    key : Array
        PRNG key.
    rbms : tuple of RBMParams
        The stack, bottom layer first.
    count : int
        Number of chains, each of which gives one row.
    steps : int, default=1000
        Number of Gibbs steps.
    code : array-like, default=0.5
        Initial hidden probabilities of the top RBM, broadcastable to (count, n_top_hidden). With
        `p` < 1, a class's `block_code` samples that class.
    p : float, default=1.0
        Weight of the activations when Eq. 4 mixes in `code` after each step. With 1, sampling is
        unconditional.
    precision : {"float32", "bfloat16"}, default="float32"
        Precision of the matrix products' operands.

    Returns
    -------
    Array of shape (count, n_visible)
        Conditional means of the bottom layer's visible units.
    """
    top = rbms[-1]
    start = jnp.broadcast_to(jnp.float32(code), (count, len(top.hidden_bias)))

    def run_step(index: Array, hidden: Array) -> Array:
        phase = gibbs_step(prng.fold_in(prng.fold_in(key, 0), index), top, hidden, True, precision)
        return mix(phase.hidden, start, p)

    return _sample_downward(key, rbms, jax.lax.fori_loop(0, steps, run_step, start), precision)


def annealed_means(
    key: Array,
    rbms: tuple[RBMParams, ...],
    count: int,
    steps: int = 1000,
    mean: Array | None = None,
    anchors: Array | None = None,
) -> Array:
    """Sample like `sample_means`, with the correct probabilities for separated modes.

    The chains are annealed from independent units and resampled by their importance weights. Gibbs
    steps then decorrelate the duplicates, and Metropolis jumps recover any lost mode.

    Parameters
    ----------
    key : Array
        PRNG key.
    rbms : tuple of RBMParams
        The stack, bottom layer first.
    count : int
        Number of chains, each of which gives one row.
    steps : int, default=1000
        Total number of steps. The first half anneal.
    mean : Array of shape (n_top_visible,), default=None
        Mean of the top RBM's input, for the base model. If None, its biases are zero.
    anchors : Array of shape (n_anchors, n_top_hidden), default=None
        Hidden states for `jump`, such as those of the data. None disables the jumps.

    Returns
    -------
    Array of shape (count, n_visible)
        Conditional means of the bottom layer's visible units.
    """
    top = rbms[-1]
    keys = [prng.fold_in(prng.fold_in(key, 0), stream) for stream in range(5)]
    start = annealing.independent_units(top, mean)
    chains = annealing.first_chains(keys[0], start, 1, count)
    chains = annealing.anneal(keys[1], start, top, chains, steps - steps // 2)
    visible, _ = annealing.resample_systematic(keys[2], chains.visible, chains.log_weights)
    hidden = hidden_probabilities(top, visible)

    def run_step(index: Array, hidden: Array) -> Array:
        phase = gibbs_step(prng.fold_in(keys[3], index), top, hidden)
        if anchors is None:
            return phase.hidden
        return jax.lax.cond(
            index % _STEPS_PER_JUMP == 0,
            lambda: jump(prng.fold_in(keys[4], index), top, phase.visible, anchors).hidden,
            lambda: phase.hidden,
        )

    return _sample_downward(key, rbms, jax.lax.fori_loop(0, steps // 2, run_step, hidden))


def _sample_downward(
    key: Array, rbms: tuple[RBMParams, ...], mean: Array, precision: str = "float32"
) -> Array:
    """Sample down the stack from the top layer's hidden `mean`, and return the visible means."""
    for depth, rbm in enumerate(reversed(rbms), start=1):
        mean = visible_mean(rbm, sample_hidden(prng.fold_in(key, depth), rbm, mean), precision)
    return mean


def sample(
    key: Array,
    rbms: tuple[RBMParams, ...],
    count: int,
    steps: int = 1000,
    code: ArrayLike = 0.5,
    p: ArrayLike = 1.0,
    precision: str = "float32",
) -> Array:
    """Sample rows from an RBM or a stack: `sample_means`, followed by `sample_visible`.

    Parameters
    ----------
    key : Array
        PRNG key.
    rbms : tuple of RBMParams
        The stack, bottom layer first.
    count : int
        Number of chains, each of which gives one row.
    steps : int, default=1000
        Number of Gibbs steps.
    code : array-like, default=0.5
        Initial hidden probabilities of the top RBM, broadcastable to (count, n_top_hidden). With
        `p` < 1, a class's `block_code` samples that class.
    p : float, default=1.0
        Weight of the activations when Eq. 4 mixes in `code` after each step. With 1, sampling is
        unconditional.
    precision : {"float32", "bfloat16"}, default="float32"
        Precision of the matrix products' operands.

    Returns
    -------
    Array of shape (count, n_visible)
        Visible states of the bottom layer.
    """
    mean = sample_means(prng.fold_in(key, 0), rbms, count, steps, code, p, precision)
    return sample_visible(prng.fold_in(key, 1), rbms[0], mean)
