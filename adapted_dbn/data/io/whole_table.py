"""Reads all blocks of a tabular file into one DataFrame, within the available memory."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from adapted_dbn.data.dtypes import is_category_dtype
from adapted_dbn.data.io.column_roles import (
    ColumnRoles,
)
from adapted_dbn.data.io.delimited_header import TableReader
from adapted_dbn.data.io.delimited_rows import find_text_columns
from adapted_dbn.data.raw_table import (
    require_cell_memory,
)
from adapted_dbn.data.value_parsing import MAX_EXACT_INTEGER
from adapted_dbn.platform.memory import get_available_bytes

_PEAK_CELL_BYTES = 16  # float64 blocks, and their concatenation


def read_all_rows(
    reader: TableReader, roles: ColumnRoles, categorical: Collection[int]
) -> pd.DataFrame:
    """Read the file so that each column is numeric without loss, or is text in every row."""
    text_columns = {n for n in (*categorical, roles.label, roles.group) if n is not None}
    blocks = _read_blocks(reader, roles, text_columns)
    frame = _concatenate_blocks(blocks)
    if reader.origin.unit != "line":
        return frame
    inferred = [find_text_columns(block) - text_columns for block in blocks]
    lossy = set.union(*inferred) - set.intersection(*inferred) | _find_large_floats(frame)
    if not lossy:
        return frame
    del blocks, frame
    return _concatenate_blocks(_read_blocks(reader, roles, text_columns.union(lossy, *inferred)))


def _find_large_floats(frame: pd.DataFrame) -> set[int]:
    """Return the columns that may be integers which missing values turned into inexact floats."""
    floats = frame.select_dtypes(np.float64)
    x = floats.to_numpy()
    magnitudes = np.fmax(np.fmax.reduce(x), -np.fmin.reduce(x))
    return set(floats.columns[magnitudes >= MAX_EXACT_INTEGER])


def _read_blocks(
    reader: TableReader, roles: ColumnRoles, text_columns: Collection[int]
) -> list[pd.DataFrame]:
    limit_bytes = get_available_bytes()
    blocks = []
    row_count = 0
    for block in reader.blocks(text_columns):
        blocks.append(block)
        row_count += len(block)
        # `expected_rows` is too low for a compressed file, so also use the rows read so far.
        cell_count = max(reader.expected_rows, row_count) * len(roles.features)
        require_cell_memory("loading the file", cell_count, _PEAK_CELL_BYTES, limit_bytes)
    return blocks


def _concatenate_blocks(blocks: list[pd.DataFrame]) -> pd.DataFrame:
    if len(blocks) == 1:
        return blocks[0]
    frame = pd.concat(blocks)
    for n, dtype in blocks[0].dtypes.items():
        # The row groups of a Parquet file may have different dictionaries.
        if is_category_dtype(dtype) and not is_category_dtype(frame[n].dtype):
            parts = [block[n].cat.as_unordered() for block in blocks]
            merged = pd.api.types.union_categoricals(parts)
            frame[n] = merged.as_ordered() if dtype.ordered else merged
    return frame
