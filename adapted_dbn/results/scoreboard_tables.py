"""Tables for user-supplied data: test scores beside the baselines, and per-class metrics."""

import json
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adapted_dbn.results.text import TextRows, format_mean_and_std, format_metric_name

_MAX_CONFUSION_MATRICES = 6


class ModelScores(NamedTuple):
    """Test details of a contest's winners or of a baseline, with one entry per seed."""

    name: str
    details: list[dict[str, Any]]

    def list_scores(self, measure: str) -> list[float]:
        return [np.mean(d["costs"][measure]) for d in self.details if measure in d["costs"]]

    def compute_mean_score(self, measure: str) -> list[float]:
        """Return the mean over seeds in a list, which is empty if `measure` was not recorded."""
        return [float(np.mean(scores))] if (scores := self.list_scores(measure)) else []

    def count_seeds_at_chance(self, measure: str) -> int:
        """Count the seeds on which `measure` does not beat the prior baseline."""
        return sum(measure in details["at_chance"] for details in self.details)


class Scoreboard(NamedTuple):
    """Test scores of one grid on one dataset."""

    classes: list[str]
    class_counts: list[int]
    chosen_by: list[str]
    winners: list[ModelScores]
    baselines: list[ModelScores]

    @property
    def measures(self) -> list[str]:
        return list(
            dict.fromkeys(m for model in self.winners for d in model.details for m in d["costs"])
        )

    @property
    def models(self) -> list[ModelScores]:
        return self.winners + self.baselines

    @property
    def curve_class(self) -> str | None:
        """The minority class, which the curves describe; None unless there are two classes."""
        return self.classes[np.argmin(self.class_counts)] if len(self.classes) == 2 else None


def build_scoreboard(winners: pd.DataFrame) -> Scoreboard | None:
    """Build a `Scoreboard` from one grid's named winners on one dataset.

    Return None if `test_details` is missing, as for benchmarks and older stores.
    """
    tested = winners.dropna(subset="test_error")
    if tested.empty or tested.test_details.isna().any():
        return None
    tested = tested.assign(details=tested.test_details.map(json.loads))
    contests = [
        ModelScores(name, [d["winner"] for d in seed_rows.details])
        for name, seed_rows in tested.groupby("row", sort=False)
    ]
    # Prefer the baselines of refitted winners, which were trained on more rows.
    all_details = tested.sort_values("refit", kind="stable").details.tolist()
    baselines = {name: [scores] for d in all_details for name, scores in d["baselines"].items()}
    # With --labels, each seed samples different labels and so has separate baselines.
    for _, seed_rows in tested[tested.labels > 0].groupby("labels"):
        seed_baselines = [d["baselines"] for d in seed_rows.drop_duplicates("seed").details]
        baselines |= {
            name: [by_name[name] for by_name in seed_baselines if name in by_name]
            for name in seed_baselines[0]
        }
    return Scoreboard(
        all_details[0]["classes"],
        all_details[0]["class_rows"],
        list(dict.fromkeys(d["chosen_by"] for d in all_details)),
        contests,
        [ModelScores(name, baselines[name]) for name in sorted(baselines, reverse=True)],
    )


def tabulate_scores(scoreboard: Scoreboard) -> TextRows:
    def format_cell(model: ModelScores, measure: str) -> str:
        return format_mean_and_std(
            measure, model.list_scores(measure), model.count_seeds_at_chance(measure)
        )

    titles = (format_metric_name(m) + ", %" * m.endswith("error") for m in scoreboard.measures)
    rows = (
        [model.name, *(format_cell(model, m) for m in scoreboard.measures), _format_auc(model)]
        for model in scoreboard.models
    )
    return [["method", *titles, "ROC area"], *rows]


def _format_auc(model: ModelScores) -> str:
    return format_mean_and_std(
        "area", [details["auc"] for details in model.details if "auc" in details]
    )


def tabulate_recall(scoreboard: Scoreboard) -> TextRows:
    """Tabulate each model's recall per class, averaged over seeds."""
    true_positives = np.array(
        [np.mean([d["found"] for d in model.details], 0) for model in scoreboard.models]
    ).T
    rows = (
        [label, f"{count:,}", *(_format_recall(n, count) for n in by_model)]
        for label, count, by_model in zip(
            scoreboard.classes, scoreboard.class_counts, true_positives, strict=True
        )
    )
    return [["class", "test rows", *(model.name for model in scoreboard.models)], *rows]


def _format_recall(true_positives: float, count: int) -> str:
    return f"{true_positives / count:.1%}" if count else "-"


def tabulate_confusion_matrix(classes: list[str], details: dict[str, Any]) -> TextRows | None:
    """Tabulate true classes (rows) by predictions (columns), or return None if not stored."""
    if "confusion" not in details:
        return None
    rows = (
        [label, *(f"{n:,}" for n in counts), _format_recall(counts[index], sum(counts))]
        for index, (label, counts) in enumerate(zip(classes, details["confusion"], strict=True))
    )
    return [["true \\ predicted", *classes, "recall"], *rows]


def tabulate_confusion_matrices(scoreboard: Scoreboard) -> dict[str, TextRows]:
    """Tabulate the confusion matrices of each contest's first seed and of the linear baseline."""
    models = scoreboard.winners[:_MAX_CONFUSION_MATRICES] + scoreboard.baselines[:-1]
    tables = {
        model.name: tabulate_confusion_matrix(scoreboard.classes, model.details[0])
        for model in models
    }
    return {name: cells for name, cells in tables.items() if cells}
