"""`grid`, `report`, `sample`, `impute` and `score` on files without labels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from adapted_dbn import DBNClassifier, load_model, load_winners
from adapted_dbn.data import read_fasta
from tests import toys

SMALL_FLAGS = ["--hidden=9", "--batch_size=8", "--pretrain_epochs=90", "--weight_cost=0.001"]


def train_model(command, *flags):
    """Run `grid`, and return its stdout and the `--model` flag for its winner."""
    status, stdout, stderr = command("grid", *flags)
    assert status == 0, stderr
    return stdout, f"--model={load_winners('results').model.item()}"


@pytest.mark.slow
def test_an_npz_without_y_is_modelled_and_sampled(command):
    dataset = toys.make_dataset()
    np.savez("bits.npz", x_train=dataset.train.x, x_valid=dataset.valid.x, x_test=dataset.test.x)
    stdout, model_flag = train_model(command, "--dataset=bits.npz", *SMALL_FLAGS)
    assert f"{load_winners('results').test_nll.item():.3f}" in stdout
    assert "independent units" in stdout
    assert command("sample", model_flag, "--count=300", "--out=new.npz")[0] == 0
    x = np.load("new.npz")["x"]
    assert x.shape == (300, 12)
    assert abs(np.corrcoef(x.T) - np.corrcoef(dataset.train.x.T)).mean() < 0.15
    assert "not one of sequences" in command("sample", model_flag, "--out=new.fasta")[2]
    assert "must end in" in command("sample", model_flag, "--out=new.xlsx")[2]
    assert "needs labels" in command("grid", "--dataset=bits.npz", "--methods=prop1")[2]


@pytest.mark.slow
def test_a_table_is_modelled_reported_sampled_and_imputed(command):
    table = toys.make_mixed_table().rename(columns={"car": "<b>car</b>"})
    table.to_csv("people.csv", index=False)
    flags = ["--hidden=32", "--batch_size=70", "--pretrain_epochs=600", "--weight_cost=0.001"]
    flags += ["--l1_cost=0.05", "--checkpoints=12"]
    _, model_flag = train_model(command, "--dataset=people.csv", "--label_column=none", *flags)
    train_model(command, "--dataset=people.csv", "--methods=rbm", *flags)  # The same contest.

    assert command("report")[0] == 0
    page = Path("report/index.html").read_text()
    assert "independent units" in page
    assert "<b>car" not in page
    assert page.count("<img") == 4
    assert pd.read_csv("report/table.csv").test_nll.item() == pytest.approx(
        load_winners("results").test_nll.item()
    )

    assert command("sample", model_flag)[0] == 0
    assert set(pd.read_csv("samples.csv").town) == {"Oslo", "Rome", "'=Bern"}

    conditions = "--condition=town==Bern", "--condition=rent=1350"
    assert command("sample", model_flag, *conditions)[1].startswith("Wrote 100")
    samples = pd.read_csv("samples.csv")
    assert (samples[["town", "rent"]] == ["'=Bern", 1350]).all(axis=None)
    stdout = command("sample", model_flag, conditions[0], "--condition=rent=500")[1]
    assert "nearly impossible" in stdout
    for condition, message in {
        "town": "--condition must be COLUMN=VALUE",
        "town=Lima": "--condition must set 'town' to one of",
        "rent=12.5": "--condition must set 'rent' to an integer",
    }.items():
        assert message in command("sample", model_flag, f"--condition={condition}")[2]
    assert "once" in command("sample", model_flag, *conditions, "--condition=rent=500")[2]

    table[:5].assign(id=["007", "=1+1", "c", "d", "e"]).to_csv("scored.csv", index=False)
    assert "Wrote 5" in command("score", model_flag, "--data=scored.csv", "--copy_columns=id")[1]
    scores = pd.read_csv("scores.csv")
    assert scores.id[:2].tolist() == ["007", "'=1+1"]
    model = load_model(load_winners("results").model.item())
    np.testing.assert_allclose(scores.log_likelihood, model.log_likelihood(table[:5]), rtol=1e-5)

    header = "id;rent;town;<b>car</b>\n"
    Path("new.csv").write_text(f"{header}007;950,00;;yes\n008;NA;Oslo;?\n009;1310; =Bern;no\n")
    assert "Filled 3 cells" in command("impute", model_flag, "--data=new.csv", "--decimal=,")[1]
    _, first, second, third = Path("imputed.csv").read_text().splitlines()
    assert first == "007;950,00;Rome;yes"
    assert third == "009;1310;=Bern;no"
    assert second.endswith(";Oslo;no")
    assert 500 <= int(second.split(";")[1]) <= 610  # The range of rents in Oslo.
    assert "would overwrite" in command("impute", model_flag, "--data=new.csv", "--out=new.csv")[2]


@pytest.mark.slow
def test_sequences_are_read_and_written_as_fasta(command):
    toys.write_sequences(Path("family.fasta"))
    _, model_flag = train_model(command, "--dataset=family.fasta", *SMALL_FLAGS)
    assert command("sample", model_flag, "--out=new.fasta", "--count=200")[0] == 0
    samples = read_fasta("new.fasta")
    assert samples.shape == (200, 10)
    assert samples.isin(list("ACGT-")).all(axis=None)
    assert ((samples["site 1"] == "A") == (samples["site 4"] == "T")).mean() > 0.6

    Path("part.fasta").write_text(">a b\nacgt-AC??N\n>c\nTTGA-?CGAC\n")
    assert command("impute", model_flag, "--data=part.fasta", "--out=whole.fasta")[0] == 0
    assert Path("whole.fasta").read_text() == ">a b\nacgt-ACGTA\n>c\nTTGA-CCGAC\n"

    Path("mutants.fasta").write_text(">wild type\nACGT-ACGTA\n>=A1G\nGCGT-ACGTA\n>x\nNCGT-ACGTA\n")
    assert command("score", model_flag, "--data=mutants.fasta")[0] == 0
    scores = pd.read_csv("scores.csv", index_col="name").log_likelihood
    assert scores.index.tolist() == ["wild type", "'=A1G", "x"]
    assert scores["x"] + 0.05 > scores["wild type"] > scores["'=A1G"] + 2
    Path("short.fasta").write_text(">a\nACGT\n")
    assert command("score", model_flag, "--data=short.fasta")[0] == 2


@pytest.mark.slow
def test_a_classifier_samples_a_label_and_does_not_impute(command):
    x, y = toys.make_patterns(60)
    DBNClassifier("prop1", 9, 300, 9, 8, 0, validation_fraction=0).fit(x, y).save("model.npz")
    assert command("sample", "--model=model.npz", "--label=1", "--steps=30")[0] == 0
    means = pd.read_csv("samples.csv", header=None).mean().to_numpy()
    assert means[4:8].min() > means[:4].max()
    assert "must be one of" in command("sample", "--model=model.npz", "--label=9")[2]
    assert "without labels" in command("impute", "--model=model.npz", "--data=samples.csv")[2]
