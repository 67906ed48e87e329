"""Can a sparsity penalty on softplus units, which uses no labels, replace Prop1's code?

Command:  python experiments/extensions/sparse_softplus.py --store=my_study
Hardware: one AVX2 core.
Duration: about 13 minutes. With --store=study/extensions --notrain, a few seconds.
Expected: on rectangles, a test error of 1.50% for sparse softplus units and 2.13% for Prop1.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
from jax import Array
from protocol import Study, run_script, tune_baselines, tune_contest

from adapted_dbn import Contest, HiddenUnits, Method
from adapted_dbn.data import Dataset
from adapted_dbn.models.rbm import RBMParams
from adapted_dbn.training.batches import Batch

TARGET_ACTIVATION = 0.1


def penalize_activity(params: RBMParams, hidden: Array, batch: Batch, strength: Array) -> Array:
    """Sum the squared distances of the units' mean activations from `TARGET_ACTIVATION`."""
    return strength * ((hidden.mean(0) - TARGET_ACTIVATION) ** 2).sum()


def sample_softplus(mean: Array, key: Array) -> Array:
    """Add Gaussian noise whose variance is the slope of softplus, as in an exponential family."""
    variance = -jnp.expm1(-mean)  # Equal to sigmoid(preactivation).
    return mean + jnp.sqrt(variance) * jax.random.normal(key, mean.shape)


SPARSE = Method(
    "sparse", penalty_fn={"pretrain": penalize_activity}, hyperparameters={"strength": 0.0}
)
SOFTPLUS = HiddenUnits("softplus", jax.nn.softplus, sample_softplus, rate_factor=0.1)
PENALTY = {"strength": [0.1, 1.0, 10.0]}
UNITS = {"hidden_units": [SOFTPLUS]}


def tune_contests(dataset: Dataset, store: Path) -> list[Contest]:
    return [
        *tune_baselines(dataset, store),
        tune_contest(dataset, store, "sparse sigmoid", SPARSE, **PENALTY),
        tune_contest(dataset, store, "softplus", "dbn1", **UNITS),
        tune_contest(dataset, store, "sparse softplus", SPARSE, **PENALTY | UNITS),
    ]


STUDY = Study("sparse softplus", tune_contests)

if __name__ == "__main__":
    run_script(STUDY)
