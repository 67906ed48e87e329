"""Result tables of density models, which have no labels."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

from adapted_dbn.errors import InputError
from adapted_dbn.results.text import TextRows, format_mean_and_std

MAX_AIS_DIFFERENCE = 2.0  # Nats between forward and reverse AIS, above which an NLL is flagged.
UNCERTAIN_LIKELIHOOD_NOTE = (
    f"* Forward and reverse AIS are over {MAX_AIS_DIFFERENCE:g} nats apart, "
    "so this likelihood is unsure."
)
NLL_NOTE = (
    "nll is the negative log-likelihood in nats a row; lower is better. Unless it is exact, it is "
    "the worse of forward AIS, which tends to flatter a model, and reverse AIS, which does not."
)


def is_density_model(winners: pd.DataFrame) -> pd.Series:
    return winners.rule.str.startswith("lowest validation nll")


def parse_test_details(winners: pd.DataFrame) -> list[dict[str, Any]]:
    return [json.loads(text) for text in winners.test_details.dropna()]


def tabulate_likelihoods(winners: pd.DataFrame) -> TextRows:
    """Tabulate the NLLs of each `row` name in one dataset, then of the independent baseline."""
    header = ["method", "validation nll", "test nll", "test forward", "test reverse"]
    rows = [
        [str(name), *_format_likelihood_row(seed_rows)]
        for name, seed_rows in winners.groupby("row", sort=False)
    ]
    independent_nlls = [details["independent_nll"] for details in parse_test_details(winners)]
    return [header, *rows, ["independent units", "", _format_nll(independent_nlls[:1]), "", ""]]


def has_uncertain_likelihood(cells: TextRows) -> bool:
    return any(row[2].startswith("*") for row in cells)


def _format_likelihood_row(seed_rows: pd.DataFrame) -> list[str]:
    tested = seed_rows.dropna(subset="test_nll")
    is_uncertain = (
        abs(tested.test_nll_forward - tested.test_nll_reverse) > MAX_AIS_DIFFERENCE
    ).any()
    nll_cells = (
        _format_nll(seed_rows.valid_nll.dropna()),
        "* " * bool(is_uncertain) + _format_nll(tested.test_nll),
    )
    if len(tested) and not tested.test_nll_steps.any():
        return [*nll_cells, "exact", "exact"]
    return [
        *nll_cells,
        _format_ais_estimate(tested, "test_nll_forward"),
        _format_ais_estimate(tested, "test_nll_reverse"),
    ]


def _format_ais_estimate(tested: pd.DataFrame, column: str) -> str:
    error = f" ± {tested[column + '_error'].iloc[0]:.3f}" if len(tested) == 1 else ""
    return _format_nll(tested[column]) + error


def _format_nll(by_seed: Sequence[float] | pd.Series) -> str:
    return format_mean_and_std("nll", list(by_seed))


def select_best_winner(winners: pd.DataFrame) -> pd.DataFrame:
    """Return the tested winner with the lowest `valid_nll`, as a frame of at most one row."""
    return winners.dropna(subset="test_nll").nsmallest(1, "valid_nll")


def tabulate_samples(winners: pd.DataFrame, rows: int = 6, max_columns: int = 16) -> TextRows:
    """Tabulate `rows` samples of the best winner, or return [] if it has no feature names."""
    from adapted_dbn.inference.sampling import (
        sample_table,  # Here, so that other reports need no JAX.
    )
    from adapted_dbn.serialization.model_file import read_model

    model = next(map(read_model, select_best_winner(winners).model.dropna()), None)
    if not (model and model.feature_names):
        return []
    try:
        table = sample_table(model, rows, 300, 0)
    except InputError:  # The model needs a user-defined function, which the store does not hold.
        return []
    if model.data_kind == "sequences":
        return [["sequence"], *(["".join(row)] for row in table.to_numpy(str))]
    formatted = table.iloc[:, :max_columns].map(
        lambda cell: f"{cell:.6g}" if isinstance(cell, float) else str(cell)
    )
    return [list(formatted.columns), *formatted.to_numpy().tolist()]
