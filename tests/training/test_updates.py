"""Pretraining's optimiser, schedule, averaging, checkpoints, row weights and missing values."""

import dataclasses

import jax
import numpy as np
import pytest

from adapted_dbn import Settings
from adapted_dbn.models.likelihood import log_likelihood
from adapted_dbn.models.rbm import RBMParams
from adapted_dbn.training import updates
from adapted_dbn.training.batches import Batch, Rows, scan_epoch
from adapted_dbn.training.layer import Layer, LayerState
from adapted_dbn.training.methods import METHODS
from adapted_dbn.training.pretrain import init_layer, pretrain, pretrain_epoch, pretrain_step
from tests import toys

ROWS = Rows(*toys.make_patterns(8), 3)
LAYER = Layer(5, is_model=True)
KEY = jax.random.key(0)


def record_weights_by_epoch(settings):
    """Return the weights before training and after each one-step epoch, and the last state."""
    run_epoch = jax.jit(lambda epoch, state: pretrain_epoch(epoch, state, ROWS, settings, LAYER)[0])
    states = [init_layer(ROWS, settings, LAYER)]
    for epoch in range(settings.pretrain_epochs):
        states.append(run_epoch(epoch, states[-1]))
    return np.array([state.rbm.weights for state in states]), states[-1]


def test_first_adam_step_is_the_rate_times_the_gradient_sign():
    rbm = toys.make_random_rbm(12, 5)
    batch = Batch(ROWS.x, ROWS.y, np.full(8, 1 / 8, "f"))

    def run_step(**overrides):
        settings = Settings(pretrain_lr=0.5, **overrides)
        state = updates.init_optimizer_state(LayerState(rbm), settings)
        return jax.jit(pretrain_step, static_argnums=4)(KEY, state, batch, settings, LAYER)[0].rbm

    gradient = (run_step().weights - rbm.weights) / 0.5
    expected = rbm.weights + 0.5 * gradient / (abs(gradient) + 1e-4)
    np.testing.assert_allclose(run_step(pretrain_optimizer="adam").weights, expected, atol=2e-3)


def test_cosine_schedule_halves_the_rate_at_the_midpoint():
    constant = Settings(hidden=5, pretrain_epochs=2)
    plain, decayed = (
        np.diff(record_weights_by_epoch(settings)[0], axis=0)
        for settings in (constant, dataclasses.replace(constant, pretrain_schedule="cosine"))
    )
    np.testing.assert_allclose(decayed, plain * [[[1]], [[0.5]]], atol=1e-7)


def test_full_averaging_equals_the_mean_of_all_steps_and_is_checkpointed():
    settings = Settings(hidden=5, pretrain_epochs=9, averaging=1.0, checkpoints=3)
    weights, state = record_weights_by_epoch(settings)
    np.testing.assert_allclose(state.kept.weights, weights[1:].mean(0), atol=1e-6)
    assert updates.compute_checkpoint_epochs(settings).tolist() == [1, 4, 9]
    expected = [weights[1 : epoch + 1].mean(0) for epoch in (1, 4, 9)]
    np.testing.assert_allclose(state.checkpoints.weights, expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_resampled_row_counts_are_proportional_to_weights(seed):
    weight = np.random.default_rng(seed).exponential(size=50).astype("f")
    weight[[0, 7, 49]] = 0
    rows = Rows(np.eye(50, dtype="f"), np.zeros(50, np.int32), 0, weight)

    def count_rows(key, counts, batch, _):
        return counts + 10 * batch.weight @ batch.x, batch.weight.sum()

    counts, _ = scan_epoch(
        jax.random.key(seed), count_rows, np.zeros(50, "f"), rows, 10, by_weight=True
    )
    assert abs(counts - 50 * weight / weight.sum()).max() < 1
    assert not counts[weight == 0].any()


def test_training_with_missing_values_matches_complete_data_unlike_median_imputation():
    true_rbm = toys.make_random_rbm(5, 2, std=2.5)
    rng = np.random.default_rng(0)
    states = np.float32(toys.enumerate_binary_states(5))
    probabilities = toys.compute_visible_distribution(true_rbm)
    x = rng.choice(states, 3000, p=probabilities)
    incomplete = np.where(rng.random(x.shape) < 0.4, np.nan, x)
    settings = Settings(hidden=4, pretrain_epochs=60, negative_phase="pcd", centring="both")
    settings = dataclasses.replace(settings, pretrain_lr=0.3, averaging=0.2, weight_cost=0.0)

    @jax.jit
    def compute_kl_divergence(x):
        rows = Rows(x, np.zeros(len(x), np.int32), 0, has_gaps=True)
        rbm: RBMParams = pretrain(rows, settings, METHODS["rbm"])[0].kept
        return np.float32(probabilities) @ (
            np.float32(np.log(probabilities)) - log_likelihood(rbm, states)
        )

    assert compute_kl_divergence(incomplete) < compute_kl_divergence(x) + 0.01 < 0.04
    assert compute_kl_divergence(np.where(np.isnan(incomplete), np.median(x, 0), x)) > 0.1
