"""Detect numeric rows that occupy a tiny part of the training range, as rows in larger units do.

A cell is tiny if it is near zero both relative to its column's training magnitude and after
scaling. The second condition excludes the ordinary values of a column with outliers. Zeros are the
same in any unit, so they are no evidence.
"""

import numpy as np

from adapted_dbn.data.encoding.encoder import Encoder
from adapted_dbn.data.encoding.scaler import Scaler, scale_without_clipping

_ROW_TOLERANCE = 0.1  # Of the training range, when all columns shrink together.
_COLUMN_TOLERANCE = 0.02  # Of the training range, for one column alone.
_MIN_TINY_FRACTION = 0.8  # Of the nonzero cells of every row.
# The cells of a row are correlated, so only several rows are evidence.
_MIN_ROW_COUNT = 30
_MIN_FRACTIONAL_CELLS = 10
_MIN_DISTINCT_VALUES = 3


def find_narrow_columns(encoder: Encoder, x: np.ndarray, is_classifier: bool) -> list[int]:
    """Return the columns of the unscaled rows `x` whose nonzero cells are tiny."""
    if len(x) < _MIN_ROW_COUNT and not _is_normalized_integer_data(encoder, x):
        return []
    columns = _find_measured_columns(encoder, is_classifier)
    # The first row excludes most inputs cheaply.
    if _are_rows_tiny(encoder, x[:1], columns) and _are_rows_tiny(encoder, x, columns):
        is_nonzero = _find_nonzero_cells(x[:, columns])
        if len(x) < _MIN_ROW_COUNT or np.count_nonzero(is_nonzero.any(1)) >= _MIN_ROW_COUNT:
            return columns[is_nonzero.any(0)].tolist()
    return _find_tiny_columns(encoder, x, columns)


def _find_nonzero_cells(x: np.ndarray) -> np.ndarray:
    return (x > 0) | (x < 0)  # Excludes NaN.


def _are_rows_tiny(encoder: Encoder, x: np.ndarray, columns: np.ndarray) -> bool:
    is_nonzero = _find_nonzero_cells(x[:, columns])
    is_tiny = is_nonzero & (_compute_relative_sizes(encoder, x, columns) < _ROW_TOLERANCE)
    return bool((is_tiny.sum(1) >= _MIN_TINY_FRACTION * is_nonzero.sum(1)).all())


def _find_tiny_columns(encoder: Encoder, x: np.ndarray, columns: np.ndarray) -> list[int]:
    columns = columns[_find_nonzero_cells(x).sum(0)[columns] >= _MIN_ROW_COUNT]
    extremes = np.stack([np.fmin.reduce(x), np.fmax.reduce(x)])
    is_tiny = (_compute_relative_sizes(encoder, extremes, columns) < _COLUMN_TOLERANCE).all(0)
    return [n for n in columns[is_tiny].tolist() if len(np.unique(x[:, n])) >= _MIN_DISTINCT_VALUES]


def _is_normalized_integer_data(encoder: Encoder, x: np.ndarray) -> bool:
    """Return whether `x` holds fractions in [-1, 1], where training had larger integer bounds."""
    if encoder.categorical or (abs(x.astype(float)) > 1).any():
        return False
    bounds = encoder.training_range
    if abs(bounds).max() < 2 or not np.allclose(bounds, bounds.round(), rtol=0, atol=1e-6):
        return False
    fractions = x[x % 1 > 0]
    has_variation = len(np.unique(fractions)) >= _MIN_DISTINCT_VALUES
    return has_variation and len(fractions) >= _MIN_FRACTIONAL_CELLS


def _find_measured_columns(encoder: Encoder, is_classifier: bool) -> np.ndarray:
    """Return the numeric, non-constant columns whose `training_range` was measured."""
    scaler = encoder.scaler
    is_measured = scaler.gain > 0
    is_measured[list(encoder.categorical)] = False
    if not is_classifier:  # A density model reads values in [0, 1] unscaled, whatever their range.
        is_measured &= (scaler.centre != 0) | (scaler.spread != 1) | (encoder.training_range[1] > 1)
    return np.flatnonzero(is_measured)


def _compute_relative_sizes(encoder: Encoder, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return each cell's distance from zero: the larger of its unscaled and scaled fractions."""
    x = x[:, columns].astype(float)
    scaler = Scaler(*(field[columns] for field in encoder.scaler))
    magnitudes = abs(encoder.training_range[:, columns]).max(0)
    scaled_zero = scale_without_clipping(scaler, np.zeros(len(columns)))
    return np.maximum(abs(x) / magnitudes, abs(scale_without_clipping(scaler, x) - scaled_zero))
