"""Supervised fine-tuning of a pretrained stack by backpropagation, without class codes."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array

from adapted_dbn.metrics import METRICS, apply_class_weight, compute_error_rate
from adapted_dbn.models import prng
from adapted_dbn.models.gradient import subtract_offset
from adapted_dbn.models.network import Dense, Network, fold_input_scales, shift_inputs, unroll
from adapted_dbn.models.prng import is_static_zero
from adapted_dbn.settings import Settings
from adapted_dbn.training import aligned, batches, examples
from adapted_dbn.training.batches import Batch, Rows, to_single_precision
from adapted_dbn.training.examples import Examples
from adapted_dbn.training.layer import LayerState
from adapted_dbn.training.methods import Method, get_method
from adapted_dbn.training.optimizers import make_optimizer, wrap_custom_optimizer
from adapted_dbn.training.plugins import (
    NO_PLUGINS,
    Penalty,
    PhasePlugins,
    StepContext,
    add_step_context,
)
from adapted_dbn.training.scoring import Score as Score
from adapted_dbn.training.scoring import predict_log_probabilities
from adapted_dbn.training.scoring import score as score
from adapted_dbn.training.updates import compute_rate_decay

# Indices that are folded into a step's key. Dropout uses the layer depths.
_UNLABELLED_BATCH_STREAM = 1000
_UNLABELLED_NOISE_STREAM = 1001
_INITIAL_NOISE_STREAM = 2**31 - 1  # Of the seed's key. Pretraining uses the layer depths.
UNLABELLED_PER_ROW = 2
_UNLABELLED_WEIGHT = 2.0
# Fractions of training. The first uses only labelled rows and estimates the class prior. During the
# second, the weight of unlabelled rows rises linearly to `_UNLABELLED_WEIGHT`.
_SUPERVISED_FRACTION = 0.05
_WARM_UP_FRACTION = 0.25
_MIN_INPUT_STD = 1e-3  # Below it, the rows are constant but for rounding error.


@struct.dataclass
class TuningState:
    """State of fine-tuning between steps.

    Attributes
    ----------
    network : Network
        Current parameters, for the input `x - mean`.
    optimizer : optax.OptState
        State of the optimiser.
    mean : Array of shape (n_features,) or None
        Mean of the inputs, or None without centring.
    best : Network
        Parameters after `best_epoch`, for the input `x - mean`.
    best_score : tuple of Array
        Validation metric and tie-break of `best`.
    best_epoch : Array
        Best epoch, counted from 1.
    input_std : Array or None
        Root mean square distance of the rows from their mean. None if `adversarial` and
        `consistency` are both static zeros.
    class_prior : Array of shape (n_classes,) or None
        Unnormalised class prior, from the network's early predictions for unlabelled rows. The
        labelled rows would give a biased one, because they are often chosen with equal counts per
        class.
    average : Network or None
        Running average of `network`, which `finetune_epoch` updates and validates. None without
        `finetune_averaging`.
    """

    network: Network
    optimizer: optax.OptState
    mean: Array | None
    best: Network
    best_score: tuple[Array, Array]
    best_epoch: Array
    input_std: Array | None = None
    class_prior: Array | None = None
    average: Network | None = None

    @property
    def kept(self) -> Network:
        """The result of training so far: the averaged parameters if any, else `network`."""
        return self.network if self.average is None else self.average


class EpochInfo(NamedTuple):
    """Metrics of one epoch. The validation metrics are NaN without validation rows.

    Attributes
    ----------
    train_loss : Array
        Mean training loss per row.
    valid_error : Array
        Validation error rate.
    valid_score : Array
        Validation value of `settings.metric`.
    """

    train_loss: Array
    valid_error: Array
    valid_score: Array


def starting_network(stack: Sequence[LayerState], settings: Settings) -> Network:
    """Unroll a pretrained stack into the initial network of fine-tuning.

    Parameters
    ----------
    stack : sequence of LayerState
        Output of `pretrain`, bottom layer first.
    settings : Settings
        Hyperparameters of the trial.

    Returns
    -------
    Network
        The network. Its head is the pretrained one for a classification RBM, or with
        `settings.keep_head` if the code has a `Dense` state. Otherwise it is zero.
    """
    top = stack[-1]
    head = top.head
    if not (top.joint or (settings.keep_head and isinstance(head, Dense))):
        shape = (top.classes, len(top.rbm.hidden_bias))
        head = Dense(np.zeros(shape, "f"), np.zeros(top.classes, "f"))  # type: ignore[arg-type]
    return unroll(tuple(state.kept for state in stack), head, top.joint)


def init_tuning(network: Network, rows: Rows, settings: Settings) -> TuningState:
    """Create the initial state of fine-tuning.

    Parameters
    ----------
    network : Network
        Initial parameters, such as those from `starting_network`.
    rows : Rows
        Rows from which to compute the mean and the standard deviation of the inputs.
    settings : Settings
        The settings that `finetune_epoch` and `finetune_step` will receive.

    Returns
    -------
    TuningState
        The state before the first epoch.
    """
    mean = input_std = class_prior = None
    if rows.linear_count:
        network = _append_inputs(network, rows.linear_count)
    if settings.centring != "none":
        mean = batches.compute_row_mean(lambda x: x, rows)
        network = shift_inputs(network, mean)
    if not (is_static_zero(settings.adversarial) and is_static_zero(settings.consistency)):
        input_std = _compute_input_std(rows, mean)
        class_prior = jnp.full(len(network.head.bias), 1e-12, jnp.float32)
    if settings.initial_noise is not None:
        network = _add_weight_noise(network, _compute_input_std(rows, mean), settings)
    if settings.scale_cost is not None:
        network = dataclasses.replace(network, input_scales=jnp.ones(rows.x.shape[1], jnp.float32))
    worst = jnp.full((), jnp.inf, jnp.float32)
    settings = to_single_precision(wrap_custom_optimizer(settings))
    optimizer = make_optimizer(settings).init(network.trainable)
    return TuningState(
        network=network,
        optimizer=optimizer,
        mean=mean,
        best=network,
        best_score=(worst, worst),
        best_epoch=jnp.int32(0),
        input_std=input_std,
        class_prior=class_prior,
        average=None if is_static_zero(settings.finetune_averaging) else network,
    )


def _compute_input_std(rows: Rows, mean: Array | None) -> Array:
    """Return the root mean square distance of `rows` from their mean."""
    centre = batches.compute_row_mean(lambda x: x, rows) if mean is None else mean
    return jnp.sqrt(batches.compute_row_mean(lambda x: subtract_offset(x, centre) ** 2, rows).sum())


def _append_inputs(network: Network, count: int) -> Network:
    """Return `network` with `count` more inputs, whose weights are zero."""
    first, *rest = network.layers
    widened = Dense(jnp.pad(first.weights, ((0, 0), (0, count))), first.bias)
    return dataclasses.replace(network, layers=(widened, *rest))


def _add_weight_noise(network: Network, input_std: Array, settings: Settings) -> Network:
    """Add first-layer weights whose preactivations have the std `settings.initial_noise`."""
    first, *rest = network.layers
    key = prng.fold_in(jax.random.key(settings.seed, impl="threefry2x32"), _INITIAL_NOISE_STREAM)
    std = jnp.float32(settings.initial_noise) / jnp.where(input_std > _MIN_INPUT_STD, input_std, 1)
    noisy = Dense(first.weights + std * prng.sample_normal(key, first.weights.shape), first.bias)
    return dataclasses.replace(network, layers=(noisy, *rest))


def _make_examples(
    key: Array, state: TuningState, batch: Batch, settings: Settings, unlabelled: Batch | None
) -> Examples:
    def centre_batch(batch: Batch) -> Batch:
        return batch._replace(x=subtract_offset(batch.x, state.mean))

    labelled = examples.make_labelled_examples(
        key, state.network, centre_batch(batch), settings, state.input_std
    )
    if unlabelled is None or state.input_std is None:
        return labelled
    pseudo_labelled = examples.make_unlabelled_examples(
        prng.fold_in(key, _UNLABELLED_NOISE_STREAM),
        state.network,
        centre_batch(unlabelled),
        settings,
        state.input_std,
        cast(Array, state.class_prior),
    )
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), labelled, pseudo_labelled)


def finetune_step(
    key: Array,
    state: TuningState,
    batch: Batch,
    settings: Settings,
    unlabelled: Batch | None = None,
    penalty: Penalty | None = None,
    context: StepContext | None = None,
) -> tuple[TuningState, Array]:
    """Apply one optimiser update at the rate `settings.finetune_lr`, without a schedule.

    Parameters
    ----------
    key : Array
        PRNG key.
    state : TuningState
        State from `init_tuning` or from the previous call.
    batch : Batch
        Rows of this step.
    settings : Settings
        Hyperparameters of the trial.
    unlabelled : Batch, default=None
        Rows for the `settings.consistency` loss. Their labels are not read.
    penalty : Penalty, default=None
        An extra loss term, such as `method.finetune_plugins.penalty`.
    context : StepContext, default=None
        What plug-ins read. None means a `progress` of 0.

    Returns
    -------
    state : TuningState
        The updated state.
    loss : Array
        Weighted loss of the batch, before the update.
    """
    settings = to_single_precision(wrap_custom_optimizer(settings))
    current = state.network
    classes = len(current.head.bias)
    keywords = (context or StepContext(classes=classes)).make_keywords(key, settings)
    top_keywords = add_step_context(current.top_kind, current.top_keywords, keywords)
    batch = batch._replace(weight=batches.mark_invalid_labels(batch.weight, batch.y, classes))
    step_state = dataclasses.replace(
        state, network=dataclasses.replace(current, top_keywords=top_keywords)
    )
    batch_examples = _make_examples(key, step_state, batch, settings, unlabelled)

    def loss_fn(trainable: Network) -> Array:
        network = dataclasses.replace(trainable, top_keywords=top_keywords)
        loss = examples.compute_loss(network, key, batch_examples, settings)
        if network.input_scales is not None and settings.scale_cost is not None:
            loss += settings.scale_cost * batch.weight.sum() * abs(network.input_scales).sum()
        if penalty is None:
            return loss
        centred_batch = batch._replace(x=subtract_offset(batch.x, state.mean))
        folded = fold_input_scales(network)
        return loss + examples.compute_penalty(penalty, keywords, folded, centred_batch, settings)

    loss, gradient = jax.value_and_grad(loss_fn)(current.trainable)
    gradient = aligned.unpack_gradient(gradient)
    network = aligned.unpack_parameters(current.trainable)
    optimizer = make_optimizer(settings, batch.weight.sum())
    with jax.numpy_dtype_promotion("standard"):  # optax relies on it.
        updates, optimizer_state = optimizer.update(
            gradient, state.optimizer, network, value=loss, grad=gradient, value_fn=loss_fn
        )
    network = aligned.repack_parameters(optax.apply_updates(network, updates), current.trainable)
    network = dataclasses.replace(network, top_keywords=current.top_keywords)
    return dataclasses.replace(state, network=network, optimizer=optimizer_state), loss


def finetune_epoch(
    epoch: Array,
    state: TuningState,
    rows: Rows,
    valid: Rows | None,
    settings: Settings,
    unlabelled: Rows | None = None,
    plugins: PhasePlugins = NO_PLUGINS,
) -> tuple[TuningState, EpochInfo]:
    """Train for one epoch, validate, and update the best network.

    Parameters
    ----------
    epoch : int or Array
        Index of the epoch, from 0.
    state : TuningState
        State from `init_tuning` or from the previous call.
    rows : Rows
        Training rows.
    valid : Rows or None
        Validation rows, which select the best epoch. If None, the last epoch is the best.
    settings : Settings
        Hyperparameters of the trial.
    unlabelled : Rows, default=None
        Rows for the `settings.consistency` loss. Their labels are not read.
    plugins : PhasePlugins, optional
        The penalty and the augmentation, such as `method.finetune_plugins`.

    Returns
    -------
    state : TuningState
        The updated state.
    info : EpochInfo
        Training loss and validation metrics.
    """

    def run_step(
        key: Array, state: TuningState, batch: Batch, epoch_fraction: Array
    ) -> tuple[TuningState, Array]:
        elapsed_epochs = jnp.float32(epoch) + epoch_fraction
        decay = compute_rate_decay(settings.schedule, elapsed_epochs, settings.finetune_epochs)
        rate: Any = jnp.float32(settings.finetune_lr) * decay
        step_settings = dataclasses.replace(epoch_settings, finetune_lr=rate)
        progress = elapsed_epochs / jnp.float32(settings.finetune_epochs)
        step_context = context._replace(progress=progress)
        if any(plugins) or not isinstance(state.network.top_kind, str):
            batch = batches.replace_masked_rows(batch)
        if plugins.augmentation:
            keywords = step_context.make_keywords(key, to_single_precision(step_settings))
            batch = plugins.augmentation.augment_batch(keywords, batch, may_resize=True)
        unlabelled_batch = None
        if unlabelled and state.class_prior is not None:
            state, unlabelled_batch = _sample_unlabelled_batch(
                key, state, unlabelled, len(batch.y), progress, step_settings
            )
        state, loss = finetune_step(
            key, state, batch, step_settings, unlabelled_batch, plugins.penalty, step_context
        )
        return _update_average(state, elapsed_epochs, rows, settings), loss

    settings = wrap_custom_optimizer(settings)
    context = StepContext.from_rows(rows)
    if settings.class_weight != "none":
        weight = apply_class_weight(rows.weighted_targets, settings.class_weight).sum(1)
        rows = dataclasses.replace(rows, weight=weight)
    seed_key = jax.random.key(settings.seed, impl="threefry2x32")
    key = prng.fold_in(prng.fold_in(seed_key, 0), epoch)
    # A user-defined optimiser or penalty may depend on the shapes, which padding changes.
    depends_on_shapes = callable(settings.optimizer) or plugins.penalty or state.network.joint
    reads_weights = state.average is not None or state.network.input_scales is not None
    is_aligned = aligned.is_applicable(settings) and not (depends_on_shapes or reads_weights)
    rows, epoch_settings = (
        aligned.convert_inputs(rows, settings) if is_aligned else (rows, settings)
    )
    scan = partial(batches.scan_epoch, key, run_step, rows=rows, batch_size=settings.batch_size)
    if is_aligned:
        state, loss = aligned.run_epoch(scan, state, "network", ["optimizer"])
    else:
        state, loss = scan(state)
    epoch_number = jnp.int32(epoch + 1)
    nan = jnp.float32(jnp.nan)
    if valid is None:
        state = dataclasses.replace(state, best=state.kept, best_epoch=epoch_number)
        return state, EpochInfo(loss, nan, nan)
    log_p = predict_log_probabilities(state.kept, valid, state.mean, settings.precision)
    weighted_targets = apply_class_weight(valid.weighted_targets, settings.class_weight)
    new_score = METRICS[settings.metric](log_p, weighted_targets)
    old_score = state.best_score
    is_better = new_score[0] < old_score[0]
    is_better |= (new_score[0] == old_score[0]) & (new_score[1] < old_score[1])
    best, best_score, best_epoch = jax.tree.map(
        partial(jnp.where, is_better),
        (state.kept, new_score, epoch_number),
        (state.best, old_score, state.best_epoch),
    )
    state = dataclasses.replace(state, best=best, best_score=best_score, best_epoch=best_epoch)
    return state, EpochInfo(loss, compute_error_rate(log_p, valid.weighted_targets), new_score[0])


def _update_average(
    state: TuningState, elapsed_epochs: Array, rows: Rows, settings: Settings
) -> TuningState:
    """Add a step to the average: a plain mean until its window is full, then an exponential one."""
    if state.average is None:
        return state
    step_epochs = 1 / jnp.ceil(jnp.float32(rows.size) / settings.batch_size)
    window_epochs = settings.finetune_averaging * jnp.float32(settings.finetune_epochs)
    rate = step_epochs / jnp.clip(window_epochs, step_epochs, elapsed_epochs + step_epochs)
    average = jax.tree.map(
        lambda old, new: old + rate * (new - old), state.average.trainable, state.network.trainable
    )
    average = dataclasses.replace(average, top_keywords=state.network.top_keywords)
    return dataclasses.replace(state, average=average)


def _sample_unlabelled_batch(
    key: Array, state: TuningState, rows: Rows, batch_size: int, progress: Array, settings: Settings
) -> tuple[TuningState, Batch]:
    """Sample an unlabelled batch, weighted by the warm-up schedule at `progress`.

    Early in training, its predictions are also accumulated in `state.class_prior`.
    """
    batch = batches.sample_batch(
        prng.fold_in(key, _UNLABELLED_BATCH_STREAM), rows, UNLABELLED_PER_ROW * batch_size
    )
    probabilities = examples.predict_probabilities(
        state.network, subtract_offset(batch.x, state.mean), settings
    )
    prior_weight = jnp.where(progress < _SUPERVISED_FRACTION, progress**2, 0.0)
    mean_prediction = (batch.weight[:, None] * probabilities).sum(0)
    class_prior = cast(Array, state.class_prior) + prior_weight * mean_prediction
    ramp = ((progress - _SUPERVISED_FRACTION) / _WARM_UP_FRACTION).clip(0, 1)
    weight = _UNLABELLED_WEIGHT * ramp * batch.weight
    return dataclasses.replace(state, class_prior=class_prior), batch._replace(weight=weight)


def is_patience_exhausted(epochs_done: Array, state: TuningState, settings: Settings) -> Array:
    return (settings.patience > 0) & (epochs_done - state.best_epoch >= settings.patience)


def select_final_network(state: TuningState, settings: Settings) -> Network:
    """Return the network that `settings.keep` selects, converted to take uncentred inputs."""
    network = fold_input_scales(state.best if settings.keep == "best" else state.kept)
    return network if state.mean is None else shift_inputs(network, -state.mean)


def finetune(
    network: Network,
    rows: Rows,
    valid: Rows | None,
    settings: Settings,
    unlabelled: Rows | None = None,
    method: str | Method | None = None,
) -> Network:
    """Fine-tune `network` for `settings.finetune_epochs` epochs, with early stopping.

    The function is pure, and supports `jit` and `vmap`.

    Parameters
    ----------
    network : Network
        Initial parameters, such as those from `starting_network`.
    rows : Rows
        Training rows.
    valid : Rows or None
        Validation rows, which select the best epoch. If None, the last epoch is the best.
    settings : Settings
        Hyperparameters of the trial.
    unlabelled : Rows, default=None
        Rows for the `settings.consistency` loss. Their labels are not read.
    method : str or Method, default=None
        The method whose `penalty_fn` and `augment_fn` apply. None applies neither.

    Returns
    -------
    Network
        The best or the last network, by `settings.keep`. It takes uncentred inputs, and is NaN if a
        traced label is outside the classes.
    """
    plugins = NO_PLUGINS
    if method is not None:
        get_method(method).check_custom_values(settings)
        plugins = get_method(method).finetune_plugins
    has_invalid_labels = jnp.bool(False)
    for labelled_rows in filter(None, (rows, valid)):
        batches.check_labels(labelled_rows)
        is_invalid = batches.find_invalid_labels(labelled_rows.y, len(network.head.bias))
        has_invalid_labels |= is_invalid.any()

    def run_epoch(epoch: Array, state: TuningState) -> TuningState:
        # A `while_loop` could stop early, but has no reverse-mode derivative.
        return jax.lax.cond(
            is_patience_exhausted(jnp.int32(epoch), state, to_single_precision(settings)),
            lambda: state,
            lambda: finetune_epoch(epoch, state, rows, valid, settings, unlabelled, plugins)[0],
        )

    start = init_tuning(network, unlabelled or rows, settings)
    state = jax.lax.fori_loop(0, settings.finetune_epochs, run_epoch, start)
    network = select_final_network(state, settings)
    return jax.tree.map(lambda leaf: jnp.where(has_invalid_labels, jnp.nan, leaf), network)
