"""The axes of the paper's grid, and of the quick part of it."""

from typing import Any

from adapted_dbn.data.training_table import Table
from adapted_dbn.training.methods import Method

PAPER_DROPOUT = (0.0, 0.2, 0.5, 0.7, 0.9)
_RATES = (0.01, 0.1, 0.5, 0.8, 1.0)


def make_paper_axes(table: Table, method: Method) -> dict[str, Any]:
    return {
        "hidden": (500, 600, 800, 1000),
        "batch_size": 20 if table.is_labelled.sum() < 1000 else 100,  # 100 for all the benchmarks.
        "pretrain_lr": _RATES,
        "finetune_lr": _RATES,
    }


def make_quick_axes(table: Table, method: Method) -> dict[str, Any]:
    axes = make_paper_axes(table, method) | {"hidden": 500}
    is_deep = method.name == "dbn3"  # A trial costs five times as much as the others.
    if table.is_labelled.sum() < 5000:
        if is_deep:
            return axes | {"pretrain_lr": 0.1, "finetune_lr": 0.1}
        return axes | {"pretrain_lr": (0.1, 0.5, 1.0), "finetune_lr": (0.1, 0.5)}
    epochs = 30 if is_deep else 100
    axes |= {"pretrain_epochs": epochs, "finetune_epochs": epochs, "finetune_lr": 0.5}
    if not is_deep:
        return axes | {"pretrain_lr": (0.1, 0.5)}
    # On rows that are not sparse, such as negated images, so few epochs need centring.
    centring = {"centring": ("none", "inputs")} if table.rows.x.mean() > 0.25 else {}
    return axes | {"pretrain_lr": 0.1} | centring
