"""Models of protein families: likelihood, samples, and the effects of mutations.

The data directory needs `sequences/WW_domain_MSA.fasta` and, in `sequences/pdz/`,
`alignment.fasta.gz`, `wildtype.fasta` and `scan.csv`. The scan has each mutant's `variant` name,
its site `column0` from 0, its letter `mutant`, the measurement `y`, and EVmutation's score.
"""

import subprocess
import sys
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from adapted_dbn import RBM, load_model
from adapted_dbn.data import read_fasta, sequence_weights, write_fasta
from reproduction.densities import DensityContext, Row


def evaluate_sequences(context: DensityContext) -> pd.DataFrame:
    def generate_rows(_: str) -> Iterable[Row]:
        path = context.data_dir / "sequences" / "WW_domain_MSA.fasta"
        (winner, metrics) = context.run_default_grid(path)
        alignment = read_fasta(path).to_numpy(str)
        samples = np.asarray(load_model(winner.model).sample(1000, random_state=0), str)
        copies = np.isin(list(map("".join, samples)), list(map("".join, alignment)))
        yield metrics | {
            "valid": np.isin(samples, alignment).all(1).mean(),
            "copies": copies.mean(),
        }

    return context.compute_table("sequences", ["WW"], generate_rows)


def _make_mutants(wild_type: pd.DataFrame, scan: pd.DataFrame) -> pd.DataFrame:
    letters = np.repeat(wild_type.to_numpy(str), len(scan), 0)
    letters[np.arange(len(scan)), scan.column0] = scan.mutant
    return pd.DataFrame(letters, scan.variant)


def _score_independent_sites(family: pd.DataFrame, weight: np.ndarray, scan: pd.DataFrame) -> list:
    """Return each mutation's log ratio of weighted letter counts, with a pseudocount of 1."""
    counts = [pd.Series(weight).groupby(family[n].to_numpy(str)).sum() for n in family]
    return [
        np.log1p(counts[site].get(mutant, 0)) - np.log1p(counts[site].get(wild, 0))
        for site, wild, mutant in zip(scan.column0, scan.wild, scan.mutant, strict=True)
    ]


def evaluate_mutants(context: DensityContext) -> pd.DataFrame:
    """Correlate the output of the `score` command with the measurements of a mutational scan."""

    def generate_rows(_: str) -> Iterable[Row]:
        directory = context.data_dir / "sequences" / "pdz"
        cache = context.store / "cache"
        family = read_fasta(directory / "alignment.fasta.gz")
        weight = sequence_weights(family, similarity=0.8)
        if not (model_path := cache / "pdz.npz").exists():
            RBM(random_state=0).fit(family, sample_weight=weight).save(model_path)
        scan = pd.read_csv(directory / "scan.csv")
        mutants = _make_mutants(read_fasta(directory / "wildtype.fasta"), scan)
        write_fasta(cache / "mutants.fasta", mutants)
        flags = [f"--model={model_path}", f"--data={cache / 'mutants.fasta'}"]
        flags.append(f"--out={cache / 'scores.csv'}")
        subprocess.run([sys.executable, "-m", "adapted_dbn", "score", *flags], check=True)
        scores_by_model = {
            "RBM": pd.read_csv(cache / "scores.csv").log_likelihood,
            "independent sites": _score_independent_sites(family, weight, scan),
            "EVmutation": scan.evmutation,
        }
        for title, scores in scores_by_model.items():
            yield {"model": title, "spearman": spearmanr(scores, scan.y, nan_policy="omit")[0]}

    return context.compute_table("mutants", ["PDZ"], generate_rows)
