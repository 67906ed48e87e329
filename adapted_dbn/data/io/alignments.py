"""Reads FASTA, A2M, A3M and Stockholm alignments, and writes them back with new letters."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from adapted_dbn.data.cells import format_list
from adapted_dbn.data.io.alignment_sites import (
    INSERTION_SYMBOLS,
    TrainingSites,
    convert_to_a2m,
    detect_insertions,
    normalize_sites,
    remove_insertions,
    remove_stops,
)
from adapted_dbn.data.io.fasta_records import Record, parse_fasta, write_records
from adapted_dbn.data.io.formats import annotate_read_errors, get_format_suffix, open_text
from adapted_dbn.data.io.stockholm import STOCKHOLM_HEADER, parse_stockholm
from adapted_dbn.data.raw_table import require_cell_memory
from adapted_dbn.errors import InputError

_A2M_SUFFIXES = (".a2m", ".a3m")
_FASTA_SUFFIXES = (".fasta", ".fa", ".fas", ".faa", ".fna", ".afa", *_A2M_SUFFIXES)
_STOCKHOLM_SUFFIXES = (".sto", ".stk", ".sth", ".stockholm")


class Alignment(NamedTuple):
    names: list[str]
    sequences: list[str]  # as in the file, or in A2M notation if `#=GC RF` marks the sites
    sites: list[str]  # in upper case and of equal length, without insertions and stops
    has_insertions: bool  # whether lower-case letters and dots in `sequences` are insertions


def is_fasta(path: Path) -> bool:
    """Return whether `path` has the suffix of FASTA, or of its variants A2M and A3M."""
    return get_format_suffix(path) in _FASTA_SUFFIXES


def is_alignment(path: Path) -> bool:
    return is_fasta(path) or get_format_suffix(path) in _STOCKHOLM_SUFFIXES


def read_alignment(
    path: Path, encoding: str | None = None, training: TrainingSites | None = None
) -> Alignment:
    """Read `path`. For held-out or new sequences, `training` describes the training alignment."""
    suffix = get_format_suffix(path)
    with annotate_read_errors(path), open_text(path, encoding) as file:
        first_line = file.readline()
        lines = itertools.chain([first_line], file)
        if suffix in _STOCKHOLM_SUFFIXES or first_line.startswith(STOCKHOLM_HEADER):
            records, is_site = parse_stockholm(lines)
            is_a2m = False
        else:
            records = parse_fasta(lines)
            is_site = None
            is_a2m = suffix in _A2M_SUFFIXES
        _validate_records(records)
        return _build_alignment(records, is_site, is_a2m, training)


def _build_alignment(
    records: list[Record], is_site: list[bool] | None, is_a2m: bool, training: TrainingSites | None
) -> Alignment:
    names = [name for name, _ in records]
    sequences = [sequence for _, sequence in records]
    if is_site is not None:
        _require_equal_lengths(names, sequences, "check that each block has every record")
        if len(is_site) != len(sequences[0]):
            raise InputError(
                f"#=GC RF has {len(is_site)} columns, but the sequences have {len(sequences[0])}"
            )
        sequences = convert_to_a2m(sequences, is_site)
    has_insertions = is_a2m or is_site is not None or _has_insertion_columns(sequences, training)
    extract_sites = remove_insertions if has_insertions else normalize_sites
    sites = remove_stops([extract_sites(sequence) for sequence in sequences], training)
    if has_insertions:
        remedy = "align them; lower-case letters and dots are insertions, and were not counted"
    else:
        remedy = "align them, or use the suffix .a3m if lower-case letters are insertions"
    _require_equal_lengths(names, sites, remedy)
    if not sites[0]:
        raise InputError(
            "the alignment has only insertions or stops; expected a site, which in A2M and A3M "
            "is an upper-case letter or '-'"
        )
    require_cell_memory("loading the file", len(sites) * len(sites[0]), cell_bytes=32)
    return Alignment(names, sequences, sites, has_insertions)


def _has_insertion_columns(sequences: list[str], training: TrainingSites | None) -> bool:
    without_stops = [sequence.removesuffix("*") for sequence in sequences]
    for candidate in (sequences, without_stops):
        if _have_equal_lengths(candidate):
            return detect_insertions(candidate, training)
    return False


def _have_equal_lengths(sequences: Sequence[str]) -> bool:
    return len(set(map(len, sequences))) == 1


def _validate_records(records: list[Record]) -> None:
    if not records:
        raise InputError("no records; expected a line that starts with '>'")
    if empty := [name for name, sequence in records if not sequence]:
        raise InputError(f"record(s) {format_list(empty)} have no sequence; remove them")
    for name, sequence in records:
        if invalid := re.search(r"[^A-Za-z.?*-]", sequence):
            raise InputError(
                f"record {name!r:.60} has {invalid[0]!r}, which is not a letter or one of . ? * -"
            )


def _require_equal_lengths(names: list[str], sequences: list[str], remedy: str) -> None:
    ((modal_length, _),) = Counter(map(len, sequences)).most_common(1)
    records = zip(names, sequences, strict=True)
    if mismatched := [f"{name:.40} ({len(s)})" for name, s in records if len(s) != modal_length]:
        raise InputError(
            f"the sequences are not aligned: most have {modal_length} letters, but not "
            f"{format_list(mismatched)}; {remedy}"
        )


def require_writable_alignment(path: Path, alignment: Alignment) -> None:
    """Reject a FASTA suffix for insertions that are not padded to columns, as those of A3M."""
    if get_format_suffix(path) in _A2M_SUFFIXES or not alignment.has_insertions:
        return
    if not _has_insertion_columns(alignment.sequences, None) and any(
        map(str.islower, itertools.chain.from_iterable(alignment.sequences))
    ):
        raise InputError(f"the insertions are not aligned, so --out must end in .a3m; got {path}")


def write_alignment(
    path: Path, alignment: Alignment, replacements: Iterable[tuple[int, int, str]]
) -> None:
    """Write `alignment` with each (record index, site index, letter) of `replacements` applied."""
    sequences = list(alignment.sequences)
    if get_format_suffix(path) in _A2M_SUFFIXES and not alignment.has_insertions:
        sequences = [normalize_sites(sequence) for sequence in sequences]
    insertion_symbols = INSERTION_SYMBOLS if alignment.has_insertions else ""
    for row, edits in itertools.groupby(sorted(replacements), key=lambda edit: edit[0]):
        symbols = list(sequences[row])
        offsets = [n for n, symbol in enumerate(symbols) if symbol not in insertion_symbols]
        for _, site, letter in edits:
            symbols[offsets[site]] = letter
        sequences[row] = "".join(symbols)
    write_records(path, alignment.names, sequences)
