"""Detect new rows that are unlike the training rows, and so make predictions unreliable."""

from collections.abc import Sequence

import numpy as np

from adapted_dbn.data.cells import Cells, format_list, get_column_name
from adapted_dbn.data.encoding.categories import UNKNOWN, find_value_indices
from adapted_dbn.data.encoding.encoder import Encoder
from adapted_dbn.data.encoding.narrow_range import find_narrow_columns

_INSPECTED_ROWS = 100
# A cell is out of range if it exceeds its column's training range by this fraction of it.
DEFAULT_RANGE_MARGIN = 0.5
_MAX_OUT_OF_RANGE_FRACTION = 0.2  # Of a column's cells.
_MIN_OUT_OF_RANGE_COUNT = 3  # Over all columns, since a single cell is only an outlier.


def detect_distribution_shift(
    encoder: Encoder,
    cells: Cells,
    names: Sequence[str] | None,
    range_margin: float = DEFAULT_RANGE_MARGIN,
    *,
    is_classifier: bool = True,
) -> dict[int | None, str]:
    """Return warnings by categorical column index, and one under None for numeric columns."""
    messages: dict[int | None, str] = {}
    subsample = cells.get_dense_rows(slice(0, None, 1 + cells.count // _INSPECTED_ROWS))
    if columns := _find_out_of_range_columns(encoder, subsample, range_margin):
        messages[None] = (
            f"Many cells of column(s) {_format_columns(names, columns)} lie far outside the "
            "training range. Check whether these rows are in other units."
        )
    elif columns := find_narrow_columns(encoder, subsample, is_classifier):
        messages[None] = (
            f"The cells of column(s) {_format_columns(names, columns)} occupy a tiny part of the "
            "training range. Check whether these rows are in other units."
        )
    for column in (column for column in encoder.categorical if encoder.units[column]):
        if unknown := _find_unknown_categories(encoder, cells, column):
            messages[column] = (
                f"Column {get_column_name(names, column)!r} has values that the model does not "
                f"know: {format_list(unknown, 5)}."
            )
    return messages


def _format_columns(names: Sequence[str] | None, columns: list[int]) -> str:
    return format_list([get_column_name(names, column) for column in columns], 5)


def _find_out_of_range_columns(
    encoder: Encoder, subsample: np.ndarray, range_margin: float
) -> list[int]:
    low, high = encoder.training_range
    margin = range_margin * (high - low)
    is_out_of_range = (subsample < low - margin) | (subsample > high + margin)
    if np.count_nonzero(is_out_of_range) < _MIN_OUT_OF_RANGE_COUNT:
        return []
    counts = is_out_of_range.sum(0) * (high > low)
    counts[list(encoder.categorical)] = 0
    columns = np.flatnonzero(counts > _MAX_OUT_OF_RANGE_FRACTION * len(subsample))
    return columns.tolist() if counts[columns].sum() >= _MIN_OUT_OF_RANGE_COUNT else []


def _find_unknown_categories(encoder: Encoder, cells: Cells, column_index: int) -> list[object]:
    """Return the unknown categories of a column.

    A column with a rare unit is expected to have some, unless it has several and no known one.
    """
    column = encoder.columns[column_index]
    values = cells.values[column_index]
    indexed_values = zip(values, find_value_indices(column.values, values), strict=True)
    unknown: list[object] = [value for value, index in indexed_values if index == UNKNOWN]
    is_expected = column.rare and len(unknown) < max(2, len(values))
    return [] if is_expected else unknown
