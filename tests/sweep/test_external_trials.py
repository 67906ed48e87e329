"""`run_trials`, `record_trials` and `evaluate_contest`."""

import dataclasses
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from adapted_dbn import (
    HiddenUnits,
    InputError,
    Learner,
    Method,
    Rows,
    Settings,
    evaluate_contest,
    load_model,
    load_results,
    load_winners,
    plot_sensitivity,
    record_trials,
    run_grid,
    run_trials,
    train_trial,
)
from adapted_dbn.data import Split
from adapted_dbn.sweep.external_trials import plan_trials
from adapted_dbn.training.cd import compute_cd_gradient
from tests import toys

DATA = toys.make_dataset()
TRAIN, VALID = (Rows(split.x, split.y, 3) for split in (DATA.train, DATA.valid))
FIXED = toys.SMALL | {"metric": "log_loss"}


def make_points(*rates, **values):
    return [FIXED | {"finetune_lr": rate} | values for rate in rates]


def test_batches_and_their_evaluation_equal_one_grid(tmp_path):
    first = run_trials(DATA, "prop1", make_points(0.3, 1e30, 0.1, 0.3), tmp_path, "search")
    second = run_trials(DATA, "prop1", make_points(1.0, 0.01), tmp_path, "search")
    stored = load_results(tmp_path)
    assert stored.test_error.isna().all()
    assert set(stored.contest) == {"search"}
    assert sorted(stored.status) == ["diverged", *["done"] * 4]

    grid = toys.make_grid(**FIXED | {"finetune_lr": [0.3, 1e30, 0.1, 1.0, 0.01]})
    expected = run_grid(DATA, grid).set_index("finetune_lr")
    rates = [0.3, 1e30, 0.1, 0.3, 1.0, 0.01]
    np.testing.assert_array_equal([*first, *second], expected.valid_score[rates])
    (winner,) = evaluate_contest(tmp_path, DATA, "search").itertuples()
    assert winner.finetune_lr == expected.valid_score.idxmin()
    assert winner.test_log_loss == expected.test_log_loss.min()
    assert 1 - load_model(winner.model).score(DATA.test.x, DATA.test.y) == pytest.approx(
        winner.test_error
    )
    assert len(load_results(tmp_path, by_contest=True)) == 5


def test_scores_do_not_depend_on_the_test_rows():
    poisoned = dataclasses.replace(DATA, test=Split(DATA.test.x * np.nan, DATA.test.y + 7))
    scores = [run_trials(data, "prop1", make_points(0.3, 1.0)) for data in (DATA, poisoned)]
    assert np.isfinite(scores).all()
    np.testing.assert_array_equal(*scores)


def test_a_rerun_changes_nothing_and_new_trials_make_a_new_version(tmp_path):
    def search_and_evaluate(*rates):
        events = []
        points = [*make_points(*rates), *make_points(rates[0], seed=3)]
        run_trials(DATA, "prop1", points, tmp_path, on_epoch=events.append)
        return evaluate_contest(tmp_path, DATA, "Prop1"), bool(events)

    first, _ = search_and_evaluate(0.1, 0.3)
    assert first[["seed", "finetune_lr"]].values.tolist() == [[0, 0.3], [3, 0.1]]
    files = sorted(tmp_path.rglob("*.parquet"))
    assert not search_and_evaluate(0.1, 0.3)[1]
    assert sorted(tmp_path.rglob("*.parquet")) == files
    second, _ = search_and_evaluate(1.0)
    assert second.finetune_lr.tolist() == [1.0, 1.0]
    assert list(map(len, second.candidates)) == [3, 2]
    assert load_winners(tmp_path).groupby("contest_id").size().tolist() == [2, 2]


def test_a_missing_model_is_named_and_restored_by_a_rerun(tmp_path):
    run_trials(DATA, "prop1", make_points(0.3), tmp_path)
    shutil.rmtree(tmp_path / "candidates")
    with pytest.raises(InputError, match="pass its settings to run_trials"):
        evaluate_contest(tmp_path, DATA, "Prop1")
    run_trials(DATA, "prop1", make_points(0.3), tmp_path)
    assert evaluate_contest(tmp_path, DATA, "Prop1").test_error.item() < 0.7


def test_another_metric_name_or_dataset_is_rejected(tmp_path):
    run_trials(DATA, "prop1", make_points(0.3), tmp_path)
    with pytest.raises(InputError, match="metric=log_loss, but these have metric=error"):
        run_trials(DATA, "prop1", make_points(0.3, metric="error"), tmp_path)
    with pytest.raises(InputError, match=r"which has \['Prop1'\]; got 'prop'"):
        evaluate_contest(tmp_path, DATA, "prop")
    with pytest.raises(InputError, match="dataset differs"):
        evaluate_contest(tmp_path, dataclasses.replace(DATA, test=DATA.valid), "Prop1")


@pytest.mark.slow
def test_a_density_contest_is_scored_and_tested_by_likelihood(tmp_path):
    points = [{"hidden": 4, "batch_size": 8, "pretrain_epochs": epochs} for epochs in (1, 100)]
    scores = run_trials(DATA, "rbm", points, tmp_path)
    (winner,) = evaluate_contest(tmp_path, DATA, "RBM").itertuples()
    assert winner.valid_nll == scores[1] < scores[0]
    assert winner.test_nll == pytest.approx(-load_model(winner.model).score(DATA.test.x), rel=1e-4)


@pytest.mark.slow
def test_recorded_nested_vmap_matches_the_grid_and_reaches_the_report(tmp_path, command):
    def make_settings(rate, seed):
        return Settings(**FIXED | {"finetune_lr": rate, "seed": seed})

    def run_trial(rate, seed):
        return train_trial(TRAIN, VALID, make_settings(rate, seed), "prop2")

    rates = jnp.array([0.1, 1.0, 1e30])
    seeds = jnp.arange(2)
    results = jax.jit(jax.vmap(jax.vmap(run_trial, (None, 0)), (0, None)))(rates, seeds)
    settings = make_settings(rates[:, None], seeds[None])
    scores = record_trials("results", DATA, "prop2", settings, results, "vmap")
    winners = evaluate_contest("results", DATA, "vmap")
    recorded = load_results("results", curves=True).set_index(["finetune_lr", "seed"]).sort_index()

    grid = toys.make_grid("prop2", **FIXED | {"finetune_lr": [0.1, 1.0, 1e30]}, seeds=[0, 1])
    trials = run_grid(DATA, grid, "results")
    assert not set(trials.trial) & set(recorded.trial)
    expected = load_results("results", curves=True).query("grid == 'quick'")
    expected = expected.set_index(["finetune_lr", "seed"]).sort_index()
    np.testing.assert_allclose(scores.ravel(), expected.valid_score, rtol=1e-3)
    np.testing.assert_allclose(winners.test_log_loss, expected.test_log_loss.dropna(), rtol=1e-3)
    assert recorded.status.equals(expected.status)
    for curve in ("reconstruction_curve", "train_loss_curve", "valid_error_curve"):
        np.testing.assert_allclose(recorded[curve][1.0, 1], expected[curve][1.0, 1], rtol=1e-3)
    assert command("report")[0] == 0
    assert "vmap" in (tmp_path / "report/index.html").read_text()

    with pytest.raises(InputError, match=r"seed has shape \(2,\), but .* \(3, 2\)"):
        record_trials("results", DATA, "prop2", make_settings(rates[:, None], seeds), results)
    with pytest.raises(InputError, match=r"layer widths \[12, 9, 3\]"):
        record_trials("results", DATA, "prop2", dataclasses.replace(settings, hidden=8), results)


def test_sensitivity_shows_every_batch_of_an_evaluated_contest(tmp_path):
    def get_plotted_points():
        (line,) = plot_sensitivity(tmp_path, "finetune_lr").axes[0].lines
        return line.get_xydata()

    rates = [0.1, 0.3, 1.0]
    scores = [run_trials(DATA, "prop1", make_points(rate), tmp_path).item() for rate in rates]
    with pytest.raises(InputError, match="call evaluate_contest to finish 'Prop1'"):
        get_plotted_points()
    evaluate_contest(tmp_path, DATA, "Prop1")
    np.testing.assert_allclose(get_plotted_points(), np.c_[rates, scores])
    assert set(load_results(tmp_path, by_contest=True).status) == {"done"}

    run_trials(DATA, "prop1", make_points(0.3, p=0.1), tmp_path, "open")
    for filters in ({}, {"methods": "open"}):
        with pytest.raises(InputError, match=r"call evaluate_contest to finish 'open'$"):
            plot_sensitivity(tmp_path, "p", **filters)


def test_tie_break_is_a_second_column(tmp_path):
    points = make_points(0.3, 1e30, 0.1)
    scores = run_trials(DATA, "prop1", points, tmp_path, return_tie_break=True)
    stored = load_results(tmp_path).set_index("finetune_lr").loc[[0.3, 1e30, 0.1]]
    np.testing.assert_allclose(scores, stored[["valid_loss", "valid_error"]], rtol=1e-5)


def make_units(scale=1.0):
    def apply_gain(preactivation, gain):
        return jax.nn.sigmoid(scale * gain * preactivation)

    return HiddenUnits("steep", apply_gain, hyperparameters={"gain": 2.0})


def make_method(penalty_scale=1.0, step_count_offset=0):
    def penalize_mean(params, hidden, batch, strength, power):
        return penalty_scale * strength * (hidden**power).mean()

    def compute_gradient(state, batch, key, settings, code_fn):
        settings = dataclasses.replace(settings, cd_steps=settings.cd_steps + step_count_offset)
        return compute_cd_gradient(state, batch, key, settings, code_fn)

    return Method(
        "mine",
        learner=Learner("custom", compute_gradient),
        penalty_fn={"finetune": penalize_mean},
        hyperparameters={"strength": 0.1, "power": 1},
    )


@pytest.mark.slow
def test_an_edited_function_is_rejected_but_other_shapes_and_static_values_are_not(tmp_path):
    points = make_points(0.3, hidden_units=make_units(), gain=3, cd_steps=2, p_final=None)
    run_trials(DATA, make_method(), points, tmp_path)
    with pytest.raises(InputError, match=r"steep@1#.* evaluate_contest\(\.\.\., hidden_units=\)"):
        evaluate_contest(tmp_path, DATA, "mine")

    changes = {"hidden": 7, "batch_size": 5, "power": 2, "strength": 0.5}
    points = make_points(1.0, hidden_units=make_units(), **changes)
    plan_trials(tmp_path, DATA, make_method(), points, "mine")
    edits = {
        "finetune penalty_fn penalize_mean": (make_method(penalty_scale=2.0), make_units()),
        "learner custom": (make_method(step_count_offset=1), make_units()),
        "hidden_units steep": (make_method(), make_units(2.0)),
    }
    for label, (method, units) in edits.items():
        points = make_points(1.0, hidden_units=units, **changes)
        with pytest.raises(InputError, match=f"these have .*{label}@1#.* use a new contest name"):
            run_trials(DATA, method, points, tmp_path)
    assert len(load_results(tmp_path)) == 1


RECORDED = FIXED | {"hidden_units": make_units(), "method_params": {"gain": 4.0}}


@pytest.fixture(scope="module")
def custom_result():
    return jax.jit(lambda: train_trial(TRAIN, VALID, Settings(**RECORDED), "dbn1"))()


def test_a_recorded_network_with_custom_units_is_the_tested_one(tmp_path, custom_result):
    record_trials(tmp_path, DATA, "dbn1", Settings(**RECORDED), custom_result)
    (winner,) = evaluate_contest(tmp_path, DATA, "DBN-1", hidden_units=make_units()).itertuples()
    probabilities = load_model(winner.model, hidden_units=make_units()).predict_proba(DATA.valid.x)
    log_loss = -np.log(probabilities[np.arange(len(DATA.valid.y)), DATA.valid.y]).mean()
    assert log_loss == pytest.approx(custom_result.valid_loss.item(), rel=1e-3)


@pytest.mark.parametrize(
    ("method", "changes", "message"),
    [
        ("dbn1", {"hidden_units": "binary", "method_params": {}}, "units=steep, .* binary"),
        ("dbn1", {"hidden_units": "rectified", "method_params": {}}, "units=steep, .* rectified"),
        ("dbn1", {"hidden_units": make_units(2.0)}, "'steep' that compute other activations"),
        ("dbn1", {"method_params": {}}, "gain=4.0, .* imply 2.0"),
        ("dbn1", {"upper": "9"}, r"widths \[12, 9, 3\], .* imply \[12, 9, 9, 3\]"),
        ("dbn1", {"visible": "gaussian"}, "visible=binary, .* imply gaussian"),
        ("dbn1", {"pretrain_epochs": 200}, "pretrain_epochs=3, .* imply 200"),
        ("dbn1", {"finetune_epochs": 2}, "finetune_epochs=9, .* imply 2"),
        ("dbn1", {"seed": 1}, "seed=0, .* imply 1"),
        ("prop1", {}, "p=None, .* imply 0.5"),
        ("classrbm", {"hidden_units": "binary", "method_params": {}}, "joint=False, .* True"),
    ],
)
def test_results_that_contradict_the_arguments_are_not_recorded(
    tmp_path, custom_result, method, changes, message
):
    with pytest.raises(InputError, match=f"^results have .*{message}"):
        record_trials(tmp_path, DATA, method, Settings(**RECORDED | changes), custom_result)
    assert not list(tmp_path.rglob("*.parquet"))
