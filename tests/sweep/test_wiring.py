"""Weights, splits, keywords and calibration must reach the engine from every front end.

The tests share a few array shapes and static settings, so that they share compiled programs.
"""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight

from adapted_dbn import RBM, DBNClassifier, Grid, load_model, run_grid
from adapted_dbn.data import Split, from_arrays
from adapted_dbn.data.folds import assign_folds
from adapted_dbn.sweep.run import plan_grid
from tests import toys

RNG = np.random.default_rng(0)
X = RNG.random((120, 3))
Y = (X[:, 0] > 0.5).astype(int)
VALID_X = RNG.random((40, 3))
VALID_Y = (VALID_X[:, 0] > 0.5).astype(int)
NOISE_Y = np.arange(120) % 2
BITS = toys.make_patterns(64)[0]
SETTINGS = {"hidden": 8, "bins": 0, "batch_size": 16, "pretrain_epochs": 2, "finetune_lr": 0.05}
# With these fixed, a table has one candidate, whose validation score is then the model's.
ONE_CANDIDATE = {"input_dropout": 0.0, "finetune_weight_cost": 0.1, "scale_cost": 0.005}
ONE_CANDIDATE |= {"linear_inputs": False}
ONE_IMAGE_CANDIDATE = {"data_kind": "images", "hidden_units": "binary", "adversarial": 0}


def make_classifier(**overrides):
    return DBNClassifier(**SETTINGS | {"finetune_epochs": 30, "random_state": 0} | overrides)


@pytest.mark.parametrize("validation_fraction", [0, 0.2])
@pytest.mark.parametrize("source", ["sample_weight", "class_weight"])
def test_weights_set_the_prior_of_a_classifier_without_signal(source, validation_fraction):
    classifier = make_classifier(validation_fraction=validation_fraction)
    if source == "class_weight":
        classifier.set_params(class_weight={0: 0.5, 1: 1.5}).fit(X, NOISE_Y)
    else:
        classifier.fit(X, NOISE_Y, sample_weight=0.5 + NOISE_Y)
    assert classifier.predict_proba(X)[:, 1].mean() == pytest.approx(0.75, abs=0.04)


def test_sample_weights_reach_pretraining_and_class_weights_do_not():
    def get_visible_bias(sample_weight=None, **overrides):
        classifier = make_classifier(**overrides).fit(X, Y, sample_weight=sample_weight)
        return classifier.rbms_[0].visible_bias[0]

    unweighted = get_visible_bias()
    assert get_visible_bias(sample_weight=0.1 + Y) > unweighted + 0.5
    assert get_visible_bias(class_weight={0: 0.1, 1: 1.1}) == pytest.approx(unweighted, abs=1e-4)


def test_rows_of_zero_weight_do_not_affect_the_classifier():
    expected = make_classifier().fit(X, Y).predict_proba(X)
    weight = np.repeat([1, 0], [120, 40])
    classifier = make_classifier().fit(np.r_[X, 9 * VALID_X], np.r_[Y, 1 - VALID_Y], None, weight)
    np.testing.assert_array_equal(classifier.predict_proba(X), expected)


def test_supplied_validation_rows_are_scored_and_never_trained_on():
    correct = make_classifier(**ONE_CANDIDATE).fit(X, Y, validation=(VALID_X, VALID_Y))
    noisy_y = np.where(np.arange(40) < 8, 1 - VALID_Y, VALID_Y)
    noisy = make_classifier(**ONE_CANDIDATE).fit(X, Y, validation=(VALID_X, noisy_y))
    np.testing.assert_array_equal(correct.loss_curve_, noisy.loss_curve_)
    assert correct.validation_curve_[-1] < 0.1 < noisy.validation_curve_[-1]
    expected_score = log_loss(VALID_Y, correct.predict_proba(VALID_X))
    assert correct.search_results_[0]["valid_score"] == pytest.approx(expected_score, rel=1e-3)


def test_class_weights_apply_to_supplied_validation_rows():
    classifier = make_classifier(class_weight={0: 1, 1: 5}, **ONE_CANDIDATE)
    classifier.fit(X, Y, validation=(VALID_X, VALID_Y))
    probabilities = classifier.predict_proba(VALID_X)
    expected_score = log_loss(VALID_Y, probabilities, sample_weight=1 + 4 * VALID_Y)
    assert classifier.search_results_[0]["valid_score"] == pytest.approx(expected_score, rel=1e-3)


def test_the_final_model_of_images_is_trained_on_all_rows():
    searched = make_classifier(**ONE_IMAGE_CANDIDATE).fit(X, Y)
    trained_once = make_classifier(validation_fraction=0, **ONE_IMAGE_CANDIDATE).fit(X, Y)
    np.testing.assert_allclose(searched.loss_curve_, trained_once.loss_curve_, atol=1e-3)
    assert trained_once.search_results_ == []


def test_calibration_corrects_label_smoothing_unless_no_row_is_held_out():
    def get_confidence(validation_fraction):
        classifier = make_classifier(label_smoothing=0.8, validation_fraction=validation_fraction)
        return classifier.fit(X, Y).predict_proba(X).max(1).mean()

    assert get_confidence(0) < 0.62
    assert get_confidence(0.2) > 0.8


@pytest.mark.slow
def test_classifier_keywords_reach_the_saved_settings_and_the_training_loop():
    keywords = {"p": 0.7, "dropout": 0.1, "weight_cost": 0.001, "pretrain_lr": 0.05}
    keywords |= {"pretrain_epochs": 3, "finetune_epochs": 31, "input_dropout": 0.05}
    epochs = []
    classifier = make_classifier(random_state=7, on_epoch=epochs.append, **keywords).fit(X, Y)
    assert classifier.settings_.items() >= (SETTINGS | keywords | {"seed": 7}).items()
    last_epochs = pd.DataFrame(epochs).groupby(["phase", "trial"]).epoch.max()
    assert set(last_epochs["pretrain"]) == {last_epochs["pretrain", "final"]} == {3}
    assert set(last_epochs["finetune"]) == {31}


def test_the_metric_keyword_scores_the_search():
    classifier = make_classifier(metric="error").fit(X, Y, validation=(VALID_X, VALID_Y))
    expected_score = 1 - classifier.score(VALID_X, VALID_Y)
    assert classifier.search_results_[0]["valid_score"] == pytest.approx(expected_score)


def test_rbm_keywords_reach_the_saved_settings_under_their_hyperparameter_names():
    rbm = RBM(9, epochs=3, batch_size=8, learning_rate=0.03, weight_cost=0.01, random_state=7)
    expected = {"hidden": 9, "pretrain_epochs": 3, "batch_size": 8, "pretrain_lr": 0.03}
    expected |= {"weight_cost": 0.01, "seed": 7}
    assert rbm.fit(BITS).settings_.items() >= expected.items()


def test_an_rbm_search_applies_weights_to_training_and_to_held_out_rows():
    is_on = np.arange(100) % 2
    rows = np.repeat(is_on[:, None], 12, axis=1)
    rbm = RBM(9, batch_size=8, weight_cost=0.001, data_kind="table", random_state=0)
    rbm.fit(rows, sample_weight=np.where(is_on, 9.5, 0.5))
    assert np.exp(rbm.log_likelihood(rows[1:2])) == pytest.approx(0.95, abs=0.04)
    # The entropy is 0.2 nats. Unweighted rows would cost about 1.5 nats under this model.
    assert rbm.search_results_[0]["valid_nll"] < 0.5


def test_an_rbm_search_never_trains_on_its_held_out_rows():
    noise = np.random.default_rng(0).integers(2, size=(100, 12))
    rbm = RBM(9, batch_size=8, weight_cost=0.0, data_kind="table", random_state=0)
    curve = rbm.fit(noise).likelihood_curve_
    assert curve["train_nll"][-1] < 12 * np.log(2) < curve["valid_nll"][-1]


@pytest.mark.parametrize("refit", [False, True])
def test_a_grid_trains_on_validation_rows_and_their_weights_only_in_a_refit(tmp_path, refit):
    dataset = toys.make_dataset()
    valid = Split(dataset.valid.x, (dataset.valid.y + 1) % 3, np.full(30, 20, np.float32))
    grid = toys.make_grid(refit=refit, keep="last")
    (trial,) = run_grid(dataclasses.replace(dataset, valid=valid), grid, tmp_path).itertuples()
    assert trial.valid_error > 0.8
    assert (load_model(trial.model).score(valid.x, valid.y) > 0.5) == refit


def test_class_weights_multiply_sample_weights():
    classifier = make_classifier(class_weight={0: 0.5, 1: 1.0})
    classifier.fit(X, NOISE_Y, sample_weight=0.5 + NOISE_Y / 2)
    assert classifier.predict_proba(X)[:, 1].mean() == pytest.approx(0.8, abs=0.04)


def test_balanced_class_weights_apply_to_the_validation_score():
    valid_y = (VALID_X[:, 0] > 0.8).astype(int)
    classifier = make_classifier(class_weight="balanced", **ONE_CANDIDATE)
    classifier.fit(X, Y, validation=(VALID_X, valid_y))
    weight = compute_sample_weight("balanced", valid_y)
    expected_score = log_loss(valid_y, classifier.predict_proba(VALID_X), sample_weight=weight)
    assert classifier.search_results_[0]["valid_score"] == pytest.approx(expected_score, rel=1e-3)


def test_search_results_are_sorted_by_score_with_the_winner_first():
    classifier = make_classifier(finetune_epochs=None, finetune_lr=None).fit(X, X[:, 1] > X[:, 2])
    scores = [result["valid_score"] for result in classifier.search_results_]
    assert len(scores) > 2
    assert scores == sorted(scores)
    assert classifier.settings_["finetune_lr"] == classifier.search_results_[0]["finetune_lr"]


def test_validation_fraction_and_random_state_decide_the_folds(monkeypatch):
    assignments = []

    def record_folds(*arguments):
        assignments.append(assign_folds(*arguments))
        return assignments[-1]

    monkeypatch.setattr("adapted_dbn.sweep.folds.assign_folds", record_folds)
    for seed in (0, 1):
        make_classifier(validation_fraction=0.25, random_state=seed).fit(X, Y)
    first, second = assignments
    assert np.bincount(first).tolist() == [30] * 4
    assert np.mean(first != second) > 0.5


@pytest.mark.parametrize(("method", "stage_count"), [("prop1", 1), ("classrbm", 5)])
def test_folds_share_a_pretraining_unless_it_trains_the_head(tmp_path, method, stage_count):
    dataset = from_arrays(X, np.where(np.arange(120) < 15, Y, -1), unlabelled="-1")
    plan = plan_grid(dataset, Grid(methods=method), tmp_path).plan
    trial = plan.rungs[0].trials[-1]
    fold_trials = plan.tasks[trial.data].list_fold_trials(trial)
    assert len({fold_trial.pretraining.id for fold_trial in fold_trials}) == stage_count


def test_a_shared_pretraining_reads_no_row_that_a_fold_holds_out(tmp_path):
    dataset = from_arrays(X, np.where(np.arange(120) < 15, Y, -1), unlabelled="-1")
    plan = plan_grid(dataset, Grid(methods="prop1"), tmp_path).plan
    trial = plan.rungs[0].trials[-1]
    task = plan.tasks[trial.data]
    rows = task.inputs.sets[task.list_fold_trials(trial)[0].pretrained_on].pretraining
    np.testing.assert_array_equal(rows.weight > 0, rows.y == -1)


def test_sample_weights_of_unlabelled_rows_reach_pretraining():
    labels = np.where(np.arange(120) < 40, Y, -1)

    def get_visible_bias(sample_weight):
        classifier = make_classifier(unlabelled=-1, validation_fraction=0)
        return classifier.fit(X, labels, sample_weight=sample_weight).rbms_[0].visible_bias[0]

    assert get_visible_bias(np.where(labels == -1, 0.1 + Y, 0.5)) > get_visible_bias(None) + 0.3


def test_an_rbm_with_epochs_trains_once():
    epochs = []
    RBM(9, epochs=3, batch_size=8, on_epoch=epochs.append).fit(BITS)
    assert [metrics["trial"] for metrics in epochs] == ["final"] * 3


def test_the_data_kind_keyword_selects_the_recipe():
    images = RBM(9, epochs=3, batch_size=8, data_kind="images").fit(X)
    table = RBM(9, epochs=3, batch_size=8).fit(X)
    assert (images.data_kind_, table.data_kind_) == ("images", "table")
    assert images.settings_["bins"] == 0 < table.settings_["bins"]


@pytest.mark.slow
def test_an_rbm_refit_is_shortened_to_match_the_best_checkpoint():
    noise = np.random.default_rng(0).integers(2, size=(100, 12))
    unregularized = {"weight_cost": 0.0, "l1_cost": 0.0, "checkpoints": 12}
    rbm = RBM(9, batch_size=8, data_kind="table", random_state=0, **unregularized).fit(noise)
    expected_epochs = 2 * rbm.search_results_[0]["kept_epoch"]
    assert rbm.settings_["pretrain_epochs"] == expected_epochs < rbm.likelihood_curve_["epoch"][-1]


@pytest.mark.slow
def test_a_grid_reports_an_rbms_likelihood_on_the_test_rows(tmp_path):
    test_rows = 1 - BITS[:20]
    dataset = from_arrays(BITS, test=(test_rows, None), data_kind="table")
    grid = Grid(hidden=9, batch_size=8, weight_cost=0.001, l1_cost=0.1, pretrain_epochs=30)
    (trial,) = run_grid(dataset, grid, tmp_path).itertuples()
    assert trial.test_nll == pytest.approx(-load_model(trial.model).score(test_rows), rel=1e-4)
