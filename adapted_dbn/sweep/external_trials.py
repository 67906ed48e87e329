"""`run_trials`: batches of trials that the user's own search algorithm requests."""

import dataclasses
import math
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from adapted_dbn.data import Dataset
from adapted_dbn.engine.devices import DeviceLayout
from adapted_dbn.engine.epoch_callbacks import OnEpoch
from adapted_dbn.engine.stages import Trial
from adapted_dbn.results.paper import TITLES
from adapted_dbn.serialization.model_file import SavedModel
from adapted_dbn.sweep.axes import validate_seeds
from adapted_dbn.sweep.finalization import FittedModel, finalize_models
from adapted_dbn.sweep.grid import Contest, Grid
from adapted_dbn.sweep.open_contests import add_to_contest, require_compatible_trials
from adapted_dbn.sweep.plan import Plan
from adapted_dbn.sweep.progress import OnProgress, ProgressTracker
from adapted_dbn.sweep.run import GridRun, load_grid_dataset, plan_grid
from adapted_dbn.sweep.search import Rung
from adapted_dbn.sweep.search_space import list_configurations
from adapted_dbn.sweep.selection import Winner, train_rungs
from adapted_dbn.sweep.stores import Scores
from adapted_dbn.training.methods import Method, get_method


def run_trials(
    dataset: Dataset | str | os.PathLike[str],
    method: str | Method,
    configurations: Iterable[Mapping[str, Any]],
    store: str | os.PathLike[str] | None = None,
    contest: str | None = None,
    *,
    return_tie_break: bool = False,
    on_progress: OnProgress | None = None,
    on_epoch: OnEpoch | None = None,
    layout: DeviceLayout | None = None,
) -> np.ndarray:
    """Train a batch of trials together, and return their validation scores.

    No test row is scored. `evaluate_contest` tests the best of all the batches of a contest.

    Parameters
    ----------
    dataset : Dataset, str or path
        The data, or a benchmark name or file path for `load_dataset`.
    method : str or Method
        The method to train.
    configurations : iterable of dict
        The hyperparameters of each trial, which may include `seed`. Others take the defaults of
        `Settings`.
    store : str or path, optional
        The results directory. Stored trials are not trained again. If None, nothing is saved.
    contest : str, optional
        The contest that the trials join. The default is the method's title.
    return_tie_break : bool, default=False
        Whether to add a second column: the validation score that ranks trials of equal `metric`.
    on_progress, on_epoch, layout : optional
        As for `run_grid`.

    Returns
    -------
    ndarray of shape (n_configurations,), or (n_configurations, 2) with `return_tie_break`
        Each trial's validation `metric`, for which lower is better, or NaN if it diverged.

    Examples
    --------
    >>> run_trials("rectangles", "prop1", [{"p": 0.3}, {"p": 0.7}], "results")  # doctest: +SKIP
    """
    if store is None:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            options: dict[str, Any] = {
                "return_tie_break": return_tie_break,
                "on_progress": on_progress,
                "on_epoch": on_epoch,
                "layout": layout,
            }
            return run_trials(dataset, method, configurations, directory, contest, **options)
    run, trials = plan_trials(store, dataset, method, configurations, contest, layout)
    plan = run.plan
    rungs = make_seed_rungs(plan, trials)
    tracker = ProgressTracker(plan.shape, on_progress, on_epoch)

    def build_model(rung: Rung, trial: Trial) -> SavedModel | None:
        fitted: list[FittedModel] = []
        finalize_models(plan, [Winner(rung, trial)], tracker, fitted.append)
        return fitted[0].model if fitted else None

    try:
        scores, _ = plan.hosts.run_on_coordinator(plan.store.read_state, plan.table.fingerprint)
        scores |= train_rungs(plan, rungs, scores, tracker)
        for rung in rungs:
            plan.hosts.run_on_coordinator(
                add_to_contest, run, rung, scores, partial(build_model, rung)
            )
        for stage in (trial.stage for trial in trials if not trial.stage.is_reusable):
            plan.store.cache.discard_checkpoints(stage)
    finally:
        plan.store.cache.flush()
    score_pairs = list_scores(trials, scores)
    return score_pairs if return_tie_break else score_pairs[:, 0]


def plan_trials(
    store: str | os.PathLike[str],
    dataset: Dataset | str | os.PathLike[str],
    method: str | Method,
    configurations: Iterable[Mapping[str, Any]],
    name: str | None,
    layout: DeviceLayout | None = None,
) -> tuple[GridRun, list[Trial]]:
    """Return a run over all the seeds of `configurations`, and the trial of each configuration."""
    method = get_method(method)
    points = [dict(point) for point in list_configurations(configurations)]
    seeds = [validate_seeds([point.pop("seed", 0)])[0] for point in points]
    contest = Contest(name or TITLES.get(method.name, method.name), method, configurations=points)
    grid = Grid(contests=[contest], seeds=seeds)
    run = plan_grid(load_grid_dataset(dataset, grid), grid, Path(store).expanduser(), layout)
    require_compatible_trials(run, contest)
    rungs = {rung.seed: rung for rung in run.plan.rungs}
    return run, [rungs[seed].get_point_trial(index) for index, seed in enumerate(seeds)]


def make_seed_rungs(plan: Plan, trials: Sequence[Trial]) -> list[Rung]:
    """Return each seed's rung, with only its distinct `trials`."""
    distinct = {trial.id: trial for trial in trials}.values()
    return [
        dataclasses.replace(
            rung, full_trials=tuple(t for t in distinct if t.settings.seed == rung.seed)
        )
        for rung in plan.rungs
    ]


def list_scores(trials: Sequence[Trial], scores: Scores) -> np.ndarray:
    """Return a row for each trial with its metric and its tie-break, both NaN if it diverged."""
    return np.array([scores[trial.id] or (math.nan, math.nan) for trial in trials])
