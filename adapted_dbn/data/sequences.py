"""Aligned sequences, as a table with a categorical column for each site."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from adapted_dbn.errors import InputError

_MAX_COMPARED = 10_000  # with more distinct sequences, neighbours are counted in a sample
_BLOCK_ROWS = 1024


def make_site_names(length: int) -> list[str]:
    return [f"site {number}" for number in range(1, length + 1)]


def require_same_sites(expected: Sequence[str] | None, actual: Sequence[object]) -> None:
    """Reject a whole alignment of another length, whose sites would otherwise match by name."""
    if not expected or len(expected) == len(actual):
        return
    if all(list(names) == make_site_names(len(names)) for names in (expected, actual)):
        raise InputError(
            f"the sequences have {len(actual)} sites, and not {len(expected)} as in the training "
            "alignment"
        )


def sequence_weights(sequences: ArrayLike, similarity: float = 0.8) -> np.ndarray:
    """Compute the weight of each sequence as the inverse of its neighbour count.

    With more than 10,000 distinct sequences, the count is estimated from a fixed random sample.

    Parameters
    ----------
    sequences : array-like or DataFrame of shape (n_sequences, n_sites)
        The aligned sequences, with one letter per cell.
    similarity : float, default=0.8
        The minimum fraction of sites, in (0, 1], at which a neighbour is identical.
        A sequence is its own neighbour.

    Returns
    -------
    weights : ndarray of shape (n_sequences,)
        The weights, in (0, 1].

    Examples
    --------
    >>> sequence_weights([list("ACGTA"), list("ACGTT"), list("TTTTT")]).tolist()
    [0.5, 0.5, 1.0]
    """
    import pandas as pd  # Deferred, so that loading a benchmark does not import pandas.

    if not 0 < similarity <= 1:
        raise InputError(f"similarity must be above 0 and at most 1, not {similarity!r}")
    letters = np.asarray(sequences)
    codes = pd.factorize(letters.ravel(), use_na_sentinel=False)[0].reshape(letters.shape)
    distinct, inverse, copy_counts = np.unique(
        codes, axis=0, return_inverse=True, return_counts=True
    )
    if similarity == 1:
        return 1 / copy_counts[inverse.ravel()]

    def to_one_hot(rows: np.ndarray) -> np.ndarray:
        return np.eye(codes.max() + 1, dtype=np.float32)[rows].reshape(len(rows), -1)

    compared = np.arange(len(distinct))
    counts = copy_counts
    if len(distinct) > _MAX_COMPARED:
        sample = np.random.RandomState(0).choice(inverse.ravel(), _MAX_COMPARED, replace=False)
        compared, counts = np.unique(sample, return_counts=True)
    references = to_one_hot(distinct[compared])
    min_matches = similarity * codes.shape[1] - 1e-3
    neighbour_counts = []
    for start in range(0, len(distinct), _BLOCK_ROWS):
        matches = to_one_hot(distinct[start : start + _BLOCK_ROWS]) @ references.T
        neighbour_counts.append(
            ((matches >= min_matches) & (matches < codes.shape[1])) @ counts.astype("f")
        )
    return (
        1
        / (copy_counts + np.concatenate(neighbour_counts) * len(codes) / counts.sum())[
            inverse.ravel()
        ]
    )
