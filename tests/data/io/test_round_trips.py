"""A table with text and missing values loads as the same dataset from every format."""

import csv

import numpy as np
import pandas as pd
import pytest

from adapted_dbn.data import from_arrays, load_dataset
from adapted_dbn.data.encoding.decoding import decode_table
from adapted_dbn.data.io import delimited_rows

WORDS = [
    "red",
    "dark blue",
    'a "b"',
    "x,y",
    "p;q",
    "two\nlines",
    "Zoë",
    "猫",
    "none",
    "-",
    "#1",
    "5'",
]
LABELS = ["001", "1", "tea", "a,b"]


def make_random_table(seed):
    rng = np.random.default_rng(seed)
    row_count = rng.integers(40, 90)
    generators = [
        lambda: rng.normal(size=row_count) * 10.0 ** rng.integers(-3, 6),
        lambda: rng.integers(-5, 30, row_count),
        lambda: rng.random(row_count) < 0.5,
        lambda: rng.choice(["yes", "no"], row_count),
        lambda: rng.choice(rng.choice(WORDS, 4, replace=False), row_count),
    ]
    choices = rng.permutation([0, 4, *rng.integers(5, size=3)])
    table = pd.DataFrame({f"c {n}": generators[choice]() for n, choice in enumerate(choices)})
    is_missing = rng.random(table.shape) < rng.choice([0, 0.1], table.shape[1])
    labels = np.resize(np.array([*rng.choice(LABELS, 2, replace=False)] * 3 + [None]), row_count)
    return table.astype(object).mask(is_missing).infer_objects().assign(kind=labels)


def write_padded_csv(table, path):
    quoted = table.to_csv(index=False, quoting=csv.QUOTE_ALL)
    path.write_text(quoted.replace('","', '",  "') + "\n,,,\n", encoding="utf-8")


def make_csv_writer(**keywords):
    return lambda table, path: table.to_csv(path, **{"index": False} | keywords)


def write_record_array(table, path):
    columns = {
        n: c if c.dtype.kind in "bif" else c.fillna("").to_numpy(str) for n, c in table.items()
    }
    np.save(path, np.rec.fromarrays(list(columns.values()), names=list(columns)))


FORMATS = [
    ("a.csv", make_csv_writer(), {}),
    ("a.csv", make_csv_writer(index=True, lineterminator="\r\n", encoding="utf-8-sig"), {}),
    ("a.csv", make_csv_writer(sep=";", decimal=","), {"decimal": ","}),
    (
        "a.csv",
        make_csv_writer(quoting=csv.QUOTE_NONNUMERIC, encoding="utf-16"),
        {"encoding": "utf-16"},
    ),
    ("a.csv", write_padded_csv, {}),
    ("a.tsv.gz", make_csv_writer(sep="\t"), {}),
    ("a.txt", make_csv_writer(sep="|", na_rep="NA"), {"unlabelled": "NA", "missing_values": "NA"}),
    ("a.data", make_csv_writer(sep=" ", na_rep="?"), {"separator": "space", "unlabelled": "?"}),
    ("a.parquet", lambda table, path: table.to_parquet(path), {}),
    ("a.npy", write_record_array, {}),
]


@pytest.mark.parametrize("seed", range(12))
def test_random_table_has_the_same_fingerprint_in_every_format(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(delimited_rows, "CHUNK_CHARACTERS", 1200 if seed % 2 else 10**6)
    table = make_random_table(seed)
    features = table.drop(columns="kind")
    expected = from_arrays(features, table.kind)
    for name, save, options in FORMATS:
        save(table, tmp_path / name)
        assert load_dataset(tmp_path / name, **options).fingerprint == expected.fingerprint, name
    np.savez(
        tmp_path / "a.npz",
        x=features.astype(object).where(features.notna(), "").to_numpy(str),
        y=table.kind.fillna("").to_numpy(str),
    )
    assert np.array_equal(load_dataset(tmp_path / "a.npz").train.x, expected.train.x)


@pytest.mark.parametrize("seed", range(6))
def test_training_rows_decode_to_the_saved_values(write, seed):
    table = make_random_table(seed)
    path = write(table.assign(row_number=table.index + 1).to_csv(index=False))
    dataset = load_dataset(path, weight_column="row_number")
    saved = table.iloc[dataset.train.weight.astype(int) - 1].reset_index(drop=True)
    assert [dataset.classes[label] for label in dataset.train.y] == saved.kind.tolist()
    for name, column in decode_table(
        dataset.encoder, dataset.train.x, dataset.feature_names
    ).items():
        if column.dtype.kind == "f":
            np.testing.assert_allclose(column, saved[name].astype(float), atol=1e-5 * column.std())
        else:
            assert column.fillna("").tolist() == saved[name].fillna("").tolist()


def test_headerless_text_table_keeps_its_first_row(write):
    table = pd.DataFrame(np.random.default_rng(0).choice(list("pqr"), (40, 4)))
    dataset = load_dataset(write(table.to_csv(index=False, header=False)))
    assert dataset.feature_names is None
    assert np.array_equal(dataset.train.x, from_arrays(table[[0, 1, 2]], table[3]).train.x)


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("attrition", "Attrition"),
        ("credit_data", "Status"),
        ("lending_club", None),
        ("penguins", "species"),
    ],
)
def test_real_table_matches_pandas_read_csv(data_dir, name, label):
    if not (path := data_dir / "tables" / f"{name}.csv.gz").exists():
        pytest.skip(f"the data directory has no {path.name}")
    dataset = load_dataset(path, label_column=label, missing_values="NA")
    table = pd.read_csv(path)
    labels = table.pop(dataset.label_column)
    assert dataset.fingerprint == from_arrays(table, labels).fingerprint
