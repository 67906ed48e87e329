import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapted_dbn.data import from_arrays, load_dataset, scale
from adapted_dbn.errors import InputError

X = np.random.default_rng(0).random((40, 3))
Y = np.arange(40) % 2


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(3, 60), min_size=2, max_size=12))
def test_splits_are_stratified_by_class(counts):
    y = np.repeat(np.arange(len(counts)), counts)
    dataset = from_arrays(np.arange(len(y))[:, None], y)
    splits = dataset.train, dataset.valid, dataset.test

    def count_classes(split):
        return np.bincount(split.y, minlength=len(counts))

    assert dataset.classes == tuple(str(label) for label in range(len(counts)))
    assert np.array_equal(sum(count_classes(split) for split in splits), counts)
    for split in splits[1:]:
        assert (abs(count_classes(split) - 0.15 * np.array(counts)) < 1).all()
    assert count_classes(dataset.train).all()


def test_splits_are_disjoint_and_rows_keep_their_labels():
    dataset = from_arrays((np.arange(64)[:, None] >> np.arange(6)) & 1, np.arange(64) % 2)
    splits = dataset.train, dataset.valid, dataset.test
    rows = np.concatenate([split.x @ 2 ** np.arange(6) for split in splits])
    assert sorted(rows) == list(range(64))
    assert np.array_equal(rows % 2, np.concatenate([split.y for split in splits]))


def test_the_scaler_is_fitted_on_all_non_test_rows():
    plain, shifted = (from_arrays(X, Y, test=(X[:9] + shift, Y[:9])) for shift in (0.01, 100))
    assert np.array_equal(plain.scaler, shifted.scaler)
    assert (shifted.test.x == 1).all()
    train = from_arrays(np.random.default_rng(0).random((40, 50)), Y).train_and_valid.x
    np.testing.assert_allclose([train.min(0), 1 - train.max(0)], 0, atol=1e-6)


def test_the_fingerprint_depends_on_contents_and_not_on_the_name():
    perturbed = X.copy()
    perturbed[7, 1] += 1e-3
    datasets = [
        from_arrays(X, Y),
        from_arrays(perturbed, Y),
        from_arrays(X * 2, Y),
        from_arrays(X, 1 - Y),
        from_arrays(X, Y + 1),
        from_arrays(X, Y, sample_weight=1 + Y),
        from_arrays(X, Y, sample_weight=2 + Y),
        from_arrays(np.r_[X, X[:1] / 2 + 0.25], [*Y, None]),
        from_arrays(np.r_[X, X[1:2] / 2 + 0.25], [*Y, None]),
        from_arrays(X, Y, feature_names=("a", "b", "c")),
    ]
    assert len({dataset.fingerprint for dataset in datasets}) == len(datasets)
    assert from_arrays(X, Y, name="other").fingerprint == datasets[0].fingerprint


@pytest.mark.parametrize(
    ("x", "y", "keywords", "message"),
    [
        (X, Y * 0, {}, "only one class"),
        (X, X[:, 0], {}, "looks continuous"),
        (X[:3], ["a", "b", "c"], {}, "too few distinct rows to split in 3"),
        (X, np.full(40, np.nan), {}, "no value in any row"),
        (X, Y, {"sample_weight": np.r_[Y[:-1], -1]}, "row 40: a weight must be"),
        (X, Y, {"sample_weight": np.r_[Y[:-1], np.nan]}, "row 40: a weight must be"),
        (X, Y, {"sample_weight": 0 * Y}, "all zero"),
        (X, Y, {"sample_weight": Y[1:]}, "one weight for each of 40 rows"),
        (X, Y[:-1], {}, "one label for each of 40 rows"),
        (np.where(X[4, 1] == X, np.inf, X), Y, {}, "row 5, column '2': infinite"),
        (np.where(X[4, 1] == X, "x", X.astype(str)), Y, {}, "row 5, column '2': 'x' is text"),
        (X[:, 0], Y, {}, "rows × columns"),
        (X, Y, {"test": (X, Y)}, "same rows"),
        (X, Y, {"test": (X[:, :2], Y)}, "have 2 features, but the training rows 3"),
        (X, Y, {"valid": (X + 1, Y + 1)}, "'2', which no training row has"),
    ],
)
def test_invalid_arrays_raise_a_descriptive_error(x, y, keywords, message):
    with pytest.raises(InputError, match=message):
        from_arrays(x, y, **keywords)


@pytest.mark.parametrize("copy_count", [1, 20])
def test_a_class_of_one_distinct_row_is_trained_on(copy_count):
    dataset = from_arrays(X[np.r_[:39, [39] * copy_count]], np.r_[Y[:39], [7] * copy_count])
    assert np.count_nonzero(dataset.train.y == dataset.classes.index("7")) == copy_count


def test_splits_do_not_depend_on_row_order():
    table = pd.DataFrame({"u": X[:, 0], "town": np.resize(["Oslo", "Rome", "Bern"], 40)})
    forward, backward = (from_arrays(table[::step], Y[::step]) for step in (1, -1))
    assert forward.fingerprint == backward.fingerprint


def test_numeric_dataframe_columns_are_matched_by_name():
    train, test = (pd.DataFrame(rows, columns=["u", "v", "w"]) for rows in (X[:30], X[30:]))
    expected, actual = (
        from_arrays(train, Y[:30], test=(test[list(names)], Y[30:])) for names in ("uvw", "wuv")
    )
    np.testing.assert_array_equal(actual.test.x, expected.test.x)


def test_weights_stay_aligned_with_rows_and_are_not_features(write):
    table = pd.DataFrame(X).add_prefix("x").assign(kind=Y, w=1 + X[:, 0])
    dataset = load_dataset(write(table.to_csv(index=False)), weight_column="w")
    assert dataset.feature_names == ("x0", "x1", "x2")
    for split in (dataset.train, dataset.train_and_valid, dataset.test.select_rows(slice(3))):
        assert split.weight.dtype == np.float32
        np.testing.assert_allclose(
            scale(dataset.scaler, split.weight[:, None] - 1)[:, 0], split.x[:, 0], atol=1e-6
        )
    assert from_arrays(X, Y).train_and_valid.weight is None
