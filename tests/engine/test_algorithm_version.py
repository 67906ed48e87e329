"""Training results are pinned to `ALGORITHM_VERSION`, which is part of every cache key."""

import tempfile

import jax
import numpy as np
import pytest

from adapted_dbn import load_model, run_grid
from adapted_dbn.engine.cache_keys import ALGORITHM_VERSION
from tests import toys

CASES = {
    "prop1": {"dropout": 0.2, "input_dropout": 0.1, "mix_negative": 0.5},
    "prop2": {"keep_head": True, "momentum": 0.5, "cd_steps": 2, "sample_visible": True},
    "dbn3": {"upper": "7", "negative_phase": "pcd", "centring": "both", "pretrain_dropout": 0.2},
    "constant": {"visible": "gaussian", "negative_phase": "tempering", "centring": "enhanced"},
    "dae_prop1": {"centring": "inputs", "shuffle_labels": True, "pretrain_dropout": 0.2},
    "classrbm": {"optimizer": "adam", "schedule": "cosine", "finetune_lr": 0.01, "keep": "last"},
}
# Never edit these values. If results change, increment the version and add an entry for it.
EXPECTED_PROJECTIONS = {
    1: {
        "prop1": [-0.4201, 5.9988],
        "prop2": [0.4647, -2.4557],
        "dbn3": [-3.9504, 4.764],
        "constant": [15.7996, 4.4655],
        "dae_prop1": [-4.3256, 7.3778],
        "classrbm": [-2.7373, 1.2518],
    }
}


def compute_weight_projections(method):
    """Return a random projection of the pretrained weights, and one of the fine-tuned weights."""
    overrides = {"pretrain_lr": 0.02 if method == "constant" else 0.5} | CASES[method]
    with tempfile.TemporaryDirectory() as store:
        model = load_model(
            run_grid(toys.make_dataset(), toys.make_grid(method, **overrides), store).model[0]
        )
    parts = (jax.tree.leaves(part) for part in (model.rbms_, model.network_))
    flat = (np.concatenate([np.ravel(leaf) for leaf in leaves]) for leaves in parts)
    return [float(array @ np.random.RandomState(0).normal(size=len(array))) for array in flat]


@pytest.mark.parametrize("method", CASES)
def test_trained_weights_match_the_values_recorded_for_the_algorithm_version(method):
    assert compute_weight_projections(method) == pytest.approx(
        EXPECTED_PROJECTIONS[ALGORITHM_VERSION][method], abs=2e-3
    )
