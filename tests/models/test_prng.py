import jax
import numpy as np
import pytest
from scipy import stats

from adapted_dbn.models import prng

KEYS = jax.vmap(jax.random.key)(np.arange(200))  # Neighbouring seeds are the hardest case.
DERIVED_KEYS = jax.vmap(lambda index: prng.fold_in(KEYS[0], index))(np.arange(200))


def sample_per_key(keys):
    return np.asarray(
        jax.jit(jax.vmap(lambda key: prng.sample_uniform(key, (5000,))))(keys), np.float64
    )


@pytest.mark.parametrize("keys", [KEYS, DERIVED_KEYS], ids=["seeds", "fold_in"])
def test_samples_are_uniform_and_independent_within_and_across_keys(keys):
    u = sample_per_key(keys)
    assert 0 < u.min() < u.max() < 1
    assert stats.kstest(u.ravel(), "uniform").pvalue > 1e-3
    pairs = [(u[:, :-lag], u[:, lag:]) for lag in (1, 2, 500, 1024)] + [(u[:-1], u[1:])]
    for first, second in pairs:
        cells = np.histogram2d(first.ravel(), second.ravel(), 16, [[0, 1], [0, 1]])[0]
        assert stats.chisquare(cells.ravel()).pvalue > 1e-4
    assert abs(np.corrcoef(u) - np.eye(len(u))).max() < 5 / np.sqrt(u.shape[1])


def test_vmapped_samples_equal_unbatched_samples():
    np.testing.assert_array_equal(sample_per_key(KEYS)[7], prng.sample_uniform(KEYS[7], (5000,)))


def test_normal_samples_pass_kolmogorov_smirnov_test():
    assert stats.kstest(prng.sample_normal(KEYS[0], (100_000,)), "norm").pvalue > 1e-3


def test_every_permutation_is_equally_likely():
    orders = jax.vmap(lambda i: prng.sample_permutation(prng.fold_in(KEYS[1], i), 4))(
        np.arange(24_000)
    )
    distinct, counts = np.unique(orders, axis=0, return_counts=True)
    assert (np.sort(distinct) == np.arange(4)).all()
    assert len(distinct) == 24
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="Older XLA fuses across the barrier")
def test_nested_keys_are_not_inlined_into_the_kernel_that_reads_them():
    def sample_from_nested_key(key):
        for index in range(4):
            key = prng.fold_in(key, index)
        return prng.sample_uniform(key, (512,))

    program = jax.jit(sample_from_nested_key).lower(jax.random.key(0)).compile().as_text()
    (kernel,) = (text for text in program.split("\n\n") if "u32[512]" in text)
    assert kernel.count(" xor(") < 20  # One hash has 10, and each inlined `fold_in` adds 11.
