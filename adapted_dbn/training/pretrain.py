"""Greedy layer-wise pretraining. A layer's input is the hidden means of the RBMs `below` it."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from adapted_dbn.models import prng
from adapted_dbn.models.chains import get_coldest_chains
from adapted_dbn.models.codes import init_head
from adapted_dbn.models.gaps import completed
from adapted_dbn.models.gradient import subtract_offset
from adapted_dbn.models.groups import BIT, Groups
from adapted_dbn.models.hidden_units import bind_hidden_units, get_hidden_units
from adapted_dbn.models.rbm import RBMParams, get_units, init_rbm, stack_features, visible_mean
from adapted_dbn.settings import Settings
from adapted_dbn.training import aligned, batches, updates
from adapted_dbn.training.batches import Batch, Rows, compute_row_mean, to_single_precision
from adapted_dbn.training.cd import IMPUTATION_STREAM
from adapted_dbn.training.layer import Layer, LayerState
from adapted_dbn.training.learners import estimate_gradient, get_learner, list_penalties
from adapted_dbn.training.methods import Method, check_method, get_method
from adapted_dbn.training.plugins import StepContext

_WEIGHTS_STREAM, _HEAD_STREAM, _LABELS_STREAM, _EPOCHS_STREAM, _PLUGINS_STREAM = range(5)
_IMPUTATION_STEPS = 3
# Fields of `LayerState` whose arrays have the shapes of the parameters.
_OPTIMIZER_FIELDS = ("velocity", "adam", "average")


def make_layer_key(settings: Settings, layer: Layer) -> Array:
    # Fine-tuning uses index 0.
    return prng.fold_in(jax.random.key(settings.seed, impl="threefry2x32"), layer.index + 1)


def init_layer(
    rows: Rows, settings: Settings, layer: Layer, below: tuple[RBMParams, ...] = ()
) -> LayerState:
    """Create the initial state of a layer's pretraining, with randomness from `settings.seed`.

    Parameters
    ----------
    rows : Rows
        Training rows.
    settings : Settings
        Hyperparameters of the trial.
    layer : Layer
        Configuration of the layer.
    below : tuple of RBMParams, default=()
        Trained layers that transform `rows.x` into this layer's input, bottom first.

    Returns
    -------
    LayerState
        The state before the first epoch.
    """
    key = make_layer_key(settings, layer)
    kind = "binary" if below else get_visible_kind(rows, settings)
    mean = variance = None
    if get_units(kind).has_variance or settings.centring != "none":
        mean = _compute_observed_mean(
            lambda x: _compute_layer_inputs(key, x, rows, settings, below), rows
        )
    if get_units(kind).has_variance:
        variance = _compute_observed_mean(lambda x: subtract_offset(x, mean) ** 2, rows)
        # Without a floor, a nearly constant column would dominate after standardisation.
        variance = jnp.maximum(variance, 0.1 * variance.mean() + 1e-12)
    input_width = len(below[-1].hidden_bias) if below else rows.x.shape[1]
    keywords = StepContext.from_rows(rows).make_keywords(
        prng.fold_in(key, _PLUGINS_STREAM), to_single_precision(settings)
    )
    hidden_kind, hidden_keywords = bind_hidden_units(
        settings.hidden_units if layer.is_top else "binary", keywords
    )
    rbm = init_rbm(
        prng.fold_in(key, _WEIGHTS_STREAM),
        input_width,
        layer.width,
        mean,
        variance,
        kind,
        hidden_kind,
    )
    rbm = dataclasses.replace(rbm, hidden_keywords=hidden_keywords)
    head_key = prng.fold_in(key, _HEAD_STREAM)
    head = None
    if layer.learner == "joint":
        head = init_head(head_key, layer.width, rows.classes)
    elif layer.code:
        head = layer.code.init_state(keywords, head_key, layer.width, rows.classes)
    learner = get_learner(layer.learner)
    learner_keywords = {**keywords, "settings": settings, "code_fn": None}
    state = LayerState(
        rbm=rbm,
        head=head,
        learner_state=learner.call("init", learner_keywords, rbm) if learner.init else None,
        mean=None if settings.centring == "none" else mean,
        chains=_init_chains(settings, min(settings.batch_size, len(rows.y)), layer),
        classes=rows.classes,
        joint=layer.learner == "joint",
    )
    return updates.init_optimizer_state(
        state, settings, settings.checkpoints if layer.is_model else 0
    )


def get_visible_kind(rows: Rows, settings: Settings) -> str | Groups:
    if settings.visible != "mixed":
        return settings.visible
    return "binary" if all(group == BIT for group in rows.groups) else rows.groups


def _compute_observed_mean(function: Callable[[Array], Array], rows: Rows) -> Array:
    """Compute the weighted mean of `function(rows.x)`, ignoring missing values."""
    if not rows.has_gaps:
        return compute_row_mean(function, rows)
    observed_fraction = compute_row_mean(lambda x: jnp.isfinite(function(x)).astype("f"), rows)
    zero_filled_mean = compute_row_mean(lambda x: jnp.nan_to_num(function(x)), rows)
    return zero_filled_mean / observed_fraction.clip(1e-30)


def _compute_layer_inputs(
    key: Array, x: Array, rows: Rows, settings: Settings, below: tuple[RBMParams, ...]
) -> Array:
    x = _impute_missing_values(key, below[0], x, settings) if rows.has_gaps and below else x
    return stack_features(below, x, settings.precision)


def _impute_missing_values(
    key: Array, rbm: RBMParams, x: Array, settings: Settings, chains: Array | None = None
) -> Array:
    """Sample the missing values of `x` from `rbm`, starting in the modes of its `chains`, if any.

    The expected gradient for the completed rows is that of the observed values alone.
    """

    def sample_missing_values() -> Array:
        if chains is None:
            guess = jnp.nan_to_num(jnp.nanmean(x, 0))
        else:
            guess = visible_mean(rbm, get_coldest_chains(chains), settings.precision)
        steps = _IMPUTATION_STEPS - (chains is not None)  # The start from the chains is one.
        imputation_key = prng.fold_in(key, IMPUTATION_STREAM)
        return completed(imputation_key, rbm, x, guess, steps, settings.precision)

    return jax.lax.cond(jnp.isnan(x).any(), sample_missing_values, lambda: x)


def _init_chains(settings: Settings, count: int, layer: Layer) -> Array | None:
    if settings.negative_phase == "cd" or not layer.has_chain:
        return None
    temperature_axis = (settings.temperatures,) if settings.negative_phase == "tempering" else ()
    return jnp.full((*temperature_axis, count, layer.width), 0.5, jnp.float32)


def pretrain_step(
    key: Array,
    state: LayerState,
    batch: Batch,
    settings: Settings,
    layer: Layer,
    context: StepContext | None = None,
) -> tuple[LayerState, Array]:
    """Apply one update at the rate `settings.pretrain_lr`, without a schedule.

    For an RBM, this is the paper's Eqs. 3 and 4; see `cd.compute_cd_gradient`.

    Parameters
    ----------
    key : Array
        PRNG key.
    state : LayerState
        State from `init_layer` or from the previous call.
    batch : Batch
        Inputs of this layer, without missing values. They are not augmented here.
    settings : Settings
        Hyperparameters of the trial.
    layer : Layer
        Configuration of the layer.
    context : StepContext, default=None
        What plug-ins, `p_final` and `l1_cost` read. None means a `progress` of 0.

    Returns
    -------
    state : LayerState
        The updated state.
    error : Array
        Weighted mean squared difference between `batch.x` and its reconstruction, which for an RBM
        is the negative phase.
    """
    settings = to_single_precision(settings)
    keywords = (context or StepContext(classes=state.classes)).make_keywords(key, settings)
    if layer.code or state.joint:
        weight = batches.mark_invalid_labels(batch.weight, batch.y, state.classes)
        batch = batch._replace(weight=weight)
    estimate = estimate_gradient(keywords, state, batch, settings, layer)
    assert estimate.reconstruction is not None
    state = updates.apply_gradient(state, estimate, settings, batch.weight.sum())
    error = (batch.weight * ((batch.x - estimate.reconstruction) ** 2).mean(1)).sum()
    state = dataclasses.replace(
        state, head=estimate.head, chains=estimate.chains, learner_state=estimate.learner_state
    )
    return state, error


def pretrain_epoch(
    epoch: Array,
    state: LayerState,
    rows: Rows,
    settings: Settings,
    layer: Layer,
    below: tuple[RBMParams, ...] = (),
) -> tuple[LayerState, Array]:
    """Pretrain a layer for one epoch.

    The random numbers depend only on `settings.seed`, `layer.index` and `epoch`.

    Parameters
    ----------
    epoch : int or Array
        Index of the epoch, from 0.
    state : LayerState
        State from `init_layer` or from the previous call.
    rows : Rows
        Training rows.
    settings : Settings
        Hyperparameters of the trial.
    layer : Layer
        Configuration of the layer.
    below : tuple of RBMParams, default=()
        Trained layers that transform `rows.x` into this layer's input, bottom first.

    Returns
    -------
    state : LayerState
        The updated state.
    error : Array
        Mean reconstruction error per row; see `pretrain_step`.
    """
    key = make_layer_key(settings, layer)
    if settings.shuffle_labels:
        order = batches.shuffle_row_indices(prng.fold_in(key, _LABELS_STREAM), rows)
        rows = dataclasses.replace(rows, y=jnp.asarray(rows.y)[order])
    uses_sgd = state.adam is None
    rate_factor = get_hidden_units(state.rbm.hidden_kind).rate_factor if uses_sgd else 1.0
    context = StepContext.from_rows(rows)
    # Padding would divide by a Gaussian unit's variance of 0, and a penalty needs plain weights.
    is_aligned = (
        aligned.is_applicable(settings)
        and layer.learner == "rbm"
        and state.rbm.variance is None
        and not list_penalties(layer, settings)
    )
    rows, settings = aligned.convert_inputs(rows, settings) if is_aligned else (rows, settings)

    def run_step(
        key: Array, state: LayerState, batch: Batch, epoch_fraction: Array
    ) -> tuple[LayerState, Array]:
        elapsed_epochs = jnp.float32(epoch) + epoch_fraction
        progress = elapsed_epochs / jnp.float32(settings.pretrain_epochs)
        step_context = context._replace(progress=progress)
        if layer.list_custom_plugins(settings):
            batch = batches.replace_masked_rows(batch)
        if augmentation := layer.plugins.augmentation:
            keywords = step_context.make_keywords(key, to_single_precision(settings))
            batch = augmentation.augment_batch(keywords, batch)
        x = _compute_layer_inputs(key, batch.x, rows, settings, below)
        if rows.has_gaps and not below:
            x = _impute_missing_values(key, state.rbm, x, settings, state.chains)
        decay = updates.compute_rate_decay(
            settings.pretrain_schedule, elapsed_epochs, settings.pretrain_epochs
        )
        rate: Any = settings.pretrain_lr * decay * rate_factor
        step_settings = dataclasses.replace(settings, pretrain_lr=rate)
        return pretrain_step(key, state, batch._replace(x=x), step_settings, layer, step_context)

    epoch_key = prng.fold_in(prng.fold_in(key, _EPOCHS_STREAM), epoch)
    scan = partial(
        batches.scan_epoch,
        epoch_key,
        run_step,
        rows=rows,
        batch_size=settings.batch_size,
        by_weight=layer.is_model,
    )
    if is_aligned:
        state, error = aligned.run_epoch(scan, state, "rbm", _OPTIMIZER_FIELDS)
    else:
        state, error = scan(state)
    return updates.record_checkpoint(state, epoch, settings), error


def pretrain(rows: Rows, settings: Settings, method: str | Method) -> tuple[LayerState, ...]:
    """Pretrain each layer of `method` for `settings.pretrain_epochs` epochs.

    The function is pure, and supports `jit` and `vmap`.

    Parameters
    ----------
    rows : Rows
        Training rows.
    settings : Settings
        Hyperparameters of the trial.
    method : str or Method
        The method, or the name of a built-in one.

    Returns
    -------
    tuple of LayerState
        Final state of each layer, bottom first. Its parameters are `kept`.

    Examples
    --------
    >>> rows = Rows(jnp.eye(4), jnp.array([0, 0, 1, 1]), classes=2)
    >>> (state,) = pretrain(rows, Settings(hidden=3, pretrain_epochs=1), "dbn1")
    >>> state.kept.weights.shape
    (3, 4)
    """
    method = get_method(method)
    check_method(method, settings, rows.classes)
    if method.code or method.learner == "joint":
        batches.check_labels(rows)
    epochs = settings.pretrain_epochs if method.learner else 0

    def train_layer(layer: Layer, below: tuple[RBMParams, ...]) -> LayerState:
        def run_epoch(index: Array, state: LayerState) -> LayerState:
            return pretrain_epoch(index, state, rows, settings, layer, below)[0]

        return jax.lax.fori_loop(0, epochs, run_epoch, init_layer(rows, settings, layer, below))

    states: tuple[LayerState, ...] = ()
    for layer in method.build_layers(settings):
        states += (train_layer(layer, tuple(state.kept for state in states)),)
    return states
