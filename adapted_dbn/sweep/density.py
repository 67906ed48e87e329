"""Density estimation as a task: an RBM is scored by the likelihood of one validation fold."""

import dataclasses
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from adapted_dbn.data.folds import NO_FOLD
from adapted_dbn.data.records import Split, concatenate_splits
from adapted_dbn.engine.costs import DataShape, get_data_shape
from adapted_dbn.engine.inputs import DensityInputs
from adapted_dbn.engine.likelihood_scoring import LikelihoodResult, WeightedRows, set_refit_epochs
from adapted_dbn.engine.loop import StageOutput
from adapted_dbn.engine.model_export import build_rbm_model
from adapted_dbn.engine.stages import Trial
from adapted_dbn.inference.likelihood import BidirectionalEstimate
from adapted_dbn.results.store import Row
from adapted_dbn.serialization.keys import ESTIMATE_KEYS, to_stored_dict
from adapted_dbn.serialization.model_file import SavedModel
from adapted_dbn.settings import Settings
from adapted_dbn.sweep.task import Task, Validation, normalize_weights, summarize_settings

# Keys of `RBM.likelihood_curve_`, and their columns in the store.
_CURVE_COLUMNS = {
    "train_nll": "train_nll_curve",
    "valid_nll": "valid_nll_curve",
    "valid_nll_reverse": "valid_nll_reverse_curve",
}


class DensityTask(Task[DensityInputs]):
    def _make_inputs(self, includes_valid: bool) -> DensityInputs:
        folds = self.folds
        table = folds.table
        splits = [table.rows, cast(Split, table.valid)] if includes_valid else [table.rows]
        weight = normalize_weights(concatenate_splits(splits).weight)
        weights = {folds.refit_name if includes_valid else folds.name: weight}
        if folds.assignment is not None and folds.indices:
            # Zero weights hold the fold out, so that the refit compiles nothing new.
            weight = np.ones(len(table.rows.y), np.float32) if weight is None else weight
            weights = {folds.name: weight * (folds.assignment == NO_FOLD), folds.refit_name: weight}
        parts = [split.cells for split in splits]
        shape = table.row_shape or table.image_shape
        return DensityInputs(parts, table.data_kind, weights, None, shape, table.counted_rows)

    @cached_property
    def scored_rows(self) -> tuple[WeightedRows, WeightedRows]:
        """The fold's training rows and its validation rows."""
        train, valid = self.folds.split_first_fold()
        return WeightedRows(train.cells, train.weight), WeightedRows(valid.cells, valid.weight)

    def estimate_shape(self, settings: Sequence[Settings]) -> DataShape:
        widest = max(settings, key=lambda candidate: candidate.bins)
        return get_data_shape(self.inputs.get_trial_data(self.folds.name, widest))

    def list_fold_trials(self, trial: Trial) -> list[Trial]:
        """Return the trial of the scored first RBM. Only the refit trains upper layers."""
        return [trial.replace(upper="", hidden_units="binary") if trial.settings.upper else trial]

    def make_refit_trial(self, trial: Trial, validation: Validation) -> Trial:
        refit = dataclasses.replace(trial, data=self.folds.refit_name)
        if not self.folds.indices:
            return refit.replace(checkpoints=0)
        return (
            set_refit_epochs(refit, int(validation.row["kept_epoch"])) if validation.row else refit
        )

    def score_stage_output(self, trial: Trial, output: StageOutput) -> LikelihoodResult | None:
        scorer = self.inputs.make_scorer(trial)._replace(chains=output.checkpoints[0].state.chains)
        return scorer.score_checkpoints(output, *self.scored_rows)

    def score_trial(self, trial: Trial, outputs: Sequence[StageOutput]) -> Row:
        likelihood: LikelihoodResult = outputs[0].likelihood
        return {
            **make_nll_columns("valid", likelihood.valid_nll),
            "valid_score": likelihood.score[0],
            "valid_tie_break": likelihood.score[1],
            "kept_epoch": likelihood.kept_epoch,
            "checkpoint_epochs": likelihood.epochs,
            "train_nll_curve": likelihood.train_curve,
            "valid_nll_curve": [point.forward for point in likelihood.valid_curve],
            "valid_nll_reverse_curve": [point.reverse for point in likelihood.valid_curve],
        }

    def compute_prior_score(self, trial: Trial) -> float:
        return math.inf  # A likelihood ranks trials at any epoch count.

    def build_model(
        self, trial: Trial, output: StageOutput, validation: Validation, is_refit: bool
    ) -> SavedModel:
        inputs = self.refit_inputs if is_refit else self.inputs
        kept_epoch = int(validation.row["kept_epoch"]) if validation.row and not is_refit else None
        return build_rbm_model(
            trial, output, inputs.make_scorer(trial), self.folds.table, kept_epoch
        )

    def describe_search(self, ranked: Sequence[tuple[Trial, Row]]) -> dict[str, Any]:
        required_names = ("hidden", "bins", "l1_cost", "weight_cost")
        search = summarize_settings([trial for trial, _ in ranked], required_names)
        for summary, (_, row) in zip(search, ranked, strict=True):
            summary["kept_epoch"] = int(row["kept_epoch"])
            summary["valid_nll"] = float(row["valid_nll"])
        _, best_row = ranked[0]
        curve = {key: list(map(float, best_row[name])) for key, name in _CURVE_COLUMNS.items()}
        epochs = list(map(int, best_row["checkpoint_epochs"]))
        return {"search": search, "curve": {"epoch": epochs, **curve}}


def make_nll_columns(split: str, nll: BidirectionalEstimate) -> Row:
    """Return the store's columns for the negative log-likelihood of `split`."""
    estimates = {
        f"{split}_nll_{key}": value for key, value in to_stored_dict(nll, ESTIMATE_KEYS).items()
    }
    return {f"{split}_nll": nll.worse, **estimates}
