"""Flags that several commands take."""

from pathlib import Path
from typing import Any

from absl import flags

from adapted_dbn.errors import InputError

_FILE_FLAGS = {
    "separator": "A text file's delimiter: one character, tab or space.",
    "decimal": "A text file's decimal mark: . or ,",
    "thousands": "A text file's thousands separator: , . ' or space.",
    "header": "Whether a text file has a header: yes, no, or the header's line number.",
    "encoding": "A text file's encoding, if not UTF-8.",
    "label_column": "The label's name, its position from 1, or none. `grid` defaults to the last.",
    "ignore_columns": "Comma-separated columns to ignore, by name or position.",
    "keep_columns": "Columns that are features, though they look like row indices.",
    "categorical_columns": "Columns whose numbers are codes for categories.",
    "unlabelled": "Label values that mark a row as unlabelled, such as NA. A blank always does.",
    "missing_values": (
        "Cells that are missing in every column, such as NA,-999. Default: ? in a text file, and "
        "NA and its like among numbers. A blank always is."
    ),
}
_TRAINING_FLAGS = {
    "valid_file": "A file of validation rows. Default: split from --dataset.",
    "test_file": "A file of test rows. Default: split from --dataset.",
    "data_kind": "table, images or sequences. It selects the recipe. Default: detected.",
    "weight_column": "The column of each row's weight, by name or position.",
    "group_column": (
        "The column whose equal values share a split, or none. Default: an id that repeats."
    ),
    "time_column": "A column of numbers or ISO dates. The validation and test rows are the latest.",
    "similarity": (
        "The identity at which sequences share one weight, such as 0.8, or none. Default: 1."
    ),
}


def define_dataset_flags(values: flags.FlagValues) -> None:
    """Define a flag for each argument of `load_dataset`."""
    help_text = "rectangles, mnist_basic, mnist_neg, mnist_rot, mnist_full, tfds:NAME or a file."
    flags.DEFINE_string("dataset", "rectangles", help_text, flag_values=values)
    help_text = "generated, or original for a benchmark's 2007 archive."
    flags.DEFINE_string("source", "generated", help_text, flag_values=values)
    define_data_dir_flag(values)
    for name, help_text in _TRAINING_FLAGS.items():
        flags.DEFINE_string(name, None, help_text, flag_values=values)
    define_file_flags(values)


def get_dataset_arguments(values: flags.FlagValues) -> dict[str, Any]:
    """Return the values of the dataset flags, as keywords of `load_dataset`."""
    names = ("source", "data_dir", *_TRAINING_FLAGS, *_FILE_FLAGS)
    return {"name": values.dataset} | {name: getattr(values, name) for name in names}


def define_file_flags(values: flags.FlagValues) -> None:
    for name, help_text in _FILE_FLAGS.items():
        flags.DEFINE_string(name, None, help_text, flag_values=values)


def get_file_options(values: flags.FlagValues) -> dict[str, Any]:
    """Return the values of the file flags, as keywords of `FileOptions`."""
    return {name: getattr(values, name) for name in _FILE_FLAGS}


def define_data_dir_flag(values: flags.FlagValues) -> None:
    help_text = "The directory searched first for published data files. Default: $ADAPTED_DBN_DATA."
    flags.DEFINE_string("data_dir", None, help_text, flag_values=values)


def resolve_file_paths(values: flags.FlagValues, *input_flags: str) -> list[Path]:
    """Return the paths in the required flags `input_flags`, followed by the path in `--out`."""
    for name in input_flags:
        if not getattr(values, name):
            raise InputError(f"--{name} is required; set it to the path of a file")
    input_paths = [Path(getattr(values, name)).expanduser() for name in input_flags]
    output_path = Path(values.out).expanduser()
    if output_path.exists() and any(
        path.exists() and output_path.samefile(path) for path in input_paths
    ):
        raise InputError(f"--out would overwrite the input {output_path}; use another path")
    return [*input_paths, output_path]
