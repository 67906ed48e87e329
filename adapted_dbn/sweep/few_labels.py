"""`--labels=N`: the training and validation rows with all except N labels masked.

The N labels both train and score a trial, by cross-validation. A seed draws its own labels, and
those of a smaller N are among those of a larger one.
"""

import dataclasses

import numpy as np

from adapted_dbn.data.cells import Cells
from adapted_dbn.data.duplicates import compute_row_hashes
from adapted_dbn.data.ordering import identify_rows
from adapted_dbn.data.records import NO_CLASS, concatenate_splits
from adapted_dbn.data.training_table import Table
from adapted_dbn.errors import InputError


def draw_labels(y: np.ndarray, label_count: int, seed: int) -> np.ndarray:
    """Return `y` with `label_count` labels left, drawn from the classes in round robin."""
    order = np.random.RandomState(seed).permutation(np.flatnonzero(y != NO_CLASS))
    rank_in_class = np.empty(len(order), int)
    for label in np.unique(y[order]):
        is_member = y[order] == label
        rank_in_class[is_member] = np.arange(np.count_nonzero(is_member))
    drawn = order[np.argsort(rank_in_class, kind="stable")[:label_count]]
    labels = np.full_like(y, NO_CLASS)
    labels[drawn] = y[drawn]
    return labels


def mask_labels(table: Table, label_count: int, seed: int) -> Table:
    """Return `table` with its validation rows pooled and `label_count` labels. 0 keeps all."""
    if not label_count:
        return table
    rows = concatenate_splits([table.rows, *filter(None, [table.valid])])
    min_count = 2 * len(table.classes)
    max_count = np.count_nonzero(rows.y != NO_CLASS)
    if not min_count <= label_count <= max_count:
        raise InputError(
            f"must be from {min_count:,}, which is two for each class, to the {max_count:,} "
            f"of the training and validation rows, not {label_count:,}",
            parameter="labels",
        )
    row_ids = table.row_ids
    if table.valid:
        cells = Cells(rows.x)
        row_ids = identify_rows(cells, compute_row_hashes([cells])[0], table.data_kind)
    rows = dataclasses.replace(rows, y=draw_labels(rows.y, label_count, seed))
    return dataclasses.replace(table, rows=rows, valid=None, row_ids=row_ids)
