"""The three matrix products of training, in the forms that XLA runs fastest.

Weights have shape (n_outputs, n_inputs). `precision="bfloat16"` rounds only the operands: sums,
results and weights stay float32. `ALIGNED` also pads the operands and rounds the results; see
`training.aligned`. Any other value selects full float32, on GPUs and TPUs too.
"""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax
from jax.typing import ArrayLike

ALIGNED = "aligned bfloat16"
_UNIT_ALIGNMENT = 16
_ROW_ALIGNMENT = 8


@struct.dataclass
class AlignedWeights:
    """Padded float32 weights, with the bfloat16 copy that `ALIGNED` products read."""

    rounded: Array
    exact: Array
    shape: tuple[int, ...] = struct.field(pytree_node=False)  # Without the padding.

    def to_float32(self) -> Array:
        return self.exact


def align_weights(weights: Array, shape: tuple[int, ...]) -> AlignedWeights:
    """Pad and round `weights`, which may be padded already. `shape` is the unpadded shape."""
    exact = pad_axes(weights)
    return AlignedWeights(exact.astype(jnp.bfloat16), exact, shape)


def pad_axes(x: Array, multiples: Sequence[int] = (_UNIT_ALIGNMENT, _UNIT_ALIGNMENT)) -> Array:
    """Append zeros to each axis, up to a multiple of its entry in `multiples`."""
    widths = [(0, -size % multiple) for size, multiple in zip(x.shape, multiples, strict=False)]
    return jnp.pad(x, widths) if widths else x


def crop_to_shape(x: Array, shape: tuple[int, ...]) -> Array:
    return x[tuple(map(slice, shape))]


def broadcast_to_rows(values: ArrayLike, rows: Array) -> Array:
    """Broadcast per-unit `values`, such as a bias, to the shape of `rows`."""
    return jnp.broadcast_to(jnp.asarray(values, jnp.float32), rows.shape)


def _round_to_bfloat16(x: Array) -> Array:
    # Integer rounding is five times faster on a CPU than `astype`, which rounds ties to even. The
    # two clamps stop the carry from turning a NaN into zero. `jnp.where` would not vectorise.
    signed = jnp.minimum(lax.bitcast_convert_type(x, jnp.int32), 0x7FFF0000)
    bits = jnp.minimum(lax.bitcast_convert_type(signed, jnp.uint32), jnp.uint32(0xFFFF0000))
    upper_half = (bits + 0x8000) >> 16
    return lax.bitcast_convert_type(upper_half.astype(jnp.uint16), jnp.bfloat16)


def _compute_dot(right_axis: int, left: Array, right: Array) -> Array:
    axes = (((left.ndim - 1,), (right_axis,)), ((), ()))
    precision = lax.Precision.HIGHEST if left.dtype == jnp.float32 else None
    return lax.dot_general(left, right, axes, precision, preferred_element_type=jnp.float32)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _compute_rounded_dot(right_axis: int, left: Array, right: Array) -> Array:
    return _compute_dot(right_axis, _round_to_bfloat16(left), _round_to_bfloat16(right))


@_compute_rounded_dot.defjvp
def _compute_rounded_dot_jvp(
    right_axis: int, operands: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Use the tangent of the exact product, because bit operations are not differentiable."""
    _, tangent = jax.jvp(partial(_compute_dot, right_axis), operands, tangents)
    return _compute_rounded_dot(right_axis, *operands), tangent


def _compute_aligned_dot(right_axis: int, left: Array, right: Array | AlignedWeights) -> Array:
    if not isinstance(right, AlignedWeights):
        right = align_weights(right, right.shape)
    multiples = (*[1] * left.ndim, _ROW_ALIGNMENT, _UNIT_ALIGNMENT)[-left.ndim :]
    rows = pad_axes(left, multiples).astype(jnp.bfloat16)
    result = lax.dot_general(rows, right.rounded, (((left.ndim - 1,), (right_axis,)), ((), ())))
    shape = (*left.shape[:-1], right.shape[1 - right_axis])
    return crop_to_shape(result, shape).astype(jnp.float32)


def _multiply_matrices(
    left: Array, right: Array | AlignedWeights, right_axis: int, precision: str
) -> Array:
    if precision == ALIGNED:
        return _compute_aligned_dot(right_axis, left, right)
    if isinstance(right, AlignedWeights):
        right = crop_to_shape(right.to_float32(), right.shape)
    dot = _compute_rounded_dot if precision == "bfloat16" else _compute_dot
    return dot(right_axis, jnp.asarray(left, jnp.float32), jnp.asarray(right, jnp.float32))


def apply_weights(x: Array, weights: Array, precision: str = "float32") -> Array:
    """Compute `x @ weights.T`."""
    return _multiply_matrices(x, weights, 1, precision)


def apply_transposed_weights(y: Array, weights: Array, precision: str = "float32") -> Array:
    """Compute `y @ weights`."""
    return _multiply_matrices(y, weights, 0, precision)


def sum_outer_products(
    ys: Sequence[Array], xs: Sequence[Array], precision: str = "float32"
) -> Array:
    """Compute the sum of `y.T @ x` over the pairs in `ys` and `xs`, as one product."""
    # XLA folds a single transpose into the product, which then cannot use the fast CPU kernels. It
    # does not fold concatenated transposes.
    left = jnp.concatenate([y.T for y in ys], axis=1)
    return _multiply_matrices(left, jnp.concatenate(xs), 0, precision)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def apply_linear(x: Array, weights: Array, precision: str) -> Array:
    """Compute `x @ weights.T` with a VJP that uses the fast products. It has no forward mode."""
    return apply_weights(x, weights, precision)


def _run_linear_forward(
    x: Array, weights: Array, precision: str
) -> tuple[Array, tuple[Array, Array]]:
    return apply_weights(x, weights, precision), (x, weights)


def _run_linear_backward(
    precision: str, residuals: tuple[Array, Array], cotangent: Array
) -> tuple[Array, Array | AlignedWeights]:
    x, weights = residuals
    half = len(cotangent) // 2
    gradient = sum_outer_products([cotangent[:half], cotangent[half:]], [x], precision)
    input_gradient = apply_transposed_weights(cotangent, weights, precision)
    if isinstance(weights, AlignedWeights):
        return input_gradient, align_weights(gradient, weights.shape)
    # Without the barrier, XLA fuses weight decay into the cuBLAS call, which copies the weights.
    gradient = lax.platform_dependent(gradient, cuda=lax.optimization_barrier, default=lambda g: g)
    return input_gradient, gradient


apply_linear.defvjp(_run_linear_forward, _run_linear_backward)
