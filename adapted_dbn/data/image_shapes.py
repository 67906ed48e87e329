"""Flattens images to rows, and compares the shapes that the rows had."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from adapted_dbn.errors import InputError

RowShape = tuple[int, ...]


def get_row_shape(x: Any) -> RowShape | None:
    """Return the shape of one row of `x` without its axes of length 1, or None if that is flat."""
    shape = tuple(int(length) for length in getattr(x, "shape", ())[1:] if length != 1)
    return shape if len(shape) >= 2 else None


def require_same_row_shape(expected: Sequence[int] | None, actual: RowShape | None) -> None:
    """Reject images of another shape, whose pixels would be flattened in another order."""
    if expected and actual and tuple(expected) != actual:
        raise InputError(
            f"the images have shape {actual}, but the training images have shape "
            f"{tuple(expected)}; transpose or resize them"
        )


def flatten_rows(x: np.ndarray) -> tuple[np.ndarray, tuple[int, int] | None]:
    """Return rows × columns, and the height and width if each row is an image with one channel."""
    rows = x.reshape(len(x), math.prod(x.shape[1:]))
    match x.shape[1:]:
        case (height, width) | (height, width, 1) | (1, height, width):
            return rows, (height, width)
    return rows, None
