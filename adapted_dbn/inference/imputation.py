"""Imputation of missing values from a saved model and the observed values of each row."""

from collections.abc import Callable, Iterator
from typing import Any, cast

import jax
import numpy as np
import pandas as pd
from jax import Array

from adapted_dbn.data.cells import Cells, format_list, get_column_name
from adapted_dbn.data.dtypes import fill_cells
from adapted_dbn.data.encoding.categories import MISSING, find_value_indices
from adapted_dbn.data.encoding.decoding import (
    decode_columns,
    find_scaled_units,
    replace_rare_categories,
    sample_levels,
)
from adapted_dbn.data.encoding.encoder import Encoder
from adapted_dbn.data.encoding.streaming import make_identity_encoder
from adapted_dbn.data.io.dataframes import Origin
from adapted_dbn.errors import InputError
from adapted_dbn.inference.missing_values import MISSING_VALUE_BLOCK_SIZES
from adapted_dbn.inference.prediction import load_rbms, map_rows
from adapted_dbn.inference.sampling import get_component_means, has_scaled_numbers
from adapted_dbn.models import gaps
from adapted_dbn.models.rbm import RBMParams
from adapted_dbn.serialization.encoders import load_encoder
from adapted_dbn.serialization.model_file import SavedModel

# Each chain stays in the mode where it starts, so conditional means need many short ones.
_MEAN_CHAINS = 16
_MEAN_STEPS = 24
_SAMPLE_STEPS = 200


def load_imputation_encoder(model: SavedModel) -> Encoder:
    """Load the encoder of `model`, or raise `InputError` if the model cannot impute."""
    encoder = load_encoder(model) or make_identity_encoder(model.encoded_width)
    if model.kind != "rbm":
        raise InputError(
            "imputation and conditions require a model trained without labels; got a classifier"
        )
    if encoder.allows_missing and not encoder.keeps_missing_values:
        raise InputError(
            "imputation requires an encoder that preserves missing values, but this model has "
            "an older format, which fills them in; train it again"
        )
    return encoder


def compute_imputed_values(
    model: SavedModel, cells: Cells, seed: int | None
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Return the row indices and imputed values of each column that has missing values.

    With a `seed`, the values are sampled. Otherwise they are the conditional mean of a continuous
    column and the most probable value of any other.
    """
    encoder = load_imputation_encoder(model)
    is_missing = np.isnan(cells.numbers) & [bool(units) for units in encoder.units]
    if not len(rows := np.flatnonzero(is_missing.any(1))):
        return {}
    incomplete = cells.select_rows(rows)
    scaled_units = find_scaled_units(encoder) if has_scaled_numbers(model) else []
    rng = None if seed is None else np.random.default_rng(seed)
    if rng is None:
        means = _round_binary_units(encoder, compute_conditional_means(model, incomplete, encoder))
        units = replace_rare_categories(encoder, means, means, None)
    else:
        key = jax.random.key(cast(int, seed))
        params = load_rbms(model)[0], get_component_means(model)
        units = map_rows(_sample_missing_values, params, incomplete, encoder, key=key)
        if scaled_units or any(column.rare for column in encoder.columns):
            means = compute_conditional_means(model, incomplete, encoder)
            units[:, scaled_units] = sample_levels(means[:, scaled_units], rng)
            units = replace_rare_categories(encoder, units, means, rng)
    columns = decode_columns(encoder, units, rng)
    masks = {int(n): is_missing[rows, n] for n in np.flatnonzero(is_missing.any(0))}
    return {n: (rows[mask], columns[n][mask].astype(object)) for n, mask in masks.items()}


def compute_conditional_means(model: SavedModel, cells: Cells, encoder: Encoder) -> np.ndarray:
    """Return the encoded `cells`, with each missing unit at its conditional mean."""
    params = load_rbms(model)[0], get_component_means(model)
    return map_rows(_average_chains, params, cells, encoder, sizes=MISSING_VALUE_BLOCK_SIZES)


def impute_columns(
    model: SavedModel,
    cells: Cells,
    get_column: Callable[[int], pd.Series],
    origin: Origin,
    seed: int | None,
    format_value: Callable[[Any], Any] = lambda value: value,
) -> Iterator[tuple[int, pd.Series, int]]:
    """Yield the index, the imputed copy and the imputed count of each column that changes.

    `get_column` returns the input column from which a column of `cells` was parsed.
    `format_value` writes a value that does not occur in that column.
    """
    encoder = load_imputation_encoder(model)
    missing_texts = origin.get_missing_texts()
    for index, (rows, values) in compute_imputed_values(model, cells, seed).items():
        column = get_column(index)
        spellings = {}
        if column.dtype.kind in "OSU":
            raw_cells = column.astype(object).to_numpy()  # `to_numpy` alone may round integers.
            spellings = _find_spellings(encoder, cells, index, raw_cells)
            if not origin.is_text:  # A marker among numbers has no value, but it is not a null.
                is_null = [not isinstance(c, str) or c in missing_texts for c in raw_cells[rows]]
                rows = rows[is_null]
                values = values[is_null]
        formatted = [spellings[v] if v in spellings else format_value(v) for v in values]
        if len(rows):
            yield index, fill_cells(column, rows, np.fromiter(formatted, object)), len(rows)


def _find_spellings(
    encoder: Encoder, cells: Cells, index: int, raw_cells: np.ndarray
) -> dict[Any, Any]:
    """Map the model's values to their form in `raw_cells`, such as `TRUE` or `007`."""
    numbers, rows = np.unique(cells.numbers[:, index], return_index=True)
    is_observed = ~np.isnan(numbers)
    spellings = dict(zip(numbers[is_observed].tolist(), raw_cells[rows[is_observed]], strict=True))
    if index not in cells.values:
        return spellings
    known = encoder.columns[index].values
    exact = {cells.values[index][int(code)]: cell for code, cell in spellings.items()}
    pairs = zip(find_value_indices(known, list(exact)), exact.values(), strict=True)
    return {known[known_index]: cell for known_index, cell in pairs if known_index >= 0} | exact


def describe_unfilled_cells(model: SavedModel, cells: Cells) -> dict[int, str]:
    """Return a warning for each column in which `impute` leaves cells that look missing."""
    messages = {}
    for index, known in load_imputation_encoder(model).categories.items():
        name = get_column_name(model.feature_names, index)
        values = cells.values[index]
        pairs = zip(values, find_value_indices(known, values), strict=True)
        if not known and np.isnan(cells.numbers[:, index]).any():
            messages[index] = (
                f"Column {name!r} keeps its missing values, as it had no common value in training."
            )
        elif known and (markers := [value for value, state in pairs if state == MISSING]):
            messages[index] = (
                f"Column {name!r} keeps {format_list(markers)}, which could be a category. To "
                "impute such cells, make them null or list them in --missing_values."
            )
    return messages


def _average_chains(params: tuple[RBMParams, Array], rows: Array) -> Array:
    return gaps.expected(jax.random.key(0), params[0], rows, params[1], _MEAN_STEPS, _MEAN_CHAINS)


def _sample_missing_values(params: tuple[RBMParams, Array], rows: Array, key: Array) -> Array:
    return gaps.completed(key, params[0], rows, params[1], _SAMPLE_STEPS)


def _round_binary_units(encoder: Encoder, means: np.ndarray) -> np.ndarray:
    pairs = zip(encoder.columns, encoder.units, strict=True)
    binary_units = [units[0] for column, units in pairs if column.kind == "two-valued"]
    means[:, binary_units] = means[:, binary_units].round()
    return means
