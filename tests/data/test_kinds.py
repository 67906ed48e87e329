import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import load_digits, load_wine
from sklearn.preprocessing import minmax_scale

from adapted_dbn import InputError, load_dataset
from adapted_dbn.data import from_arrays, read_fasta
from adapted_dbn.data.cells import Cells
from adapted_dbn.data.kinds import resolve_data_kind
from tests import toys

RNG = np.random.default_rng(0)
DIGITS = load_digits().data
BITS = RNG.integers(2, size=(300, 40))


@pytest.mark.parametrize(
    ("x", "expected_kind"),
    [
        pytest.param(DIGITS, "images", id="digits"),
        pytest.param(DIGITS[:200], "images", id="200 digits"),
        pytest.param(1 - DIGITS / 16, "images", id="negated digits"),
        pytest.param(scipy.sparse.csr_array(DIGITS), "images", id="sparse digits"),
        pytest.param(np.r_[DIGITS[:1].repeat(1000, 0), DIGITS], "images", id="late variety"),
        pytest.param(np.c_[BITS, RNG.integers(18, 80, 300)], "table", id="dummies and age"),
        pytest.param(RNG.poisson(1, (300, 400)), "table", id="counts"),
        pytest.param(RNG.integers(1, 6, (300, 400)), "table", id="Likert items"),
        pytest.param(minmax_scale(load_wine().data), "table", id="min-max scaled"),
        pytest.param(RNG.normal(size=(100, 600)), "table", id="wide"),
        pytest.param(np.full((5, 3), np.nan), "table", id="all missing"),
    ],
)
def test_flat_images_are_detected_by_their_values(x, expected_kind):
    assert resolve_data_kind(Cells(x)) == (expected_kind, False)


def test_binary_columns_may_be_images_unless_the_kind_is_declared():
    assert resolve_data_kind(Cells(BITS)) == ("table", True)
    assert resolve_data_kind(Cells(BITS), "table") == ("table", False)
    assert from_arrays(BITS, data_kind="images").data_kind == "images"
    assert from_arrays(BITS.reshape(300, 5, 8)).data_kind == "images"


def test_sequences_come_from_the_reader_and_not_from_column_names(tmp_path):
    path = toys.write_sequences(tmp_path / "family.fasta")
    family = read_fasta(path)
    family.to_csv(tmp_path / "family.csv", index=False)
    assert load_dataset(path).data_kind == "sequences"
    assert from_arrays(family[::2].add_prefix("renamed ")).data_kind == "sequences"
    assert from_arrays(family.assign(length=RNG.random(300))).data_kind == "table"
    as_csv = {"name": tmp_path / "family.csv", "label_column": "none"}
    assert load_dataset(**as_csv).data_kind == "table"
    assert load_dataset(**as_csv, data_kind="sequences").data_kind == "sequences"


def test_a_column_subset_of_an_alignment_matches_its_test_columns(tmp_path):
    sites = (
        read_fasta(toys.write_sequences(tmp_path / "family.fasta")).iloc[:, 2:].drop_duplicates()
    )
    assert len(from_arrays(sites[:-9], test=(sites[-9:], None)).test.y) == 9


def test_the_kind_enters_the_fingerprint():
    kinds = (None, "table", "images")
    assert len({from_arrays(BITS, data_kind=kind).fingerprint for kind in kinds}) == 3


@pytest.mark.parametrize(
    ("data_kind", "message"),
    [
        ("audio", "data_kind must be one of table, images, sequences, not 'audio'"),
        ("images", "requires every column to be numeric"),
        ("sequences", "requires every column to be categorical"),
    ],
)
def test_an_invalid_data_kind_is_rejected(data_kind, message):
    with pytest.raises(InputError, match=message) as error:
        from_arrays(pd.DataFrame(toys.make_mixed_table()), data_kind=data_kind)
    assert error.value.parameter == "data_kind"
