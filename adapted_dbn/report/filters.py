"""Filter a report by dataset, grid and method."""

import os
from collections.abc import Mapping, Sequence

import pandas as pd

from adapted_dbn.errors import InputError
from adapted_dbn.results.summary import build_named_winners
from adapted_dbn.results.sweeps import label_unset_values
from adapted_dbn.results.tables import format_evaluation_hint, load_finished_tables

Filters = Mapping[str, Sequence[str]]
"""Maps `--flag` or `keyword` to its values: each is a name or a comma-separated list."""

_COLUMNS = {
    "dataset": ["dataset", "data"],
    "grid": ["grid"],
    "methods": ["method", "contest", "row"],
}


def load_filtered_rows(
    store: str | os.PathLike[str], filters: Filters, curves: bool = False
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the named winners that match `filters`, and all trials of their contests."""
    tables = load_finished_tables(store, curves)
    winners = build_named_winners(tables)
    try:
        winners = filter_winners(winners, filters)
    except InputError as error:
        raise InputError(f"{error}{format_evaluation_hint(tables)}") from None
    selections = tables.selections[tables.selections.contest_id.isin(winners.contest_id)]
    winners = winners.sort_values("source", key=lambda s: s == "development", kind="stable")
    return winners, label_unset_values(tables.filter_by_selections(selections.selection).trials)


def filter_winners(winners: pd.DataFrame, filters: Filters) -> pd.DataFrame:
    is_match = pd.Series(True, winners.index)
    for flag, values in filters.items():
        if values:
            names = winners[_COLUMNS[flag.removeprefix("--")]]
            is_match &= names.isin(_parse_filter_values(flag, values, names)).any(axis=1)
    if not is_match.any():
        active_flags = " and ".join(flag for flag, values in filters.items() if values)
        raise InputError(
            f"no finished contest in the store matches all of {active_flags}; remove a filter"
        )
    return winners[is_match]


def _parse_filter_values(flag: str, values: Sequence[str], names: pd.DataFrame) -> list[str]:
    """Return the names in `values`, splitting at commas unless the value itself is in `names`."""
    known = set(names.stack())
    requested = [
        name for value in values for name in ([value] if value in known else value.split(","))
    ]
    if unknown := [name for name in requested if name not in known]:
        available = ", ".join(map(repr, names.iloc[:, 0].dropna().unique()))
        raise InputError(f"{flag} must be among the store's names {available}; got {unknown[0]!r}")
    return requested
