"""Time for `RBM.fit` to reach each peer's best validation likelihood. Requires `rbms`.

Our time includes compilation. Each of a peer's six settings runs for ten times as long as our
training of 500 updates. The peers' loops are timed without their start-up or the scoring.
"""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.neural_network import BernoulliRBM

from adapted_dbn import RBM
from adapted_dbn.inference import likelihood
from adapted_dbn.models.rbm import RBMParams, free_energy
from reproduction.densities import DensityContext, Row

HIDDEN = 256
_BATCH_SIZE = 100
_UPDATE_COUNTS = (125, 250, 500, 1000, 2000)
_SNAPSHOT_FRACTIONS = (0.25, 1.0)  # Fractions of a peer's time budget.
_AIS_BUDGET = likelihood.AISBudget((1000,), 0)

TrainingIterator = Iterator[Callable[[], RBMParams]]
"""Yields a function that returns the current parameters, after every few updates."""


def _train_sklearn(x: np.ndarray, rate: float, batch_size: int) -> TrainingIterator:
    model = BernoulliRBM(HIDDEN, learning_rate=rate, batch_size=batch_size, random_state=0)
    model.partial_fit(x[:batch_size])
    rng = np.random.default_rng(0)
    while True:
        # Call `_fit` directly: input validation doubles the time of `partial_fit`.
        for batch in x[rng.integers(len(x), size=(10, batch_size))]:
            model._fit(batch, model.random_state_)
        arrays = model.components_, model.intercept_visible_, model.intercept_hidden_
        yield lambda arrays=arrays: RBMParams(*(np.array(array, "f") for array in arrays))  # type: ignore[misc, arg-type]


def _train_rbms(x: np.ndarray, rate: float, steps: int) -> TrainingIterator:
    """Run the centred PCD of `rbms` without its trainer, which writes a file at each update."""
    import torch
    from rbms.bernoulli_bernoulli.classes import BBRBM
    from rbms.dataset.dataset_class import RBMDataset
    from rbms.training.pcd import fit_batch_pcd

    torch.manual_seed(0)
    ones = np.ones(len(x), "f")
    data = RBMDataset(x, ones, ones, ones, "rows", is_binary=True, device="cpu")
    model = BBRBM.init_parameters(HIDDEN, data, torch.device("cpu"), torch.float32)
    model.init_grad()
    optimizer = torch.optim.SGD(model.parameters(), rate, maximize=True)
    chains = model.init_chains(_BATCH_SIZE)
    while True:
        rows = torch.randint(len(x), (_BATCH_SIZE,))
        with torch.no_grad():
            optimizer.zero_grad(set_to_none=False)
            batch = data.data[rows], data.weights[rows]
            chains, _ = fit_batch_pcd(batch, chains, model, steps, 1.0)
            optimizer.step()
        arrays = model.weight_matrix.T, model.vbias, model.hbias
        yield lambda arrays=arrays: RBMParams(*(array.numpy().copy() for array in arrays))  # type: ignore[misc]


_PEERS: dict[str, Any] = {
    "scikit-learn": (_train_sklearn, (0.003, 0.01, 0.05), (10, 100)),
    "rbms": (_train_rbms, (0.01, 0.05, 0.2), (1, 10)),
}


def _take_snapshots(
    training: TrainingIterator, seconds: float
) -> Iterator[tuple[float, RBMParams]]:
    get_params = next(training)
    elapsed = 0.0
    for fraction in _SNAPSHOT_FRACTIONS:
        while elapsed < fraction * seconds:
            start_time = time.monotonic()
            get_params = next(training)
            elapsed += time.monotonic() - start_time
        yield elapsed, get_params()


def measure_time_to_likelihood(context: DensityContext) -> pd.DataFrame:
    def generate_rows(name: str) -> Iterable[Row]:
        x, valid = (
            np.load(context.get_density_path(name))[f"x_{n}"].astype("f")
            for n in ("train", "valid")
        )

        def compute_nll(rbm: RBMParams) -> float:
            log_z = likelihood.compute_log_z(rbm, x.mean(0), valid, _AIS_BUDGET)
            return log_z.worse + float(free_energy(rbm, valid).mean())

        our_results = []
        for updates in _UPDATE_COUNTS:
            jax.clear_caches()
            start_time = time.monotonic()
            epochs = round(updates * _BATCH_SIZE / len(x))
            model = RBM(HIDDEN, epochs, random_state=0, data_kind="table").fit(x)
            our_results.append((time.monotonic() - start_time, compute_nll(model.rbms_[0])))
        time_budget = 10 * our_results[_UPDATE_COUNTS.index(500)][0]
        for peer, (train, *axes) in _PEERS.items():
            peer_results = [
                (compute_nll(rbm), elapsed, setting)
                for setting in itertools.product(*axes)
                for elapsed, rbm in _take_snapshots(train(x, *setting), time_budget)
            ]
            best_nll, elapsed, setting = min(peer_results)
            first_match = next(
                ((seconds, our_nll) for seconds, our_nll in our_results if our_nll <= best_nll),
                (None, None),
            )
            peer_row = {
                "peer": peer,
                "setting": str(setting),
                "its_nll": best_nll,
                "its_seconds": elapsed,
            }
            yield peer_row | {
                "our_nll": first_match[1],
                "our_seconds": first_match[0],
                "our_longest_nll": our_results[-1][1],
            }

    return context.compute_table("time-to-likelihood", ("mushrooms", "dna"), generate_rows)
