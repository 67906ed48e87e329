"""The `impute` command."""

from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from adapted_dbn.cli.references import define_hidden_units_flag, read_model_with_units
from adapted_dbn.cli.shared_flags import define_file_flags, get_file_options, resolve_file_paths
from adapted_dbn.cli.terminal import print_new_warnings
from adapted_dbn.errors import InputError
from adapted_dbn.results.text import escape_control_characters, escape_formula

if TYPE_CHECKING:
    from adapted_dbn.data.cells import Cells
    from adapted_dbn.data.io.options import FileOptions
    from adapted_dbn.serialization.model_file import SavedModel


def define_flags(values: flags.FlagValues) -> None:
    for name, default, help_text in [
        ("model", None, "A model without labels, which `grid` or `RBM.save` wrote."),
        ("data", None, "The rows with missing values, in any format that `grid` reads."),
        ("out", "imputed.csv", "The file to write: .csv, .tsv, .parquet, .npz or .fasta."),
    ]:
        flags.DEFINE_string(name, default, help_text, flag_values=values)
    help_text = "Sample the missing values with this seed. Default: impute the mean or the mode."
    flags.DEFINE_integer("seed", None, help_text, 0, 2**31 - 2, flag_values=values)
    define_file_flags(values)
    define_hidden_units_flag(values)


def run_command(values: flags.FlagValues) -> None:
    model_path, data_path, output_path = resolve_file_paths(values, "model", "data")

    from adapted_dbn.data.io.alignments import is_alignment, is_fasta
    from adapted_dbn.data.io.options import FileOptions
    from adapted_dbn.data.io.writing import require_format
    from adapted_dbn.inference.imputation import load_imputation_encoder

    model = read_model_with_units(model_path, values)
    options = FileOptions(**get_file_options(values))
    load_imputation_encoder(model)
    require_format(output_path, model.data_kind == "sequences")
    if is_alignment(data_path) != is_fasta(output_path):
        raise InputError(
            "--out must be FASTA, A2M or A3M if and only if --data is an alignment; "
            f"got --data={data_path} and --out={output_path}"
        )
    impute_file = _impute_sequences if is_alignment(data_path) else _impute_table
    imputed_count = impute_file(model, data_path, output_path, options, values.seed)
    print(f"Filled {imputed_count:,} cells in {escape_control_characters(output_path)}")


def _print_warnings(model: "SavedModel", cells: "Cells") -> None:
    from adapted_dbn.data.encoding.distribution_shift import detect_distribution_shift
    from adapted_dbn.data.io.inference_files import describe_empty_rows
    from adapted_dbn.inference.imputation import describe_unfilled_cells, load_imputation_encoder

    encoder = load_imputation_encoder(model)
    messages = detect_distribution_shift(encoder, cells, model.feature_names, is_classifier=False)
    messages |= {~index: text for index, text in describe_unfilled_cells(model, cells).items()}
    print_new_warnings(messages | describe_empty_rows(cells), set())


def _impute_table(
    model: "SavedModel",
    data_path: Path,
    output_path: Path,
    options: "FileOptions",
    seed: int | None,
) -> int:
    """Write the imputed table to `output_path`, and return the number of imputed values.

    The input is held as it was typed, or in its Arrow types, and only the imputed cells change.
    """
    import pandas as pd
    import pyarrow.parquet as pq

    from adapted_dbn.data.dtypes import replace_arrow_columns, to_pandas_or_numpy
    from adapted_dbn.data.io.dataframes import parse_text_column
    from adapted_dbn.data.io.formats import annotate_read_errors, open_table
    from adapted_dbn.data.io.inference_files import find_feature_columns, get_expected_columns
    from adapted_dbn.data.io.writing import is_parquet, is_text_table, write_parquet, write_rows
    from adapted_dbn.inference.imputation import impute_columns, load_imputation_encoder

    expected = get_expected_columns(model, load_imputation_encoder(model))
    with (
        annotate_read_errors(data_path),
        open_table(data_path, options, expected.names, keeps_empty_rows=True) as reader,
    ):
        features = find_feature_columns(reader, expected, options)
        all_columns = range(len(reader.column_names))
        if reader.schema is None:
            frame = pd.concat(reader.blocks(all_columns))
        else:
            arrow_table = pq.ParquetFile(data_path).read()
            frame = to_pandas_or_numpy(arrow_table).set_axis(all_columns, axis=1)
            frame.index += 1
        cells = reader.parse_cells(frame, features, expected.categories, infer=False)
    _print_warnings(model, cells)
    origin = reader.origin
    is_delimited = origin.unit == "line"
    is_text_output = is_text_table(output_path)
    decimal = origin.number_format.decimal if is_delimited else "."

    def format_value(value: object) -> object:
        if is_delimited and isinstance(value, float):
            return repr(value).replace(".", decimal)
        return escape_formula(value) if is_text_output else value

    columns = dict(frame.items())
    imputed_count = 0
    for n, column, count in impute_columns(
        model, cells, lambda n: frame[features[n]], origin, seed, format_value
    ):
        columns[features[n]] = column
        imputed_count += count
    if is_delimited and not is_text_output:
        numeric = {column for n, column in enumerate(features) if n not in expected.categories}
        columns = {n: parse_text_column(c, origin, n in numeric) for n, c in columns.items()}
    table = pd.DataFrame(columns).set_axis(list(reader.column_names), axis=1)
    if reader.schema is not None and is_parquet(output_path):
        write_parquet(output_path, replace_arrow_columns(arrow_table, table))
    else:
        write_rows(output_path, table, reader.names is not None, decimal)
    return imputed_count


def _impute_sequences(
    model: "SavedModel",
    data_path: Path,
    output_path: Path,
    options: "FileOptions",
    seed: int | None,
) -> int:
    """Write the imputed sequences to `output_path`, and return the number of imputed sites."""
    from adapted_dbn.data.io.alignments import require_writable_alignment, write_alignment
    from adapted_dbn.data.io.fasta import read_matching_alignment
    from adapted_dbn.data.io.formats import annotate_read_errors
    from adapted_dbn.inference.imputation import compute_imputed_values, load_imputation_encoder

    alignment, cells = read_matching_alignment(
        data_path, options.encoding, load_imputation_encoder(model), model.feature_names
    )
    with annotate_read_errors(data_path):
        require_writable_alignment(output_path, alignment)
    _print_warnings(model, cells)
    replacements = [
        (row, site, letter)
        for site, (row_indices, letters) in compute_imputed_values(model, cells, seed).items()
        for row, letter in zip(row_indices.tolist(), letters, strict=True)
    ]
    write_alignment(output_path, alignment, replacements)
    return len(replacements)
