"""The classification RBM (Larochelle and Bengio, 2008), whose label is a softmax visible unit.

Its energy is the RBM's minus `d.y + y.U.h` for a one-hot y, where U and d are stored in a `Dense`
head. `network.logits` computes its exact P(y | v).
"""

import jax
import jax.numpy as jnp
from jax import Array

from adapted_dbn.models import prng
from adapted_dbn.models.chains import Phase
from adapted_dbn.models.gradient import cd_gradient, centring_offsets
from adapted_dbn.models.matmul import apply_weights
from adapted_dbn.models.network import Dense
from adapted_dbn.models.rbm import compute_hidden_preactivation, sample_visible, visible_mean
from adapted_dbn.settings import Settings
from adapted_dbn.training.batches import UNLABELLED, Batch
from adapted_dbn.training.cd import CHAIN_STREAM, sample_hidden_mask
from adapted_dbn.training.layer import GradientEstimate, LayerState


def compute_joint_gradient(
    state: LayerState, batch: Batch, key: Array, settings: Settings
) -> GradientEstimate:
    """Estimate the gradient of log P(v, y) by CD. Unlabelled rows have a weight of 0."""
    weight = jnp.where(batch.y == UNLABELLED, 0.0, batch.weight)
    labels = batch.y.clip(0)
    hidden = _compute_joint_hidden(state, batch.x, labels, settings)
    mask = sample_hidden_mask(key, hidden, settings)
    data = Phase(batch.x, mask * hidden)
    start = data.hidden if state.chains is None else state.chains
    end, sampled_labels = _run_joint_chain(prng.fold_in(key, CHAIN_STREAM), state, start, settings)
    model = Phase(end.visible, mask * end.hidden)

    def make_label_phase(labels: Array, phase: Phase) -> Phase:
        return Phase(jax.nn.one_hot(labels, state.classes, dtype=jnp.float32), phase.hidden)

    label_gradient = cd_gradient(
        make_label_phase(labels, data), make_label_phase(sampled_labels, model), weight
    )
    decay = settings.weight_cost * weight.sum() * state.head.weights
    head = Dense(
        state.head.weights + settings.pretrain_lr * (label_gradient.weights.T - decay),
        state.head.bias + settings.pretrain_lr * label_gradient.visible_bias,
    )
    offsets = centring_offsets(settings.centring, state.mean, data, model, batch.weight)
    gradient = cd_gradient(data, model, weight, offsets, settings.precision)
    chains = None if state.chains is None else end.hidden
    return GradientEstimate(gradient, model.visible, head, offsets, chains)


def _compute_joint_hidden(
    state: LayerState, visible: Array, labels: Array, settings: Settings
) -> Array:
    """Compute P(h = 1 | v, y)."""
    preactivation = compute_hidden_preactivation(state.rbm, visible, settings.precision)
    return jax.nn.sigmoid(preactivation + state.head.weights[labels])


def _run_joint_chain(
    key: Array, state: LayerState, hidden: Array, settings: Settings
) -> tuple[Phase, Array]:
    """Run a Gibbs chain over inputs and labels, and return its last phase and labels."""

    def run_step(index: Array | int, hidden: Array) -> tuple[Phase, Array]:
        keys = [prng.fold_in(prng.fold_in(key, index), stream) for stream in range(3)]
        hidden_states = prng.sample_bernoulli(keys[0], hidden)
        visible = visible_mean(state.rbm, hidden_states, settings.precision)
        if settings.sample_visible or state.chains is not None:
            visible = sample_visible(keys[1], state.rbm, visible)
        scores = apply_weights(hidden_states, state.head.weights) + state.head.bias[None]
        gumbel_term = jnp.log(-jnp.log(prng.sample_uniform(keys[2], scores.shape)))
        labels = (scores - gumbel_term).argmax(-1)
        return Phase(visible, _compute_joint_hidden(state, visible, labels, settings)), labels

    if settings.cd_steps > 1:
        hidden = jax.lax.fori_loop(
            1, settings.cd_steps, lambda i, h: run_step(i, h)[0].hidden, hidden
        )
    return run_step(0, hidden)
