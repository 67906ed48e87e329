"""Custom codes, optimisers and callbacks."""

import dataclasses
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from adapted_dbn import (
    RBM,
    Code,
    DBNClassifier,
    Grid,
    InputError,
    Method,
    load_model,
    load_results,
    load_winners,
    run_grid,
)
from adapted_dbn.inference.prediction import get_class_codes
from tests import toys

DATA = toys.make_dataset()


def apply_scaled_blocks(key, hidden, labels, classes, level, fraction):
    """Scale Prop1's blocks by a traced `level`, on a static `fraction` of the units."""
    blocks = level * (jnp.arange(9) // 3 == labels[:, None])
    return blocks.at[:, int(fraction * 9) :].set(0)


CODE_DEFAULTS = {"level": 1.0, "fraction": 1.0}
SCALED_CODE = Code(
    "scaled",
    apply_scaled_blocks,
    init=lambda key, hidden, classes: key,
    hyperparameters=CODE_DEFAULTS,
)
METHOD = Method("scaled", SCALED_CODE)


@pytest.mark.slow
def test_a_codes_hyperparameters_are_axes_and_columns(tmp_path):
    grid = toys.make_grid(["prop1", METHOD], level=[0.2, 1], fraction=[0.5, 1])
    _, custom_rung = toys.make_plan(DATA, grid, tmp_path).rungs
    assert len({trial.pretraining.program for trial in custom_rung.trials}) == 2
    run_grid(DATA, grid, tmp_path)
    rows = load_results(tmp_path)
    losses = rows.dropna(subset="level").set_index(["level", "fraction"]).valid_loss
    assert losses.nunique() == 4
    assert losses[1, 1] == pytest.approx(rows[rows.method == "prop1"].valid_loss.item(), rel=1e-5)
    (winner,) = load_winners(tmp_path).query("method == 'scaled'").itertuples()
    model = load_model(winner.model)
    expected = apply_scaled_blocks(None, None, jnp.arange(3), 3, winner.level, winner.fraction)
    np.testing.assert_allclose(get_class_codes(model.model_), expected)
    assert model.sample(2, label=1, steps=1).shape == (2, 12)


def test_a_code_that_depends_on_the_row_cannot_sample_a_label(tmp_path):
    method = Method("echo", Code("echo", lambda state, hidden, labels, classes: hidden > 0.5))
    model = load_model(run_grid(DATA, toys.make_grid(method), tmp_path).model.item())
    with pytest.raises(InputError, match="does not depend on the row"):
        model.sample(label=0)


def test_cli_runs_a_custom_code_with_its_flags(command):
    toys.write_csv("rows.csv")
    flags = ["grid", "--dataset=rows.csv", *toys.FLAGS, "--level=0.2,1"]
    status, out, _ = command(*flags, "--methods=tests.engine.test_custom_functions:SCALED_CODE")
    assert status == 0
    assert f"level={load_winners('results').level.item()}" in out
    assert "--level is not a flag" in command(*flags)[2]
    assert "could not be imported" in command(*flags, "--methods=nowhere:METHOD")[2]
    assert "neither a Method nor a Code" in command(*flags, "--methods=tests.toys:SMALL")[2]


@pytest.mark.parametrize(
    ("defaults", "axes", "message"),
    [
        ({"hidden": 3}, {}, "cannot declare hidden"),
        (CODE_DEFAULTS | {"unused": 3}, {}, "code 'scaled' declares the hyperparameter 'unused'"),
        (CODE_DEFAULTS, {"level": "high"}, "level must be of type float"),
        (CODE_DEFAULTS, {"optimizer": optax.adam(0.1)}, "a function of the rate"),
    ],
)
def test_invalid_code_declarations_and_values_raise_input_error(defaults, axes, message):
    with pytest.raises(InputError, match=message):
        method = Method("scaled", dataclasses.replace(SCALED_CODE, hyperparameters=defaults))
        toys.make_plan(DATA, Grid(methods=method, **axes), Path())


@pytest.mark.slow
def test_custom_optax_optimisers_train_and_have_distinct_keys(tmp_path):
    def make_noisy_adam(rate):
        bfloat16_adam = optax.adam(rate, mu_dtype=jnp.bfloat16)
        return optax.chain(optax.add_noise(1e-4, 0.5, jax.random.key(0)), bfloat16_adam)

    optimizers = ["adam", optax.adam, partial(optax.adam, b1=0.5), make_noisy_adam]
    axes = {"finetune_lr": 0.05, "weight_cost": 0.0002}
    rows = run_grid(DATA, toys.make_grid(optimizer=optimizers, **axes), tmp_path)
    assert rows.optimizer.nunique() == 4
    differences = abs(rows.valid_loss - rows[rows.optimizer == "adam"].valid_loss.item())
    assert rows.optimizer[differences < 1e-5].str.partition("#")[0].tolist() == ["adam", "adam"]
    repeated = toys.make_grid(optimizer=partial(optax.adam, b1=0.5), **axes)
    assert toys.make_plan(DATA, repeated, tmp_path).rungs[0].trials[0].id in rows.trial.tolist()


@pytest.mark.slow
def test_model_loads_without_its_custom_code_and_optimiser(tmp_path):
    model = DBNClassifier(METHOD, **toys.SMALL | {"finetune_lr": 0.01}, optimizer=optax.lion)
    model.fit(DATA.train.x, DATA.train.y).save(tmp_path / "model")
    script = "import adapted_dbn as a; print(a.load_model('model').predict_proba([[1] * 12])[0, 0])"
    out = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert float(out) == pytest.approx(model.predict_proba([[1] * 12])[0, 0])
    assert model.settings_["optimizer"].startswith("lion#")


def test_on_epoch_receives_each_trials_metrics_and_does_not_change_results(tmp_path):
    events = []
    grid = toys.make_grid(pretrain_epochs=[2, 3], finetune_lr=[0.1, 1.0])
    rows = run_grid(DATA, grid, tmp_path, on_epoch=events.append).sort_values("trial")
    assert rows.valid_loss.tolist() == run_grid(DATA, grid).sort_values("trial").valid_loss.tolist()
    for row in load_results(tmp_path, curves=True).itertuples():
        trial_events = [epoch for epoch in events if epoch["trial"] == row.trial]
        pretrain_events = trial_events[: row.pretrain_epochs]
        finetune_events = trial_events[row.pretrain_epochs :]
        assert [e["reconstruction_error"] for e in pretrain_events] == list(
            row.reconstruction_curve
        )
        assert [e["valid_error"] for e in finetune_events] == list(row.valid_error_curve)
        assert [
            (e["phase"], e["layer"], e["epoch"]) for e in (pretrain_events[-1], finetune_events[0])
        ] == [
            ("pretrain", 0, row.pretrain_epochs),
            ("finetune", None, 1),
        ]


def test_estimator_calls_on_epoch_and_propagates_its_exception():
    events = []
    model = RBM(9, 3, 8, on_epoch=events.append).fit(DATA.train.x)
    assert [e["reconstruction_error"] for e in events] == model.reconstruction_curves_[0].tolist()
    with pytest.raises(ZeroDivisionError):
        RBM(9, 3, 8, on_epoch=lambda _: 1 / 0).fit(DATA.train.x)
