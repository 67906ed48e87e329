import numpy as np
import pandas as pd
import pytest

from adapted_dbn.data import from_arrays, load_dataset, scale
from adapted_dbn.errors import InputError

X = np.random.default_rng(0).random((60, 2))


def make_csv(labels, x=X):
    return (
        pd.DataFrame(x, columns=["u", "v"]).assign(kind=np.resize(labels, 60)).to_csv(index=False)
    )


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["1", "1.0", "2.0"], ("1", "2")),
        (["1.0", "2.0"], ("1.0", "2.0")),
        (["+1", "1e0", "-1"], ("-1", "1")),
        (["0.5", "0.50", "2"], ("0.5", "2")),
        (["001", "1"], ("001", "1")),
        (["True", "TRUE", "False"], ("False", "TRUE")),
        (["caf\u00e9", "cafe\u0301", "tea"], ("caf\u00e9", "tea")),
        (["+", "-"], ("+", "-")),
        (["none", "hard", "soft"], ("hard", "none", "soft")),
        (["9007199254740992", "9007199254740993"], ("9007199254740992", "9007199254740993")),
    ],
)
def test_equivalent_labels_map_to_one_class(write, labels, classes):
    assert load_dataset(write(make_csv(labels))).classes == classes


@pytest.mark.parametrize("order", [1, -1])
def test_test_file_labels_match_in_another_number_format(write, order):
    train, test = [["1", "2"], ["1.0", "2.0"]][::order]
    dataset = load_dataset(
        write(make_csv(train)), test_file=write(make_csv(test, X / 2), "test.csv")
    )
    assert dataset.test.y.tolist() == [0, 1] * 30


@pytest.mark.parametrize("others", [["a", "b"], ["0", "1"]])
@pytest.mark.parametrize("marker", ["NA", "?", "nan", "None", "-"])
def test_missing_marker_label_requires_the_unlabelled_option(write, others, marker):
    blank = load_dataset(write(make_csv([*others, "", " "])))
    path = write(make_csv([*others, marker, marker]))
    with pytest.raises(InputError, match="--unlabelled"):
        load_dataset(path)
    assert load_dataset(path, unlabelled=marker).fingerprint == blank.fingerprint
    assert set(load_dataset(path, unlabelled="").classes) == {*others, marker}


def test_unlabelled_rows_are_separated_and_use_the_same_scaler(write):
    dataset = load_dataset(write(make_csv(["0", "1", "-1.0"])), unlabelled=-1)
    assert dataset.classes == ("0", "1")
    assert sum(len(split.y) for split in (dataset.train, dataset.valid, dataset.test)) == 40
    assert np.array_equal(dataset.unlabelled, scale(dataset.scaler, X[2::3]))
    assert "20 row(s) have no label, and are used as unlabelled rows." in dataset.notes


def test_unlabelled_held_out_rows_are_dropped():
    dataset = from_arrays(X, ["a", "b"] * 30, test=(X[:3] / 2, ["b", np.nan, None]))
    assert (dataset.test.y.tolist(), dataset.unlabelled) == ([1], None)
    assert "Left out 2 row(s) of arrays (test) that have no label." in dataset.notes


def test_minus_one_is_unlabelled_among_text_labels_only(write):
    blank = load_dataset(write(make_csv(["cat", "dog", ""])))
    path = write(make_csv(["cat", "dog", "-1"]))
    assert load_dataset(path).fingerprint == blank.fingerprint
    assert load_dataset(path, unlabelled="").classes == ("-1", "cat", "dog")
    assert load_dataset(write(make_csv(["1", "other", "-1"]))).classes == ("-1", "1", "other")
    assert load_dataset(write(make_csv(["other", "-1"]))).classes == ("-1", "other")
