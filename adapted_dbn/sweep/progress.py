"""Progress tracking for a run."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from adapted_dbn.engine.costs import DataShape, estimate_epoch_operations
from adapted_dbn.engine.epoch_callbacks import OnEpoch, make_epochs_callback
from adapted_dbn.engine.loop import OnEpochs
from adapted_dbn.engine.stages import Stage


class Progress(NamedTuple):
    """The state of a run, as passed to `on_progress`.

    Work is measured in estimated operations, so it is roughly proportional to time.

    Attributes
    ----------
    done : float
        The work completed so far.
    total : float
        The estimated work of the whole run, at least `done`. It may change during the run.
    activity : str
        A description of the current step, such as "3 of 12 trials".

    Examples
    --------
    >>> progress = Progress(done=2e9, total=8e9, activity="3 of 12 trials")
    >>> f"{progress.done / progress.total:.0%}, {progress.activity}"
    '25%, 3 of 12 trials'
    """

    done: float
    total: float
    activity: str


OnProgress = Callable[[Progress], None]


class ProgressTracker:
    """Accumulates completed operations, and passes them to `on_progress` on request."""

    def __init__(
        self,
        shape: DataShape,
        on_progress: OnProgress | None,
        on_epoch: OnEpoch | None = None,
    ) -> None:
        self._shape = shape
        self._on_progress = on_progress
        self._on_epoch = on_epoch
        self._done = 0.0
        self._total = 0.0

    def set_remaining_operations(self, operations: float) -> None:
        """Set the total to the completed operations plus `operations`."""
        self._total = self._done + operations

    def make_callback(self, trials: Mapping[str, Stage]) -> OnEpochs:
        """Return the engine callback that counts the epochs of `trials` and calls `on_epoch`."""
        log_epochs = make_epochs_callback(trials, self._on_epoch)

        def on_epochs(stage: Stage, start_epoch: int, curve: np.ndarray) -> None:
            self.record_epochs(stage, start_epoch, curve)
            log_epochs(stage, start_epoch, curve)

        return on_epochs

    def record_epochs(self, stage: Stage, start_epoch: int, curve: np.ndarray) -> None:
        self._done += len(curve) * estimate_epoch_operations(stage, self._shape)

    def report_progress(self, activity: str) -> None:
        if self._on_progress:
            self._on_progress(Progress(self._done, max(self._total, self._done), activity))
