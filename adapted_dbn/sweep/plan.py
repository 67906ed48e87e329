"""A grid on a table: its folds and its trials, checked before anything is trained."""

import dataclasses
from collections.abc import Container, Iterable, Sequence
from functools import cached_property

from adapted_dbn.data.training_table import Table
from adapted_dbn.engine import costs
from adapted_dbn.engine.devices import DeviceLayout, measure_matmul_rate
from adapted_dbn.engine.inputs import pad_rows
from adapted_dbn.engine.stages import Stage, Trial
from adapted_dbn.errors import InputError
from adapted_dbn.inference.likelihood import (
    REPORTING_BUDGET,
    SELECTION_BUDGET,
    estimate_max_ais_operations,
)
from adapted_dbn.recipes.validation import VALIDATION_FRACTION
from adapted_dbn.sweep.classification import ClassificationTask
from adapted_dbn.sweep.contests import choose_grid_name, choose_protocol, make_contests
from adapted_dbn.sweep.density import DensityTask
from adapted_dbn.sweep.distributed import SINGLE_HOST, HostGroup
from adapted_dbn.sweep.folds import make_folds
from adapted_dbn.sweep.grid import Contest, Grid
from adapted_dbn.sweep.presets import Protocol
from adapted_dbn.sweep.search import Rung, make_first_rungs, require_trial_limit
from adapted_dbn.sweep.stores import Scores, Store
from adapted_dbn.sweep.task import Task, Validation
from adapted_dbn.training.batches import TrialData

# Training reaches about this fraction of the throughput of one large matmul.
_EFFICIENCY = 0.65
_SECONDS_PER_PROGRAM = 1.5


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """A resolved grid. It holds no test rows, so selection cannot depend on them."""

    table: Table
    grid: Grid  # With its name, `refit` and contests decided.
    protocol: Protocol
    tasks: dict[str, Task]  # By `Trial.data`: one for each distinct set of folds.
    rungs: list[Rung]  # The first of each contest and seed.
    store: Store
    layout: DeviceLayout
    hosts: HostGroup

    @cached_property
    def shape(self) -> costs.DataShape:
        task = next(iter(self.tasks.values()))
        return task.estimate_shape([t.settings for rung in self.rungs for t in rung.full_trials])

    @property
    def has_validation(self) -> bool:
        return all(task.folds.indices for task in self.tasks.values())

    def load_data(
        self, trials: Iterable[tuple[Task, Trial]], is_refit: bool
    ) -> dict[str, TrialData]:
        """Return the row sets that the stages of `trials` read."""
        sets: dict[str, TrialData] = {}
        for task, trial in trials:
            sets |= (task.refit_inputs if is_refit else task.inputs).collect_trial_data([trial])
        if not self.protocol.cross_validates:
            return sets
        batch_sizes = (
            trial.settings.batch_size for rung in self.rungs for trial in rung.full_trials
        )
        return pad_rows(sets, max(batch_sizes))


def make_plan(
    table: Table,
    grid: Grid,
    store: Store,
    layout: DeviceLayout,
    hosts: HostGroup = SINGLE_HOST,
    validation_fraction: float = VALIDATION_FRACTION,
    requires_scores: bool = True,
) -> Plan:
    """Decide the contests, the folds and the trials of `grid` on `table`.

    Without `requires_scores`, no row is held out where validation would decide nothing.
    """
    protocol = choose_protocol(grid, table)
    contests = make_contests(grid, table, trains_once=not validation_fraction)
    require_trial_limit(contests, grid.seeds)
    if not (requires_scores or table.classes or _has_density_choice(contests)):
        validation_fraction = 0
    refit = protocol.cross_validates if grid.refit is None else grid.refit
    _check_stacks(contests, refit)
    name = choose_grid_name(grid, table)
    search = grid.search or ("exhaustive" if table.classes or grid.contests else "halving")
    resolved = Grid(name, seeds=grid.seeds, search=search, refit=refit, contests=contests)
    task_type = ClassificationTask if table.classes else DensityTask
    tasks: dict[str, Task] = {}
    rungs = []
    for position, contest in enumerate(contests):
        (label_count,) = contest.list_values("labels")
        seed_tasks = []
        for seed in grid.seeds:
            folds = make_folds(table, protocol, validation_fraction, label_count, seed)
            if requires_scores and not folds.indices:
                raise InputError(
                    f"{table.name} has too few distinct rows for a validation fold; "
                    "add rows or supply a validation set"
                )
            seed_tasks.append(tasks.setdefault(folds.name, task_type(folds, protocol)))
        rungs += make_first_rungs(resolved, position, seed_tasks, overridden=grid.axes.keys())
    return Plan(table, resolved, protocol, tasks, rungs, store, layout, hosts)


def _has_density_choice(contests: Sequence[Contest]) -> bool:
    return any(contest.size > 1 or any(contest.list_values("checkpoints")) for contest in contests)


def _check_stacks(contests: Sequence[Contest], refit: bool) -> None:
    for contest in contests:
        stacks = contest.list_values("upper")
        if not contest.method.classifies and any(stacks) and (len(stacks) > 1 or not refit):
            raise InputError(
                "takes one value and needs refit without labels: the likelihood scores the first "
                "RBM, and only the refit trains the layers above it; "
                f"got upper={stacks} and refit={refit}",
                parameter="upper",
            )


def list_untrained_trials(rungs: Iterable[Rung], stored: Container[str]) -> list[Trial]:
    """Return the distinct trials of `rungs` that are not `stored`."""
    return list({t.id: t for rung in rungs for t in rung.trials if t.id not in stored}.values())


def list_remaining_stages(plan: Plan, rungs: Sequence[Rung], scores: Scores) -> list[Stage]:
    """Return what is left to train, with placeholders for the later rungs and the refits."""
    forecast = [later for rung in rungs for later in rung.forecast_rungs()]
    trials = []
    for trial in list_untrained_trials(forecast, scores):
        trials += plan.tasks[trial.data].list_fold_trials(trial)
    stages = [trial.stage for trial in trials]
    for rung in forecast:
        if plan.grid.refit and rung.is_final and rung.trials:
            task = plan.tasks[rung.trials[0].data]
            refit = task.make_refit_trial(rung.trials[0], Validation())
            stages.append(refit.pretraining if task.averages_folds else refit.stage)
    return stages


def require_resources(plan: Plan, stages: list[Stage]) -> None:
    """Reject work that cannot fit in memory, or whose cache cannot fit on the disk."""
    costs.require_slot_memory(stages, plan.shape, plan.layout)
    cache_bytes = costs.estimate_cache_bytes(stages, plan.shape, plan.store.cache)
    if plan.protocol.averages:  # Each fold's network is cached too.
        cache_bytes += sum(4 * costs.count_parameters(stage, plan.shape) for stage in stages)
    plan.store.require_capacity(cache_bytes)


def estimate_cost(plan: Plan, stages: list[Stage]) -> tuple[float, float]:
    """Return the seconds and peak bytes, beyond those in use now, to train `stages` here."""
    if not stages:
        return 0.0, 0.0
    layout = plan.layout
    shape = plan.shape
    rate = _EFFICIENCY * measure_matmul_rate(stages[0].settings.precision)
    rate *= 1 if layout.is_on_cpu else len(layout.devices)
    programs = {(s.phase, s.settings.reset_traced_fields()) for top in stages for s in top.chain}
    operations = costs.estimate_remaining_operations(stages, shape, plan.store.cache)
    if not plan.table.classes:
        weights = [shape.features * stage.layers[0].width for stage in stages]
        operations += estimate_max_ais_operations(sum(weights), SELECTION_BUDGET)
        operations += estimate_max_ais_operations(max(weights), REPORTING_BUDGET) * len(plan.rungs)
    concurrent_count = min(len(stages), layout.threads * layout.width * len(layout.devices))
    slot_bytes = concurrent_count * max(costs.estimate_slot_bytes(stage, shape) for stage in stages)
    memory = min(slot_bytes + shape.data_bytes, layout.get_available_bytes() * len(layout.devices))
    return operations / rate + _SECONDS_PER_PROGRAM * len(programs), memory
