"""Shared by the recipes: lists of candidate settings, and rounding."""

import itertools
import math
from collections.abc import Collection, Mapping
from typing import Any

from adapted_dbn.settings import to_tuple

Configuration = dict[str, Any]
"""One value for each of some hyperparameters."""
Overrides = Mapping[str, tuple[Any, ...]]
"""The axes that the user has set, which no recipe changes."""

_GAUSSIAN_RATE = 0.002  # Gaussian units are unbounded, and diverge at the rates of binary ones.


def expand_axes(axes: Mapping[str, Any], excluded: Collection[str] = ()) -> list[Configuration]:
    """Return the product of `axes`, without the `excluded` names. A tuple is several values."""
    values = {name: to_tuple(axis) for name, axis in axes.items() if name not in excluded}
    return [dict(zip(values, point, strict=True)) for point in itertools.product(*values.values())]


def choose_gaussian_defaults(overrides: Overrides) -> Configuration:
    """Return what replaces a recipe's values if `overrides` request Gaussian visible units."""
    return {"pretrain_lr": _GAUSSIAN_RATE} if overrides.get("visible") == ("gaussian",) else {}


def clip_to_int(value: float, low: int, high: int) -> int:
    return min(max(int(value), low), high)


def round_to_significant_digits(value: float) -> float:
    """Round to two significant digits."""
    return float(f"{value:.2g}")


def choose_balanced_batch_size(row_count: int, max_size: int, multiple: int) -> int:
    """Return a batch size that leaves no short last batch, which costs as much as a full one.

    It is rounded up to a `multiple`, so that a few more rows need no new compilation.
    """
    return multiple * math.ceil(row_count / math.ceil(row_count / max_size) / multiple)
