"""Load classification datasets from tensorflow-datasets, which is imported lazily.

The user's directory of prepared datasets is read-only. A directory holds a dataset in one file
format, and ours would break the user's `tfds.load`, so we prepare datasets in our own cache.
"""

import difflib
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import numpy as np

from adapted_dbn.data.cells import Arrays
from adapted_dbn.data.datasets.cache import get_cache_directory, load_or_build_arrays
from adapted_dbn.data.datasets.idx import IDX_DATASETS, list_idx_files, read_idx_dataset
from adapted_dbn.data.datasets.tfds_reader import (
    get_example_layout,
    read_prepared_dataset,
)
from adapted_dbn.data.records import SPLIT_NAMES, Dataset
from adapted_dbn.errors import InputError

_IDX_VERSION = "3.0.1"  # The dataset version determines the row order.


def load_tfds(name: str, data_dir: Path | None) -> Dataset:
    # Imported lazily, so that loading a benchmark does not import pandas.
    from adapted_dbn.data.raw_table import build_raw_table
    from adapted_dbn.data.splitting import from_tables

    if name in IDX_DATASETS:
        arrays = load_idx_arrays(name, data_dir)
    else:
        arrays = _read_user_copy(name, data_dir) or _prepare_cached_dataset(name, data_dir)
    tables = {}
    for split in SPLIT_NAMES:
        # Some datasets withhold their test labels, as -1.
        if (is_labelled := arrays.get(f"y_{split}", np.empty(0)) >= 0).any():
            x = arrays[f"x_{split}"][is_labelled]
            y = arrays[f"y_{split}"][is_labelled]
            tables[split] = build_raw_table(f"tfds:{name} ({split})", x, arrays["classes"][y])
    if "train" not in tables:
        raise InputError(f"tfds:{name} has no labelled split named 'train'; got {list(tables)}")
    return from_tables(f"tfds:{name}", tables)


def load_idx_arrays(name: str, data_dir: Path | None) -> Arrays:
    """Load an IDX dataset, such as MNIST, in its published row order, from any source."""

    def build_arrays() -> Arrays:
        if not (
            data_dir and all((data_dir / f.name).is_file() for f in list_idx_files(name).values())
        ):
            with suppress(InputError):  # If the copy is unreadable, download the files.
                if arrays := _read_user_copy(f"{name}:{_IDX_VERSION}", data_dir):
                    return _restore_row_order(arrays)
        return read_idx_dataset(name, data_dir)

    return load_or_build_arrays(f"{name}-1", build_arrays)


def _restore_row_order(arrays: Arrays) -> Arrays:
    """Restore the published row order. tensorflow-datasets sorts by a hash of the row index."""
    from tensorflow_datasets.core.hashing import Hasher

    restored: Arrays = {}
    for split in ("train", "test"):
        x = arrays[f"x_{split}"]
        y = arrays[f"y_{split}"]
        indices = np.argsort(sorted(range(len(y)), key=Hasher(split).hash_key))
        restored |= {f"x_{split}": x[indices, ..., 0], f"y_{split}": y[indices]}
    return arrays | restored


def _read_user_copy(name: str, data_dir: Path | None) -> Arrays | None:
    """Read the user's prepared copy of dataset `name`, or return None if there is none."""
    default_directory = Path(
        os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    ).expanduser()
    for directory in filter(None, (data_dir, default_directory)):
        if any((directory / _get_base_name(name)).rglob("dataset_info.json")):
            with (
                _open_tfds_context(f"could not read tfds:{name} from {directory}") as tfds,
                suppress(tfds.core.DatasetNotFoundError),  # It has another config or version.
            ):
                finder = tfds.core.read_only_builder
                return read_prepared_dataset(
                    finder.builder_from_files(name, data_dir=str(directory))
                )
    return None


def _prepare_cached_dataset(name: str, data_dir: Path | None) -> Arrays:
    source_directory = (data_dir or Path("--data_dir")) / _get_base_name(name)
    remedy = (
        ". Its source files, under their published names, "
        f"are looked for first in {source_directory}"
    )
    with _open_tfds_context(f"could not prepare tfds:{name}", remedy) as tfds:
        builder_names = tfds.list_builders(with_community_datasets=False)
        if _get_base_name(name) not in builder_names:
            close_names = ", ".join(difflib.get_close_matches(name, builder_names)) or "none"
            raise InputError(
                f"tensorflow-datasets has no set {name!r} (close names: {close_names})"
            )
        directory = get_cache_directory() / "tensorflow_datasets"
        builder = tfds.builder(name, data_dir=directory, file_format="array_record")
        get_example_layout(builder)  # Rejects an unsupported dataset before its download.
        config = tfds.download.DownloadConfig(
            manual_dir=data_dir and source_directory, try_download_gcs=False
        )
        builder.download_and_prepare(download_config=config)
        return read_prepared_dataset(builder)


def _get_base_name(name: str) -> str:
    return name.partition("/")[0].partition(":")[0]  # Strips the config and the version.


@contextmanager
def _open_tfds_context(error_prefix: str, remedy: str = "") -> Iterator[Any]:
    """Yield the library, and convert any exception from its builders to an `InputError`."""
    # Suppress its banners on stdout, which is for results. Progress bars use stderr.
    with redirect_stdout(io.StringIO()):
        tfds = _import_tfds(error_prefix)
        try:
            yield tfds
        except InputError:
            raise
        except ImportError as error:
            if "'tensorflow'" in str(error):
                cause = "it needs TensorFlow, from the extra adapted-dbn[tensorflow]"
            else:
                cause = f"it needs a package that is not installed ({_format_single_line(error)})"
            raise InputError(f"{error_prefix}: {cause}") from error
        except Exception as error:
            raise InputError(f"{error_prefix} ({_format_single_line(error)}){remedy}") from error


def _import_tfds(error_prefix: str) -> Any:
    try:
        # The package prints its import errors and continues. Its `core` raises them.
        with redirect_stderr(io.StringIO()):
            import tensorflow_datasets as tfds
            import tensorflow_datasets.core.read_only_builder
    except Exception as error:
        message = (
            f"{error_prefix}: tensorflow-datasets cannot be imported here "
            f"({_format_single_line(error)})"
        )
        if sys.version_info >= (3, 15):
            message += (
                ". It has no build for Python 3.15 or later; use Python 3.14 for this dataset"
            )
        raise InputError(message) from error
    # No public option disables a builder's lookup in Google Cloud Storage.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    return tfds


def _format_single_line(error: Exception) -> str:
    return " ".join(str(error).split())
