"""Matches the columns of new rows to a model's columns. Ambiguous matches are rejected."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from adapted_dbn.data.cells import format_list
from adapted_dbn.data.io.column_roles import (
    LABEL_NAMES,
    ColumnRoles,
    find_columns,
    find_unnamed_columns,
    is_named_index,
    is_row_counter,
    require_unique,
)
from adapted_dbn.data.io.delimited_header import TableReader
from adapted_dbn.data.io.options import COLUMN_FLAGS, FileOptions
from adapted_dbn.data.value_parsing import Value, fold_case, parse_cell
from adapted_dbn.errors import InputError


class ExpectedColumns(NamedTuple):
    """The columns that a model was trained on."""

    width: int
    names: Sequence[str] | None = None
    label_column: str | None = None  # its name, or its 1-based position without a header
    classes: Sequence[object] = ()
    categories: Mapping[int, Collection[Value]] = MappingProxyType({})  # by column index
    allows_missing: bool = False
    row_shape: Sequence[int] | None = None


def match_names(expected: Sequence[str], actual: Sequence[object]) -> list[int]:
    """Return the index in `actual` of each `expected` name, ignoring case and outer whitespace."""
    column_names = [str(name).strip() for name in actual]
    expected_names = [name.strip() for name in expected]
    exact_indices = {name: column for column, name in enumerate(column_names)}
    unmatched = exact_indices.keys() - expected_names
    folded_counts = Counter(map(fold_case, unmatched))
    folded_indices = {
        fold_case(name): exact_indices[name]
        for name in unmatched
        if folded_counts[fold_case(name)] == 1
    }
    columns = [
        exact_indices[name] if name in exact_indices else folded_indices.pop(fold_case(name), -1)
        for name in expected_names
    ]
    if missing := [
        name for name, column in zip(expected_names, columns, strict=True) if column < 0
    ]:
        raise InputError(
            f"missing column(s) {format_list(missing)}: expected {format_list(expected_names)}; "
            f"found {format_list(column_names)}"
        )
    require_unique(column_names, [column_names[column] for column in columns])
    return columns


def match_positions(
    reader: TableReader, expected: ExpectedColumns, options: FileOptions
) -> ColumnRoles:
    """Match columns by position, for a file or a model without column names.

    Each extra column must be identified by a flag or by its name.
    """
    column_names = reader.column_names
    label, weight, ignored, kept, _ = (
        find_columns(column_names, options, flag) for flag in COLUMN_FLAGS
    )
    flagged = {*label, *weight, *ignored, *kept}
    unflagged = [n for n in range(len(column_names)) if n not in flagged]
    label = label or _find_label_column(reader, expected, unflagged)
    index_columns = [
        *find_unnamed_columns(reader, flagged),
        *(n for n in unflagged if is_named_index(reader, n)),
    ]
    excluded = {*label, *weight, *ignored, *index_columns}
    features = [n for n in range(len(column_names)) if n not in excluded]
    if len(features) != expected.width:
        raise _make_width_error(column_names, features, expected.width)
    is_ambiguous = excluded and not reader.names and 0 in unflagged and 0 in features
    if is_ambiguous and is_row_counter([parse_cell(cell) for cell in reader.head[:, 0]]):
        raise InputError(
            "column 1 could be a feature or an index; pass --ignore_columns=1 or --keep_columns=1"
        )
    return ColumnRoles(features, next(iter(label), None), *weight)


def _find_label_column(
    reader: TableReader, expected: ExpectedColumns, unflagged: list[int]
) -> list[int]:
    """Find the label among `unflagged` by name, or without a header by position and values."""
    column_names = reader.column_names
    matches = [n for n in unflagged if column_names[n] == expected.label_column]
    if reader.names:
        return matches or [n for n in unflagged if column_names[n].lower() in LABEL_NAMES][:1]
    if not matches or len(unflagged) <= expected.width:
        return []
    if not expected.classes:  # `read_features` has no classes, and its caller set the position
        return matches
    classes = {None, *map(parse_cell, expected.classes)}
    class_columns = [
        n for n in unflagged if all(parse_cell(cell) in classes for cell in reader.head[:, n])
    ]
    return matches if class_columns == matches else []


def _make_width_error(column_names: Sequence[str], features: list[int], width: int) -> InputError:
    remedy = ""
    if len(features) > width:
        remedy = "; exclude the extra columns with --label_column or --ignore_columns"
    elif excluded := [
        column_names[n] for n in sorted(set(range(len(column_names))) - set(features))
    ]:
        remedy = f", apart from {format_list(excluded)}, which --keep_columns would keep"
    return InputError(
        f"expected {width} feature columns; found {len(features)}: "
        f"{format_list([column_names[n] for n in features])}{remedy}"
    )
