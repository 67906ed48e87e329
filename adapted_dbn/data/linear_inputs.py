"""A preconditioner of fine-tuning: the numbers, standardised and whitened, beside their bins.

A number is linear in its bins, and whitening is linear too. So a layer that is trained on these
inputs folds into one that reads the bins alone, and only training changes: weight decay then
favours smooth functions, and a small difference between correlated columns is learned early.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from adapted_dbn.data.bins import Bins, binned
from adapted_dbn.data.cells import iter_row_blocks
from adapted_dbn.data.encoding.encoder import find_non_binary_columns

_SAMPLE_ROWS = 20_000
_BIN_GAIN = 0.3
_WHITENED_GAIN = 0.5
_RIDGE = 0.01  # Added to the eigenvalues of the correlation matrix.
_WHITENED_BLOCK_COLUMNS = 128  # Blocks keep the cost linear in the number of columns.
_MIN_STD = 1e-3


class LinearInputs(NamedTuple):
    """An affine map of n_levels inputs that appends 2 * n_numbers and preserves their mean."""

    mean: np.ndarray  # (n_levels,)
    gain: np.ndarray  # (n_levels,), of the deviations from `mean`.
    standardizer: sparse.csr_array  # (n_levels, n_numbers)
    whitener: sparse.csr_array  # (n_numbers, n_numbers)

    @property
    def appended_count(self) -> int:
        return 2 * self.whitener.shape[0]

    def to_padding(self) -> "LinearInputs":
        """Return the map of the same shape that leaves the inputs unchanged and appends zeros."""
        return self._replace(gain=np.ones_like(self.gain), standardizer=0 * self.standardizer)


def fit_linear_inputs(x: np.ndarray, bins: Bins | None) -> LinearInputs | None:
    """Fit the map to encoded rows `x`, before `bins`. Return None if no column is a number."""
    if len(x) > _SAMPLE_ROWS:
        x = x[np.random.RandomState(0).randint(len(x), size=_SAMPLE_ROWS)]
    numbers = np.flatnonzero(find_non_binary_columns(x))
    if not len(numbers):
        return None
    levels = np.asarray(binned(bins, x)) if bins else x
    columns = bins.column if bins else np.arange(x.shape[1])
    widths = bins.width if bins else np.ones(x.shape[1], np.float32)
    decoder = sparse.csr_array((widths, (np.arange(len(columns)), columns)))[:, numbers]
    stds = x[:, numbers].std(0, dtype=np.float64).clip(_MIN_STD)
    standardizer = decoder @ sparse.diags_array(1 / stds)
    mean = levels.mean(0, dtype=np.float64)
    standardized = (levels - mean) @ standardizer
    starts = range(0, len(numbers), _WHITENED_BLOCK_COLUMNS)
    blocks = [_fit_whitener(standardized[:, n : n + _WHITENED_BLOCK_COLUMNS]) for n in starts]
    return LinearInputs(
        mean=mean.astype(np.float32),
        gain=np.where(np.isin(columns, numbers), _BIN_GAIN, 1).astype(np.float32),
        standardizer=sparse.csr_array(standardizer, dtype=np.float32),
        whitener=sparse.csr_array(_WHITENED_GAIN * sparse.block_diag(blocks), dtype=np.float32),
    )


def _fit_whitener(standardized: np.ndarray) -> sparse.coo_array:
    """Return the symmetric (ZCA) whitening matrix, whose outputs stay closest to the columns."""
    eigenvalues, eigenvectors = np.linalg.eigh(standardized.T @ standardized / len(standardized))
    return sparse.coo_array(eigenvectors / np.sqrt(eigenvalues + _RIDGE) @ eigenvectors.T)


def apply_linear_inputs(inputs: LinearInputs, levels: np.ndarray) -> np.ndarray:
    """Return the damped `levels`, then the standardised numbers, then the whitened ones."""
    result = np.empty((len(levels), levels.shape[1] + inputs.appended_count), np.float32)
    for rows in iter_row_blocks(*result.shape):
        deviations = levels[rows] - inputs.mean
        standardized = deviations @ inputs.standardizer
        damped = inputs.mean + inputs.gain * deviations
        result[rows] = np.hstack([damped, standardized, standardized @ inputs.whitener])
    return result


def fold_linear_inputs(
    inputs: LinearInputs, weights: np.ndarray, bias: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Convert a layer that reads the result of `apply_linear_inputs` to one that reads `levels`."""
    of_levels, of_appended = np.hsplit(weights.astype(np.float64), [len(inputs.mean)])
    of_standardized, of_whitened = np.hsplit(of_appended, 2)
    of_numbers = of_standardized + of_whitened @ inputs.whitener.T
    folded = of_levels * inputs.gain + of_numbers @ inputs.standardizer.T
    folded_bias = bias + (of_levels - folded) @ inputs.mean
    return folded.astype(np.float32), folded_bias.astype(np.float32)
