"""Resolving a `Grid` and a table into contests with all their settings."""

from adapted_dbn.data import Dataset
from adapted_dbn.data.training_table import Table
from adapted_dbn.errors import InputError
from adapted_dbn.recipes.candidates import choose_gaussian_defaults
from adapted_dbn.recipes.classification import make_classifier_candidates
from adapted_dbn.recipes.density import make_density_candidates
from adapted_dbn.recipes.paper import PAPER_DROPOUT
from adapted_dbn.recipes.summary import summarize_data
from adapted_dbn.results.paper import TITLES, WITH_DROPOUT
from adapted_dbn.sweep.axes import Axes
from adapted_dbn.sweep.few_labels import mask_labels
from adapted_dbn.sweep.grid import Contest, Grid
from adapted_dbn.sweep.presets import (
    AVERAGE_PROTOCOL,
    PAPER_PROTOCOL,
    PRESETS,
    TUNED_PROTOCOL,
    Preset,
    Protocol,
)
from adapted_dbn.sweep.search_space import SearchSpace
from adapted_dbn.training.methods import AUTO, Method, get_method


def choose_grid_name(grid: Grid, data: Dataset | Table) -> str:
    if grid.contests:
        return grid.name or "custom"
    is_whole_benchmark = data.source and data.classes and not any(grid.axes.get("labels", ()))
    return grid.name or ("quick" if is_whole_benchmark else "tuned")


def choose_protocol(grid: Grid, data: Dataset | Table) -> Protocol:
    """Return the paper's protocol for its axes and for custom contests, else a tuned one."""
    if grid.contests or (data.classes and PRESETS[choose_grid_name(grid, data)].make_axes):
        return PAPER_PROTOCOL
    return AVERAGE_PROTOCOL if data.classes and data.data_kind != "images" else TUNED_PROTOCOL


def make_contests(grid: Grid, table: Table, trains_once: bool = False) -> list[Contest]:
    """Return the grid's contests on `table`. `trains_once` means that no row is held out."""
    contests = []
    for labels in [{"labels": (count,)} for count in grid.axes.get("labels", ())] or [{}]:
        space = grid.space.apply_overrides(SearchSpace(labels))
        suffix = "".join(f", {count:,} labels" for count in labels.get("labels", ()) if count)
        base_contests = grid.contests or _make_preset_contests(grid, table, space, trains_once)
        contests += [contest.apply_overrides(space, suffix) for contest in base_contests]
    for contest in contests:
        _check_method(contest.method, table)
        _check_contest(contest, grid, table)
    return contests


def _make_preset_contests(
    grid: Grid, table: Table, space: SearchSpace, trains_once: bool
) -> list[Contest]:
    overrides = {name: space.list_values(name) for name in space.fixed_names}
    preset = PRESETS[choose_grid_name(grid, table)]
    contests = []
    default_names = preset.methods if table.classes else ("rbm",)
    if choose_protocol(grid, table).averages:
        default_names += (AUTO.name,)
    for method in grid.methods or map(get_method, default_names):
        _check_method(method, table)
        contest = _make_preset_contest(preset, table, method, overrides, trains_once)
        contests.append(contest)
        if method.name in preset.also_with_dropout and "dropout" not in overrides:
            dropout = SearchSpace({"dropout": PAPER_DROPOUT})
            contests.append(contest.apply_overrides(dropout, WITH_DROPOUT))
    return contests


def _make_preset_contest(
    preset: Preset, table: Table, method: Method, overrides: Axes, trains_once: bool
) -> Contest:
    title = TITLES.get(method.name, method.name)
    if not method.classifies:
        if preset.density_budget is None:
            raise InputError(
                f"grid 'paper' needs labels, which {method.name} does not use; "
                "use 'tuned' or 'quick'"
            )
        budget = "once" if trains_once else preset.density_budget
        candidates = make_density_candidates(table, overrides, budget)
    elif preset.make_axes:
        axes = preset.make_axes(table, method) | choose_gaussian_defaults(overrides)
        return Contest(title, method, **axes)
    else:
        label_count, *_ = overrides.get("labels", (0,))
        summary = summarize_data(mask_labels(table, label_count, seed=0))
        candidates = make_classifier_candidates(summary, method, overrides, trains_once)
    return Contest(title, method).replace_candidates(candidates)


def _check_method(method: Method, table: Table) -> None:
    if method.classifies and not table.classes:
        raise InputError(
            f"{method.name} needs labels, and {table.name} has none; "
            "set label_column or use the method rbm"
        )
    if table.classes and not method.classifies:
        raise InputError(
            f"{method.name} is selected by likelihood, so it needs a grid of its own; "
            "remove it or the classifiers from methods"
        )


def _check_contest(contest: Contest, grid: Grid, table: Table) -> None:
    name = contest.method.name
    masks_labels = any(contest.list_values("labels"))
    if any(contest.list_values("consistency")) and not masks_labels and table.is_labelled.all():
        raise InputError(
            f"consistency needs rows without a label, and {table.name} has none; "
            "add unlabelled rows, set labels, or set consistency to 0"
        )
    if contest.method.classifies:
        return
    if masks_labels:
        raise InputError(f"labels does not apply to {name}, which is unsupervised; remove labels")
    if grid.axes.get("metric", ("nll",)) != ("nll",):
        raise InputError(f"the metric of {name} is nll; got {grid.axes['metric'][0]!r}")
    is_density = {
        visible == "gaussian" or (visible == "mixed" and bins > 0)
        for visible in contest.list_values("visible")
        for bins in contest.list_values("bins")
    }
    if len(is_density) > 1:
        raise InputError(
            "binary units without bins give no density for real columns, so they cannot "
            "be ranked against bins or Gaussian units; "
            f"got visible={contest.list_values('visible')} and "
            f"bins={contest.list_values('bins')}. Run them as two grids"
        )
