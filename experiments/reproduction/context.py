"""The dataset and store that a part of the study runs on."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from adapted_dbn.cli.terminal import ProgressLine
from adapted_dbn.data import Dataset, development_split
from adapted_dbn.data.training_table import make_table
from adapted_dbn.engine.cache_keys import compute_digest
from adapted_dbn.platform.atomic import open_atomic_writer
from adapted_dbn.results.tables import build_winner_rows, load_tables
from adapted_dbn.settings import validate_hyperparameter
from adapted_dbn.sweep.contests import make_contests
from adapted_dbn.sweep.grid import Contest, Grid
from adapted_dbn.sweep.progress import ProgressTracker
from adapted_dbn.sweep.run import execute_grid, plan_grid
from adapted_dbn.sweep.selection import select_trials
from adapted_dbn.training.methods import Method

SEEDS = (0, 1, 2)
FIRST_WIDTH = 500


@dataclasses.dataclass(frozen=True)
class Context:
    dataset: Dataset
    store: Path
    data_dir: str | None
    exhaustive: bool = False

    def run_contests(
        self, grid: Grid, test: bool = True, need_models: bool = False
    ) -> pd.DataFrame:
        """Run `grid` and return its winners.

        A tested winner whose model file is missing is retrained only if `need_models` is set.
        """
        run = plan_grid(self.dataset, grid, self.store)
        with ProgressLine() as progress:
            if test:
                selections = execute_grid(run, progress, restores_models=need_models)
            else:
                selections, _ = select_trials(run.plan, ProgressTracker(run.plan.shape, progress))
                run.plan.store.cache.flush()
        return build_winner_rows(load_tables(self.store).filter_by_selections(selections))

    def list_contests(self, grid: Grid) -> list[Contest]:
        """Return the contests of a named grid on this benchmark."""
        return make_contests(grid, make_table(self.dataset, cross_validates=False))

    def compare_contests(
        self, name: str, contests: Iterable[Contest], seeds: int | Sequence[int] = SEEDS
    ) -> pd.DataFrame:
        return self.run_contests(Grid(name, contests=contests, seeds=seeds))

    def select_settings(
        self, name: str, contests: Iterable[Contest], strategy: str
    ) -> dict[str, Contest]:
        """Reduce each contest to its best setting on seed 0, without reading the test split."""
        contests = list(contests)
        winners = self.run_contests(Grid(name, contests=contests, search=strategy), test=False)
        winners_by_contest = winners.set_index("contest")
        selected = {}
        for contest in contests:
            best = {
                axis: validate_hyperparameter(axis, winners_by_contest.loc[contest.name, axis])
                for axis in contest.axes
            }
            selected[contest.name] = derive_contest(contest, **best)
        return selected

    def use_development_split(self) -> "Context":
        """Return a copy whose test split is replaced by the development split."""
        rows = development_split(self.dataset.name, self.data_dir)
        data = dataclasses.replace(self.dataset, test=rows, source="development")
        return dataclasses.replace(self, dataset=data)


def derive_contest(
    contest: Contest, name: str | None = None, method: str | Method | None = None, **axes: Any
) -> Contest:
    axes = contest.axes | axes
    return Contest(name or contest.name, method or contest.method, **axes)


def load_or_compute_table(
    store: Path, name: str, inputs: object, compute: Callable[[], pd.DataFrame]
) -> pd.DataFrame:
    """Return the rows of `checks/{name}.csv` for `inputs`, calling `compute` if there are none."""
    path = store / "checks" / f"{name}.csv"
    key = compute_digest(inputs)

    def read_stored_rows() -> pd.DataFrame:
        return pd.read_csv(path, dtype={"inputs": str})

    if not (path.exists() and (read_stored_rows().inputs == key).any()):
        new_rows = compute().assign(inputs=key)
        rows = pd.concat([read_stored_rows(), new_rows]) if path.exists() else new_rows
        with open_atomic_writer(path) as file:
            file.write(rows.to_csv(index=False, float_format="%.6g").encode())
    rows = read_stored_rows()
    return rows[rows.inputs == key].drop(columns="inputs")
