"""The average of a table's folds. The fits share their shapes, so that they share programs."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.metrics import log_loss, roc_auc_score

from adapted_dbn import DBNClassifier, Grid, HiddenUnits, load_model, load_winners, run_grid
from adapted_dbn.data import from_arrays
from adapted_dbn.engine import vectorization
from adapted_dbn.sweep import averaging
from adapted_dbn.sweep.calibration import compute_log_class_prior, fit_calibration
from tests import toys

RNG = np.random.default_rng(0)
X = RNG.random((120, 3))
Y = (X[:, 0] > 0.5).astype(int)
VALID_X = RNG.random((40, 3))
VALID_Y = (VALID_X[:, 0] > 0.5).astype(int)
SETTINGS = {"hidden": 8, "bins": 0, "batch_size": 16, "finetune_epochs": 30, "finetune_lr": 0.05}
SOFTMAX_UNITS = HiddenUnits("softmax", lambda preactivation: jax.nn.softmax(preactivation))


def make_classifier(**overrides):
    return DBNClassifier(**SETTINGS | {"random_state": 0} | overrides)


def run_table_grid(store, methods="auto", **overrides):
    frame = pd.DataFrame(X, columns=["<signal>", "noise", "more noise"])
    dataset = from_arrays(frame, Y, test=(VALID_X, VALID_Y))
    run_grid(dataset, Grid(methods=methods, **SETTINGS | overrides), store)
    return load_winners(store)


def compute_logits(layers, x, hidden_units, is_joint):
    """Apply one member in float64."""
    *hidden_layers, head = layers
    for layer in hidden_layers:
        preactivation = x @ layer["weights"].T + layer["bias"]
        x = toys.compute_sigmoid(preactivation)
    if is_joint:
        return np.logaddexp(0, preactivation[:, None] + head["weights"]).sum(-1) + head["bias"]
    top = np.exp(log_softmax(preactivation, 1)) if hidden_units else preactivation.clip(0)
    return top @ head["weights"].T + head["bias"]


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        pytest.param({"hidden": (8, 6), "hidden_units": "binary_relu"}, marks=pytest.mark.slow),
        pytest.param({"method": "classrbm"}, marks=pytest.mark.slow),
        pytest.param({"hidden_units": SOFTMAX_UNITS}, marks=pytest.mark.slow),
    ],
)
def test_the_saved_network_is_the_weighted_sum_of_its_members(overrides, monkeypatch, tmp_path):
    calls = []
    set_members = averaging._set_members

    def record_members(model, *arguments):
        calls.append(arguments)
        return set_members(model, *arguments)

    monkeypatch.setattr(averaging, "_set_members", record_members)
    make_classifier(**overrides).fit(X, Y).save(tmp_path / "model")
    units = SOFTMAX_UNITS if SOFTMAX_UNITS in overrides.values() else None
    model = load_model(tmp_path / "model", units)
    members, weights, offsets = calls[-1]
    encoded = ((VALID_X - X.min(0)) / np.ptp(X, axis=0)).clip(0, 1)
    logits = [compute_logits(member, encoded, units, "method" in overrides) for member in members]
    expected = np.exp(log_softmax(np.tensordot(weights, logits, 1) + offsets, axis=1))
    np.testing.assert_allclose(model.predict_proba(VALID_X), expected, atol=1e-4)
    np.testing.assert_allclose(model.predict_proba(VALID_X[:3]), expected[:3], atol=1e-4)
    assert model.score(VALID_X, VALID_Y) > 0.85
    trial_weights = [row["weight"] for row in model.search_results_ if row["weight"]]
    np.testing.assert_allclose(weights, np.repeat(trial_weights, 5) / 5)
    width = len(members) * len(model.rbms_[-1].hidden_bias)
    assert model.transform(VALID_X).shape == (40, width) == (40, len(model.get_feature_names_out()))


def test_the_default_compares_pretraining_with_none_and_a_given_method_is_respected():
    def count_pretrained_folds(**overrides):
        epochs = []
        model = make_classifier(on_epoch=epochs.append, **overrides).fit(X, Y)
        pretrained = pd.DataFrame(epochs).query("phase == 'pretrain' and trial != 'final'")
        return model, pretrained.trial.nunique()

    model, pretrained_count = count_pretrained_folds()
    assert pretrained_count == 10
    assert sorted(row["pretrain_epochs"] for row in model.search_results_) == [0, 30, 30]
    assert model.reconstruction_curves_.shape == (1, 30)
    assert count_pretrained_folds(method="prop1")[1] == 15


def test_validation_rows_compare_pretraining_with_and_without_unlabelled_rows():
    dataset = from_arrays(X, np.where(np.arange(120) < 60, Y, -1), unlabelled="-1")
    plan = toys.make_plan(dataset, Grid(methods="auto"))
    (task,) = plan.tasks.values()
    label_sets = []
    for trial in (t for t in plan.rungs[0].trials if t.settings.pretrain_epochs):
        fold = task.list_fold_trials(trial)[1]
        data = task.inputs.collect_trial_data([fold])
        rows = data[fold.pretraining.data].pretraining
        valid = data[fold.stage.data].valid
        label_sets.append(set(rows.y[rows.weight > 0]))
        held_out = {row.tobytes() for row in valid.x[valid.weight > 0]}
        assert not held_out & {row.tobytes() for row in rows.x[rows.weight > 0]}
    assert label_sets == [{0, 1}] * 2 + [{-1, 0, 1}] * 2


def test_all_candidates_share_one_finetuning_program(monkeypatch):
    signatures = set()
    map_slots = vectorization.map_slots

    def record_signature(function, phase, mesh, *arguments):
        if function is vectorization.advance_slot and phase.name == "finetune":
            leaves, structure = jax.tree.flatten(arguments)
            signatures.add((phase, structure, tuple(map(np.shape, leaves))))
        return map_slots(function, phase, mesh, *arguments)

    monkeypatch.setattr(vectorization, "map_slots", record_signature)
    results = pd.DataFrame(make_classifier().fit(X, Y).search_results_)
    assert set(results.linear_inputs) == {False, True}
    assert len(signatures) == 1


def test_encode_returns_the_input_of_the_network():
    directory = Path(__file__).parents[1] / "fixtures" / "format_4"
    model = load_model(directory / "average.npz")
    rows = pd.read_csv(directory / "table.csv", dtype={"zip": str})
    (layer,) = model.network_.layers
    expected = np.maximum(model.encode(rows) @ layer.weights.T + layer.bias, 0)
    np.testing.assert_allclose(model.transform(rows), expected, atol=1e-5)


def test_a_loaded_average_refits_identically(tmp_path):
    model = make_classifier().fit(X, Y)
    model.save(tmp_path / "model")
    refitted = clone(load_model(tmp_path / "model")).fit(X, Y)
    np.testing.assert_array_equal(refitted.predict_proba(X), model.predict_proba(X))


def test_weights_favour_the_informative_model_and_calibrate_the_sum():
    rng = np.random.default_rng(0)
    first, second, noise = rng.normal(size=(3, 20_000, 3))
    targets = rng.multinomial(1, np.exp(log_softmax(first + second, axis=1))).astype(float)
    stacked = log_softmax(np.stack([4 * first, second, noise, -second]), axis=2)
    calibration = fit_calibration(stacked[:3], targets, compute_log_class_prior(targets))
    np.testing.assert_allclose(calibration.inverse_temperature, [0.25, 1, 0], atol=0.04)
    misleading = fit_calibration(stacked[[0, 3]], targets, compute_log_class_prior(targets))
    assert misleading.inverse_temperature[1] == 0


@pytest.mark.parametrize("seed", range(3))
def test_random_labels_cost_no_more_than_the_class_prior(seed):
    labels = np.random.default_rng(seed).permutation(120) % 2
    probabilities = make_classifier(random_state=seed).fit(X, labels).predict_proba(VALID_X)
    assert -np.log(probabilities).mean() < 1.02 * np.log(2)


@pytest.mark.slow
def test_a_single_fold_of_the_latest_rows_is_trained_on_by_a_refit():
    """Only the latest fifth of the rows has the last column set, which there means class 1."""
    x = np.c_[X[:, :2], (np.arange(120) >= 96) & (abs(X[:, 0] - 0.4) < 0.1)]
    y = Y | x[:, 2].astype(int)
    reports = []
    model = make_classifier(keep="last", data_kind="table", on_epoch=reports.append)
    model.fit(x, y, timestamps=np.arange(120))
    assert {report["phase"] for report in reports if report["trial"] == "final"} >= {"finetune"}
    assert model.network_.member_count <= 3
    assert model.predict(x[x[:, 2] > 0]).mean() > 0.8


def test_grids_with_one_winner_and_other_runners_up_keep_separate_averages(tmp_path):
    run_table_grid(tmp_path, finetune_lr=[0.05, 1e-4])
    winners = run_table_grid(tmp_path)
    assert winners.trial.nunique() == 1
    assert winners.model.nunique() == 2
    for winner in winners.itertuples():
        model = load_model(winner.model)
        assert len(model.search_results_) == 3 * len(json.loads(winner.axes)["finetune_lr"])
        loss = log_loss(
            VALID_Y, model.predict_proba(pd.DataFrame(VALID_X, columns=model.feature_names_in_))
        )
        assert winner.test_log_loss == pytest.approx(loss, rel=1e-3)


def test_a_corrupt_cached_network_is_trained_again(tmp_path):
    expected = run_table_grid(tmp_path).test_log_loss.item()
    shutil.rmtree(tmp_path / "evaluations")
    path = min((tmp_path / "cache" / "networks").iterdir())
    path.write_bytes(path.read_bytes()[:100])
    assert run_table_grid(tmp_path).test_log_loss.item() == expected


@pytest.mark.slow
def test_trials_of_another_width_are_left_out_of_the_average(tmp_path):
    (winner,) = run_table_grid(tmp_path, hidden=[8, 6]).itertuples()
    search = load_model(winner.model).search_results_
    assert {row["hidden"] for row in search if row["weight"]} == {winner.hidden}


@pytest.mark.slow
def test_auc_selects_and_is_stored_as_its_complement(tmp_path):
    noisy_y = np.where(np.arange(40) < 8, 1 - VALID_Y, VALID_Y)
    dataset = from_arrays(X, Y, test=(VALID_X, noisy_y))
    run_grid(dataset, Grid(methods="auto", metric="auc", **SETTINGS), tmp_path)
    (winner,) = load_winners(tmp_path).itertuples()
    area = roc_auc_score(noisy_y, load_model(winner.model).predict_proba(VALID_X)[:, 1])
    assert winner.test_score == pytest.approx(1 - area, abs=0.01)
    assert winner.rule == "lowest validation auc, then log_loss"
    assert winner.valid_score < 0.05


def test_only_the_column_that_decides_the_label_is_important(tmp_path):
    first, *others = json.loads(run_table_grid(tmp_path).test_details.item())["importance"]
    assert first["column"] == "<signal>"
    assert first["mean"] > 0.5 > 10 * max(abs(column["mean"]) for column in others)


@pytest.mark.slow
def test_the_report_names_the_model_to_use_and_permutes_a_category_whole(command):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"<town>": rng.choice(list("abcd"), 600), "age": rng.random(600)})
    table["noise"] = rng.random(600)
    table["label"] = table["<town>"].isin(["a", "b"]) ^ (table.age > 0.5)
    table.to_csv("rows.csv", index=False)
    assert command("grid", "--dataset=rows.csv", "--methods=auto", "--hidden=16")[0] == 0
    assert command("report")[0] == 0
    page = Path("report/index.html").read_text()
    assert "<p>Use auto. auto is the best on validation." in page
    assert load_winners("results").model.item() in page.split("Test scores")[0]
    listed = page.split("Which columns matter")[1].split("</table>")[0]
    assert listed.count("<tr>") == 4
    assert max(listed.index("&lt;town&gt;"), listed.index("age")) < listed.index("noise")
