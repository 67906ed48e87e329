import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapted_dbn.data import fit_scaler, from_arrays, load_dataset, scale
from adapted_dbn.data.cells import Cells
from adapted_dbn.data.encoding.decoding import decode_table
from adapted_dbn.data.encoding.distribution_shift import detect_distribution_shift
from adapted_dbn.data.encoding.encoder import MAX_CATEGORIES, encode_cells, fit_encoder
from adapted_dbn.data.encoding.streaming import update_stream_encoder
from adapted_dbn.data.raw_table import to_matching_cells, to_training_cells

TABLE = pd.DataFrame(
    {
        "size": [0, 10, None, 5, 5, 10, 0],
        "smokes": ["no", "yes", "no", "no", "yes", "no", "no"],
        "town": ["Oslo", "Rome", "Oslo", "Rome", "Bern", None, "Oslo"],
        "flag": [-1, 1, 1, 1, -1, 1, 1],
        "empty": np.nan,
    }
)


def fit_table_encoder(table):
    return fit_encoder(to_training_cells(table, (), None))


def make_cells(encoder, table):
    return to_matching_cells(table, len(encoder.columns), encoder.categorical, None)


def test_each_column_kind_has_the_expected_units():
    encoder = fit_table_encoder(TABLE)
    kinds = ["number", "two-valued", "category", "two-valued", "category"]
    assert [column.kind for column in encoder.columns] == kinds
    assert list(map(list, encoder.units)) == [[0, 1], [2], [3, 4, 5, 6], [7], []]
    # size, missing; smokes; Oslo, Rome, rare, missing; flag
    assert encode_cells(encoder, make_cells(encoder, TABLE))[[0, 1, 2, 4, 5]].tolist() == [
        [0, 0, 0, 1, 0, 0, 0, 0],
        [1, 0, 1, 0, 1, 0, 0, 1],
        [0.5, 1, 0, 1, 0, 0, 0, 1],
        [0.5, 0, 1, 0, 0, 1, 0, 0],
        [1, 0, 0, 0, 0, 0, 1, 1],
    ]


def test_unknown_values_are_encoded_and_reported():
    encoder = fit_table_encoder(TABLE)
    rows = [["n/a", "maybe", "Lima", None, 3], [5, " YES", "oslo ", -1, "x"]]
    cells = make_cells(encoder, pd.DataFrame(rows))
    assert encode_cells(encoder, cells).tolist() == [
        [0.5, 1, 0.5, 0, 0, 1, 0, 1],
        [0.5, 0, 1, 1, 0, 0, 0, 0],
    ]
    assert list(detect_distribution_shift(encoder, cells, list(TABLE)).values()) == [
        "Column 'smokes' has values that the model does not know: 'maybe'."
    ]


def test_decoding_inverts_encoding():
    encoder = fit_table_encoder(TABLE)
    decoded = decode_table(encoder, encode_cells(encoder, make_cells(encoder, TABLE)), list(TABLE))
    pd.testing.assert_frame_equal(decoded, TABLE.replace("Bern", "(rare)"), check_dtype=False)


def test_categories_that_differ_only_in_case_stay_distinct():
    (column,) = fit_table_encoder(pd.DataFrame({"genotype": ["AA", "Aa", "aa"] * 3})).columns
    assert column.values == ("AA", "Aa", "aa")


def test_mixed_numbers_and_text_and_age_ranges_are_categorical():
    table = pd.DataFrame(
        {"doors": ["2", "4.0", "more"] * 3, "age": ["18_24", "25_34", "35_44"] * 3}
    )
    assert [column.values for column in fit_table_encoder(table).columns] == [
        ("2", "4.0", "more"),
        ("18_24", "25_34", "35_44"),
    ]


def test_many_categories_are_capped_and_an_identifier_gets_no_unit():
    shops = [f"shop {n}" for n in range(300) for _ in range(5 + (n >= 100))]
    shop, serial = fit_table_encoder(
        pd.DataFrame({"shop": shops, "serial": [f"s{n}" for n in range(1700)]})
    ).columns
    assert set(shop.values) == {f"shop {n}" for n in range(300 - MAX_CATEGORIES, 300)}
    assert (shop.rare, serial.width) == (True, 0)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_numeric_columns_without_missing_values_are_only_scaled(dtype):
    x = (10 * np.random.default_rng(0).lognormal(sigma=[0, 0.1, 1], size=(300, 3))).astype(dtype)
    encoder = fit_encoder(Cells(x))
    assert encoder.only_scales
    assert np.array_equal(encode_cells(encoder, Cells(x)), scale(fit_scaler(x), x))


def test_categories_and_fill_values_are_fitted_on_training_rows_only():
    train = pd.DataFrame({"town": ["Oslo", "Rome", "Bern"] * 7, "size": np.arange(21.0)})
    test = pd.DataFrame({"size": [np.nan] + [99] * 5, "town": "Lima"})
    dataset = from_arrays(
        train,
        np.arange(21) % 2,
        valid=(train.assign(size=0.5), np.arange(21) % 2),
        test=(test, [0] * 6),
    )
    assert dataset.test.x[:2].tolist() == [[0, 0, 0, 0.5], [0, 0, 0, 1]]
    assert sum("'Lima'" in note or "far outside" in note for note in dataset.notes) == 2


def test_a_value_missing_only_in_held_out_rows_is_imputed():
    x = np.arange(21.0)[:, None]
    dataset = from_arrays(
        x, np.arange(21) % 2, valid=(x + 0.5, np.arange(21) % 2), test=([[np.nan]], [0])
    )
    assert dataset.test.x.tolist() == [[0.5]]


def test_coded_categories_by_flag_and_by_dtype_agree(write):
    table = pd.DataFrame(
        {"ward": [30, 4, 100] * 10, "size": np.arange(30) / 7, "kind": [0, 1] * 15}
    )
    dataset = load_dataset(write(table.to_csv()), categorical_columns="ward")
    assert dataset.encoder.columns[0].values == (4, 30, 100)
    declared = table[["ward", "size"]].astype({"ward": "category"})
    assert from_arrays(declared, table.kind).fingerprint == dataset.fingerprint


@pytest.mark.parametrize(("factor", "is_out_of_range"), [(1, False), (1000, True), (0.001, True)])
def test_rescaled_columns_are_reported_and_single_outliers_are_not(factor, is_out_of_range):
    train, new_rows = np.random.default_rng(0).normal(10, 1, (2, 50, 4))
    new_rows[0, 1] = 1e6
    messages = detect_distribution_shift(
        fit_encoder(Cells(train)), Cells(new_rows * [1, 1, factor, 1]), None
    )
    assert ["column(s) '3' lie far outside" in text for text in messages.values()] == [
        True
    ] * is_out_of_range


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6))
def test_a_widened_encoder_clips_no_row_of_any_batch(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(sigma=[0.1, 1, 2], size=(40, 3)) * (rng.random((40, 3)) < 0.5)
    x[:10, 0] = 0
    x[0, 1] = 2
    encoder = None
    for batch_index, rows in enumerate(np.split(x, 4)):
        encoder = update_stream_encoder(
            encoder, Cells(rows), not batch_index, bins=0, data_kind="table"
        )
    encoded = encode_cells(encoder, Cells(x))
    np.testing.assert_allclose(decode_table(encoder, encoded), x, atol=1e-6 * x.max())
    np.testing.assert_allclose([encoded.min(0), 1 - encoded.max(0)], 0, atol=1e-6)
