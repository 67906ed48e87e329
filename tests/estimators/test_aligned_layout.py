"""Every method and kind of input in the accelerators' layout, run on a CPU."""

import numpy as np
import pytest
import scipy.sparse

from adapted_dbn import RBM, DBNClassifier, Grid, run_grid
from adapted_dbn.data.io.fasta import to_frame
from adapted_dbn.platform import jit_cache
from adapted_dbn.training import aligned
from adapted_dbn.training.methods import METHODS
from tests import toys

X, Y = toys.make_patterns(90)
TABLE = toys.make_mixed_table(200)
CLASSIFIER_SETTINGS = {"hidden": 9, "batch_size": 7, "pretrain_epochs": 3, "finetune_epochs": 30}
RBM_SETTINGS = {"hidden": 9, "batch_size": 7, "epochs": 30, "learning_rate": 0.1}
COMMON_SETTINGS = {"precision": "bfloat16", "random_state": 0}


def mask_cells(shape):
    return np.random.default_rng(0).random(shape) < 0.15


@pytest.fixture(autouse=True)
def aligned_layout(monkeypatch):
    """Force the layout, and yield a list that grows with each epoch traced in it."""
    epochs = []

    def record_epoch(*arguments):
        epochs.append(arguments)
        return run_epoch(*arguments)

    run_epoch = aligned.run_epoch
    monkeypatch.setattr(aligned, "is_on_accelerator", lambda: True)
    monkeypatch.setattr(aligned, "run_epoch", record_epoch)
    jit_cache._jit_function.cache_clear()
    yield epochs
    jit_cache._jit_function.cache_clear()


@pytest.mark.slow
@pytest.mark.parametrize("method", [name for name in METHODS if METHODS[name].classifies])
def test_each_method_learns_in_a_grid(aligned_layout, method):
    has_upper_layer = method in ("dbn3", "classrbm")  # A classification RBM itself is never padded.
    axes = {"precision": "bfloat16", "pretrain_epochs": 30, "finetune_epochs": 30}
    axes |= {"upper": "10", "pretrain_lr": 0.5} if has_upper_layer else {}
    trials = run_grid(toys.make_dataset(), toys.make_grid(method, **axes))
    assert trials.test_error.item() < 0.15
    assert aligned_layout


RBM_INPUTS = {
    "bits": (X, {}),
    "missing bits": (np.where(mask_cells(X.shape), np.nan, X), {"negative_phase": "pcd"}),
    "missing bits, two layers": (np.where(mask_cells(X.shape), np.nan, X), {"hidden": (9, 5)}),
    "sparse": (scipy.sparse.csr_array(X), {}),
    "tempering": (X, {"negative_phase": "tempering", "centring": "enhanced", "momentum": 0.5}),
    "rectified": (X, {"hidden_units": "rectified", "learning_rate": 0.5}),
    "table": (TABLE, {"learning_rate": None, "bins": 4}),
    "missing cells": (TABLE.mask(mask_cells(TABLE.shape)), {"learning_rate": None, "bins": 4}),
    "sequences": (to_frame(range(200), toys.make_sequences(200)), {"learning_rate": None}),
}


@pytest.mark.parametrize("name", RBM_INPUTS)
@pytest.mark.slow
def test_rbm_likelihood_matches_the_unaligned_layout(aligned_layout, name):
    rows, overrides = RBM_INPUTS[name]

    def compute_score(**more_overrides):
        # The prior would keep the plain layout.
        rbm = RBM(l1_cost="none", **RBM_SETTINGS | COMMON_SETTINGS | overrides | more_overrides)
        return rbm.fit(rows).score(rows)

    score = compute_score()
    assert aligned_layout
    expected = compute_score(precision="float32")
    gain = expected - compute_score(precision="float32", epochs=1)
    assert abs(score - expected) < 0.25 * gain


CLASSIFIER_INPUTS = {
    "sparse": (scipy.sparse.csr_array(X), Y, {}, {}),
    "weights": (X, Y, {"class_weight": "balanced"}, {"sample_weight": 0.5 + np.arange(90) % 2}),
    "unlabelled rows": (X, np.where(np.arange(90) < 30, Y, -1), {"unlabelled": -1}, {}),
    "missing cells": (TABLE.drop(columns="car").mask(mask_cells((200, 2))), TABLE.car, {}, {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CLASSIFIER_INPUTS)
def test_a_classifier_learns_from_each_kind_of_input(aligned_layout, name):
    rows, labels, overrides, fit_arguments = CLASSIFIER_INPUTS[name]
    classifier = DBNClassifier(**CLASSIFIER_SETTINGS | COMMON_SETTINGS | overrides)
    classifier.fit(rows, labels, **fit_arguments)
    assert classifier.score(rows, Y if name == "unlabelled rows" else labels) > 0.85
    assert aligned_layout


@pytest.mark.slow
def test_a_grid_models_a_file_with_missing_cells(aligned_layout, tmp_path):
    path = tmp_path / "people.csv"
    TABLE.mask(mask_cells(TABLE.shape)).to_csv(path, index=False)
    axes = {"hidden": 9, "pretrain_epochs": 200, "bins": 4, "weight_cost": 1e-4, "l1_cost": None}

    def compute_nll(precision):
        return run_grid(path, Grid(methods="rbm", precision=precision, **axes)).valid_nll.item()

    nll = compute_nll("bfloat16")
    assert aligned_layout
    assert nll == pytest.approx(compute_nll("float32"), abs=0.05)
