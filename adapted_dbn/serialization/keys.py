"""Maps from stored keys to the fields of records.

The keys are a released interface and never change. A renamed field changes a value here.
"""

from collections.abc import Mapping
from typing import Any

KeyMap = Mapping[str, str]

HEADER_KEYS: KeyMap = {
    "kind": "kind",
    "method": "method",
    "settings": "settings",
    "data_kind": "data_kind",
    "classes": "classes",
    "feature_names": "feature_names",
    "columns": "columns",
    "encoded_rows": "encoded_rows",
    "groups": "groups",
    "label_column": "label_column",
    "image_shape": "image_shape",
    "row_shape": "row_shape",
    "joint": "joint",
    "members": "member_count",
    "raw_samples": "has_raw_samples",
    "details": "details",
}
# Directories of arrays in the file. Those of a stack have a numbered subdirectory for each layer.
STACK_KEYS: KeyMap = {"rbms": "rbms", "layers": "layers"}
ARRAY_GROUP_KEYS: KeyMap = {"scaler": "scaler", "bins": "bins", "extras": "extras"}

RBM_KEYS: KeyMap = {
    "weights": "weights",
    "visible_bias": "visible_bias",
    "hidden_bias": "hidden_bias",
    "variance": "variance",
}
DENSE_KEYS: KeyMap = {"weights": "weights", "bias": "bias"}
LAYER_STATE_KEYS: KeyMap = {"mean": "mean", "chains": "chains"}
BINS_KEYS: KeyMap = {"column": "column", "low": "low", "width": "width"}
SCALER_KEYS: KeyMap = {
    "centre": "centre",
    "spread": "spread",
    "bend": "bend",
    "floor": "floor",
    "gain": "gain",
}
COLUMN_KEYS: KeyMap = {
    "kind": "kind",
    "values": "values",
    "fill": "fill",
    "rare": "rare",
    "gaps": "gaps",
    "rare_count": "rare_count",
}
COLUMN_TYPE_KEYS: KeyMap = {
    "dtype": "dtype",
    "element": "element",
    "arrow": "arrow",
    "ordered": "ordered",
    "categories": "categories",
}
MARGINAL_KEYS: KeyMap = {
    "edges": "edges",
    "shares": "probabilities",
    "cuts": "cuts",
    "step": "step",
    "is_rounded": "is_rounded",
    "rows": "rows",
    "common_values": "common_values",
}
# For a model's `log_z`, and as suffixes of the store's `valid_nll_` and `test_nll_` columns.
ESTIMATE_KEYS: KeyMap = {
    "forward": "forward",
    "reverse": "reverse",
    "forward_error": "forward_error",
    "reverse_error": "reverse_error",
    "steps": "steps",
}


def to_stored_dict(record: object, keys: KeyMap) -> dict[str, Any]:
    """Return the fields of `record` under their stored keys."""
    return {key: getattr(record, field) for key, field in keys.items()}


def to_fields(stored: Mapping[str, Any], keys: KeyMap) -> dict[str, Any]:
    """Return stored values under their field names. An unknown key raises `KeyError`."""
    return {keys[key]: value for key, value in stored.items()}
