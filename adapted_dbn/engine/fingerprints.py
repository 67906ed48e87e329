"""Hashes of plug-ins and custom optimisers, so that an edited function is trained anew.

A hash covers the program that the functions lower to, at the trial's shapes. The tracing also
checks their results, before anything is trained.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from adapted_dbn.engine.cache_keys import compute_digest
from adapted_dbn.models.codes import Code
from adapted_dbn.models.hidden_units import HiddenUnits
from adapted_dbn.models.network import Network
from adapted_dbn.models.plugins import Keywords, Plugin
from adapted_dbn.settings import Settings
from adapted_dbn.training.batches import Batch, Rows, to_single_precision
from adapted_dbn.training.finetune import starting_network
from adapted_dbn.training.layer import LayerState
from adapted_dbn.training.learners import run_learner
from adapted_dbn.training.methods import Method, check_method
from adapted_dbn.training.optimizers import Optimizer, wrap_custom_optimizer
from adapted_dbn.training.plugins import (
    Augmentation,
    Learner,
    Penalty,
    StepContext,
    add_step_context,
)
from adapted_dbn.training.pretrain import init_layer

_UNITS_ROLE = "hidden_units"
_HASH_LENGTH = 12
_make_float_shape: Any = partial(jax.ShapeDtypeStruct, dtype=np.float32)


class _Probe(NamedTuple):
    """`run(plugin, keywords, *arguments)` calls all functions of a plug-in on abstract arrays."""

    run: Callable[..., Any]
    arguments: tuple[Any, ...]


class _Fingerprint(NamedTuple):
    """The hashed functions of all trials that agree on `static_values`."""

    method: Method
    fields: dict[str, Any]  # Replacements for fields of `Settings`.
    static_values: dict[str, Any]


class Fingerprinter:
    """Validates and hashes the trials of one method. Trials of one program are traced once."""

    def __init__(self, method: Method) -> None:
        self._method = method
        self._cache: dict[Hashable, list[_Fingerprint]] = {}

    def fingerprint_trial(self, settings: Settings, rows: Rows) -> tuple[Method, Settings]:
        """Return the method and `settings` with a hash in each custom function's record.

        `settings.method_params` must have every declared hyperparameter. The static ones move into
        the records, and the traced ones remain.
        """
        values = settings.custom_values | {"finetune_lr": settings.finetune_lr}
        candidates = self._cache.setdefault(settings.reset_traced_fields(), [])
        matches = (known for known in candidates if known.static_values.items() <= values.items())
        if (fingerprint := next(matches, None)) is None:
            fingerprint = _compute_fingerprint(self._method, settings, rows)
            candidates.append(fingerprint)
        traced_values = {
            name: value
            for name, value in settings.custom_values.items()
            if name not in fingerprint.static_values
        }
        settings = dataclasses.replace(settings, method_params=traced_values, **fingerprint.fields)
        return fingerprint.method, settings


def _compute_fingerprint(method: Method, settings: Settings, rows: Rows) -> _Fingerprint:
    check_method(method, settings, rows.classes)
    values = settings.custom_values
    plugins = dict(method.plugins)
    if isinstance(settings.hidden_units, HiddenUnits):
        plugins[_UNITS_ROLE] = settings.hidden_units
    if not plugins and isinstance(settings.optimizer, str):
        return _Fingerprint(method, {}, {})

    plugins = {role: _set_values(plugin, values) for role, plugin in plugins.items()}
    static_values = _find_static_values(plugins, _make_probes(method, settings, rows, {}), rows)
    # Placeholders make a record equal for all traced values, so that they share one program.
    traced = dict.fromkeys(values.keys() - static_values.keys(), 0.0)
    probes = _make_probes(method, settings, rows, traced)
    for role, plugin in plugins.items():
        plugin = _set_values(plugin, traced)
        traced_names = traced.keys() & plugin.hyperparameters.keys()
        function, arguments = _bind_probe(plugin, probes[role], traced_names, rows)
        constants = plugin.hyperparameters, getattr(plugin, "rate_factor", None)
        program = _hash_program(function, arguments, constants)
        plugins[role] = dataclasses.replace(plugin, program=program)

    fields: dict[str, Any] = {_UNITS_ROLE: plugins.pop(_UNITS_ROLE, settings.hidden_units)}
    optimizer = wrap_custom_optimizer(settings).optimizer
    if isinstance(optimizer, Optimizer):
        network = probes["optimizer"].arguments[0]
        arguments = _make_float_shape(()), network, network, _make_float_shape(())
        program = _hash_program(partial(_run_optimizer, optimizer), arguments)
        fields["optimizer"] = dataclasses.replace(optimizer, program=program)
        if optimizer.static_rate is not None:
            static_values["finetune_lr"] = settings.finetune_lr
    return _Fingerprint(method.replace_plugins(plugins), fields, static_values)


def _set_values(plugin: Plugin, values: Mapping[str, Any]) -> Plugin:
    """Replace the defaults of those hyperparameters of `plugin` that are in `values`."""
    defaults = {name: values.get(name, default) for name, default in plugin.hyperparameters.items()}
    return dataclasses.replace(plugin, hyperparameters=defaults)


def _find_static_values(
    plugins: Mapping[str, Plugin], probes: Mapping[str, _Probe], rows: Rows
) -> dict[str, Any]:
    """Return the hyperparameters that are not floats, or that determine a shape or control flow."""

    def is_traceable(role: str, name: str) -> bool:
        function, arguments = _bind_probe(plugins[role], probes[role], [name], rows)
        try:
            jax.eval_shape(function, *arguments)
        except (TypeError, IndexError):
            return False
        return True

    return {
        name: value
        for role, plugin in plugins.items()
        for name, value in plugin.hyperparameters.items()
        if not (isinstance(value, float) and is_traceable(role, name))
    }


def _bind_probe(
    plugin: Plugin, probe: _Probe, traced_names: Any, rows: Rows
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """Return the function and the arguments that trace `plugin` with `traced_names` as inputs."""
    context = StepContext(classes=rows.classes, image_shape=rows.image_shape)._asdict()
    inputs = {name: _make_float_shape(()) for name in ("progress", "row_count", *traced_names)}
    inputs["key"] = jax.eval_shape(jax.random.key, 0)

    def run_probe(inputs: Keywords, *arguments: Any) -> Any:
        return probe.run(plugin, {**context, **inputs}, *arguments)

    return run_probe, (inputs, *probe.arguments)


def _hash_program(
    function: Callable[..., Any], arguments: tuple[Any, ...], *constants: object
) -> str:
    # The name of this wrapper is part of the lowered text, and so of stored keys.
    def use(*arguments: Any) -> Any:
        return function(*arguments)

    # Without `keep_unused`, functions that read different inputs of one shape would be equal.
    traced = jax.jit(use, keep_unused=True).trace(*arguments)
    # The lowered text has every operation, but no line numbers and no large constants.
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    digests = list(map(_hash_array, _iterate_constants(traced.jaxpr)))
    return compute_digest(text, digests, *constants)[:_HASH_LENGTH]


def _iterate_constants(program: ClosedJaxpr | Jaxpr) -> Iterator[Any]:
    """Yield the constants and literals of `program` and of the programs nested in it."""
    yield from getattr(program, "consts", ())
    jaxpr = getattr(program, "jaxpr", program)
    operands = [
        *(operand for equation in jaxpr.eqns for operand in equation.invars),
        *jaxpr.outvars,
    ]
    yield from (operand.val for operand in operands if isinstance(operand, Literal))
    for parameter in jax.tree.leaves([dict(equation.params) for equation in jaxpr.eqns]):
        if isinstance(parameter, ClosedJaxpr | Jaxpr):
            yield from _iterate_constants(parameter)


def _hash_array(array: Any) -> str:
    is_key = isinstance(array, Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
    data = jax.random.key_data(array) if is_key else array
    return hashlib.sha256(np.asarray(data).tobytes()).hexdigest()


def _make_probes(
    method: Method, settings: Settings, rows: Rows, traced_values: Mapping[str, float]
) -> dict[str, _Probe]:
    """Return a probe for each role, at the shapes of a batch of `rows`."""
    layers = method.build_layers(settings)
    row_count = min(settings.batch_size, len(rows.y))

    def make_batch(width: int) -> Batch:
        labels: Any = jax.ShapeDtypeStruct((row_count,), np.int32)
        return Batch(_make_float_shape((row_count, width)), labels, _make_float_shape((row_count,)))

    def init_model(x: Array, labels: Array, values: Keywords) -> tuple[Any, ...]:
        batch_rows = dataclasses.replace(rows, x=x, y=labels, weight=None, count=None)
        model_settings = dataclasses.replace(
            settings, method_params={**settings.custom_values, **values}
        )
        stack: list[LayerState] = []
        for layer in layers:
            below = tuple(state.rbm for state in stack)
            stack.append(
                init_layer(batch_rows, layer.restrict_settings(model_settings), layer, below)
            )
        return stack, starting_network(stack, settings)

    batch = make_batch(rows.x.shape[1])
    stack, network = jax.eval_shape(init_model, batch.x, batch.y, traced_values)
    hiddens = [make_batch(layer.width).x for layer in layers]
    batches = [make_batch(state.rbm.weights.shape[1]) for state in stack]
    rbms = [state.rbm for state in stack]
    learner_settings = to_single_precision(settings.restrict_to_scopes(layers[-1].scopes))
    return {
        "code": _Probe(_run_code, (hiddens[-1], batch.y, batch.weight)),
        "learner": _Probe(_run_learner, (stack, batches, hiddens, learner_settings)),
        "pretrain penalty_fn": _Probe(_run_penalty, (rbms, hiddens, batches)),
        "finetune penalty_fn": _Probe(_run_penalty, ([network], hiddens[-1:], [batch])),
        "pretrain augment_fn": _Probe(Augmentation.augment_batch, (batch,)),
        "finetune augment_fn": _Probe(
            partial(Augmentation.augment_batch, may_resize=True), (batch,)
        ),
        _UNITS_ROLE: _Probe(_run_hidden_units, (hiddens[-1],)),
        "optimizer": _Probe(_run_optimizer, (network.trainable,)),
    }


def _run_code(
    code: Code, keywords: Keywords, hidden: Array, labels: Array, step_sizes: Array
) -> Any:
    classes = keywords["classes"]
    state = code.init_state(keywords, keywords["key"], hidden.shape[1], classes)
    targets = code.compute_code(keywords, state, hidden, labels, classes)
    return state, targets, code.update_state(keywords, state, hidden, labels, step_sizes)


def _run_learner(
    learner: Learner,
    keywords: Keywords,
    stack: list[LayerState],
    batches: list[Batch],
    codes: list[Array],
    settings: Settings,
) -> Any:
    def run_layer(state: LayerState, batch: Batch, code: Array) -> Any:
        def compute_placeholder_code(hidden: Array) -> tuple[Array, Array, Any]:
            return code * hidden, code[:, :1], state.head

        rbm = state.rbm
        init_keywords = {**keywords, "settings": settings, "code_fn": None}
        initial_state = learner.init and learner.call("init", init_keywords, rbm)
        unit_keywords = add_step_context(rbm.hidden_kind, rbm.hidden_keywords, keywords)
        state = dataclasses.replace(
            state, rbm=dataclasses.replace(rbm, hidden_keywords=unit_keywords)
        )
        return initial_state, run_learner(
            learner, keywords, state, batch, settings, compute_placeholder_code
        )

    return list(map(run_layer, stack, batches, codes))


def _run_penalty(penalty: Penalty, keywords: Keywords, *layers: list[Any]) -> Any:
    # Training uses the gradient, which `stop_gradient` or a custom rule changes on its own.
    compute_penalty = jax.value_and_grad(partial(penalty.compute_loss, keywords), argnums=(0, 1))
    return list(map(compute_penalty, *layers))


def _run_hidden_units(units: HiddenUnits, keywords: Keywords, x: Array) -> Any:
    prediction_keywords = {name: keywords[name] for name in keywords.keys() - units.context_names}
    results = [units.apply_function("activation", prediction_keywords, x)]
    for name in (name for name in units.signatures if getattr(units, name)):
        function = partial(units.apply_function, name, keywords)
        results.append(function(x))
        if name != "sample":
            results += jax.vjp(function, x)[1](jnp.ones_like(x))
    return results


def _run_optimizer(
    factory: Optimizer, rate: Array, network: Network, gradient: Network, loss: Array
) -> Any:
    optimizer = optax.with_extra_args_support(factory(rate))
    state = optimizer.init(network)
    extras = {"value": loss, "value_fn": lambda params: (params.head.bias**2).sum()}
    return state, optimizer.update(gradient, state, network, grad=gradient, **extras)
