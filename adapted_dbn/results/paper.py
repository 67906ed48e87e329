"""The paper's method names, the test errors of its Table 1, and which runs are comparable."""

import json
import math

import pandas as pd

from adapted_dbn.settings import HYPERPARAMETERS

TITLES = {"rbm": "RBM", "dbn1": "DBN-1", "dbn3": "DBN-3", "prop1": "Prop1", "prop2": "Prop2"}
WITH_DROPOUT = " + dropout"

# Literals, which a test compares with `training.methods` and `recipes.paper`: those import JAX.
PAPER_CODES = {"dbn1": "", "dbn3": "", "prop1": "blocks@1", "prop2": "ranked@1"}
PAPER_AXES: dict[str, tuple[object, ...]] = {
    "hidden": (500, 600, 800, 1000),
    "pretrain_lr": (0.01, 0.1, 0.5, 0.8, 1.0),
    "finetune_lr": (0.01, 0.1, 0.5, 0.8, 1.0),
    "dropout": (0.0, 0.2, 0.5, 0.7, 0.9),
}

_DATASETS = ("mnist_basic", "mnist_neg", "mnist_rot", "rectangles")
_TABLE_1 = {
    "DBN-1": (0.0396, 0.0446, 0.1383, 0.0506),
    "DBN-3": (0.0365, 0.90, 0.1001, 0.0261),
    "DBN-1 + dropout": (0.0339, 0.0405, 0.1198, 0.0301),
    "DBN-3 + dropout": (0.0313, 0.0378, 0.0989, 0.0198),
    "Prop1": (0.0301, 0.0363, 0.1101, 0.0121),
    "Prop2": (0.0338, 0.0380, 0.1187, 0.0187),
}
_ERRORS = {
    (dataset, contest): error
    for contest, errors in _TABLE_1.items()
    for dataset, error in zip(_DATASETS, errors, strict=True)
}


def has_mismatched_code(rows: pd.DataFrame) -> pd.Series:
    """Return which `rows` have the name of one of the paper's methods but a different code."""
    expected_codes = rows.method.astype(object).map(PAPER_CODES)
    stored_codes = rows.code.astype(object).where(rows.code.notna(), "")
    return expected_codes.notna() & (expected_codes != stored_codes)


def list_paper_errors(winners: pd.DataFrame) -> list[float]:
    """Return Table 1's error for each winner, as a fraction, or NaN if it is not comparable."""
    is_comparable = (
        winners.source.isin(["generated", "original"])  # A file can have a benchmark's name.
        & (winners.grid.isin(["paper", "quick"]) | winners.grid.str.startswith("Table 1"))
        & ~winners.refit.astype(bool)
        & ~has_mismatched_code(winners)
    )
    columns = winners[["dataset", "contest", "method", "axes"]].itertuples(index=False)
    return [
        _ERRORS.get((dataset, contest), math.nan)
        if comparable and _follows_paper_protocol(contest, method, axes)
        else math.nan
        for comparable, (dataset, contest, method, axes) in zip(is_comparable, columns, strict=True)
    ]


def _follows_paper_protocol(contest: str, method: str, axes_json: str) -> bool:
    """Return whether `contest` runs the method in its title on a subset of the paper's grid."""
    if contest.removesuffix(WITH_DROPOUT) != TITLES.get(method):
        return False
    defaults = {name: (declaration.default,) for name, declaration in HYPERPARAMETERS.items()}
    allowed = defaults | PAPER_AXES | {"precision": ("auto", "bfloat16", "float32")}
    if not contest.endswith(WITH_DROPOUT):
        allowed["dropout"] = defaults["dropout"]
    axes = json.loads(axes_json)
    return all(value in allowed.get(name, ()) for name, values in axes.items() for value in values)
