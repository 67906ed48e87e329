"""What `plot_sensitivity` draws for discrete, categorical and continuous axes."""

import io
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from adapted_dbn import InputError, load_winners
from adapted_dbn.report.sensitivity import plot_sensitivity
from adapted_dbn.settings import HYPERPARAMETERS
from tests.results.synthetic_store import write_contest

STUDY = Path(__file__).parents[2] / "study"


def list_tick_labels(axes):
    return [label.get_text() for label in axes.get_xticklabels()]


def test_discrete_axis_shows_mean_and_range_of_each_seeds_best_trial(tmp_path):
    points = [
        {"p": 0.75, "hidden": 8, "error": [0.3, 0.6]},
        {"p": 0.75, "hidden": 9, "error": [0.5, 0.4]},
        {"p": 0.25, "hidden": 8, "error": [0.1, 0.2]},
        {"p": 0.25, "hidden": 9, "error": None},
        {"p": 1.0, "hidden": 8, "error": None},
        {"p": 1.0, "hidden": 9, "error": None},
    ]
    write_contest(tmp_path, "mine", points, [0.1, 0.1])
    (axes,) = plot_sensitivity(tmp_path, "p").axes
    line, diverged = axes.lines
    np.testing.assert_allclose(line.get_xydata(), [[0.25, 15], [0.75, 35], [1, np.nan]])
    band = axes.collections[0].get_paths()[0].vertices
    assert sorted(set(band[band[:, 0] == 0.75, 1])) == pytest.approx([30, 40])
    assert (diverged.get_label(), list(diverged.get_xdata())) == ("diverged", [1.0])
    assert axes.get_xlim()[1] > 1
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("p", "validation error, %")


@pytest.mark.parametrize(
    ("name", "values", "expected_labels"),
    [
        ("optimizer", ["sgd", "adam"], ["adam", "sgd"]),
        ("shuffle_labels", [True, False], ["False", "True"]),
        ("custom_mode", ["$x_{$", ""], ["$x_{$", "(empty)"]),
    ],
)
def test_categorical_axis_has_unconnected_markers(tmp_path, name, values, expected_labels):
    points = [{name: values[0], "error": 0.2}, {name: values[1], "error": 0.3}]
    write_contest(tmp_path, "mine", points)
    write_contest(tmp_path, "without the axis", [{}])
    figure = plot_sensitivity(tmp_path, name)
    figure.draw_without_rendering()
    (axes,) = figure.axes
    (markers,) = axes.lines
    assert list_tick_labels(axes) == expected_labels
    assert markers.get_linestyle() == "None"
    errors = dict(zip(expected_labels, markers.get_ydata(), strict=True))
    assert errors[str(values[0])] == pytest.approx(20)


@pytest.mark.parametrize("seed", range(3))
def test_random_search_shows_every_trial_on_the_scale_of_its_distribution(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rates = 10 ** rng.uniform(-4, 0, 50)
    densities, errors = rng.uniform(size=(2, 50))
    samples = zip(rates.tolist(), densities.tolist(), errors.tolist(), strict=True)
    points = [{"pretrain_lr": r, "density": d, "error": e} for r, d, e in samples]
    write_contest(tmp_path, "mine", points)
    for name, values, scale in (("pretrain_lr", rates, "log"), ("density", densities, "linear")):
        (axes,) = plot_sensitivity(tmp_path, name).axes
        (markers,) = axes.lines
        assert (axes.get_xscale(), markers.get_linestyle()) == (scale, "None")
        np.testing.assert_allclose(markers.get_xydata(), np.c_[values, 100 * errors])
        assert len(axes.get_xticks()) < 12


def test_unset_optional_hyperparameter_is_a_category(tmp_path, monkeypatch):
    optional = HYPERPARAMETERS["dropout"]._replace(default=None)
    monkeypatch.setitem(HYPERPARAMETERS, "dropout", optional)
    points = [{"dropout": None, "error": 0.3}, {"dropout": 0.5, "error": 0.2}]
    write_contest(tmp_path, "mine", points)
    (axes,) = plot_sensitivity(tmp_path, "dropout").axes
    assert list_tick_labels(axes) == ["0.5", "none"]
    assert axes.lines[0].get_ydata() == pytest.approx([20, 30])


def test_logarithmic_axis_includes_zero(tmp_path):
    write_contest(tmp_path, "mine", [{"weight_cost": cost} for cost in (0.0, 1e-4, 1e-3, 1e-2)])
    (axes,) = plot_sensitivity(tmp_path, "weight_cost").axes
    assert axes.get_xscale() == "symlog"
    assert list_tick_labels(axes) == ["0", "0.0001", "0.001", "0.01"]


@pytest.mark.slow
def test_contests_that_differ_only_in_p_form_one_line():
    winners = load_winners(STUDY).query("grid == 'ablations' and dataset == 'rectangles'")
    ablations = winners[winners.contest.str.fullmatch(r"Prop1(, p = .*)?")]
    expected = 100 * ablations.groupby("p").valid_error.mean()
    (axes,) = plot_sensitivity(STUDY, "p", dataset="rectangles").axes
    (line,) = axes.lines
    assert line.get_label() == "Prop1"
    np.testing.assert_allclose(line.get_xydata(), np.c_[[0.25, 0.5, 0.75, 0.9, 1], expected])


def test_hyperparameter_that_is_confounded_with_another_is_rejected(tmp_path):
    write_contest(tmp_path, "first", [{"p": 0.1, "hidden": 8, "dropout": d} for d in (0.0, 0.5)])
    write_contest(tmp_path, "second", [{"p": 0.2, "hidden": 9, "dropout": d} for d in (0.0, 0.5)])
    with pytest.raises(InputError, match=r"hyperparameter must vary.*varied: dropout\); got 'p'"):
        plot_sensitivity(tmp_path, "p")
    with pytest.raises(InputError, match=r"^grid must be among"):
        plot_sensitivity(tmp_path, "dropout", grid="absent")


def test_returned_figure_embeds_truetype_and_leaves_rc_params_unchanged(tmp_path):
    write_contest(tmp_path, "mine", [{"p": 0.1}, {"p": 0.2}])
    with matplotlib.rc_context({"pdf.fonttype": 3}):
        figure = plot_sensitivity(tmp_path, "p")
        figure.savefig(buffer := io.BytesIO(), format="pdf")
        assert matplotlib.rcParams["pdf.fonttype"] == 3
    assert b"/FontFile2" in buffer.getvalue()
    assert b"/Type3" not in buffer.getvalue()
    assert figure._repr_png_().startswith(b"\x89PNG")
