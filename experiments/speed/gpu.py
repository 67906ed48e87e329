"""Training speed against PyTorch on the same NVIDIA GPU."""

import functools
import itertools
from collections.abc import Iterator

import jax

from adapted_dbn.errors import InputError
from speed import compiled_loops, torch_loops
from speed.peers import is_installed
from speed.timing import BenchmarkCase, TextTable, Workload, format_ratio, time_interleaved
from speed.training import make_engine_case

_EPOCHS = 200  # As in the paper; the set-up time is amortized over these epochs.
_MODEL_COUNTS = (1, 25, 100)
_WORKLOADS = [
    ("dbn1", Workload((500,), rows=5000)),
    ("mlp", Workload((500,), rows=5000)),
    ("mlp", Workload((500, 500, 2000), rows=2000)),
]


def _make_cases(method: str, workload: Workload, model_count: int) -> dict[str, BenchmarkCase]:
    is_finetuning = method == "mlp"
    loop = torch_loops.finetune_network if is_finetuning else torch_loops.pretrain_rbm
    eager = functools.partial(loop, workload, models=model_count, device="cuda")
    return {
        "ours": make_engine_case(workload, method, models=model_count)._replace(
            min_repeats=_EPOCHS, duration_scale=1
        ),
        "eager TF32": BenchmarkCase(functools.partial(eager, dtype="float32"), model_count),
        "eager bfloat16": BenchmarkCase(functools.partial(eager, dtype="bfloat16"), model_count),
        "compiled and graphed": BenchmarkCase(
            compiled_loops.make_graph_runner(workload, model_count, is_finetuning), model_count
        ),
    }


def benchmark_gpu(rounds: int) -> Iterator[TextTable]:
    if jax.default_backend() != "gpu" or jax.local_device_count() > 1 or not is_installed("torch"):
        raise InputError(
            "--suites=gpu requires PyTorch and exactly one GPU visible to JAX; "
            f"got {jax.local_device_count()} {jax.default_backend()} device(s), "
            f"and torch is {'installed' if is_installed('torch') else 'not installed'}"
        )
    import torch

    torch.set_float32_matmul_precision("high")
    table: TextTable = []
    for (method, workload), model_count in itertools.product(_WORKLOADS, _MODEL_COUNTS):
        times = time_interleaved(_make_cases(method, workload, model_count), rounds)
        our_timing, *peer_timings = times.values()
        table = table or [["ms an epoch and model", "models", *times, "lead", "compiling"]]
        phase = "fine-tune" if method == "mlp" else "pretrain"
        title = f"{phase} {workload.title}, {workload.rows:,} rows"
        speedup = format_ratio(min(peer_timings).median, our_timing.median)
        table.append(
            [
                title,
                str(model_count),
                *map(str, times.values()),
                speedup,
                f"{our_timing.warm_up:.1f} s",
            ]
        )
    yield table
