import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from adapted_dbn import Settings
from adapted_dbn.models import prng
from adapted_dbn.models.likelihood import log_likelihood
from adapted_dbn.models.network import Dense
from adapted_dbn.models.rbm import hidden_probabilities
from adapted_dbn.training.batches import UNLABELLED, Batch, Rows, scan_epoch
from adapted_dbn.training.layer import Layer, LayerState
from adapted_dbn.training.methods import METHODS
from adapted_dbn.training.pretrain import init_layer, pretrain, pretrain_epoch, pretrain_step
from tests import toys
from tests.toys import compute_sigmoid

KEY = jax.random.key(3)
X, Y = toys.make_patterns(8)
BATCH = Batch(X, Y, np.full(8, 1 / 8, np.float32))
RBM = toys.make_random_rbm(12, 9, std=0.5)
HEAD = Dense(jnp.asarray(toys.make_random_rbm(9, 3).weights), np.float32([0.1, -0.2, 0.3]))
SETTINGS = Settings(hidden=9, pretrain_lr=0.5, weight_cost=0.01, p=0.6)
ROWS = Rows(*toys.make_patterns(60), 3)


@pytest.fixture
def fixed_noise(monkeypatch):
    """Replace uniform sampling with fixed values that the reference also uses."""

    def sample_fixed_uniform(shape):
        return np.random.default_rng(0).random(shape, np.float32)

    monkeypatch.setattr(
        prng, "sample_uniform", lambda key, shape: jnp.asarray(sample_fixed_uniform(shape))
    )
    return sample_fixed_uniform


def run_step(method, batch=BATCH, state=None, **overrides):
    state = state or LayerState(RBM, HEAD if method.endswith("prop2") else None, classes=3)
    layer = METHODS[method].build_layers(SETTINGS)[-1]
    return pretrain_step(KEY, state, batch, dataclasses.replace(SETTINGS, **overrides), layer)[0]


def compute_reference_code(method, h, y):
    code = np.zeros_like(h)
    for row, label in enumerate(y):
        if method == "prop1":
            code[row, 3 * label : 3 * label + 3] = 1
        elif method == "prop2":
            code[row, np.argsort(-np.float64(HEAD.weights[label]) * h[row])[:3]] = 1
    return code + (method == "constant") / 3


def compute_reference_step(rbm, v, y, sample_fixed_uniform, method="dbn1", mix_negative=0):
    """Compute one update from the paper's equations in float64, row by row."""
    w, a, b = (np.float64(array) for array in (rbm.weights.T, rbm.visible_bias, rbm.hidden_bias))
    p = 1 if method == "dbn1" else 0.6
    h = compute_sigmoid(v @ w + b)
    code = compute_reference_code(method, h, y)
    h_plus = p * h + (1 - p) * code
    v_model = compute_sigmoid((sample_fixed_uniform(h.shape) < h_plus) @ w.T + a)
    h_minus = compute_sigmoid(v_model @ w + b)
    if mix_negative:
        h_minus = p * h_minus + (1 - p) * code
    products = [np.outer(v[i], h_plus[i]) - np.outer(v_model[i], h_minus[i]) for i in range(len(v))]
    dw = np.mean(products, axis=0) - 0.01 * w
    return (w + 0.5 * dw).T, a + 0.5 * (v - v_model).mean(0), b + 0.5 * (h_plus - h_minus).mean(0)


def assert_close(actual, expected, tolerance=1e-5):
    for actual_leaf, expected_leaf in zip(
        jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True
    ):
        np.testing.assert_allclose(actual_leaf, expected_leaf, atol=tolerance)


@pytest.mark.parametrize("method", ["dbn1", "prop1", "prop2", "constant"])
@pytest.mark.parametrize("mix_negative", [0.0, 1.0])
def test_a_step_equals_the_float64_reference(fixed_noise, method, mix_negative):
    expected = compute_reference_step(RBM, X, Y, fixed_noise, method, mix_negative)
    assert_close(run_step(method, mix_negative=mix_negative).rbm, expected)


def test_bfloat16_step_matches_the_reference_within_rounding_error(fixed_noise):
    expected = compute_reference_step(RBM, X, Y, fixed_noise, "prop1")
    assert_close(run_step("prop1", precision="bfloat16").rbm, expected, 3e-3)


def test_dbn3_trains_an_upper_layer_on_the_probabilities_below(fixed_noise):
    assert [layer.width for layer in METHODS["dbn3"].build_layers(SETTINGS)] == [9, 9, 2000]
    below = (RBM, toys.make_random_rbm(9, 9, 1))
    top = toys.make_random_rbm(9, 5, 2)
    # Identical rows, so that shuffling has no effect.
    rows = Rows(np.repeat(X[:1], 8, axis=0), Y, 3)
    state, _ = pretrain_epoch(0, LayerState(top), rows, SETTINGS, Layer(5, index=2), below)
    v = np.float64(rows.x)
    for rbm in below:
        v = compute_sigmoid(v @ rbm.weights.T + rbm.hidden_bias)
    assert_close(state.rbm, compute_reference_step(top, v, Y, fixed_noise))


def test_prop2_trains_its_head_by_softmax_regression_on_the_unmixed_layer():
    h = compute_sigmoid(np.float64(X) @ RBM.weights.T + RBM.hidden_bias)
    scores = np.exp(h @ np.float64(HEAD.weights).T + HEAD.bias)
    error = np.eye(3)[Y] - scores / scores.sum(1, keepdims=True)
    expected = HEAD.weights + 0.5 * error.T @ h / 8, HEAD.bias + 0.5 * error.mean(0)
    assert_close(run_step("prop2").head, expected)


@pytest.mark.parametrize("method", ["prop1", "prop2"])
def test_p_of_one_and_unlabelled_rows_give_a_plain_rbm(method):
    assert_close(run_step(method, p=1.0).rbm, run_step("dbn1").rbm, 0)
    unlabelled = run_step(method, BATCH._replace(y=np.full(8, UNLABELLED)), mix_negative=1.0)
    assert_close(unlabelled.rbm, run_step("dbn1").rbm, 0)
    assert_close(unlabelled.head, HEAD if method == "prop2" else None, 0)


def test_update_scales_with_the_size_of_a_partial_batch(fixed_noise):
    padded = run_step("prop1", BATCH._replace(weight=np.float32(np.arange(8) < 2) / 8)).rbm
    full_step = compute_reference_step(RBM, X[:2], Y[:2], fixed_noise, "prop1")
    start = jax.tree.leaves(RBM)
    assert_close(padded, [a + (b - a) * 2 / 8 for a, b in zip(start, full_step, strict=True)])


@pytest.mark.parametrize(("count", "batch_size"), [(21, 8), (16, 8), (3, 8)])
def test_epoch_visits_each_row_once_with_equal_weight(count, batch_size):
    def accumulate_weights(key, weight_sums, batch, epoch_fraction):
        return weight_sums.at[batch.y].add(batch.weight), (
            batch.weight * jnp.float32(batch.y)
        ).sum()

    rows = Rows(jnp.zeros((count, 1)), jnp.arange(count), count)
    weight_sums, mean = scan_epoch(KEY, accumulate_weights, jnp.zeros(count), rows, batch_size)
    np.testing.assert_allclose(weight_sums, 1 / min(count, batch_size))
    assert mean == pytest.approx((count - 1) / 2)


def test_momentum_adds_a_fraction_of_the_previous_update():
    velocity = toys.make_random_rbm(12, 9, seed=5)
    updated = run_step("dbn1", state=LayerState(RBM, velocity=velocity), momentum=0.9).rbm
    assert_close(
        updated, jax.tree.map(lambda a, v: a + 0.5 * 0.9 * v, run_step("dbn1").rbm, velocity)
    )


def test_pretrain_dropout_does_not_update_dropped_units(fixed_noise):
    one_row = Batch(X[:1], Y[:1], np.ones(1, np.float32))
    updated = run_step("prop1", one_row, pretrain_dropout=0.5).rbm.hidden_bias != RBM.hidden_bias
    np.testing.assert_array_equal(updated, fixed_noise((1, 9))[0] >= 0.5)


def test_the_autoencoder_follows_the_gradient_of_its_cross_entropy(fixed_noise):
    corrupted = X * (fixed_noise(X.shape) >= 0.25)
    code = compute_reference_code("prop1", np.zeros((8, 9)), Y)

    def compute_objective(rbm):
        hidden = (
            0.6 * jax.nn.sigmoid(corrupted @ rbm.weights.T + rbm.hidden_bias[None]) + 0.4 * code
        )
        total = hidden @ rbm.weights + rbm.visible_bias[None]
        return (X * total - jax.nn.softplus(total)).sum() / 8 - 0.005 * (rbm.weights**2).sum()

    with jax.default_matmul_precision("highest"):  # A GPU would round the reference.
        expected = jax.tree.map(lambda a, g: a + 0.5 * g, RBM, jax.grad(compute_objective)(RBM))
    assert_close(run_step("dae_prop1").rbm, expected)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"negative_phase": "pcd", "centring": "both"},
        {"negative_phase": "tempering", "centring": "enhanced"},
        {"visible": "gaussian", "pretrain_lr": 0.01, "momentum": 0.5, "sample_visible": True},
    ],
    ids=["cd", "pcd", "tempering", "gaussian"],
)
@pytest.mark.slow
def test_training_raises_the_exact_likelihood(overrides):
    def compute_trained_log_likelihood(epochs):
        settings = Settings(hidden=9, batch_size=10, pretrain_epochs=epochs, **overrides)
        return log_likelihood(pretrain(ROWS, settings, METHODS["dbn1"])[0].rbm, ROWS.x).mean()

    before, after = jax.jit(jax.vmap(compute_trained_log_likelihood))(np.array([0, 150]))
    assert after > before + 1.5


@pytest.mark.parametrize("centring", ["inputs", "both", "enhanced", "none"])
def test_only_centred_training_is_invariant_to_inverting_the_inputs(centring):
    """Only hidden units are sampled, and mirroring the model preserves their probabilities."""
    settings = Settings(batch_size=10, weight_cost=0.0, centring=centring)
    layer = Layer(9)
    negated = Rows(1 - ROWS.x, ROWS.y, 3)

    def mirror_rbm(rbm):
        return type(rbm)(-rbm.weights, -rbm.visible_bias, rbm.hidden_bias + rbm.weights.sum(1))

    @jax.jit
    def train_rbm(rows, rbm):
        state = dataclasses.replace(init_layer(rows, settings, layer), rbm=rbm)
        epoch = lambda index, state: pretrain_epoch(index, state, rows, settings, layer)[0]  # noqa: E731
        return jax.lax.fori_loop(0, 5, epoch, state).rbm

    plain = train_rbm(ROWS, RBM)
    flipped = train_rbm(negated, mirror_rbm(RBM))
    max_difference = max(
        abs(a - b).max()
        for a, b in zip(*map(jax.tree.leaves, (mirror_rbm(plain), flipped)), strict=True)
    )
    assert max_difference > 0.05 if centring == "none" else max_difference < 1e-4


@pytest.mark.slow
def test_prop1_blocks_become_class_selective_unless_labels_are_shuffled():
    def compute_block_contrast(shuffle):
        settings = Settings(hidden=9, batch_size=10, pretrain_epochs=50, shuffle_labels=shuffle)
        rbm = jax.jit(lambda: pretrain(ROWS, settings, METHODS["prop1"]))()[0].rbm
        activations = hidden_probabilities(rbm, ROWS.x)
        in_class_block = np.arange(9) // 3 == ROWS.y[:, None]
        return activations[in_class_block].mean() - activations[~in_class_block].mean()

    assert compute_block_contrast(False) > 0.6 > compute_block_contrast(True)


@pytest.mark.parametrize(
    ("method", "overrides"),
    [
        ("dbn1", {"negative_phase": "pcd"}),
        ("dbn1", {"pretrain_dropout": 0.2}),
        ("dae", {}),
        ("classrbm", {}),
    ],
)
@pytest.mark.slow
def test_gaussian_units_are_centred_only_on_request(method, overrides):
    def compute_weights(centring):
        settings = Settings(hidden=9, batch_size=8, visible="gaussian", **overrides)
        settings = dataclasses.replace(settings, centring=centring)
        (layer,) = METHODS[method].build_layers(settings)
        rbm = toys.make_random_rbm(12, 9, std=0.5, gaussian=True)
        state = dataclasses.replace(init_layer(ROWS, settings, layer), rbm=rbm)
        return pretrain_step(KEY, state, BATCH, settings, layer)[0].rbm.weights

    assert abs(compute_weights("none") - compute_weights("inputs")).max() > 1e-3


def test_only_the_first_layer_is_gaussian_and_its_variances_have_a_floor():
    x = ROWS.x * np.float32([0] + [1] * 11)
    settings = Settings(hidden=9, upper="5", visible="gaussian", pretrain_epochs=0)
    first, second = (state.rbm for state in pretrain(Rows(x, ROWS.y, 3), settings, METHODS["dbn1"]))
    np.testing.assert_allclose(first.variance, [x.var(0).mean() / 10, *x.var(0)[1:]], rtol=1e-5)
    assert (first.kind, second.kind, second.variance) == ("gaussian", "binary", None)


def test_the_classification_rbm_skips_unlabelled_rows_and_decays_its_label_weights():
    state = LayerState(RBM, HEAD, classes=3)
    unlabelled = run_step(
        "classrbm", BATCH._replace(y=np.full(8, UNLABELLED)), state, weight_cost=0.0
    )
    assert_close(unlabelled, state, 0)
    undecayed, decayed = (
        run_step("classrbm", state=state, weight_cost=cost).head for cost in (0.0, 0.1)
    )
    assert_close(undecayed.weights - decayed.weights, 0.5 * 0.1 * HEAD.weights)
