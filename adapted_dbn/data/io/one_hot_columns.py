"""Detects a label column that is one of several one-hot columns, whose others would leak it."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from shlex import quote

import numpy as np

from adapted_dbn.data.cells import Cells, format_list
from adapted_dbn.data.io.column_roles import ColumnRoles
from adapted_dbn.data.io.dataframes import MIN_INDEX_ROWS
from adapted_dbn.data.labels import Labels
from adapted_dbn.data.value_parsing import parse_cell
from adapted_dbn.errors import InputError


def require_single_label_column(
    column_names: Sequence[str],
    roles: ColumnRoles,
    cells: Cells,
    labels: Labels,
    kept: Collection[int],
) -> None:
    """Reject a label that is one-hot with adjacent features, unless one of them is in `kept`."""
    if roles.label is None:
        return
    label_index = sum(column < roles.label for column in roles.features)
    columns = [roles.features[n] for n in _find_one_hot_features(cells, labels, label_index)]
    if not columns or any(column in kept for column in columns):
        return
    label_name = column_names[roles.label]
    names = [column_names[column] for column in columns]
    positions = quote(",".join(_format_flag_item(column_names, column) for column in columns))
    raise InputError(
        f"the label {label_name!r} and column(s) {format_list(names)} are one-hot, so these "
        "features determine the label; replace them with one column of classes and pass "
        f"--label_column, or pass --ignore_columns={positions} to predict {label_name!r} alone, "
        "or list them in --keep_columns if they are features"
    )


def _format_flag_item(column_names: Sequence[str], column: int) -> str:
    name = column_names[column]
    return name if name and "," not in name else str(column + 1)


def _find_one_hot_features(cells: Cells, labels: Labels, label_index: int) -> list[int]:
    """Return the features around `label_index` that, with the label, have one 1 in each row."""
    values = [parse_cell(text) for text in labels.texts]
    if set(values) - {None} != {0, 1}:
        return []
    label = np.array(values, float)[labels.codes]
    rows = np.flatnonzero(~np.isnan(label))
    if len(rows) < MIN_INDEX_ROWS:
        return []
    is_positive = label[rows] == 1
    left = _accumulate_disjoint_columns(cells, rows, is_positive, reversed(range(label_index)))
    right_columns = range(label_index, cells.numbers.shape[1])
    right = _accumulate_disjoint_columns(cells, rows, is_positive, right_columns)
    negative_count = int(np.count_nonzero(~is_positive))
    right_widths = {count: width for width, count in reversed(list(enumerate(right)))}
    for left_width, count in enumerate(left):
        if (right_width := right_widths.get(negative_count - count)) is not None:
            columns = list(range(label_index - left_width, label_index + right_width))
            if cells.numbers[np.ix_(rows[~is_positive], columns)].any(1).all():
                return columns
    return []


def _accumulate_disjoint_columns(
    cells: Cells, rows: np.ndarray, is_positive: np.ndarray, columns: Iterable[int]
) -> list[int]:
    """Return the cumulative count of ones, from 0, while `columns` are binary and exclusive."""
    is_covered = is_positive.copy()
    counts = []
    for column in columns:
        numbers = cells.numbers[rows, column]
        is_one = numbers == 1
        is_binary = column not in cells.values and (is_one | (numbers == 0)).all()
        if not is_binary or (is_one & is_covered).any():
            break
        is_covered |= is_one
        counts.append(int(np.count_nonzero(is_one)))
    return list(itertools.accumulate(counts, initial=0))
