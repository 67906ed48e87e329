"""Does annealing p, or sampling the code, improve on Prop1?

Command:  python experiments/extensions/annealed_code.py --store=my_study
Hardware: one AVX2 core.
Duration: about 14 minutes. With --store=study/extensions --notrain, a few seconds.
Expected: no gain. On rectangles, the test error is 2.61% with both changes and 2.13% for Prop1.
"""

from pathlib import Path

import jax
from jax import Array
from protocol import Study, run_script, tune_baselines, tune_contest

from adapted_dbn import Code, Contest, Method
from adapted_dbn.data import Dataset
from adapted_dbn.models.codes import block_code


def sample_blocks(
    state: None, hidden: Array, labels: Array, classes: int, key: Array, keep_rate: Array
) -> Array:
    """Keep each unit of Prop1's code with probability `keep_rate`, anew for each row and step."""
    is_kept = jax.random.bernoulli(key, keep_rate, hidden.shape)
    return is_kept * block_code(state, hidden, labels, classes)


STOCHASTIC = Method(
    "stochastic", Code("sampled", sample_blocks), hyperparameters={"keep_rate": 1.0}
)
SAMPLING = {"keep_rate": [0.5, 0.8]}
ANNEALING = {"p": [0.25, 0.5], "p_final": [1.0]}  # At p = 1, the code has no effect.


def tune_contests(dataset: Dataset, store: Path) -> list[Contest]:
    return [
        *tune_baselines(dataset, store),
        tune_contest(dataset, store, "annealed p", "prop1", **ANNEALING),
        tune_contest(dataset, store, "stochastic code", STOCHASTIC, **SAMPLING),
        tune_contest(dataset, store, "annealed and stochastic", STOCHASTIC, **ANNEALING | SAMPLING),
    ]


STUDY = Study("annealed code", tune_contests)

if __name__ == "__main__":
    run_script(STUDY)
