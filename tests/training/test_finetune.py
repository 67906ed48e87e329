import dataclasses

import jax
import numpy as np
import pytest

from adapted_dbn import Settings
from adapted_dbn.models.network import Dense, Dropout, Network, logits
from adapted_dbn.training.batches import Batch, Rows
from adapted_dbn.training.finetune import (
    finetune,
    finetune_epoch,
    finetune_step,
    init_tuning,
    score,
    select_final_network,
    starting_network,
)
from adapted_dbn.training.methods import METHODS
from adapted_dbn.training.pretrain import init_layer
from tests import toys

KEY = jax.random.key(0)
X, Y = toys.make_patterns(8)
ROWS = Rows(X, Y, 3)
VALID = Rows(*toys.make_patterns(1100, seed=1), 3)
*LAYERS, HEAD = (
    Dense(rbm.weights, rbm.hidden_bias)
    for rbm in (
        toys.make_random_rbm(12, 6),
        toys.make_random_rbm(6, 5, 1),
        toys.make_random_rbm(5, 3, 2),
    )
)
BATCH = Batch(X, Y, np.full(8, 1 / 8, np.float32))
NETWORK = Network(tuple(LAYERS), HEAD)


def run_forward_pass(network, x):
    activations = [np.float64(x)]
    for layer in network.layers:
        activations.append(toys.compute_sigmoid(activations[-1] @ layer.weights.T + layer.bias))
    scores = np.exp(activations[-1] @ network.head.weights.T + network.head.bias)
    return activations, scores / scores.sum(1, keepdims=True)


def compute_reference_gradients(network, smoothing=0.0, squared=False):
    """Return the gradient of the mean loss as [weights, bias, ...], bottom first, in float64."""
    activations, predicted = run_forward_pass(network, X)
    delta = (predicted - (1 - smoothing) * np.eye(3)[Y] - smoothing / 3) / len(X)
    if squared:
        delta = predicted * (delta - (delta * predicted).sum(1, keepdims=True))
    gradients = []
    for layer, below in zip([*network.layers, network.head][::-1], activations[::-1], strict=True):
        gradients = [delta.T @ below, delta.sum(0), *gradients]
        delta = delta @ layer.weights * below * (1 - below)
    return gradients


def run_one_step(**overrides):
    settings = Settings(finetune_lr=0.5, weight_cost=0.01, **overrides)
    state, _ = jax.jit(finetune_step)(KEY, init_tuning(NETWORK, ROWS, settings), BATCH, settings)
    return zip(jax.tree.leaves(NETWORK), jax.tree.leaves(state.network), strict=True)


@pytest.mark.parametrize(("smoothing", "loss"), [(0.0, "cross_entropy"), (0.2, "squared")])
def test_sgd_step_matches_backpropagation_and_decays_only_weights(smoothing, loss):
    gradients = compute_reference_gradients(NETWORK, smoothing, loss == "squared")
    for (old, new), g in zip(
        run_one_step(label_smoothing=smoothing, loss=loss), gradients, strict=True
    ):
        np.testing.assert_allclose(new, old - 0.5 * (g + 0.01 * old * (old.ndim == 2)), atol=1e-5)


def test_first_adam_step_is_the_rate_times_the_gradient_sign():
    for (old, new), g in zip(
        run_one_step(optimizer="adam"), compute_reference_gradients(NETWORK), strict=True
    ):
        expected = old - 0.5 * (g / (abs(g) + 1e-8) + 0.01 * old * (old.ndim == 2))
        np.testing.assert_allclose(new, expected, atol=1e-3)


def test_cosine_schedule_halves_the_rate_at_the_midpoint():
    def run_middle_epoch(**overrides):
        settings = Settings(finetune_epochs=10, **overrides)
        return jax.jit(finetune_epoch)(
            5, init_tuning(NETWORK, ROWS, settings), ROWS, None, settings
        )

    cosine = run_middle_epoch(schedule="cosine", finetune_lr=0.4)
    constant = run_middle_epoch(finetune_lr=0.2)
    np.testing.assert_allclose(
        cosine[0].network.head.bias, constant[0].network.head.bias, atol=1e-6
    )


def test_dropout_zeroes_the_expected_fraction_and_preserves_the_mean():
    identity = Network((Dense(np.zeros((4, 1)), np.zeros(4)),), Dense(np.eye(4), np.zeros(4)))
    hidden = np.asarray(logits(identity, np.ones((20_000, 1)), Dropout(KEY, hidden=0.7)))
    assert (hidden == 0).mean() == pytest.approx(0.7, abs=0.01)
    assert hidden.mean() == pytest.approx(0.5, abs=0.01)
    linear_network = Network((), Dense(np.eye(4), np.zeros(4)))
    inputs = np.asarray(logits(linear_network, np.ones((20_000, 4)), Dropout(KEY, 0.9, inputs=0.2)))
    assert (inputs == 0).mean() == pytest.approx(0.2, abs=0.01)


def test_scores_are_means_over_rows_across_several_blocks():
    predicted = run_forward_pass(NETWORK, VALID.x)[1]
    actual = score(NETWORK, VALID)
    assert actual.error == pytest.approx((predicted.argmax(1) != VALID.y).mean())
    assert actual.loss == pytest.approx(
        -np.log(predicted[np.arange(1100), VALID.y]).mean(), rel=1e-5
    )


@pytest.mark.slow
def test_best_epoch_is_kept_and_early_stopping_follows_patience():
    # These labels contradict the training labels, so that the best epoch is not the last.
    mislabelled = Rows(X, (Y + (np.arange(8) > 2)) % 3, 3)
    settings = Settings(finetune_lr=1.0, finetune_epochs=40, centring="inputs")
    last = dataclasses.replace(settings, keep="last")
    state = init_tuning(NETWORK, ROWS, settings)
    networks = []
    run_epoch = jax.jit(finetune_epoch)
    for index in range(40):
        state, _ = run_epoch(index, state, ROWS, mislabelled, settings)
        networks.append(select_final_network(state, last))
    scores = [tuple(map(float, jax.jit(score)(network, mislabelled))) for network in networks]
    best = scores.index(min(scores))
    assert state.best_epoch == best + 1 < 30
    np.testing.assert_array_equal(
        select_final_network(state, settings).head.bias, networks[best].head.bias
    )

    stop = next(i for i in range(40) if i - scores.index(min(scores[: i + 1])) >= 3)
    early_stopped = jax.jit(finetune)(
        NETWORK, ROWS, mislabelled, dataclasses.replace(last, patience=3)
    )
    np.testing.assert_allclose(early_stopped.head.bias, networks[stop].head.bias, atol=1e-5)


def test_centring_preserves_the_initial_logits():
    settings = Settings(centring="inputs")
    state = init_tuning(NETWORK, ROWS, settings)
    np.testing.assert_allclose(logits(state.network, X - X.mean(0)), logits(NETWORK, X), atol=1e-5)
    np.testing.assert_allclose(
        logits(select_final_network(state, settings), X), logits(NETWORK, X), atol=1e-5
    )


@pytest.mark.slow
def test_momentum_adds_a_fraction_of_the_previous_update():
    def run_two_steps(momentum):
        settings = Settings(finetune_lr=0.5, momentum=momentum)
        first = finetune_step(KEY, init_tuning(NETWORK, ROWS, settings), BATCH, settings)[0]
        return first.network, finetune_step(KEY, first, BATCH, settings)[0].network

    leaves = map(jax.tree.leaves, (NETWORK, *run_two_steps(0.0), run_two_steps(0.9)[1]))
    for start, first, plain, with_momentum in zip(*leaves, strict=True):
        np.testing.assert_allclose(with_momentum, plain + 0.9 * (first - start), atol=1e-5)


@pytest.mark.parametrize("name", ["dropout", "input_dropout"])
def test_step_does_not_update_weights_of_dropped_units(name):
    settings = Settings(weight_cost=0.0, **{name: 0.3})
    wide = toys.make_random_rbm(900, 900, std=0.01)
    network = Network((Dense(wide.weights, wide.hidden_bias),), Dense(wide.weights[:3], HEAD.bias))
    one_row = Batch(np.ones((1, 900), np.float32), Y[:1], np.ones(1, np.float32))
    state, _ = finetune_step(KEY, init_tuning(network, ROWS, settings), one_row, settings)
    is_unchanged = np.asarray(state.network.layers[0].weights) == wide.weights
    fractions = is_unchanged.all(1).mean(), is_unchanged.all(0).mean()
    assert fractions == pytest.approx((0.3, 0) if name == "dropout" else (0, 0.3), abs=0.05)


def test_weight_decay_scales_with_the_size_of_a_partial_batch():
    settings = Settings(finetune_lr=1.0, weight_cost=0.5)
    zero_batch = Batch(0 * X, Y, np.float32(np.arange(8) < 2) / 8)
    state, _ = finetune_step(KEY, init_tuning(NETWORK, ROWS, settings), zero_batch, settings)
    expected = LAYERS[0].weights * (1 - 0.5 * 2 / 8)
    np.testing.assert_allclose(state.network.layers[0].weights, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("method", "keep_head", "is_kept"),
    [("prop2", True, True), ("prop2", False, False), ("classrbm", False, True)],
)
def test_initial_head_depends_on_method_and_keep_head(method, keep_head, is_kept):
    settings = Settings(hidden=9, keep_head=keep_head)
    state = init_layer(ROWS, settings, *METHODS[method].build_layers(settings))
    network = starting_network([state], settings)
    assert abs(state.head.weights).min() > 0
    np.testing.assert_array_equal(network.head.weights, np.asarray(state.head.weights) * is_kept)
    assert network.joint == (method == "classrbm")


def test_dropout_masks_are_independent_across_layers():
    identity_layer = Dense(20 * np.eye(50), np.full(50, -10.0))
    network = Network((identity_layer,), Dense(np.eye(50), np.zeros(50)))
    is_active = logits(network, np.ones((200, 50)), Dropout(KEY, 0.5, 0.5)) > 1
    assert np.mean(is_active) == pytest.approx(0.25, abs=0.02)


def test_input_scales_follow_the_gradient_of_the_loss_and_their_l1_cost():
    settings = Settings(scale_cost=0.5, weight_cost=0.0, finetune_lr=0.1)
    state, _ = finetune_step(KEY, init_tuning(NETWORK, ROWS, settings), BATCH, settings)
    weight_gradient = compute_reference_gradients(NETWORK)[0]
    expected = 1 - 0.1 * ((weight_gradient * NETWORK.layers[0].weights).sum(0) + 0.5)
    np.testing.assert_allclose(state.network.input_scales, expected, atol=1e-5)
    final = select_final_network(state, dataclasses.replace(settings, keep="last"))
    assert final.input_scales is None
    expected_weights = state.network.layers[0].weights * expected[None]
    np.testing.assert_allclose(final.layers[0].weights, expected_weights, atol=1e-5)


def test_the_kept_network_is_a_running_average_of_the_steps():
    settings = Settings(finetune_averaging=0.5, finetune_epochs=4, batch_size=8, keep="last")
    state = init_tuning(NETWORK, ROWS, settings)
    run_epoch = jax.jit(finetune_epoch)
    heads = []
    for epoch in range(4):  # One step each.
        state, _ = run_epoch(epoch, state, ROWS, None, settings)
        heads.append(state.network.head.weights)
    expected = np.average(heads, axis=0, weights=[1, 1, 2, 4])
    actual = select_final_network(state, settings).head.weights
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_initial_noise_sets_the_deviation_of_the_added_preactivations():
    layer = Dense(np.zeros((2000, 12), "f"), np.zeros(2000, "f"))
    network = Network((layer,), Dense(np.zeros((3, 2000), "f"), np.zeros(3, "f")))
    state = init_tuning(network, ROWS, Settings(initial_noise=2.0, centring="inputs"))
    preactivations = (X - X.mean(0)) @ state.network.layers[0].weights.T
    assert preactivations.std() == pytest.approx(2, rel=0.05)
