"""The saved model's format: an `.npz` of plain arrays, one of which is a JSON header."""

import dataclasses
import json
import os
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from adapted_dbn.data.cells import Arrays
from adapted_dbn.data.kinds import DATA_KINDS, DataKind
from adapted_dbn.errors import InputError
from adapted_dbn.models.hidden_units import HiddenUnits
from adapted_dbn.platform.atomic import open_atomic_writer
from adapted_dbn.platform.memory import require_memory
from adapted_dbn.serialization.keys import (
    ARRAY_GROUP_KEYS,
    HEADER_KEYS,
    SCALER_KEYS,
    STACK_KEYS,
    to_fields,
    to_stored_dict,
)
from adapted_dbn.serialization.migrations import migrate_model

FORMAT = 4
_HEADER_ENTRY = "adapted_dbn"

Layers = tuple[Arrays, ...]
"""Each `Dense` of a network under its stored keys, bottom first, the head last."""


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SavedModel:
    """A whole model. Its dictionaries use the stored keys of `serialization.keys`."""

    kind: str  # "classifier" or "rbm"
    method: str
    settings: dict[str, Any]  # The hyperparameters that apply to the method.
    data_kind: DataKind = "table"
    classes: list[Any] = dataclasses.field(default_factory=list)
    feature_names: list[str] | None = None
    # The encoder's `Column` records. Empty without an encoder.
    columns: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    encoded_rows: int = 0  # `Encoder.rows`.
    groups: list[tuple[str, int]] = dataclasses.field(default_factory=list)  # For mixed units.
    label_column: str | None = None
    image_shape: list[int] | None = None
    row_shape: list[int] | None = None  # See `Dataset.row_shape`.
    joint: bool = False  # See `Network.joint`.
    member_count: int = 1  # See `Network.member_count`.
    has_raw_samples: bool = False  # Samples keep rare units and extremes, as up to format 3.
    details: dict[str, Any] = dataclasses.field(default_factory=dict)  # Any other JSON.
    custom_units: HiddenUnits | None = None  # Code, which the file does not hold.

    rbms: tuple[Arrays, ...] = ()  # `RBMParams` after pretraining, bottom first.
    layers: Layers = ()  # After fine-tuning.
    scaler: Arrays = dataclasses.field(default_factory=dict)  # Empty for inputs in [0, 1].
    bins: Arrays = dataclasses.field(default_factory=dict)  # `Bins`, applied after the encoder.
    extras: Arrays = dataclasses.field(default_factory=dict)  # Curves and summaries, by name.

    @property
    def encoded_width(self) -> int:
        """The number of encoded features, before `bins` is applied."""
        return int(self.bins["column"][-1]) + 1 if self.bins else self.rbms[0]["weights"].shape[1]


# What zipfile, NumPy and json raise for bytes that they cannot read.
_READ_ERRORS = (zipfile.BadZipFile, zlib.error, tokenize.TokenError, EOFError, OSError, SyntaxError)
_CONTENT_ERRORS = (
    AttributeError,
    LookupError,
    MemoryError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
)


def write_model(path: str | os.PathLike[str], model: SavedModel) -> None:
    """Write `model` to `path` atomically, in the current format."""
    header = to_stored_dict(model, HEADER_KEYS) | {"format": FORMAT}
    groups = to_stored_dict(model, ARRAY_GROUP_KEYS)
    for key, stack in to_stored_dict(model, STACK_KEYS).items():
        groups |= {f"{key}/{depth}": group for depth, group in enumerate(stack)}
        header[key] = len(stack)
    arrays = {
        f"{prefix}/{name}": array
        for prefix, group in groups.items()
        for name, array in group.items()
    }
    header["entries"] = sorted(arrays)
    with open_atomic_writer(Path(path)) as file:
        np.savez(file, **{_HEADER_ENTRY: np.array(json.dumps(header)), **arrays})  # type: ignore[arg-type]


def read_model(path: str | os.PathLike[str]) -> SavedModel:
    """Read, migrate and validate the model at `path`. An invalid file raises `InputError`."""
    if not Path(path).is_file():
        raise InputError(f"there is no model file at {path}")
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as zip_file:
                unpacked_bytes = sum(member.file_size for member in zip_file.infolist())
                require_memory("unpacking the model", unpacked_bytes)
            with np.lib.npyio.NpzFile(file) as archive:
                return _validate_model(_unpack_model(dict(archive)))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        except (*_READ_ERRORS, *_CONTENT_ERRORS) as error:
            raise InputError(f"{path} is truncated, or is not an adapted_dbn model") from error


def _unpack_model(arrays: Arrays) -> SavedModel:
    header = json.loads(arrays[_HEADER_ENTRY].item())
    version = header.pop("format")
    if version > FORMAT:
        raise InputError(
            f"it has model format {version}, and this version reads up to {FORMAT}: "
            "upgrade adapted_dbn"
        )
    header, arrays = migrate_model(header, arrays, version)
    for entry in header.pop("entries"):
        _require_condition(
            isinstance(arrays.get(entry), np.ndarray), f"the entry {entry} is missing"
        )
    groups: dict[str, Arrays] = {}
    for entry, array in arrays.items():
        group, _, name = entry.rpartition("/")
        groups.setdefault(group, {})[name] = array
    fields: dict[str, Any] = {field: groups.get(key, {}) for key, field in ARRAY_GROUP_KEYS.items()}
    for key, field in STACK_KEYS.items():
        declared_count = header.pop(key)
        count = sum(group.startswith(f"{key}/") for group in groups)
        _require_condition(
            declared_count == count, f"it declares {declared_count} {key} and holds {count}"
        )
        fields[field] = tuple(groups[f"{key}/{depth}"] for depth in range(count))
    return SavedModel(**fields, **to_fields(header, HEADER_KEYS))


def _require_condition(condition: object, reason: str) -> None:
    if not condition:
        raise InputError(f"the model is damaged: {reason}")


def _validate_model(model: SavedModel) -> SavedModel:
    """Return `model` if its fields are consistent, so that no prediction fails or is wrong."""
    _require_condition(
        model.kind in ("classifier", "rbm") and model.rbms,
        "expected kind 'classifier' or 'rbm' and at least 1 RBM, "
        f"got {model.kind!r:.40} and {len(model.rbms)}",
    )
    seed = model.settings.get("seed")
    _require_condition(
        isinstance(seed, int), f"settings['seed'] must be an integer, not {seed!r:.40}"
    )
    _require_condition(
        model.data_kind in DATA_KINDS,
        f"data_kind must be one of {', '.join(DATA_KINDS)}, not {model.data_kind!r:.40}",
    )
    _require_condition(
        isinstance(model.details, dict), f"details must be a dict, not {model.details!r:.40}"
    )
    _require_condition(
        model.row_shape is None or isinstance(model.row_shape, list),
        f"row_shape must be a list, not {model.row_shape!r:.40}",
    )
    for depth, rbm in enumerate(model.rbms):
        _require_condition("weights" in rbm, f"the entry rbms/{depth}/weights is missing")
    unit_count = input_width = model.rbms[0]["weights"].shape[1]
    for depth, rbm in enumerate(model.rbms):
        output_width = len(rbm["weights"])
        shapes = {
            "weights": (output_width, input_width),
            "visible_bias": (input_width,),
            "hidden_bias": (output_width,),
        }
        is_gaussian = "variance" in rbm or (
            depth == 0 and model.settings.get("visible") == "gaussian"
        )
        if is_gaussian:
            shapes["variance"] = (input_width,)
        _require_shapes(f"rbms/{depth}", rbm, shapes)
        input_width = output_width
    if model.kind == "classifier":
        _require_layers(model)
    if model.bins:
        edges = dict(model.bins)
        column = edges.pop("column")
        _require_shapes("bins", edges, dict.fromkeys(("low", "width"), (unit_count,)))
        has_valid_shape = column.shape == (unit_count,)
        is_consecutive = has_valid_shape and set(np.diff(column, prepend=-1).tolist()) <= {0, 1}
        _require_condition(
            is_consecutive and column.dtype.kind == "i",
            f"bins/column must be {unit_count} sorted integer indices with no column skipped",
        )
    if model.groups:
        kinds, sizes = zip(*model.groups, strict=True)
        has_valid_types = set(kinds) <= {"categorical", "ordinal"} and {*map(type, sizes)} == {int}
        _require_condition(
            has_valid_types and min(sizes) > 0 and sum(sizes) == unit_count,
            "groups must be 'categorical' or 'ordinal', "
            f"with positive sizes that sum to {unit_count}",
        )
    if "data_mean" in model.extras:
        _require_shapes(
            "extras", {"data_mean": model.extras["data_mean"]}, {"data_mean": (unit_count,)}
        )
    _require_columns(model, model.encoded_width)
    return model


def _require_layers(model: SavedModel) -> None:
    """Check that each member of the network has the shapes of the RBMs."""
    member_count = model.member_count
    _require_condition(
        type(member_count) is int and member_count > 0,
        f"members must be a positive integer, not {member_count!r:.40}",
    )
    rbm_shapes = (rbm["weights"].shape for rbm in model.rbms)
    shapes = [(member_count * outputs, inputs) for outputs, inputs in rbm_shapes]
    top_width = shapes[-1][0]
    shapes.append((len(model.classes), top_width))
    _require_condition(
        len(model.layers) == len(shapes), f"expected {len(shapes)} layers, got {len(model.layers)}"
    )
    for depth, (layer, shape) in enumerate(zip(model.layers, shapes, strict=True)):
        _require_shapes(f"layers/{depth}", layer, {"weights": shape, "bias": shape[:1]})
    if model.joint and member_count > 1:
        sharpness = {name: model.extras[name] for name in model.extras.keys() & {"sharpness"}}
        _require_shapes("extras", sharpness, {"sharpness": (top_width,)})


def _require_columns(model: SavedModel, unit_count: int) -> None:
    column_count = len(model.columns) or unit_count
    if model.scaler or model.columns:
        _require_shapes("scaler", model.scaler, dict.fromkeys(SCALER_KEYS, (column_count,)))
    names = model.feature_names
    has_valid_names = names is None or [type(name) for name in names] == [str] * column_count
    _require_condition(
        has_valid_names,
        f"its feature names must be {column_count} strings, one for each input column",
    )


def _require_shapes(group: str, arrays: Arrays, shapes: dict[str, tuple[int, ...]]) -> None:
    for name in sorted(shapes.keys() | arrays.keys()):
        _require_condition(name in arrays, f"the entry {group}/{name} is missing")
        array = arrays[name]
        _require_condition(
            array.shape == shapes.get(name) and array.dtype.kind == "f",
            f"the entry {group}/{name} has the wrong shape or dtype: expected floats of shape "
            f"{shapes.get(name)}, got {array.dtype} of shape {array.shape}",
        )
        _require_condition(np.isfinite(array).all(), f"the entry {group}/{name} is not finite")
