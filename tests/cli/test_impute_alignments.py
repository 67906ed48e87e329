from pathlib import Path

import pytest

from adapted_dbn import RBM
from adapted_dbn.data import read_fasta
from tests import toys

STOCKHOLM = "# STOCKHOLM 1.0\na ACTGt.ACGYA\nb TT-GA-CCGAC\n#=GC RF xx.xxxxxxxx\n//\n"


@pytest.fixture(scope="module")
def model_flag(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    family = read_fasta(toys.write_sequences(directory / "family.fasta"))
    RBM(9, 90, 8, random_state=0).fit(family).save(directory / "model.npz")
    return f"--model={directory / 'model.npz'}"


@pytest.mark.parametrize(
    ("name", "text", "output_name", "expected"),
    [
        ("a.a3m", ">a\nAnnCGT-ACgGYA\n", "b.a3m", ">a\nAnnCGT-ACgGTA\n"),
        ("a.fasta", ">a\nacgt.ACGYA*\n", "b.fasta", ">a\nacgt.ACGTA*\n"),
        ("a.fasta", ">a\nacgt.ACGYA\n", "b.a2m", ">a\nACGT-ACGTA\n"),
        ("a.sto", STOCKHOLM, "b.fasta", ">a\nACtGT-ACGTA\n>b\nTT.GA-CCGAC\n"),
    ],
)
def test_impute_fills_sites_and_keeps_insertions(
    command, model_flag, name, text, output_name, expected
):
    Path(name).write_text(text)
    _, stdout, stderr = command("impute", model_flag, f"--data={name}", f"--out={output_name}")
    assert "Filled 1 cells" in stdout, stderr
    assert Path(output_name).read_text() == expected


def test_unaligned_insertions_are_not_written_as_fasta(command, model_flag):
    Path("a.a3m").write_text(">a\nAcCGT-ACGYA\n>b\nTTGA-CCGAtC\n")
    assert "must end in .a3m" in command("impute", model_flag, "--data=a.a3m", "--out=b.fasta")[2]
