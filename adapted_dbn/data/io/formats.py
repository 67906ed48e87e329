"""Opens each supported file format, and adds the path to read errors."""

import gzip
import itertools
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa

from adapted_dbn.data.cells import Arrays, compute_block_row_count, format_list
from adapted_dbn.data.image_shapes import RowShape, get_row_shape
from adapted_dbn.data.io.dataframes import Origin
from adapted_dbn.data.io.delimited_header import TableReader, get_missing_values, read_delimited
from adapted_dbn.data.io.options import FileOptions
from adapted_dbn.errors import InputError
from adapted_dbn.platform.memory import require_memory

_DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".amat")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_CORRUPTION_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile)
_BINARY_BLOCK_ROWS = 4096
_NPZ_SYNONYMS = {"features": "x", "data": "x", "images": "x", "labels": "y", "target": "y"}
_NPZ_SYNONYMS |= {"val": "valid", "validation": "valid"}


@contextmanager
def annotate_read_errors(path: Path) -> Iterator[None]:
    """Convert each read error to an `InputError` whose message starts with `path`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except UnicodeError as error:
        raise InputError(
            f"{path}: not {getattr(error, 'encoding', 'valid')} text; pass --encoding "
            "(such as cp1252 or utf-16) or save it as UTF-8"
        ) from error
    except _CORRUPTION_ERRORS as error:
        raise InputError(
            f"{path}: the archive is truncated or damaged, or has the wrong suffix ({error})"
        ) from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or ' '.join(str(error).split())}") from error


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, ignoring a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


@contextmanager
def open_table(
    path: Path, options: FileOptions, names: Sequence[str] | None, keeps_empty_rows: bool = False
) -> Iterator[TableReader]:
    """Open `path` as a table. `names` are the expected column names, used to detect a header.

    For an `.npz`, the table has only the features. With `keeps_empty_rows`, a line of text that has
    only separators is a row of missing values.
    """
    suffix = get_format_suffix(path)
    size = path.stat().st_size
    origin = Origin(is_file=True, missing_values=get_missing_values(options))
    if suffix in _PARQUET_SUFFIXES:
        with _open_parquet(path, origin) as reader:
            yield reader
    elif suffix in (".npy", ".npz"):
        x = _read_npz_features(path) if suffix == ".npz" else _read_npy(path)
        yield _make_array_reader(x, origin._replace(is_text=True))
    elif suffix in _DELIMITED_SUFFIXES:
        text_options = (
            options._replace(separator="space", header="no") if suffix == ".amat" else options
        )
        with open_text(path, options.encoding) as text:
            yield read_delimited(text, size, text_options, names, keeps_empty_rows)
    else:
        raise InputError(
            f"unsupported file suffix {suffix!r}; "
            "use .csv, .tsv (also with .gz), .parquet, .npz, .npy or .amat, "
            "or .fasta, .a2m, .a3m or .sto for a model of sequences"
        )


def open_text(path: Path, encoding: str | None) -> IO[str]:
    # utf-8-sig is UTF-8 that may start with a byte-order mark.
    codec = "utf-8-sig" if (encoding or "utf8").lower() in ("utf8", "utf-8") else encoding
    try:
        if path.suffix.lower() == ".gz":
            return gzip.open(path, "rt", encoding=codec)
        return path.open(encoding=codec)
    except LookupError as error:
        raise InputError(
            f"--encoding={encoding} is not a known text encoding; "
            "pass a Python codec name, such as cp1252"
        ) from error


def _make_reader(
    names: tuple[str, ...] | None,
    frames: Iterator[pd.DataFrame],
    row_count: int,
    origin: Origin,
    row_shape: RowShape | None = None,
    schema: pa.Schema | None = None,
) -> TableReader:
    if (first_frame := next(frames, None)) is None or first_frame.empty:
        raise InputError("no rows; expected at least one")

    def iter_blocks(text_columns: Collection[int]) -> Iterator[pd.DataFrame]:
        start = 1
        for frame in itertools.chain([first_frame], frames):
            frame.columns = range(frame.shape[1])
            frame.index = range(start, start + len(frame))
            start += len(frame)
            yield frame

    names = names and tuple(name.strip() for name in names)
    head = pd.DataFrame(first_frame.iloc[:100].to_numpy(object), dtype=object)
    return TableReader(
        names,
        head.where(head.notna(), "").to_numpy(object),
        iter_blocks,
        row_count,
        origin,
        row_shape,
        schema,
    )


@contextmanager
def _open_parquet(path: Path, origin: Origin) -> Iterator[TableReader]:
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            # Buffered reads keep memory bounded even when the file is one row group.
            table = pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False)
            schema = table.schema_arrow
            batches = table.iter_batches(
                max(_BINARY_BLOCK_ROWS, compute_block_row_count(len(schema)))
            )
            frames = map(_convert_batch, batches)
            yield _make_reader(
                tuple(schema.names), frames, table.metadata.num_rows, origin, schema=schema
            )
    except pa.ArrowException as error:
        raise InputError(f"truncated, damaged or not a Parquet file ({error})") from error


def _convert_batch(batch: pa.RecordBatch) -> pd.DataFrame:
    """Convert `batch` to pandas, which by default turns integers with nulls into floats."""
    frame = batch.to_pandas(ignore_metadata=True)
    for index, column in enumerate(batch.columns):
        if column.null_count and pa.types.is_integer(column.type):
            is_null = column.is_null().to_numpy(zero_copy_only=False)
            frame.isetitem(index, pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), is_null))
    return frame


def _make_array_reader(x: np.ndarray, origin: Origin) -> TableReader:
    """Wrap `x`: rows of any shape, which are flattened, or a record array with named columns."""
    if x.size == 0 or x.ndim < (1 if x.dtype.names else 2) or x.dtype.kind == "c":
        raise InputError(f"expected rows × columns, but found {x.dtype} of shape {x.shape}")
    row_shape = None if x.dtype.names else get_row_shape(x)
    x = x.ravel() if x.dtype.names else x.reshape(len(x), -1)
    step = max(_BINARY_BLOCK_ROWS, compute_block_row_count(x[0].size))
    native_dtype = x.dtype.newbyteorder("=")
    frames = (pd.DataFrame(x[n : n + step].astype(native_dtype)) for n in range(0, len(x), step))
    return _make_reader(x.dtype.names, frames, len(x), origin, row_shape)


@contextmanager
def _convert_array_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError, SyntaxError, tokenize.TokenError) as error:
        raise InputError(
            f"an array is damaged, or does not hold numbers and strings only ({error})"
        ) from error


def _read_npy(path: Path) -> np.ndarray:
    with _convert_array_errors():
        return np.lib.format.open_memmap(path, mode="r")


def _read_npz_features(path: Path) -> np.ndarray:
    arrays = read_npz(path)
    candidates = [name for name in arrays if name.partition("_")[0] == "x"] or list(arrays)
    if len(candidates) != 1:
        raise InputError(f"expected one array of features, x; found {format_list(list(arrays))}")
    return arrays[candidates[0]]


def read_npz(path: Path) -> Arrays:
    """Read the arrays of `path`, with their names normalized to forms such as `x` and `y_valid`."""
    with zipfile.ZipFile(path) as archive:
        require_memory(
            "decompressing the archive", sum(member.file_size for member in archive.infolist())
        )
    with _convert_array_errors(), np.load(path, allow_pickle=False) as arrays:
        return {_normalize_array_name(name): np.asarray(arrays[name]) for name in arrays}


def _normalize_array_name(name: str) -> str:
    words = [_NPZ_SYNONYMS.get(word, word) for word in name.lower().split("_")]
    return "_".join(sorted(words, key=lambda word: word not in ("x", "y")))
