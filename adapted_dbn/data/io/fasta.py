"""Converts between alignment files and DataFrames of categorical sites."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from adapted_dbn.data.cells import Cells
from adapted_dbn.data.encoding.encoder import Encoder
from adapted_dbn.data.io.alignment_sites import (
    TrainingSites,
    find_missing_symbols,
    make_training_sites,
)
from adapted_dbn.data.io.alignments import Alignment, read_alignment
from adapted_dbn.data.io.fasta_records import write_records
from adapted_dbn.data.io.formats import annotate_read_errors
from adapted_dbn.data.raw_table import to_matching_cells
from adapted_dbn.data.sequences import make_site_names
from adapted_dbn.errors import InputError


def read_fasta(
    path: str | os.PathLike[str], encoding: str | None = None, *, encoder: Encoder | None = None
) -> pd.DataFrame:
    """Read a FASTA, A2M, A3M or Stockholm alignment as a table of categorical sites.

    Insertions and a final `*` are not sites. Letters are converted to upper case, and `.` to the
    alignment gap `-`, which is an ordinary category. `?` and ambiguity codes are missing values.

    Parameters
    ----------
    path : str or path-like
        The file, which is decompressed if its suffix is `.gz`.
    encoding : str, optional
        The text encoding. The default is UTF-8.
    encoder : Encoder, optional
        The `encoder_` of the model that will read the sequences. Its site count and alphabet then
        decide what is an insertion or an ambiguity code, which a few records may not show.

    Returns
    -------
    sequences : DataFrame of shape (n_records, n_sites)
        Indexed by record name, with the columns `site 1`, `site 2` and so on. Its
        `attrs["data_kind"]` is "sequences", which the estimators and `from_arrays` read.
    """
    training = None if encoder is None else get_encoder_sites(encoder)
    alignment = read_alignment(Path(path).expanduser(), encoding, training)
    return to_frame(alignment.names, alignment.sites, training)


def read_matching_alignment(
    path: Path, encoding: str | None, encoder: Encoder, site_names: Sequence[str] | None
) -> tuple[Alignment, Cells]:
    """Read an alignment as input for the model that has `encoder` and `site_names`."""
    training = get_encoder_sites(encoder)
    alignment = read_alignment(path, encoding, training)
    site_count = training.site_count
    with annotate_read_errors(path):
        frame = to_frame(alignment.names, alignment.sites, training)
        return alignment, to_matching_cells(frame, site_count, range(site_count), site_names)


def get_encoder_sites(encoder: Encoder) -> TrainingSites:
    return make_training_sites(len(encoder.columns), [column.values for column in encoder.columns])


def to_frame(
    names: list[str], sites: list[str], training: TrainingSites | None = None
) -> pd.DataFrame:
    letters = np.array(sites).view("U1")
    codes, alphabet = pd.factorize(letters.view(np.uint32), sort=True)
    categories = [chr(code_point) for code_point in alphabet]
    counts = dict(zip(categories, np.bincount(codes).tolist(), strict=True))
    missing_symbols = list(find_missing_symbols(counts, training))
    by_site = codes.reshape(len(names), -1).T
    columns = (
        pd.Categorical.from_codes(c, categories).remove_categories(missing_symbols) for c in by_site
    )
    frame = pd.DataFrame(
        dict(zip(make_site_names(len(by_site)), columns, strict=True)), index=names
    )
    frame.attrs["data_kind"] = "sequences"
    return frame


def write_fasta(path: str | os.PathLike[str], sequences: pd.DataFrame) -> None:
    """Write a table of sites as a FASTA file.

    Parameters
    ----------
    path : str or path-like
        The output file, which is replaced atomically.
    sequences : DataFrame of shape (n_records, n_sites)
        One letter per cell, indexed by record name. A missing value is written as `?`.
    """
    letters = sequences.astype(object).fillna("?").to_numpy(str)
    if letters.size and (np.char.str_len(letters) != 1).any():
        invalid = str(letters[np.char.str_len(letters) != 1][0])
        raise InputError(
            f"sequences must have one letter in each cell for FASTA, got {invalid!r:.60}"
        )
    write_records(
        Path(path).expanduser(), map(str, sequences.index), map("".join, letters.tolist())
    )
