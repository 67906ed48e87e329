"""Random search and explicit configurations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from adapted_dbn import Contest, Grid, InputError, Method, load_winners, run_grid
from tests import toys

DATA = toys.make_dataset()
RATES = stats.loguniform(0.01, 2)


def list_settings(grid, position=0):
    return [trial.settings for trial in toys.make_plan(DATA, grid).rungs[position].full_trials]


@pytest.mark.parametrize("name", ["quick", "paper", "tuned"])
def test_a_preset_has_trial_count_trials_and_a_larger_count_extends_them(name):
    few, many = (
        list_settings(Grid(name, methods="prop1", finetune_lr=RATES, trial_count=count))
        for count in (5, 12)
    )
    assert len(many) == 12
    assert many[:5] == few


def test_draws_follow_their_distributions_independently_and_are_equal_across_methods():
    axes = {"finetune_lr": RATES, "pretrain_lr": "loguniform:0.01:2", "p": "uniform:0.5:0.9"}
    plain, coded = (
        Contest(
            "c", name, trial_count=300, dropout=[0, 0.5], hidden="uniform:10:20", **axes
        ).list_points()
        for name in ("dbn1", "prop1")
    )
    values = {name: [point[name] for point in coded] for name in coded[0]}
    assert stats.kstest(values["finetune_lr"], RATES.cdf).pvalue > 0.01
    assert stats.kstest(values["pretrain_lr"], RATES.cdf).pvalue > 0.01
    assert stats.kstest(values["p"], stats.uniform(0.5, 0.4).cdf).pvalue > 0.01
    assert abs(stats.spearmanr(values["finetune_lr"], values["pretrain_lr"]).statistic) < 0.15
    assert np.mean(values["dropout"]) == pytest.approx(0.25, abs=0.05)
    assert set(values["hidden"]) == set(range(10, 21))
    assert [point | {"p": 0} for point in plain] == [point | {"p": 0} for point in coded]


@pytest.mark.parametrize(("count", "expected"), [(5, 5), (6, 6), (50, 6)])
def test_trial_count_without_a_distribution_selects_distinct_points(count, expected):
    contest = Contest("c", "prop1", p=[0, 0.5, 1], dropout=[0, 0.5], trial_count=count)
    assert (
        len({tuple(point.items()) for point in contest.list_points()}) == expected == contest.size
    )


def test_configurations_take_the_axes_for_the_names_that_they_omit():
    points = [{"pretrain_lr": 0.3, "finetune_lr": 0.7}, {"pretrain_lr": 0.4}]
    settings = list_settings(Grid("quick", methods="prop1", configurations=points))
    rates = [(s.pretrain_lr, s.finetune_lr) for s in settings]
    assert rates == [(0.3, 0.7), (0.4, 0.1), (0.4, 0.5)]


def test_configurations_with_equal_axis_values_are_different_contests():
    def compute_contest_id(*pairs):
        points = [{"p": p, "dropout": dropout} for p, dropout in pairs]
        return toys.make_plan(DATA, toys.make_grid(configurations=points)).rungs[0].contest_id

    assert compute_contest_id((0, 0), (1, 0.5)) != compute_contest_id((0, 0), (1, 0.5), (1, 0))


def test_random_search_with_halving_tests_one_winner_and_resumes(tmp_path):
    grid = toys.make_grid(finetune_lr=RATES, trial_count=12, search="halving")
    rows = run_grid(DATA, grid, tmp_path)
    assert rows.finetune_lr.nunique() == 12
    assert rows.test_error.count() == len(load_winners(tmp_path)) == 1
    assert (rows.finetune_epochs == toys.SMALL["finetune_epochs"]).sum() == 2
    events = []
    assert run_grid(DATA, grid, tmp_path, on_epoch=events.append).trial.equals(rows.trial)
    assert not events


@pytest.mark.slow
def test_fifty_random_trials_compile_nothing_that_a_product_grid_has_not(compilations):
    method = Method(
        "m",
        penalty_fn=lambda params, hidden, batch, strength: strength * hidden.mean(),
        hyperparameters={"strength": 0.1},
    )
    run_grid(DATA, toys.make_grid(method, finetune_lr=[0.1, 1], strength=[0.1, 1]))
    assert compilations
    compilations.clear()
    axes = dict.fromkeys(("pretrain_lr", "finetune_lr", "strength"), RATES)
    assert len(run_grid(DATA, toys.make_grid(method, trial_count=50, **axes))) == 50
    assert not compilations


def test_command_samples_a_distribution_flag(command):
    toys.write_csv("rows.csv")
    flags = ["grid", "--dataset=rows.csv", *toys.FLAGS, "--p=uniform:0.6:0.7", "--p_final=none,1"]
    assert "--trial_count is required" in command(*flags)[2]
    status, out, _ = command(*flags, "--trial_count=5")
    (winner,) = load_winners("results").itertuples()
    assert status == 0
    assert len(winner.candidates) == 5
    assert 0.6 < winner.p < 0.7
    assert f"p={winner.p} p_final=" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"p": stats.uniform()}, "trial_count is required .* p"),
        ({"p": stats.uniform(0.5, 1), "trial_count": 20}, "p must be .* from 0.5 to 1.5 drew"),
        ({"p": "loguniform:0:1", "trial_count": 2}, "p must be uniform:LOW:HIGH"),
        ({"rate": RATES, "trial_count": 2}, "rate is not a hyperparameter"),
        ({"trial_count": 0}, "trial_count must be an integer"),
        ({"configurations": []}, "one or more dicts"),
        ({"configurations": {"p": 0.5}}, "one or more dicts"),
        ({"configurations": [{"pp": 0.5}]}, "pp is not a hyperparameter"),
        ({"configurations": [{"p": 0.5}], "p": 1}, "p is both an axis and"),
        ({"configurations": [{"p": 0.5}], "trial_count": 2}, "cannot be combined"),
        ({"configurations": [{"metric": "log_loss"}, {}]}, "metric takes one value"),
        ({"configurations": [{"seed": 1}]}, "seed is not an axis"),
        ({"seeds": jax.random.PRNGKey(42)}, "seeds .* not a PRNG key"),
        ({"seeds": jax.random.key(42)}, "seeds .* not a PRNG key"),
    ],
)
def test_invalid_search_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        Grid("quick", **arguments)


def test_arrays_are_axes_and_a_zero_dimensional_one_has_one_value():
    grid = Grid(p=jnp.array([0.25, 0.5])[1], hidden=np.array(7), seeds=jnp.arange(2))
    assert grid.axes == {"p": (0.5,), "hidden": (7,)}
    assert grid.seeds == (0, 1)


def test_an_integer_default_rejects_fractional_values_with_a_hint():
    method = Method(
        "m",
        penalty_fn=lambda params, hidden, batch, strength: strength * hidden.mean(),
        hyperparameters={"strength": 1},
    )
    for axis in (stats.loguniform(1e-3, 0.4), "uniform:0:9", [0.1, 1], "0.1"):
        with pytest.raises(InputError, match=r"^strength .* declare its default as 1\.0"):
            Contest("c", method, strength=axis, trial_count=8)
    axes = {"strength": stats.randint(1, 4), "hidden": stats.loguniform(50, 500)}
    points = Contest("c", method, trial_count=20, **axes).list_points()
    assert {point["strength"] for point in points} == {1, 2, 3}
    assert all(type(point["hidden"]) is int and 50 <= point["hidden"] <= 500 for point in points)
    with pytest.raises(InputError, match=r"\(did you mean strength\?\)"):
        Contest("c", method, strenght=1)
