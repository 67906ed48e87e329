"""The recipe for a model without labels: the candidates of `RBM` and of its grids."""

import math
from typing import Literal, NamedTuple

import numpy as np

from adapted_dbn.data.encoding.density_encoder import find_real_columns
from adapted_dbn.data.encoding.encoder import fit_categories
from adapted_dbn.data.training_table import Table
from adapted_dbn.recipes.candidates import (
    Configuration,
    Overrides,
    choose_balanced_batch_size,
    choose_gaussian_defaults,
    clip_to_int,
    round_to_significant_digits,
)
from adapted_dbn.recipes.features import SCALED_NUMBER_SETTINGS, choose_pixel_settings

Budget = Literal["stream", "once", "fit", "grid"]
"""`partial_fit`; one training without validation; the search of `fit`; a grid's longer search."""

# The runs that prune the priors. Shorter ones favour weak priors, as they have not yet overfitted.
EPOCH_DIVISORS = (4, 2)

_TOTAL_BINS = 1500
_MAX_FIT_UPDATES = 6000  # Unless there are very many rows.
_STREAM_ROW_COUNT = 15_000  # Assumed, as a stream's length is unknown.
_SHARED_SETTINGS = {
    "visible": "mixed",
    "centring": "both",
    "negative_phase": "pcd",
    "pretrain_schedule": "cosine",
    "averaging": 0.1,
}


class _Prior(NamedTuple):
    l1_cost: float | None
    precision: float  # Of a Gaussian prior: `weight_cost` times the row count.


# For many weak dependencies. A protein family can lose over a nat to any sparse prior.
_DENSE_PRIOR = _Prior(0.05, 25)
_DENSE_SEQUENCE_PRIOR = _Prior(0.0, 0.4)
_SPARSE_PRIORS = (_Prior(0.6, 0.1), _Prior(0.05, 0.1), _Prior(0.2, 0.1))  # The last is the default.
_STREAM_PRIOR = _Prior(None, 1)


class _VisibleLayer(NamedTuple):
    row_count: int
    bins: int
    unit_count: int
    input_count: int  # The units, with a category's counted once, as only one of them is on.
    has_scaled_units: bool  # Whether some real column is one unit that is read as a probability.
    may_be_pixels: bool  # Images without bins, or binary columns of undeclared kind.


def make_density_candidates(
    table: Table, overrides: Overrides, budget: Budget
) -> list[Configuration]:
    """Return the settings to search. The last is the default, for training without validation."""
    fixed = {name: values[-1] for name, values in overrides.items()}
    if "mixed" in overrides.get("visible", ()):  # It needs bins, which the other kinds ignore.
        fixed["visible"] = "mixed"
    layer = _describe_visible_layer(table, fixed, _STREAM_ROW_COUNT if budget == "stream" else 0)
    hidden = fixed.get("hidden", 500 if budget == "grid" and layer.input_count > 500 else 256)
    batch_size = fixed.get("batch_size", choose_balanced_batch_size(layer.row_count, 100, 10))
    updates_per_epoch = math.ceil(layer.row_count / batch_size)
    epochs = math.ceil(_count_updates(layer, hidden, budget) / updates_per_epoch)
    shared = _SHARED_SETTINGS | {
        "hidden": hidden,
        "bins": layer.bins,
        "batch_size": batch_size,
        "cd_steps": 3 if fixed.get("negative_phase", "pcd") == "pcd" else 1,
        # Jumps are seldom accepted in a wide layer.
        "jumps": round_to_significant_digits(np.clip(100 / layer.input_count, 0.1, 0.5)),
        "pretrain_epochs": epochs,
    }
    adam_rate = _choose_adam_rate(layer, epochs * updates_per_epoch, fixed)
    candidates = []
    for variant in _list_variants(table, layer, fixed, budget):
        if fixed.get("pretrain_optimizer", variant["pretrain_optimizer"]) == "adam":
            variant = variant | {"pretrain_lr": adam_rate}
        rounded = {
            n: round_to_significant_digits(variant[n]) for n in ("pretrain_lr", "weight_cost")
        }
        candidate = shared | variant | rounded | choose_gaussian_defaults(overrides)
        candidates.append({n: value for n, value in candidate.items() if n not in overrides})
    # An override can make candidates equal. The last stays last.
    return [c for index, c in enumerate(candidates) if c not in candidates[index + 1 :]]


def _choose_adam_rate(layer: _VisibleLayer, update_count: int, fixed: Configuration) -> float:
    rate = min(5 / layer.input_count, 0.03)
    if fixed.get("pretrain_schedule") == "constant":
        return rate / 4
    # Over many updates, the noise of a high rate switches hidden units off.
    return rate * math.sqrt(_MAX_FIT_UPDATES / max(update_count, _MAX_FIT_UPDATES))


def _list_variants(
    table: Table, layer: _VisibleLayer, fixed: Configuration, budget: Budget
) -> list[Configuration]:
    """Return each candidate's optimiser, its prior, and its rate if it uses SGD."""
    # Images that are trained once are usually needed for their features.
    if layer.may_be_pixels and (layer.has_scaled_units or budget in ("stream", "once")):
        epochs = fixed.get("pretrain_epochs")
        return [choose_pixel_settings(table.rows.cells, layer.row_count, epochs)]
    if layer.has_scaled_units:
        return [SCALED_NUMBER_SETTINGS]
    # An overridden rate or momentum is SGD's.
    is_gaussian = fixed.get("visible") == "gaussian"
    implies_sgd = fixed.keys() & {"pretrain_lr", "momentum"} or is_gaussian
    optimizer = {"pretrain_optimizer": "sgd" if implies_sgd else "adam", "pretrain_lr": 0.1}
    # An average over more of the noisy steps halved the probability of a minority mode. Sequences
    # need it nonetheless: their jumps are seldom accepted, so the modes' probabilities oscillate.
    if budget != "stream" and table.data_kind != "sequences":
        optimizer["averaging"] = 0.03
    dense_prior = _DENSE_SEQUENCE_PRIOR if table.data_kind == "sequences" else _DENSE_PRIOR
    single_priors = {"stream": (_STREAM_PRIOR,), "once": _SPARSE_PRIORS[-1:]}
    priors: tuple[_Prior, ...] = single_priors.get(budget, (dense_prior, *_SPARSE_PRIORS))
    if is_gaussian:  # At their low rate, the sparse prior would keep the weights at zero.
        priors = tuple(prior._replace(l1_cost=None) for prior in priors)
    return [optimizer | _scale_prior(prior, layer) for prior in priors]


def _scale_prior(prior: _Prior, layer: _VisibleLayer) -> Configuration:
    # Under a weak prior on columns of many states, clusters of similar rows trap the chains.
    mean_states = layer.unit_count / layer.input_count
    return {
        "l1_cost": prior.l1_cost and round_to_significant_digits(prior.l1_cost * mean_states**0.25),
        "weight_cost": prior.precision * mean_states / layer.row_count,
    }


def _describe_visible_layer(
    table: Table, fixed: Configuration, min_row_count: int
) -> _VisibleLayer:
    cells = table.rows.cells
    is_images = table.data_kind == "images"
    row_count = max(cells.count, min_row_count)
    real_count = len(find_real_columns(cells))
    # Bins would make a sparse matrix dense.
    takes_bins = fixed.get("bins", not (is_images or table.is_sparse_input))
    binned_count = real_count if takes_bins and fixed.get("visible", "mixed") == "mixed" else 0
    bins = 0
    if binned_count:
        max_bins = min(max(1.5 * row_count ** (1 / 3), 12), _TOTAL_BINS / binned_count)
        bins = fixed.get("bins", clip_to_int(max_bins, 3, 24))
    input_count = cells.numbers.shape[1] + binned_count * max(bins - 2, 0)
    state_counts = [_count_states(table, column) for column in cells.values]
    unit_count = input_count + sum(count - 1 for count in state_counts if count > 2)
    is_pixels = is_images and not binned_count
    is_gaussian = fixed.get("visible") == "gaussian"
    has_scaled_units = real_count > binned_count and (is_pixels or not is_gaussian)
    may_be_pixels = is_pixels or table.may_be_images
    return _VisibleLayer(row_count, bins, unit_count, input_count, has_scaled_units, may_be_pixels)


def _count_states(table: Table, column: int) -> int:
    """Count the states that occur, as `cells.values` may list the values of test rows too."""
    cells = table.rows.cells
    if table.data_kind != "sequences":
        return fit_categories(cells, column, table.counted_rows).width
    codes = cells.numbers[:, column]
    return len(np.unique(codes[~np.isnan(codes)]))


def _count_updates(layer: _VisibleLayer, hidden: int, budget: Budget) -> int:
    affordable_count = clip_to_int(2.4e8 / (layer.unit_count * hidden), 2000, _MAX_FIT_UPDATES)
    # More updates than these overfit a small table under the default prior.
    useful_count = max(6 * layer.row_count, 1000)
    fit_count = max(min(affordable_count, useful_count), min(layer.row_count // 5, 10_000))
    if budget != "grid":
        return fit_count
    # Long-range order, as in images and lattices, takes longest to learn.
    return max(2 * fit_count, min(8 * layer.row_count, 50_000) if layer.may_be_pixels else 0)
