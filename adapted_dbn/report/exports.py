"""The report's tables as CSV, Markdown and LaTeX."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from adapted_dbn.results.text import TextRows, escape_formula, escape_latex, escape_markdown

_MAX_PENDING_FLOATS = 16  # LaTeX fails if too many tables wait for a page.

SelectBest = Callable[[Iterable[float]], float]

_LEADING_NUMBER = re.compile(r"(?:\* )?(-?\d+\.\d+)")  # An asterisk marks an uncertain NLL.
# Shrink a table that is wider than the line. Without graphicx, it keeps its natural width.
_BEGIN_RESIZE = (
    r"\providecommand{\resizebox}[3]{#3}"
    r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
)


class ExportedTable(NamedTuple):
    label: str
    caption: str
    rows: TextRows
    select_best: Sequence[SelectBest] = ()
    """`min` or `max` for each column after the first. Any further columns have no best value."""


def format_csv(rows: pd.DataFrame) -> str:
    return rows.astype(object).map(escape_formula).to_csv(index=False)


def format_markdown(tables: Sequence[ExportedTable]) -> str:
    blocks = []
    for table in tables:
        lines = [f"| {' | '.join(map(escape_markdown, row))} |" for row in table.rows]
        lines.insert(1, "|---" * len(table.rows[0]) + "|")
        blocks += [f"{escape_markdown(table.caption)}:", "\n".join(lines)]
    return "\n\n".join(blocks) + "\n"


def format_latex(tables: Sequence[ExportedTable]) -> str:
    blocks = []
    for index, (table, label) in enumerate(zip(tables, _make_labels(tables), strict=True)):
        header, *body = (" & ".join(row) + r" \\" for row in _format_latex_cells(table))
        lines = [
            r"\begin{table}[htbp]\centering",
            rf"\caption{{{escape_latex(table.caption)}.}}",
            rf"\label{{{label}}}",
            _BEGIN_RESIZE,
            rf"\begin{{tabular}}{{{'l' * len(table.rows[0])}}}\hline",
            header + r" \hline",
            *body,
            r"\hline\end{tabular}}\end{table}",
        ]
        if index and index % _MAX_PENDING_FLOATS == 0:
            lines.insert(0, r"\clearpage")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks) + "\n"


def _make_labels(tables: Sequence[ExportedTable]) -> list[str]:
    """Return distinct LaTeX labels of ASCII letters, digits and hyphens."""
    slugs = ["-".join(re.findall("[a-z0-9]+", table.label.lower())) for table in tables]
    repeats = [slugs[:index].count(slug) for index, slug in enumerate(slugs)]
    return [
        f"tab:{slug}:{count + 1}" if count else f"tab:{slug}"
        for slug, count in zip(slugs, repeats, strict=True)
    ]


def _format_latex_cells(table: ExportedTable) -> TextRows:
    """Escape each cell, and set each column's best value in bold, with all ties as printed."""
    cells = [list(map(escape_latex, row)) for row in table.rows]
    for column, select_best in enumerate(table.select_best, start=1):
        numbers = {
            index: match[1]
            for index, row in enumerate(table.rows[1:], start=1)
            if (match := _LEADING_NUMBER.match(row[column]))
        }
        if len(numbers) < 2:
            continue
        best = select_best(map(float, numbers.values()))
        for index, number in numbers.items():
            if float(number) == best:
                bold = rf"\textbf{{{number}}}"
                cells[index][column] = cells[index][column].replace(number, bold, 1)
    return cells
