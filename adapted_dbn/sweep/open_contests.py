"""Contests that receive their trials over time, and are tested once by `evaluate_contest`.

Each batch of trials is a selection that is not final and promotes all its candidates. The model of
each seed's best trial so far is kept, so that the evaluation needs none of the user's functions.
"""

import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pandas as pd

from adapted_dbn.data import Dataset, load_dataset
from adapted_dbn.data.records import drop_labels
from adapted_dbn.engine.cache_keys import compute_digest
from adapted_dbn.engine.stages import Trial
from adapted_dbn.errors import InputError
from adapted_dbn.inference.prediction import attach_hidden_units
from adapted_dbn.models.hidden_units import HIDDEN_UNITS, HiddenUnits
from adapted_dbn.results.schema import CURVES, EXTERNAL_SEARCH
from adapted_dbn.results.store import Row, append_rows, read_table
from adapted_dbn.results.tables import build_winner_rows, load_tables
from adapted_dbn.serialization.model_file import SavedModel, read_model, write_model
from adapted_dbn.sweep.edits import require_unedited_plugins
from adapted_dbn.sweep.evaluation import Evaluator
from adapted_dbn.sweep.finalization import FittedModel
from adapted_dbn.sweep.grid import Contest, Grid
from adapted_dbn.sweep.rows import make_selection_row
from adapted_dbn.sweep.run import GridRun, plan_grid
from adapted_dbn.sweep.search import Rung
from adapted_dbn.sweep.stores import Scores
from adapted_dbn.training.methods import METHODS, Method

# Validation scores are comparable only between trials that agree on these columns.
_RANKING_COLUMNS = ("metric", "class_weight", "labels")


def require_compatible_trials(run: GridRun, contest: Contest) -> None:
    """Raise `InputError` unless the stored trials of `contest` are comparable with its new ones."""
    rung = run.plan.rungs[0]
    selections = _read_selections(run.store_path, run.plan.table.fingerprint, rung.contest.name)
    if selections.empty:
        return
    stored_trials = _read_trials(run.store_path, _list_candidates(selections))
    stored = stored_trials.iloc[0]
    trial = rung.trials[0]
    values = {name: getattr(trial.settings, name) for name in _RANKING_COLUMNS}
    values = {"method": trial.method.name} | (values if trial.method.classifies else {})
    for name, value in values.items():
        if stored[name] != value:
            raise InputError(
                f"{rung.contest.name!r} holds trials with {name}={stored[name]}, but these have "
                f"{name}={value}; use another contest name",
                parameter="contest",
            )
    require_unedited_plugins(run.plan, contest, stored_trials)


def add_to_contest(
    run: GridRun, rung: Rung, scores: Scores, build_model: Callable[[Trial], SavedModel | None]
) -> None:
    """Add the stored trials of `rung` to its contest, and keep the model of a new best trial."""
    fingerprint = run.plan.table.fingerprint
    selections = _read_selections(run.store_path, fingerprint, rung.contest.name)
    members = _list_candidates(selections[selections.seed == rung.seed])
    trials = {trial.id: trial for trial in rung.trials}
    for key in _select_best([*members, *trials], scores):
        path = _get_model_path(run.store_path, key)
        if key in trials and not path.exists() and (model := build_model(trials[key])):
            write_model(path, model)
    if added := sorted(trials.keys() - set(members), key=list(trials).index):
        contest_id = _make_contest_id(selections, fingerprint, rung.contest.name)
        row = make_selection_row(run.plan, rung, added) | {
            "selection": compute_digest(contest_id, rung.seed, added),
            "contest_id": contest_id,
            "search": EXTERNAL_SEARCH,
            "final": False,
            "candidates": added,
        }
        append_rows(run.store_path, "selections", [row])


def evaluate_contest(
    store: str | os.PathLike[str],
    dataset: Dataset | str | os.PathLike[str],
    contest: str,
    *,
    hidden_units: HiddenUnits | None = None,
) -> pd.DataFrame:
    """Select each seed's best trial of a contest by validation score, and test it.

    The contest then appears in `load_winners` and in the report, under the grid "custom". If more
    trials are added, another call makes a second version of it, and the first one stays.

    Parameters
    ----------
    store : str or path
        The results directory.
    dataset : Dataset, str or path
        The data that `run_trials` or `record_trials` received.
    contest : str
        The contest name that they received.
    hidden_units : HiddenUnits, optional
        The winners' hidden units, if they are custom.

    Returns
    -------
    pandas.DataFrame
        The contest's rows of `load_winners`, one for each seed.

    Raises
    ------
    InputError
        If the store has no such contest on this data, or a winner's model is missing.
    """
    store_path = Path(store).expanduser()
    loaded = dataset if isinstance(dataset, Dataset) else load_dataset(dataset)
    loaded, selections = _find_contest(store_path, loaded, contest)
    run = _plan_evaluation(loaded, store_path, selections)
    scores, _ = run.plan.store.read_state(run.plan.table.fingerprint)
    rows = _make_final_rows(selections, scores)
    evaluator = Evaluator(run.plan, run.dataset, store_path)
    for row, rung in zip(rows, run.plan.rungs, strict=True):
        for key in row["winners"]:
            winner = dataclasses.replace(rung.trials[0], stored_id=key)
            if evaluator.needs_model(winner, restores_models=True):
                model = _read_candidate_model(store_path, key, hidden_units)
                evaluator.evaluate_model(FittedModel(winner, model))
    stored_keys = set(selections.selection)
    append_rows(store_path, "selections", (r for r in rows if r["selection"] not in stored_keys))
    keys = [row["selection"] for row in rows]
    return build_winner_rows(load_tables(store_path).filter_by_selections(keys))


def _find_contest(store_path: Path, dataset: Dataset, name: str) -> tuple[Dataset, pd.DataFrame]:
    """Return `dataset`, without labels for a density contest, and the contest's selections."""
    selections = load_tables(store_path).selections
    stored = selections[selections.search == EXTERNAL_SEARCH]
    named = stored[stored.contest == name]
    if named.empty:
        raise InputError(
            f"must be one that run_trials or record_trials stored in {store_path}, which has "
            f"{stored.contest.unique().tolist()}; got {name!r}",
            parameter="contest",
        )
    is_density = named.rule.str.contains("nll").any()
    if is_density and dataset.fingerprint not in set(named.fingerprint):
        dataset = drop_labels(dataset)
    if dataset.fingerprint not in set(named.fingerprint):
        raise InputError(
            f"differs from the data of contest {name!r}; pass the Dataset that it was trained on",
            parameter="dataset",
        )
    return dataset, named[named.fingerprint == dataset.fingerprint]


def _plan_evaluation(dataset: Dataset, store_path: Path, selections: pd.DataFrame) -> GridRun:
    """Plan a placeholder trial for each seed, with the stored settings that a test depends on."""
    stored = _read_trials(store_path, selections.candidates.iloc[0][:1]).iloc[0].to_dict()
    classifies = bool(dataset.classes)
    method = METHODS.get(stored["method"]) or Method(stored["method"], classifies=classifies)
    axes = {name: stored[name] for name in ("hidden", "upper", *_RANKING_COLUMNS * classifies)}
    contest = Contest(selections.contest.iloc[0], method, **axes if classifies else {})
    return plan_grid(
        dataset, Grid(contests=[contest], seeds=sorted(set(selections.seed))), store_path
    )


def _make_final_rows(selections: pd.DataFrame, scores: Scores) -> list[Row]:
    """Return the final selection of each seed, in ascending order of the seeds."""
    first = selections.iloc[0].drop("created").to_dict()
    finals = selections[selections.final]
    batches = selections[~selections.final]
    contest_id = _make_contest_id(selections, first["fingerprint"], first["contest"])
    if len(finals):
        latest = finals[finals.contest_id == finals.contest_id.iloc[-1]]
        if set(_list_candidates(latest)) == set(_list_candidates(batches)):
            contest_id = latest.contest_id.iloc[0]
    axes: dict[str, list[object]] = {}
    for batch_axes in map(json.loads, batches["axes"]):
        for name, values in batch_axes.items():
            axes[name] = list(dict.fromkeys([*axes.get(name, ()), *values]))
    rows = []
    for seed, seed_batches in batches.groupby("seed"):
        candidates = _list_candidates(seed_batches)
        row = {
            "selection": compute_digest(contest_id, int(seed)),
            "contest_id": contest_id,
            "axes": json.dumps(axes),
            "seed": seed,
            "rung": 1,
            "final": True,
            "candidates": candidates,
            "winners": _select_best(candidates, scores),
        }
        rows.append(first | row)
    return rows


def _read_selections(store_path: Path, fingerprint: str, name: str) -> pd.DataFrame:
    rows = read_table(store_path, "selections")
    return rows[
        (rows.search == EXTERNAL_SEARCH)
        & (rows.fingerprint == fingerprint)
        & (rows.contest == name)
    ]


def _read_trials(store_path: Path, keys: Sequence[str]) -> pd.DataFrame:
    trials = read_table(store_path, "trials", without=CURVES)
    return trials[trials.trial.isin(keys)]


def _make_contest_id(selections: pd.DataFrame, fingerprint: str, name: str) -> str:
    """Return the key of the contest's next version. Each evaluation ends a version."""
    return compute_digest(
        fingerprint, EXTERNAL_SEARCH, name, selections.contest_id[selections.final].nunique()
    )


def _list_candidates(selections: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys(key for keys in selections.candidates for key in keys))


def _select_best(keys: Iterable[str], scores: Scores) -> Sequence[str]:
    """Return the best finite trial as a list of at most one key. Ties go to the earliest."""
    finite = {key: score for key in keys if (score := scores.get(key))}
    return sorted(finite, key=finite.__getitem__)[:1]


def _get_model_path(store_path: Path, key: str) -> Path:
    return store_path / "candidates" / f"{key}.npz"


def _read_candidate_model(store_path: Path, key: str, units: HiddenUnits | None) -> SavedModel:
    path = _get_model_path(store_path, key)
    if not path.exists():
        raise InputError(
            f"the model of the best trial {key} is missing from {path.parent}; "
            "pass its settings to run_trials or record_trials again"
        )
    model = read_model(path)
    label = model.settings["hidden_units"]
    if units is None and label not in HIDDEN_UNITS:
        raise InputError(
            f"is required: the best trial has the custom hidden units {label}, whose code is not "
            "saved. Pass their HiddenUnits as evaluate_contest(..., hidden_units=)",
            parameter="hidden_units",
        )
    return attach_hidden_units(model, units)
