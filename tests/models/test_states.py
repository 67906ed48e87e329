"""A chain's compact states, against the units that they stand for."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from adapted_dbn.models import states
from adapted_dbn.models.groups import BIT, Group, find_quantile_state
from adapted_dbn.models.rbm import sample_visible, visible_mean
from tests import toys

KEY = jax.random.key(0)
LAYERS = {
    "narrow": (Group("categorical", 3), BIT, Group("ordinal", 4)),
    "wide": (Group("ordinal", 5), Group("categorical", 300), BIT, Group("categorical", 7)),
}


def make_rbm(groups):
    rbm = toys.make_random_rbm(sum(group.units for group in groups), 4, std=0.6)
    return dataclasses.replace(jax.tree.map(jax.numpy.asarray, rbm), kind=groups)


@jax.jit
def compute_state_functions(rbm, hidden):
    sampled, dots = states.sample_states(KEY, rbm, hidden)
    units = states.to_units(rbm, sampled)
    return {
        "states": sampled,
        "dots": dots,
        "units": units,
        "decoded": states.to_states(rbm, units),
        "preactivation": states.propagate_states(rbm, sampled),
        "bias_term": states.compute_bias_term(rbm, sampled),
        "from_means": sample_visible(KEY, rbm, visible_mean(rbm, hidden)),
    }


@pytest.mark.parametrize("name", LAYERS)
def test_states_have_the_products_of_their_units(name):
    rbm = make_rbm(LAYERS[name])
    hidden = np.random.default_rng(0).integers(2, size=(200, 4)).astype("f")
    result = jax.device_get(compute_state_functions(rbm, hidden))
    units = np.float64(result["units"])
    weights, visible_bias, hidden_bias = map(np.float64, jax.tree.leaves(rbm))
    expected = {
        "dots": (units * (hidden @ weights + visible_bias)).sum(1),
        "decoded": result["states"],
        "preactivation": units @ weights.T + hidden_bias,
        "bias_term": units @ visible_bias,
        "from_means": units,
    }
    for key, values in expected.items():
        np.testing.assert_allclose(result[key], values, atol=1e-5, err_msg=key)

    hidden[0] = np.nan
    result = compute_state_functions(rbm, hidden)
    assert np.isnan(result["preactivation"]).all(1).tolist() == [True] + [False] * 199


def test_a_column_of_many_categories_has_its_exact_conditional():
    rbm = make_rbm((Group("categorical", 300),))
    sampled, _ = jax.jit(states.sample_states)(KEY, rbm, np.zeros((20_000, 4), "f"))
    counts = np.bincount(np.int32(sampled[:, 0]), minlength=300)
    assert stats.chisquare(counts, 20_000 * softmax(np.float64(rbm.visible_bias))).pvalue > 1e-3


@pytest.mark.parametrize("state_count", [20, 640, 16_384])
def test_the_quantile_state_equals_a_binary_search(state_count):
    rng = np.random.default_rng(state_count)
    weights = rng.integers(3, size=(state_count, 1, 50)).astype("f")  # Their sums are exact.
    cumulative = weights.cumsum(0)[:, 0]
    targets = rng.integers(cumulative[-1]) + 0.5
    found = jax.jit(find_quantile_state)(weights, np.float32(targets / cumulative[-1])[None, None])
    assert found[0].tolist() == list(map(np.searchsorted, cumulative.T, targets))
