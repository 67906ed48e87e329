"""Detects the separator and header of delimited text, and rejects ambiguous input."""

import itertools
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa

from adapted_dbn.data.cells import Cells, compute_block_row_count, format_list
from adapted_dbn.data.image_shapes import RowShape
from adapted_dbn.data.io import delimited_rows
from adapted_dbn.data.io.dataframes import Origin, to_cells
from adapted_dbn.data.io.delimited_rows import (
    Dialect,
    NumberedRow,
    read_chunk,
    split_rows,
    trim_row,
)
from adapted_dbn.data.io.options import NO_LABEL, FileOptions, to_strings
from adapted_dbn.data.value_parsing import (
    DEFAULT_NUMBER_FORMAT,
    NumberFormat,
    is_numeric_missing_marker,
    make_number_format,
    parse_number,
)
from adapted_dbn.errors import InputError

MAX_COLUMNS = 100_000
_HEAD_ROWS = 100
_LINE = re.compile(r".*\n|.+")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
# Excel reads this first line as the separator. A re-saved file may quote or pad it.
_SEPARATOR_DIRECTIVE = re.compile(r'(\s*)"?sep=(.)"?[,;|\t ]*$', re.IGNORECASE | re.MULTILINE)
TITLE_HINT = "if a title line precedes the header, pass --header=N, the header's line number"


@dataclass(frozen=True, eq=False)
class TableReader:
    """An open tabular file. The columns of its DataFrames are labelled 0, 1, 2, ..."""

    names: tuple[str, ...] | None  # None without a header
    head: np.ndarray  # the cells of up to 100 first rows
    # Takes the columns of delimited text that must not be parsed. Only such text can be read twice.
    blocks: Callable[[Collection[int]], Iterator[pd.DataFrame]]
    expected_rows: int  # an estimate, used to reject a file that exceeds memory
    origin: Origin
    row_shape: RowShape | None = None  # before flattening, for an array of images
    schema: pa.Schema | None = None  # of a Parquet file

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        """The column names, or the 1-based positions if there is no header."""
        return self.names or tuple(str(column + 1) for column in range(self.head.shape[1]))

    @property
    def index_columns(self) -> list[int]:
        """The columns that pandas wrote to a Parquet file for the index of a DataFrame."""
        if self.schema is None:
            return []
        index_names = (self.schema.pandas_metadata or {}).get("index_columns", [])
        return [n for n, name in enumerate(self.schema.names) if name in index_names]

    @property
    def category_columns(self) -> list[int]:
        """The columns of a Parquet file that are dictionaries, or had the dtype `category`."""
        if self.schema is None:
            return []
        metadata = (self.schema.pandas_metadata or {}).get("columns", [])
        names = {c.get("field_name") for c in metadata if c["pandas_type"] == "categorical"}
        return [
            n
            for n, f in enumerate(self.schema)
            if f.name in names or pa.types.is_dictionary(f.type)
        ]

    def parse_cells(
        self,
        frame: pd.DataFrame,
        columns: list[int],
        categorical: Collection[int],
        infer: bool,
        measured: Collection[int] = (),
    ) -> Cells:
        column_names = self.column_names
        selected = frame[columns].set_axis([column_names[column] for column in columns], axis=1)
        return to_cells(selected, categorical, self.origin, infer=infer, measured=measured)


def get_missing_values(options: FileOptions) -> frozenset[str] | None:
    return None if options.missing_values is None else frozenset(to_strings(options.missing_values))


def read_delimited(
    file: IO[str],
    size: int,
    options: FileOptions,
    known_names: Sequence[str] | None,
    keeps_empty_rows: bool,
) -> TableReader:
    """Open `file`, of about `size` characters. A first row with `known_names` is the header."""
    number_format = make_number_format(options.decimal, options.thousands)
    has_header, start_line = _parse_header_flag(options.header)
    for _ in zip(range(1, start_line), iter(lambda: read_chunk(file, 0), ""), strict=False):
        pass
    text = read_chunk(file, delimited_rows.CHUNK_CHARACTERS)
    _require_no_separator_directive(text, start_line)
    separator = _resolve_separator(options.separator, text.lstrip().partition("\n")[0])
    (line, raw_first_row), *next_rows = _read_head_rows(text, start_line, separator)
    first_row = _strip_cells(raw_first_row)
    _check_first_row(line, first_row, next_rows, options)
    if has_header is None:
        has_known_names = bool(known_names) and {name.strip() for name in known_names or ()} <= set(
            first_row
        )
        has_header = has_known_names or _is_header(
            line, first_row, next_rows, str(options.label_column or ""), number_format
        )
    if not (body := next_rows if has_header else [(line, raw_first_row), *next_rows]):
        raise InputError("no rows below the header; expected at least one")
    if has_header and not any(parse_number(name) is not None for name in first_row):
        for line_number in (line_number for line_number, cells in body if cells == raw_first_row):
            raise InputError(f"line {line_number} repeats the header; remove it")
    names = (*_get_row_name_header(raw_first_row, body), *first_row) if has_header else None
    # Without a header, the first row may end in a missing value.
    width = (
        len(names)
        if names
        else min(len(raw_first_row), max(len(_strip_cells(c)) for _, c in body[:_HEAD_ROWS]))
    )
    has_explicit_format = options.decimal or options.thousands
    decimal = number_format.decimal if has_explicit_format else None
    dialect = Dialect(separator, decimal, width, keeps_empty_rows)
    body_line = body[0][0]
    if keeps_empty_rows:
        body_line = line + "".join(raw_first_row).count("\n") + 1 if has_header else start_line
    body_text = text.split("\n", body_line - start_line)[-1]
    head = np.array([trim_row(line, cells, width) for line, cells in body[:_HEAD_ROWS]], object)
    # A column that turns out to be text may have to be parsed twice.
    word_columns = {n for n, cell in enumerate(head[0]) if _is_word(cell, number_format)}
    position = file.tell()

    def iter_blocks(text_columns: Collection[int]) -> Iterator[pd.DataFrame]:
        if file.tell() != position:
            file.seek(position)
        columns = {*text_columns, *word_columns}
        return delimited_rows.iter_text_blocks(body_text, file, body_line, dialect, columns)

    return TableReader(
        names,
        head,
        iter_blocks,
        size * len(body) // sum(len(",".join(cells)) + 1 for _, cells in body),
        Origin("line", number_format, True, True, get_missing_values(options)),
    )


def _is_word(cell: str, number_format: NumberFormat) -> bool:
    text = cell.strip()
    return parse_number(text, number_format) is None and not is_numeric_missing_marker(text)


def _parse_header_flag(header: str | None) -> tuple[bool | None, int]:
    """Return whether there is a header (None if unspecified) and the table's first line number."""
    choices = {"none": None, "yes": True, "true": True, "no": False, "false": False}
    text = str(header).lower()
    if text in choices:
        return choices[text], 1
    if text.isdecimal() and int(text) > 0:
        return True, int(text)
    raise InputError(
        f"--header must be yes, no or the header's 1-based line number, not {header!r}"
    )


def _require_no_separator_directive(text: str, start_line: int) -> None:
    if match := _SEPARATOR_DIRECTIVE.match(text):
        line = start_line + match[1].count("\n")
        directive = f"sep={match[2]}"
        separator = {"\t": "tab", " ": "space"}.get(match[2]) or shlex.quote(match[2])
        raise InputError(
            f"line {line} is Excel's separator directive {directive!r}; remove it, or pass "
            f"--separator={separator} --header={line + 1} if the header follows it"
        )


def _resolve_separator(requested: str | None, first_line: str) -> str:
    if requested is None:
        unquoted = re.sub('"[^"]*"', "", first_line)
        return next((candidate for candidate in ",\t;|" if candidate in unquoted), ",")
    separator = _SEPARATOR_NAMES.get(requested, requested)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f"--separator must be one character, tab or space, not {requested!r}")
    return separator


def _read_head_rows(text: str, start_line: int, separator: str) -> list[NumberedRow]:
    """Return the first non-blank rows of `text`.

    Only half the lines of a full chunk are parsed, because its last row may be incomplete.
    """
    max_rows = text.count("\n") // 2 + 2 if len(text) >= delimited_rows.CHUNK_CHARACTERS else None
    lines = (match[0] for match in _LINE.finditer(text))
    all_rows = itertools.islice(split_rows(lines, start_line, separator), max_rows)
    rows = (row for row in all_rows if "".join(row[1]).strip())
    if (first := next(rows, None)) is None:
        raise InputError("no rows; expected at least one non-blank line")
    if len(first[1]) > MAX_COLUMNS:
        raise InputError(
            f"expected at most {MAX_COLUMNS:,} columns, got {len(first[1]):,}; "
            "save the data as .npz"
        )
    max_count = compute_block_row_count(len(first[1]))
    head = [first, *itertools.islice(rows, min(_HEAD_ROWS, max_count))]
    first_line = next(_LINE.finditer(text.lstrip()))[0].rstrip()
    if _has_numeric_column_name(head) and text.count(first_line) == 1:
        return head  # Later rows only show whether the cells of the first row recur.
    return [*head, *itertools.islice(rows, max_count + 1 - len(head))]


def _has_numeric_column_name(rows: list[NumberedRow]) -> bool:
    """Return whether the first of `rows` has only words, and one stands above three numbers."""
    (_, names), *body = rows[:4]
    if any(parse_number(name.strip()) is not None for name in names):
        return False
    columns = zip(names[:-1], *(cells for _, cells in body), strict=False)
    return any(
        _is_word(name, DEFAULT_NUMBER_FORMAT) and None not in map(parse_number, cells)
        for name, *cells in columns
    )


def _strip_cells(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _check_first_row(
    line: int, first_row: list[str], next_rows: list[NumberedRow], options: FileOptions
) -> None:
    """Reject a `first_row` that contains another separator or is a title line."""
    for separator, flag in ((";", "';'"), ("\t", "tab"), ("|", "'|'")):
        if options.separator is None and any(separator in cell for cell in first_row):
            raise InputError(
                f"line {line} contains two possible separators; pass --separator={flag} or "
                f"--separator=, to select one; {TITLE_HINT}"
            )
    max_width = max((len(_strip_cells(cells)) for _, cells in next_rows[:3]), default=0)
    is_short = len(first_row) == 1 < max_width or (
        options.header is None and len(first_row) < max_width - 1
    )
    if is_short and _parse_header_flag(options.header)[0] is not False:
        raise InputError(
            f"line {line} has {len(first_row)} cell(s) but a following row has {max_width}; "
            f"fix the ragged row, or pass --separator or --header=no; {TITLE_HINT}"
        )


def _is_header(
    line: int,
    first_row: list[str],
    next_rows: list[NumberedRow],
    label_column: str,
    number_format: NumberFormat,
) -> bool:
    """Return whether `first_row` is a header.

    Text that does not recur in its column is a name. Numbers and recurring text are data.
    """
    if (
        label_column not in ("", NO_LABEL)
        and not label_column.isdecimal()
        and label_column in first_row
    ):
        return True
    label = int(label_column) - 1 if label_column.isdecimal() else len(first_row) - 1
    label = -1 if label_column == NO_LABEL else label
    features = [column for column in range(len(first_row)) if column != label] or [0]
    text_columns = [
        column for column in features if parse_number(first_row[column], number_format) is None
    ]
    # A duplicate of the first row is no evidence: it could be the header of a concatenated file.
    data_rows = [
        cells
        for _, cells in next_rows
        if len(text_columns) < 2 or cells[: len(first_row)] != first_row
    ]

    def iter_column(column: int, row_count: int | None = None) -> Iterator[str]:
        return (
            cell.strip() for cells in data_rows[:row_count] for cell in cells[column : column + 1]
        )

    def is_numeric_column_name(column: int) -> bool:
        is_name = not is_numeric_missing_marker(first_row[column])
        return is_name and all(
            parse_number(cell, number_format) is not None for cell in iter_column(column, 3)
        )

    if text_columns == features and (
        any(map(is_numeric_column_name, text_columns))
        or not any(first_row[n] and first_row[n] in iter_column(n) for n in text_columns)
    ):
        return True
    # Text in the last cell that no row repeats may be a name, as in 400,410,420,class.
    if (
        parse_number(first_row[-1], number_format)
        is parse_number(first_row[-1].replace(",", "."))
        is None
    ):
        text_columns.append(len(first_row) - 1)
    numbering = [[str(first + n) for n in range(len(features))] for first in (0, 1)]
    is_numbering = len(features) > 1 and [first_row[column] for column in features] in numbering
    if is_numbering or not all(first_row[column] in iter_column(column) for column in text_columns):
        raise InputError(
            f"line {line} ({format_list(first_row, 5)}) could be column names or data; "
            f"pass --header=yes or --header=no; {TITLE_HINT}"
        )
    return False


def _get_row_name_header(header: list[str], body: list[NumberedRow]) -> tuple[str, ...]:
    """Return `("",)` if `body` starts with unique row names that have no cell in `header`.

    R's `write.table` writes this layout.
    """
    if all(len(cells) == len(header) + 1 and cells[-1].strip() for _, cells in body):
        row_names = {cells[0].strip() for _, cells in body}
        if len(row_names) == len(body) and all(
            c.isdecimal() or not parse_number(c) for c in row_names
        ):
            return ("",)
    return ()
