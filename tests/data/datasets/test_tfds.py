import gzip
import hashlib
import json
import shutil
import struct
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from adapted_dbn.data import load_dataset
from adapted_dbn.data.datasets import idx
from adapted_dbn.data.datasets.tfds import load_idx_arrays
from adapted_dbn.errors import InputError

tfds = pytest.importorskip("tensorflow_datasets")


class ToyMeasurements(tfds.core.GeneratorBasedBuilder):
    """A builder that reads a local file and, like many built-in ones, withholds test labels."""

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Save rows.txt in the manual directory."

    def make_input_feature(self):
        return {"size": np.float32, "sides": tfds.features.Tensor(shape=(2,), dtype=np.int64)}

    def make_label_feature(self):
        return tfds.features.ClassLabel(names=["small", "large"])

    def _info(self):
        features = tfds.features.FeaturesDict(
            {"inputs": self.make_input_feature(), "label": self.make_label_feature()}
        )
        return tfds.core.DatasetInfo(
            builder=self, features=features, supervised_keys=("inputs", "label")
        )

    def _split_generators(self, dl_manager):
        sizes = np.loadtxt(dl_manager.manual_dir / "rows.txt")
        return {
            "train": self._generate_examples(sizes[:40], labelled=True),
            "validation": self._generate_examples(sizes[40:], labelled=True),
            "test": self._generate_examples(sizes[:5], labelled=False),
        }

    def _generate_examples(self, sizes, labelled):
        for row, size in enumerate(sizes):
            label = int(size > 5) if labelled else -1
            yield row, {"inputs": {"size": size, "sides": [row, 4]}, "label": label}


class ToyPictures(ToyMeasurements):
    def make_input_feature(self):
        return tfds.features.Image(shape=(2, 3, 1))

    def _split_generators(self, dl_manager):
        files = sorted(dl_manager.manual_dir.iterdir())
        return {"train": ((n, {"inputs": files[n % 2], "label": n % 2}) for n in range(20))}


class ToyNamedSplits(ToyMeasurements):
    def _split_generators(self, dl_manager):
        sizes = json.loads((dl_manager.manual_dir / "sizes.json").read_text())
        return {
            split: self._generate_examples(np.resize([1.0, 9.0], size) + size / 100, labelled=True)
            for split, size in sizes.items()
        }


class ToyRagged(ToyMeasurements):
    def make_input_feature(self):
        return tfds.features.Image()


class ToyRegression(ToyMeasurements):
    def make_label_feature(self):
        return np.float32


class ToyNeedsTensorflow(ToyMeasurements):
    def _split_generators(self, dl_manager):
        from tensorflow_datasets.core.utils.lazy_imports_utils import tensorflow

        tensorflow.io.gfile.exists("rows.txt")


@pytest.fixture(autouse=True)
def gcs_disabled(monkeypatch):
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)


@pytest.fixture
def sources(tmp_path):
    (tmp_path / "toy_measurements").mkdir()
    np.savetxt(tmp_path / "toy_measurements" / "rows.txt", [1, 9] * 25)
    return tmp_path


def prepare_dataset(builder_class, directory, file_format, manual_dir=None):
    """Prepare a dataset as a user would. Only TensorFlow writes TFRecords, so convert to those."""
    written_format = "array_record" if file_format == "tfrecord" else file_format
    builder = builder_class(data_dir=directory, file_format=written_format)
    config = tfds.download.DownloadConfig(manual_dir=manual_dir, try_download_gcs=False)
    builder.download_and_prepare(download_config=config)
    if file_format == "tfrecord":
        for name, split in builder.info.splits.items():
            (path,) = split.filepaths
            records = builder.as_data_source(
                name, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES
            )
            framed = (
                struct.pack(f"<Q4x{len(record)}s4x", len(record), record) for record in records
            )
            path.with_name(path.name.replace(written_format, file_format)).write_bytes(
                b"".join(framed)
            )
            path.unlink()
        info = builder.data_path / "dataset_info.json"
        info.write_text(json.dumps(json.loads(info.read_text()) | {"fileFormat": file_format}))


def read_directory_contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_a_registered_dataset_is_prepared_from_the_data_directory(sources, capsys):
    dataset = load_dataset("tfds:toy_measurements", data_dir=sources)
    assert dataset.classes == ("large", "small")
    for split, rows in ((dataset.train, 34), (dataset.valid, 10), (dataset.test, 6)):
        assert split.x.shape == (rows, 3)
        assert np.array_equal(split.x[:, 2], split.y == 0)
    assert load_dataset("tfds:toy_measurements").fingerprint == dataset.fingerprint
    assert capsys.readouterr().out == ""
    assert not (sources / "own").exists()


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record", "parquet"])
def test_a_user_copy_is_read_in_any_format_and_not_modified(sources, file_format):
    expected = load_dataset("tfds:toy_measurements", data_dir=sources).fingerprint
    shutil.rmtree(sources / "cache")
    prepare_dataset(ToyMeasurements, sources / "own", file_format, sources / "toy_measurements")
    before = read_directory_contents(sources / "own")
    assert load_dataset("tfds:toy_measurements").fingerprint == expected
    assert read_directory_contents(sources / "own") == before


@pytest.mark.parametrize(
    "sizes", [{"valid": 12}, {"val": 12}, {"dev": 12}, {"validation": 12, "valid": 8}]
)
def test_an_alias_of_validation_is_the_validation_split(tmp_path, sizes):
    (tmp_path / "toy_named_splits").mkdir()
    (tmp_path / "toy_named_splits" / "sizes.json").write_text(json.dumps({"train": 40, **sizes}))
    dataset = load_dataset("tfds:toy_named_splits", data_dir=tmp_path)
    assert not dataset.has_drawn_valid
    assert (len(dataset.train.y), len(dataset.valid.y)) == (34, 12)


def test_a_truncated_copy_is_rejected(sources):
    prepare_dataset(ToyMeasurements, sources / "mine", "tfrecord", sources / "toy_measurements")
    (path,) = sources.rglob("*-train.tfrecord*")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="its train split holds 39 rows of 40"):
        load_dataset("tfds:toy_measurements", data_dir=sources / "mine")


IMAGES = np.random.default_rng(0).integers(256, size=(30, 28, 28), dtype=np.uint8)
LABELS = np.arange(30, dtype=np.uint8) % 10


class Kmnist(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    """Thirty rows, with the features and example keys of the built-in builder."""

    VERSION = tfds.core.Version("3.0.1")

    def _info(self):
        features = {
            "image": tfds.features.Tensor(shape=(28, 28, 1), dtype=np.uint8),
            "label": tfds.features.ClassLabel(num_classes=10),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(0, 20), "test": self._generate_examples(20, 30)}

    def _generate_examples(self, start, stop):
        for index, row in enumerate(range(start, stop)):
            yield index, {"image": IMAGES[row, ..., None], "label": int(LABELS[row])}


def assert_in_file_order(arrays):
    assert np.array_equal(np.concatenate([arrays["x_train"], arrays["x_test"]]), IMAGES)
    assert np.array_equal(np.concatenate([arrays["y_train"], arrays["y_test"]]), LABELS)


def test_a_shuffled_idx_copy_is_restored_to_file_order(tmp_path):
    prepare_dataset(Kmnist, tmp_path / "own", "tfrecord")
    assert_in_file_order(load_idx_arrays("kmnist", None))


def test_without_tfds_an_idx_dataset_loads_and_other_datasets_raise(tmp_path, monkeypatch):
    prepare_dataset(Kmnist, tmp_path / "own", "array_record")
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    (downloads := tmp_path / "cache/downloads").joinpath("kmnist").mkdir(parents=True)
    checksums = []
    parts = IMAGES[:20], LABELS[:20], IMAGES[20:], LABELS[20:]
    for file, part in zip(idx.list_idx_files("kmnist").values(), parts, strict=True):
        header = struct.pack(f">{1 + part.ndim}I", 0x800 + part.ndim, *part.shape)
        (downloads / file.name).write_bytes(content := gzip.compress(header + part.tobytes()))
        checksums.append(hashlib.sha256(content).hexdigest())
    mock_dataset = idx.IDX_DATASETS["kmnist"]._replace(url="http://127.0.0.1:1/", sha256=checksums)
    monkeypatch.setitem(idx.IDX_DATASETS, "kmnist", mock_dataset)
    assert_in_file_order(load_idx_arrays("kmnist", None))
    with pytest.raises(InputError, match="tensorflow-datasets cannot be imported here"):
        load_dataset("tfds:iris")


@pytest.mark.parametrize("name", idx.IDX_DATASETS)
def test_idx_urls_checksums_and_classes_match_tfds(name, tmp_path):
    builtin = tfds.builder(name, data_dir=tmp_path)
    assert {file.url: file.checksum for file in idx.list_idx_files(name).values()} == {
        url: f"sha256:{info.checksum}" for url, info in builtin.url_infos.items()
    }
    assert idx.IDX_DATASETS[name].classes.split(",") == builtin.info.features["label"].names
    assert builtin.version == Kmnist.VERSION


def test_images_are_decoded_and_flattened(tmp_path):
    image = pytest.importorskip("PIL.Image")
    small = np.array([[0, 0, 1], [0, 1, 1]], np.uint8)
    (tmp_path / "toy_pictures").mkdir()
    for label, pixels in enumerate((small, 1 - small)):
        image.fromarray(255 * pixels).save(tmp_path / "toy_pictures" / f"{label}.png")
    dataset = load_dataset("tfds:toy_pictures", data_dir=tmp_path)
    assert dataset.image_shape == (2, 3)
    assert np.unique(dataset.test.x[dataset.test.y == 1], axis=0).tolist() == [[*small.ravel()]]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mnsit", r"no set 'mnsit' \(close names: mnist"),
        ("toy_ragged", "not numbers of one fixed size"),
        ("toy_regression", "not a classification set"),
        pytest.param(
            "toy_needs_tensorflow",
            r"adapted-dbn\[tensorflow\]",
            marks=pytest.mark.skipif(bool(find_spec("tensorflow")), reason="it is installed"),
        ),
        ("toy_measurements", "Save rows.txt.*looked for first in .*toy_measurements"),
    ],
)
def test_an_unsupported_dataset_raises_a_descriptive_error(name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_dataset(f"tfds:{name}", data_dir=tmp_path)
