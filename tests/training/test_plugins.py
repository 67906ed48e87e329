"""Plug-ins in the pure functions, against answers worked out by hand."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from adapted_dbn import Code, HiddenUnits, InputError, Learner, Method, Rows, Settings, train_trial
from adapted_dbn.models.network import Dense, Network, logits, unroll
from adapted_dbn.models.rbm import free_energy, hidden_probabilities
from adapted_dbn.training import aligned
from adapted_dbn.training.batches import Batch, replace_masked_rows
from adapted_dbn.training.cd import compute_cd_gradient
from adapted_dbn.training.finetune import finetune, finetune_step, init_tuning, score
from adapted_dbn.training.layer import GradientEstimate, LayerState
from adapted_dbn.training.pretrain import pretrain, pretrain_step
from tests import toys

KEY = jax.random.key(0)
X, Y = toys.make_patterns(8)
ROWS = Rows(X, Y, 3)
BATCH = Batch(X, Y, np.full(8, 1 / 8, np.float32))
RBM = toys.make_random_rbm(12, 6, std=0.5)
HEAD = Dense(toys.make_random_rbm(6, 3, 1).weights, np.zeros(3, np.float32))
NETWORK = unroll((RBM,), HEAD)
SMALL = {"hidden": 6, "batch_size": 4, "pretrain_epochs": 2, "finetune_epochs": 2}
ACTIVITY = Method(
    "activity",
    penalty_fn=lambda params, hidden, batch, strength: strength * hidden.mean(0).sum(),
    hyperparameters={"strength": 2.0},
)


def compute_activity_gradient(x):
    """Return the derivatives of ACTIVITY's penalty for the preactivations, and for the weights."""
    hidden = toys.compute_sigmoid(X @ RBM.weights.T + RBM.hidden_bias)
    delta = 2 * hidden * (1 - hidden) / 8
    return delta.sum(0), delta.T @ x


@pytest.mark.parametrize("centring", ["none", "inputs"])
def test_pretraining_descends_the_penalty_in_the_centred_parameters(centring):
    settings = Settings(hidden=6, pretrain_lr=0.5, centring=centring)
    mean = X.mean(0) * (centring == "inputs")

    def run_step(method):
        step = jax.jit(pretrain_step, static_argnums=4)
        return step(
            KEY, LayerState(RBM, mean=mean), BATCH, settings, *method.build_layers(settings)
        )

    plain, penalized = (run_step(method)[0].rbm for method in (Method("plain"), ACTIVITY))
    bias_gradient, weight_gradient = compute_activity_gradient(X - mean)
    np.testing.assert_allclose(penalized.weights - plain.weights, -0.5 * weight_gradient, atol=1e-5)
    expected = -0.5 * (bias_gradient - weight_gradient @ mean)
    np.testing.assert_allclose(penalized.hidden_bias - plain.hidden_bias, expected, atol=1e-5)


def test_finetuning_descends_the_penalty():
    settings = Settings(finetune_lr=0.5)
    state = init_tuning(NETWORK, ROWS, settings)
    step = jax.jit(finetune_step, static_argnames="penalty")
    plain, penalized = (
        step(KEY, state, BATCH, settings, penalty=penalty)[0].network.layers[0].weights
        for penalty in (None, ACTIVITY.finetune_plugins.penalty)
    )
    np.testing.assert_allclose(penalized - plain, -0.5 * compute_activity_gradient(X)[1], atol=1e-5)


@pytest.mark.slow
def test_each_function_receives_its_own_keys_the_progress_and_the_row_count():
    calls = {}

    def record_call(name, key, progress, row_count=8.0):
        def append_call(*values):
            calls.setdefault(name, []).append(tuple(np.hstack(values).tolist()))

        if key is not None:
            jax.debug.callback(append_call, progress, row_count, jax.random.key_data(key))

    def apply_code(state, hidden, labels, classes, key, progress, row_count):
        record_call("code", key, progress, row_count)
        return hidden

    def compute_gradient(state, batch, key, settings, code_fn, progress, row_count):
        record_call("learner", key, progress, row_count)
        return compute_cd_gradient(state, batch, key, settings, code_fn)

    def compute_penalty(params, hidden, batch, key, progress, row_count):
        record_call(f"penalty of {type(params).__name__}", key, progress, row_count)
        return 0.0

    def augment_batch(batch, key, progress, row_count):
        record_call("augmentation", key, progress, row_count)
        return batch

    def apply_activation(preactivation, key, progress):
        record_call("activation", key, progress)
        return jnp.tanh(preactivation)

    parts = {"penalty_fn": compute_penalty, "augment_fn": augment_batch}
    method = Method("m", Code("c", apply_code), learner=Learner("l", compute_gradient), **parts)
    settings = Settings(**SMALL, hidden_units=HiddenUnits("u", apply_activation))
    jax.jit(lambda: train_trial(ROWS, ROWS, settings, method))()
    jax.effects_barrier()
    assert len(calls) == 6
    for name, values in calls.items():
        assert {value[:2] for value in values} == {(step / 4, 8) for step in range(4)}
        assert len(set(values)) == (8 if name in ("augmentation", "activation") else 4)
    assert len({value[2:] for values in calls.values() for value in values}) == 32


def test_p_final_anneals_p_linearly_and_a_learner_keeps_its_state():
    def record_p(state, batch, code_fn, progress):
        _, p, _ = code_fn(hidden_probabilities(state.rbm, batch.x))
        history = state.learner_state.at[(4 * progress).astype(jnp.int32)].set(p[0, 0])
        return GradientEstimate(state.rbm, learner_state=history)

    code = Code("c", lambda state, *_: state, lambda *_: jnp.zeros(()), lambda state, *_: state + 1)
    method = Method("m", code, learner=Learner("l", record_p, lambda rbm: jnp.zeros(4)))
    (state,) = jax.jit(lambda s: pretrain(ROWS, s, method))(Settings(**SMALL, p=0.2, p_final=1.0))
    np.testing.assert_allclose(state.learner_state, [0.2, 0.4, 0.6, 0.8], rtol=1e-6)
    assert state.head == 4


@pytest.mark.slow
def test_augmentation_equals_training_on_the_transformed_rows_and_may_resize_a_batch():
    def invert_and_repeat(batch):
        halved = batch._replace(x=1 - batch.x, weight=batch.weight / 2)
        return jax.tree.map(lambda array: jnp.concatenate([array, array]), halved)

    augment_fn = {"pretrain": lambda b: b._replace(x=1 - b.x), "finetune": invert_and_repeat}
    run_trial = jax.jit(train_trial, static_argnums=3)
    actual = run_trial(ROWS, ROWS, Settings(**SMALL), Method("m", augment_fn=augment_fn))
    expected = run_trial(Rows(1 - X, Y, 3), ROWS, Settings(**SMALL), "dbn1")
    for leaves in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        np.testing.assert_allclose(*leaves, atol=1e-5)
    assert np.isfinite(actual.valid_error_curve).tolist() == [True] * 2 + [False] * 998


@pytest.mark.slow
def test_held_out_rows_cannot_reach_a_function_that_mixes_rows():
    method = Method("m", augment_fn=lambda b: b._replace(x=b.x[::-1], y=b.y[::-1]))
    weight = np.float32(np.arange(8) % 3 > 0)
    altered = Rows(np.where(weight[:, None], X, 1 - X), np.where(weight, Y, 2), 3, weight)
    run_trial = jax.jit(lambda rows: train_trial(rows, ROWS, Settings(**SMALL), method).valid_loss)
    assert run_trial(altered) == run_trial(Rows(X, Y, 3, weight))
    replaced = replace_masked_rows(Batch(jnp.array(X), jnp.arange(8), weight))
    assert set(replaced.y.tolist()) == set(np.flatnonzero(weight))


@pytest.mark.parametrize("is_aligned", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_hidden_units_apply_in_both_phases_and_keep_their_traced_value(monkeypatch, is_aligned):
    monkeypatch.setattr(aligned, "is_on_accelerator", lambda: is_aligned)
    units = HiddenUnits("u", lambda x, gain: jnp.tanh(gain * x), hyperparameters={"gain": 1.0})
    options = (
        {"precision": "bfloat16", "optimizer": "adam"} if is_aligned else {"optimizer": optax.adamw}
    )

    def run_trial(gain):
        settings = Settings(**SMALL, **options, hidden_units=units, method_params={"gain": gain})
        return train_trial(ROWS, None, settings, "prop1")

    result = jax.device_get(jax.jit(run_trial)(np.float32(3)))
    rbm = result.stack[0].kept
    expected = np.tanh(3 * (X @ rbm.weights.T + rbm.hidden_bias))
    np.testing.assert_allclose(hidden_probabilities(rbm, X), expected, atol=1e-5)
    (layer,), head = result.network.layers, result.network.head
    expected = np.tanh(3 * (X @ layer.weights.T + layer.bias)) @ head.weights.T + head.bias
    np.testing.assert_allclose(logits(result.network, X), expected, atol=1e-5)
    with pytest.raises(InputError, match="'u' have no log_normalizer"):
        free_energy(rbm, X)


def test_log_normalizer_gives_the_free_energy_of_spins():
    spins = HiddenUnits("spins", jnp.tanh, log_normalizer=lambda x: jnp.logaddexp(x, -x))
    states = 2 * toys.enumerate_binary_states(6) - 1
    energies = -(X @ RBM.visible_bias)[:, None] - (X @ RBM.weights.T + RBM.hidden_bias) @ states.T
    actual = free_energy(dataclasses.replace(RBM, hidden_kind=spins), X)
    np.testing.assert_allclose(actual, -np.log(np.exp(-energies).sum(1)), rtol=1e-5)


@pytest.mark.parametrize("field", ["method_params", "code_values"])
def test_a_misspelt_hyperparameter_is_rejected(field):
    settings = Settings(**SMALL, **{field: {"strenght": 1.0}})
    for call in (
        lambda: pretrain(ROWS, settings, ACTIVITY),
        lambda: finetune(NETWORK, ROWS, None, settings, method=ACTIVITY),
        lambda: train_trial(ROWS, None, settings, ACTIVITY),
    ):
        with pytest.raises(InputError, match=r"'strenght' is not .* declares \['strength'\]"):
            call()


def test_a_python_value_in_method_params_may_determine_a_shape():
    def select_units(state, hidden, labels, classes, count):
        return jnp.concatenate([jnp.ones(count), jnp.zeros(6 - count)])

    method = Method("m", Code("c", select_units), hyperparameters={"count": 1})
    settings = Settings(**SMALL, p=0.0, method_params={"count": 4})
    (state,) = jax.jit(lambda: pretrain(ROWS, settings, method))()
    assert (state.rbm.hidden_bias > 0).tolist() == [True] * 4 + [False] * 2


CALLS_WITH_LABELS = {
    "pretrain": lambda rows: pretrain(rows, Settings(**SMALL), "prop1")[0].rbm.weights,
    "finetune": lambda rows: finetune(NETWORK, rows, ROWS, Settings(**SMALL)).head.bias,
    "validate": lambda rows: finetune(NETWORK, ROWS, rows, Settings(**SMALL)).head.bias,
    "score": lambda rows: score(NETWORK, rows).error,
    "train_trial": lambda rows: train_trial(rows, ROWS, Settings(**SMALL), "mlp").valid_error,
}


@pytest.mark.parametrize("name", CALLS_WITH_LABELS)
def test_labels_outside_the_classes_raise_or_under_jit_give_nan(name):
    with pytest.raises(InputError, match=r"labels must be from 0 to 2 .* from 1 to 3"):
        CALLS_WITH_LABELS[name](Rows(X, Y + 1, 3))
    call = jax.jit(CALLS_WITH_LABELS[name])
    assert np.isfinite(call(ROWS)).all()
    assert all(np.isnan(call(Rows(X, labels, 3))).all() for labels in (Y + 1, Y - 2))


def freeze_hidden_layers(rate):
    labels = Network((Dense("frozen", "frozen"),), Dense("trained", "trained"))
    return optax.partition({"trained": optax.sgd(rate), "frozen": optax.set_to_zero()}, labels)


@pytest.mark.parametrize(
    ("overrides", "cost"),
    [({}, 0), ({"weight_cost": 0.0002}, 0.0002), ({"finetune_weight_cost": 0.1}, 0.1)],
)
def test_a_custom_optimizer_decays_weights_only_on_request(overrides, cost):
    settings = Settings(optimizer=freeze_hidden_layers, finetune_lr=1.0, **overrides)
    state, _ = jax.jit(finetune_step)(KEY, init_tuning(NETWORK, ROWS, settings), BATCH, settings)
    np.testing.assert_allclose(state.network.layers[0].weights, RBM.weights * (1 - cost), rtol=1e-6)


@pytest.mark.slow
def test_a_schedule_that_needs_a_python_rate_gets_it_or_explains_the_alternative():
    def make_optimizer(rate):
        return optax.sgd(optax.warmup_cosine_decay_schedule(0.05, rate, 2, 4, end_value=0.01))

    def run_finetuning(optimizer, rate):
        settings = Settings(**SMALL, optimizer=optimizer, finetune_lr=rate)
        return finetune(NETWORK, ROWS, None, settings).head.weights

    expected = run_finetuning(lambda _: make_optimizer(0.5), 1.0)
    np.testing.assert_allclose(run_finetuning(make_optimizer, 0.5), expected, rtol=1e-6)
    with pytest.raises(InputError, match="make_optimizer needs its rate as a Python number"):
        jax.jit(run_finetuning, static_argnums=0)(make_optimizer, 0.5)


@pytest.mark.parametrize(
    ("overrides", "method", "message"),
    [
        ({"bins": 4}, "prop1", "bins must be 0"),
        ({}, "rbm", "needs a classifier"),
        (
            {"hidden_units": "tanh"},
            "prop1",
            "hidden_units must be binary, rectified, binary_relu or",
        ),
        (
            {"hidden_units": HiddenUnits("u", jnp.tanh), "negative_phase": "tempering"},
            "prop1",
            "need sample and log_normalizer",
        ),
    ],
)
def test_train_trial_rejects_what_it_cannot_apply(overrides, method, message):
    with pytest.raises(InputError, match=message):
        train_trial(ROWS, ROWS, Settings(**overrides), method)
