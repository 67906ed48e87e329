"""Rectified units: Gaussians of variance 1 around the preactivation, truncated below 0.

The mean is a smooth max(0, preactivation). Unlike a noisy ReLU, the unit has an exact likelihood.
"""

import math

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfc, ndtri

from adapted_dbn.models import prng

# Below this preactivation the mass nears float32 underflow, so tail approximations are used.
_TAIL_THRESHOLD = -6.0
_NEWTON_STEPS = 3


def _compute_positive_mass(preactivation: Array) -> Array:
    """Return the Gaussian's probability mass above zero."""
    return erfc(-preactivation / math.sqrt(2)) / 2


def _compute_tail_mean(preactivation: Array) -> Array:
    """Approximate the mean in the lower tail by Laplace's continued fraction."""
    distance = -jnp.minimum(preactivation, _TAIL_THRESHOLD)
    return 1 / (distance + 2 / (distance + 3 / (distance + 4 / (distance + 5 / distance))))


def compute_mean(preactivation: Array) -> Array:
    clipped = jnp.maximum(preactivation, _TAIL_THRESHOLD)
    density = jnp.exp(-(clipped**2) / 2)
    inverse_mills_ratio = density / (math.sqrt(2 * math.pi) * _compute_positive_mass(clipped))
    return jnp.where(
        preactivation < _TAIL_THRESHOLD,
        _compute_tail_mean(preactivation),
        clipped + inverse_mills_ratio,
    )


def compute_log_normalizer(preactivation: Array) -> Array:
    clipped = jnp.maximum(preactivation, _TAIL_THRESHOLD)
    exact = clipped**2 / 2 + jnp.log(math.sqrt(2 * math.pi) * _compute_positive_mass(clipped))
    return jnp.where(
        preactivation < _TAIL_THRESHOLD,
        -jnp.log(_compute_tail_mean(preactivation) - jnp.minimum(preactivation, _TAIL_THRESHOLD)),
        exact,
    )


def invert_mean(target: Array) -> Array:
    """Find the preactivation whose mean is `target`, by Newton's method."""
    target = jnp.maximum(target, 1e-4)
    preactivation = target - 1 / target  # Asymptotically exact for small and large `target`.
    for _ in range(_NEWTON_STEPS):
        current_mean = compute_mean(preactivation)
        variance = jnp.where(
            preactivation < _TAIL_THRESHOLD,
            current_mean**2,
            1 - current_mean * (current_mean - preactivation),
        )
        preactivation += (target - current_mean) / variance
    return preactivation


def sample_units(key: Array, preactivation: Array) -> Array:
    uniform = prng.sample_uniform(key, preactivation.shape)
    clipped = jnp.maximum(preactivation, _TAIL_THRESHOLD)
    exact = jnp.maximum(clipped - ndtri(uniform * _compute_positive_mass(clipped)), 0)
    return jnp.where(
        preactivation < _TAIL_THRESHOLD,
        -_compute_tail_mean(preactivation) * jnp.log(uniform),
        exact,
    )
