"""Peer libraries, each training one model for some epochs. The PyTorch ones are optional."""

import atexit
import functools
import importlib.util
import multiprocessing
import warnings
from collections.abc import Callable
from typing import Any

import joblib
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import BernoulliRBM, MLPClassifier
from threadpoolctl import threadpool_limits

from speed import torch_loops
from speed.timing import BenchmarkCase, Workload, get_workload_data
from speed.torch_loops import LEARNING_RATE, WEIGHT_COST, iterate_batches

Peer = Callable[[Workload, int], Any]

BFLOAT16_LOOP = "PyTorch bfloat16"


def pretrain_sklearn(workload: Workload, epochs: int) -> BernoulliRBM:
    """Train by persistent CD-1, which has the same five matmuls as CD-1."""
    model = BernoulliRBM(
        workload.widths[0],
        learning_rate=LEARNING_RATE,
        batch_size=workload.batch_size,
        n_iter=epochs,
    )
    return model.fit(get_workload_data(workload)[0])


def finetune_sklearn(workload: Workload, epochs: int) -> MLPClassifier:
    model = MLPClassifier(
        workload.widths,
        activation="logistic",
        solver="sgd",
        momentum=0,
        nesterovs_momentum=False,
        learning_rate_init=LEARNING_RATE,
        batch_size=workload.batch_size,
        max_iter=epochs,
        n_iter_no_change=epochs,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(*get_workload_data(workload))


def pretrain_learnergy(workload: Workload, epochs: int) -> None:
    import torch
    from learnergy.models.bernoulli import RBM

    model = RBM(
        workload.features, workload.widths[0], learning_rate=LEARNING_RATE, decay=WEIGHT_COST
    )
    rows = torch.utils.data.TensorDataset(*map(torch.from_numpy, get_workload_data(workload)))
    model.fit(rows, workload.batch_size, epochs)


def create_rbms_model(workload: Workload) -> Any:
    import torch
    from rbms.bernoulli_bernoulli.classes import BBRBM

    weights = 0.01 * torch.randn(workload.features, workload.widths[0])
    return BBRBM(weights, torch.zeros(workload.features), torch.zeros(workload.widths[0]))


def pretrain_rbms(workload: Workload, epochs: int) -> None:
    """Run the persistent CD-1 of `rbms` without its trainer, which writes files."""
    import torch

    model = create_rbms_model(workload)
    model.init_grad()
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, maximize=True)
    chains = model.init_chains(workload.batch_size)
    for x, _ in iterate_batches(workload, epochs):
        optimizer.zero_grad(set_to_none=False)
        chains = model.sample_state(chains, 1)
        model.compute_gradient(model.init_chains(len(x), start_v=x), chains, centered=False)
        optimizer.step()


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def _select_installed_peers(
    ours_is_bfloat16: bool, sklearn: Peer, loop: Any, **libraries: Peer
) -> dict[str, Peer]:
    peers = {"scikit-learn": sklearn} | {
        n: peer for n, peer in libraries.items() if is_installed(n)
    }
    if is_installed("torch"):
        peers["PyTorch"] = loop
        if ours_is_bfloat16:
            peers[BFLOAT16_LOOP] = functools.partial(loop, dtype="bfloat16")
    return peers


def get_pretrainers(bfloat16: bool) -> dict[str, Peer]:
    return _select_installed_peers(
        bfloat16,
        pretrain_sklearn,
        torch_loops.pretrain_rbm,
        learnergy=pretrain_learnergy,
        rbms=pretrain_rbms,
    )


def get_finetuners(bfloat16: bool) -> dict[str, Peer]:
    return _select_installed_peers(bfloat16, finetune_sklearn, torch_loops.finetune_network)


def _run_and_discard_result(peer: Peer, workload: Workload, epochs: int) -> None:
    peer(workload, epochs)


def _prepare_worker() -> None:
    if is_installed("torch"):
        importlib.import_module("torch").set_num_threads(1)
    threadpool_limits(1)


@functools.cache
def _get_worker_pool(count: int) -> Any:
    # joblib's pool restarts a worker whose memory grows, which would inflate the timings.
    pool = multiprocessing.get_context("spawn").Pool(count, _prepare_worker)
    atexit.register(pool.terminate)
    return pool


def make_single_model_case(peer: Peer, workload: Workload) -> BenchmarkCase:
    """Return a case that trains one model on all cores."""
    return BenchmarkCase(functools.partial(peer, workload))


def make_per_core_case(peer: Peer, workload: Workload) -> BenchmarkCase:
    """Return a case with one single-threaded process per core, usually the fastest for a grid."""
    cores = joblib.cpu_count()

    def run_epochs(epochs: int) -> None:
        _get_worker_pool(cores).starmap(
            _run_and_discard_result, [(peer, workload, epochs)] * cores, chunksize=1
        )

    return BenchmarkCase(run_epochs, cores)
