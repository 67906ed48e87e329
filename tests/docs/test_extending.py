"""The patches in docs/extending.md, applied to a copy of the package."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from adapted_dbn import load_dataset, load_model, load_winners
from adapted_dbn.inference.prediction import predict_class_probabilities
from tests import toys

pytestmark = pytest.mark.examples

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/extending.md").read_text()


def apply_patch(heading, directory):
    shutil.copytree(ROOT / "adapted_dbn", directory / "adapted_dbn")
    patch = re.search(rf"## {heading}\n.*?```diff\n(.*?)```", PAGE, re.DOTALL)[1]
    changes = re.findall(r"--- a/(.*)\n((?:(?!--- ).*\n)+)", patch)
    assert 0 < len({name for name, _ in changes}) <= 2
    for name, lines in changes:
        old, new = ("".join(re.findall(rf"(?m)^[ {sign}](.*\n)", lines)) for sign in "-+")
        source = (directory / name).read_text()
        assert source.count(old) == 1
        (directory / name).write_text(source.replace(old, new))


def run_grid_and_load_winner(directory, flag):
    toys.write_csv(directory / "rows.csv")
    grid = [sys.executable, "-m", "adapted_dbn", "grid", "--dataset=rows.csv", *toys.FLAGS, flag]
    subprocess.run(grid, cwd=directory, check=True)
    (row,) = load_winners(directory / "results").itertuples()
    return row


def test_new_hyperparameter_defines_a_cli_flag(tmp_path):
    apply_patch("Add a hyperparameter", tmp_path)
    row = run_grid_and_load_winner(tmp_path, "--max_weight=0.01")
    assert abs(load_model(row.model).rbms_[0].weights).max() == pytest.approx(0.01)


def test_custom_metric_selects_the_winner(tmp_path):
    apply_patch("Add a metric", tmp_path)
    row, valid = (
        run_grid_and_load_winner(tmp_path, "--metric=brier"),
        load_dataset(tmp_path / "rows.csv").valid,
    )
    probabilities = predict_class_probabilities(load_model(row.model).network_, valid.x)
    expected = ((probabilities - np.eye(3)[valid.y]) ** 2).sum(1).mean()
    assert row.valid_score == pytest.approx(expected, rel=1e-4)
    assert "brier" in row.rule


def test_a_new_kind_of_unit_trains_samples_and_has_a_likelihood(tmp_path):
    apply_patch("Add a kind of unit", tmp_path)
    script = """
import itertools, numpy as np
from adapted_dbn import RBM, load_model
from adapted_dbn.models.likelihood import log_likelihood
x = np.repeat([[0, 0, 0], [0.5, 0.5, 1], [1, 1, 1]], [20, 30, 10], axis=0)
RBM(4, 300, visible="binomial", negative_phase="pcd", random_state=0).fit(x).save("rbm")
model, states = load_model("rbm"), np.array(list(itertools.product([0, 0.5, 1], repeat=3)))
exact = np.exp(log_likelihood(model.rbms_[0], states))
drawn = (model.sample(20_000, steps=200, random_state=0)[:, None] == states).all(2).mean(0)
assert abs(exact.sum() - 1) < 1e-4 and abs(exact - drawn).max() < 0.02
assert abs(exact @ states - x.mean(0)).max() < 0.1
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
