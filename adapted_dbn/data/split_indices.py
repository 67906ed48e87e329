"""Assignment of rows to the training, validation and test splits, without leaks."""

from collections.abc import Iterator, Sequence

import numpy as np

from adapted_dbn.data.duplicates import (
    check_row_overlap,
    has_expected_duplicates,
)
from adapted_dbn.data.folds import (
    NO_GROUP,
    assign_folds,
    find_leaking_rows,
    make_split_error,
    merge_groups,
)
from adapted_dbn.data.kinds import DataKind
from adapted_dbn.data.ordering import argsort_rows, identify_rows
from adapted_dbn.data.raw_table import RawTable
from adapted_dbn.data.records import (
    NO_CLASS,
    SPLIT_NAMES,
    select_optional_rows,
)
from adapted_dbn.errors import InputError

HELD_OUT_FRACTION = 0.15  # Of the training rows, for each split that was not supplied.
_SPLIT_SEED = 0
SplitIndices = dict[str, np.ndarray]  # For each split, row indices into its source table.


def describe_label_column(table: RawTable) -> str:
    column = f" column {table.label_column!r}" if table.label_column else ""
    return f"{table.name}: the label{column}"


def assign_split_indices(
    tables: dict[str, RawTable],
    y: dict[str, np.ndarray],
    hashes: dict[str, np.ndarray],
    classes: Sequence[str],
    data_kind: DataKind,
    allows_overlap: bool,
) -> tuple[SplitIndices, list[str]]:
    """Return the rows of each split, and notes.

    The training table also has its "unlabelled" rows, and its "non-test" rows in sorted order.
    """
    rows = {split: np.flatnonzero(labels != NO_CLASS) for split, labels in y.items()}
    for split in (split for split in rows if not len(rows[split])):
        raise InputError(
            f"{describe_label_column(tables[split])} has no value in any row; "
            "at least one label is required"
        )
    train = tables["train"]
    expects_duplicates = has_expected_duplicates(train.cells, data_kind)
    files = [(table.name, hashes[split][rows[split]]) for split, table in tables.items()]
    notes = check_row_overlap(files, expects_duplicates, allows_overlap)
    notes += _describe_key_overlap(tables)
    order = argsort_rows(hashes["train"], y["train"], train.weight, train.groups, train.timestamps)
    if absent_splits := [split for split in SPLIT_NAMES if split not in tables]:
        labelled = order[y["train"][order] != NO_CLASS]
        row_ids = identify_rows(train.cells, hashes["train"][labelled], data_kind)
        rows |= _draw_splits(train, y["train"], labelled, row_ids, absent_splits)
        notes += [
            _describe_drawn_rows(train, split, rows[split], classes) for split in absent_splits
        ]
        duplicate_count = np.count_nonzero(row_ids[1:] == row_ids[:-1])  # They are sorted.
        if duplicate_count and train.groups is None and train.timestamps is None:
            notes.append(
                f"{duplicate_count:,} row(s) repeat another. Identical rows share a split."
            )
    unlabelled = np.flatnonzero(y["train"] == NO_CLASS)
    if "test" in absent_splits:
        is_leaking = find_leaking_rows(train.groups, train.timestamps, rows["test"], len(order))
        unlabelled = unlabelled[~is_leaking[unlabelled]]
    if len(unlabelled) and not expects_duplicates:
        held_out = [hashes.get(s, hashes["train"])[rows[s]] for s in ("valid", "test")]
        unlabelled = unlabelled[~np.isin(hashes["train"][unlabelled], np.concatenate(held_out))]
    is_non_test = np.zeros(len(order), bool)
    for indices in (
        rows["train"],
        unlabelled,
        *([rows["valid"]] if "valid" in absent_splits else []),
    ):
        is_non_test[indices] = True
    rows |= {"unlabelled": unlabelled, "non-test": order[is_non_test[order]]}
    return rows, [*notes, *_describe_unlabelled_rows(tables, y, len(unlabelled))]


def _draw_splits(
    table: RawTable, y: np.ndarray, indices: np.ndarray, row_ids: np.ndarray, held_out: list[str]
) -> SplitIndices:
    """Divide the rows `indices` among "train" and the splits `held_out`, drawing "test" first."""
    groups = select_optional_rows(table.groups, indices)
    times = select_optional_rows(table.timestamps, indices)
    ids = merge_groups(row_ids, groups, times)
    y = y[indices]
    splits = {}
    remaining = np.arange(len(y))
    for drawn_count, split in enumerate(reversed(held_out)):
        fraction = HELD_OUT_FRACTION / (1 - drawn_count * HELD_OUT_FRACTION)
        remaining_times = select_optional_rows(times, remaining)
        folds = assign_folds(
            y[remaining], ids[remaining], fraction, 1, _SPLIT_SEED, remaining_times
        )
        splits[split] = indices[remaining[folds == 0]]
        remaining = remaining[folds != 0]
        if groups is not None or times is not None:
            if not len(splits[split]) or len(np.unique(y[remaining])) < len(np.unique(y)):
                raise make_split_error(table.name, groups is not None, times is not None)
        elif not len(splits[split]):
            raise InputError(
                f"{table.name} has too few distinct rows to split in {len(held_out) + 1}; "
                "add rows, check --label_column, or pass --valid_file and --test_file"
            )
    return splits | {"train": indices[remaining]}


def _describe_drawn_rows(
    table: RawTable, split: str, indices: np.ndarray, classes: Sequence[str]
) -> str:
    method = ", stratified by class" if classes else " at random"
    if table.timestamps is not None:
        method = ", the latest"
    if table.groups is not None:
        method = f" in {len(np.unique(table.groups[indices])):,} whole group(s){method}"
    return f"Drew {len(indices):,} {split} rows{method}."


def _describe_key_overlap(tables: dict[str, RawTable]) -> Iterator[str]:
    """Yield a note for each supplied split that shares groups or a period with training."""
    train = tables["train"]
    for table in (table for table in tables.values() if table is not train):
        if train.groups is not None and table.groups is not None:
            is_shared = np.isin(table.groups, train.groups) & (table.groups != NO_GROUP)
            if count := np.count_nonzero(is_shared):
                yield f"{count:,} row(s) of {table.name} have a group that is also in {train.name}."
        if train.timestamps is not None and table.timestamps is not None:
            is_earlier = table.timestamps < train.timestamps.max()
            if count := np.count_nonzero(is_earlier):
                yield f"{count:,} row(s) of {table.name} precede the last row of {train.name}."


def _describe_unlabelled_rows(
    tables: dict[str, RawTable], y: dict[str, np.ndarray], used_count: int
) -> Iterator[str]:
    for split, table in tables.items():
        unlabelled_count = np.count_nonzero(y[split] == NO_CLASS)
        if split == "train" and used_count:
            yield f"{used_count:,} row(s) have no label, and are used as unlabelled rows."
        if split == "train" and unlabelled_count > used_count:
            has_keys = table.groups is not None or table.timestamps is not None
            yield (
                f"Left out {unlabelled_count - used_count:,} unlabelled row(s) that repeat a "
                f"held-out row{', or share its group or period' * has_keys}."
            )
        if split != "train" and unlabelled_count:
            yield f"Left out {unlabelled_count:,} row(s) of {table.name} that have no label."
