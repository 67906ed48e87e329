"""The benchmark's arithmetic and wiring. Nothing here asserts a speed."""

from functools import partial

import jax
import pandas as pd
import pytest

from adapted_dbn import InputError
from speed import compiled_loops, gpu, peers, search, timing, torch_loops, training


def test_timing_is_per_repeat_and_model_and_excludes_compilation(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(timing.time, "sleep", lambda _: None)

    def make_program(cost, compile_seconds=0.0):
        delays = [compile_seconds]

        def advance_clock(repeats):
            clock[0] += cost * repeats + (delays.pop() if delays else 0)

        return advance_clock

    cases = {
        "a": timing.BenchmarkCase(make_program(0.02, 3), 4),
        "b": timing.BenchmarkCase(make_program(0.05)),
    }
    times = timing.time_interleaved(cases, rounds=3)
    assert times["a"] == pytest.approx((0.005, 0, 3))
    assert times["b"] == pytest.approx((0.05, 0, 0))


def test_shared_and_resumed_pretraining_epochs_count_once():
    columns = ["hidden", "pretrain_lr", "pretrain_epochs", "finetune_epochs"]
    rungs = [(500, 0.1, 22, 22), (500, 0.1, 22, 22), (500, 0.5, 22, 22), (500, 0.1, 66, 66)]
    assert search._count_epochs(pd.DataFrame(rungs, columns=columns)) == {
        ("pretrain", 500): 66 + 22,
        ("finetune", 500): 3 * 22 + 66,
    }


def test_engine_and_peers_train_requested_shape_and_epochs(monkeypatch):
    workload = timing.Workload((9,), 8, features=12, rows=60, classes=3)
    epoch_counts = []
    run_and_count = partial(
        training.run_stages, on_epochs=lambda *new: epoch_counts.append(len(new[2]))
    )
    monkeypatch.setattr(training, "run_stages", run_and_count)
    case = training.make_engine_case(workload, "dbn1")
    case.run(3)
    assert sum(epoch_counts) == 3 * case.models
    assert peers.pretrain_sklearn(workload, 3).components_.shape == (9, 12)
    assert peers.finetune_sklearn(workload, 30).n_iter_ == 30


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("models", [1, 3])
@pytest.mark.parametrize("loop", [torch_loops.pretrain_rbm, torch_loops.finetune_network])
def test_pytorch_loops_reduce_loss(loop, dtype, models):
    pytest.importorskip("torch").manual_seed(0)
    workload = timing.Workload((32,), 20, features=40, rows=200, classes=2)
    assert loop(workload, 30, dtype, models) < 0.8 * loop(workload, 1, dtype, models)


@pytest.mark.parametrize(
    "step", [compiled_loops.run_pretrain_step, compiled_loops.run_finetune_step]
)
def test_compiled_steps_reduce_loss_and_trace_as_one_graph(step):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    is_finetuning = step is compiled_loops.run_finetune_step
    workload = timing.Workload((32,), 20, 40, 200, 2)
    compiled_step = torch.compile(step, fullgraph=True, dynamic=False, backend="aot_eager")
    run_epoch = compiled_loops.make_epoch_fn(compiled_step, workload, 3, "cpu", is_finetuning)
    losses = [run_epoch().item() for _ in range(30)]
    assert losses[-1] < 0.8 * losses[0]


def test_gpu_suite_raises_without_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    with pytest.raises(InputError, match="one GPU"):
        next(gpu.benchmark_gpu(1))
