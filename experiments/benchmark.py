"""This project's speed beside its peers.

Command:  python experiments/benchmark.py --suites=pretraining --rounds=3
Hardware: an idle machine. The suite `gpu` needs one NVIDIA GPU. The extra `peers` adds PyTorch,
          learnergy and rbms to scikit-learn.
Duration: a few minutes for each suite.
Expected: the tables of docs/speed.md. With bfloat16, a grid pretrains about 3 times as fast as
          the fastest float32 peer.
"""

import importlib.metadata

import joblib
from absl import app, flags, logging

from adapted_dbn.cli.main import run_program_and_exit
from adapted_dbn.cli.terminal import format_table
from adapted_dbn.engine.devices import detect_device_layout, measure_matmul_rate
from adapted_dbn.errors import InputError
from adapted_dbn.platform.precision import resolve_precision
from speed import (
    commands,
    defaults,
    gpu,
    library,
    peers,
    public_api,
    scaling,
    search,
    sequences,
    training,
)

SUITES = {
    "pretraining": training.benchmark_pretraining,
    "finetuning": training.benchmark_finetuning,
    "search": search.benchmark_search,
    "estimators": public_api.benchmark_estimators,
    "defaults": defaults.benchmark_defaults,
    "sampling": public_api.benchmark_sampling,
    "sequences": sequences.benchmark_sequences,
    "library": library.benchmark_library,
    "scaling": scaling.benchmark_scaling,
    "commands": commands.benchmark_commands,
    "gpu": gpu.benchmark_gpu,
}

SELECTED_SUITES = flags.DEFINE_list("suites", "pretraining", f"Any of {', '.join(SUITES)}.")
ROUNDS = flags.DEFINE_integer("rounds", 5, "Interleaved runs of each program.", lower_bound=1)


def run_benchmark() -> None:
    if unknown := [suite for suite in SELECTED_SUITES.value if suite not in SUITES]:
        raise InputError(f"--suites must be among {', '.join(SUITES)}; got {unknown[0]!r}")
    print(describe_machine())
    for suite in SELECTED_SUITES.value:
        print(f"\n{suite.capitalize()}")
        for rows in SUITES[suite](ROUNDS.value):
            print(f"\n{format_table(rows, numeric=len(rows[0]) - 1)}")


def describe_machine() -> str:
    precision = resolve_precision("auto")
    devices = detect_device_layout().devices
    names = ["jax", "scikit-learn", *filter(peers.is_installed, ("torch", "learnergy", "rbms"))]
    return (
        f"{len(devices)} × {devices[0].device_kind}, {joblib.cpu_count()} cores, {precision}: "
        f"{measure_matmul_rate(precision) / 1e9:,.0f} GFLOP/s on one large product. "
        "Peers run on the CPU, except in the suite gpu.\n"
        + ", ".join(f"{name} {importlib.metadata.version(name)}" for name in names)
    )


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)  # Suppress JAX's messages about absent backends.
    app.run(lambda _: run_program_and_exit(run_benchmark))
