"""Density models on binary benchmarks: their likelihood, samples and features.

The data directory needs `density/NAME.npz`, each with `x_train`, `x_valid` and `x_test`.
The spin chain needs QuCumber's `sequences/tfim1d_data.txt` and `sequences/tfim1d_psi.txt`.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.ndimage
from matplotlib.image import imsave
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neural_network import BernoulliRBM, MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import minmax_scale

from adapted_dbn import RBM, __version__, load_dataset, load_model, load_winners
from adapted_dbn.report.model_plots import tile_images
from reproduction.context import SEEDS, load_or_compute_table

SMALL_DATASETS = ("nltcs", "mushrooms", "dna", "nips", "ising16")
IMAGE_DATASETS = ("silhouettes", "binarized_mnist")

Row = dict[str, Any]


class DensityContext(NamedTuple):
    store: Path
    data_dir: Path
    selected_cases: list[str]  # Empty selects all cases.

    def compute_table(
        self, part: str, cases: Iterable[str], generate_rows: Callable[[str], Iterable[Row]]
    ) -> pd.DataFrame:
        """Concatenate `generate_rows(case)` over the selected `cases`, caching each one."""

        def load_or_compute_case(case: str) -> pd.DataFrame:
            def compute_case() -> pd.DataFrame:
                return pd.DataFrame({"case": case} | row for row in generate_rows(case))

            return load_or_compute_table(self.store, part, (case, __version__), compute_case)

        tables = [
            load_or_compute_case(case)
            for case in cases
            if case in self.selected_cases or not self.selected_cases
        ]
        return pd.concat(tables) if tables else pd.DataFrame()

    def get_density_path(self, name: str) -> Path:
        return self.data_dir / "density" / f"{name}.npz"

    def run_default_grid(self, data: Path) -> tuple[pd.Series, Row]:
        """Run `grid --norefit` in an uncommitted store; return the winner and its metrics."""
        store = self.store / "cache" / data.stem
        start_time = os.times().children_user
        # Published likelihoods are of models that have not seen the validation rows.
        flags = [f"--dataset={data}", f"--store={store}", "--norefit"]
        subprocess.run([sys.executable, "-m", "adapted_dbn", "grid", *flags], check=True)
        timing = {"cpu_seconds": os.times().children_user - start_time}
        winner = load_winners(store).iloc[-1]
        columns = ["hidden", "l1_cost", "weight_cost", "pretrain_epochs", "kept_epoch", "valid_nll"]
        columns += [
            f"test_nll_{n}" for n in ("forward", "forward_error", "reverse", "reverse_error")
        ]
        details = json.loads(winner.test_details)
        extra_metrics = {
            "independent": details["independent_nll"],
            "pearson": details["pairs"]["pearson"],
        }
        return winner, winner[columns].to_dict() | extra_metrics | timing


def evaluate_grid_likelihoods(context: DensityContext) -> pd.DataFrame:
    return context.compute_table(
        "likelihoods",
        SMALL_DATASETS + IMAGE_DATASETS,
        lambda name: [context.run_default_grid(context.get_density_path(name))[1]],
    )


def evaluate_default_fits(context: DensityContext) -> pd.DataFrame:
    """Evaluate `RBM().fit` with default arguments, on the training split only."""

    def generate_rows(name: str) -> Iterable[Row]:
        arrays = np.load(context.get_density_path(name))
        start_time = time.process_time()
        model = RBM(random_state=0).fit(arrays["x_train"])
        timing = {"cpu_seconds": time.process_time() - start_time}
        nll = model.log_partition().add_offset(model.free_energy(arrays["x_test"]).mean())
        yield {"test_nll_forward": nll.forward, "test_nll_reverse": nll.reverse} | timing

    return context.compute_table("fits", SMALL_DATASETS, generate_rows)


def evaluate_digit_samples(context: DensityContext) -> pd.DataFrame:
    """Evaluate the grid winner's samples. Classes are model-labelled, by a `mnist_basic` MLP."""

    def generate_rows(case: str) -> Iterable[Row]:
        path = context.get_density_path("binarized_mnist")
        x = np.load(path)["x_train"]
        labelled = load_dataset("mnist_basic", data_dir=context.data_dir)
        samples = load_model(context.run_default_grid(path)[0].model).sample(1000, random_state=0)
        bits = np.random.default_rng(0).random(labelled.train.x.shape) < labelled.train.x
        classifier = MLPClassifier(random_state=0, early_stopping=True).fit(bits, labelled.train.y)
        image = tile_images(samples[:120].reshape(6, 20, -1), [28, 28])
        imsave(context.store / "cache" / f"samples-{case}.png", image, 0, 1, cmap="gray")
        for name, images in {"samples": samples, "data": x[:1000]}.items():
            probabilities = classifier.predict_proba(images)
            fractions = np.bincount(probabilities.argmax(1), minlength=10) / len(images)
            classes = {"rarest_class": fractions.min(), "commonest_class": fractions.max()}
            yield {
                "rows": name,
                "ink": images.mean(),
                **classes,
                "confidence": probabilities.max(1).mean(),
            }

    return context.compute_table("digit-samples", ["grid"], generate_rows)


def evaluate_ising_samples(context: DensityContext) -> pd.DataFrame:
    """Compare the grid winner's samples with the data, as spins on a periodic square lattice."""

    def generate_rows(case: str) -> Iterable[Row]:
        path = context.get_density_path(case)
        samples = load_model(context.run_default_grid(path)[0].model).sample(1000, random_state=0)
        for name, rows in {"samples": samples, "data": np.load(path)["x_train"]}.items():
            spins = np.reshape(rows, (-1, 16, 16)).astype(float)
            neighbours = np.roll(spins, 1, 1) + np.roll(spins, 1, 2)
            yield {
                "rows": name,
                "energy": -(spins * neighbours).mean(),
                "magnetisation": abs(spins.mean((1, 2))).mean(),
            }

    return context.compute_table("ising-samples", ["ising16"], generate_rows)


def evaluate_mode_weights(context: DensityContext) -> pd.DataFrame:
    """Fit two complementary bit patterns with known mixture weights and 10% bit-flip noise."""

    def generate_rows(case: str) -> Iterable[Row]:
        width = int(case.split("-")[0])
        fraction = float(case.split("-")[1])
        rng = np.random.default_rng(0)
        pattern = rng.random(width) < 0.5
        is_first = np.arange(2000) < fraction * 2000
        x = pattern ^ ~is_first[:, None] ^ (rng.random((2000, width)) < 0.1)
        samples = RBM(random_state=0).fit(x).sample(2000, random_state=0)
        yield {"share": fraction, "in_samples": ((samples == pattern).mean(1) > 0.5).mean()}

    return context.compute_table("modes", ("60-0.2", "200-0.35"), generate_rows)


def evaluate_spin_chain(context: DensityContext) -> pd.DataFrame:
    def generate_rows(_: str) -> Iterable[Row]:
        x, exact = (
            np.loadtxt(context.data_dir / f"sequences/tfim1d_{n}.txt") for n in ("data", "psi")
        )
        states = np.arange(1024)[:, None] >> np.arange(10)[::-1] & 1
        rbm_probabilities = np.exp(RBM(random_state=0).fit(x).log_likelihood(states))
        independent = np.where(states, x.mean(0), 1 - x.mean(0)).prod(1)
        for name, probabilities in {
            "RBM": rbm_probabilities,
            "independent units": independent,
        }.items():
            yield {"model": name, "fidelity": (np.sqrt(probabilities) @ exact[:, 0]) ** 2}

    return context.compute_table("spin-chain", ["tfim1d"], generate_rows)


def load_shifted_digits(seed: int = 0) -> list[np.ndarray]:
    """Split the 8 × 8 digits and their four one-pixel shifts, as in scikit-learn's example."""
    x, y = load_digits(return_X_y=True)
    shifts = [(0, 0), (-1, 0), (0, -1), (0, 1), (1, 0)]
    shifted = [scipy.ndimage.shift(x.reshape(-1, 8, 8), (0, *shift), order=0) for shift in shifts]
    rows = minmax_scale(np.concatenate(shifted).reshape(-1, 64)).astype(np.float32)
    return train_test_split(rows, np.tile(y, len(shifts)), test_size=0.2, random_state=seed)


def evaluate_features(context: DensityContext) -> pd.DataFrame:
    """Return the test error of logistic regression on each model's features."""

    def generate_rows(name: str) -> Iterable[Row]:
        if name == "digits":
            x, x_test, y, y_test = load_shifted_digits()
            hidden = 100
            epochs = 10
            rate = 0.06
            cost = 6000
        else:
            data = load_dataset(name, data_dir=context.data_dir)
            x = data.train.x
            y = data.train.y
            x_test = data.test.x
            y_test = data.test.y
            hidden = 256
            epochs = 20
            rate = 0.05
            cost = 1
        for seed in SEEDS if name == "digits" else SEEDS[:1]:
            models = {
                "RBM": RBM(hidden, epochs, random_state=seed),
                "BernoulliRBM": BernoulliRBM(
                    hidden, learning_rate=rate, n_iter=epochs, random_state=seed
                ),
            }
            for title, model in models.items():
                linear = LogisticRegression(solver="newton-cg", tol=1e-3)
                pipeline = make_pipeline(model, linear)
                # Equivalent to C=cost, which scikit-learn 1.10 deprecates; 1.6 has no `alpha`.
                pipeline.fit(x, y, logisticregression__sample_weight=np.full(len(y), cost))
                error = 1 - pipeline.score(x_test, y_test)
                yield {"model": title, "seed": seed, "test_error": error}

    return context.compute_table("features", ("digits", "mnist_basic", "mnist_neg"), generate_rows)
