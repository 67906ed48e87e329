"""Time to load a table, and to fit it with default arguments."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from adapted_dbn import RBM, load_dataset
from speed.timing import (
    BenchmarkCase,
    TextTable,
    format_ratio,
    make_synthetic_data,
    time_interleaved,
)

_FIT_SCRIPT = """
import sys, timeit
from sklearn.datasets import make_classification
from adapted_dbn import DBNClassifier
rows, columns = map(int, sys.argv[1:])
x, y = make_classification(rows, columns, n_informative=columns // 2, random_state=0)
for count in (rows - 3, rows - 3, rows):
    print(timeit.timeit(lambda: DBNClassifier(random_state=0).fit(x[:count], y[:count]), number=1))
"""


def benchmark_defaults(rounds: int) -> Iterator[TextTable]:
    yield from (_benchmark_fit(rounds), _benchmark_loading(rounds), _benchmark_callback(rounds))


def _benchmark_fit(rounds: int) -> TextTable:
    """Time `fit` in a new process per round, so that the first call includes compilation."""
    table = [["DBNClassifier().fit, seconds", "first", "again", "on three more rows"]]
    for rows, columns in [(200, 20), (10_000, 50)]:
        command = [sys.executable, "-c", _FIT_SCRIPT, str(rows), str(columns)]
        runs = [map(float, subprocess.check_output(command).split()) for _ in range(rounds)]
        medians = (f"{statistics.median(times):.1f}" for times in zip(*runs, strict=True))
        table.append([f"{rows:,} × {columns}", *medians])
    return table


def _benchmark_loading(rounds: int) -> TextTable:
    rng = np.random.default_rng(0)
    count = 1_000_000
    mixed = pd.DataFrame(rng.normal(size=(count, 5)).round(4)).add_prefix("number_")
    mixed = mixed.mask(rng.random(mixed.shape) < 0.02)
    for name in ("colour", "shape", "label"):
        mixed[name] = rng.choice(["red", "green", "blue"], count)
    x, y = make_synthetic_data(10_000, 784, 10)
    pixels = pd.DataFrame(x.astype(int)).add_prefix("pixel_").assign(label=y)
    table = [["CSV, ms", "load_dataset", "pandas.read_csv", "relative"]]
    for title, rows in {"10,000 × 784 numbers": pixels, "1,000,000 × 7, mixed": mixed}.items():
        with tempfile.TemporaryDirectory() as directory:
            rows.to_csv(path := Path(directory) / "rows.csv", index=False)
            readers = load_dataset, pd.read_csv
            calls = (lambda n, r=read, p=path: [r(p) for _ in range(n)] for read in readers)
            our_timing, peer_timing = time_interleaved(
                dict(enumerate(map(BenchmarkCase, calls))), rounds
            ).values()
        table.append(
            [
                title,
                str(our_timing),
                str(peer_timing),
                format_ratio(our_timing.median, peer_timing.median),
            ]
        )
    return table


def _benchmark_callback(rounds: int) -> TextTable:
    table = [["an epoch of RBM.fit, ms", "plain", "with on_epoch", "relative"]]
    for rows, columns in [(200, 20), (2000, 784)]:
        x = make_synthetic_data(rows, columns, 10)[0]
        calls = (
            lambda n, f=callback, x=x: RBM(epochs=n, on_epoch=f, negative_phase="cd").fit(x)
            for callback in (None, len)
        )
        cases = {n: BenchmarkCase(call, duration_scale=4) for n, call in enumerate(calls)}
        without_callback, with_callback = time_interleaved(cases, 3 * rounds).values()
        table.append(
            [
                f"{rows:,} × {columns}",
                str(without_callback),
                str(with_callback),
                format_ratio(with_callback.median, without_callback.median),
            ]
        )
    return table
