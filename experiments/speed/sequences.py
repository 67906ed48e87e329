"""Categorical units beside the Potts RBM of rbms, on sequences of the size of a WW domain."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from adapted_dbn import RBM
from adapted_dbn.data.sequences import make_site_names
from speed import peers
from speed.timing import BenchmarkCase, TextTable, format_ratio, time_interleaved

_ROWS = 2000
_SITES = 31
_LETTERS = 21
_HIDDEN = 150
_BATCH_SIZE = 100


def _train_adapted_dbn(codes: np.ndarray, steps: int, epochs: int) -> None:
    letters = pd.DataFrame(
        np.array(list("ACDEFGHIKLMNPQRSTVWY-"))[codes], columns=make_site_names(_SITES)
    )
    settings: dict[str, Any] = {"cd_steps": steps, "jumps": 0, "averaging": 0, "weight_cost": 0}
    RBM(_HIDDEN, epochs, _BATCH_SIZE, 0.01, 0, **settings).fit(letters)


def _train_rbms(codes: np.ndarray, steps: int, epochs: int) -> None:
    """Run the centred PCD of `rbms` without its trainer, which writes a file at each update."""
    import torch
    from rbms.potts_bernoulli.classes import PBRBM
    from rbms.training.pcd import fit_batch_pcd

    weights = 0.01 * torch.randn(_SITES, _LETTERS, _HIDDEN)
    model = PBRBM(weights, torch.zeros(_SITES, _LETTERS), torch.zeros(_HIDDEN))
    model.init_grad()
    optimizer = torch.optim.SGD(model.parameters(), 0.01, maximize=True)
    chains = model.init_chains(_BATCH_SIZE)
    x = torch.from_numpy(codes).float()
    ones = torch.ones(_BATCH_SIZE)
    with torch.no_grad():
        for rows in (
            rows for _ in range(epochs) for rows in torch.randperm(_ROWS).split(_BATCH_SIZE)
        ):
            optimizer.zero_grad(set_to_none=False)
            chains, _ = fit_batch_pcd((x[rows], ones), chains, model, steps, 1.0)
            optimizer.step()


def benchmark_sequences(rounds: int) -> Iterator[TextTable]:
    codes = np.random.default_rng(0).integers(_LETTERS, size=(_ROWS, _SITES))
    table = [["Gibbs steps an update", "ours, ms an epoch", "rbms", "lead"]]
    for steps in (1, 3, 10):
        cases = {"ours": BenchmarkCase(partial(_train_adapted_dbn, codes, steps), duration_scale=6)}
        if peers.is_installed("rbms"):
            cases["rbms"] = BenchmarkCase(partial(_train_rbms, codes, steps), duration_scale=3)
        our_timing, *peer_timings = time_interleaved(cases, rounds).values()
        peer_cells = (
            [str(peer_timings[0]), format_ratio(peer_timings[0].median, our_timing.median)]
            if peer_timings
            else ["-", "-"]
        )
        table.append([str(steps), str(our_timing), *peer_cells])
    yield table
