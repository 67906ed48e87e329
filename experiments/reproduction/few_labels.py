"""The default classifier with few labels, beside its ablations and scikit-learn's methods."""

import functools
import itertools
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier

from adapted_dbn import DBNClassifier, __version__
from adapted_dbn.sweep.few_labels import draw_labels
from reproduction.context import SEEDS, Context, load_or_compute_table
from reproduction.tabular import load_real_tables

_LABELLED_ONLY = "no unlabelled rows"
_SEEDS_BY_LABEL_COUNT = {100: range(10), 1000: SEEDS}
_TABLES = ("digits", "contraceptive", "spambase", "satimage", "HMDA", "mlc_churn")
_TABLE_LABEL_COUNT = 200
_TABLE_SEEDS = range(5)


def _create_models(seed: int) -> dict[str, Any]:
    return {
        "default": DBNClassifier(unlabelled=-1, random_state=seed),
        "no pretraining": DBNClassifier(
            "mlp", unlabelled=-1, random_state=seed, consistency=0.14, validation_fraction=0
        ),
        _LABELLED_ONLY: DBNClassifier(random_state=seed),
        # The default RBF kernel width is unsuitable for hundreds of columns.
        "LabelSpreading": LabelSpreading("knn", alpha=0.99, max_iter=1000),
        "SelfTrainingClassifier": SelfTrainingClassifier(LogisticRegression(max_iter=1000)),
    }


def _evaluate_model(
    name: str,
    label_count: int,
    seed: int,
    x: np.ndarray | pd.DataFrame,
    y: np.ndarray,
    *test: np.ndarray | pd.DataFrame,
) -> pd.DataFrame:
    labels = draw_labels(y, label_count, seed)
    is_included = labels >= 0 if name == _LABELLED_ONLY else np.ones(len(y), bool)
    with warnings.catch_warnings(action="ignore"):
        model = _create_models(seed)[name].fit(x[is_included], labels[is_included])
        error = 1 - model.score(*test)
    case = {"model": name, "labels": label_count, "seed": seed, "test_error": error}
    step = getattr(model, "settings_", {}).get("consistency")
    return pd.DataFrame([case | {"consistency": step}])


def _summarize_errors(rows: pd.DataFrame, *by: str) -> pd.DataFrame:
    errors = (100 * rows.test_error).groupby([rows[name] for name in by], sort=False)
    return errors.agg(["count", "mean", "std", "max"]).round(2).reset_index()


def evaluate_mnist(context: Context) -> pd.DataFrame:
    """Compare the models on MNIST with few labels.

    On `mnist_full`, run only the default model, and add the validation split to its rows.
    """
    data = context.dataset
    is_full = context.dataset.name == "mnist_full"
    rows = data.train_and_valid if is_full else data.train
    names = ["default"] if is_full else _create_models(0)
    arrays = (rows.x, rows.y, data.test.x, data.test.y)
    cases = [
        (name, count, seed)
        for name, count in itertools.product(names, _SEEDS_BY_LABEL_COUNT)
        for seed in (SEEDS if is_full else _SEEDS_BY_LABEL_COUNT[count])
    ]
    tables = (
        load_or_compute_table(
            context.store,
            f"few-labels-{data.name}",
            (data.fingerprint, __version__, *case),
            functools.partial(_evaluate_model, *case, *arrays),
        )
        for case in cases
    )
    return _summarize_errors(pd.concat(tables), "model", "labels")


def evaluate_tables(store: Path) -> pd.DataFrame:
    """Compare the models on tables. Each seed draws a 30% test split and the labelled subset."""

    def compare_models(name: str, x: pd.DataFrame, y: np.ndarray) -> pd.DataFrame:
        results = []
        for seed, model in itertools.product(_TABLE_SEEDS, ("default", _LABELLED_ONLY)):
            x_train, x_test, y_train, y_test = train_test_split(
                x, y, test_size=0.3, random_state=seed
            )
            results.append(
                _evaluate_model(model, _TABLE_LABEL_COUNT, seed, x_train, y_train, x_test, y_test)
            )
        return pd.concat(results).assign(data=name)

    rows = (
        load_or_compute_table(
            store,
            "few-labels-tables",
            (__version__, x.to_csv(), y.tolist()),
            functools.partial(compare_models, name, x, pd.factorize(y, sort=True)[0]),
        )
        for name, (x, y) in load_real_tables([])
        if name in _TABLES
    )
    return _summarize_errors(pd.concat(rows), "data", "model")
