"""Classification as a task: its row sets, out-of-fold scores and calibration."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, cast

import jax
import numpy as np

from adapted_dbn.data.folds import NO_FOLD
from adapted_dbn.data.records import Split, concatenate_splits
from adapted_dbn.data.training_table import Table
from adapted_dbn.engine.costs import DataShape, get_data_shape
from adapted_dbn.engine.inputs import ClassifierInputs
from adapted_dbn.engine.loop import StageOutput
from adapted_dbn.engine.model_export import build_classifier_model
from adapted_dbn.engine.stages import Trial
from adapted_dbn.inference.prediction import load_bins, load_network, predict_class_probabilities
from adapted_dbn.metrics import METRICS, apply_class_weight, compute_error_rate, compute_log_loss
from adapted_dbn.results.store import Row
from adapted_dbn.serialization.model_file import SavedModel
from adapted_dbn.settings import Settings
from adapted_dbn.sweep.calibration import (
    Calibration,
    compute_log_class_prior,
    fit_calibration,
    predict_class_prior,
)
from adapted_dbn.sweep.collapse import (
    Predictions,
    has_skill_score_dropped,
    underperforms_linear_baseline,
)
from adapted_dbn.sweep.task import Task, Validation, normalize_weights, summarize_settings
from adapted_dbn.training.batches import UNLABELLED, Rows, TrialData, round_up_to_bucket

_MAX_CHECKED_ROWS = 5000
_MIN_SHARED_FRACTION = 0.8  # Folds share pretraining if this fraction is never held out.
_FOLD_SEED_STRIDE = 1_000_003  # Consecutive seeds share no fold's seed.


class ClassificationTask(Task[ClassifierInputs]):
    def _make_inputs(self, includes_valid: bool) -> ClassifierInputs:
        folds = self.folds
        table = folds.table
        if includes_valid:
            rows = concatenate_splits([table.rows, cast(Split, table.valid)])
            return ClassifierInputs(
                {folds.refit_name: _make_trial_data(table, rows)}, table.encoder
            )
        data = _make_trial_data(table, table.rows, table.valid)
        if folds.assignment is None or not folds.indices:
            return ClassifierInputs({folds.name: data}, table.encoder)
        # The refit holds out an empty fold, so that it compiles nothing new.
        sets = {folds.refit_name: _hold_out_fold(data, folds.assignment, folds.indices[-1] + 1)}
        for name, index in zip(folds.names, folds.indices, strict=True):
            sets[name] = _hold_out_fold(data, folds.assignment, index)
        if self._shared_name:
            never_held_out = _mask_rows(data.pretraining, folds.assignment == NO_FOLD)
            sets[self._shared_name] = sets[folds.refit_name]._replace(
                with_unlabelled=never_held_out
            )
        return ClassifierInputs(sets, table.encoder)

    @cached_property
    def _shared_name(self) -> str | None:
        """The name of the rows that no fold holds out, or None unless folds share pretraining."""
        folds = self.folds
        if not self.protocol.cross_validates or folds.table.is_labelled.all():
            return None
        if len(folds.indices) < 2 or np.mean(folds.assignment == NO_FOLD) < _MIN_SHARED_FRACTION:
            return None
        return f"{folds.name}+never held out"

    @property
    def _training_data(self) -> TrialData:
        """All rows except those of a predefined fold."""
        return next(iter(self.inputs.sets.values()))

    @cached_property
    def _valid_targets(self) -> np.ndarray:
        """The weighted one-hot labels of all the folds, with zeros for padding."""
        valid_rows = [cast(Rows, self.inputs.sets[name].valid) for name in self.folds.names]
        return np.concatenate([rows.host_weighted_targets for rows in valid_rows])

    def estimate_shape(self, settings: Sequence[Settings]) -> DataShape:
        return get_data_shape(self._training_data)

    def list_fold_trials(self, trial: Trial) -> list[Trial]:
        # A head that is trained during pretraining needs the labels of its own fold.
        trains_head = trial.method.learner == "joint" or trial.settings.keep_head
        can_share = not trains_head and trial.settings.pretrain_rows == "all"
        pretrained_on = self._shared_name if can_share else None
        if len(self.folds.names) == 1:
            return [trial]
        trials = [
            dataclasses.replace(trial, data=name, pretrained_on=pretrained_on)
            for name in self.folds.names
        ]
        if not self.protocol.averages:
            return trials
        if pretrained_on and trial.settings.pretrain_epochs:
            trials = [dataclasses.replace(t, pretrain_seed=trial.settings.seed) for t in trials]
        # Members that start from different weights make a better average.
        seeds = (trial.settings.seed + _FOLD_SEED_STRIDE * np.arange(len(trials))) % 2**31
        return [fold.replace(seed=int(seed)) for fold, seed in zip(trials, seeds, strict=True)]

    def make_refit_trial(self, trial: Trial, validation: Validation) -> Trial:
        refit = trial.replace(keep="last", patience=0)
        if self.protocol.averages and validation.row:  # The recipe relies on early stopping.
            refit = refit.replace(finetune_epochs=max(int(validation.row["kept_epoch"]), 1))
        return dataclasses.replace(refit, data=self.folds.refit_name)

    def collect_predictions(self, outputs: Sequence[StageOutput]) -> np.ndarray:
        return np.concatenate([np.asarray(output.result.valid_log_p) for output in outputs])

    def score_trial(self, trial: Trial, outputs: Sequence[StageOutput]) -> Row:
        scores = self.score_predictions(trial, self.collect_predictions(outputs))
        return scores | {"kept_epoch": int(outputs[0].result.kept_epoch)}

    def score_predictions(self, trial: Trial, predictions: np.ndarray) -> Row:
        """Return the validation scores of one trial's predictions, or of a stack's average."""
        _, (log_p, weighted_targets) = self.calibrate_predictions(trial, predictions)
        targets = self._valid_targets[self._valid_targets.any(1)]
        score, tie_break = METRICS[trial.settings.metric](log_p, weighted_targets)
        return {
            "valid_error": compute_error_rate(log_p, targets),
            "valid_loss": compute_log_loss(log_p, targets),
            "valid_score": score,
            "valid_tie_break": tie_break,
        }

    def calibrate_predictions(
        self, trial: Trial, predictions: np.ndarray
    ) -> tuple[Calibration | None, Predictions]:
        """Return the calibration, if the protocol has one, and the predictions after it."""
        is_unpadded = self._valid_targets.any(1)
        log_p = predictions[..., is_unpadded, :].astype(np.float64)
        targets = apply_class_weight(self._valid_targets[is_unpadded], trial.settings.class_weight)
        if not self.protocol.calibrates:
            return None, (log_p, targets)
        log_prior = compute_log_class_prior(self._compute_training_targets(trial))
        calibration = fit_calibration(log_p, targets, log_prior)
        return calibration, (calibration(log_p), targets)

    def _compute_training_targets(self, trial: Trial) -> np.ndarray:
        return apply_class_weight(
            self._training_data.train.host_weighted_targets, trial.settings.class_weight
        )

    def compute_prior_score(self, trial: Trial) -> float:
        targets = apply_class_weight(self._valid_targets, trial.settings.class_weight)
        return METRICS[trial.settings.metric].measure(predict_class_prior(targets), targets)

    def build_model(
        self, trial: Trial, output: StageOutput, validation: Validation, is_refit: bool
    ) -> SavedModel:
        inputs = self.refit_inputs if is_refit else self.inputs
        model = build_classifier_model(trial, output, inputs, self.folds.table)
        if validation.predictions is None:
            return model
        calibration, _ = self.calibrate_predictions(trial, validation.predictions)
        return _apply_calibration(model, calibration) if calibration else model

    def has_collapsed(self, trial: Trial, predictions: np.ndarray | None) -> bool:
        assert predictions is not None
        _, predictions_and_targets = self.calibrate_predictions(trial, predictions)
        return underperforms_linear_baseline(predictions_and_targets, self._training_data.train)

    def has_refit_collapsed(self, trial: Trial, model: SavedModel, validation: Validation) -> bool:
        rows = self._training_data.train
        sample = slice(None, None, 1 + len(rows.y) // _MAX_CHECKED_ROWS)
        probabilities = predict_class_probabilities(
            load_network(model), rows.x[sample], None, load_bins(model)
        )
        log_p = np.log(probabilities.clip(1e-30), dtype=np.float64)
        predictions_and_targets = log_p, self._compute_training_targets(trial)[sample]
        if validation.predictions is None:
            return underperforms_linear_baseline(predictions_and_targets, rows)
        _, reference = self.calibrate_predictions(trial, validation.predictions)
        return has_skill_score_dropped(predictions_and_targets, reference)

    def describe_search(self, ranked: Sequence[tuple[Trial, Row]]) -> dict[str, Any]:
        required_names = ("bins", "finetune_epochs", "finetune_lr")
        search = summarize_settings([trial for trial, _ in ranked], required_names)
        for summary, (_, row) in zip(search, ranked, strict=True):
            summary["valid_score"] = float(row["valid_score"])
        return {"search": search}


def _make_trial_data(table: Table, rows: Split, valid: Split | None = None) -> TrialData:
    """Build the row sets. Pretraining reads all `rows`, and ignores `table.class_weights`."""
    make_rows = partial(
        Rows, classes=len(table.classes), image_shape=table.row_shape or table.image_shape
    )

    def select_labelled_rows(split: Split) -> Rows:
        is_labelled = split.y != UNLABELLED
        split = split if is_labelled.all() else split.select_rows(np.flatnonzero(is_labelled))
        weight = split.weight
        if table.class_weights is not None:
            weight = table.class_weights[split.y] * (1 if weight is None else weight)
        return make_rows(split.x, split.y, weight=normalize_weights(weight))

    train = select_labelled_rows(rows)
    pretraining = None
    if len(train.y) < len(rows.y) or table.class_weights is not None:
        pretraining = make_rows(rows.x, rows.y, weight=normalize_weights(rows.weight))
    return TrialData(train, select_labelled_rows(valid) if valid else None, pretraining)


def _hold_out_fold(data: TrialData, assignment: np.ndarray, fold_index: int) -> TrialData:
    """Mask fold `fold_index` with zero weights, so that all folds share one compiled shape."""
    labelled_assignment = assignment[data.pretraining.y != UNLABELLED]
    fold_sizes = np.bincount(labelled_assignment[labelled_assignment != NO_FOLD])
    padded_size = round_up_to_bucket(int(fold_sizes.max()))
    held_out = np.flatnonzero(labelled_assignment == fold_index)
    valid = jax.tree.map(lambda array: array[np.resize(held_out, padded_size)], data.train)
    return TrialData(
        _mask_rows(data.train, labelled_assignment != fold_index),
        _mask_rows(valid, np.arange(padded_size) < len(held_out)),
        data.with_unlabelled and _mask_rows(data.with_unlabelled, assignment != fold_index),
    )


def _mask_rows(rows: Rows, mask: np.ndarray) -> Rows:
    weight = mask if rows.weight is None else mask * rows.weight
    return dataclasses.replace(rows, weight=weight.astype(np.float32))


def _apply_calibration(model: SavedModel, calibration: Calibration) -> SavedModel:
    """Fold the calibration into the head."""
    *layers, head = model.layers
    bias = (calibration.inverse_temperature * head["bias"] + calibration.offsets).astype(np.float32)
    # A classification RBM's scores are not linear in its head, so its network applies the factor.
    weights = head["weights"] * np.float32(1 if model.joint else calibration.inverse_temperature)
    return dataclasses.replace(
        model,
        layers=(*layers, {"weights": weights, "bias": bias}),
        extras=model.extras | {"sharpness": np.array(calibration.inverse_temperature, np.float32)},
    )
