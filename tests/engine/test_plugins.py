"""Each kind of plug-in in a grid: its results, its keys and its errors."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from adapted_dbn import (
    Code,
    HiddenUnits,
    InputError,
    Learner,
    Method,
    Rows,
    Settings,
    get_method,
    run_grid,
    train_trial,
)
from adapted_dbn.models.chains import Phase, gibbs_step
from adapted_dbn.models.codes import BLOCKS, block_code, mix
from adapted_dbn.models.gradient import cd_gradient
from adapted_dbn.models.rbm import RBMParams, hidden_probabilities
from adapted_dbn.training.augmentation import apply_random_affine
from tests import toys

DATA = dataclasses.replace(toys.make_dataset(), image_shape=(3, 4))
TRAIN, VALID = (Rows(s.x, s.y, 3, image_shape=(3, 4)) for s in (DATA.train, DATA.valid))


def apply_noisy_blocks(state, hidden, labels, classes, key, progress, keep_rate):
    is_kept = jax.random.bernoulli(key, keep_rate * (1 - progress / 2), hidden.shape)
    return block_code(state, hidden, labels, classes) * is_kept


def compute_damped_gradient(state, batch, key, code_fn, damping):
    hidden = hidden_probabilities(state.rbm, batch.x)
    code, p, _ = code_fn(hidden)
    data = Phase(batch.x, mix(hidden, code, p))
    gradient = cd_gradient(data, gibbs_step(key, state.rbm, data.hidden), batch.weight)
    return jax.tree.map(lambda leaf: damping * leaf, gradient)


def penalize_activity(params, hidden, batch, progress, strength):
    return strength * progress * hidden.mean()


def apply_leaky_tanh(preactivation, progress, slope):
    return jnp.tanh(preactivation) + slope * progress * preactivation


LEAKY = HiddenUnits("leaky", apply_leaky_tanh, hyperparameters={"slope": 0.1})
EVERY_PART = Method(
    "every part",
    Code("noisy", apply_noisy_blocks),
    learner=Learner("damped", compute_damped_gradient),
    penalty_fn=penalize_activity,
    augment_fn=apply_random_affine,
    hyperparameters={"keep_rate": 0.9, "damping": 0.5, "strength": 0.1, "max_shift": 0.3},
)


def list_trials(method, **axes):
    return toys.make_plan(DATA, toys.make_grid(method, **axes)).rungs[0].trials


@pytest.mark.slow
def test_train_trial_under_vmap_equals_the_grid_with_every_part_replaced():
    base = {"keep_rate": 0.9, "damping": 0.5, "strength": 0.1, "max_shift": 0.3, "slope": 0.1}
    fixed = {"hidden_units": LEAKY, "p_final": 0.9, "finetune_lr": 0.3}
    grid = toys.make_grid(EVERY_PART, **fixed, **{n: [v, v / 2] for n, v in base.items()})
    rows = run_grid(DATA, grid)
    assert rows.valid_loss.nunique() == 32

    def run_trial(values):
        settings = Settings(**toys.SMALL | fixed, method_params=values)
        return train_trial(TRAIN, VALID, settings, EVERY_PART)

    results = jax.jit(jax.vmap(run_trial))({name: np.float32(rows[name]) for name in base})
    np.testing.assert_allclose(results.valid_loss, rows.valid_loss, rtol=2e-3)


@pytest.mark.slow
def test_traced_hyperparameters_share_a_program_and_static_ones_do_not():
    trials = list_trials(EVERY_PART, strength=[0.1, 0.2], interpolation=["linear", "nearest"])
    assert len({trial.id for trial in trials}) == 4
    assert len({trial.stage.program for trial in trials}) == 2


def test_finetuning_plugins_share_the_pretraining_of_their_base_method():
    augment_fn = {"finetune": apply_random_affine}
    method = dataclasses.replace(
        get_method("prop1"), name="shifted", augment_fn=augment_fn, hyperparameters={"max_shift": 4}
    )
    trials = (*list_trials(method, max_shift=[0.5, 2]), *list_trials("prop1"))
    assert len({trial.pretraining.id for trial in trials}) == 1
    assert len({trial.stage.id for trial in trials}) == 3


@pytest.mark.parametrize(
    ("parts", "axes", "can_resume"),
    [
        ({"penalty_fn": lambda params, hidden, batch: hidden.mean()}, {}, True),
        ({"penalty_fn": lambda params, hidden, batch, progress: progress}, {}, False),
        ({}, {"hidden_units": LEAKY}, False),
        ({"code": BLOCKS}, {"p_final": 1.0}, False),
    ],
)
def test_a_schedule_stops_a_longer_pretraining_from_resuming_a_shorter(parts, axes, can_resume):
    short, long = list_trials(Method("m", **parts), pretrain_epochs=[2, 4], **axes)
    assert (short.pretraining.lineage == long.pretraining.lineage) == can_resume


def make_scaled_parts(factors):
    """Return each kind of plug-in as (method parts, axes), with the constant array `factors`."""

    @jax.jit
    def scale_batch(batch):
        return batch._replace(x=batch.x * jnp.sum(factors))

    def scale_parameters(state, batch):
        return jax.tree.map(lambda leaf: leaf * jnp.sum(factors), state.rbm)

    return {
        "code": ({"code": Code("c", lambda _, h, y, c: h * jnp.sum(factors))}, {}),
        "learner": ({"learner": Learner("l", scale_parameters)}, {}),
        "penalty": ({"penalty_fn": {"finetune": lambda _, h, b: h.sum() * jnp.sum(factors)}}, {}),
        "augmentation": ({"augment_fn": {"pretrain": scale_batch}}, {}),
        "units": ({}, {"hidden_units": HiddenUnits("u", lambda x: x * jnp.sum(factors))}),
    }


@pytest.mark.parametrize("kind", make_scaled_parts(None))
@pytest.mark.parametrize("convert", [np.array, jnp.array])
def test_keys_follow_the_constants_of_each_kind_of_function(kind, convert):
    def compute_keys(edited_value):
        factors = np.linspace(0, 1, 5000, dtype=np.float32)
        factors[2500] = edited_value
        parts, axes = make_scaled_parts(convert(factors))[kind]
        (trial,) = list_trials(Method("m", **parts), **axes)
        return np.array([trial.id, trial.stage.id])

    original = compute_keys(0)
    assert (compute_keys(0) == original).all()
    assert (compute_keys(1) != original).all()


@pytest.mark.parametrize(
    ("original", "edited"),
    [
        (lambda _, h, b, progress, row_count: progress, lambda _, h, b, row_count: row_count),
        (lambda _, h, b: (h * h).sum(), lambda _, h, b: (h * jax.lax.stop_gradient(h)).sum()),
    ],
)
def test_keys_follow_the_choice_of_input_and_the_gradient(original, edited):
    methods = (Method("m", penalty_fn={"finetune": function}) for function in (original, edited))
    first, second = (list_trials(method)[0] for method in methods)
    assert first.stage.id != second.stage.id


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"penalty_fn": lambda hidden: 0.0}, r"must be a function of \(params, hidden, batch\)"),
        ({"augment_fn": lambda batch, noise: batch}, "unknown parameter 'noise'"),
        ({"augment_fn": {"fine_tune": apply_random_affine}}, "augment_fn .* got .'fine_tune'"),
        ({"hyperparameters": {"densty": 0.1}}, "declares the hyperparameter 'densty'"),
        ({"penalty_fn": lambda _, h, b: h.sum(0)}, r"penalty_fn .* shape \(\); got shape \(9,\)"),
        ({"augment_fn": lambda batch: batch.x}, r"augment_fn .* Batch.*; got shape \(8, 12\)"),
        ({"code": Code("c", lambda _, h, y, c: h.T)}, r"code 'c' .* \(8, 9\); got \(9, 8\)"),
        ({"learner": Learner("l", lambda state, batch: 0)}, "learner 'l' must return RBMParams"),
        (
            {"learner": Learner("l", lambda s, b: RBMParams(s.rbm.weights.T, b.x[0], b.x[0]))},
            r"learner 'l' .* got RBMParams\(weights=shape \(12, 9\)",
        ),
        ({"code": BLOCKS, "learner": Learner("l", lambda s, b: s.rbm)}, "names code_fn"),
        ({"learner": compute_damped_gradient}, "learner must be .* a Learner or None"),
    ],
)
def test_a_wrong_signature_shape_or_name_fails_before_training(parts, message):
    with pytest.raises(InputError, match=message):
        list_trials(Method("m", **parts))
    with pytest.raises(InputError, match=message):
        settings = Settings(**toys.SMALL)
        jax.eval_shape(lambda: train_trial(TRAIN, VALID, settings, Method("m", **parts)))


def test_a_built_in_name_is_rejected_for_another_definition():
    assert Method("prop1", BLOCKS) == get_method("prop1")
    with pytest.raises(InputError, match=r"use get_method\('prop1'\)"):
        Method("prop1")
    with pytest.raises(InputError, match="choose another name"):
        dataclasses.replace(get_method("prop1"), augment_fn=apply_random_affine)
