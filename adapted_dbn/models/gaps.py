"""Inference for rows with missing values (NaN), by Gibbs sampling with observed values clamped."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import Array

from adapted_dbn.models import prng
from adapted_dbn.models.matmul import apply_weights
from adapted_dbn.models.rbm import (
    RBMParams,
    compute_hidden_preactivation,
    free_energy,
    hidden_probabilities,
    sample_hidden,
    sample_visible,
    visible_mean,
)


def replace_missing_values(rows: Array, values: Array) -> Array:
    """Replace each NaN in `rows` with the corresponding entry of `values`."""
    return jnp.where(jnp.isnan(rows), values, rows)


def init_chains(key: Array, rbm: RBMParams, rows: Array, guess: Array, chains: int = 1) -> Array:
    """Return initial states of shape (chains * n_rows, n_visible), with observed values clamped.

    A vector `guess`, such as the column means, replaces the missing values. Gibbs steps may never
    leave the mode that is nearest to it.

    A matrix holds visible means for hidden states of the model, as from `sampling.annealed_means`.
    They form a mixture of independent units that approximates the model. Each chain is a sample of
    a component, which is drawn from its posterior given the observed values.
    """
    copies = jnp.tile(rows, (chains, 1))
    if guess.ndim == 1:
        return replace_missing_values(copies, guess[None])
    variance = rbm.broadcast_variance(guess)
    preactivations = jax.vmap(rbm.units.inverse_mean)(guess, variance)
    log_normalizers = rbm.units.log_normalizer(preactivations, variance)
    log_posterior = apply_weights(jnp.nan_to_num(rows), preactivations)
    log_posterior -= apply_weights((~jnp.isnan(rows)).astype("f"), log_normalizers)
    uniform = prng.sample_uniform(prng.fold_in(key, 0), (len(copies), len(guess)))
    indices = (jnp.tile(log_posterior, (chains, 1)) - jnp.log(-jnp.log(uniform))).argmax(1)
    means = jnp.take(guess, indices, 0, mode="clip")
    return replace_missing_values(copies, sample_visible(prng.fold_in(key, 1), rbm, means))


def clamp_visible_units(rbm: RBMParams, row: Array, mean: Array) -> RBMParams:
    """Return the RBM of the missing values of `row`, conditional on its observed ones.

    The observed units become independent, with the `mean` of AIS's base model, so that they add no
    variance to the importance weights.
    """
    is_missing = jnp.isnan(row)
    base_bias = rbm.units.inverse_mean(mean, rbm.broadcast_variance(mean))
    return dataclasses.replace(
        rbm,
        weights=jnp.where(is_missing[None], rbm.weights, 0.0),
        visible_bias=jnp.where(is_missing, rbm.visible_bias, base_bias),
        hidden_bias=compute_hidden_preactivation(rbm, jnp.nan_to_num(row)),
    )


def _run_clamped_gibbs_step(
    key: Array, rbm: RBMParams, rows: Array, visible: Array, precision: str = "float32"
) -> tuple[Array, Array]:
    """Resample the missing values of `rows`, and return the new state and the visible means."""
    hidden = sample_hidden(prng.fold_in(key, 0), rbm, hidden_probabilities(rbm, visible, precision))
    means = visible_mean(rbm, hidden, precision)
    return replace_missing_values(rows, sample_visible(prng.fold_in(key, 1), rbm, means)), means


def completed(
    key: Array, rbm: RBMParams, rows: Array, guess: Array, steps: int, precision: str = "float32"
) -> Array:
    """Sample the missing values of each row, conditional on its observed values.

    Parameters
    ----------
    key : Array
        PRNG key.
    rbm : RBMParams
        Parameters of the RBM.
    rows : Array of shape (n_rows, n_visible)
        Rows in which NaN marks a missing value.
    guess : Array of shape (n_visible,) or (n_components, n_visible)
        Initial values, or the means of components that explain the rows; see `init_chains`.
    steps : int
        Number of Gibbs steps.
    precision : {"float32", "bfloat16"}, default="float32"
        Precision of the matrix products' operands.

    Returns
    -------
    Array of shape (n_rows, n_visible)
        `rows`, with each NaN replaced by a sample.
    """

    def run_step(index: Array, visible: Array) -> Array:
        return _run_clamped_gibbs_step(prng.fold_in(key, index), rbm, rows, visible, precision)[0]

    start = init_chains(prng.fold_in(key, steps), rbm, rows, guess)
    return jax.lax.fori_loop(0, steps, run_step, start)


def expected(
    key: Array, rbm: RBMParams, rows: Array, guess: Array, steps: int, chains: int = 4
) -> Array:
    """Estimate the conditional mean of each missing value.

    All rows use the same random numbers, so a row's result is independent of the other rows.

    Parameters
    ----------
    key : Array
        PRNG key.
    rbm : RBMParams
        Parameters of the RBM.
    rows : Array of shape (n_rows, n_visible)
        Rows in which NaN marks a missing value.
    guess : Array of shape (n_visible,) or (n_components, n_visible)
        Initial values, or the means of components that explain the rows; see `init_chains`.
    steps : int
        Number of Gibbs steps. The first quarter is burn-in.
    chains : int, default=4
        Number of chains for each row.

    Returns
    -------
    Array of shape (n_rows, n_visible)
        `rows`, with each NaN replaced by its conditional mean.
    """
    burn_in = steps // 4

    def impute_row(row: Array) -> Array:
        copies = jnp.broadcast_to(row, (chains, len(row)))

        def run_step(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            visible, mean_sums = carry
            visible, means = _run_clamped_gibbs_step(prng.fold_in(key, index), rbm, copies, visible)
            return visible, mean_sums + jnp.where(index >= burn_in, means, 0.0)

        start = init_chains(prng.fold_in(key, steps), rbm, row[None], guess, chains)
        _, mean_sums = jax.lax.fori_loop(0, steps, run_step, (start, jnp.zeros_like(copies)))
        return replace_missing_values(row, mean_sums.mean(0) / (steps - burn_in))

    return jax.vmap(impute_row)(rows)


def known_free_energy(
    key: Array, rbm: RBMParams, rows: Array, guess: Array, steps: int = 8, draws: int = 64
) -> Array:
    """Estimate the free energy of each row's observed values by importance sampling.

    The missing values are marginalised. The estimate is biased upwards, and the bias grows with the
    dependence between them.

    Parameters
    ----------
    key : Array
        PRNG key.
    rbm : RBMParams
        Parameters of the RBM.
    rows : Array of shape (n_rows, n_visible)
        Rows in which NaN marks a missing value.
    guess : Array of shape (n_visible,) or (n_components, n_visible)
        Initial values, or the means of components that explain the rows; see `init_chains`.
    steps : int, default=8
        Number of Gibbs steps that estimate the mean of the proposal.
    draws : int, default=64
        Number of importance samples for each row.

    Returns
    -------
    Array of shape (n_rows,)
        Free energies in nats.
    """
    overall_mean = jnp.atleast_2d(guess).mean(0)

    def estimate_row_free_energy(row: Array, means: Array) -> Array:
        variance = rbm.broadcast_variance(row)
        preactivation = rbm.units.inverse_mean(0.95 * means + 0.05 * overall_mean, variance)
        proposal_means = jnp.broadcast_to(
            rbm.units.mean(preactivation, variance), (draws, len(row))
        )
        samples = replace_missing_values(
            row[None], sample_visible(prng.fold_in(key, 1), rbm, proposal_means)
        )
        log_q = samples * preactivation[None]
        log_q -= rbm.units.energy(samples, rbm.broadcast_variance(samples))
        log_q -= rbm.units.log_normalizer(preactivation, variance)[None]
        log_q = jnp.where(jnp.isnan(row)[None], log_q, 0)
        return math.log(draws) - jax.nn.logsumexp(-free_energy(rbm, samples) - log_q.sum(1))

    imputed = expected(prng.fold_in(key, 0), rbm, rows, guess, steps)
    return jax.vmap(estimate_row_free_energy)(rows, imputed)
