"""A built-in `augment_fn` for images."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from adapted_dbn.errors import InputError
from adapted_dbn.models import prng
from adapted_dbn.training.batches import Batch

_INTERPOLATIONS = ("linear", "nearest")
_MAX_CHANNELS = 4


def apply_random_affine(
    batch: Batch,
    *,
    key: Array,
    image_shape: tuple[int, ...] | None,
    max_angle: ArrayLike = 0.0,
    max_shift: ArrayLike = 0.0,
    max_scale: ArrayLike = 0.0,
    interpolation: str = "linear",
) -> Batch:
    """Rotate, scale and shift each image about its centre, by uniformly drawn amounts.

    As a method's `augment_fn`, it declares its last four parameters as hyperparameters. Pixels from
    outside an image take its background value, which is the lower median of its corners.

    Parameters
    ----------
    batch : Batch
        Flattened images.
    key : Array
        PRNG key.
    image_shape : tuple of int
        (height, width), or (height, width, channels) with at most 4 channels.
    max_angle : float, default=0.0
        Largest rotation in either direction, in radians.
    max_shift : float, default=0.0
        Largest shift along each axis, in pixels.
    max_scale : float, default=0.0
        The source coordinates are scaled by a factor between `1 - max_scale` and `1 + max_scale`.
    interpolation : {"linear", "nearest"}, default="linear"
        "nearest" creates no new pixel values, so binary images stay binary.

    Returns
    -------
    Batch
        `batch` with the transformed images.

    Examples
    --------
    >>> import jax
    >>> batch = Batch(jnp.eye(9)[4:5], jnp.zeros(1, int), jnp.ones(1))
    >>> options = {"image_shape": (3, 3), "max_shift": 1.0, "interpolation": "nearest"}
    >>> float(apply_random_affine(batch, key=jax.random.key(0), **options).x.max())
    1.0
    """
    if interpolation not in _INTERPOLATIONS:
        raise InputError(f"must be linear or nearest, not {interpolation!r}", "interpolation")
    images = _reshape_images(jnp.asarray(batch.x, jnp.float32), image_shape)
    uniform = 2 * prng.sample_uniform(key, (4, len(images), 1, 1)) - 1
    angle = uniform[0] * jnp.float32(max_angle)
    scale = 1 + uniform[1] * jnp.float32(max_scale)
    shift = uniform[2:] * jnp.float32(max_shift)
    rows, columns = _compute_source_coordinates(images.shape[1:3], angle, scale, shift)
    warped = _interpolate_pixels(images, rows, columns, interpolation)
    return batch._replace(x=warped.reshape(batch.x.shape))


apply_random_affine.hyperparameters = apply_random_affine.__kwdefaults__  # type: ignore[attr-defined]


def _reshape_images(x: Array, image_shape: tuple[int, ...] | None) -> Array:
    """Return `x` with the shape (n_rows, height, width, channels)."""
    if image_shape is None:
        raise InputError(
            "apply_random_affine needs the shape of the images, but the rows are flat; pass an "
            "array of shape (n_rows, height, width), or Rows(..., image_shape=(height, width))"
        )
    shape = (*image_shape, 1) if len(image_shape) == 2 else image_shape
    if len(shape) != 3 or shape[2] > _MAX_CHANNELS or math.prod(shape) != x.shape[1]:
        raise InputError(
            "apply_random_affine needs one feature for each pixel, without bins, and image_shape "
            f"(height, width) or (height, width, channels) with at most {_MAX_CHANNELS} channels; "
            f"got image_shape={image_shape} and {x.shape[1]} features"
        )
    return x.reshape(len(x), *shape)


def _compute_source_coordinates(
    shape: tuple[int, ...], angle: Array, scale: Array, shift: Array
) -> tuple[Array, Array]:
    """Return the row and column that each pixel reads, each of shape (n_rows, height, width)."""
    centre_row, centre_column = ((size - 1) / 2 for size in shape)
    rows = jnp.arange(shape[0], dtype=jnp.float32)[None, :, None] - centre_row
    columns = jnp.arange(shape[1], dtype=jnp.float32)[None, None, :] - centre_column
    cos = scale * jnp.cos(angle)
    sin = scale * jnp.sin(angle)
    return (
        cos * rows - sin * columns + centre_row + shift[0],
        sin * rows + cos * columns + centre_column + shift[1],
    )


def _interpolate_pixels(images: Array, rows: Array, columns: Array, interpolation: str) -> Array:
    """Read `images` at the coordinates `rows` and `columns`.

    A border of background pixels and clipped coordinates keep every index in bounds, so each gather
    reads one flat array without a mask. On a CPU, that is faster than `map_coordinates`.
    """
    count, height, width, channels = images.shape
    corners = images[:, :: max(height - 1, 1), :: max(width - 1, 1)].reshape(count, -1, channels)
    background = jnp.sort(corners, 1)[:, (corners.shape[1] - 1) // 2, None, None]
    padded = jnp.broadcast_to(background, (count, height + 3, width + 3, channels))
    pixels = padded.at[:, 1 : height + 1, 1 : width + 1].set(images).reshape(-1, channels)
    rows = rows.clip(-1, height) + 1
    columns = columns.clip(-1, width) + 1
    row_stride = width + 3
    starts = jnp.arange(count, dtype=jnp.int32)[:, None, None] * ((height + 3) * row_stride)

    def read_pixels(rows: Array, columns: Array, offset: int = 0) -> Array:
        indices = starts + rows.astype(jnp.int32) * row_stride + columns.astype(jnp.int32) + offset
        return pixels.at[indices].get(mode="clip")

    if interpolation == "nearest":
        return read_pixels(rows + 0.5, columns + 0.5)

    def interpolate_row(offset: int) -> Array:
        left = read_pixels(rows, columns, offset)
        right = read_pixels(rows, columns, offset + 1)
        return left + (columns - jnp.floor(columns))[..., None] * (right - left)

    upper = interpolate_row(0)
    lower = interpolate_row(row_stride)
    return upper + (rows - jnp.floor(rows))[..., None] * (lower - upper)
