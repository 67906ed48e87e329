"""Figures of one dataset's winners and trials. Each function returns None if it has no data."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from adapted_dbn.report.style import StyledFigure
from adapted_dbn.results.sweeps import is_sampled, select_first_rung_trials

_MAX_PANEL_COLUMNS = 3
_MAX_PANELS = 18
_MAX_HEATMAP_VALUES = 12  # Along one axis. The labels of more cells would overlap.
LINES_PER_PANEL = 7
_COLOURS = colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])  # Saturated colours first.


def create_panels(
    titles: Sequence[str], size: tuple[float, float] = (4.2, 3.3)
) -> tuple[Figure, list[Axes]]:
    column_count = 2 if len(titles) == 4 else min(len(titles), _MAX_PANEL_COLUMNS)
    row_count = -(-len(titles) // column_count)
    figure = StyledFigure((size[0] * column_count, size[1] * row_count), layout="constrained")
    return figure, [
        figure.add_subplot(row_count, column_count, i + 1, title=t) for i, t in enumerate(titles)
    ]


def plot_activation_function(p: float = 0.5) -> Figure:
    """Plot Eq. 4 as an activation function (the paper's Fig. 2)."""
    figure, (axes,) = create_panels([f"Eq. 4 as an activation function, p = {p}"])
    x = np.linspace(-8, 8, 200)
    sigmoid = 1 / (1 + np.exp(-x))
    axes.plot(x, p * sigmoid + 1 - p, label="code 1")
    axes.plot(x, p * sigmoid, label="code 0")
    axes.plot(x, sigmoid, "--", color="grey", label="sigmoid")
    axes.set(xlabel="input to the hidden unit", ylabel="activation")
    axes.legend()
    return figure


def _create_grid_panels(rows: pd.DataFrame) -> tuple[Figure, Iterator[tuple[Axes, pd.DataFrame]]]:
    """Create one panel per grid, or several if it has over `LINES_PER_PANEL` lines."""
    line_indices = rows.groupby("grid").row.transform(lambda names: names.factorize()[0])
    groups = list(rows.groupby(["grid", line_indices // LINES_PER_PANEL], sort=False))[:_MAX_PANELS]
    figure, axes = create_panels([name for (name, _), _ in groups])
    return figure, zip(axes, (group for _, group in groups), strict=True)


def _drop_duplicate_grids(winners: pd.DataFrame) -> pd.DataFrame:
    """Return the tested winners, without grids whose winners all occur in earlier grids."""
    tested = winners.dropna(subset="test_error")
    return tested[tested.grid.isin(tested.drop_duplicates(["trial", "refit"]).grid)]


def draw_mean_and_range(axes: Axes, by_seed: pd.DataFrame, **style: Any) -> None:
    """Draw the column means of `by_seed` as a line, and the range over seeds as a band."""
    (line,) = axes.plot(by_seed.mean(), **style)
    band = by_seed.columns.astype(float), by_seed.min(), by_seed.max()
    axes.fill_between(*band, color=line.get_color(), alpha=0.15, linewidth=0)


def plot_error_by_seed(winners: pd.DataFrame, trials: pd.DataFrame) -> Figure | None:
    multi_seed = (
        _drop_duplicate_grids(winners).groupby("grid").filter(lambda grid: grid.seed.nunique() > 1)
    )
    if multi_seed.empty:
        return None
    grids = dict(list(multi_seed.groupby("grid"))[:_MAX_PANELS])
    height = 1.2 + 0.25 * max(grid.row.nunique() for grid in grids.values())
    figure, all_axes = create_panels(list(grids), (5, height))
    for axes, grid in zip(all_axes, grids.values(), strict=True):
        errors = (100 * grid.test_error).groupby(grid.row, sort=False)
        positions, names = grid.row.factorize()
        errorbar_style = {
            "xerr": errors.std().fillna(0),
            "fmt": "|",
            "color": "black",
            "markersize": 12,
        }
        axes.errorbar(errors.mean(), range(len(names)), **errorbar_style, linewidth=1)
        axes.plot(100 * grid.test_error, positions, "o", alpha=0.6, markersize=5)
        axes.set_yticks(range(len(names)), names, fontsize="small")
        axes.set(xlabel="test error, %", ylim=(len(names) - 0.5, -0.5))
    return figure


def plot_error_by_epoch(winners: pd.DataFrame, trials: pd.DataFrame) -> Figure | None:
    tested = _drop_duplicate_grids(winners).dropna(subset="valid_error_curve")
    if tested.empty:
        return None
    figure, groups = _create_grid_panels(tested)
    for axes, group in groups:
        min_errors = []
        for name, seed_rows in group.groupby("row", sort=False):
            curves = 100 * pd.DataFrame(seed_rows.valid_error_curve.tolist())
            draw_mean_and_range(
                axes, curves.rename(columns=lambda e: e + 1), label=name, linewidth=1
            )
            min_errors.append(curves.mean().min())
        # Cap the y axis: early epochs or a failed method would compress the other curves.
        y_max = max(
            3 * np.median(min_errors), 1.3 * min(max(min_errors), 6 * np.median(min_errors)), 8
        )
        axes.set(xlabel="fine-tuning epoch", ylabel="validation error, %", ylim=(0, y_max))
        axes.legend(fontsize="x-small")
    return figure


def plot_error_by_label_count(winners: pd.DataFrame, trials: pd.DataFrame) -> Figure | None:
    semi_supervised = winners[winners.labels > 0].dropna(subset="test_error")
    if semi_supervised.labels.nunique() < 2:
        return None
    figure, groups = _create_grid_panels(
        semi_supervised.assign(
            row=semi_supervised.row.str.replace(r", [\d,]+ labels", "", regex=True)
        )
    )
    for axes, group in groups:
        for name, line in group.groupby("row", sort=False):
            errors = 100 * line.pivot_table("test_error", "seed", "labels")
            draw_mean_and_range(axes, errors, marker="o", label=name)
        axes.set(xscale="log", xlabel="labels", ylabel="test error, %", ylim=(0, None))
        axes.set_xticks(group.labels.unique(), [f"{n:,.0f}" for n in group.labels.unique()])
        axes.minorticks_off()
        axes.legend(fontsize="x-small")
    return figure


def plot_error_by_learning_rates(winners: pd.DataFrame, trials: pd.DataFrame) -> Figure | None:
    heatmaps: dict[str, pd.DataFrame] = {}
    for (grid, name), contest in winners.groupby(["grid", "row"], sort=False):
        rates = ["pretrain_lr", "finetune_lr"]
        candidates = select_first_rung_trials(contest, trials)
        varied = [rate for rate in rates if candidates[rate].nunique() > 1]
        if any(is_sampled(candidates, rate) for rate in varied):
            continue  # A random search leaves most cells empty.
        best_by_seed = 100 * candidates.groupby(["seed", *rates]).valid_error.min()
        errors = best_by_seed.groupby(rates).mean()
        if errors.notna().sum() > 1 and max(errors.unstack().shape) <= _MAX_HEATMAP_VALUES:
            heatmaps[f"{name}\n{grid}"] = errors.unstack()
    if not heatmaps:
        return None
    heatmaps = dict(sorted(heatmaps.items(), key=lambda item: -item[1].size)[:_MAX_PANELS])
    figure, all_axes = create_panels(list(heatmaps), (3.6, 3.2))
    finite = np.concatenate([errors.stack().dropna() for errors in heatmaps.values()]).clip(0.3)
    colour_norm = LogNorm(finite.min(), finite.max() * 1.01)
    for axes, errors in zip(all_axes, heatmaps.values(), strict=True):
        axes.imshow(
            errors.clip(lower=0.3),
            cmap="viridis_r",
            norm=colour_norm,
            origin="lower",
            aspect="auto",
        )
        axes.set_xticks(range(errors.shape[1]), [f"{rate:g}" for rate in errors.columns])
        axes.set_yticks(range(errors.shape[0]), [f"{rate:g}" for rate in errors.index])
        axes.set(xlabel="fine-tuning rate", ylabel="pretraining rate")
        for (row, column), error in np.ndenumerate(errors):
            colour = "white" if colour_norm(max(error, 0.3)) > 0.5 else "black"
            text = "–" if np.isnan(error) else f"{error:.1f}"
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize="small")
    return figure


def plot_error_by_cost(winners: pd.DataFrame, trials: pd.DataFrame) -> Figure | None:
    tested = _drop_duplicate_grids(winners)
    if tested.empty:
        return None
    tested = tested.assign(seconds=tested.pretrain_seconds + tested.finetune_seconds)
    views = {"size": ("parameters", tested)}
    timed = tested[tested.seconds > 0]  # Trials from a user's own loop may have no timing.
    views |= {f"time on {name}": ("seconds", rows) for name, rows in timed.groupby("device")}
    point_count = tested.groupby(["grid", "row"]).ngroups
    figure, all_axes = create_panels(list(views), (5, max(3.5, 0.17 * point_count)))
    grids = list(tested.grid.unique())
    rows = list(tested.row.unique())
    for axes, (cost, view_rows) in zip(all_axes, views.values(), strict=True):
        means = view_rows.groupby(["grid", "row"], sort=False)[[cost, "test_error"]].mean()
        for (grid, name), mean in means.iterrows():
            style = {
                "marker": "osD^v<>P*X"[grids.index(grid) % 10],
                "color": _COLOURS[rows.index(name) % len(_COLOURS)],
            }
            axes.plot(mean[cost], 100 * mean.test_error, ls="", label=f"{name} ({grid})", **style)
        axes.set(xscale="log", xlabel=f"{cost} of the winning trial", ylabel="test error, %")
        axes.set_xlim(means[cost].min() / 2, means[cost].max() * 2)
        # Logarithmic above 1%, so that a failed method does not compress the others.
        axes.set_yscale("symlog", linthresh=1, linscale=0.3)
        axes.set_yticks((0, 1, 2, 3, 5, 10, 20, 30, 50, 100))
        axes.set_ylim(70 * tested.test_error.min(), 130 * tested.test_error.max() + 0.5)
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_formatter=NullFormatter())
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(StrMethodFormatter("{x:,.9g}"))
    figure.legend(
        *all_axes[0].get_legend_handles_labels(), loc="outside right upper", fontsize="x-small"
    )
    return figure
