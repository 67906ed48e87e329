"""Text for a terminal or a log: tables, durations and progress."""

import sys
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from adapted_dbn.results.text import escape_control_characters

if TYPE_CHECKING:
    from adapted_dbn.sweep.progress import Progress

_LOG_INTERVAL_SECONDS = 10.0


def format_table(rows: Sequence[Sequence[object]], numeric: int = 0) -> str:
    """Format `rows`, whose first is the header. The last `numeric` columns are right-aligned."""
    cells = [[escape_control_characters(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    alignments = ["<"] * (len(widths) - numeric) + [">"] * numeric
    cells.insert(1, ["-" * width for width in widths])
    cell_formats = [f"{align}{width}" for align, width in zip(alignments, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, cell_formats)).rstrip() for row in cells)


def format_duration(seconds: float) -> str:
    """Format `seconds` in seconds, minutes or hours.

    >>> [format_duration(seconds) for seconds in (4, 200, 30000)]
    ['4 s', '3 min', '8.3 h']
    """
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


class ProgressLine:
    """A progress callback that redraws one line on a TTY, and otherwise logs periodically."""

    def __init__(self) -> None:
        self._is_tty = sys.stderr.isatty()
        self._start_time = time.monotonic()
        self._last_print_time = -float("inf")

    def __call__(self, progress: "Progress") -> None:
        now = time.monotonic()
        if not self._is_tty and now - self._last_print_time < _LOG_INTERVAL_SECONDS:
            return
        self._last_print_time = now
        elapsed = now - self._start_time
        fraction = progress.done / progress.total if progress.total else 1.0
        if fraction:
            estimate = f"about {format_duration(elapsed * (1 - fraction) / fraction)} remaining"
        else:
            estimate = "compiling"
        line = (
            f"{fraction:4.0%}  {progress.activity}, {format_duration(elapsed)} elapsed, {estimate}"
        )
        if self._is_tty:
            print(
                f"\r[{'#' * round(20 * fraction):<20}] {line}\033[K",
                end="",
                file=sys.stderr,
                flush=True,
            )
        else:
            print(line, file=sys.stderr, flush=True)

    def __enter__(self) -> "ProgressLine":
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._is_tty:
            print("\r\033[K", end="", file=sys.stderr, flush=True)


def print_new_warnings(messages: Mapping[int | None, str], warned_keys: set[int | None]) -> None:
    """Print the `messages` whose keys are not in `warned_keys`, and add those keys to it."""
    for key, message in messages.items():
        if key not in warned_keys:
            warned_keys.add(key)
            print(f"Warning: {escape_control_characters(message)}")
