"""`impute` returns every known cell unchanged, and samples have the dtypes of the input."""

import csv
import datetime
from decimal import Decimal
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from adapted_dbn import RBM, DBNClassifier, Grid, load_dataset, load_model
from adapted_dbn.data.training_table import make_table
from adapted_dbn.serialization.model_file import write_model
from tests import toys

ROW_COUNT = 64
SETTINGS = {"hidden": 9, "batch_size": 8, "cd_steps": 1, "jumps": 0}
DAYS = [datetime.date(2020, 1, day) for day in (3, 1, 2)]
INSTANTS = [datetime.datetime(2020, 1, day, microsecond=5000) for day in (3, 1, 2)]
DURATIONS = [datetime.timedelta(hours=hours) for hours in (5, 1, 30)]
TIMES = [datetime.time(hour, 30) for hour in (9, 1, 23)]
DECIMALS = [Decimal("1.10"), Decimal("-0.25"), Decimal("7.00")]
BYTES = [b"ab", b"\xff\x00", b"NA"]
WORDS = [["NA", "None", "ZA"], ["038.9", "38.9", "00501"], ["+ve", "-ve", 'a, "b"']]
LONG_CODES = [10**16 + offset for offset in (1, 2, 3)]


def make_arrow_levels(values, arrow_type):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values, arrow_type)))


# Each Series holds the levels of one column, in its dtype.
INTEGER_NAMES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FEATURE_LEVELS = [
    *(
        pd.Series([1, 2, 100], dtype=dtype)
        for name in INTEGER_NAMES
        for dtype in (name, name.title().replace("Ui", "UI"), f"{name}[pyarrow]")
    ),
    *(
        pd.Series([0.5, -1.25, 7], dtype=dtype)
        for dtype in ("float16", "float32", "float64", "Float32", "Float64", "Sparse[float64]")
    ),
    *(make_arrow_levels([0.5, -1.25, 7], t) for t in (pa.float32(), pa.float64())),
    make_arrow_levels(np.float16([0.5, -1.25, 7]), pa.float16()),
    *(pd.Series([True, False], dtype=d) for d in (bool, "boolean", "bool[pyarrow]", object)),
    *(pd.Series(LONG_CODES, dtype=d) for d in ("int64", "UInt64", "int64[pyarrow]", "category")),
    *(
        pd.Series(words, dtype=dtype)
        for words in WORDS
        for dtype in ("str", object, "string[python]", "string[pyarrow]", "category")
    ),
    *(make_arrow_levels(WORDS[0], t) for t in (pa.string(), pa.large_string())),
    make_arrow_levels(WORDS[1], pa.dictionary(pa.int8(), pa.string())),
    *(make_arrow_levels(BYTES, t) for t in (pa.binary(), pa.large_binary(), pa.binary(2))),
    *(make_arrow_levels(DECIMALS, t) for t in (pa.decimal128(5, 2), pa.decimal256(40, 2))),
    *(pd.Series(values, dtype=object) for values in (DECIMALS, BYTES)),
    pd.Series(pd.Categorical(["low", "high", "mid"], ["low", "mid", "high"], ordered=True)),
    *(pd.Series(v, dtype="category") for v in ([30, 4, 100], [0.5, 2.0, 3.25], [True, False])),
    *(pd.Series(values, dtype="category") for values in (DAYS, INSTANTS, DURATIONS, TIMES)),
    pd.Series(pd.period_range("2020-01", periods=3, freq="M"), dtype="category"),
    pd.Series(pd.cut([1, 20, 70], [0, 18, 65, 99])),
]
# A model refuses these dtypes, and `impute` must pass them through.
UNUSED_LEVELS = [
    *(pd.Series(values) for values in (INSTANTS, DURATIONS, DAYS, TIMES, [[1, 2], [], [3]])),
    pd.Series(INSTANTS).dt.tz_localize("Asia/Tokyo"),
    pd.Series(pd.period_range("2020-01", periods=3, freq="M")),
    pd.Series(pd.interval_range(0, 3)),
    pd.Series([1 + 2j, 3j]),
    *(make_arrow_levels(DAYS, t) for t in (pa.date32(), pa.date64())),
    *(make_arrow_levels(TIMES, t) for t in (pa.time32("ms"), pa.time64("ns"))),
    *(make_arrow_levels(INSTANTS, pa.timestamp(u, z)) for u, z in (("ms", None), ("ns", "UTC"))),
    make_arrow_levels(DURATIONS, pa.duration("us")),
    *(make_arrow_levels([[1, 2], [3, 4]], t(pa.int8())) for t in (pa.list_, pa.large_list)),
    make_arrow_levels([{"a": 1}, {"a": 2}], pa.struct([("a", pa.int64())])),
    make_arrow_levels([[("a", 1)], []], pa.map_(pa.string(), pa.int64())),
    make_arrow_levels([None], pa.null()),
]


def draw_table(all_levels, prefix, rng, missing_fraction):
    """Draw rows of `all_levels`, with nulls in each column whose dtype has them."""
    columns = {}
    for index, levels in enumerate(all_levels):
        codes = rng.permutation(ROW_COUNT) % len(levels)
        if not (isinstance(levels.dtype, np.dtype) and levels.dtype.kind in "biu"):
            codes[rng.random(ROW_COUNT) < missing_fraction] = -1
        columns[f"{prefix}{index}"] = levels.reindex(codes).reset_index(drop=True)
    return pd.DataFrame(columns)


def draw_incomplete_table(seed):
    rng = np.random.default_rng(seed)
    parts = draw_table(FEATURE_LEVELS, "f", rng, 0.1), draw_table(UNUSED_LEVELS, "u", rng, 0.1)
    table = pd.concat(parts, axis=1)
    return table[rng.permutation(table.columns)].set_axis(rng.integers(9, size=ROW_COUNT))


def select_parquet_columns(table):
    """Drop the dtypes that pyarrow does not write."""
    names = []
    for name in table:
        try:
            pq.write_table(pa.table(table[[name]]), pa.BufferOutputStream())
            names.append(name)
        except (TypeError, pa.ArrowException):
            pass
    assert len(names) >= table.shape[1] - 4
    return table[names]


def train_model(table):
    return RBM(epochs=1, random_state=0, **SETTINGS).fit(table)


TRAINING_TABLE = draw_table(FEATURE_LEVELS, "f", np.random.default_rng(0), 0.05)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.npz"
    train_model(TRAINING_TABLE).save(path)
    return path


@pytest.fixture(scope="module")
def file_model_path(tmp_path_factory):
    """Return the paths of a model and of the Parquet file that it was trained on."""
    directory = tmp_path_factory.mktemp("file")
    select_parquet_columns(TRAINING_TABLE).to_parquet(directory / "train.parquet")
    table = make_table(load_dataset(directory / "train.parquet", label_column="none"), True)
    # A whole grid would spend a minute on the likelihood of these rows.
    fitted = RBM()._fit_table(table, Grid(methods="rbm", pretrain_epochs=1, **SETTINGS), 0)
    write_model(directory / "model.npz", fitted.model)
    return directory / "model.npz", directory / "train.parquet"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_impute_keeps_every_known_cell_and_dtype_of_a_dataframe(model_path, seed):
    table = draw_incomplete_table(seed)
    original = table.copy()
    imputed = load_model(model_path).impute(table, draw=bool(seed), random_state=seed)
    pd.testing.assert_frame_equal(table, original)
    assert (imputed.columns.equals(table.columns), imputed.index.equals(table.index)) == (1, 1)
    assert imputed[TRAINING_TABLE.columns].notna().all(axis=None)
    for name, column in table.items():
        rows = np.flatnonzero(column.notna() | (name not in TRAINING_TABLE))
        pd.testing.assert_series_equal(
            imputed[name].take(rows), column.take(rows), check_exact=True
        )


@pytest.mark.slow
def test_samples_have_each_dtype_and_only_its_categories(model_path):
    model = load_model(model_path)
    samples = model.sample(100, steps=2, random_state=0)
    assert samples.notna().all(axis=None)
    for (name, column), encoding in zip(
        TRAINING_TABLE.items(), model.encoder_.columns, strict=True
    ):
        assert samples[name].dtype == column.dtype, name
        if encoding.is_categorical:
            assert set(samples[name]) == set(column.dropna()), name


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_impute_keeps_every_known_cell_and_type_of_arrow_data(command, file_model_path, seed):
    model_path, _ = file_model_path
    select_parquet_columns(draw_incomplete_table(seed)).to_parquet("in.parquet")
    table = pq.read_table("in.parquet")
    assert (
        command("impute", f"--model={model_path}", "--data=in.parquet", "--out=o.parquet")[0] == 0
    )
    for imputed in (pq.read_table("o.parquet"), load_model(model_path).impute(table)):
        assert imputed.schema.equals(table.schema)
        assert imputed.schema.pandas_metadata == table.schema.pandas_metadata
        for name, column in zip(table.column_names, table.columns, strict=True):
            is_known = column.is_valid()
            assert imputed[name].filter(is_known).to_pylist() == column.drop_null().to_pylist()
            assert imputed[name].null_count == (0 if name in TRAINING_TABLE else column.null_count)
    assert command("impute", f"--model={model_path}", "--data=in.parquet")[0] == 0
    text = pd.read_csv("imputed.csv", dtype=str, keep_default_na=False)
    for name in (field.name for field in table.schema if pa.types.is_integer(field.type)):
        pairs = zip(text[name], table[name].to_pylist(), strict=True)
        assert all(cell == str(value) for cell, value in pairs if value is not None)


@pytest.mark.slow
def test_samples_have_the_types_of_a_parquet_file(command, file_model_path):
    model_path, data_path = file_model_path
    assert command("sample", f"--model={model_path}", "--steps=2", "--out=out.parquet")[0] == 0
    assert pq.read_schema("out.parquet").equals(pq.read_schema(data_path))
    assert pd.read_parquet("out.parquet", columns=["f1", "f2"]).dtypes.tolist() == ["Int8", "int8"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_impute_keeps_every_known_cell_of_a_text_file(command, model_path, seed):
    table = draw_incomplete_table(seed)
    table.to_csv("in.csv")
    flags = f"--model={model_path}", "--data=in.csv"
    assert command("impute", *flags)[0] == command("impute", *flags, "--out=out.parquet")[0] == 0
    cells, imputed = (
        np.array(list(csv.reader(Path(name).read_text().splitlines())))
        for name in ("in.csv", "imputed.csv")
    )
    is_feature = np.isin(cells[0], TRAINING_TABLE.columns)
    np.testing.assert_array_equal(imputed != cells, (cells == "") & is_feature)
    written = pq.read_table("out.parquet").to_pydict()
    for name, *column in cells.T.tolist():
        for cell, value in zip(column, written[name], strict=True):
            assert cell in ("", str(value)) or float(cell) == value


def make_measurements():
    return pd.DataFrame(toys.make_patterns(60)[0] + np.random.default_rng(0).random((60, 12)))


@pytest.fixture(scope="module")
def classifier():
    table = make_measurements().add_prefix("x")
    model = DBNClassifier("prop1", 9, 3, 9, 8, 0, bins=0, validation_fraction=0)
    return model.fit(table, toys.make_patterns(60)[1])


def test_a_value_that_is_first_missing_at_prediction_takes_the_training_median(classifier):
    table = make_measurements().add_prefix("x")
    expected = classifier.predict_proba(table.assign(x3=np.sort(table.x3)[29]))
    np.testing.assert_allclose(classifier.predict_proba(table.assign(x3=np.nan)), expected, 1e-5)


def test_an_arrow_table_is_matched_by_name(classifier):
    table = make_measurements().add_prefix("x")
    actual = classifier.predict_proba(pa.table(table.iloc[:, ::-1]))
    np.testing.assert_allclose(actual, classifier.predict_proba(table), atol=1e-6)


def test_bfloat16_is_read_as_float32():
    x = jnp.asarray(make_measurements().to_numpy(), jnp.bfloat16)
    models = [
        DBNClassifier("prop1", 9, 3, 9, 8, 0, bins=0, validation_fraction=0).fit(rows, x[:, 0] > 1)
        for rows in (x, np.float32(x))
    ]
    np.testing.assert_array_equal(
        models[0].predict_proba(x), models[1].predict_proba(np.float32(x))
    )


def test_samples_of_scaled_columns_are_not_their_extremes(classifier):
    samples = classifier.sample(100, steps=30, random_state=0)
    table = make_measurements().add_prefix("x")
    assert samples.nunique().min() > 10
    assert ((samples > table.min() + 1e-6) & (samples < table.max() - 1e-6)).all(axis=None)


def test_predict_writes_a_row_for_each_row_and_copies_columns_as_typed(command, classifier):
    classifier.save("model.npz")
    table = make_measurements().add_prefix("x")[:5].assign(id=["-", "007", "-", "NA", "=1+1"])
    table.iloc[[0, 2]] = None
    table.to_csv("in.csv", index=False)
    stdout = command("predict", "--model=model.npz", "--data=in.csv", "--copy_columns=id")[1]
    assert "Some rows have no value" in stdout
    output = pd.read_csv("predictions.csv", keep_default_na=False)
    assert output.iloc[:, 0].tolist() == ["", "007", "", "NA", "'=1+1"]
    np.testing.assert_allclose(output.iloc[:, 2:], classifier.predict_proba(table), atol=1e-6)
    error = command("predict", "--model=model.npz", "--data=in.csv", "--copy_columns=key")[2]
    assert "--copy_columns=key is neither a column name" in error


@pytest.mark.slow
def test_impute_fills_text_markers_only_if_they_are_listed(command):
    table = toys.make_mixed_table(64).replace("Oslo", "+ve")
    with pytest.warns(UserWarning, match="Nothing can be learned from column.*'weight'"):
        model = train_model(table.assign(weight=np.nan))
    model.save("model.npz")
    Path("in.csv").write_text("town,rent,car,weight,zip\n,,,,\nNA,NA,?,,00501\n")
    status, output, _ = command("impute", "--model=model.npz", "--data=in.csv")
    assert (status, "Filled 5 cells" in output) == (0, True)
    assert "'town' keeps 'NA'" in output
    assert "'weight' keeps its missing values" in output
    assert Path("imputed.csv").read_text().splitlines()[2].startswith("NA,")
    flags = "--model=model.npz", "--data=in.csv", "--missing_values=NA,?"
    assert "Filled 6 cells" in command("impute", *flags)[1]
    marked = table[:2].assign(rent=["?", None], weight=1.0)
    assert model.impute(marked).rent.map(str.isdigit).tolist() == [False, True]
    assert command("sample", "--model=model.npz", "--steps=2")[0] == 0
    towns = load_dataset("samples.csv", label_column="none").encoder.columns[0].values
    assert set(towns) == set(table.town)
