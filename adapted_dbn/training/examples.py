"""Fine-tuning's loss and examples, with adversarial perturbations.

A perturbation moves a row along the gradient of its loss (Goodfellow et al., 2015). An unlabelled
row uses the network's prediction as its target, as in virtual adversarial training (Miyato et al.,
2018).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from adapted_dbn.models import prng
from adapted_dbn.models.matmul import apply_linear
from adapted_dbn.models.network import (
    Dropout,
    Network,
    apply_input_dropout,
    compute_top_activations,
    logits,
)
from adapted_dbn.models.plugins import Keywords
from adapted_dbn.settings import Settings
from adapted_dbn.training.batches import Batch
from adapted_dbn.training.plugins import Penalty

# Norm of the initial random perturbation, relative to the adversarial one.
_RANDOM_START_FRACTION = 0.1
# Exponent of distribution alignment. It is small because `class_prior` is an estimate.
_ALIGNMENT_EXPONENT = 0.25


class Examples(NamedTuple):
    x: Array  # After input dropout.
    targets: Array  # (rows, classes)
    weight: Array


def compute_loss(network: Network, key: Array, examples: Examples, settings: Settings) -> Array:
    dropout = Dropout(key, settings.dropout)
    scores = logits(network, examples.x, dropout, settings.precision, apply_linear)
    if settings.loss == "squared":
        row_losses = optax.l2_loss(jax.nn.softmax(scores), examples.targets).sum(1)
    else:
        row_losses = optax.softmax_cross_entropy(scores, examples.targets)
    return (examples.weight * row_losses).sum()


def compute_penalty(
    penalty: Penalty, keywords: Keywords, network: Network, batch: Batch, settings: Settings
) -> Array:
    """Compute `penalty` on the top hidden layer's activations, without dropout."""
    hidden = compute_top_activations(network, batch.x, settings.precision, apply_linear)
    return penalty.compute_loss(keywords, network, hidden, batch)


def make_labelled_examples(
    key: Array, network: Network, batch: Batch, settings: Settings, input_std: Array | None
) -> Examples:
    """Build examples from a labelled `batch`.

    The perturbation has the norm `settings.adversarial * input_std`. If `input_std` is None, there
    is no perturbation.
    """
    one_hot = jax.nn.one_hot(batch.y, len(network.head.bias), dtype=jnp.float32)
    x = apply_input_dropout(key, batch.x, settings.input_dropout)
    unperturbed = Examples(x, optax.smooth_labels(one_hot, settings.label_smoothing), batch.weight)
    if input_std is None:
        return unperturbed
    radius = settings.adversarial * input_std
    return jax.lax.cond(
        _is_any_mapped_true(radius > 0),
        lambda: unperturbed._replace(
            x=x + radius * _compute_adversarial_direction(key, network, unperturbed, settings)
        ),
        lambda: unperturbed,
    )


def predict_probabilities(network: Network, x: Array, settings: Settings) -> Array:
    return jax.nn.softmax(logits(network, x, None, settings.precision))


def make_unlabelled_examples(
    key: Array,
    network: Network,
    batch: Batch,
    settings: Settings,
    input_std: Array,
    class_prior: Array,
) -> Examples:
    """Build pseudo-labelled examples, given the unnormalised `class_prior` of such rows."""
    clean = predict_probabilities(network, batch.x, settings)
    x = apply_input_dropout(key, batch.x, settings.input_dropout)
    radius = settings.consistency * input_std
    # The gradient is zero at the clean row, so evaluate it at a random nearby point.
    random_start = (
        _RANDOM_START_FRACTION * radius * _normalize_rows(prng.sample_uniform(key, x.shape) - 0.5)
    )
    direction = _compute_adversarial_direction(
        key, network, Examples(x + random_start, clean, batch.weight), settings
    )
    # Distribution alignment stops one class from absorbing another (Berthelot et al., 2020).
    targets = clean * (class_prior / clean.mean(0).clip(1e-6))[None] ** _ALIGNMENT_EXPONENT
    targets /= targets.sum(1, keepdims=True).clip(1e-30)
    return Examples(x + radius * direction, targets, jnp.where(radius > 0, batch.weight, 0.0))


def _compute_adversarial_direction(
    key: Array, network: Network, examples: Examples, settings: Settings
) -> Array:
    def compute_input_loss(x: Array) -> Array:
        unweighted = Examples(x, examples.targets, jnp.ones(len(x), "f"))
        return compute_loss(network, key, unweighted, settings)

    return _normalize_rows(jax.grad(compute_input_loss)(examples.x))


def _normalize_rows(rows: Array) -> Array:
    return rows * jax.lax.rsqrt((rows**2).sum(1, keepdims=True) + 1e-30)


@jax.custom_batching.custom_vmap
def _is_any_mapped_true(flag: Array) -> Array:
    """Return `flag`, or under `vmap` whether any mapped `flag` is true.

    A `cond` on a batched predicate would compute both branches.
    """
    return flag


@_is_any_mapped_true.def_vmap
def _reduce_mapped_flags(
    axis_size: int, is_batched: list[bool], flags: Array
) -> tuple[Array, bool]:
    return _is_any_mapped_true(flags.any()), False
