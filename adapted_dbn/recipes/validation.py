"""How many rows a search holds out."""

import math
from typing import NamedTuple

import numpy as np

from adapted_dbn.data.training_table import Table
from adapted_dbn.recipes.candidates import clip_to_int
from adapted_dbn.recipes.summary import summarize_data

VALIDATION_FRACTION = 0.2
_MAX_FOLD_COUNT = 5
_TARGET_ROW_COUNT = 1000  # Over all the folds of a classifier of images.
_MAX_DENSITY_ROW_COUNT = 2000


class FoldScheme(NamedTuple):
    fraction: float  # Of the rows, in each fold.
    fold_count: int


def choose_fold_scheme(table: Table, fraction: float) -> FoldScheme:
    """Return the folds that a search on `table` can afford, given `validation_fraction`."""
    if not fraction:
        return FoldScheme(0.0, 0)
    if table.classes and table.rows.timestamps is not None:  # Only the latest rows are held out.
        return FoldScheme(fraction, 1)
    if not table.classes:  # Each fold would cost a run of AIS.
        return FoldScheme(min(fraction, _MAX_DENSITY_ROW_COUNT / len(table.rows.y)), 1)
    if table.data_kind != "images":  # The model is the average of the folds.
        return FoldScheme(fraction, _MAX_FOLD_COUNT)
    assert table.row_ids is not None
    row_count = len(np.unique(table.row_ids[table.is_labelled]))
    needed_count = math.ceil(_TARGET_ROW_COUNT / (fraction * row_count))
    return FoldScheme(fraction, min(needed_count, _count_folds_within_budget(table)))


def _count_folds_within_budget(table: Table) -> int:
    summary = summarize_data(table)
    # The row budget is for 784 pixels. A step's fixed cost is about that of 100 more.
    row_budget = (300 if summary.has_few_labels else 500) * 884 / (summary.feature_count + 100)
    return clip_to_int(row_budget / summary.labelled_count, 1, _MAX_FOLD_COUNT)
