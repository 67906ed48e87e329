"""Permutation importance of a table's input columns, on validation rows.

An averaged model has trained on every row, so each fold is scored by the members that held it out.
"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from adapted_dbn.data.cells import get_column_name
from adapted_dbn.inference.prediction import load_bins, load_network, predict_class_probabilities
from adapted_dbn.metrics import apply_class_weight, compute_log_loss
from adapted_dbn.serialization.model_file import SavedModel
from adapted_dbn.sweep.baselines import compute_clipped_log
from adapted_dbn.sweep.task import Task
from adapted_dbn.training.batches import Rows

_PERMUTATIONS_PER_FOLD = 3
_MAX_MULTIPLICATIONS = 1e11  # A few seconds.
_MIN_ROWS = 20  # Of each fold.
_MAX_ROWS = 1000


def compute_column_importance(
    task: Task, fold_models: Sequence[SavedModel]
) -> list[dict[str, Any]]:
    """Return each input column's mean rise in log-loss when it is shuffled, the largest first.

    `std` is over the folds and permutations. The list is empty if the columns are too many.
    """
    table = task.folds.table
    feature_count = table.rows.x.shape[1]
    widths = [len(units) for units in table.encoder.units] if table.encoder else [1] * feature_count
    weight_count = sum(layer["weights"].size for model in fold_models for layer in model.layers)
    row_count = int(_MAX_MULTIPLICATIONS / (len(widths) * _PERMUTATIONS_PER_FOLD * weight_count))
    if row_count < _MIN_ROWS:
        return []
    folds = (cast(Rows, task.inputs.sets[name].valid) for name in task.folds.names)
    increases = np.hstack(
        [
            _permute_columns(model, rows, widths, min(row_count, _MAX_ROWS))
            for model, rows in zip(fold_models, folds, strict=True)
        ]
    )
    columns = (
        {
            "column": get_column_name(table.feature_names, index),
            "mean": row.mean(),
            "std": row.std(),
        }
        for index, row in enumerate(increases)
    )
    return sorted(columns, key=lambda column: -column["mean"])


def _permute_columns(
    model: SavedModel, rows: Rows, widths: Sequence[int], max_row_count: int
) -> np.ndarray:
    """Return the increases in log-loss, of shape (columns, permutations)."""
    # Imported lazily, because benchmark grids do not need scikit-learn.
    from sklearn.dummy import DummyClassifier
    from sklearn.inspection import permutation_importance

    all_targets = apply_class_weight(rows.host_weighted_targets, model.settings["class_weight"])
    unpadded = np.flatnonzero(all_targets.any(1))
    indices = np.random.RandomState(0).permutation(unpadded)[:max_row_count]
    if not len(indices):
        return np.zeros((len(widths), 0))
    unit_columns = np.repeat(np.arange(len(widths)), widths)
    network = load_network(model)
    block_size = min(len(rows.y), max_row_count)  # Equal for all folds, which share a program.

    def compute_score(_: object, source_rows: np.ndarray, targets: np.ndarray) -> float:
        x = rows.x[source_rows[:, unit_columns], np.arange(len(unit_columns))]
        probabilities = predict_class_probabilities(
            network, x, None, load_bins(model), sizes=(block_size,)
        )
        return -compute_log_loss(compute_clipped_log(probabilities), targets)

    # Each cell names the row that it is read from, so all units of a column move together.
    source_rows = np.tile(indices[:, None], len(widths))
    return permutation_importance(
        DummyClassifier(),  # `compute_score` holds the model.
        source_rows,
        all_targets[indices],
        scoring=compute_score,
        n_repeats=_PERMUTATIONS_PER_FOLD,
        random_state=0,
    ).importances
