"""The finalization for tables: the folds of a contest's best trials, averaged into one network.

Each fold's network is a member, and keeps its best epoch. The trials' weights minimize the
out-of-fold log-loss, which also calibrates the average. So nothing is refitted, unless a supplied
validation set or timestamps allow only one fold.
"""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from adapted_dbn.engine.costs import estimate_remaining_operations
from adapted_dbn.engine.loop import StageOutput
from adapted_dbn.engine.model_export import build_pretrained_model, export_layers
from adapted_dbn.engine.scheduler import run_stages
from adapted_dbn.engine.stages import Stage, Trial
from adapted_dbn.results.store import Row
from adapted_dbn.serialization.model_file import Layers, SavedModel
from adapted_dbn.sweep.calibration import Calibration
from adapted_dbn.sweep.classification import ClassificationTask
from adapted_dbn.sweep.finalization import (
    AverageDetails,
    FittedModel,
    OnModel,
    get_model_key,
    rank_trials,
)
from adapted_dbn.sweep.plan import Plan
from adapted_dbn.sweep.progress import ProgressTracker
from adapted_dbn.sweep.rungs import load_fold_layers, load_or_train_predictions
from adapted_dbn.sweep.selection import Winner
from adapted_dbn.sweep.task import Validation, summarize_settings

_MAX_AVERAGED_TRIALS = 8
_CURVE_NAMES = ("train_loss_curve", "valid_error_curve")


def average_models(
    plan: Plan, winners: Sequence[Winner], tracker: ProgressTracker, on_model: OnModel
) -> None:
    """Call `on_model` with each winner's average, unless the pretraining of its RBMs diverges."""
    if not winners:
        return
    plan.store.require_writable()
    rows = plan.store.read_trials({trial.id for rung, _ in winners for trial in rung.trials})
    for winner in winners:
        if fitted := _average_contest(plan, winner, rows, tracker):
            on_model(fitted)


def _average_contest(
    plan: Plan, winner: Winner, rows: Mapping[str, Row], tracker: ProgressTracker
) -> FittedModel | None:
    rung, best = winner
    task = cast(ClassificationTask, plan.tasks[best.data])
    ranked = rank_trials(rung.trials, rows)
    compatible = [t for t, _ in ranked if _get_architecture(t) == _get_architecture(best)]
    trials = compatible[:_MAX_AVERAGED_TRIALS]
    predictions = load_or_train_predictions(plan, trials, tracker)
    stacked = np.stack([predictions[trial.id] for trial in trials])
    calibration = cast(Calibration, task.calibrate_predictions(best, stacked)[0])
    weights = dict(zip(trials, np.ravel(calibration.inverse_temperature).tolist(), strict=True))
    used = [trial for trial in trials if weights[trial] > 0] or [best]
    fold_layers = {trial: cast(list[Layers], load_fold_layers(plan, trial)) for trial in used}

    # The best trial may have no pretraining, which `rbms_` and `sample` need.
    pretrained = _choose_stack_trial(rung.trials, best)
    model_key = get_model_key(plan, best, rung.id)
    needs_refit = plan.grid.refit and not task.averages_folds
    refits = {t: task.make_refit_trial(t, Validation(rows[t.id])) for t in used if needs_refit}
    model, refit_layers = _train_final_stages(plan, task, pretrained, refits, model_key, tracker)
    if model is None:
        return None

    def build_average(layers: Mapping[Trial, Sequence[Layers]]) -> SavedModel:
        members = [member for trial in used for member in layers[trial]]
        member_weights = [weights[t] / len(layers[t]) for t in used for _ in layers[t]]
        return _set_members(model, members, np.array(member_weights), calibration.offsets)

    fold_models = [
        build_average({trial: [layers[index]] for trial, layers in fold_layers.items()})
        for index in range(len(task.folds.indices))
    ]
    average = build_average(fold_layers | refit_layers) if plan.grid.refit else fold_models[0]
    curves = {name: np.asarray(rows[best.id][name], np.float32) for name in _CURVE_NAMES}
    details = _describe_average(task, ranked, rung.trials, weights)
    average = dataclasses.replace(
        average, details=average.details | details, extras=average.extras | curves
    )
    valid_score = float(task.score_predictions(best, stacked)["valid_score"])
    has_collapsed = task.has_collapsed(best, stacked)
    return FittedModel(
        best, average, has_collapsed, AverageDetails(rung.id, valid_score, fold_models)
    )


def _get_architecture(trial: Trial) -> Hashable:
    """Return a key that is equal for trials whose networks can be members of one average."""
    settings = trial.settings
    widths = tuple(layer.width for layer in trial.method.build_layers(settings))
    unit_names = getattr(settings.hidden_units, "hyperparameters", ())
    unit_values = tuple(settings.custom_values.get(name) for name in unit_names)
    return widths, settings.bins, settings.hidden_units, unit_values


def _choose_stack_trial(trials: Sequence[Trial], best: Trial) -> Trial:
    """Return `best`, with a compatible trial's pretraining if its own skips any rows."""

    def get_coverage(trial: Trial) -> tuple[bool, bool]:
        return trial.settings.pretrain_epochs > 0, trial.settings.pretrain_rows == "all"

    compatible = (trial for trial in trials if _get_architecture(trial) == _get_architecture(best))
    source = max(best, *compatible, key=get_coverage).settings
    return best.replace(pretrain_epochs=source.pretrain_epochs, pretrain_rows=source.pretrain_rows)


def _train_final_stages(
    plan: Plan,
    task: ClassificationTask,
    pretrained: Trial,
    refits: Mapping[Trial, Trial],
    model_key: str,
    tracker: ProgressTracker,
) -> tuple[SavedModel | None, dict[Trial, list[Layers]]]:
    """Return a model with the RBMs of `pretrained`, and the networks of the finite `refits`."""
    is_refit = bool(plan.grid.refit)
    inputs = task.refit_inputs if is_refit else task.inputs
    if is_refit:
        pretrained = dataclasses.replace(pretrained, data=task.folds.refit_name)
    stages: dict[str, Stage] = {model_key: pretrained.pretraining}
    stages |= {get_model_key(plan, trial): refit.stage for trial, refit in refits.items()}
    outputs: dict[str, StageOutput] = {}

    def collect_output(output: StageOutput) -> None:
        if output.result.finite:
            outputs[output.stage.id] = output
        if not output.stage.is_reusable:
            plan.store.cache.discard_checkpoints(output.stage)

    cache = plan.store.cache
    tracker.set_remaining_operations(
        estimate_remaining_operations(stages.values(), plan.shape, cache)
    )
    run_stages(
        plan.load_data([(task, trial) for trial in (pretrained, *refits.values())], is_refit),
        list(stages.values()),
        plan.layout,
        cache,
        collect_output,
        tracker.make_callback(stages),
        lambda: tracker.report_progress("averaging the winners"),
    )
    layers = {
        trial: [export_layers(refit, outputs[refit.stage.id], inputs)]
        for trial, refit in refits.items()
        if refit.stage.id in outputs
    }
    if (stack := outputs.get(pretrained.pretraining.id)) is None:
        return None, layers
    return build_pretrained_model(pretrained, stack.checkpoints, inputs, plan.table), layers


def _set_members(
    model: SavedModel, members: Sequence[Layers], weights: np.ndarray, offsets: np.ndarray | float
) -> SavedModel:
    """Return `model` with logits that are `offsets` plus the members' logits times `weights`."""
    *hidden_layers, heads = zip(*members, strict=True)
    layers = [
        {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
        for blocks in hidden_layers
    ]
    unit_weights = np.repeat(weights, heads[0]["weights"].shape[1]).astype(np.float32)
    head_weights = np.hstack([head["weights"] for head in heads])
    bias = weights @ np.stack([head["bias"] for head in heads]) + offsets
    # A classification RBM's scores are not linear in its head, so its network applies the factors.
    head = {
        "weights": head_weights if model.joint else head_weights * unit_weights,
        "bias": bias.astype(np.float32),
    }
    extras = model.extras | ({"sharpness": unit_weights} if model.joint else {})
    return dataclasses.replace(
        model, layers=(*layers, head), member_count=len(members), extras=extras
    )


def _describe_average(
    task: ClassificationTask,
    ranked: Sequence[tuple[Trial, Row]],
    trials: Sequence[Trial],
    weights: Mapping[Trial, float],
) -> dict[str, Any]:
    """Return the model's `details`: each candidate's weight, and the settings that vary."""
    search = task.describe_search(ranked)["search"]
    for summary, (trial, _) in zip(search, ranked, strict=True):
        summary["weight"] = weights.get(trial, 0.0)
    return {"search": search, "varied_settings": list(summarize_settings(trials, ())[0])}
