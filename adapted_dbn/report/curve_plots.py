"""ROC and calibration curves for user-supplied data, with one row of panels per grid."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from adapted_dbn.results.class_metrics import FALSE_POSITIVE_RATES
from adapted_dbn.results.scoreboard_tables import Scoreboard

_MAX_GRIDS = 6


def plot_roc_and_calibration(scoreboards: Mapping[str, Scoreboard]) -> Figure | None:
    entries = list(scoreboards.items())[:_MAX_GRIDS]
    if not entries:
        return None
    figure = Figure((9, 3.9 * len(entries)), layout="constrained")
    for (roc_axes, calibration_axes), (grid, scoreboard) in zip(
        figure.subplots(len(entries), 2, squeeze=False), entries, strict=True
    ):
        for model in scoreboard.winners + scoreboard.baselines[:-1]:  # The prior is the diagonal.
            style = {"linestyle": "-" if model in scoreboard.winners else "--", "label": model.name}
            _draw_curves(roc_axes, calibration_axes, model.details[0], style)
        _label_axes(roc_axes, calibration_axes, grid, scoreboard.curve_class)
    return figure


def _draw_curves(
    roc_axes: Axes, calibration_axes: Axes, details: dict[str, Any], style: dict[str, Any]
) -> None:
    if "roc" in details:
        roc_axes.plot([0, *FALSE_POSITIVE_RATES], [0, *details["roc"]], **style)
    calibration_axes.plot(*np.transpose(details["calibration"]), marker="o", markersize=4, **style)


def _label_axes(roc_axes: Axes, calibration_axes: Axes, grid: str, class_label: str | None) -> None:
    subtitle = (
        "each class against the rest, averaged" if class_label is None else f"class {class_label}"
    )
    roc_axes.set(title=f"ROC, {grid}\n{subtitle}", xlabel="false positive rate", ylabel="recall")
    subtitle = "the predicted class" if class_label is None else f"class {class_label}"
    calibration_axes.set(
        title=f"Calibration, {grid}\n{subtitle}",
        xlabel="predicted probability",
        ylabel="observed fraction",
    )
    for axes in (roc_axes, calibration_axes):
        limits = [min(axes.dataLim.min), max(axes.dataLim.max)] if axes.lines else [0, 1]
        axes.plot(limits, limits, ":", color="grey")
        axes.locator_params(nbins=6)
    calibration_axes.legend(fontsize="small")
