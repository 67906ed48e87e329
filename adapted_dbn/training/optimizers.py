"""Fine-tuning's optimisers."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from adapted_dbn.errors import InputError
from adapted_dbn.models.plugins import get_function_name
from adapted_dbn.models.prng import is_static_zero
from adapted_dbn.settings import Settings

OptimizerFn = Callable[[Any], optax.GradientTransformation]


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """A custom function from a learning rate to an optax transformation, compared by its label."""

    factory: OptimizerFn = dataclasses.field(compare=False)
    name: str
    program: str = ""
    static_rate: float | None = None
    """What `factory` receives if it cannot take a traced rate. Its updates are then rescaled."""

    def __call__(self, rate: Array | float) -> optax.GradientTransformation:
        if self.static_rate is None:
            return self.factory(rate)
        return optax.chain(self.factory(self.static_rate), optax.scale(rate / self.static_rate))

    def __str__(self) -> str:
        return f"{self.name}#{self.program}"


def wrap_custom_optimizer(settings: Settings) -> Settings:
    """Return `settings` with any custom optimiser as an `Optimizer`, which takes traced rates."""
    factory = settings.optimizer
    if isinstance(factory, str | Optimizer):
        return settings
    name = get_function_name(factory)
    static_rate = None
    if not _accepts_traced_rate(factory):
        if isinstance(settings.finetune_lr, jax.core.Tracer):
            raise InputError(
                f"optimizer {name} needs its rate as a Python number, but finetune_lr is traced; "
                "close over the settings, or build a schedule with a peak of 1 and multiply it, "
                "as in optax.adam(lambda step: rate * schedule(step))"
            )
        static_rate = float(settings.finetune_lr)
    return dataclasses.replace(settings, optimizer=Optimizer(factory, name, "", static_rate))


def _accepts_traced_rate(factory: OptimizerFn) -> bool:
    def build_optimizer(rate: Array) -> None:
        factory(rate)

    try:
        jax.eval_shape(build_optimizer, jax.ShapeDtypeStruct((), jnp.float32))
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError):
        return False
    return True


def make_optimizer(
    settings: Settings, batch_weight: Array | float = 1.0
) -> optax.GradientTransformationExtraArgs:
    def make_weight_decay(cost: Array | float) -> optax.GradientTransformation:
        return optax.add_decayed_weights(cost, lambda p: jax.tree.map(lambda a: a.ndim == 2, p))

    rate = settings.finetune_lr
    override = settings.finetune_weight_cost
    cost = (settings.weight_cost if override is None else override) * batch_weight
    # Weight decay is decoupled except in SGD: adaptive scaling would erase rarely updated weights.
    if callable(settings.optimizer):
        return optax.chain(settings.optimizer(rate), make_weight_decay(-rate * cost))
    if settings.optimizer == "adam":
        adam = optax.scale_by_adam(b2=settings.adam_beta2)
        return optax.chain(adam, make_weight_decay(cost), optax.scale(-rate))
    momentum = (
        optax.identity() if is_static_zero(settings.momentum) else optax.trace(settings.momentum)
    )
    return optax.chain(make_weight_decay(cost), momentum, optax.scale(-rate))
