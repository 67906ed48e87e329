"""Running a grid: the pipeline on the non-test rows, then the evaluation of each winner."""

import functools
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from adapted_dbn.data import Dataset, load_dataset
from adapted_dbn.data.io.options import NO_LABEL
from adapted_dbn.data.records import drop_labels
from adapted_dbn.data.training_table import make_table
from adapted_dbn.engine.devices import DeviceLayout, detect_device_layout
from adapted_dbn.engine.epoch_callbacks import OnEpoch
from adapted_dbn.results.tables import build_contest_rows, load_tables
from adapted_dbn.sweep.contests import choose_protocol
from adapted_dbn.sweep.distributed import get_host_group
from adapted_dbn.sweep.evaluation import Evaluator
from adapted_dbn.sweep.grid import Grid
from adapted_dbn.sweep.pipeline import fit_models
from adapted_dbn.sweep.plan import Plan, make_plan
from adapted_dbn.sweep.progress import OnProgress, ProgressTracker
from adapted_dbn.sweep.stores import ParquetStore


class GridRun(NamedTuple):
    dataset: Dataset
    store_path: Path
    plan: Plan


def run_grid(
    dataset: Dataset | str | os.PathLike[str],
    grid: Grid | None = None,
    store: str | os.PathLike[str] | None = None,
    *,
    on_progress: OnProgress | None = None,
    on_epoch: OnEpoch | None = None,
    layout: DeviceLayout | None = None,
) -> pd.DataFrame:
    """Search a grid and test its winners, as the `grid` command does.

    Parameters
    ----------
    dataset : Dataset, str or path
        The data, or a benchmark name or file path for `load_dataset`.
    grid : Grid, optional
        The search specification. The default is `Grid()`.
    store : str or path, optional
        The results directory. Stored work is skipped. If None, no results or models are saved, and
        the returned `model` column is None.
    on_progress : callable, optional
        Called with a `Progress` about once a second.
    on_epoch : callable, optional
        Called with a dict of metrics for each trial and epoch.
    layout : DeviceLayout, optional
        The devices and the number of concurrent trials. By default, all local devices.

    Returns
    -------
    pandas.DataFrame
        This grid's rows of `load_results`, one for each contest and trial.

    Raises
    ------
    InputError
        If the data or the grid is invalid, or the run exceeds the available memory or disk space.

    Examples
    --------
    >>> grid = Grid("tuned", methods="prop1", p=[0.5, 1], seeds=[0, 1])
    >>> trials = run_grid("rectangles", grid, store="results")  # doctest: +SKIP
    """
    if store is None:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            trials = run_grid(
                dataset, grid, directory, on_progress=on_progress, on_epoch=on_epoch, layout=layout
            )
        return trials.assign(model=None)
    grid = grid or Grid()
    hosts = get_host_group()
    loaded = hosts.run_synchronized(load_grid_dataset, dataset, grid)
    run = plan_grid(loaded, grid, Path(store).expanduser(), layout)
    selection_keys = execute_grid(run, on_progress, on_epoch)

    def load_rows() -> pd.DataFrame:
        return build_contest_rows(load_tables(run.store_path).filter_by_selections(selection_keys))

    if hosts.count == 1:
        return load_rows()
    return pd.DataFrame(hosts.run_on_coordinator(lambda: load_rows().to_dict("list")))


def load_grid_dataset(dataset: Dataset | str | os.PathLike[str], grid: Grid) -> Dataset:
    options: dict[str, Any] = {"label_column": NO_LABEL} if grid.needs_no_labels else {}
    return dataset if isinstance(dataset, Dataset) else load_dataset(dataset, **options)


def plan_grid(
    dataset: Dataset, grid: Grid, store_path: Path, layout: DeviceLayout | None = None
) -> GridRun:
    if grid.needs_no_labels or not dataset.classes:
        dataset = drop_labels(dataset)
    table = make_table(dataset, choose_protocol(grid, dataset).cross_validates)
    store = ParquetStore(store_path)
    plan = make_plan(table, grid, store, layout or detect_device_layout(), get_host_group())
    return GridRun(dataset, store_path, plan)


def execute_grid(
    run: GridRun,
    on_progress: OnProgress | None = None,
    on_epoch: OnEpoch | None = None,
    restores_models: bool = True,
) -> list[str]:
    """Return the keys of the grid's selections.

    With `restores_models`, a winner with a missing or corrupt model file is retrained.
    """
    evaluator = Evaluator(run.plan, run.dataset, run.store_path)
    needs_model = functools.partial(evaluator.needs_model, restores_models=restores_models)
    tracker = ProgressTracker(run.plan.shape, on_progress, on_epoch)
    return fit_models(run.plan, tracker, evaluator.evaluate_model, needs_model)
