"""Unlabelled rows, image shapes and input ranges, as the estimators read them."""

import warnings

import numpy as np
import pandas as pd
import pytest

from adapted_dbn import RBM, DBNClassifier, InputError, load_model
from adapted_dbn.data.io.dataframes import convert_plain_rows, to_cells
from tests import toys

X, Y = toys.make_patterns(60)
NAMES = np.array(["ash", "elm", "oak"])
IMAGES = 255 * X.reshape(-1, 2, 2, 3)


def make_classifier(**overrides):
    return DBNClassifier("prop1", 9, 3, 9, 8, 0, validation_fraction=0, **overrides)


@pytest.mark.parametrize(
    ("y", "marker"),
    [
        ([-1] * 15 + NAMES[Y[15:]].tolist(), -1),
        ([-1] * 15 + NAMES[Y[15:]].tolist(), None),
        (pd.Series([-1] * 15 + NAMES[Y[15:]].tolist()), None),
        (pd.Series([-1.0] * 15 + NAMES[Y[15:]].tolist(), dtype="category"), "-1"),
        ([-1] * 15 + Y[15:].tolist(), np.int64(-1)),
        ([-1] * 15 + Y[15:].tolist(), "-1"),
    ],
)
@pytest.mark.slow
def test_unlabelled_rows_are_neither_a_class_nor_scored(tmp_path, y, marker):
    model = make_classifier(unlabelled=marker).fit(X, y, validation=(X, y))
    assert model.classes_.tolist() == sorted(set(y[15:]))
    weight = np.arange(60.0)
    expected = np.average(model.predict(X[15:]) == np.asarray(y[15:]), weights=weight[15:])
    assert expected > 0
    model.save(tmp_path / "model.npz")
    for estimator in (model, load_model(tmp_path / "model.npz")):
        assert estimator.score(X, y, weight) == pytest.approx(expected)
    with pytest.raises(InputError, match="all 15 held-out rows are unlabelled"):
        model.score(X[:15], y[:15])


def test_a_class_named_minus_one_is_scored():
    y = np.array(["-1", "elm", "oak"])[Y]
    model = make_classifier(unlabelled="").fit(X, y).set_params(unlabelled=None)
    assert model.classes_.tolist() == ["-1", "elm", "oak"]
    assert model.score(X[Y == 0], y[Y == 0]) == np.mean(model.predict(X[Y == 0]) == "-1")


def test_images_of_another_shape_are_rejected_after_training(command):
    channel_first = IMAGES.transpose(0, 3, 1, 2)
    message = "training images have shape"
    with pytest.raises(InputError, match=message):
        make_classifier().fit(IMAGES, Y, validation=(channel_first, Y))
    with pytest.raises(InputError, match=message):
        RBM(9, batch_size=8).partial_fit(IMAGES).partial_fit(IMAGES).partial_fit(channel_first)
    make_classifier().fit(IMAGES, Y).save("model.npz")
    model = load_model("model.npz")
    np.testing.assert_array_equal(model.predict(IMAGES), model.predict(255 * X))
    with pytest.raises(InputError, match=message):
        model.predict(channel_first)
    np.save("images.npy", channel_first)
    assert message in command("predict", "--model=model.npz", "--data=images.npy")[2]


def test_rows_in_a_tiny_part_of_the_training_range_warn():
    model = make_classifier().fit(IMAGES, Y)
    with pytest.warns(UserWarning, match="tiny part of the training range"):
        model.predict(IMAGES / 255)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        model.predict(IMAGES)
        RBM(9, batch_size=8).partial_fit(X / 100).partial_fit(X / 100)


@pytest.mark.parametrize("seed", range(20))
def test_a_few_plain_rows_convert_as_a_whole_frame_does(seed):
    rng = np.random.default_rng(seed)
    cells = {
        "text": pd.Series(["a", " a", "", "NA", np.nan]),
        "codes": pd.Series([7, 7.5, "7", True, np.nan], dtype=object),
        "category": pd.Series([3, 1, 2, 1, 3], dtype="category"),
        "float": pd.Series([0.1, np.nan, -1e300, 2, 3]),
        "integer": pd.Series([2**53, -1, 0, 1, 2]),
        "flag": pd.Series([True, False, True, False, True]),
    }
    frame = pd.DataFrame(cells).iloc[rng.integers(5, size=rng.integers(1, 6))]
    actual = convert_plain_rows(frame, {0, 1, 2})
    expected = to_cells(frame, {0, 1, 2}, infer=False)
    np.testing.assert_array_equal(actual.numbers[:, 3:], expected.numbers[:, 3:])
    for column in range(3):
        actual_cells, expected_cells = (
            [None if np.isnan(n) else c.values[column][int(n)] for n in c.numbers[:, column]]
            for c in (actual, expected)
        )
        assert actual_cells == expected_cells


@pytest.mark.parametrize("cell", [np.inf, "12", None, pd.NA, pd.Timestamp(0)])
def test_other_cells_are_left_to_the_full_conversion(cell):
    assert convert_plain_rows(pd.DataFrame({"number": [1.0, cell]}, dtype=object), ()) is None
