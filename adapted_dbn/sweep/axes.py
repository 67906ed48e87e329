"""Validation of hyperparameter axes: lists of values, and distributions."""

import math
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy import stats

from adapted_dbn.errors import InputError
from adapted_dbn.results.schema import SCHEMAS
from adapted_dbn.settings import (
    HYPERPARAMETERS,
    format_float_hint,
    to_tuple,
    validate_hyperparameter,
)
from adapted_dbn.training.methods import Method

Axes = dict[str, tuple[Any, ...]]

_RESERVED_NAMES = {
    *("name", "methods", "seeds", "contests", "configurations", "trial_count"),
    *("method_params", "code_values"),
    *(name for schema in SCHEMAS.values() for name in schema.names),
}
# Rounding keeps a draw, and so its trial's key, equal across platforms.
_SIGNIFICANT_DIGITS = 6


def collect_custom_defaults(
    methods: Iterable[Method], hidden_units: Iterable[object]
) -> dict[str, Any]:
    """Return the hyperparameters that `methods` and any custom `hidden_units` declare."""
    defaults: dict[str, Any] = {}
    for units in hidden_units:
        defaults |= getattr(units, "hyperparameters", {})
    for method in methods:
        defaults |= method.collect_custom_defaults()
    if reserved := defaults.keys() & _RESERVED_NAMES:
        raise InputError(
            f"a method cannot declare {min(reserved)}: the name of a hyperparameter must differ "
            "from every stored column and every argument of Grid"
        )
    return defaults


def validate_axis(name: str, values: Any, custom_defaults: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return the distinct, validated `values`. A scalar becomes a 1-tuple."""
    validated = [validate_hyperparameter(name, v, custom_defaults) for v in to_tuple(values)]
    if not validated:
        raise InputError(f"needs at least one value; got {values!r}", parameter=name)
    return tuple(dict.fromkeys(validated))


def validate_seeds(seeds: Any) -> tuple[int, ...]:
    dtype = str(getattr(seeds, "dtype", ""))
    if dtype.startswith("key") or (dtype == "uint32" and seeds.shape == (2,)):
        raise InputError("must be an integer or a list of integers, not a PRNG key", "seeds")
    try:
        return validate_axis("seed", seeds, {})
    except InputError as error:
        raise InputError(f"is a list of seeds, and {error}", "seeds") from None


def parse_distribution(name: str, axis: Any) -> Any:
    """Return the distribution that `axis` is or spells as `KIND:LOW:HIGH`, or else None."""
    if isinstance(axis, list | tuple) and len(axis) == 1:
        (axis,) = axis
    if hasattr(axis, "rvs"):
        return axis
    if not (isinstance(axis, str) and axis.startswith(("uniform:", "loguniform:"))):
        return None
    kind, *bounds = axis.split(":")
    try:
        low, high = map(float, bounds)
    except ValueError:
        low = high = math.nan
    if not (0 if kind == "loguniform" else -math.inf) < low < high < math.inf:
        raise InputError(
            "must be uniform:LOW:HIGH with LOW < HIGH, or loguniform:LOW:HIGH with "
            f"0 < LOW < HIGH; got {axis!r}",
            parameter=name,
        )
    return stats.loguniform(low, high) if kind == "loguniform" else stats.uniform(low, high - low)


def make_axis_generator(name: str) -> np.random.RandomState:
    """Return the generator of one axis, so that its draws are independent of the other axes."""
    return np.random.RandomState(zlib.crc32(name.encode()))


def sample_axis(
    name: str, distribution: Any, count: int, custom_defaults: Mapping[str, Any]
) -> list[Any]:
    """Draw `count` valid values. A larger `count` extends the same sequence."""
    generator = make_axis_generator(name)
    default = (
        HYPERPARAMETERS[name].default if name in HYPERPARAMETERS else custom_defaults.get(name)
    )

    def draw_value() -> Any:
        value = distribution.rvs(random_state=generator)
        if isinstance(value, float):
            if type(default) is int and name not in HYPERPARAMETERS:
                raise InputError(
                    "is of type int, but its distribution is continuous; "
                    f"{format_float_hint(default)}. For integers, pass a list or stats.randint",
                    parameter=name,
                )
            value = (
                round(value) if type(default) is int else float(f"{value:.{_SIGNIFICANT_DIGITS}g}")
            )
        return validate_hyperparameter(name, value, custom_defaults)

    try:
        return [draw_value() for _ in range(count)]
    except InputError as error:
        if name not in HYPERPARAMETERS or not hasattr(distribution, "support"):
            raise
        low, high = distribution.support()
        raise InputError(
            f"{error.reason}, which its distribution from {low:g} to {high:g} drew", name
        ) from None
