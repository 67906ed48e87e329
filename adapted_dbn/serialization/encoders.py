"""Conversion between an `Encoder` and the fields of a `SavedModel`."""

import math
from typing import Any

import numpy as np

from adapted_dbn.data.cells import ColumnType
from adapted_dbn.data.encoding.encoder import Column, Encoder
from adapted_dbn.data.encoding.marginals import Marginal
from adapted_dbn.data.encoding.scaler import Scaler
from adapted_dbn.errors import InputError
from adapted_dbn.serialization.keys import (
    COLUMN_KEYS,
    COLUMN_TYPE_KEYS,
    MARGINAL_KEYS,
    SCALER_KEYS,
    to_fields,
    to_stored_dict,
)
from adapted_dbn.serialization.model_file import SavedModel


def serialize_encoder(encoder: Encoder | None) -> dict[str, Any]:
    """Return the keyword arguments of `SavedModel` that hold `encoder`."""
    if encoder is None:
        return {}
    columns = [to_stored_dict(column, COLUMN_KEYS) for column in encoder.columns]
    for index, marginal in encoder.marginals.items():
        stored = to_stored_dict(marginal, MARGINAL_KEYS)
        columns[index]["marginal"] = {key: np.asarray(stored[key]).tolist() for key in stored}
    for index, column_type in enumerate(encoder.types):
        columns[index]["type"] = to_stored_dict(column_type, COLUMN_TYPE_KEYS)
    scaler = to_stored_dict(encoder.scaler, SCALER_KEYS)
    return {"scaler": scaler, "columns": columns, "encoded_rows": encoder.rows}


def load_encoder(model: SavedModel) -> Encoder | None:
    """Return the model's encoder, or None if it reads rows in [0, 1] unchanged."""
    if not model.scaler:
        return None
    try:
        encoder = _parse_encoder(model)
        needs_fill = encoder.allows_missing and not encoder.keeps_missing_values
        are_valid = all(_is_valid_column(column, needs_fill) for column in encoder.columns)
        has_valid_types = len(encoder.types) in (0, len(encoder.columns))
        if are_valid and has_valid_types and encoder.width == model.encoded_width:
            return encoder
    except (KeyError, TypeError, ValueError):
        pass
    raise InputError(
        "the model is damaged: its columns are invalid, or do not encode to the "
        f"{model.encoded_width} features that its weights expect"
    )


def _parse_encoder(model: SavedModel) -> Encoder:
    columns = []
    marginals = {}
    types = []
    for index, stored in enumerate(model.columns):
        stored = stored | {"values": tuple(stored["values"])}
        if "marginal" in stored:
            marginals[index] = _parse_marginal(stored.pop("marginal"))
        if "type" in stored:
            column_type = ColumnType(**to_fields(stored.pop("type"), COLUMN_TYPE_KEYS))
            types.append(column_type._replace(categories=tuple(column_type.categories)))
        columns.append(Column(**to_fields(stored, COLUMN_KEYS)))
    scaler = Scaler(**to_fields(model.scaler, SCALER_KEYS))
    return Encoder(tuple(columns), scaler, marginals, model.encoded_rows, tuple(types))


def _parse_marginal(stored: dict[str, Any]) -> Marginal:
    edges, fractions, cuts = (np.array(stored[key], float) for key in ("edges", "shares", "cuts"))
    if not (np.diff(edges) * fractions > 0).all() or not np.isin(cuts, edges[1:-1]).all():
        raise ValueError("the histogram's 'edges', 'shares' and 'cuts' are inconsistent")
    step = float(stored["step"])
    is_rounded = bool(stored["is_rounded"])
    common_values = np.sort(np.array(stored.get("common_values", ()), float))  # Format 3 has none.
    return Marginal(edges, fractions, cuts, step, is_rounded, int(stored["rows"]), common_values)


def _is_valid_column(column: Column, needs_fill: bool) -> bool:
    if column.is_categorical:
        value_count = len(set(column.values))
        return column.kind == "category" or (column.kind, value_count) == ("two-valued", 2)
    return not needs_fill or (column.fill is not None and math.isfinite(column.fill))
