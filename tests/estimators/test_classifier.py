import re
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from adapted_dbn import DBNClassifier, InputError, load_model
from tests import toys

BITS, Y = toys.make_patterns(65)  # One row more than a batch.
X = BITS * np.geomspace(1e-3, 1e6, 12) + 1.7e9  # Far outside [0, 1], and beyond float32 precision.
CLASS_NAMES = np.array(["pear", "apple", "=fig"])
FRAME = pd.DataFrame(X, columns=[f"f{index}" for index in range(12)])


def make_classifier(**overrides):
    return DBNClassifier(**{"hidden": 9, "random_state": 0, "data_kind": "table"} | overrides)


@pytest.fixture(scope="module")
def fitted_classifier():
    return make_classifier().fit(FRAME, CLASS_NAMES[Y])


def test_unscaled_rows_and_text_labels_are_learned_with_columns_in_class_order(fitted_classifier):
    assert fitted_classifier.classes_.tolist() == sorted(CLASS_NAMES)
    probabilities = fitted_classifier.predict_proba(FRAME)
    assert (fitted_classifier.classes_[probabilities.argmax(1)] == CLASS_NAMES[Y]).mean() > 0.95
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-6)
    assert fitted_classifier.loss_curve_[-1] < fitted_classifier.loss_curve_[0] / 2
    assert 0.2 < (fitted_classifier.transform(FRAME) > 0).mean() < 0.8


@pytest.mark.slow
def test_array_type_and_verbose_do_not_change_the_model(capsys):
    expected = make_classifier().fit(BITS, Y).predict_proba(BITS)
    for convert in (
        jnp.asarray,
        scipy.sparse.csc_array,
        pd.DataFrame,
        np.bool_,
        np.uint8,
        np.ndarray.tolist,
    ):
        probabilities = make_classifier().fit(convert(BITS), Y).predict_proba(convert(BITS))
        np.testing.assert_array_equal(probabilities, expected)
    assert not capsys.readouterr().err
    np.testing.assert_array_equal(
        make_classifier(verbose=True).fit(BITS, Y).predict_proba(BITS), expected
    )
    assert re.search(r"100%.* (\d+)/\1 ", capsys.readouterr().err)


def test_columns_are_matched_by_name(fitted_classifier):
    reordered = FRAME.iloc[:, ::-1].assign(label=Y)
    np.testing.assert_array_equal(
        fitted_classifier.predict_proba(reordered), fitted_classifier.predict_proba(FRAME)
    )
    with pytest.raises(InputError, match=r"missing column\(s\) 'f0': expected 'f0', .* found 'g0'"):
        fitted_classifier.predict(FRAME.rename(columns={"f0": "g0"}))


def test_a_second_fit_and_new_row_counts_compile_nothing(compilations):
    model = make_classifier().fit(BITS, Y)
    model.predict(BITS)
    model.predict(BITS[:1])
    model.predict(BITS[:9])
    compilations.clear()
    model = make_classifier(random_state=1, finetune_lr=0.01).fit(BITS, Y)
    expected = model.predict(BITS)
    for row_count in (2, 17, 1025, 3000):
        np.testing.assert_array_equal(
            model.predict(np.resize(BITS, (row_count, 12))), np.resize(expected, row_count)
        )
    assert not compilations


@pytest.mark.slow
def test_cross_validation_compiles_once(compilations):
    x, y = toys.make_patterns(103)
    model = make_classifier(pretrain_epochs=1, finetune_epochs=3)
    compilation_counts = []
    for train, test in KFold(5).split(x):
        model.fit(x[train], y[train]).predict(x[test])
        compilation_counts.append(len(compilations))
    assert compilation_counts == compilation_counts[:1] * 5


@pytest.mark.slow
def test_a_model_loaded_in_a_new_process_gives_identical_probabilities(fitted_classifier, tmp_path):
    fitted_classifier.save(tmp_path / "model")
    FRAME.to_parquet(tmp_path / "rows.parquet")
    script = (
        "import adapted_dbn, numpy, pandas; model = adapted_dbn.load_model('model');"
        "numpy.save('out', model.predict_proba(pandas.read_parquet('rows.parquet')))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(
        np.load(tmp_path / "out.npy"), fitted_classifier.predict_proba(FRAME)
    )


@pytest.mark.slow
def test_a_loaded_model_samples_by_class_in_input_units_and_its_clone_refits_identically(tmp_path):
    model = make_classifier(batch_size=8, pretrain_epochs=200).fit(X, CLASS_NAMES[Y])
    model.save(tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    for label in CLASS_NAMES:
        rows = loaded.sample(200, label, steps=20, random_state=0)
        assert (loaded.predict(rows) == label).mean() > 0.8
        column_ranges = np.stack([X.min(0), X.max(0)], 1)
        is_at_bound = np.isclose(rows[:, :, None], column_ranges, rtol=0, atol=1e-4)
        assert is_at_bound.any(2).all()
    np.testing.assert_array_equal(
        clone(loaded).fit(X, CLASS_NAMES[Y]).predict_proba(X), model.predict_proba(X)
    )


@pytest.mark.slow
def test_unlabelled_rows_are_used_only_in_pretraining():
    y = np.where(np.arange(65) < 15, Y, -1)
    model = make_classifier(method="dbn1", unlabelled=-1, batch_size=64).fit(BITS, y)
    fully_labelled_model = make_classifier(method="dbn1", batch_size=64).fit(BITS, Y)
    assert model.classes_.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(model.rbms_[0].weights, fully_labelled_model.rbms_[0].weights)
    assert model.score(BITS, Y) > 0.85
    assert make_classifier().fit(BITS, Y - 1).classes_.tolist() == [-1, 0, 1]


@pytest.mark.slow
def test_a_three_layer_model_stops_early_and_restores_the_best_epoch():
    epoch_metrics = []
    x, y = toys.make_patterns(30, seed=1)
    model = make_classifier(
        hidden=(9, 7, 6), keep="best", patience=20, on_epoch=epoch_metrics.append
    )
    # These leave one candidate, whose epochs are then the only ones reported.
    model.set_params(method="prop1", input_dropout=0.15, finetune_weight_cost=0.1, scale_cost=0.005)
    model.set_params(finetune_lr=0.05, finetune_epochs=900).fit(BITS, Y, validation=(x, y))
    assert [rbm.weights.shape for rbm in model.rbms_] == [(9, 12), (7, 9), (6, 7)]
    finetune_metrics = pd.DataFrame(epoch_metrics).query("phase == 'finetune'").set_index("epoch")
    np.testing.assert_array_equal(model.validation_curve_, finetune_metrics.valid_error)
    assert len(finetune_metrics) == finetune_metrics.valid_score.idxmin() + 20 < 900
    # The best epoch's network is returned, and calibration changes its loss only slightly.
    valid_loss = log_loss(y, model.predict_proba(x))
    assert valid_loss == pytest.approx(model.search_results_[0]["valid_score"], rel=1e-4)
    assert valid_loss == pytest.approx(finetune_metrics.valid_score.min(), abs=0.05)
    assert valid_loss < 0.8 * np.log(3)


@pytest.mark.slow
def test_grid_search_fits_a_pipeline_in_worker_processes():
    pipeline = make_pipeline(StandardScaler(), make_classifier())
    search = GridSearchCV(
        pipeline,
        {"dbnclassifier__finetune_epochs": [1, 100]},
        cv=2,
        n_jobs=2,
        scoring="neg_log_loss",
        refit=False,
    )
    assert search.fit(X[:60], Y[:60]).best_params_ == {"dbnclassifier__finetune_epochs": 100}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"pretrain_lr": 1e30}, "diverged: lower pretrain_lr"),
        ({"dropout": 1}, "dropout must be a number from 0 to below 1"),
        ({"method": "prop3"}, "must be among dbn1"),
        ({"hidden": (9, 0)}, "hidden must be an integer"),
        ({"hidden": (10**6, 10**6)}, "needs about .* GB of memory, but"),
        ({"patience": 3, "data_kind": "images"}, "validation="),
        ({"patience": 3, "validation_fraction": 0}, "validation="),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(overrides, message):
    with pytest.raises(InputError, match=message):
        make_classifier(**overrides).fit(BITS, Y)
