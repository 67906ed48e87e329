"""Annealed importance sampling (AIS) between two RBMs.

Forward AIS starts from a base model of independent units, whose Z is known, and gives the target's
log Z and weighted samples. Reverse AIS starts from samples of the target, and gives a second
estimate with the opposite bias.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from adapted_dbn.models import prng
from adapted_dbn.models.matmul import apply_weights
from adapted_dbn.models.rbm import (
    RBMParams,
    compute_hidden_log_normalizer,
    compute_hidden_mean,
    compute_visible_log_normalizer,
    hidden_probabilities,
    sample_hidden,
    sample_visible,
)
from adapted_dbn.models.states import (
    compute_bias_term,
    propagate_states,
    sample_states,
    to_states,
    to_units,
)

# Resample when the standard deviation of a replicate's log weights exceeds this value.
_MAX_LOG_WEIGHT_STD = 0.7


class Chains(NamedTuple):
    """State of weighted AIS chains, in independent replicates that give a standard error.

    Attributes
    ----------
    visible : Array of shape (n_chains, n_visible)
        Visible states.
    hidden : Array of shape (n_chains, n_hidden)
        Sampled hidden states.
    log_weights : Array of shape (n_replicates, chains_per_replicate)
        Log importance weights.
    """

    visible: Array
    hidden: Array
    log_weights: Array


class Estimate(NamedTuple):
    """A Monte Carlo estimate.

    Attributes
    ----------
    value : Array
        The estimate, a scalar.
    standard_error : Array
        Standard error of `value` across replicates.
    """

    value: Array
    standard_error: Array


def independent_units(rbm: RBMParams, mean: Array | None = None) -> RBMParams:
    """Build the base model of AIS: an RBM with zero weights and zero hidden biases.

    Parameters
    ----------
    rbm : RBMParams
        Supplies the shapes, the unit types and the variances.
    mean : Array of shape (n_visible,), default=None
        Mean of the visible units. If None, the visible biases are zero.

    Returns
    -------
    RBMParams
        The base model.
    """
    zeros = jax.tree.map(jnp.zeros_like, rbm)
    bias = zeros.visible_bias
    if mean is not None:
        bias = rbm.units.inverse_mean(jnp.float32(mean), rbm.broadcast_variance(mean))
    return dataclasses.replace(zeros, visible_bias=bias, variance=rbm.variance)


def init_chains_from_visible(
    key: Array, rbm: RBMParams, visible: Array, replicate_count: int
) -> Chains:
    """Start chains at `visible` with log weights of 0, in `replicate_count` replicates."""
    hidden = sample_hidden(key, rbm, hidden_probabilities(rbm, visible))
    log_weights = jnp.zeros((replicate_count, len(visible) // replicate_count), jnp.float32)
    return Chains(visible, hidden, log_weights)


def first_chains(key: Array, independent: RBMParams, teams: int, size: int) -> Chains:
    """Sample the initial chains of forward AIS exactly from the base model.

    Parameters
    ----------
    key : Array
        PRNG key.
    independent : RBMParams
        Base model from `independent_units`.
    teams : int
        Number of independent replicates.
    size : int
        Number of chains in each replicate.

    Returns
    -------
    Chains
        `teams * size` chains, each with the base model's log Z as its log weight.
    """
    bias = independent.visible_bias
    mean = independent.units.mean(bias, independent.broadcast_variance(bias))
    means = jnp.broadcast_to(mean, (teams * size, len(mean)))
    visible = sample_visible(prng.fold_in(key, 0), independent, means)
    chains = init_chains_from_visible(prng.fold_in(key, 1), independent, visible, teams)
    return chains._replace(log_weights=chains.log_weights + compute_base_log_z(independent))


def compute_base_log_z(independent: RBMParams) -> Array:
    """Return the exact log Z of a base model from `independent_units`."""
    visible_term = compute_visible_log_normalizer(independent, independent.visible_bias)
    return visible_term + compute_hidden_log_normalizer(independent, independent.hidden_bias)


def anneal(
    key: Array,
    start: RBMParams,
    end: RBMParams,
    chains: Chains,
    steps: ArrayLike,
    resample: ArrayLike = True,
    precision: str = "float32",
) -> Chains:
    """Run AIS along the linear interpolation from `start` to `end`.

    At each intermediate model, a chain's log weight increases by the decrease in its energy, and
    the chain takes one Gibbs step. The expected weight is multiplied by Z(end) / Z(start).

    Parameters
    ----------
    key : Array
        PRNG key.
    start : RBMParams
        Initial model.
    end : RBMParams
        Final model, with the shapes, unit types and variances of `start`.
    chains : Chains
        Weighted samples of `start`.
    steps : int
        Number of interpolation steps.
    resample : bool, default=True
        Whether to resample when any replicate's log weights have a standard deviation above 0.7.
    precision : {"float32", "bfloat16"}, default="float32"
        Precision of the matrix products' operands.

    Returns
    -------
    Chains
        The chains at `end`, with updated log weights.
    """

    def compute_row_dots(a: Array, b: Array) -> Array:
        return (a * b).sum(1)

    def run_step(index: Array, carry: tuple[Chains, Array]) -> tuple[Chains, Array]:
        (states, hidden, log_weights), old_negative_energy = carry
        fraction = jnp.float32(index + 1) / jnp.float32(steps)
        step_key = prng.fold_in(key, index)
        rbm = jax.tree.map(lambda a, b: a + fraction * (b - a), start, end)
        # The negative energy reuses the preactivations of the Gibbs step.
        preactivation = propagate_states(rbm, states, precision)
        new_negative_energy = compute_row_dots(hidden, preactivation)
        new_negative_energy += compute_bias_term(rbm, states)
        log_weights += (new_negative_energy - old_negative_energy).reshape(log_weights.shape)
        hidden = sample_hidden(
            prng.fold_in(step_key, 0), rbm, compute_hidden_mean(rbm, preactivation)
        )
        hidden, log_weights = jax.lax.cond(
            resample & (log_weights.std(1).max() > _MAX_LOG_WEIGHT_STD),
            lambda: resample_systematic(prng.fold_in(step_key, 1), hidden, log_weights),
            lambda: (hidden, log_weights),
        )
        states, negative_energy = sample_states(prng.fold_in(step_key, 2), rbm, hidden, precision)
        negative_energy += compute_row_dots(hidden, rbm.hidden_bias[None])
        return Chains(states, hidden, log_weights), negative_energy

    states = to_states(start, chains.visible)
    negative_energy = compute_row_dots(chains.hidden, propagate_states(start, states, precision))
    negative_energy += compute_bias_term(start, states)
    carry = (chains._replace(visible=states), negative_energy)
    chains, _ = jax.lax.fori_loop(0, steps, run_step, carry)
    return chains._replace(visible=to_units(end, chains.visible))


def resample_systematic(key: Array, states: Array, log_weights: Array) -> tuple[Array, Array]:
    """Resample `states` within each replicate, preserving the replicate's total weight.

    Large RBM weights stop the chains from mixing. Without resampling, one chain then ends with all
    of the importance weight.
    """
    replicate_count, size = log_weights.shape
    indices = jnp.arange(size, dtype="f")[None]
    positions = (indices + prng.sample_uniform(key, (replicate_count, 1))) / size
    largest = log_weights.max(1, keepdims=True)
    # A product with a triangle compiles to one kernel, and `cumsum` to five.
    cumulative = apply_weights(jnp.exp(log_weights - largest), jnp.tri(size, dtype="f"))
    total = cumulative[:, -1:]
    rows = (cumulative[:, None] < (positions * total)[..., None]).sum(-1).clip(0, size - 1)
    rows += size * jnp.arange(replicate_count, dtype=rows.dtype)[:, None]
    return states[rows.ravel()], jnp.broadcast_to(largest + jnp.log(total / size), rows.shape)


def mean_weight(chains: Chains) -> Estimate:
    """Return the log mean importance weight of `chains` and its standard error.

    The error is computed across replicates, so it excludes bias from modes that no replicate
    visits.

    Parameters
    ----------
    chains : Chains
        Output of `anneal`.

    Returns
    -------
    Estimate
        After forward AIS, the estimate of log Z in nats. The error is NaN with one replicate.
    """
    log_means = _compute_log_mean_exp(chains.log_weights)
    value = _compute_log_mean_exp(log_means)
    return Estimate(value, jnp.exp(log_means - value).std(ddof=1) / math.sqrt(len(log_means)))


def is_significantly_higher(estimate: Estimate, other: Estimate) -> Array:
    """Return whether `estimate` exceeds `other` by three times their summed standard errors."""
    return estimate.value - other.value > 3 * (estimate.standard_error + other.standard_error)


def _compute_log_mean_exp(log_values: Array) -> Array:
    return jax.nn.logsumexp(log_values, axis=-1) - math.log(log_values.shape[-1])
