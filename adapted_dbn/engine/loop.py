"""The training loop: runs stages of one program together, each from its latest checkpoint."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from adapted_dbn.engine import vectorization
from adapted_dbn.engine.checkpoints import Checkpoint, MemoryCache
from adapted_dbn.engine.devices import DeviceLayout
from adapted_dbn.engine.stages import Stage
from adapted_dbn.engine.vectorization import TrialSlot
from adapted_dbn.training.batches import TrialData
from adapted_dbn.training.phases import PhaseResult, Pretraining

# Long enough to amortize dispatch, and short enough for a prompt response to Ctrl-C.
_SECONDS_PER_CALL = 0.5
SECONDS_PER_CHECKPOINT = 20.0

CheckpointChain = tuple[Checkpoint, ...]
"""The final checkpoint of each stage in `Stage.chain`, bottom layer first."""
OnEpochs = Callable[[Stage, int, np.ndarray], None]
"""A callback that receives a stage, its previous epoch count, and the new rows of its curve."""


class WorkerCancelledError(Exception):
    """A worker exited because its run was cancelled."""


class StageOutput(NamedTuple):
    """A finished stage, the checkpoints of its chain, and its result."""

    stage: Stage
    checkpoints: CheckpointChain
    result: PhaseResult
    likelihood: Any = None  # The return value of `score_output` in `run_stages`.


@dataclasses.dataclass(frozen=True)
class WorkerContext:
    """The state that the worker threads of one run share."""

    data: Mapping[str, TrialData]  # Keyed by `Stage.data`, and already on the devices.
    layout: DeviceLayout
    cache: MemoryCache
    on_epochs: OnEpochs
    cancelled: threading.Event = dataclasses.field(default_factory=threading.Event)
    closed: threading.Event = dataclasses.field(default_factory=threading.Event)
    side_effect_lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    accelerator_lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def map_slots(self, function: Callable[..., Any], stage: Stage, *arguments: Any) -> Any:
        data = self.data[stage.data]
        return vectorization.map_slots(function, stage.phase, self.layout.mesh, data, *arguments)

    def run_unless_cancelled(self, effect: Callable[..., None], *arguments: object) -> None:
        """Call `effect`, or raise if the run is closed.

        Workers make every write and callback through this method, so none occurs after the run.
        """
        with self.side_effect_lock:
            if self.closed.is_set():
                raise WorkerCancelledError
            effect(*arguments)


def load_or_train_stages(context: WorkerContext, stages: Sequence[Stage]) -> list[CheckpointChain]:
    """Return the checkpoints of each stage's chain, training those that are not cached."""
    parent_chains: dict[str, CheckpointChain] = {}
    if parents := {stage.parent.id: stage.parent for stage in stages if stage.parent}:
        parent_chains = dict(
            zip(parents, load_or_train_stages(context, list(parents.values())), strict=True)
        )
    chains = [parent_chains[stage.parent.id] if stage.parent else () for stage in stages]
    slots = []
    for stage, chain in zip(stages, chains, strict=True):
        lower_states = [checkpoint.state for checkpoint in chain]
        slots.append(
            TrialSlot(stage.settings, stage.phase.build_inputs(lower_states, stage.settings))
        )
    checkpoints = [
        _load_latest_checkpoint(context, stage, slot)
        for stage, slot in zip(stages, slots, strict=True)
    ]
    if any(
        checkpoint.state is None or len(checkpoint.curve) < stage.epochs
        for stage, checkpoint in zip(stages, checkpoints, strict=True)
    ):
        checkpoints = _train_stages(context, stages, slots, checkpoints)
    return [(*chain, checkpoint) for chain, checkpoint in zip(chains, checkpoints, strict=True)]


def collect_outputs(
    context: WorkerContext, stages: Sequence[Stage], chains: Sequence[CheckpointChain]
) -> list[StageOutput]:
    if isinstance(stages[0].phase, Pretraining):  # Its state is its result, so nothing compiles.
        results = [PhaseResult(np.True_, np.int32(len(chain[-1].curve))) for chain in chains]
        return list(map(make_stage_output, stages, chains, results))
    mesh = context.layout.mesh
    slots = [
        TrialSlot(stage.settings, None, chain[-1].state, len(chain[-1].curve))
        for stage, chain in zip(stages, chains, strict=True)
    ]
    stacked = context.map_slots(
        vectorization.finalize_slot, stages[0], vectorization.stack_slots(slots, mesh)
    )
    results = vectorization.unstack_slots(stacked, len(stages))
    return list(map(make_stage_output, stages, chains, results))


def make_stage_output(stage: Stage, chain: CheckpointChain, result: PhaseResult) -> StageOutput:
    """Return the output, marked as not finite if any stage of `chain` is unstable."""
    is_stable = all(
        chain_stage.phase.is_numerically_stable(checkpoint.state, checkpoint.curve)
        for chain_stage, checkpoint in zip(stage.chain, chain, strict=True)
    )
    return StageOutput(stage, chain, result._replace(finite=result.finite & is_stable))


def _load_latest_checkpoint(context: WorkerContext, stage: Stage, slot: TrialSlot) -> Checkpoint:
    """Load the latest valid checkpoint, or return an empty one whose `state` is None."""
    get_shapes = partial(
        vectorization.infer_state_shapes, stage.phase, context.data[stage.data], slot
    )
    candidates = (
        context.cache.load_checkpoint(stage, epochs, get_shapes)
        for epochs in context.cache.list_saved_epochs(stage)
    )
    empty_curve = np.zeros((0, len(stage.phase.logged_metrics)), np.float32)
    return next(filter(None, candidates), Checkpoint(None, empty_curve, 0.0))


def _train_stages(
    context: WorkerContext,
    stages: Sequence[Stage],
    slots: list[TrialSlot],
    checkpoints: list[Checkpoint],
) -> list[Checkpoint]:
    stacked = _restore_slots(context, stages[0], slots, checkpoints)
    interim: list[Checkpoint | None] = [None] * len(stages)
    unsaved_seconds = 0.0
    # The first call runs no epoch, which excludes compilation from the recorded seconds.
    max_epochs = 0
    all_finished = True
    seconds = 0.0
    while True:
        if any(stage.epochs for stage in stages):  # Otherwise the epoch need not be compiled.
            stacked, checkpoints, all_finished, seconds = _advance_slots(
                context, stages, stacked, checkpoints, max_epochs
            )
        max_epochs = _choose_epochs_per_call(max_epochs, seconds)
        is_cancelled = context.cancelled.is_set()
        unsaved_seconds += seconds
        if not (all_finished or is_cancelled or unsaved_seconds >= SECONDS_PER_CHECKPOINT):
            continue
        states = vectorization.unstack_slots(stacked.state, len(stages))
        checkpoints = [
            checkpoint._replace(state=state)
            for checkpoint, state in zip(checkpoints, states, strict=True)
        ]
        if is_cancelled or not all_finished or stages[0].phase.is_shared:
            for change in zip(stages, interim, checkpoints, strict=True):
                context.run_unless_cancelled(_replace_checkpoint, context.cache, *change)
            interim = list(checkpoints)
            unsaved_seconds = 0.0
        if all_finished:
            return checkpoints
        if is_cancelled:
            raise WorkerCancelledError


def _replace_checkpoint(
    cache: MemoryCache, stage: Stage, old: Checkpoint | None, new: Checkpoint
) -> None:
    cache.save_checkpoint(stage, new)
    if old and len(old.curve) < len(new.curve):
        cache.remove_checkpoint(stage, len(old.curve))


def _restore_slots(
    context: WorkerContext,
    first_stage: Stage,
    slots: list[TrialSlot],
    checkpoints: list[Checkpoint],
) -> TrialSlot:
    """Stack the slots on the devices, each with its checkpoint's state or an initial state."""
    mesh = context.layout.mesh
    stacked = vectorization.stack_slots(slots, mesh)
    states = context.map_slots(vectorization.init_slot, first_stage, stacked)
    if any(checkpoint.state for checkpoint in checkpoints):
        pairs = zip(checkpoints, vectorization.unstack_slots(states, len(slots)), strict=True)
        states = vectorization.stack_slots(
            [checkpoint.state or initial_state for checkpoint, initial_state in pairs], mesh
        )
    epochs_done = vectorization.stack_slots(
        [len(checkpoint.curve) for checkpoint in checkpoints], mesh
    )
    return stacked._replace(state=states, epochs_done=epochs_done)


def _advance_slots(
    context: WorkerContext,
    stages: Sequence[Stage],
    stacked: TrialSlot,
    checkpoints: list[Checkpoint],
    max_epochs: int,
) -> tuple[TrialSlot, list[Checkpoint], bool, float]:
    """Run one compiled call. States stay on the devices, so the returned checkpoints have none."""
    # Calls on an accelerator are serialized, so that each worker times only its own.
    needs_lock = max_epochs > 0 and not context.layout.is_on_cpu
    with context.accelerator_lock if needs_lock else contextlib.nullcontext():
        start_time = time.monotonic()
        states, epochs_done, curves, finished_flags = context.map_slots(
            vectorization.advance_slot, stages[0], stacked, np.int32(max_epochs)
        )
        logs = vectorization.unstack_slots((epochs_done, curves, finished_flags), len(stages))
        seconds = time.monotonic() - start_time if max_epochs else 0.0
    advanced = []
    for stage, checkpoint, (epoch_count, curve, _) in zip(stages, checkpoints, logs, strict=True):
        new_rows = curve[: epoch_count - len(checkpoint.curve)]
        context.run_unless_cancelled(context.on_epochs, stage, len(checkpoint.curve), new_rows)
        full_curve = np.concatenate([checkpoint.curve, new_rows])
        advanced.append(Checkpoint(None, full_curve, checkpoint.seconds + seconds / len(stages)))
    all_finished = all(is_finished for *_, is_finished in logs)
    return stacked._replace(state=states, epochs_done=epochs_done), advanced, all_finished, seconds


def _choose_epochs_per_call(max_epochs: int, seconds: float) -> int:
    affordable_epochs = max_epochs * _SECONDS_PER_CALL / max(seconds, 1e-6)
    return int(np.clip(affordable_epochs, 1, vectorization.MAX_EPOCHS_PER_CALL))
