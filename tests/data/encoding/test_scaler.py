import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from adapted_dbn.data import fit_scaler, scale, unscale


def fit_and_scale_rows(x):
    return scale(fit_scaler(x), x)


def test_columns_without_long_tails_are_min_max_scaled():
    rng = np.random.default_rng(0)
    row_count = 20_000
    pixel = rng.integers(1, 256, row_count) * (rng.random(row_count) < 0.05)
    x = np.c_[
        rng.normal(5, 3, row_count), rng.random(row_count) < 0.001, rng.random(row_count), pixel
    ]
    np.testing.assert_allclose(fit_and_scale_rows(x), (x - x.min(0)) / np.ptp(x, axis=0), atol=1e-6)
    assert (fit_and_scale_rows(x)[x == 0] == 0).all()


@pytest.mark.parametrize("outlier_count", [1, 50, 350])
def test_outliers_do_not_compress_the_other_rows(outlier_count):
    x = np.random.default_rng(0).normal(size=(1000, 1))
    x[:outlier_count] = -9999
    assert fit_and_scale_rows(x)[outlier_count:].std() > 0.15  # min-max scaling leaves 0.0001


def test_a_skewed_column_keeps_a_wide_interquartile_range():
    x = np.random.default_rng(0).lognormal(sigma=3, size=(5000, 1))
    low, high = np.quantile(fit_and_scale_rows(x), [0.25, 0.75])
    assert high - low > 0.5


def test_timestamps_keep_their_differences():
    x = 1.7e12 + np.arange(11.0)[:, None]
    np.testing.assert_allclose(fit_and_scale_rows(x)[:, 0], np.linspace(0, 1, 11), atol=1e-6)


def test_a_constant_column_scales_to_zero_for_any_input():
    assert scale(fit_scaler(np.full((5, 1), 7.0)), np.array([[7.0], [900.0]])).tolist() == [
        [0],
        [0],
    ]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(arrays(np.float64, (2, 12, 2), elements=st.floats(-(2.0**60), 2.0**60, width=32)))
def test_scaling_is_monotonic_and_within_the_unit_interval(rows):
    train = rows[0]
    new_rows = np.sort(rows[1], axis=0)
    result = scale(fit_scaler(train), new_rows)
    assert result.dtype == np.float32
    assert ((result >= 0) & (result <= 1)).all()
    assert (np.diff(result, axis=0) >= -1e-6).all()


def test_scale_under_jit_matches_numpy():
    x = np.random.default_rng(0).lognormal(sigma=[0.1, 3], size=(200, 2))
    scaler = fit_scaler(x)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        np.testing.assert_allclose(jax.jit(scale)(scaler, x), scale(scaler, x), atol=1e-5)


def test_unscale_inverts_linear_skewed_and_constant_columns():
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(5, 3, 500), rng.lognormal(0, 2, 500), np.full(500, 7.0)]
    scaler = fit_scaler(x)
    assert scaler.bend.tolist() == [0, 1, 0]
    np.testing.assert_allclose(unscale(scaler, scale(scaler, x)), x, rtol=1e-3, atol=1e-4)
