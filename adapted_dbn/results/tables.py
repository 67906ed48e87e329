"""The store's tables, joined into one row per trial or per winner."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from adapted_dbn.errors import InputError
from adapted_dbn.results.paper import list_paper_errors
from adapted_dbn.results.schema import CURVES, EXTERNAL_SEARCH, make_nll_columns
from adapted_dbn.results.store import read_table
from adapted_dbn.settings import HYPERPARAMETERS, list_hyperparameters

_TEST_SCORES = ("test_error", "test_log_loss", "test_score", *make_nll_columns("test"))


class Tables(NamedTuple):
    trials: pd.DataFrame
    selections: pd.DataFrame
    evaluations: pd.DataFrame

    def filter_by_selections(self, selections: Collection[str]) -> "Tables":
        """Return the tables restricted to `selections`, to separate the grids of one store."""
        selected = self.selections[self.selections.selection.isin(selections)]
        trials = self.trials[self.trials.trial.isin(selected.candidates.explode())]
        return Tables(trials, selected, self.evaluations)


def load_results(
    store: str | os.PathLike[str], curves: bool = False, *, by_contest: bool = False
) -> pd.DataFrame:
    """Load one row per trial from a results store.

    Parameters
    ----------
    store : str or path-like
        Directory of the store.
    curves : bool, default=False
        Whether to include the learning curves, such as `valid_error_curve`.
    by_contest : bool, default=False
        Whether to repeat a trial that several contests share, once for each. Its `status` and
        test scores are then those in that contest, and trials without a contest are omitted.

    Returns
    -------
    trials : DataFrame of shape (n_trials, n_columns)
        Hyperparameters, validation scores and `status` ("done", "pruned" or "diverged").
        The test scores and `model`, the model file's path, are set for winners only.
        `grid` and `contest` name the trial's first contest, and are missing until one ranks it.

    Raises
    ------
    InputError
        If `store` is not a results store, or has an unreadable file.
    """
    tables = load_tables(store, curves)
    return build_contest_rows(tables) if by_contest else build_trial_rows(tables)


def load_winners(store: str | os.PathLike[str], curves: bool = False) -> pd.DataFrame:
    """Load one row per finished contest and seed from a results store.

    Parameters
    ----------
    store : str or path-like
        Directory of the store.
    curves : bool, default=False
        Whether to include the learning curves, such as `valid_error_curve`.

    Returns
    -------
    winners : DataFrame of shape (n_winners, n_columns)
        The searched `axes`, the winning trial's columns, its test scores and `model`.
        `paper_error` is the error in the paper's Table 1, or NaN unless the run is comparable.

    Raises
    ------
    InputError
        If `store` is not a results store, or has an unreadable file.
    """
    return build_winner_rows(load_tables(store, curves))


def load_tables(store: str | os.PathLike[str], curves: bool = False) -> Tables:
    directory = Path(store).expanduser()
    if not (directory / "trials").is_dir():
        raise InputError(f"{store} is not a results store: it has no trials directory")
    # Read in reverse order of writing, so that every referenced row is present.
    evaluations = read_table(directory, "evaluations")
    selections = read_table(directory, "selections")
    trials = read_table(directory, "trials", without=() if curves else CURVES)
    paths = [directory / name for name in evaluations.model]
    evaluations["model"] = pd.Series([str(p) if p.exists() else None for p in paths], dtype=object)
    return Tables(_fill_missing_hyperparameters(trials), selections, evaluations)


def load_finished_tables(store: str | os.PathLike[str], curves: bool = False) -> Tables:
    """Return `load_tables`, or raise `InputError` if no contest has finished."""
    tables = load_tables(store, curves)
    if not tables.selections.final.any():
        hint = format_evaluation_hint(tables) or "; run `grid` to completion first"
        raise InputError(f"store {store} has no finished contest{hint}")
    return tables


def format_evaluation_hint(tables: Tables) -> str:
    """Return the end of an error message that names the unevaluated contests, or "" if none."""
    external = tables.selections[tables.selections.search == EXTERNAL_SEARCH]
    is_evaluated = external.contest_id.isin(external.contest_id[external.final])
    names = ", ".join(map(repr, external.contest[~is_evaluated].unique()))
    return names and f"; call evaluate_contest to finish {names}"


def _fill_missing_hyperparameters(trials: pd.DataFrame) -> pd.DataFrame:
    """Fill in the default of each applicable hyperparameter that a row predates."""
    names_by_scopes = {
        scopes: list_hyperparameters(scopes.split()) for scopes in trials.scopes.unique()
    }
    for name, declaration in HYPERPARAMETERS.items():
        affected = [scopes for scopes, names in names_by_scopes.items() if name in names]
        if (missing := trials[name].isna() & trials.scopes.isin(affected)).any():
            trials[name] = trials[name].astype(object).mask(missing, declaration.default)
    return trials.infer_objects()


def _join_evaluations(tables: Tables) -> pd.DataFrame:
    """Return the final selections, each joined with its winner's evaluation."""
    final = tables.selections[tables.selections.final]
    winners = [names[0] if len(names) else "" for names in final.winners]
    final = final.assign(trial=pd.Series(winners, final.index, tables.evaluations.trial.dtype))
    # An average belongs to one selection. Other models are shared by all that a trial wins.
    averaged = tables.evaluations.average_of.fillna("")
    evaluations = tables.evaluations.drop(columns="created").assign(average_of=averaged)
    final["average_of"] = final.selection.where(final.selection.isin(averaged), "")
    joined = final.merge(evaluations, "left", ["trial", "refit", "average_of"])
    return joined.drop(columns="average_of")


def build_trial_rows(tables: Tables) -> pd.DataFrame:
    trials, selections, _ = tables
    promoted = {*selections.winners.explode(), *selections[selections.final].candidates.explode()}
    dropped = set(selections.candidates.explode()) - promoted
    pruned = trials.trial.isin(dropped) & (trials.status == "done")
    tested = _join_evaluations(tables).drop_duplicates("trial", keep="last")
    contests = _find_first_contests(selections).reindex(trials.trial)
    return (
        trials.assign(
            status=trials.status.mask(pruned, "pruned"),
            grid=contests.grid.array,
            contest=contests.contest.array,
        )
        .merge(tested[["trial", *_TEST_SCORES, "refit", "model"]], "left", "trial")
        .drop(columns="scopes")
    )


def _find_first_contests(selections: pd.DataFrame) -> pd.DataFrame:
    """Return the `grid` and `contest` of each candidate, indexed by trial."""
    # Within a grid, use the contests' positions: the order in which they finish varies.
    grid_created = selections.groupby("grid").created.transform("min")
    ordered = selections.assign(grid_created=grid_created).sort_values(
        ["grid_created", "position", "created"]
    )
    candidates = ordered[["grid", "contest", "candidates"]].explode("candidates")
    return candidates.drop_duplicates("candidates").set_index("candidates")


def build_contest_rows(tables: Tables) -> pd.DataFrame:
    """Return one row per contest and trial. A shared trial may win only some of its contests."""
    contests = tables.selections.groupby(["grid", "position", "contest_id"], dropna=False)
    selection_keys = [keys for _, keys in contests.selection] or [[]]
    rows = (build_trial_rows(tables.filter_by_selections(keys)) for keys in selection_keys)
    return pd.concat(rows, ignore_index=True)


def build_winner_rows(tables: Tables) -> pd.DataFrame:
    tested = _join_evaluations(tables).drop(columns=["winners", "final", "rung", "evaluation"])
    trial_columns = [name for name in tables.trials if name not in tested and name != "scopes"]
    rows = tested.merge(tables.trials[["trial", *trial_columns]], "left", "trial")
    rows["paper_error"] = list_paper_errors(rows)
    order = ["dataset", "source", "grid", "position", "contest_id", "seed"]
    return rows.sort_values(order).reset_index(drop=True)
