"""A row order that depends on the rows' contents alone, so that equal data gives an equal model.

Weights have scikit-learn's semantics: a small integer weight of n is n copies of the row.
"""

from typing import NamedTuple

import numpy as np

from adapted_dbn.data.cells import Cells
from adapted_dbn.data.duplicates import compute_row_hashes, has_expected_duplicates
from adapted_dbn.data.kinds import DataKind

_MAX_MEAN_COPIES = 4  # Larger integer weights stay weights, to bound the memory.


class RowOrder(NamedTuple):
    indices: np.ndarray  # Each source row as often as it is trained on.
    weight: np.ndarray | None  # Of `indices`. None if all weights are equal.
    row_ids: np.ndarray  # Of `indices`. Equal for copies of a row.


def order_rows(
    cells: Cells,
    y: np.ndarray,
    weight: np.ndarray | None,
    data_kind: DataKind,
    *keys: np.ndarray | None,
) -> RowOrder:
    """Sort the rows, drop those of zero weight, and repeat those of small integer weight.

    `keys`, such as groups and timestamps, order the rows that are otherwise identical.
    """
    (hashes,) = compute_row_hashes([cells])
    order = argsort_rows(hashes, y, weight, *keys)
    if weight is None:
        return RowOrder(order, None, identify_rows(cells, hashes[order], data_kind))
    copy_counts = count_copies(weight)[order]
    indices = order.repeat(copy_counts)
    order = order[copy_counts > 0]
    used_cells = cells if len(order) == cells.count else cells.select_rows(order)
    row_ids = identify_rows(used_cells, hashes[order], data_kind)
    row_ids = row_ids.repeat(copy_counts[copy_counts > 0])
    return RowOrder(indices, None if _is_copy_count(weight) else weight[indices], row_ids)


def argsort_rows(hashes: np.ndarray, *keys: np.ndarray | None) -> np.ndarray:
    """Return the indices that sort rows by their hash, then by each of `keys` that is not None."""
    order = np.argsort(hashes)
    # `lexsort` is slower, so it orders only the rows whose hashes tie.
    is_repeat = np.diff(hashes[order]) == 0
    is_tied = np.append(is_repeat, False) | np.append(False, is_repeat)
    tied = np.sort(order[is_tied])
    sort_keys = [key[tied] for key in reversed((hashes, *keys)) if key is not None]
    order[is_tied] = tied[np.lexsort(sort_keys)]
    return order


def find_first_copies(row_ids: np.ndarray) -> np.ndarray:
    """Return the index of one row for each id. Only these count towards a common value."""
    return np.unique(row_ids, return_index=True)[1]


def identify_rows(cells: Cells, hashes: np.ndarray, data_kind: DataKind) -> np.ndarray:
    """Return an id for each of `hashes`. Duplicates share one, unless they are expected."""
    return np.arange(len(hashes)) if has_expected_duplicates(cells, data_kind) else hashes


def count_copies(weight: np.ndarray) -> np.ndarray:
    """Return how often each row is trained on."""
    return (weight if _is_copy_count(weight) else weight > 0).astype(int)


def _is_copy_count(weight: np.ndarray) -> bool:
    return not (weight % 1).any() and bool(weight.mean() <= _MAX_MEAN_COPIES)
