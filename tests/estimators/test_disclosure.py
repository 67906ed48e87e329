"""Models, samples and stores hold no value of a single row."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapted_dbn import RBM, DBNClassifier, Grid, load_winners, run_grid
from adapted_dbn.data import from_arrays
from adapted_dbn.data.encoding.density_encoder import fit_density_encoder
from adapted_dbn.data.encoding.marginals import encode_thermometer, fit_marginal, sample_values
from adapted_dbn.data.raw_table import to_training_cells
from adapted_dbn.data.training_table import make_table
from tests import toys

OUTLIER = 9876543.21
RNG = np.random.default_rng(0)
INCOMES = pd.DataFrame(
    {
        "job": [*RNG.choice(["clerk", "nurse", "driver"], 199), "astronaut"],
        "income": [*RNG.normal(5e4, 9e3, 199).round(2), OUTLIER],
    }
)


def fit_encoders(table, weight=None):
    """Return a classifier's encoder and a density model's, with all of `table` as training rows."""
    valid, test = ((table[:1].assign(job=name), [0]) for name in ("valid", "test"))
    labels = np.arange(len(table)) % 2
    dataset = from_arrays(table, labels, sample_weight=weight, valid=valid, test=test)
    encoders = [dataset.encoder]
    for cross_validates in (True, False):
        rows = make_table(dataset, cross_validates)
        encoders.append(
            fit_density_encoder(rows.rows.cells, 8, rows.data_kind, None, rows.counted_rows)
        )
    return encoders


@pytest.mark.parametrize("weight", [None, 2, 3.5, 1000])
def test_a_weight_does_not_make_a_category_common(weight):
    weights = weight and np.r_[np.ones(199), weight]
    for encoder in fit_encoders(INCOMES, weights):
        assert encoder.columns[0].values == ("clerk", "driver", "nurse")


def test_rows_of_zero_weight_and_identical_rows_do_not_count():
    repeated = INCOMES.iloc[[*range(200), 199, 199]]
    distinct = repeated.assign(income=np.arange(202) / 3)
    for encoder in (*fit_encoders(repeated), *fit_encoders(distinct, np.r_[np.ones(200), 0, 0])):
        assert "astronaut" not in encoder.columns[0].values
    for encoder in (*fit_encoders(distinct), *fit_encoders(repeated[["job"]])):
        assert "astronaut" in encoder.columns[0].values
    for encoder in fit_encoders(INCOMES[["job"]], np.full(200, 3)):
        assert "astronaut" not in encoder.columns[0].values


def test_the_second_value_of_a_column_must_be_common_too():
    for encoder in fit_encoders(INCOMES.assign(job=["clerk"] * 199 + ["astronaut"])):
        assert encoder.columns[0].values == ("clerk",)


def test_an_alignment_keeps_its_alphabet():
    sites = pd.DataFrame([*[list("AC")] * 9, *[list("CA")] * 9, list("AW")])
    encoder = fit_density_encoder(to_training_cells(sites, (), None), 0, "sequences")
    assert [column.values for column in encoder.columns] == [("A", "C", "W")] * 2


@pytest.mark.parametrize("other_value", [0, 12.5, np.nan])
def test_a_unique_number_beside_a_constant_is_not_stored(other_value):
    table = INCOMES.assign(income=[other_value] * 199 + [OUTLIER])
    encoder = fit_density_encoder(to_training_cells(table, (), None), 0, "table")
    stored = [*encoder.training_range[:, 1], *(a for m in encoder.marginals.values() for a in m)]
    assert abs(np.hstack(stored) - OUTLIER).min() > 1e5


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(2, 700), st.integers(2, 24), st.sampled_from([2, 7, 15]), st.integers(0, 99))
def test_a_marginal_samples_its_common_value_and_no_rare_one(row_count, bins, decimals, seed):
    rng = np.random.default_rng(seed)
    rare = (1e5 * rng.lognormal(sigma=2, size=row_count)).round(decimals)
    numbers = np.r_[rare, np.full(row_count + 5, 1234.56)]
    marginal = fit_marginal(numbers, bins)
    assert (np.diff(marginal.edges) * marginal.probabilities > 0).all()
    assert np.isin(marginal.cuts, marginal.edges[1:-1]).all()
    samples = sample_values(marginal, encode_thermometer(marginal, np.resize(numbers, 3000)), rng)
    assert numbers.min() - 1e-6 <= samples.min() <= samples.max() <= numbers.max() + 1e-6
    assert np.isin(samples, rare).mean() < 0.003
    assert np.isclose(samples, 1234.56, rtol=1e-9).mean() > 0.3
    assert not np.isclose(marginal.bounds[:, None], rare, rtol=0, atol=1e-3).any()


def test_samples_keep_seven_decimals():
    numbers = RNG.normal(50, 1, 100).round(7)
    marginal = fit_marginal(numbers, 8)
    samples = sample_values(marginal, encode_thermometer(marginal, numbers), RNG)
    np.testing.assert_array_equal(samples, samples.round(7))


@pytest.mark.slow
@pytest.mark.parametrize("model", [RBM(9, 20, 8), DBNClassifier("prop1", 9, 3, 9, 8, bins=8)])
def test_a_model_saves_and_samples_no_unique_category_or_name(tmp_path, model):
    table = INCOMES.astype({"job": "category"}).assign(name=[f"person{n}" for n in range(200)])
    model.set_params(random_state=0, validation_fraction=0)
    with pytest.warns(UserWarning, match="'name' is an identifier"):
        model.fit(table, table.job == "clerk", sample_weight=np.full(200, 2))
    model.save(tmp_path / "model.npz")
    header = np.load(tmp_path / "model.npz")["adapted_dbn"].item()
    assert ("astronaut" in header, "person" in header, "nurse" in header) == (False, False, True)
    samples = model.sample(700, steps=20, random_state=0)
    assert samples.job.cat.categories.tolist() == ["clerk", "driver", "nurse"]
    assert samples.job.notna().all()
    assert samples.income.round(2).isin(table.income).mean() < 0.02
    if isinstance(model, RBM):
        assert "9876543" not in header
        assert model.encoder_.training_range[1, 1] == pytest.approx(9e6)
        assert model.impute(table.assign(job=None), draw=True).job.isin(samples.job).all()
        # The rare unit's probability is shared by its one training value and by unknown values.
        rows = pd.DataFrame({"job": ["clerk", "driver", "nurse", "astronaut", "pilot", None]})
        *known, marginal = np.exp(model.log_likelihood(rows.assign(income=5e4)))
        assert sum(known) == pytest.approx(marginal, rel=0.05)


@pytest.mark.slow
def test_a_store_holds_no_row_of_a_binary_table(tmp_path):
    dataset = from_arrays(toys.make_patterns(90)[0], data_kind="table")
    grid = Grid(methods="rbm", hidden=9, batch_size=8, pretrain_epochs=2, weight_cost=0.001)
    run_grid(dataset, grid, tmp_path)
    details = json.loads(load_winners(tmp_path).test_details.item())
    assert set(details) == {"independent_nll", "means", "pairs", "shape", "columns"}
    assert [column["states"] for column in details["columns"]] == [["0", "1"]] * 12
