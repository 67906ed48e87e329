"""The named grids, and the protocols by which a grid selects and finalizes its winners."""

from collections.abc import Callable
from typing import Any, NamedTuple

from adapted_dbn.data.training_table import Table
from adapted_dbn.recipes.density import Budget
from adapted_dbn.recipes.paper import make_paper_axes, make_quick_axes
from adapted_dbn.training.methods import Method


class Protocol(NamedTuple):
    key_suffix: str  # Enters the keys of trials and contests. Change it with the protocol.
    cross_validates: bool
    """Sort the rows, draw folds from the seed unless a validation set is supplied, and share
    pretraining and compiled programs between the folds."""
    calibrates: bool
    recovers: bool
    """Retry a failed search at other rates, and replace a failed refit by the first fold."""
    averages: bool = False
    """Average the folds of the best trials, with the weights that calibrate them."""


PAPER_PROTOCOL = Protocol("", cross_validates=False, calibrates=False, recovers=False)
TUNED_PROTOCOL = Protocol("+tuned", cross_validates=True, calibrates=True, recovers=True)
AVERAGE_PROTOCOL = Protocol(
    "+average", cross_validates=True, calibrates=True, recovers=False, averages=True
)

_PAPER_METHODS = ("dbn1", "dbn3", "prop1", "prop2")


class Preset(NamedTuple):
    summary: str
    make_axes: Callable[[Table, Method], dict[str, Any]] | None  # None for the tuned recipe.
    density_budget: Budget | None  # None if it needs labels.
    methods: tuple[str, ...] = _PAPER_METHODS
    also_with_dropout: tuple[str, ...] = ()


PRESETS = {
    "quick": Preset("a small part of the paper's grid", make_quick_axes, "fit"),
    "paper": Preset(
        "the paper's whole protocol", make_paper_axes, None, also_with_dropout=("dbn1", "dbn3")
    ),
    "tuned": Preset(
        "this project's recipe for one hidden layer, not the paper's",
        None,
        "grid",
        methods=("mlp", "dbn1", "prop1"),
    ),
}
