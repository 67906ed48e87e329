"""End-to-end tests of tables with text and missing values. They encode to 12 visible units."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

from adapted_dbn import RBM, DBNClassifier, InputError, load_dataset, load_model, load_results
from adapted_dbn.serialization.model_file import write_model
from adapted_dbn.training.batches import UNLABELLED
from tests import toys

X, Y = toys.make_patterns(86)
X += np.random.default_rng(0).random(X.shape, np.float32) / 4
TABLE = (
    pd.DataFrame(X[:, :6].astype(float))
    .add_prefix("x")
    .assign(
        town=np.array(["Oslo", "Rome", "Bern"])[Y],
        smokes=np.where(X[:, 8] > 0.5, "yes", "no"),
        age=np.where(np.arange(86) % 7, 40.0 + Y, np.nan),
    )
)
SMALL_SETTINGS = {
    "hidden": 9,
    "batch_size": 8,
    "finetune_epochs": 9,
    "precision": "float32",
    "random_state": 0,
}


def run_predict(command, model, *flags):
    """Run `predict` on rows.csv, and return the probabilities and stdout."""
    status, stdout, stderr = command("predict", f"--model={model}", "--data=rows.csv", *flags)
    assert status == 0, stderr
    return pd.read_csv("predictions.csv").iloc[:, 1:].to_numpy(np.float32), stdout


@pytest.fixture(scope="module")
def classifier():
    return DBNClassifier(**SMALL_SETTINGS).fit(TABLE.rename(columns=" {}".format), Y)


@pytest.fixture(scope="module")
def unnamed_classifier():
    return DBNClassifier(**SMALL_SETTINGS).fit(X, Y)


def test_a_winner_predicts_the_same_from_a_file_and_a_dataframe(command):
    TABLE.assign(label=Y).to_csv("rows.csv", na_rep="NA")
    assert command("grid", "--dataset=rows.csv", *toys.FLAGS)[0] == 0
    model = load_results("results").model.item()
    probabilities, stdout = run_predict(command, model)
    np.testing.assert_array_equal(probabilities, load_model(model).predict_proba(TABLE))
    assert (probabilities.argmax(1) == Y).mean() > 0.9
    assert "Left out column(s) '1', 'label'." in stdout


def test_spaces_in_a_header_match_between_a_dataframe_and_a_file(command, classifier):
    classifier.save("model.npz")
    TABLE.assign(smokes="maybe").iloc[:, ::-1].to_csv("rows.csv", index=False)
    probabilities, stdout = run_predict(command, "model.npz")
    with pytest.warns(UserWarning, match="does not know: 'maybe'"):
        expected = classifier.predict_proba(TABLE.assign(smokes="maybe"))
    np.testing.assert_array_equal(probabilities, expected)
    assert "does not know: 'maybe'" in stdout


def test_samples_have_the_tables_columns_and_its_categories_in_proportion():
    rbm = RBM(9, 3, 8, 1e-9, random_state=0, centring="none", visible="binary").fit(TABLE)
    bias = np.zeros(rbm.encoder_.width, np.float32)
    bias[rbm.encoder_.units[6]] = np.log(np.array([1, 2, 7]) / [99, 98, 93])  # 1%, 2% and 7%
    rbm.model_.rbms[0].update(visible_bias=bias, weights=0 * rbm.components_)
    rows = rbm.sample(2000, steps=1, random_state=0)
    assert list(rows) == list(TABLE)
    assert set(rows.smokes) == {"yes", "no"}
    frequencies = rows.town.value_counts(normalize=True)[["Bern", "Oslo", "Rome"]]
    np.testing.assert_allclose(frequencies, [0.1, 0.2, 0.7], atol=0.03)


@pytest.mark.parametrize(
    ("extra_column", "flag"), [("sort", "--label_column=1"), ("age", "--ignore_columns=age")]
)
def test_a_model_without_feature_names_requires_a_flag_for_an_extra_column(
    command, unnamed_classifier, extra_column, flag
):
    unnamed_classifier.save("model.npz")
    rows = pd.DataFrame(X.astype(float)).add_prefix("x")
    rows.assign(**{extra_column: Y})[[extra_column, *rows]].to_csv("rows.csv", index=False)
    status, _, stderr = command("predict", "--model=model.npz", "--data=rows.csv")
    assert (status, "--label_column or --ignore_columns" in stderr) == (2, True)
    probabilities, stdout = run_predict(command, "model.npz", flag)
    np.testing.assert_allclose(probabilities, unnamed_classifier.predict_proba(X), atol=1e-5)
    assert f"Left out column(s) '{extra_column}'." in stdout


def test_without_a_header_the_label_column_is_detected_by_index_and_values(
    command, unnamed_classifier
):
    write_model("model.npz", dataclasses.replace(unnamed_classifier.model_, label_column="13"))
    np.savetxt("rows.csv", np.c_[X, Y], delimiter=",")
    np.testing.assert_allclose(
        run_predict(command, "model.npz")[0], unnamed_classifier.predict_proba(X), atol=1e-5
    )
    np.savetxt("rows.csv", np.c_[Y, X], delimiter=",")
    assert command("predict", "--model=model.npz", "--data=rows.csv")[0] == 2


def test_rescaled_rows_trigger_a_warning(command, unnamed_classifier):
    unnamed_classifier.save("model.npz")
    for factor in (1, 1000):
        np.savetxt("rows.csv", factor * X, delimiter=",")
        assert ("other units" in run_predict(command, "model.npz")[1]) == (factor > 1)
    with pytest.warns(UserWarning, match="other units"):
        unnamed_classifier.predict(1000 * X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict(np.where(X[2, 1] == X, np.inf, X)), "row 3, column '2': inf"),
        (lambda model: model.predict(X[:, :5]), "5 features"),
        (lambda model: model.predict(TABLE), "9 features"),
        (lambda model: model.transform(X[0]), "2D array"),
        (lambda model: model.sample(-1), "count must be"),
        (lambda model: model.sample(1, steps=1.5), "steps must be"),
        (lambda model: DBNClassifier().fit(TABLE, Y[:5]), "inconsistent numbers"),
        (lambda model: DBNClassifier().fit(TABLE, np.where(Y, Y, np.nan)), "NaN"),
        (lambda model: RBM().fit(TABLE.assign(day=pd.Timestamp(0))), "'day' holds dates.*drop"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore:X has feature names")
def test_invalid_estimator_input_raises_input_error(unnamed_classifier, call, message):
    with pytest.raises(InputError, match=message):
        call(unnamed_classifier)


@pytest.mark.parametrize("change", [{"values": ["Oslo"]}, {"kind": "number"}, {"colour": 1}])
def test_inconsistent_columns_in_a_model_file_are_rejected(tmp_path, classifier, change):
    columns = json.loads(json.dumps(classifier.model_.columns))
    columns[6] |= change
    write_model(tmp_path / "model", dataclasses.replace(classifier.model_, columns=columns))
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path / "model")


def test_unlabelled_rows_are_used_only_for_pretraining_in_search_and_refit(tmp_path):
    TABLE.assign(label=np.where(np.arange(86) < 60, Y, np.nan)).to_csv(tmp_path / "rows.csv")
    dataset = load_dataset(tmp_path / "rows.csv")
    (task,) = toys.make_plan(dataset, toys.make_grid()).tasks.values()
    for split, inputs in (
        (dataset.train, task.inputs),
        (dataset.train_and_valid, task.refit_inputs),
    ):
        (data,) = inputs.sets.values()
        is_labelled = data.pretraining.y != UNLABELLED
        assert np.array_equal(data.train.x, split.x)
        assert np.array_equal(data.pretraining.x[is_labelled], split.x)
        assert np.array_equal(data.pretraining.y[is_labelled], split.y)
        assert np.array_equal(data.pretraining.x[~is_labelled], dataset.unlabelled)
        assert len(dataset.unlabelled) == 26
