"""Grids on user-supplied tables: bins, weights and failed refits."""

import dataclasses

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from adapted_dbn import Grid, load_dataset, load_model, load_winners, run_grid
from adapted_dbn.data import Split, from_arrays
from tests import toys

DATA = toys.make_dataset()


@pytest.mark.slow
def test_a_refitted_winner_with_bins_predicts_raw_rows(tmp_path):
    x = 100 * np.random.default_rng(0).random((600, 2))
    y = (x[:, 0] // 25) % 2
    data = from_arrays(x[:400], y[:400], test=(x[400:], y[400:]))
    run_grid(data, Grid(methods="dbn1", hidden=16), tmp_path)
    (winner,) = load_winners(tmp_path).itertuples()
    assert (winner.bins, winner.metric, winner.refit) == (16, "log_loss", True)
    assert 1 - load_model(winner.model).score(x[400:], y[400:]) == pytest.approx(winner.test_error)
    assert winner.test_error < 0.1


def test_weights_apply_to_training_and_selection(tmp_path):
    def corrupt_split(split):
        """Mislabel every fourth row and set its weight to zero."""
        is_mislabelled = np.arange(len(split.y)) % 4 == 0
        return Split(
            split.x,
            np.where(is_mislabelled, (split.y + 1) % 3, split.y),
            np.float32(500 * ~is_mislabelled),
        )

    data = dataclasses.replace(
        DATA, train=corrupt_split(DATA.train), valid=corrupt_split(DATA.valid)
    )
    grid = toys.make_grid(class_weight="balanced", finetune_epochs=30)
    (row,) = run_grid(data, grid, tmp_path).itertuples()
    model = load_model(row.model)
    valid = data.valid
    accuracy = balanced_accuracy_score(valid.y, model.predict(valid.x), sample_weight=valid.weight)
    assert row.valid_score == pytest.approx(1 - accuracy)
    assert row.valid_score < 0.15
    assert model.predict_proba(DATA.test.x).max(1).mean() > 0.85


def test_a_refit_that_collapses_is_not_reported(tmp_path, monkeypatch):
    toys.patch_refits_to_collapse(monkeypatch)
    rows = run_grid(DATA, toys.make_grid(refit=True), tmp_path)
    assert rows.valid_error.item() < 0.15
    assert rows.test_error.isna().all()
    assert not list(tmp_path.glob("models/*"))


def test_default_learning_rates_decrease_with_depth(tmp_path):
    data = load_dataset(toys.write_csv(tmp_path / "rows.csv"), data_kind="table")
    grids = Grid(methods="dbn1"), Grid(methods="dbn1", upper="50"), Grid(methods="dbn3")
    plans = (toys.make_plan(data, grid, tmp_path) for grid in grids)
    rates = [max(plan.rungs[0].contest.axes["finetune_lr"]) for plan in plans]
    assert rates[0] > 2 * rates[1] > 10 * rates[2]
