"""Tests that row indices, label columns and duplicate rows do not leak the label."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapted_dbn.data import from_arrays, load_dataset
from adapted_dbn.errors import InputError

RNG = np.random.default_rng(0)
NOISE = pd.DataFrame(RNG.random((60, 2)), columns=["u", "v"])
SORTED = NOISE.assign(kind=np.repeat(["a", "b", "c"], 20))
NONCONSECUTIVE_IDS = np.cumsum(RNG.integers(1, 4, 60))


def insert_column(name, values, position=1):
    table = SORTED.copy()
    table.insert(position, name, values)
    return table


@pytest.mark.parametrize("position", [0, 1, 3])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", NONCONSECUTIVE_IDS),
        ("No", np.arange(60) + 1),
        ("Customer ID", RNG.permutation(NONCONSECUTIVE_IDS)),
        ("row_number", [None, *NONCONSECUTIVE_IDS[1:]]),
        ("rownames", [f"car {n}" for n in NONCONSECUTIVE_IDS]),
    ],
)
def test_named_index_is_excluded_at_any_position(write, name, values, position):
    dataset = load_dataset(write(insert_column(name, values, position).to_csv(index=False)))
    assert dataset.fingerprint == load_dataset(write(SORTED.to_csv(index=False))).fingerprint
    assert f"Column {position + 1} ({name!r}) is a row index" in dataset.notes[1]


@pytest.mark.parametrize(
    ("name", "values", "position", "shuffled"),
    [
        ("dose", np.arange(60) + 1, 0, False),
        ("record", NONCONSECUTIVE_IDS, 0, False),
        ("record", NONCONSECUTIVE_IDS[::-1], 2, False),
        ("record", np.arange(60) + 500, 1, True),
        ("row", np.arange(60) // 4, 1, False),
    ],
)
def test_possible_record_numbers_require_ignore_or_keep_columns(
    write, name, values, position, shuffled
):
    table = insert_column(name, values, position)
    path = write((table.sample(frac=1, random_state=0) if shuffled else table).to_csv(index=False))
    with pytest.raises(InputError, match=f"--ignore_columns={name} or --keep_columns={name}"):
        load_dataset(path)
    assert load_dataset(path, ignore_columns=name).feature_names == ("u", "v")
    assert load_dataset(path, keep_columns=[name]).feature_names == tuple(table)[:-1]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("rank", RNG.permutation(60)),
        ("time", np.arange(60) / 2),
        ("year", np.arange(60) // 4),
        ("grid", np.arange(60) % 4),
        ("index", RNG.random(60)),
    ],
)
def test_index_like_measurement_remains_a_feature(write, name, values):
    assert name in load_dataset(write(insert_column(name, values).to_csv())).feature_names


def test_keep_columns_retains_an_index(write):
    path = write(insert_column("id", NONCONSECUTIVE_IDS).to_csv(index=False))
    assert load_dataset(path, keep_columns="id").feature_names == ("u", "id", "v")
    with pytest.raises(InputError, match="'id' is in both --ignore_columns and --keep_columns"):
        load_dataset(path, keep_columns="id", ignore_columns="2")


@pytest.mark.parametrize("name", ["label", "Class", "TARGET"])
def test_label_name_before_the_last_column_requires_label_column(write, name):
    path = write(insert_column(name, np.arange(60) % 2).to_csv(index=False))
    with pytest.raises(InputError, match=f"--label_column={name} or --label_column=kind"):
        load_dataset(path)
    assert load_dataset(path, label_column=name).classes == ("0", "1")
    assert f"Column {name!r} is a feature" in load_dataset(path, label_column="kind").notes[1]


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 6), min_size=30, max_size=60), st.integers(0, 99))
def test_duplicate_rows_share_a_split_and_none_is_dropped(copy_counts, seed):
    rng = np.random.default_rng(seed)
    row_ids = rng.permutation(np.repeat(np.arange(len(copy_counts)), copy_counts))
    table = pd.DataFrame(
        {"zero": np.where(row_ids % 3, 0.0, np.nan), "text": np.array(["p", "q"])[row_ids % 2]}
    )
    # Random signs change the bit patterns of 0.0 and NaN, but not their values.
    table["zero"] = np.copysign(table.zero, rng.choice([-1, 1], len(row_ids)))
    # The weights carry each row's identity through the splitting.
    dataset = from_arrays(
        table.assign(x=row_ids**2), rng.integers(2, size=len(row_ids)), sample_weight=1 + row_ids
    )
    splits = [split.weight - 1 for split in (dataset.train, dataset.valid, dataset.test)]
    assert sum(len(set(split)) for split in splits) == len(copy_counts)
    assert sorted(np.concatenate(splits)) == sorted(row_ids)


def test_large_duplicate_group_is_assigned_to_the_training_split():
    for index in range(20):
        x = np.insert(NOISE.to_numpy(), index, np.zeros((60, 2)), axis=0)
        assert len(from_arrays(x, np.arange(120) % 2).train.y) > 90


def test_duplicate_binary_and_categorical_rows_are_not_grouped():
    table = pd.DataFrame({"bit": np.arange(120) % 2 * 5, "text": ["p", "q", "r"] * 40})
    y = np.arange(120) // 60
    assert len(from_arrays(table, y).test.y) == 18
    assert len(from_arrays(table, y, test=(table[55:65], y[55:65])).test.y) == 10


def test_train_test_overlap_is_rejected_if_large_and_noted_if_small(write):
    table = insert_column("text", ["p", "q", "r", "s"] * 15)
    train = write(table[:45].to_csv(index=False), "train.csv")
    overlapping = write(table[:45].sample(20, random_state=0).to_csv(index=False), "test.csv")
    with pytest.raises(InputError, match=r"test\.csv holds the same rows .*20 of its 20"):
        load_dataset(train, test_file=overlapping)
    notes = load_dataset(train, test_file=write(table[43:].to_csv(index=False))).notes
    assert any(note.startswith("2 of the 17 rows") for note in notes)


def test_unlabelled_duplicates_of_held_out_rows_are_dropped():
    dataset = from_arrays(pd.concat([NOISE, NOISE]), [*SORTED.kind, *[None] * 60])
    assert sorted(dataset.unlabelled.tolist()) == sorted(dataset.train.x.tolist())
