"""Accuracy checks of halving, bfloat16 and AIS, and an SVM baseline."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from adapted_dbn.data import Split
from adapted_dbn.estimators.loading import load_model
from adapted_dbn.estimators.rbm import RBM
from adapted_dbn.inference.likelihood import REPORTING_BUDGET, estimate_log_z
from adapted_dbn.models.likelihood import log_partition
from adapted_dbn.serialization.keys import ESTIMATE_KEYS, to_stored_dict
from adapted_dbn.sweep.grid import Grid
from reproduction.context import FIRST_WIDTH, SEEDS, Context, derive_contest, load_or_compute_table

_SVM_GAMMAS = (0.005, 0.01, 0.02, 0.04, 0.08)
_SVM_COSTS = (1, 10, 100)


def compare_search_strategies(context: Context) -> pd.DataFrame:
    """Compare halving with exhaustive search of the paper's rates, on the development split."""
    common_options: dict[str, Any] = {"methods": ["dbn1", "prop1"], "dropout": 0, "seeds": SEEDS}
    common_options |= {} if context.exhaustive else {"hidden": FIRST_WIDTH}

    def generate_rows() -> Iterator[dict[str, Any]]:
        development = context.use_development_split().dataset.test
        for search in ("halving", "exhaustive"):
            grid = Grid("paper", search=search, **common_options)
            for winner in context.run_contests(grid, need_models=True).itertuples():
                error = 1 - load_model(winner.model).score(development.x, development.y)
                yield {
                    "method": winner.contest,
                    "search": search,
                    "seed": winner.seed,
                    "error": error,
                }

    name = f"halving-{context.dataset.name}" + "-all-widths" * context.exhaustive
    return load_or_compute_table(
        context.store, name, context.dataset.fingerprint, lambda: pd.DataFrame(generate_rows())
    )


def compare_precisions(context: Context) -> pd.DataFrame:
    rate = 0.5 if context.dataset.name == "rectangles" else 0.1
    grid = Grid("quick", methods="prop1", pretrain_lr=rate, finetune_lr=0.5)
    (quick,) = context.list_contests(grid)
    contests = (derive_contest(quick, name, precision=name) for name in ("bfloat16", "float32"))
    return context.use_development_split().compare_contests("precision", contests, range(8))


def evaluate_svm(context: Context) -> pd.DataFrame:
    """Select an RBF SVM on the validation split, then refit on both splits, as `tuned` does."""
    data = context.dataset

    def compute_errors(
        train: Split, evaluation_split: Split, gamma: float, *costs: float
    ) -> list[float]:
        kernel = rbf_kernel(train.x, gamma=gamma).astype(np.float64)
        models = [SVC(C=cost, kernel="precomputed").fit(kernel, train.y) for cost in costs]
        blocks = np.array_split(evaluation_split.x, -(-len(evaluation_split.y) // 2000))
        kernels = (rbf_kernel(block, train.x, gamma) for block in blocks)
        predicted = np.hstack([[model.predict(k) for model in models] for k in kernels])
        return (predicted != evaluation_split.y).mean(1).tolist()

    def select_and_test_svm() -> pd.DataFrame:
        valid_error, gamma, cost = min(
            (error, gamma, cost)
            for gamma in _SVM_GAMMAS
            for cost, error in zip(
                _SVM_COSTS, compute_errors(data.train, data.valid, gamma, *_SVM_COSTS), strict=True
            )
        )
        (test_error,) = compute_errors(data.train_and_valid, data.test, gamma, cost)
        return pd.DataFrame(
            [{"gamma": gamma, "C": cost, "valid_error": valid_error, "test_error": test_error}]
        )

    return load_or_compute_table(
        context.store, f"svm-{data.name}-{data.source}", data.fingerprint, select_and_test_svm
    )


def compare_ais_with_exact(context: Context) -> pd.DataFrame:
    """Compare forward and reverse AIS with the exact log Z of slowly mixing 20-unit RBMs."""
    x = context.dataset.train.x
    held_out = context.dataset.valid.x
    settings: dict[str, Any] = {"pretrain_schedule": "constant", "averaging": 0, "jumps": 0}
    settings |= {"weight_cost": 0.0002, "centring": "inputs", "cd_steps": 1}

    def generate_rows() -> Iterator[dict[str, Any]]:
        for phase, updates in itertools.product(("cd", "pcd"), (1000, 5000)):
            model = RBM(20, 20 * updates // len(x), 20, 0.05, 0, negative_phase=phase, **settings)
            (rbm,) = model.fit(x).rbms_
            sides = estimate_log_z(rbm, x.mean(0), held_out, REPORTING_BUDGET)
            trained = {"negative_phase": phase, "updates": updates}
            yield trained | {
                "exact": float(log_partition(rbm)),
                **to_stored_dict(sides, ESTIMATE_KEYS),
            }

    name = f"ais-{context.dataset.name}"
    inputs = (context.dataset.fingerprint, "two sides")
    return load_or_compute_table(context.store, name, inputs, lambda: pd.DataFrame(generate_rows()))
