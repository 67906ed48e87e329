"""The feed-forward classifier that a stack of RBMs is unrolled into."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from adapted_dbn.models import prng
from adapted_dbn.models.hidden_units import HiddenUnits, get_hidden_units
from adapted_dbn.models.matmul import apply_weights
from adapted_dbn.models.plugins import Keywords
from adapted_dbn.models.prng import is_static_zero
from adapted_dbn.models.rbm import RBMParams


@struct.dataclass
class Dense:
    """Parameters of an affine layer.

    Attributes
    ----------
    weights : Array of shape (n_outputs, n_inputs)
        Weight matrix.
    bias : Array of shape (n_outputs,)
        Bias vector.
    """

    weights: Array
    bias: Array


@struct.dataclass
class Network:
    """Parameters of a classifier with a softmax head.

    Attributes
    ----------
    layers : tuple of Dense
        Hidden layers, bottom first.
    head : Dense
        Output layer, with one output for each class.
    joint : bool
        Whether the top layer and the head form a classification RBM.
    sharpness : Array or None
        Inverse temperature of a calibrated classification RBM. It scales the logits before the
        head's bias is added. An average of several has a value for each top hidden unit.
    top_kind : {"binary", "rectified", "binary_relu"} or HiddenUnits
        Unit type of the top hidden layer. The other layers are binary, with a sigmoid activation.
    top_keywords : dict of str to Array, or None
        Traced keywords for a custom activation. They are not trained.
    input_scales : Array of shape (n_features,) or None
        Learned factors of the first layer's weights. A finished network has them in its weights.
    member_count : int
        The number of averaged networks. Each hidden layer is that many equal blocks of units, and
        above the first layer a block reads only its own member's block, so `weights` has the shape
        (n_outputs, n_inputs / member_count).
    """

    layers: tuple[Dense, ...]
    head: Dense
    joint: bool = struct.field(pytree_node=False, default=False)
    sharpness: Array | None = None
    top_kind: str | HiddenUnits = struct.field(pytree_node=False, default="binary")
    top_keywords: Keywords | None = None
    input_scales: Array | None = None
    member_count: int = struct.field(pytree_node=False, default=1)

    @property
    def trainable(self) -> "Network":
        return dataclasses.replace(self, top_keywords=None)


@struct.dataclass
class Dropout:
    """A PRNG key, and the dropout rates of the hidden layers and the inputs."""

    key: Array
    hidden: ArrayLike = 0.0
    inputs: ArrayLike = 0.0


def unroll(rbms: tuple[RBMParams, ...], head: Dense, joint: bool = False) -> Network:
    """Build a classifier from the weights and hidden biases of a stack of RBMs.

    Parameters
    ----------
    rbms : tuple of RBMParams
        The stack, bottom layer first.
    head : Dense
        Output layer, with weights of shape (n_classes, n_top_hidden).
    joint : bool, default=False
        Whether the top RBM and `head` form a classification RBM.

    Returns
    -------
    Network
        The classifier.
    """
    layers = tuple(Dense(rbm.weights, rbm.hidden_bias) for rbm in rbms)
    top = rbms[-1]
    return Network(layers, head, joint, top_kind=top.hidden_kind, top_keywords=top.hidden_keywords)


def shift_inputs(network: Network, offset: Array) -> Network:
    """Return a network whose output for `x - offset` equals that of `network` for `x`."""
    first, *rest = network.layers
    shifted = Dense(first.weights, first.bias + apply_weights(offset, first.weights))
    return dataclasses.replace(network, layers=(shifted, *rest))


def fold_input_scales(network: Network) -> Network:
    """Return the equivalent network without `input_scales`."""
    if network.input_scales is None:
        return network
    first, *rest = network.layers
    # Scaling the weights, and not the rows, saves the product for the gradient of the rows.
    scaled = Dense(first.weights * network.input_scales[None], first.bias)
    return dataclasses.replace(network, layers=(scaled, *rest), input_scales=None)


def logits(
    network: Network,
    x: Array,
    dropout: Dropout | None = None,
    precision: str = "float32",
    product: Callable[[Array, Array, str], Array] = apply_weights,
) -> Array:
    """Compute the unnormalised log-probabilities of the classes.

    Parameters
    ----------
    network : Network
        Parameters of the classifier.
    x : Array of shape (n_rows, n_features)
        Input rows.
    dropout : Dropout, default=None
        Key and rates of dropout. None disables it.
    precision : {"float32", "bfloat16"}, default="float32"
        Precision of the matrix products' operands.
    product : callable, optional
        `product(x, weights, precision)` computes `x @ weights.T`.

    Returns
    -------
    Array of shape (n_rows, n_classes)
        The logits.
    """
    x, preactivation, mask = _run_hidden_layers(network, x, dropout, precision, product)
    head = network.head
    if network.joint:
        # P(y | v) follows from the free energy of each (v, y) (Larochelle and Bengio, 2008).
        unit_terms = jax.nn.softplus(preactivation[:, None] + head.weights[None]) * mask[:, None]
        if network.sharpness is not None and jnp.ndim(network.sharpness):
            return (unit_terms * network.sharpness[None, None]).sum(-1) + head.bias[None]
        inverse_temperature = 1.0 if network.sharpness is None else network.sharpness
        return inverse_temperature * unit_terms.sum(-1) + head.bias[None]
    return product(x, head.weights, precision) + head.bias[None]


def compute_top_activations(
    network: Network,
    x: Array,
    precision: str = "float32",
    product: Callable[[Array, Array, str], Array] = apply_weights,
) -> Array:
    """Return the top hidden layer's activations, without dropout."""
    return _run_hidden_layers(network, x, None, precision, product)[0]


def _run_hidden_layers(
    network: Network,
    x: Array,
    dropout: Dropout | None,
    precision: str,
    product: Callable[[Array, Array, str], Array],
) -> tuple[Array, Array, Array]:
    """Return the top hidden layer's activations, preactivations and dropout mask."""
    mask = _sample_scaled_mask(dropout, 0, x.shape)
    x = preactivation = jnp.asarray(x, jnp.float32) * mask
    for depth, layer in enumerate(fold_input_scales(network).layers, start=1):
        if depth == 1 or network.member_count == 1:
            preactivation = product(x, layer.weights, precision) + layer.bias[None]
        else:
            preactivation = _apply_blocks(x, layer.weights, network.member_count) + layer.bias[None]
        mask = _sample_scaled_mask(dropout, depth, preactivation.shape)
        units = get_hidden_units(network.top_kind if depth == len(network.layers) else "binary")
        # A custom activation may couple the units of one member, such as by a softmax.
        member_rows = preactivation.reshape(len(x) * network.member_count, -1)
        activations = units.apply_function("activation", network.top_keywords, member_rows)
        x = activations.reshape(preactivation.shape) * mask
    return x, preactivation, mask


def _apply_blocks(x: Array, weights: Array, block_count: int) -> Array:
    """Multiply each block of the columns of `x` by its block of the rows of `weights`."""
    blocks = x.reshape(len(x), block_count, -1)
    block_weights = weights.reshape(block_count, -1, blocks.shape[-1])
    products = jnp.einsum("rbi,boi->rbo", blocks, block_weights, precision="highest")
    return products.reshape(len(x), -1)


def apply_input_dropout(key: Array, x: Array, rate: ArrayLike) -> Array:
    return x * _sample_scaled_mask(Dropout(key, inputs=rate), 0, x.shape)


def _sample_scaled_mask(dropout: Dropout | None, depth: int, shape: tuple[int, ...]) -> Array:
    """Sample an inverted dropout mask, which needs no rescaling at prediction. Depth 0 is input."""
    if dropout is None or is_static_zero(requested := dropout.hidden if depth else dropout.inputs):
        return jnp.ones(shape, jnp.float32)
    rate = jnp.float32(requested)
    return jax.lax.cond(
        rate > 0,
        lambda: (
            prng.sample_dropout_mask(prng.fold_in(dropout.key, depth), shape, rate)
            * (1 / (1 - rate))
        ),
        lambda: jnp.ones(shape, jnp.float32),
    )
