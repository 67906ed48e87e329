"""Build the images of the three MNIST benchmarks from MNIST, identically on every machine."""

from pathlib import Path

import numpy as np

from adapted_dbn.data.cells import Arrays
from adapted_dbn.data.datasets.cache import load_or_build_arrays
from adapted_dbn.data.datasets.tfds import load_idx_arrays

IMAGE_COUNT = 70_000


def make_shuffled_order() -> np.ndarray:
    """Return each row's index among the MNIST training images followed by the test images."""
    return np.random.RandomState(1998).permutation(IMAGE_COUNT)


def make_rotation_angles() -> np.ndarray:
    return np.random.RandomState(2007).uniform(0, 2 * np.pi, IMAGE_COUNT)


def load_upright_digits(data_dir: Path | None) -> Arrays:
    """Return all of MNIST in a fixed random order, as uint8 images `x` and labels `y`."""
    mnist = load_idx_arrays("mnist", data_dir)
    order = make_shuffled_order()
    return {
        key: np.concatenate([mnist[f"{key}_train"], mnist[f"{key}_test"]])[order] for key in "xy"
    }


def load_rotated_digits(data_dir: Path | None) -> Arrays:
    def build_arrays() -> Arrays:
        digits = load_upright_digits(data_dir)
        return digits | {"x": rotate_images(digits["x"], make_rotation_angles())}

    return load_or_build_arrays("mnist-rotated-1", build_arrays)


def rotate_images(images: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Rotate each uint8 image anticlockwise about its centre, with bilinear interpolation."""
    from scipy.ndimage import affine_transform

    # Sines differ in the last bit across machines. Rounding to 16 bits makes the rest exact.
    cos, sin = np.round(np.array([np.cos(angles), np.sin(angles)]) * 2**16) / 2**16
    matrices = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1)
    centre = (np.array(images.shape[1:]) - 1) / 2
    offsets = centre - matrices @ centre
    rotated = np.empty_like(images)
    for image, matrix, offset, output in zip(images, matrices, offsets, rotated, strict=True):
        affine_transform(image, matrix, offset, output=output, order=1, mode="grid-constant")
    return rotated
