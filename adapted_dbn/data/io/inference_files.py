"""Reads a file of input rows for a trained model, block by block."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from adapted_dbn.data.cells import Cells, format_list, require_no_missing_values
from adapted_dbn.data.encoding.encoder import Encoder
from adapted_dbn.data.image_shapes import require_same_row_shape
from adapted_dbn.data.io.column_matching import ExpectedColumns, match_names, match_positions
from adapted_dbn.data.io.column_roles import find_named_columns
from adapted_dbn.data.io.delimited_header import TableReader
from adapted_dbn.data.io.formats import annotate_read_errors, open_table
from adapted_dbn.data.io.options import FileOptions, Names, to_strings
from adapted_dbn.errors import InputError

if TYPE_CHECKING:
    from adapted_dbn.serialization.model_file import SavedModel


def get_expected_columns(model: "SavedModel", encoder: Encoder | None) -> ExpectedColumns:
    width = len(encoder.columns) if encoder else model.rbms[0]["weights"].shape[1]
    expected = ExpectedColumns(
        width, model.feature_names, model.label_column, model.classes, row_shape=model.row_shape
    )
    if encoder is None:
        return expected
    return expected._replace(categories=encoder.categories, allows_missing=encoder.allows_missing)


def read_cells(
    path: Path,
    expected: ExpectedColumns,
    options: FileOptions,
    on_note: Callable[[str], None],
    copy_columns: Names = None,
) -> Iterator[tuple[Cells, pd.DataFrame]]:
    """Yield the `expected` columns and the unparsed `copy_columns` of each block, in file order.

    The columns that are neither are reported to `on_note`.
    """
    with (
        annotate_read_errors(path),
        open_table(path, options, expected.names, keeps_empty_rows=True) as reader,
    ):
        column_names = reader.column_names
        features = find_feature_columns(reader, expected, options)
        copied = find_named_columns(column_names, copy_columns, "copy_columns")
        if excluded := sorted(set(range(len(column_names))) - {*features, *copied}):
            excluded_names = [column_names[n] or str(n + 1) for n in excluded]
            on_note(f"Left out column(s) {format_list(excluded_names)}.")
        frames = reader.blocks({*copied, *(features[n] for n in expected.categories)})
        if reader.origin.unit == "line" and not expected.allows_missing:
            frames = _drop_final_empty_rows(frames)
        for frame in frames:
            cells = reader.parse_cells(frame, features, expected.categories, infer=False)
            if not expected.allows_missing:
                names = [column_names[column] for column in features]
                require_no_missing_values(cells.numbers, names, frame.index, reader.origin.unit)
            yield cells, frame[copied].set_axis([column_names[n] for n in copied], axis=1)


def describe_empty_rows(cells: Cells) -> dict[int | None, str]:
    """Return a warning if a row has no value, as in the lines that spreadsheets append."""
    if not np.isnan(cells.numbers).all(1).any():
        return {}
    message = "Some rows have no value in any of the model's columns. Each keeps its output row."
    return {cells.numbers.shape[1]: message}  # The key is not that of any column.


def _drop_final_empty_rows(frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Drop the empty rows that spreadsheets append. Dropping others would shift the output."""
    empty_rows = pd.DataFrame()
    for frame in frames:
        row_count = len(frame)
        if frame.iloc[-1].isna().all():
            row_count = 1 + int(np.flatnonzero(frame.notna().any(axis=1)).max(initial=-1))
        if row_count and len(empty_rows):
            yield empty_rows
        if row_count:
            yield frame.iloc[:row_count]
        empty_rows = frame.iloc[row_count:]


def find_feature_columns(
    reader: TableReader, expected: ExpectedColumns, options: FileOptions
) -> list[int]:
    require_same_row_shape(expected.row_shape, reader.row_shape)
    if not (expected.names and reader.names):
        return match_positions(reader, expected, options).features
    columns = match_names(expected.names, reader.names)
    excluded = {*to_strings(options.ignore_columns), options.label_column}
    for name in (reader.names[column] for column in columns if reader.names[column] in excluded):
        raise InputError(
            f"the model needs column {name!r}, so remove it from --ignore_columns and "
            "--label_column"
        )
    return columns


def read_features(
    path: str | os.PathLike[str],
    features: int | Sequence[str],
    label_column: str | None = None,
    **options: Any,
) -> Iterator[np.ndarray]:
    """Read the unscaled numeric features of a file in blocks, in file order.

    Parameters
    ----------
    path : str or path-like
        A delimited text, Parquet, `.npy` or `.npz` file. An `.npz` is read whole.
    features : int or sequence of str
        The feature names that a model was trained on, or their count if they had no names.
    label_column : str, optional
        The name, or without a header the 1-based position, of a label column to exclude.
    **options
        The file flags, such as `separator`, `decimal`, `header` and `ignore_columns`.

    Yields
    ------
    block : ndarray of shape (n_block_rows, n_features)
        Consecutive rows as float64.

    Raises
    ------
    InputError
        If the columns do not match `features`, or a value is missing or not a finite number.
    """
    names = None if isinstance(features, int) else tuple(features)
    width = features if isinstance(features, int) else len(features)
    file = Path(path).expanduser()
    expected = ExpectedColumns(width, names, label_column)
    for cells, _ in read_cells(file, expected, FileOptions(**options), lambda note: None):
        yield np.ascontiguousarray(cells.numbers)
