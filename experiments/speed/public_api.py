"""Speed of the estimators, sampling and AIS through the public API."""

from collections.abc import Iterator

import jax
import numpy as np

from adapted_dbn.estimators.classifier import DBNClassifier
from adapted_dbn.estimators.rbm import RBM
from adapted_dbn.models.likelihood import annealed_log_partition
from adapted_dbn.models.rbm import init_rbm
from adapted_dbn.models.sampling import sample
from adapted_dbn.platform.precision import resolve_precision
from speed import peers
from speed.timing import (
    BenchmarkCase,
    TextTable,
    Workload,
    format_ratio,
    get_workload_data,
    measure_seconds,
    time_interleaved,
)
from speed.training import get_best_grid_timing, make_engine_case, make_peer_cases

_CHAINS = 100
_STEPS = 50


def benchmark_estimators(rounds: int) -> Iterator[TextTable]:
    workload = Workload(rows=10_000)
    epochs = 20
    x, _ = get_workload_data(workload)
    model = RBM(
        500, epochs, 100, peers.LEARNING_RATE, random_state=0, negative_phase="cd", averaging=0
    ).set_params(data_kind="images")  # The synthetic bits stand for MNIST.
    samples = []
    for _ in range(min(rounds, 3)):
        jax.clear_caches()
        peer_time = measure_seconds(peers.pretrain_sklearn, workload, epochs)
        samples.append([peer_time, measure_seconds(model.fit, x), measure_seconds(model.fit, x)])
    peer_time, first, second = np.median(samples, axis=0)
    table = [["call", "ours, ms", "scikit-learn, ms", "lead"]]
    for name, our_time in [("RBM.fit, compiling", first), ("RBM.fit again", second)]:
        milliseconds = [f"{1000 * duration:.0f}" for duration in (our_time, peer_time)]
        table.append([name, *milliseconds, format_ratio(peer_time, our_time)])
    yield table + [
        row
        for workload in (Workload(), Workload((128,), features=30))
        for row in _benchmark_predict(workload, rounds)
    ]


def _benchmark_predict(workload: Workload, rounds: int) -> Iterator[list[str]]:
    classifier = DBNClassifier(
        "prop1", workload.widths, 1, 10, random_state=0, validation_fraction=0
    )
    models = [classifier.fit(*get_workload_data(workload)), peers.finetune_sklearn(workload, 1)]
    for rows, dtype in [(50_000, "float32"), (50_000, "float64"), (1, "float32")]:
        x = get_workload_data(workload._replace(rows=rows))[0].astype(dtype)
        calls = [lambda n, m=model, x=x: [m.predict(x) for _ in range(n)] for model in models]
        cases = dict(enumerate(map(BenchmarkCase, calls)))
        our_time, peer_time = time_interleaved(cases, rounds).values()
        name = f"predict, {rows:,} × {workload.features} {dtype}, H = {workload.widths[0]}"
        yield [name, str(our_time), str(peer_time), format_ratio(peer_time.median, our_time.median)]


def benchmark_sampling(rounds: int) -> Iterator[TextTable]:
    workload = Workload()
    key = jax.random.key(0)
    precision = resolve_precision("auto")
    rbm = init_rbm(key, workload.features, workload.widths[0])
    x = get_workload_data(workload)[0]
    draw = jax.jit(lambda rbm, n: sample(key, (rbm,), _CHAINS, _STEPS * n, precision=precision))
    anneal = jax.jit(
        lambda rbm, n: annealed_log_partition(key, rbm, x.mean(0), _CHAINS, _STEPS * n, precision)
    )
    fitted = peers.pretrain_sklearn(workload, 1)

    def run_sklearn_chain(repeats: int) -> None:
        visible = x[:_CHAINS]
        for _ in range(_STEPS * repeats):
            visible = fitted.gibbs(visible).astype(np.float32)

    peer_trainers = {
        n: p for n, p in peers.get_pretrainers(False).items() if n in ("scikit-learn", "rbms")
    }
    cases = make_peer_cases(workload, peer_trainers) | {
        ("ours", "pcd"): make_engine_case(workload, "dbn1", grid=False, negative_phase="pcd"),
        ("ours", "pcd grid"): make_engine_case(workload, "dbn1", negative_phase="pcd"),
        ("ours", "sample"): BenchmarkCase(lambda n: jax.block_until_ready(draw(rbm, n))),
        ("ours", "ais"): BenchmarkCase(lambda n: jax.block_until_ready(anneal(rbm, n))),
        ("scikit-learn", "sample"): BenchmarkCase(run_sklearn_chain),
    }
    if "rbms" in peer_trainers:
        cases |= _make_rbms_cases(workload)
    times = time_interleaved(cases, rounds)
    for name in peer_trainers:
        times[name, "pcd"] = times[name, "alone"]
        times[name, "pcd grid"] = get_best_grid_timing(times, name)
    table = [[f"ms, {workload.title}", "ours", *peer_trainers, "lead"]]
    for task, title in {
        "pcd": f"persistent CD, an epoch of {workload.rows:,} rows",
        "pcd grid": "the same, over a grid",
        "sample": f"{_STEPS} Gibbs steps of {_CHAINS} chains",
        "ais": f"{_STEPS} AIS steps of {_CHAINS} chains",
    }.items():
        our_time = times["ours", task]
        peer_times = [times.get((name, task)) for name in peer_trainers]
        best = min(filter(None, peer_times), default=None)
        speedup = format_ratio(best.median, our_time.median) if best else "-"
        table.append(
            [title, str(our_time), *(str(timing or "-") for timing in peer_times), speedup]
        )
    yield table


def _make_rbms_cases(workload: Workload) -> dict[tuple[str, str], BenchmarkCase]:
    from rbms.partition_function.ais import compute_partition_function_ais

    model = peers.create_rbms_model(workload)
    return {
        ("rbms", "sample"): BenchmarkCase(
            lambda n: model.sample_state(model.init_chains(_CHAINS), _STEPS * n)
        ),
        ("rbms", "ais"): BenchmarkCase(
            lambda n: compute_partition_function_ais(_CHAINS, _STEPS * n, model)
        ),
    }
