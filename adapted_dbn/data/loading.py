"""Load a dataset by name or path."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from adapted_dbn.data.datasets.benchmarks import (
    BENCHMARKS,
    FULL_MNIST,
    SOURCES,
    load_benchmark,
    load_development_rows,
    load_full_mnist,
)
from adapted_dbn.data.datasets.tfds import load_tfds
from adapted_dbn.data.io.options import NO_LABEL, FileOptions
from adapted_dbn.data.kinds import resolve_data_kind
from adapted_dbn.data.records import Dataset, Split, drop_labels
from adapted_dbn.errors import InputError

PathLike = str | os.PathLike[str]
_BUILTIN_DATASETS = (*BENCHMARKS, FULL_MNIST)


def load_dataset(
    name: PathLike,
    source: str = "generated",
    data_dir: PathLike | None = None,
    *,
    valid_file: PathLike | None = None,
    test_file: PathLike | None = None,
    data_kind: str | None = None,
    **file_options: Any,
) -> Dataset:
    """Load a benchmark, a tensorflow-datasets set or a file as three splits in [0, 1].

    Parameters
    ----------
    name : str or path-like
        One of `BENCHMARKS`, "mnist_full", "tfds:NAME", or the path of a file.
    source : {"generated", "original"}, default="generated"
        With "original", a benchmark is read from its 2007 archive.
    data_dir : str or path-like, optional
        The directory that is searched for published files before they are downloaded. Defaults
        to `$ADAPTED_DBN_DATA`.
    valid_file, test_file : str or path-like, optional
        Files of held-out rows. A split without a file is drawn from the rows of the file `name`.
    data_kind : {"table", "images", "sequences"}, optional
        Detected by default.
    **file_options
        Fields of `FileOptions`, which describe a file as the flags of the same names do.
        `label_column="none"` also drops the labels of a named dataset.

    Returns
    -------
    dataset : Dataset

    Raises
    ------
    InputError
        If an argument is invalid, or the data cannot be read.
    """
    name = os.fspath(name)
    options = FileOptions(**file_options)
    if source not in SOURCES:
        raise InputError(f"--source must be {' or '.join(SOURCES)}, not {source!r}")
    if source == "original" and name not in _BUILTIN_DATASETS:
        raise InputError(
            f"--source=original applies to {', '.join(_BUILTIN_DATASETS)} only; got {name!r}"
        )
    if name not in _BUILTIN_DATASETS and not name.startswith("tfds:"):
        # Imported lazily, so that loading a benchmark does not import pandas.
        from adapted_dbn.data.io.training_files import load_files

        files = {"train": name, "valid": valid_file, "test": test_file}
        paths = {split: Path(file).expanduser() for split, file in files.items() if file}
        _require_file(name)
        return load_files(paths, options, data_kind)
    flags = {"valid_file": valid_file, "test_file": test_file}
    for flag, value in (flags | options._asdict()).items():
        if value is not None and (flag, value) != ("label_column", NO_LABEL):
            raise InputError(f"--{flag} applies to files only, not to {name}; omit it")
    if name in BENCHMARKS:
        dataset = load_benchmark(name, source, _resolve_data_directory(data_dir))
    elif name == FULL_MNIST:
        dataset = load_full_mnist(_resolve_data_directory(data_dir))
    else:
        dataset = load_tfds(name.removeprefix("tfds:"), _resolve_data_directory(data_dir))
    if data_kind is not None:
        kind = resolve_data_kind(dataset.train.cells, data_kind)
        dataset = dataclasses.replace(dataset, data_kind=kind.name, may_be_images=False)
    return drop_labels(dataset) if options.label_column else dataset


def development_split(name: str, data_dir: PathLike | None = None) -> Split:
    """Return rows for developing recipes on a benchmark without reading its test set.

    Parameters
    ----------
    name : str
        One of `BENCHMARKS`.
    data_dir : str or path-like, optional
        As in `load_dataset`.

    Returns
    -------
    split : Split
        20,000 rectangles from another seed, or the 8,000 MNIST images that no split of a
        generated benchmark uses.
    """
    return load_development_rows(name, _resolve_data_directory(data_dir))


def _require_file(name: str) -> None:
    if not Path(name).expanduser().is_file():
        raise InputError(
            f"--dataset must be {', '.join(_BUILTIN_DATASETS)}, tfds:NAME or a file, "
            f"and there is no file {name!r}"
        )


def _resolve_data_directory(data_dir: PathLike | None) -> Path | None:
    directory = data_dir or os.environ.get("ADAPTED_DBN_DATA")
    return Path(directory).expanduser() if directory else None
