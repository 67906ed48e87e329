"""Decides which symbols of an aligned sequence are sites, and which sites are missing values."""

import re
import string
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

INSERTION_SYMBOLS = string.ascii_lowercase + "."
_REMOVE_INSERTIONS = str.maketrans("", "", INSERTION_SYMBOLS)
_TO_INSERTIONS = str.maketrans(string.ascii_uppercase + "-?*", string.ascii_lowercase + "...")
_FINAL_STOP = re.compile(r"\*(?=-*$)")

_NUCLEOTIDES = "ACGTUN"
_MIN_NUCLEOTIDE_FRACTION = 0.9  # Of the letters of an alignment.
_AMBIGUOUS_NUCLEOTIDES = frozenset("RYKMSWBDHVNX")
_AMBIGUOUS_AMINO_ACIDS = frozenset("BZJX")


class TrainingSites(NamedTuple):
    """The site count and letters of a training alignment, which resolve ambiguity in new files."""

    site_count: int
    alphabet: frozenset[object]


def make_training_sites(
    site_count: int, categories: Collection[Collection[object]]
) -> TrainingSites:
    return TrainingSites(site_count, frozenset().union(*categories))


def normalize_sites(sequence: str) -> str:
    return sequence.upper().replace(".", "-")


def remove_insertions(sequence: str) -> str:
    return sequence.translate(_REMOVE_INSERTIONS)


def convert_to_a2m(sequences: Sequence[str], is_site: Sequence[bool]) -> list[str]:
    """Return `sequences` with the columns outside `is_site` as lower-case letters and dots."""
    sites = [normalize_sites(sequence) for sequence in sequences]
    insertions = [sequence.translate(_TO_INSERTIONS) for sequence in sites]
    symbols = np.where(is_site, _to_bytes(sites), _to_bytes(insertions))
    return [row.tobytes().decode() for row in symbols]


def detect_insertions(sequences: Sequence[str], training: TrainingSites | None) -> bool:
    """Return whether `sequences`, of equal length, mark insertions as A2M does.

    Every column must then hold either only insertion symbols or none. A few records of another
    FASTA file can do so by chance, so the site count of `training` takes precedence.
    """
    symbols = _to_bytes(sequences)
    is_lower_case = symbols >= ord("a")
    is_insertion = is_lower_case | (symbols == ord("."))
    if (is_insertion != is_insertion[0]).any():
        return False
    if training:
        site_counts = (len(sequences[0]), len(sequences[0].removesuffix("*")))
        return bool(is_insertion.any()) and training.site_count not in site_counts
    is_upper_case = (symbols >= ord("A")) & ~is_lower_case
    return bool(is_lower_case.any() and is_upper_case.any())


def _to_bytes(sequences: Sequence[str]) -> np.ndarray:
    return np.frombuffer("".join(sequences).encode(), np.uint8).reshape(len(sequences), -1)


def remove_stops(sites: list[str], training: TrainingSites | None) -> list[str]:
    """Remove each final `*`. One that shares its column with other symbols becomes a gap."""
    if not any("*" in sequence for sequence in sites):
        return sites
    stripped = [sequence.removesuffix("*") for sequence in sites]
    stripped_lengths = set(map(len, stripped))
    is_training_length = training and set(map(len, sites)) == {training.site_count}
    if training and is_training_length and "*" in training.alphabet:
        return sites
    if len(stripped_lengths) == 1 and not is_training_length:
        sites = stripped
    return [_FINAL_STOP.sub("-", sequence) for sequence in sites]


def find_missing_symbols(counts: Mapping[str, int], training: TrainingSites | None) -> set[str]:
    """Return those of the symbols in `counts` that are `?` or an ambiguity code."""
    if training:
        is_nucleotide = _AMBIGUOUS_NUCLEOTIDES.isdisjoint(training.alphabet)
    else:
        letter_count = sum(count for symbol, count in counts.items() if symbol.isalpha())
        nucleotide_count = sum(counts.get(letter, 0) for letter in _NUCLEOTIDES)
        is_nucleotide = nucleotide_count >= _MIN_NUCLEOTIDE_FRACTION * letter_count
    codes = _AMBIGUOUS_NUCLEOTIDES if is_nucleotide else _AMBIGUOUS_AMINO_ACIDS
    known = training.alphabet if training else frozenset()
    return {symbol for symbol in counts if symbol in {"?", *codes} and symbol not in known}
