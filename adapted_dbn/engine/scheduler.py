"""The scheduler: runs each stage on a thread pool as soon as its dependency has finished."""

import collections
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from adapted_dbn.engine.checkpoints import MemoryCache
from adapted_dbn.engine.costs import (
    DataShape,
    estimate_epoch_operations,
    estimate_slot_bytes,
    get_data_shape,
    require_slot_memory,
)
from adapted_dbn.engine.devices import DeviceLayout
from adapted_dbn.engine.loop import (
    OnEpochs,
    StageOutput,
    WorkerContext,
    collect_outputs,
    load_or_train_stages,
)
from adapted_dbn.engine.stages import Stage
from adapted_dbn.engine.vectorization import replicate_data
from adapted_dbn.errors import InputError
from adapted_dbn.training.batches import TrialData

_MEMORY_FRACTION = 0.8
_SECONDS_PER_TICK = 1.0
_SHUTDOWN_TIMEOUT_SECONDS = 3.0
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory")  # The exception type varies.


class _Queue:
    """Ready stages, grouped by program and prioritized by the cost of their critical path."""

    def __init__(self, goals: Sequence[Stage], shapes: Mapping[str, DataShape]) -> None:
        self._shapes = shapes
        self._critical_path_cost: dict[Hashable, float] = collections.defaultdict(float)
        for goal in goals:
            remaining_cost = 0.0
            for stage in reversed(goal.chain):
                remaining_cost += stage.epochs * estimate_epoch_operations(
                    stage, shapes[stage.data]
                )
                self._critical_path_cost[stage.program] = max(
                    self._critical_path_cost[stage.program], remaining_cost
                )
        # A stage resumes from the next shorter stage of its lineage, so it depends on that one.
        self._waiting: dict[str | None, list[Stage]] = collections.defaultdict(list)
        previous_in_lineage: dict[str, Stage] = {}
        needed = {stage.id: stage for goal in goals for stage in goal.chain}
        for stage in sorted(needed.values(), key=lambda stage: stage.epochs):
            dependency = previous_in_lineage.get(stage.lineage, stage.parent)
            self._waiting[dependency.id if dependency else None].append(stage)
            previous_in_lineage[stage.lineage] = stage
        self.ready: dict[Hashable, list[Stage]] = {}
        self.release_dependents(None)

    def release_dependents(self, finished: str | None) -> None:
        self.add_stages(self._waiting.pop(finished, []))

    def add_stages(self, stages: Sequence[Stage]) -> None:
        for stage in stages:
            self.ready.setdefault(stage.program, []).append(stage)

    def pop_stages(
        self, get_limit: Callable[[Stage], int], running: Iterable[Stage]
    ) -> list[Stage]:
        """Remove and return up to `get_limit(stage)` ready stages of one program.

        Data shapes that are not `running` have priority, because two workers with the same shape
        would wait for one compilation.
        """
        running_shapes = {self._shapes[stage.data] for stage in running}

        def get_priority(program: Hashable) -> tuple[bool, float]:
            shape = self._shapes[self.ready[program][0].data]
            return shape not in running_shapes, self._critical_path_cost[program]

        program = max(self.ready, key=get_priority)
        group = self.ready[program]
        selected = [group.pop() for _ in range(min(len(group), get_limit(group[0])))]
        if not group:
            del self.ready[program]
        return selected


def run_stages(
    data: Mapping[str, TrialData],
    goals: Sequence[Stage],
    layout: DeviceLayout,
    cache: MemoryCache,
    on_output: Callable[[StageOutput], None],
    on_epochs: OnEpochs = lambda *_: None,
    on_tick: Callable[[], None] = lambda: None,
    score_output: Callable[[StageOutput], Any] | None = None,
) -> None:
    """Train `goals` and their dependencies, each on `data[stage.data]`.

    `on_output` and `on_tick` run on the calling thread; `on_epochs` and `score_output` run on
    worker threads. `score_output` does slow scoring of each output that has not diverged. If it
    returns None, the output is marked as diverged.
    """
    shapes = {name: get_data_shape(rows) for name, rows in data.items()}
    for name, shape in shapes.items():
        require_slot_memory((goal for goal in goals if goal.data == name), shape, layout)
    context = WorkerContext(replicate_data(data, layout.mesh), layout, cache, on_epochs)
    queue = _Queue(goals, shapes)
    goal_ids = {goal.id for goal in goals}
    available_bytes = _MEMORY_FRACTION * layout.get_available_bytes()
    max_slot_bytes = max(
        (estimate_slot_bytes(goal, shapes[goal.data]) for goal in goals), default=1
    )
    threads = max(1, min(layout.threads, int(available_bytes // max_slot_bytes)))
    slot_limits: dict[Hashable, int] = {}  # Slots per device, after running out of memory.

    def get_max_slots(stage: Stage) -> int:
        slot_bytes = estimate_slot_bytes(stage, shapes[stage.data])
        memory_limit = max(1, int(available_bytes / threads // slot_bytes))
        return len(layout.devices) * min(memory_limit, slot_limits.get(stage.program, layout.width))

    def run_worker(stages: list[Stage]) -> list[StageOutput]:
        chains = load_or_train_stages(context, stages)
        has_goal = any(stage.id in goal_ids for stage in stages)
        outputs = collect_outputs(context, stages, chains) if has_goal else []
        return [attach_score(output) for output in outputs if output.stage.id in goal_ids]

    def attach_score(output: StageOutput) -> StageOutput:
        if score_output is None or not output.result.finite or context.cancelled.is_set():
            return output
        if (score := score_output(output)) is None:
            return output._replace(result=output.result._replace(finite=np.False_))
        return output._replace(likelihood=score)

    pool = ThreadPoolExecutor(threads)
    running: dict[Future[list[StageOutput]], tuple[list[Stage], int]] = {}
    finished: list[StageOutput] = []
    try:
        while queue.ready or running or finished:
            while queue.ready and len(running) < threads:
                stages = queue.pop_stages(
                    get_max_slots, (submitted[0] for submitted, _ in running.values())
                )
                running[pool.submit(run_worker, stages)] = stages, threads
            while finished:
                on_output(finished.pop())
            for future in wait(running, _SECONDS_PER_TICK, FIRST_COMPLETED).done:
                stages, thread_count_at_submit = running.pop(future)
                error = future.exception()
                if not (isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))):
                    finished += future.result()
                    for stage in stages:
                        queue.release_dependents(stage.id)
                    continue
                slots_per_device = -(-len(stages) // len(layout.devices))
                if slots_per_device == thread_count_at_submit == 1:
                    raise InputError(
                        "one trial does not fit in the device's memory; reduce hidden or batch_size"
                    ) from error
                slot_limits[stages[0].program] = max(1, slots_per_device // 2)
                threads = threads if slots_per_device > 1 else 1
                queue.add_stages(stages)
            on_tick()
    finally:
        # Let workers save their checkpoints. After the timeout, block all their side effects.
        context.cancelled.set()
        pool.shutdown(wait=False)
        try:
            wait(running, _SHUTDOWN_TIMEOUT_SECONDS)
        finally:
            with context.side_effect_lock:
                context.closed.set()
