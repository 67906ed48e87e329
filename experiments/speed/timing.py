"""Workloads, and interleaved timing that is robust to drift in the machine's speed."""

import functools
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

TextTable = list[list[str]]
"""A header, then rows."""

_SECONDS_PER_RUN = 0.35


class Workload(NamedTuple):
    widths: tuple[int, ...] = (500,)
    batch_size: int = 100
    features: int = 784
    rows: int = 2000
    classes: int = 10

    @property
    def title(self) -> str:
        return f"{'-'.join(map(str, (self.features, *self.widths)))}, batch {self.batch_size}"


@functools.cache
def make_synthetic_data(rows: int, features: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return noisy copies of a few patterns with MNIST's sparsity, and their labels."""
    rng = np.random.default_rng(0)
    patterns = rng.random((5 * classes, features), np.float32) ** 6
    pattern_indices = np.arange(rows) % len(patterns)
    x = rng.random((rows, features), np.float32) < patterns[pattern_indices]
    return x.astype(np.float32), (pattern_indices % classes).astype(np.int32)


def get_workload_data(workload: Workload) -> tuple[np.ndarray, np.ndarray]:
    return make_synthetic_data(workload.rows, workload.features, workload.classes)


class BenchmarkCase(NamedTuple):
    run: Callable[[int], Any]  # Runs that many repeats (such as epochs) for each model.
    models: int = 1
    duration_scale: float = 1.0  # Multiplies `_SECONDS_PER_RUN`, to amortize a costly set-up.
    min_repeats: int = 1  # Per timed run.


class Timing(NamedTuple):
    """Seconds for one repeat of one model."""

    median: float
    relative_half_range: float  # Half the range over rounds, divided by the median.
    warm_up: float  # First run minus second run: mostly compilation.

    def __str__(self) -> str:
        return f"{float(f'{1000 * self.median:.3g}'):g} ±{self.relative_half_range:.0%}"


def measure_seconds(function: Callable[..., Any], *args: Any) -> float:
    start_time = time.perf_counter()
    function(*args)
    return time.perf_counter() - start_time


def time_interleaved(cases: Mapping[Any, BenchmarkCase], rounds: int) -> dict[Any, Timing]:
    """Time each of `cases` once per round. Timings include set-up and exclude compilation."""
    repeats = {}
    warm_up = {}
    for name, case in cases.items():
        first = measure_seconds(case.run, 1)
        second = measure_seconds(case.run, 1)
        target_seconds = _SECONDS_PER_RUN * case.duration_scale
        warm_up[name] = max(first - second, 0)
        repeats[name] = max(case.min_repeats, round(target_seconds / second))
    samples: dict[Any, list[float]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, case in cases.items():
            # Idle BLAS and OpenMP threads spin briefly, which would slow the next case.
            time.sleep(0.1)
            elapsed = measure_seconds(case.run, repeats[name])
            samples[name].append(elapsed / repeats[name] / case.models)
            target_repeats = round(repeats[name] * _SECONDS_PER_RUN * case.duration_scale / elapsed)
            repeats[name] = max(case.min_repeats, target_repeats)
    medians = {name: statistics.median(times) for name, times in samples.items()}
    return {
        name: Timing(medians[name], np.ptp(times) / 2 / medians[name], warm_up[name])
        for name, times in samples.items()
    }


def format_ratio(numerator: float, denominator: float) -> str:
    return f"{numerator / denominator:.2f}×"
