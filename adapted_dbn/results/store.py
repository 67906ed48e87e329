"""Append-only tables as directories of immutable Parquet files.

There are no locks and no file is rewritten, so a store works on a shared disk or a mounted
Drive, takes several writers at once, and merges with another by copying.
"""

import functools
import json
import tempfile
import time
import uuid
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from adapted_dbn.errors import InputError
from adapted_dbn.platform.atomic import open_atomic_writer
from adapted_dbn.results import snapshots
from adapted_dbn.results.schema import FORMAT_KEY, SCHEMAS, STORE_FORMAT
from adapted_dbn.results.snapshots import FileVersion

Row = dict[str, Any]

SECONDS_PER_FLUSH = 1.0
_FILES_PER_MERGE = 100
_READER_THREADS = 4


def require_writable(store: Path) -> None:
    """Raise `InputError` if `store` is not writable, before any trial is trained."""
    try:
        for name in (*SCHEMAS, "models", "cache"):
            (store / name).mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=store / name, prefix=".", buffering=0) as probe:
                probe.write(b"probe")
    except OSError as error:
        raise InputError(f"store {store} cannot be written: {error.strerror}") from error


def append_rows(store: Path, table: str, rows: Iterable[Row]) -> None:
    if stamped := _add_timestamps(rows):
        _write_file(store / table, pa.Table.from_pylist(stamped, SCHEMAS[table]))


def _add_timestamps(rows: Iterable[Row]) -> list[Row]:
    return [{"created": time.time(), **row} for row in rows]


def _write_file(directory: Path, rows: pa.Table) -> Path:
    path = directory / f"{uuid.uuid4().hex}.parquet"
    with open_atomic_writer(path) as file:
        pq.write_table(rows, file, compression="zstd")
    return path


class TrialWriter:
    """Buffers finished trials and compacts the files it wrote, as small files read slowly."""

    def __init__(self, store: Path) -> None:
        self._directory = store / "trials"
        self._pending_rows: list[Row] = []
        self._written: dict[Path, pa.Table] = {}
        self._flushed_at = time.monotonic()

    def add(self, row: Row) -> None:
        self._pending_rows += _add_timestamps([row])

    def flush(self, last: bool = False) -> None:
        if self._pending_rows and (
            last or time.monotonic() - self._flushed_at >= SECONDS_PER_FLUSH
        ):
            rows = pa.Table.from_pylist(self._pending_rows, SCHEMAS["trials"])
            self._written[_write_file(self._directory, rows)] = rows
            self._pending_rows = []
            self._flushed_at = time.monotonic()
        if len(self._written) >= (2 if last else _FILES_PER_MERGE):
            # The merged file exists first, so a crash here only leaves duplicate rows.
            _write_file(self._directory, pa.concat_tables(self._written.values()))
            for path in self._written:
                path.unlink(missing_ok=True)
            self._written = {}


def read_table(store: Path, table: str, without: Collection[str] = ()) -> pd.DataFrame:
    """Return one row per key of `table`, excluding the columns in `without`.

    Of duplicates, keep the oldest; for evaluations keep the newest, whose model file exists.
    """
    schema = pa.schema(field for field in SCHEMAS[table] if field.name not in without)
    directory = store.absolute() / table
    rows = _read_directory(directory, schema, _list_files(directory)).to_pandas()
    rows = _expand_trial_columns(rows) if table == "trials" else rows
    ordered = rows.sort_values("created", kind="stable")
    keep = "last" if table == "evaluations" else "first"
    return ordered.drop_duplicates(schema.names[0], keep=keep).reset_index(drop=True)


def _expand_trial_columns(trials: pd.DataFrame) -> pd.DataFrame:
    """Expand `code_settings` into one column per hyperparameter of a user-defined code."""
    code_settings = trials.code_settings.dropna()
    trials = trials.join(pd.DataFrame(list(map(json.loads, code_settings)), code_settings.index))
    # Rows that predate these two columns were ranked by error, then by loss.
    return trials.fillna({"valid_score": trials.valid_error, "valid_tie_break": trials.valid_loss})


def _list_files(directory: Path) -> frozenset[FileVersion]:
    entries = set()
    for path in directory.glob("[!.]*.parquet"):
        with suppress(FileNotFoundError):
            status = path.stat()
            entries.add(FileVersion(path.name, status.st_size, status.st_mtime_ns))
    return frozenset(entries)


@functools.lru_cache(len(SCHEMAS) + 1)  # One command reads each table several times.
def _read_directory(
    directory: Path, schema: pa.Schema, listing: frozenset[FileVersion]
) -> pa.Table:
    snapshot_path = snapshots.get_snapshot_path(directory, schema)
    cached_rows, cached_files = snapshots.read_snapshot(snapshot_path, listing) or (None, set())

    def read_version(version: FileVersion) -> pa.Table | None:
        return _read_file(directory / version.name, schema.names)

    parts: dict[FileVersion, pa.Table | None] = {}
    # Repeat until no file is new: another process may merge files during the read.
    with ThreadPoolExecutor(_READER_THREADS) as pool:
        while unread := sorted(listing - cached_files - parts.keys()):
            parts |= zip(unread, pool.map(read_version, unread), strict=True)
            listing = _list_files(directory)
    tables = [part for part in (cached_rows, *parts.values()) if part is not None]
    combined = pa.concat_tables([schema.empty_table(), *tables], promote_options="default")
    combined = combined.combine_chunks()
    if len(parts) >= snapshots.MIN_FILE_COUNT:
        snapshots.write_snapshot(snapshot_path, combined, cached_files | parts.keys())
    return combined


def _read_file(path: Path, columns: list[str]) -> pa.Table | None:
    try:
        with pq.ParquetFile(path) as file:
            _check_format(path, file.metadata.metadata or {})
            return file.read(columns, use_threads=False)
    except FileNotFoundError:
        return None
    except (pa.ArrowInvalid, OSError) as error:
        raise InputError(
            f"{path} is truncated or unreadable. Restore it, or delete it to recompute its rows"
        ) from error


def _check_format(path: Path, metadata: dict[bytes, bytes]) -> None:
    if FORMAT_KEY not in metadata:
        raise InputError(
            f"{path} was not written by adapted_dbn: its metadata has no "
            f"{FORMAT_KEY.decode()!r} key; move it out of the store"
        )
    if (version := int(metadata[FORMAT_KEY])) > STORE_FORMAT:
        raise InputError(
            f"{path} has store format {version}, but this version supports at most {STORE_FORMAT}; "
            "upgrade adapted_dbn"
        )
