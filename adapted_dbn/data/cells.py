"""The unencoded feature matrix, and helpers that iterate over it and name its columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from adapted_dbn.data.sparse import to_dense
from adapted_dbn.data.value_parsing import Value
from adapted_dbn.errors import InputError

BLOCK_CELLS = 200_000

Arrays = dict[str, np.ndarray]


class ColumnType(NamedTuple):
    """The dtype of an input column, in a form that JSON holds. `data.dtypes` converts it."""

    dtype: str = ""  # pandas' name, of the categories for a `category`. Empty if it is unknown.
    element: str = ""  # The type of one cell, as `pandas.api.types.infer_dtype` names it.
    arrow: str = ""  # The Arrow type, if the input had one, as a serialized schema in hex.
    ordered: bool | None = None  # None unless the dtype is `category`.
    categories: tuple[Value, ...] = ()  # The encoder's categories, in the order of the dtype.


@dataclass(frozen=True, eq=False)
class Cells:
    numbers: np.ndarray  # rows × columns, with NaN for a missing value
    # Maps each categorical column to its categories, which the codes in `numbers` index.
    values: Mapping[int, tuple[Value, ...]] = field(default_factory=dict)
    types: tuple[ColumnType, ...] = ()  # Empty for a numeric array.

    @property
    def count(self) -> int:
        return self.numbers.shape[0]

    def select_rows(self, indices: slice | np.ndarray) -> "Cells":
        x = self.numbers
        if isinstance(x, np.ndarray) and x.flags.f_contiguous and isinstance(indices, np.ndarray):
            return replace(self, numbers=x.T.take(indices, 1).T)  # faster than x[indices]
        return replace(self, numbers=x[indices])

    def get_dense_rows(self, rows: slice) -> np.ndarray:
        """Return `numbers[rows]` as a dense array, also if `numbers` is sparse."""
        return to_dense(self.numbers[rows])

    def select_columns(self, indices: Sequence[int]) -> "Cells":
        """Return the columns at `indices`, which must be in ascending order."""
        values = {new: self.values[old] for new, old in enumerate(indices) if old in self.values}
        if len(indices) == self.numbers.shape[1]:
            return self
        types = self.types and tuple(self.types[index] for index in indices)
        return Cells(self.numbers[:, indices], values, types)

    def map_categories(
        self, column: int, entries: Iterable[float], missing_value: float
    ) -> np.ndarray:
        """Map each category of `column` to its item of `entries`, and NaN to `missing_value`."""
        codes = np.fmax(self.numbers[:, column], -1).astype(np.intp)
        return np.array([*entries, missing_value])[codes]


def compute_block_row_count(width: int) -> int:
    return max(64, BLOCK_CELLS // max(1, width))


def iter_row_blocks(row_count: int, width: int) -> Iterator[slice]:
    """Return row slices small enough that their float64 intermediates fit in the CPU cache."""
    step = compute_block_row_count(width)
    return (slice(start, start + step) for start in range(0, row_count, step))


def require_no_missing_values(
    numbers: np.ndarray,
    names: Sequence[str] | None,
    row_numbers: Sequence[int] = (),
    unit: str = "row",
) -> None:
    if numbers.dtype.kind == "f" and (is_missing := np.isnan(numbers)).any():
        row, column = divmod(int(is_missing.argmax()), numbers.shape[1])
        raise InputError(
            f"{unit} {row_numbers[row] if len(row_numbers) else row + 1}, column "
            f"{get_column_name(names, column)!r}: "
            "missing value (NaN), but the model was trained without missing values; impute it"
        )


def get_column_name(names: Sequence[str] | None, column: int) -> str:
    """Return the name of `column`, or its 1-based position if there are no `names`."""
    return names[column] if names else str(column + 1)


def format_list(items: Sequence[object], max_count: int = 8) -> str:
    suffix = f", ... ({len(items):,} in all)" if len(items) > max_count else ""
    return ", ".join(f"{name!r:.60}" for name in items[:max_count]) + suffix
