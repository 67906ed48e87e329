"""Shared by `predict` and `score`: reading input rows by block, and writing a result for each."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from adapted_dbn.cli.references import define_hidden_units_flag
from adapted_dbn.cli.shared_flags import define_file_flags, get_file_options
from adapted_dbn.cli.terminal import print_new_warnings
from adapted_dbn.errors import InputError
from adapted_dbn.platform.atomic import open_atomic_writer
from adapted_dbn.results.text import escape_control_characters, escape_formula

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from adapted_dbn.data.cells import Cells
    from adapted_dbn.data.encoding.encoder import Encoder
    from adapted_dbn.serialization.model_file import SavedModel

ResultBlock = tuple["pd.DataFrame", Sequence[Iterable[object]]]
"""The columns that are copied from the input, and the result columns of the same rows."""


def define_row_flags(
    values: flags.FlagValues, model_help: str, data_help: str, output_name: str, output_help: str
) -> None:
    for name, default, help_text in [
        ("model", None, model_help),
        ("data", None, data_help),
        ("out", output_name, output_help),
        ("copy_columns", None, "Input columns, such as an id, to copy to the output."),
    ]:
        flags.DEFINE_string(name, default, help_text, flag_values=values)
    define_file_flags(values)
    define_hidden_units_flag(values)


def read_input_blocks(
    model: "SavedModel", encoder: "Encoder | None", data_path: Path, values: flags.FlagValues
) -> Iterator[tuple["Cells", "pd.DataFrame"]]:
    """Yield the model's columns and `--copy_columns` by block.

    Also print the ignored columns, and each distribution-shift warning once.
    """
    from adapted_dbn.data.encoding.distribution_shift import detect_distribution_shift
    from adapted_dbn.data.io.inference_files import (
        describe_empty_rows,
        get_expected_columns,
        read_cells,
    )
    from adapted_dbn.data.io.options import FileOptions

    def print_note(note: str) -> None:
        print(escape_control_characters(note))

    warned_keys: set[int | None] = set()
    options = FileOptions(**get_file_options(values))
    expected = get_expected_columns(model, encoder)
    is_classifier = model.kind == "classifier"
    for cells, copied in read_cells(data_path, expected, options, print_note, values.copy_columns):
        if encoder:
            messages = detect_distribution_shift(
                encoder, cells, model.feature_names, is_classifier=is_classifier
            )
            print_new_warnings(messages, warned_keys)
        print_new_warnings(describe_empty_rows(cells), warned_keys)
        yield cells, copied


def format_floats(column: "np.ndarray") -> Iterable[str]:
    # Nine significant digits round-trip a float32.
    return map("{:.9g}".format, column.tolist())


def write_results(path: Path, result_names: Sequence[str], blocks: Iterable[ResultBlock]) -> int:
    """Write `blocks` as CSV, and return the row count. Copied text cannot run as a formula."""
    row_count = 0
    with open_atomic_writer(path) as file:
        text_file = io.TextIOWrapper(file, "utf-8", newline="")
        writer = csv.writer(text_file, lineterminator="\n")
        for copied, results in blocks:
            if not row_count:
                writer.writerow(_make_header(copied.columns.tolist(), result_names))
            copied_cells = copied.astype(object).where(copied.notna(), None).to_numpy().T
            copied_columns = (map(escape_formula, column) for column in copied_cells)
            writer.writerows(zip(*copied_columns, *results, strict=True))
            row_count += len(copied)
        text_file.detach()
    return row_count


def _make_header(copied_names: list[str], result_names: Sequence[str]) -> list[object]:
    for name in (name for name in copied_names if name in result_names):
        reason = f"names {name!r}, which is also an output column; rename it in the input"
        raise InputError(reason, parameter="copy_columns")
    return [*map(escape_formula, copied_names), *result_names]
