"""Sampling with some columns fixed."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adapted_dbn.data.cells import Cells, format_list
from adapted_dbn.data.dtypes import fill_cells
from adapted_dbn.data.encoding.categories import find_value_indices
from adapted_dbn.data.encoding.encoder import Encoder, encode_cells
from adapted_dbn.data.raw_table import to_matching_cells
from adapted_dbn.errors import InputError
from adapted_dbn.inference.imputation import compute_conditional_means, load_imputation_encoder
from adapted_dbn.inference.prediction import get_data_mean
from adapted_dbn.inference.sampling import sample_clamped_means
from adapted_dbn.serialization.model_file import SavedModel
from adapted_dbn.settings import format_suggestion

# A condition is reported if the others reduce its probability below this fraction of its frequency,
# and below the limit.
_MIN_PROBABILITY_RATIO = 0.1
_MAX_REPORTED_PROBABILITY = 0.03
_RANGE_MARGIN = 0.1  # As a fraction of the training range, whose stored ends are rounded.
_PARAMETER = "conditions"


class Conditions(NamedTuple):
    descriptions: dict[int, str]  # COLUMN=VALUE as requested, by column index.
    cells: Cells  # One row, in which the other columns are missing.
    encoder: Encoder


def parse_conditions(
    model: SavedModel, requested: Mapping[Any, Any], first_position: int = 0
) -> Conditions:
    """Validate `requested`, whose keys are column names or, without names, positions."""
    if not isinstance(requested, Mapping):
        raise InputError(f"must be a dict from columns to values; got {requested!r}", _PARAMETER)
    encoder = load_imputation_encoder(model)
    width = len(encoder.columns)
    valid_keys = model.feature_names or range(first_position, first_position + width)
    keys = {_find_column(key, valid_keys): key for key in requested}
    row = np.full((1, width), None, object)
    for index, key in keys.items():
        if not pd.api.types.is_scalar(requested[key]):
            raise InputError(f"must have one value for {key!r}; got {requested[key]!r}", _PARAMETER)
        row[0, index] = requested[key]
    cells = to_matching_cells(row, width, encoder.categories, model.feature_names)
    for index, key in keys.items():
        if expected := _describe_expected_value(encoder, cells, index):
            raise InputError(f"must set {key!r} to {expected}; got {requested[key]!r}", _PARAMETER)
    descriptions = {index: f"{key}={requested[key]}" for index, key in keys.items()}
    return Conditions(descriptions, cells, encoder)


def _find_column(key: Any, valid_keys: list[str] | range) -> int:
    if key in valid_keys:
        return valid_keys.index(key)
    if isinstance(valid_keys, range):
        expected = f"by position, from {valid_keys[0]} to {valid_keys[-1]}"
    else:
        expected = f"among {format_list(valid_keys)}{format_suggestion(key, valid_keys)}"
    raise InputError(f"must name a column {expected}; got {key!r}", _PARAMETER)


def _describe_expected_value(encoder: Encoder, cells: Cells, index: int) -> str | None:
    """Return what the column `index` accepts, or None if its cell is valid."""
    column = encoder.columns[index]
    number = cells.numbers[0, index]
    if not column.width:
        return "no value, as the model has learned none"
    if column.is_categorical:
        is_known = (
            not np.isnan(number) and find_value_indices(column.values, cells.values[index])[0] >= 0
        )
        return None if is_known else f"one of the common values {format_list(column.values)}"
    if column.kind == "two-valued":
        low, high = encoder.training_range[:, index]
        is_known = min(abs(number - low), abs(number - high)) <= 1e-6 * (high - low)
        return None if is_known else f"{low:g} or {high:g}"
    if encoder.types and encoder.types[index].element == "integer" and number % 1 != 0:
        return "an integer"
    return "a number" if np.isnan(number) else None


def sample_conditionally(
    model: SavedModel,
    conditions: Conditions,
    count: int,
    steps: int,
    seed: int,
    decode: Callable[[np.ndarray], Any],
) -> Any:
    """Sample `count` rows from the first RBM. `decode` maps visible means to input columns."""
    (units,) = encode_cells(conditions.encoder, conditions.cells)
    rows = decode(sample_clamped_means(model, units, count, steps, seed))
    # Decoding draws a number anywhere in its bin.
    for index in conditions.descriptions:
        if conditions.encoder.columns[index].kind != "number":
            continue
        column = np.full(len(rows), conditions.cells.numbers[0, index])
        if isinstance(rows, pd.DataFrame):
            rows.isetitem(index, fill_cells(rows.iloc[:, index], np.arange(len(rows)), column))
        else:
            rows[:, index] = column
    return rows


def describe_improbable_conditions(model: SavedModel, conditions: Conditions) -> str | None:
    """Return a warning that names the conditions which the model finds nearly impossible."""
    encoder = conditions.encoder
    indices = list(conditions.descriptions)
    # Row n has every condition but the n-th.
    others = np.repeat(conditions.cells.numbers, len(indices), 0)
    others[range(len(indices)), indices] = np.nan
    cells = dataclasses.replace(conditions.cells, numbers=others)
    means = compute_conditional_means(model, cells, encoder)
    (encoded_row,) = encode_cells(encoder, conditions.cells)
    improbable = [
        conditions.descriptions[index]
        for index, row_means in zip(indices, means, strict=True)
        if _is_improbable(conditions, index, encoded_row, row_means, get_data_mean(model))
    ]
    if not improbable:
        return None
    context = " beside the other conditions" if len(indices) > 1 else ""
    return (
        f"The model finds {format_list(improbable)} nearly impossible{context}, "
        "so these samples are unlike its training rows."
    )


def _is_improbable(
    conditions: Conditions,
    index: int,
    encoded_row: np.ndarray,
    means: np.ndarray,
    data_mean: np.ndarray,
) -> bool:
    """Compare a cell's probability under the unit `means` with its training frequency."""
    encoder = conditions.encoder
    column = encoder.columns[index]
    if column.kind == "number":
        low, high = encoder.training_range[:, index]
        margin = _RANGE_MARGIN * (high - low)
        if not low - margin <= conditions.cells.numbers[0, index] <= high + margin:
            return True
        if index not in encoder.marginals:  # One scaled unit has no distribution over values.
            return False
    units = encoder.units[index]
    state = encoded_row[units]

    def compute_probability(unit_means: np.ndarray) -> float:
        if column.kind == "category":
            return unit_means @ state
        return -np.diff([1, *unit_means, 0])[round(state.sum())]

    frequency = compute_probability(data_mean[units])
    is_unseen = frequency * encoder.rows < 1e-3
    threshold = min(_MIN_PROBABILITY_RATIO * frequency, _MAX_REPORTED_PROBABILITY)
    return is_unseen or compute_probability(means[units]) < threshold
