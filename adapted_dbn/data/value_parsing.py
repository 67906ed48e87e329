"""Parses one cell as a number, a missing value or text."""

import math
import numbers
import re
import unicodedata
from decimal import Decimal
from typing import NamedTuple

from adapted_dbn.errors import InputError

Value = str | float  # with integers as int, and true and false as bool

# Usual spellings of a missing value, pandas' among them. In a text column they could be categories.
MISSING_MARKERS = frozenset(
    {"", "?", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "None"}
)
# Missing in a numeric column, ignoring case.
_NUMERIC_MISSING_MARKERS = frozenset(
    {*map(str.lower, MISSING_MARKERS), "-", "--", ".", "\u2013", "\u2014"}
)
MAX_EXACT_INTEGER = 2**53  # A float64 cannot hold every larger integer.
_BOOLEANS = {"true": True, "false": False}
_THOUSANDS_SEPARATORS = {",": ",", ".": ".", "'": "'\u2019", " ": " \u00a0\u202f"}
_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|(nov|dec)(ember)?)"
)
DATE = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|\d\d?:\d\d(:[\d.]+)?"
    rf"|(\d\d?[-. ]+)?{_MONTH}[-.,/ ]+(\d\d?,? )?\d\d(\d\d)?)([T ,].*)?"
    r"|(19|20)\d\d-(0\d|1[012])",
    re.IGNORECASE,
)
FORMATTED_NUMBER = re.compile(r"[-+\u2212]?\d[\d.,'\u2019 \u00a0\u202f]*([eE][-+]?\d+)?")
AMOUNT = re.compile(r"[-+(<>~]?[$€£¥]? ?-?\d[\d.,' ]*\s?[%$€£¥)-]?")
ZERO_PADDED = re.compile(r"0\d+([.,]\d+)?")
_INTEGER = re.compile(r"[-+]?\d+")
_FORMULA_ESCAPE = re.compile(r"^'(?=\s*[-=+@].)")


class NumberFormat(NamedTuple):
    """The decimal and thousands separators of numbers."""

    decimal: str = "."
    thousands: str = ""


DEFAULT_NUMBER_FORMAT = NumberFormat()


def make_number_format(decimal: str | None, thousands: str | None) -> NumberFormat:
    thousands = " " if thousands == "space" else thousands or ""
    decimal = decimal or ("," if thousands == "." else ".")
    if decimal not in (".", ","):
        raise InputError(f"--decimal must be '.' or ',', not {decimal!r}")
    if thousands == decimal or (thousands and thousands not in _THOUSANDS_SEPARATORS):
        raise InputError(
            "--thousands must be a comma, a point, an apostrophe or space, and differ from "
            f"--decimal={decimal}, not {thousands!r}"
        )
    return NumberFormat(decimal, thousands)


def parse_number(text: str, number_format: NumberFormat = DEFAULT_NUMBER_FORMAT) -> float | None:
    """Parse the stripped `text` as a number, or return None if it is not one."""
    if (boolean := _BOOLEANS.get(text.lower())) is not None:
        return boolean
    text = text.replace("\u2212", "-")
    if number_format.thousands:
        separator_pattern = f"[{_THOUSANDS_SEPARATORS[number_format.thousands]}]"
        if re.fullmatch(
            rf"[-+]?[1-9]\d?\d?({separator_pattern}\d{{3}})+([{number_format.decimal}]\d*)?", text
        ):
            text = re.sub(separator_pattern, "", text)
    # float() would parse the age band 18_24 as 1824.
    if "_" in text or (number_format.decimal == "," and "." in text):
        return None
    try:
        return float(text.replace(number_format.decimal, "."))
    except ValueError:
        return None


def parse_cell(cell: object, number_format: NumberFormat = DEFAULT_NUMBER_FORMAT) -> Value | None:
    """Return `cell` as a number if it is one in any format, None for a marker, or else text."""
    if isinstance(cell, numbers.Integral):
        return cell if isinstance(cell, bool) else int(cell)
    if isinstance(cell, numbers.Real | Decimal):
        number: float | None = float(cell)
    else:
        text = unicodedata.normalize("NFC", to_text(cell))
        if (number := parse_number(text, number_format)) is None:
            return None if text in MISSING_MARKERS else text
        if MAX_EXACT_INTEGER <= abs(number) < math.inf and _INTEGER.fullmatch(text):
            return int(Decimal(text))
    if isinstance(number, float) and number.is_integer():
        return int(number)
    return number if number == number else None


def parse_plain_numeral(
    text: str, number_format: NumberFormat = DEFAULT_NUMBER_FORMAT
) -> Value | None:
    """Return the number that Python prints as `text`, or None if parsing would lose the spelling.

    >>> [parse_plain_numeral(text) for text in ("7", "7.0", "7.5", "07", "7.50", "1E3")]
    [7, 7, 7.5, None, None, None]
    """
    number = parse_cell(text, number_format)
    if number is None or isinstance(number, str) or math.isinf(number):
        return None
    printed = text.replace(number_format.decimal, ".")
    return number if printed in (repr(number), repr(float(number))) else None


def normalize_text(cell: object) -> str:
    """Return `cell` in NFC, without outer whitespace or an apostrophe that escapes a formula."""
    text = unicodedata.normalize("NFC", to_text(cell))
    return _FORMULA_ESCAPE.sub("", text) if text.startswith("'") else text


def to_text(cell: object) -> str:
    text = cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
    return text.strip()


def is_numeric_missing_marker(text: str) -> bool:
    return text.lower() in _NUMERIC_MISSING_MARKERS


def fold_case(value: Value) -> Value:
    """Normalize the case and character width of `value`, as a fallback to exact matching."""
    if not isinstance(value, str):
        return value
    return unicodedata.normalize("NFKC", normalize_text(value)).casefold()


def suggest_number_flags(text: str) -> str:
    """Return a message with the flags under which `text` is a number, and each resulting value."""
    choices = {
        f"--thousands={flag}": make_number_format(None, flag) for flag in (",", ".", "space")
    }
    choices |= {'--thousands="\'"': make_number_format(None, "'"), "--decimal=,": NumberFormat(",")}
    choices |= {
        "--decimal=.": DEFAULT_NUMBER_FORMAT,
        "--thousands=space --decimal=,": NumberFormat(",", " "),
    }
    suggestions: dict[float, str] = {}
    for flags, number_format in choices.items():
        number = parse_number(text, number_format)
        if number is not None and set(
            _THOUSANDS_SEPARATORS.get(number_format.thousands, text)
        ) & set(text):
            suggestions.setdefault(number, f"{flags} if it means {number:.15g}")
    return (
        f"pass {', or '.join(suggestions.values())}"
        if suggestions
        else "write it as a plain number"
    )
