"""The interface between the pipeline and classification or density estimation."""

import abc
import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from adapted_dbn.engine.costs import DataShape
from adapted_dbn.engine.inputs import Inputs
from adapted_dbn.engine.likelihood_scoring import LikelihoodResult
from adapted_dbn.engine.loop import StageOutput
from adapted_dbn.engine.stages import Trial
from adapted_dbn.results.store import Row
from adapted_dbn.serialization.model_file import SavedModel
from adapted_dbn.settings import Settings
from adapted_dbn.sweep.folds import Folds
from adapted_dbn.sweep.presets import Protocol


class Validation(NamedTuple):
    """The validation results of one trial. Both fields are None if no row was held out."""

    row: Row | None = None  # Its row in the store.
    predictions: np.ndarray | None = None  # See `Task.collect_predictions`.


@dataclasses.dataclass(frozen=True, eq=False)
class Task[TaskInputs: Inputs](abc.ABC):
    folds: Folds
    protocol: Protocol

    @cached_property
    def inputs(self) -> TaskInputs:
        return self._make_inputs(includes_valid=False)

    @cached_property
    def refit_inputs(self) -> TaskInputs:
        """The refit's row sets. Without a predefined fold, they are among `inputs`."""
        return self._make_inputs(includes_valid=True) if self.folds.table.valid else self.inputs

    @property
    def averages_folds(self) -> bool:
        """Whether averaging replaces the refit, because each row trains some fold."""
        return self.protocol.averages and len(self.folds.indices) > 1

    @abc.abstractmethod
    def _make_inputs(self, includes_valid: bool) -> TaskInputs:
        """Return the engine's row sets. `includes_valid` trains on the predefined fold too."""

    @abc.abstractmethod
    def estimate_shape(self, settings: Sequence[Settings]) -> DataShape:
        """Return the size of the problem, for estimates of time and memory."""

    @abc.abstractmethod
    def list_fold_trials(self, trial: Trial) -> list[Trial]:
        """Return what is trained to validate `trial`: one trial for each fold."""

    @abc.abstractmethod
    def make_refit_trial(self, trial: Trial, validation: Validation) -> Trial:
        """Return the trial that trains `trial`'s settings on all rows."""

    def score_stage_output(self, trial: Trial, output: StageOutput) -> LikelihoodResult | None:
        """Score a density model in the worker thread, as AIS is slow. None means diverged."""
        raise NotImplementedError

    def collect_predictions(self, outputs: Sequence[StageOutput]) -> np.ndarray:
        """Return a classifier's out-of-fold log-probabilities, fold after fold."""
        raise NotImplementedError

    @abc.abstractmethod
    def score_trial(self, trial: Trial, outputs: Sequence[StageOutput]) -> Row:
        """Return the store's validation columns, from the output of each fold."""

    @abc.abstractmethod
    def compute_prior_score(self, trial: Trial) -> float:
        """Return the validation score that a halving rung must beat to prune anything."""

    @abc.abstractmethod
    def build_model(
        self, trial: Trial, output: StageOutput, validation: Validation, is_refit: bool
    ) -> SavedModel:
        """Return the model that `output` holds."""

    def has_collapsed(self, trial: Trial, predictions: np.ndarray | None) -> bool:
        """Return whether `trial` has collapsed, by its out-of-fold `predictions`."""
        return False

    def has_refit_collapsed(self, trial: Trial, model: SavedModel, validation: Validation) -> bool:
        """Return whether `model` has collapsed, by its predictions for its training rows."""
        return False

    @abc.abstractmethod
    def describe_search(self, ranked: Sequence[tuple[Trial, Row]]) -> dict[str, Any]:
        """Return the model's `details` for the finite candidates, which come best first."""


def normalize_weights(weight: np.ndarray | None) -> np.ndarray | None:
    """Return weights with a mean of 1, as their scale would otherwise act as a learning rate."""
    if weight is None:
        return None
    return (weight / weight.mean(dtype=np.float64)).astype(np.float32)


def summarize_settings(
    trials: Sequence[Trial], required_names: Sequence[str]
) -> list[dict[str, Any]]:
    """Return each trial's values of `required_names`, and of the settings that vary."""
    settings = [trial.applied_settings for trial in trials]
    first = settings[0]
    varied = [name for name in first if any(other[name] != first[name] for other in settings)]
    return [{name: values[name] for name in (*required_names, *varied)} for values in settings]
