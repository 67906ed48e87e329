"""The summaries that `grid` prints before a run."""

import textwrap

import psutil

from adapted_dbn.cli.terminal import format_duration
from adapted_dbn.platform.memory import format_bytes
from adapted_dbn.results.text import describe_axes, escape_control_characters
from adapted_dbn.sweep.grid import Grid
from adapted_dbn.sweep.plan import Plan, estimate_cost, list_remaining_stages, require_resources
from adapted_dbn.sweep.presets import PRESETS
from adapted_dbn.sweep.run import GridRun


def format_introduction(run: GridRun, requested_grid: Grid) -> str:
    """Describe the data, grid and devices. The axes of `requested_grid` are listed as overrides."""
    dataset, _, plan = run
    grid = plan.grid
    devices = plan.layout.devices
    split_sizes = " / ".join(
        f"{len(split.y):,}" for split in (dataset.train, dataset.valid, dataset.test)
    )
    space = requested_grid.space
    overrides = f", with your {', '.join(space.fixed_names)}" if space.fixed_names else ""
    overrides += f"; {space.trial_count:,} random trials" if space.trial_count else ""
    precisions = {precision for rung in plan.rungs for precision in rung.contest.axes["precision"]}
    units = (
        f"features, {len(dataset.classes)} classes"
        if dataset.classes
        else "visible units, no labels"
    )
    summary = (
        PRESETS[str(grid.name)].summary if dataset.classes else "chosen by held-out likelihood"
    )
    is_undecided = bool(dataset.classes) and dataset.may_be_images and plan.protocol.cross_validates
    ambiguity = ". Binary columns may be images, so both recipes compete." * is_undecided
    source = f" ({dataset.source})" if dataset.source else ""
    lines = [
        f"Data: {dataset.name}{source}, {split_sizes} rows "
        f"(train / validation / test), {plan.shape.features:,} {units}",
        f"Data kind: {dataset.data_kind}{ambiguity}",
        *dataset.notes,
        *_describe_folds(plan),
        f"Grid: {grid.name} ({summary}){overrides}; {grid.search} search; "
        f"seed{'s' * (len(grid.seeds) > 1)} {', '.join(map(str, grid.seeds))}",
        f"Device: {len(devices)} × {devices[0].device_kind}, {' and '.join(sorted(precisions))}",
    ]
    return "\n".join(map(escape_control_characters, lines))


def _describe_folds(plan: Plan) -> list[str]:
    if plan.table.valid:
        return []
    if plan.table.rows.timestamps is not None:
        return ["The train and validation rows are pooled, and the latest are the one fold."]
    fold_count = max(len(task.folds.indices) for task in plan.tasks.values())
    return [f"Each seed pools the train and validation rows, and draws {fold_count} fold(s) anew."]


def format_dry_run(run: GridRun) -> str:
    """List the trials, the number already stored, and the estimated time and memory."""
    plan = run.plan
    scores, decisions = plan.store.read_state(plan.table.fingerprint)
    rungs = []
    for rung in plan.rungs:
        while rung.id in decisions and (next_rung := rung.make_next_rung(decisions[rung.id])):
            rung = next_rung
        rungs.append(rung)
    stages = list_remaining_stages(plan, rungs, scores)
    require_resources(plan, stages)
    seconds, memory_bytes = estimate_cost(plan, stages)
    memory_bytes += psutil.Process().memory_info().rss * plan.layout.is_on_cpu
    lines = ["", "Trials:"]
    for rung in {rung.contest_id: rung for rung in plan.rungs}.values():
        axes = describe_axes(rung.contest.axes)
        text = f"{rung.contest.name}, {len(rung.full_trials):,} for each seed: {axes}"
        lines += textwrap.wrap(escape_control_characters(text), 100, subsequent_indent="    ")
    rung_suffix = " in the first rung" if plan.grid.search == "halving" else ""
    trial_ids = {trial.id for rung in plan.rungs for trial in rung.trials}
    return "\n".join(
        [
            *lines,
            f"\n{len(trial_ids):,} distinct trials{rung_suffix}, "
            f"of which {escape_control_characters(run.store_path)} "
            f"has {len(trial_ids & scores.keys()):,}.",
            f"Estimated for the rest: {format_duration(seconds)} "
            f"and {format_bytes(memory_bytes)} of memory.",
        ]
    )
