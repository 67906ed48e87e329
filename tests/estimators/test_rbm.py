import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from adapted_dbn import RBM, InputError, load_model
from adapted_dbn.data import scale
from tests import toys

X, Y = toys.make_patterns(64)


@pytest.mark.parametrize("visible", ["binary", "gaussian"])
@pytest.mark.slow
def test_default_features_are_unsaturated_and_separate_the_classes(visible):
    x, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(
        RBM(epochs=1000, visible=visible, random_state=0), LogisticRegression()
    ).fit(x, y)
    assert 0.05 < pipeline[0].transform(x).mean() < 0.95
    assert pipeline.score(x, y) > 0.8


@pytest.mark.slow
def test_partial_fits_through_a_saved_file_equal_one_fit(tmp_path):
    settings = {"batch_size": 8, "random_state": 0, "negative_phase": "pcd", "momentum": 0.5}
    settings |= {"pretrain_optimizer": "adam", "pretrain_schedule": "constant", "weight_cost": 1e-3}
    RBM(9, **settings).partial_fit(X).partial_fit(X).save(tmp_path / "rbm")
    resumed = load_model(tmp_path / "rbm").partial_fit(X)
    expected = RBM(9, 3, **settings).fit(X)
    np.testing.assert_array_equal(resumed.components_, expected.components_)
    assert resumed.reconstruction_curves_.shape == (1, 3)
    assert np.isfinite(resumed.partial_fit(X[:3]).score(X))


def test_the_update_of_a_partial_batch_scales_with_its_row_count():
    def measure_update_norm(row_count):
        model = RBM(9, None, 8, 0.1, 0, negative_phase="cd", averaging=0).partial_fit(X)
        previous_bias = model.intercept_visible_
        return np.linalg.norm(
            model.partial_fit(np.ones((row_count, 12))).intercept_visible_ - previous_bias
        )

    assert measure_update_norm(1) == pytest.approx(measure_update_norm(8) / 8, rel=0.1)


def test_partial_fit_expands_the_scaler_range_and_warns_on_distribution_shift():
    with pytest.warns(UserWarning, match="other units"):
        assert (
            RBM(9, batch_size=8).partial_fit(X).partial_fit(255 * X).encoder_.training_range.max()
            == 255
        )
    first_batch = 2 * X * (np.arange(12) > 0)
    second_batch = 5 * X - 1
    model = RBM(9, batch_size=8).partial_fit(first_batch).partial_fit(second_batch)
    np.testing.assert_allclose(scale(model.scaler_, second_batch), X, atol=1e-6)
    assert np.isfinite(model.partial_fit(np.where(X, np.nan, 0)).components_).all()


def test_a_loaded_rbm_matches_data_correlations_and_scores_data_above_noise(tmp_path):
    RBM(9, 300, 8, random_state=0, sample_visible=True).fit(255 * X).save(tmp_path / "rbm")
    model = load_model(tmp_path / "rbm")
    rows = model.sample(2000, steps=100, random_state=0)
    assert np.unique(rows).tolist() == [0, 255]
    assert abs(np.corrcoef(rows.T) - np.corrcoef(X.T)).mean() < 0.1
    noise = 255 * np.random.default_rng(0).permuted(X, axis=0)
    assert model.score(255 * X) > model.score(noise) + 1
    assert model.free_energy(255 * X).mean() < model.free_energy(noise).mean()


def test_errors_use_constructor_parameter_names():
    with pytest.raises(InputError, match="learning_rate must be"):
        RBM(learning_rate=-1).fit(X)
    with pytest.raises(InputError, match="diverged: lower learning_rate"):
        RBM(9, 3, 8, 1e30).fit(X)


def test_divergence_without_overflow_raises_an_error():
    x = load_digits().data[:500]
    with pytest.raises(InputError, match="diverged"):
        RBM(visible="gaussian", learning_rate=0.1, epochs=10, random_state=0).fit(x)
