"""Likelihoods of an RBM, in nats. For Gaussian units they are log densities."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp, sigmoid, softplus

from adapted_dbn.errors import InputError
from adapted_dbn.models import annealing, prng
from adapted_dbn.models.annealing import Estimate
from adapted_dbn.models.groups import BIT, Groups, encode_states
from adapted_dbn.models.rbm import (
    RBMParams,
    compute_hidden_log_normalizer,
    compute_hidden_preactivation,
    compute_visible_log_normalizer,
    compute_visible_preactivation,
    free_energy,
    hidden_probabilities,
    visible_mean,
)

MAX_ENUMERATED_UNITS = 25
_STATES_PER_BLOCK = 1024
# With larger weights, a product of this many factors could overflow float32.
_FACTORS_PER_LOG = 8
_MAX_FACTOR_WEIGHT = 10.0
_REPLICATE_COUNT = 5  # Independent AIS replicates for each base model.


def reconstruction_error(rbm: RBMParams, visible: Array) -> Array:
    """Compute the error of reconstructing `visible` from its hidden means, without sampling.

    Parameters
    ----------
    rbm : RBMParams
        Parameters of the RBM.
    visible : Array of shape (n_rows, n_visible)
        Visible states.

    Returns
    -------
    Array of shape (n_rows,)
        Mean squared difference over the features.
    """
    return ((visible - visible_mean(rbm, hidden_probabilities(rbm, visible))) ** 2).mean(-1)


def pseudo_likelihood(rbm: RBMParams, visible: Array) -> Array:
    """Compute the log pseudo-likelihood: the sum over all units i of log P(v_i | the others).

    Parameters
    ----------
    rbm : RBMParams
        An RBM with binary visible units. Any other kind raises `InputError`.
    visible : Array of shape (n_rows, n_visible)
        Visible states.

    Returns
    -------
    Array of shape (n_rows,)
        Log pseudo-likelihoods in nats.
    """
    if rbm.kind != "binary":
        kind = rbm.kind if isinstance(rbm.kind, str) else "mixed"
        raise InputError(
            f"pseudo_likelihood requires binary visible units; rbm has {kind} ones. "
            "Use log_likelihood or reconstruction_error"
        )

    rows = jnp.asarray(visible, jnp.float32)
    flips = 1 - 2 * rows
    preactivations = compute_hidden_preactivation(rbm, rows)
    if rbm.hidden_kind == "binary":
        can_multiply = (abs(flips) == 1).all() & (abs(rbm.weights).max() < _MAX_FACTOR_WEIGHT)
        hidden_terms = jax.lax.cond(
            can_multiply, _multiply_flip_ratios, _sum_flip_changes, rbm, preactivations, flips
        )
    else:
        hidden_terms = _sum_flip_changes(rbm, preactivations, flips)
    return -softplus(flips * rbm.visible_bias[None] + hidden_terms).sum(1)


def _sum_flip_changes(rbm: RBMParams, preactivations: Array, flips: Array) -> Array:
    """Return the change in the hidden log normalizer when each visible unit alone is flipped."""

    def compute_unit_log_normalizers(preactivation: Array) -> Array:
        return compute_hidden_log_normalizer(rbm, preactivation[..., None])

    def sum_row_changes(arguments: tuple[Array, Array]) -> Array:
        preactivation, flip = arguments
        flipped = compute_unit_log_normalizers(preactivation[:, None] + rbm.weights * flip[None])
        return (flipped - compute_unit_log_normalizers(preactivation)[:, None]).sum(0)

    return jax.lax.map(sum_row_changes, (preactivations, flips))


def _multiply_flip_ratios(rbm: RBMParams, preactivations: Array, flips: Array) -> Array:
    """Return `_sum_flip_changes` for bits and binary hidden units, with far fewer logarithms.

    A flip multiplies a hidden unit's normalizer by P(off) + P(on) exp(±w).
    """

    def split_units(values: Array) -> Array:
        padded = jnp.pad(values, ((0, -len(values) % _FACTORS_PER_LOG), (0, 0)))
        return padded.reshape(-1, _FACTORS_PER_LOG, values.shape[1])

    def add_log_product(total: Array, units: tuple[Array, ...]) -> tuple[Array, None]:
        factors = (
            off[:, None] + on[:, None] * jnp.where(flips > 0, gain[None], loss[None])
            for off, on, gain, loss in zip(*units, strict=True)
        )
        return total + jnp.log(math.prod(factors)), None

    by_unit = split_units(preactivations.T)
    weights = split_units(rbm.weights)
    units = sigmoid(-by_unit), sigmoid(by_unit), jnp.exp(weights), jnp.exp(-weights)
    return jax.lax.scan(add_log_product, jnp.zeros_like(flips), units)[0]


def _get_visible_groups(rbm: RBMParams) -> Groups:
    """Return the visible groups, or an empty tuple if the states are not enumerable."""
    if isinstance(rbm.kind, str):
        return (BIT,) * rbm.weights.shape[1] * (rbm.kind == "binary")
    return rbm.kind


def _count_layer_states(rbm: RBMParams) -> tuple[float, float]:
    """Count the visible and the hidden states. A continuous or huge layer has infinity."""
    groups = _get_visible_groups(rbm)
    visible_bits = sum(math.log2(group.states) for group in groups) if groups else math.inf
    hidden_bits = len(rbm.weights) if rbm.hidden_kind == "binary" else math.inf
    visible, hidden = (
        round(2**bits) if bits < 40 else math.inf for bits in (visible_bits, hidden_bits)
    )
    return visible, hidden


def count_enumerated_states(rbm: RBMParams) -> float:
    """Count the states that `log_partition` would sum over."""
    return min(_count_layer_states(rbm))


def log_partition(rbm: RBMParams) -> Array:
    """Compute the exact log Z by enumerating the layer with fewer states.

    Parameters
    ----------
    rbm : RBMParams
        An RBM in which one layer has at most 2**25 states. Any other raises `InputError`.

    Returns
    -------
    Array
        Scalar log Z in nats.

    Examples
    --------
    >>> rbm = RBMParams(jnp.zeros((2, 3)), jnp.zeros(3), jnp.zeros(2))
    >>> round(math.exp(log_partition(rbm)))
    32
    """
    visible_states, hidden_states = _count_layer_states(rbm)
    if (count := min(visible_states, hidden_states)) > 2**MAX_ENUMERATED_UNITS:
        raise InputError(
            f"the exact log Z requires a binary layer of at most {MAX_ENUMERATED_UNITS} units, or "
            f"a layer with as few states; got rbm.weights of shape {rbm.weights.shape}. "
            "Use annealed_log_partition"
        )
    over_visible = visible_states < hidden_states
    block_size = min(count, _STATES_PER_BLOCK)
    groups = _get_visible_groups(rbm) if over_visible else (BIT,) * len(rbm.weights)
    sizes = np.array([group.states for group in groups], np.int32)[:, None]

    def sum_block(first_index: Array) -> Array:
        indices = first_index + jnp.arange(block_size, dtype=jnp.int32)
        strides = sizes.cumprod(0, np.int32) // sizes
        states = encode_states(groups, indices[None] // strides % sizes)
        if over_visible:
            log_weights = -free_energy(rbm, states)
        else:
            bias_term = (states * rbm.hidden_bias[None]).sum(1)
            preactivation = compute_visible_preactivation(rbm, states)
            log_weights = bias_term + compute_visible_log_normalizer(rbm, preactivation)
        return logsumexp(jnp.where(indices < count, log_weights, -jnp.inf))

    return logsumexp(jax.lax.map(sum_block, jnp.arange(0, count, block_size, dtype=jnp.int32)))


def log_likelihood(rbm: RBMParams, visible: Array, log_z: Array | None = None) -> Array:
    """Compute log P(v) = -F(v) - log Z for each row.

    Parameters
    ----------
    rbm : RBMParams
        Parameters of the RBM.
    visible : Array of shape (n_rows, n_visible)
        Visible states.
    log_z : Array, default=None
        Scalar estimate of log Z. If None, `log_partition` computes the exact value.

    Returns
    -------
    Array of shape (n_rows,)
        Log-likelihoods in nats.
    """
    return -free_energy(rbm, visible) - (log_partition(rbm) if log_z is None else log_z)


def annealed_log_partition(
    key: Array,
    rbm: RBMParams,
    data_mean: Array,
    chains: int = 1000,
    steps: int = 5000,
    precision: str = "float32",
) -> Estimate:
    """Estimate log Z by forward annealed importance sampling, with resampling.

    Half of the chains start from independent units with mean `data_mean`, which gives a low
    variance. The other half start from zero biases, which finds modes far from the data. Missing a
    mode lowers an estimate, so the second is returned if it is significantly higher.

    Parameters
    ----------
    key : Array
        PRNG key.
    rbm : RBMParams
        Parameters of the RBM.
    data_mean : Array of shape (n_visible,)
        Mean of the training rows.
    chains : int, default=1000
        Total number of chains, rounded down to a multiple of 10, and at least 10.
    steps : int, default=5000
        Number of annealing steps.
    precision : {"float32", "bfloat16"}, default="float32"
        Precision of the matrix products' operands.

    Returns
    -------
    Estimate
        `value` is log Z in nats. `standard_error` is computed across the selected half's
        replicates, so it excludes bias from modes that no replicate visits.
    """
    size = max(chains // (2 * _REPLICATE_COUNT), 1)

    def estimate_log_z(index: Array, start: RBMParams) -> Estimate:
        initial = annealing.first_chains(prng.fold_in(key, index), start, _REPLICATE_COUNT, size)
        final = annealing.anneal(
            prng.fold_in(key, index + 2), start, rbm, initial, steps, True, precision
        )
        return annealing.mean_weight(final)

    starts = (annealing.independent_units(rbm, mean) for mean in (data_mean, None))
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *starts)
    values, errors = jax.lax.map(
        lambda arguments: estimate_log_z(*arguments), (jnp.arange(2), stacked)
    )
    from_data, from_zero = map(Estimate, values, errors)
    selected = jnp.int32(annealing.is_significantly_higher(from_zero, from_data))
    return Estimate(values[selected], errors[selected])
