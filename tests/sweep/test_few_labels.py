import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapted_dbn import Contest, Grid, InputError, load_model, load_winners, run_grid
from adapted_dbn.sweep.few_labels import draw_labels
from tests import toys


@settings(max_examples=50, derandomize=True)
@given(st.lists(st.integers(-1, 3), min_size=4, max_size=40), st.integers(1, 40), st.integers(0, 9))
def test_drawn_labels_are_unchanged_balanced_and_nested(labels, label_count, seed):
    y = np.array(labels)
    drawn = draw_labels(y, label_count, seed)
    larger = draw_labels(y, label_count + 3, seed)
    kept = drawn >= 0
    assert kept.sum() == min(label_count, (y >= 0).sum())
    assert (drawn[kept] == y[kept]).all()
    assert (larger[kept] == y[kept]).all()
    available_counts, drawn_counts = (
        np.bincount(array[array >= 0], minlength=4) for array in (y, drawn)
    )
    assert (drawn_counts >= np.minimum(available_counts, drawn_counts.max() - 1)).all()


def test_the_folds_hold_out_each_kept_label_once_and_never_train_on_it(tmp_path):
    plan = toys.make_plan(toys.make_dataset(), toys.make_grid(labels=15, seeds=[0, 1]), tmp_path)
    first, second = (
        [task.inputs.sets[name] for name in task.folds.names] for task in plan.tasks.values()
    )
    assert (first[0].with_unlabelled.y != second[0].with_unlabelled.y).any()
    assert sum(1 - data.train.weight for data in first).tolist() == [1] * 15
    for data in first:
        is_held_out = data.train.weight == 0
        all_rows = data.with_unlabelled
        np.testing.assert_array_equal(
            data.valid.x[data.valid.weight > 0], data.train.x[is_held_out]
        )
        assert (len(all_rows.y), all_rows.weight[all_rows.y >= 0].sum(), all_rows.weight.sum()) == (
            90,
            12,
            87,
        )


@pytest.mark.slow
def test_each_label_count_is_a_contest_whose_refit_reads_only_the_drawn_labels(tmp_path, command):
    dataset = toys.make_dataset()
    grid = toys.make_grid(labels=[15, 18], consistency=[0, 0.1], refit=True)
    trials = run_grid(dataset, grid, tmp_path / "store")
    winners = load_winners(tmp_path / "store")
    assert winners.contest.tolist() == ["Prop1, 15 labels", "Prop1, 18 labels"]
    assert (winners.labels * winners.valid_error).round(6).mod(1).eq(0).all()
    assert "linear model, 15 labels" in json.loads(winners.test_details[0])["baselines"]

    kept = draw_labels(dataset.train_and_valid.y, 18, 0)
    plan = toys.make_plan(dataset, grid, tmp_path)
    task = plan.tasks[plan.rungs[1].trials[0].data]
    refit = task.refit_inputs.sets[task.folds.refit_name]
    np.testing.assert_array_equal(refit.with_unlabelled.y, kept)
    assert len(refit.train.y) == 18
    model = load_model(winners.model[1])
    assert 1 - model.score(dataset.test.x, dataset.test.y) == pytest.approx(winners.test_error[1])
    assert run_grid(dataset, grid, tmp_path / "store").created.tolist() == trials.created.tolist()
    assert command("report", "--store=store")[0] == 0
    assert list(tmp_path.glob("report/*labels.png"))


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        (toys.make_grid(labels=5), "labels must be from 6, which is two for each class, to the 90"),
        (toys.make_grid(labels=91), "not 91"),
        (toys.make_grid(consistency=0.1), "consistency needs rows without a label"),
        (Grid(methods="rbm", labels=10), "labels does not apply to rbm"),
    ],
)
def test_invalid_label_settings_raise_input_error(tmp_path, grid, message):
    with pytest.raises(InputError, match=message):
        toys.make_plan(toys.make_dataset(), grid, tmp_path)


def test_a_contest_rejects_multiple_label_counts():
    with pytest.raises(InputError, match="labels takes one value"):
        Contest("few", "dbn1", labels=[10, 20])
