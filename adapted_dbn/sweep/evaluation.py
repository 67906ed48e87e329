"""Saving and evaluating a winner's model. No other code reads the test rows."""

import dataclasses
import json
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from adapted_dbn.data import Dataset
from adapted_dbn.engine.cache_keys import compute_digest
from adapted_dbn.engine.stages import Trial
from adapted_dbn.errors import InputError
from adapted_dbn.inference.prediction import load_bins, load_network, predict_class_probabilities
from adapted_dbn.metrics import METRICS, MetricFn, compute_error_rate
from adapted_dbn.results.class_metrics import compute_class_metrics
from adapted_dbn.results.intervals import compute_jackknife_values, is_significantly_lower
from adapted_dbn.results.store import Row, append_rows, read_table
from adapted_dbn.results.text import sanitize_file_name
from adapted_dbn.serialization.model_file import SavedModel, read_model, write_model
from adapted_dbn.sweep import baselines
from adapted_dbn.sweep.density import DensityTask
from adapted_dbn.sweep.finalization import FittedModel, get_model_key
from adapted_dbn.sweep.importance import compute_column_importance
from adapted_dbn.sweep.likelihoods import evaluate_density
from adapted_dbn.sweep.plan import Plan
from adapted_dbn.sweep.task import Task

_REQUIRED_METRICS = ("error", "balanced_error", "log_loss")


@dataclasses.dataclass(eq=False)
class Evaluator:
    """Evaluates the models of one plan, and writes them and their scores to the store."""

    plan: Plan
    dataset: Dataset
    store_path: Path
    _baseline_datasets: dict[str, Dataset] = dataclasses.field(default_factory=dict)

    @cached_property
    def _model_paths(self) -> dict[str, str]:
        stored = read_table(self.store_path, "evaluations")
        return dict(zip(stored.evaluation, stored.model, strict=True))

    def needs_model(self, winner: Trial, selection: str = "", *, restores_models: bool) -> bool:
        """Return whether `winner` lacks an evaluation or, with `restores_models`, a valid file."""
        path = self._model_paths.get(get_model_key(self.plan, winner, selection))
        try:
            return path is None or (restores_models and not read_model(self.store_path / path))
        except InputError:
            return True

    def evaluate_model(self, fitted: FittedModel) -> None:
        winner, model, _, average = fitted
        task = self.plan.tasks[winner.data]
        refit = bool(self.plan.grid.refit)
        if isinstance(task, DensityTask):
            scores, model = evaluate_density(task, self.dataset.test, model)
        else:
            dataset = self._get_baseline_dataset(task)
            importance = []
            if average and not dataset.source:  # A benchmark's columns are pixels.
                importance = compute_column_importance(task, average.fold_models)
            scores = _evaluate_classifier(dataset, winner, model, refit, importance)
        if average:
            scores |= {"average_of": average.selection, "average_valid_score": average.valid_score}
        key = get_model_key(self.plan, winner, average.selection if average else "")
        last_bias = model.layers[-1]["bias"] if model.layers else model.rbms[-1]["hidden_bias"]
        # Weights vary by device. Hashing them into the name lets merged stores keep both.
        tag = compute_digest(key, last_bias.tolist())[:12]
        prefix = "-".join(map(sanitize_file_name, (self.dataset.name, winner.method.name)))
        name = f"models/{prefix}-{tag}.npz"
        write_model(self.store_path / name, model)
        row = {"evaluation": key, "trial": winner.id, "refit": refit, "model": name, **scores}
        append_rows(self.store_path, "evaluations", [row])

    def _get_baseline_dataset(self, task: Task) -> Dataset:
        """Return the dataset with the task's first fold as its splits, for the baselines."""
        folds = task.folds
        if folds.name not in self._baseline_datasets:
            train, valid = folds.split_first_fold()
            dataset = dataclasses.replace(self.dataset, train=train, valid=valid)
            self._baseline_datasets[folds.name] = dataset
        return self._baseline_datasets[folds.name]


class _Scorer(NamedTuple):
    """A metric, its weighted test targets, and the prior baseline under the same weights."""

    measure: MetricFn
    targets: np.ndarray
    prior_log_p: np.ndarray

    def compute_costs(self, log_p: np.ndarray) -> np.ndarray:
        return compute_jackknife_values(self.measure, log_p, self.targets)

    def is_at_chance(self, log_p: np.ndarray) -> bool:
        # With equal row weights, per-row errors are exact and much faster than the jackknife.
        if self.measure is compute_error_rate and np.ptp(self.targets.sum(1)) == 0:
            labels = self.targets.argmax(1)
            return not is_significantly_lower(
                log_p.argmax(1) != labels, self.prior_log_p.argmax(1) != labels
            )
        return not is_significantly_lower(
            self.compute_costs(log_p), self.compute_costs(self.prior_log_p)
        )


def _make_scorers(dataset: Dataset, winner: Trial, refit: bool) -> tuple[dict[str, _Scorer], str]:
    """Return the scorers by name, and the name of the one that selected `winner`."""
    class_count = len(dataset.classes)
    settings = winner.settings
    splits = dataset.train_and_valid if refit else dataset.train, dataset.test
    unweighted = [np.equal.outer(split.y, range(class_count)).astype(float) for split in splits]
    weighted = [
        baselines.compute_weighted_targets(split, class_count, settings.class_weight)
        for split in splits
    ]

    def make_scorer(name: str, train: np.ndarray, test: np.ndarray) -> _Scorer:
        return _Scorer(METRICS[name].measure, test, baselines.predict_log_prior(train, len(test)))

    scorers = {
        name: make_scorer(name, *unweighted) for name in (*_REQUIRED_METRICS, settings.metric)
    }
    if all(map(np.allclose, unweighted, weighted)):
        return scorers, settings.metric
    selection_metric = f"weighted_{settings.metric}"
    return scorers | {selection_metric: make_scorer(settings.metric, *weighted)}, selection_metric


def _evaluate_classifier(
    dataset: Dataset,
    winner: Trial,
    model: SavedModel,
    refit: bool,
    importance: list[dict[str, Any]],
) -> Row:
    probabilities = predict_class_probabilities(
        load_network(model), dataset.test.x, None, load_bins(model)
    )
    log_p = baselines.compute_clipped_log(probabilities)
    scorers, selection_metric = _make_scorers(dataset, winner, refit)
    is_misclassified = log_p.argmax(1) != dataset.test.y
    scores = {
        name: float(scorer.measure(log_p, scorer.targets)) for name, scorer in scorers.items()
    }
    row = {
        "test_error": float(is_misclassified.mean()),
        "test_log_loss": scores["log_loss"],
        "test_score": scores[selection_metric],
        "test_rows": len(is_misclassified),
        "mistakes": np.packbits(is_misclassified).tobytes(),
    }
    if dataset.source:  # A benchmark is compared with published errors, not with baselines.
        return row | {"at_chance": ["error"] * scorers["error"].is_at_chance(log_p)}
    details = _compute_test_details(dataset, winner, refit, log_p, scorers)
    details_json = json.dumps(details | {"chosen_by": selection_metric, "importance": importance})
    return row | {"at_chance": details["winner"]["at_chance"], "test_details": details_json}


def _compute_test_details(
    dataset: Dataset, winner: Trial, refit: bool, log_p: np.ndarray, scorers: dict[str, _Scorer]
) -> dict[str, Any]:
    labels = dataset.test.y
    class_weight = winner.settings.class_weight
    label_count = winner.settings.labels
    linear_name = "linear model"
    if class_weight != "none":
        linear_name += f", {class_weight}"
    if label_count:
        linear_name += f", {label_count:,} labels"

    def describe_predictions(predicted_log_p: np.ndarray) -> dict[str, Any]:
        return compute_class_metrics(predicted_log_p, labels) | {
            "costs": {
                name: scorer.compute_costs(predicted_log_p).tolist()
                for name, scorer in scorers.items()
            },
            "at_chance": [
                name for name, scorer in scorers.items() if scorer.is_at_chance(predicted_log_p)
            ],
        }

    linear_log_p = baselines.predict_linear_log_p(dataset, refit, class_weight)
    prior_details = compute_class_metrics(scorers["error"].prior_log_p, labels) | {
        "costs": {
            name: scorer.compute_costs(scorer.prior_log_p).tolist()
            for name, scorer in scorers.items()
        },
        "at_chance": [],
    }
    return {
        "classes": dataset.classes,
        "class_rows": np.bincount(labels, minlength=len(dataset.classes)).tolist(),
        "winner": describe_predictions(log_p),
        "baselines": {
            linear_name: describe_predictions(linear_log_p),
            "always guessing": prior_details,
        },
    }
