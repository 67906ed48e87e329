import numpy as np
import pandas as pd
import pytest
from scipy import stats

from adapted_dbn import load_winners, run_grid
from adapted_dbn.metrics import compute_balanced_error, compute_log_loss
from adapted_dbn.results.comparison import compute_differences
from adapted_dbn.results.intervals import (
    compute_jackknife_values,
    compute_paired_interval,
    is_significantly_lower,
)
from adapted_dbn.results.summary import add_display_names, summarize_winners
from tests import toys


def test_one_seed_gives_the_paired_t_interval():
    first, second = np.random.default_rng(0).random((2, 1, 500)) < 0.2
    low, high = stats.ttest_rel(first[0] * 1.0, second[0] * 1.0).confidence_interval()
    assert compute_paired_interval(first, second) == pytest.approx(
        ((low + high) / 2, (high - low) / 2)
    )


def test_interval_covers_true_difference_with_seed_variance():
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(400):
        rates = np.array([0.12, 0.1])[:, None, None] + rng.normal(0, 0.015, (2, 3, 1))
        difference, half_width = compute_paired_interval(*(rng.random((2, 3, 3000)) < rates))
        covered.append(abs(difference - 0.02) <= half_width)
    assert 0.9 < np.mean(covered) < 1


def test_summaries_average_over_seeds_and_never_over_different_searches(tmp_path):
    runs = [
        run_grid(toys.make_dataset(), toys.make_grid(seeds=[0, 1], finetune_lr=r), tmp_path)
        for r in (1.0, 1e-3)
    ]
    winners = add_display_names(load_winners(tmp_path))
    summary = summarize_winners(winners).set_index("row")
    for name, rows in zip(("Prop1", "Prop1 #2"), runs, strict=True):
        assert summary.test_error[name] == pytest.approx(rows.test_error.mean())
        assert summary.test_sd[name] == pytest.approx(rows.test_error.std())
    (pair,) = compute_differences(winners).itertuples()
    assert pair.difference == pytest.approx(
        summary.test_error[pair.method] - summary.test_error[pair.baseline]
    )


def test_jackknife_values_match_mean_and_standard_error():
    rng = np.random.default_rng(0)
    log_p = np.log(rng.dirichlet([1, 1], 4000))
    targets = np.eye(2)[1 * (rng.random(4000) < 0.1)]
    by_row = -(log_p * targets).sum(1)
    pseudo_values = compute_jackknife_values(compute_log_loss, log_p, targets)
    assert pseudo_values.mean() == pytest.approx(by_row.mean())
    assert stats.sem(pseudo_values) == pytest.approx(stats.sem(by_row), rel=0.25)
    # Each class's error is Bernoulli(0.5), and both classes have equal weight.
    expected = np.sqrt((0.25 / targets.sum(0)).sum()) / 2
    assert stats.sem(
        compute_jackknife_values(compute_balanced_error, log_p, targets)
    ) == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize(("true_positives", "expected"), [(0, False), (1, False), (10, True)])
def test_one_true_positive_in_78_does_not_beat_prior_baseline(true_positives, expected):
    row = np.arange(1479)
    assert is_significantly_lower((true_positives <= row) & (row < 78), row < 78) is expected


def make_winner_rows(name, errors, at_chance=()):
    """Return one winner per seed, which misclassifies that fraction of 10,000 test rows."""
    common = {"grid": "g", "data": "d", "row": name, "test_rows": 10_000, "test_details": None}
    return [
        {"seed": seed, "test_error": error, "at_chance": list(at_chance), **common}
        | {"mistakes": np.packbits(np.arange(10_000) < 10_000 * error).tobytes()}
        for seed, error in enumerate(errors)
    ]


@pytest.mark.parametrize(
    ("errors", "at_chance", "verdict"),
    [
        ([0.05], [], "needs 3 seeds"),
        ([0.05, 0.05], [], "needs 3 seeds"),
        ([0.05, 0.051, 0.052], [], "better"),
        ([0.15, 0.151, 0.152], ["error"], "worse"),
        ([0.02, 0.05, 0.11], [], "within noise"),
        ([0.05, 0.051, 0.052], ["error"], "at chance"),
    ],
)
def test_a_difference_requires_three_seeds_significance_and_above_chance_score(
    errors, at_chance, verdict
):
    (pair,) = compute_differences(
        pd.DataFrame(make_winner_rows("a", [0.1] * 3) + make_winner_rows("b", errors, at_chance))
    ).itertuples()
    assert (pair.method, pair.baseline, pair.verdict) == ("b", "a", verdict)
    assert np.isnan(pair.ci_low) == (len(errors) < 3)
