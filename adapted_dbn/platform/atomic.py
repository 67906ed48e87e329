"""Atomic file writes: a reader never sees a partially written file."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def open_atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file, and rename it to `path` if the block exits without an exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Parquet readers skip names that start with a dot.
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
