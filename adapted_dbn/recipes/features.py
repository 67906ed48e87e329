"""The settings of an RBM that is trained for its features, and not selected by its likelihood."""

import math

import numpy as np

from adapted_dbn.data.cells import Cells
from adapted_dbn.data.sparse import to_dense
from adapted_dbn.recipes.candidates import Configuration, clip_to_int

# Without hidden offsets the features are sparse, which suits a linear model far better. Adam and
# the prior of `l1_cost` doubled such a model's error on small images.
_SHARED_SETTINGS = {
    "centring": "inputs",
    "cd_steps": 1,
    "pretrain_optimizer": "sgd",
}
# Scaled numbers vary less than bits do, so their likelihood as bits is best without any weights.
SCALED_NUMBER_SETTINGS = _SHARED_SETTINGS | {
    "negative_phase": "cd",
    "pretrain_lr": 0.1,
    "weight_cost": 0.0002,
}


def choose_pixel_settings(cells: Cells, row_count: int, epochs: int | None) -> Configuration:
    """Return the settings for images. `epochs` is the requested count, if any."""
    pixel_count = cells.numbers.shape[1]
    max_rate = float(np.clip(math.sqrt(pixel_count) / 40, 0.2, 0.3))
    settings = _SHARED_SETTINGS | {
        "checkpoints": 12,
        "pretrain_lr": min(1.5 / _estimate_top_variance(cells), max_rate),
        "weight_cost": min(pixel_count / 60, 3) / row_count,
    }
    if epochs is None:
        return settings
    # A short training needs small batches to take enough steps.
    min_size = clip_to_int(1.25 * math.sqrt(pixel_count), 10, 20)
    return settings | {"batch_size": clip_to_int(row_count * epochs / 10_000, min_size, 100)}


def _estimate_top_variance(cells: Cells) -> float:
    """Estimate the variance along the first principal direction of pixels scaled to [0, 1]."""
    sample_size = clip_to_int(1e7 / cells.numbers.shape[1], 50, 1000)
    sample = np.random.RandomState(0).permutation(cells.count)[:sample_size]
    x = to_dense(cells.numbers[sample]).astype(float)
    mean = np.ma.masked_invalid(x).mean(0).filled(0)
    centred = np.nan_to_num(x - mean) / (np.ptp(x[np.isfinite(x)]) or 1)
    gram = centred @ centred.T if len(x) < x.shape[1] else centred.T @ centred
    return max(float(np.linalg.eigvalsh(gram)[-1] / len(x)), 1e-9)
