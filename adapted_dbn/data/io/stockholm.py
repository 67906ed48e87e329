"""Parses a Stockholm alignment."""

from collections import defaultdict
from collections.abc import Iterable

from adapted_dbn.data.io.fasta_records import Record
from adapted_dbn.errors import InputError

STOCKHOLM_HEADER = "# STOCKHOLM"
_GAP_SYMBOLS = ".-_~"
# As in HMMER, `_` is a gap and `~` is a missing value.
_TO_FASTA_SYMBOLS = str.maketrans("_~", "-?")


def parse_stockholm(lines: Iterable[str]) -> tuple[list[Record], list[bool] | None]:
    """Return the records, and whether `#=GC RF` marks each column, or None without that line."""
    parts: dict[str, list[str]] = defaultdict(list)
    reference = ""
    is_terminated = False
    for line_number, line in enumerate(lines, start=1):
        if not (fields := line.split()):
            continue
        if is_terminated:
            raise InputError(
                f"line {line_number} follows the terminator '//'; expected one alignment per file"
            )
        if fields == ["//"]:
            is_terminated = True
        elif fields[:2] == ["#=GC", "RF"]:
            reference += "".join(fields[2:])
        elif not fields[0].startswith("#"):
            if len(fields) != 2:
                raise InputError(
                    f"line {line_number} has {len(fields)} field(s); "
                    "expected a name and a sequence, as in Stockholm format"
                )
            parts[fields[0]].append(fields[1].translate(_TO_FASTA_SYMBOLS))
    if not is_terminated:
        raise InputError("the Stockholm terminator '//' is missing; the file may be truncated")
    if not parts:
        raise InputError("no records; expected a line with a name and a sequence")
    records = [(name, "".join(blocks)) for name, blocks in parts.items()]
    return records, [symbol not in _GAP_SYMBOLS for symbol in reference] or None
