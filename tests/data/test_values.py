"""Categories keep their spelling, and only the documented cells are missing."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from adapted_dbn.data import from_arrays, load_dataset
from adapted_dbn.data.encoding.density_encoder import fit_density_encoder
from adapted_dbn.data.encoding.encoder import encode_cells
from adapted_dbn.data.io import delimited_rows
from adapted_dbn.data.raw_table import to_training_cells
from adapted_dbn.errors import InputError

LONG_CODES = [10**16 + offset for offset in range(1, 7)]


def make_table(values, row_count=120):
    column = pd.Series([values[n % len(values)] for n in range(row_count)], dtype=object)
    return pd.DataFrame({"size": np.arange(row_count) / 7, "code": column})


def load_code_column(path, **options):
    """Return the encoding of the second column, and its number of missing cells."""
    dataset = load_dataset(path, label_column="none", **options)
    missing_count = np.isnan(dataset.train.origin.table.numbers[:, 1]).sum()
    return dataset.encoder.columns[1], missing_count


@pytest.mark.parametrize(
    "values",
    [
        ["038.9", "38.9", "1E3", "1000", "INF", "V10"],
        ["038.9", "38.9", "250.00"],
        ["00501", "01234", "90210"],
        ["NA", "ZA", "None", "null"],
        ["1.50", "1.5", "other"],
        LONG_CODES,
        [*LONG_CODES, None],
    ],
)
@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_a_text_file_keeps_each_code(write, values, separator):
    text = make_table(values).to_csv(index=False, sep=separator, na_rep="?" * (separator == " "))
    column, _ = load_code_column(write(text), separator=separator)
    assert set(column.values) == set(values) - {None}


@pytest.mark.parametrize("late_value", ["007", "V10", str(LONG_CODES[0])])
def test_a_code_in_a_later_chunk_keeps_the_spelling_of_earlier_ones(write, monkeypatch, late_value):
    monkeypatch.setattr(delimited_rows, "CHUNK_CHARACTERS", 1000)
    table = make_table(["1.50", "1.5", "NA"], 600).assign(note='a, "b"')[["note", "code", "size"]]
    table.loc[570:, "code"] = late_value
    column, missing_count = load_code_column(write(table.to_csv(index=False)))
    assert (set(column.values), missing_count) == ({"1.50", "1.5", "NA", late_value}, 0)


@pytest.mark.parametrize(
    ("values", "missing_values", "expected_categories", "expected_missing_count"),
    [
        (["1", "2.5", "NA", "?"], None, set(), 60),
        (["1", "2.5", "NA", "-999"], "-999", set(), 60),
        (["a", "NA", "?", ""], None, {"a", "NA"}, 60),
        (["a", "NA", "?", ""], "NA", {"a", "?"}, 60),
        (["a", "NA", "?", ""], "", {"a", "NA", "?"}, 30),
    ],
)
def test_the_missing_values_of_a_text_file(
    write, values, missing_values, expected_categories, expected_missing_count
):
    path = write(make_table(values).to_csv(index=False))
    column, missing_count = load_code_column(path, missing_values=missing_values)
    assert (set(column.values), missing_count) == (expected_categories, expected_missing_count)


def test_a_marker_that_is_taken_as_a_category_gets_a_note(write):
    notes = load_dataset(write(make_table(["NA", "ZA"]).to_csv()), label_column="none").notes
    assert any("'code'" in note and "--missing_values: 'NA'" in note for note in notes)


@pytest.mark.parametrize(
    "values",
    [["NA", "?", "", " a", "a", None], ["1", "2", "None"], ["10001", "90210"], LONG_CODES],
)
def test_typed_text_is_kept_and_only_nulls_are_missing(tmp_path, values):
    table = make_table(values).infer_objects()
    table.to_parquet(tmp_path / "a.parquet")
    column, missing_count = load_code_column(tmp_path / "a.parquet")
    assert (set(column.values), missing_count) == (set(values) - {None}, table.code.isna().sum())
    assert from_arrays(table).encoder.columns[1] == column


def test_labels_that_differ_only_in_case_or_a_final_point_get_a_note():
    labels = ["ILL", "ill.", *["ill", "well"] * 19]
    notes = from_arrays(np.arange(40)[:, None], labels).notes
    assert notes[-1].endswith("almost alike: 'ILL', 'ill', 'ill.'.")


def test_a_header_that_recurs_after_many_rows_is_rejected(write):
    text = make_table(["a", "b"], 500).to_csv(index=False)
    with pytest.raises(InputError, match="line 502 repeats the header"):
        load_dataset(write(text * 2))


def test_measurements_with_a_text_dtype_are_numbers():
    table = make_table([*(f"{n}.5" for n in range(20)), " "])
    assert from_arrays(table).encoder.columns[1].kind == "number"


def test_numerals_that_could_be_codes_or_numbers_require_a_flag(write):
    path = write(make_table([f"{n * 37 % 100:03}" for n in range(100)]).to_csv(index=False))
    with pytest.raises(InputError, match=r"'code' could be codes or numbers.*--keep_columns=code"):
        load_code_column(path)
    assert load_code_column(path, keep_columns="code")[0].kind == "number"


def test_a_missing_value_in_test_rows_alone_does_not_change_the_encoder():
    x = np.random.default_rng(0).normal(size=(40, 2))
    y = np.arange(40) % 2
    complete, incomplete = (from_arrays(x, y, test=([[0.5, cell]], [0])) for cell in (0.5, np.nan))
    assert incomplete.encoder.columns == complete.encoder.columns
    np.testing.assert_array_equal(incomplete.train.x, complete.train.x)
    with_median = from_arrays(x, y, test=([[0.5, np.sort(x[:, 1])[19]]], [0]))
    np.testing.assert_array_equal(incomplete.test.x, with_median.test.x)


def test_encoding_one_row_takes_memory_linear_in_the_category_count():
    cells = to_training_cells(make_table([f"k{n}" for n in range(3000)], 15_000), (), None)
    encoder = fit_density_encoder(cells, 0, "table")
    assert encoder.width == 3001
    tracemalloc.start()
    encode_cells(encoder, cells.select_rows(slice(1)))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 3000 * 500
