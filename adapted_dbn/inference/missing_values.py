"""Row-wise functions of a saved RBM, applied to rows that may have missing values."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from adapted_dbn.data.cells import Cells
from adapted_dbn.data.encoding.encoder import Encoder
from adapted_dbn.inference.prediction import load_rbms, map_rows
from adapted_dbn.inference.sampling import get_component_means
from adapted_dbn.models import gaps
from adapted_dbn.serialization.model_file import SavedModel

# Each row with missing values runs many chains, so padding is costly.
MISSING_VALUE_BLOCK_SIZES = (32,)
_IMPUTATION_STEPS = 20


def map_rows_with_missing(
    complete_fn: Callable[[Any, Array], Array],
    missing_fn: Callable[[Any, Array], Array],
    params: Any,
    load_guess: Callable[[], np.ndarray],
    cells: Cells,
    encoder: Encoder | None,
) -> np.ndarray:
    """Map `complete_fn(params, rows)`, then `missing_fn((params, guess), rows)` where it gave NaN.

    `load_guess` returns the `guess` of `models.gaps`. It is costly, and called only if needed.
    """
    results = map_rows(complete_fn, params, cells, encoder)
    if len(rows := np.flatnonzero(np.isnan(results.reshape(len(results), -1)[:, 0]))):
        results[rows] = map_rows(
            missing_fn,
            (params, load_guess()),
            cells.select_rows(rows),
            encoder,
            sizes=MISSING_VALUE_BLOCK_SIZES,
        )
    return results


def _apply_to_complete_rows(function: Callable[..., Array], params: Any, rows: Array) -> Array:
    return function(params[0], rows)


def _apply_to_imputed_rows(function: Callable[..., Array], params: Any, rows: Array) -> Array:
    (argument, rbm), guess = params
    return function(argument, gaps.expected(jax.random.key(0), rbm, rows, guess, _IMPUTATION_STEPS))


@functools.cache
def _make_row_functions(function: Callable[..., Array]) -> tuple[Callable[..., Array], ...]:
    return tuple(
        functools.partial(wrapper, function)
        for wrapper in (_apply_to_complete_rows, _apply_to_imputed_rows)
    )


def map_imputed_rows(
    function: Callable[[Any, Array], Array],
    argument: Any,
    model: SavedModel,
    cells: Cells,
    encoder: Encoder | None,
) -> np.ndarray:
    """Apply `function(argument, encoded_rows)`, with missing values at their conditional means."""
    complete_fn, missing_fn = _make_row_functions(function)
    params = argument, load_rbms(model)[0]
    load_guess = functools.partial(get_component_means, model)
    return map_rows_with_missing(complete_fn, missing_fn, params, load_guess, cells, encoder)
