"""Paired differences between methods, with confidence intervals and verdicts."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from adapted_dbn.errors import InputError
from adapted_dbn.results.intervals import MIN_SEEDS, compute_paired_interval
from adapted_dbn.results.paper import TITLES
from adapted_dbn.results.summary import build_named_winners, count_seeds_at_chance
from adapted_dbn.results.tables import load_finished_tables

_MAX_METHODS_FOR_ALL_PAIRS = 6

_Pair = tuple[pd.DataFrame, pd.DataFrame]
"""The winners of a contest and of its baseline, each indexed by seed."""


class _Difference(NamedTuple):
    grid: str
    dataset: str
    metric: str
    method: str
    baseline: str
    baseline_grid: str
    seeds: int
    difference: float
    ci_low: float
    ci_high: float
    verdict: str


def compare_methods(store: str | os.PathLike[str], baseline: str) -> pd.DataFrame:
    """Compare the test scores of each contest in a results store with those of a baseline.

    Scores are paired by seed and by test row. A contest is compared with the baseline in its own
    grid, or if that grid has none, with the baseline in each other grid on the same data.

    Parameters
    ----------
    store : str or path-like
        Directory of the store.
    baseline : str
        The name of a contest as the report shows it, such as "DBN-1", or of a method, such as
        "dbn1". If there is a "DBN-1 #2", the first one is "DBN-1 #1".

    Returns
    -------
    differences : DataFrame of shape (n_comparisons, 11)
        `grid`, `dataset`, `metric`, `method`, `baseline` and `baseline_grid` identify a row.
        `difference` is the method's score minus the baseline's, averaged over their common
        `seeds`, so a negative value favours the method. Errors are fractions. `ci_low` and
        `ci_high` bound its 95% confidence interval, and are NaN with fewer than three seeds.
        `verdict` is "better", "worse", "within noise", "at chance" or "needs 3 seeds".

    Raises
    ------
    InputError
        If `store` has no tested classifier named `baseline`, several in one grid, or no contest
        to compare with it.
    """
    return compute_differences(build_named_winners(load_finished_tables(store)), baseline)


def compute_differences(winners: pd.DataFrame, baseline: str | None = None) -> pd.DataFrame:
    """Return the rows of `compare_methods` for the named `winners`.

    Without a `baseline`, compare the contests within each grid.
    """
    tested = winners.dropna(subset="test_error")
    pairs = _pair_within_grids(tested) if baseline is None else _pair_with(tested, baseline)
    differences = [difference for pair in pairs for difference in _compare_pair(*pair)]
    if baseline is not None and not differences:
        raise InputError(
            f"{baseline!r} shares no dataset and seed with another tested contest; "
            "run both on the same data with the same seeds",
            parameter="baseline",
        )
    return pd.DataFrame(differences, columns=list(_Difference._fields))


def _split_contests(winners: pd.DataFrame) -> list[pd.DataFrame]:
    return [rows.set_index("seed") for _, rows in winners.groupby(["grid", "row"], sort=False)]


def _pair_within_grids(tested: pd.DataFrame) -> Iterator[_Pair]:
    """Pair each contest with every earlier one of its grid, or in a large grid with the first."""
    for _, grid_rows in tested.groupby(["grid", "data"], sort=False):
        contests = _split_contests(grid_rows)
        pairs = [(later, earlier) for earlier, later in itertools.combinations(contests, 2)]
        is_large = len(contests) > _MAX_METHODS_FOR_ALL_PAIRS
        yield from pairs[: len(contests) - 1] if is_large else pairs


def _pair_with(tested: pd.DataFrame, baseline: str) -> Iterator[_Pair]:
    if not _match_baseline(tested, baseline).any():
        names = ", ".join(map(repr, tested.row.unique())) or "none"
        raise InputError(
            f"must name a classifier with a test error (available: {names}); got {baseline!r}",
            parameter="baseline",
        )
    for _, data_rows in tested.groupby("data", sort=False):
        is_baseline = _match_baseline(data_rows, baseline)
        baselines = data_rows[is_baseline]
        _require_unique_baseline(baselines, baseline)
        for grid, grid_rows in data_rows[~is_baseline].groupby("grid", sort=False):
            same_grid = baselines[baselines.grid == grid]
            references = baselines if same_grid.empty else same_grid
            yield from itertools.product(_split_contests(grid_rows), _split_contests(references))


def _require_unique_baseline(baselines: pd.DataFrame, baseline: str) -> None:
    for grid, rows in baselines.groupby("grid", sort=False).row:
        names = list(rows.unique())
        if len(names) > 1:
            choices = [f"{name} #1" if f"{name} #2" in names else name for name in names]
            raise InputError(
                f"{baseline!r} matches several contests of grid {grid!r}; "
                f"pass one of {', '.join(map(repr, choices))}",
                parameter="baseline",
            )


def _match_baseline(winners: pd.DataFrame, baseline: str) -> pd.Series:
    """Return which `winners` are named `baseline`, by the most specific name that matches."""
    title = TITLES.get(baseline, baseline)
    unnumbered = winners.row.str.replace(r" #\d+$", "", regex=True)
    matches = [
        (winners.row == baseline) | (unnumbered == baseline) | (winners.row + " #1" == baseline),
        winners.contest == baseline,
        unnumbered == title,
        winners.contest == title,
        winners.method == baseline,
    ]
    return next((match for match in matches if match.any()), matches[0])


def _compare_pair(contest: pd.DataFrame, baseline: pd.DataFrame) -> Iterator[_Difference]:
    seeds = contest.index.intersection(baseline.index)
    if seeds.empty:
        return
    contest = contest.loc[seeds]
    baseline = baseline.loc[seeds]
    for metric in _list_metrics([*contest.test_details, *baseline.test_details]):
        difference, half_width = compute_paired_interval(
            _decode_costs(metric, contest), _decode_costs(metric, baseline)
        )
        if len(seeds) < MIN_SEEDS:
            half_width = np.nan
        better_rows = contest if difference < 0 else baseline
        is_at_chance = count_seeds_at_chance(better_rows.at_chance, metric) > 0
        yield _Difference(
            grid=contest.grid.iloc[0],
            dataset=contest.data.iloc[0],
            metric=metric,
            method=contest.row.iloc[0],
            baseline=baseline.row.iloc[0],
            baseline_grid=baseline.grid.iloc[0],
            seeds=len(seeds),
            difference=difference,
            ci_low=difference - half_width,
            ci_high=difference + half_width,
            verdict=_choose_verdict(difference, half_width, is_at_chance),
        )


def _list_metrics(test_details: Iterable[str | None]) -> list[str]:
    """Return "error", plus the selection metric if all winners use the same other one."""
    metrics = {
        json.loads(details)["chosen_by"] if isinstance(details, str) else "error"
        for details in test_details
    }
    return ["error", *(metrics - {"error"})] if len(metrics) == 1 else ["error"]


def _choose_verdict(difference: float, half_width: float, is_at_chance: bool) -> str:
    if np.isnan(half_width):
        return f"needs {MIN_SEEDS} seeds"
    if is_at_chance:
        return "at chance"
    if abs(difference) <= half_width:
        return "within noise"
    return "better" if difference < 0 else "worse"


def _decode_costs(metric: str, rows: pd.DataFrame) -> np.ndarray:
    if metric != "error":
        return np.array(
            [json.loads(details)["winner"]["costs"][metric] for details in rows.test_details]
        )
    packed = np.stack([np.frombuffer(bits, np.uint8) for bits in rows.mistakes])
    return np.unpackbits(packed, axis=1, count=int(rows.test_rows.iloc[0]))
