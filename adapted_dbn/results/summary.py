"""Aggregate winners over seeds."""

import json

import numpy as np
import pandas as pd

from adapted_dbn.results.densities import is_density_model
from adapted_dbn.results.paper import has_mismatched_code
from adapted_dbn.results.schema import EXTERNAL_SEARCH
from adapted_dbn.results.tables import Tables, build_winner_rows
from adapted_dbn.results.text import TextRows, describe_axes, format_mean_and_std


def build_named_winners(tables: Tables) -> pd.DataFrame:
    """Return the winners with their display names, and `first_rung_trials`, a list of keys."""
    return add_display_names(_add_first_rung_trials(build_winner_rows(tables), tables))


def _add_first_rung_trials(winners: pd.DataFrame, tables: Tables) -> pd.DataFrame:
    keys = ["contest_id", "seed"]
    # An external contest has one rung: its final selection, which lists the trials of all batches.
    is_batch = (tables.selections.search == EXTERNAL_SEARCH) & ~tables.selections.final
    rungs = tables.selections[~is_batch]
    first_rungs = rungs.sort_values("rung", kind="stable").drop_duplicates(keys)
    first_rungs = first_rungs.rename(columns={"candidates": "first_rung_trials"})
    winners = winners.merge(first_rungs[[*keys, "first_rung_trials"]], "left", keys)
    # Read these from a rung-0 trial: a contest whose trials all diverged has no winner.
    first_trial = tables.trials.set_index("trial").reindex(winners.first_rung_trials.str[0])
    columns = {name: first_trial[name].array for name in ("method", "code", "plugins")}
    return winners.assign(**columns)


def add_display_names(winners: pd.DataFrame) -> pd.DataFrame:
    """Add the columns `data` and `row`: names that differ where results must not be averaged."""
    data = winners.dataset + winners.source.map(lambda source: f" ({source})" if source else "")
    # Density models get a separate table if the dataset also has classifiers.
    has_both_tasks = is_density_model(winners).groupby(data).transform("nunique") > 1
    data += np.where(is_density_model(winners) & has_both_tasks, ", without labels", "")
    winners = winners.assign(data=_disambiguate_names(winners, data, [], "fingerprint"))
    row = (
        winners.contest
        + _format_plugin_suffix(winners)
        + np.where(winners.search == "halving", ", halving", "")
    )
    return winners.assign(row=_disambiguate_names(winners, row, ["data", "grid"], "contest_id"))


def _format_plugin_suffix(winners: pd.DataFrame) -> pd.Series:
    """Return a suffix that names the plug-ins that the contest's name does not determine.

    That is so for a contest that ran with several versions of a plug-in, and for a method that has
    the name of one of the paper's but not its code.
    """
    labels = _tabulate_plugin_labels(winners)
    shown = pd.DataFrame({role: _select_varying_labels(winners, labels[role]) for role in labels})
    code_version = _remove_hashes(labels.code).fillna("no code")
    shown["code"] = shown.code.fillna(code_version.where(has_mismatched_code(winners)))
    texts = (", ".join(dict.fromkeys(filter(pd.notna, row))) for row in shown.to_numpy(object))
    return pd.Series([text and f" ({text})" for text in texts], winners.index, str)


def _tabulate_plugin_labels(winners: pd.DataFrame) -> pd.DataFrame:
    """Return `name@version#hash` of each contest's plug-ins, with a column for each role."""
    plugins = winners.plugins.dropna()
    labels = pd.DataFrame(list(map(json.loads, plugins)), plugins.index).reindex(winners.index)
    # Hidden units are an axis, so the winners of one contest may differ in them.
    unit_axes = (json.loads(axes).get("hidden_units", ()) for axes in winners["axes"])
    units = [", ".join(label for label in axis if "@" in label) or None for axis in unit_axes]
    return labels.assign(code=winners.code, hidden_units=units).astype("string")


def _select_varying_labels(winners: pd.DataFrame, labels: pd.Series) -> pd.Series:
    """Return the `labels` that differ between runs of a contest, with the hash only if needed."""
    version = _remove_hashes(labels)
    has_several_versions = version.groupby(winners.contest).transform("nunique") > 1
    # The hash also depends on shapes, so it indicates an edit only for equal axes.
    axes = _remove_hashes(winners["axes"])
    same_axes = labels.groupby([winners.data, winners.contest, axes, version.fillna("")])
    is_edited = same_axes.transform("nunique") > 1
    return labels.where(is_edited, version.where(has_several_versions))


def _remove_hashes(texts: pd.Series) -> pd.Series:
    return texts.astype("string").str.replace(r"(@\d+)#\w+", r"\1", regex=True)


def _disambiguate_names(
    frame: pd.DataFrame, name: pd.Series, group_columns: list[str], id_column: str
) -> pd.Series:
    oldest_first = frame.assign(name=name).sort_values("created", kind="stable")
    number = oldest_first.groupby([*group_columns, "name"])[id_column].transform(
        lambda s: s.factorize()[0]
    )
    return name + number.map(lambda n: f" #{n + 1}" if n else "")


def summarize_winners(winners: pd.DataFrame) -> pd.DataFrame:
    """Return one row per contest. Errors are fractions; `test_sd` is the sample std over seeds."""
    nll_columns = ("valid_nll", "test_nll", "test_nll_forward", "test_nll_reverse")
    return winners.groupby(["grid", "data", "row"], sort=False, as_index=False).agg(
        seeds=("test_rows", "count"),
        valid_error=("valid_error", "mean"),
        test_error=("test_error", "mean"),
        test_sd=("test_error", "std"),
        test_log_loss=("test_log_loss", "mean"),
        seeds_at_chance=("at_chance", count_seeds_at_chance),
        paper_error=("paper_error", "first"),
        refit=("refit", "first"),
        code=("code", "first"),
        searched=("axes", lambda axes: describe_axes(json.loads(axes.iloc[0]))),
        **{name: (name, "mean") for name in nll_columns if winners[name].notna().any()},
    )


def count_seeds_at_chance(at_chance: pd.Series, measure: str = "error") -> int:
    """Count the seeds at chance on `measure`, skipping rows that predate the column."""
    return sum(measure in measures for measures in at_chance.dropna())


def tabulate_errors(winners: pd.DataFrame) -> TextRows:
    """Tabulate one grid's test errors in %, with methods as rows and datasets as columns."""
    tested = winners.dropna(subset="test_error")
    cells = {
        key: _format_error_cell(seed_rows) for key, seed_rows in tested.groupby(["row", "data"])
    }
    datasets = list(tested.data.unique())
    rows = (
        [row, *(cells.get((row, data), "") for data in datasets)] for row in tested.row.unique()
    )
    return [["method", *datasets], *rows]


def _format_error_cell(seed_rows: pd.DataFrame) -> str:
    text = format_mean_and_std(
        "error", seed_rows.test_error.tolist(), count_seeds_at_chance(seed_rows.at_chance)
    )
    paper_error = seed_rows.paper_error.iloc[0]
    return text if pd.isna(paper_error) else f"{text} (paper {100 * paper_error:.2f})"
