"""Folds by group and by time, in the estimators and in the grid."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from adapted_dbn import RBM, DBNClassifier, Grid, InputError, load_model, load_winners, run_grid
from adapted_dbn.data import from_arrays, load_dataset
from tests import toys

RNG = np.random.default_rng(1)
TABLE = toys.make_mixed_table(150).assign(age=RNG.integers(18, 80, 150), rent=lambda t: t.rent / 7)
FEATURES = TABLE.drop(columns="car")
LABELS = (TABLE.car == "yes").to_numpy()
KEYS = {"groups": RNG.permutation(150) // 3, "timestamps": RNG.permutation(150) // 2}
CLASSIFIER_SETTINGS = {"hidden": 8, "pretrain_epochs": 2, "bins": 0}
RBM_SETTINGS = {"hidden": 6, "bins": 3, "weight_cost": 0.001}
RBM_SETTINGS |= {"batch_size": 8, "cd_steps": 1, "jumps": 0, "checkpoints": 3}


@pytest.mark.parametrize("grid", [Grid(methods="prop1"), Grid(methods="rbm"), Grid(labels=30)])
@pytest.mark.parametrize("key", KEYS)
def test_no_fold_trains_on_its_own_groups_or_on_later_rows(grid, key):
    weight = 1 + np.arange(150) % 2
    dataset = from_arrays(FEATURES, LABELS, sample_weight=weight, **{key: KEYS[key]})
    (task,) = toys.make_plan(dataset, grid).tasks.values()
    values = KEYS[key][task.folds.table.rows.origin.rows]
    assert len(task.folds.indices) == (5 if key == "groups" and task.folds.table.classes else 1)
    for index in task.folds.indices:
        is_held_out = task.folds.assignment == index
        assert not set(values[is_held_out]) & set(values[~is_held_out])
        assert key == "groups" or values[is_held_out].min() > values[~is_held_out].max()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["prop1", "rbm"])
@pytest.mark.parametrize("names", [["groups"], ["timestamps"], list(KEYS)])
def test_a_grids_winner_equals_fit_on_the_non_test_rows(tmp_path, method, names):
    dataset = from_arrays(FEATURES, LABELS, **{name: KEYS[name] for name in names})
    if method == "rbm":
        estimator = RBM(random_state=3, **RBM_SETTINGS)
        grid = Grid("quick", methods=method, seeds=3, **RBM_SETTINGS)
    else:
        estimator = DBNClassifier(random_state=3, **CLASSIFIER_SETTINGS)
        grid = Grid(methods=method, seeds=3, **CLASSIFIER_SETTINGS)
    run_grid(dataset, grid, tmp_path)
    winner = load_model(load_winners(tmp_path).model.item())
    rows = np.setdiff1d(range(150), dataset.test.origin.rows)[::-1]
    estimator.fit(FEATURES.iloc[rows], LABELS[rows], **{name: KEYS[name][rows] for name in names})
    np.testing.assert_array_equal(winner.transform(FEATURES), estimator.transform(FEATURES))
    assert winner.search_results_ == estimator.search_results_


@pytest.mark.slow
def test_fit_takes_a_repeated_identifier_as_the_groups_and_drops_a_unique_one():
    table = FEATURES.assign(patient_id=KEYS["groups"], row=range(150))
    with pytest.warns(UserWarning, match="is an identifier") as records:
        detected = DBNClassifier(random_state=3, **CLASSIFIER_SETTINGS).fit(table, LABELS)
    assert len(records) == 2
    explicit = DBNClassifier(random_state=3, **CLASSIFIER_SETTINGS)
    explicit.fit(FEATURES, LABELS, groups=KEYS["groups"])
    np.testing.assert_array_equal(detected.predict_proba(table), explicit.predict_proba(table))
    assert detected.search_results_ == explicit.search_results_


@pytest.mark.parametrize("key", KEYS)
def test_fit_rejects_one_group_or_one_time(key):
    with pytest.raises(InputError, match=f"too few .*{key}="):
        DBNClassifier().fit(FEATURES, LABELS, **{key: np.ones(150)})


@pytest.mark.slow
def test_the_grid_command_reports_its_groups_and_times(command):
    FEATURES.assign(id=KEYS["groups"], day=KEYS["timestamps"], car=LABELS).to_csv("rows.csv")
    flags = "grid", "--dataset=rows.csv", "--dry_run", "--methods=prop1"
    assert "Column 'id' is an identifier that repeats" in command(*flags)[1]
    assert "test rows, the latest" in command(*flags, "--time_column=day")[1]
    assert "whole group" not in command(*flags, "--group_column=none")[1]


@pytest.mark.slow
def test_the_reported_error_holds_for_new_patients(tmp_path):
    path = Path(os.environ.get("ADAPTED_DBN_DATA", "")) / "tables" / "pbcseq.csv.gz"
    if not path.exists():
        pytest.skip("needs tables/pbcseq.csv.gz in ADAPTED_DBN_DATA")
    table = pd.read_csv(path)
    is_new = table.id.isin(np.random.default_rng(0).permutation(table.id.unique())[:90])
    table[~is_new].to_csv(tmp_path / "visits.csv", index=False)
    run_grid(load_dataset(tmp_path / "visits.csv"), Grid(methods="prop1"), tmp_path)
    (winner,) = load_winners(tmp_path).itertuples()
    error = 1 - load_model(winner.model).score(table[is_new], table.outcome[is_new])
    assert error < winner.test_error + 0.12
