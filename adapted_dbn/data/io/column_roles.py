"""Assigns each column of a file a role: feature, label, weight, group, time or row index."""

from collections import Counter
from collections.abc import Collection, Sequence
from shlex import quote
from typing import Any, NamedTuple

import numpy as np

from adapted_dbn.data.cells import format_list
from adapted_dbn.data.io.dataframes import MIN_INDEX_ROWS
from adapted_dbn.data.io.delimited_header import TITLE_HINT, TableReader
from adapted_dbn.data.io.identifiers import INDEX_NAME, UNNAMED
from adapted_dbn.data.io.options import COLUMN_FLAGS, NO_LABEL, FileOptions, Names, to_strings
from adapted_dbn.data.value_parsing import fold_case, parse_cell
from adapted_dbn.errors import InputError

LABEL_NAMES = ("label", "class", "target")


class ColumnRoles(NamedTuple):
    features: list[int]
    label: int | None = None
    weight: int | None = None
    group: int | None = None
    time: int | None = None


def find_columns(column_names: Sequence[str], options: FileOptions, flag: str) -> list[int]:
    """Return the indices of the columns that the field `flag` of `options` names."""
    return find_named_columns(column_names, getattr(options, flag), flag)


def find_named_columns(column_names: Sequence[str], flag_value: Names, flag: str) -> list[int]:
    # A name may hold a comma.
    is_single_name = flag.endswith("column") or flag_value in column_names
    indices: list[int] = []
    if flag in ("label_column", "group_column") and flag_value == NO_LABEL:
        return indices
    requested: Any = [flag_value] if is_single_name and flag_value is not None else flag_value
    for name in to_strings(requested):
        if name in column_names:
            indices.append(column_names.index(name))
            continue
        matches = [n for n, other in enumerate(column_names) if fold_case(other) == fold_case(name)]
        if len(matches) == 1:
            indices += matches
        elif name.isdecimal() and 1 <= int(name) <= len(column_names):
            indices.append(int(name) - 1)
        else:
            raise InputError(
                f"--{flag}={name} is neither a column name nor a 1-based position; "
                f"the columns are {format_list(column_names)}; {TITLE_HINT}"
            )
    return indices


def choose_roles(reader: TableReader, options: FileOptions) -> ColumnRoles:
    """Assign the roles of a training file. The features may still include record numbers."""
    column_names = reader.column_names
    label, weight, ignored, kept, categorical = (
        find_columns(column_names, options, flag) for flag in COLUMN_FLAGS
    )
    flag_counts = Counter([*label, *weight, *set(ignored), *{*kept, *categorical}])
    for column in (column for column, count in flag_counts.items() if count > 1):
        flags = [f"--{f}" for f in COLUMN_FLAGS if column in find_columns(column_names, options, f)]
        raise InputError(
            f"column {column_names[column]!r} is in both {flags[0]} and {flags[-1]}; "
            "remove it from one"
        )
    group = find_columns(column_names, options, "group_column")
    time = find_columns(column_names, options, "time_column")
    for column in {*group, *time} & {*label, *weight}:
        raise InputError(
            f"column {column_names[column]!r} is the label or the weight, so it cannot also be "
            "--group_column or --time_column"
        )
    unnamed = find_unnamed_columns(reader, {*flag_counts, *group, *time})
    excluded = {*unnamed, *ignored, *weight} | ({*group, *time} - {*kept, *categorical})
    candidates = sorted(set(range(len(column_names))) - excluded)
    if options.label_column != NO_LABEL:
        label = label or _select_default_label(reader, candidates, flag_counts)
    roles = ColumnRoles(
        [n for n in candidates if n not in label],
        *(next(iter(columns), None) for columns in (label, weight, group, time)),
    )
    require_unique(column_names, [column_names[column] for column in (*roles.features, *label)])
    return roles


def _select_default_label(
    reader: TableReader, columns: list[int], features: Collection[int]
) -> list[int]:
    """Return the last of `columns` that is not an index, as a list of one item."""
    while columns and columns[-1] not in features and is_named_index(reader, columns[-1]):
        columns = columns[:-1]
    if not columns or len(reader.column_names) < 2:
        raise InputError(f"no feature column besides the label; pass --separator; {TITLE_HINT}")
    *others, last = (reader.column_names[column] for column in columns)
    for name in (name for name in others if name.lower() in LABEL_NAMES):
        raise InputError(
            f"the label could be column {name!r} or the last one, {last!r}; "
            f"pass --label_column={quote(name)} or --label_column={quote(last)}"
        )
    if columns[-1] in features:
        raise InputError(
            f"the last column, {last!r}, is the default label but is in --keep_columns or "
            "--categorical_columns; pass --label_column"
        )
    return columns[-1:]


def find_unnamed_columns(reader: TableReader, flagged: set[int]) -> list[int]:
    names = reader.names or ()
    unnamed = [n for n, name in enumerate(names) if UNNAMED.fullmatch(name) and n not in flagged]
    for column in unnamed:
        is_inner = not names[column] and not all(map(UNNAMED.fullmatch, names[:column]))
        if is_inner and any(str(cell).strip() for cell in reader.head[:, column]):
            raise InputError(
                f"column {column + 1} has values but no name; name it, or pass "
                f"--ignore_columns={column + 1}; {TITLE_HINT}"
            )
    return sorted({*unnamed, *reader.index_columns} - flagged)


def is_named_index(reader: TableReader, column: int) -> bool:
    """Return whether `column` has an index-like name and a head without duplicates or fractions."""
    if not INDEX_NAME.fullmatch(reader.column_names[column]):
        return False
    values = [parse_cell(cell, reader.origin.number_format) for cell in reader.head[:, column]]
    observed = [value for value in values if value is not None]
    return len(set(observed)) == len(observed) and not any(isinstance(v, float) for v in observed)


def is_record_number(name: str, numbers: np.ndarray, labels: np.ndarray, has_names: bool) -> bool:
    """Return whether `numbers` are record numbers, which leak the labels of a sorted file.

    Raises `InputError` if the column could be either record numbers or a measurement.
    """
    head = numbers[:100]
    is_named = bool(INDEX_NAME.fullmatch(name))
    head = head[~np.isnan(head)]
    if not (is_named or len(set(head.tolist())) == len(head)) or (head % 1).any():
        return False
    is_observed = ~np.isnan(numbers)
    values = numbers[is_observed]
    labels = labels[is_observed]
    if len(values) < max(MIN_INDEX_ROWS, len(numbers) / 2) or (values % 1).any():
        return False
    distinct_count = len(np.unique(values))
    differences = np.diff(values)
    is_leading_counter = not has_names and name == "1" and is_row_counter(values)
    if is_leading_counter or (is_named and distinct_count == len(values)):
        return True
    is_monotonic = (differences >= 0).all() or (differences <= 0).all()
    if is_named:
        is_ambiguous = distinct_count > len(values) / 2 or (
            is_monotonic and distinct_count >= MIN_INDEX_ROWS
        )
    else:
        is_ambiguous = distinct_count == len(values) and (
            is_monotonic or _is_shuffled_counter(values, labels)
        )
    if is_ambiguous:
        raise InputError(
            f"column {name!r} could be a feature, or record numbers that leak the label; "
            f"pass --ignore_columns={quote(name)} or --keep_columns={quote(name)}"
        )
    return False


def is_row_counter(values: Sequence[Any] | np.ndarray) -> bool:
    """Return whether `values` is 0, 1, 2, ... or 1, 2, 3, ..., as pandas and R number rows."""
    counters = (np.arange(start, start + len(values)) for start in (0, 1))
    return len(values) >= MIN_INDEX_ROWS and any(np.array_equal(values, n) for n in counters)


def _is_shuffled_counter(values: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether the distinct `values` are consecutive, and sorting by them groups `labels`."""
    if np.ptp(values) >= len(values):
        return False
    return len(np.flatnonzero(np.diff(labels[np.argsort(values)]))) < len(np.unique(labels))


def require_unique(column_names: Sequence[str], used_names: Sequence[str]) -> None:
    counts = Counter(column_names)
    if duplicates := [name for name in used_names if name and counts[name] > 1]:
        raise InputError(f"more than one column is named {duplicates[0]!r}; rename them")
