"""Converts a column of groups or timestamps to the numbers by which rows are split."""

import numpy as np
import pandas as pd

from adapted_dbn.data.folds import NO_GROUP
from adapted_dbn.data.io.dataframes import IN_MEMORY, Origin
from adapted_dbn.data.labels import to_labels
from adapted_dbn.data.value_parsing import parse_cell


def to_group_ids(column: pd.Series) -> np.ndarray:
    """Return a uint64 hash of each cell, which is the same in any table, or `NO_GROUP` if empty."""
    codes, texts = to_labels(column)
    # pandas writes the integers of a column with missing values as 7.0.
    names = np.array([text.removesuffix(".0") for text in texts], object)
    return np.where(names == "", np.uint64(NO_GROUP), pd.util.hash_array(names))[codes]


def to_timestamps(column: pd.Series, origin: Origin = IN_MEMORY) -> np.ndarray:
    """Return a float64 for each cell that is in the order of time: a number, or seconds."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind in "iuf":
        timestamps = column.to_numpy(float, na_value=np.nan)
    else:
        codes, distinct = pd.factorize(column)
        timestamps = np.append(_parse_timestamps(pd.Index(distinct), origin), np.nan)[codes]
    if (is_invalid := ~np.isfinite(timestamps)).any():
        cell = str(column.iloc[is_invalid.argmax()])
        message = (
            f"{cell!r:.40} is not a time; expected numbers, or dates in ISO 8601 such as "
            "2024-03-31 14:05, in every row"
        )
        raise origin.make_cell_error(column, is_invalid, message)
    return timestamps


def _parse_timestamps(cells: pd.Index, origin: Origin) -> np.ndarray:
    """Return NaN for an invalid cell. The first cell decides between numbers and dates."""
    if cells.dtype.kind == "m":
        return pd.to_timedelta(cells.astype(object)).total_seconds().to_numpy(float)
    if cells.dtype.kind != "M":
        if not any(isinstance(parse_cell(cell, origin.number_format), str) for cell in cells[:1]):
            numbers = (parse_cell(cell, origin.number_format) for cell in cells)
            return np.array([None if isinstance(n, str) else n for n in numbers], float)
        cells = cells.astype(object).map(str).str.strip()
    dates = pd.to_datetime(cells, errors="coerce", utc=True, format="ISO8601")
    return (dates - pd.Timestamp("1970-01-01", tz="UTC")).total_seconds().to_numpy(float)
