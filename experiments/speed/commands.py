"""Wall-clock time and peak memory of commands in new processes, on small and large inputs."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from adapted_dbn.platform.memory import format_bytes
from speed.timing import TextTable, make_synthetic_data

_COMMAND = (sys.executable, "-m", "adapted_dbn")
_SMALL_GRID = (
    "--grid=quick",
    "--methods=prop1",
    "--hidden=256",
    "--batch_size=100",
    "--pretrain_lr=0.1",
)
_EPOCHS = ("--pretrain_epochs=20", "--finetune_epochs=20")


def _measure_command(directory: Path, *command: str) -> list[str]:
    environment = os.environ | {"ADAPTED_DBN_CACHE": str(directory / "cache")}
    start_time = time.perf_counter()
    peak = 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(
            command, cwd=directory, env=environment, stdout=subprocess.DEVNULL, stderr=log
        )
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(
                f"{' '.join(command)} exited with {process.returncode}: {log.read()}"
            )
    return [f"{time.perf_counter() - start_time:.1f}", format_bytes(peak)]


def benchmark_commands(rounds: int) -> Iterator[TextTable]:
    """Time each command once, ignoring `rounds`, as some are too slow to repeat."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for rows in (10_000, 100_000):
            x, y = make_synthetic_data(rows, 100, 10)
            np.savetxt(directory / f"{rows}.csv", np.column_stack([x, y]), "%d", ",")

        def build_grid_command(rows: int, trials: int) -> tuple[str, ...]:
            rates = ",".join(f"{rate:.4f}" for rate in np.linspace(0.05, 0.5, trials))
            path_flags = (f"--dataset={rows}.csv", f"--store={rows}-{trials}")
            return (
                *_COMMAND,
                "grid",
                *path_flags,
                *_SMALL_GRID,
                *_EPOCHS,
                f"--finetune_lr={rates}",
            )

        python = "import adapted_dbn as a; a.run_grid('rectangles', store='python')"
        runs = {
            "grid --help": (*_COMMAND, "grid", "--help"),
            "grid --dry_run --grid=paper": (*_COMMAND, "grid", "--dry_run", "--grid=paper"),
            "grid": (*_COMMAND, "grid"),
            "grid again": (*_COMMAND, "grid"),
            "grid in a new store": (*_COMMAND, "grid", "--store=second"),
            "the same by run_grid": (sys.executable, "-c", python),
            "report": (*_COMMAND, "report"),
            "grid, 10,000 rows, 10 trials": build_grid_command(10_000, 10),
            "grid, 100,000 rows, 10 trials": build_grid_command(100_000, 10),
            "grid, 10,000 rows, 100 trials": build_grid_command(10_000, 100),
        }
        table = [["command", "seconds", "peak memory"]]
        table += [
            [title, *_measure_command(directory, *command)] for title, command in runs.items()
        ]
        model = next((directory / "10000-10" / "models").iterdir())
        for rows in (10_000, 100_000):
            data = (f"--data={rows}.csv", "--label_column=101")
            predict = (*_COMMAND, "predict", f"--model={model}", *data)
            table.append([f"predict, {rows:,} rows", *_measure_command(directory, *predict)])
    yield table
