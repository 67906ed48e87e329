"""The paper's four benchmarks, generated or read from the 2007 archives, and full MNIST."""

import io
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from adapted_dbn.data.cells import Arrays
from adapted_dbn.data.datasets import mnist
from adapted_dbn.data.datasets.cache import load_or_build_arrays
from adapted_dbn.data.datasets.download import PublishedFile, fetch_file
from adapted_dbn.data.datasets.rectangles import SIDE, generate_rectangles
from adapted_dbn.data.datasets.tfds import load_idx_arrays
from adapted_dbn.data.records import Dataset, Split
from adapted_dbn.errors import InputError
from adapted_dbn.platform.memory import require_memory

SOURCES = ("generated", "original")
ARCHIVE_URL = "http://www.iro.umontreal.ca/~lisa/icml2007data/"
_RECTANGLES_SEED = 2007
_DEVELOPMENT_SEED = 2016
_DEVELOPMENT_RECTANGLES = 20_000


class Benchmark(NamedTuple):
    archive: str
    sha1: str
    members: tuple[str, str]  # Archive members: training and validation rows, then test rows.
    classes: int = 10
    sizes: tuple[int, int, int] = (10_000, 2_000, 50_000)


_BASIC = Benchmark(
    "mnist.zip",
    "14ac2e9135705499b80bf7efac981377940150c8",
    ("mnist_train.amat", "mnist_test.amat"),
)
CATALOGUE = {
    "rectangles": Benchmark(
        "rectangles.zip",
        "b8d456b1f83bea5efebe76a47a9535adc4b72586",
        ("rectangles_train.amat", "rectangles_test.amat"),
        classes=2,
        sizes=(1_000, 200, 50_000),
    ),
    "mnist_basic": _BASIC,
    "mnist_neg": _BASIC,
    "mnist_rot": Benchmark(
        "mnist_rotation_new.zip",
        "e67f72fa42029f62fd8eb92b0638c1b9761c9a63",
        (
            "mnist_all_rotation_normalized_float_train_valid.amat",
            "mnist_all_rotation_normalized_float_test.amat",
        ),
    ),
}
BENCHMARKS = tuple(CATALOGUE)
FULL_MNIST = "mnist_full"
_FULL_TRAINING_ROWS = 50_000  # The standard split of the 60,000; the rest are for validation.


def load_benchmark(name: str, source: str, data_dir: Path | None) -> Dataset:
    benchmark = CATALOGUE[name]
    train_count, valid_count, test_count = benchmark.sizes
    row_count = train_count + valid_count + test_count
    require_memory(name, row_count * SIDE**2 * np.float32().nbytes)
    if source == "original":
        rows = _load_original_rows(benchmark, data_dir)
    elif name == "rectangles":
        rows = generate_rectangles(_RECTANGLES_SEED, row_count)
    else:
        rows = _build_mnist_rows(name, slice(row_count), data_dir)
    rows = _negate_if_mnist_neg(name, rows)
    return Dataset(
        name,
        train=rows.select_rows(slice(train_count)),
        valid=rows.select_rows(slice(train_count, train_count + valid_count)),
        test=rows.select_rows(slice(train_count + valid_count, row_count)),
        classes=tuple(map(str, range(benchmark.classes))),
        source=source,
        image_shape=(SIDE, SIDE),
        data_kind="images",
    )


def load_full_mnist(data_dir: Path | None) -> Dataset:
    """Load the published MNIST splits. The test images overlap other benchmarks' training rows."""
    require_memory(FULL_MNIST, mnist.IMAGE_COUNT * SIDE**2 * np.float32().nbytes)
    arrays = load_idx_arrays("mnist", data_dir)
    non_test, test = (
        _make_scaled_split(arrays[f"x_{split}"], arrays[f"y_{split}"])
        for split in ("train", "test")
    )
    return Dataset(
        FULL_MNIST,
        train=non_test.select_rows(slice(_FULL_TRAINING_ROWS)),
        valid=non_test.select_rows(slice(_FULL_TRAINING_ROWS, None)),
        test=test,
        classes=tuple(map(str, range(10))),
        source="original",
        image_shape=(SIDE, SIDE),
        data_kind="images",
    )


def load_development_rows(name: str, data_dir: Path | None) -> Split:
    """Return rows from the distribution of benchmark `name`, drawn apart from its three splits."""
    if name not in CATALOGUE:
        raise InputError(
            f"name must be a benchmark with a development split ({', '.join(BENCHMARKS)}); "
            f"got {name!r}"
        )
    if name == "rectangles":
        return generate_rectangles(_DEVELOPMENT_SEED, _DEVELOPMENT_RECTANGLES)
    unused = slice(sum(CATALOGUE[name].sizes), None)
    return _negate_if_mnist_neg(name, _build_mnist_rows(name, unused, data_dir))


def _negate_if_mnist_neg(name: str, rows: Split) -> Split:
    if name == "mnist_neg":
        # In place: the array is newly allocated, and takes 200 MB.
        np.subtract(1, rows.x, out=rows.x)
    return rows


def _build_mnist_rows(name: str, row_slice: slice, data_dir: Path | None) -> Split:
    load_digits = mnist.load_rotated_digits if name == "mnist_rot" else mnist.load_upright_digits
    digits = load_digits(data_dir)
    return _make_scaled_split(digits["x"][row_slice], digits["y"][row_slice])


def _make_scaled_split(images: np.ndarray, labels: np.ndarray) -> Split:
    return Split(images.reshape(-1, SIDE**2) / np.float32(255), labels.astype(np.int32))


def _load_original_rows(benchmark: Benchmark, data_dir: Path | None) -> Split:
    file = PublishedFile(
        benchmark.archive, ARCHIVE_URL + benchmark.archive, f"sha1:{benchmark.sha1}"
    )
    name = f"original-{benchmark.sha1[:12]}-1"
    arrays = load_or_build_arrays(
        name, lambda: _read_archive(fetch_file(file, data_dir), benchmark)
    )
    return Split(arrays["x"], arrays["y"])


def _read_archive(path: Path, benchmark: Benchmark) -> Arrays:
    blocks = []
    with zipfile.ZipFile(path) as archive:
        for member in benchmark.members:
            with io.TextIOWrapper(archive.open(member), encoding="ascii") as text:
                blocks.append(np.loadtxt(text, np.float32, ndmin=2))
    return {
        "x": np.concatenate([block[:, :-1] for block in blocks]),
        "y": np.concatenate([block[:, -1] for block in blocks]).astype(np.int32),
    }
