"""Reads a training file, and decides which of its columns are features."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from adapted_dbn.data.cells import Cells
from adapted_dbn.data.dtypes import record_arrow_types
from adapted_dbn.data.io.column_roles import (
    LABEL_NAMES,
    ColumnRoles,
    choose_roles,
    find_columns,
    is_record_number,
)
from adapted_dbn.data.io.delimited_header import TITLE_HINT, TableReader
from adapted_dbn.data.io.identifiers import (
    IDENTIFIER_NAME,
    describe_repeated_identifier,
    is_repeated_identifier,
    is_unique_identifier,
    require_one_group_column,
)
from adapted_dbn.data.io.one_hot_columns import require_single_label_column
from adapted_dbn.data.io.options import NO_LABEL, FileOptions
from adapted_dbn.data.io.whole_table import read_all_rows
from adapted_dbn.data.labels import Labels, to_labels
from adapted_dbn.data.raw_table import (
    RawTable,
    validate_weight,
)
from adapted_dbn.data.row_keys import to_group_ids, to_timestamps
from adapted_dbn.errors import InputError


class TrainingSchema(NamedTuple):
    """The column names and roles of the training file, which also apply to held-out files."""

    column_names: tuple[str, ...]
    roles: ColumnRoles


def read_training_table(
    name: str, reader: TableReader, options: FileOptions
) -> tuple[RawTable, TrainingSchema]:
    column_names = reader.column_names
    roles = choose_roles(reader, options)
    categorical = set(find_columns(column_names, options, "categorical_columns"))
    measured = set(find_columns(column_names, options, "keep_columns"))
    frame = read_all_rows(reader, roles, categorical)
    dtypes = frame.dtypes.tolist()
    categorical.update(reader.category_columns)
    kept = measured | categorical
    repeated = _find_repeated_identifiers(reader, frame, roles, kept, options)
    if repeated and roles.time is None:
        require_one_group_column([column_names[n] for n in repeated], is_file=True)
        roles = roles._replace(group=repeated[0])
    excluded = {
        n
        for n in roles.features
        if n not in kept
        and (dtypes[n].kind == "O" or IDENTIFIER_NAME.fullmatch(column_names[n]))
        and (n in repeated or is_unique_identifier(frame[n].rename(column_names[n])))
    }
    if options.group_column == NO_LABEL:
        kept |= set(_find_repeated_identifiers(reader, frame, roles, kept, FileOptions()))
    features = [n for n in roles.features if n not in excluded]
    if not features:
        raise InputError(f"no feature column besides the label; pass --separator; {TITLE_HINT}")
    declared = [index for index, n in enumerate(features) if n in categorical]
    measured = {index for index, n in enumerate(features) if n in measured}
    cells = reader.parse_cells(frame, features, declared, infer=True, measured=measured)
    if reader.schema is not None:
        types = record_arrow_types(cells.types, reader.schema, features)
        cells = dataclasses.replace(cells, types=types)
    table = build_table(name, reader, frame, roles._replace(features=features), cells)
    labels = table.labels or Labels(np.zeros(len(frame), int), ("",))
    if not labels.texts[labels.codes[-1]] and _has_totals_row(cells):
        raise InputError(
            f"{reader.origin.unit} {frame.index[-1]} contains the column totals; remove it"
        )
    require_single_label_column(
        column_names, roles._replace(features=features), cells, labels, kept
    )
    selected = [
        index
        for index, n in enumerate(features)
        if n in kept or _is_feature(reader, n, cells, index, labels)
    ]
    if not selected:
        raise InputError(f"no feature column besides the label; pass --separator; {TITLE_HINT}")
    roles = roles._replace(features=[features[index] for index in selected])
    names = reader.names and tuple(column_names[n] for n in roles.features)
    notes = tuple(_describe_roles(reader, roles, options, repeated))
    table = table._replace(
        cells=cells.select_columns(selected),
        feature_names=names,
        notes=notes,
        row_shape=reader.row_shape,
    )
    return table, TrainingSchema(column_names, roles)


def _find_repeated_identifiers(
    reader: TableReader,
    frame: pd.DataFrame,
    roles: ColumnRoles,
    kept: Collection[int],
    options: FileOptions,
) -> list[int]:
    """Return the candidates for the default group column.

    An ignored column is one too, unless a feature is, because ignoring it does not stop the leak.
    """
    if options.group_column:
        return []
    candidates = [
        n
        for n, name in enumerate(reader.names or ())
        if IDENTIFIER_NAME.fullmatch(name)
        and n not in kept
        and n not in (roles.label, roles.weight, roles.time)
        and is_repeated_identifier(frame[n].rename(name))
    ]
    return [n for n in candidates if n in roles.features] or candidates


def _has_totals_row(cells: Cells) -> bool:
    """Return whether the last row holds column sums, which would distort the scaler's range."""
    x = np.delete(cells.numbers, list(cells.values), axis=1)
    above = x[:-1]
    last = x[-1]
    is_sum = np.isclose(last, np.nansum(above, axis=0), rtol=1e-3)
    return bool((is_sum & (last > 2 * np.fmax.reduce(above, initial=0))).any())


def _is_feature(
    reader: TableReader, column: int, cells: Cells, feature_index: int, labels: Labels
) -> bool:
    numbers = cells.numbers[:, feature_index]
    if np.isnan(numbers[0]) and np.isnan(numbers).all():
        return False
    name = reader.names[column] if reader.names else str(column + 1)
    return feature_index in cells.values or not is_record_number(
        name, numbers, labels.codes, bool(reader.names)
    )


def _describe_roles(
    reader: TableReader, roles: ColumnRoles, options: FileOptions, repeated: list[int]
) -> Iterator[str]:
    column_names = reader.column_names
    hint = "" if options.label_column else " (the last; --label_column picks another)"
    if roles.label is not None:
        yield f"The label is column {column_names[roles.label]!r}{hint}."
    for n in repeated:
        yield describe_repeated_identifier(column_names[n], roles.time is not None, is_file=True)
    ignored = find_columns(column_names, options, "ignore_columns")
    used = {*roles.features, *roles[1:], *repeated, *ignored}
    for n in (n for n in range(len(column_names)) if n not in used):
        yield (
            f"Column {n + 1} ({column_names[n]!r}) is a row index or empty: left out. "
            "--keep_columns keeps it."
        )
    label_like_names = [
        column_names[n] for n in roles.features if column_names[n].lower() in LABEL_NAMES
    ]
    if label_like_names and roles.label is not None:
        yield (
            f"Column {label_like_names[0]!r} is a feature. "
            "If it leaks the label, pass --ignore_columns."
        )
    if reader.names is None:
        yield "There is no header: the first row is data."


def build_table(
    name: str, reader: TableReader, frame: pd.DataFrame, roles: ColumnRoles, cells: Cells
) -> RawTable:
    table = RawTable(name, cells, None)
    if roles.weight is not None:
        numbers = reader.parse_cells(frame, [roles.weight], (), infer=False).numbers[:, 0]
        table = table._replace(weight=validate_weight(numbers, frame.index, reader.origin.unit))
    if roles.group is not None:
        table = table._replace(groups=to_group_ids(frame[roles.group]))
    if roles.time is not None:
        column = frame[roles.time].rename(reader.column_names[roles.time])
        table = table._replace(timestamps=to_timestamps(column, reader.origin))
    if (label := roles.label) is None:
        return table
    return table._replace(labels=to_labels(frame[label]), label_column=reader.column_names[label])
