"""Building each winner's model from the trial's weights or a refit, and calibrating it."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from adapted_dbn.engine.costs import estimate_remaining_operations
from adapted_dbn.engine.loop import StageOutput
from adapted_dbn.engine.scheduler import run_stages
from adapted_dbn.engine.stages import Trial
from adapted_dbn.results.store import Row
from adapted_dbn.serialization.model_file import SavedModel
from adapted_dbn.sweep.plan import Plan
from adapted_dbn.sweep.progress import ProgressTracker
from adapted_dbn.sweep.rungs import load_or_train_predictions, needs_predictions
from adapted_dbn.sweep.selection import Winner
from adapted_dbn.sweep.stores import get_score
from adapted_dbn.sweep.task import Validation

REFIT_SUFFIX = "-refit"


class AverageDetails(NamedTuple):
    """What the evaluation of an averaged model needs besides the model."""

    selection: str  # The key of the final rung, which determines the members.
    valid_score: float  # Of the average's out-of-fold predictions.
    fold_models: list[SavedModel]  # For each fold, the average of the members that held it out.


class FittedModel(NamedTuple):
    trial: Trial  # The winner, and not its refit.
    model: SavedModel
    has_collapsed: bool = False  # Not checked under the paper's protocol.
    average: AverageDetails | None = None


OnModel = Callable[[FittedModel], None]


def get_model_key(plan: Plan, winner: Trial, selection: str = "") -> str:
    """Return the key of the winner's evaluation, which `on_epoch` also gets.

    An average also depends on the other trials of its `selection`.
    """
    key = f"{winner.id}-{selection}" if plan.protocol.averages and selection else winner.id
    return key + REFIT_SUFFIX if plan.grid.refit else key


def finalize_models(
    plan: Plan, winners: Sequence[Winner], tracker: ProgressTracker, on_model: OnModel
) -> None:
    """Call `on_model` for each winner, unless it diverges or collapses beyond recovery."""
    if not winners:
        return
    plan.store.require_writable()
    by_key = {winner.trial.id: winner for winner in winners}
    trials = [winner.trial for winner in by_key.values()]
    rows = plan.store.read_trials({trial.id for rung, _ in winners for trial in rung.trials})
    predictions = (
        load_or_train_predictions(plan, trials, tracker) if needs_predictions(plan) else {}
    )
    validations = {key: Validation(rows[key], predictions.get(key)) for key in by_key}
    pending = {trial.id: trial for trial in trials}

    def emit_model(trial: Trial, model: SavedModel) -> None:
        del pending[trial.id]
        rung = by_key[trial.id].rung
        task = plan.tasks[trial.data]
        if plan.protocol.cross_validates:
            search = task.describe_search(rank_trials(rung.trials, rows))
            model = dataclasses.replace(model, details=model.details | search)
        # Selection has checked a winner whose contest had a retry left.
        is_unchecked = plan.protocol.recovers and not rung.retries
        has_collapsed = is_unchecked and task.has_collapsed(trial, predictions.get(trial.id))
        on_model(FittedModel(trial, model, has_collapsed))

    def emit_refit(trial: Trial, model: SavedModel) -> None:
        if not plan.tasks[trial.data].has_refit_collapsed(trial, model, validations[trial.id]):
            emit_model(trial, model)

    if plan.grid.refit:
        train_models(plan, trials, validations, True, tracker, emit_refit)
    if not plan.grid.refit or plan.protocol.recovers:
        # After a failed refit, the first fold's model is the validated fallback.
        train_models(plan, list(pending.values()), validations, False, tracker, emit_model)


def rank_trials(trials: Sequence[Trial], rows: Mapping[str, Row]) -> list[tuple[Trial, Row]]:
    """Return the finite `trials` and their rows, the best first."""
    scores = {trial.id: score for trial in trials if (score := get_score(rows[trial.id]))}
    finite = sorted((t for t in trials if t.id in scores), key=lambda trial: scores[trial.id])
    return [(trial, rows[trial.id]) for trial in finite]


def train_models(
    plan: Plan,
    trials: Sequence[Trial],
    validations: Mapping[str, Validation],
    is_refit: bool,
    tracker: ProgressTracker,
    on_model: Callable[[Trial, SavedModel], None],
) -> None:
    """Build each trial's model on all rows or on its first fold, from the cache if it is there."""
    if not trials:
        return
    by_stage = collections.defaultdict(list)
    logged_stages = {}
    pairs = []
    for trial in trials:
        task = plan.tasks[trial.data]
        if is_refit:
            trained = task.make_refit_trial(trial, validations[trial.id])
        else:  # Restore all layers, because validation may have trained only the first.
            trained = dataclasses.replace(task.list_fold_trials(trial)[0], settings=trial.settings)
        by_stage[trained.stage.id].append((trial, trained))
        logged_stages[get_model_key(plan, trial)] = trained.stage
        pairs.append((task, trained))

    def build_models(output: StageOutput) -> None:
        for trial, trained in by_stage[output.stage.id] if output.result.finite else ():
            task = plan.tasks[trial.data]
            model = task.build_model(trained, output, validations[trial.id], is_refit)
            report_progress()
            on_model(trial, model)
        plan.store.cache.discard_checkpoints(output.stage)

    def report_progress() -> None:
        tracker.report_progress("refitting the winners" if is_refit else "testing the winners")

    stages = list(logged_stages.values())
    cache = plan.store.cache
    tracker.set_remaining_operations(estimate_remaining_operations(stages, plan.shape, cache))
    data = plan.load_data(pairs, is_refit)
    on_epochs = tracker.make_callback(logged_stages)
    run_stages(data, stages, plan.layout, cache, build_models, on_epochs, report_progress)
