"""Every hyperparameter, declared once.

Flags, validation, the store's columns and the sharing of stages all derive from `Settings`.
Stored trials that predate a hyperparameter are read as having its default, so a new one must
default to the old behaviour, and a default never changes. Recipes belong in `recipes`.
"""

import dataclasses
import difflib
import functools
import math
import numbers
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from adapted_dbn.errors import InputError
from adapted_dbn.metrics import METRICS

if TYPE_CHECKING:
    from adapted_dbn.models.hidden_units import HiddenUnits


class Domain(NamedTuple):
    """The valid values of a hyperparameter, as a description and a predicate."""

    description: str
    is_valid: Callable[[Any], bool]


def _make_integer_domain(low: int, high: int = 10**6) -> Domain:
    return Domain(f"an integer from {low} to {high:,}", lambda value: low <= value <= high)


def _make_choice_domain(*choices: str) -> Domain:
    return Domain("one of " + ", ".join(choices), lambda value: value in choices)


_POSITIVE = Domain("a finite number above 0", lambda value: 0 < value < math.inf)
_NON_NEGATIVE = Domain("a finite number, 0 or more", lambda value: 0 <= value < math.inf)
_FRACTION = Domain("a number from 0 to 1", lambda value: 0 <= value <= 1)
_BELOW_ONE = Domain("a number from 0 to below 1", lambda value: 0 <= value < 1)
_SCHEDULES = _make_choice_domain("constant", "cosine")
_UNIT_TYPES = _make_choice_domain("binary", "gaussian", "mixed")
_OPTIMIZERS = Domain(
    "sgd, adam or, in Python, a function of the rate such as optax.lion",
    lambda value: value in ("sgd", "adam") or callable(value),
)
_HIDDEN_UNITS = Domain(
    "binary, rectified, binary_relu or a custom HiddenUnits",
    lambda value: value in ("binary", "rectified", "binary_relu") or hasattr(value, "activation"),
)
_BOOLEAN = Domain("true or false", lambda _: True)
_WIDTHS = Domain(
    "widths joined by x, such as 500x2000",
    lambda value: bool(re.fullmatch(r"([1-9][0-9]{0,6}(x[1-9][0-9]{0,6})*)?", value)),
)


class Hyperparameter(NamedTuple):
    """The declaration of one field of `Settings`."""

    default: Any
    domain: Domain
    scope: tuple[str, ...]
    """What it affects: `shape`, `pretrain`, `finetune`, or a part that only some methods or
    layers have (`top`, `code`, `chain`, `coded_chain`, `autoencoder`, `head`, `likelihood`).
    `inputs` is which rows and columns a classifier's phases read."""
    traced: bool
    """Whether vmapped trials of one program may differ in it. Static values recompile."""
    help: str

    @property
    def value_type(self) -> type:
        """The type of its stored values. One whose default is None is an optional float."""
        return float if self.default is None else type(self.default)


def _declare_static(
    default: Any, domain: Domain, scope: str, help: str, traced: bool = False
) -> Any:
    declaration = Hyperparameter(default, domain, tuple(scope.split()), traced, help)
    return dataclasses.field(default=default, metadata={"declaration": declaration})


def _declare_traced(default: Any, domain: Domain, scope: str, help: str) -> Any:
    return _declare_static(default, domain, scope, help, traced=True)


_BOTH_PHASES = "pretrain finetune"
# A distinct object, so that `is` tells the default from an explicit 0.0002.
_DEFAULT_WEIGHT_COST = float("0.0002")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The hyperparameters of one trial, as an immutable pytree.

    Traced fields are the leaves, so `jax.vmap` can map over them. Static fields are metadata, so
    a new value recompiles. The constructor does not validate values.

    Parameters
    ----------
    **hyperparameters
        Any field below, by keyword. Each declares its default, domain, scope and help text, which
        `HYPERPARAMETERS` collects by name. Values are scalars, or tracers for traced fields.
    method_params : dict of str to float, default={}
        Values of the hyperparameters that the method's functions declare. They may be traced.
    code_values : dict of str to float, default={}
        A synonym of `method_params`.

    Examples
    --------
    >>> settings = Settings(hidden=64, pretrain_lr=0.5)
    >>> settings.hidden, settings.batch_size
    (64, 100)
    """

    hidden: int = _declare_static(
        500, _make_integer_domain(1), "shape", "Units in the first hidden layer."
    )
    upper: str = _declare_static(
        "", _WIDTHS, "shape", "Upper layer widths. Overrides the method's."
    )
    bins: int = _declare_static(
        0,
        _make_integer_domain(0, 1000),
        "shape",
        "The number of quantile bins for each numeric column.",
    )
    labels: int = _declare_static(
        0,
        _make_integer_domain(0, 10**9),
        "shape",
        "Labels to keep, in a separate contest. 0 keeps all.",
    )

    seed: int = _declare_traced(
        0, _make_integer_domain(0, 2**31 - 1), _BOTH_PHASES, "The random seed of a trial."
    )
    batch_size: int = _declare_static(
        100, _make_integer_domain(1), _BOTH_PHASES, "Rows in each step."
    )
    weight_cost: float = _declare_traced(
        _DEFAULT_WEIGHT_COST, _NON_NEGATIVE, _BOTH_PHASES, "Weight decay, excluding biases."
    )
    momentum: float = _declare_static(
        0.0, _BELOW_ONE, _BOTH_PHASES, "Momentum of pretraining and of SGD."
    )
    centring: str = _declare_static(
        "none",
        _make_choice_domain("none", "inputs", "both", "enhanced"),
        _BOTH_PHASES,
        "Centre the inputs, both layers of each RBM, or both as in the enhanced gradient.",
    )
    precision: str = _declare_static(
        "auto",
        _make_choice_domain("auto", "bfloat16", "float32"),
        _BOTH_PHASES,
        "The dtype of matmul operands in training. auto is bfloat16 if the hardware supports it.",
    )

    pretrain_epochs: int = _declare_traced(
        200, _make_integer_domain(0), "pretrain", "Epochs for each pretrained layer."
    )
    pretrain_lr: float = _declare_traced(
        0.1, _POSITIVE, "pretrain", "Learning rate of pretraining."
    )
    l1_cost: float | None = _declare_traced(
        None, _NON_NEGATIVE, "pretrain", "Strength of the sparse prior on pretrained weights."
    )
    pretrain_dropout: float = _declare_static(
        0.0, _BELOW_ONE, "pretrain", "Fraction of hidden units dropped in pretraining."
    )
    pretrain_optimizer: str = _declare_static(
        "sgd", _make_choice_domain("sgd", "adam"), "pretrain", "Pretraining's optimiser."
    )
    pretrain_schedule: str = _declare_static(
        "constant", _SCHEDULES, "pretrain", "Learning rate schedule of pretraining."
    )
    averaging: float = _declare_static(
        0.0, _FRACTION, "pretrain", "Average the weights over about this final fraction of steps."
    )
    visible: str = _declare_static(
        "binary", _UNIT_TYPES, "pretrain", "The visible units. mixed follows the columns' types."
    )
    hidden_units: "str | HiddenUnits" = _declare_static(  # noqa: RUF009
        "binary",
        _HIDDEN_UNITS,
        "top",
        "The top layer's units. Rectified ones pretrain by SGD at 0.1 times pretrain_lr.",
    )
    p: float = _declare_traced(
        0.5, _FRACTION, "code", "The activation's weight in Eq. 4. 1 ignores the code."
    )
    p_final: float | None = _declare_traced(
        None, _FRACTION, "code", "Anneal p linearly to this value. With none, p is constant."
    )
    mix_negative: float = _declare_traced(
        0.0,
        _FRACTION,
        "coded_chain",
        "1 applies Eq. 4 to the negative phase too, with the same code.",
    )
    shuffle_labels: bool = _declare_static(
        False, _BOOLEAN, "code", "A control: code shuffled labels."
    )
    negative_phase: str = _declare_static(
        "cd",
        _make_choice_domain("cd", "pcd", "tempering"),
        "chain",
        "Chains start at the data, persist, or persist with parallel tempering.",
    )
    cd_steps: int = _declare_static(
        1, _make_integer_domain(1), "chain", "Gibbs steps in each negative phase."
    )
    sample_visible: bool = _declare_static(
        False, _BOOLEAN, "chain", "Sample the visible units in CD. Persistent chains always do."
    )
    temperatures: int = _declare_static(
        5, _make_integer_domain(2, 1000), "chain", "Temperatures in parallel tempering."
    )
    jumps: float = _declare_static(
        0.0, _FRACTION, "chain", "Fraction of steps in which pcd's chains may jump to another mode."
    )
    checkpoints: int = _declare_static(
        0,
        _make_integer_domain(0, 100),
        "likelihood",
        "The number of likelihood evaluations during training.",
    )
    corruption: float = _declare_traced(
        0.25, _BELOW_ONE, "autoencoder", "Fraction of inputs that the denoising autoencoder masks."
    )

    finetune_epochs: int = _declare_traced(
        200, _make_integer_domain(1), "finetune", "Epochs of fine-tuning."
    )
    finetune_lr: float = _declare_traced(
        0.1, _POSITIVE, "finetune", "Learning rate of fine-tuning."
    )
    finetune_weight_cost: float | None = _declare_traced(
        None, _NON_NEGATIVE, "finetune", "Weight decay of fine-tuning. With none, weight_cost."
    )
    dropout: float = _declare_traced(
        0.0, _BELOW_ONE, "finetune", "Fraction of hidden units dropped."
    )
    input_dropout: float = _declare_traced(
        0.0, _BELOW_ONE, "finetune", "Fraction of inputs dropped."
    )
    scale_cost: float | None = _declare_traced(
        None, _NON_NEGATIVE, "finetune", "L1 cost of a learned scale for each input. none has none."
    )
    initial_noise: float | None = _declare_traced(
        None,
        _NON_NEGATIVE,
        "finetune",
        "Add random first-layer weights whose preactivations have this standard deviation.",
    )
    finetune_averaging: float = _declare_static(
        0.0, _FRACTION, "finetune", "Average the weights over about this fraction of the steps."
    )
    linear_inputs: bool = _declare_static(
        False, _BOOLEAN, "inputs", "Fine-tune on the standardised and whitened numbers too."
    )
    padded_inputs: bool = _declare_static(
        False, _BOOLEAN, "inputs", "Without linear_inputs, append zeros, to share their program."
    )
    pretrain_rows: str = _declare_static(
        "all",
        _make_choice_domain("all", "labelled"),
        "inputs",
        "Whether a classifier's pretraining reads the unlabelled rows too.",
    )
    label_smoothing: float = _declare_traced(
        0.0, _BELOW_ONE, "finetune", "Fraction of each target distributed over all classes."
    )
    adversarial: float = _declare_traced(
        0.0,
        _NON_NEGATIVE,
        "finetune",
        "Adversarial perturbation size, relative to the rows' RMS deviation.",
    )
    consistency: float = _declare_traced(
        0.0, _NON_NEGATIVE, "finetune", "As adversarial, for unlabelled rows and their predictions."
    )
    loss: str = _declare_static(
        "cross_entropy",
        _make_choice_domain("cross_entropy", "squared"),
        "finetune",
        "Fine-tuning's loss.",
    )
    optimizer: str | Callable[..., Any] = _declare_static(  # noqa: RUF009
        "sgd", _OPTIMIZERS, "finetune", "Fine-tuning's optimiser."
    )
    adam_beta2: float = _declare_static(
        0.999, _BELOW_ONE, "finetune", "Decay of the second moments of fine-tuning's Adam."
    )
    schedule: str = _declare_static(
        "constant", _SCHEDULES, "finetune", "Learning rate schedule of fine-tuning."
    )
    metric: str = _declare_static(
        "error",
        _make_choice_domain(*METRICS, "nll"),
        "finetune",
        "The metric that selects the best epoch and the winner.",
    )
    class_weight: str = _declare_static(
        "none",
        _make_choice_domain("none", "balanced"),
        "finetune",
        "balanced gives all classes equal weight.",
    )
    keep: str = _declare_static(
        "best",
        _make_choice_domain("best", "last"),
        "finetune",
        "Keep the best validation epoch, or the last.",
    )
    patience: int = _declare_traced(
        0,
        _make_integer_domain(0),
        "finetune",
        "Stop after this many epochs without improvement. 0 never stops.",
    )
    keep_head: bool = _declare_static(
        False, _BOOLEAN, "head", "Fine-tune from the head that Prop2 trained, not from zeros."
    )

    method_params: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    code_values: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)

    def __new__(cls, **values: Any) -> "Settings":
        _register_pytree()
        return super().__new__(cls)

    def __post_init__(self) -> None:
        # By default a custom optimiser makes all updates, so that a layer it freezes cannot decay.
        has_default_cost = self.weight_cost is _DEFAULT_WEIGHT_COST
        if callable(self.optimizer) and has_default_cost and self.finetune_weight_cost is None:
            object.__setattr__(self, "finetune_weight_cost", 0.0)

    @property
    def custom_values(self) -> dict[str, Any]:
        """The values of both `method_params` and its synonym."""
        return self.code_values | self.method_params

    def restrict_to_scopes(
        self, scopes: Collection[str], custom_names: Collection[str] = ()
    ) -> "Settings":
        """Return a copy with the defaults outside `scopes`, and only the `custom_names`."""
        custom_values = {n: value for n, value in self.custom_values.items() if n in custom_names}
        values = {name: getattr(self, name) for name in list_hyperparameters(scopes)}
        return Settings(method_params=custom_values, **values)

    def get_overrides(self) -> dict[str, Any]:
        """Return the values that differ from the defaults. Only these enter a cache key."""
        overrides = {
            name: getattr(self, name)
            for name, declaration in HYPERPARAMETERS.items()
            if getattr(self, name) != declaration.default
        }
        return overrides | ({"code_values": self.custom_values} if self.custom_values else {})

    def reset_traced_fields(self) -> "Settings":
        """Return a copy with only what determines the compiled program.

        That is the static fields, and which optional fields are None.
        """
        values = {}
        for name, declaration in HYPERPARAMETERS.items():
            value = getattr(self, name)
            if not declaration.traced:
                values[name] = value
            elif value is not None:
                values[name] = declaration.value_type()
        return Settings(**values)


HYPERPARAMETERS: dict[str, Hyperparameter] = {
    field.name: field.metadata["declaration"]
    for field in dataclasses.fields(Settings)
    if field.metadata
}


@functools.cache
def _register_pytree() -> None:
    """Register `Settings` at its first instance, so that `--help` does not import JAX."""
    import jax

    traced = [name for name, declaration in HYPERPARAMETERS.items() if declaration.traced]
    static = [name for name in HYPERPARAMETERS if name not in traced]
    jax.tree_util.register_dataclass(Settings, [*traced, "method_params", "code_values"], static)


def list_hyperparameters(scopes: Collection[str]) -> list[str]:
    """Return the names of the hyperparameters that affect any of `scopes`."""
    return [
        name
        for name, declaration in HYPERPARAMETERS.items()
        if any(scope in scopes for scope in declaration.scope)
    ]


def to_tuple(values: Any) -> tuple[Any, ...]:
    """Convert an iterable to a tuple, and wrap a single value or a string in one."""
    if getattr(values, "ndim", None) == 0:
        return (values.item(),)
    # A named tuple, such as an optax transformation, is one value.
    is_single_value = isinstance(values, str) or hasattr(values, "_fields")
    is_collection = isinstance(values, Iterable) and not is_single_value
    return tuple(values) if is_collection else (values,)


def validate_hyperparameter(
    name: str, value: Any, custom_defaults: Mapping[str, Any] | None = None
) -> Any:
    """Convert `value`, which may be a string, to the type of the hyperparameter `name`.

    Raise `InputError` if `name` is unknown or `value` is outside its domain. `custom_defaults`
    holds the defaults of the hyperparameters that plug-ins declare.

    >>> validate_hyperparameter("pretrain_lr", "0.5")
    0.5
    """
    if custom_defaults and name in custom_defaults:
        default = custom_defaults[name]
        domain = Domain(f"of type {type(default).__name__}", lambda _: True)
    elif name in HYPERPARAMETERS:
        default, domain, *_ = HYPERPARAMETERS[name]
    else:
        valid_names = [*HYPERPARAMETERS, *(custom_defaults or ())]
        suggestion = format_suggestion(name, valid_names)
        raise InputError(
            f"is not a hyperparameter{suggestion}. Valid: {', '.join(valid_names)}", parameter=name
        )
    if default is None and str(value).lower() == "none":
        return None
    value_type = float if default is None else type(default)
    takes_objects = domain in (_OPTIMIZERS, _HIDDEN_UNITS)
    converted = value if takes_objects else _convert_value(value, value_type)
    if converted is None or not domain.is_valid(converted):
        is_custom_integer = name not in HYPERPARAMETERS and value_type is int
        hint = f"; {format_float_hint(default)}" if is_custom_integer else ""
        raise InputError(f"must be {domain.description}, not {value!r}{hint}", parameter=name)
    return converted


def format_float_hint(default: int) -> str:
    return f"for fractional values, declare its default as {float(default)} instead of {default}"


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a parenthesis with the valid name that is nearest to `name`, or "" if none is near.

    >>> format_suggestion("hiden", HYPERPARAMETERS)
    ' (did you mean hidden?)'
    """
    matches = difflib.get_close_matches(str(name), list(valid_names), n=1)
    return f" (did you mean {matches[0]}?)" if matches else ""


def _convert_value(value: Any, target_type: type) -> Any:
    """Return `value` as a `target_type`, or None if it cannot be converted."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if target_type is bool:
        return {"true": True, "1": True, "false": False, "0": False}.get(str(value).lower())
    if target_type is int and isinstance(value, numbers.Real) and value % 1 != 0:
        return None
    try:
        return target_type(value)
    except (TypeError, ValueError):
        return None
