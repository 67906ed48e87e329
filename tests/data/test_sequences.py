import gzip

import numpy as np
import pytest

from adapted_dbn import InputError, load_dataset
from adapted_dbn.data import read_fasta, sequence_weights, sequences, write_fasta
from tests import toys


def test_read_fasta_normalizes_case_whitespace_and_comments(tmp_path):
    (tmp_path / "clean.fa").write_text(">one\nAC-GT\n>two b\nA?-GG\n")
    messy = "\ufeff; a note\r\n>one\r\nac.\r\ngt \r\n\r\n>two b\r\nAN -GG"
    (tmp_path / "messy.FASTA.gz").write_bytes(gzip.compress(messy.encode()))
    clean = read_fasta(tmp_path / "clean.fa")
    assert clean.equals(read_fasta(tmp_path / "messy.FASTA.gz"))
    write_fasta(tmp_path / "again.fa", clean)
    assert (tmp_path / "again.fa").read_text() == (tmp_path / "clean.fa").read_text()


def test_protein_alignment_treats_x_but_not_n_as_missing(tmp_path):
    (tmp_path / "p.fa").write_text(">a\nNWX\n>b\nLNW\n")
    assert read_fasta(tmp_path / "p.fa").isna().to_numpy().tolist() == [[0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (">a\nACG\n>b\nAC\n>c\nACG\n", r"not aligned: most have 3 letters, but not 'b \(2\)'"),
        (">a\nACG\n>b\n>c\nACG\n>d\n", "'b', 'd' have no sequence"),
        ("ACG\n>a\nACG\n", "line 1 comes before any record"),
        (">a\nA3G\n", "'a' has '3', which is not a letter"),
        ("", "no records"),
    ],
)
def test_invalid_fasta_error_identifies_the_record(tmp_path, text, message):
    (tmp_path / "bad.fasta").write_text(text)
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path / "bad.fasta")


def test_held_out_sequences_of_another_length_are_rejected(tmp_path):
    (tmp_path / "test.fasta").write_text(">longer\nACGT-ACGTAA\n")
    with pytest.raises(InputError, match="have 11 sites, and not 10"):
        load_dataset(toys.write_sequences(tmp_path / "f.fasta"), test_file=tmp_path / "test.fasta")


@pytest.mark.parametrize("similarity", [0.5, 0.8, 1])
def test_weights_equal_the_inverse_neighbour_count(similarity):
    letters = np.array([list(s) for s in toys.make_sequences(200)])
    is_neighbour = (letters[:, None] == letters[None]).sum(2) >= similarity * letters.shape[1]
    np.testing.assert_allclose(
        sequence_weights(letters, similarity), 1 / is_neighbour.sum(1), rtol=1e-6
    )


def test_sampled_weights_approximate_the_exact_weights(monkeypatch):
    letters = np.array([list(s) for s in toys.make_sequences(600)])
    exact = sequence_weights(letters, 0.6)
    monkeypatch.setattr(sequences, "_MAX_COMPARED", 100)
    assert np.median(sequence_weights(letters, 0.6) / exact) == pytest.approx(1, abs=0.2)


def test_identical_sequences_share_a_split_and_have_total_weight_one(tmp_path):
    dataset = load_dataset(toys.write_sequences(tmp_path / "family.fasta"))
    train, valid, test = (
        {row.tobytes() for row in np.ascontiguousarray(split.cells.numbers)}
        for split in (dataset.train, dataset.valid, dataset.test)
    )
    assert len(train) < len(dataset.train.y)
    assert not (train & valid or train & test or valid & test)
    assert dataset.test.weight.sum() == pytest.approx(len(test))
    assert (
        load_dataset(tmp_path / "family.fasta", similarity=0.8).train.weight.sum() < len(train) / 2
    )
    assert load_dataset(tmp_path / "family.fasta", similarity="none").train.weight is None
    with pytest.raises(InputError, match="--similarity must be"):
        load_dataset(tmp_path / "family.fasta", similarity=80)
