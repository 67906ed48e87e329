"""Time to a selected model on the paper's 100-trial DBN-1 grid for rectangles."""

import time
from collections.abc import Iterator, Mapping

import jax
import pandas as pd

from adapted_dbn.data import load_dataset
from adapted_dbn.sweep.grid import Grid
from adapted_dbn.sweep.run import run_grid
from speed import peers
from speed.timing import TextTable, Workload, format_ratio, time_interleaved
from speed.training import get_best_grid_timing, has_bfloat16, make_engine_case, make_peer_cases

Epochs = Mapping[tuple[str, int], int]
"""Epoch counts by phase and width. Shared or resumed pretraining counts once."""


def _count_epochs(trials: pd.DataFrame) -> Epochs:
    pretraining = trials.groupby(["hidden", "pretrain_lr"]).pretrain_epochs.max()
    totals = {
        "pretrain": pretraining.groupby("hidden").sum(),
        "finetune": trials.groupby("hidden").finetune_epochs.sum(),
    }
    return {
        (phase, width): n for phase, by_width in totals.items() for width, n in by_width.items()
    }


def benchmark_search(rounds: int) -> Iterator[TextTable]:
    """Time our halving search in full; estimate the other totals as epochs × time per epoch."""
    dataset = load_dataset("rectangles")
    jax.clear_caches()
    start_time = time.perf_counter()
    trials = run_grid(dataset, Grid("paper", methods="dbn1", dropout=0, search="halving"))
    measured = time.perf_counter() - start_time
    first_rung = trials[trials.finetune_epochs == trials.finetune_epochs.min()]
    full = first_rung.assign(pretrain_epochs=200, finetune_epochs=200)
    (batch_size,) = map(int, trials.batch_size.unique())
    plans = {"exhaustive": _count_epochs(full), "halving": _count_epochs(trials)}

    costs: dict[str, dict[tuple[str, int], float]] = {
        "ours": {},
        "float32 peers": {},
        "all peers": {},
    }
    for phase, width in plans["exhaustive"]:
        workload = Workload((width,), batch_size, rows=1000, classes=2)
        method, get_peers = (
            ("dbn1", peers.get_pretrainers)
            if phase == "pretrain"
            else ("mlp", peers.get_finetuners)
        )
        peer_trainers = {
            n: p for n, p in get_peers(has_bfloat16()).items() if n not in ("learnergy", "rbms")
        }
        times = time_interleaved(
            {"ours": make_engine_case(workload, method)} | make_peer_cases(workload, peer_trainers),
            rounds,
        )
        best = {name: get_best_grid_timing(times, name).median for name in peer_trainers}
        costs["ours"][phase, width] = times["ours"].median
        costs["all peers"][phase, width] = min(best.values())
        best.pop(peers.BFLOAT16_LOOP, None)
        costs["float32 peers"][phase, width] = min(best.values())

    def estimate_seconds(implementation: str, plan: str) -> float:
        return sum(count * costs[implementation][key] for key, count in plans[plan].items())

    table = [
        ["ours", "peers", "ours, s", "float32 peers, s", "all peers, s", "over float32", "over all"]
    ]
    for our_plan, peer_plan in [
        ("halving", "exhaustive"),
        ("exhaustive", "exhaustive"),
        ("halving", "halving"),
    ]:
        our_seconds = measured if our_plan == "halving" else estimate_seconds("ours", our_plan)
        peer_seconds = [
            estimate_seconds(implementation, peer_plan)
            for implementation in ("float32 peers", "all peers")
        ]
        table.append(
            [
                our_plan,
                peer_plan,
                *(f"{s:.0f}" for s in (our_seconds, *peer_seconds)),
                *(format_ratio(s, our_seconds) for s in peer_seconds),
            ]
        )
    yield table
