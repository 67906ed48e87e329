import html
from pathlib import Path

import pandas as pd
import pytest

from adapted_dbn import load_results
from tests import toys

LABELS = ("=cmd|' /C x'!A0", "<script>$\\alpha_{$</script>", "猫/../\x1b[31m")
FILE_NAME = "=<b>50% & $x_1$ | 猫\x1b[2J.csv"


@pytest.mark.slow
def test_the_report_is_self_contained_and_escapes_names(command):
    toys.write_csv(FILE_NAME, LABELS)
    status, stdout, _ = command(
        "grid", f"--dataset={FILE_NAME}", *toys.FLAGS, "--pretrain_lr=0.1,0.5"
    )
    assert status == 0
    assert "\x1b" not in stdout
    assert command("report")[0] == 0
    page = Path("report/index.html").read_text()
    test_error = load_results("results").test_error.max()
    assert "<b>" not in page
    assert "<script>" not in page
    assert all(text in html.unescape(page) for text in (FILE_NAME, *LABELS))
    figure_count = len(list(Path("report").glob("*.pdf")))
    assert page.count("<img") == page.count('src="data:image/png') == figure_count == 7
    table = pd.read_csv("report/table.csv")
    assert (table.dataset.item(), table.test_error.item()) == (
        f"'{FILE_NAME}",
        pytest.approx(test_error),
    )
    latex = Path("report/table.tex").read_text()
    markdown = Path("report/table.md").read_text()
    assert r"=\textless{}b\textgreater{}50\% \& \$x\_1\$ \textbar{}" in latex
    assert r"=\<b\>50% \& \$x_1\$ \|" in markdown
    assert f"| Prop1 | {100 * test_error:.2f} |" in markdown
    expected_order = [
        "always guessing",
        "Recall by class",
        "Confusion matri",
        "-curves.pdf",
        "Eq. 4",
    ]
    assert sorted(expected_order, key=page.index) == expected_order


def test_report_rejects_a_missing_store(command):
    message = "error: results is not a results store: it has no trials directory\n"
    assert command("report") == (2, "", message)
