"""A winner's stored test scores, against scikit-learn's for its saved model."""

import dataclasses
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from adapted_dbn import load_model, load_winners, run_grid
from adapted_dbn.data import Split
from adapted_dbn.results.class_metrics import compute_class_metrics
from adapted_dbn.sweep import baselines, evaluation
from tests import toys


def test_winner_and_prior_scores_match_scikit_learn(tmp_path):
    dataset = toys.make_dataset()
    dataset = dataclasses.replace(dataset, test=dataset.test.select_rows(np.r_[:40, 42:90:3]))
    run_grid(dataset, toys.make_grid(metric="log_loss"), tmp_path)
    (row,) = load_winners(tmp_path).itertuples()
    y = dataset.test.y
    p = load_model(row.model).predict_proba(dataset.test.x)
    details = json.loads(row.test_details)
    winner = details["winner"]
    prior = details["baselines"]["always guessing"]
    assert row.test_score == row.test_log_loss == pytest.approx(metrics.log_loss(y, p), rel=1e-4)
    balanced = 1 - metrics.balanced_accuracy_score(y, p.argmax(1))
    assert np.mean(winner["costs"]["balanced_error"]) == pytest.approx(balanced)
    assert winner["confusion"] == metrics.confusion_matrix(y, p.argmax(1)).tolist()
    assert winner["found"] == np.diag(winner["confusion"]).tolist()
    assert winner["auc"] == pytest.approx(metrics.roc_auc_score(y, p, multi_class="ovr"))
    assert np.mean(prior["costs"]["log_loss"]) == pytest.approx(np.log(3))  # The training prior.
    assert list(row.at_chance) == []


def test_binary_curves_use_the_minority_class():
    rng = np.random.default_rng(0)
    p = rng.beta(1, 9, 2000)
    is_minority = rng.random(2000) < p
    scores = compute_class_metrics(np.log(np.c_[p, 1 - p]), 1 - is_minority)
    observed, predicted = calibration_curve(is_minority, p, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(scores["calibration"], np.c_[predicted, observed])
    threshold = np.quantile(p[~is_minority], 0.8)
    assert scores["roc"][20] == pytest.approx((p[is_minority] > threshold).mean(), abs=0.01)


@pytest.mark.parametrize("refit", [False, True])
def test_linear_baseline_is_tuned_on_validation_and_trains_on_the_winners_rows(refit):
    def fit_regression(rows, inverse_penalty):
        regression = LogisticRegression(max_iter=300)
        if "alpha" in regression.get_params():  # It replaces C in scikit-learn 1.10.
            regression.set_params(alpha=1 / inverse_penalty)
        else:
            regression.set_params(C=inverse_penalty)
        return make_pipeline(StandardScaler(), regression).fit(rows.x, rows.y)

    data = toys.make_dataset()
    losses = {
        inverse_penalty: metrics.log_loss(
            data.valid.y, fit_regression(data.train, inverse_penalty).predict_proba(data.valid.x)
        )
        for inverse_penalty in 10.0 ** np.arange(-3, 3)
    }
    best = fit_regression(
        data.train_and_valid if refit else data.train, min(losses, key=losses.get)
    )
    actual = np.exp(baselines.predict_linear_log_p(data, refit, "none"))
    np.testing.assert_allclose(actual, best.predict_proba(data.test.x), atol=1e-3)


def test_a_benchmark_has_no_linear_baseline_but_is_marked_at_chance(tmp_path):
    dataset = toys.make_dataset()
    noise = Split(dataset.test.x, np.random.default_rng(0).permutation(dataset.test.y))
    run_grid(
        dataclasses.replace(dataset, test=noise, source="generated"), toys.make_grid(), tmp_path
    )
    (row,) = load_winners(tmp_path).itertuples()
    assert pd.isna(row.test_details)
    assert list(row.at_chance) == ["error"]


def test_grid_summary_marks_chance_level_and_unevaluated_models(command, monkeypatch):
    rows = pd.read_csv(toys.write_csv("rows.csv"))
    rows.assign(label=np.random.default_rng(0).permutation(rows.label)).to_csv(
        "rows.csv", index=False
    )
    output = command("grid", "--dataset=rows.csv", *toys.FLAGS)[1]
    (row,) = load_winners("results").itertuples()
    assert re.search(rf"Prop1 +0 +{row.valid_error:.2%} +\* {row.test_error:.2%}", output)
    assert re.search(
        r"linear model .*\nalways guessing +\S+ +66.67% +1.\d+\n\n\* At chance", output
    )
    shutil.rmtree("results/evaluations")
    monkeypatch.setattr(evaluation, "append_rows", lambda *_: None)
    assert re.search(
        r"Prop1 .* not tested\n", command("grid", "--dataset=rows.csv", *toys.FLAGS)[1]
    )
    assert command("report")[0] == 0


def test_weights_affect_test_score_but_not_the_unweighted_metrics(tmp_path):
    dataset = toys.make_dataset()
    weight = np.random.default_rng(0).uniform(0.1, 3, 90).astype(np.float32)
    dataset = dataclasses.replace(dataset, test=dataclasses.replace(dataset.test, weight=weight))
    run_grid(dataset, toys.make_grid(metric="log_loss", class_weight="balanced"), tmp_path)
    (row,) = load_winners(tmp_path).itertuples()
    y = dataset.test.y
    p = load_model(row.model).predict_proba(dataset.test.x)
    balanced = weight / np.bincount(y, weight)[y]
    assert row.test_score == pytest.approx(metrics.log_loss(y, p, sample_weight=balanced), rel=1e-4)
    assert row.test_log_loss == pytest.approx(metrics.log_loss(y, p), rel=1e-4)
    assert json.loads(row.test_details)["chosen_by"] == "weighted_log_loss"
