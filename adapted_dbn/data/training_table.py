"""The input of the pipeline: a dataset without its test rows, or the arguments of a `fit`."""

import dataclasses
from functools import cached_property

import numpy as np

from adapted_dbn.data.duplicates import compute_row_hashes, has_expected_duplicates
from adapted_dbn.data.encoding.encoder import Encoder
from adapted_dbn.data.folds import find_leaking_rows
from adapted_dbn.data.kinds import DataKind
from adapted_dbn.data.ordering import find_first_copies, order_rows
from adapted_dbn.data.records import NO_CLASS, Dataset, Split, concatenate_splits


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Table:
    """All rows that a model may learn from or be selected on, and their description."""

    rows: Split  # Unlabelled ones have the label `NO_CLASS`.
    valid: Split | None = None  # A predefined fold. Without it, folds are drawn from `rows`.
    row_ids: np.ndarray | None = None  # See `RowOrder`. None if `rows` are not in that order.
    data_kind: DataKind
    may_be_images: bool = False  # See `ResolvedKind`.
    is_sparse_input: bool = False  # Even if `rows` are stored dense.
    classes: tuple[str, ...] = ()  # Empty without labels.
    class_values: np.ndarray | None = None  # The classes in the labels' dtype, if they had one.
    class_weights: np.ndarray | None = None  # A factor for each class, in fine-tuning.
    encoder: Encoder | None = None  # Already applied to `x`.
    feature_names: tuple[str, ...] | None = None
    label_column: str | None = None
    image_shape: tuple[int, int] | None = None
    row_shape: tuple[int, ...] | None = None
    name: str = ""
    source: str = ""
    fingerprint: str = "rows"  # Keys trials. An in-memory store holds one table, and needs no hash.

    @property
    def is_labelled(self) -> np.ndarray:
        return self.rows.y != NO_CLASS

    @cached_property
    def counted_rows(self) -> np.ndarray:
        """The indices of the `rows` that count towards a common value."""
        if self.row_ids is not None:
            return find_first_copies(self.row_ids)
        order = order_rows(self.rows.cells, self.rows.y, self.rows.weight, self.data_kind)
        return order.indices[find_first_copies(order.row_ids)]


def make_table(dataset: Dataset, cross_validates: bool) -> Table:
    """Return the non-test rows of `dataset`.

    With `cross_validates`, the rows are ordered as `fit` orders them, and include the validation
    split if it was drawn. Otherwise that split is the predefined fold, and no row moves.
    """
    is_pooled = cross_validates and dataset.has_drawn_valid
    splits = [dataset.train, dataset.valid] if is_pooled else [dataset.train]
    rows = concatenate_splits([*splits, *filter(None, [dataset.unlabelled_split])])
    if dataset.has_drawn_valid and not is_pooled:
        rows = _drop_leaking_rows(rows, dataset.valid)
    row_ids = None
    if cross_validates:
        keys = rows.groups, rows.timestamps
        order = order_rows(rows.cells, rows.y, rows.weight, dataset.data_kind, *keys)
        rows = dataclasses.replace(rows.select_rows(order.indices), weight=order.weight)
        row_ids = order.row_ids
    return Table(
        rows=rows,
        valid=None if is_pooled else dataset.valid,
        row_ids=row_ids,
        data_kind=dataset.data_kind,
        may_be_images=dataset.may_be_images,
        classes=dataset.classes,
        class_values=dataset.class_values,
        encoder=dataset.encoder,
        feature_names=dataset.feature_names,
        label_column=dataset.label_column,
        image_shape=dataset.image_shape,
        row_shape=dataset.row_shape,
        name=dataset.name,
        source=dataset.source,
        fingerprint=dataset.fingerprint,
    )


def _drop_leaking_rows(rows: Split, valid: Split) -> Split:
    """Drop the unlabelled `rows` that belong to the groups or the period of `valid`."""
    if rows.groups is None and rows.timestamps is None:
        return rows
    pooled = concatenate_splits([rows, valid])
    held_out = np.arange(len(rows.y), len(pooled.y))
    is_leaking = find_leaking_rows(pooled.groups, pooled.timestamps, held_out, len(pooled.y))
    return rows.select_rows(np.flatnonzero(~is_leaking[: len(rows.y)]))


def add_validation_rows(table: Table, valid: Split) -> Table:
    """Return `table` with the predefined fold `valid`, and without unlabelled copies of it."""
    rows = table.rows
    if not table.is_labelled.all() and not has_expected_duplicates(rows.cells, table.data_kind):
        hashes, valid_hashes = compute_row_hashes([rows.cells, valid.cells])
        rows = rows.select_rows(np.flatnonzero(table.is_labelled | ~np.isin(hashes, valid_hashes)))
    return dataclasses.replace(table, rows=rows, valid=valid, row_ids=None)
