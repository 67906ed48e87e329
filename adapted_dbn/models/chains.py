"""Markov chains for the negative phase: Gibbs sampling, Metropolis jumps and parallel tempering.

A chain's state is its hidden probabilities. Contrastive divergence (CD) starts `gibbs_chain` from
those of the data, and persistent CD from those of the previous update.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from adapted_dbn.models import prng
from adapted_dbn.models.rbm import (
    RBMParams,
    compute_hidden_log_normalizer,
    compute_hidden_mean,
    compute_hidden_preactivation,
    compute_visible_log_normalizer,
    compute_visible_preactivation,
    hidden_probabilities,
    sample_hidden,
    sample_visible,
    visible_mean,
)
from adapted_dbn.models.states import (
    apply_weights_to_states,
    compute_bias_term,
    propagate_states,
    sample_states,
    to_states,
    to_units,
)


class Phase(NamedTuple):
    """Visible states and their hidden probabilities: one side of Eq. 3.

    Attributes
    ----------
    visible : Array of shape (..., n_visible)
        Visible states, or their means.
    hidden : Array of shape (..., n_hidden)
        Hidden probabilities.
    """

    visible: Array
    hidden: Array


def gibbs_step(
    key: Array, rbm: RBMParams, hidden: Array, sample: bool = True, precision: str = "float32"
) -> Phase:
    """Sample the hidden units, then update the visible units and the hidden probabilities.

    Parameters
    ----------
    key : Array
        PRNG key.
    rbm : RBMParams
        Parameters of the RBM.
    hidden : Array of shape (n_chains, n_hidden)
        Hidden probabilities to start from.
    sample : bool, default=True
        Whether to sample the visible units. If False they take their means, and the RBM's
        distribution is no longer the stationary one.
    precision : {"float32", "bfloat16"}, default="float32"
        Precision of the matrix products' operands.

    Returns
    -------
    Phase
        The new state of each chain.
    """
    hidden = sample_hidden(prng.fold_in(key, 0), rbm, hidden)
    if not sample:
        visible = visible_mean(rbm, hidden, precision)
        return Phase(visible, hidden_probabilities(rbm, visible, precision))
    states, _ = sample_states(prng.fold_in(key, 1), rbm, hidden, precision)
    preactivation = propagate_states(rbm, states, precision)
    return Phase(to_units(rbm, states), compute_hidden_mean(rbm, preactivation))


def gibbs_chain(
    key: Array,
    rbm: RBMParams,
    hidden: Array,
    steps: int = 1,
    sample: bool = True,
    precision: str = "float32",
) -> Phase:
    """Run `steps` Gibbs steps from the hidden probabilities `hidden`.

    Parameters
    ----------
    key : Array
        PRNG key.
    rbm : RBMParams
        Parameters of the RBM.
    hidden : Array of shape (n_chains, n_hidden)
        Hidden probabilities to start from.
    steps : int, default=1
        Number of Gibbs steps, at least 1. It must be static.
    sample : bool, default=True
        Whether to sample the visible units. If False they take their means, and the RBM's
        distribution is no longer the stationary one.
    precision : {"float32", "bfloat16"}, default="float32"
        Precision of the matrix products' operands.

    Returns
    -------
    Phase
        The state after the last step.
    """

    def run_step(index: Array | int, phase: Phase) -> Phase:
        # The last step has the key of index 0, whatever the number of steps.
        step_key = prng.fold_in(key, (index + 1) % steps)
        return gibbs_step(step_key, rbm, phase.hidden, sample, precision)

    visible = jnp.zeros((*hidden.shape[:-1], len(rbm.visible_bias)), jnp.float32)
    start = Phase(visible, jnp.asarray(hidden, jnp.float32))
    return jax.lax.fori_loop(0, steps, run_step, start) if steps > 1 else run_step(0, start)


def jump(
    key: Array, rbm: RBMParams, visible: Array, anchors: Array, precision: str = "float32"
) -> Phase:
    """Take a Metropolis-Hastings step that can cross between distant modes.

    The proposal is the uniform mixture of P(v | h) over `anchors`. The step leaves the RBM's
    distribution invariant for any `anchors`.

    Parameters
    ----------
    key : Array
        PRNG key.
    rbm : RBMParams
        Parameters of the RBM.
    visible : Array of shape (n_chains, n_visible)
        Current visible states.
    anchors : Array of shape (n_anchors, n_hidden)
        Hidden states, such as those of a batch.
    precision : {"float32", "bfloat16"}, default="float32"
        Precision of the proposal only. The acceptance ratio sums over all weights, so it uses
        float32: rounding would shift it by whole nats.

    Returns
    -------
    Phase
        The proposal where it is accepted, and otherwise the current state.
    """
    anchor_preactivations = compute_visible_preactivation(rbm, anchors, precision)
    log_normalizers = compute_visible_log_normalizer(rbm, anchor_preactivations)
    uniform = prng.sample_uniform(prng.fold_in(key, 0), visible.shape[:1])
    anchor_indices = (uniform * len(anchors)).astype(jnp.int32)
    proposal, _ = sample_states(prng.fold_in(key, 1), rbm, anchors, precision, anchor_indices)

    # The current states and the proposals are scored together, which halves the compiled code.
    states = jnp.concatenate([to_states(rbm, visible), proposal])
    preactivation = propagate_states(rbm, states)
    log_p = compute_bias_term(rbm, states) + compute_hidden_log_normalizer(rbm, preactivation)
    anchor_terms = apply_weights_to_states(rbm, states, anchor_preactivations)
    log_q = jax.nn.logsumexp(anchor_terms - log_normalizers[None], 1)
    log_ratio, proposal_log_ratio = jnp.split(log_p - log_q, 2)

    threshold = jnp.log(prng.sample_uniform(prng.fold_in(key, 2), log_ratio.shape))
    is_accepted = (threshold < proposal_log_ratio - log_ratio)[:, None]
    visible = jnp.where(is_accepted, to_units(rbm, proposal), visible)
    current_preactivation, proposal_preactivation = jnp.split(preactivation, 2)
    preactivation = jnp.where(is_accepted, proposal_preactivation, current_preactivation)
    return Phase(visible, compute_hidden_mean(rbm, preactivation))


def tempered_chain(
    key: Array, rbm: RBMParams, hidden: Array, steps: int = 1, precision: str = "float32"
) -> Phase:
    """Run parallel tempering: Gibbs steps, each followed by swaps between adjacent temperatures.

    The inverse temperature scales the weights and biases. It decreases linearly from 1 at index 0,
    which samples the RBM, to 0, where the chains mix freely.

    Parameters
    ----------
    key : Array
        PRNG key.
    rbm : RBMParams
        Parameters of the RBM.
    hidden : Array of shape (n_temperatures, n_chains, n_hidden)
        Hidden probabilities to start from.
    steps : int, default=1
        Number of Gibbs steps.
    precision : str, default="float32"
        Ignored. All products use float32, because rounding either the swaps or the Gibbs steps
        biases the modes' probabilities.

    Returns
    -------
    Phase
        Arrays of shape (n_temperatures, n_chains, n_units) after the last step.
    """
    betas = jnp.linspace(1.0, 0.0, len(hidden), dtype=jnp.float32)[:, None, None]
    tempered = dataclasses.replace(rbm, visible_bias=betas * rbm.visible_bias[None, None])

    def run_step(index: Array, phase: Phase) -> Phase:
        keys = [prng.fold_in(prng.fold_in(key, index), stream) for stream in range(4)]
        mean = visible_mean(tempered, betas * sample_hidden(keys[0], rbm, phase.hidden))
        visible = sample_visible(keys[1], rbm, mean)
        preactivation = compute_hidden_preactivation(rbm, visible)
        for parity in (0, 1):
            visible, preactivation = _swap_neighbours(
                keys[2 + parity], rbm, betas, visible, preactivation, parity
            )
        return Phase(visible, compute_hidden_mean(rbm, betas * preactivation))

    start = Phase(jnp.zeros((*hidden.shape[:2], len(rbm.visible_bias)), jnp.float32), hidden)
    return jax.lax.fori_loop(0, steps, run_step, start)


def get_coldest_chains[Hidden: (Array, np.ndarray)](hidden: Hidden) -> Hidden:
    """Return the chains that sample the RBM itself, of which tempering has the first level."""
    return hidden[0] if hidden.ndim == 3 else hidden


def _swap_neighbours(
    key: Array, rbm: RBMParams, betas: Array, visible: Array, preactivation: Array, parity: int
) -> tuple[Array, Array]:
    """Swap levels (0, 1), (2, 3), ... by Metropolis, or (1, 2), ... if `parity` is 1."""
    level = jnp.arange(len(betas))
    partner = (((level + parity) ^ 1) - parity).clip(0, len(betas) - 1)
    log_ratio = compute_hidden_log_normalizer(rbm, betas[partner] * preactivation)
    log_ratio -= compute_hidden_log_normalizer(rbm, betas * preactivation)
    log_ratio += ((betas[partner] - betas) * visible * rbm.visible_bias[None, None]).sum(-1)
    pair_uniform = prng.sample_uniform(key, log_ratio.shape)[jnp.minimum(level, partner)]
    is_accepted = (jnp.log(pair_uniform) < log_ratio + log_ratio[partner])[..., None]
    visible = jnp.where(is_accepted, visible[partner], visible)
    preactivation = jnp.where(is_accepted, preactivation[partner], preactivation)
    return visible, preactivation
