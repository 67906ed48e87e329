"""Helpers for CSR matrices. Training keeps a wide, mostly zero, non-negative matrix sparse.

Zero is then the minimum of its column, so scaling maps it to zero.
"""

from typing import Any

import numpy as np


def is_sparse(x: object) -> bool:
    return hasattr(x, "toarray")


def to_dense(x: Any) -> np.ndarray:
    return x.toarray() if is_sparse(x) else x


def compute_range_rows(x: Any) -> np.ndarray:
    """Return dense rows with the column ranges of `x`, and an interior value where one exists."""
    if not is_sparse(x):
        return x
    low, high = (end.toarray().ravel() for end in (x.min(0), x.max(0)))
    is_between = (x.data > low[x.indices]) & (x.data < high[x.indices])
    middle = low.copy()
    middle[x.indices[is_between]] = x.data[is_between]
    return np.stack([low, middle, high])
