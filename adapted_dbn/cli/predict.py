"""The `predict` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from adapted_dbn.cli.references import read_model_with_units
from adapted_dbn.cli.row_results import (
    ResultBlock,
    define_row_flags,
    format_floats,
    read_input_blocks,
    write_results,
)
from adapted_dbn.cli.shared_flags import resolve_file_paths
from adapted_dbn.errors import InputError
from adapted_dbn.results.text import escape_control_characters, escape_formula

if TYPE_CHECKING:
    from adapted_dbn.serialization.model_file import SavedModel


def define_flags(values: flags.FlagValues) -> None:
    define_row_flags(
        values,
        model_help="A model that `grid` or `DBNClassifier.save` wrote.",
        data_help="The rows to classify, in any format that `grid` reads.",
        output_name="predictions.csv",
        output_help="The CSV file to write each row's class and probabilities to.",
    )


def run_command(values: flags.FlagValues) -> None:
    model_path, data_path, output_path = resolve_file_paths(values, "model", "data")

    model = read_model_with_units(model_path, values)
    if model.kind != "classifier":
        raise InputError(
            f"--model must be a classifier, but {model_path} holds an RBM; "
            "use sample, impute or score"
        )
    names = ["prediction", *(f"probability_{label}" for label in model.classes)]
    row_count = write_results(output_path, names, _predict_blocks(model, data_path, values))
    print(f"Wrote {row_count:,} predictions to {escape_control_characters(output_path)}")


def _predict_blocks(
    model: "SavedModel", data_path: Path, values: flags.FlagValues
) -> Iterator[ResultBlock]:
    from adapted_dbn.inference.prediction import (
        load_bins,
        load_network,
        predict_class_probabilities,
    )
    from adapted_dbn.serialization.encoders import load_encoder

    labels = [escape_formula(str(label)) for label in model.classes]
    network = load_network(model)
    encoder = load_encoder(model)
    for cells, copied in read_input_blocks(model, encoder, data_path, values):
        probabilities = predict_class_probabilities(network, cells, encoder, load_bins(model))
        predictions = [labels[index] for index in probabilities.argmax(1)]
        yield copied, [predictions, *map(format_floats, probabilities.T)]
