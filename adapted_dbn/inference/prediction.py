"""Inference with a saved model on any number of rows, in float32 and bounded memory."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import joblib
import numpy as np
from jax import Array

from adapted_dbn.data import Encoder, Scaler, scale
from adapted_dbn.data.bins import Bins, binned
from adapted_dbn.data.cells import Cells
from adapted_dbn.data.encoding.encoder import encode_cells, make_block_encoder
from adapted_dbn.errors import InputError
from adapted_dbn.models import prng
from adapted_dbn.models.codes import assign_class_blocks
from adapted_dbn.models.groups import Group
from adapted_dbn.models.hidden_units import (
    HIDDEN_UNITS,
    HiddenUnits,
    bind_hidden_units,
    get_hidden_units,
)
from adapted_dbn.models.network import Dense, Network, compute_top_activations, logits
from adapted_dbn.models.rbm import RBMParams, stack_features
from adapted_dbn.platform.jit_cache import run_compiled_function
from adapted_dbn.serialization.keys import BINS_KEYS, DENSE_KEYS, RBM_KEYS, to_fields
from adapted_dbn.serialization.model_file import SavedModel
from adapted_dbn.training.methods import AUTO

# Blocks are padded to one of these sizes, so that a new row count needs no compilation.
_BLOCK_SIZES = (1, 16, 1024)
_MAX_BLOCK_CELLS = 2**21  # Exceeded only to reach `_MIN_BLOCK_ROWS`.
_MIN_BLOCK_ROWS = 64
_MAX_HOST_ROWS = 16
_PROBE_ROWS = 16


def load_hidden_kind(model: SavedModel) -> str | HiddenUnits:
    """Return the top layer's unit type. A custom one gets the model's hyperparameter values."""
    label = model.settings["hidden_units"]
    if label in HIDDEN_UNITS:
        return label
    if model.custom_units is None:
        raise InputError(
            f"is required: the model has the custom hidden units {label}, whose code is not "
            "saved. Pass their HiddenUnits to load_model, or their MODULE:NAME to a command",
            parameter="hidden_units",
        )
    return bind_hidden_units(model.custom_units, model.settings.get("code_settings", {}))[0]


def attach_hidden_units(model: SavedModel, units: HiddenUnits | None) -> SavedModel:
    """Return `model` with its custom `units`, or raise unless they are the trained ones."""
    label = model.settings["hidden_units"]
    if label in HIDDEN_UNITS:
        return model
    if units is not None and not isinstance(units, HiddenUnits):
        raise InputError(f"must be a HiddenUnits, not {units!r}", "hidden_units")
    attached = dataclasses.replace(model, custom_units=units)
    actual = probe_hidden_units(load_hidden_kind(attached), len(model.rbms[-1]["hidden_bias"]))
    if not np.allclose(actual, model.extras["activation_probe"], 1e-3, 1e-4, equal_nan=True):
        raise InputError(
            f"computes other activations than {label}, with which the model was trained",
            parameter="hidden_units",
        )
    return attached


def probe_hidden_units(kind: str | HiddenUnits, width: int) -> np.ndarray:
    """Return the activations for fixed inputs. Unlike a hash, they survive an upgrade of JAX."""
    preactivation = np.linspace(-8, 8, _PROBE_ROWS * width, dtype=np.float32).reshape(-1, width)
    units = get_hidden_units(kind)
    return np.asarray(units.apply_function("activation", None, jax.device_put(preactivation)))


def load_network(model: SavedModel) -> Network:
    *layers, head = (Dense(**to_fields(arrays, DENSE_KEYS)) for arrays in model.layers)
    inverse_temperature: Any = model.extras.get("sharpness") if model.joint else None
    return Network(
        layers=tuple(layers),
        head=head,
        joint=model.joint,
        sharpness=inverse_temperature,
        top_kind=load_hidden_kind(model),
        member_count=model.member_count,
    )


def load_bins(model: SavedModel) -> Bins | None:
    return Bins(**to_fields(model.bins, BINS_KEYS)) if model.bins else None


def load_rbms(model: SavedModel) -> tuple[RBMParams, ...]:
    rbms = [RBMParams(**to_fields(arrays, RBM_KEYS)) for arrays in model.rbms]
    # A mixed layer without groups has only binary units.
    visible = model.settings.get("visible", "binary").replace("mixed", "binary")
    groups = tuple(Group(*group) for group in model.groups)
    rbms[0] = dataclasses.replace(rbms[0], kind=groups or visible)
    return *rbms[:-1], dataclasses.replace(rbms[-1], hidden_kind=load_hidden_kind(model))


def get_data_mean(model: SavedModel) -> np.ndarray:
    """Return the training mean of the first RBM's visible units, for an unlabelled model."""
    return model.extras["data_mean"]


def get_class_codes(model: SavedModel) -> np.ndarray | None:
    """Return the class codes, of shape (classes, units), or None if there are no fixed codes."""
    if "class_codes" in model.extras or model.method not in ("prop1", AUTO.name):
        return model.extras.get("class_codes")
    classes = len(model.classes)
    units = len(model.rbms[-1]["hidden_bias"])
    return np.equal.outer(range(classes), assign_class_blocks(units, classes)).astype(np.float32)


def _compute_block_probabilities(network: Network, x: Array) -> Array:
    return jax.nn.softmax(logits(network, x))


def _scale_and_apply(
    function: Callable[..., Array],
    model: Any,
    scaler: Any,
    bins: Any,
    x: Array,
    *key_and_index: Any,
) -> Array:
    """Scale and bin `x`, then apply `function`.

    `key_and_index` is a PRNG key and the block index if `function` takes a key, and else empty.
    """
    x = x if scaler is None else scale(scaler, x)
    block_keys = [prng.fold_in(*key_and_index)] if key_and_index else []
    return function(model, x if bins is None else binned(bins, x), *block_keys)


def map_rows(
    function: Callable[..., Array],
    model: Any,
    x: Any,
    encoder: Encoder | None = None,
    bins: Bins | None = None,
    key: Array | None = None,
    is_encoded: bool = False,
    sizes: tuple[int, ...] = _BLOCK_SIZES,
) -> np.ndarray:
    """Apply `function(model, encoded_rows)` to `x` in blocks, and concatenate the results.

    `x` is `Cells`, an array or a CSR matrix. With a `key`, `function` also receives a key for its
    block. With `is_encoded`, `x` is neither encoded nor scaled.
    """
    cells = x if isinstance(x, Cells) else Cells(x)
    encode_block, scaler = (
        (cells.get_dense_rows, None) if is_encoded else _split_encoding(encoder, cells)
    )
    rows, width = cells.numbers.shape
    size = next((size for size in sizes if rows <= size), sizes[-1])
    size = min(size, max(_MAX_BLOCK_CELLS // width, _MIN_BLOCK_ROWS))
    # For a single block, the call's implicit transfer is faster than `device_put`.
    params = (model, scaler, bins) if rows <= size else jax.device_put((model, scaler, bins))

    def process_block(start: int) -> np.ndarray:
        block = np.ascontiguousarray(encode_block(slice(start, start + size)), np.float32)
        padded = block if len(block) == size else np.pad(block, ((0, size - len(block)), (0, 0)))
        key_and_index = () if key is None else (key, np.int32(start // size))
        result = run_compiled_function(
            _scale_and_apply, *params, padded, *key_and_index, static=(function,)
        )
        return np.asarray(result)[: len(block)]

    if rows <= size:
        return process_block(0).copy()
    return np.concatenate(map_in_threads(process_block, range(0, rows, size)))


def map_in_threads(function: Callable[[int], np.ndarray], offsets: range) -> list[np.ndarray]:
    """Run one block on each core, as XLA splits only the largest operations between cores."""
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        return list(pool.map(function, offsets))


def _split_encoding(
    encoder: Encoder | None, cells: Cells
) -> tuple[Callable[[slice], np.ndarray], Scaler | None]:
    """Return the host function that encodes a block, and the scaler to apply on the device."""
    if encoder and not encoder.can_scale(cells):
        return make_block_encoder(encoder, cells), None
    dense = cells.get_dense_rows
    if encoder is None:
        return lambda rows: _require_unit_range(dense(rows)), None
    # Scaling is faster on the device, but wider dtypes must be standardised before rounding.
    scaler = encoder.scaler
    if np.can_cast(cells.numbers.dtype, np.float32):
        return dense, scaler
    device_scaler = scaler._replace(centre=0 * scaler.gain, spread=np.ones_like(scaler.gain))
    return lambda rows: _standardise_rows(scaler, dense(rows)), device_scaler


def _standardise_rows(scaler: Scaler, x: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # `scale` clips what overflows.
        return np.divide(x - scaler.centre, scaler.spread, out=np.empty(x.shape, np.float32))


def _require_unit_range(block: np.ndarray) -> np.ndarray:
    if ((block < 0) | (block > 1)).any():
        raise InputError(
            "features must be in [0, 1], as the model was trained without a scaler; "
            f"the values run from {np.nanmin(block):g} to {np.nanmax(block):g}, so rescale them"
        )
    return block


def predict_class_probabilities(
    network: Network,
    x: Any,
    encoder: Encoder | None = None,
    bins: Bins | None = None,
    sizes: tuple[int, ...] = _BLOCK_SIZES,
) -> np.ndarray:
    is_one_relu_layer = len(network.layers) == 1 and network.top_kind == "binary_relu"
    if is_one_relu_layer and encoder and isinstance(x, Cells) and x.count <= _MAX_HOST_ROWS:
        return _predict_on_host(network, x, encoder, bins)
    return map_rows(_compute_block_probabilities, network, x, encoder, bins, sizes=sizes)


def _predict_on_host(
    network: Network, cells: Cells, encoder: Encoder, bins: Bins | None
) -> np.ndarray:
    """Apply one layer of ReLUs in NumPy, whose product with one row is ten times XLA's speed."""
    (layer,) = network.layers
    x = encode_cells(encoder, Cells(cells.get_dense_rows(slice(None)), cells.values))
    inputs = x if bins is None else binned(bins, x)
    hidden = np.maximum(inputs @ layer.weights.T + layer.bias, 0)
    scores = hidden @ network.head.weights.T + network.head.bias
    odds = np.exp(scores - scores.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def encode_rows(x: Any, encoder: Encoder | None, bins: Bins | None) -> np.ndarray:
    return map_rows(_get_block, None, x, encoder, bins)


def _get_block(_: None, block: Array) -> Array:
    return block


def compute_features(
    rbms: tuple[RBMParams, ...], x: Any, encoder: Encoder | None = None, bins: Bins | None = None
) -> np.ndarray:
    """Compute the top RBM's hidden probabilities."""
    return map_rows(stack_features, rbms, x, encoder, bins)


def predict_top_activations(
    network: Network, x: Any, encoder: Encoder | None = None, bins: Bins | None = None
) -> np.ndarray:
    return map_rows(compute_top_activations, network, x, encoder, bins)
