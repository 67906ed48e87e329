import numpy as np
import pytest

from adapted_dbn import InputError, load_dataset
from adapted_dbn.data import read_fasta
from adapted_dbn.data.encoding.encoder import Column, Encoder
from adapted_dbn.data.encoding.scaler import make_identity_scaler
from tests import toys

AMINO_ACIDS = list("ACDEFGHIKLMNPQRSTVWY")


def read_sites(path, **keywords):
    letters = read_fasta(path, **keywords).astype(object).fillna("?").to_numpy()
    return ["".join(row) for row in letters]


def format_fasta(sequences):
    return "".join(f">s{index}\n{sequence}\n" for index, sequence in enumerate(sequences))


def format_stockholm(sequences, reference=None, block_width=7):
    lines = ["# STOCKHOLM 1.0", "#=GF ID toy"]
    for start in range(0, len(sequences[0]), block_width):
        block = slice(start, start + block_width)
        lines.append("")
        for index, sequence in enumerate(sequences):
            lines += [f"s{index}  {sequence[block]}", f"#=GR s{index} SS {'H' * block_width}"]
        lines += [f"#=GC RF {reference[block]}"] if reference else []
    return "\n".join([*lines, "//", ""])


@pytest.mark.parametrize("seed", range(10))
def test_every_format_gives_the_sites_of_a_random_alignment(write, seed):
    rng = np.random.default_rng(seed)
    is_site = rng.permutation([True] * 15 + [False] * 6)
    symbols = rng.choice([*AMINO_ACIDS, *"------"], (8, len(is_site)))
    expected = ["".join(row) for row in symbols[:, is_site]]
    insertions = np.char.replace(np.char.lower(symbols), "-", ".")
    a2m = ["".join(row) for row in np.where(is_site, symbols, insertions)]
    mixed_case = ["".join(row) for row in np.where(rng.random((8, 1)) < 0.5, symbols, insertions)]
    reference = "".join(np.where(is_site, "x", "."))
    files = {
        "a.a2m": format_fasta(a2m),
        "a.fasta": format_fasta(a2m),
        "a.a3m": "#toy\n>ss_conf\n0123\n" + format_fasta(s.replace(".", "") for s in a2m),
        "pfam.sto": format_stockholm(a2m),
        "reference.stk": format_stockholm(mixed_case, reference),
        "stockholm.fa": format_stockholm(mixed_case, reference),
        "seed.sto": format_stockholm([s.replace("-", ".") for s in expected]),
        "stops.fasta": format_fasta(f"{s}*" for s in a2m),
    }
    for name, text in files.items():
        assert read_sites(write(text, name)) == expected, name


@pytest.mark.parametrize(
    ("sequences", "expected"),
    [
        (["ac-de", "ac-df"], ["AC-DE", "AC-DF"]),
        (["AC.DE", "AC.DF"], ["AC-DE", "AC-DF"]),
        (["acDEf", "aCDEF"], ["ACDEF", "ACDEF"]),
        (["ACGTNACGTA", "ACGRTACGTA"], ["ACGT?ACGTA", "ACG?TACGTA"]),
        (["ACGUACGUAY"], ["ACGUACGUA?"]),
        (["ACGUACGUNYY"], ["ACGUACGUNYY"]),
        (["NBZJXRDE"], ["N????RDE"]),
        (["MKL*", "MKV"], ["MKL", "MKV"]),
        (["MKL*", "MKVE", "MK*-", "M*VE"], ["MKL-", "MKVE", "MK--", "M*VE"]),
    ],
)
def test_fasta_case_ambiguity_codes_and_stops(write, sequences, expected):
    assert read_sites(write(format_fasta(sequences), "a.fasta")) == expected


@pytest.mark.parametrize(
    ("sequence", "alphabet", "expected"),
    [
        ("acGTA", "ACGT", "ACGTA"),
        ("AC..GT", "ACGT", "ACGT"),
        ("ARYN", "ACGT", "A???"),
        ("ACGN", AMINO_ACIDS, "ACGN"),
        ("MBZ*", [*AMINO_ACIDS, "B", "*"], "MB?*"),
        ("MKL*", AMINO_ACIDS, "MKL-"),
        ("MKL*", AMINO_ACIDS, "MKL"),
    ],
)
def test_the_encoder_resolves_an_ambiguous_record(write, sequence, alphabet, expected):
    columns = (Column("category", tuple(alphabet)),) * len(expected)
    encoder = Encoder(columns, make_identity_scaler(len(expected)))
    assert read_sites(write(format_fasta([sequence]), "a.fa"), encoder=encoder) == [expected]


def test_a_held_out_file_is_read_like_the_training_alignment(write):
    train = write(format_fasta(f"{s[:3]}ac{s[3:]}" for s in toys.make_sequences(200)), "train.a3m")
    dataset = load_dataset(train, test_file=write(">a\nggggGGRRRR\n", "test.fasta"))
    assert np.isnan(dataset.test.cells.numbers).tolist() == [[False] * 6 + [True] * 4]
    assert any("has 10 sites" in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.sto", "# STOCKHOLM 1.0\na ACDE\n", "may be truncated"),
        ("a.sto", "# STOCKHOLM 1.0\n//\n", "no records"),
        ("a.sto", "a ACDE\n//\n# STOCKHOLM 1.0\n", "line 3 .* one alignment per file"),
        ("a.sto", "a AC DE\n//\n", "line 1 has 3 field"),
        ("a.sto", "a ACDE\n#=GC RF xxx\n//\n", "RF has 3 columns, but the sequences have 4"),
        ("a.sto", "a AC\nb AC\nc AC\n\na D\nb D\n#=GC RF xxx\n//\n", r"but not 'c \(2\)'"),
        ("a.a3m", ">a\nACD\n>b\nACd\n>c\nACD\n", r"but not 'b \(2\)'"),
        ("a.a2m", ">a\nacd\n", "only insertions"),
        ("a.fasta", ">a\nAkCD\n>b\nACD\n", r"suffix \.a3m"),
    ],
)
def test_a_malformed_alignment_is_rejected(write, name, text, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write(text, name))
