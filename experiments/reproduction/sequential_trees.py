"""A peer for table samples: sequential trees, the default method of R's synthpop."""

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

_MIN_LEAF_ROWS = 5  # synthpop's default.


def sample_sequential_trees(train: pd.DataFrame, count: int, seed: int = 0) -> pd.DataFrame:
    """Sample each column from the training rows in the leaf that the earlier columns select."""
    rng = np.random.default_rng(seed)
    train = train.dropna().reset_index(drop=True)
    features = [pd.get_dummies(train[[name]]).to_numpy(np.float32) for name in train]
    donors = [rng.integers(len(train), size=count)]
    for index, name in enumerate(train.columns[1:], start=1):
        is_numeric = train[name].dtype.kind in "if"
        tree_type = DecisionTreeRegressor if is_numeric else DecisionTreeClassifier
        tree = tree_type(min_samples_leaf=_MIN_LEAF_ROWS, random_state=seed)
        train_x = np.hstack(features[:index])
        tree.fit(train_x, train[name] if is_numeric else pd.factorize(train[name])[0])
        sample_x = np.hstack([x[rows] for x, rows in zip(features, donors, strict=False)])
        donors.append(_sample_leaf_rows(tree.apply(train_x), tree.apply(sample_x), rng))
    pairs = zip(train, donors, strict=True)
    return pd.DataFrame({name: train[name].array[rows] for name, rows in pairs})


def _sample_leaf_rows(
    train_leaves: np.ndarray, sample_leaves: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return, for each of `sample_leaves`, the index of a random training row in that leaf."""
    order = np.argsort(train_leaves, stable=True)
    starts = np.searchsorted(train_leaves[order], sample_leaves, "left")
    stops = np.searchsorted(train_leaves[order], sample_leaves, "right")
    return order[rng.integers(starts, stops)]
