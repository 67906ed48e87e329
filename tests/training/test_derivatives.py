"""Pure functions differentiate in both modes, with fixed random samples, and propagate NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from adapted_dbn import Settings
from adapted_dbn.models import chains, likelihood, network, rbm, sampling
from adapted_dbn.training.batches import Rows
from adapted_dbn.training.finetune import finetune, score
from adapted_dbn.training.layer import LayerState
from adapted_dbn.training.methods import METHODS
from adapted_dbn.training.pretrain import pretrain_epoch
from tests import toys

KEY = jax.random.key(0)
MODEL = toys.make_random_rbm(12, 6, std=0.5)
X, Y = toys.make_patterns(8)
ROWS = Rows(X, Y, 3)
HIDDEN = np.random.default_rng(0).random((8, 6), np.float32)
HEAD = network.Dense(toys.make_random_rbm(6, 3, 1).weights, np.zeros(3, np.float32))
DIRECTION = toys.make_random_rbm(12, 6, seed=2).weights


def make_network(model):
    return network.unroll((model,), HEAD)


def pretrain_one_epoch(model, precision):
    settings = Settings(hidden=6, precision=precision)
    (layer,) = METHODS["prop2"].build_layers(settings)
    return pretrain_epoch(0, LayerState(model, HEAD, classes=3), ROWS, settings, layer)[0].rbm


ROUNDED = {
    "hidden_probabilities": lambda m, p: rbm.hidden_probabilities(m, X, p),
    "visible_mean": lambda m, p: rbm.visible_mean(m, HIDDEN, p),
    "logits": lambda m, p: network.logits(make_network(m), X, None, p),
    "gibbs_chain": lambda m, p: chains.gibbs_chain(KEY, m, HIDDEN, 2, False, p).hidden,
    "sample_means": lambda m, p: sampling.sample_means(KEY, (m,), 2, 2, precision=p),
    "pretrain_epoch": lambda m, p: pretrain_one_epoch(m, p).weights,
    "finetune": lambda m, p: (
        finetune(make_network(m), ROWS, ROWS, Settings(finetune_epochs=2, precision=p)).head.weights
    ),
}
EXACT = {
    "log_likelihood": lambda m, _: likelihood.log_likelihood(m, X),
    "pseudo_likelihood": lambda m, _: likelihood.pseudo_likelihood(m, X),
    "reconstruction_error": lambda m, _: likelihood.reconstruction_error(m, X),
    "score": lambda m, _: score(make_network(m), ROWS).loss,
}


@pytest.mark.parametrize("name", ROUNDED | EXACT)
@pytest.mark.slow
def test_forward_and_reverse_derivatives_match_finite_differences_and_nan_propagates(name):
    def compute_objective(step, precision):
        perturbed = MODEL.replace(weights=MODEL.weights + step * DIRECTION)
        return jnp.sum((ROUNDED | EXACT)[name](perturbed, precision) ** 2)

    def compute_derivatives(step, precision):
        return jax.jacfwd(compute_objective)(step, precision), jax.grad(compute_objective)(
            step, precision
        )

    value = jax.jit(compute_objective, static_argnums=1)
    expected = (value(1e-3, "float32") - value(-1e-3, "float32")) / 2e-3
    precision = "bfloat16" if name in ROUNDED else "float32"
    actual = jax.jit(compute_derivatives, static_argnums=1)(0.0, precision)
    np.testing.assert_allclose(actual, expected, rtol=0.03)
    assert np.isnan(value(np.nan, "float32"))


def test_nan_weights_give_nan_samples_and_scores():
    nan_rbm = MODEL.replace(weights=MODEL.weights * np.nan)
    assert np.isnan(sampling.sample(KEY, (nan_rbm,), 2, 1)).all()
    assert np.isnan(score(make_network(nan_rbm), ROWS).error)
