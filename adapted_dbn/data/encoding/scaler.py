"""Scale features into [0, 1], the range of an RBM's visible units.

By default a column is min-max scaled. That would compress most values of a skewed column or one
with outliers, so those first pass through a softsign centred on their median.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from adapted_dbn.data.cells import iter_row_blocks
from adapted_dbn.data.sparse import compute_range_rows, is_sparse, to_dense

_SAMPLE_ROWS = 4096  # Suffices for a median and a quartile. The extremes use all rows.
# A column is squashed if its largest distance from the median exceeds either multiple.
_MAX_TAIL_TO_Q75 = 6  # Of the 75th percentile distance. A million normal samples reach 4.5.
_MAX_TAIL_TO_Q50 = 500  # Of the median distance, as when a third of the rows hold -9999.
_MAX_ABS_Z = 1e12  # Avoids inf / inf in the softsign.


class Scaler(NamedTuple):
    """The map `(z / (1 + bend * abs(z)) - floor) * gain`, where `z = (x - centre) / spread`.

    Attributes
    ----------
    centre, spread : ndarray of shape (n_features,)
        The location and scale of each column. All fields are float64.
    bend : ndarray of shape (n_features,)
        0 for a linear column, and 1 for one that is squashed by a softsign.
    floor : ndarray of shape (n_features,)
        The training minimum after squashing.
    gain : ndarray of shape (n_features,)
        The reciprocal of the training range after squashing, or 0 for a constant column.
    """

    centre: np.ndarray
    spread: np.ndarray
    bend: np.ndarray
    floor: np.ndarray
    gain: np.ndarray


def scale(scaler: Scaler, x: Any) -> Any:
    """Map features to [0, 1], clipping values outside the training range.

    Parameters
    ----------
    scaler : Scaler
        The result of `fit_scaler`.
    x : array of shape (..., n_features)
        A NumPy array, or a JAX array, also under `jit`. The arithmetic is float32 only for
        float32 input, so float64 timestamps keep their precision.

    Returns
    -------
    scaled : float32 array of shape (..., n_features)

    Examples
    --------
    >>> x = np.array([[0.0, 10.0], [1.0, 20.0], [1.0, 50.0]])
    >>> scale(fit_scaler(x), x).tolist()
    [[0.0, 0.0], [1.0, 0.25], [1.0, 1.0]]
    """
    fields = [field.astype(x.dtype) if x.dtype == np.float32 else field for field in scaler]
    centre, spread, bend, floor, gain = (field[(None,) * (x.ndim - 1)] for field in fields)
    return ((_apply_softsign(x, centre, spread, bend) - floor) * gain).clip(0, 1).astype(np.float32)


def scale_without_clipping(scaler: Scaler, x: np.ndarray) -> np.ndarray:
    return (_apply_softsign(x, *scaler[:3]) - scaler.floor) * scaler.gain


def unscale(scaler: Scaler, scaled: np.ndarray) -> np.ndarray:
    """Invert `scale` within the training range.

    Parameters
    ----------
    scaler : Scaler
        The result of `fit_scaler`.
    scaled : ndarray of shape (..., n_features)
        Scaled features. They are clipped to [0, 1].

    Returns
    -------
    x : ndarray of shape (..., n_features)
        The features in their original units.

    Examples
    --------
    >>> unscale(fit_scaler(np.array([[10.0], [20.0]])), np.array([[0.5], [2.0]])).tolist()
    [[15.0], [20.0]]
    """
    squashed = scaler.floor + scaled.clip(0, 1) / np.where(scaler.gain > 0, scaler.gain, np.inf)
    return scaler.centre + scaler.spread * squashed / (1 - scaler.bend * abs(squashed))


def compute_log_slope(scaler: Scaler, x: np.ndarray) -> np.ndarray:
    """Return the log-derivative of `scale` at `x` within the training range; 0 if constant."""
    compression = (1 + scaler.bend * abs(x - scaler.centre) / scaler.spread) ** 2
    return np.log(np.where(scaler.gain > 0, scaler.gain / scaler.spread, 1) / compression)


def fit_scaler(x: np.ndarray) -> Scaler:
    """Fit the mapping of each feature into [0, 1].

    Parameters
    ----------
    x : ndarray or sparse matrix of shape (n_rows, n_features)
        Finite values, from training rows only.

    Returns
    -------
    scaler : Scaler
        Min-max scaling, after a softsign for columns with a long tail.
    """
    return fit_scaler_and_medians(x)[0]


def fit_scaler_and_medians(x: np.ndarray) -> tuple[Scaler, np.ndarray]:
    """Return `fit_scaler(x)`, and the lower median of each column in a sample of the rows."""
    bounds = compute_range_rows(x)
    low = bounds.min(axis=0).astype(np.float64)
    high = bounds.max(axis=0).astype(np.float64)
    median, q50, q75 = np.hstack(list(map(_compute_distance_quantiles, _sample_columns(x))))
    tail = np.maximum(high - median, median - low)
    has_long_tail = (tail > _MAX_TAIL_TO_Q75 * q75) | (tail > _MAX_TAIL_TO_Q50 * q50)
    squashed = has_long_tail & (q50 > 0)
    centre = np.where(squashed, median, low)
    spread = np.where(squashed, q50, np.where(high > low, high - low, 1.0))
    bend = squashed.astype(np.float64)
    floor, ceiling = (_apply_softsign(bound, centre, spread, bend) for bound in (low, high))
    gain = np.divide(1.0, ceiling - floor, out=np.zeros_like(floor), where=ceiling > floor)
    return Scaler(centre, spread, bend, floor, gain), median


def make_identity_scaler(width: int) -> Scaler:
    """Return the scaler that is the identity on `width` features in [0, 1]."""
    return Scaler(*(np.full(width, value) for value in (0.0, 1.0, 0.0, 0.0, 1.0)))


def widen_scaler(scaler: Scaler, x: np.ndarray) -> Scaler:
    """Return `scaler` with its range extended so that it clips no row of `x`. NaN is ignored."""
    bounds = unscale(scaler, np.array([[0.0], [1.0]]))
    low = np.fmin(bounds[0], np.fmin.reduce(x))
    high = np.fmax(bounds[1], np.fmax.reduce(x))
    floor, ceiling = (_apply_softsign(bound, *scaler[:3]) for bound in (low, high))
    # Rounding error in `unscale` must not change a column whose range `x` does not exceed.
    is_extended = np.where(
        scaler.gain > 0, (ceiling - floor) * scaler.gain > 1 + 1e-9, ceiling > floor
    )
    gain = np.divide(1.0, ceiling - floor, out=scaler.gain.copy(), where=is_extended)
    return scaler._replace(floor=np.where(is_extended, floor, scaler.floor), gain=gain)


def _apply_softsign(x: Any, centre: Any, spread: Any, bend: Any) -> Any:
    z = ((x - centre) / spread).clip(-_MAX_ABS_Z, _MAX_ABS_Z)
    return z / (1 + bend * abs(z))


def _sample_columns(x: Any) -> Iterator[np.ndarray]:
    """Yield blocks of `x.T` for a random subsample of rows. A stride could alias their order."""
    if x.shape[0] > _SAMPLE_ROWS:
        x = x[np.random.RandomState(0).randint(x.shape[0], size=_SAMPLE_ROWS)]
    columns = x.T.tocsr() if is_sparse(x) else x.T
    for block in iter_row_blocks(*columns.shape):
        yield np.ascontiguousarray(to_dense(columns[block]), dtype=np.float64)


def _compute_distance_quantiles(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's median, and the 50th and 75th percentiles of the distance from it.

    Zero distances are excluded; otherwise all nonzero values of a sparse column would be outliers.
    """
    count = columns.shape[1]
    median = np.sort(columns, axis=1).take((count - 1) // 2, axis=1)
    distances = np.sort(abs(columns - median[:, None]), axis=1)
    nonzero_counts = np.count_nonzero(distances, axis=1)
    q50, q75 = (
        distances[
            np.arange(len(columns)),
            count - nonzero_counts + ((nonzero_counts - 1) * quantile // 1).astype(int),
        ]
        for quantile in (0.5, 0.75)
    )
    return median, q50, q75
