"""Metropolis moves preserve the probabilities of separated modes with bfloat16 products."""

import jax
import numpy as np
import pytest

from adapted_dbn.models.chains import jump, tempered_chain
from adapted_dbn.models.matmul import ALIGNED, align_weights
from adapted_dbn.models.rbm import RBMParams

CHAIN_COUNT, KEY = 1000, jax.random.key(0)


def make_symmetric_rbm(visible_count, weights, precision):
    """Build an RBM with two equally likely modes: flipping all units preserves the energy."""
    weights = np.float32(np.broadcast_to(weights, (len(weights), visible_count)))
    visible_bias = -np.float64(weights).sum(0) / 2
    hidden_bias = -np.float64(weights).sum(1) / 2
    if precision == ALIGNED:
        weights = align_weights(weights, weights.shape)
    return RBMParams(weights, np.float32(visible_bias), np.float32(hidden_bias))


@pytest.mark.parametrize("precision", ["bfloat16", ALIGNED])
def test_jumps_give_two_opposite_patterns_equal_probability(precision):
    rbm = make_symmetric_rbm(784, np.random.default_rng(0).uniform(3, 5, (8, 784)), precision)
    anchors = np.float32([[0] * 8, [1] * 8])

    def run_step(index, visible):
        return jump(jax.random.fold_in(KEY, index), rbm, visible, anchors, precision).visible

    visible = jax.lax.fori_loop(0, 16, run_step, np.zeros((CHAIN_COUNT, 784), "f"))
    assert visible.mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("precision", ["bfloat16", ALIGNED])
@pytest.mark.slow
def test_tempering_gives_two_opposite_patterns_equal_probability(precision):
    # bfloat16 rounds each weight down to 4, which would lower the all-ones mode by 1.9 nats.
    rbm = make_symmetric_rbm(32, np.full((4, 1), 4.015), precision)
    start = np.full((16, CHAIN_COUNT, 4), 0.5, "f")
    visible = tempered_chain(KEY, rbm, start, 100, precision).visible[0]
    assert visible.mean() == pytest.approx(0.5, abs=0.05)
