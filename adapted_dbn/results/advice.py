"""Which model to use on a user's data, and which of its input columns matter."""

import json
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adapted_dbn.results.intervals import compute_paired_interval
from adapted_dbn.results.text import TextRows, format_difference, format_metric_name

_MAX_LISTED_COLUMNS = 20


class Advice(NamedTuple):
    text: str
    model_path: str | None  # None if the advice is not to use the model, or its file is missing.
    importance: TextRows | None
    column_count: int  # Of all the columns with an importance.


def get_validation_scores(winners: pd.DataFrame) -> pd.Series:
    """Return the validation score of each winner's model, which for an average is its own."""
    return winners.average_valid_score.fillna(winners.valid_score)


def build_advice(winners: pd.DataFrame) -> Advice | None:
    """Advise on one grid's named winners on one dataset, or return None if metrics differ.

    Validation rows choose the contest and its seed. Test rows only compare it with the baselines.
    """
    tested = winners.dropna(subset="test_details")
    tested = tested.assign(
        score=get_validation_scores(tested), details=tested.test_details.map(json.loads)
    )
    if len({details["chosen_by"] for details in tested.details}) != 1:
        return None
    name = tested.groupby("row", sort=False).score.mean().idxmin()
    seed_rows = tested[tested.row == name].sort_values("score", kind="stable")
    text, is_recommended = _compare_with_baselines(str(name), seed_rows.details.tolist())
    best = seed_rows.iloc[0]
    columns = best.details.get("importance", [])
    cells = [
        [column["column"], f"{column['mean']:.3f} ± {column['std']:.3f}"]
        for column in columns[:_MAX_LISTED_COLUMNS]
    ]
    importance = [["column", "rise in log-loss"], *cells] if cells else None
    has_file = is_recommended and isinstance(best.model, str)
    return Advice(text, best.model if has_file else None, importance, len(columns))


def _compare_with_baselines(name: str, by_seed: list[dict[str, Any]]) -> tuple[str, bool]:
    """Return the advice on the contest `name`, and whether it is to use that contest's model."""
    measure = by_seed[0]["chosen_by"]
    metric = format_metric_name(measure)
    models = [details["winner"] for details in by_seed]
    linear_models = [next(iter(details["baselines"].values())) for details in by_seed]
    if all(measure in scores["at_chance"] for scores in (*models, *linear_models)):
        return (
            f"Use no model yet. Neither {name}, the best on validation, nor the linear model beats "
            f"guessing in test {metric} by more than the test rows' noise."
        ), False
    costs, linear_costs = (
        np.array([scores["costs"][measure] for scores in group])
        for group in (models, linear_models)
    )
    difference, half_width = compute_paired_interval(costs, linear_costs)
    mean, low, high = (format_difference(measure, difference + n * half_width) for n in (0, -1, 1))
    unit = " points" * measure.endswith("error")
    evidence = (
        f"{name} is the best on validation. Its test {metric} differs from the linear model's by "
        f"{mean}{unit} (95% interval {low} to {high})."
    )
    if difference + half_width < 0:
        return f"Use {name}. {evidence}", True
    if difference - half_width > 0:
        return f"Use the linear model. {evidence}", False
    return f"Use {name} or the simpler linear model, which is within noise of it. {evidence}", True
