"""Assemble the report's tables, and the files that export them."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from adapted_dbn.report.exports import ExportedTable, format_csv, format_latex, format_markdown
from adapted_dbn.results import densities, scoreboard_tables, sweeps
from adapted_dbn.results.advice import Advice, build_advice
from adapted_dbn.results.comparison import compute_differences
from adapted_dbn.results.scoreboard_tables import Scoreboard
from adapted_dbn.results.summary import summarize_winners, tabulate_errors
from adapted_dbn.results.text import TextRows, format_difference, format_metric_name

Scoreboards = dict[str, dict[str, Scoreboard]]
"""Keyed by dataset, then by grid."""
TablesByData = dict[str, dict[str, TextRows]]
"""Keyed by dataset, then by grid."""


class ReportTables(NamedTuple):
    summary: pd.DataFrame
    differences: pd.DataFrame
    winner_settings: pd.DataFrame
    scoreboards: Scoreboards
    advice: dict[tuple[str, str], Advice]  # Keyed by dataset and grid.
    pivots: dict[str, TextRows]  # Keyed by grid.
    likelihoods: TablesByData
    chosen_settings: TablesByData


def build_report_tables(
    winners: pd.DataFrame, trials: pd.DataFrame, baseline: str | None
) -> ReportTables:
    is_density = densities.is_density_model(winners)
    classifiers = winners[~is_density]
    scoreboards = _build_scoreboards(classifiers)
    return ReportTables(
        summary=summarize_winners(winners),
        differences=compute_differences(classifiers, baseline),
        winner_settings=sweeps.build_winner_settings(winners, trials),
        scoreboards=scoreboards,
        advice={
            (data, grid): advice
            for (data, grid), rows in classifiers.groupby(["data", "grid"])
            if grid in scoreboards[data] and (advice := build_advice(rows))
        },
        pivots=_tabulate_errors_by_grid(classifiers, scoreboards),
        likelihoods=_tabulate_likelihoods(winners[is_density]),
        chosen_settings=_tabulate_chosen_settings(winners, trials),
    )


def _build_scoreboards(winners: pd.DataFrame) -> Scoreboards:
    scoreboards: Scoreboards = {data: {} for data in winners.data}
    for (data, grid), rows in winners.groupby(["data", "grid"], sort=False):
        if grid_scores := scoreboard_tables.build_scoreboard(rows):
            scoreboards[data][grid] = grid_scores
    return scoreboards


def _tabulate_errors_by_grid(
    winners: pd.DataFrame, scoreboards: Scoreboards
) -> dict[str, TextRows]:
    """Tabulate each grid's test errors, unless a single scoreboard already shows them."""
    return {
        grid: tabulate_errors(rows)
        for grid, rows in winners.dropna(subset="test_error").groupby("grid")
        if rows.data.nunique() > 1 or grid not in scoreboards[rows.data.iloc[0]]
    }


def _tabulate_likelihoods(winners: pd.DataFrame) -> TablesByData:
    tables: TablesByData = {}
    for (data, grid), rows in winners.groupby(["data", "grid"]):
        tables.setdefault(data, {})[grid] = densities.tabulate_likelihoods(rows)
    return tables


def _tabulate_chosen_settings(winners: pd.DataFrame, trials: pd.DataFrame) -> TablesByData:
    tables: TablesByData = {}
    for (data, grid), rows in winners.groupby(["data", "grid"], sort=False):
        if cells := sweeps.tabulate_winner_settings(rows, trials):
            tables.setdefault(data, {})[grid] = cells
    return tables


def format_table_files(tables: ReportTables) -> dict[str, str]:
    """Return the text of each exported file, by name."""
    exported = [
        *_export_scores(tables),
        *_export_differences(tables.differences),
        *_export_settings(tables.chosen_settings),
    ]
    return {
        "table.csv": format_csv(_join_differences(tables.summary, tables.differences)),
        "differences.csv": format_csv(tables.differences),
        "winners.csv": format_csv(tables.winner_settings),
        "table.md": format_markdown(exported),
        "table.tex": format_latex(exported),
    }


def _join_differences(summary: pd.DataFrame, differences: pd.DataFrame) -> pd.DataFrame:
    """Add to each contest its difference in error from its first baseline."""
    keys = ["grid", "dataset", "method"]
    first = differences[differences.metric == "error"].drop_duplicates(keys)
    named = summary.rename(columns={"data": "dataset", "row": "method"})
    return named.merge(first.drop(columns=["metric", "seeds"]), "left", keys)


def _export_scores(tables: ReportTables) -> Iterator[ExportedTable]:
    for data, scoreboards in tables.scoreboards.items():
        for grid, scoreboard in scoreboards.items():
            yield ExportedTable(
                f"scores {data} {grid}",
                f"Test scores on {data}, grid {grid}",
                scoreboard_tables.tabulate_scores(scoreboard),
                [*(min for _ in scoreboard.measures), max],  # The last column is the ROC area.
            )
    for grid, cells in tables.pivots.items():
        caption = f"Test error in %, grid {grid}"
        yield ExportedTable(f"error {grid}", caption, cells, [min for _ in cells[0][1:]])
    for data, cells_by_grid in tables.likelihoods.items():
        for grid, cells in cells_by_grid.items():
            caption = f"Negative log-likelihood on {data} in nats, grid {grid}"
            yield ExportedTable(f"nll {data} {grid}", caption, cells, [min, min])


def _export_differences(differences: pd.DataFrame) -> Iterator[ExportedTable]:
    with_interval = differences.dropna(subset="ci_low")
    for (grid, metric), rows in with_interval.groupby(["grid", "metric"], sort=False):
        unit = " in points" if metric.endswith("error") else ""
        caption = (
            f"Paired difference in test {format_metric_name(metric)}{unit}, "
            f"with its 95% confidence interval, grid {grid}"
        )
        yield ExportedTable(f"differences {metric} {grid}", caption, _tabulate_intervals(rows))


def _tabulate_intervals(differences: pd.DataFrame) -> TextRows:
    """Tabulate one grid's `differences`, with pairs as rows and datasets as columns."""
    cells: dict[tuple[str, str], dict[str, str]] = {}
    for row in differences.itertuples():
        grid_suffix = "" if row.baseline_grid == row.grid else f" ({row.baseline_grid})"
        values = row.difference, row.ci_low, row.ci_high
        mean, low, high = (format_difference(row.metric, value) for value in values)
        pair = row.method, row.baseline + grid_suffix
        cells.setdefault(pair, {})[row.dataset] = f"{mean} [{low}, {high}]"
    datasets = list(differences.dataset.unique())
    rows = (
        [*pair, *(by_dataset.get(dataset, "") for dataset in datasets)]
        for pair, by_dataset in cells.items()
    )
    return [["method", "baseline", *datasets], *rows]


def _export_settings(chosen_settings: TablesByData) -> Iterator[ExportedTable]:
    for data, cells_by_grid in chosen_settings.items():
        for grid, cells in cells_by_grid.items():
            caption = f"The winners' settings on {data}, grid {grid}"
            yield ExportedTable(f"settings {data} {grid}", caption, cells)
