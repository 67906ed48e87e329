"""Writes generated or imputed rows, in the format that the file suffix selects."""

import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from adapted_dbn.data.cells import ColumnType
from adapted_dbn.data.dtypes import CAST_ERRORS, parse_arrow_type, to_arrow_column
from adapted_dbn.data.io.alignments import is_fasta
from adapted_dbn.data.io.fasta import write_fasta
from adapted_dbn.errors import InputError
from adapted_dbn.platform.atomic import open_atomic_writer

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def is_text_table(path: Path) -> bool:
    return path.suffix.lower() in _SEPARATORS


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def require_format(path: Path, is_sequence_model: bool) -> None:
    if is_fasta(path) and path.suffix.lower() != ".gz":
        if not is_sequence_model:
            raise InputError(
                f"--out={path} is FASTA, but the model is not one of sequences; "
                "use .csv, .tsv, .parquet or .npz"
            )
    elif not (is_text_table(path) or path.suffix.lower() in (".npz", ".parquet")):
        raise InputError(f"--out must end in .csv, .tsv, .parquet, .npz or .fasta, not {path}")


def write_rows(
    path: Path,
    rows: pd.DataFrame,
    has_header: bool,
    decimal: str = ".",
    types: Sequence[ColumnType] = (),
) -> None:
    """Write `rows` to `path`. An `.npz` has the array `x`; a CSV uses ";" if `decimal` is ",".

    A Parquet file has the Arrow types that `types` record.
    """
    if is_fasta(path):
        write_fasta(path, rows)
    elif is_parquet(path):
        write_parquet(path, _to_arrow_table(rows, types))
    elif is_text_table(path):
        separator = _SEPARATORS[path.suffix.lower()].replace(decimal, ";")
        with open_atomic_writer(path) as file:
            text = io.TextIOWrapper(file, "utf-8", newline="")
            rows.to_csv(text, sep=separator, header=has_header, index=False, lineterminator="\n")
            text.detach()
    else:
        with open_atomic_writer(path) as file:
            np.savez_compressed(file, x=_to_array(rows))


def write_parquet(path: Path, table: pa.Table) -> None:
    with open_atomic_writer(path) as file:
        try:
            pq.write_table(table, file)
        except pa.ArrowException as error:
            raise InputError(f"Parquet cannot hold these columns ({error}); use .csv") from error


def _to_arrow_table(rows: pd.DataFrame, types: Sequence[ColumnType]) -> pa.Table:
    names = list(map(str, rows.columns))
    columns = [to_arrow_column(column) for _, column in rows.items()]
    for index, column_type in enumerate(types):
        if (arrow_type := parse_arrow_type(column_type)) is not None:
            with suppress(*CAST_ERRORS):
                columns[index] = columns[index].cast(arrow_type)
    table = pa.Table.from_arrays(columns, names)
    with suppress(*CAST_ERRORS):  # pandas restores its nullable dtypes from this metadata.
        schema = pa.Schema.from_pandas(rows[:0].set_axis(names, axis=1), preserve_index=False)
        table = table.replace_schema_metadata(schema.metadata)
    return table


def _to_array(rows: pd.DataFrame) -> np.ndarray:
    """Return numbers if one NumPy dtype holds every cell, and otherwise text."""
    dtypes = set(rows.dtypes)
    if len(dtypes) == 1 and (x := rows.to_numpy()).dtype.kind in "biuf":
        return x
    cells = rows.astype(object).where(rows.notna(), None).to_numpy()
    if all(dtype.kind in "biuf" for dtype in dtypes):
        x = cells.astype(float)
        if ((x.astype(object) == cells) | np.isnan(x)).all():
            return x
    return np.where(rows.notna(), cells, "").astype(str)
