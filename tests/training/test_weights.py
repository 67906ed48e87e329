"""Row weights and class weights in metrics and training."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics
from sklearn.utils.class_weight import compute_sample_weight

from adapted_dbn import Settings
from adapted_dbn.metrics import METRICS, apply_class_weight
from adapted_dbn.models.network import logits
from adapted_dbn.training.batches import Rows, compute_row_mean, scan_epoch
from adapted_dbn.training.finetune import finetune, starting_network
from adapted_dbn.training.methods import METHODS
from adapted_dbn.training.pretrain import pretrain
from tests import toys

RNG = np.random.default_rng(0)
X, _ = toys.make_patterns(1025)  # Three blocks, the last with padding.
Y = RNG.choice(3, 1025, p=[0.7, 0.2, 0.1]).astype("i4")
WEIGHT = RNG.random(1025, np.float32)


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
def test_row_mean_matches_numpy_average(weight):
    actual = compute_row_mean(lambda x: x, Rows(X, Y, 3, weight))
    np.testing.assert_allclose(actual, np.average(X, 0, weight), atol=1e-5)


def test_metrics_match_scikit_learn():
    p = RNG.dirichlet([1, 1, 1], 1025)
    weighted_targets = np.eye(3)[Y] * WEIGHT[:, None]
    expected = {
        "error": sklearn_metrics.zero_one_loss(Y, p.argmax(1), sample_weight=WEIGHT),
        "balanced_error": 1
        - sklearn_metrics.balanced_accuracy_score(Y, p.argmax(1), sample_weight=WEIGHT),
        "log_loss": sklearn_metrics.log_loss(Y, p, sample_weight=WEIGHT),
    }
    assert {n: METRICS[n].measure(np.log(p), weighted_targets) for n in expected} == pytest.approx(
        expected
    )
    weights = apply_class_weight(np.eye(3)[Y], "balanced").sum(1)
    np.testing.assert_allclose(weights, compute_sample_weight("balanced", Y))


@jax.jit
def train_network(rows, settings):
    start = starting_network(pretrain(rows, settings, METHODS["prop1"]), settings)
    return finetune(start, rows, None, settings)


def test_zero_weight_rows_do_not_affect_training():
    weight = np.float32(np.arange(60) % 4 > 0)
    settings = Settings(**toys.SMALL, centring="both")
    other_x = np.where(weight[:, None], X[:60], 0.5)
    other_y = np.where(weight, Y[:60], 0)
    first, second = (
        train_network(Rows(x, y, 3, weight), settings)
        for x, y in ((X[:60], Y[:60]), (other_x, other_y))
    )
    jax.tree.map(np.testing.assert_array_equal, first, second)


@pytest.mark.parametrize("class_weight", ["none", "balanced"])
@pytest.mark.slow
def test_constant_features_converge_to_the_weighted_class_prior(class_weight):
    overrides = {"batch_size": 1025, "finetune_epochs": 200, "finetune_lr": 0.3}
    settings = Settings(**toys.SMALL | overrides, class_weight=class_weight)
    network = train_network(Rows(0 * X, Y, 3, 2 * WEIGHT), settings)
    class_prior = np.bincount(Y, WEIGHT) / WEIGHT.sum() if class_weight == "none" else 1 / 3
    np.testing.assert_allclose(
        jax.nn.softmax(logits(network, 0 * X[:1])[0]), class_prior, atol=0.01
    )


@pytest.mark.parametrize("seed", range(3))
def test_padding_rows_do_not_change_batches(seed):
    count = 20 + 3 * seed
    x, y = toys.make_patterns(32, seed)
    weight = np.float32((np.arange(32) < count) * (1 + y))

    def summarize_batches(rows, by_weight):
        def run_step(key, state, batch, epoch_fraction):
            mixed = (batch.weight * jnp.arange(8.0))[:, None] * batch.x
            return 0.7 * state + mixed.sum(0) + epoch_fraction, batch.weight.sum()

        return scan_epoch(jax.random.key(seed), run_step, jnp.zeros(12), rows, 8, by_weight)

    unpadded = Rows(x[:count], y[:count], 3, weight[:count])
    padded = Rows(x, y, 3, weight, count=np.int32(count))
    for by_weight in (False, True):
        summaries = (
            jax.jit(summarize_batches, static_argnums=1)(rows, by_weight)
            for rows in (padded, unpadded)
        )
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), *summaries)
