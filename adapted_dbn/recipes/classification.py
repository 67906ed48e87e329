"""The tuned recipe: the candidates of `DBNClassifier` and of `--grid=tuned`.

It was developed on the benchmarks' development rows and on tables that are used for nothing else.
Images are redundant enough for heavy input dropout, and a table is not.
"""

import math
from typing import Any

from adapted_dbn.recipes.candidates import (
    Configuration,
    Overrides,
    choose_balanced_batch_size,
    choose_gaussian_defaults,
    clip_to_int,
    expand_axes,
    round_to_significant_digits,
)
from adapted_dbn.recipes.summary import DataSummary
from adapted_dbn.settings import Settings
from adapted_dbn.training.methods import AUTO, Method

RETRY_RATE_FACTORS = (0.1, 5)
"""For the rates that the user has not set, if a search on images or a single training fails."""

_MAX_BINS = 16
_TOTAL_BINS = 400
_LARGE_ROW_COUNT = 5000
_FEW_LABELS_UPDATES = 2500
_SHARED_SETTINGS = {"centring": "inputs", "optimizer": "adam", "schedule": "cosine", "keep": "last"}


def make_classifier_candidates(
    summary: DataSummary, method: Method, overrides: Overrides, trains_once: bool = False
) -> list[Configuration]:
    """Return the settings to search. With `trains_once`, only the last is trained."""
    shared = _SHARED_SETTINGS
    # Images keep the default metric, error, unless few labels would often tie in it.
    if summary.recipe_kinds != ("images",) or summary.has_few_labels:
        shared = shared | {"metric": "log_loss"}
    candidates = []
    if summary.recipe_kinds != ("images",):
        make_candidates = (
            _make_unvalidated_table_candidates if trains_once else _make_table_candidates
        )
        candidates = make_candidates(summary, method, overrides)
    if "images" in summary.recipe_kinds:
        # Beside a table's candidates it trains on every fold, so only the default is affordable.
        # That is also the default of binary columns, as it suits either kind.
        candidates += _make_image_candidates(summary, method, overrides)[-1 if candidates else 0 :]
    return [shared | point | choose_gaussian_defaults(overrides) for point in candidates]


def _choose_batch_size(summary: DataSummary, small_size: int) -> int:
    if summary.labelled_count < _LARGE_ROW_COUNT:
        return small_size
    return 100 if summary.labelled_count < 200_000 else 250


def _make_image_candidates(
    summary: DataSummary, method: Method, overrides: Overrides
) -> list[Configuration]:
    labelled_count = summary.labelled_count
    pretrain_rows = 400_000 if summary.row_count < _LARGE_ROW_COUNT else 200_000
    min_epochs = clip_to_int(1.2e6 / labelled_count, 5, 20)
    is_small = labelled_count < _LARGE_ROW_COUNT
    axes: dict[str, Any] = {
        "hidden": max(1000, 2 * summary.class_count),
        "batch_size": _choose_batch_size(summary, 20),
        "pretrain_epochs": clip_to_int(pretrain_rows // summary.row_count, 2, 300),
        "pretrain_lr": 0.2,
        "finetune_epochs": clip_to_int(600_000 // labelled_count, min_epochs, 300),
        "finetune_lr": 0.003,
        "dropout": 0.0,
        "input_dropout": 0.25,
        "label_smoothing": 0.02,
    }
    # Values that need validation come first, so that the last point is a safe default.
    if summary.has_few_labels:
        batch_size = _choose_batch_size(summary, 50)
        epochs = math.ceil(_FEW_LABELS_UPDATES / math.ceil(labelled_count / batch_size))
        axes |= {
            "batch_size": batch_size,
            "finetune_epochs": max(epochs, clip_to_int(600_000 // labelled_count, 5, 20)),
            "finetune_lr": 0.01,
            "consistency": (0.14, 0.0),
        }
    else:
        axes |= {
            "label_smoothing": 0.15 if is_small else 0.02,
            "hidden_units": ("rectified", "binary") if method.can_be_rectified else "binary",
            "adversarial": (0.1 if is_small else 0.14, 0.0),
        }
    return expand_axes(axes, excluded=overrides)


def _make_table_candidates(
    summary: DataSummary, method: Method, overrides: Overrides
) -> list[Configuration]:
    """Return candidates that err differently, as their average is the model."""
    labelled_count = summary.labelled_count
    bins, input_count = _choose_bins(summary, _MAX_BINS)
    row_budget = 1.5e8 / (input_count + 300)
    # A small table needs more epochs for enough steps.
    max_epochs = clip_to_int(60_000 / labelled_count, 60, 400)
    # Above sigmoid layers, whose outputs are all positive, one step can silence every ReLU.
    is_stack = bool(_list_upper_widths(method, overrides))
    # Batches of 160 hold 128 rows outside the fold. An epoch has at least two.
    max_batch_size = min(160, math.ceil(labelled_count / 2))
    batch_size = choose_balanced_batch_size(min(labelled_count, 1280), max_batch_size, 16)
    scale_cost = round_to_significant_digits(0.055 / math.sqrt(labelled_count))
    shared: Configuration = {
        "hidden": max(128, 2 * summary.class_count),
        "hidden_units": "binary_relu" if method.can_be_rectified and not is_stack else "binary",
        "bins": bins,
        # One compiled program then serves all the candidates, which saves seconds.
        "padded_inputs": summary.binnable_count > 0,
        "batch_size": batch_size,
        "pretrain_lr": 0.1,
        "pretrain_epochs": clip_to_int(row_budget / 8 / summary.row_count, 1, 30),
        "finetune_epochs": clip_to_int(row_budget / labelled_count, 8, max_epochs),
        "finetune_lr": _limit_table_rate(min(10 / input_count, 0.02), method, overrides),
        "dropout": 0.25,
        "initial_noise": 1.0,
        "adam_beta2": 0.95,
        "finetune_averaging": 0.04,
        "keep": "best",
    }
    # Input dropout makes the units respond to neighbourhoods of the bins.
    local = shared | {"input_dropout": 0.15, "finetune_weight_cost": 0.1, "scale_cost": scale_cost}
    # Linear inputs and few active scales suit smooth boundaries and sharp rules on few columns.
    smooth = shared | {
        "linear_inputs": summary.binnable_count > 0,
        "finetune_weight_cost": 0.3,
        "scale_cost": 2 * scale_cost,
    }
    # Heavy input dropout and cheap scales suit weak evidence in many columns.
    diffuse = shared | {
        "input_dropout": 0.25,
        "finetune_weight_cost": 0.3,
        "scale_cost": round_to_significant_digits(scale_cost / 3),
    }
    pretrained = [smooth, local] if method == AUTO else [smooth, diffuse, local]
    candidates = [diffuse | {"pretrain_epochs": 0}] if method == AUTO else []
    if summary.unlabelled_count and method.learner:  # Unlabelled rows dilute a class code.
        epochs = clip_to_int(row_budget / 8 / labelled_count, 1, 30)
        labelled_only = {"pretrain_rows": "labelled", "pretrain_epochs": epochs}
        candidates += [point | labelled_only for point in pretrained]
    candidates += pretrained
    excluded = {*overrides, *_list_conflicting_settings(method, overrides)}
    excluded |= {"padded_inputs"} if "linear_inputs" in excluded else set()
    return [point for axes in candidates for point in expand_axes(axes, excluded)]


def _list_conflicting_settings(method: Method, overrides: Overrides) -> list[str]:
    """Return the table recipe's settings that would defeat an override or a custom function."""
    # The clone of a loaded model passes the default weight_cost.
    has_weight_cost = set(overrides.get("weight_cost", ())) - {Settings.weight_cost}
    names = ["finetune_weight_cost"] if has_weight_cost else []
    if any(method.finetune_plugins):  # They read the columns of a batch.
        names.append("linear_inputs")
    if any(map(callable, overrides.get("optimizer", ()))):  # It makes all changes to the weights.
        names += ["finetune_weight_cost", "initial_noise", "linear_inputs", "scale_cost"]
    return names


def _make_unvalidated_table_candidates(
    summary: DataSummary, method: Method, overrides: Overrides
) -> list[Configuration]:
    """Return one candidate that overfits slowly, as no validation rows can stop it."""
    labelled_count = summary.labelled_count
    bins, input_count = _choose_bins(summary, _MAX_BINS // 2)
    row_budget = 3e8 / (input_count + 100)
    max_epochs = clip_to_int(30_000 / labelled_count, 100, 1000)
    batch_size = _choose_batch_size(summary, 64)
    if labelled_count < 1000:
        batch_size = choose_balanced_batch_size(labelled_count, batch_size, 8)
    axes = {
        "hidden": max(128, 2 * summary.class_count),
        "bins": bins,
        "batch_size": batch_size,
        "pretrain_lr": 0.1,
        "pretrain_epochs": clip_to_int(row_budget / 8 / summary.row_count, 1, 30),
        "finetune_epochs": clip_to_int(row_budget / labelled_count, 16, max_epochs),
        "finetune_lr": _limit_table_rate(min(3 / input_count, 0.05), method, overrides),
        "dropout": 0.2,
        "input_dropout": 0.15,
    }
    return expand_axes(axes, excluded=overrides)


def _choose_bins(summary: DataSummary, max_bins: int) -> tuple[int, int]:
    """Return the setting `bins`, and the most inputs that it gives."""
    binnable_count = summary.binnable_count
    bins = clip_to_int(_TOTAL_BINS // binnable_count, 2, max_bins) if binnable_count else 0
    return bins, summary.feature_count + binnable_count * (bins - 1)


def _limit_table_rate(rate: float, method: Method, overrides: Overrides) -> float:
    """Lower `rate` for the upper layers, whose inputs are not centred, so their steps add up."""
    limits = (0.055 / math.sqrt(width) for width in _list_upper_widths(method, overrides))
    return round_to_significant_digits(min([rate, *limits]))


def _list_upper_widths(method: Method, overrides: Overrides) -> list[int]:
    shapes = expand_axes({name: overrides[name] for name in overrides.keys() & {"hidden", "upper"}})
    return [layer.width for shape in shapes for layer in method.build_layers(Settings(**shape))[1:]]
