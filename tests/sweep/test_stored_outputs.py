"""Stored scores and models must come from the right rows, weights and epoch."""

import dataclasses
import json

import numpy as np
import pytest

from adapted_dbn import RBM, Grid, load_model, load_winners, run_grid
from adapted_dbn.data import Split, from_arrays
from adapted_dbn.sweep.run import plan_grid
from tests import toys


def test_validation_error_and_loss_are_weighted(tmp_path):
    dataset = toys.make_dataset()
    is_mislabelled = np.arange(30) < 6
    weight = np.where(is_mislabelled, 4, 1).astype(np.float32)
    valid = Split(dataset.valid.x, (dataset.valid.y + is_mislabelled) % 3, weight)
    dataset = dataclasses.replace(dataset, valid=valid)
    (trial,) = run_grid(dataset, toys.make_grid(keep="last"), tmp_path).itertuples()
    probabilities = load_model(trial.model).predict_proba(valid.x)
    mistakes = probabilities.argmax(1) != valid.y
    losses = -np.log(probabilities[np.arange(30), valid.y])
    assert trial.valid_error == pytest.approx(np.average(mistakes, weights=weight))
    assert trial.valid_loss == pytest.approx(np.average(losses, weights=weight), rel=1e-4)


def test_the_linear_baseline_gets_the_winners_class_weights(tmp_path):
    # Constant features leave the baseline with nothing but its class prior.
    dataset = toys.make_dataset()
    labels = np.repeat(np.int32([0, 1, 2]), [48, 6, 6])
    dataset = dataclasses.replace(dataset, train=Split(0 * dataset.train.x, labels))
    run_grid(dataset, toys.make_grid(class_weight="balanced"), tmp_path)
    baselines = json.loads(load_winners(tmp_path).test_details.item())["baselines"]
    log_loss = np.mean(baselines["linear model, balanced"]["costs"]["log_loss"])
    assert log_loss == pytest.approx(np.log(3), abs=0.01)


def test_the_first_fold_partitions_the_non_test_rows(tmp_path):
    x = np.random.default_rng(0).random((120, 3))
    dataset = from_arrays(x, x[:, 0] > 0.5)
    (task,) = plan_grid(dataset, Grid(methods="prop1"), tmp_path).plan.tasks.values()
    train, valid = task.folds.split_first_fold()
    rows = np.concatenate([train.x, valid.x, dataset.test.x])
    assert len(rows) == len(np.unique(rows, axis=0)) == 120


@pytest.mark.slow
def test_an_rbm_without_a_refit_is_its_best_checkpoint(tmp_path):
    noise = np.random.default_rng(0).integers(2, size=(140, 12))
    dataset = from_arrays(noise[:100], valid=(noise[100:120], None), test=(noise[120:], None))
    axes = {"hidden": 9, "batch_size": 8, "weight_cost": 0.0, "pretrain_lr": 0.1}
    axes |= {"l1_cost": 0.0, "checkpoints": 12}
    run_grid(dataset, Grid("quick", refit=False, **axes), tmp_path)
    (winner,) = load_winners(tmp_path).itertuples()
    assert winner.kept_epoch < winner.pretrain_epochs
    assert winner.valid_nll == pytest.approx(-load_model(winner.model).score(noise[100:120]))


def test_partial_fit_keeps_the_mean_of_all_its_batches():
    batches = [toys.make_patterns(64, seed)[0] for seed in range(3)]
    rbm = RBM(9, batch_size=8, random_state=0)
    for batch in batches:
        rbm.partial_fit(batch)
    np.testing.assert_allclose(rbm.model_.extras["data_mean"], np.mean(batches, (0, 1)), atol=1e-6)
