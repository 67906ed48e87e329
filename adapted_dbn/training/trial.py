"""A whole trial as one pure function."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from adapted_dbn.errors import InputError
from adapted_dbn.metrics import METRICS, apply_class_weight
from adapted_dbn.models.network import Network
from adapted_dbn.models.prng import is_static_zero
from adapted_dbn.platform.precision import resolve_precision
from adapted_dbn.settings import Settings
from adapted_dbn.training.batches import Rows, TrialData, check_labels, is_finite
from adapted_dbn.training.layer import LayerState
from adapted_dbn.training.methods import Method, check_method, get_method
from adapted_dbn.training.phases import Finetuning, Pretraining
from adapted_dbn.training.scoring import score_predictions

_TRACED_CURVE_LENGTH = 1000


class TrialResult(NamedTuple):
    """The output of `train_trial`. Under `vmap`, each array gains a leading axis.

    The three validation scores are NaN if training diverged, or without validation rows. A curve
    has a value for each epoch, and NaN after the last one.

    Attributes
    ----------
    network : Network
        The fine-tuned classifier of the epoch that `settings.keep` selects.
    stack : tuple of LayerState
        The pretrained layers, bottom first.
    valid_error : Array
        Validation error rate of `network`.
    valid_loss : Array
        Its validation cross-entropy, in nats.
    valid_score : Array
        Its validation value of `settings.metric`.
    finite : Array
        False if training diverged.
    kept_epoch : Array
        The fine-tuning epoch of `network`, counted from 1.
    reconstruction_curves : Array of shape (n_layers, pretrain_epochs)
        Reconstruction error of each layer's pretraining.
    train_loss_curve : Array of shape (finetune_epochs,)
        Mean training loss of fine-tuning, with any penalty.
    valid_error_curve : Array of shape (finetune_epochs,)
        Validation error rate.
    numeric_settings : dict of str to Array
        The numeric hyperparameters that applied, which `record_trials` checks.
    """

    network: Network
    stack: tuple[LayerState, ...]
    valid_error: Array
    valid_loss: Array
    valid_score: Array
    finite: Array
    kept_epoch: Array
    reconstruction_curves: Array
    train_loss_curve: Array
    valid_error_curve: Array
    numeric_settings: dict[str, Array]


def train_trial(
    train_rows: Rows,
    valid_rows: Rows | None,
    settings: Settings,
    method: str | Method,
    pretrain_rows: Rows | None = None,
    curve_length: int | None = None,
) -> TrialResult:
    """Pretrain, fine-tune and validate one model, as a grid trains one trial.

    The function is pure. `jit` and `vmap` may trace the rows and the traced fields of `settings`.

    Parameters
    ----------
    train_rows : Rows
        Labelled training rows.
    valid_rows : Rows or None
        Validation rows, which select the best epoch. If None, the last epoch is the best.
    settings : Settings
        Hyperparameters of the trial. `precision="auto"` follows the hardware, as in a grid.
    method : str or Method
        The method, or the name of a built-in one. It is static.
    pretrain_rows : Rows, default=None
        The training rows together with unlabelled ones, for pretraining and `settings.consistency`.
    curve_length : int, default=None
        The number of epochs that each curve holds. The default is the phase's epoch count, or 1000
        if that is traced.

    Returns
    -------
    TrialResult
        The network, its validation scores and the learning curves.

    Examples
    --------
    >>> rows = Rows(jnp.eye(4), jnp.array([0, 0, 1, 1]), classes=2)
    >>> settings = Settings(hidden=4, pretrain_epochs=2, finetune_epochs=3)
    >>> train_trial(rows, rows, settings, "prop1").valid_error_curve.shape
    (3,)
    """
    method = get_method(method)
    data = TrialData(train_rows, valid_rows, pretrain_rows)
    _check_trial(data, settings, method)
    settings = dataclasses.replace(settings, precision=resolve_precision(settings.precision))
    layers = method.build_layers(settings)
    numeric_settings = collect_numeric_settings(method, settings)
    settings = Settings(**method.get_effective_settings(settings))
    if method.learner is None:
        settings = dataclasses.replace(settings, pretrain_epochs=0)

    stack: tuple[LayerState, ...] = ()
    reconstruction_curves = []
    for layer in layers:
        layer_settings = layer.restrict_settings(settings)
        state, _, curve = _run_phase(Pretraining(layer), data, layer_settings, stack, curve_length)
        stack += (state,)
        reconstruction_curves.append(curve[:, 0])

    unused = [
        name for name in ("adversarial", "consistency") if is_static_zero(getattr(settings, name))
    ]
    phase = Finetuning(tuple(unused), method.finetune_plugins)
    state, epochs_done, curve = _run_phase(phase, data, settings, stack, curve_length)
    result = phase.compute_result(epochs_done, state, data, settings)
    finite = result.finite & is_finite(stack)
    scores = jnp.full(3, jnp.nan, jnp.float32)
    if valid_rows is not None:
        log_p = jnp.where(finite, result.valid_log_p, jnp.nan)  # type: ignore[arg-type]
        scores = _compute_scores(log_p, valid_rows, settings)
    assert result.network is not None
    return TrialResult(
        network=result.network,
        stack=stack,
        valid_error=scores[0],
        valid_loss=scores[1],
        valid_score=scores[2],
        finite=finite,
        kept_epoch=jnp.asarray(result.kept_epoch),
        reconstruction_curves=jnp.stack(reconstruction_curves),
        train_loss_curve=curve[:, 0],
        valid_error_curve=curve[:, 1],
        numeric_settings={name: jnp.asarray(value) for name, value in numeric_settings.items()},
    )


def collect_numeric_settings(method: Method, settings: Settings) -> dict[str, Any]:
    """Return the built-in and custom hyperparameters that affect `method` and are numbers."""
    values = method.get_effective_settings(settings)
    custom_values = values.pop("method_params")
    values |= method.collect_custom_defaults(settings.hidden_units) | custom_values
    return {name: value for name, value in values.items() if isinstance(value, ArrayLike)}


def _check_trial(data: TrialData, settings: Settings, method: Method) -> None:
    if not method.classifies:
        raise InputError(f"train_trial needs a classifier; for {method.name}, use pretrain")
    for name in ("bins", "labels", "linear_inputs", "padded_inputs"):
        if getattr(settings, name):
            raise InputError("must be 0 in train_trial, which takes the rows as they are", name)
    if settings.pretrain_rows != "all":
        raise InputError("must be 'all' in train_trial; omit its argument instead", "pretrain_rows")
    check_method(method, settings, data.train.classes)
    for rows in filter(None, data):
        check_labels(rows)


def _run_phase(
    phase: Any,
    data: TrialData,
    settings: Settings,
    below: Sequence[LayerState],
    curve_length: int | None,
) -> tuple[Any, Array, Array]:
    """Run a `Pretraining` or `Finetuning`. Return its state, its epoch count and its curves."""
    inputs = phase.build_inputs(below, settings)
    epoch_count = phase.get_epoch_count(settings)
    if curve_length is None:
        is_traced = isinstance(epoch_count, jax.core.Tracer)
        curve_length = _TRACED_CURVE_LENGTH if is_traced else int(epoch_count)

    def run_epoch(state: Any, epochs_done: Array, curve: Array) -> tuple[Any, Array, Array]:
        state, metrics = phase.run_epoch(epochs_done, state, data, settings, inputs)
        curve = curve.at[epochs_done].set(jnp.array(metrics).reshape(-1), mode="drop")
        return state, epochs_done + 1, curve

    def run_epoch_unless_stopped(_: Array, carry: tuple[Any, Array, Array]) -> Any:
        # A `while_loop` could stop early, but has no reverse-mode derivative.
        should_stop = phase.should_stop(carry[1], carry[0], settings)
        return jax.lax.cond(should_stop, lambda: carry, lambda: run_epoch(*carry))

    curve = jnp.full((max(curve_length, 1), len(phase.logged_metrics)), jnp.nan, jnp.float32)
    start = phase.init_state(data, settings, inputs), jnp.int32(0), curve
    state, epochs_done, curve = jax.lax.fori_loop(0, epoch_count, run_epoch_unless_stopped, start)
    return state, epochs_done, curve[:curve_length]


def _compute_scores(log_p: Array, rows: Rows, settings: Settings) -> Array:
    """Return the error, the loss and `settings.metric`, which are NaN if `log_p` is."""
    error, loss = score_predictions(log_p, rows)
    targets = apply_class_weight(rows.weighted_targets, settings.class_weight)
    metric = METRICS[settings.metric].measure(log_p, targets)
    return jnp.stack([error, loss, jnp.where(jnp.isnan(loss), jnp.nan, metric)])
