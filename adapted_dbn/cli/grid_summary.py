"""The summary that `grid` prints after a run: the winners' scores and model paths."""

import json
import socket
import textwrap
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adapted_dbn.cli.terminal import format_table
from adapted_dbn.results import densities
from adapted_dbn.results.advice import get_validation_scores
from adapted_dbn.results.intervals import MIN_SEEDS
from adapted_dbn.results.scoreboard_tables import (
    Scoreboard,
    build_scoreboard,
    tabulate_confusion_matrix,
)
from adapted_dbn.results.summary import count_seeds_at_chance
from adapted_dbn.results.tables import build_winner_rows, load_tables
from adapted_dbn.results.text import escape_control_characters, format_metric_name
from adapted_dbn.sweep.plan import Plan
from adapted_dbn.sweep.run import GridRun

_ALWAYS_SHOWN_AXES = ("hidden", "pretrain_lr", "finetune_lr")
_MAX_CONFUSION_CLASSES = 12
_AT_CHANCE_NOTE = "* At chance: not better than always guessing by more than the test rows' noise."


class _ScoreColumn(NamedTuple):
    title: str
    scores: pd.Series  # Shape (n_winners,).
    measure: str = "error"
    on_test_rows: bool = False

    def format_cell(self, rows: pd.DataFrame) -> str:
        """Format the mean score of the winners in `rows`, with a `*` if any is at chance."""
        score = self.scores[rows.index].mean(skipna=False)
        if self.on_test_rows and pd.isna(score) and rows.test_error.isna().any():
            return "not tested"
        is_at_chance = self.on_test_rows and count_seeds_at_chance(rows.at_chance, self.measure)
        return "* " * bool(is_at_chance) + _format_score(self.measure, score)


def format_grid_summary(run: GridRun, selections: Collection[str]) -> str:
    """Format the scores, notes and model paths of the winners of `selections`."""
    plan = run.plan
    tables = load_tables(run.store_path).filter_by_selections(selections)
    order = {rung.contest_id: rung.position for rung in plan.rungs}
    winners = build_winner_rows(tables)
    winners = winners.sort_values("contest_id", key=lambda ids: ids.map(order), kind="stable")
    chosen_settings = list(map(_format_chosen_settings, winners.itertuples()))
    winners = winners.assign(
        row=winners.contest, chosen=chosen_settings, valid_score=get_validation_scores(winners)
    )
    host_suffix = f", on host 0 ({socket.gethostname()})" if plan.hosts.count > 1 else ""
    board = build_scoreboard(winners) if plan.table.classes else None
    blocks = [
        *(
            _format_score_blocks(winners, board)
            if plan.table.classes
            else _format_likelihood_blocks(winners)
        ),
        "\n".join(_generate_notes(plan, winners, tables.trials)),
        _format_confusion_matrix(winners, board) if board else "",
        _format_model_table(winners, with_settings=bool(board) or not plan.table.classes),
        f"Store: {escape_control_characters(run.store_path)}{host_suffix}",
    ]
    return "\n" + "\n\n".join(filter(None, blocks))


def _format_score_blocks(winners: pd.DataFrame, board: Scoreboard | None) -> list[str]:
    scores = _format_scoreboard(winners, board) if board else _format_error_table(winners)
    return [scores, _AT_CHANCE_NOTE if "  * " in scores else ""]


def _format_likelihood_blocks(winners: pd.DataFrame) -> list[str]:
    cells = densities.tabulate_likelihoods(winners)
    return [
        format_table(cells, 4),
        textwrap.fill(densities.NLL_NOTE, 100),
        densities.UNCERTAIN_LIKELIHOOD_NOTE * densities.has_uncertain_likelihood(cells),
    ]


def _format_error_table(winners: pd.DataFrame) -> str:
    columns = [
        _ScoreColumn("validation", winners.valid_error),
        _ScoreColumn("test", winners.test_error, on_test_rows=True),
    ]
    if winners.paper_error.notna().any():
        columns.append(_ScoreColumn("paper", winners.paper_error))
    rows = (
        [
            name,
            seed,
            group.chosen.iloc[0] * (len(group) == 1),
            *(column.format_cell(group) for column in columns),
        ]
        for name, seed, group in _group_by_seed(winners)
    )
    header = ["method", "seed", "chosen settings", *(column.title for column in columns)]
    return format_table([header, *rows], len(columns))


def _format_scoreboard(winners: pd.DataFrame, board: Scoreboard) -> str:
    chosen_by = board.chosen_by[0]
    columns = [
        _ScoreColumn(f"validation {format_metric_name(chosen_by)}", winners.valid_score, chosen_by),
        *(_build_test_column(winners, measure) for measure in board.measures),
    ]
    rows = [
        [name, seed, *(column.format_cell(group) for column in columns)]
        for name, seed, group in _group_by_seed(winners)
    ]
    for baseline in board.baselines:
        cells = (
            "* " * bool(baseline.count_seeds_at_chance(measure))
            + _format_score(measure, *baseline.compute_mean_score(measure))
            for measure in board.measures
        )
        rows.append([baseline.name, "", "", *cells])
    header = ["method", "seed", *(column.title for column in columns)]
    return format_table([header, *rows], len(columns))


def _build_test_column(winners: pd.DataFrame, measure: str) -> _ScoreColumn:
    def parse_score(details: str) -> float:
        return np.mean(json.loads(details)["winner"]["costs"].get(measure, np.nan))

    scores = winners.test_details.map(parse_score, na_action="ignore").astype(float)
    return _ScoreColumn(f"test {format_metric_name(measure)}", scores, measure, on_test_rows=True)


def _group_by_seed(winners: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield (contest, seed label, winners) for each seed, then for the mean of several seeds."""
    for _, contest_winners in winners.groupby("contest_id", sort=False):
        name = contest_winners.contest.iloc[0]
        yield from ((name, str(seed), group) for seed, group in contest_winners.groupby("seed"))
        if len(contest_winners) > 1:
            yield name, "mean", contest_winners


def _format_score(measure: str, score: float = np.nan) -> str:
    return "-" if pd.isna(score) else format(score, ".2%" if measure.endswith("error") else ".3f")


def _format_chosen_settings(row: Any) -> str:
    if not row.trial:
        return "every trial diverged"
    axes = json.loads(row.axes)
    shown_names = (
        name for name, axis in axes.items() if name in _ALWAYS_SHOWN_AXES or len(axis) > 1
    )
    chosen = " ".join(
        f"{name}={_restore_value(getattr(row, name), axes[name])}" for name in shown_names
    )
    return chosen + (f", kept at epoch {row.kept_epoch:.0f}" if row.metric == "nll" else "")


def _restore_value(value: Any, axis: list[Any]) -> Any:
    """Return the item of `axis` that equals `value`, which pandas may have made a float."""
    return next((item for item in axis if item == value), "none" if pd.isna(value) else value)


def _generate_notes(plan: Plan, winners: pd.DataFrame, trials: pd.DataFrame) -> Iterator[str]:
    if diverged_count := (trials.status == "diverged").sum():
        yield f"{diverged_count:,} of {len(trials):,} trials diverged: try lower learning rates."
    if (winners.test_rows.isna() & (winners.trial != "")).any():
        yield "A winner that is not tested diverged or collapsed when it was trained again."
    if plan.protocol.averages:
        yield "Each model averages its best trials, and the settings shown are the best one's."
    if plan.grid.refit and not all(task.averages_folds for task in plan.tasks.values()):
        yield "Test scores are of each winner refitted on the training and validation rows."
    if plan.grid.refit and plan.protocol.recovers:
        yield "If a refit diverges or collapses, the winner's first fold is tested instead."
    if (winners.labels > 0).any():
        yield "With few labels, validation scores are cross-validated on those labels alone."
    if winners.paper_error.notna().any() and plan.table.source == "generated":
        yield "The paper used the 2007 files (--source=original), not these rebuilt rows."
    if winners.contest_id.nunique() > 1 and len(plan.grid.seeds) < MIN_SEEDS:
        yield "Another seed may rank the methods differently. To compare them, use --seeds=0,1,2."


def _format_confusion_matrix(winners: pd.DataFrame, board: Scoreboard) -> str:
    tested = winners.dropna(subset="test_error")
    best = tested.sort_values(["valid_score", "valid_tie_break"]).iloc[0]
    cells = tabulate_confusion_matrix(board.classes, json.loads(best.test_details)["winner"])
    if cells is None or len(board.classes) > _MAX_CONFUSION_CLASSES:
        return ""
    title = f"Test rows by class for {best.contest}, seed {best.seed}, the best on validation:"
    return f"{escape_control_characters(title)}\n{format_table(cells, len(board.classes) + 1)}"


def _format_model_table(winners: pd.DataFrame, with_settings: bool) -> str:
    titles = {"contest": "method", "seed": "seed", "chosen": "chosen settings", "model": "model"}
    names = [name for name in titles if with_settings or name != "chosen"]
    rows = winners[names].fillna("none").to_numpy().tolist()
    return (
        format_table([[titles[name] for name in names], *rows])
        if winners.model.notna().any()
        else ""
    )
