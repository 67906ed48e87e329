"""The studies of experiments/extensions, on toy data, and their committed results."""

import dataclasses
import importlib
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

from adapted_dbn import load_results, load_winners
from tests import toys

ROOT = Path(__file__).parents[2]
SCRIPTS = ROOT / "experiments/extensions"
COMMITTED_STORE = ROOT / "study/extensions"
TOY_AXES = {name: [value] for name, value in toys.SMALL.items()} | {"finetune_lr": [1e-9, 1.0]}


@pytest.fixture
def import_script(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return importlib.import_module


def test_sampled_code_keeps_block_units_at_keep_rate(import_script):
    sample_blocks = import_script("annealed_code").sample_blocks
    labels = jnp.zeros(4000, int)
    code = sample_blocks(None, jnp.zeros((4000, 4)), labels, 2, jax.random.key(0), 0.8)
    np.testing.assert_allclose(code.mean(0)[:2], 0.8, atol=0.03)
    assert not code[:, 2:].any()


def test_activity_penalty_sums_over_unit_means(import_script):
    penalize_activity = import_script("sparse_softplus").penalize_activity
    hidden = jnp.array([[0.0, 0.2, 0.0], [0.2, 1.0, 0.0]])
    assert penalize_activity(None, hidden, None, 2.0) == pytest.approx(2 * (0.5**2 + 0.1**2))


def test_softplus_sample_variance_is_sigmoid_of_preactivation(import_script):
    preactivation = np.array([-2.0, 0.0, 3.0])
    mean = np.tile(np.logaddexp(0, preactivation), (4000, 1))
    samples = import_script("sparse_softplus").sample_softplus(mean, jax.random.key(0))
    np.testing.assert_allclose(samples.mean(0), mean[0], atol=0.06)
    np.testing.assert_allclose(samples.var(0), expit(preactivation), rtol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("script", ["annealed_code", "sparse_softplus"])
def test_study_tests_only_selected_settings(script, import_script, monkeypatch, tmp_path, capsys):
    protocol = import_script("protocol")
    study = import_script(script).STUDY
    monkeypatch.setattr(protocol, "PAPER_AXES", protocol.PAPER_AXES | TOY_AXES)
    protocol.run_study(study, toys.make_dataset(), tmp_path)
    winners = load_winners(tmp_path)
    assert winners.groupby("contest").seed.agg(list).tolist() == [[0, 1, 2]] * 5
    assert (winners.finetune_lr == 1).all()
    assert set(load_results(tmp_path).dropna(subset="test_error").trial) == set(winners.trial)
    protocol.print_results(study, tmp_path)
    prop1_error = 100 * winners.query("contest == 'Prop1'").test_error.mean()
    assert re.search(rf"Prop1 +{prop1_error:.2f}", capsys.readouterr().out)


@pytest.mark.slow
def test_augmentation_study_rejects_harmful_transform(import_script, monkeypatch, tmp_path):
    script = import_script("augmentation")
    monkeypatch.setattr(script, "RECIPE", script.RECIPE | {"hidden": 32, "batch_size": 8})
    monkeypatch.setattr(script, "MAX_EPOCHS", 100)
    # Each toy class is one row of a 3 × 4 image, so a shift destroys the label.
    monkeypatch.setattr(script, "TRANSFORMS", [{"max_shift": 20.0}, {"max_shift": 0.1}])
    dataset = dataclasses.replace(toys.make_dataset(), image_shape=(3, 4), data_kind="images")
    import_script("protocol").run_study(script.STUDY, dataset, tmp_path)
    winners = load_winners(tmp_path).query("contest == 'affine'")
    assert winners.max_shift.tolist() == [0.1] * 3
    assert (winners.test_error < 0.2).all()
    tested = load_results(tmp_path).groupby("finetune_epochs").test_error.count()
    assert tested[10] == 0


def test_documented_errors_match_committed_store():
    winners = load_winners(COMMITTED_STORE)
    cells = winners.groupby(["grid", "dataset", "contest"]).test_error.agg(["mean", "std", "count"])
    assert winners.grid.nunique() == 3
    assert (cells["count"] == 3).all()
    section = (ROOT / "docs/results.md").read_text().partition("## Three extensions")[2]
    for (_, _, contest), (mean, std, _) in cells.iterrows():
        assert re.search(rf"\| {contest} \|.* {100 * mean:.2f} ± {100 * std:.2f} ", section)


@pytest.mark.examples
@pytest.mark.parametrize("script", ["annealed_code", "sparse_softplus", "augmentation"])
def test_script_prints_expected_errors_from_committed_store(script, import_script):
    command = [sys.executable, SCRIPTS / f"{script}.py", f"--store={COMMITTED_STORE}", "--notrain"]
    stdout = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    expected_errors = re.findall(r"(\d+\.\d\d)%", import_script(script).__doc__)
    assert expected_errors
    assert set(expected_errors) <= set(stdout.split())
    assert re.search(r"Prop1 .* (better|worse|within noise)", stdout)
