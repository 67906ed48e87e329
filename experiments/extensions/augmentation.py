"""How far do random affine transforms in fine-tuning take one hidden layer?

Command:  python experiments/extensions/augmentation.py --store=my_study
Hardware: one AVX2 core.
Duration: about 35 minutes. With --store=study/extensions --notrain, a few seconds.
Expected: test errors of 0.09% on rectangles, 0.94% on mnist_basic and 3.28% on mnist_rot.
"""

import math
from pathlib import Path
from typing import Any

from protocol import Study, run_script, select_configuration

from adapted_dbn import Contest, Method
from adapted_dbn.data import Dataset
from adapted_dbn.training.augmentation import apply_random_affine

DATASETS = ("rectangles", "mnist_basic", "mnist_rot")
TABLE1_STORE = Path(__file__).parents[2] / "study"

AFFINE = Method("affine", learner=None, augment_fn={"finetune": apply_random_affine})
RECIPE: dict[str, Any] = {
    "hidden": 1000,
    "hidden_units": "rectified",
    "batch_size": 100,
    "centring": "inputs",
    "optimizer": "adam",
    "schedule": "cosine",
    "finetune_lr": 0.003,
    "finetune_weight_cost": 0.05,
    "label_smoothing": 0.02,
    "keep": "last",
    "precision": "float32",
}
# Every dataset has the same candidates. The first changes nothing.
TRANSFORMS: list[dict[str, Any]] = [
    {},
    {"max_shift": 4.0, "interpolation": "nearest"},
    {"max_angle": 0.25, "max_shift": 2.0, "max_scale": 0.12},
    {"max_angle": math.pi, "max_shift": 0.5, "max_scale": 0.08},
]
MAX_UPDATES = 35_000
MAX_EPOCHS = 1500
SEARCH_FRACTION = 0.1  # Of the epochs.


def tune_contests(dataset: Dataset, store: Path) -> list[Contest]:
    epochs = min(MAX_UPDATES * RECIPE["batch_size"] // len(dataset.train.y), MAX_EPOCHS)
    short_recipe = RECIPE | {"finetune_epochs": round(SEARCH_FRACTION * epochs)}
    candidates = [short_recipe | transform for transform in TRANSFORMS]
    best = select_configuration(dataset, store, "affine", AFFINE, candidates)
    full_recipe: dict[str, Any] = best | {"finetune_epochs": epochs}
    return [Contest("affine", AFFINE, **full_recipe)]


STUDY = Study("augmentation", tune_contests, DATASETS, TABLE1_STORE)

if __name__ == "__main__":
    run_script(STUDY)
