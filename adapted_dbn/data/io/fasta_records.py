"""Parses and writes the records of FASTA, A2M and A3M files."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from adapted_dbn.errors import InputError
from adapted_dbn.platform.atomic import open_atomic_writer

Record = tuple[str, str]  # a name and a sequence

# HH-suite stores per-site annotation, such as secondary structure, in records with these names.
_ANNOTATION_NAMES = ("ss_pred", "ss_conf", "ss_dssp", "sa_dssp", "aa_pred", "aa_dssp")


def parse_fasta(lines: Iterable[str]) -> list[Record]:
    """Return the sequence records of `lines`, without comments and annotation records."""
    return [
        (name, sequence)
        for name, sequence in _iter_records(lines)
        if name.partition(" ")[0] not in _ANNOTATION_NAMES
    ]


def _iter_records(lines: Iterable[str]) -> Iterator[Record]:
    name = None
    parts: list[str] = []
    for line_number, line in enumerate(map(str.strip, lines), start=1):
        if line.startswith(">"):
            if name is not None:
                yield name, "".join(parts)
            name = line[1:]
            parts = []
        elif line and not line.startswith((";", "#")):
            if name is None:
                raise InputError(
                    f"line {line_number} comes before any record header; "
                    "expected a line that starts with '>'"
                )
            parts += line.split()
    if name is not None:
        yield name, "".join(parts)


def write_records(path: Path, names: Iterable[str], sequences: Iterable[str]) -> None:
    with open_atomic_writer(path) as file:
        for name, sequence in zip(names, sequences, strict=True):
            file.write(f">{' '.join(name.splitlines())}\n{sequence}\n".encode())
