"""Types of hidden unit. One record defines a type for pretraining, fine-tuning and prediction."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from adapted_dbn.errors import InputError
from adapted_dbn.models import prng, rectified
from adapted_dbn.models.plugins import Keywords, Plugin

_PREDICTION_CONTEXT = {"key": None, "progress": 1.0}


@dataclasses.dataclass(frozen=True)
class HiddenUnits(Plugin):
    """A type of unit for the top hidden layer, as a value of `Settings.hidden_units`.

    Each function returns an array of its argument's shape. It may also name `key`, `progress` and
    any of `hyperparameters`. Outside a training step, `progress` is 1 and only `sample` has a `key`
    that is not None.

    Attributes
    ----------
    name : str
        Name in the store.
    activation : callable
        `activation(preactivation)` is the layer's output in both phases and in prediction.
    sample : callable or None
        `sample(mean, key)` draws the states of a Gibbs step. If None, the states are the means.
    mean : callable or None
        `mean(preactivation)` replaces `activation` in the RBM, as E[h | v].
    log_normalizer : callable or None
        `log_normalizer(preactivation)` is the log of each unit's sum or integral over its states,
        whose derivative is the mean. Free energies, likelihoods, jumps and tempering need it.
    rate_factor : float
        Multiplies `pretrain_lr` under SGD, as unbounded units need a lower rate.
    version : int
        Increment it to stop the reuse of stored results.
    hyperparameters : mapping
        The names and defaults of the functions' hyperparameters.
    program : str
        Hash of the traced functions. The engine sets it.

    Examples
    --------
    >>> str(HiddenUnits("tanh", jnp.tanh))
    'tanh@1'
    """

    kind: ClassVar = "hidden units"
    signatures: ClassVar = {
        "activation": ("preactivation",),
        "sample": ("mean",),
        "mean": ("preactivation",),
        "log_normalizer": ("preactivation",),
    }
    context_names: ClassVar = tuple(_PREDICTION_CONTEXT)

    name: str
    activation: Callable[..., Array]
    sample: Callable[..., Array] | None = None
    mean: Callable[..., Array] | None = None
    log_normalizer: Callable[..., Array] | None = None
    rate_factor: float = 1.0
    version: int = 1
    hyperparameters: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    program: str = ""

    def __post_init__(self) -> None:
        self.check_declaration()

    def apply_function(self, function_name: str, keywords: Keywords | None, x: Array) -> Array:
        """Apply one of the functions to `x`, and check the result's shape."""
        if getattr(self, function_name) is None:
            raise InputError(
                f"hidden units {self.name!r} have no {function_name}, which free energies, "
                "likelihoods, jumps and tempering need; pass it to HiddenUnits"
            )
        result = self.call(function_name, {**_PREDICTION_CONTEXT, **(keywords or {})}, x)
        self.check_result(function_name, result, x)
        return jnp.asarray(result, jnp.float32)


def _sample_bits(mean: Array, key: Array) -> Array:
    return prng.sample_bernoulli(key, mean)


def _sample_rectified_units(mean: Array, key: Array) -> Array:
    return rectified.sample_units(key, rectified.invert_mean(mean))


HIDDEN_UNITS = {
    units.name: units
    for units in (
        HiddenUnits("binary", jax.nn.sigmoid, _sample_bits, log_normalizer=jax.nn.softplus),
        HiddenUnits(
            "rectified",
            jax.nn.relu,
            _sample_rectified_units,
            rectified.compute_mean,
            rectified.compute_log_normalizer,
            rate_factor=0.1,
        ),
        HiddenUnits("binary_relu", jax.nn.relu, _sample_bits, jax.nn.sigmoid, jax.nn.softplus),
    )
}


def get_hidden_units(kind: str | HiddenUnits) -> HiddenUnits:
    if isinstance(kind, HiddenUnits):
        return kind
    if kind not in HIDDEN_UNITS:
        raise InputError(
            f"must be {', '.join(HIDDEN_UNITS)} or a HiddenUnits, not {kind!r}", "hidden_units"
        )
    return HIDDEN_UNITS[kind]


def bind_hidden_units(
    kind: str | HiddenUnits, values: Mapping[str, Any]
) -> tuple[str | HiddenUnits, dict[str, Array] | None]:
    """Split the `values` of the units' hyperparameters into static and traced ones.

    Returns `kind` with the Python values as its defaults, and the arrays or None.
    """
    units = get_hidden_units(kind)
    requested = {name: values[name] for name in units.hyperparameters if name in values}
    arrays = {name: value for name, value in requested.items() if isinstance(value, Array)}
    static = {name: value for name, value in requested.items() if name not in arrays}
    return units.adopt_hyperparameters(static) if static else kind, arrays or None
