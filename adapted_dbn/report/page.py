"""Render a store as an HTML page, PNG and PDF figures, and CSV, Markdown and LaTeX tables."""

import base64
import dataclasses
import io
import warnings
from pathlib import Path
from typing import NamedTuple

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from adapted_dbn.platform.atomic import open_atomic_writer
from adapted_dbn.report import density_plots, model_plots, plots
from adapted_dbn.report.curve_plots import plot_roc_and_calibration
from adapted_dbn.report.filters import Filters, load_filtered_rows
from adapted_dbn.report.sensitivity import group_sweeps, plot_sweeps
from adapted_dbn.report.style import use_style
from adapted_dbn.report.table_files import build_report_tables, format_table_files
from adapted_dbn.results import densities, scoreboard_tables
from adapted_dbn.results.paper import has_mismatched_code
from adapted_dbn.results.scoreboard_tables import Scoreboard
from adapted_dbn.results.text import format_difference, format_metric_name, sanitize_file_name
from adapted_dbn.serialization.model_file import SavedModel, read_model

CaptionedFigures = dict[str, tuple[Figure | None, str]]
"""Maps a name to a figure and its caption."""

_SENSITIVITY_CAPTION = (
    "Validation score by {}: the best trial at each value, as the seeds' mean and range, or every "
    "trial of a random search. Halving shows its first rung."
)
_CURVES_CAPTION = (
    "Each method's first seed, on the test rows. The dotted line is guessing on the left, "
    "and probabilities that come true as often as they claim on the right."
)
_PLOTS = {
    "seeds": (
        plots.plot_error_by_seed,
        "Each seed's test error, with their mean and standard deviation.",
    ),
    "labels": (
        plots.plot_error_by_label_count,
        "Test error by the number of labels: the seeds' mean and range.",
    ),
    "epochs": (
        plots.plot_error_by_epoch,
        "The winners' validation error by epoch: the seeds' mean and range.",
    ),
    "rates": (
        plots.plot_error_by_learning_rates,
        "The best validation error in % at each pair of rates. Halving shows its first rung.",
    ),
    "cost": (
        plots.plot_error_by_cost,
        "Test error against size and wall-clock time, which other work on the machine inflates.",
    ),
}
_MODEL_PLOTS = {
    "filters": (
        model_plots.plot_filters,
        "The strongest pretrained filters in each of Prop1's blocks.",
    ),
    "activations": (
        model_plots.plot_activations,
        "Mean activation of the top pretrained layer, with no code applied.",
    ),
    "samples": (model_plots.plot_class_samples, "Samples held to each class by its code."),
}
_MAX_MODELS = 6


class SavedFigure(NamedTuple):
    name: str
    caption: str
    png: str  # Base64-encoded.


def write_report(
    store: Path, output_directory: Path, filters: Filters, baseline: str | None = None
) -> Path:
    """Write the report of `store` to `output_directory`, and return the path of its page."""
    winners, trials = load_filtered_rows(store, filters, curves=True)
    tables = build_report_tables(winners, trials, baseline)
    density_winners = dict(list(winners[densities.is_density_model(winners)].groupby("data")))
    # The figures' font lacks glyphs for non-Latin labels; the HTML still shows them.
    with use_style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        activation_figure = _save_figure(
            output_directory,
            "activation",
            plots.plot_activation_function(),
            "The adapted activation of Eq. 4.",
        )
        figures = {
            data: _save_figures(
                output_directory,
                f"{index}-{sanitize_file_name(data).strip('_')}",
                _plot_density_figures(rows, trials)
                if data in density_winners
                else _plot_classifier_figures(rows, trials, tables.scoreboards[data]),
            )
            for index, (data, rows) in enumerate(winners.groupby("data", sort=False), start=1)
        }
    page = _load_template().render(
        scoreboards=tables.scoreboards,
        advice_by_grid=tables.advice,
        pivots=tables.pivots,
        likelihoods=tables.likelihoods,
        samples={data: densities.tabulate_samples(rows) for data, rows in density_winners.items()},
        summary=tables.summary,
        differences=list(tables.differences.itertuples()),
        chosen_settings=tables.chosen_settings,
        activation_figure=activation_figure,
        figures=figures,
        trials=trials,
        winners=winners,
    )
    files = format_table_files(tables) | {"index.html": page}
    for name, text in files.items():
        _write_file(output_directory / name, text.encode())
    return output_directory / "index.html"


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return environment.get_template(
        "page.html",
        globals={
            "tabulate_scores": scoreboard_tables.tabulate_scores,
            "tabulate_recall": scoreboard_tables.tabulate_recall,
            "tabulate_confusion_matrices": scoreboard_tables.tabulate_confusion_matrices,
            "has_uncertain_likelihood": densities.has_uncertain_likelihood,
            "uncertain_likelihood_note": densities.UNCERTAIN_LIKELIHOOD_NOTE,
            "nll_note": densities.NLL_NOTE,
            "format_difference": format_difference,
            "format_metric_name": format_metric_name,
        },
    )


def _plot_classifier_figures(
    winners: pd.DataFrame, trials: pd.DataFrame, scoreboards: dict[str, Scoreboard]
) -> CaptionedFigures:
    models = _load_representative_models(winners)
    figures = {"curves": (plot_roc_and_calibration(scoreboards), _CURVES_CAPTION)}
    figures |= {name: (plot(winners, trials), caption) for name, (plot, caption) in _PLOTS.items()}
    figures |= _plot_sensitivity_figures(winners, trials)
    figures |= {
        name: (plot_models(models), caption)
        for name, (plot_models, caption) in _MODEL_PLOTS.items()
    }
    return figures


def _plot_density_figures(winners: pd.DataFrame, trials: pd.DataFrame) -> CaptionedFigures:
    figures: CaptionedFigures = {
        name: (plot(winners, trials), caption)
        for name, (plot, caption) in density_plots.PLOTS.items()
    }
    return figures | _plot_sensitivity_figures(winners, trials)


def _plot_sensitivity_figures(winners: pd.DataFrame, trials: pd.DataFrame) -> CaptionedFigures:
    figures: CaptionedFigures = {}
    for index, (hyperparameter, sweeps) in enumerate(group_sweeps(winners, trials).items()):
        name = sanitize_file_name(hyperparameter).lower()
        # Truncation and case folding could give two hyperparameters the same file name.
        suffix = "" if name == hyperparameter else f"-{index}"
        caption = _SENSITIVITY_CAPTION.format(hyperparameter)
        figures[f"sensitivity-{name}{suffix}"] = plot_sweeps(sweeps), caption
    return figures


def _save_figures(
    output_directory: Path, prefix: str, figures: CaptionedFigures
) -> dict[str, SavedFigure]:
    return {
        name: _save_figure(output_directory, f"{prefix}-{name}", figure, caption)
        for name, (figure, caption) in figures.items()
        if figure is not None
    }


def _load_representative_models(winners: pd.DataFrame) -> dict[str, SavedModel]:
    """Load the first saved model of each pretrained method, from the grid with the most methods."""
    saved = winners.dropna(subset=["model", "pretrain_lr"])
    method_counts = saved.groupby("grid").method.transform("nunique")
    order = method_counts.sort_values(ascending=False, kind="stable").index
    first = saved.loc[order].drop_duplicates(["method", "code"])
    models = {}
    for row, is_mismatched in zip(
        first[:_MAX_MODELS].itertuples(), has_mismatched_code(first), strict=False
    ):
        model = read_model(row.model)
        if is_mismatched:  # Rename it, as sampling infers the block code from the name prop1.
            model = dataclasses.replace(model, method=row.row)
        models[f"{row.row} ({row.grid})"] = model
    return models


def _save_figure(output_directory: Path, name: str, figure: Figure, caption: str) -> SavedFigure:
    for suffix in ("pdf", "png"):
        figure.savefig(buffer := io.BytesIO(), format=suffix, dpi=120)
        _write_file(output_directory / f"{name}.{suffix}", buffer.getvalue())
    return SavedFigure(name, caption, base64.b64encode(buffer.getvalue()).decode())


def _write_file(path: Path, content: bytes) -> None:
    with open_atomic_writer(path) as file:
        file.write(content)
