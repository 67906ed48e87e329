"""Splits by group and by time, and the identifier columns that are groups by default."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import TimeSeriesSplit

from adapted_dbn.data import from_arrays, load_dataset
from adapted_dbn.data.training_table import make_table
from adapted_dbn.errors import InputError

RNG = np.random.default_rng(0)
FEATURES = pd.DataFrame(RNG.random((120, 2)), columns=["u", "v"])
LABELS = np.resize(["a", "b"], 120)
PATIENTS = RNG.permutation(120) // 4
DAYS = RNG.permutation(120)
DATES = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(DAYS, unit="D"))


def select_by_split(dataset, values):
    return [np.asarray(values)[s.origin.rows] for s in (dataset.train, dataset.valid, dataset.test)]


def are_groups_disjoint(dataset, groups):
    return sum(len(set(part)) for part in select_by_split(dataset, groups)) == len(set(groups))


@pytest.fixture
def load_table(write):
    def load_columns(columns, **options):
        table = FEATURES.assign(**columns, kind=LABELS)
        return load_dataset(write(table.to_csv(index=False)), **options)

    return load_columns


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 9), min_size=12, max_size=40), st.integers(0, 99))
def test_no_group_spans_two_splits_in_any_row_order(group_sizes, seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(len(group_sizes)), group_sizes)
    x = rng.integers(3, size=(len(groups), 2))  # With identical rows in different groups.
    y = np.arange(len(groups)) % 2
    dataset = from_arrays(x, y, groups=groups)
    assert are_groups_disjoint(dataset, groups)
    assert sum(map(len, select_by_split(dataset, y))) == len(y)
    order = rng.permutation(len(y))
    assert from_arrays(x[order], y[order], groups=groups[order]).fingerprint == dataset.fingerprint


@pytest.mark.parametrize("name", ["id", "patient_id", "PatientID", "id patient"])
@pytest.mark.parametrize("template", ["{}", "{:04}", "patient {}"])
def test_a_repeated_identifier_is_the_group_column(load_table, name, template):
    column = {name: list(map(template.format, PATIENTS))}
    from_file = load_table(column)
    from_frame = from_arrays(FEATURES.assign(**column), LABELS)
    for dataset in (from_file, from_frame):
        assert dataset.feature_names == ("u", "v")
        assert are_groups_disjoint(dataset, PATIENTS)
        assert sum(f"{name!r}" in note and "group column" in note for note in dataset.notes) == 1
    assert from_file.fingerprint == from_frame.fingerprint


def test_an_ignored_identifier_is_still_the_group_column(load_table):
    assert are_groups_disjoint(load_table({"id": PATIENTS}, ignore_columns="id"), PATIENTS)


def test_an_identifier_in_the_index_of_a_parquet_file_is_the_group_column(tmp_path):
    FEATURES.assign(id=PATIENTS, kind=LABELS).set_index("id").to_parquet(tmp_path / "a.parquet")
    assert are_groups_disjoint(load_dataset(tmp_path / "a.parquet"), PATIENTS)


def test_each_option_keeps_a_repeated_identifier_as_a_feature(load_table):
    column = {"id": np.sort(PATIENTS)}
    frame = FEATURES.assign(**column)
    datasets = [
        load_table(column, group_column="none"),
        load_table(column, categorical_columns="id"),
        load_table(column, keep_columns="id"),
        from_arrays(frame.astype({"id": "category"}), LABELS),
        from_arrays(frame, LABELS, categorical_columns="id"),
    ]
    assert [(d.feature_names, d.train.groups) for d in datasets] == [(("u", "v", "id"), None)] * 5


def test_several_identifiers_require_a_choice(load_table):
    columns = {"patient_id": PATIENTS, "ward_id": DAYS % 5}
    with pytest.raises(InputError, match=r"=patient_id or --group_column=ward_id, or .*=none"):
        load_table(columns)
    frame = FEATURES.assign(**columns)
    with pytest.raises(InputError, match=r"'patient_id', 'ward_id'.*groups=.*'category'"):
        from_arrays(frame, LABELS)
    dataset = load_table(columns, group_column="patient_id")
    assert dataset.feature_names == ("u", "v", "ward_id")
    assert from_arrays(frame, LABELS, groups=frame.patient_id).fingerprint == dataset.fingerprint


def test_three_groups_fill_the_splits_and_two_do_not(load_table):
    assert len(load_table({"store_id": np.arange(120) // 40}).test.y) == 40
    with pytest.raises(InputError, match=r"too few groups.*--group_column=none, --categorical_col"):
        load_table({"store_id": np.arange(120) // 60})


def test_rows_without_a_group_are_not_one_group():
    groups = np.where(np.arange(120) < 100, None, PATIENTS)
    assert all(
        None in part for part in select_by_split(from_arrays(FEATURES, groups=groups), groups)
    )


@pytest.mark.parametrize("column", [np.arange(120) + 7, [f"c {n}" for n in range(120)]])
def test_a_unique_identifier_is_left_out_of_a_dataframe_and_an_arrow_table(column):
    frame = FEATURES.assign(patient_id=column)
    for table in (frame, pa.table(frame)):
        dataset = from_arrays(table, LABELS)
        assert dataset.fingerprint == from_arrays(FEATURES, LABELS).fingerprint
        assert "'patient_id' is an identifier that never repeats" in dataset.notes[0]


@pytest.mark.parametrize(
    "timestamps",
    [
        DAYS,
        DAYS / 7,
        DATES,
        DATES.to_numpy("datetime64[s]"),
        DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        DATES.dt.date.tolist(),
        DATES.dt.to_period("D"),
        DATES.astype("timestamp[ms][pyarrow]"),
        DATES - DATES.min(),
        DATES.dt.strftime("%Y-%m-%dT%H:%M"),
    ],
)
def test_the_latest_rows_are_held_out_as_by_time_series_split(timestamps):
    _, valid, test = select_by_split(from_arrays(FEATURES, LABELS, timestamps=timestamps), DAYS)
    expected = [rows.tolist() for _, rows in TimeSeriesSplit(2, test_size=18).split(DAYS)]
    assert [sorted(valid), sorted(test)] == expected


def test_a_time_column_is_a_feature_only_if_it_is_kept(load_table):
    dataset = load_table({"day": DATES}, time_column="day")
    assert dataset.fingerprint == from_arrays(FEATURES, LABELS, timestamps=DATES).fingerprint
    assert dataset.fingerprint != from_arrays(FEATURES, LABELS).fingerprint
    kept = load_table({"day": DAYS}, time_column="day", keep_columns="day")
    assert kept.feature_names == ("u", "v", "day")
    assert select_by_split(kept, DAYS)[2].min() == 102


def test_equal_times_share_a_split_and_a_default_group_yields_to_time(load_table):
    dataset = load_table({"id": PATIENTS, "year": DAYS // 20}, time_column="year")
    assert dataset.feature_names == ("u", "v")
    assert list(map(set, select_by_split(dataset, DAYS // 20))) == [{0, 1, 2, 3}, {4}, {5}]


def test_with_groups_and_time_the_groups_that_end_last_are_held_out():
    dataset = from_arrays(FEATURES, LABELS, groups=PATIENTS, timestamps=DAYS)
    end_days = pd.Series(DAYS).groupby(PATIENTS).transform("max")
    train, valid, test = select_by_split(dataset, end_days)
    assert train.max() < valid.min() <= valid.max() < test.min()


@pytest.mark.parametrize("key", ["groups", "timestamps"])
def test_unlabelled_rows_of_held_out_groups_or_times_are_not_trained_on(key):
    values = PATIENTS if key == "groups" else DAYS // 4
    labels = np.where(np.arange(120) % 3, LABELS, None)
    dataset = from_arrays(FEATURES, labels, **{key: values})
    _, valid, test = map(set, select_by_split(dataset, values))
    if key == "timestamps":
        valid, test = (set(range(min(times), 30)) for times in (valid, test))
    pooled, held_out = (set(values[make_table(dataset, b).rows.origin.rows]) for b in (True, False))
    assert pooled == set(values) - test
    assert held_out == set(values) - test - valid


def test_a_supplied_file_that_shares_groups_or_a_period_gets_a_note(write):
    table = FEATURES.assign(id=np.arange(120) // 4, day=np.arange(120) % 100, kind=LABELS)
    dataset = load_dataset(
        write(table[:90].to_csv(index=False)),
        test_file=write(table[90:].to_csv(index=False), "test.csv"),
        group_column="id",
        time_column="day",
    )
    notes = " ".join(dataset.notes)
    assert "2 row(s) of" in notes.partition("have a group")[0]
    assert "20 row(s) of" in notes.partition("precede")[0]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"groups": PATIENTS[1:]}, "groups must have one value for each of 120 rows"),
        ({"timestamps": "day"}, "timestamps must have one value for each of 120 rows"),
        ({"timestamps": DATES.mask(DAYS[4] == DAYS)}, "row 5, column 'timestamps': 'NaT' is not"),
        ({"timestamps": DATES.dt.strftime("%d/%m/%Y")}, "row 1, .*ISO 8601"),
        ({"timestamps": DAYS % 2}, "too few distinct times.*--time_column"),
    ],
)
def test_invalid_groups_or_timestamps_raise_a_descriptive_error(keywords, message):
    with pytest.raises(InputError, match=message):
        from_arrays(FEATURES, LABELS, **keywords)


def test_a_class_that_occurs_only_in_the_latest_rows_is_rejected():
    with pytest.raises(InputError, match="train on each class"):
        from_arrays(FEATURES, np.where(DAYS > 110, "c", LABELS), timestamps=DAYS)
