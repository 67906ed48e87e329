"""Each unit type, and a mixed layer, against enumeration in float64."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import log_ndtr, logsumexp

from adapted_dbn.models import annealing, gaps, likelihood, rectified
from adapted_dbn.models.chains import Phase, gibbs_chain, jump
from adapted_dbn.models.gradient import cd_gradient
from adapted_dbn.models.groups import BIT, Group, make_grouped_units
from adapted_dbn.models.rbm import RBMParams, hidden_probabilities, visible_mean
from adapted_dbn.models.sampling import annealed_means
from tests import toys

KEY = jax.random.key(0)
CHAIN_COUNT = 30_000
MIXED = (Group("categorical", 3), BIT, Group("ordinal", 3), Group("categorical", 2))


def enumerate_group_states(group):
    if group.kind == "categorical":
        return np.eye(group.units)
    return np.array([[1.0] * k + [0.0] * (group.units - k) for k in range(group.units + 1)])


def enumerate_rows(groups):
    return np.array(
        [np.concatenate(row) for row in itertools.product(*map(enumerate_group_states, groups))]
    )


def make_grouped_rbm(groups, hidden=3, hidden_kind="binary"):
    rbm = toys.make_random_rbm(sum(group.units for group in groups), hidden, std=0.6)
    return dataclasses.replace(rbm, kind=groups, hidden_kind=hidden_kind)


def compute_log_weights(rbm, rows):
    preactivations = rows @ np.float64(rbm.weights).T + rbm.hidden_bias
    if rbm.hidden_kind == "binary":
        return rows @ rbm.visible_bias + np.logaddexp(0, preactivations).sum(1)
    unit_terms = preactivations**2 / 2 + log_ndtr(preactivations) + np.log(2 * np.pi) / 2
    return rows @ rbm.visible_bias + unit_terms.sum(1)


def compute_distribution(rbm):
    logs = compute_log_weights(rbm, enumerate_rows(rbm.kind))
    return np.exp(logs - logsumexp(logs))


def assert_drawn_from(samples, rows, probabilities):
    counts = (np.asarray(samples)[:, None] == rows[None]).all(2).sum(0)
    assert counts.sum() == len(samples)
    assert stats.chisquare(counts, probabilities * len(samples)).pvalue > 1e-3


MODELS = {
    "categorical": make_grouped_rbm((Group("categorical", 4),) * 2),
    "ordinal": make_grouped_rbm((Group("ordinal", 3), Group("ordinal", 2))),
    "mixed": make_grouped_rbm(MIXED),
    "rectified": make_grouped_rbm(MIXED, hidden_kind="rectified"),
}
parametrize_models = pytest.mark.parametrize("rbm", MODELS.values(), ids=MODELS)


@pytest.mark.parametrize(
    "rbm", [*MODELS.values(), make_grouped_rbm(MIXED, 7)], ids=[*MODELS, "wide"]
)
def test_probabilities_and_log_z_are_exact(rbm):
    actual = jax.jit(likelihood.log_likelihood)(rbm, np.float32(enumerate_rows(rbm.kind)))
    np.testing.assert_allclose(actual, np.log(compute_distribution(rbm)), atol=1e-4)


@parametrize_models
@pytest.mark.slow
def test_chains_have_the_exact_distribution_and_gradient(rbm):
    rows = enumerate_rows(rbm.kind)
    probabilities = compute_distribution(rbm)
    data = np.float32(np.resize(rows[[1, 6]], (CHAIN_COUNT, rows.shape[1])))

    @jax.jit
    def estimate_gradient(rbm):
        positive = Phase(data, hidden_probabilities(rbm, data))
        negative = gibbs_chain(KEY, rbm, positive.hidden, 40)
        return negative.visible, cd_gradient(
            positive, negative, np.full(CHAIN_COUNT, 1 / CHAIN_COUNT, "f")
        )

    samples, gradient = estimate_gradient(rbm)
    assert_drawn_from(samples, rows, probabilities)
    for name in ("weights", "visible_bias", "hidden_bias"):
        start = np.float64(getattr(rbm, name))

        def compute_perturbed_log_likelihood(change, name=name, start=start):
            perturbed = dataclasses.replace(rbm, **{name: start + change.reshape(start.shape)})
            return np.log(compute_distribution(perturbed)[[1, 6]]).mean()

        exact = [
            (compute_perturbed_log_likelihood(delta) - compute_perturbed_log_likelihood(-delta))
            / 2e-5
            for delta in 1e-5 * np.eye(start.size)
        ]
        np.testing.assert_allclose(np.ravel(getattr(gradient, name)), exact, atol=0.025)


@pytest.mark.parametrize("seed", range(3))
def test_groups_of_any_sizes_have_their_exact_conditionals(seed):
    rng = np.random.default_rng(seed)
    # The last group gets a separate block, and uses `cumsum`.
    sizes = [*rng.integers(1, 9, 12), 300]
    groups = tuple(Group(str(rng.choice(["categorical", "ordinal"])), int(n)) for n in sizes)
    units = make_grouped_units(groups)
    preactivations = rng.normal(size=(5, sum(sizes))).astype("f")
    means = []
    log_normalizer = 0
    for group, group_preactivations in zip(
        groups, np.split(preactivations, np.cumsum(sizes), 1), strict=False
    ):
        logs = group_preactivations @ enumerate_group_states(group).T
        means.append(
            np.exp(logs - logsumexp(logs, 1, keepdims=True)) @ enumerate_group_states(group)
        )
        log_normalizer += logsumexp(logs, 1)
    np.testing.assert_allclose(
        jax.jit(units.mean)(preactivations, 1.0), np.hstack(means), atol=1e-5
    )
    np.testing.assert_allclose(
        jax.jit(units.log_normalizer)(preactivations, 1.0).sum(1), log_normalizer, rtol=1e-5
    )


def test_inverse_mean_inverts_mean():
    rbm = MODELS["mixed"]
    mean = np.float32(compute_distribution(rbm) @ enumerate_rows(MIXED))
    actual = jax.jit(lambda: rbm.units.mean(rbm.units.inverse_mean(mean, 1.0), 1.0))()
    np.testing.assert_allclose(actual, mean, atol=1e-5)


def test_rectified_unit_matches_truncated_gaussian_including_the_tail():
    preactivations = np.float32([-40, -8, -6.1, -5.9, -2, 0, 1.5, 30])
    exact = stats.truncnorm(-np.float64(preactivations), np.inf, np.float64(preactivations))
    np.testing.assert_allclose(
        jax.jit(rectified.compute_mean)(preactivations), exact.mean(), rtol=1e-3
    )
    actual = jax.jit(rectified.invert_mean)(np.float32(exact.mean()))
    np.testing.assert_allclose(actual, preactivations, rtol=0.01, atol=1e-3)
    log_normalizers = (
        np.float64(preactivations) ** 2 / 2
        + log_ndtr(np.float64(preactivations))
        + np.log(2 * np.pi) / 2
    )
    np.testing.assert_allclose(
        jax.jit(rectified.compute_log_normalizer)(preactivations), log_normalizers, rtol=1e-4
    )
    drawn = jax.jit(rectified.sample_units)(KEY, np.tile(preactivations, (3000, 1)))
    assert stats.kstest(exact.cdf(np.float64(drawn)).ravel(), "uniform").pvalue > 1e-3


def test_missing_value_samples_means_and_marginals_match_enumeration():
    rbm = MODELS["mixed"]
    rows = enumerate_rows(MIXED)
    row = np.float32([np.nan] * 9)
    row[3] = 1
    row[7:] = (0, 1)
    is_consistent = (np.isnan(row) | (rows == row)).all(1)
    probabilities = (
        compute_distribution(rbm)[is_consistent] / compute_distribution(rbm)[is_consistent].sum()
    )
    initial_values = np.float32(rows.mean(0))

    @jax.jit
    def run_inference(rbm):
        return (
            gaps.completed(KEY, rbm, np.tile(row, (CHAIN_COUNT, 1)), initial_values, 30),
            gaps.expected(KEY, rbm, row[None], initial_values, 2000)[0],
            gaps.known_free_energy(KEY, rbm, row[None], initial_values, 30, 4000)[0],
        )

    drawn, mean, energy = run_inference(rbm)
    assert_drawn_from(drawn, rows[is_consistent], probabilities)
    np.testing.assert_allclose(mean, probabilities @ rows[is_consistent], atol=0.015)
    assert -energy == pytest.approx(
        logsumexp(compute_log_weights(rbm, rows[is_consistent])), abs=0.02
    )


# The modes are all zeros and all ones, and Gibbs sampling does not mix between them.
TWO_MODES = RBMParams(np.full((3, 8), 8, "f"), np.full(8, -12, "f"), np.full(3, -31.7, "f"))
EXPECTED_MEAN = toys.compute_visible_distribution(TWO_MODES) @ toys.enumerate_binary_states(8).mean(
    1
)


@pytest.mark.slow
def test_jumps_preserve_the_distribution_and_mix_between_modes():
    @jax.jit
    def run_jumps(rbm, visible, anchors):
        def run_step(index, visible):
            return jump(jax.random.fold_in(KEY, index), rbm, visible, anchors).visible

        return jax.lax.fori_loop(0, 60, run_step, visible)

    rbm = MODELS["mixed"]
    rows = enumerate_rows(MIXED)
    start = np.float32(np.tile(rows[0], (CHAIN_COUNT, 1)))
    anchors = np.float32(toys.enumerate_binary_states(3)[:6])
    assert_drawn_from(run_jumps(rbm, start, anchors), rows, compute_distribution(rbm))
    unbalanced_anchors = np.float32([[0] * 3] * 3 + [[1] * 3])
    assert 0.6 < EXPECTED_MEAN < 0.8
    assert run_jumps(
        TWO_MODES, np.zeros((4000, 8), "f"), unbalanced_anchors
    ).mean() == pytest.approx(EXPECTED_MEAN, abs=0.03)


@pytest.mark.parametrize("anchors", [None, np.float32([[0] * 3, [1] * 3])], ids=["none", "anchors"])
def test_annealed_samples_match_the_probabilities_of_separated_modes(anchors):
    # With anchors, the base model is so close to one mode that annealing alone misses the other.
    mean = np.full(8, 0.4 if anchors is None else 0.001, "f")
    actual = jax.jit(lambda: annealed_means(KEY, (TWO_MODES,), 2000, 200, mean, anchors))()
    assert actual.mean() == pytest.approx(EXPECTED_MEAN, abs=0.05)


@pytest.mark.parametrize("name", ["mixed", "rectified"])
@pytest.mark.slow
def test_forward_and_reverse_ais_match_exact_log_z(name):
    rbm = MODELS[name]
    rows = enumerate_rows(MIXED)
    exact = logsumexp(compute_log_weights(rbm, rows))
    drawn = np.float32(np.random.default_rng(0).choice(rows, 1000, p=compute_distribution(rbm)))

    @jax.jit
    def run_bidirectional_ais(rbm):
        start = annealing.independent_units(rbm, np.float32(rows.mean(0)))
        forward = annealing.first_chains(jax.random.key(1), start, 4, 250)
        forward = annealing.anneal(KEY, start, rbm, forward, 300)
        backward = annealing.init_chains_from_visible(jax.random.key(1), rbm, drawn, 4)
        backward = annealing.anneal(KEY, rbm, start, backward, 300, False)
        reverse = annealing.compute_base_log_z(start) - backward.log_weights.mean()
        return annealing.mean_weight(forward).value, reverse

    np.testing.assert_allclose(run_bidirectional_ais(rbm), exact, atol=0.05)


def test_mixed_layer_propagates_nan():
    nan_rbm = dataclasses.replace(MODELS["mixed"], visible_bias=np.full(9, np.nan, "f"))
    assert np.isnan(jax.jit(visible_mean)(nan_rbm, np.zeros((1, 3), "f"))).all()
