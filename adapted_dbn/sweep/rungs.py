"""Training the folds of some trials, and recording each trial as it finishes."""

import collections
from collections.abc import Callable, Iterable, Sequence

import jax
import numpy as np

from adapted_dbn.engine.checkpoints import MemoryCache
from adapted_dbn.engine.costs import estimate_remaining_operations
from adapted_dbn.engine.likelihood_scoring import LikelihoodResult
from adapted_dbn.engine.loop import StageOutput
from adapted_dbn.engine.model_export import export_layers
from adapted_dbn.engine.scheduler import run_stages
from adapted_dbn.engine.stages import Stage, Trial
from adapted_dbn.results.store import Row
from adapted_dbn.serialization.model_file import Layers
from adapted_dbn.sweep.plan import Plan
from adapted_dbn.sweep.progress import ProgressTracker
from adapted_dbn.sweep.rows import make_trial_row
from adapted_dbn.sweep.search import Rung
from adapted_dbn.sweep.stores import SCORE_COLUMNS, get_score


def train_folds(
    plan: Plan,
    trials: Sequence[Trial],
    tracker: ProgressTracker,
    on_trials: Callable[[list[Trial], list[StageOutput]], None],
    on_tick: Callable[[], None],
) -> None:
    """Call `on_trials` with the trials that share their stages, and each fold's output."""
    fold_trials = {trial.id: plan.tasks[trial.data].list_fold_trials(trial) for trial in trials}
    by_stage = collections.defaultdict(list)
    logged_stages = {}
    for trial in trials:
        for index, fold in enumerate(fold_trials[trial.id]):
            by_stage[fold.stage.id].append(trial)
            logged_stages[f"{trial.id}-fold{index}" if index else trial.id] = fold.stage
    buffered: dict[str, StageOutput] = {}  # Buffered until all folds of a trial finish.

    def collect_stage_output(output: StageOutput) -> None:
        sharing_trials = by_stage[output.stage.id]
        stage_ids = [fold.stage.id for fold in fold_trials[sharing_trials[0].id]]
        if plan.protocol.averages and output.result.finite:
            trial = sharing_trials[0]
            layers = export_layers(trial, output, plan.tasks[trial.data].inputs)
            plan.store.save_layers(output.stage.id, layers)
        if len(stage_ids) > 1:  # A whole grid's folds may be buffered, so free their weights.
            plan.store.cache.discard_checkpoints(output.stage)
            output = _drop_weights(output)
        buffered[output.stage.id] = output
        if all(stage_id in buffered for stage_id in stage_ids):
            on_trials(sharing_trials, [buffered.pop(stage_id) for stage_id in stage_ids])

    def score_stage_output(output: StageOutput) -> LikelihoodResult | None:
        trial = by_stage[output.stage.id][0]
        return plan.tasks[trial.data].score_stage_output(trial, output)

    pairs = [(plan.tasks[t.data], fold) for t in trials for fold in fold_trials[t.id]]
    run_stages(
        plan.load_data(pairs, is_refit=False),
        list(logged_stages.values()),
        plan.layout,
        plan.store.cache,
        collect_stage_output,
        tracker.make_callback(logged_stages),
        on_tick,
        None if plan.table.classes else score_stage_output,
    )


def _drop_weights(output: StageOutput) -> StageOutput:
    """Replace the weights by their shapes, from which a trial's row counts parameters."""
    shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), output.result.network)
    stack = tuple(checkpoint._replace(state=None) for checkpoint in output.checkpoints)
    return output._replace(checkpoints=stack, result=output.result._replace(network=shapes))


def train_trials(
    plan: Plan, rungs: Sequence[Rung], trials: Sequence[Trial], tracker: ProgressTracker
) -> list[Row]:
    """Train and store `trials`. Return full rows with several hosts, else only the scores."""
    final_rungs = collections.defaultdict(list)
    for rung in (rung for rung in rungs if rung.is_final):
        for trial in rung.trials:
            final_rungs[trial.id].append(rung)
    finished: list[Row] = []
    best_checkpoints = _BestCheckpointCache(plan.store.cache)

    def record_trials(sharing_trials: list[Trial], outputs: list[StageOutput]) -> None:
        task = plan.tasks[sharing_trials[0].data]
        for trial in sharing_trials:
            row = make_trial_row(plan, trial, outputs)
            if needs_predictions(plan) and trial.id in final_rungs and get_score(row):
                plan.store.save_predictions(trial.id, task.collect_predictions(outputs))
            plan.store.add_trial(row)
            scores = {name: row.get(name) for name in SCORE_COLUMNS}
            finished.append(row if plan.hosts.count > 1 else scores)
        if len(outputs) == 1:
            trial_rungs = [
                rung for trial in sharing_trials for rung in final_rungs.get(trial.id, ())
            ]
            # A refit reinitializes, and an average reads the cached networks.
            needs_checkpoint = not (plan.grid.refit or plan.protocol.averages)
            best_checkpoints.update_best_checkpoint(
                outputs[0], get_score(row), trial_rungs if needs_checkpoint else []
            )

    def report_progress() -> None:
        plan.store.flush_trials()
        prefix = f"rung {rungs[0].number + 1}: " if plan.grid.search == "halving" else ""
        tracker.report_progress(f"{prefix}{len(finished):,} of {len(trials):,} trials")

    try:
        train_folds(plan, trials, tracker, record_trials, report_progress)
    finally:
        plan.store.flush_trials(is_last=True)
    return finished


class _BestCheckpointCache:
    """Keeps the weights of each final rung's best trial so far, and discards the others."""

    def __init__(self, cache: MemoryCache) -> None:
        self._cache = cache
        self._best_by_rung: dict[Rung, tuple[tuple[float, float], Stage]] = {}

    def update_best_checkpoint(
        self, output: StageOutput, score: tuple[float, float] | None, rungs: Iterable[Rung]
    ) -> None:
        eviction_candidates = [output.stage]
        for rung in rungs:
            best = self._best_by_rung.get(rung)
            if score and (best is None or score < best[0]):
                eviction_candidates += [best[1]] if best else []
                self._best_by_rung[rung] = score, output.stage
        best_ids = {stage.id for _, stage in self._best_by_rung.values()}
        if output.stage.id in best_ids and not output.stage.phase.is_shared:
            self._cache.save_checkpoint(output.stage, output.checkpoints[-1])
        for stage in eviction_candidates:
            if stage.id not in best_ids and not stage.is_reusable:
                self._cache.discard_checkpoints(stage)


def needs_predictions(plan: Plan) -> bool:
    """Return whether calibration or the refit check needs out-of-fold predictions."""
    return bool(plan.table.classes and (plan.protocol.calibrates or plan.grid.refit))


def load_or_train_predictions(
    plan: Plan, trials: Sequence[Trial], tracker: ProgressTracker
) -> dict[str, np.ndarray]:
    """Return each trial's out-of-fold predictions. Train its folds again if they are not cached.

    Under a protocol that averages, the folds' networks must be cached too.
    """
    cached = {
        trial.id: plan.store.load_predictions(trial.id)
        for trial in trials
        if not plan.protocol.averages or all(load_fold_layers(plan, trial))
    }
    predictions = {key: array for key, array in cached.items() if array is not None}

    def cache_predictions(sharing_trials: list[Trial], outputs: list[StageOutput]) -> None:
        for trial in sharing_trials:
            predictions[trial.id] = plan.tasks[trial.data].collect_predictions(outputs)
            plan.store.save_predictions(trial.id, predictions[trial.id])

    def report_progress() -> None:
        tracker.report_progress("validating the winners again")

    if missing := {trial.id: trial for trial in trials if trial.id not in predictions}:
        train_folds(plan, list(missing.values()), tracker, cache_predictions, report_progress)
    return predictions


def load_fold_layers(plan: Plan, trial: Trial) -> list[Layers | None]:
    folds = plan.tasks[trial.data].list_fold_trials(trial)
    return [plan.store.load_layers(fold.stage.id) for fold in folds]


def select_host_trials(plan: Plan, trials: Sequence[Trial]) -> list[Trial]:
    """Return this host's trials. Those that share a first layer stay together, to train it once."""
    trials_by_lineage = collections.defaultdict(list)
    for trial in trials:
        trials_by_lineage[trial.stage.chain[0].lineage].append(trial)
    # Each host has its own cache, and all must compute the same partition.
    costs = {
        lineage: estimate_remaining_operations(
            (trial.stage for trial in lineage_trials), plan.shape, MemoryCache()
        )
        for lineage, lineage_trials in trials_by_lineage.items()
    }
    loads = [0.0] * plan.hosts.count
    host_trials = []
    for lineage in sorted(costs, key=costs.__getitem__, reverse=True):
        host_index = loads.index(min(loads))
        loads[host_index] += costs[lineage]
        host_trials += trials_by_lineage[lineage] if host_index == plan.hosts.index else []
    return host_trials
