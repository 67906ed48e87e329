from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from adapted_dbn import load_model, load_results, run_grid
from tests import toys

LABELS = ("=cmd|' /C x'!A0", "<script>$\\alpha_{$</script>", "猫/../\x1b[31m")
FILE_NAME = "=<b>50% & $x_1$ | 猫\x1b[2J.csv"


@pytest.fixture
def model_path(command):
    toys.write_csv(FILE_NAME, LABELS, columns=[f"<i>/{index}$" for index in range(12)])
    status, output, _ = command(
        "grid", f"--dataset={FILE_NAME}", *toys.FLAGS, "--pretrain_lr=0.1,0.5"
    )
    assert status == 0
    assert "\x1b" not in output
    return load_results("results").model.dropna().item()


def test_predictions_match_the_estimator_in_any_column_order_and_escape_formulas(
    command, model_path
):
    assert Path(model_path).parent == Path("results/models")
    rows = pd.read_csv(FILE_NAME)
    rows.iloc[:, ::-1].to_csv("reversed.csv", index=False)
    assert (
        command("predict", f"--model={model_path}", "--data=reversed.csv", "--out=out.csv")[0] == 0
    )
    output = pd.read_csv("out.csv")
    estimator = load_model(model_path)
    assert output.columns.tolist() == [
        "prediction",
        *(f"probability_{c}" for c in estimator.classes_),
    ]
    np.testing.assert_array_equal(
        output.iloc[:, 1:].to_numpy(np.float32), estimator.predict_proba(rows)
    )
    assert set(output.prediction) == {f"'{LABELS[0]}", *LABELS[1:]}
    assert (output.prediction.str.removeprefix("'") == rows.label).mean() > 0.9


def test_a_failed_prediction_overwrites_nothing(command, model_path):
    toys.write_csv("other.csv")
    Path("out.csv").write_text("original")
    status, _, stderr = command(
        "predict", f"--model={model_path}", "--data=other.csv", "--out=out.csv"
    )
    assert (status, Path("out.csv").read_text()) == (2, "original")
    assert "<i>/0$" in stderr
    assert "f0" in stderr
    assert (
        "overwrite"
        in command("predict", f"--model={model_path}", "--data=out.csv", "--out=out.csv")[2]
    )


def test_a_model_without_a_scaler_rejects_rows_outside_the_unit_range(command):
    model_path = run_grid(toys.make_dataset(), toys.make_grid(), "results").model[0]
    np.savez("rows.npz", x=255 * toys.make_patterns(5)[0])
    assert "run from 0 to 255" in command("predict", f"--model={model_path}", "--data=rows.npz")[2]
