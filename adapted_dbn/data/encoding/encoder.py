"""Encode the columns of a table as visible units in [0, 1]."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from adapted_dbn.data.cells import Cells, ColumnType, iter_row_blocks
from adapted_dbn.data.encoding.categories import (
    MISSING,
    UNKNOWN,
    compute_min_count,
    count_categories,
    find_value_indices,
    sort_values,
)
from adapted_dbn.data.encoding.marginals import Marginal, encode_thermometer
from adapted_dbn.data.encoding.scaler import (
    Scaler,
    fit_scaler_and_medians,
    make_identity_scaler,
    scale,
    unscale,
)
from adapted_dbn.data.sparse import compute_range_rows, is_sparse
from adapted_dbn.data.value_parsing import Value
from adapted_dbn.errors import InputError

MAX_CATEGORIES = 200  # Per column of a classifier. Less frequent values share the rare unit.


class Column(NamedTuple):
    """The encoding of one input column: its value units, then a rare and a missing-value unit.

    Attributes
    ----------
    kind : {"number", "two-valued", "category"}
        A category has one unit per value. The other kinds have one value unit.
    values : tuple
        The categories, or the values that a two-valued categorical column encodes as 0 and 1.
    fill : float or None
        The number that replaces a missing value in a numeric column, or None if there is none.
    rare : bool
        Whether rare and unknown categories share an extra unit.
    gaps : bool
        Whether an extra unit indicates a missing value.
    rare_count : int
        The number of distinct training values that share the rare unit.
    """

    kind: Literal["number", "two-valued", "category"]
    values: tuple[Value, ...] = ()
    fill: float | None = None
    rare: bool = False
    gaps: bool = False
    rare_count: int = 0

    @property
    def is_categorical(self) -> bool:
        return self.kind == "category" or bool(self.values)

    @property
    def width(self) -> int:
        return (len(self.values) if self.kind == "category" else 1) + self.rare + self.gaps


@dataclass(frozen=True, eq=False)
class Encoder:
    """A fitted mapping from input columns to visible units in [0, 1].

    Attributes
    ----------
    columns : tuple of Column
        The `kind` and `values` of each input column.
    scaler : Scaler
        One entry per input column. Those of categorical columns are unused.
    marginals : mapping of int to Marginal
        For a density model, the binned columns by index. Each has one unit per cut point.
    rows : int
        For a density model, the number of training rows. 0 for a classifier.
    types : tuple of ColumnType
        The dtype of each input column. Empty for a numeric array.
    units : tuple of range
        The indices of the units of each input column.
    """

    columns: tuple[Column, ...]
    scaler: Scaler
    marginals: Mapping[int, Marginal] = field(default_factory=dict)
    rows: int = 0
    types: tuple[ColumnType, ...] = ()

    @property
    def keeps_missing_values(self) -> bool:
        """Whether missing and unknown values are encoded as NaN, for the model to impute."""
        return self.rows > 0

    @cached_property
    def units(self) -> tuple[range, ...]:
        """The indices of the units of each input column."""
        widths = [column.width for column in self.columns]
        for n, marginal in self.marginals.items():
            widths[n] = len(marginal.cuts)
        ends = itertools.accumulate(widths, initial=0)
        return tuple(itertools.starmap(range, itertools.pairwise(ends)))

    @property
    def width(self) -> int:
        return self.units[-1].stop

    @cached_property
    def categorical(self) -> tuple[int, ...]:
        return tuple(n for n, column in enumerate(self.columns) if column.is_categorical)

    @cached_property
    def categories(self) -> dict[int, tuple[Value, ...]]:
        """The known values of each categorical column, by its index."""
        return {n: self.columns[n].values for n in self.categorical}

    @cached_property
    def only_scales(self) -> bool:
        """Whether each column is one number, so that encoding a complete row equals `scale`."""
        has_indicators = any(column.gaps for column in self.columns)
        return not (self.categorical or self.marginals or has_indicators)

    @cached_property
    def fills_missing_numbers(self) -> bool:
        return any(column.fill is not None for column in self.columns)

    @property
    def allows_missing(self) -> bool:
        """False for the numeric models of older formats, which store no `Column.fill`."""
        return self.keeps_missing_values or self.fills_missing_numbers or not self.only_scales

    def can_scale(self, cells: Cells) -> bool:
        """Return whether encoding `cells` equals `scale`."""
        return self.only_scales and not (self.fills_missing_numbers and contains_nan(cells.numbers))

    @cached_property
    def training_range(self) -> np.ndarray:
        """The training minimum and maximum of each column, with shape (2, n_columns)."""
        return unscale(self.scaler, np.array([[0.0], [1.0]]))


def fit_encoder(cells: Cells, counted_rows: np.ndarray | slice = slice(None)) -> Encoder:
    """Fit a classifier's encoder. `cells` must hold training rows only.

    Only the rows `counted_rows` count towards a common category.
    """
    x = cells.numbers
    if cells.values or contains_nan(x):
        parts = (_fit_column(cells, n, counted_rows) for n in range(x.shape[1]))
        columns, scalers = zip(*parts, strict=True)
        scaler = Scaler(*map(np.concatenate, zip(*scalers, strict=True)))
    else:
        columns, scaler = _fit_numeric_columns(x)
    encoder = Encoder(columns, scaler, types=select_column_types(cells, columns))
    return require_units(encoder, cells.count)


def require_units(encoder: Encoder, row_count: int) -> Encoder:
    if not encoder.width:
        raise InputError(
            f"expected at least one usable feature column; all {len(encoder.columns)} are empty "
            f"or hold only values that too few distinct rows share (n_samples={row_count})"
        )
    return encoder


def select_column_types(cells: Cells, columns: Sequence[Column]) -> tuple[ColumnType, ...]:
    """Return the types of `cells`, with only the categories that `columns` keep."""
    types = list(cells.types)
    for n in (n for n, column_type in enumerate(types) if column_type.ordered is not None):
        kept = set(columns[n].values)
        ordered = tuple(value for value in cells.values[n] if value in kept)
        # A site of an alignment also keeps the letters that occur only at other sites.
        categories = ordered if len(ordered) == len(kept) else columns[n].values
        types[n] = types[n]._replace(categories=categories)
    return tuple(types)


def contains_nan(x: np.ndarray) -> bool:
    return x.dtype.kind == "f" and bool(np.isnan(x.min()))


def find_non_binary_columns(x: np.ndarray) -> np.ndarray:
    """Return, for each column of `x`, whether it has more than two distinct values."""
    return ((x > np.fmin.reduce(x)) & (x < np.fmax.reduce(x))).any(0)


def _classify_numeric_columns(x: np.ndarray) -> list[Literal["number", "two-valued"]]:
    # The first 256 rows exclude most columns cheaply.
    candidates = np.flatnonzero(~find_non_binary_columns(x[:256]))
    candidate_values = x[:, candidates]
    is_two_valued = np.zeros(x.shape[1], bool)
    is_two_valued[candidates] = ~find_non_binary_columns(candidate_values) & (
        candidate_values != candidate_values[:1]
    ).any(0)
    return ["two-valued" if two else "number" for two in is_two_valued]


def _fit_numeric_columns(x: np.ndarray) -> tuple[tuple[Column, ...], Scaler]:
    # The lower median is an observed value, so a two-valued column stays two-valued.
    scaler, medians = fit_scaler_and_medians(x)
    pairs = zip(_classify_numeric_columns(compute_range_rows(x)), medians.tolist(), strict=True)
    return tuple(Column(kind, fill=median) for kind, median in pairs), scaler


def _fit_column(
    cells: Cells, index: int, counted_rows: np.ndarray | slice
) -> tuple[Column, Scaler]:
    numbers = cells.numbers[:, index]
    observed = numbers[~np.isnan(numbers)][:, None]
    scaler = make_identity_scaler(1)
    column = Column("category")  # An empty column gets no unit, so its later values are ignored.
    if index in cells.values:
        column = fit_categories(cells, index, counted_rows, MAX_CATEGORIES)
    elif len(observed):
        (column,), scaler = _fit_numeric_columns(observed)
    return column._replace(gaps=bool(column.width) and len(observed) < len(numbers)), scaler


def fit_categories(
    cells: Cells, index: int, counted_rows: np.ndarray | slice, max_count: int | None = None
) -> Column:
    """Give a unit to each common value of the column `index`, up to the `max_count` most common."""
    codes = cells.numbers[:, index]
    counts = count_categories(cells.values[index], codes[counted_rows])
    min_count = compute_min_count(sum(counts.values()))
    common = sort_values(value for value, count in counts.items() if count >= min_count)
    retained = sort_values(sorted(common, key=lambda value: -counts[value])[:max_count])
    if not retained:
        return Column("category")
    # An uncounted row is a copy of a counted one, so `counts` has every value.
    rare_count = find_value_indices(retained, list(counts)).count(UNKNOWN)
    is_two_valued = len(retained) == 2 and not rare_count
    kind: Literal["two-valued", "category"] = "two-valued" if is_two_valued else "category"
    return Column(kind, retained, rare=rare_count > 0, rare_count=rare_count)


def encode_cells(encoder: Encoder, cells: Cells) -> np.ndarray:
    """Return float32 units of shape (n_rows, n_units).

    The categorical columns of `cells` must be those of `encoder`.
    """
    if is_sparse(cells.numbers):
        return _scale_sparse_matrix(encoder.scaler, cells.numbers)
    encoded = np.empty((cells.count, encoder.width), np.float32)
    encode_block = make_block_encoder(encoder, cells)
    for rows in iter_row_blocks(*encoded.shape):
        encoded[rows] = encode_block(rows)
    return encoded


def _scale_sparse_matrix(scaler: Scaler, x: Any) -> Any:
    scaled = x.astype(np.float32)
    for block in iter_row_blocks(x.nnz, 1):
        block_scaler = Scaler(*(field[x.indices[block]] for field in scaler))
        scaled.data[block] = scale(block_scaler, x.data[block])
    return scaled


def make_block_encoder(encoder: Encoder, cells: Cells) -> Callable[[slice], np.ndarray]:
    """Return a function that encodes a slice of the rows. Categories are looked up only once."""
    x = cells.numbers
    columns = encoder.columns
    units = encoder.units
    if encoder.can_scale(cells):
        return lambda rows: scale(encoder.scaler, x[rows])
    numeric = [
        n
        for n, column in enumerate(columns)
        if not (column.is_categorical or n in encoder.marginals)
    ]
    scaler = Scaler(*(entries[numeric] for entries in encoder.scaler))
    fills = np.array([columns[n].fill for n in numeric], float)
    with_indicator = [n for n in numeric if columns[n].gaps]
    value_units = [units[n][0] for n in numeric]
    indicator_units = [units[n][-1] for n in with_indicator]
    value_indices = {
        n: cells.map_categories(n, find_value_indices(columns[n].values, cells.values[n]), MISSING)
        for n in encoder.categorical
        if units[n]
    }

    def encode_block(rows: slice) -> np.ndarray:
        numbers = x[rows][:, numeric]
        block = np.empty((len(numbers), encoder.width), np.float32)
        block[:, value_units] = scale(scaler, np.where(np.isnan(numbers), fills, numbers))
        block[:, indicator_units] = np.isnan(x[rows][:, with_indicator])
        for n, indices in value_indices.items():
            block[:, units[n].start : units[n].stop] = _encode_categories(encoder, n, indices[rows])
        for n, marginal in encoder.marginals.items():
            block[:, units[n].start : units[n].stop] = encode_thermometer(marginal, x[rows, n])
        return block

    return encode_block


def _encode_categories(encoder: Encoder, column_index: int, indices: np.ndarray) -> np.ndarray:
    """Return the units of a column for `indices` into its values, `UNKNOWN` or `MISSING`."""
    column = encoder.columns[column_index]
    value_states = [1] if column.kind == "two-valued" else range(len(column.values))
    unit_states = np.array([*value_states, *[UNKNOWN] * column.rare, *[MISSING] * column.gaps])
    units = (indices[:, None] == unit_states).astype(np.float32)
    if column.kind == "two-valued":
        units[indices < 0, 0] = 0.5
    if encoder.keeps_missing_values:
        units[(indices == MISSING) | ((indices == UNKNOWN) & (not column.rare))] = np.nan
    return units
