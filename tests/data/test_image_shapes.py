import itertools

import numpy as np
import pytest

from adapted_dbn import InputError, load_dataset
from adapted_dbn.data import from_arrays

IMAGES = np.random.default_rng(0).integers(256, size=(60, 4, 5, 3), dtype=np.uint8)
Y = np.arange(60) % 2


@pytest.mark.parametrize("axes", list(itertools.permutations((1, 2, 3)))[1:])
def test_held_out_images_with_permuted_axes_are_rejected(tmp_path, axes):
    x_test = IMAGES[40:].transpose(0, *axes)
    np.savez(tmp_path / "a.npz", x_train=IMAGES[:40], y_train=Y[:40], x_test=x_test, y_test=Y[40:])
    with pytest.raises(InputError, match=r"training images have shape \(4, 5, 3\)"):
        load_dataset(tmp_path / "a.npz")


def test_held_out_npy_images_of_another_shape_are_rejected(tmp_path):
    np.save(tmp_path / "train.npy", IMAGES[:40, ..., 0])
    np.save(tmp_path / "test.npy", IMAGES[40:, ..., 0].swapaxes(1, 2))
    with pytest.raises(InputError, match=r"have shape \(5, 4\)"):
        load_dataset(tmp_path / "train.npy", test_file=tmp_path / "test.npy", label_column="none")


@pytest.mark.parametrize("shape", [(4, 5), (1, 4, 5), (4, 5, 1)])
@pytest.mark.parametrize("test_shape", [(20,), (1, 4, 5), (4, 5, 1)])
def test_a_single_channel_may_be_first_last_or_absent(shape, test_shape):
    grey = IMAGES[..., 0]
    test = (grey[40:].reshape(-1, *test_shape), Y[40:])
    assert from_arrays(grey[:40].reshape(-1, *shape), Y[:40], test=test).image_shape == (4, 5)
