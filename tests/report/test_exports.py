"""The exported tables: intervals, labels, bold values and the winners' settings."""

import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from adapted_dbn.report.exports import ExportedTable, format_latex
from adapted_dbn.report.filters import load_filtered_rows
from adapted_dbn.report.table_files import build_report_tables, format_table_files
from adapted_dbn.results.comparison import compare_methods
from tests.results.synthetic_store import write_contest

STUDY = Path(__file__).parents[2] / "study"


def write_table_files(store, output_directory, baseline=None):
    tables = build_report_tables(*load_filtered_rows(store, {}), baseline)
    for name, text in format_table_files(tables).items():
        (output_directory / name).write_text(text)


def test_exports_have_the_intervals_of_compare_methods(tmp_path):
    write_contest(tmp_path, "mine", [{}], [0.05, 0.06, 0.07])
    write_contest(tmp_path, "base", [{}], [0.1, 0.1, 0.1])
    write_table_files(tmp_path, tmp_path, "base")
    expected = compare_methods(tmp_path, "base")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "differences.csv"), expected)
    low, high = expected.loc[0, ["ci_low", "ci_high"]]
    summary = pd.read_csv(tmp_path / "table.csv").set_index("method")
    assert summary.loc["mine", ["ci_low", "ci_high"]].tolist() == pytest.approx([low, high])
    row = rf"mine & base & $-$4.00 {{[}}$-${-100 * low:.2f}, $-${-100 * high:.2f}] \\"
    assert row in (tmp_path / "table.tex").read_text()


def test_winner_settings_are_listed_for_each_seed(tmp_path):
    points = [
        {"p": 0.25, "mode": "=a", "error": [0.1, 0.1, 0.3]},
        {"p": 0.123456789, "mode": "b", "error": 0.2},
    ]
    write_contest(tmp_path, "mine", points, [0.1] * 3)
    write_contest(tmp_path, "diverged", [{"error": None}])
    write_table_files(tmp_path, tmp_path)
    winners = pd.read_csv(tmp_path / "winners.csv").query("method == 'mine'")
    assert winners.p.tolist() == [0.25, 0.25, 0.123456789]
    assert winners["mode"].tolist() == ["'=a", "'=a", "b"]
    expected = "| mine | 0, 1 | 0.25 | =a |\n| mine | 2 | 0.1235 | b |\n"
    assert expected in (tmp_path / "table.md").read_text()


def test_latex_sets_each_columns_best_mean_in_bold_with_ties():
    rows = [
        ["method", "error", "area", "single", "unranked"],
        ["1.00", "10.00 ± 0.10 (paper 1.00)", "0.900", "", "1.0"],
        ["b", "9.50 ± 9.50", "0.950", "2.00", "2.0"],
        ["c", "* 9.50", "-", "", "3.0"],
    ]
    latex = format_latex([ExportedTable("scores", "Scores", rows, [min, max, min])])
    assert re.findall(r"\\textbf{(.*?)}", latex) == ["9.50", "0.950", "9.50"]


def test_latex_labels_are_distinct_and_free_of_special_characters():
    names = ["error Table 1", "error 50%}猫", "error 50"]
    latex = format_latex([ExportedTable(name, name, [["method"]]) for name in names])
    labels = re.findall(r"\\label{(.*)}", latex)
    assert labels == ["tab:error-table-1", "tab:error-50", "tab:error-50:2"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("preamble", ["", r"\usepackage{graphicx}"])
def test_latex_of_the_study_compiles(tmp_path, preamble):
    write_table_files(STUDY, tmp_path)
    body = r"\begin{document}\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(r"\documentclass{article}" + preamble + body)
    arguments = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout
    assert not preamble or "Overfull" not in result.stdout
