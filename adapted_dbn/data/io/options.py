"""The options for reading a file. Each field is a flag, and a keyword of `load_dataset`."""

from collections.abc import Iterable
from typing import NamedTuple

Names = str | int | Iterable[str | int] | None  # column names, 1-based positions, or labels


class FileOptions(NamedTuple):
    """File options. For None, the reader infers the value, or raises an error if ambiguous."""

    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    header: str | None = None  # "yes", "no", or the header's line number
    encoding: str | None = None
    label_column: str | int | None = None
    weight_column: str | int | None = None
    ignore_columns: Names = None
    keep_columns: Names = None
    categorical_columns: Names = None
    unlabelled: Names = None
    similarity: str | float | None = None  # the threshold of `sequence_weights`, or "none"
    missing_values: Names = None
    group_column: str | int | None = None  # or "none"
    time_column: str | int | None = None


NO_LABEL = "none"  # as `label_column` or `group_column`
# The flags that give a column one role. `group_column` and `time_column` combine with some of them.
COLUMN_FLAGS = (
    "label_column",
    "weight_column",
    "ignore_columns",
    "keep_columns",
    "categorical_columns",
)


def to_strings(names: Names) -> list[str]:
    """Convert an iterable, a single item or a comma-separated string to non-empty strings."""
    if isinstance(names, str):
        names = names.split(",")
    items = names if isinstance(names, Iterable) else [] if names is None else [names]
    return [text for item in items if (text := str(item).strip())]
