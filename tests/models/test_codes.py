from unittest import mock

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from adapted_dbn.models.codes import block_code, compute_top_k_mask, ranked_code
from adapted_dbn.models.network import Dense

TIES = st.sampled_from([-1.0, -0.0, 0.0, 0.5, 1.0])
FLOATS = st.floats(width=32, allow_nan=False, allow_subnormal=False)


@pytest.mark.parametrize(("hidden", "classes"), [(500, 10), (500, 3), (7, 7), (11, 4)])
def test_prop1_blocks_partition_the_layer_with_sizes_within_one(hidden, classes):
    codes = np.asarray(block_code(None, np.zeros((classes, hidden)), np.arange(classes), classes))
    assert set(codes.ravel()) == {0, 1}
    assert (codes.sum(0) == 1).all()
    assert np.ptp(codes.sum(1)) <= 1


def select_top_k_by_sorting(scores, count):
    with mock.patch("jax.lax.platform_dependent", lambda ranks, cpu, default: default(ranks)):
        return compute_top_k_mask(scores, count)


@pytest.mark.parametrize(
    "select_top_k",
    [jax.jit(f, static_argnums=1) for f in (compute_top_k_mask, select_top_k_by_sorting)],
)
@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(arrays(np.float32, (3, 11), elements=TIES | FLOATS), st.integers(1, 11))
@pytest.mark.slow
def test_top_k_mask_matches_stable_sort(select_top_k, scores, count):
    expected = np.zeros(scores.shape, bool)
    np.put_along_axis(expected, np.argsort(-scores, kind="stable")[:, :count], True, axis=1)
    np.testing.assert_array_equal(select_top_k(scores, count), expected)


def test_prop2_selects_a_fixed_unit_count_with_ties_under_vmap():
    weights = np.stack([np.zeros((3, 11)), np.random.default_rng(0).normal(size=(3, 11))])
    hidden = np.ones((3, 11), np.float32)
    labels = np.arange(3)
    codes = jax.vmap(lambda u: ranked_code(Dense(u, None), hidden, labels, 3))(weights)
    assert (codes.sum(2) == 11 // 3).all()
    assert codes[0, :, :3].all()
    np.testing.assert_array_equal(codes[1], weights[1] >= np.sort(weights[1])[:, [-3]])
