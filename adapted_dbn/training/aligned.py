"""The padded weight layout of an epoch on an accelerator. It affects only rounding.

An accelerator's fastest products need bfloat16 operands with aligned dimensions, so each weight
matrix is converted to `AlignedWeights` for the epoch. Only products and updates see the padding:
activations, codes and random samples keep their shapes. `pad_like_parameters`, `unpack_parameters`
and `repack_parameters` are identities in the plain layout, so one training step serves both.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from adapted_dbn.models.matmul import (
    ALIGNED,
    AlignedWeights,
    align_weights,
    crop_to_shape,
    pad_axes,
)
from adapted_dbn.settings import Settings
from adapted_dbn.training.batches import Rows
from adapted_dbn.training.sparse import SparseRows


def is_on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def is_applicable(settings: Settings) -> bool:
    return settings.precision == "bfloat16" and is_on_accelerator()


def convert_inputs(rows: Rows, settings: Settings) -> tuple[Rows, Settings]:
    """Convert dense `rows` to bfloat16, and set `settings.precision` to `ALIGNED`."""
    x = rows.x if isinstance(rows.x, SparseRows) else jnp.asarray(rows.x, jnp.bfloat16)
    return dataclasses.replace(rows, x=x), dataclasses.replace(settings, precision=ALIGNED)


def run_epoch[State](
    scan: Callable[[State], tuple[State, Array]],
    state: Any,
    parameters_field: str,
    optimizer_fields: Sequence[str],
) -> tuple[State, Array]:
    """Run `scan(state)` with aligned parameters and equally padded `optimizer_fields`."""
    plain = {name: getattr(state, name) for name in (parameters_field, *optimizer_fields)}
    fields = jax.tree.map(pad_axes, plain)
    fields[parameters_field] = _pack_parameters(fields[parameters_field], plain[parameters_field])
    state, loss = scan(dataclasses.replace(state, **fields))
    fields = {name: unpack_parameters(getattr(state, name)) for name in plain}
    fields = jax.tree.map(
        lambda array, original: crop_to_shape(array, original.shape), fields, plain
    )
    return dataclasses.replace(state, **fields), loss


def pad_like_parameters[Tree](values: Tree, parameters: object) -> Tree:
    """Pad `values`, such as a gradient, to the shapes of `unpack_parameters(parameters)`."""
    return jax.tree.map(pad_axes, values) if _is_packed(parameters) else values


def unpack_parameters[Tree](parameters: Tree) -> Tree:
    """Return the padded float32 arrays that the optimiser updates."""
    return _map_packed_weights(AlignedWeights.to_float32, parameters)


def unpack_gradient[Tree](gradient: Tree) -> Tree:
    """Unpack a gradient of packed parameters, in which only the bfloat16 copies are nonzero."""
    return _map_packed_weights(lambda weights: weights.rounded.astype(jnp.float32), gradient)


def repack_parameters[Tree](updated: Tree, parameters: Tree) -> Tree:
    """Convert `updated` back to the layout of `parameters`."""
    return _pack_parameters(updated, parameters) if _is_packed(parameters) else updated


def _pack_parameters[Tree](padded: Tree, template: Tree) -> Tree:
    def pack_leaf(original: Array | AlignedWeights, array: Array) -> Array | AlignedWeights:
        convert = align_weights if array.ndim == 2 else crop_to_shape
        return convert(array, original.shape)

    return jax.tree.map(pack_leaf, template, padded, is_leaf=_is_aligned)


def _map_packed_weights[Tree](convert: Callable[[AlignedWeights], Array], parameters: Tree) -> Tree:
    def convert_leaf(leaf: Array | AlignedWeights) -> Array:
        return convert(leaf) if isinstance(leaf, AlignedWeights) else pad_axes(leaf)

    if not _is_packed(parameters):
        return parameters
    return jax.tree.map(convert_leaf, parameters, is_leaf=_is_aligned)


def _is_packed(parameters: object) -> bool:
    return any(map(_is_aligned, jax.tree.leaves(parameters, is_leaf=_is_aligned)))


def _is_aligned(leaf: object) -> bool:
    return isinstance(leaf, AlignedWeights)
