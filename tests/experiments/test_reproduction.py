import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import reproduce
from adapted_dbn import Contest, load_results, load_winners
from reproduction import boosting, table
from reproduction.context import Context, load_or_compute_table
from tests import toys

ROOT = Path(__file__).parents[2]


def test_select_settings_picks_best_rate_without_test_evaluation(tmp_path):
    context = Context(toys.make_dataset(), tmp_path, None)
    contest = Contest("a", "dbn1", **toys.SMALL | {"finetune_lr": (1e-9, 1.0)})
    narrowed = context.select_settings("rates", [contest], "exhaustive")
    assert narrowed["a"].axes["finetune_lr"] == (1.0,)
    assert load_results(tmp_path).test_error.isna().all()
    assert context.compare_contests("final", narrowed.values()).seed.tolist() == [0, 1, 2]


def test_cached_table_is_computed_once_per_input(tmp_path):
    tables = [pd.DataFrame({"error": [error]}) for error in (0.5, 0.25)]
    errors = [
        load_or_compute_table(tmp_path, "check", data, tables.pop).error.item() for data in "aaba"
    ]
    assert errors == [0.25, 0.25, 0.5, 0.25]


@pytest.mark.examples
@pytest.mark.parametrize(("script", "flag"), [("reproduce", "parts"), ("benchmark", "suites")])
def test_invalid_flag_value_exits_with_flag_name(script, flag):
    command = [sys.executable, ROOT / f"experiments/{script}.py", f"--{flag}=none"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.startswith(f"error: --{flag} must be among")


def test_documented_table_1_matches_committed_study():
    winners = load_winners(ROOT / "study").query("grid == 'Table 1'")
    cells = winners.groupby(["dataset", "contest"]).test_error.agg(["mean", "std"])
    assert len(cells) == 24
    for page in ("README.md", "docs/results.md"):
        lines = (ROOT / page).read_text().splitlines()
        for (_, contest), (mean, sd) in cells.iterrows():
            row = next(line for line in lines if line.startswith(f"| {contest} |"))
            assert f"{100 * mean:.2f} ± {100 * sd:.2f}" in row


@pytest.mark.parametrize("exhaustive", [False, True])
@pytest.mark.slow
def test_table_1_tests_one_setting_of_each_row_on_three_seeds(tmp_path, monkeypatch, exhaustive):
    axes = toys.SMALL | {"hidden": (6, 8), "finetune_lr": (1e-9, 1.0)}
    paper = {name: Contest(name, "dbn1", **axes) for name in ("DBN-1", "DBN-3")}
    paper |= {c.name: c for c in map(table._add_dropout, paper.values())}
    monkeypatch.setattr(table, "_get_paper_contests", lambda _: paper)
    monkeypatch.setattr(table, "FIRST_WIDTH", 6)
    rows = table.run_table1(Context(toys.make_dataset(), tmp_path, None, exhaustive))
    assert rows.groupby("contest").seed.agg(list).to_dict() == {name: [0, 1, 2] for name in paper}
    assert (rows.finetune_lr == 1).all()
    assert rows[rows.contest.str.startswith("DBN-3")].hidden.nunique() == 1
    assert set(load_results(tmp_path).dropna(subset="test_error").trial) == set(rows.trial)


def test_print_table_shows_test_error(tmp_path, capsys):
    contest = Contest("mine", "prop1", **toys.SMALL)
    winners = Context(toys.make_dataset(), tmp_path, None).compare_contests("part", [contest], 0)
    reproduce.print_table(winners)
    assert re.search(rf"mine +{100 * winners.test_error.item():.2f}", capsys.readouterr().out)


def test_documented_catboost_comparison_matches_committed_study():
    rows = boosting.summarize_comparison(pd.read_csv(ROOT / "study/checks/catboost.csv"))
    assert len(rows) == len(boosting.R_TABLES) + len(boosting.KEEL_TABLES) + 1
    section = (ROOT / "docs/results.md").read_text().split("## Tables beside CatBoost")[1]
    for row in rows.itertuples():
        title = "geometric mean" if row.data == "summary" else row.data
        line = next(line for line in section.splitlines() if line.startswith(f"| {title} "))
        assert float(line.split("|")[6]) == pytest.approx(row.ratio, abs=0.006)


def test_a_model_is_scored_by_its_own_order_of_classes():
    class NumeralModel:
        classes_ = np.array(["2", "10"], object)

        def fit(self, x, y):
            pass

        def predict_proba(self, x):
            return np.tile([0.9, 0.1], (len(x), 1))

    table = pd.DataFrame({"x": [0, 1]}), pd.Series(["2", "2"])
    scores = boosting._score_model(NumeralModel(), table, table, "")
    assert (scores["log_loss"], scores["error"]) == pytest.approx((-np.log(0.9), 0))
