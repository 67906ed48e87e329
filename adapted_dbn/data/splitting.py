"""Build a dataset from input tables: disjoint, stratified and encoded splits."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from adapted_dbn.data.duplicates import (
    compute_row_hashes,
    has_expected_duplicates,
)
from adapted_dbn.data.encoding.encoder import Encoder, encode_cells, fit_encoder
from adapted_dbn.data.encoding.notes import describe_encoding
from adapted_dbn.data.io.options import FileOptions, Names
from adapted_dbn.data.kinds import DataKind, resolve_data_kind
from adapted_dbn.data.labels import (
    decode_one_hot,
    find_class_values,
    find_classes,
    to_class_indices,
)
from adapted_dbn.data.ordering import count_copies, find_first_copies
from adapted_dbn.data.raw_table import RawTable, build_raw_table, require_cell_memory
from adapted_dbn.data.records import (
    SPLIT_NAMES,
    Dataset,
    RowSource,
    Split,
    select_optional_rows,
)
from adapted_dbn.data.sequences import sequence_weights
from adapted_dbn.data.split_indices import SplitIndices, assign_split_indices, describe_label_column
from adapted_dbn.data.value_parsing import parse_number
from adapted_dbn.errors import InputError


def from_arrays(
    x: Any,
    y: Any = None,
    *,
    valid: tuple[Any, ...] | None = None,
    test: tuple[Any, ...] | None = None,
    feature_names: tuple[str, ...] | None = None,
    name: str = "arrays",
    sample_weight: Any = None,
    categorical_columns: Names = None,
    unlabelled: Names = None,
    similarity: str | float | None = None,
    data_kind: str | None = None,
    groups: Any = None,
    timestamps: Any = None,
) -> Dataset:
    """Validate, split and encode an array or a DataFrame, as `load_dataset` does a file.

    Parameters
    ----------
    x : array-like, DataFrame or Arrow table of shape (n_rows, n_features)
        The features. An array with more dimensions holds images, which are flattened.
    y : array-like of shape (n_rows,) or (n_rows, n_classes), optional
        The labels, or their one-hot encoding. Omit them for a density model.
    valid, test : tuple, optional
        `(x, y)` or `(x, y, sample_weight)`, with y as None if there are no labels. A split that
        is not supplied is drawn as 15% of the rows of `x`, stratified by class.
    feature_names : tuple of str, optional
        The column names.
    name : str, default="arrays"
        The dataset's name in messages and results.
    sample_weight : array-like of shape (n_rows,), optional
        Finite, non-negative row weights.
    categorical_columns : str, int or iterable, optional
        Columns to treat as categorical, by name or by position from 1.
    unlabelled : str, int or iterable, optional
        The labels that mark a row as unlabelled.
    similarity : float or "none", optional
        For aligned sequences without labels or weights, the identity in (0, 1] at which
        sequences share one weight. Defaults to 1.
    data_kind : {"table", "images", "sequences"}, optional
        Detected by default.
    groups : array-like of shape (n_rows,), optional
        Rows of one group share a split. The default is a DataFrame's column that is named like an
        identifier and repeats.
    timestamps : array-like of shape (n_rows,), optional
        Numbers or dates. The validation and test rows are then the latest.

    Returns
    -------
    dataset : Dataset

    Examples
    --------
    >>> dataset = from_arrays(np.arange(80).reshape(40, 2), ["cat", "dog"] * 20)
    >>> dataset.classes, len(dataset.train.y), len(dataset.valid.y), len(dataset.test.y)
    (('cat', 'dog'), 28, 6, 6)
    """
    train = build_raw_table(
        name,
        x,
        y,
        sample_weight,
        names=feature_names,
        categorical=categorical_columns,
        groups=groups,
        timestamps=timestamps,
    )
    supplied = {"valid": valid, "test": test}
    held_out = {
        split: build_raw_table(f"{name} ({split})", *rows, like=train)
        for split, rows in supplied.items()
        if rows
    }
    options = FileOptions(unlabelled=unlabelled, similarity=similarity)
    dataset = from_tables(name, {"train": train, **held_out}, options, data_kind)
    if not dataset.classes:
        return dataset
    return dataclasses.replace(
        dataset, class_values=find_class_values(decode_one_hot(y), dataset.classes)
    )


def from_tables(
    name: str,
    tables: dict[str, RawTable],
    options: FileOptions | None = None,
    data_kind: str | None = None,
) -> Dataset:
    """Build a dataset, drawing absent splits from `tables["train"]`.

    The non-test rows of that table fit the encoder. `options=None` denotes a published dataset,
    whose labels and splits are used unchanged.
    """
    train = tables["train"]
    unlabelled = options.unlabelled if options else ""
    classes = (
        find_classes(train.labels, unlabelled, describe_label_column(train)) if train.labels else ()
    )
    y = {split: _encode_table_labels(table, classes, unlabelled) for split, table in tables.items()}
    kind = resolve_data_kind(train.cells, data_kind, train.implied_kind)
    similarity = _resolve_similarity(train, kind.name, options.similarity if options else None)
    hashes = dict(zip(tables, compute_row_hashes([t.cells for t in tables.values()]), strict=True))
    rows, notes = assign_split_indices(
        tables, y, hashes, classes, kind.name, allows_overlap=options is None
    )
    if similarity == 1:
        notes.append("Each distinct sequence counts once. For proteins, --similarity=0.8 is usual.")
    elif similarity:
        notes.append(f"Sequences that are {similarity:.0%} alike share one weight.")
    sources = {split: split if split in tables else "train" for split in rows}
    weights = {split: table.weight for split, table in tables.items()}
    if similarity:
        weights = _compute_sequence_weights(tables, rows, sources, similarity)
    for split in SPLIT_NAMES:
        weight = weights[sources[split]]
        if weight is not None and not weight[rows[split]].any():
            source_name = tables[sources[split]].name
            raise InputError(
                f"{source_name}: the weights of the {split} rows are all zero; "
                "at least one must be positive"
            )
    encoder = _fit_encoder_to_rows(
        train, rows["non-test"], weights["train"], hashes["train"], kind.name
    )
    row_count = sum(table.cells.count for table in tables.values())
    require_cell_memory(name, row_count * encoder.width, cell_bytes=8)
    x = {split: encode_cells(encoder, table.cells) for split, table in tables.items()}

    def make_split(split: str) -> Split:
        source = sources[split]
        indices = rows[split]
        table = tables[source]
        return Split(
            x[source].take(indices, 0),
            y[source][indices],
            select_optional_rows(weights[source], indices),
            RowSource(table.cells, indices),
            select_optional_rows(table.groups, indices),
            select_optional_rows(table.timestamps, indices),
        )

    unlabelled_split = make_split("unlabelled") if len(rows["unlabelled"]) else None
    return Dataset(
        name,
        train=make_split("train"),
        valid=make_split("valid"),
        test=make_split("test"),
        classes=classes,
        feature_names=train.feature_names,
        encoder=encoder,
        image_shape=train.image_shape,
        row_shape=train.row_shape,
        label_column=train.label_column,
        notes=(*train.notes, *notes, *describe_encoding(encoder, tables, classes, kind.name)),
        unlabelled=unlabelled_split.x if unlabelled_split else None,
        unlabelled_rows=rows["unlabelled"],
        unlabelled_weight=unlabelled_split.weight if unlabelled_split else None,
        unlabelled_groups=unlabelled_split.groups if unlabelled_split else None,
        unlabelled_timestamps=unlabelled_split.timestamps if unlabelled_split else None,
        data_kind=kind.name,
        may_be_images=kind.may_be_images,
    )


def _fit_encoder_to_rows(
    table: RawTable,
    indices: np.ndarray,
    weight: np.ndarray | None,
    hashes: np.ndarray,
    data_kind: DataKind,
) -> Encoder:
    """Fit the encoder as `fit` would on these rows of the training table."""
    if weight is not None:
        indices = indices.repeat(count_copies(weight[indices]))
    cells = table.cells.select_rows(indices)
    if not cells.values:
        return fit_encoder(cells)
    row_ids = indices if has_expected_duplicates(cells, data_kind) else hashes[indices]
    return fit_encoder(cells, find_first_copies(row_ids))


def _encode_table_labels(table: RawTable, classes: Sequence[str], unlabelled: Names) -> np.ndarray:
    if not classes:
        return np.zeros(table.cells.count, np.int32)
    if table.labels is None:
        raise InputError(f"{table.name} has no labels, but the training rows do; supply its labels")
    return to_class_indices(table.labels, classes, unlabelled, describe_label_column(table))


def _resolve_similarity(
    train: RawTable, data_kind: DataKind, requested: str | float | None
) -> float | None:
    """Return the similarity threshold for sequence weights, or None if they do not apply."""
    applies = data_kind == "sequences" and train.weight is None and not train.labels
    if requested is not None and not applies:
        raise InputError(
            "--similarity applies to aligned sequences without labels or weights; "
            f"got {requested!r} for other data, so omit it"
        )
    if not applies or requested == "none":
        return None
    threshold = 1 if requested is None else parse_number(str(requested))
    if threshold is None or not 0 < threshold <= 1:
        raise InputError(f"--similarity must be none, or above 0 and at most 1, not {requested!r}")
    return threshold


def _compute_sequence_weights(
    tables: dict[str, RawTable], rows: SplitIndices, sources: dict[str, str], similarity: float
) -> dict[str, np.ndarray | None]:
    """Return a weight for each row of each table. Test rows are weighted apart from the others."""
    weights = {split: np.zeros(table.cells.count, np.float32) for split, table in tables.items()}
    for split in ("non-test", "test", *(["valid"] if "valid" in tables else [])):
        # Codes need not agree across sites, because sites are never compared with each other.
        codes = tables[sources[split]].cells.numbers[rows[split]]
        weights[sources[split]][rows[split]] = sequence_weights(codes, similarity)
    return dict(weights)
