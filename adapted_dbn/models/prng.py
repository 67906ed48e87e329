"""A counter-based PRNG that XLA fuses into the operation that consumes its output.

`jax.random` takes a separate pass of about 3 ns per number on a CPU, and is slow to compile. These
functions take ordinary JAX keys, and give the same values with and without `vmap`.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

_GOLDEN_STRIDE = 0x9E3779B9
_FOLD_IN_SALT = 0x5BD1E995


def _mix_bits(x: Array) -> Array:
    """Apply a bijection of 32-bit words, with the constants of Chris Wellons's `lowbias32`."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * jnp.uint32(0x846CA68B)
    return x ^ (x >> 16)


def _hash_counter(first: Array, second: Array, counter: Array) -> Array:
    # As in SplitMix, an odd stride disperses `counter`, so one mixing round per number suffices.
    return _mix_bits((counter * jnp.uint32(_GOLDEN_STRIDE) + _mix_bits(first)) ^ _mix_bits(second))


def _generate_bits(key: Array, shape: tuple[int, ...]) -> Array:
    words = jax.random.key_data(key)
    bits = _hash_counter(words[0], words[1], jnp.arange(math.prod(shape), dtype=jnp.uint32))
    return bits.reshape(shape)


def fold_in(key: Array, index: ArrayLike) -> Array:
    """Derive an independent key for each `index`, like `jax.random.fold_in`."""
    words = jax.random.key_data(key)
    counters = 2 * jnp.asarray(index).astype(jnp.uint32) + jnp.arange(2, dtype=jnp.uint32)
    key_data = _hash_counter(words[1] ^ jnp.uint32(_FOLD_IN_SALT), words[0], counters)
    # On a CPU, XLA would inline a chain of these hashes into each kernel that reads the key. The
    # code doubles with each link, and a large kernel can then take minutes to compile.
    key_data = jax.lax.platform_dependent(
        key_data, cpu=jax.lax.optimization_barrier, default=lambda data: data
    )
    return jax.random.wrap_key_data(key_data, impl="threefry2x32")


def sample_uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """Sample from the open interval (0, 1), symmetrically about 0.5."""
    mantissa = (_generate_bits(key, shape) >> 9).astype(jnp.int32)
    return (mantissa.astype(jnp.float32) + 0.5) * 2.0**-23


def sample_normal(key: Array, shape: tuple[int, ...]) -> Array:
    return math.sqrt(2) * jax.lax.erf_inv(2 * sample_uniform(key, shape) - 1)


def sample_bernoulli(key: Array, probability: Array) -> Array:
    samples = (sample_uniform(key, probability.shape) < probability).astype(jnp.float32)
    return samples + 0 * probability  # Propagates NaN.


def sample_dropout_mask(key: Array, shape: tuple[int, ...], rate: ArrayLike) -> Array:
    """Sample a mask whose entries are 0 with probability `rate`, and otherwise 1."""
    return (sample_uniform(key, shape) >= rate).astype(jnp.float32)


def sample_permutation(key: Array, size: int, count: ArrayLike | None = None) -> Array:
    """Sample a permutation of `range(size)`.

    If `count` is not None, the first `count` entries equal the permutation for `size=count`.
    """
    # The hash is a bijection of the counter, so no ties bias the order.
    bits = _generate_bits(key, (size,))
    if count is not None:
        bits = jnp.where(jnp.arange(size, dtype=jnp.int32) < count, bits, jnp.uint32(2**32 - 1))
    return jnp.argsort(bits, stable=count is not None).astype(jnp.int32)


def is_static_zero(rate: object) -> bool:
    """Return whether `rate` is a static zero, so that its operations need not be traced."""
    return isinstance(rate, int | float) and rate == 0
