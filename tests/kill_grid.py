"""Send SIGKILL to a grid at random times, and check that no result is lost or changed.

python -m tests.kill_grid [KILLS for each search, by default 50]
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from adapted_dbn import load_results
from tests import toys

# The real command, but with checkpoints and flushes so frequent that kills interrupt them.
SCRIPT = """
from adapted_dbn.cli.main import main
from adapted_dbn.engine import loop
from adapted_dbn.results import store
loop.SECONDS_PER_CHECKPOINT = store.SECONDS_PER_FLUSH = 0.01
main("grid")
"""
AXIS_FLAGS = ["--pretrain_lr=0.1,0.5,1", "--finetune_lr=0.01,0.1,0.5,1", "--dropout=0.2"]
AXIS_FLAGS += ["--pretrain_epochs=540", "--finetune_epochs=540"]


def start_grid(directory, store, *flags):
    """Start `grid`, and return its process once it has loaded its libraries and data."""
    command = [sys.executable, "-c", SCRIPT, "--dataset=rows.csv", f"--store={store}"]
    # Compiled programs are cached, or nearly every kill would interrupt compilation.
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(directory / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(
        [*command, *toys.FLAGS, *AXIS_FLAGS, *flags], cwd=directory, env=environment, **pipes
    )
    process.stdout.readline()
    return process


def complete_grid(directory, store, search_flag):
    """Run `grid` to completion. Return its results without times and paths, and its duration."""
    process = start_grid(directory, store, search_flag)
    start_time = time.monotonic()
    process.communicate()
    assert process.returncode == 0
    seconds = time.monotonic() - start_time
    rows = load_results(directory / store, curves=True)
    rows["model"] = rows.model.map(lambda path: Path(path).name, na_action="ignore")
    rows = rows.drop(columns=["created", "pretrain_seconds", "finetune_seconds"])
    return rows.sort_values("trial").reset_index(drop=True), seconds


def run_with_kills(directory, search, kill_count):
    """Kill and resume grids `kill_count` times in total, and return the number of studies run."""
    toys.write_csv(directory / "rows.csv")
    search_flag = f"--search={search}"
    rng = random.Random(0)
    study_count = 0
    expected, _ = complete_grid(directory, "uninterrupted", search_flag)
    # Timed with a warm compilation cache, or most kills would come after the training.
    _, seconds = complete_grid(directory, "warm", search_flag)
    while kill_count:
        store = directory / f"killed-{study_count}"
        trial_ids = set()
        study_count += 1
        while kill_count and len(trial_ids) < len(expected):
            with start_grid(directory, store, search_flag) as process:
                time.sleep(rng.uniform(0, 0.6 * seconds))
                kill_count -= process.poll() is None
                process.kill()
            if (store / "trials").exists():
                previous_ids = trial_ids
                trial_ids = set(load_results(store).trial)
                assert previous_ids <= trial_ids, (
                    f"stored trials were lost: {previous_ids - trial_ids}"
                )
        pd.testing.assert_frame_equal(
            complete_grid(directory, store, search_flag)[0], expected, check_exact=True
        )
    return study_count


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 50
    for name in ("exhaustive", "halving"):
        with tempfile.TemporaryDirectory() as temporary_directory:
            total = run_with_kills(Path(temporary_directory), name, count)
        print(f"{name}: {count} kills over {total} studies, all equal to an uninterrupted run")
