"""The cache directory of downloads and built datasets. Any file in it can be deleted."""

import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import platformdirs

from adapted_dbn.data.cells import Arrays
from adapted_dbn.errors import InputError
from adapted_dbn.platform.atomic import open_atomic_writer


def get_cache_directory() -> Path:
    override = os.environ.get("ADAPTED_DBN_CACHE")
    return Path(override).expanduser() if override else platformdirs.user_cache_path("adapted_dbn")


def load_or_build_arrays(name: str, build: Callable[[], Arrays]) -> Arrays:
    """Return the arrays cached as `name`, or build them. Change `name` when `build` changes."""
    path = get_cache_directory() / f"{name}.npz"
    # A zip archive checksums its members, so a corrupt one raises and is rebuilt.
    ignore_read_errors = suppress(OSError, EOFError, ValueError, zipfile.BadZipFile)
    with ignore_read_errors, path.open("rb") as file, np.load(file) as archive:
        return dict(archive)
    with _translate_write_errors(), open_atomic_writer(path) as output:
        arrays = build()
        np.savez(output, **arrays)  # type: ignore[arg-type]
    return arrays


@contextmanager
def _translate_write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot build the dataset in the cache directory {get_cache_directory()} ({error}); "
            "set ADAPTED_DBN_CACHE to a writable directory"
        ) from error
