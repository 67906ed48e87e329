"""Conditional samples, imputation and likelihoods, against enumeration of a small RBM."""

import dataclasses
import warnings

import jax
import numpy as np
import pytest

from adapted_dbn import RBM, InputError
from adapted_dbn.models import gaps
from tests import toys

X = toys.make_patterns(64)[0]
STATES = toys.enumerate_binary_states(12)


@pytest.fixture(scope="module")
def trained_model():
    return RBM(9, 500, 8, random_state=0).fit(X)


def replace_parameters(model, weights, visible_bias, hidden_bias):
    arrays = {"weights": weights, "visible_bias": visible_bias, "hidden_bias": hidden_bias}
    rbms = ({name: np.float32(array) for name, array in arrays.items()},)
    return RBM()._set_model(dataclasses.replace(model.model_, rbms=rbms, details={}))


@pytest.fixture(scope="module")
def bimodal_model(trained_model):
    """All bits tend to be equal. The first follows the mode, but barely affects the others."""
    weights = np.full((9, 12), 0.6)
    weights[:, 0] = 0.45
    return replace_parameters(
        trained_model, weights, -weights.sum(0) / 2, -weights.sum(1) / 2 - 0.1
    )


def compute_exact_conditional(model, conditions):
    matches = (STATES[:, list(conditions)] == list(conditions.values())).all(1)
    probabilities = toys.compute_visible_distribution(model.rbms_[0]) * matches
    return probabilities / probabilities.sum()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.filterwarnings("ignore:The model finds")
def test_conditional_samples_match_enumeration(trained_model, seed):
    rbm = toys.make_random_rbm(12, 9, seed)
    model = replace_parameters(trained_model, rbm.weights, rbm.visible_bias, rbm.hidden_bias)
    rng = np.random.default_rng(seed)
    conditions = dict(zip(rng.permutation(12)[:7], rng.integers(2, size=7), strict=True))
    samples = model.sample(4096, conditions=conditions, steps=100, random_state=seed)
    actual = np.bincount(toys.compute_state_index(samples), minlength=len(STATES)) / len(samples)
    assert abs(actual - compute_exact_conditional(model, conditions)).sum() / 2 < 0.04


@pytest.mark.slow
@pytest.mark.parametrize("bit", [0, 1])
def test_one_known_cell_selects_the_mode(bimodal_model, bit):
    expected = compute_exact_conditional(bimodal_model, {0: bit}) @ STATES
    assert abs(expected[1:] - bit).max() < 0.35
    samples = bimodal_model.sample(1024, conditions={0: bit}, steps=100, random_state=0)
    np.testing.assert_allclose(samples.mean(0), expected, atol=0.06)
    rows = np.full((1024, 12), np.nan)
    rows[:, 0] = bit
    assert (bimodal_model.impute(rows[:1]) == bit).all()
    drawn = bimodal_model.impute(rows, draw=True, random_state=0)
    np.testing.assert_allclose(drawn.mean(0), expected, atol=0.06)
    stepped = bimodal_model.gibbs(rows, random_state=0)
    np.testing.assert_allclose(stepped.mean(0)[1:], expected[1:], atol=0.06)


def test_chains_start_from_the_posterior_over_components():
    rbm = toys.make_random_rbm(12, 9)
    components = np.float32([[0.9, *[1] * 11], [0.2, *[0] * 11], [0.1, *[0] * 11]])
    row = np.float32([[1, *[np.nan] * 11]])
    states = jax.jit(gaps.init_chains, static_argnums=4)(
        jax.random.key(0), rbm, row, components, 4000
    )
    np.testing.assert_allclose(states.mean(0), [1, *[0.9 / 1.2] * 11], atol=0.03)


@pytest.mark.slow
def test_only_a_nearly_impossible_condition_is_reported(bimodal_model):
    model = replace_parameters(
        bimodal_model,
        2 * bimodal_model.components_,
        2 * bimodal_model.intercept_visible_,
        -bimodal_model.components_.sum(1),
    )
    with pytest.warns(UserWarning, match="finds '4=0' nearly impossible beside the other"):
        samples = model.sample(1024, conditions={1: 1, 2: 1, 3: 1, 4: 0}, steps=100)
    assert (samples[:, 1:5] == [1, 1, 1, 0]).all()
    with warnings.catch_warnings(action="error"):
        model.sample(1024, conditions=dict.fromkeys(range(11), 1), steps=100)


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({12: 1}, "by position, from 0 to 11; got 12"),
        ({"a": 1}, "by position"),
        ({0: 0.5}, "to 0 or 1; got 0.5"),
        ({0: None}, "to 0 or 1; got None"),
        ({0: [0, 1]}, "one value"),
        ([0, 1], "must be a dict"),
    ],
)
def test_invalid_conditions_are_rejected(trained_model, conditions, message):
    with pytest.raises(InputError, match=message):
        trained_model.sample(conditions=conditions)
