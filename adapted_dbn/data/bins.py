"""A thermometer code for numeric columns, from which one layer can learn thresholds.

Each column is binned at its quantiles. A bin is 0 below its range and 1 above it, and rises
linearly within it, so the encoding is invertible (Gorishniy, Rubachev and Babenko, 2022).
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import jax

_SAMPLE_ROWS = 20_000
_MIN_BIN_WIDTH = 1e-5


class Bins(NamedTuple):
    """The quantile bins of all columns, ordered by column.

    Attributes
    ----------
    column : ndarray of shape (n_bins,)
        The index of the column that each bin encodes.
    low : ndarray of shape (n_bins,)
        The lower edge of each bin.
    width : ndarray of shape (n_bins,)
        The width of each bin.
    """

    column: np.ndarray
    low: np.ndarray
    width: np.ndarray


def fit_bins(x: np.ndarray, max_bins: int) -> Bins:
    """Fit at most `max_bins` bins to each column of `x` in [0, 1]. A 0/1 column gets one bin."""
    if len(x) > _SAMPLE_ROWS:
        x = x[np.random.RandomState(0).randint(len(x), size=_SAMPLE_ROWS)]
    lows = np.quantile(x, np.arange(max_bins) / max_bins, axis=0, method="lower").T
    lows[:, 0] = 0
    widths = np.diff(lows, append=1)
    column, bin_index = np.nonzero(widths > _MIN_BIN_WIDTH)
    low, width = (array[column, bin_index].astype(np.float32) for array in (lows, widths))
    return Bins(column.astype(np.int32), low, width)


def binned(bins: Bins, x: "np.ndarray | jax.Array") -> "np.ndarray | jax.Array":
    """Encode rows as the levels of their quantile bins.

    Parameters
    ----------
    bins : Bins
        Fitted bins, such as `DBNClassifier.bins_`.
    x : array of shape (n_rows, n_features)
        Encoded rows in [0, 1]: a NumPy array, or a JAX array, also under `jit`.

    Returns
    -------
    levels : array of shape (n_rows, n_bins)
        0 below each bin, 1 above it, and linear within it.

    Examples
    --------
    >>> x = np.float32([[0, 1], [0.5, 0], [0.75, 1], [1, 1]])
    >>> binned(fit_bins(x, 2), x).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0], [1.0, 0.5, 1.0], [1.0, 1.0, 1.0]]
    """
    return ((x[:, bins.column] - bins.low[None]) / bins.width[None]).clip(0, 1)


def decode_bins(bins: Bins, levels: np.ndarray) -> np.ndarray:
    """Invert `binned` by summing `levels` times bin width, even if `levels` is not monotonic."""
    starts = np.flatnonzero(np.diff(bins.column, prepend=-1))
    return np.add.reduceat(levels * bins.width, starts, axis=1)
