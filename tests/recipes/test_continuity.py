"""The size of the data sets budgets, and never the type of model."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from adapted_dbn import Grid
from adapted_dbn.data import from_arrays
from adapted_dbn.data.records import drop_labels
from adapted_dbn.data.training_table import make_table
from adapted_dbn.settings import Settings
from adapted_dbn.sweep.contests import make_contests

TYPE_SETTINGS = ("visible", "hidden_units", "negative_phase", "centring", "metric")
TYPE_SETTINGS += ("optimizer", "pretrain_optimizer", "cd_steps")
SWITCHED_SETTINGS = ("bins", "adversarial", "consistency", "dropout", "checkpoints")


def make_features(column_type, row_count, column_count, category_count):
    rng = np.random.default_rng(0)
    shape = (row_count, column_count)
    bits = rng.integers(2, size=shape)
    if column_type == "categories":
        codes = rng.permuted(np.arange(row_count)[:, None] % [category_count] * 2, axis=0)
        table = pd.DataFrame(rng.normal(size=shape))
        return table.assign(code=pd.Categorical(codes[:, 0])).rename(columns=str)
    return {
        "bits": bits,
        "numbers": rng.normal(size=shape),
        "counts": rng.binomial(4, 0.3, shape),
        "dummies and age": np.c_[bits, rng.integers(18, 80, row_count)],
        "pixels": rng.uniform(-0.5, 1.5, shape).clip(0, 1),
    }[column_type]


def list_model_types(features):
    """Return the kind of data, and the types among a classifier's and an RBM's candidates."""
    dataset = from_arrays(features, np.arange(len(features)) % 2)
    types = []
    for method, data in (("prop1", dataset), ("rbm", drop_labels(dataset))):
        table = make_table(data, cross_validates=True)
        for trains_once in (False, True):
            (contest,) = make_contests(Grid("tuned", methods=method), table, trains_once)
            candidates = [vars(Settings(**point)) for point in contest.list_points()]
            types.append({get_model_type(candidate) for candidate in candidates})
    return dataset.data_kind, types


def get_model_type(values):
    switches = (bool(values[name]) for name in SWITCHED_SETTINGS)
    return *(values[name] for name in TYPE_SETTINGS), *switches


@pytest.mark.parametrize(
    "column_type", ["bits", "numbers", "counts", "dummies and age", "pixels", "categories"]
)
@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(
    row_count=st.integers(300, 500),
    column_count=st.integers(2, 600),
    category_count=st.integers(3, 100),
)
@example(row_count=300, column_count=600, category_count=100)
@example(row_count=6000, column_count=3, category_count=300)
def test_model_type_is_independent_of_dataset_size(
    column_type, row_count, column_count, category_count
):
    """Every size equals the smallest, so any two neighbouring sizes equal each other."""
    expected = list_model_types(make_features(column_type, 300, 2, 3))
    features = make_features(column_type, row_count, column_count, category_count)
    assert list_model_types(features) == expected


@pytest.mark.parametrize(
    ("method", "overrides"),
    [
        ("prop1", {"momentum": 0.5}),
        ("prop1", {"pretrain_epochs": 7}),
        ("rbm", {"pretrain_epochs": 7}),
        ("rbm", {"momentum": 0.5, "pretrain_optimizer": "adam"}),
    ],
)
def test_an_override_changes_no_other_setting(method, overrides):
    labels = np.arange(300) % 2 if method == "prop1" else None
    table = make_table(from_arrays(make_features("numbers", 300, 4, 0), labels), True)
    (default,) = make_contests(Grid(methods=method), table)
    (overridden,) = make_contests(Grid(methods=method, **overrides), table)
    assert overridden.list_points() == [point | overrides for point in default.list_points()]
