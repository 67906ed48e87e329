"""The pipeline from rows to models, shared by both estimators and the grid.

table  = make_table(dataset, ...)       # or from the arguments of `fit`
plan   = make_plan(table, grid, ...)    # folds, contests and trials
fit_models(plan, ...)                   # select_trials, then finalize_models or average_models
evaluate_model(...)                     # grid only: scores the test rows
"""

from collections.abc import Callable

from adapted_dbn.engine.stages import Trial
from adapted_dbn.serialization.model_file import SavedModel
from adapted_dbn.sweep.averaging import average_models
from adapted_dbn.sweep.finalization import FittedModel, OnModel, finalize_models, train_models
from adapted_dbn.sweep.plan import Plan
from adapted_dbn.sweep.progress import ProgressTracker
from adapted_dbn.sweep.search import Rung
from adapted_dbn.sweep.selection import select_trials
from adapted_dbn.sweep.task import Validation


def fit_models(
    plan: Plan,
    tracker: ProgressTracker,
    on_model: OnModel,
    needs_model: Callable[[Trial, str], bool] = lambda winner, selection: True,
) -> list[str]:
    """Select a winner for each contest and seed, and pass each winner's model to `on_model`.

    Parameters
    ----------
    plan : Plan
        The table, folds, trials and store. Work that the store holds is skipped.
    tracker : ProgressTracker
        Receives progress and each epoch's metrics.
    on_model : callable
        Called on the coordinator host with each `FittedModel`, as soon as it is ready. A contest
        whose trials all diverge has none.
    needs_model : callable, optional
        Whether the model of a winning trial and the key of its selection is still needed.

    Returns
    -------
    list of str
        The keys of the selections in the store.
    """
    if not plan.has_validation:
        for rung in plan.rungs:
            _fit_default_candidate(plan, rung, tracker, on_model)
        return []
    try:
        selection_keys, winners = select_trials(plan, tracker)

        def finalize_needed_models() -> None:
            needed = [winner for winner in winners if needs_model(winner.trial, winner.rung.id)]
            finalize = average_models if plan.protocol.averages else finalize_models
            finalize(plan, needed, tracker, on_model)

        plan.hosts.run_on_coordinator(finalize_needed_models)
    finally:
        plan.store.cache.flush()
    return selection_keys


def _fit_default_candidate(
    plan: Plan, rung: Rung, tracker: ProgressTracker, on_model: OnModel
) -> None:
    """With no row held out, train the last candidate on all rows, and retry it if it fails."""
    fitted: list[FittedModel] = []

    def check_model(trial: Trial, model: SavedModel) -> None:
        has_collapsed = plan.tasks[trial.data].has_refit_collapsed(trial, model, Validation())
        fitted.append(FittedModel(trial, model, has_collapsed))

    for trials in (rung.full_trials, *rung.retries):
        trial = trials[-1]
        train_models(plan, [trial], {trial.id: Validation()}, True, tracker, check_model)
        if fitted and not fitted[-1].has_collapsed:
            break
    if fitted:
        on_model(fitted[-1])
