"""The plug-ins that act on a training step: learners, penalties and augmentations."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from adapted_dbn.errors import InputError
from adapted_dbn.models import prng
from adapted_dbn.models.hidden_units import HiddenUnits
from adapted_dbn.models.plugins import CONTEXT_NAMES, Keywords, Plugin
from adapted_dbn.settings import Settings
from adapted_dbn.training.batches import Batch, Rows, sum_row_weights

_HIDDEN_UNITS_STREAM = 2003


@dataclasses.dataclass(frozen=True)
class Learner(Plugin):
    """A gradient estimator for pretraining, as a value of `Method.learner`.

    Attributes
    ----------
    name : str
        Name in the store.
    gradient_fn : callable
        `gradient_fn(state, batch)` returns the ascent direction of `state.rbm` as `RBMParams`, or
        a `GradientEstimate`. Besides the keywords of every plug-in, it may name `settings` and
        `code_fn`, which maps hidden means to Eq. 4's `(code, p, next_code_state)`.
    init : callable or None
        `init(rbm)` returns the initial `state.learner_state`.
    version : int
        Increment it to stop the reuse of stored results.
    hyperparameters : mapping
        The names and defaults of the functions' hyperparameters.
    program : str
        Hash of the traced functions. The engine sets it.
    """

    kind: ClassVar = "learner"
    signatures: ClassVar = {"gradient_fn": ("state", "batch"), "init": ("rbm",)}
    context_names: ClassVar = (*CONTEXT_NAMES, "settings", "code_fn")

    name: str
    gradient_fn: Callable[..., Any]
    init: Callable[..., Any] | None = None
    version: int = 1
    hyperparameters: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    program: str = ""


@dataclasses.dataclass(frozen=True)
class Penalty(Plugin):
    """The record of a `Method.penalty_fn`."""

    kind: ClassVar = "penalty"
    signatures: ClassVar = {"penalty_fn": ("params", "hidden", "batch")}
    stream: ClassVar = 2001

    name: str
    penalty_fn: Callable[..., Array]
    version: int = 1
    hyperparameters: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    program: str = ""

    def compute_loss(
        self, keywords: Keywords, params: object, hidden: Array, batch: Batch
    ) -> Array:
        """Compute the penalty, scaled like the batch's loss so that a short batch counts less."""
        penalty = self.call("penalty_fn", keywords, params, hidden, batch)
        self.check_result("penalty_fn", penalty, 0.0)
        return jnp.asarray(penalty, jnp.float32) * batch.weight.sum()


@dataclasses.dataclass(frozen=True)
class Augmentation(Plugin):
    """The record of a `Method.augment_fn`."""

    kind: ClassVar = "augmentation"
    signatures: ClassVar = {"augment_fn": ("batch",)}
    stream: ClassVar = 2002

    name: str
    augment_fn: Callable[..., Batch]
    version: int = 1
    hyperparameters: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    program: str = ""

    def augment_batch(self, keywords: Keywords, batch: Batch, may_resize: bool = False) -> Batch:
        """Transform `batch`. With `may_resize`, the result may have any number of rows."""
        result = self.call("augment_fn", keywords, batch)
        is_resized = may_resize and isinstance(result, Batch) and jnp.ndim(result.y) == 1
        row_count = len(result.y if is_resized else batch.y)
        expected = Batch(*(jnp.zeros((row_count, *array.shape[1:])) for array in batch))
        self.check_result("augment_fn", result, expected)
        if not jnp.issubdtype(result.y.dtype, jnp.integer):
            raise InputError(
                f"{self.describe_function('augment_fn')} must return class indices as y; "
                f"got dtype {result.y.dtype}"
            )
        return Batch(*(jnp.asarray(new, old.dtype) for new, old in zip(result, batch, strict=True)))


class PhasePlugins(NamedTuple):
    """The penalty and the augmentation of one phase."""

    penalty: Penalty | None = None
    augmentation: Augmentation | None = None


NO_PLUGINS = PhasePlugins()


class StepContext(NamedTuple):
    """The values besides `key` and the hyperparameters that a plug-in's function may name.

    Attributes
    ----------
    progress : float or Array
        Fraction of the phase's steps that are done, from 0 to below 1.
    classes : int
        Number of classes.
    row_count : float or Array
        Total weight of the training rows.
    image_shape : tuple of int or None
        `Rows.image_shape`.
    """

    progress: ArrayLike = 0.0
    classes: int = 0
    row_count: ArrayLike = 1.0
    image_shape: tuple[int, ...] | None = None

    @classmethod
    def from_rows(cls, rows: Rows) -> "StepContext":
        """Return the context before the first step on `rows`."""
        return cls(jnp.float32(0), rows.classes, sum_row_weights(rows), rows.image_shape)

    def make_keywords(self, key: Array, settings: Settings) -> Keywords:
        return {**self._asdict(), "key": key, **settings.custom_values}


def add_step_context(
    kind: str | HiddenUnits, unit_values: Keywords | None, keywords: Keywords
) -> Keywords | None:
    """Extend the keywords of custom hidden units with a training step's `key` and `progress`."""
    if isinstance(kind, str):
        return unit_values
    key = prng.fold_in(keywords["key"], _HIDDEN_UNITS_STREAM)
    return {**(unit_values or {}), "key": key, "progress": keywords["progress"]}
