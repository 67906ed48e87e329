"""Small problems. Tests keep to their shapes where they can, as each new one is compiled anew."""

import itertools
import socket
from pathlib import Path

import numpy as np
import pandas as pd

from adapted_dbn import Grid
from adapted_dbn.data import Dataset, Split
from adapted_dbn.models.rbm import RBMParams
from adapted_dbn.sweep.classification import ClassificationTask
from adapted_dbn.sweep.run import plan_grid

FEATURES, CLASSES = 12, 3
SMALL = {
    "hidden": 9,
    "batch_size": 8,
    "pretrain_epochs": 3,
    "finetune_epochs": 9,
    "pretrain_lr": 0.1,
    "finetune_lr": 1.0,
    "precision": "float32",
}


def make_patterns(rows, seed=0):
    """Each class lights its own third of the features, and a tenth of all bits are flipped."""
    y = np.arange(rows, dtype=np.int32) % CLASSES
    clean = np.arange(FEATURES) * CLASSES // FEATURES == y[:, None]
    flips = np.random.default_rng(seed).random(clean.shape) < 0.1
    return (clean ^ flips).astype(np.float32), y


def make_dataset():
    splits = (Split(*make_patterns(rows, seed)) for seed, rows in enumerate((60, 30, 90)))
    return Dataset("toy", *splits, classes=("0", "1", "2"))


def make_grid(methods="prop1", **changes):
    return Grid("quick", methods=methods, **SMALL | changes)


def make_plan(dataset, grid, store_path=Path()):
    return plan_grid(dataset, grid, store_path).plan


def patch_refits_to_collapse(monkeypatch):
    make_refit_trial = ClassificationTask.make_refit_trial
    monkeypatch.setattr(
        ClassificationTask,
        "make_refit_trial",
        lambda *arguments: make_refit_trial(*arguments).replace(finetune_lr=1e-12),
    )


def make_random_rbm(visible, hidden, seed=0, std=1.0, gaussian=False):
    rng = np.random.default_rng(seed)
    arrays = [std * rng.normal(size=size) for size in ((hidden, visible), visible, hidden)]
    arrays += [rng.uniform(0.3, 0.8, visible)] if gaussian else []
    kind = "gaussian" if gaussian else "binary"
    return RBMParams(*(array.astype(np.float32) for array in arrays), kind=kind)


def enumerate_binary_states(units):
    return np.array(list(itertools.product((0.0, 1.0), repeat=units)))


def compute_joint_table(rbm):
    """exp(-energy) for every (v, h) of a binary RBM, by brute force in float64."""
    v, h = (
        enumerate_binary_states(len(rbm.visible_bias)),
        enumerate_binary_states(len(rbm.hidden_bias)),
    )
    w, a, b = (np.float64(array) for array in (rbm.weights, rbm.visible_bias, rbm.hidden_bias))
    return v, h, np.exp((v @ a)[:, None] + h @ b + v @ w.T @ h.T)


def compute_visible_distribution(rbm):
    table = compute_joint_table(rbm)[2]
    return table.sum(1) / table.sum()


def compute_state_index(states):
    return (np.asarray(states) @ 2 ** np.arange(states.shape[1])[::-1]).astype(int)


def compute_sigmoid(x):
    return 1 / (1 + np.exp(-x))


def write_csv(path, labels=("a", "b", "c"), columns=None):
    """86 rows, of which the loader trains on about 60."""
    x, y = make_patterns(86)
    frame = pd.DataFrame(10 * x, columns=columns or [f"f{index}" for index in range(FEATURES)])
    frame.assign(label=np.array(labels)[y]).to_csv(path, index=False)
    return path


FLAGS = ["--grid=quick", "--methods=prop1", *(f"--{name}={value}" for name, value in SMALL.items())]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def make_sequences(count):
    """Two kinds of sequence, in which a tenth of the letters are drawn anew."""
    random = np.random.default_rng(0)
    clean = np.array([list("ACGT-ACGTA"), list("TTGA-CCGAC")])[np.arange(count) % 2]
    noise = random.choice(list("ACGT-"), clean.shape)
    return list(map("".join, np.where(random.random(clean.shape) < 0.15, noise, clean)))


def write_sequences(path, count=300):
    path.write_text(
        "".join(f">seq {n}\n{letters}\n" for n, letters in enumerate(make_sequences(count)))
    )
    return path


def make_mixed_table(rows=400, seed=0):
    """A table in which the town decides the rent and whether there is a car."""
    random = np.random.default_rng(seed)
    town = random.choice(3, rows, p=[0.5, 0.3, 0.2])
    return pd.DataFrame(
        {
            "town": np.array(["Oslo", "Rome", "=Bern"])[town],
            "rent": 10 * (50 + 40 * town + random.integers(0, 12, rows)),
            "car": np.where((town == 1) ^ (random.random(rows) < 0.05), "yes", "no"),
        }
    )
