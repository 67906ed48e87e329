"""The calling convention of codes, learners, penalties, augmentations and hidden units.

Each function of such a plug-in takes fixed positional arguments. It then receives, as keywords,
those context values and declared hyperparameters that its signature names.
"""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from adapted_dbn.errors import InputError
from adapted_dbn.models import prng
from adapted_dbn.settings import HYPERPARAMETERS

Keywords = Mapping[str, Any]
"""Context values and hyperparameter values by name, from which each function takes its own."""

CONTEXT_NAMES = ("key", "progress", "classes", "row_count", "image_shape")
_VARIADIC_KINDS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Plugin:
    """The base of the frozen dataclasses that hold a plug-in's functions.

    The store identifies a plug-in by `name`, `version` and `program`.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    kind: ClassVar[str]  # The term for it in error messages.
    signatures: ClassVar[Mapping[str, tuple[str, ...]]]  # Positional parameters, by function field.
    context_names: ClassVar[tuple[str, ...]] = CONTEXT_NAMES
    stream: ClassVar[int | None] = None  # Folded into `key`, to separate the kinds' randomness.

    name: str
    version: int
    hyperparameters: Mapping[str, Any]
    program: str

    def __str__(self) -> str:
        return f"{self.name}@{self.version}" + (self.program and f"#{self.program}")

    def call(self, function_name: str, keywords: Keywords, *arguments: Any) -> Any:
        """Call a function with `arguments`, and with those `keywords` that it names.

        A hyperparameter that is not in `keywords` takes its default.
        """
        available = {**self.hyperparameters, **keywords}
        requested = {name: available[name] for name in self._keyword_names[function_name]}
        if requested.get("key") is not None and self.stream is not None:
            requested["key"] = prng.fold_in(requested["key"], self.stream)
        try:
            return getattr(self, function_name)(*arguments, **requested)
        except Exception as error:
            error.add_note(f"This was raised by {self.describe_function(function_name)}.")
            raise

    def requests(self, name: str) -> bool:
        """Return whether any function receives the keyword `name`."""
        return any(name in names for names in self._keyword_names.values())

    def adopt_hyperparameters(self, values: Mapping[str, Any]) -> Self:
        """Return a copy that also declares those `values` that its functions name."""
        declaring = dataclasses.replace(self, hyperparameters={**self.hyperparameters, **values})
        adopted = {name: value for name, value in values.items() if declaring.requests(name)}
        for name, value in adopted.items():
            if type(value) is int and isinstance(self.hyperparameters.get(name), float):
                adopted[name] = float(value)  # As an int, it could not be traced or fractional.
        return dataclasses.replace(self, hyperparameters={**self.hyperparameters, **adopted})

    def describe_function(self, function_name: str) -> str:
        return f"{function_name} of {self.kind} {self.name!r}"

    def check_declaration(self) -> None:
        """Raise `InputError` for a reserved name, a wrong signature or an unused hyperparameter."""
        for name, default in self.hyperparameters.items():
            is_reserved = name in HYPERPARAMETERS or name in self.context_names
            if is_reserved or not isinstance(default, bool | int | float | str):
                raise InputError(
                    f"{self.kind} {self.name!r} cannot declare {name}={default!r}: the name must "
                    f"differ from every setting and from {', '.join(self.context_names)}, and the "
                    "default must be a bool, int, float or str"
                )
        valid_names = (*self.context_names, *self.hyperparameters)
        for function_name in self._keyword_names:
            for parameter in self._list_extra_parameters(function_name):
                is_optional = parameter.default is not parameter.empty
                if not (
                    is_optional
                    or parameter.kind in _VARIADIC_KINDS
                    or parameter.name in valid_names
                ):
                    raise InputError(
                        f"{self.describe_function(function_name)} requires the unknown parameter "
                        f"{parameter.name!r}. After ({', '.join(self.signatures[function_name])}) "
                        f"it may name {', '.join(valid_names)}; "
                        "declare any other name in hyperparameters"
                    )
        for name in self.hyperparameters:
            if not self.requests(name):
                raise InputError(
                    f"{self.kind} {self.name!r} declares the hyperparameter {name!r}, but none of "
                    "its functions accepts it; add the parameter or remove it from hyperparameters"
                )

    def check_result(self, function_name: str, result: object, expected: object) -> None:
        """Raise `InputError` unless `result` has the pytree structure and shapes of `expected`."""
        if _describe_shapes(result) != _describe_shapes(expected):
            raise InputError(
                f"{self.describe_function(function_name)} must return "
                f"{_describe_shapes(expected)}; got {_describe_shapes(result)}"
            )

    @cached_property
    def _keyword_names(self) -> dict[str, list[str]]:
        """The keywords that each function receives. `**kwargs` takes all hyperparameters."""
        keyword_names = {}
        for index, function_name in enumerate(self.signatures):
            if index and getattr(self, function_name) is None:  # Only the first is required.
                continue
            parameters = self._list_extra_parameters(function_name)
            names = [parameter.name for parameter in parameters]
            if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
                names += self.hyperparameters
            valid_names = (*self.context_names, *self.hyperparameters)
            keyword_names[function_name] = [name for name in valid_names if name in names]
        return keyword_names

    def _list_extra_parameters(self, function_name: str) -> list[inspect.Parameter]:
        """List the parameters that follow the function's fixed positional ones."""
        function = getattr(self, function_name)
        positional_names = self.signatures[function_name]
        try:
            signature = inspect.signature(function)
            bound = signature.bind_partial(*positional_names)
        except ValueError:  # A compiled function without a signature.
            return []
        except TypeError:
            raise InputError(
                f"{self.describe_function(function_name)} must be a function of "
                f"({', '.join(positional_names)}); got {_describe_callable(function)}"
            ) from None
        return [p for name, p in signature.parameters.items() if name not in bound.arguments]


def merge_hyperparameters(plugins: Iterable[Plugin]) -> dict[str, Any]:
    """Return the defaults of all `plugins`. Those that declare one name share its value."""
    defaults: dict[str, Any] = {}
    for plugin in plugins:
        for name, default in plugin.hyperparameters.items():
            if defaults.setdefault(name, default) != default:
                raise InputError(
                    f"the hyperparameter {name!r} has the defaults {defaults[name]!r} and "
                    f"{default!r} in one method; give it one default, or rename one of the two"
                )
    return defaults


def get_function_name(function: Callable[..., Any]) -> str:
    """Return the name of `function`, or of the function that a `partial` wraps."""
    unwrapped = getattr(function, "func", function)
    return getattr(unwrapped, "__name__", type(unwrapped).__name__)


def _describe_callable(function: Any) -> str:
    if not callable(function):
        return repr(function)
    return f"{get_function_name(function)}{inspect.signature(function)}"


def _describe_shapes(tree: object) -> str:
    return str(jax.tree.map(lambda leaf: f"shape {jnp.shape(leaf)}", tree)).replace("'", "")
