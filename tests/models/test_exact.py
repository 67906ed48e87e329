"""Chains, gradients and likelihoods against brute force on models small enough to enumerate."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import logsumexp
from sklearn.neural_network import BernoulliRBM

from adapted_dbn import InputError, Settings
from adapted_dbn.models import likelihood
from adapted_dbn.models.chains import Phase, gibbs_chain, tempered_chain
from adapted_dbn.models.gradient import cd_gradient
from adapted_dbn.models.network import Dense, logits, unroll
from adapted_dbn.models.rbm import RBMParams, free_energy, hidden_probabilities
from adapted_dbn.models.sampling import sample
from adapted_dbn.training.batches import Batch
from adapted_dbn.training.joint import compute_joint_gradient
from adapted_dbn.training.layer import LayerState
from tests import toys

KEY = jax.random.key(0)
CHAIN_COUNT = 40_000
RBM = toys.make_random_rbm(4, 3, std=1.5)
GAUSSIAN = toys.make_random_rbm(2, 3, gaussian=True)


def assert_drawn_from(samples, probabilities):
    counts = np.bincount(toys.compute_state_index(samples), minlength=len(probabilities))
    assert stats.chisquare(counts, probabilities * len(samples)).pvalue > 1e-3


@pytest.mark.slow
def test_gibbs_sampling_has_the_exact_distribution():
    assert_drawn_from(sample(KEY, (RBM,), CHAIN_COUNT, 50), toys.compute_visible_distribution(RBM))


def test_stack_samples_match_the_exact_ancestral_distribution():
    top = toys.make_random_rbm(3, 2, seed=1)
    table = toys.compute_joint_table(RBM)[2]
    expected = table / table.sum(0) @ toys.compute_visible_distribution(top)
    assert_drawn_from(sample(KEY, (RBM, top), CHAIN_COUNT, 50), expected)


@pytest.mark.slow
def test_tempering_mixes_between_modes_where_gibbs_sampling_does_not():
    rbm = RBMParams(np.full((3, 4), 6, "f"), np.full(4, -9, "f"), np.full(3, -11.7, "f"))
    expected_mean = toys.compute_visible_distribution(rbm) @ toys.enumerate_binary_states(4).mean(1)
    start = np.zeros((8, 4000, 3), np.float32)
    assert abs(gibbs_chain(KEY, rbm, start[0], 150).visible.mean() - expected_mean) > 0.3
    assert abs(tempered_chain(KEY, rbm, start, 150).visible[0].mean() - expected_mean) < 0.03


@pytest.mark.slow
def test_every_temperature_has_its_exact_distribution():
    replicas = tempered_chain(KEY, RBM, np.zeros((3, CHAIN_COUNT, 3), np.float32), 30)
    for beta, visible in zip((1, 0.5, 0), replicas.visible, strict=True):
        tempered = jax.tree.map(lambda array, beta=beta: beta * array, RBM)
        assert_drawn_from(visible, toys.compute_visible_distribution(tempered))


def flatten_parameters(rbm):
    return np.concatenate([np.ravel(rbm.weights), rbm.visible_bias, rbm.hidden_bias])


def compute_numerical_gradient(function, rbm):
    point = np.float64(flatten_parameters(rbm))
    hidden, visible = rbm.weights.shape

    def evaluate_vector(vector):
        w, a, b = np.split(vector, [hidden * visible, (hidden + 1) * visible])
        return function(RBMParams(w.reshape(hidden, visible), a, b, rbm.variance))

    return (
        np.array(
            [
                evaluate_vector(point + step) - evaluate_vector(point - step)
                for step in 1e-5 * np.eye(len(point))
            ]
        )
        / 2e-5
    )


def estimate_cd_gradient(rbm, data, steps):
    rows = np.tile(np.float32(data), (CHAIN_COUNT // len(data), 1))
    positive = Phase(rows, hidden_probabilities(rbm, rows))
    negative = gibbs_chain(KEY, rbm, positive.hidden, steps)
    return flatten_parameters(
        cd_gradient(positive, negative, np.full(len(rows), 1 / len(rows), "f"))
    )


@pytest.mark.slow
def test_cd_approaches_the_exact_gradient_as_k_grows():
    rbm = RBMParams(np.full((3, 4), 2, "f"), np.full(4, -3.3, "f"), np.full(3, -4, "f"))
    data = toys.enumerate_binary_states(4)[[15, 14]]
    exact = compute_numerical_gradient(
        lambda m: np.log(toys.compute_visible_distribution(m)[[15, 14]]).mean(), rbm
    )
    errors = [
        abs(estimate_cd_gradient(rbm, data, steps) - exact).max() for steps in (1, 4, 16, 128)
    ]
    assert errors == sorted(errors, reverse=True)
    assert errors[0] > 0.2
    assert errors[-1] < 0.01


def compute_gaussian_log_density(rbm, points):
    """Compute the log density, with Z integrated over a grid of both visible units."""

    def compute_unnormalised_log_density(v):
        h = toys.enumerate_binary_states(3)
        interaction = logsumexp(v @ rbm.weights.T @ h.T + h @ rbm.hidden_bias, axis=-1)
        return interaction + v @ rbm.visible_bias - (v**2 / (2 * rbm.variance)).sum(-1)

    axis = np.linspace(-10, 10, 101)
    mesh = np.exp(compute_unnormalised_log_density(np.stack(np.meshgrid(axis, axis), -1)))
    return compute_unnormalised_log_density(points) - np.log(
        integrate.trapezoid(integrate.trapezoid(mesh, axis), axis)
    )


@pytest.mark.slow
def test_gaussian_units_have_their_exact_density_and_gradient():
    data = np.array([[0.5, -1.0], [1.5, 0.2]])
    expected = compute_gaussian_log_density(GAUSSIAN, data)
    np.testing.assert_allclose(likelihood.log_likelihood(GAUSSIAN, data), expected, atol=1e-4)
    exact = compute_numerical_gradient(
        lambda rbm: compute_gaussian_log_density(rbm, data).mean(), GAUSSIAN
    )
    np.testing.assert_allclose(estimate_cd_gradient(GAUSSIAN, data, 60), exact, atol=0.02)


@pytest.mark.parametrize("shape", [(4, 3), (3, 4), (12, 11)])
def test_the_exact_likelihood_equals_brute_force(shape):
    rbm = toys.make_random_rbm(*shape)
    actual = likelihood.log_likelihood(rbm, toys.enumerate_binary_states(shape[0]))
    np.testing.assert_allclose(actual, np.log(toys.compute_visible_distribution(rbm)), atol=1e-4)


def test_log_partition_rejects_a_model_too_large_to_enumerate():
    with pytest.raises(InputError, match=r"at most 25 units.*shape \(26, 30\)"):
        likelihood.log_partition(toys.make_random_rbm(30, 26))


def test_the_pseudo_likelihood_sums_the_exact_conditionals():
    p = toys.compute_visible_distribution(RBM)
    index = np.arange(16)
    expected = sum(np.log(p / (p + p[index ^ (1 << bit)])) for bit in range(4))
    actual = likelihood.pseudo_likelihood(RBM, toys.enumerate_binary_states(4))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("std", "levels"), [(1, 2), (3, 2), (40, 2), (1, 5)])
def test_the_pseudo_likelihood_equals_flipped_free_energies_at_any_weight_scale(std, levels):
    rbm = toys.make_random_rbm(6, 19, std=std)
    rows = np.random.default_rng(0).integers(levels, size=(20, 6)) / (levels - 1)

    def compute_log_weight(v):
        hidden_terms = np.logaddexp(0, v @ np.float64(rbm.weights).T + rbm.hidden_bias)
        return v @ rbm.visible_bias + hidden_terms.sum(-1)

    flipped = np.where(np.eye(6, dtype=bool), 1 - rows[:, None], rows[:, None])
    changes = compute_log_weight(flipped) - compute_log_weight(rows)[:, None]
    actual = jax.jit(likelihood.pseudo_likelihood)(rbm, rows.astype("f"))
    np.testing.assert_allclose(actual, -np.logaddexp(0, changes).sum(1), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("rbm", [RBM, GAUSSIAN], ids=["binary", "gaussian"])
@pytest.mark.slow
def test_ais_matches_exact_log_z_and_standard_error_matches_empirical_std(rbm):
    mean = np.full(len(rbm.visible_bias), 0.4, np.float32)
    keys = jax.random.split(KEY, 200)
    runs = jax.vmap(lambda key: likelihood.annealed_log_partition(key, rbm, mean, 100, 200))(keys)
    assert abs(runs.value.mean() - likelihood.log_partition(rbm)) < 0.015
    assert (runs.standard_error**2).mean() ** 0.5 == pytest.approx(float(runs.value.std()), rel=0.2)


def test_free_energy_and_hidden_probabilities_equal_scikit_learns():
    x = toys.enumerate_binary_states(4)
    reference = BernoulliRBM(3).fit(x)
    reference.components_, reference.intercept_visible_, reference.intercept_hidden_, *_ = (
        dataclasses.astuple(RBM)
    )
    np.testing.assert_allclose(free_energy(RBM, x), reference._free_energy(x), atol=1e-5)
    np.testing.assert_allclose(hidden_probabilities(RBM, x), reference.transform(x), atol=1e-6)
    reconstruction = toys.compute_sigmoid(reference.transform(x) @ RBM.weights + RBM.visible_bias)
    expected = ((x - reconstruction) ** 2).mean(1)
    np.testing.assert_allclose(likelihood.reconstruction_error(RBM, x), expected, atol=1e-6)


def compute_joint_distribution(rbm):
    """Return P(v, y) of a classification RBM whose last two visible units are the label."""
    table = toys.compute_visible_distribution(rbm).reshape(-1, 4)[:, [2, 1]]
    return table / table.sum()


def test_the_classification_rbm_has_its_exact_posterior_and_gradient():
    joint_rbm = toys.make_random_rbm(6, 3)
    rbm = RBMParams(joint_rbm.weights[:, :4], joint_rbm.visible_bias[:4], joint_rbm.hidden_bias)
    head = Dense(jax.numpy.asarray(joint_rbm.weights[:, 4:].T), joint_rbm.visible_bias[4:])
    table = compute_joint_distribution(joint_rbm)
    posterior = jax.nn.softmax(
        logits(unroll((rbm,), head, joint=True), toys.enumerate_binary_states(4))
    )
    np.testing.assert_allclose(posterior, table / table.sum(1, keepdims=True), atol=1e-5)

    states = np.resize([5, 12], CHAIN_COUNT)
    labels = np.resize([0, 1], CHAIN_COUNT)
    batch = Batch(
        np.float32(toys.enumerate_binary_states(4)[states]),
        labels,
        np.full(CHAIN_COUNT, 1 / CHAIN_COUNT, "f"),
    )
    settings = Settings(cd_steps=40, sample_visible=True, pretrain_lr=1.0, weight_cost=0.0)
    estimate = compute_joint_gradient(LayerState(rbm, head, classes=2), batch, KEY, settings)
    actual = RBMParams(
        np.hstack([estimate.gradient.weights, (estimate.head.weights - head.weights).T]),
        np.r_[estimate.gradient.visible_bias, estimate.head.bias - head.bias],
        estimate.gradient.hidden_bias,
    )
    exact = compute_numerical_gradient(
        lambda m: np.log(compute_joint_distribution(m)[[5, 12], [0, 1]]).mean(), joint_rbm
    )
    np.testing.assert_allclose(flatten_parameters(actual), exact, atol=0.01)
