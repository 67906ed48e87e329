"""Upgrades of older model formats on read. No other module depends on those formats.

Each function takes a file's JSON header and its arrays, both under their stored keys, and returns
the header and arrays of the next format.
"""

from typing import Any

import numpy as np

from adapted_dbn.data.cells import Arrays

Header = dict[str, Any]


def migrate_model(header: Header, arrays: Arrays, version: int) -> tuple[Header, Arrays]:
    """Upgrade the contents of a file of format `version` to the current format."""
    for migrate in _MIGRATIONS[version - 1 :]:
        header, arrays = migrate(header, arrays)
    return header, arrays


def _migrate_format_1(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Add the list of entries, and the column records: every column of format 1 is numeric."""
    curves = ["reconstruction_curves"]
    extras = {
        "rbm": curves,
        "classifier": [*curves, "train_loss_curve", "valid_error_curve", "class_activations"],
    }[header["kind"]]
    column: Header = {"kind": "number", "values": [], "fill": None, "rare": False, "gaps": False}
    column_count = len(arrays.get("scaler/centre", ()))
    added = {"entries": [f"extras/{name}" for name in extras], "columns": [column] * column_count}
    return header | added, arrays


def _migrate_format_2(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Add the data mean and unit types: format 2 has binary hidden units and no mixed units."""
    settings = {"hidden_units": "binary"} | header["settings"]
    header = header | {"settings": settings, "encoded_rows": 0, "groups": []}
    if header["kind"] != "rbm" or "rbms/0/visible_bias" not in arrays:
        return header, arrays
    # Centring saved the mean as part of the layer's state.
    uninformative_mean = np.full(len(arrays["rbms/0/visible_bias"]), 0.5, np.float32)
    return header, arrays | {"extras/data_mean": arrays.get("extras/mean_0", uninformative_mean)}


def _migrate_format_3(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Add `data_kind` and `raw_samples`. Format 3 identifies an alignment by its column names."""
    names = header["feature_names"] or []
    if names and names == [f"site {index + 1}" for index in range(len(names))]:
        data_kind = "sequences"
    else:
        data_kind = "images" if header["image_shape"] else "table"
    # The earliest RBMs name the method dbn1, which is a classifier.
    method = "rbm" if header["kind"] == "rbm" else header["method"]
    return header | {"data_kind": data_kind, "raw_samples": True, "method": method}, arrays


_MIGRATIONS = (_migrate_format_1, _migrate_format_2, _migrate_format_3)
