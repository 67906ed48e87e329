"""`partial_fit`: one more epoch of a stack of RBMs, from the state that its model file holds."""

import dataclasses

import jax

from adapted_dbn.data.encoding.encoder import Encoder
from adapted_dbn.data.training_table import Table
from adapted_dbn.engine.checkpoints import Checkpoint, MemoryCache
from adapted_dbn.engine.costs import estimate_remaining_operations, get_data_shape
from adapted_dbn.engine.devices import DeviceLayout
from adapted_dbn.engine.epoch_callbacks import OnEpoch
from adapted_dbn.engine.fingerprints import Fingerprinter
from adapted_dbn.engine.inputs import DensityInputs, pad_rows
from adapted_dbn.engine.loop import StageOutput
from adapted_dbn.engine.model_export import (
    build_rbm_model,
    restore_layer_states,
    restore_learner_state,
)
from adapted_dbn.engine.scheduler import run_stages
from adapted_dbn.engine.stages import Trial
from adapted_dbn.engine.vectorization import TrialSlot, infer_state_shapes
from adapted_dbn.errors import InputError
from adapted_dbn.inference.prediction import get_data_mean
from adapted_dbn.serialization.model_file import SavedModel
from adapted_dbn.settings import Settings
from adapted_dbn.sweep.finalization import REFIT_SUFFIX
from adapted_dbn.sweep.progress import OnProgress, ProgressTracker
from adapted_dbn.training.batches import TrialData
from adapted_dbn.training.methods import Method


def continue_training(
    table: Table,
    encoder: Encoder | None,
    method: Method,
    settings: Settings,
    start: SavedModel | None,
    layout: DeviceLayout,
    on_progress: OnProgress | None,
    on_epoch: OnEpoch | None,
) -> SavedModel | None:
    """Train from `start`, if any, to `settings.pretrain_epochs`. Return None if it diverges."""
    name = table.fingerprint
    image_shape = table.row_shape or table.image_shape
    encoders = {settings.bins: encoder}
    inputs = DensityInputs(
        [table.rows.cells], table.data_kind, {name: None}, encoders, image_shape=image_shape
    )
    data = inputs.get_trial_data(name, settings)
    trial = Trial(name, *Fingerprinter(method).fingerprint_trial(settings, data.train)).replace()
    for plugin in trial.stage.layers[-1].list_custom_plugins(trial.settings):
        if plugin.requests("progress"):
            raise InputError(
                f"{plugin.kind} {plugin.name!r} names progress, which partial_fit cannot supply "
                "because its number of steps is unknown; use fit"
            )
    cache = MemoryCache()
    resumed_trial = _restore_checkpoints(trial, start, data, cache) if start else trial
    shape = get_data_shape(data)
    tracker = ProgressTracker(shape, on_progress, on_epoch)
    tracker.set_remaining_operations(
        estimate_remaining_operations([resumed_trial.stage], shape, cache)
    )
    outputs: list[StageOutput] = []
    run_stages(
        pad_rows(inputs.collect_trial_data([resumed_trial]), settings.batch_size),
        [resumed_trial.stage],
        layout,
        cache,
        outputs.append,
        tracker.make_callback({REFIT_SUFFIX: resumed_trial.stage}),
        lambda: tracker.report_progress("training"),
    )
    (output,) = outputs
    if not output.result.finite:
        return None
    scorer = inputs.make_scorer(trial)
    if start:  # Each epoch has different rows, so update a running mean.
        old_mean = get_data_mean(start)
        scorer = scorer._replace(
            mean=old_mean + (scorer.mean - old_mean) / settings.pretrain_epochs
        )
    return build_rbm_model(trial, output, scorer, table)


def _restore_checkpoints(
    trial: Trial, start: SavedModel, data: TrialData, cache: MemoryCache
) -> Trial:
    """Put the layers of `start` in `cache`, and return the trial that resumes from them."""
    settings = trial.settings
    # Fewer rows than a batch take a shorter step, as at the end of an epoch.
    batch_size = min(settings.batch_size, len(data.train.y))
    resumed_trial = trial.replace(
        pretrain_lr=settings.pretrain_lr * (batch_size / settings.batch_size)
    )
    curves = start.extras["reconstruction_curves"][..., None]
    states = restore_layer_states(start, settings)
    for stage, state, curve in zip(resumed_trial.stage.chain, states, curves, strict=True):
        # There is a persistent chain for each row of a batch, whose size may have changed.
        chains = jax.tree.map(
            lambda array: array.take(range(batch_size), -2, mode="wrap"), state.chains
        )
        if getattr(trial.method.learner, "init", None):
            depth = len(stage.layers) - 1
            slot = TrialSlot(stage.settings, tuple(lower.kept for lower in states[:depth]))
            shapes = infer_state_shapes(stage.phase, data, slot).learner_state
            learner_state = restore_learner_state(start, depth, shapes)
            state = dataclasses.replace(state, learner_state=learner_state)
        cache.save_checkpoint(
            stage, Checkpoint(dataclasses.replace(state, chains=chains), curve, 0.0)
        )
    return resumed_trial
