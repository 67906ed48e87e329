"""Each seed, phase, layer, epoch and step has a distinct PRNG key."""

import jax
import jax.numpy as jnp
import numpy as np

from adapted_dbn import Settings
from adapted_dbn.models import prng
from adapted_dbn.training import batches
from adapted_dbn.training.batches import Rows, scan_epoch
from adapted_dbn.training.finetune import finetune_epoch, init_tuning, starting_network
from adapted_dbn.training.layer import Layer
from adapted_dbn.training.pretrain import init_layer, pretrain_epoch
from tests import toys

ROWS = Rows(*toys.make_patterns(8), 3)


def test_epoch_keys_are_unique_across_seeds_phases_and_layers(monkeypatch):
    keys = []

    def record_key(key, step, state, rows, batch_size, by_weight=False):
        keys.append(tuple(jax.random.key_data(key).tolist()))
        return state, 0.0

    monkeypatch.setattr(batches, "scan_epoch", record_key)
    layer = init_layer(ROWS, Settings(), Layer(9))
    tuning = init_tuning(starting_network([layer], Settings()), ROWS, Settings())
    for settings in (Settings(seed=0), Settings(seed=1)):
        for epoch in range(4):
            finetune_epoch(epoch, tuning, ROWS, None, settings)
            for index in range(2):
                pretrain_epoch(epoch, layer, ROWS, settings, Layer(9, index=index))
    assert len(set(keys)) == len(keys) == 24


def test_step_keys_are_unique_and_row_order_depends_on_the_epoch_key():
    def record_step(key, recorded, batch, epoch_fraction):
        return recorded.at[batch.y[0]].set(
            jnp.stack([prng.sample_uniform(key, ()), epoch_fraction])
        ), 0.0

    rows = Rows(jnp.zeros((20, 1)), jnp.arange(20), 20)
    first, second = (
        np.asarray(scan_epoch(jax.random.key(n), record_step, jnp.zeros((20, 2)), rows, 1)[0])
        for n in range(2)
    )
    assert len({*first[:, 0], *second[:, 0]}) == 40
    np.testing.assert_allclose(np.sort(first[:, 1]), np.arange(20) / 20, atol=1e-6)
    assert (first[:, 1] != second[:, 1]).mean() > 0.5
