import jax
import numpy as np
import pytest
from scipy import ndimage

from adapted_dbn import InputError
from adapted_dbn.models import prng
from adapted_dbn.training.augmentation import apply_random_affine
from adapted_dbn.training.batches import Batch

KEY = jax.random.key(0)


def warp_images(images, **options):
    batch = Batch(images.reshape(len(images), -1), None, None)
    warp = jax.jit(
        lambda b: apply_random_affine(b, key=KEY, image_shape=images.shape[1:], **options)
    )
    return np.asarray(warp(batch).x).reshape(images.shape)


@pytest.mark.parametrize(("interpolation", "order"), [("linear", 1), ("nearest", 0)])
def test_warp_matches_scipy_for_each_channel(interpolation, order):
    images = np.random.default_rng(0).random((6, 7, 9, 2), np.float32)
    limits = {"max_angle": 3.0, "max_shift": 2.0, "max_scale": 0.3}
    actual = warp_images(images, **limits, interpolation=interpolation)
    draws = 2 * np.asarray(prng.sample_uniform(KEY, (4, 6))).T - 1
    centre = np.array([3, 4])
    for image, warped, (angle, scale, *shift) in zip(images, actual, draws, strict=True):
        cos, sin = np.cos(3 * angle), np.sin(3 * angle)
        matrix = (1 + 0.3 * scale) * np.array([[cos, -sin], [sin, cos]])
        offset = centre - matrix @ centre + 2 * np.array(shift)
        for channel in range(2):
            background = np.sort(image[::6, ::8, channel], None)[1]
            expected = ndimage.affine_transform(
                image[..., channel],
                matrix,
                offset,
                order=order,
                mode="grid-constant",
                cval=background,
            )
            np.testing.assert_allclose(warped[..., channel], expected, atol=1e-5)


def test_default_limits_change_nothing():
    images = np.random.default_rng(0).random((3, 4, 5), np.float32)
    np.testing.assert_array_equal(warp_images(images), images)


def test_nearest_shifts_move_a_pixel_to_each_offset_and_keep_the_background():
    images = np.ones((500, 7, 7), np.float32)
    images[:, 3, 3] = 0
    warped = warp_images(images, max_shift=2.0, interpolation="nearest")
    assert set(np.unique(warped)) == {0, 1}
    assert ((warped == 0).sum((1, 2)) == 1).all()
    np.testing.assert_array_equal((warped == 0).any(0), np.pad(np.ones((5, 5), bool), 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_shape": None}, "needs the shape of the images"),
        ({"image_shape": (3, 3)}, r"got image_shape=\(3, 3\) and 12 features"),
        ({"image_shape": (1, 2, 6)}, "at most 4 channels"),
        ({"image_shape": (3, 4), "interpolation": "cubic"}, "interpolation must be"),
    ],
)
def test_invalid_shape_or_interpolation_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        apply_random_affine(Batch(np.zeros((2, 12), "f"), None, None), key=KEY, **options)
