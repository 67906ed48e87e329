"""Pretraining and fine-tuning, for one model and over a grid."""

import itertools
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from adapted_dbn.engine.checkpoints import DiskCache
from adapted_dbn.engine.devices import detect_device_layout, measure_matmul_rate
from adapted_dbn.engine.scheduler import run_stages
from adapted_dbn.engine.stages import Trial
from adapted_dbn.platform.precision import resolve_precision
from adapted_dbn.settings import Settings
from adapted_dbn.training.batches import Rows, TrialData
from adapted_dbn.training.methods import METHODS
from speed import peers
from speed.timing import (
    BenchmarkCase,
    TextTable,
    Timing,
    Workload,
    format_ratio,
    get_workload_data,
    time_interleaved,
)

_PAPER_SHAPES = [
    Workload((hidden,), batch, classes=classes)
    for hidden in (500, 1000)
    for batch, classes in ((100, 10), (20, 2))
]
_OTHER_SHAPES = [
    Workload((64,)),
    Workload((2000,), features=3072, rows=500),
    Workload((256,), 20, 30),
]
_TRIALS_PER_ACCELERATOR = 25  # The number of learning-rate pairs in the paper's grid.


def make_engine_case(
    workload: Workload, method: str, grid: bool = True, models: int = 0, **overrides: Any
) -> BenchmarkCase:
    """Return a case that runs the engine with a disk cache. `mlp` fine-tunes; others pretrain."""
    layout = detect_device_layout()
    data = TrialData(Rows(*get_workload_data(workload), workload.classes))
    trials_per_device = layout.threads if layout.is_on_cpu else _TRIALS_PER_ACCELERATOR
    models = models or (trials_per_device * len(layout.devices) if grid else 1)
    shape: dict[str, Any] = {
        "hidden": workload.widths[0],
        "upper": "x".join(map(str, workload.widths[1:])),
    }
    fixed: dict[str, Any] = (
        shape
        | {"batch_size": workload.batch_size, "precision": resolve_precision("auto")}
        | overrides
    )

    def run_epochs(epochs: int) -> None:
        all_settings = (
            Settings(seed=seed, pretrain_epochs=epochs, finetune_epochs=epochs, **fixed)
            for seed in range(models)
        )
        trials = (Trial("", METHODS[method], settings) for settings in all_settings)
        stages = [trial.stage if method == "mlp" else trial.pretraining for trial in trials]
        with tempfile.TemporaryDirectory() as cache:
            run_stages({"": data}, stages, layout, DiskCache(Path(cache)), lambda _: None)

    return BenchmarkCase(run_epochs, models, duration_scale=2.5)


def make_peer_cases(
    workload: Workload, peers_by_name: Mapping[str, peers.Peer]
) -> dict[Any, BenchmarkCase]:
    modes = {"alone": peers.make_single_model_case, "grid": peers.make_per_core_case}
    return {
        (name, mode): modes[mode](peers_by_name[name], workload)
        for name in peers_by_name
        for mode in modes
    }


def get_best_grid_timing(timings: Mapping[Any, Timing], name: str) -> Timing:
    return min(timings[name, "alone"], timings[name, "grid"])


def has_bfloat16() -> bool:
    return resolve_precision("auto") == "bfloat16"


def _format_comparison(
    title: list[str], our_timing: Timing, peer_timings: Mapping[str, Timing]
) -> list[str]:
    float32 = min(timing for name, timing in peer_timings.items() if name != peers.BFLOAT16_LOOP)
    speedups = (
        format_ratio(t.median, our_timing.median)
        for t in (peer_timings["scikit-learn"], float32, min(peer_timings.values()))
    )
    return [*title, str(our_timing), *map(str, peer_timings.values()), *speedups]


def _benchmark_workloads(
    rounds: int,
    workloads: list[Workload],
    peers_by_name: Mapping[str, peers.Peer],
    method: str,
    variants: Mapping[str, dict[str, Any]],
) -> Iterator[TextTable]:
    speedups = ["over scikit-learn", "over float32 peers", "over all peers"]
    speed = [["ms an epoch and model", "models", "ours", *peers_by_name, *speedups]]
    costs = [["over a grid", *variants, "share of product rate", "compiling"]]
    for workload in workloads:
        cases = {
            name: make_engine_case(workload, **{"method": method, **overrides})
            for name, overrides in variants.items()
        }
        cases |= {
            "grid": make_engine_case(workload, method),
            "alone": make_engine_case(workload, method, grid=False),
        }
        times = time_interleaved(
            {"grid": cases["grid"]} | cases | make_peer_cases(workload, peers_by_name), rounds
        )
        title = f"{workload.title}, {workload.rows:,} rows"
        over_grid = {name: get_best_grid_timing(times, name) for name in peers_by_name}
        speed.append(_format_comparison([title, "grid"], times["grid"], over_grid))
        single_model = {name: times[name, "alone"] for name in peers_by_name}
        speed.append(_format_comparison(["", "one"], times["alone"], single_model))
        base_seconds = times["grid"].median
        flop_rate = _count_flops(workload, method) / base_seconds
        utilization = flop_rate / measure_matmul_rate(resolve_precision("auto"))
        relative = (format_ratio(times[name].median, base_seconds) for name in variants)
        compile_time = f"{times['grid'].warm_up:.1f} s"
        costs.append([workload.title, *relative, f"{utilization:.0%}", compile_time])
    yield from (speed, costs)


def _count_flops(workload: Workload, method: str) -> float:
    widths = workload.features, *workload.widths, workload.classes
    sizes = [a * b for a, b in itertools.pairwise(widths)]
    return 2 * workload.rows * (3 * sum(sizes) - sizes[0] if method == "mlp" else 5 * sizes[0])


def benchmark_pretraining(rounds: int) -> Iterator[TextTable]:
    variants = {
        "Prop1": {"method": "prop1"},
        "Prop2": {"method": "prop2"},
        "persistent CD": {"negative_phase": "pcd"},
        "float32": {"precision": "float32"},
    }
    peers_by_name = peers.get_pretrainers(has_bfloat16())
    return _benchmark_workloads(
        rounds, _PAPER_SHAPES + _OTHER_SHAPES, peers_by_name, "dbn1", variants
    )


def benchmark_finetuning(rounds: int) -> Iterator[TextTable]:
    deep = [Workload((500, 500, 2000), batch, rows=1000) for batch in (100, 20)]
    workloads = _PAPER_SHAPES + deep + _OTHER_SHAPES
    variants: dict[str, dict[str, Any]] = {
        "dropout": {"dropout": 0.5},
        "adversarial": {"adversarial": 0.1},
        "float32": {"precision": "float32"},
    }
    return _benchmark_workloads(
        rounds, workloads, peers.get_finetuners(has_bfloat16()), "mlp", variants
    )
