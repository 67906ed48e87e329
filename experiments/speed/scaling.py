"""Scaling of time with data size, and peak memory against the memory check's estimate."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from adapted_dbn import RBM, DBNClassifier
from adapted_dbn.data import sequence_weights
from adapted_dbn.platform.memory import format_bytes
from speed.timing import TextTable, format_ratio, make_synthetic_data, measure_seconds

_FIT_SCRIPT = """
import json, resource, sys, numpy as np, psutil, scipy.sparse
from adapted_dbn import DBNClassifier
from adapted_dbn.engine import costs, inputs
rows, columns, hidden, density = map(json.loads, sys.argv[1:])
random = np.random.default_rng(0)
estimates = {}
if density < 1:
    x = scipy.sparse.random_array((rows, columns), density=density, format="csr", rng=random)
else:
    x = random.random((rows, columns), np.float32)
y = np.arange(rows) % 2
model = DBNClassifier("prop1", hidden, 1, 1, 100, 0, bins=0, validation_fraction=0)
model.fit(random.random((200, 300)), y[:200])  # So that JAX's own memory is not counted.
for module in (costs, inputs):
    module.require_memory = lambda name, byte_count, *_: estimates.update({name: byte_count})
before = psutil.Process().memory_info().rss
model.fit(x, y).predict(x)
print(sum(estimates.values()), 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
_MEMORY_CASES = [(500, 100_000, 128, 0.001), (5000, 50_000, 128, 0.001), (50_000, 784, 1000, 1)]


def _make_classifier_job(rows: int, columns: int) -> Callable[[], Any]:
    model = DBNClassifier("prop1", 128, 2, 2, 100, 0, bins=0, validation_fraction=0)
    return lambda: model.fit(*(data := make_synthetic_data(rows, columns, 10))).predict(data[0])


def _make_categorical_frame(rows: int, columns: int, states: int) -> pd.DataFrame:
    codes = np.random.default_rng(0).integers(states, size=(rows, columns))
    return pd.DataFrame(codes).add_prefix("column ").astype("category")


def _make_rbm_job(frame: pd.DataFrame, is_weighted: bool = False) -> Callable[[], Any]:
    def fit_rbm() -> RBM:
        weight = sequence_weights(frame, 0.8) if is_weighted else None
        return RBM(64, 2, 100, random_state=0).fit(frame, sample_weight=weight)

    return fit_rbm


_JOBS: dict[str, Callable[[int], Callable[[], Any]]] = {
    "classifier, 20,000 rows of 100 columns": lambda n: _make_classifier_job(20_000 * n, 100),
    "classifier, 500 columns of 2,000 rows": lambda n: _make_classifier_job(2000, 500 * n),
    "RBM, 20 categories in each of 10 columns": lambda n: _make_rbm_job(
        _make_categorical_frame(5000, 10, 20 * n)
    ),
    "RBM, 3,000 weighted sequences": lambda n: _make_rbm_job(
        _make_categorical_frame(3000 * n, 31, 21), is_weighted=True
    ),
}


def benchmark_scaling(rounds: int) -> Iterator[TextTable]:
    times = [["seconds, after compilation", "as named", "ten times as many", "relative"]]
    for title, make_job in _JOBS.items():
        small, large = (
            min(measure_seconds(call) for _ in range(2)) for call in (make_job(1), make_job(10))
        )
        times.append([title, f"{small:.2f}", f"{large:.2f}", format_ratio(large, small)])
    yield times
    memory = [["fit and predict", "estimate", "peak", "relative"]]
    for case in _MEMORY_CASES:
        output = subprocess.check_output([sys.executable, "-c", _FIT_SCRIPT, *map(str, case)])
        estimate, peak = map(float, output.split())
        title = f"{case[0]:,} × {case[1]:,}{', sparse' * (case[3] < 1)}, H = {case[2]:,}"
        memory.append(
            [title, format_bytes(estimate), format_bytes(peak), format_ratio(peak, estimate)]
        )
    yield memory
