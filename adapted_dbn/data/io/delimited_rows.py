"""Parses delimited text into DataFrames.

pandas parses the cells, but it silently pads a short row and reports no line numbers. So it
receives one chunk at a time, and a chunk that is not rectangular is validated row by row.
"""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from adapted_dbn.data.value_parsing import MISSING_MARKERS, suggest_number_flags
from adapted_dbn.errors import InputError

CHUNK_CHARACTERS = 2**22
_COLUMNS_PER_CHUNK = 500
MAX_LINE_LENGTH = 2**22  # characters
# From 3.1, pandas rounds correctly by default and warns about `float_precision`.
_HAS_EXACT_FLOAT_PARSER = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_PRECISION_KWARGS: dict[str, Any] = (
    {} if _HAS_EXACT_FLOAT_PARSER else {"float_precision": "round_trip"}
)

NumberedRow = tuple[int, list[str]]  # the number of its first line, and its cells


class Dialect(NamedTuple):
    separator: str
    decimal: str | None  # None if neither --decimal nor --thousands is set
    width: int
    keeps_empty_rows: bool = False  # whether a line of only separators is a row


def read_chunk(file: IO[str], size: int) -> str:
    """Read about `size` characters from `file`, up to the end of a line."""
    text = file.read(size)
    text += file.readline(MAX_LINE_LENGTH + 1)
    if len(text) - text.rfind("\n", 0, -1) > MAX_LINE_LENGTH + 1:
        raise InputError(
            f"a line has more than {MAX_LINE_LENGTH:,} characters; "
            "expected delimited text with one row a line"
        )
    if "\0" in text:
        raise InputError("the text has NUL bytes; pass --encoding (such as utf-16) or remove them")
    return text


def split_rows(lines: Iterable[str], start_line: int, separator: str) -> Iterator[NumberedRow]:
    """Yield each row of `lines`, including blank rows, without reading ahead."""
    if separator == " ":
        lines = (line.replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = start_line
    try:
        for cells in reader:
            yield line, cells
            line = start_line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"line {line}: a quote is misplaced or never closed ({error}); fix the quoting"
        ) from error


def iter_text_blocks(
    text: str, file: IO[str], line: int, dialect: Dialect, text_columns: Collection[int]
) -> Iterator[pd.DataFrame]:
    """Yield the rows of `text`, which starts at `line`, then of `file`, indexed by line number.

    The cells of `text_columns` are not parsed, and nor are those of a column with text or codes.
    """
    is_point_ambiguous = dialect.decimal is None and dialect.separator not in ", "
    # pandas has an overhead per column and chunk, so a wide table uses longer chunks.
    size = CHUNK_CHARACTERS * max(1, dialect.width // _COLUMNS_PER_CHUNK)
    columns = set(text_columns)
    while text := text + read_chunk(file, max(0, size - len(text))):
        start_line = line
        if (frame := _parse_rectangular_chunk(text, dialect, columns)) is not None:
            frame.index = pd.RangeIndex(line, line + len(frame))
            line += len(frame)
        else:
            frame, line = _parse_row_by_row(text, file, line, dialect, columns)
        if is_point_ambiguous and "." in text:
            is_point_ambiguous = not _has_decimal_point(text, start_line, frame, dialect.separator)
        if len(frame):
            columns |= find_text_columns(frame)
            yield frame
        text = ""


def find_text_columns(frame: pd.DataFrame) -> set[int]:
    return {n for n, dtype in enumerate(frame.dtypes) if dtype.kind == "O"}


def _parse_chunk(data: bytes, dialect: Dialect, text_columns: set[int]) -> pd.DataFrame:
    """Parse `data` so that each column is numeric, or else has every cell as it was typed."""
    text_columns = text_columns | _find_zero_padded_columns(data, dialect)
    # `dtype` and a dict of `na_values` cost time for each column, and `converters` for each cell.
    if len(text_columns) * _COLUMNS_PER_CHUNK <= dialect.width:
        converters = dict.fromkeys(text_columns, lambda cell: cell or None)
        frame = _read_csv(data, dialect, na_values=MISSING_MARKERS, converters=converters)
        unprotected = find_text_columns(frame) | text_columns
    else:
        frame = _read_csv_with_text(data, dialect, text_columns)
        unprotected = find_text_columns(frame) - text_columns
    if any(
        frame[n].hasnans for n in unprotected if n in frame
    ):  # A marker among text may have become NaN.
        return _read_csv_with_text(data, dialect, text_columns | unprotected)
    return frame


def _read_csv_with_text(data: bytes, dialect: Dialect, text_columns: set[int]) -> pd.DataFrame:
    markers = {n: [""] if n in text_columns else MISSING_MARKERS for n in range(dialect.width)}
    return _read_csv(data, dialect, na_values=markers, dtype=dict.fromkeys(text_columns, str))


def _read_csv(data: bytes, dialect: Dialect, **options: Any) -> pd.DataFrame:
    return pd.read_csv(
        io.BytesIO(data),
        sep=r"\s+" if dialect.separator == " " else dialect.separator,
        decimal=dialect.decimal or ".",
        header=None,
        keep_default_na=False,
        skipinitialspace=_is_padded(data, dialect.separator),
        skip_blank_lines=False,
        low_memory=False,
        **_PRECISION_KWARGS,
        **options,
    )


def _find_zero_padded_columns(data: bytes, dialect: Dialect) -> set[int]:
    """Return the columns with a cell such as 007, whose leading zeros pandas would drop."""
    characters = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    separator = ord(dialect.separator)
    before = characters[:-2]
    # The first test includes the line feed, the tab, the space and the double quote.
    is_start = (before <= ord('"')) | (before == separator)
    is_start &= characters[1:-1] == ord("0")
    is_start &= characters[2:] - ord("0") < 10
    if not is_start.any():
        return set()
    if dialect.separator == " ":  # A run of whitespace is one separator.
        is_separator = (characters <= ord(" ")) & np.roll(characters > ord(" "), 1)
    else:
        is_separator = characters == separator
    is_line_end = characters == ord("\n")
    if b'"' in data:
        is_unquoted = ~np.logical_xor.accumulate(characters == ord('"'))
        is_separator &= is_unquoted
        is_line_end &= is_unquoted
    starts = np.flatnonzero(is_start) + 1
    separators = np.flatnonzero(is_separator)
    line_ends = np.flatnonzero(is_line_end)
    line_starts = line_ends[line_ends.searchsorted(starts) - 1] + 1
    columns = separators.searchsorted(starts) - separators.searchsorted(line_starts)
    return set(np.unique(columns[columns < dialect.width]).tolist())


def _is_padded(data: bytes, separator: str) -> bool:
    """Return whether a cell may start with a space; `skipinitialspace=False` is a third faster."""
    return b" " in data and (data[:1] == b" " or b"\n " in data or f"{separator} ".encode() in data)


def _parse_rectangular_chunk(
    text: str, dialect: Dialect, text_columns: set[int]
) -> pd.DataFrame | None:
    """Parse `text`, or return None unless each line is a non-blank row of `dialect.width` cells."""
    separator = dialect.separator
    data = text.encode()
    if not separator.isascii() or dialect.decimal == separator:
        return None  # pandas' C parser supports neither
    with suppress(pd.errors.ParserError, pd.errors.EmptyDataError):
        frame = _parse_chunk(data, dialect, text_columns)
        byte_values = np.frombuffer(data, np.uint8)
        row_count, width = frame.shape
        if (
            width < dialect.width
            or row_count != np.count_nonzero(byte_values[:-1] == ord("\n")) + 1
        ):
            return None
        # pandas rejects a long row; a short or blank row leaves NaN in the last column.
        if frame[width - 1].hasnans:
            separator_count = np.count_nonzero(
                byte_values == ord(separator)
            ) - _count_quoted_separators(frame, text, separator)
            is_ragged = separator == " " or separator_count != row_count * (width - 1)
            if is_ragged or frame.isna().all(axis=1).any():
                return None
        if not any(_has_values(frame.pop(n)) for n in range(dialect.width, width)):
            return frame
    return None


def _count_quoted_separators(frame: pd.DataFrame, text: str, separator: str) -> int:
    """Count the occurrences of `separator` inside the cells of `frame`."""
    text_columns = [
        frame[n] for n, dtype in frame.dtypes.items() if dtype.kind == "O" and '"' in text
    ]
    return sum(
        str(cell).count(separator) * n for c in text_columns for cell, n in c.value_counts().items()
    )


def _has_values(column: pd.Series) -> bool:
    cells = {str(cell).strip() for cell in column.dropna().unique()}
    return not cells <= MISSING_MARKERS


def _parse_row_by_row(
    text: str, file: IO[str], line: int, dialect: Dialect, text_columns: set[int]
) -> tuple[pd.DataFrame, int]:
    """Parse `text`, rejecting ragged rows and skipping blank lines.

    Returns the rows and the number of the next line.
    """
    if text.isspace() and not dialect.keeps_empty_rows:
        return pd.DataFrame(), line + text.count("\n")
    # A quoted cell may extend past the chunk, and then consumes further lines from the file.
    lines = itertools.chain(io.StringIO(text), iter(lambda: read_chunk(file, 0), ""))
    end_line = line + text.count("\n", 0, -1) + 1
    row_numbers = []
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter="\t", lineterminator="\n")
    for row_number, cells in split_rows(lines, line, dialect.separator):
        cells = cells or [""]  # In a table of one column, a blank line is a missing value.
        joined = "".join(cells)
        if joined.strip() or (dialect.keeps_empty_rows and len(cells) >= dialect.width):
            row_numbers.append(row_number)
            writer.writerow(trim_row(row_number, cells, dialect.width))
        if (line := row_number + joined.count("\n") + 1) >= end_line:
            break
    if not row_numbers:
        return pd.DataFrame(), line
    frame = _parse_chunk(buffer.getvalue().encode(), dialect._replace(separator="\t"), text_columns)
    return frame.set_axis(row_numbers), line


def trim_row(line: int, cells: list[str], width: int) -> list[str]:
    """Trim `cells` to `width`. Only empty trailing cells, as spreadsheets write, may be dropped."""
    if len(cells) < width or "".join(cells[width:]).strip():
        raise InputError(
            f"line {line} has {len(cells)} cells but the first row has {width}; "
            "fix the ragged row, or check --separator and --header"
        )
    return cells[:width]


def _has_decimal_point(text: str, line: int, frame: pd.DataFrame, separator: str) -> bool:
    """Return whether a number such as 0.5 in `text` proves that "." is the decimal separator.

    Otherwise, raises `InputError` for a number such as 2.932 where "." could group thousands.
    """
    delimiters = f'\\s"{re.escape(separator)}'
    cell_pattern = f"(?<![^{delimiters}])[-+]?(%s)(?![^{delimiters}])"
    grouped_pattern = r"[1-9]\d?\d?\.\d{3}"
    if re.search(cell_pattern % rf"(?!{grouped_pattern}(?![\deE]))\d*\.\d+([eE][-+]?\d+)?", text):
        return True
    # Evidence of grouping: a semicolon separator, or integers and fractions in one column.
    fractions = frame.select_dtypes("float") % 1
    is_suspect = separator == ";" or ((fractions == 0).any() & (fractions > 0).any()).any()
    if is_suspect and (match := re.search(cell_pattern % grouped_pattern, text)):
        line += text.count("\n", 0, match.start())
        raise InputError(
            f"line {line}: {match[1]!r} is ambiguous; {suggest_number_flags(match[1])}"
        )
    return False
