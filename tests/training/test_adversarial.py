import dataclasses

import jax
import numpy as np
import pytest

from adapted_dbn import Settings
from adapted_dbn.models.network import Dense, Network
from adapted_dbn.training import examples
from adapted_dbn.training.batches import Batch, Rows
from adapted_dbn.training.finetune import finetune, finetune_step, init_tuning, score
from tests import toys

KEY = jax.random.key(0)
X, Y = toys.make_patterns(8)
ROWS = Rows(X, Y, 3)
BATCH = Batch(X, Y, np.full(8, 1 / 8, np.float32))
LAYER, HEAD = (Dense(r.weights, r.hidden_bias) for r in map(toys.make_random_rbm, (12, 6), (6, 3)))
NETWORK = Network((LAYER,), HEAD)
CLASS_PRIOR = np.float32([0.5, 0.3, 0.2])


def compute_probabilities_and_gradients(x, targets):
    """Compute the class probabilities and the cross-entropy's input gradient in NumPy."""
    hidden = toys.compute_sigmoid(np.float64(x) @ LAYER.weights.T + LAYER.bias)
    scores = np.exp(hidden @ HEAD.weights.T + HEAD.bias)
    probabilities = scores / scores.sum(1, keepdims=True)
    return probabilities, (
        (probabilities - targets) @ HEAD.weights * hidden * (1 - hidden)
    ) @ LAYER.weights


def run_step(batch, settings, rows=ROWS, unlabelled=None):
    start = init_tuning(NETWORK, rows, settings)
    return jax.jit(finetune_step)(KEY, start, batch, settings, unlabelled)[0].network


def assert_trees_close(first, second):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), first, second)


@pytest.mark.parametrize("scale", [1, 0.1])
def test_adversarial_step_equals_plain_step_on_perturbed_rows(scale):
    x = X * np.float32(scale)
    gradients = compute_probabilities_and_gradients(x, np.eye(3)[Y])[1]
    radius = 0.3 * np.sqrt(x.var(0).sum())
    perturbed = np.float32(
        x + radius * gradients / np.linalg.norm(gradients, axis=1, keepdims=True)
    )
    assert_trees_close(
        run_step(BATCH._replace(x=x), Settings(adversarial=0.3), Rows(x, Y, 3)),
        run_step(BATCH._replace(x=perturbed), Settings()),
    )


def test_unlabelled_examples_have_aligned_targets_and_adversarial_inputs():
    pseudo_labelled = jax.jit(examples.make_unlabelled_examples)(
        KEY, NETWORK, BATCH, Settings(consistency=0.25), 2.0, CLASS_PRIOR
    )
    clean = compute_probabilities_and_gradients(X, 0)[0]
    aligned_targets = clean * (CLASS_PRIOR / clean.mean(0)) ** 0.25
    np.testing.assert_allclose(
        pseudo_labelled.targets, aligned_targets / aligned_targets.sum(1, keepdims=True), atol=1e-5
    )
    np.testing.assert_allclose(np.linalg.norm(pseudo_labelled.x - X, axis=1), 0.5, rtol=1e-4)

    def compute_kl_divergence(x):
        return (clean * np.log(clean / compute_probabilities_and_gradients(x, 0)[0])).sum()

    perturbations = np.random.default_rng(0).normal(size=(20, *X.shape))
    perturbations *= 0.5 / np.linalg.norm(perturbations, axis=-1, keepdims=True)
    assert compute_kl_divergence(pseudo_labelled.x) > 2 * max(
        compute_kl_divergence(X + perturbation) for perturbation in perturbations
    )


def test_vmapped_trials_with_zero_radius_match_unperturbed_training():
    trial_settings = [Settings(adversarial=a, consistency=a, input_dropout=0.2) for a in (0.0, 0.3)]
    stacked = jax.tree.map(lambda *v: np.float32(v), *trial_settings)
    start = init_tuning(NETWORK, ROWS, trial_settings[1])
    step_fn = jax.vmap(lambda s: finetune_step(KEY, start, BATCH, s, BATCH)[0].network)
    networks = jax.jit(step_fn)(stacked)
    assert_trees_close(jax.tree.map(lambda a: a[0], networks), run_step(BATCH, trial_settings[0]))
    assert_trees_close(
        jax.tree.map(lambda a: a[1], networks), run_step(BATCH, trial_settings[1], unlabelled=BATCH)
    )
    assert abs(np.diff(networks.head.weights, axis=0)).max() > 1e-3


@pytest.mark.parametrize("positive_fraction", [0.5, 0.15])
@pytest.mark.slow
def test_consistency_loss_moves_the_boundary_between_two_clusters(positive_fraction):
    rng = np.random.default_rng(0)
    y = np.int32(np.arange(400) < positive_fraction * 400)
    x = np.float32(rng.normal(size=(400, 2)) * [0.15, 1] + np.outer(2 * y - 1, [1, 0]))
    # The two labelled points alone imply a diagonal boundary that crosses both clusters.
    labelled = Rows(np.float32([[-1, -1.5], [1, 1.5]] * 8), np.int32([0, 1] * 8), 2)
    first = Dense(np.float32(rng.normal(size=(16, 2)) / 4), np.zeros(16, "f"))
    network = Network((first,), Dense(np.zeros((2, 16), "f"), np.zeros(2, "f")))
    settings = Settings(optimizer="adam", finetune_lr=0.03, finetune_epochs=600)

    def compute_error(consistency):
        overridden = dataclasses.replace(settings, consistency=consistency)
        tuned = jax.jit(finetune)(network, labelled, None, overridden, Rows(x, 0 * y - 1, 2))
        return score(tuned, Rows(x, y, 2)).error

    assert compute_error(0.0) > 0.1
    assert compute_error(0.3) < 0.02
