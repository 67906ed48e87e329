import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

from adapted_dbn import InputError
from adapted_dbn.serialization import model_file
from adapted_dbn.serialization.model_file import SavedModel, read_model, write_model

RBM = {"weights": np.eye(30)[::2], "visible_bias": np.zeros(30), "hidden_bias": np.zeros(15)}
MODEL = SavedModel(kind="rbm", method="dbn1", settings={"seed": 0}, rbms=(RBM,))
FORMAT_1_PATH = Path(__file__).parents[1] / "fixtures" / "format_1" / "classifier.npz"


def write_modified_model(path, entries, **header_overrides):
    header = json.loads(entries["adapted_dbn"].item()) | header_overrides
    np.savez(path, **entries | {"adapted_dbn": np.array(json.dumps(header))})
    return path


def test_a_truncation_or_bit_flip_is_rejected_or_leaves_the_weights_unchanged(tmp_path):
    write_model(tmp_path / "model", MODEL)
    content = (tmp_path / "model").read_bytes()
    for offset in range(0, len(content), 37):
        (tmp_path / "bad").write_bytes(content[:offset])
        with pytest.raises(InputError, match="truncated, or is not an adapted_dbn model"):
            read_model(tmp_path / "bad")
        (tmp_path / "bad").write_bytes(
            content[:offset] + bytes([content[offset] ^ 4]) + content[offset + 1 :]
        )
        try:
            model = read_model(tmp_path / "bad")
        except InputError:
            continue
        np.testing.assert_array_equal(model.rbms[0]["weights"], MODEL.rbms[0]["weights"])


def test_non_model_files_are_rejected(tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps({"weights": 1}))
    np.savez(tmp_path / "arrays.npz", x=np.ones(3))
    np.savez(tmp_path / "objects.npz", adapted_dbn=np.array([{}], object))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="not an adapted_dbn model"):
            read_model(path)


def test_a_newer_format_is_rejected_with_its_version(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT", 99)
        write_model(tmp_path / "model", MODEL)
    with pytest.raises(InputError, match="model format 99"):
        read_model(tmp_path / "model")


@pytest.mark.parametrize("format", [1, 2])
def test_a_missing_entry_is_rejected(tmp_path, format):
    write_model(tmp_path / "new.npz", read_model(FORMAT_1_PATH))
    entries = dict(np.load(FORMAT_1_PATH if format == 1 else tmp_path / "new.npz"))
    for name in entries.keys() - {"adapted_dbn"}:
        remaining_entries = {key: array for key, array in entries.items() if key != name}
        with pytest.raises(InputError, match=f"damaged: the entry {name} is missing"):
            read_model(write_modified_model(tmp_path / "bad.npz", remaining_entries))


@pytest.mark.parametrize(
    ("arrays", "header", "message"),
    [
        ({}, {"layers": 10**9}, "declares 1000000000 layers and holds 3"),
        ({}, {"classes": ["a", "b"]}, "layers/2/bias has the wrong shape"),
        ({}, {"feature_names": ["f0"]}, "feature names"),
        ({}, {"settings": {}}, "settings"),
        ({}, {"kind": "other"}, "not an adapted_dbn model"),
        ({}, {"format": "one"}, "not an adapted_dbn model"),
        ({"scaler/gain": np.ones(1)}, {}, "scaler/gain has the wrong shape"),
        ({"layers/0/bias": np.full(9, np.nan)}, {}, "layers/0/bias is not finite"),
    ],
)
def test_inconsistent_headers_and_arrays_are_rejected(tmp_path, arrays, header, message):
    with pytest.raises(InputError, match=message):
        read_model(
            write_modified_model(
                tmp_path / "bad.npz", dict(np.load(FORMAT_1_PATH)) | arrays, **header
            )
        )


@pytest.mark.parametrize("content", [b"", b"no array", b"\x93NUMPY\x01\x00\x04\x00{'(\n"])
def test_an_invalid_npy_member_is_rejected(tmp_path, content):
    with zipfile.ZipFile(FORMAT_1_PATH) as source, zipfile.ZipFile(tmp_path / "bad", "w") as target:
        for name in source.namelist():
            target.writestr(
                name, content if name == "extras/train_loss_curve.npy" else source.read(name)
            )
    with pytest.raises(InputError, match=r"damaged|not an adapted_dbn model"):
        read_model(tmp_path / "bad")
