"""Search and calibration in the default `fit`. All fits share one shape, to compile once."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, log_softmax
from sklearn.metrics import log_loss, recall_score

from adapted_dbn import DBNClassifier, InputError, load_model
from adapted_dbn.data.bins import binned, decode_bins, fit_bins
from adapted_dbn.data.folds import NO_FOLD, assign_folds
from adapted_dbn.sweep import rungs
from adapted_dbn.sweep.calibration import compute_log_class_prior, fit_calibration
from tests import toys

RNG = np.random.default_rng(0)
X = RNG.random((400, 3))
X_TEST = RNG.random((4000, 3))
HYPOTHESIS_SETTINGS = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def fit_classifier(y, x=X, weight=None, **overrides):
    return DBNClassifier(hidden=16, random_state=0, **overrides).fit(x, y, sample_weight=weight)


def fit_image_classifier(**overrides):
    settings = {"hidden_units": "binary", "adversarial": 0, "pretrain_epochs": 2}
    return fit_classifier(
        X[:, 0] > 0.5, data_kind="images", finetune_epochs=100, **settings | overrides
    )


def sample_labels(probability):
    return np.random.default_rng(1).random(len(probability)) < probability


@pytest.mark.slow
def test_bins_learn_a_class_that_depends_on_thresholds(tmp_path):
    def compute_stripe_labels(x):
        return (4 * x[:, 0]).astype(int) % 2

    fit_classifier(compute_stripe_labels(X)).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert model.search_results_[0]["bins"] == model.settings_["bins"] > 0
    assert model.score(X_TEST, compute_stripe_labels(X_TEST)) > 0.93
    assert model.transform(X_TEST).shape == (4000, 16 * model.network_.member_count)
    rows = model.sample(200, steps=5)
    assert rows.shape == (200, 3)
    assert rows.min() >= 0
    assert rows.max() <= 1


@pytest.mark.parametrize("method", ["prop1", "classrbm"])
@pytest.mark.slow
def test_probabilities_are_calibrated_despite_label_smoothing(method):
    def compute_true_probability(x):
        return expit(8 * x[:, 0] - 5)

    model = fit_classifier(
        sample_labels(compute_true_probability(X)), method=method, label_smoothing=0.6, bins=0
    )
    assert abs(model.predict_proba(X_TEST)[:, 1] - compute_true_probability(X_TEST)).mean() < 0.05


@pytest.mark.slow
def test_random_labels_yield_the_class_prior():
    y = sample_labels(np.full(400, 0.2))
    np.testing.assert_allclose(fit_classifier(y).predict_proba(X_TEST)[:, 1], y.mean(), atol=0.01)


@pytest.mark.slow
def test_duplicate_rows_do_not_leak_into_validation():
    y = sample_labels(np.full(50, 0.5)).repeat(8)
    model = fit_classifier(y, X[:50].repeat(8, 0), bins=8, dropout=0, input_dropout=0)
    assert model.search_results_[0]["valid_score"] > 0.6


@pytest.mark.slow
def test_overridden_hyperparameters_are_not_searched():
    model = fit_classifier(X[:, 0] > 0.5, bins=0, finetune_lr=0.04)
    candidates = model.search_results_
    assert {(row["bins"], row["finetune_lr"]) for row in candidates} == {(0, 0.04)}
    assert len({row["input_dropout"] for row in candidates}) == 3
    assert model.settings_["input_dropout"] == candidates[0]["input_dropout"]


@pytest.mark.slow
def test_class_and_sample_weights_shift_the_decision_boundary():
    y, y_test = (sample_labels(expit(6 * x[:, 0] - 6)) for x in (X, X_TEST))
    ratio = float((~y).sum() / y.sum())
    unweighted_recall, *weighted_recalls = (
        recall_score(y_test, fit_classifier(y, bins=0, **weighting).predict(X_TEST))
        for weighting in (
            {},
            {"class_weight": "balanced"},
            {"class_weight": {False: 1, True: ratio}},
            {"weight": np.where(y, ratio, 1)},
        )
    )
    assert unweighted_recall < 0.4 < 0.7 < min(weighted_recalls)
    assert max(weighted_recalls) - min(weighted_recalls) < 0.1


@pytest.mark.slow
def test_fit_supports_classes_with_one_or_two_rows():
    y = np.repeat([0, 1, 2, 3], [9, 8, 2, 1])
    x = np.eye(4)[y] + 0.1 * X[:20, :1]
    model = fit_classifier(y, x, bins=0)
    assert model.score(x[:19], y[:19]) == 1
    assert log_loss(y, model.predict_proba(x)) < 0.5


@pytest.mark.slow
def test_a_collapsed_model_raises_an_error():
    with pytest.raises(InputError, match="collapsed to a constant prediction"):
        fit_classifier(X[:, 0] > 0.5, bins=0, finetune_lr=1e-12)


@pytest.mark.slow
def test_a_diverged_search_is_retried_at_lower_learning_rates(monkeypatch):
    make_trial_row = rungs.make_trial_row

    def make_diverged_row(plan, trial, outcomes):
        status = {"status": "diverged"} if trial.settings.pretrain_lr == 0.2 else {}
        return make_trial_row(plan, trial, outcomes) | status

    monkeypatch.setattr(rungs, "make_trial_row", make_diverged_row)
    assert fit_image_classifier(finetune_lr=0.03).settings_["pretrain_lr"] == pytest.approx(0.02)
    with pytest.raises(InputError, match="diverged"):
        fit_image_classifier(pretrain_lr=0.2)


@pytest.mark.slow
def test_a_collapsed_refit_falls_back_to_a_validated_model(monkeypatch):
    toys.patch_refits_to_collapse(monkeypatch)
    assert fit_image_classifier(finetune_lr=0.03).score(X_TEST, X_TEST[:, 0] > 0.5) > 0.9


def test_calibration_recovers_a_known_inverse_temperature():
    true_log_probabilities = log_softmax(RNG.normal(size=(20_000, 3)), axis=1)
    targets = RNG.multinomial(1, np.exp(true_log_probabilities)).astype(float)
    overconfident = log_softmax(4 * true_log_probabilities + [2, 0, 0], axis=1)
    calibration = fit_calibration(overconfident, targets, compute_log_class_prior(targets))
    assert calibration.inverse_temperature == pytest.approx(0.25, abs=0.015)
    assert abs(np.exp(calibration(overconfident)) - np.exp(true_log_probabilities)).max() < 0.02


@HYPOTHESIS_SETTINGS
@given(st.lists(st.integers(1, 40), min_size=2, max_size=6), st.floats(0.05, 0.95))
def test_folds_preserve_groups_and_keep_a_training_row_per_class(class_counts, fraction):
    labels = np.r_[np.repeat(np.arange(len(class_counts)), class_counts), -1].repeat(2)
    folds = assign_folds(labels, np.arange(len(labels)) // 2, fraction, 5, seed=0)
    assert (folds[::2] == folds[1::2]).all()
    assert folds[-1] == NO_FOLD
    for fold in set(folds) - {NO_FOLD}:
        assert set(labels[folds != fold]) == set(labels)
        valid_counts = np.bincount(labels[::2][folds[::2] == fold], minlength=len(class_counts))
        assert (abs(valid_counts - fraction * np.array(class_counts)) <= 2).all()


@HYPOTHESIS_SETTINGS
@given(st.integers(1, 12), st.integers(0, 99))
def test_binning_is_invertible_and_preserves_binary_columns(bin_count, seed):
    uniform = np.random.default_rng(seed).random((50, 4), np.float32)
    x = np.c_[uniform[:, 0], uniform[:, 1].round(1), uniform[:, 2].round(), 0 * uniform[:, 3]]
    bins = fit_bins(x, bin_count)
    np.testing.assert_allclose(decode_bins(bins, binned(bins, x)), x, atol=1e-4)
    np.testing.assert_array_equal(binned(bins, x)[:, -2:], x[:, -2:])
    assert np.bincount(bins.column)[0] == bin_count
