"""The content of a report, mostly rendered from the committed study."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from adapted_dbn import Code, Contest, Grid, Method, load_winners, run_grid
from adapted_dbn.models.codes import BLOCKS, CONSTANT
from adapted_dbn.report import model_plots, plots
from adapted_dbn.report.filters import filter_winners
from adapted_dbn.results.summary import add_display_names
from adapted_dbn.serialization.model_file import read_model, write_model
from tests import toys
from tests.results.synthetic_store import write_contest

STUDY = Path(__file__).parents[2] / "study"


@pytest.fixture(scope="module")
def winners():
    return add_display_names(load_winners(STUDY, curves=True))


@pytest.mark.slow
def test_filters_restrict_tables_and_trial_count(command):
    flags = (
        "--dataset=mnist_rot",
        "--grid=Table 1,dropout alone",
        "--methods=prop1",
        "--methods=DBN-1",
    )
    assert command("report", f"--store={STUDY}", *flags)[0] == 0
    table = pd.read_csv("report/table.csv")
    assert set(table.dataset) == {"mnist_rot (generated)"}
    assert sorted(zip(table.grid, table.method, strict=True)) == [
        (grid, method) for grid in ("Table 1", "dropout alone") for method in ("DBN-1", "Prop1")
    ]
    # Three seeds of two methods, with one setting in Table 1 and two in the other.
    assert "<p>18 trials" in Path("report/index.html").read_text()


def test_filter_does_not_split_known_name_at_comma(winners):
    assert set(filter_winners(winners, {"methods": ["Prop1, p = 1"]}).contest) == {"Prop1, p = 1"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dataset=mnist"], "--dataset must be among the store's names 'mnist_basic'"),
        (["--dataset=mnist"], "; got 'mnist'"),
        (["--grid=quick", "--methods=mlp"], "matches all of --grid and --methods"),
    ],
)
def test_filter_without_match_exits_with_error(command, flags, message):
    status, _, error = command("report", f"--store={STUDY}", *flags)
    assert status == 2
    assert message in error


def test_paper_error_is_set_only_for_paper_grids(winners):
    assert set(winners.dropna(subset="paper_error").grid) == {"Table 1", "paper", "quick"}


def test_plots_show_std_and_range_over_seeds(winners):
    rows = filter_winners(
        winners, {"dataset": ["mnist_rot"], "grid": ["Table 1"], "methods": ["prop2"]}
    )
    (axes,) = plots.plot_error_by_seed(rows, None).axes
    assert list(axes.lines[-1].get_xdata()) == list(100 * rows.test_error)
    (bar,) = axes.collections[0].get_segments()
    np.testing.assert_allclose(
        bar[:, 0], [14.02 - 0.58, 14.02 + 0.58], atol=0.01
    )  # As in README.md.
    band = plots.plot_error_by_epoch(rows, None).axes[0].collections[0].get_paths()[0].vertices
    first = [100 * curve[0] for curve in rows.valid_error_curve]
    assert sorted(set(band[band[:, 0] == 1, 1])) == pytest.approx([min(first), max(first)])
    assert plots.plot_error_by_seed(rows[:1], None) is None


@pytest.mark.slow
def test_code_versions_have_distinct_names_and_model_files(command):
    for version, rule in ((2, BLOCKS.apply), (1, BLOCKS.apply), (1, CONSTANT.apply)):
        method = Method("mine", Code("mine", rule, version=version))
        run_grid(toys.make_dataset(), toys.make_grid(method), "results")
    assert command("report")[0] == 0
    table = pd.read_csv("report/table.csv")
    edits = sorted(f"mine ({code})" for code in load_winners("results").code if "@1#" in code)
    assert sorted(table.method) == [*edits, "mine (mine@2)"]
    page = Path("report/index.html").read_text()
    models = list(Path("results/models").iterdir())
    assert len(models) == 3
    assert all(f"<code>{model}</code>" in page for model in models)


def test_shared_trial_has_test_error_only_in_contests_it_won():
    slow, both = (toys.SMALL | {"finetune_lr": rates} for rates in (1e-6, [1e-6, 1.0]))
    contests = Contest("slow", "prop1", **slow), Contest("both", "prop1", **both)
    rows = run_grid(toys.make_dataset(), Grid(contests=contests))
    actual = zip(rows.contest, rows.finetune_lr, rows.test_error.notna(), strict=True)
    assert sorted(actual) == [("both", 1e-6, False), ("both", 1.0, True), ("slow", 1e-6, True)]


@pytest.mark.slow
def test_binned_model_is_plotted_at_image_resolution(tmp_path):
    dataset = dataclasses.replace(toys.make_dataset(), image_shape=(3, 4))
    dataset.train.x[:] *= np.random.default_rng(0).uniform(0.5, 1, dataset.train.x.shape)
    model = read_model(run_grid(dataset, toys.make_grid(bins=4), tmp_path).model[0])
    assert model.rbms[0]["weights"].shape[1] > 12
    # Three rows (classes) of three filters or eight samples, each with a border.
    for plot, column_count in ((model_plots.plot_filters, 3), (model_plots.plot_class_samples, 8)):
        assert plot({"": model}).axes[0].images[0].get_size() == (3 * 5, column_count * 6)


@pytest.mark.slow
def test_random_search_of_an_unknown_method_gets_a_plot_for_each_axis(command, tmp_path):
    samples = np.random.default_rng(0).uniform(size=(20, 4)).tolist()
    names = ("pretrain_lr", "finetune_lr", "Density", "error")
    points = [dict(zip(names, sample, strict=True)) for sample in samples]
    write_contest(tmp_path / "results", "<b>mine", points, method="unknown")
    write_contest(tmp_path / "results", "base", [{}])
    assert command("report", "--baseline=base")[0] == 0
    figures = {path.stem: path.read_bytes() for path in Path("report").glob("*.pdf")}
    assert {name.removeprefix("1-toy-") for name in figures} == {
        "activation",
        "cost",
        "sensitivity-pretrain_lr",
        "sensitivity-finetune_lr",
        "sensitivity-density-2",
    }
    assert all(b"/FontFile2" in pdf and b"/Type3" not in pdf for pdf in figures.values())
    page = Path("report/index.html").read_text()
    assert "<b>" not in page
    assert "Density=(20 values from" in page
    assert f"<td>{min(points, key=lambda point: point['error'])['Density']:.4g}</td>" in page


def test_unknown_baseline_exits_with_error(command, tmp_path):
    write_contest(tmp_path / "results", "mine", [{}])
    status, _, error = command("report", "--baseline=dbn1")
    assert status == 2
    assert "--baseline must name a classifier with a test error (available: 'mine')" in error


@pytest.mark.slow
def test_plain_rbm_stored_as_prop1_is_reported_without_a_code(command):
    """Release 0.2.0 trained `Method("prop1")` as a plain RBM, and stored it under that name."""
    dataset = dataclasses.replace(toys.make_dataset(), image_shape=(3, 4))
    path = Path(run_grid(dataset, toys.make_grid("dbn1"), "results").model.item())
    write_model(path, dataclasses.replace(read_model(path), method="prop1"))
    for table, column, name in (("trials", "method", "prop1"), ("selections", "contest", "Prop1")):
        for file in Path("results", table).glob("*.parquet"):
            rows = pq.read_table(file)
            renamed = [row | {column: name} for row in rows.to_pylist()]
            pq.write_table(rows.from_pylist(renamed, rows.schema), file)
    assert command("report")[0] == 0
    assert pd.read_csv("report/table.csv").method.item() == "Prop1 (no code)"
    assert list(Path("report").glob("*-filters.png"))
    assert not list(Path("report").glob("*-samples.png"))
