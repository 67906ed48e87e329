"""No change of data, precision or hyperparameter may reuse a stored trial or a cached stage."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapted_dbn import (
    Code,
    Contest,
    Grid,
    InputError,
    Method,
    Settings,
    load_dataset,
    load_results,
    run_grid,
)
from adapted_dbn.data import Split
from adapted_dbn.engine.stages import Trial
from adapted_dbn.models.codes import BLOCKS
from adapted_dbn.settings import HYPERPARAMETERS, list_hyperparameters, validate_hyperparameter
from adapted_dbn.sweep.folds import format_data_name
from adapted_dbn.sweep.plan import list_untrained_trials
from adapted_dbn.training.methods import METHODS
from tests import toys


def make_value_strategy(declared):
    """Return a strategy of valid values, from a pool that also covers new hyperparameters."""
    words = declared.domain.description.replace(",", "").split()
    pool = [False, True, 0, 1, 2, 3, 7, 0.0, 0.25, 0.5, "", "7", "7x7", *words]
    values = [v for v in pool if type(v) is declared.value_type and declared.domain.is_valid(v)]
    assert len(values) > 1
    return st.sampled_from(values + [None] * (declared.default is None))


def has_no_effect(name, other, method, base):
    """Return whether changing `name` from its value in `base` to `other` has no effect."""
    return {
        "temperatures": base.negative_phase != "tempering",
        "sample_visible": base.negative_phase != "cd",
        "jumps": base.negative_phase != "pcd" or method.name == "classrbm",
        "bins": method.name == "rbm" and base.visible != "mixed",
        "momentum": method.name == "mlp" and base.optimizer == "adam",
        "weight_cost": method.name == "mlp" and base.finetune_weight_cost is not None,
        "pretrain_rows": method.name == "mlp",
        "adam_beta2": base.optimizer != "adam",
        "centring": method.name[:3] in ("mlp", "dae") and "none" not in (other, base.centring),
    }.get(name)


def make_trial(method, base, **overrides):
    """Build a trial as a grid does, with the sampled label subset as part of its data key."""
    trial = Trial("data", method, base).replace(**overrides)
    data = format_data_name(trial.data, trial.settings.labels, trial.settings.seed)
    return dataclasses.replace(trial, data=data)


ANY_SETTINGS = st.builds(
    Settings, **{n: make_value_strategy(d) for n, d in HYPERPARAMETERS.items()}
)


@pytest.mark.parametrize("name", HYPERPARAMETERS)
@settings(derandomize=True, deadline=None, max_examples=8, database=None)
@given(base=ANY_SETTINGS, data=st.data())
def test_a_hyperparameter_changes_exactly_the_keys_it_affects(name, base, data):
    declared = HYPERPARAMETERS[name]
    other = data.draw(
        make_value_strategy(declared).filter(lambda value: value != getattr(base, name))
    )
    for method in METHODS.values():
        before = make_trial(method, base)
        after = make_trial(method, base, **{name: other})
        applies = name in list_hyperparameters(method.scopes) and not has_no_effect(
            name, other, method, base
        )
        assert (before.id != after.id) == (before.stage.id != after.stage.id) == applies
        if method.learner:
            pretrains = applies and not set(declared.scope) <= {"finetune", "head"}
            pretrains &= name not in ("linear_inputs", "padded_inputs")
            assert (before.pretraining.id != after.pretraining.id) == pretrains


def test_one_changed_cell_changes_every_key(tmp_path):
    data = toys.make_dataset()
    x = data.train.x.copy()
    x[5, 5] = 0.5
    changed = dataclasses.replace(data, train=Split(x, data.train.y))
    old, new = (toys.make_plan(d, toys.make_grid(), tmp_path).rungs[0] for d in (data, changed))
    assert old.id != new.id
    assert not {s.id for s in old.trials[0].stage.chain} & {s.id for s in new.trials[0].stage.chain}


def test_auto_precision_is_resolved_before_the_trial_key(tmp_path):
    (rung,) = toys.make_plan(toys.make_dataset(), toys.make_grid(precision="auto"), tmp_path).rungs
    assert rung.trials[0].settings.precision in ("bfloat16", "float32")


@pytest.mark.slow
def test_the_paper_grid_is_1200_trials_on_100_pretrained_layers(tmp_path):
    plan = toys.make_plan(load_dataset("rectangles"), Grid("paper"), tmp_path)
    trials = list_untrained_trials(plan.rungs, ())
    assert [len(rung.trials) for rung in plan.rungs] == [100, 500, 100, 500, 100, 100]
    assert len(trials) == 1200
    assert len({stage.id for trial in trials for stage in trial.stage.parent.chain}) == 100


@pytest.mark.parametrize(
    ("build_grid", "message"),
    [
        (lambda: Grid(hiden=5), "hiden is not a hyperparameter"),
        (lambda: Grid(hidden=2.5), "hidden must be an integer"),
        (lambda: Grid(hidden=[]), "hidden needs at least one value"),
        (lambda: Grid(pretrain_lr=float("nan")), "pretrain_lr must be a finite number"),
        (lambda: Grid(metric=["error", "log_loss"]), "metric takes one value"),
        (
            lambda: toys.make_plan(
                toys.make_dataset(), toys.make_grid(Method("m", BLOCKS, 1, "joint")), Path()
            ),
            "m has a code, which needs the learner rbm",
        ),
        (lambda: Contest("a", "dbn1", seed=[0, 1]), "seed is not an axis"),
        (
            lambda: toys.make_plan(toys.make_dataset(), toys.make_grid(hidden=2), Path()),
            "each of the 3 classes",
        ),
    ],
)
def test_invalid_grid_raises_an_error_that_names_the_parameter(build_grid, message):
    with pytest.raises(InputError, match=message):
        build_grid()


def test_the_built_in_methods_keep_the_keys_of_the_committed_study():
    for row in load_results(Path(__file__).parents[2] / "study")[::7].to_dict("records"):
        stored = {
            name: validate_hyperparameter(name, row[name])
            for name in HYPERPARAMETERS
            if pd.notna(row[name])
        }
        trial = Trial(row["fingerprint"], METHODS[row["method"]], Settings(**stored)).replace()
        assert trial.id == row["trial"]


def make_striped_method(unit_classes):
    """Build a method whose code reads `unit_classes` on each trace, like a notebook's global."""
    return Method(
        "custom", Code("custom", lambda _, h, y, c: np.array([unit_classes]) == y[:, None])
    )


def test_custom_code_is_keyed_by_its_lowered_program(tmp_path):
    unit_classes = [0, 1, 2] * 3
    method = make_striped_method(unit_classes)
    other = make_striped_method([0] * 9)
    both = run_grid(toys.make_dataset(), toys.make_grid([method, other]), tmp_path)
    assert both.valid_loss.nunique() == both.code.nunique() == 2
    repeated = run_grid(
        toys.make_dataset(), toys.make_grid(make_striped_method([0, 1, 2] * 3)), tmp_path
    )
    assert repeated.created.item() in both.created.tolist()
    unit_classes[:] = [0] * 9
    edited = run_grid(toys.make_dataset(), toys.make_grid(method))
    assert edited.valid_loss.item() == both[both.trial != repeated.trial.item()].valid_loss.item()


def test_settings_that_a_method_ignores_are_not_searched_or_stored(tmp_path):
    ignored_axes = {
        "mix_negative": [0, 1],
        "centring": ["enhanced", "both"],
        "temperatures": [3, 4],
    }
    grid = toys.make_grid(["dae_prop1", "dbn1"], **ignored_axes)
    autoencoder, plain = toys.make_plan(toys.make_dataset(), grid, tmp_path).rungs
    (trial,) = autoencoder.trials
    assert trial.applied_settings["centring"] == "inputs"
    assert autoencoder.contest.axes["centring"] == ("inputs",)
    assert "mix_negative" not in trial.applied_settings | autoencoder.contest.axes
    assert len(plain.trials) == 2
    assert "temperatures" not in plain.contest.axes


@pytest.mark.parametrize(
    ("method", "overrides", "is_affected"),
    [
        ("dbn3", {"negative_phase": "tempering", "precision": "bfloat16"}, True),
        ("dbn1", {"negative_phase": "pcd", "jumps": 0.1, "precision": "bfloat16"}, True),
        ("dbn1", {"negative_phase": "pcd", "jumps": 0.1, "precision": "float32"}, False),
        ("rbm", {"negative_phase": "pcd"}, True),
        ("rbm", {}, False),
        ("dbn1", {"negative_phase": "pcd", "precision": "bfloat16"}, False),
        ("dbn1", {"visible": "gaussian", "negative_phase": "pcd"}, True),
        ("dae", {"visible": "gaussian"}, True),
        ("dbn1", {"visible": "gaussian"}, False),
        ("dbn1", {"visible": "gaussian", "negative_phase": "pcd", "centring": "both"}, False),
        ("dae", {"negative_phase": "tempering", "precision": "bfloat16"}, False),
    ],
)
def test_a_revision_changes_only_the_affected_keys(monkeypatch, method, overrides, is_affected):
    def compute_keys():
        trial = Trial("data", METHODS[method], Settings()).replace(**overrides)
        return np.array([trial.id, *(stage.id for stage in trial.stage.chain)])

    keys = compute_keys()
    monkeypatch.setattr("adapted_dbn.engine.stages.list_revisions", lambda *_: [])
    assert set(keys != compute_keys()) == {is_affected}


@pytest.mark.slow
def test_revision_invalidates_stored_trials_and_selections(monkeypatch, tmp_path):
    grid = toys.make_grid(negative_phase="tempering", precision="bfloat16")
    with monkeypatch.context() as patch:
        patch.setattr("adapted_dbn.engine.stages.list_revisions", lambda *_: [])
        stale = run_grid(toys.make_dataset(), grid, tmp_path)
    revised = run_grid(toys.make_dataset(), grid, tmp_path)
    assert revised.trial.item() != stale.trial.item()
    assert revised.test_error.notna().item()
