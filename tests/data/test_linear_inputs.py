import numpy as np
import pytest

from adapted_dbn.data.bins import binned, fit_bins
from adapted_dbn.data.linear_inputs import (
    apply_linear_inputs,
    fit_linear_inputs,
    fold_linear_inputs,
)


def make_rows(seed, number_count):
    """Return a binary column, a constant one and correlated numbers, all in [0, 1]."""
    rng = np.random.default_rng(seed)
    numbers = (rng.random((2000, 1)) + rng.random((2000, number_count))) / 2
    return np.float32(np.c_[rng.integers(2, size=2000), np.zeros(2000), numbers])


@pytest.mark.parametrize(("seed", "number_count", "bin_count"), [(0, 1, 0), (1, 3, 5), (2, 130, 2)])
def test_a_folded_layer_gives_the_same_preactivations(seed, number_count, bin_count):
    x = make_rows(seed, number_count)
    bins = fit_bins(x, bin_count) if bin_count else None
    inputs = fit_linear_inputs(x[:1000], bins)
    levels = binned(bins, x) if bins else x
    extended = apply_linear_inputs(inputs, levels)
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=(4, extended.shape[1]))
    bias = rng.normal(size=4)
    folded_weights, folded_bias = fold_linear_inputs(inputs, weights, bias)
    np.testing.assert_allclose(
        levels @ folded_weights.T + folded_bias, extended @ weights.T + bias, atol=1e-3
    )


def test_the_appended_columns_are_the_standardised_and_the_whitened_numbers():
    x = make_rows(0, 3)
    bins = fit_bins(x, 5)
    extended = apply_linear_inputs(fit_linear_inputs(x, bins), binned(bins, x))
    numbers = x[:, 2:]
    expected = (numbers - numbers.mean(0)) / numbers.std(0)
    np.testing.assert_allclose(extended[:, -6:-3], expected, atol=1e-3)
    np.testing.assert_allclose(np.corrcoef(extended[:, -3:].T), np.eye(3), atol=0.01)
    np.testing.assert_allclose(extended[:, 0], x[:, 0], atol=1e-6)


def test_padding_appends_zeros_whose_weights_are_dropped():
    x = make_rows(0, 3)
    padding = fit_linear_inputs(x, None).to_padding()
    np.testing.assert_allclose(
        apply_linear_inputs(padding, x), np.pad(x, [(0, 0), (0, 6)]), atol=1e-6
    )
    weights = np.random.default_rng(0).normal(size=(4, 11)).astype("f")
    folded_weights, folded_bias = fold_linear_inputs(padding, weights, np.zeros(4))
    np.testing.assert_array_equal(folded_weights, weights[:, :5])
    assert not folded_bias.any()


def test_binary_columns_have_no_linear_inputs():
    assert fit_linear_inputs(make_rows(0, 3)[:, :2], None) is None
