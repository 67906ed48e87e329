import gzip
import subprocess
import sys
import zipfile
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from adapted_dbn.data import development_split, load_dataset
from adapted_dbn.data.datasets import mnist
from adapted_dbn.errors import InputError


def get_splits(dataset):
    return dataset.train, dataset.valid, dataset.test


def compute_bounding_boxes(x):
    """Return the top, left, height and width of each image's bounding box."""
    images = x.reshape(-1, 28, 28) > 0
    rows = images.any(2)
    columns = images.any(1)
    top = rows.argmax(1)
    left = columns.argmax(1)
    return top, left, rows.sum(1), columns.sum(1)


def read_official_mnist(directory, kind, offset):
    files = [next(directory.glob(f"mnist/{part}-{kind}*")) for part in ("train", "t10k")]
    content = b"".join(gzip.decompress(file.read_bytes())[offset:] for file in files)
    return np.frombuffer(content, np.uint8).reshape(70_000, -1)


def test_generated_rectangles_are_outlines_labelled_tall_or_wide():
    dataset = load_dataset("rectangles")
    assert [split.x.shape for split in get_splits(dataset)] == [
        (1000, 784),
        (200, 784),
        (50_000, 784),
    ]
    train = dataset.train
    for x, y, top, left, height, width in zip(
        train.x, train.y, *compute_bounding_boxes(train.x), strict=True
    ):
        expected = np.zeros((28, 28))
        expected[top : top + height, left : left + width] = 1
        expected[top + 1 : top + height - 1, left + 1 : left + width - 1] = 0
        assert np.array_equal(x, expected.ravel())
        assert y == (height > width)


def test_generated_sizes_are_uniform_and_the_same_on_every_machine():
    dataset = load_dataset("rectangles")
    sizes = Counter(zip(*compute_bounding_boxes(dataset.test.x)[2:], strict=True))
    assert len(sizes) == 506
    assert all(min(size) >= 4 and abs(size[0] - size[1]) >= 3 for size in sizes)
    assert stats.chisquare(list(sizes.values())).pvalue > 0.001
    assert dataset.fingerprint == "256719e0a9a15cb0"


def test_development_rectangles_differ_from_the_training_rows():
    x = development_split("rectangles").x
    assert x.shape == (20_000, 784)
    assert (x[:1000] == load_dataset("rectangles").train.x).all(axis=1).mean() < 0.01


@pytest.mark.slow
def test_original_rectangles_load_exactly(data_dir):
    dataset = load_dataset("rectangles", "original", data_dir)
    with zipfile.ZipFile(data_dir / "rectangles.zip") as archive:
        lines = archive.read("rectangles_train.amat").splitlines()
        with archive.open("rectangles_test.amat") as test:
            lines += [line for number, line in enumerate(test) if number % 100 == 99]
    expected = np.array([[float(cell) for cell in line.split()] for line in lines])
    parts = dataset.train, dataset.valid, dataset.test.select_rows(slice(99, None, 100))
    assert [len(split.y) for split in get_splits(dataset)] == [1000, 200, 50_000]
    assert np.array_equal(np.concatenate([np.c_[part.x, part.y] for part in parts]), expected)


@pytest.mark.slow
def test_generated_rectangles_have_the_originals_distribution(data_dir):
    def compute_statistics(source):
        test = load_dataset("rectangles", source, data_dir).test
        top, left, height, width = compute_bounding_boxes(test.x)
        return test.y, height * 29 + width, top * 29 + height, left * 29 + width, top * 29 + left

    for actual, expected in zip(
        compute_statistics("generated"), compute_statistics("original"), strict=True
    ):
        counts = np.array([np.bincount(values, minlength=900) for values in (actual, expected)])
        assert stats.chi2_contingency(counts[:, counts.any(0)]).pvalue > 0.001


@pytest.mark.slow
def test_the_splits_and_the_development_rows_hold_each_mnist_image_once(data_dir):
    parts = [*get_splits(load_dataset("mnist_basic", data_dir=data_dir))]
    parts.append(development_split("mnist_basic", data_dir))
    assert [len(part.y) for part in parts] == [10_000, 2_000, 50_000, 8_000]
    actual = [
        np.c_[np.rint(part.x * 255).astype(np.uint8), part.y.astype(np.uint8)] for part in parts
    ]
    official = np.c_[
        read_official_mnist(data_dir, "images", 16), read_official_mnist(data_dir, "labels", 8)
    ]
    assert len(set(map(bytes, official))) == 70_000
    assert sorted(map(bytes, np.concatenate(actual))) == sorted(map(bytes, official))


def test_mnist_neg_is_one_minus_mnist_basic(data_dir):
    basic, neg = (
        (*get_splits(load_dataset(name, data_dir=data_dir)), development_split(name, data_dir))
        for name in ("mnist_basic", "mnist_neg")
    )
    for plain, negated in zip(basic, neg, strict=True):
        assert np.array_equal(negated.x, 1 - plain.x)
        assert np.array_equal(negated.y, plain.y)


@pytest.mark.slow
def test_mnist_rot_rotates_mnist_basic_by_uniform_angles(data_dir):
    def compute_centroid_direction(x):
        row, column = np.mgrid[:28, :28] - 13.5
        return x @ (column - 1j * row).ravel()

    basic, rot = (load_dataset(name, data_dir=data_dir) for name in ("mnist_basic", "mnist_rot"))
    rotations = compute_centroid_direction(rot.train.x) / compute_centroid_direction(basic.train.x)
    assert stats.kstest(np.angle(rotations), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 0.001
    assert (
        np.median(abs(np.angle(rotations / np.exp(1j * mnist.make_rotation_angles()[:10_000]))))
        < 0.05
    )
    assert np.array_equal(rot.test.y, basic.test.y)
    assert (basic.fingerprint, rot.fingerprint) == ("15262a629276bbc5", "56b9b10eff982782")


def test_right_angle_rotations_are_exact():
    image = np.random.default_rng(0).integers(256, size=(28, 28), dtype=np.uint8)
    rotated = mnist.rotate_images(np.array([image] * 4), np.arange(4) * np.pi / 2)
    assert np.array_equal(rotated, [np.rot90(image, quarter) for quarter in range(4)])


@pytest.mark.slow
def test_a_cached_dataset_loads_without_data_dir_or_slow_imports(data_dir):
    load_dataset("mnist_rot", data_dir=data_dir)
    program = (
        "import sys; sys.modules.update(dict.fromkeys(sys.argv[1:]));"
        "from adapted_dbn.data import load_dataset; print(len(load_dataset('mnist_rot').test.y))"
    )
    blocked_modules = ["tensorflow_datasets", "pooch", "jax", "pandas", "scipy", "pyarrow"]
    assert (
        subprocess.check_output([sys.executable, "-c", program, *blocked_modules]).strip()
        == b"50000"
    )


def test_a_benchmark_is_built_without_tensorflow_datasets(data_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("ADAPTED_DBN_CACHE", str(tmp_path))
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    assert load_dataset("mnist_basic", data_dir=data_dir).fingerprint == "15262a629276bbc5"


def test_full_mnist_has_the_published_splits(data_dir):
    parts = get_splits(load_dataset("mnist_full", data_dir=data_dir))
    assert [len(part.y) for part in parts] == [50_000, 10_000, 10_000]
    labels = np.concatenate([part.y for part in parts])
    assert np.array_equal(labels, read_official_mnist(data_dir, "labels", 8)[:, 0])
    np.testing.assert_allclose(
        parts[2].x, read_official_mnist(data_dir, "images", 16)[60_000:] / 255, atol=1e-6
    )


def test_tfds_mnist_loads_from_local_files(data_dir):
    dataset = load_dataset("tfds:mnist", data_dir=data_dir)
    assert abs(len(dataset.valid.y) - 9000) <= 5
    assert len(dataset.train.y) + len(dataset.valid.y) == 60_000
    assert np.array_equal(dataset.test.y, read_official_mnist(data_dir, "labels", 8)[60_000:, 0])
    centre = read_official_mnist(data_dir, "images", 16)[60_000:, 14 * 28 + 14]
    np.testing.assert_allclose(dataset.test.x[:, 14 * 28 + 14], centre / 255, atol=1e-6)
    assert dataset.image_shape == (28, 28)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "rectangle"}, "must be rectangles, mnist_basic.*no file 'rectangle'"),
        ({"name": "rectangles", "source": "real"}, "--source must be generated or original"),
        ({"name": "tfds:mnist", "source": "original"}, "--source=original applies to"),
        ({"name": "rectangles", "test_file": "a.csv"}, "--test_file applies to files only"),
    ],
)
def test_an_invalid_argument_error_names_the_flag(arguments, message):
    with pytest.raises(InputError, match=message):
        load_dataset(**arguments)
