"""`RBM` as a generative model. Most tests share a model, since each unit layout recompiles."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone

from adapted_dbn import RBM, DBNClassifier, InputError, load_model
from tests import toys

X = toys.make_patterns(64)[0]
TABLE = toys.make_mixed_table()
INCOMPLETE_TABLE = TABLE.mask(np.random.default_rng(1).random(TABLE.shape) < 0.15)


@pytest.fixture(scope="module")
def table_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "people.npz"
    RBM(8, 400, bins=6, weight_cost=1e-4, random_state=0).fit(INCOMPLETE_TABLE).save(path)
    return load_model(path)


def test_encode_returns_the_input_of_the_first_rbm(table_model):
    (rbm,) = table_model.rbms_
    expected = expit(table_model.encode(TABLE) @ rbm.weights.T + rbm.hidden_bias)
    np.testing.assert_allclose(table_model.transform(TABLE), expected, atol=1e-5)
    has_missing_units = np.isnan(table_model.encode(INCOMPLETE_TABLE)).any(1)
    np.testing.assert_array_equal(has_missing_units, INCOMPLETE_TABLE.isna().any(axis=1))


@pytest.mark.slow
def test_a_minority_mode_keeps_its_probability_under_a_weak_prior():
    rng = np.random.default_rng(0)
    pattern = rng.random(60) < 0.5
    x = pattern ^ (np.arange(2000) >= 400)[:, None] ^ (rng.random((2000, 60)) < 0.1)
    model = RBM(epochs=300, l1_cost=0.05, data_kind="table", random_state=0).fit(x)
    # The two modes mirror each other, so a row and its complement have the modes' odds.
    odds = np.exp(model.free_energy(~x[:400]) - model.free_energy(x[:400]))
    assert np.median(odds / (1 + odds)) == pytest.approx(0.2, abs=0.05)


def test_samples_preserve_dtypes_and_conditional_statistics(table_model):
    rows = table_model.sample(700, steps=100, random_state=0)
    assert rows.dtypes.equals(INCOMPLETE_TABLE.dtypes)
    assert not (rows.rent % 10).any()
    assert rows.rent.nunique() > 25
    for actual, expected in zip(*map(summarize_by_town, (rows, TABLE)), strict=True):
        np.testing.assert_allclose(actual, expected, atol=0.08)


def summarize_by_town(rows):
    towns = rows.assign(car=rows.car == "yes").groupby("town")
    return towns.size() / len(rows), towns.rent.median() / 1000, towns.car.mean()


def test_the_likelihood_is_a_normalized_density_in_input_units(table_model):
    combinations = itertools.product(TABLE.town.unique(), range(-4000, 6000, 10), ["yes", "no"])
    rows = pd.DataFrame(combinations, columns=TABLE.columns)
    with pytest.warns(UserWarning, match="far outside"):
        density = rows.assign(p=np.exp(table_model.log_likelihood(rows)))
    assert 10 * density.p.sum() == pytest.approx(1, abs=0.003)
    only_town = pd.DataFrame({"town": ["Oslo", "Rome"], "rent": np.nan, "car": None})
    town_probabilities = 10 * density.groupby("town").p.sum()[["Oslo", "Rome"]]
    np.testing.assert_allclose(
        np.exp(table_model.log_likelihood(only_town)), town_probabilities, rtol=0.15
    )


def test_outliers_score_below_all_training_rows(table_model):
    outliers = pd.DataFrame({"town": ["Oslo", "Oslo"], "rent": [0, 10**6], "car": "no"})
    assert table_model.score_samples(outliers).max() < table_model.score_samples(TABLE).min()
    assert table_model.free_energy(outliers).min() > table_model.free_energy(TABLE).max()
    with pytest.warns(UserWarning, match="'Lima'"):
        unknown_category_score = table_model.score(TABLE[:9].assign(town="Lima"))
    assert unknown_category_score < table_model.score(TABLE[:9]) - 4


def test_impute_conditions_on_observed_values_and_preserves_them(table_model):
    incomplete = INCOMPLETE_TABLE.assign(note="kept").iloc[::-1, ::-1].astype({"town": "category"})
    imputed = table_model.impute(incomplete)
    assert imputed.dtypes.equals(incomplete.dtypes)
    assert imputed.notna().all(axis=None)
    assert imputed.mask(incomplete.isna()).equals(incomplete)
    has_one_missing = INCOMPLETE_TABLE.isna().sum(axis=1) == 1
    lacks_town = has_one_missing & INCOMPLETE_TABLE.town.isna()
    assert (imputed.town.loc[lacks_town] == TABLE.town[lacks_town][::-1]).mean() > 0.95
    assert (
        abs(imputed.rent - TABLE.rent)[has_one_missing & INCOMPLETE_TABLE.rent.isna()].mean() < 60
    )
    imputations = [
        table_model.impute(incomplete, draw=True, random_state=seed) for seed in (0, 0, 1)
    ]
    assert imputations[0].equals(imputations[1])
    assert not imputations[0].equals(imputations[2])


@pytest.mark.slow
def test_conditions_fix_cells_exactly_and_select_the_other_columns(table_model):
    rows = table_model.sample(200, conditions={"rent": 1345}, steps=100, random_state=0)
    assert rows.dtypes.equals(INCOMPLETE_TABLE.dtypes)
    assert (rows.rent == 1345).all()
    assert (rows.town == "=Bern").mean() > 0.85
    rows = table_model.sample(200, conditions={"town": "Rome"}, steps=100, random_state=0)
    assert (rows.town == "Rome").all()
    assert rows.rent.median() == pytest.approx(TABLE.rent[TABLE.town == "Rome"].median(), abs=30)
    for conditions in ({"town": "Oslo", "rent": 1400}, {"rent": 9000}):
        with pytest.warns(UserWarning, match="rent=.*nearly impossible"):
            table_model.sample(conditions=conditions, steps=100)


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"twon": "Oslo"}, "did you mean town"),
        ({"town": "Lima"}, "common values '=Bern', 'Oslo', 'Rome'; got 'Lima'"),
        ({"town": None}, "common values"),
        ({"rent": np.nan}, "'rent' to a number"),
        ({"rent": "high"}, "'high'"),
    ],
)
def test_invalid_conditions_name_the_cause(table_model, conditions, message):
    with pytest.raises(InputError, match=message):
        table_model.sample(conditions=conditions)


def test_inverse_transform_reconstructs_missing_values(table_model):
    rows = table_model.inverse_transform(table_model.transform(TABLE.assign(town=None)))
    assert (rows.town == TABLE.town).mean() > 0.95
    assert list(table_model.gibbs(INCOMPLETE_TABLE, random_state=0)) == list(TABLE)


@pytest.fixture(scope="module")
def binary_model():
    x = X * (np.arange(12) > 0)  # The first bit is always 0.
    return RBM(9, 500, 8, random_state=0).fit(x)


def test_binary_columns_are_not_scaled_even_if_constant(binary_model):
    weights = binary_model.components_
    bias = binary_model.intercept_hidden_
    np.testing.assert_allclose(binary_model.transform(X), expit(X @ weights.T + bias), atol=1e-5)
    expected = np.log(toys.compute_visible_distribution(binary_model.rbms_[0]))[
        toys.compute_state_index(X)
    ]
    np.testing.assert_allclose(binary_model.log_likelihood(X), expected, atol=1e-3)
    zero_score, one_score = (
        binary_model.score(np.c_[np.full(64, bit), X[:, 1:]]) for bit in (0, 1)
    )
    assert one_score < zero_score - 5


def test_a_gibbs_step_matches_the_exact_transition_kernel(binary_model):
    (rbm,) = binary_model.rbms_
    start = X[1]
    hidden = toys.enumerate_binary_states(9)
    hidden_means = expit(start @ rbm.weights.T + rbm.hidden_bias)
    state_probabilities = np.where(hidden, hidden_means, 1 - hidden_means).prod(1)
    expected = state_probabilities @ expit(hidden @ rbm.weights + rbm.visible_bias)
    samples = binary_model.gibbs(np.tile(start, (4000, 1)), random_state=0)
    np.testing.assert_allclose(samples.mean(0), expected, atol=0.025)


def test_impute_completes_a_partially_observed_pattern(binary_model):
    partial_row = np.float32([[np.nan, 0, 0, 0, 1, 1] + [np.nan] * 6])
    assert binary_model.impute(partial_row).tolist() == [[0] * 4 + [1] * 4 + [0] * 4]


@pytest.mark.slow
def test_default_fit_searches_the_prior_and_checkpoints_stop_early():
    noise = np.random.default_rng(0).random((100, 12)) < 0.3
    model = RBM(9, batch_size=50, data_kind="table", random_state=0).fit(noise)
    best, _ = model.search_results_
    assert all(model.settings_[name] == best[name] for name in ("l1_cost", "weight_cost"))
    fixed = clone(model).set_params(l1_cost=0.0, weight_cost=0.0, checkpoints=12).fit(noise)
    (candidate,) = fixed.search_results_
    curve = fixed.likelihood_curve_
    assert candidate["kept_epoch"] < curve["epoch"][-1] / 4
    assert curve["train_nll"][-1] < curve["train_nll"][0] - 0.5
    entropy = -12 * (0.3 * np.log(0.3) + 0.7 * np.log(0.7))
    held_out = np.random.default_rng(1).random((5000, 12)) < 0.3
    assert -fixed.score(held_out) < entropy + 0.3
    assert -model.score(held_out) < entropy + 0.3


@pytest.mark.slow
def test_fit_learns_the_mixture_weights_of_two_separated_modes():
    rng = np.random.default_rng(0)
    x = (np.arange(1000) < 250)[:, None] ^ (rng.random((1000, 40)) < 0.1)
    samples = RBM(32, 150, random_state=0).fit(x).sample(700, steps=300, random_state=0)
    assert (samples.mean(1) > 0.5).mean() == pytest.approx(0.25, abs=0.05)


@pytest.mark.slow
def test_sample_weights_change_the_mode_probabilities():
    x = np.float32(np.arange(64)[:, None] % 2 * np.ones(12))
    weight = 0.5 + np.arange(64) % 2
    model = RBM(9, 500, 8, random_state=0).fit(x, sample_weight=weight)
    is_mostly_ones = model.sample(700, steps=100, random_state=0).mean(1) > 0.5
    assert is_mostly_ones.mean() == pytest.approx(0.75, abs=0.06)


@pytest.mark.slow
def test_a_class_code_supports_mixed_visible_and_rectified_hidden_units(tmp_path):
    x = INCOMPLETE_TABLE.drop(columns="car")
    y = TABLE.town
    settings = {"visible": "mixed", "hidden_units": "rectified", "bins": 4, "finetune_lr": 0.05}
    classifier = DBNClassifier(
        "prop1", 9, 100, 20, random_state=0, validation_fraction=0, **settings
    )
    classifier.fit(x, y).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert model.score(x, y) > 0.95
    assert model.transform(x).max() > 1
    assert model.transform(x).min() == 0
    assert (model.sample(200, "Rome", steps=50, random_state=0).town == "Rome").mean() > 0.5


def test_wrong_hidden_width_and_unsupported_hidden_units_are_rejected(binary_model):
    with pytest.raises(InputError, match="H has 12 columns, not 9"):
        binary_model.inverse_transform(X)
    with pytest.raises(InputError, match="hidden_units must be binary for dae"):
        DBNClassifier("dae", hidden_units="rectified").fit(*toys.make_patterns(60))


@pytest.mark.slow
def test_imputed_values_preserve_the_string_format_of_their_column():
    table = pd.DataFrame({"code": ["007", "010"] * 32, "ok": ["TRUE", "FALSE"] * 32})
    table = table.astype({"code": "category"})
    incomplete = table.mask(np.arange(128).reshape(64, 2) % 7 == 0)
    assert RBM(9, 300, 8, random_state=0).fit(incomplete).impute(incomplete).equals(table)
