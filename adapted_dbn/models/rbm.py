"""Parameters and conditional distributions of a restricted Boltzmann machine.

The energy is `-a.v - b.h - h.W.v`, plus `Units.energy` for each unit. In this form, the gradient
has the same expression for all unit types.
"""

import dataclasses

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from adapted_dbn.models import prng
from adapted_dbn.models.groups import Groups, make_grouped_units
from adapted_dbn.models.hidden_units import HiddenUnits, get_hidden_units
from adapted_dbn.models.matmul import apply_transposed_weights, apply_weights, broadcast_to_rows
from adapted_dbn.models.plugins import Keywords
from adapted_dbn.models.units import UNITS, Units

INITIAL_WEIGHT_STD = 0.01


@struct.dataclass
class RBMParams:
    """Parameters of an RBM, as a pytree in which `kind` and `hidden_kind` are static.

    Attributes
    ----------
    weights : Array of shape (n_hidden, n_visible)
        The weight matrix W.
    visible_bias : Array of shape (n_visible,)
        The visible bias a.
    hidden_bias : Array of shape (n_hidden,)
        The hidden bias b.
    variance : Array of shape (n_visible,) or None
        Fixed variances of Gaussian visible units.
    kind : str or tuple of Group
        Type of the visible units: "binary", "gaussian", or the groups of a mixed layer.
    hidden_kind : {"binary", "rectified"} or HiddenUnits
        Type of the hidden units.
    hidden_keywords : dict of str to Array, or None
        Traced keywords for the functions of custom hidden units. They are not trained.
    """

    weights: Array
    visible_bias: Array
    hidden_bias: Array
    variance: Array | None = None
    kind: str | Groups = struct.field(pytree_node=False, default="binary")
    hidden_kind: str | HiddenUnits = struct.field(pytree_node=False, default="binary")
    hidden_keywords: Keywords | None = None

    @property
    def trainable(self) -> "RBMParams":
        """The weights and biases alone, in the structure of a gradient."""
        return RBMParams(self.weights, self.visible_bias, self.hidden_bias)

    def replace_trainable(self, trainable: "RBMParams") -> "RBMParams":
        return dataclasses.replace(
            self,
            weights=trainable.weights,
            visible_bias=trainable.visible_bias,
            hidden_bias=trainable.hidden_bias,
        )

    @property
    def units(self) -> Units:
        return get_units(self.kind)

    def broadcast_variance(self, visible: Array) -> Array:
        """Broadcast `variance`, or 1 if it is None, to the shape of `visible`."""
        return broadcast_to_rows(1.0 if self.variance is None else self.variance, visible)


def get_units(kind: str | Groups) -> Units:
    return UNITS[kind] if isinstance(kind, str) else make_grouped_units(kind)


def init_rbm(
    key: Array,
    visible: int,
    hidden: int,
    mean: Array | None = None,
    variance: Array | None = None,
    kind: str | Groups | None = None,
    hidden_kind: str | HiddenUnits = "binary",
) -> RBMParams:
    """Initialise an RBM with normal weights of standard deviation 0.01.

    Parameters
    ----------
    key : Array
        PRNG key.
    visible : int
        Number of visible units.
    hidden : int
        Number of hidden units.
    mean : Array of shape (visible,), default=None
        Mean of the data, on which both biases are centred. If None, they are zero.
    variance : Array of shape (visible,), default=None
        Variances of Gaussian units. The weights are divided by their square roots.
    kind : str or tuple of Group, default=None
        Type of the visible units. If None, "gaussian" with a `variance` and "binary" without.
    hidden_kind : {"binary", "rectified"} or HiddenUnits, default="binary"
        Type of the hidden units.

    Returns
    -------
    RBMParams
        The initial parameters.

    Examples
    --------
    >>> import jax
    >>> init_rbm(jax.random.key(0), visible=4, hidden=3).weights.shape
    (3, 4)
    """
    weights = INITIAL_WEIGHT_STD * prng.sample_normal(key, (hidden, visible))
    # Without the barrier, XLA compiles the sampler again for each use of the weights.
    weights = jax.lax.optimization_barrier(weights)
    if variance is not None:
        weights = weights / jnp.sqrt(variance)[None]
    kind = kind or ("binary" if variance is None else "gaussian")
    biases = jnp.zeros(visible, "f"), jnp.zeros(hidden, "f")
    rbm = RBMParams(weights, *biases, variance, kind, hidden_kind)
    if mean is None:
        return rbm
    visible_bias = rbm.units.inverse_mean(mean, rbm.broadcast_variance(mean))
    return dataclasses.replace(
        rbm, visible_bias=visible_bias, hidden_bias=-apply_weights(mean, weights)
    )


def compute_hidden_preactivation(
    rbm: RBMParams, visible: Array, precision: str = "float32"
) -> Array:
    preactivation = apply_weights(visible, rbm.weights, precision)
    return preactivation + broadcast_to_rows(rbm.hidden_bias, preactivation)


def compute_visible_preactivation(
    rbm: RBMParams, hidden: Array, precision: str = "float32"
) -> Array:
    preactivation = apply_transposed_weights(hidden, rbm.weights, precision)
    return preactivation + broadcast_to_rows(rbm.visible_bias, preactivation)


def hidden_probabilities(rbm: RBMParams, visible: Array, precision: str = "float32") -> Array:
    """Compute E[h | v], which for binary units is P(h = 1 | v) = sigmoid(b + W v).

    Parameters
    ----------
    rbm : RBMParams
        Parameters of the RBM.
    visible : Array of shape (n_rows, n_visible)
        Visible states.
    precision : {"float32", "bfloat16"}, default="float32"
        Precision of the matrix products' operands.

    Returns
    -------
    Array of shape (n_rows, n_hidden)
        Conditional means of the hidden units.

    Examples
    --------
    >>> rbm = RBMParams(jnp.zeros((2, 3)), jnp.zeros(3), jnp.zeros(2))
    >>> hidden_probabilities(rbm, jnp.ones((1, 3))).tolist()
    [[0.5, 0.5]]
    """
    return compute_hidden_mean(rbm, compute_hidden_preactivation(rbm, visible, precision))


def compute_hidden_mean(rbm: RBMParams, preactivation: Array) -> Array:
    units = get_hidden_units(rbm.hidden_kind)
    function_name = "mean" if units.mean else "activation"
    return units.apply_function(function_name, rbm.hidden_keywords, preactivation)


def sample_hidden(key: Array, rbm: RBMParams, mean: Array) -> Array:
    """Sample the hidden units, given their `mean` from `hidden_probabilities`."""
    units = get_hidden_units(rbm.hidden_kind)
    keywords = {**(rbm.hidden_keywords or {}), "key": key}
    return units.apply_function("sample", keywords, mean) if units.sample else mean


def compute_hidden_log_normalizer(rbm: RBMParams, preactivation: Array) -> Array:
    """Return the log of the sum or integral over hidden states, given their `preactivation`."""
    units = get_hidden_units(rbm.hidden_kind)
    return units.apply_function("log_normalizer", rbm.hidden_keywords, preactivation).sum(-1)


def compute_visible_log_normalizer(rbm: RBMParams, preactivation: Array) -> Array:
    return rbm.units.log_normalizer(preactivation, rbm.broadcast_variance(preactivation)).sum(-1)


def visible_mean(rbm: RBMParams, hidden: Array, precision: str = "float32") -> Array:
    """Compute E[v | h], which for binary units is P(v = 1 | h) = sigmoid(a + W.T h).

    Parameters
    ----------
    rbm : RBMParams
        Parameters of the RBM.
    hidden : Array of shape (n_rows, n_hidden)
        Hidden states.
    precision : {"float32", "bfloat16"}, default="float32"
        Precision of the matrix products' operands.

    Returns
    -------
    Array of shape (n_rows, n_visible)
        Conditional means of the visible units.
    """
    preactivation = compute_visible_preactivation(rbm, hidden, precision)
    return rbm.units.mean(preactivation, rbm.broadcast_variance(preactivation))


def sample_visible(key: Array, rbm: RBMParams, mean: Array) -> Array:
    """Sample the visible units from their conditional distribution.

    Parameters
    ----------
    key : Array
        PRNG key.
    rbm : RBMParams
        Parameters of the RBM.
    mean : Array of shape (n_rows, n_visible)
        Conditional means from `visible_mean`.

    Returns
    -------
    Array of shape (n_rows, n_visible)
        Visible states.
    """
    return rbm.units.sample(key, mean, rbm.broadcast_variance(mean))


def free_energy(rbm: RBMParams, visible: Array) -> Array:
    """Compute the free energy F(v), for which P(v) = exp(-F(v)) / Z.

    Parameters
    ----------
    rbm : RBMParams
        Parameters of the RBM.
    visible : Array of shape (n_rows, n_visible)
        Visible states.

    Returns
    -------
    Array of shape (n_rows,)
        Free energies in nats.
    """
    v = jnp.asarray(visible, jnp.float32)
    visible_energy = rbm.units.energy(v, rbm.broadcast_variance(v))
    visible_energy -= v * broadcast_to_rows(rbm.visible_bias, v)
    visible_term = visible_energy.sum(-1)
    return visible_term - compute_hidden_log_normalizer(rbm, compute_hidden_preactivation(rbm, v))


def stack_features(rbms: tuple[RBMParams, ...], x: Array, precision: str = "float32") -> Array:
    """Propagate `x` through a stack, with each layer's hidden means as the next one's input.

    Parameters
    ----------
    rbms : tuple of RBMParams
        The stack, bottom layer first.
    x : Array of shape (n_rows, n_visible)
        Input of the bottom layer.
    precision : {"float32", "bfloat16"}, default="float32"
        Precision of the matrix products' operands.

    Returns
    -------
    Array of shape (n_rows, n_top_hidden)
        The top layer's hidden means, or `x` if `rbms` is empty.
    """
    for rbm in rbms:
        x = hidden_probabilities(rbm, x, precision)
    return x
