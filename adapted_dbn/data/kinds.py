"""Resolve `data_kind`, which selects the recipe, once from the input columns."""

from typing import Literal, NamedTuple, cast, get_args

import numpy as np

from adapted_dbn.data.cells import Cells, iter_row_blocks
from adapted_dbn.data.encoding.encoder import find_non_binary_columns
from adapted_dbn.data.sparse import compute_range_rows, is_sparse, to_dense
from adapted_dbn.errors import InputError

DataKind = Literal["table", "images", "sequences"]
DATA_KINDS: tuple[DataKind, ...] = get_args(DataKind)

# The test for flattened images. None of its terms depends on the number of columns.
_MIN_SPAN_FRACTION = 0.9  # Of the range of all cells, for the median non-constant column.
_MIN_DISTINCT_VALUES = 12  # Counts and Likert items have fewer.
_MIN_SATURATED_FRACTION = 0.25  # Of all cells, at either end of that range.
_FIRST_ROW_COUNT = 1000


class ResolvedKind(NamedTuple):
    name: DataKind = "table"
    may_be_images: bool = False
    """True for undeclared binary columns, where a classifier's search tries both recipes."""


def resolve_data_kind(
    cells: Cells, declared: str | None = None, implied: DataKind | None = None
) -> ResolvedKind:
    """Return the `declared` kind, else the one `implied` by the container, else detect it."""
    is_numeric = not cells.values
    is_categorical = len(cells.values) == cells.numbers.shape[1]
    requirements = {"table": True, "images": is_numeric, "sequences": is_categorical}
    if declared is not None:
        if declared not in DATA_KINDS:
            reason = f"must be one of {', '.join(DATA_KINDS)}, not {declared!r}"
            raise InputError(reason, parameter="data_kind")
        if not requirements[declared]:
            column_type = "numeric" if declared == "images" else "categorical"
            reason = f"is {declared!r}, which requires every column to be {column_type}"
            raise InputError(reason, parameter="data_kind")
        return ResolvedKind(cast(DataKind, declared))
    if implied and requirements[implied]:
        return ResolvedKind(implied)
    return _detect_numeric_kind(cells.numbers) if is_numeric else ResolvedKind("table")


def _detect_numeric_kind(x: np.ndarray) -> ResolvedKind:
    bounds = compute_range_rows(x)
    low = np.fmin.reduce(bounds).astype(float)
    high = np.fmax.reduce(bounds).astype(float)
    varying = np.flatnonzero(high > low)
    if not len(varying):
        return ResolvedKind("table")
    minimum = np.nanmin(low)
    maximum = np.nanmax(high)
    if np.median((high - low)[varying]) < _MIN_SPAN_FRACTION * (maximum - minimum):
        return ResolvedKind("table")
    if not find_non_binary_columns(bounds).any():
        return ResolvedKind("table", may_be_images=True)
    is_saturated = _compute_saturated_fraction(x, minimum, maximum) > _MIN_SATURATED_FRACTION
    # A count of distinct values only grows with the rows, so the first rows usually suffice.
    is_images = is_saturated and any(
        _count_median_distinct(rows, varying) >= _MIN_DISTINCT_VALUES
        for rows in (x[:_FIRST_ROW_COUNT], x)
    )
    return ResolvedKind("images" if is_images else "table")


def _compute_saturated_fraction(x: np.ndarray, minimum: float, maximum: float) -> float:
    saturated_count = 0
    known_count = 0
    for rows in iter_row_blocks(*x.shape):
        block = to_dense(x[rows])
        saturated_count += int(np.count_nonzero((block == minimum) | (block == maximum)))
        known_count += int(np.count_nonzero(~np.isnan(block)))
    return saturated_count / known_count


def _count_median_distinct(x: np.ndarray, columns: np.ndarray) -> float:
    """Return the median over `columns` of the number of distinct values, excluding NaN."""
    transposed = x.T.tocsr() if is_sparse(x) else x.T  # type: ignore[attr-defined]
    counts = []
    for block in iter_row_blocks(len(columns), x.shape[0]):
        ordered = np.sort(to_dense(transposed[columns[block]]), axis=1)
        counts.append(1 + np.count_nonzero(ordered[:, 1:] > ordered[:, :-1], axis=1))
    return float(np.median(np.concatenate(counts)))
