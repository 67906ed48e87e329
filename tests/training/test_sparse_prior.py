import dataclasses

import jax
import numpy as np
import pytest

from adapted_dbn import Settings
from adapted_dbn.models.groups import Group
from adapted_dbn.training.batches import Batch
from adapted_dbn.training.layer import Layer, LayerState
from adapted_dbn.training.plugins import StepContext
from adapted_dbn.training.pretrain import pretrain_step
from tests import toys

BATCH = Batch(np.zeros((8, 12), "f"), np.zeros(8, np.int32), np.full(8, 1 / 8, "f"))
GROUPS = (Group("ordinal", 3), Group("categorical", 9))


def compute_prior_update(rbm, progress):
    """Return what `l1_cost=2` adds to one SGD step at a rate of 1, with 400 rows."""

    def run_step(l1_cost):
        settings = Settings(l1_cost=l1_cost, pretrain_lr=1.0, precision="float32")
        context = StepContext(progress, row_count=400.0)
        key = jax.random.key(0)
        return pretrain_step(key, LayerState(rbm), BATCH, settings, Layer(9), context)[0].rbm

    with_prior, without_prior = jax.jit(lambda: (run_step(2.0), run_step(None)))()
    return jax.tree.map(np.subtract, with_prior, without_prior)


@pytest.mark.parametrize(("progress", "ramp"), [(0.05, 0.2), (0.9, 1.0)])
def test_the_prior_shrinks_small_weights_most_and_leaves_biases_unchanged(progress, ramp):
    rbm = toys.make_random_rbm(12, 9)
    update = compute_prior_update(rbm, progress)
    expected = -ramp * 2 / 20 * np.sign(rbm.weights) / (1 + abs(rbm.weights) / 0.2)
    np.testing.assert_allclose(update.weights, expected, atol=1e-5)
    assert not update.visible_bias.any()
    assert not update.hidden_bias.any()


def test_the_prior_acts_on_the_norm_of_a_categorical_column():
    rbm = dataclasses.replace(toys.make_random_rbm(12, 9), kind=GROUPS)
    ordinal, categorical = np.split(rbm.weights, [3], axis=1)
    norms = np.linalg.norm(categorical, axis=1, keepdims=True)
    slopes = np.sign(ordinal) / (1 + abs(ordinal) / 0.2), categorical / norms / (1 + norms / 0.6)
    update = compute_prior_update(rbm, 0.5)
    np.testing.assert_allclose(update.weights, -0.1 * np.hstack(slopes), atol=1e-5)
