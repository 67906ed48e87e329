"""The pretraining gradient: the paper's Eq. 3, with optional centring."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from adapted_dbn.models.chains import Phase
from adapted_dbn.models.matmul import (
    apply_transposed_weights,
    apply_weights,
    broadcast_to_rows,
    sum_outer_products,
)
from adapted_dbn.models.rbm import RBMParams


class Offsets(NamedTuple):
    """Offsets that the centred gradient subtracts from each layer.

    Attributes
    ----------
    visible : Array of shape (n_visible,) or None
        Visible offset. None leaves the layer uncentred.
    hidden : Array of shape (n_hidden,) or None
        Hidden offset. None leaves the layer uncentred.
    """

    visible: Array | None = None
    hidden: Array | None = None


UNCENTRED = Offsets()


def centring_offsets(
    centring: str, data_mean: Array | None, positive: Phase, negative: Phase, row_weights: Array
) -> Offsets:
    """Compute the offsets of the centred gradient.

    Parameters
    ----------
    centring : {"none", "inputs", "both", "enhanced"}
        "inputs" centres the visible layer on `data_mean`. "both" also centres the hidden layer on
        its mean in `positive`. "enhanced" centres each layer on the average of its means in the two
        phases.
    data_mean : Array of shape (n_visible,) or None
        Mean of the training rows.
    positive : Phase
        The data and its hidden probabilities.
    negative : Phase
        The model's samples, with the shapes of `positive`.
    row_weights : Array of shape (n_rows,)
        Weight of each row. Weights of `1 / n_rows` give the batch mean.

    Returns
    -------
    Offsets
        The offsets for `cd_gradient` and `ascent_direction`.
    """

    def compute_weighted_mean(x: Array) -> Array:
        return (row_weights[:, None] * x).sum(0) / row_weights.sum().clip(1e-30)

    if centring == "none":
        return UNCENTRED
    if centring == "enhanced":
        return Offsets(
            *(compute_weighted_mean(a + b) / 2 for a, b in zip(positive, negative, strict=True))
        )
    hidden_offset = compute_weighted_mean(positive.hidden) if centring == "both" else None
    return Offsets(data_mean, hidden_offset)


def subtract_offset(x: Array, offset: Array | None) -> Array:
    return x if offset is None else x - broadcast_to_rows(offset, x)


def cd_gradient(
    positive: Phase,
    negative: Phase,
    row_weights: Array,
    offsets: Offsets = UNCENTRED,
    precision: str = "float32",
) -> RBMParams:
    """Compute the contrastive divergence gradient of Eq. 3: <v h>data - <v h>model.

    Parameters
    ----------
    positive : Phase
        The data and its hidden probabilities.
    negative : Phase
        The model's samples, with the shapes of `positive`.
    row_weights : Array of shape (n_rows,)
        Weight of each row. Weights of `1 / n_rows` give the batch mean.
    offsets : Offsets, default=UNCENTRED
        Subtracted from both phases in the weights' gradient.
    precision : {"float32", "bfloat16"}, default="float32"
        Precision of the matrix products' operands.

    Returns
    -------
    RBMParams
        The estimated log-likelihood gradient for the weights and both biases. With `offsets`, it is
        that of the centred parameterisation.
    """
    weight = row_weights[:, None]
    return RBMParams(
        weights=sum_outer_products(
            [
                weight * subtract_offset(positive.hidden, offsets.hidden),
                -weight * subtract_offset(negative.hidden, offsets.hidden),
            ],
            [subtract_offset(phase.visible, offsets.visible) for phase in (positive, negative)],
            precision,
        ),
        visible_bias=(weight * (positive.visible - negative.visible)).sum(0),
        hidden_bias=(weight * (positive.hidden - negative.hidden)).sum(0),
    )


def ascent_direction(
    rbm: RBMParams, gradient: RBMParams, weight_cost: ArrayLike, offsets: Offsets = UNCENTRED
) -> RBMParams:
    """Add weight decay to `gradient`, and convert it to the uncentred parameterisation.

    For Gaussian units, the terms of the weights and visible biases are first divided by the
    variances.

    Parameters
    ----------
    rbm : RBMParams
        Parameters of the RBM.
    gradient : RBMParams
        Output of `cd_gradient`.
    weight_cost : float
        L2 coefficient of the weights. Biases are not decayed.
    offsets : Offsets, default=UNCENTRED
        The offsets that `cd_gradient` received.

    Returns
    -------
    RBMParams
        The update to multiply by the learning rate and add to `rbm`.
    """
    return uncentre_update(add_weight_decay(rbm, gradient, weight_cost), offsets)


def add_weight_decay(rbm: RBMParams, gradient: RBMParams, weight_cost: ArrayLike) -> RBMParams:
    """Divide `gradient` by any visible variances, and subtract `weight_cost * rbm.weights`."""
    weights = gradient.weights
    visible_bias = gradient.visible_bias
    if rbm.variance is not None:
        # This equals the update of unit-variance units on standardised data.
        weights = weights / rbm.variance[None]
        visible_bias = visible_bias / rbm.variance
    weights = weights - jnp.asarray(weight_cost) * rbm.weights
    return RBMParams(weights, visible_bias, gradient.hidden_bias)


def centre_gradient(gradient: RBMParams, offsets: Offsets) -> RBMParams:
    """Convert a `gradient` to the centred parameterisation: the adjoint of `uncentre_update`."""
    weights = gradient.weights
    if offsets.visible is not None:
        weights = weights - jnp.outer(gradient.hidden_bias, offsets.visible)
    if offsets.hidden is not None:
        weights = weights - jnp.outer(offsets.hidden, gradient.visible_bias)
    return RBMParams(weights, gradient.visible_bias, gradient.hidden_bias)


def uncentre_update(update: RBMParams, offsets: Offsets) -> RBMParams:
    """Convert a centred model's `update` to the uncentred parameterisation."""
    visible_bias = update.visible_bias
    hidden_bias = update.hidden_bias
    if offsets.visible is not None:
        hidden_bias = hidden_bias - apply_weights(offsets.visible, update.weights)
    if offsets.hidden is not None:
        visible_bias = visible_bias - apply_transposed_weights(offsets.hidden, update.weights)
    return RBMParams(update.weights, visible_bias, hidden_bias)
