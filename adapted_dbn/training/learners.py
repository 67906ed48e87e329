"""The built-in learners, and the gradient of one pretraining step from a learner and a penalty."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from adapted_dbn.errors import InputError
from adapted_dbn.models.gradient import centre_gradient
from adapted_dbn.models.plugins import Keywords
from adapted_dbn.models.rbm import RBMParams, hidden_probabilities, visible_mean
from adapted_dbn.settings import Settings
from adapted_dbn.training.autoencoder import compute_autoencoder_gradient
from adapted_dbn.training.batches import Batch
from adapted_dbn.training.cd import compute_cd_gradient, compute_class_code
from adapted_dbn.training.joint import compute_joint_gradient
from adapted_dbn.training.layer import CodeFn, GradientEstimate, Layer, LayerState
from adapted_dbn.training.plugins import Learner, Penalty, add_step_context
from adapted_dbn.training.sparse_prior import compute_sparse_prior

LEARNERS = {
    learner.name: learner
    for learner in (
        Learner("rbm", compute_cd_gradient),
        Learner("autoencoder", compute_autoencoder_gradient),
        Learner("joint", compute_joint_gradient),
    )
}


def get_learner(learner: str | Learner) -> Learner:
    return LEARNERS[learner] if isinstance(learner, str) else learner


def estimate_gradient(
    keywords: Keywords, state: LayerState, batch: Batch, settings: Settings, layer: Layer
) -> GradientEstimate:
    """Return the learner's estimate, minus the gradient of any penalty."""
    unit_keywords = add_step_context(state.rbm.hidden_kind, state.rbm.hidden_keywords, keywords)
    rbm = dataclasses.replace(state.rbm, hidden_keywords=unit_keywords)
    state = dataclasses.replace(state, rbm=rbm)
    code_fn = partial(compute_class_code, layer.code, keywords, state, batch, settings)
    estimate = run_learner(get_learner(layer.learner), keywords, state, batch, settings, code_fn)
    for penalty in list_penalties(layer, settings):
        penalty_gradient = compute_penalty_gradient(penalty, keywords, rbm, batch, settings)
        penalty_gradient = centre_gradient(penalty_gradient, estimate.offsets)
        gradient = jax.tree.map(jnp.subtract, estimate.gradient, penalty_gradient)
        estimate = estimate._replace(gradient=gradient)
    return estimate


def list_penalties(layer: Layer, settings: Settings) -> list[Penalty]:
    """List the method's penalty and the prior of `l1_cost`, each if there is one."""
    penalties = [layer.plugins.penalty] if layer.plugins.penalty else []
    if settings.l1_cost is not None:
        penalty_fn = partial(compute_sparse_prior, l1_cost=settings.l1_cost)
        penalties.append(Penalty("sparse_prior", penalty_fn))
    return penalties


def run_learner(
    learner: Learner,
    keywords: Keywords,
    state: LayerState,
    batch: Batch,
    settings: Settings,
    code_fn: CodeFn,
) -> GradientEstimate:
    """Call `learner`, check its estimate, and fill in the fields that it leaves as None."""
    keywords = {**keywords, "settings": settings, "code_fn": code_fn}
    result = learner.call("gradient_fn", keywords, state, batch)
    estimate = result if isinstance(result, GradientEstimate) else GradientEstimate(result)
    if not isinstance(estimate.gradient, RBMParams):
        raise InputError(
            f"{learner.describe_function('gradient_fn')} must return RBMParams or a "
            f"GradientEstimate that holds them; got {type(estimate.gradient).__name__}"
        )
    rbm = state.rbm
    gradient = estimate.gradient.trainable
    # In the aligned layout, `rbm.weights` is a pytree with the shape of the unpadded array.
    expected = dataclasses.replace(rbm.trainable, weights=jnp.zeros(rbm.weights.shape))
    learner.check_result("gradient_fn", gradient, expected)
    defaults = GradientEstimate(gradient, chains=state.chains, learner_state=state.learner_state)
    lacks_head = estimate.head is None and state.head is not None
    if estimate.reconstruction is None or lacks_head:
        hidden = hidden_probabilities(rbm, batch.x, settings.precision)
        reconstruction = visible_mean(rbm, hidden, settings.precision)
        defaults = defaults._replace(reconstruction=reconstruction, head=code_fn(hidden)[2])
    values = {name: value for name, value in estimate._asdict().items() if value is not None}
    estimate = defaults._replace(**values)._replace(gradient=gradient)
    learner.check_result(
        "gradient_fn",
        {name: getattr(estimate, name) for name in ("reconstruction", "chains", "learner_state")},
        {"reconstruction": batch.x, "chains": state.chains, "learner_state": state.learner_state},
    )
    return estimate


def compute_penalty_gradient(
    penalty: Penalty, keywords: Keywords, rbm: RBMParams, batch: Batch, settings: Settings
) -> RBMParams:
    def compute_penalty(trainable: RBMParams) -> Array:
        params = rbm.replace_trainable(trainable)
        hidden = hidden_probabilities(params, batch.x, settings.precision)
        return penalty.compute_loss(keywords, params, hidden, batch)

    return jax.grad(compute_penalty)(rbm.trainable)
