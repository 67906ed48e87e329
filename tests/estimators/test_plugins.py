"""Custom methods in the estimators and in saved models, and `partial_fit` after `set_params`."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from adapted_dbn import (
    RBM,
    Contest,
    DBNClassifier,
    Grid,
    HiddenUnits,
    InputError,
    Learner,
    Method,
    load_model,
    run_grid,
)
from adapted_dbn.inference.sampling import get_label_conditioning
from adapted_dbn.training.augmentation import apply_random_affine
from adapted_dbn.training.cd import compute_cd_gradient
from tests import toys

X, Y = toys.make_patterns(60)
OPTIONS = toys.SMALL | {"finetune_lr": 0.1, "validation_fraction": 0, "random_state": 0}


def apply_scaled_tanh(preactivation, gain):
    return jnp.tanh(gain * preactivation)


def penalize_weights(params, hidden, batch, strength):
    return strength * abs(params.weights).sum()


def sample_spins(mean, key):
    return 2.0 * jax.random.bernoulli(key, (mean + 1) / 2) - 1


def count_steps(state, batch, key, settings, code_fn):
    estimate = compute_cd_gradient(state, batch, key, settings, code_fn)
    return estimate._replace(learner_state=state.learner_state + 1)


TANH = HiddenUnits("tanh", apply_scaled_tanh, hyperparameters={"gain": 1.0})
SPINS = HiddenUnits("spins", jnp.tanh, sample_spins, log_normalizer=lambda x: jnp.logaddexp(x, -x))
SPARSE = Method(
    "sparse", penalty_fn={"pretrain": penalize_weights}, hyperparameters={"strength": 0.0}
)


def make_rbm(**parameters):
    return RBM(
        **{"hidden": 9, "batch_size": 8, "learning_rate": 0.1, "random_state": 0} | parameters
    )


@pytest.mark.slow
def test_a_saved_classifier_needs_only_its_hidden_units(tmp_path, command):
    method = dataclasses.replace(SPARSE, augment_fn=apply_random_affine)
    values = {"gain": 2, "strength": 0.01, "max_shift": 0.2}
    model = clone(DBNClassifier(method, hidden_units=TANH, method_params=values, **OPTIONS))
    model.fit(X.reshape(-1, 3, 4), Y).save("model.npz")
    assert values.items() <= model.settings_["code_settings"].items()
    (layer,) = model.network_.layers
    expected = np.tanh(2 * (X @ layer.weights.T + layer.bias))
    np.testing.assert_allclose(model.transform(X), expected, atol=1e-5)

    probabilities = model.predict_proba(X)
    for restored in (load_model("model.npz", TANH), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(restored.predict_proba(X), probabilities)
    with pytest.raises(InputError, match=r"hidden_units is required: .* tanh@1#.* load_model"):
        load_model("model.npz")
    with pytest.raises(InputError, match="hidden_units computes other activations"):
        load_model("model.npz", HiddenUnits("tanh", jnp.tanh))
    with pytest.raises(InputError, match="must be passed as its Method"):
        load_model("model.npz", TANH).fit(X, Y)
    with pytest.raises(InputError, match="needs the shape of the images"):
        model.fit(X, Y)

    np.save("rows.npy", X)
    flags = ["predict", "--model=model.npz", "--data=rows.npy"]
    assert "--hidden_units is required" in command(*flags)[2]
    assert command(*flags, "--hidden_units=tests.estimators.test_plugins:TANH")[0] == 0
    np.testing.assert_allclose(pd.read_csv("predictions.csv").iloc[:, 1:], probabilities, rtol=1e-5)


@pytest.mark.slow
def test_an_rbm_applies_its_penalty_and_opens_without_it(tmp_path):
    plain, sparse = (
        make_rbm(epochs=30, method=SPARSE, method_params={"strength": strength}).fit(X)
        for strength in (0, 0.1)
    )
    np.testing.assert_allclose(plain.components_, make_rbm(epochs=30).fit(X).components_, atol=1e-5)
    assert abs(sparse.components_).mean() < abs(plain.components_).mean() / 2
    sparse.save(tmp_path / "rbm.npz")
    np.testing.assert_array_equal(
        load_model(tmp_path / "rbm.npz").transform(X), sparse.transform(X)
    )


@pytest.mark.slow
def test_an_rbm_with_spins_has_a_normalised_likelihood_that_its_samples_follow():
    model = make_rbm(epochs=60, hidden=3, hidden_units=SPINS, data_kind="table", l1_cost=0.0)
    model.fit(X[:, ::3])
    probabilities = np.exp(model.log_likelihood(toys.enumerate_binary_states(4)))
    counts = np.bincount(
        toys.compute_state_index(model.sample(5000, steps=200, random_state=0)), minlength=16
    )
    assert probabilities.sum() == pytest.approx(1, abs=1e-4)
    assert probabilities.max() > 0.15
    np.testing.assert_allclose(counts / 5000, probabilities, atol=0.03)


@pytest.mark.slow
def test_a_stack_of_rbms_has_custom_units_on_top():
    units = dataclasses.replace(SPINS, activation=apply_scaled_tanh, hyperparameters={"gain": 1.0})
    options = {"hidden_units": units, "method_params": {"gain": 0.5}, "weight_cost": 0.001}
    model = make_rbm(hidden=(9, 4), epochs=3, **options).fit(X)
    lower, top = model.rbms_
    hidden = toys.compute_sigmoid(X @ lower.weights.T + lower.hidden_bias)
    expected = np.tanh(0.5 * (hidden @ top.weights.T + top.hidden_bias))
    np.testing.assert_allclose(model.transform(X), expected, atol=1e-5)
    axes = {
        "hidden_units": units,
        "gain": 0.5,
        "upper": "4",
        "pretrain_epochs": 3,
        "checkpoints": 2,
    }
    rows = run_grid(
        toys.make_dataset(), Grid(contests=[Contest("c", "rbm", hidden=9, **axes)], refit=True)
    )
    assert np.isfinite(rows.test_nll).all()


@pytest.mark.slow
def test_partial_fit_keeps_a_learners_state_and_custom_units_through_a_file(tmp_path):
    method = Method("counting", learner=Learner("counting", count_steps, lambda rbm: jnp.zeros(())))
    units = dataclasses.replace(SPINS, activation=apply_scaled_tanh, hyperparameters={"gain": 1.0})
    model = make_rbm(method=method, hidden_units=units, method_params={"gain": 0.5}, averaging=0.5)
    model.partial_fit(X).save(tmp_path / "rbm.npz")
    loaded = load_model(tmp_path / "rbm.npz", units).set_params(method=method).partial_fit(X)
    np.testing.assert_array_equal(loaded.components_, model.partial_fit(X).components_)
    assert loaded.model_.extras["learner_0_0"] == 16
    with pytest.raises(InputError, match=r"gain cannot change from 0\.5 to 1"):
        model.set_params(method_params={"gain": 1}).partial_fit(X)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (DBNClassifier(SPARSE, method_params={"strenght": 1}), r"method_params .*\['strength'\]"),
        (DBNClassifier(method_params={"p": 1}), r"method_params .* got \{'p': 1\}"),
        (DBNClassifier(SPARSE, method_params={"strength": [0, 1]}), "strength must be of type"),
        (RBM(method="prop1"), "method must be 'rbm' or a custom Method"),
        (RBM(method=Method("m", augment_fn={"finetune": apply_random_affine})), "'finetune'"),
        (RBM(hidden_units=TANH), "need sample and log_normalizer"),
    ],
)
def test_an_argument_that_would_be_ignored_is_rejected(estimator, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(X, Y)


@pytest.mark.parametrize(
    "change",
    [
        {"weight_cost": 0.1},
        {"random_state": 1},
        pytest.param({"momentum": 0.9}, marks=pytest.mark.slow),
        pytest.param({"cd_steps": 10}, marks=pytest.mark.slow),
        pytest.param({"batch_size": 20}, marks=pytest.mark.slow),
    ],
)
def test_partial_fit_applies_set_params(change):
    unchanged = make_rbm().partial_fit(X).partial_fit(X)
    changed = make_rbm().partial_fit(X).set_params(**change).partial_fit(X)
    assert abs(changed.components_ - unchanged.components_).max() > 1e-4
    ((name, value),) = change.items()
    assert changed.settings_[name.replace("random_state", "seed")] == value


def test_partial_fit_rejects_a_change_of_structure_and_keeps_the_model():
    model = make_rbm().partial_fit(X)
    weights = model.components_
    changes = {"hidden": 5, "hidden_units": "rectified", "averaging": 0.3, "data_kind": "images"}
    for name, value in (changes | {"bins": 4, "method": SPARSE}).items():
        original = model.get_params()[name]
        with pytest.raises(InputError, match=f"{name} cannot change"):
            model.set_params(**{name: value}).partial_fit(X)
        model.set_params(**{name: original})
    assert model.components_ is weights


def test_sampling_a_label_mixes_with_the_lower_of_p_and_p_final():
    model = DBNClassifier(p=1.0, p_final=0.25, **OPTIONS).fit(X, Y)
    assert get_label_conditioning(model.model_, [0, 1, 2], 1)[1] == 0.25


def test_partial_fit_rejects_a_function_of_the_progress():
    method = Method("m", penalty_fn=lambda params, hidden, batch, progress: progress)
    with pytest.raises(InputError, match="names progress"):
        make_rbm(method=method).partial_fit(X)
