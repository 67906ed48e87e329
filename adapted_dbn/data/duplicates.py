"""Detect duplicate rows, which leak labels when their copies are in different splits."""

import hashlib
import itertools
from collections.abc import Sequence

import numpy as np

from adapted_dbn.data.cells import Cells, iter_row_blocks
from adapted_dbn.data.encoding.encoder import find_non_binary_columns
from adapted_dbn.data.kinds import DataKind
from adapted_dbn.data.sparse import compute_range_rows
from adapted_dbn.data.value_parsing import Value, parse_plain_numeral
from adapted_dbn.errors import InputError

_MAX_OVERLAP_FRACTION = 0.25  # Of a held-out file's rows. Some duplicates occur by chance.


def has_expected_duplicates(cells: Cells, data_kind: DataKind) -> bool:
    """Return whether duplicate rows are part of the distribution, and so not a leak.

    They are if all features are binary or categorical, as the model then learns row frequencies.
    Duplicate sequences are not: they were collected twice.
    """
    if data_kind == "sequences":
        return False
    numeric = [n for n in range(cells.numbers.shape[1]) if n not in cells.values]
    parts = (
        compute_range_rows(cells.numbers)[rows][:, numeric] for rows in (slice(256), slice(None))
    )
    return not any(find_non_binary_columns(part).any() for part in parts)


def compute_row_hashes(parts: Sequence[Cells]) -> list[np.ndarray]:
    """Return a uint64 hash for each row of each of `parts`. Equal values give equal hashes."""
    return [_hash_cells(cells) for cells in parts]


def _hash_category(value: Value) -> int:
    """Return 48 bits, which a float64 holds exactly. They do not depend on the order of rows."""
    # A held-out file has the category 7 as text.
    if isinstance(value, str) and (number := parse_plain_numeral(value)) is not None:
        value = number
    text = repr(value if isinstance(value, str) or value != float(value) else float(value))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=6).digest())


def _hash_cells(cells: Cells) -> np.ndarray:
    row_count, column_count = cells.numbers.shape
    factors = np.random.RandomState(0).randint(2**63, size=column_count, dtype=np.uint64) * 2 + 1
    category_hashes = {
        n: cells.map_categories(n, list(map(_hash_category, values)), -1)
        for n, values in cells.values.items()
    }
    hashes = np.empty(row_count, np.uint64)
    for block in iter_row_blocks(row_count, column_count):
        x = np.add(cells.get_dense_rows(block), 0.0, dtype=np.float64)  # A copy, with -0.0 as 0.0.
        for column, numbers in category_hashes.items():
            x[:, column] = numbers[block]
        # Map every NaN to one bit pattern. Round numbers differ only in their high bits.
        bits = np.fmin(x, np.inf, out=x).view(np.uint64)
        bits ^= bits >> 32
        bits *= factors
        bits ^= bits >> 29
        hashes[block] = bits.sum(1)
    return hashes


def check_row_overlap(
    files: Sequence[tuple[str, np.ndarray]], expects_duplicates: bool, allows_overlap: bool
) -> list[str]:
    """Return notes on rows that `files` share. Each file is a name and its row hashes.

    Raise `InputError` if a file appears to be sampled from an earlier one.
    """
    notes = []
    for (other_name, other_hashes), (name, hashes) in itertools.combinations(files, 2):
        shared_count = np.count_nonzero(np.isin(hashes, other_hashes))
        max_shared_count = max(1, _MAX_OVERLAP_FRACTION * len(hashes))
        is_subsample = shared_count == len(hashes) or shared_count > max_shared_count
        is_leak = is_subsample and not (expects_duplicates or allows_overlap)
        if np.array_equal(hashes, other_hashes) or is_leak:
            raise InputError(
                f"{name} holds the same rows as {other_name} "
                f"({shared_count:,} of its {len(hashes):,}), "
                "so its error would not be a held-out estimate; remove them from one of the two"
            )
        if shared_count and not expects_duplicates:
            notes.append(
                f"{shared_count:,} of the {len(hashes):,} rows of {name} are also in {other_name}."
            )
    return notes
