"""What the three studies share: search on seed 0's validation rows, then test three seeds once."""

import itertools
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from absl import app, flags, logging
from sklearn.model_selection import ParameterGrid

from adapted_dbn import (
    Contest,
    Grid,
    Method,
    compare_methods,
    load_dataset,
    load_winners,
    run_grid,
    run_trials,
)
from adapted_dbn.data import Dataset

SEEDS = (0, 1, 2)
BASELINES = {"DBN-1": "dbn1", "Prop1": "prop1"}
# The paper's epochs and narrowest layer. The rates include Table 1's for DBN-1 and for Prop1.
PAPER_AXES: dict[str, list[Any]] = {
    "hidden": [500],
    "pretrain_epochs": [200],
    "finetune_epochs": [200],
    "pretrain_lr": [0.1, 1.0],
    "finetune_lr": [0.1, 1.0],
    "metric": ["log_loss"],  # Error rates on 200 validation rows often tie.
    "precision": ["float32"],  # The default depends on the hardware, and so would the store's keys.
}

Configuration = dict[str, Any]


class Study(NamedTuple):
    name: str
    """The name of its grid in the store."""
    tune_contests: Callable[[Dataset, Path], list[Contest]]
    """Searches on the validation rows, and returns contests of one configuration each."""
    datasets: Sequence[str] = ("rectangles",)
    table1_store: Path | None = None
    """If set, the baselines are those of this store's Table 1, and not the study's own."""


def select_configuration(
    dataset: Dataset,
    store: Path,
    name: str,
    method: str | Method,
    configurations: Sequence[Configuration],
) -> Configuration:
    """Return the configuration with the lowest validation score. No test row is read."""
    scores = run_trials(dataset, method, configurations, store, contest=f"{name}, search")
    return configurations[int(np.nanargmin(scores))]


def tune_contest(
    dataset: Dataset, store: Path, name: str, method: str | Method, **axes: list[Any]
) -> Contest:
    """Search the product of `PAPER_AXES` and `axes`, and return a contest of its best point."""
    configurations = list(ParameterGrid(PAPER_AXES | axes))
    best = select_configuration(dataset, store, name, method, configurations)
    return Contest(name, method, **best)


def tune_baselines(dataset: Dataset, store: Path) -> list[Contest]:
    return [tune_contest(dataset, store, name, method) for name, method in BASELINES.items()]


def run_study(study: Study, dataset: Dataset, store: Path) -> None:
    contests = study.tune_contests(dataset, store)
    run_grid(dataset, Grid(study.name, contests=contests, seeds=SEEDS), store)


def compare_with_baselines(study: Study, store: Path) -> pd.DataFrame:
    """Return the paired differences of the study's contests from `BASELINES`."""
    stores = filter(None, (store, study.table1_store))
    with tempfile.TemporaryDirectory() as merged:  # Stores merge by copying.
        for source, table in itertools.product(stores, ("trials", "selections", "evaluations")):
            shutil.copytree(source / table, Path(merged, table), dirs_exist_ok=True)
        rows = pd.concat(compare_methods(merged, baseline) for baseline in BASELINES)
    baseline_grid = "Table 1" if study.table1_store else study.name
    return rows[(rows.grid == study.name) & (rows.baseline_grid == baseline_grid)]


def print_results(study: Study, store: Path) -> None:
    winners = load_winners(store)
    contests = winners[winners.grid == study.name].groupby(["dataset", "contest"], sort=False)
    errors = 100 * contests.test_error.agg(["mean", "std"])
    print("Test error in %", errors.round(2).to_string(), sep="\n")
    differences = compare_with_baselines(study, store)
    differences = differences.set_index(["dataset", "baseline", "method", "verdict"])
    intervals = 100 * differences[["difference", "ci_low", "ci_high"]]
    print("\nPaired differences, with 95% intervals", intervals.round(2).to_string(), sep="\n")


def run_script(study: Study) -> None:
    """Parse the command line, run `study` on each dataset, and print its results."""
    datasets = flags.DEFINE_list("datasets", list(study.datasets), "The benchmarks to run on.")
    data_dir = flags.DEFINE_string("data_dir", None, "The directory of the benchmarks' files.")
    store = flags.DEFINE_string("store", "results", "The results store. A rerun resumes from it.")
    train = flags.DEFINE_bool("train", True, "With --notrain, only print the stored results.")

    def main(_: list[str]) -> None:
        store_path = Path(store.value).expanduser()
        if train.value:
            for name in datasets.value:
                source = "original" if name == "rectangles" else "generated"
                run_study(study, load_dataset(name, source, data_dir.value), store_path)
        print_results(study, store_path)

    logging.set_verbosity(logging.WARNING)  # Suppress JAX's messages about absent backends.
    app.run(main)
