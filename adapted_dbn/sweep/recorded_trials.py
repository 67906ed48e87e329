"""`record_trials`: results of `train_trial` as stored trials of a contest."""

import dataclasses
import hashlib
import math
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from adapted_dbn.data import Dataset
from adapted_dbn.engine.cache_keys import compute_digest
from adapted_dbn.engine.checkpoints import Checkpoint
from adapted_dbn.engine.loop import StageOutput, make_stage_output
from adapted_dbn.engine.stages import Trial
from adapted_dbn.engine.vectorization import unwrap_keys
from adapted_dbn.errors import InputError
from adapted_dbn.platform.jit_cache import run_compiled_function
from adapted_dbn.recipes.candidates import Configuration
from adapted_dbn.serialization.model_file import SavedModel
from adapted_dbn.settings import HYPERPARAMETERS, Settings
from adapted_dbn.sweep.external_trials import list_scores, make_seed_rungs, plan_trials
from adapted_dbn.sweep.open_contests import add_to_contest
from adapted_dbn.sweep.plan import Plan
from adapted_dbn.sweep.result_checks import require_matching_result
from adapted_dbn.sweep.rows import make_trial_row
from adapted_dbn.sweep.stores import get_score
from adapted_dbn.sweep.task import Validation
from adapted_dbn.training.finetune import TuningState
from adapted_dbn.training.methods import Method
from adapted_dbn.training.phases import PhaseResult
from adapted_dbn.training.scoring import predict_log_probabilities
from adapted_dbn.training.trial import TrialResult


def record_trials(
    store: str | os.PathLike[str],
    dataset: Dataset | str | os.PathLike[str],
    method: str | Method,
    settings: Settings | Sequence[Settings],
    results: TrialResult,
    contest: str | None = None,
) -> np.ndarray:
    """Store the results of `train_trial`, and return their scores on `dataset.valid`.

    The networks are scored anew. A grid never reuses them, as their training rows are unknown.

    Parameters
    ----------
    store : str or path
        The results directory.
    dataset : Dataset, str or path
        The data whose training rows `train_trial` received.
    method : str or Method
        The method that it received.
    settings : Settings or sequence of Settings
        Its settings, with an array for each vmapped value, or one `Settings` for each trial.
    results : TrialResult
        Its output, with a leading axis for each `vmap`.
    contest : str, optional
        The contest that the trials join. The default is the method's title.

    Returns
    -------
    ndarray of the shape of `results.valid_error`
        Each trial's validation `metric`, or NaN if it diverged.

    Raises
    ------
    InputError
        If `results` contradict `method` or `settings`. Nothing is stored then.
    """
    if not isinstance(results, TrialResult):
        raise InputError(
            f"must be the TrialResult of train_trial, not {type(results).__name__}", "results"
        )
    shape = np.shape(results.valid_error)
    configurations = _list_recorded_configurations(settings, shape)
    run, planned = plan_trials(store, dataset, method, configurations, contest)
    plan = run.plan
    plan.store.require_writable()
    on_host = jax.device_get(results._replace(stack=unwrap_keys(results.stack)))
    scores, _ = plan.store.read_state(plan.table.fingerprint)
    trials = []
    outputs = {}
    for index, trial in zip(np.ndindex(shape), planned, strict=True):
        result = jax.tree.map(lambda leaf, index=index: leaf[index], on_host)
        weights_hash = hashlib.sha256(result.network.head.weights.tobytes()).hexdigest()
        trial = dataclasses.replace(trial, stored_id=compute_digest(trial.id, weights_hash))
        trials.append(trial)
        outputs[trial.id] = _convert_result(plan, trial, result)
    for trial in trials:
        if trial.id not in scores:
            row = make_trial_row(plan, trial, [outputs[trial.id]])
            plan.store.add_trial(row)
            scores[trial.id] = get_score(row)
    plan.store.flush_trials(is_last=True)

    def build_model(trial: Trial) -> SavedModel:
        return plan.tasks[trial.data].build_model(trial, outputs[trial.id], Validation(), False)

    for rung in make_seed_rungs(plan, trials):
        add_to_contest(run, rung, scores, build_model)
    return list_scores(trials, scores)[:, 0].reshape(shape)


def _list_recorded_configurations(
    settings: Settings | Sequence[Settings], shape: tuple[int, ...]
) -> list[Configuration]:
    """Return the configuration of each trial, for results with the leading axes `shape`."""
    if not isinstance(settings, Settings):
        if len(settings) != math.prod(shape):
            raise InputError(f"has {len(settings)} items for results of shape {shape}", "settings")
        return [_list_recorded_configurations(item, ())[0] for item in settings]
    values = {name: getattr(settings, name) for name in HYPERPARAMETERS} | settings.custom_values
    arrays = {}
    for name, value in values.items():
        if isinstance(value, jax.Array | np.ndarray | np.generic | list):
            arrays[name] = _broadcast_setting(name, np.asarray(value), shape)
    configurations = []
    for index in np.ndindex(shape):
        # The shortest decimal of a float32 is the value that the user wrote, such as 0.1.
        point = values | {n: type(a[index].item())(str(a[index])) for n, a in arrays.items()}
        configurations.append({n: v for n, v in point.items() if not _is_implied(n, v, settings)})
    return configurations


def _broadcast_setting(name: str, value: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    # Right-aligned broadcasting would guess which `vmap` an array of lower rank belongs to.
    is_aligned = value.ndim in (0, len(shape))
    if not is_aligned or any(n not in (1, m) for n, m in zip(value.shape, shape, strict=False)):
        raise InputError(f"has shape {value.shape}, but the results have shape {shape}", name)
    return np.broadcast_to(value, shape)


def _is_implied(name: str, value: Any, settings: Settings) -> bool:
    """Return whether omitting `name` gives `value`. A custom optimiser changes that default."""
    is_default = name in HYPERPARAMETERS and value == HYPERPARAMETERS[name].default
    is_traced = np.ndim(getattr(settings, name, 0)) > 0
    return (
        is_default
        and not is_traced
        and not (name == "weight_cost" and callable(settings.optimizer))
    )


def _convert_result(plan: Plan, trial: Trial, result: Any) -> StageOutput:
    """Convert one trial's `TrialResult` of NumPy arrays, and score it on the validation rows."""
    valid = plan.tasks[trial.data].inputs.get_trial_data(trial.data, trial.settings).valid
    network = result.network
    require_matching_result(trial, result, valid)
    checkpoints = [
        Checkpoint(state, curve[~np.isnan(curve), None], math.nan)
        for state, curve in zip(result.stack, result.reconstruction_curves, strict=True)
    ]
    curves = np.stack([result.train_loss_curve, result.valid_error_curve], 1)
    state = TuningState(network, None, None, network, (result.valid_score,) * 2, result.kept_epoch)
    checkpoints.append(Checkpoint(state, curves[~np.isnan(result.train_loss_curve)], math.nan))
    log_p = run_compiled_function(predict_log_probabilities, network, valid)
    phase_result = PhaseResult(result.finite, result.kept_epoch, network, log_p)
    return make_stage_output(trial.stage, tuple(checkpoints), phase_result)
