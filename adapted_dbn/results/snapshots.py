"""A cached copy of a table's many files in one, as each file takes milliseconds to read."""

import json
import zlib
from collections.abc import Set
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from adapted_dbn.platform.atomic import open_atomic_writer

MIN_FILE_COUNT = 100
"""Reading this many files that a snapshot lacks makes a new one."""

_FILES_KEY = b"files"


class FileVersion(NamedTuple):
    name: str
    size: int
    modified_ns: int


def get_snapshot_path(directory: Path, schema: pa.Schema) -> Path:
    digest = zlib.crc32(",".join(schema.names).encode())
    return directory.parent / "cache" / f"{directory.name}-{digest:08x}.snapshot"


def read_snapshot(
    path: Path, listing: Set[FileVersion]
) -> tuple[pa.Table, set[FileVersion]] | None:
    """Return the snapshot's rows and files, unless one of those is no longer in `listing`."""
    with suppress(OSError, pa.ArrowInvalid), pq.ParquetFile(path) as file:
        versions = {FileVersion(*entry) for entry in json.loads(file.metadata.metadata[_FILES_KEY])}
        if versions <= listing:
            return file.read(), versions
    return None


def write_snapshot(path: Path, rows: pa.Table, versions: Set[FileVersion]) -> None:
    """Save `rows` as the content of the files `versions`, unless the store is read-only."""
    described = rows.replace_schema_metadata({_FILES_KEY: json.dumps(sorted(versions))})
    with suppress(OSError), open_atomic_writer(path) as file:
        pq.write_table(described, file, compression="zstd")
