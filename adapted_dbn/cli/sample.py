"""The `sample` command."""

from functools import partial
from typing import TYPE_CHECKING

from absl import flags

from adapted_dbn.cli.references import define_hidden_units_flag, read_model_with_units
from adapted_dbn.cli.shared_flags import resolve_file_paths
from adapted_dbn.cli.terminal import print_new_warnings
from adapted_dbn.errors import InputError
from adapted_dbn.results.text import escape_control_characters, escape_formula

if TYPE_CHECKING:
    import pandas as pd

    from adapted_dbn.serialization.model_file import SavedModel


def define_flags(values: flags.FlagValues) -> None:
    for name, default, help_text in [
        ("model", None, "A model that `grid` or an estimator's `save` wrote."),
        ("out", "samples.csv", "The file to write: .csv, .tsv, .parquet, .npz or .fasta."),
        ("label", None, "The class to sample, for a classifier with a fixed code such as prop1's."),
    ]:
        flags.DEFINE_string(name, default, help_text, flag_values=values)
    for name, default_integer, help_text in [
        ("count", 100, "The number of rows to sample."),
        ("steps", 1000, "Gibbs steps for each row."),
        ("seed", 0, "The random seed."),
    ]:
        flags.DEFINE_integer(name, default_integer, help_text, 0, 2**31 - 2, flag_values=values)
    help_text = "COLUMN=VALUE fixes that column, for a model without labels. It may be repeated."
    flags.DEFINE_multi_string("condition", None, help_text, flag_values=values)
    define_hidden_units_flag(values)


def run_command(values: flags.FlagValues) -> None:
    model_path, output_path = resolve_file_paths(values, "model")

    import pandas as pd

    from adapted_dbn.data.io.writing import is_text_table, require_format, write_rows
    from adapted_dbn.inference.sampling import get_label_conditioning, sample_table
    from adapted_dbn.serialization.encoders import load_encoder

    model = read_model_with_units(model_path, values)
    require_format(output_path, model.data_kind == "sequences")
    labels = list(map(str, model.classes))
    conditioning = (
        () if values.label is None else get_label_conditioning(model, labels, values.label)
    )
    if values.condition:
        rows = _sample_with_conditions(model, values)
    else:
        rows = sample_table(model, values.count, values.steps, values.seed, *conditioning)
    rows.index = pd.Index([f"sample_{number}" for number in range(1, len(rows) + 1)])
    if is_text_table(output_path):
        for index in (n for n, dtype in enumerate(rows.dtypes) if dtype.kind in "OU"):
            cells = [escape_formula(cell) for cell in rows.iloc[:, index]]
            rows.isetitem(index, pd.Series(cells, rows.index, object))
        rows = rows.rename(columns=escape_formula)
    encoder = load_encoder(model)
    write_rows(output_path, rows, bool(model.feature_names), types=encoder.types if encoder else ())
    print(f"Wrote {len(rows):,} samples to {escape_control_characters(output_path)}")


def _sample_with_conditions(model: "SavedModel", values: flags.FlagValues) -> "pd.DataFrame":
    from adapted_dbn.inference.conditions import (
        describe_improbable_conditions,
        parse_conditions,
        sample_conditionally,
    )
    from adapted_dbn.inference.sampling import decode_samples

    requested = dict(_split_condition(text, model) for text in values.condition)
    if len(requested) < len(values.condition):
        raise InputError(f"must name each column once; got {values.condition}", "condition")
    try:
        conditions = parse_conditions(model, requested, first_position=1)
    except InputError as error:
        raise error.rename_parameter("condition") if error.parameter else error from None
    if message := describe_improbable_conditions(model, conditions):
        print_new_warnings({None: message}, set())
    decode = partial(decode_samples, model, seed=values.seed)
    return sample_conditionally(model, conditions, values.count, values.steps, values.seed, decode)


def _split_condition(text: str, model: "SavedModel") -> tuple[str | int, str]:
    """Return the column's name, or without names its position, and the value."""
    # A name may contain "=", so prefer the longest one that matches.
    names = [name for name in model.feature_names or () if text.startswith(f"{name}=")]
    column = max(names, key=len) if names else text.partition("=")[0]
    if column == text:
        raise InputError(f"must be COLUMN=VALUE; got {text!r}", "condition")
    value = text[len(column) + 1 :]
    return int(column) if column.isdecimal() and not model.feature_names else column, value
