import numpy as np
import pytest
from scipy import integrate, stats

from adapted_dbn.data.encoding.marginals import (
    compute_expected_values,
    compute_log_density_in_bin,
    encode_thermometer,
    fit_marginal,
    sample_values,
)

RNG = np.random.default_rng(0)
COLUMNS = {
    "skewed": RNG.lognormal(size=2000),
    "bimodal": RNG.normal(size=2000) + 40 * (RNG.random(2000) < 0.37),
    "mostly zero": RNG.exponential(size=2000) * (RNG.random(2000) < 0.4),
    "multiples of 50": 50.0 * RNG.poisson(30, 2000),
    "two decimals": RNG.normal(13, 0.8, 2000).round(2).astype(np.float32),
    "timestamps": 1.7e9 + RNG.integers(0, 10**6, 2000),
    "three values": RNG.choice([-1.0, 0.0, 7.0], 2000),
}
parametrize_columns = pytest.mark.parametrize("x", COLUMNS.values(), ids=COLUMNS)


@parametrize_columns
def test_the_density_in_each_bin_integrates_to_one(x):
    marginal = fit_marginal(x, 8)
    edges = marginal.edges
    midpoints = (edges[1:] + edges[:-1]) / 2
    inside = np.exp(compute_log_density_in_bin(marginal, midpoints)) * np.diff(edges)
    mass = np.bincount(encode_thermometer(marginal, midpoints).sum(1).astype(int), inside)
    for end, sign in ((0, -1), (-1, 1)):
        distances = np.ptp(edges) * np.geomspace(1e-6, 1e4, 4000)
        density = np.exp(compute_log_density_in_bin(marginal, edges[end] + sign * distances))
        mass[end] += integrate.trapezoid(density, distances)
    np.testing.assert_allclose(mass, 1, atol=1e-4)


@parametrize_columns
def test_samples_within_bins_match_the_column_distribution(x):
    marginal = fit_marginal(x, 8)
    levels = encode_thermometer(marginal, x)
    samples = sample_values(marginal, levels, np.random.default_rng(1))
    np.testing.assert_array_equal(encode_thermometer(marginal, samples), levels)
    assert stats.ks_2samp(samples.astype(x.dtype), x).statistic < 0.03
    assert np.mean(samples == 0) == pytest.approx(np.mean(x == 0), abs=0.01)
    assert compute_expected_values(marginal, levels).mean() == pytest.approx(
        x.mean(), abs=0.03 * float(x.std())
    )


def test_samples_preserve_rounding_and_empty_intervals():
    def sample_column(name):
        marginal = fit_marginal(COLUMNS[name], 8)
        return sample_values(marginal, encode_thermometer(marginal, COLUMNS[name]), RNG)

    assert not (sample_column("multiples of 50") % 50).any()
    assert all(
        len(str(value).partition(".")[2]) <= 2 for value in sample_column("two decimals").tolist()
    )
    assert set(sample_column("three values")) == {-1, 0, 7}
    assert np.mean(abs(sample_column("bimodal") - 20) < 14) < 0.003


@pytest.mark.parametrize("rare_values", [[], [np.pi, np.e]])
def test_samples_repeat_common_values_to_the_last_bit(rare_values):
    common = np.float32([1.8, 3.2, 3.9, 10.6]).astype(float)
    x = np.append(np.repeat(common, 200), rare_values)
    marginal = fit_marginal(x, 8)
    samples = sample_values(marginal, encode_thermometer(marginal, x), np.random.default_rng(0))
    assert np.isin(samples, common).mean() > 0.98


def test_a_missing_value_encodes_as_nan_with_zero_log_density():
    marginal = fit_marginal(COLUMNS["skewed"], 4)
    assert np.isnan(encode_thermometer(marginal, np.array([np.nan]))).all()
    assert compute_log_density_in_bin(marginal, np.array([np.nan])) == 0
