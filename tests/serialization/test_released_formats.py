"""Files that released versions wrote. Never regenerate them: add a directory for a new format.

In each directory, `rows.csv` is the data, `store` a halving search over it, `classifier.npz` and
`rbm.npz` saved estimators. `trials.csv` and `expected.npz` hold the outputs of the writing version.
Format 2 changed only models, so its directory has no store. Format 3's store has no labels, and
`probabilities.csv` holds its classifier's predictions. Format 4 has a classifier of images and an
RBM of the sequences in `family.fasta`, and `table_rbm.npz` of the typed columns in `table.csv`.
Its `average.npz` is an averaged classifier of that table's `car`, as is the winner in its `store`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from adapted_dbn import InputError, load_model, load_results, load_winners
from adapted_dbn.data import read_fasta

FIXTURES = Path(__file__).parents[1] / "fixtures"
DIRECTORIES = sorted(trials.parent for trials in FIXTURES.glob("*/trials.csv"))
parametrize_formats = pytest.mark.parametrize(
    "directory", DIRECTORIES, ids=lambda directory: directory.name
)


@parametrize_formats
def test_the_store_loads_all_trials_and_curves(directory):
    rows = load_results(directory / "store", curves=True)
    expected = pd.read_csv(directory / "trials.csv")
    actual = rows[expected.columns].sort_values("trial", ignore_index=True)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)
    has_full_curve = rows.valid_error_curve.map(len) == rows.finetune_epochs
    assert has_full_curve[rows.status != "diverged"].all()


@parametrize_formats
def test_the_models_reproduce_their_recorded_outputs(directory):
    rows = pd.read_csv(directory / "rows.csv")
    expected = np.load(directory / "expected.npz")
    (winner,) = load_winners(directory / "store").model
    classifier = load_model(directory / "classifier.npz")
    rbm = load_model(directory / "rbm.npz")
    actual = {
        "winner": load_model(winner).predict_proba(rows),
        "classifier": classifier.predict_proba(rows),
        "rbm": rbm.transform(rows),
    }
    for name, values in actual.items():
        np.testing.assert_allclose(values, expected[name], atol=1e-5, err_msg=name)
    assert classifier.classes_.tolist() == ["a", "b", "c"]
    assert rbm.partial_fit(rows).reconstruction_curves_.shape == (1, 4)


@parametrize_formats
@pytest.mark.slow
def test_a_report_is_generated_from_the_store(directory, command):
    shutil.copytree(directory / "store", "results")
    assert command("report")[0] == 0
    assert pd.read_csv("report/table.csv").test_error.item() == pytest.approx(
        pd.read_csv(directory / "trials.csv").test_error.max()
    )


def test_a_classifier_with_text_and_missing_values_reproduces_its_outputs():
    directory = FIXTURES / "format_2"
    actual = load_model(directory / "classifier.npz").predict_proba(
        pd.read_csv(directory / "rows.csv")
    )
    np.testing.assert_allclose(actual, np.load(directory / "expected.npz")["classifier"], atol=1e-5)


def test_text_markers_are_still_missing_values_for_a_classifier_of_format_2():
    directory = FIXTURES / "format_2"
    rows = pd.read_csv(directory / "rows.csv")
    text_names = [name for name, dtype in rows.dtypes.items() if dtype.kind == "O"]
    assert rows[text_names].isna().any(axis=None)
    marked = rows.fillna(dict.fromkeys(text_names, "NA"))
    actual = load_model(directory / "classifier.npz").predict_proba(marked)
    np.testing.assert_allclose(actual, np.load(directory / "expected.npz")["classifier"], atol=1e-5)


def test_a_classifier_without_medians_refuses_a_missing_value_but_not_final_empty_rows(command):
    directory = FIXTURES / "format_1"
    model = load_model(directory / "classifier.npz")
    rows = pd.read_csv(directory / "rows.csv")[model.feature_names_in_]
    with pytest.raises(InputError, match=r"row 3, .*missing value"):
        model.predict(rows.reindex([0, 1, -1]))
    flags = "predict", f"--model={directory / 'classifier.npz'}", "--data=rows.csv"
    rows.reindex([0, 1, -1]).to_csv("rows.csv", index=False)
    assert "Wrote 2 predictions" in command(*flags)[1]
    rows.reindex([0, -1, 1]).to_csv("rows.csv", index=False)
    assert "line 3, column" in command(*flags)[2]


@pytest.mark.slow
def test_an_rbm_of_mixed_columns_reproduces_its_outputs():
    directory = FIXTURES / "format_3"
    rows = pd.read_csv(directory / "rows.csv")
    expected = np.load(directory / "expected.npz")
    model = load_model(directory / "rbm.npz")
    complete_rows = rows.dropna()
    np.testing.assert_allclose(model.transform(complete_rows), expected["transform"], atol=1e-5)
    np.testing.assert_allclose(
        model.log_likelihood(complete_rows), expected["log_likelihood"], atol=1e-4
    )
    assert model.partial_fit(rows).impute(rows).notna().all(axis=None)
    (winner,) = load_winners(directory / "store", curves=True).itertuples()
    assert [winner.valid_nll, winner.test_nll, *winner.valid_nll_curve] == expected["nll"].tolist()
    assert load_model(winner.model).score(complete_rows) == pytest.approx(
        expected["score"], abs=1e-4
    )


def test_a_classifier_with_rectified_units_and_bins_reproduces_its_outputs():
    directory = FIXTURES / "format_3"
    model = load_model(directory / "classifier.npz")
    expected = pd.read_csv(directory / "probabilities.csv")
    assert model.classes_.tolist() == list(expected)
    actual = model.predict_proba(pd.read_csv(directory / "rows.csv"))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.slow
def test_an_rbm_of_typed_columns_keeps_its_dtypes_and_outputs():
    directory = FIXTURES / "format_4"
    dtypes = {"town": "category", "rent": "Int32", "car": bool, "zip": str}
    rows = pd.read_csv(directory / "table.csv", dtype=dtypes)
    model = load_model(directory / "table_rbm.npz")
    expected = np.load(directory / "table_free_energy.npy")
    np.testing.assert_allclose(model.free_energy(rows), expected, atol=1e-4)
    samples = model.gibbs(rows, random_state=0)
    assert samples.dtypes.equals(rows.dtypes)
    assert set(samples.zip) == {"00501", "01234"}


def test_an_averaged_classifier_reproduces_its_outputs():
    directory = FIXTURES / "format_4"
    rows = pd.read_csv(directory / "table.csv", dtype={"zip": str})
    model = load_model(directory / "average.npz")
    expected = np.load(directory / "average_probabilities.npy")
    np.testing.assert_allclose(model.predict_proba(rows), expected, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(rows[:1]), expected[:1], atol=1e-5)
    assert model.network_.member_count > 1


def test_a_store_of_an_average_keeps_its_scores_and_model():
    directory = FIXTURES / "format_4"
    rows = pd.read_csv(directory / "table.csv", dtype={"zip": str})
    (winner,) = load_winners(directory / "store").itertuples()
    assert load_results(directory / "store").linear_inputs.sum() == 1
    scores = [winner.valid_score, winner.test_error, winner.test_log_loss]
    assert scores == pytest.approx([0.481581, 0.25, 0.525012], abs=1e-6)
    expected = np.load(directory / "store_probabilities.npy")
    np.testing.assert_allclose(load_model(winner.model).predict_proba(rows), expected, atol=1e-5)


@pytest.mark.parametrize("member_count", [0, 2, "5"])
def test_an_average_with_a_wrong_member_count_is_refused(tmp_path, member_count):
    entries = dict(np.load(FIXTURES / "format_4" / "average.npz"))
    header = json.loads(entries["adapted_dbn"].item()) | {"members": member_count}
    np.savez(tmp_path / "model.npz", **entries | {"adapted_dbn": np.array(json.dumps(header))})
    with pytest.raises(InputError, match="the model is damaged"):
        load_model(tmp_path / "model.npz")


def test_models_of_images_and_sequences_keep_their_kind_and_outputs():
    directory = FIXTURES / "format_4"
    expected = np.load(directory / "expected.npz")
    classifier = load_model(directory / "classifier.npz")
    rbm = load_model(directory / "rbm.npz")
    assert (classifier.data_kind_, rbm.data_kind_) == ("images", "sequences")
    assert classifier.classes_.tolist() == [False, True]
    probabilities = classifier.predict_proba(expected["images"])
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-5)
    log_likelihood = rbm.log_likelihood(read_fasta(directory / "family.fasta"))
    np.testing.assert_allclose(log_likelihood, expected["log_likelihood"], atol=1e-4)


@pytest.mark.parametrize(
    ("path", "expected_kind"),
    [
        ("format_4/rbm.npz", "sequences"),
        ("format_4/classifier.npz", "images"),
        ("format_3/rbm.npz", "table"),
    ],
)
def test_a_file_of_format_3_gets_its_data_kind_on_read(tmp_path, path, expected_kind):
    entries = dict(np.load(FIXTURES / path))
    header = json.loads(entries["adapted_dbn"].item()) | {"format": 3}
    header.pop("data_kind", None)
    np.savez(tmp_path / "model.npz", **entries | {"adapted_dbn": np.array(json.dumps(header))})
    assert load_model(tmp_path / "model.npz").data_kind_ == expected_kind
