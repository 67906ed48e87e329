"""Paired comparisons, checked against SciPy, and the intervals that the docs quote."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from adapted_dbn import InputError, load_winners
from adapted_dbn.results.comparison import compare_methods, compute_differences
from adapted_dbn.results.intervals import compute_paired_interval
from adapted_dbn.results.summary import add_display_names
from tests.results.synthetic_store import write_contest

ROOT = Path(__file__).parents[2]


def compute_scipy_half_width(first, second):
    low, high = stats.ttest_rel(first, second).confidence_interval()
    return (high - low) / 2


@pytest.fixture(scope="module")
def study_winners():
    return add_display_names(load_winners(ROOT / "study"))


@pytest.mark.parametrize("seed_count", [2, 3, 8])
def test_half_width_is_the_widest_of_scipys_welch_seed_and_row_intervals(seed_count):
    rng = np.random.default_rng(seed_count)
    for seed_std in np.geomspace(0.001, 1, 12):
        first, second = rng.normal(0, 0.2, (2, seed_count, 200))
        first += rng.normal(0, seed_std, (seed_count, 1)) + rng.normal(size=200)
        differences = first - second
        welch = stats.ttest_ind(differences.mean(0), differences.mean(1), equal_var=False)
        expected = max(
            np.ptp(welch.confidence_interval()) / 2,
            compute_scipy_half_width(first.mean(1), second.mean(1)),
            compute_scipy_half_width(first.mean(0), second.mean(0)),
        )
        assert compute_paired_interval(first, second)[1] == pytest.approx(expected)


@pytest.mark.slow
def test_no_interval_of_the_study_is_narrower_than_the_paired_t_interval(study_winners):
    errors = study_winners.set_index(["grid", "data", "row", "seed"]).test_error.sort_index()
    differences = compute_differences(study_winners).dropna(subset="ci_low")
    assert len(differences) > 100
    for row in differences.itertuples():
        first = errors[row.grid, row.dataset, row.method]
        second = errors[row.grid, row.dataset, row.baseline]
        assert row.difference == pytest.approx((first - second).mean(), abs=1e-9)
        if not first.equals(second):
            low, high = stats.ttest_rel(first, second).confidence_interval()
            assert row.ci_low <= low + 1e-9
            assert row.ci_high >= high - 1e-9


def test_documented_verdicts_match_the_study(study_winners):
    table = study_winners[study_winners.grid == "Table 1"]
    datasets = ["rectangles", "mnist_neg", "mnist_basic", "mnist_rot"]
    labels = {"better": "holds", "worse": "**does not hold**", "within noise": "within noise"}
    page = (ROOT / "docs/results.md").read_text().replace("\N{MINUS SIGN}", "-")
    claims = re.findall(r"^\| (\w+) beats (.+?) \| (.+) \|$", page, re.MULTILINE)
    assert len(claims) == 7
    for method, baseline, cells in claims:
        pair = table[table.row.isin([method, baseline])]
        for dataset, cell in zip(datasets, cells.split(" | "), strict=True):
            (row,) = compute_differences(pair[pair.dataset == dataset], baseline).itertuples()
            label, interval = cell.split(": ")
            half_width = row.ci_high - row.difference
            assert interval == f"{100 * row.difference:+.2f} ± {100 * half_width:.2f}"
            assert label in (labels[row.verdict], "not claimed")


def test_difference_is_method_minus_baseline_on_common_seeds(tmp_path):
    write_contest(tmp_path, "mine", [{}], [0.05, 0.051, 0.055, 0.9])
    write_contest(tmp_path, "DBN-1", [{}], [0.1, 0.1, 0.1], "dbn1")
    write_contest(tmp_path, "DBN-1 + dropout", [{}], [0.2], "dbn1")
    differences = compare_methods(tmp_path, "DBN-1")
    assert differences.equals(compare_methods(str(tmp_path), "dbn1"))
    mine, with_dropout = differences.itertuples()
    assert (mine.method, mine.baseline, mine.seeds, mine.verdict) == ("mine", "DBN-1", 3, "better")
    assert mine.difference == pytest.approx(-0.048)
    assert mine.ci_low < mine.difference < mine.ci_high < 0
    assert with_dropout.verdict == "needs 3 seeds"
    assert np.isnan([with_dropout.ci_low, with_dropout.ci_high]).all()


def test_baseline_comes_from_another_grid_only_if_absent_and_never_from_other_data(tmp_path):
    write_contest(tmp_path, "base", [{}], [0.1], grid="a")
    write_contest(tmp_path, "beside base", [{}], [0.2], grid="a")
    write_contest(tmp_path, "base", [{}], [0.3], grid="b")
    write_contest(tmp_path, "alone", [{}], [0.4], grid="c")
    write_contest(tmp_path, "other data", [{}], [0.4], grid="a", dataset="other")
    rows = compare_methods(tmp_path, "base")
    actual = zip(rows.method, rows.baseline_grid, rows.difference.round(6), strict=True)
    assert list(actual) == [("beside base", "a", 0.1), ("alone", "a", 0.3), ("alone", "b", 0.1)]


@pytest.mark.parametrize(
    ("baseline", "message"),
    [("bsae", r"baseline must name .*'base'\); got 'bsae'"), ("base", "shares no dataset")],
)
def test_baseline_without_a_comparison_is_rejected(tmp_path, baseline, message):
    write_contest(tmp_path, "base", [{}])
    with pytest.raises(InputError, match=message):
        compare_methods(tmp_path, baseline)


@pytest.mark.parametrize("role", ["learner", "finetune penalty_fn", "pretrain augment_fn", "units"])
def test_an_edited_plugin_is_labelled_by_its_hash_and_is_an_ambiguous_baseline(tmp_path, role):
    for label, error in (("f@1#aaa", 0.1), ("f@1#bbb", 0.3)):
        point, plugins = ({"hidden_units": label}, {}) if role == "units" else ({}, {role: label})
        plugins["pretrain penalty_fn"] = "unchanged@1#ccc"
        write_contest(tmp_path, "mine", [point], [error], plugins=plugins)
    (row,) = compare_methods(tmp_path, "mine (f@1#aaa)").itertuples()
    assert (row.method, row.difference) == ("mine (f@1#bbb)", pytest.approx(0.2))
    with pytest.raises(InputError, match=r"one of 'mine \(f@1#aaa\)', 'mine \(f@1#bbb\)'"):
        compare_methods(tmp_path, "mine")


def test_a_numbered_contest_is_a_baseline_only_with_its_number(tmp_path):
    write_contest(tmp_path, "mine", [{"p": 0.1}], [0.1])
    write_contest(tmp_path, "mine", [{"p": 0.2}], [0.3])
    with pytest.raises(InputError, match="pass one of 'mine #1', 'mine #2'"):
        compare_methods(tmp_path, "mine")
    assert compare_methods(tmp_path, "mine #1").difference.item() == pytest.approx(0.2)
    assert compare_methods(tmp_path, "mine #2").difference.item() == pytest.approx(-0.2)
