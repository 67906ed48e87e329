"""Compare samples with data by the means and covariances of the visible units."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from adapted_dbn.data.cells import get_column_name
from adapted_dbn.data.encoding.decoding import RARE_CATEGORY
from adapted_dbn.data.encoding.encoder import Encoder

_MAX_UNITS = 2000  # The number of covariances is quadratic in the number of units.
_MAX_POINTS = 1000
_MAX_COLUMNS = 12
_MAX_STATES = 24


def _compute_cell_weights(rows: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    return np.isfinite(rows) * (np.ones(len(rows), "f") if weight is None else weight)[:, None]


def _compute_means(rows: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
    cell_weights = _compute_cell_weights(rows, weight)
    return (np.nan_to_num(rows) * cell_weights).sum(0) / cell_weights.sum(0).clip(1e-30)


def compute_moments(
    rows: np.ndarray, weight: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted means and covariances of `rows`, ignoring NaN."""
    cell_weights = _compute_cell_weights(rows, weight)
    means = _compute_means(rows, weight)
    centred = np.nan_to_num(rows - means)
    return means, (centred * cell_weights).T @ centred / (cell_weights.T @ (cell_weights > 0)).clip(
        1e-30
    )


def compare_moments(
    rows: np.ndarray, weight: np.ndarray | None, samples: np.ndarray, encoder: Encoder
) -> dict[str, Any]:
    """Return the Pearson correlation and (data, sample) points of the means and covariances."""
    units = np.sort(np.random.RandomState(0).permutation(rows.shape[1])[:_MAX_UNITS])
    unit_columns = np.repeat(range(len(encoder.units)), list(map(len, encoder.units)))[units]
    means, covariances = zip(
        compute_moments(rows[:, units], weight), compute_moments(samples[:, units]), strict=True
    )
    # Within a column, covariances reflect only the encoding.
    is_cross_column = unit_columns[:, None] < unit_columns[None]
    return {
        "means": _summarize_moments(np.array(means)),
        "pairs": _summarize_moments(np.array(covariances)[:, is_cross_column]),
    }


def _summarize_moments(moment_pairs: np.ndarray) -> dict[str, Any]:
    has_variance = moment_pairs.shape[1] > 1 and np.ptp(moment_pairs, axis=1).all()
    # Most covariances are near zero, so half of the points are those of largest magnitude.
    largest_indices = np.argsort(-abs(moment_pairs).max(0))[: _MAX_POINTS // 2]
    random_indices = np.random.RandomState(0).permutation(moment_pairs.shape[1])[: _MAX_POINTS // 2]
    return {
        "pearson": float(np.corrcoef(moment_pairs)[0, 1]) if has_variance else None,
        "points": moment_pairs[:, np.union1d(largest_indices, random_indices)]
        .astype(float)
        .round(4)
        .tolist(),
    }


def compare_marginals(
    rows: np.ndarray,
    weight: np.ndarray | None,
    samples: np.ndarray,
    encoder: Encoder,
    names: Sequence[str] | None,
) -> list[dict[str, Any]]:
    """Return each state's frequency in `rows` and `samples`, for the first discrete columns."""
    means = [_compute_means(rows, weight), _compute_means(samples)]
    columns = []
    bits = [n for n, column in enumerate(encoder.columns) if column.kind == "two-valued"]
    for index in sorted({*encoder.marginals, *encoder.categorical, *bits})[:_MAX_COLUMNS]:
        if not (units := encoder.units[index]):
            continue
        fractions = np.array([mean[units] for mean in means], float)
        if encoder.columns[index].kind != "category":  # Difference the cumulative fractions.
            fractions = -np.diff(fractions, prepend=1, append=0)
        if index in encoder.marginals:
            cuts = encoder.marginals[index].cuts
            states = [*(f"<{cut:.6g}" for cut in cuts), f">{cuts[-1]:.6g}"]
        elif (column := encoder.columns[index]).is_categorical:
            states = [*map(str, column.values), *[RARE_CATEGORY] * column.rare]
        else:
            states = [f"{value:.6g}" for value in encoder.training_range[:, index]]
        top_states = np.sort(np.argsort(-fractions[0])[:_MAX_STATES])
        data_fractions, sample_fractions = fractions[:, top_states].round(4).tolist()
        states = [states[state] for state in top_states]
        columns.append(
            {
                "name": get_column_name(names, index),
                "states": states,
                "data": data_fractions,
                "samples": sample_fractions,
            }
        )
    return columns
