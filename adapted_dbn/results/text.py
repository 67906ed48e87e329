"""Format table cells, and escape user-supplied text for each output format."""

import re
import statistics
from collections.abc import Mapping, Sequence

TextRows = list[list[str]]
"""A table's rows, the first of which is its header."""

_MAX_LISTED_VALUES = 12
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "\N{MINUS SIGN}": "$-$",
}


def escape_control_characters(text: object) -> str:
    """Escape control characters, so that a label or file name cannot emit terminal commands."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def describe_axes(axes: Mapping[str, Sequence[object]]) -> str:
    """Describe each axis by its values, or a long numeric one by its count and range.

    >>> describe_axes({"p": [0.25, 0.5], "hidden": range(100, 150)})
    'p=0.25,0.5 hidden=(50 values from 100 to 149)'
    """
    return " ".join(f"{name}={_describe_values(values)}" for name, values in axes.items())


def _describe_values(values: Sequence[object]) -> str:
    numbers = [value for value in values if isinstance(value, int | float)]
    if len(numbers) == len(values) > _MAX_LISTED_VALUES:
        low = format_value(min(numbers))
        high = format_value(max(numbers))
        return f"({len(numbers)} values from {low} to {high})"
    return ",".join(map(str, values))


def format_value(value: object) -> str:
    """Format a hyperparameter's value. A column with missing values holds integers as floats.

    >>> [format_value(value) for value in (0.0123456, 20000.0, True, "")]
    ['0.01235', '20000', 'True', '(empty)']
    """
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.4g}"
    return str(value) or "(empty)"


def format_difference(metric: str, value: float) -> str:
    """Format a signed difference in `metric`, with errors in percentage points."""
    text = f"{100 * value:+.2f}" if metric.endswith("error") else f"{value:+.3f}"
    return text.replace("-", "\N{MINUS SIGN}")


def format_metric_name(measure: str) -> str:
    """Return the name to display. The metric `auc` is stored as 1 - AUC, so that lower is better.

    >>> [format_metric_name(name) for name in ("weighted_log_loss", "auc")]
    ['weighted log-loss', '1 - AUC']
    """
    words = measure.replace("log_loss", "log-loss").split("_")
    return " ".join("1 - AUC" if word == "auc" else word for word in words)


def format_mean_and_std(measure: str, by_seed: Sequence[float], at_chance: int = 0) -> str:
    """Format the mean ± std of `by_seed`, with errors in %.

    `at_chance` is the number of seeds that did not beat the prior baseline.

    >>> format_mean_and_std("error", [0.05, 0.06, 0.07], 1)
    '6.00 ± 1.00 (at chance on 1 of 3 seeds)'
    >>> format_mean_and_std("log_loss", [0.25], 1)
    '0.250 (at chance)'
    """
    if not by_seed:
        return "-"
    is_error = measure.endswith("error")
    scale = 100 if is_error else 1
    digits = 2 if is_error else 3
    text = f"{scale * statistics.fmean(by_seed):.{digits}f}"
    if len(by_seed) > 1:
        text += f" ± {scale * statistics.stdev(map(float, by_seed)):.{digits}f}"
    seed_note = "" if at_chance == len(by_seed) else f" on {at_chance} of {len(by_seed)} seeds"
    return f"{text} (at chance{seed_note})" if at_chance else text


def sanitize_file_name(text: str) -> str:
    """Return `text` as a file name component of at most 24 word characters.

    >>> sanitize_file_name("../my data.csv")
    '_my_data_csv'
    """
    return re.sub(r"\W+", "_", text)[:24]


def escape_latex(text: str) -> str:
    return "".join(
        _LATEX.get(character, character) for character in escape_control_characters(text)
    )


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|$~&#]|\b_|_\b)", r"\\\1", escape_control_characters(text))


def escape_formula(cell: object) -> object:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula.

    >>> [escape_formula(cell) for cell in ("=1+1", "-1", "cat")]
    ["'=1+1", '-1', 'cat']
    """
    has_formula_prefix = (
        isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) and len(cell) > 1
    )
    return f"'{cell}" if has_formula_prefix and not _NUMBER.fullmatch(str(cell)) else cell
