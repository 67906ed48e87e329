"""Figures of the validation score against one hyperparameter."""

import os
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from adapted_dbn.errors import InputError
from adapted_dbn.report.filters import load_filtered_rows
from adapted_dbn.report.plots import LINES_PER_PANEL, create_panels, draw_mean_and_range
from adapted_dbn.report.style import use_style
from adapted_dbn.results.sweeps import Sweep, find_sweeps, is_numeric
from adapted_dbn.results.tables import format_evaluation_hint, load_tables
from adapted_dbn.results.text import format_metric_name, format_value
from adapted_dbn.settings import to_tuple

_MIN_LOG_RATIO = 10  # Of the largest value to the smallest, for a logarithmic axis.
_MIN_TICK_DISTANCE = 0.08  # As a fraction of the axis. Closer labels would overlap.
_MAX_LABEL_CHARACTERS = 40  # That fit along the x axis. Longer category labels are rotated.
_DODGE_WIDTH = 0.5  # The fraction of a category's width over which its markers are spread.


def plot_sensitivity(
    store: str | os.PathLike[str],
    hyperparameter: str,
    *,
    dataset: str | Sequence[str] = (),
    grid: str | Sequence[str] = (),
    methods: str | Sequence[str] = (),
) -> Figure:
    """Plot the validation score against a hyperparameter, with a panel per dataset and grid.

    A discrete or categorical axis shows the best score at each value, as the mean and range over
    seeds. An axis of a random search shows every trial. Test scores are not used.

    Parameters
    ----------
    store : str or path-like
        Directory of the store.
    hyperparameter : str
        A built-in or user-defined hyperparameter. It must vary within a finished contest, or
        between contests of one grid that are otherwise equal.
    dataset, grid, methods : str or sequence of str, optional
        Names that restrict the figure, as the flags of `report` do.

    Returns
    -------
    figure : matplotlib.figure.Figure
        Its `savefig` embeds TrueType fonts.

    Raises
    ------
    InputError
        If no finished contest matches the filters, or `hyperparameter` does not vary in them.
    """
    filters = {"dataset": to_tuple(dataset), "grid": to_tuple(grid), "methods": to_tuple(methods)}
    sweeps = group_sweeps(*load_filtered_rows(store, filters))
    if hyperparameter not in sweeps:
        names = ", ".join(sweeps) or "none"
        hint = format_evaluation_hint(load_tables(store))
        raise InputError(
            f"must vary in a finished contest (varied: {names}); got {hyperparameter!r}{hint}",
            parameter="hyperparameter",
        )
    with use_style():
        return plot_sweeps(sweeps[hyperparameter])


def group_sweeps(winners: pd.DataFrame, trials: pd.DataFrame) -> dict[str, list[Sweep]]:
    """Return the sweeps of each hyperparameter."""
    sweeps = defaultdict(list)
    for sweep in find_sweeps(winners, trials):
        sweeps[sweep.hyperparameter].append(sweep)
    return dict(sweeps)


def plot_sweeps(sweeps: Sequence[Sweep]) -> Figure:
    """Plot `sweeps`, which all vary the same hyperparameter."""
    groups = defaultdict(list)
    for sweep in sweeps:
        groups[sweep.data, sweep.grid, sweep.metric].append(sweep)
    panels = [
        group[start : start + LINES_PER_PANEL]
        for group in groups.values()
        for start in range(0, len(group), LINES_PER_PANEL)
    ]
    titles = [f"{panel[0].data}\n{panel[0].grid}" for panel in panels]
    figure, all_axes = create_panels(titles, (4.2, 3.8))
    names = list(dict.fromkeys(sweep.name for sweep in sweeps))
    for axes, panel in zip(all_axes, panels, strict=True):
        # A contest keeps its colour across panels, if the ten default colours suffice.
        colour_order = names if len(names) <= 10 else [sweep.name for sweep in panel]
        _draw_panel(axes, panel, [f"C{colour_order.index(sweep.name)}" for sweep in panel])
    return figure


def _draw_panel(axes: Axes, sweeps: Sequence[Sweep], colours: Sequence[str]) -> None:
    metric = sweeps[0].metric
    is_error = metric.endswith("error")
    scaled = [
        sweep._replace(points=sweep.points.assign(score=sweep.points.score * 100))
        if is_error
        else sweep
        for sweep in sweeps
    ]
    values = pd.concat(sweep.points.value for sweep in sweeps).drop_duplicates()
    if is_numeric(values):
        for sweep, colour in zip(scaled, colours, strict=True):
            _draw_numeric_sweep(axes, sweep, colour)
        _scale_x_axis(axes, np.sort(values.to_numpy(float)))
        # Below the axes, where it hides no trial.
        axes.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, -0.2),
            ncols=2,
            fontsize="x-small",
            frameon=False,
        )
    else:
        categories = sorted(set(values.map(format_value)))
        offsets = np.linspace(-_DODGE_WIDTH / 2, _DODGE_WIDTH / 2, len(sweeps) + 2)[1:-1]
        for sweep, colour, offset in zip(scaled, colours, offsets, strict=True):
            _draw_categorical_sweep(axes, sweep, colour, categories, offset)
        _label_categories(axes, categories)
        axes.legend(fontsize="x-small")
    _scale_y_axis(axes)
    axes.set_xlabel(sweeps[0].hyperparameter)
    axes.set_ylabel(f"validation {format_metric_name(metric)}" + ", %" * is_error)


def _compute_best_scores(points: pd.DataFrame) -> pd.DataFrame:
    """Return the lowest score for each seed (rows) and value (columns)."""
    return points.groupby(["seed", "value"]).score.min().unstack().sort_index(axis=1)


def _draw_numeric_sweep(axes: Axes, sweep: Sweep, colour: str) -> None:
    points = sweep.points.astype({"value": float})
    best = _compute_best_scores(points)
    if sweep.is_sampled:
        axes.plot(
            points.value, points.score, "o", color=colour, alpha=0.6, markersize=4, label=sweep.name
        )
    else:
        draw_mean_and_range(axes, best, color=colour, marker="o", markersize=4, label=sweep.name)
    _mark_diverged(axes, best.columns[best.isna().all()].to_numpy(float), colour)


def _draw_categorical_sweep(
    axes: Axes, sweep: Sweep, colour: str, categories: list[str], offset: float
) -> None:
    indices = sweep.points.value.map(format_value).map(categories.index)
    best = _compute_best_scores(sweep.points.assign(value=indices))
    positions = best.columns.to_numpy(float) + offset
    axes.plot(positions, best.mean(), "o", color=colour, markersize=5, label=sweep.name)
    axes.vlines(positions, best.min(), best.max(), color=colour, linewidth=1)
    _mark_diverged(axes, positions[best.isna().all()], colour)


def _mark_diverged(axes: Axes, positions: np.ndarray, colour: str) -> None:
    """Draw a cross on the top edge at each of `positions`, where no trial has a score."""
    if not len(positions):
        return
    is_labelled = any(line.get_label() == "diverged" for line in axes.lines)
    axes.plot(
        positions,
        np.ones(len(positions)),
        "x",
        color=colour,
        transform=axes.get_xaxis_transform(),
        clip_on=False,
        label=None if is_labelled else "diverged",
    )


def _label_categories(axes: Axes, categories: Sequence[str]) -> None:
    should_rotate = max(map(len, categories)) * len(categories) > _MAX_LABEL_CHARACTERS
    axes.set_xticks(
        range(len(categories)),
        categories,
        rotation=30 if should_rotate else 0,
        ha="right" if should_rotate else "center",
    )
    axes.set_xlim(-0.5, len(categories) - 0.5)


def _is_log_spaced(values: np.ndarray) -> bool:
    """Return whether the sorted, non-negative `values` are more even on a logarithmic axis.

    >>> _is_log_spaced(np.array([0, 0.001, 0.01, 0.1])), _is_log_spaced(np.linspace(0.01, 1, 9))
    (True, False)
    """
    positive = values[values > 0]
    if values[0] < 0 or positive[-1] < _MIN_LOG_RATIO * positive[0]:
        return False
    ranks = np.arange(len(positive))
    correlations = np.corrcoef([ranks, positive, np.log(positive)])[0]
    return bool(correlations[2] > correlations[1] - 1e-9)


def _scale_x_axis(axes: Axes, values: np.ndarray) -> None:
    if _is_log_spaced(values):
        if values[0] == 0:
            axes.set_xscale("symlog", linthresh=values[1], linscale=0.5)
        else:
            axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    positions = axes.xaxis.get_transform().transform(values)
    if np.diff(positions).min() >= _MIN_TICK_DISTANCE * np.ptp(positions):
        axes.set_xticks(values, map(format_value, values), fontsize="small")
        axes.set_xticks([], minor=True)


def _scale_y_axis(axes: Axes) -> None:
    """Use a logarithmic axis if failed trials would otherwise compress the good ones."""
    low, high = axes.dataLim.intervaly
    if 0 < _MIN_LOG_RATIO * low < high:
        axes.set_yscale("log")
        subs = (1, 2, 5) if high < 1000 * low else (1,)
        axes.yaxis.set_major_locator(LogLocator(subs=subs))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        # Ticks that depend on the panel's height change after the layout, and clip the label.
        axes.locator_params(axis="y", nbins=6)
