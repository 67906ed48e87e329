"""Grids whose winners are selected by likelihood."""

import dataclasses
import json

import numpy as np
import pytest

from adapted_dbn import Grid, InputError, load_model, load_winners, run_grid
from adapted_dbn.data import Split
from adapted_dbn.inference import likelihood
from tests import toys

SMALL_SETTINGS = {
    "hidden": 9,
    "batch_size": 8,
    "pretrain_epochs": 90,
    "weight_cost": [1e-3, 0.03, 1.0],
    "l1_cost": 0.0,
    "checkpoints": 12,
    "search": "exhaustive",
}


def make_rbm_grid(**overrides):
    return Grid(methods="rbm", **SMALL_SETTINGS | {"refit": False} | overrides)


def compute_exact_nll(model, x):
    return -np.log(toys.compute_visible_distribution(model.rbms_[0]))[
        toys.compute_state_index(x)
    ].mean()


@pytest.mark.slow
def test_the_winner_has_the_best_exact_likelihood_and_a_rerun_trains_nothing(tmp_path):
    data = toys.make_dataset()
    trials = run_grid(data, make_rbm_grid(), tmp_path)
    (winner,) = load_winners(tmp_path, curves=True).itertuples()
    model = load_model(winner.model)
    assert winner.valid_nll == trials.valid_nll.min() < trials.valid_nll.max() - 1
    assert winner.valid_nll == pytest.approx(compute_exact_nll(model, data.valid.x), abs=1e-4)
    assert winner.test_nll == pytest.approx(compute_exact_nll(model, data.test.x), abs=1e-4)
    assert -model.score(data.test.x) == pytest.approx(winner.test_nll, abs=1e-4)
    assert winner.kept_epoch == winner.checkpoint_epochs[np.argmin(winner.valid_nll_curve)]
    assert trials.test_nll.notna().sum() == 1
    pixel_means = data.train.x.mean(0)
    independent = -np.log(np.where(data.test.x, pixel_means, 1 - pixel_means)).sum(1).mean()
    assert json.loads(winner.test_details)["independent_nll"] == pytest.approx(
        independent, abs=1e-4
    )

    logged_epochs = []
    assert run_grid(data, make_rbm_grid(), tmp_path, on_epoch=logged_epochs.append).equals(trials)
    assert not logged_epochs


@pytest.mark.slow
def test_selection_is_independent_of_test_rows_and_labels():
    data = toys.make_dataset()
    other = dataclasses.replace(
        data,
        train=Split(data.train.x, data.train.y[::-1]),
        test=Split(1 - data.test.x, data.test.y),
    )
    first, second = (
        run_grid(dataset, make_rbm_grid()).sort_values("weight_cost") for dataset in (data, other)
    )
    assert first.valid_nll.tolist() == second.valid_nll.tolist()
    assert second.test_nll.max() > first.test_nll.max() + 1


@pytest.mark.slow
def test_halving_prunes_and_a_refit_trains_on_the_validation_rows(tmp_path):
    data = toys.make_dataset()
    trials = run_grid(data, make_rbm_grid(search="halving", refit=True), tmp_path)
    assert trials.query("status == 'pruned'").weight_cost.tolist() == [1.0]
    (winner,) = load_winners(tmp_path).itertuples()
    assert compute_exact_nll(load_model(winner.model), data.valid.x) < winner.valid_nll - 0.1


@pytest.mark.slow
def test_the_default_search_prunes_the_priors_by_short_runs():
    trials = run_grid(
        toys.make_dataset(), Grid(methods="rbm", hidden=9, batch_size=8, pretrain_epochs=88)
    )
    short, full = (trials[trials.pretrain_epochs == epochs] for epochs in (22, 88))
    assert (len(short), len(full), len(trials)) == (4, 2, 6)
    priors = ["l1_cost", "weight_cost"]
    assert sorted(full[priors].values.tolist()) == sorted(
        short.nsmallest(2, "valid_nll")[priors].values.tolist()
    )


@pytest.mark.slow
def test_a_stack_is_selected_by_its_first_rbm_and_refitted_with_all_layers(tmp_path):
    single = run_grid(toys.make_dataset(), make_rbm_grid(weight_cost=1e-3))
    stack = run_grid(
        toys.make_dataset(), make_rbm_grid(weight_cost=1e-3, upper="5", refit=True), tmp_path
    )
    assert stack.valid_nll.item() == single.valid_nll.item()
    assert [len(rbm.weights) for rbm in load_model(stack.model.item()).rbms_] == [9, 5]


@pytest.mark.parametrize(
    ("invalid_grid", "message"),
    [
        (Grid(methods=["rbm", "prop1"]), "needs a grid of its own"),
        (Grid(methods="rbm", metric="error"), "metric of rbm is nll"),
        (Grid(methods="prop1", metric="nll"), "nll is for the method rbm"),
        (Grid(methods="rbm", upper="9", refit=False), "upper takes one value and needs refit"),
        (Grid(methods="rbm", upper=["9", "5"]), "upper takes one value and needs refit"),
        (Grid(methods="rbm", visible=["binary", "gaussian"]), "give no density"),
        (Grid("paper", methods="rbm"), "needs labels"),
    ],
)
def test_invalid_density_grids_raise_input_error(invalid_grid, message):
    with pytest.raises(InputError, match=message):
        run_grid(toys.make_dataset(), invalid_grid)


def test_bidirectional_ais_brackets_log_z_and_adds_steps_until_the_estimates_agree():
    rbm = toys.make_random_rbm(12, 9, std=2.0)
    probabilities = toys.compute_visible_distribution(rbm)
    rows = np.float32(toys.enumerate_binary_states(12))
    mean = np.float32(probabilities @ rows)
    data = np.random.default_rng(0).choice(rows, 200, p=probabilities)
    exact = np.log(toys.compute_joint_table(rbm)[2].sum())
    coarse = likelihood.estimate_log_z(rbm, mean, data, likelihood.AISBudget((5,), 0.2))
    assert coarse.forward - 3 * coarse.forward_error < exact < coarse.reverse == coarse.worse
    assert coarse.reverse > coarse.forward + 1
    fine = likelihood.estimate_log_z(rbm, mean, data, likelihood.AISBudget((5, 2000, 9000), 0.2))
    assert fine.steps == 2000
    np.testing.assert_allclose([fine.forward, fine.reverse], exact, atol=0.1)
    path = [dataclasses.replace(rbm, weights=scale * rbm.weights) for scale in (0.3, 0.6, 1)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(likelihood, "_MAX_ENUMERATION_COST", 0)
        curve = [point[:2] for point in likelihood.estimate_log_z_curve(path, mean, data)]
    expected = [[np.log(toys.compute_joint_table(point)[2].sum())] * 2 for point in path]
    np.testing.assert_allclose(curve, expected, atol=0.7)
