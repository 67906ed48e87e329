"""Raw tables of features and labels: validated, but not yet split or encoded."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from adapted_dbn.data.cells import Cells, get_column_name
from adapted_dbn.data.dtypes import describe_numeric_dtype, is_category_dtype, to_pandas_or_numpy
from adapted_dbn.data.image_shapes import (
    RowShape,
    flatten_rows,
    get_row_shape,
    require_same_row_shape,
)
from adapted_dbn.data.io.column_matching import match_names
from adapted_dbn.data.io.column_roles import find_columns
from adapted_dbn.data.io.dataframes import Origin, to_cells
from adapted_dbn.data.io.identifiers import SeparatedColumns, separate_identifiers
from adapted_dbn.data.io.options import FileOptions, Names
from adapted_dbn.data.kinds import DataKind
from adapted_dbn.data.labels import Labels, decode_one_hot, to_labels
from adapted_dbn.data.sequences import require_same_sites
from adapted_dbn.data.sparse import is_sparse, to_dense
from adapted_dbn.data.value_parsing import MAX_EXACT_INTEGER
from adapted_dbn.errors import InputError
from adapted_dbn.platform.memory import require_memory


class RawTable(NamedTuple):
    name: str  # the source of the rows, for messages
    cells: Cells
    labels: Labels | None
    weight: np.ndarray | None = None
    feature_names: tuple[str, ...] | None = None
    label_column: str | None = None
    image_shape: tuple[int, int] | None = None
    notes: tuple[str, ...] = ()
    implied_kind: DataKind | None = None
    row_shape: RowShape | None = None
    groups: np.ndarray | None = None  # see `Split`
    timestamps: np.ndarray | None = None


def require_cell_memory(
    operation: str, cell_count: float, cell_bytes: int, limit: float | None = None
) -> None:
    require_memory(f"{operation} (about {cell_count:,.0f} values)", cell_count * cell_bytes, limit)


def build_raw_table(
    name: str,
    x: Any,
    y: ArrayLike | None,
    weight: ArrayLike | None = None,
    *,
    names: Sequence[str] | None = None,
    categorical: Names = None,
    like: RawTable | None = None,
    groups: ArrayLike | None = None,
    timestamps: ArrayLike | None = None,
    missing_values: frozenset[str] | None = None,
) -> RawTable:
    """Build a table from the features `x` and the optional labels `y`.

    `x` is a DataFrame or rows of any shape, which are flattened. For held-out rows, `like` is the
    training table, whose columns they must match.
    """
    try:
        if is_sparse(x):
            require_cell_memory("a dense copy", math.prod(x.shape), x.dtype.itemsize)
        x = to_pandas_or_numpy(x)
        x = x if isinstance(x, pd.DataFrame) else np.asarray(to_dense(x))
        rows, image_shape = _to_rows(x)
        implied_kind = get_implied_kind(x)
        separated = SeparatedColumns(None, None, None)
        if like is None:
            names = _resolve_feature_names(rows, names)
            declared = set(_find_categorical_columns(names, rows.shape[1], categorical))
            if names and isinstance(rows, pd.DataFrame):
                rows = rows.set_axis(names, axis=1)
            separated = separate_identifiers(rows, groups, timestamps, declared)
            if features := separated.features:
                rows = rows.iloc[:, features]
                names = tuple(rows.columns)
                declared = {index for index, n in enumerate(features) if n in declared}
            cells = to_training_cells(rows, declared, names, missing_values)
        else:
            require_same_row_shape(like.row_shape, get_row_shape(x))
            names = like.feature_names
            width = like.cells.numbers.shape[1]
            cells = to_matching_cells(rows, width, like.cells.values, names, missing_values)
        labels = (
            None if y is None else to_labels(_to_row_values(decode_one_hot(y), len(rows), "label"))
        )
        weight = (
            None if weight is None else validate_weight(_to_row_values(weight, len(rows), "weight"))
        )
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    feature_names = tuple(names) if names else None
    return RawTable(
        name,
        cells,
        labels,
        weight,
        feature_names,
        image_shape=image_shape,
        implied_kind=implied_kind,
        row_shape=get_row_shape(x),
        notes=separated.notes,
        groups=separated.groups,
        timestamps=separated.timestamps,
    )


def get_implied_kind(x: object) -> DataKind | None:
    """Return the kind of data that the container `x` implies, whatever its values."""
    if isinstance(x, pd.DataFrame):
        return "sequences" if x.attrs.get("data_kind") == "sequences" else None
    return "images" if getattr(x, "ndim", 0) >= 3 else None


def _to_rows(x: Any) -> tuple[Any, tuple[int, int] | None]:
    if x.ndim < 2 or x.size == 0:
        raise InputError(f"the features must be rows × columns, but have shape {x.shape}")
    if isinstance(x, np.ndarray) and x.dtype.kind in "cmMV":
        raise InputError(f"the features must be real numbers or text, but have dtype {x.dtype}")
    return (x, None) if x.ndim == 2 else flatten_rows(x)


def _resolve_feature_names(rows: Any, names: Sequence[str] | None) -> tuple[str, ...] | None:
    if names is None and isinstance(rows, pd.DataFrame):
        has_text_names = all(isinstance(name, str) for name in rows.columns)
        names = rows.columns if has_text_names or not has_numeric_dtypes(rows) else None
    if names is not None and len(names) != rows.shape[1]:
        raise InputError(
            f"got {len(names)} feature names for {rows.shape[1]} features; "
            "feature_names must have one per column"
        )
    return None if names is None else tuple(map(str, names))


def _find_categorical_columns(
    names: Sequence[str] | None, width: int, requested: Names
) -> list[int]:
    column_names = [get_column_name(names, column) for column in range(width)]
    return find_columns(
        column_names, FileOptions(categorical_columns=requested), "categorical_columns"
    )


def _to_row_values(values: ArrayLike, row_count: int, value_name: str) -> np.ndarray:
    # NumPy would turn NaN in a list of strings into the text "nan".
    array = np.asarray(values, object if isinstance(values, list | tuple) else None)
    if array.shape not in ((row_count,), (row_count, 1)):
        raise InputError(
            f"expected one {value_name} for each of {row_count} rows, found shape {array.shape}"
        )
    return array.ravel().astype(array.dtype.newbyteorder("="), copy=False)


def has_numeric_dtypes(rows: Any) -> bool:
    """Return whether every column of the array or DataFrame `rows` has a numeric NumPy dtype."""
    dtypes = set(rows.dtypes) if isinstance(rows, pd.DataFrame) else [rows.dtype]
    return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)


def to_training_cells(
    rows: Any,
    categorical: Collection[int],
    names: Sequence[str] | None,
    missing_values: frozenset[str] | None = None,
) -> Cells:
    """Convert a 2-D array or DataFrame to `Cells`. Text and `category` columns are categorical."""
    dtypes = enumerate(rows.dtypes) if isinstance(rows, pd.DataFrame) else ()
    declared = {n for n, dtype in dtypes if is_category_dtype(dtype)}
    return _convert_rows(rows, {*categorical, *declared}, names, missing_values, infer=True)


def to_matching_cells(
    rows: Any,
    width: int,
    categorical: Collection[int],
    names: Sequence[str] | None,
    missing_values: frozenset[str] | None = None,
) -> Cells:
    """Convert new `rows` to `Cells`. Columns are matched by name if both sides have names."""
    if get_implied_kind(rows) == "sequences":
        require_same_sites(names, rows.columns.tolist())
    if names and isinstance(rows, pd.DataFrame) and not isinstance(rows.columns, pd.RangeIndex):
        rows = rows.iloc[:, match_names(names, rows.columns.tolist())]
    if rows.shape[1] != width:
        raise InputError(f"the rows have {rows.shape[1]} features, but the training rows {width}")
    return _convert_rows(rows, categorical, names, missing_values, infer=False)


def _convert_rows(
    rows: Any,
    categorical: Collection[int],
    names: Sequence[str] | None,
    missing_values: frozenset[str] | None,
    infer: bool,
) -> Cells:
    is_frame = isinstance(rows, pd.DataFrame)
    if not (categorical or missing_values) and has_numeric_dtypes(rows):
        # Keep the dtype, so that uint8 images are not expanded to float64.
        x = np.asarray(rows)
        if x.dtype.kind in "biu" or (x.dtype.kind == "f" and not np.isinf(x).any()):
            cells = Cells(x.view(np.uint8) if x.dtype == bool else x)
            if not (infer and is_frame):
                return cells
            if not _has_large_integers(rows):
                types = tuple(map(describe_numeric_dtype, rows.dtypes))
                return dataclasses.replace(cells, types=types)
    frame = pd.DataFrame(rows).set_axis(range(1, len(rows) + 1))
    column_names = [get_column_name(names, column) for column in range(frame.shape[1])]
    origin = Origin(is_text=not is_frame, missing_values=missing_values)
    return to_cells(frame.set_axis(column_names, axis=1), categorical, origin, infer=infer)


def _has_large_integers(frame: pd.DataFrame) -> bool:
    x = frame.select_dtypes([np.int64, np.uint64]).to_numpy()
    return not -MAX_EXACT_INTEGER < x.min(initial=0) <= x.max(initial=0) < MAX_EXACT_INTEGER


def validate_weight(
    values: np.ndarray, row_numbers: Sequence[int] = (), unit: str = "row"
) -> np.ndarray:
    with np.errstate(over="ignore"):
        weight = np.asarray(pd.to_numeric(values, errors="coerce")).astype(np.float32)
    if (is_invalid := ~(np.isfinite(weight) & (weight >= 0))).any():
        row = int(is_invalid.argmax())
        raise InputError(
            f"{unit} {row_numbers[row] if len(row_numbers) else row + 1}: a weight must be a "
            f"finite, non-negative number, got {values[row]}"
        )
    return weight
