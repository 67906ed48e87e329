import re
import shlex

import numpy as np
import pandas as pd
import pytest

from adapted_dbn import InputError, load_dataset
from adapted_dbn.data import from_arrays

X = np.random.default_rng(0).normal(size=(60, 3))
Y = np.arange(60) % 4


@pytest.mark.parametrize("seed", range(12))
def test_one_hot_label_columns_are_rejected_with_flags_that_work(write, seed):
    rng = np.random.default_rng(seed)
    class_count = rng.integers(2, 7)
    classes = rng.permutation(np.arange(60) % class_count)
    dummies = pd.get_dummies(classes, prefix="is", dtype=[bool, int, float][seed % 3])
    bits = pd.DataFrame(rng.random((60, 2)) < 0.2, columns=["left", "right"]).astype(int)
    table = pd.concat([pd.DataFrame(X, columns=[*"abc"]), bits.left, dummies, bits.right], axis=1)
    path = write(table.to_csv(index=False))
    label = rng.choice(dummies.columns).strip()
    with pytest.raises(InputError, match="one-hot") as error:
        load_dataset(path, label_column=label)
    (others,) = shlex.split(re.search(r"--ignore_columns=(\S+)", str(error.value))[1])
    assert others.split(",") == dummies.columns.drop(label).tolist()
    assert len(load_dataset(path, label_column=label, ignore_columns=others).feature_names) == 5
    kept = load_dataset(path, label_column=label, keep_columns=others)
    assert len(kept.feature_names) == 4 + class_count


def test_one_hot_columns_at_the_end_of_a_headerless_file_are_rejected(tmp_path):
    np.savetxt(tmp_path / "rows.csv", np.hstack([X, np.eye(4)[Y]]), delimiter=",")
    with pytest.raises(InputError, match="--ignore_columns=4,5,6 "):
        load_dataset(tmp_path / "rows.csv")


def test_one_hot_features_beside_a_binary_label_are_accepted(tmp_path):
    label = np.arange(60) % 8 == 0  # Exclusive with the last three features, but not exhaustive.
    np.savetxt(tmp_path / "rows.csv", np.column_stack([X, np.eye(4)[Y], label]), delimiter=",")
    assert load_dataset(tmp_path / "rows.csv").train.x.shape[1] == 7


def test_one_hot_label_arrays_are_decoded(tmp_path):
    np.savez(tmp_path / "rows.npz", x=X, y=np.eye(4, dtype=np.float32)[Y])
    assert load_dataset(tmp_path / "rows.npz").fingerprint == from_arrays(X, Y).fingerprint
    names = np.array(["ash", "elm", "fir", "oak"])
    dataset = from_arrays(X, pd.get_dummies(names[Y]))
    assert dataset.fingerprint == from_arrays(X, names[Y]).fingerprint
    assert dataset.class_values.tolist() == names.tolist()
    with pytest.raises(InputError, match="one label for each"):
        from_arrays(X, np.ones((60, 2)))
