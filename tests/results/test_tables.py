"""The columns that the loaders add: each trial's contest, and the paper's error."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from adapted_dbn import Grid, load_results, load_winners
from adapted_dbn.data.training_table import make_table
from adapted_dbn.results.paper import PAPER_AXES, PAPER_CODES
from adapted_dbn.results.store import append_rows, read_table
from adapted_dbn.sweep.contests import make_contests
from tests import toys
from tests.results.synthetic_store import write_contest

STUDY = Path(__file__).parents[2] / "study"


def test_each_trial_of_the_study_names_a_contest_that_ranked_it():
    selections = read_table(STUDY, "selections").explode("candidates")
    memberships = set(zip(selections.candidates, selections.grid, selections.contest, strict=True))
    rows = load_results(STUDY)
    assert rows.trial.is_unique
    assert set(zip(rows.trial, rows.grid, rows.contest, strict=True)) <= memberships


def test_shared_trial_names_its_first_contest_or_repeats_by_contest(tmp_path):
    write_contest(tmp_path, "first", [{"p": 0.1, "error": 0.1}, {"p": 0.2, "error": 0.2}], grid="z")
    (selection,) = read_table(tmp_path, "selections").drop(columns="created").to_dict("records")
    names = {"selection": "new", "contest_id": "new", "grid": "a", "contest": "second"}
    append_rows(tmp_path, "selections", [selection | names | {"winners": []}])
    rows = load_results(tmp_path)
    assert list(zip(rows.grid, rows.contest, strict=True)) == [("z", "first")] * 2
    repeated = load_results(tmp_path, by_contest=True)
    counts = repeated.groupby(["grid", "contest"]).test_error.agg(["size", "count"])
    assert counts.T.to_dict("list") == {("a", "second"): [2, 0], ("z", "first"): [2, 1]}


def test_trial_of_an_interrupted_contest_has_no_contest(tmp_path):
    write_contest(tmp_path, "interrupted", [{}])
    shutil.rmtree(tmp_path / "selections")
    assert load_results(tmp_path)[["grid", "contest"]].isna().to_numpy().tolist() == [[True, True]]
    assert load_results(tmp_path, by_contest=True).empty


@pytest.mark.parametrize(
    ("point", "changes", "expected"),
    [
        ({"hidden": 600, "pretrain_lr": 0.5, "precision": "float32", "p": 0.5}, {}, 0.0121),
        ({"hidden": 8}, {}, np.nan),
        ({"p": 0.9}, {}, np.nan),
        ({"dropout": 0.5}, {}, np.nan),
        ({"finetune_epochs": 100}, {}, np.nan),
        ({"density": 0.1}, {}, np.nan),
        ({}, {"refit": True}, np.nan),
        ({}, {"source": ""}, np.nan),
        ({}, {"code": None}, np.nan),
        ({}, {"code": "blocks@1#edited"}, np.nan),
        ({}, {"method": "prop2", "code": "ranked@1"}, np.nan),
        ({}, {"method": "unknown"}, np.nan),
    ],
)
def test_paper_error_is_set_only_for_comparable_runs(tmp_path, point, changes, expected):
    comparable = {"dataset": "rectangles", "source": "original", "grid": "paper"}
    comparable |= {"method": "prop1", "code": "blocks@1"}
    write_contest(tmp_path, "Prop1", [point], **comparable | changes)
    np.testing.assert_equal(load_winners(tmp_path).paper_error.item(), expected)


def test_comparable_axes_and_codes_equal_those_of_the_paper_grid():
    table = make_table(toys.make_dataset(), cross_validates=False)
    contests = make_contests(Grid("paper"), table)
    assert {c.method.name: str(c.method.code or "") for c in contests} == PAPER_CODES
    axes = {name: values for contest in contests for name, values in contest.axes.items()}
    assert {name: values for name, values in axes.items() if len(values) > 1} == PAPER_AXES
