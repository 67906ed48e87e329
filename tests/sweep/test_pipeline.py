"""The estimators and the grid are one pipeline, whose recipe follows the kind of data."""

import dataclasses
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from adapted_dbn import (
    RBM,
    Contest,
    DBNClassifier,
    Grid,
    load_model,
    load_results,
    load_winners,
    run_grid,
)
from adapted_dbn.data import from_arrays
from adapted_dbn.sweep.classification import ClassificationTask
from tests import toys

MIXED_TABLE = toys.make_mixed_table(150).assign(
    age=np.random.default_rng(1).integers(18, 80, 150), rent=lambda t: t.rent / 7
)
FEATURES = MIXED_TABLE.drop(columns="car")
LABELS = (MIXED_TABLE.car == "yes").to_numpy()
CLASSIFIER_SETTINGS = {"hidden": 8, "pretrain_epochs": 2, "bins": 0}
RBM_SETTINGS = {"hidden": 6, "bins": 3, "weight_cost": 0.001}
RBM_SETTINGS |= {"batch_size": 8, "cd_steps": 1, "jumps": 0, "checkpoints": 3}  # For speed.


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def load_winner(store):
    return load_model(load_winners(store).model.item())


def get_non_test_rows(dataset):
    """Return the input indices of the non-test rows, in an order other than the dataset's."""
    return np.setdiff1d(range(150), dataset.test.origin.rows)[::-1]


def run_tuned_grid(store, on_epoch=None, **overrides):
    grid = Grid(methods="prop1", **CLASSIFIER_SETTINGS | overrides)
    return run_grid(from_arrays(FEATURES, LABELS), grid, store, on_epoch=on_epoch)


def run_image_grid(store, on_epoch=None):
    dataset = from_arrays(*toys.make_patterns(150), data_kind="images")
    settings = {"hidden_units": "binary", "adversarial": 0, "pretrain_epochs": 2, "hidden": 8}
    grid = Grid(methods="prop1", finetune_epochs=20, finetune_lr=0.05, **settings)
    return run_grid(dataset, grid, store, on_epoch=on_epoch)


@pytest.mark.parametrize("weight", [None, 1 + np.arange(150) % 2, 0.5 + np.arange(150) % 3])
@pytest.mark.slow
def test_a_grids_classifier_equals_fit_on_the_non_test_rows(tmp_path, weight):
    dataset = from_arrays(FEATURES, LABELS, sample_weight=weight)
    run_grid(dataset, Grid(methods="prop1", seeds=3, **CLASSIFIER_SETTINGS), tmp_path)
    winner = load_winner(tmp_path)
    rows = get_non_test_rows(dataset)
    fitted = DBNClassifier(random_state=3, **CLASSIFIER_SETTINGS)
    fitted.fit(FEATURES.iloc[rows], LABELS[rows], None, None if weight is None else weight[rows])
    np.testing.assert_array_equal(winner.predict_proba(FEATURES), fitted.predict_proba(FEATURES))
    assert winner.search_results_ == fitted.search_results_
    assert len(winner.search_results_) == 3
    assert winner.classes_.dtype == fitted.classes_.dtype == bool


@pytest.mark.slow
def test_a_grids_rbm_equals_fit_on_the_non_test_rows(tmp_path):
    dataset = from_arrays(MIXED_TABLE)
    run_grid(dataset, Grid("quick", methods="rbm", seeds=3, **RBM_SETTINGS), tmp_path)
    winner = load_winner(tmp_path)
    fitted = RBM(random_state=3, **RBM_SETTINGS).fit(MIXED_TABLE.iloc[get_non_test_rows(dataset)])
    np.testing.assert_array_equal(winner.components_, fitted.components_)
    np.testing.assert_array_equal(winner.free_energy(MIXED_TABLE), fitted.free_energy(MIXED_TABLE))
    assert winner.search_results_ == fitted.search_results_


@pytest.mark.parametrize("method", ["prop1", "rbm"])
def test_row_order_changes_no_trial_of_a_grid(method):
    def list_keys(step):
        dataset = from_arrays(FEATURES[::step], LABELS[::step] if method == "prop1" else None)
        (rung,) = toys.make_plan(dataset, Grid(methods=method)).rungs
        return [trial.id for trial in rung.trials]

    assert list_keys(1) == list_keys(-1)


def test_equal_settings_under_the_two_protocols_have_different_keys():
    (tuned,) = toys.make_plan(
        toys.make_dataset(), Grid("tuned", methods="prop1", **toys.SMALL)
    ).rungs
    contests = [Contest(tuned.contest.name, "prop1", **tuned.contest.axes)]
    (custom,) = toys.make_plan(
        toys.make_dataset(), Grid("tuned", contests=contests, refit=True)
    ).rungs
    assert tuned.trials[0].settings == custom.trials[0].settings
    assert tuned.trials[0].id != custom.trials[0].id
    assert tuned.id != custom.id


def test_a_resumed_grid_calibrates_identically_with_or_without_cached_predictions(tmp_path):
    run_tuned_grid(tmp_path)
    expected = load_winner(tmp_path).predict_proba(FEATURES)
    for deleted, trial_count in (("models", 0), ("cache", 1 + 3 * 5)):
        shutil.rmtree(tmp_path / deleted)
        shutil.rmtree(tmp_path / "evaluations")
        epochs = []
        run_tuned_grid(tmp_path, epochs.append)
        assert len({epoch["trial"] for epoch in epochs}) == trial_count
        np.testing.assert_array_equal(load_winner(tmp_path).predict_proba(FEATURES), expected)


def test_a_tuned_grid_retries_a_collapsed_search_and_has_one_winner(tmp_path, monkeypatch):
    def has_collapsed(task, trial, predictions):
        return trial.settings.pretrain_lr == 0.2

    monkeypatch.setattr(ClassificationTask, "has_collapsed", has_collapsed)
    first = run_image_grid(tmp_path)
    (winner,) = load_winners(tmp_path).itertuples()
    assert (winner.pretrain_lr, winner.finetune_lr) == pytest.approx((0.02, 0.05))
    assert set(load_results(tmp_path).query("pretrain_lr == 0.2").status) == {"pruned"}
    pd.testing.assert_frame_equal(run_image_grid(tmp_path, pytest.fail), first)


def test_a_tuned_grid_replaces_a_collapsed_refit_by_its_first_fold(tmp_path, monkeypatch):
    toys.patch_refits_to_collapse(monkeypatch)
    assert run_image_grid(tmp_path).test_error.dropna().item() < 0.2


def test_an_unlabelled_copy_is_held_out_with_its_labelled_row():
    table = from_arrays(FEATURES, LABELS)
    dataset = dataclasses.replace(
        table, unlabelled=table.train.x, unlabelled_rows=table.train.origin.rows
    )
    (task,) = toys.make_plan(dataset, Grid(methods="dbn1")).tasks.values()
    for name in task.folds.names:
        _, valid, pretraining = task.inputs.sets[name]
        held_out = {row.tobytes() for row in valid.x[valid.weight > 0]}
        assert not held_out & {row.tobytes() for row in pretraining.x[pretraining.weight > 0]}


@pytest.mark.slow
def test_copies_from_integer_weights_share_a_fold(rng):
    """The labels are noise, so only a leak between folds could justify any confidence."""
    bits = rng.integers(2, size=(40, 30))
    classifier = DBNClassifier(
        hidden=32, finetune_epochs=100, finetune_lr=0.03, data_kind="table", random_state=0
    )
    classifier.fit(bits, np.arange(40) % 2, sample_weight=np.full(40, 4))
    assert classifier.predict_proba(rng.integers(2, size=(500, 30))).max(1).mean() < 0.7


def test_validation_rows_choose_between_both_recipes_for_binary_columns():
    dataset = from_arrays(*toys.make_patterns(90))
    (rung,) = toys.make_plan(dataset, Grid(methods="prop1")).rungs
    assert {trial.settings.hidden for trial in rung.trials} == {128, 1000}
    assert rung.trials[-1].settings.hidden == 1000  # The default without validation rows.


def test_an_array_of_images_is_flattened_and_its_kind_is_saved(tmp_path):
    images = toys.make_patterns(64)[0].reshape(64, 3, 4)
    RBM(9, 3, 8).fit(images).save(tmp_path / "model")
    rbm = load_model(tmp_path / "model")
    assert (rbm.data_kind_, rbm.model_.image_shape) == ("images", [3, 4])
    np.testing.assert_array_equal(rbm.transform(images), rbm.transform(images.reshape(64, 12)))
    assert rbm.partial_fit(images.reshape(64, 12)).data_kind_ == "images"


def draw_samples(table):
    rbm = RBM(8, epochs=20, random_state=0).fit(table)
    return np.asarray(rbm.sample(500, steps=20, random_state=0), float)


@pytest.mark.slow
def test_numeric_column_with_many_one_hot_columns_keeps_its_distribution(rng):
    table = pd.get_dummies(rng.integers(31, size=300), prefix="region").astype(int)
    table["age"] = rng.integers(18, 80, 300)
    assert len(np.unique(draw_samples(table)[:, -1])) > 20


@pytest.mark.slow
def test_many_count_columns_keep_their_distribution(rng):
    assert (draw_samples(rng.poisson(1, (300, 32))) == 1).mean() > 0.25


@pytest.mark.slow
def test_more_noise_categories_do_not_change_the_error(rng):
    table = pd.DataFrame(rng.normal(size=(2000, 2)).round(2), columns=["u", "v"])
    labels = np.sin(4 * table.u) > 0

    def compute_error(category_count):
        codes = {name: pd.Categorical(rng.permutation(2000) % category_count) for name in "ab"}
        features = table.assign(**codes)
        classifier = DBNClassifier(
            hidden=16, pretrain_epochs=1, finetune_epochs=30, validation_fraction=0, random_state=0
        )
        classifier.fit(features[:1600], labels[:1600])
        return 1 - classifier.score(features[1600:], labels[1600:])

    assert compute_error(130) < compute_error(120) + 0.1


@pytest.mark.slow
def test_a_grids_winner_is_close_to_fit_on_a_real_table(tmp_path):
    """The grid has 15% fewer rows, as it keeps a test split."""
    path = Path(os.environ.get("ADAPTED_DBN_DATA", "")) / "tables" / "credit_data.csv.gz"
    if not path.exists():
        pytest.skip("needs tables/credit_data.csv.gz in ADAPTED_DBN_DATA")
    table = pd.read_csv(path).sample(frac=1, random_state=0)
    features = table.drop(columns="Status")
    labels = table.Status
    grid_losses = []
    fit_losses = []
    for start in (0, 300, 600):  # One draw of so few rows moves the ratio by several percent.
        rows = slice(start, start + 300)
        store = tmp_path / str(start)
        run_grid(from_arrays(features[rows], labels[rows]), Grid(methods="prop1"), store)
        fitted = DBNClassifier(random_state=0).fit(features[rows], labels[rows])
        for losses, model in ((grid_losses, load_winner(store)), (fit_losses, fitted)):
            losses.append(log_loss(labels[900:], model.predict_proba(features[900:])))
    assert np.mean(grid_losses) < 1.06 * np.mean(fit_losses)
