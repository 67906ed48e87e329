"""The `score` command."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from adapted_dbn.cli.references import read_model_with_units
from adapted_dbn.cli.row_results import (
    define_row_flags,
    format_floats,
    read_input_blocks,
    write_results,
)
from adapted_dbn.cli.shared_flags import resolve_file_paths
from adapted_dbn.cli.terminal import print_new_warnings
from adapted_dbn.errors import InputError
from adapted_dbn.results.text import escape_control_characters

if TYPE_CHECKING:
    import pandas as pd

    from adapted_dbn.data.cells import Cells
    from adapted_dbn.data.encoding.encoder import Encoder
    from adapted_dbn.serialization.model_file import SavedModel


def define_flags(values: flags.FlagValues) -> None:
    define_row_flags(
        values,
        model_help="A model without labels, which `grid` or `RBM.save` wrote.",
        data_help="The rows or aligned sequences to score, in any format that `grid` reads.",
        output_name="scores.csv",
        output_help="The CSV file to write each row's log-likelihood to, in nats.",
    )


def run_command(values: flags.FlagValues) -> None:
    model_path, data_path, output_path = resolve_file_paths(values, "model", "data")

    from adapted_dbn.data.io.alignments import is_alignment
    from adapted_dbn.inference.scoring import compute_log_likelihoods
    from adapted_dbn.serialization.encoders import load_encoder

    model = read_model_with_units(model_path, values)
    if model.kind != "rbm":
        raise InputError(
            f"--model must be a model without labels, but {model_path} holds a classifier; "
            "use predict"
        )
    encoder = load_encoder(model)
    read_blocks = _read_sequences if is_alignment(data_path) else read_input_blocks
    blocks = (
        (copied, [format_floats(compute_log_likelihoods(model, cells, encoder))])
        for cells, copied in read_blocks(model, encoder, data_path, values)
    )
    row_count = write_results(output_path, ["log_likelihood"], blocks)
    print(f"Wrote {row_count:,} log-likelihoods to {escape_control_characters(output_path)}")


def _read_sequences(
    model: "SavedModel", encoder: "Encoder | None", data_path: Path, values: flags.FlagValues
) -> Iterable[tuple["Cells", "pd.DataFrame"]]:
    """Return one block: the sites of an alignment, and the names of its records."""
    import pandas as pd

    from adapted_dbn.data.encoding.distribution_shift import detect_distribution_shift
    from adapted_dbn.data.io.fasta import read_matching_alignment

    if encoder is None or model.data_kind != "sequences":
        raise InputError(
            f"--data={data_path} is an alignment, but the model's data_kind is {model.data_kind}"
        )
    if values.copy_columns:
        raise InputError("does not apply to an alignment, whose names are copied", "copy_columns")
    alignment, cells = read_matching_alignment(
        data_path, values.encoding, encoder, model.feature_names
    )
    messages = detect_distribution_shift(encoder, cells, model.feature_names, is_classifier=False)
    print_new_warnings(messages, set())
    return [(cells, pd.DataFrame({"name": alignment.names}))]
