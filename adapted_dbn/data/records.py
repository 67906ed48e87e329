"""The records that every loader returns."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from adapted_dbn.data.cells import Cells
from adapted_dbn.data.duplicates import compute_row_hashes
from adapted_dbn.data.encoding.encoder import Encoder
from adapted_dbn.data.encoding.scaler import Scaler
from adapted_dbn.data.folds import NO_GROUP
from adapted_dbn.data.kinds import DataKind
from adapted_dbn.errors import InputError

SPLIT_NAMES = ("train", "valid", "test")
NO_CLASS = -1  # The label index of an unlabelled row.


class RowSource(NamedTuple):
    """A reference to the rows of an input table from which a split was encoded."""

    table: Cells
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class Split:
    """Encoded rows, with their labels and weights.

    Attributes
    ----------
    x : ndarray of shape (n_rows, n_units)
        Encoded features in [0, 1], in float32.
    y : ndarray of shape (n_rows,)
        int32 indices into `Dataset.classes`.
    weight : ndarray of shape (n_rows,) or None
        float32 row weights, or None if all are equal.
    origin : RowSource or None
        The input rows that `x` encodes, or None if `x` is the input itself.
    groups : ndarray of shape (n_rows,) or None
        A uint64 hash of each row's group, or 0 for a row without one.
    timestamps : ndarray of shape (n_rows,) or None
        Each row's time, in float64. Dates are in Unix time.
    """

    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None = None
    origin: RowSource | None = None
    groups: np.ndarray | None = None
    timestamps: np.ndarray | None = None

    @cached_property
    def cells(self) -> Cells:
        """The input cells. A density model reads these, as `x` is clipped and imputed."""
        return self.origin.table.select_rows(self.origin.rows) if self.origin else Cells(self.x)

    def select_rows(self, indices: slice | np.ndarray) -> "Split":
        weight, groups, timestamps = (
            select_optional_rows(array, indices)
            for array in (self.weight, self.groups, self.timestamps)
        )
        origin = self.origin and self.origin._replace(rows=self.origin.rows[indices])
        return Split(self.x[indices], self.y[indices], weight, origin, groups, timestamps)


def select_optional_rows(
    array: np.ndarray | None, indices: slice | np.ndarray
) -> np.ndarray | None:
    return None if array is None else array[indices]


def concatenate_splits(splits: Sequence[Split]) -> Split:
    """Return the rows of all `splits`. They keep their origin if it is one table."""
    if len(splits) == 1:
        return splits[0]

    def concatenate_field(name: str, default: np.generic) -> np.ndarray | None:
        arrays = [getattr(split, name) for split in splits]
        if all(array is None for array in arrays):
            return None
        pairs = zip(splits, arrays, strict=True)
        parts = [np.full(len(s.y), default) if array is None else array for s, array in pairs]
        return np.concatenate(parts, dtype=default.dtype)

    return Split(
        np.concatenate([split.x for split in splits]),
        np.concatenate([split.y for split in splits]),
        concatenate_field("weight", np.float32(1)),
        _concatenate_origins(splits),
        concatenate_field("groups", np.uint64(NO_GROUP)),
        concatenate_field("timestamps", np.float64(np.inf)),  # Supplied held-out rows are later.
    )


def _concatenate_origins(splits: Sequence[Split]) -> RowSource | None:
    origins = [split.origin for split in splits if split.origin]
    if len(origins) < len(splits) or any(o.table is not origins[0].table for o in origins):
        return None
    return RowSource(origins[0].table, np.concatenate([origin.rows for origin in origins]))


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training, validation and test splits, and the description of their columns.

    Attributes
    ----------
    name : str
    train, valid, test : Split
    classes : tuple of str
        The labels as spelled in the input. If it is empty, each `y` is all zeros.
    feature_names : tuple of str or None
        The names of the input columns, before encoding.
    encoder : Encoder or None
        Already applied to the splits. New rows must be encoded with it too.
    source : str
        "generated" or "original" for a benchmark, and empty otherwise.
    image_shape : tuple of (int, int) or None
    label_column : str or None
    notes : tuple of str
        The loader's decisions, for a command to print.
    unlabelled : ndarray of shape (n_unlabelled, n_units) or None
        The encoded rows that have no label.
    unlabelled_rows : ndarray of shape (n_unlabelled,) or None
        Their indices in `train.origin.table`.
    unlabelled_weight, unlabelled_groups, unlabelled_timestamps : ndarray or None
        Their weights, groups and times, as in `Split`.
    data_kind : {"table", "images", "sequences"}
    may_be_images : bool
        True for undeclared binary columns, where a classifier's search tries both recipes.
    class_values : ndarray of shape (n_classes,) or None
        The classes in the labels' dtype, if they had one.
    row_shape : tuple of int or None
        The shape of one input image, with its channels and without axes of length 1.
    fingerprint : str
        A hash of the contents, which keys the results store.
    """

    name: str
    train: Split
    valid: Split
    test: Split
    classes: tuple[str, ...]
    feature_names: tuple[str, ...] | None = None
    encoder: Encoder | None = None
    source: str = ""
    image_shape: tuple[int, int] | None = None
    label_column: str | None = None
    notes: tuple[str, ...] = ()
    unlabelled: np.ndarray | None = None
    unlabelled_rows: np.ndarray | None = None
    unlabelled_weight: np.ndarray | None = None
    data_kind: DataKind = "table"
    may_be_images: bool = False
    class_values: np.ndarray | None = None
    row_shape: tuple[int, ...] | None = None
    unlabelled_groups: np.ndarray | None = None
    unlabelled_timestamps: np.ndarray | None = None

    @property
    def scaler(self) -> Scaler | None:
        return self.encoder.scaler if self.encoder else None

    @property
    def train_and_valid(self) -> Split:
        return concatenate_splits([self.train, self.valid])

    @property
    def has_drawn_valid(self) -> bool:
        """Whether `valid` was drawn from the rows of `train`'s table, and not supplied."""
        return _concatenate_origins([self.train, self.valid]) is not None

    @property
    def unlabelled_split(self) -> Split | None:
        if self.unlabelled is None:
            return None
        row_count = len(self.unlabelled)
        weight = self.unlabelled_weight
        if weight is None and self.train.weight is not None:
            weight = np.full(row_count, self.train.weight.mean(), np.float32)
        origin = None
        if self.train.origin and self.unlabelled_rows is not None:
            origin = RowSource(self.train.origin.table, self.unlabelled_rows)
        y = np.full(row_count, NO_CLASS, np.int32)
        keys = self.unlabelled_groups, self.unlabelled_timestamps
        return Split(self.unlabelled, y, weight, origin, *keys)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that a trained model depends on. It excludes file names."""
        splits = {name: getattr(self, name) for name in SPLIT_NAMES}
        optional = {f"{name} weight": split.weight for name, split in splits.items()}
        optional |= {"unlabelled": self.unlabelled, "unlabelled weight": self.unlabelled_weight}
        for name, split in (splits | {"unlabelled": self.unlabelled_split}).items():
            if split:
                optional |= {f"{name} groups": split.groups, f"{name} times": split.timestamps}
        optional = {name: array for name, array in optional.items() if array is not None}
        arrays = [array for split in splits.values() for array in (split.x, split.y)]
        arrays += [*(self.scaler or ()), *optional.values()]
        input_cells = [] if self.classes else [split.cells for split in splits.values()]
        # Category codes depend on the order of the rows, and row hashes do not.
        arrays += [
            compute_row_hashes([cells])[0] if cells.values else cells.numbers
            for cells in input_cells
        ]
        layout = [(array.dtype.str, array.shape) for array in arrays]
        # Absent fields add nothing to the digest, so that stored results stay valid.
        columns = [self.encoder.columns] if self.encoder and not self.encoder.only_scales else []
        metadata: list[object] = [self.classes, self.feature_names, layout, *optional, *columns]
        metadata += [[sorted(map(repr, v)) for v in cells.values.values()] for cells in input_cells]
        if not (self.source and self.data_kind == "images"):  # The benchmarks keep their keys.
            metadata += [self.data_kind, self.may_be_images, self.has_drawn_valid]
        digest = hashlib.sha256(json.dumps(metadata).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


def drop_labels(dataset: Dataset) -> Dataset:
    """Return the same splits without labels. Unlabelled rows join the training rows."""
    splits = {name: getattr(dataset, name) for name in SPLIT_NAMES}
    if dataset.encoder and not all(split.origin for split in splits.values()):
        raise InputError(
            "a model without labels needs the input cells of each split, but Split.origin is "
            "None; create the dataset with load_dataset or from_arrays"
        )
    if not dataset.classes:
        return dataset
    if dataset.unlabelled_split:
        splits["train"] = concatenate_splits([dataset.train, dataset.unlabelled_split])
    for name, split in splits.items():
        splits[name] = dataclasses.replace(split, y=np.zeros(len(split.y), np.int32))
    return dataclasses.replace(
        dataset,
        **splits,
        classes=(),
        class_values=None,
        unlabelled=None,
        unlabelled_rows=None,
        unlabelled_weight=None,
        unlabelled_groups=None,
        unlabelled_timestamps=None,
    )
