"""Dispatch of per-epoch metrics to the user's `on_epoch` callback."""

import collections
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from adapted_dbn.engine.loop import OnEpochs
from adapted_dbn.engine.stages import Stage

OnEpoch = Callable[[dict[str, Any]], Any]


def make_epochs_callback(trials: Mapping[str, Stage], on_epoch: OnEpoch | None) -> OnEpochs:
    """Adapt `on_epoch` to the training loop's callback.

    `trials` maps each trial ID to its last stage. An epoch of a shared stage is reported once for
    each trial that includes it.
    """
    if on_epoch is None:
        return lambda *_: None
    trials_by_lineage = collections.defaultdict(list)
    for trial, last_stage in trials.items():
        for stage in last_stage.chain:
            trials_by_lineage[stage.lineage].append((trial, stage.epochs))

    def report_epochs(stage: Stage, previous_epochs: int, curve: np.ndarray) -> None:
        location = {"phase": stage.phase.name, "layer": stage.phase.index}
        for epoch, row in enumerate(curve.tolist(), start=previous_epochs + 1):
            metrics = dict(zip(stage.phase.logged_metrics, row, strict=True))
            for trial, epochs in trials_by_lineage[stage.lineage]:
                if epoch <= epochs:
                    on_epoch({"trial": trial, **location, "epoch": epoch, **metrics})

    return report_epochs
