"""Record the dtype of an input column, and cast sampled or imputed values back to it."""

import datetime
import functools
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from adapted_dbn.data.cells import ColumnType
from adapted_dbn.data.value_parsing import parse_cell

_ARROW_DTYPE = (
    "arrow"  # As `ColumnType.dtype`, because pandas cannot parse every Arrow type's name.
)
_NUMERIC_ELEMENTS = {"b": "boolean", "i": "integer", "u": "integer", "f": "floating"}
# What NumPy, pandas, Arrow and `decimal` raise for a value that a dtype cannot hold.
CAST_ERRORS = (TypeError, ValueError, ArithmeticError, NotImplementedError)


def to_pandas_or_numpy(x: Any) -> Any:
    """Convert an Arrow table to a DataFrame, a list to an array, and bfloat16 to float32."""
    if isinstance(x, pa.Table | pa.RecordBatch):
        frame = pd.DataFrame({n: from_arrow_column(column) for n, column in enumerate(x.columns)})
        return frame.set_axis(x.column_names, axis=1)
    if isinstance(x, list | tuple):
        array = np.asarray(x)
        return np.array(x, object) if array.dtype.kind == "U" else array  # Keeps NaN among text.
    if str(getattr(x, "dtype", "")).startswith(("bfloat16", "float8")):
        return np.asarray(x).astype(np.float32)
    return x


def from_arrow_column(column: pa.Array | pa.ChunkedArray) -> pd.Series:
    return pd.Series(pd.arrays.ArrowExtensionArray(column))


def to_arrow_column(column: pd.Series) -> pa.Array | pa.ChunkedArray:
    """Convert `column` to Arrow, as text if its cells have no common Arrow type."""
    try:
        return pa.array(column)
    except CAST_ERRORS:
        return pa.array(column.astype("string"))


def replace_arrow_columns(table: pa.Table, frame: pd.DataFrame) -> pa.Table:
    """Return the columns of `frame` under the names, fields and metadata of `table`."""
    columns = [to_arrow_column(column) for _, column in frame.items()]
    fields = (f.with_type(c.type) for f, c in zip(table.schema, columns, strict=True))
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, table.schema.metadata))


def is_category_dtype(dtype: object) -> bool:
    if isinstance(dtype, pd.ArrowDtype):
        return pa.types.is_dictionary(dtype.pyarrow_dtype)
    return isinstance(dtype, pd.CategoricalDtype)


def to_categorical(column: pd.Series) -> pd.Series:
    """Return a column of a category dtype, pandas' or Arrow's, with pandas' dtype."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    return pa.array(column).to_pandas().set_axis(column.index)


def _serialize_arrow_type(arrow_type: pa.DataType) -> str:
    return pa.schema([("", arrow_type)]).serialize().to_pybytes().hex()


def parse_arrow_type(column_type: ColumnType) -> pa.DataType | None:
    if not column_type.arrow:
        return None
    return pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(column_type.arrow))).types[0]


@functools.lru_cache(maxsize=64)
def describe_numeric_dtype(dtype: Any) -> ColumnType:
    return _describe_dtype(dtype, _NUMERIC_ELEMENTS[dtype.kind])


def describe_column(column: pd.Series) -> ColumnType:
    dtype = column.dtype
    if is_category_dtype(dtype):
        categorical = to_categorical(column).cat
        column_type = describe_column(categorical.categories.to_series())
        if isinstance(dtype, pd.ArrowDtype):
            column_type = _describe_dtype(dtype, column_type.element)
        return column_type._replace(ordered=bool(categorical.ordered))
    if dtype.kind in _NUMERIC_ELEMENTS:
        return describe_numeric_dtype(dtype)
    if isinstance(dtype, pd.StringDtype):
        return _describe_dtype(dtype, "string")
    return _describe_dtype(dtype, pd.api.types.infer_dtype(column.dropna().to_numpy(object)))


def record_arrow_types(
    types: Sequence[ColumnType], schema: pa.Schema, columns: Sequence[int]
) -> tuple[ColumnType, ...]:
    """Add the types of the `columns` of a Parquet file, and the nullable dtypes that it names."""
    metadata = (schema.pandas_metadata or {}).get("columns", [])
    dtypes = {column.get("field_name"): column["numpy_type"] for column in metadata}
    recorded = []
    for column_type, field in zip(types, map(schema.field, columns), strict=True):
        dtype = dtypes.get(field.name, "")
        if dtype.startswith(("Int", "UInt", "Float")) or dtype in ("boolean", "string"):
            column_type = column_type._replace(dtype=dtype)
        recorded.append(column_type._replace(arrow=_serialize_arrow_type(field.type)))
    return tuple(recorded)


def _describe_dtype(dtype: Any, element: str) -> ColumnType:
    if isinstance(dtype, pd.ArrowDtype):
        return ColumnType(_ARROW_DTYPE, element, _serialize_arrow_type(dtype.pyarrow_dtype))
    name = f"string[{dtype.storage}]" if str(dtype) == "string" else str(dtype)
    return ColumnType(name, element)


def _to_number(value: Any) -> Any:
    return parse_cell(value) if isinstance(value, str) else value


def _to_boolean(value: Any) -> bool:
    return _to_number(value) > 0.5


def _to_bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode(errors="surrogateescape")


def _to_interval(value: Any) -> pd.Interval:
    """Parse an interval as `str` prints it, such as the categories of `pandas.cut`."""
    text = str(value)
    bounds = [parse_cell(bound) for bound in text[1:-1].split(", ")]
    closed = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}[text[0] + text[-1]]
    return pd.Interval(*(pd.Timestamp(b) if isinstance(b, str) else b for b in bounds), closed)


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "boolean": _to_boolean,
    "integer": lambda value: round(_to_number(value)),
    "floating": float,
    "decimal": lambda value: Decimal(str(value)),
    "string": lambda value: str(value).encode(errors="backslashreplace").decode(),
    "bytes": _to_bytes,
    "date": lambda value: datetime.date.fromisoformat(str(value)),
    "time": lambda value: datetime.time.fromisoformat(str(value)),
    "datetime": pd.Timestamp,
    "timedelta": lambda value: pd.to_timedelta([value])[0],  # pandas 2 warns for a scalar.
    "interval": _to_interval,
}


def cast_values(values: np.ndarray, column_type: ColumnType) -> pd.Series:
    """Return `values` in the dtype of `column_type`, or as objects if it cannot hold them."""
    try:
        if column_type.ordered is None:
            return _cast_plain_values(values, column_type)
        categories = np.array(column_type.categories, object)
        codes = pd.Index(categories, object).get_indexer(pd.Index(values, object))
        cast_categories = pd.Index(_cast_plain_values(categories, column_type))
        column = pd.Series(pd.Categorical.from_codes(codes, cast_categories, column_type.ordered))
        if column_type.dtype != _ARROW_DTYPE:
            return column
        return from_arrow_column(pa.array(column).cast(parse_arrow_type(column_type)))
    except CAST_ERRORS:
        return pd.Series(values, dtype=object)


def _cast_plain_values(values: np.ndarray, column_type: ColumnType) -> pd.Series:
    """Cast to the dtype of `column_type` or, for a category, to that of its categories."""
    arrow_type = parse_arrow_type(column_type)
    if arrow_type is not None and pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    is_arrow = column_type.dtype == _ARROW_DTYPE
    dtype = pd.ArrowDtype(arrow_type) if is_arrow else pd.api.types.pandas_dtype(column_type.dtype)
    if isinstance(dtype, np.dtype) and dtype.kind == "U":  # pandas 2 has no dtype "str".
        dtype = np.dtype(object)
    if values.dtype != object and column_type.element == "floating":
        return pd.Series(values).astype(dtype)
    codes, distinct = pd.factorize(values)
    convert = _CONVERTERS.get(column_type.element, lambda value: value)
    elements = [convert(value) for value in distinct.tolist()]
    if arrow_type is not None and pa.types.is_decimal(arrow_type):
        elements = [Decimal(f"{element:.{arrow_type.scale}f}") for element in elements]
    # The code of a missing value is -1.
    if dtype == np.dtype(object):
        return pd.Series(np.fromiter([*elements, None], object)[codes], dtype=object)
    return pd.Series(elements, dtype=dtype).reindex(codes).reset_index(drop=True)


def fill_cells(column: pd.Series, rows: np.ndarray, values: np.ndarray) -> pd.Series:
    """Return `column` with `values` at the positions `rows`, in its dtype if that can hold them."""
    dtype = column.dtype
    if is_category_dtype(dtype) and isinstance(dtype, pd.ArrowDtype):
        filled = pa.array(fill_cells(to_categorical(column), rows, values))
        return from_arrow_column(filled.cast(dtype.pyarrow_dtype)).set_axis(column.index)
    replacement = cast_values(values, describe_column(column)._replace(ordered=None))
    if isinstance(dtype, pd.CategoricalDtype):
        distinct = replacement.drop_duplicates()
        new_categories = distinct[~distinct.isin(dtype.categories)]
        column = column.cat.add_categories(new_categories) if len(new_categories) else column
        replacement = replacement.astype(column.dtype)
    elif replacement.dtype != dtype:
        column = column.astype(object)
        replacement = replacement.astype(object)
    indices = np.arange(len(column))
    indices[rows] = len(column) + np.arange(len(rows))
    filled_column = pd.concat([column, replacement]).take(indices).set_axis(column.index)
    return filled_column if column.dtype == dtype else filled_column.infer_objects()
