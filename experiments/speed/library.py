"""Time each public call on small and large inputs, to find bottlenecks. No peer is compared."""

import functools
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from adapted_dbn.data import from_arrays, load_dataset
from adapted_dbn.data.kinds import DataKind
from adapted_dbn.estimators.classifier import DBNClassifier
from adapted_dbn.estimators.loading import load_model
from adapted_dbn.estimators.rbm import RBM
from adapted_dbn.results.store import append_rows, read_table
from adapted_dbn.results.tables import load_results, load_winners
from adapted_dbn.sweep.grid import Grid
from adapted_dbn.sweep.run import run_grid
from speed.timing import TextTable, make_synthetic_data, measure_seconds

Calls = dict[str, Callable[[], Any]]


def _measure_cold_and_warm_seconds(call: Callable[[], Any]) -> list[str]:
    return [f"{measure_seconds(call):.3f}" for _ in range(2)]


def _tabulate_timings(title: str, sizes: dict[str, Calls]) -> TextTable:
    header = [title, *(cell for size in sizes for cell in (size, "again"))]
    names = next(iter(sizes.values()))
    rows = (
        [
            name,
            *(
                cell
                for calls in sizes.values()
                for cell in _measure_cold_and_warm_seconds(calls[name])
            ),
        ]
        for name in names
    )
    return [header, *rows]


def _make_model_calls(directory: Path, rows: int, features: int) -> Calls:
    x, y = make_synthetic_data(rows, features, 10)
    hidden = 1000 if features > 255 else 256
    classifier = DBNClassifier(hidden=hidden, bins=0, validation_fraction=0).fit(x, y)
    data_kind: DataKind = "images" if features > 255 else "table"
    rbm = RBM(epochs=max(2, min(400_000 // rows, 1000)), random_state=0, data_kind=data_kind)
    model = directory / f"{rows}.npz"
    return {
        "predict_proba": lambda: classifier.predict_proba(x),
        "transform": lambda: classifier.transform(x),
        "save": lambda: classifier.save(model),
        "load_model": lambda: load_model(model),
        "RBM.fit": lambda: rbm.fit(x),
        "partial_fit": lambda: rbm.partial_fit(x),
        "free_energy": lambda: rbm.free_energy(x),
        "reconstruction_error": lambda: rbm.reconstruction_error(x),
        "score_samples": lambda: rbm.score_samples(x),
        "sample, 100 rows": lambda: rbm.sample(100),
        "impute, 100 rows": lambda: rbm.impute(np.where(np.eye(100, features), np.nan, x[:100])),
    }


def _make_store_calls(store: Path, trial_count: int, per_file: int = 100) -> Calls:
    """Return calls on a store of `trial_count` trials, copied from one real contest."""
    grid = Grid("quick", methods="prop1", hidden=8, pretrain_lr=0.1, finetune_lr=0.1)
    run = functools.partial(run_grid, from_arrays(*make_synthetic_data(100, 10, 2)), grid, store)
    run()
    (trial,), (selection,) = (
        read_table(store, table).dropna(axis=1).to_dict("records")
        for table in ("trials", "selections")
    )
    for first in range(0, trial_count, per_file):
        keys = [str(number) for number in range(first, first + per_file)]
        append_rows(store, "trials", (trial | {"trial": key} for key in keys))
        overrides = {"selection": keys[0], "candidates": keys, "winners": keys[:1]}
        append_rows(store, "selections", [selection | overrides])
    return {
        "load_results": lambda: load_results(store),
        "load_winners": lambda: load_winners(store),
        "run_grid, with nothing to train": run,
    }


def _make_dataset_calls() -> Calls:
    """Return `load_dataset` calls. Those that need downloads require `ADAPTED_DBN_DATA`."""
    datasets = [("rectangles", "generated")]
    if "ADAPTED_DBN_DATA" in os.environ:
        datasets += [("rectangles", "original")]
        datasets += [(name, "generated") for name in ("mnist_basic", "mnist_neg", "mnist_rot")]
    return {", ".join(names): functools.partial(load_dataset, *names) for names in datasets}


def benchmark_library(rounds: int) -> Iterator[TextTable]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        shapes = {f"{n:,} × {d}": (n, d) for n, d in [(200, 20), (1_000_000, 10), (10_000, 784)]}
        yield _tabulate_timings(
            "seconds", {t: _make_model_calls(directory, *shape) for t, shape in shapes.items()}
        )
        stores = {
            f"{n:,} trials": _make_store_calls(directory / f"store-{n}", n) for n in (100, 100_000)
        }
        stores["2,000 files a table"] = _make_store_calls(directory / "files", 2000, 1)
        yield _tabulate_timings("seconds", stores)
        with mock.patch.dict(os.environ, ADAPTED_DBN_CACHE=str(directory / "cache")):
            yield _tabulate_timings("load_dataset, seconds", {"empty cache": _make_dataset_calls()})
