"""Figures of one dataset's density models. Each function returns None if it has no data."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from adapted_dbn.report.model_plots import tile_images
from adapted_dbn.report.plots import create_panels
from adapted_dbn.results.densities import parse_test_details, select_best_winner
from adapted_dbn.results.sweeps import list_varied_hyperparameters
from adapted_dbn.results.text import format_value
from adapted_dbn.serialization.model_file import read_model

_MAX_CURVES = 12
_MAX_COLUMNS = 12
_MAX_FILTERS = 48


def _parse_best_details(winners: pd.DataFrame) -> dict[str, Any]:
    return next(iter(parse_test_details(select_best_winner(winners))), {})


def plot_nll_by_epoch(winners: pd.DataFrame, trials: pd.DataFrame) -> Figure | None:
    if (best := select_best_winner(winners)).empty:
        return None
    winner = best.iloc[0]
    if len(winner.checkpoint_epochs) < 2:
        return None
    figure, (winner_axes, candidate_axes) = create_panels(
        ["The winner", "Its rivals, on the validation rows"], (5.2, 3.6)
    )
    epochs = winner.checkpoint_epochs
    ais_curves = (winner.valid_nll_curve, winner.valid_nll_reverse_curve)
    winner_axes.plot(
        epochs, ais_curves[0], marker="o", markersize=3, label="validation, forward AIS"
    )
    winner_axes.fill_between(epochs, *ais_curves, alpha=0.2, linewidth=0, label="up to reverse AIS")
    winner_axes.plot(epochs, winner.train_nll_curve, marker="o", markersize=3, label="training")
    winner_axes.axvline(winner.kept_epoch, color="grey", linestyle=":", label="kept")
    candidates = trials[trials.trial.isin(winner.candidates)].dropna(subset="valid_nll")
    varied_axes = list_varied_hyperparameters(candidates)
    for _, candidate in candidates.nsmallest(_MAX_CURVES, "valid_nll").iterrows():
        label = " ".join(f"{name}={format_value(candidate[name])}" for name in varied_axes)
        candidate_axes.plot(
            candidate.checkpoint_epochs, candidate.valid_nll_curve, label=label or winner.row
        )
    for axes in (winner_axes, candidate_axes):
        axes.set(xlabel="epoch", ylabel="negative log-likelihood, nats")
        axes.legend(fontsize="x-small")
    return figure


def plot_moments(winners: pd.DataFrame, trials: pd.DataFrame) -> Figure | None:
    details = _parse_best_details(winners)
    titles = {"means": "Means of the units", "pairs": "Covariances between columns' units"}
    moments_by_title = {
        title: details[key]
        for key, title in titles.items()
        if details and details[key]["points"][0]
    }
    if not moments_by_title:
        return None
    figure, all_axes = create_panels(list(moments_by_title), (4.4, 4.2))
    for axes, (title, moment) in zip(all_axes, moments_by_title.items(), strict=True):
        limits = [np.min(moment["points"]), np.max(moment["points"])]
        axes.plot(limits, limits, ":", color="grey")
        axes.plot(*moment["points"], "o", markersize=3, alpha=0.5)
        pearson = "" if moment["pearson"] is None else f"\nPearson {moment['pearson']:.3f}"
        axes.set(title=title + pearson, xlabel="training rows", ylabel="fresh samples")
    return figure


def plot_samples(winners: pd.DataFrame, trials: pd.DataFrame) -> Figure | None:
    details = _parse_best_details(winners)
    if "pictures" in details:
        return _plot_image_samples(details)
    return (
        _plot_column_marginals(details["columns"][:_MAX_COLUMNS])
        if details.get("columns")
        else None
    )


def _plot_image_samples(details: dict[str, Any]) -> Figure:
    pixels = np.frombuffer(bytes.fromhex(details["pictures"]), np.uint8)
    shape = details["shape"]
    data_and_samples = pixels.reshape(2, 4, -1, shape[0] * shape[1]) / 255
    figure, all_axes = create_panels(["Training rows", "Fresh samples"], (5, 3.6))
    for axes, images in zip(all_axes, data_and_samples, strict=True):
        # A non-image row is drawn as one line of pixels.
        image = tile_images(images, shape) if shape[0] > 1 else images.reshape(-1, shape[1])
        style: dict[str, Any] = {
            "aspect": "equal" if shape[0] > 1 else "auto",
            "interpolation": "nearest",
        }
        axes.imshow(image, cmap="gray", vmin=0, vmax=1, **style)
        axes.set_axis_off()
    return figure


def _plot_column_marginals(columns: list[dict[str, Any]]) -> Figure:
    figure, all_axes = create_panels([column["name"][:40] for column in columns], (3.6, 2.3))
    for axes, column in zip(all_axes, columns, strict=True):
        positions = np.arange(len(column["states"]))
        for offset, key, label in ((-0.2, "data", "training rows"), (0.2, "samples", "samples")):
            axes.bar(positions + offset, column[key], 0.4, label=label)
        states = [state[:12] for state in column["states"]]
        should_rotate = sum(map(len, states)) > 36
        axes.set_xticks(positions, states, fontsize="x-small", rotation=90 * should_rotate)
    all_axes[0].legend(fontsize="x-small")
    return figure


def plot_filters(winners: pd.DataFrame, trials: pd.DataFrame) -> Figure | None:
    if not len(paths := select_best_winner(winners).model.dropna()):
        return None
    weights = read_model(paths.iloc[0]).rbms[0]["weights"]
    shape = _parse_best_details(winners).get("shape")
    filters = weights[np.argsort(-np.linalg.norm(weights, axis=1))[:_MAX_FILTERS]]
    filters = filters / abs(filters).max(1, keepdims=True).clip(1e-30)
    figure, (axes,) = create_panels(["The strongest hidden units' weights"], (10, 3.8))
    style: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -1, "vmax": 1, "interpolation": "nearest"}
    if shape and shape[0] > 1:
        row_count = min(4, len(filters))
        tiles = filters[: len(filters) // row_count * row_count].reshape(
            row_count, -1, weights.shape[1]
        )
        axes.imshow(tile_images(tiles, shape), **style)
        axes.set_axis_off()
    else:
        axes.imshow(filters, aspect="auto", **style)
        axes.set(xlabel="visible unit", ylabel="hidden unit")
    return figure


PLOTS = {
    "likelihood": (
        plot_nll_by_epoch,
        "The likelihood at checkpoints of training, by a short run of AIS.",
    ),
    "samples": (plot_samples, "Training rows beside the winner's samples."),
    "moments": (
        plot_moments,
        "The winner's samples against the training rows. The dotted line is equality.",
    ),
    "filters": (plot_filters, "Each unit's weights are scaled to its largest. Red is positive."),
}
