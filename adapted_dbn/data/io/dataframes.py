"""Converts a DataFrame to `Cells`, inferring which columns are numeric or categorical."""

import numbers
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd

from adapted_dbn.data.cells import Cells, ColumnType
from adapted_dbn.data.dtypes import (
    cast_values,
    describe_column,
    describe_numeric_dtype,
    is_category_dtype,
    to_categorical,
)
from adapted_dbn.data.value_parsing import (
    AMOUNT,
    DATE,
    DEFAULT_NUMBER_FORMAT,
    FORMATTED_NUMBER,
    MAX_EXACT_INTEGER,
    MISSING_MARKERS,
    ZERO_PADDED,
    NumberFormat,
    Value,
    is_numeric_missing_marker,
    normalize_text,
    parse_cell,
    parse_plain_numeral,
    suggest_number_flags,
)
from adapted_dbn.errors import InputError

_PLAIN_NUMBER_TYPES = (float, int, bool)
MIN_INDEX_ROWS = 8  # fewer rows could be unique or consecutive by chance
# A column with text and at most this many distinct numbers, such as 2, 4, "more", is categorical.
_MAX_NUMERIC_CATEGORIES = 10
_SMALL_CARDINALITY = (
    20  # the free-text check on the ratio of distinct values applies above this count
)


class Origin(NamedTuple):
    """The number format of a table's source, and how error messages refer to its rows."""

    unit: str = "row"  # what the DataFrame's index counts: "row" or "line"
    number_format: NumberFormat = DEFAULT_NUMBER_FORMAT
    is_file: bool = False
    is_text: bool = False  # True if text has no dtype and no null: in delimited text or an array
    missing_values: frozenset[str] | None = None  # `--missing_values`

    def get_missing_texts(self, categories: Collection[Value] = ()) -> frozenset[str]:
        """Return the cells that are missing in a text column whose model knows `categories`."""
        if not self.is_text:
            return self.missing_values or frozenset()
        if self.missing_values is not None:
            return self.missing_values | {""}
        return frozenset({""} if "?" in categories else {"", "?"})

    def make_cell_error(
        self, column: pd.Series, is_invalid: np.ndarray, message: str
    ) -> InputError:
        return InputError(
            f"{self.unit} {column.index[is_invalid.argmax()]}, column {column.name!r}: {message}"
        )

    def format_remedy(self, name: object) -> str:
        if self.is_file:
            quoted_name = shlex.quote(str(name))
            return (
                f"pass --ignore_columns={quoted_name} to exclude it, "
                f"or --categorical_columns={quoted_name}"
            )
        return "drop the column, or give it the dtype 'category'"


IN_MEMORY = Origin()


def to_cells(
    frame: pd.DataFrame,
    categorical: Collection[int] | Mapping[int, Collection[Value]],
    origin: Origin = IN_MEMORY,
    *,
    infer: bool,
    measured: Collection[int] = (),
) -> Cells:
    """Convert `frame` to `Cells`, with the columns at the indices `categorical` as categories.

    `categorical` may map each index to the categories that are known. Other columns must be
    numeric, unless `infer` is set: then text makes a column categorical, and so do codes outside
    the columns `measured`. `infer` also records the dtypes.
    """
    known = categorical if isinstance(categorical, Mapping) else dict.fromkeys(categorical, ())
    x = np.empty(frame.shape, order="F")
    dtypes = frame.dtypes.tolist()
    is_numeric = np.array([dtype.kind in "biuf" for dtype in dtypes], bool)
    is_numeric[list(known)] = False
    x[:, is_numeric] = frame.iloc[:, is_numeric].to_numpy(np.float64, na_value=np.nan)
    x[:, ~is_numeric] = 0
    magnitudes = np.fmax(np.fmax.reduce(x, initial=0), -np.fmin.reduce(x, initial=0))
    for index in np.flatnonzero(magnitudes >= MAX_EXACT_INTEGER).tolist():
        _require_finite_numbers(frame.iloc[:, index], x[:, index], origin)
        is_numeric[index] = dtypes[index].kind == "f" or not infer
    values = {}
    types = {}
    for index in np.flatnonzero(~is_numeric).tolist():
        column = frame.iloc[:, index]
        codes, distinct = _factorize_column(column, origin, known.get(index, ()))
        parsed = [] if index in known else [parse_cell(v, origin.number_format) for v in distinct]
        may_be_codes = infer and index not in measured and _are_codes(distinct, parsed, origin)
        if index in known or (
            infer and _is_categorical(column, codes, parsed, origin, may_be_codes)
        ):
            parsed = list(_parse_categories(distinct, origin) if infer else distinct)
            values[index] = tuple(v for v in parsed if v is not None)
            x[:, index] = np.append(np.arange(len(distinct)), np.nan)[codes]
        else:
            x[:, index] = _to_numbers(column, codes, parsed, origin, infer)
            _require_finite_numbers(column, x[:, index], origin)
        if infer:
            types[index] = _describe_values(parsed) if origin.is_text else describe_column(column)
    for marker in origin.missing_values or ():
        if not isinstance(number := parse_cell(marker, origin.number_format), str | None):
            x[(x == number) & ~np.isin(range(x.shape[1]), list(values))] = np.nan
    if not infer:
        return Cells(x, values)
    column_types = (types.get(n) or _describe_numbers(d, origin) for n, d in enumerate(dtypes))
    return Cells(x, values, tuple(column_types))


def convert_plain_rows(frame: pd.DataFrame, categorical: Collection[int]) -> Cells | None:
    """Return `to_cells` without `infer`, or None unless all cells are plain numbers or strings.

    For a few rows, a loop over the cells is ten times faster than pandas' operations on columns.
    """
    x = np.empty(frame.shape)
    values = {}
    for index, cells in enumerate(frame.to_numpy(object).T.tolist()):
        if index not in categorical:
            if not all(type(cell) in _PLAIN_NUMBER_TYPES for cell in cells):
                return None
            x[:, index] = cells
            continue
        if not all(type(cell) is str or type(cell) in _PLAIN_NUMBER_TYPES for cell in cells):
            return None
        parsed = [_to_value(cell, is_text=False) for cell in cells]
        values[index] = tuple(value for value in dict.fromkeys(parsed) if value is not None)
        x[:, index] = [np.nan if value is None else values[index].index(value) for value in parsed]
    return None if np.isinf(x).any() else Cells(x, values)


def _require_finite_numbers(column: pd.Series, x: np.ndarray, origin: Origin) -> None:
    if (is_infinite := np.isinf(x)).any():
        message = "infinite value; replace it or remove the row"
        raise origin.make_cell_error(column, is_infinite, message)


def _describe_numbers(dtype: np.dtype, origin: Origin) -> ColumnType:
    # In text, integers with missing values are parsed as floats.
    return ColumnType() if origin.is_text and dtype.kind == "f" else describe_numeric_dtype(dtype)


def _describe_values(values: Sequence[Value | None]) -> ColumnType:
    """Return the type of a column that has no dtype, and whose cells were parsed as `values`."""
    element_types = {type(value) for value in values if not isinstance(value, str | None)}
    if element_types == {bool}:
        return ColumnType("boolean", "boolean")
    return ColumnType("Int64", "integer") if element_types == {int} else ColumnType()


def _factorize_column(
    column: pd.Series, origin: Origin, known: Collection[Value]
) -> tuple[np.ndarray, list[Value]]:
    """Return the code of each cell of `column` (-1 if missing) and the distinct values.

    The values of a category dtype are in its order.
    """
    has_order = is_category_dtype(column.dtype)
    try:
        codes, cells = pd.factorize(to_categorical(column) if has_order else column, has_order)
    except (TypeError, NotImplementedError):
        raise InputError(f"column {column.name!r} must hold one number or string per row") from None
    missing_texts = origin.get_missing_texts(known)
    values = [_to_value(cell, origin.is_text) for cell in cells.tolist()]
    distinct = [v for v in dict.fromkeys(values) if v is not None and str(v) not in missing_texts]
    if len(distinct) < len(values):
        indices: dict[Value | None, int] = {value: index for index, value in enumerate(distinct)}
        codes = np.array([indices.get(value, -1) for value in (*values, None)])[codes]
    return codes, distinct


def _to_value(cell: object, is_text: bool) -> Value | None:
    """Return `cell` as a number or a string that is distinct from those of all other cells."""
    if isinstance(cell, str | bytes):
        if is_text:
            return normalize_text(cell)
        return cell.decode(errors="surrogateescape") if isinstance(cell, bytes) else str(cell)
    if isinstance(cell, Decimal) and cell.is_finite() and Decimal(str(float(cell))) != cell:
        return str(cell)
    return parse_cell(cell) if isinstance(cell, numbers.Real | Decimal) else str(cell)


def _parse_categories(values: list[Value], origin: Origin) -> Sequence[Value | None]:
    """Return the categories of a text file as numbers, if that loses no spelling."""
    if not origin.is_text:
        return values
    parsed = []
    for value in values:
        if (number := parse_plain_numeral(str(value), origin.number_format)) is None:
            return values
        parsed.append(number)
    return parsed if len(set(parsed)) == len(values) else values


def parse_text_column(column: pd.Series, origin: Origin, is_numeric: bool) -> pd.Series:
    """Return a column of unparsed text as numbers if `is_numeric`, or if that loses no spelling."""
    codes, texts = pd.factorize(column)
    if is_numeric:
        parsed = [parse_cell(text, origin.number_format) for text in texts]
        values: list[Value | None] = [None if isinstance(value, str) else value for value in parsed]
    elif None in (values := [parse_plain_numeral(text, origin.number_format) for text in texts]):
        return column
    cells = np.array([*values, None], object)[codes]
    if not any(isinstance(value, float) for value in values):
        return cast_values(cells, _describe_values(values)).set_axis(column.index)
    if is_numeric or all(value == float(value or 0) for value in values):
        return pd.Series(cells, column.index, float)
    return column


def _are_codes(values: list[Value], parsed: list[Value | None], origin: Origin) -> bool:
    """Return whether the numbers that `values` were `parsed` as cannot stand in for them."""
    texts = [value.strip() for value in values if isinstance(value, str)]
    if any(map(ZERO_PADDED.fullmatch, texts)):
        return True
    if any(isinstance(number, int) and number != float(number) for number in parsed):
        return True
    if origin.is_text or not texts:
        return False
    # The dtype says text. Only fractions, signs, or markers among many numbers contradict it.
    number_count = sum(not isinstance(value, str | None) for value in parsed)
    if number_count < len(parsed):
        return number_count <= _MAX_NUMERIC_CATEGORIES
    return all(map(str.isalnum, texts))


def _select_non_missing_strings(values: Sequence[Value | None]) -> list[str]:
    return [
        value for value in values if isinstance(value, str) and not is_numeric_missing_marker(value)
    ]


def _is_categorical(
    column: pd.Series,
    codes: np.ndarray,
    parsed: list[Value | None],
    origin: Origin,
    may_be_codes: bool,
) -> bool:
    """Return whether `column` is categorical, and reject dates and free text.

    Malformed numbers are not categorical, because categories would lose their order.
    """
    words = _select_non_missing_strings(parsed)
    if column.dtype.kind in "mM" or _has_majority_match(DATE, words):
        raise InputError(
            f"column {column.name!r} holds dates or times; {origin.format_remedy(column.name)}"
        )
    if _has_majority_match(FORMATTED_NUMBER, words) or not (words or may_be_codes):
        return False
    number_count = sum(not isinstance(value, str | None) for value in parsed)
    if number_count > max(_MAX_NUMERIC_CATEGORIES, len(words)) and not may_be_codes:
        return False
    if len(parsed) > _MAX_NUMERIC_CATEGORIES and _has_majority_match(AMOUNT, words):
        return False
    observed_count = np.count_nonzero(codes >= 0)
    has_high_cardinality = (
        len(parsed) > max(_SMALL_CARDINALITY, observed_count / 2)
        or len(parsed) == observed_count >= MIN_INDEX_ROWS
    )
    if not has_high_cardinality or is_identifier(column):
        return True
    message = f"with {len(parsed):,} distinct values in {observed_count:,} rows; "
    message += origin.format_remedy(column.name)
    if number_count <= len(words):
        raise InputError(f"column {column.name!r} looks like free text, {message}")
    flag = f"pass --keep_columns={shlex.quote(str(column.name))}"
    raise InputError(
        f"column {column.name!r} could be codes or numbers, {message}; "
        f"for numbers, {flag if origin.is_file else 'convert it to float'}"
    )


def _has_majority_match(pattern: re.Pattern[str], words: list[str]) -> bool:
    sample = words[:100]
    return sum(bool(pattern.fullmatch(word)) for word in sample) > len(sample) / 2


def select_texts(column: pd.Series) -> pd.Series:
    """Return the cells of `column` as text, without nulls and markers of a missing value."""
    texts = column.dropna().astype(object).map(str)
    return texts[~texts.isin(MISSING_MARKERS)]


def is_identifier(column: pd.Series) -> bool:
    """Return whether each row has a unique word, such as a serial number or an e-mail address."""
    if column.dtype.kind not in "OU" or len(column) < MIN_INDEX_ROWS:
        return False
    cells = [
        cell for cell in column.iloc[:100].dropna().tolist() if str(cell) not in MISSING_MARKERS
    ]
    if len(set(map(str, cells))) < len(cells):
        return False
    head = [value for cell in cells if (value := parse_cell(cell)) is not None]
    words = [
        word for word in _select_non_missing_strings(head) if word.isprintable() and " " not in word
    ]
    if len(set(words)) < max(MIN_INDEX_ROWS, len(head)):
        return False
    is_date_or_number = any(
        _has_majority_match(pattern, words) for pattern in (DATE, FORMATTED_NUMBER, AMOUNT)
    )
    return not is_date_or_number and select_texts(column).is_unique


def _to_numbers(
    column: pd.Series,
    codes: np.ndarray,
    parsed: list[Value | None],
    origin: Origin,
    allows_categorical: bool,
) -> np.ndarray:
    for word in _select_non_missing_strings(parsed)[:1]:
        if FORMATTED_NUMBER.fullmatch(word) and origin.is_file:
            message = f"{word[:40]!r} is not a plain number; {suggest_number_flags(word)}"
        else:
            message = (
                f"{word[:40]!r} is text in a numeric column; "
                "write a plain number or leave the cell empty"
            )
        message += f"; or else {origin.format_remedy(column.name)}" if allows_categorical else ""
        raise origin.make_cell_error(column, codes == parsed.index(word), message)
    return np.array([np.nan if isinstance(v, str) else v for v in (*parsed, None)], float)[codes]
