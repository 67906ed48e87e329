"""Decide which categories are common enough to store, and look up new values among them."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from adapted_dbn.data.value_parsing import Value, fold_case, normalize_text, parse_cell

# Sentinels for an index into `Column.values`.
UNKNOWN = -1
MISSING = -2

_DECIMAL_COMMA = re.compile(r"(?<=\d),(?!\d{3}$)")


def compute_min_count(row_count: int) -> int:
    """Return the number of rows that makes a value common: 1% of `row_count`, from 2 to 5.

    A unit for a rarer value cannot be learned, and the value may identify a person.
    """
    return min(5, max(2, row_count // 100))


def sort_values(values: Iterable[Value]) -> tuple[Value, ...]:
    return tuple(sorted(values, key=lambda value: (isinstance(value, str), value)))


def count_categories(values: Sequence[Value], codes: np.ndarray) -> dict[Value, int]:
    """Return the count of each of `values` that `codes` index. NaN is not counted."""
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp))
    return {value: count for value, count in zip(values, counts.tolist(), strict=False) if count}


def find_value_indices(known: Sequence[Value], values: Sequence[Value]) -> list[int]:
    """Return the index of each of `values` in `known`, or `UNKNOWN`.

    Without an exact match, a number matches its numeral and text matches in any letter case, if
    that is unambiguous. Two numerals never match each other. An unknown marker is `MISSING`.

    >>> find_value_indices([7, "038.9", "Oslo"], ["007", 38.9, "38.9", " OSLO", "NA"])
    [0, 1, -1, 2, -2]
    """
    exact = {value: index for index, value in enumerate(known)}
    if all(value in exact for value in values):
        return [exact[value] for value in values]
    by_folded_text = _index_by_unique_key(known, fold_case)
    has_numbers = not all(isinstance(value, str) for value in values)
    by_number = _index_by_unique_key(known, parse_cell) if has_numbers else {}

    def find_index(value: Value) -> int:
        if value in exact:
            return exact[value]
        if not isinstance(value, str):
            return exact.get(str(value), by_number.get(value, UNKNOWN))
        if (text := normalize_text(value)) in exact:
            return exact[text]
        if (number := parse_cell(_DECIMAL_COMMA.sub(".", text))) is None:
            return MISSING
        if not isinstance(number, str) and number in exact:
            return exact[number]
        return by_folded_text.get(fold_case(text), UNKNOWN)

    return [find_index(value) for value in values]


def _index_by_unique_key(
    values: Sequence[Value], compute_key: Callable[[Value], Hashable]
) -> dict[Hashable, int]:
    keys = [compute_key(value) for value in values]
    counts = Counter(keys)
    return {key: index for index, key in enumerate(keys) if counts[key] == 1}
