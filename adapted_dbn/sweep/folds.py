"""A table's validation folds, and the names by which trials refer to their rows."""

import dataclasses
from functools import cached_property

import numpy as np

from adapted_dbn.data.folds import NO_FOLD, assign_folds, make_split_error, merge_groups
from adapted_dbn.data.records import Split
from adapted_dbn.data.training_table import Table
from adapted_dbn.recipes.validation import choose_fold_scheme
from adapted_dbn.sweep.few_labels import mask_labels
from adapted_dbn.sweep.presets import Protocol


@dataclasses.dataclass(frozen=True, eq=False)
class Folds:
    """A trial's `data` is `name`, which refers to its first fold."""

    name: str
    table: Table
    assignment: np.ndarray | None  # Each row's fold. None if `table.valid` is the only fold.

    @cached_property
    def indices(self) -> list[int]:
        """Empty if no row is held out."""
        if self.assignment is None:
            return [0]
        return np.setdiff1d(self.assignment, NO_FOLD).tolist()

    @property
    def names(self) -> list[str]:
        return [f"{self.name}+fold {n}" if n else self.name for n in range(len(self.indices))]

    @property
    def refit_name(self) -> str:
        return f"{self.name}+valid" if self.indices else self.name

    def split_first_fold(self) -> tuple[Split, Split]:
        """Return its labelled training rows and its validation rows."""
        table = self.table
        if table.valid:
            is_train = table.is_labelled
            return table.rows if is_train.all() else table.rows.select_rows(is_train), table.valid
        is_valid = self.assignment == self.indices[0]
        train = table.rows.select_rows(np.flatnonzero(table.is_labelled & ~is_valid))
        return train, table.rows.select_rows(np.flatnonzero(table.is_labelled & is_valid))


def format_data_name(table_key: str, label_count: int, seed: int) -> str:
    return f"{table_key}+{label_count} labels of seed {seed}" if label_count else table_key


def make_folds(
    table: Table, protocol: Protocol, validation_fraction: float, label_count: int, seed: int
) -> Folds:
    """Return the folds of one seed. Their name includes every value that determines their rows."""
    name = format_data_name(table.fingerprint + protocol.key_suffix, label_count, seed)
    table = mask_labels(table, label_count, seed)
    if table.valid:
        return Folds(name, table, None)
    assert table.row_ids is not None
    fraction, fold_count = choose_fold_scheme(table, validation_fraction)
    if protocol.cross_validates:
        name += f"+{fold_count} folds of {fraction:g} of seed {seed}"
    rows = table.rows
    groups = merge_groups(table.row_ids, rows.groups, rows.timestamps)
    assignment = assign_folds(rows.y, groups, fraction, fold_count, seed, rows.timestamps)
    has_keys = rows.groups is not None, rows.timestamps is not None
    if fraction and any(has_keys) and (assignment == NO_FOLD).all():
        raise make_split_error(table.name, *has_keys)
    return Folds(name, table, assignment)
