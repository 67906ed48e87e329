import gzip

import numpy as np
import pandas as pd
import pytest

from adapted_dbn.data import cells, fit_scaler, from_arrays, load_dataset, read_features, scale
from adapted_dbn.data.io import delimited_rows, whole_table
from adapted_dbn.errors import InputError

NAMES = ("width", "height", "mass")
X = np.random.default_rng(0).integers(-400, 4000, size=(30, 3)) / 8
LABELS = ["café"] * 10 + ["soda"] * 10 + ["tea"] * 10
Y = np.repeat([0, 1, 2], 10)
FRAME = pd.DataFrame(X, columns=NAMES).assign(kind=LABELS)
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)
DECIMAL_COMMA_CSV = CLEAN.replace(",", ";").replace(".", ",")
R_TABLE = HEADER + "".join(f'"{7 * n}",{line}' for n, line in enumerate(LINES))


def compute_fingerprint(names=NAMES, labels=LABELS):
    return from_arrays(X, labels, feature_names=names).fingerprint


def insert_csv_line(line):
    return HEADER + "".join([*LINES[:3], line + "\n", *LINES[3:]])


def prepend_column(values):
    return FRAME.assign(new=values)[["new", *FRAME]].to_csv(index=False)


def read_all_features(*arguments, **options):
    return np.concatenate(list(read_features(*arguments, **options)))


EQUIVALENT_FILES = {
    "clean": (CLEAN, {}),
    "semicolons": (CLEAN.replace(",", ";"), {}),
    "decimal commas": (DECIMAL_COMMA_CSV, {"decimal": ","}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "spaces": (CLEAN.replace(",", "  "), {"separator": "space"}),
    "byte-order mark": ("\ufeff" + CLEAN, {}),
    "crlf": (CLEAN.replace("\n", "\r\n"), {}),
    "cr": (CLEAN.replace("\n", "\r"), {}),
    "blank rows": ("\n" + CLEAN.replace("\n", "\n\n , ,,\n"), {}),
    "empty last columns": (CLEAN.replace("\n", ",,\n"), {}),
    "title": ("Drinks, by size\n\n" + CLEAN, {"header": "3"}),
    "padded cells": (CLEAN.replace(",", " , ").replace("\n", " \n"), {}),
    "quoted": (FRAME.to_csv(index=False, quoting=1), {}),
    "cp1252": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "label first": (FRAME[["kind", *NAMES]].to_csv(index=False), {"label_column": "kind"}),
    "label in capitals": (CLEAN, {"label_column": "KIND"}),
    "label by position": (FRAME[["kind", *NAMES]].to_csv(index=False), {"label_column": "1"}),
    "pandas index": (FRAME.set_axis(FRAME.index * 3).to_csv(), {}),
    "index saved twice": (FRAME.rename_axis("Unnamed: 0").reset_index().to_csv(), {}),
    "named counter": (FRAME.rename_axis("sample").to_csv(), {"ignore_columns": "sample"}),
    "text identifier": (
        FRAME.set_axis([f"A-{7 * n}" for n in range(30)]).rename_axis("lot").to_csv(),
        {},
    ),
    "empty named column": (FRAME.assign(spare="NA")[["spare", *FRAME]].to_csv(index=False), {}),
    "id after the label": (FRAME.assign(id=range(30)).to_csv(index=False), {}),
    "id column": (FRAME.set_axis(FRAME.index * 3).rename_axis("PatientId").to_csv(), {}),
    "r row names": (R_TABLE, {}),
}
INVALID_FILES = {
    "decimal commas": (DECIMAL_COMMA_CSV, "line 2, column 'width'.*--decimal=,"),
    "bare decimal commas": (DECIMAL_COMMA_CSV.partition("\n")[2], "--separator|--decimal"),
    "title": ("Drinks\n" + CLEAN, "line 1 .*--header=N"),
    "padded title": ("Drinks,,,\n" + CLEAN, "line 1 .*--header=N"),
    "cp1252": (CLEAN.encode("cp1252"), "--encoding"),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding"),
    "counting header": ("0,1,2,3\n" + BODY, "--header=yes"),
    "numeric header": ("400,410,420,kind\n" + BODY, "--header=yes"),
    "missing value in the first row": ("1.5,?,2.5,tea\n" + BODY, "--header=no"),
    "amounts": (CLEAN.replace("\n", "\n$")[:-1], r"line 2, column 'width': '\$417.75' is text"),
    "dates": (
        prepend_column([f"2024-03-{n + 1:02}" for n in range(30)]),
        "dates.*--ignore_columns=new",
    ),
    "repeated dates": (
        prepend_column(["1/2/24", "3 Mar 2024"] * 15),
        "dates.*--ignore_columns=new",
    ),
    "free text": (
        prepend_column([f"came {n} times" for n in range(30)]),
        "free text.*--ignore_columns=new",
    ),
    "repeated header": ("hue,size,kind\nred,big,a\nblue,wee,b\n" * 9, "line 4 repeats the header"),
    "totals": (CLEAN + f",{X[:, 1].sum()},,\n", "line 32 contains the column totals"),
    "NUL": (insert_csv_line("1\x002,2,3,tea"), "NUL"),
    "infinite value": (insert_csv_line("1,2,-inf,tea"), "line 5, column 'mass': infinite"),
    "text feature": (insert_csv_line("wide,2,3,tea"), "line 5, column 'width': 'wide' is text"),
    "short row with a quoted comma": (CLEAN + BODY * 4 + '1,2,"t,ea"', "line 152 has 3 cells"),
    "short row and long row": (CLEAN + BODY * 4 + "1,2,3\n1,2,3,4,tea", "line 152 has 3 cells"),
    "short row": (insert_csv_line("1,2,tea"), "line 5 has 3 cells"),
    "long row": (insert_csv_line("1,2,3,4,tea"), "line 5 has 5 cells"),
    "long first row": (HEADER + "1,2,3,4,tea\n" + BODY, "line 2 has 5 cells"),
    "open quote": (insert_csv_line('1,2,3,"tea'), "line 5: a quote"),
    "one class": (HEADER + "".join(LINES[:10]), "only one class"),
    "continuous label": (FRAME[list(NAMES)].to_csv(), "'mass' looks continuous"),
    "repeated name": (CLEAN.replace("mass", "width"), "more than one column is named 'width'"),
    "nameless column": (CLEAN.replace("height", ""), "column 2 has values but no name"),
    "empty": ("", "no rows"),
    "header alone": (HEADER, "no rows below the header"),
}


@pytest.mark.parametrize(("content", "options"), EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_csv_dialects_have_the_same_fingerprint(write, content, options):
    assert load_dataset(write(content), **options).fingerprint == compute_fingerprint()


@pytest.mark.parametrize(("content", "message"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_invalid_or_ambiguous_csv_raises_a_one_line_error(write, content, message):
    with pytest.raises(InputError, match=rf"rows\.csv: .*({message})") as error:
        load_dataset(write(content))
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("lines_per_block", [64, 1000])
def test_later_chunks_are_parsed_and_validated_like_the_first(write, monkeypatch, lines_per_block):
    monkeypatch.setattr(delimited_rows, "CHUNK_CHARACTERS", 60 * lines_per_block)
    rng = np.random.default_rng(0)
    raw_labels = ["001", " 001 ", ' "001"', "001,", "001\n", "001\n,,,", '"001\n"', "#1", "1"]
    probabilities = [0.4, 0.02, *[0.002] * 5, 0.17, 0.4]
    choices = rng.choice(len(raw_labels), size=3000, p=probabilities)
    x = rng.normal(size=(3000, 3))
    rows = (f"{a}, {b},{c},{raw_labels[n]}\n" for (a, b, c), n in zip(x, choices, strict=True))
    text = HEADER + "".join(rows)
    labels = np.array(["001"] * 7 + ["#1", "1"])[choices]
    expected = from_arrays(x, labels, feature_names=NAMES)
    assert load_dataset(write(text)).fingerprint == expected.fingerprint
    for bad_row in ("1,inf,3,1", "1,x,3,1", "1,2,3", "1,2,3,4,1"):
        with pytest.raises(InputError, match=f"line {len(text.splitlines()) + 91}\\b"):
            load_dataset(write(text + BODY * 3 + bad_row))


@pytest.mark.parametrize("index", [False, True])
def test_headerless_file_keeps_its_first_row(write, index):
    dataset = load_dataset(write(FRAME.to_csv(header=False, index=index)))
    assert dataset.fingerprint == compute_fingerprint(names=None)


def test_notes_report_the_inferred_column_roles(write):
    dataset = load_dataset(write(FRAME.to_csv()))
    assert (dataset.name, dataset.label_column) == ("rows.csv", "kind")
    assert dataset.classes == ("café", "soda", "tea")
    assert "label is column 'kind'" in dataset.notes[0]
    assert "Column 1 ('') is a row index" in dataset.notes[1]


def test_label_strings_are_preserved(write):
    labels = ["001", "1", "1.5", 'a, "b"', "=1+1", "猫"]
    dataset = load_dataset(write(FRAME.assign(kind=labels * 5).to_csv()))
    assert dataset.classes == tuple(sorted(labels))


def test_booleans_are_parsed_as_numbers(write):
    dataset = load_dataset(write(FRAME.assign(width=Y == 2).to_csv()))
    assert np.array_equal(dataset.train.x[:, 0], dataset.train.y == dataset.classes.index("tea"))


def test_decimal_point_is_rejected_with_decimal_comma(write):
    with pytest.raises(InputError, match=r"line 32, column 'width': '1\.234' is not a plain"):
        load_dataset(write(DECIMAL_COMMA_CSV + "1.234;2;3;tea\n"), decimal=",")


def test_every_format_gives_the_same_dataset(tmp_path):
    FRAME.to_csv(tmp_path / "a.tsv.gz", sep="\t")
    FRAME.set_axis(FRAME.index.to_numpy() ** 2).astype({"kind": "category"}).to_parquet(
        tmp_path / "a.parquet"
    )
    np.savez(tmp_path / "a.npz", X=X, labels=LABELS)
    np.savetxt(tmp_path / "a.amat", np.c_[X, Y], fmt="  %g\t")
    np.save(tmp_path / "a.npy", np.c_[X, Y].astype(">f4"))
    assert {path.name: load_dataset(path).fingerprint for path in tmp_path.glob("a.*")} == {
        "a.tsv.gz": compute_fingerprint(),
        "a.parquet": compute_fingerprint(),
        "a.npz": compute_fingerprint(names=None),
        "a.npy": compute_fingerprint(names=None, labels=Y),
        "a.amat": compute_fingerprint(names=None, labels=Y),
    }


def test_npz_supports_predefined_image_splits(tmp_path):
    images = np.random.default_rng(0).integers(2, size=(30, 4, 5), dtype=np.uint8)
    np.savez(tmp_path / "a.npz", x_train=images, y_train=Y, test_x=images[::3], test_y=Y[::3])
    dataset = load_dataset(tmp_path / "a.npz")
    assert np.array_equal(dataset.test.x, images[::3].reshape(10, 20))
    assert dataset.image_shape == (4, 5)


def test_separate_files_are_matched_by_name_and_not_resplit(write):
    train, valid, test = FRAME[::3], FRAME[1::3], FRAME[2::3]
    dataset = load_dataset(
        write(train.to_csv(index=False)),
        valid_file=write(valid[valid.columns[::-1]].to_csv(), "valid.csv"),
        test_file=write(test.to_csv(index=False), "test.csv"),
    )
    assert np.array_equal(dataset.train.y, Y[::3])
    assert np.array_equal(dataset.valid.x, scale(fit_scaler(X[::3]), X[1::3]))
    assert np.array_equal(dataset.test.y, Y[2::3])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-30], "truncated"),
        ("a.parquet", FRAME.to_parquet()[:-30], "truncated"),
        ("a.npz", b"PK\x03\x04", "truncated"),
        ("a.parquet", FRAME.assign(mass=[[1]] * 30).to_parquet(), "'mass' must hold one number"),
        ("a.npy", b"\x93NUMPY\x01\x00", "damaged"),
        (
            "a.parquet",
            FRAME.assign(mass=pd.Timestamp(2020, 1, 1)).to_parquet(),
            "'mass' holds dates",
        ),
        ("a.amat", "1 2 0\n\n3 4\n", "line 3 has 2 cells"),
        ("a.amat", BODY.replace(",", " ") + "3 x 1 tea", "line 31, column '2': 'x' is text"),
        ("a.xlsx", "", "unsupported file suffix '.xlsx'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_non_csv_file_error_names_the_cause(write, name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        load_dataset(write(content, name))


def test_pickled_arrays_are_rejected(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=np.array(LABELS, object))
    with pytest.raises(InputError, match="numbers and strings only"):
        load_dataset(tmp_path / "a.npz")


def test_file_exceeding_memory_is_rejected_before_eof(write, monkeypatch):
    monkeypatch.setattr(delimited_rows, "CHUNK_CHARACTERS", 10_000)
    monkeypatch.setattr(whole_table, "get_available_bytes", lambda: 1e6)
    with pytest.raises(InputError, match=r"needs about 3 MB of memory, but 1 MB is available"):
        load_dataset(write(HEADER + BODY * 2000 + "ragged\n"))


@pytest.mark.parametrize(
    ("content", "expected", "label"),
    [
        (CLEAN, NAMES, "kind"),
        (FRAME[["mass", "width", "height"]].to_csv(), NAMES, "kind"),
        (FRAME.assign(kind="", comment="new").to_csv(), NAMES, "kind"),
        (BODY, NAMES, "4"),
        (CLEAN.upper().replace(",", ", "), NAMES, "kind"),
        (FRAME.rename_axis("No").to_csv(), 3, "kind"),
        (FRAME[list(NAMES)].to_csv(header=False, index=False), 3, "4"),
        (FRAME.assign(kind=Y)[["kind", *NAMES]].to_csv(header=False, index=False), 3, "1"),
        (FRAME.assign(label=Y)[["label", *NAMES]].to_csv(index=False), 3, None),
        (pd.DataFrame(X).to_csv(), ("0", "1", "2"), "3"),
    ],
    ids=lambda _: "",
)
def test_read_features_selects_the_expected_columns(write, content, expected, label):
    assert np.array_equal(read_all_features(write(content), expected, label), X)


@pytest.mark.parametrize(
    ("content", "expected", "message"),
    [
        (CLEAN.replace("mass", "weight"), NAMES, r"missing column\(s\) 'mass'.*found .*'weight'"),
        (CLEAN, 7, "expected 7 feature columns.*found 3"),
        (
            FRAME.assign(kind=Y).to_csv(header=False, index=False),
            NAMES,
            "found 4.*--label_column or --ignore_columns",
        ),
        (FRAME.assign(sort=Y)[["sort", *NAMES]].to_csv(index=False), 3, "found 4.*--label_column"),
        (insert_csv_line("1,,3,tea"), NAMES, "line 5, column 'height': missing value"),
    ],
    ids=lambda _: "",
)
def test_read_features_error_names_expected_and_actual_columns(write, content, expected, message):
    with pytest.raises(InputError, match=message):
        read_all_features(write(content), expected, "kind")


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.npz", "a.npy"])
def test_read_features_yields_a_long_file_in_blocks(tmp_path, monkeypatch, name):
    monkeypatch.setattr(cells, "BLOCK_CELLS", 1000)
    monkeypatch.setattr(delimited_rows, "CHUNK_CHARACTERS", 30_000)
    x = np.tile(X, (300, 1))
    pd.DataFrame(x, columns=NAMES).to_csv(tmp_path / "a.csv")
    pd.DataFrame(x, columns=NAMES).to_parquet(tmp_path / "a.parquet")
    np.savez(tmp_path / "a.npz", x)
    np.save(tmp_path / "a.npy", x)
    blocks = list(read_features(tmp_path / name, NAMES))
    assert max(map(len, blocks)) < len(x) / 2
    assert np.array_equal(np.concatenate(blocks), x)


def test_headerless_row_index_without_a_label_is_ambiguous(write):
    path = write(FRAME[list(NAMES)].to_csv(header=False))
    with pytest.raises(InputError, match="--ignore_columns=1 or --keep_columns=1"):
        read_all_features(path, 3, "4")
    assert np.array_equal(read_all_features(path, 3, ignore_columns="1"), X)


def test_the_fingerprint_of_a_numeric_file_is_stable(write):
    assert load_dataset(write(CLEAN)).fingerprint == "9fb5e4f8c095cca7"


def test_float64_values_round_trip_exactly(write):
    x = np.random.default_rng(0).normal(size=(500, 3)) * 10.0 ** np.array([-20, 0, 20])
    assert np.array_equal(
        read_all_features(write(pd.DataFrame(x, columns=NAMES).to_csv()), NAMES), x
    )


@pytest.mark.parametrize(
    ("separator", "raw_value", "message", "options", "value"),
    [
        (";", "2.932", r"--thousands=\. if it means 2932", {"thousands": "."}, 2932),
        (";", "2.932", r"--decimal=\. if it means 2\.932", {"decimal": "."}, 2.932),
        ("\t", "2.932", r"line 3: .*--thousands=\.", {"thousands": "."}, 2932),
        (",", '"2,932"', "line 3, .*--thousands=, if it means 2932", {"thousands": ","}, 2932),
        (",", '"2,932"', r"--decimal=, if it means 2\.932", {"decimal": ","}, 2.932),
        (";", "1.002.932,5", r"--thousands=\. if", {"thousands": "."}, 1002932.5),
        (",", "2\u202f932", "--thousands=space", {"thousands": "space"}, 2932),
    ],
)
def test_thousands_separator_error_suggests_flags_that_parse_it(
    write, separator, raw_value, message, options, value
):
    path = write(f"price|kind\n955|a\n{raw_value}|b\n".replace("|", separator))
    for read in (load_dataset, lambda path: read_all_features(path, ["price"])):
        with pytest.raises(InputError, match=message):
            read(path)
    assert read_all_features(path, ["price"], **options).ravel().tolist() == [955, value]


def test_unambiguous_fraction_determines_the_decimal_separator(write):
    assert read_all_features(write("a;b\n955;0.5\n2.932;1\n"), ["a"]).ravel().tolist() == [
        955,
        2.932,
    ]


def test_thousands_groups_require_three_digits(write):
    with pytest.raises(InputError, match="'29,32' is not a plain number"):
        read_all_features(write('a\n955\n"29,32"\n'), ["a"], thousands=",")


@pytest.mark.parametrize("start", ["", CLEAN], ids=["first line", "later line"])
def test_overlong_line_is_rejected_before_eof(write, monkeypatch, start):
    monkeypatch.setattr(delimited_rows, "CHUNK_CHARACTERS", 1000)
    monkeypatch.setattr(delimited_rows, "MAX_LINE_LENGTH", 1000)
    truncated = gzip.compress((start + "1," * 10**6).encode())[:-30]
    with pytest.raises(InputError, match="a line has more than 1,000 characters"):
        load_dataset(write(truncated, "a.csv.gz"))


def test_wide_table_preserves_labels_and_rejects_a_short_row(write):
    x = np.random.default_rng(0).integers(9, size=(12, 600))
    labels = ["001", "1", "NA", ""] * 3
    text = pd.DataFrame(x).assign(kind=labels).to_csv(index=False, header=False)
    expected = from_arrays(x, labels, unlabelled="")
    assert load_dataset(write(text), unlabelled="").fingerprint == expected.fingerprint
    with pytest.raises(InputError, match="line 133 has 600 cells"):
        load_dataset(write(text * 11 + "1," * 599 + "1"), unlabelled="")
