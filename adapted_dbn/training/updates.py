"""Pretraining's optimiser, rate schedule, weight averaging and checkpoints."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array

from adapted_dbn.models.gradient import add_weight_decay, uncentre_update
from adapted_dbn.models.prng import is_static_zero
from adapted_dbn.models.rbm import RBMParams
from adapted_dbn.settings import Settings
from adapted_dbn.training import aligned
from adapted_dbn.training.layer import Average, GradientEstimate, LayerState

# b1 is low because persistent chains lag behind a model that keeps moving in one direction.
_ADAM = optax.scale_by_adam(b1=0.5, b2=0.99, eps=1e-4)


def init_optimizer_state(state: LayerState, settings: Settings, checkpoints: int = 0) -> LayerState:
    """Return `state` with initial momentum, Adam state, average and checkpoint buffers."""
    rbm = state.rbm
    zeros = jax.tree.map(jnp.zeros_like, rbm.trainable)
    copies = jax.tree.map(lambda a: jnp.broadcast_to(a, (checkpoints, *a.shape)), rbm)
    return dataclasses.replace(
        state,
        velocity=None if is_static_zero(settings.momentum) else zeros,
        adam=_ADAM.init(zeros) if settings.pretrain_optimizer == "adam" else None,
        average=None if is_static_zero(settings.averaging) else Average(rbm, jnp.float32(0)),
        checkpoints=copies if checkpoints else None,
    )


def compute_rate_decay(schedule: str, epochs_done: Array, epochs: int) -> Array | float:
    """Return the factor of the learning rate after `epochs_done` of `epochs` epochs."""
    if schedule == "constant":
        return 1.0
    return 0.5 * (1 + jnp.cos(jnp.pi * epochs_done / jnp.float32(epochs)))


def apply_gradient(
    state: LayerState, estimate: GradientEstimate, settings: Settings, batch_weight: Array
) -> LayerState:
    """Take one step of gradient ascent. `batch_weight` is below 1 for a short batch."""
    rbm = aligned.unpack_parameters(state.rbm)
    gradient, offsets = aligned.pad_like_parameters(
        (estimate.gradient, estimate.offsets), state.rbm
    )
    weight_cost = settings.weight_cost * batch_weight
    optimizer = optax.chain(
        optax.stateless(lambda update, _: add_weight_decay(rbm, update, weight_cost)),
        optax.identity() if state.adam is None else _ADAM,
        optax.stateless(lambda update, _: uncentre_update(update, offsets)),
        optax.identity() if state.velocity is None else optax.trace(settings.momentum),
        optax.scale(settings.pretrain_lr),
    )
    optimizer_state = None, state.adam, None, optax.TraceState(state.velocity), None
    with jax.numpy_dtype_promotion("standard"):  # optax relies on it.
        update, optimizer_state = optimizer.update(gradient, optimizer_state)
    _, adam, _, momentum, _ = optimizer_state
    rbm = dataclasses.replace(
        rbm,
        weights=rbm.weights + update.weights,
        visible_bias=rbm.visible_bias + update.visible_bias,
        hidden_bias=rbm.hidden_bias + update.hidden_bias,
    )
    return dataclasses.replace(
        state,
        rbm=aligned.repack_parameters(rbm, state.rbm),
        adam=adam,
        velocity=momentum.trace,
        average=_update_average(state.average, rbm, settings),
    )


def _update_average(average: Average | None, rbm: RBMParams, settings: Settings) -> Average | None:
    """Update a running mean whose window is about `settings.averaging` of the steps so far.

    It does not depend on the total number of steps.
    """
    if average is None:
        return None
    step_size = 1 / (1 + settings.averaging * average.steps)
    # Unlike `optax.incremental_update`, this form leaves a constant leaf exact.
    mean = jax.tree.map(lambda old, new: old + step_size * (new - old), average.rbm, rbm)
    return Average(mean, average.steps + 1)


def compute_checkpoint_epochs(settings: Settings) -> Array:
    """Return the epochs of the checkpoints, counted from 1 and ending with the last.

    The spacing is quadratic because a model changes fastest early in training.
    """
    fractions = jnp.arange(1, settings.checkpoints + 1, dtype=jnp.float32) / settings.checkpoints
    return jnp.ceil(fractions**2 * jnp.float32(settings.pretrain_epochs) - 1e-3).astype(jnp.int32)


def record_checkpoint(state: LayerState, epoch: Array, settings: Settings) -> LayerState:
    """Write `state.kept` to the next checkpoint that is due at or after `epoch`.

    Of several checkpoints in one epoch, only the first is written.
    """
    if state.checkpoints is None:
        return state
    index = (compute_checkpoint_epochs(settings) <= epoch).sum()
    stacked = jax.tree.map(
        lambda buffer, new: buffer.at[index].set(new), state.checkpoints, state.kept
    )
    return dataclasses.replace(state, checkpoints=stacked)
