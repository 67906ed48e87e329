"""Detects identifier columns. One that never repeats is left out, and one that does is a group."""

import re
from collections.abc import Collection, Sequence
from shlex import quote
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from adapted_dbn.data.cells import format_list
from adapted_dbn.data.dtypes import is_category_dtype
from adapted_dbn.data.io.dataframes import MIN_INDEX_ROWS, is_identifier, select_texts
from adapted_dbn.data.row_keys import to_group_ids, to_timestamps
from adapted_dbn.data.value_parsing import parse_cell
from adapted_dbn.errors import InputError

# The names that pandas and R give an index column, also after a read and write round trip.
UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|\.\.\.\d+")
IDENTIFIER_NAME = re.compile(r"(?i:(.*[_ .])?id|id[_ .].*)|.*[a-z]I[dD]")
INDEX_NAME = re.compile(
    rf"(?i:index|idx|#|n[or]\.?|row[_ .]?(names?|num(ber)?|no|id)?)|{IDENTIFIER_NAME.pattern}"
)


class SeparatedColumns(NamedTuple):
    """The features of an in-memory table, and the keys by which its rows are split."""

    features: list[int] | None  # None if every column is a feature.
    groups: np.ndarray | None
    timestamps: np.ndarray | None
    notes: tuple[str, ...] = ()


def _select_identifiers(column: pd.Series) -> pd.Series:
    """Return the observed cells of `column` if they are integers or words, and otherwise none."""
    if column.dtype.kind in "iuf":
        observed = column.dropna()
        return observed[:0] if (observed.to_numpy(float) % 1).any() else observed
    if column.dtype.kind not in "OU" or is_category_dtype(column.dtype):
        return column[:0]
    texts = select_texts(column)
    values = (parse_cell(text.replace(",", ".")) for text in texts.unique()[:100])
    is_measurement = [
        isinstance(value, float | bool) for value in values if not isinstance(value, str)
    ]
    return texts[:0] if any(is_measurement) else texts


def is_unique_identifier(column: pd.Series) -> bool:
    """Return whether `column` never repeats, and has single words or an index-like name."""
    name = str(column.name).strip()
    if is_category_dtype(column.dtype):
        return False
    if not (INDEX_NAME.fullmatch(name) or UNNAMED.fullmatch(name)):
        return is_identifier(column)
    identifiers = _select_identifiers(column)
    min_count = MIN_INDEX_ROWS if column.dtype.kind in "OU" else len(column) / 2
    return len(identifiers) >= max(MIN_INDEX_ROWS, min_count) and identifiers.is_unique


def is_repeated_identifier(column: pd.Series) -> bool:
    """Return whether `column` is named like an identifier, and has several values that repeat."""
    if not IDENTIFIER_NAME.fullmatch(str(column.name).strip()):
        return False
    identifiers = _select_identifiers(column)
    return 1 < identifiers.nunique() < len(identifiers)


def require_one_group_column(names: Sequence[str], is_file: bool) -> None:
    if len(names) <= 1:
        return
    remedy = "pass groups=, or give all but one the dtype 'category' to keep them as features"
    if is_file:
        flags = " or ".join(f"--group_column={quote(name)}" for name in names[:8])
        remedy = f"pass {flags}, or --group_column=none to keep them all as features"
    raise InputError(
        f"columns {format_list(names)} are identifiers that repeat, so each could be the group "
        f"column, whose rows share a split; {remedy}"
    )


def describe_repeated_identifier(name: str, has_time: bool, is_file: bool) -> str:
    remedy = "--group_column=none" if is_file else "The dtype 'category'"
    role = "the rows are split by time" if has_time else "it is the group column"
    return (
        f"Column {name!r} is an identifier that repeats: it is not a feature, and {role}. "
        f"{remedy} keeps it as a feature."
    )


def separate_identifiers(
    x: Any,
    groups: ArrayLike | None,
    timestamps: ArrayLike | None,
    kept: Collection[int] = (),
) -> SeparatedColumns:
    """Convert `groups` and `timestamps`, and find the identifiers if `x` is a DataFrame.

    The columns `kept` are features regardless.
    """
    group_ids = (
        None if groups is None else to_group_ids(_to_column(groups, np.shape(x)[0], "groups"))
    )
    times = None
    if timestamps is not None:
        times = to_timestamps(_to_column(timestamps, np.shape(x)[0], "timestamps"))
    if not (isinstance(x, pd.DataFrame) and all(isinstance(name, str) for name in x.columns)):
        return SeparatedColumns(None, group_ids, times)
    columns = {
        n: x.iloc[:, n]
        for n, (name, dtype) in enumerate(x.dtypes.items())
        if n not in kept and _may_be_identifier(name.strip(), dtype.kind)
    }
    unique = [n for n, column in columns.items() if is_unique_identifier(column)]
    repeated = [n for n, column in columns.items() if is_repeated_identifier(column)]
    if group_ids is not None:
        repeated = [n for n in repeated if np.array_equal(to_group_ids(columns[n]), group_ids)]
    notes = [
        f"Column {x.columns[n]!r} is an identifier that never repeats: left out. "
        "The dtype 'category' keeps it."
        for n in unique
    ]
    if group_ids is None and repeated:
        names = x.columns[repeated].tolist()
        notes += [describe_repeated_identifier(name, times is not None, False) for name in names]
        if times is None:
            require_one_group_column(names, is_file=False)
            group_ids = to_group_ids(columns[repeated[0]])
    if not (excluded := {*unique, *repeated}):
        return SeparatedColumns(None, group_ids, times)
    if len(excluded) == x.shape[1]:
        raise InputError(
            f"every column is an identifier: {format_list(x.columns.tolist())}; "
            "give one the dtype 'category' to keep it as a feature"
        )
    features = [n for n in range(x.shape[1]) if n not in excluded]
    return SeparatedColumns(features, group_ids, times, tuple(notes))


def _may_be_identifier(name: str, dtype_kind: str) -> bool:
    return dtype_kind in "OU" or bool(INDEX_NAME.fullmatch(name) or UNNAMED.fullmatch(name))


def _to_column(values: ArrayLike, row_count: int, parameter: str) -> pd.Series:
    """Return `values` as a column with its dtype, indexed by row number."""
    if np.shape(values) not in ((row_count,), (row_count, 1)):
        reason = f"must have one value for each of {row_count:,} rows; got shape {np.shape(values)}"
        raise InputError(reason, parameter=parameter)
    has_dtype = isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray)
    array = values if has_dtype else np.ravel(np.asarray(values, object))
    if isinstance(values, np.ndarray):
        array = values.ravel()
    return pd.Series(array, name=parameter).set_axis(range(1, row_count + 1))
