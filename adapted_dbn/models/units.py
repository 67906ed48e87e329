"""Visible unit types: the interface of sampling, gradients, free energy and AIS.

A unit's preactivation x is its bias plus its weighted inputs, and P(v) ∝ exp(x v - energy(v)).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from adapted_dbn.models import prng


class Units(NamedTuple):
    """Elementwise functions of one unit type. Most types ignore the `variance` argument.

    Attributes
    ----------
    mean : callable
        `mean(preactivation, variance)` returns the conditional mean.
    inverse_mean : callable
        The inverse of `mean`, which maps (mean, variance) to the preactivation.
    sample : callable
        `sample(key, mean, variance)` returns states.
    energy : callable
        `energy(state, variance)` returns the unit's term of the energy.
    log_normalizer : callable
        Maps (preactivation, variance) to the log of the sum or integral over all states.
    has_variance : bool
        Whether the units have a variance, which is fixed at that of the data.
    """

    mean: Callable[[Array, Array], Array]
    inverse_mean: Callable[[Array, Array], Array]
    sample: Callable[[Array, Array, Array], Array]
    energy: Callable[[Array, Array], Array]
    log_normalizer: Callable[[Array, Array], Array]
    has_variance: bool = False


UNITS = {
    "binary": Units(
        mean=lambda preactivation, _: jax.nn.sigmoid(preactivation),
        inverse_mean=lambda mean, _: jax.scipy.special.logit(jnp.clip(mean, 1e-3, 1 - 1e-3)),
        sample=lambda key, mean, _: prng.sample_bernoulli(key, mean),
        energy=lambda v, _: jnp.zeros_like(v),
        log_normalizer=lambda preactivation, _: jax.nn.softplus(preactivation),
    ),
    "gaussian": Units(
        mean=lambda preactivation, variance: preactivation * variance,
        inverse_mean=lambda mean, variance: mean / variance,
        sample=lambda key, mean, variance: (
            mean + jnp.sqrt(variance) * prng.sample_normal(key, mean.shape)
        ),
        energy=lambda v, variance: v**2 / (2 * variance),
        log_normalizer=lambda preactivation, variance: (
            (variance * preactivation**2 + jnp.log(2 * math.pi * variance)) / 2
        ),
        has_variance=True,
    ),
}
