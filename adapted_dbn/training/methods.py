"""Methods: each combines a depth, a learner, a class code, a penalty and an augmentation."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from adapted_dbn.errors import InputError
from adapted_dbn.metrics import METRICS
from adapted_dbn.models import codes
from adapted_dbn.models.codes import Code
from adapted_dbn.models.hidden_units import get_hidden_units
from adapted_dbn.models.plugins import Plugin, get_function_name, merge_hyperparameters
from adapted_dbn.settings import Settings, format_suggestion, list_hyperparameters
from adapted_dbn.training.layer import Layer
from adapted_dbn.training.learners import LEARNERS
from adapted_dbn.training.plugins import Augmentation, Learner, Penalty, PhasePlugins

TOP_WIDTH = 2000
_PHASED_FIELDS: dict[str, Callable[..., Plugin]] = {
    "penalty_fn": Penalty,
    "augment_fn": Augmentation,
}

PhasedFunction = Callable[..., Any] | Mapping[str, Callable[..., Any]]
"""One function for every phase of a method, or a function for each named phase."""

METHODS: dict[str, "Method"] = {}


@dataclasses.dataclass(frozen=True)
class Method:
    """A training method.

    Attributes
    ----------
    name : str
        Name in the store and in reports. It must differ from those of the built-in methods.
    code : Code or None
        Class code of the top layer.
    depth : int
        Number of hidden layers. Above 1, the top layer has 2000 units. `Settings.upper` overrides
        both.
    learner : {"rbm", "autoencoder", "joint"}, Learner or None
        The gradient estimator. "joint" makes the top layer a classification RBM, and None disables
        pretraining.
    classifies : bool
        If False, the method needs no labels, is not fine-tuned, and is selected by its likelihood.
    penalty_fn : callable, dict or None
        `penalty_fn(params, hidden, batch)` returns a scalar that is added to the loss in both
        phases. A dict with the key "pretrain", "finetune" or both has a function for each phase.
    augment_fn : callable, dict or None
        `augment_fn(batch)` returns the `Batch` to train on. It may be a dict, like `penalty_fn`.
    hyperparameters : mapping
        The names and defaults of the method's own hyperparameters. Each function of the code, the
        learner, the penalty and the augmentation receives those that it names.

    Raises
    ------
    InputError
        If a name, a signature or a combination of the parts is invalid.
    """

    name: str
    code: Code | None = None
    depth: int = 1
    learner: str | Learner | None = "rbm"
    classifies: bool = True
    penalty_fn: PhasedFunction | None = dataclasses.field(default=None, hash=False)
    augment_fn: PhasedFunction | None = dataclasses.field(default=None, hash=False)
    hyperparameters: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        _check_parts(self)
        for plugin in self.plugins.values():
            plugin.check_declaration()
        if (
            unused := self.hyperparameters.keys()
            - merge_hyperparameters(self.plugins.values()).keys()
        ):
            raise InputError(
                f"method {self.name!r} declares the hyperparameter {min(unused)!r}, but none of "
                "its functions accepts it; add the parameter or remove it from hyperparameters"
            )

    @property
    def phases(self) -> list[str]:
        return ["pretrain"] * (self.learner is not None) + ["finetune"] * self.classifies

    @functools.cached_property
    def plugins(self) -> dict[str, Plugin]:
        """The custom plug-ins by role, each with the hyperparameters that it names.

        The roles are "code", "learner", and a phase with a field, as in "finetune augment_fn".
        """
        parts: dict[str, Any] = {"learner": self.learner}
        if self.code not in codes.BUILT_IN_CODES:
            parts["code"] = self.code
        for field in _PHASED_FIELDS:
            for phase, function in self._get_functions_by_phase(field).items():
                parts[f"{phase} {field}"] = _wrap_function(field, function)
        return {
            role: part.adopt_hyperparameters(self.hyperparameters)
            for role, part in parts.items()
            if isinstance(part, Plugin)
        }

    def _get_functions_by_phase(self, field: str) -> Mapping[str, Any]:
        functions = getattr(self, field)
        if not isinstance(functions, Mapping):
            return {} if functions is None else dict.fromkeys(self.phases, functions)
        if not functions.keys() <= set(self.phases):
            raise InputError(
                f"of method {self.name!r} must have keys among its phases {self.phases}; "
                f"got {list(functions)}",
                parameter=field,
            )
        return functions

    def replace_plugins(self, plugins: Mapping[str, Any]) -> "Method":
        """Return a copy with `plugins`, which has a record for each role in `self.plugins`."""
        fields = {role: plugins[role] for role in ("code", "learner") if role in plugins}
        for field in _PHASED_FIELDS:
            phases = self._get_functions_by_phase(field)
            fields[field] = {phase: plugins[f"{phase} {field}"] for phase in phases} or None
        return dataclasses.replace(self, hyperparameters={}, **fields)

    def _get_phase_plugins(self, phase: str) -> PhasePlugins:
        records: list[Any] = [self.plugins.get(f"{phase} {field}") for field in _PHASED_FIELDS]
        return PhasePlugins(*records)

    @property
    def finetune_plugins(self) -> PhasePlugins:
        return self._get_phase_plugins("finetune")

    @property
    def identity(self) -> tuple[Any, ...]:
        objective = [] if self.classifies else ["nll"]
        phased = [item for item in self.plugins.items() if item[0] not in ("code", "learner")]
        return self.name, self.code, self.depth, self.learner, *objective, *phased

    @property
    def can_be_rectified(self) -> bool:
        return self.learner not in ("joint", "autoencoder")

    def collect_custom_defaults(self, hidden_units: object = None) -> dict[str, Any]:
        """Return the hyperparameters that the plug-ins and any custom `hidden_units` declare."""
        units = [hidden_units] if isinstance(hidden_units, Plugin) else []
        return merge_hyperparameters([*self.plugins.values(), *units])

    def check_custom_values(self, settings: Settings) -> None:
        """Raise `InputError` if `settings.method_params` has a name that nothing declares."""
        declared = self.collect_custom_defaults(settings.hidden_units)
        if unknown := settings.custom_values.keys() - declared.keys():
            raise InputError(
                f"{min(unknown)!r} is not a hyperparameter of method {self.name!r}, "
                f"which declares {list(declared)}{format_suggestion(min(unknown), declared)}"
            )

    def build_layers(self, settings: Settings) -> tuple[Layer, ...]:
        """Build the configuration of each layer, bottom first."""
        self.check_custom_values(settings)
        if settings.upper:
            widths = [settings.hidden, *map(int, settings.upper.split("x"))]
            *lower_widths, top_width = widths
        else:
            lower_widths = [settings.hidden] * (self.depth - 1)
            top_width = TOP_WIDTH if lower_widths else settings.hidden
        code: Any = self.plugins.get("code", self.code)
        learner: Any = self.plugins.get("learner", self.learner or "rbm")
        lower_learner = "rbm" if learner == "joint" else learner
        make_layer = functools.partial(Layer, plugins=self._get_phase_plugins("pretrain"))
        first, *others = (
            *(
                make_layer(width, None, lower_learner, index, is_top=False)
                for index, width in enumerate(lower_widths)
            ),
            make_layer(top_width, code, learner, len(lower_widths)),
        )
        return dataclasses.replace(first, is_model=not self.classifies), *others

    @functools.cached_property
    def scopes(self) -> set[str]:
        """The scopes of the hyperparameters that apply to this method."""
        pretraining = self.build_layers(Settings())[-1].scopes if self.learner else {"top"}
        head = {"head"} if self.code and self.code.init is codes.init_head else set()
        finetuning = {"finetune", "inputs"} if self.classifies else set()
        return {"shape"} | finetuning | pretraining | head

    def get_effective_settings(self, settings: Settings) -> dict[str, Any]:
        """Return the `settings` that affect this method, normalised to their effective values.

        Only these may be stored as tested hyperparameters.
        """
        has_chain = "chain" in self.scopes
        has_dropout_mask = has_chain or self.learner == "autoencoder"
        ignored = {
            "temperatures": settings.negative_phase != "tempering",
            "sample_visible": settings.negative_phase != "cd",
            "jumps": settings.negative_phase != "pcd" or self.learner == "joint",
            "bins": not self.classifies and settings.visible != "mixed",
            "momentum": not self.learner and settings.optimizer != "sgd",
            "weight_cost": not self.learner and settings.finetune_weight_cost is not None,
            "pretrain_rows": not self.learner,
            "adam_beta2": settings.optimizer != "adam",
            "pretrain_dropout": not has_dropout_mask,
        }
        values = {
            n: getattr(settings, n) for n in list_hyperparameters(self.scopes) if not ignored.get(n)
        }
        if not has_chain and settings.centring != "none":
            values["centring"] = "inputs"  # Hidden offsets require a negative phase.
        return values | {"method_params": settings.custom_values}


def _wrap_function(field: str, function: Any) -> Plugin:
    """Return the record of a `penalty_fn` or `augment_fn`, with any defaults that it carries."""
    if isinstance(function, Plugin):
        return function
    defaults = getattr(function, "hyperparameters", {})
    return _PHASED_FIELDS[field](get_function_name(function), function, hyperparameters=defaults)


def _check_parts(method: Method) -> None:
    name = method.name
    learner = method.learner
    if METHODS.get(name, method) != method:
        raise InputError(
            f"{name!r} is the name of a built-in method, which this one differs from; "
            f"use get_method({name!r}) for the built-in method, or choose another name"
        )
    if not (method.code is None or isinstance(method.code, Code)):
        raise InputError(f"must be a Code or None; got {method.code!r}", "code")
    if not (isinstance(learner, Learner) or learner in (*LEARNERS, None)):
        raise InputError(
            f"must be 'rbm', 'autoencoder', 'joint', a Learner or None; got {learner!r}", "learner"
        )
    applies_code = learner in ("rbm", "autoencoder") or (
        isinstance(learner, Learner) and learner.requests("code_fn")
    )
    if method.code and not applies_code:
        raise InputError(
            f"{name} has a code, which needs the learner rbm or autoencoder, or a Learner whose "
            f"gradient_fn names code_fn; got learner={learner}. Change learner or set code=None"
        )
    is_rbm = learner == "rbm" or isinstance(learner, Learner)
    if not method.classifies and (method.code or not is_rbm or method.depth > 1):
        raise InputError(
            f"{name} has classifies=False, which requires code=None, learner='rbm' or a Learner, "
            f"and depth=1; got code={method.code}, learner={learner} and depth={method.depth}"
        )


AUTO = Method("auto", codes.BLOCKS)
"""Prop1, whose pretraining the table recipe applies to only some of its candidates."""

METHODS |= {
    method.name: method
    for method in (
        Method("dbn1"),
        Method("dbn3", depth=3),
        Method("prop1", codes.BLOCKS),
        Method("prop2", codes.RANKED),
        Method("mlp", learner=None),
        Method("constant", codes.CONSTANT),
        Method("dae", learner="autoencoder"),
        Method("dae_prop1", codes.BLOCKS, learner="autoencoder"),
        Method("dae_prop2", codes.RANKED, learner="autoencoder"),
        Method("classrbm", learner="joint"),
        AUTO,
        Method("rbm", classifies=False),
    )
}


def get_method(method: str | Method) -> Method:
    """Return a built-in method by its name.

    Parameters
    ----------
    method : str or Method
        A name such as "prop1". A `Method` is returned as it is.

    Returns
    -------
    Method
        The method. `dataclasses.replace` with a new name derives a variant of it.

    Examples
    --------
    >>> get_method("dbn3").depth
    3
    """
    if isinstance(method, Method):
        return method
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(f"must be among {', '.join(METHODS)}, not {method!r}", "methods")
    return METHODS[method]


def check_method(method: Method, settings: Settings, classes: int) -> None:
    """Raise `InputError` if `method`, `settings` and the class count are incompatible."""
    top = method.build_layers(settings)[-1]
    units = get_hidden_units(settings.hidden_units)
    has_jumps = settings.negative_phase == "pcd" and settings.jumps
    has_metropolis_step = method.learner and (has_jumps or settings.negative_phase == "tempering")
    needs_density = has_metropolis_step or not method.classifies
    if needs_density and not (units.sample and units.log_normalizer):
        raise InputError(
            f"hidden units {units.name!r} need sample and log_normalizer for a likelihood, jumps "
            "or tempering; pass both to HiddenUnits"
        )
    if (
        not method.classifies
        and settings.visible == "gaussian"
        and settings.hidden_units != "binary"
    ):
        raise InputError(
            f"visible='gaussian' and hidden_units={units.name!r} have no finite likelihood, which "
            f"the method {method.name} needs for model selection; change one of the two"
        )
    if method.classifies and settings.metric == "nll":
        raise InputError(
            f"metric nll is for the method rbm; got the classifier {method.name}. "
            f"Set metric to one of {', '.join(METRICS)}"
        )
    if settings.hidden_units != "binary" and not method.can_be_rectified:
        raise InputError(f"hidden_units must be binary for {method.name}; got {units.name!r}")
    if top.code and classes > top.width:
        raise InputError(
            f"{method.name} needs a hidden unit for each of the {classes} classes, "
            f"but hidden is {top.width}; give the top layer at least {classes} units"
        )
    if top.learner == "joint" and settings.negative_phase == "tempering":
        raise InputError(f"negative_phase must be cd or pcd for {method.name}; got 'tempering'")
