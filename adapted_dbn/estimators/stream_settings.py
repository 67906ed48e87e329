"""The settings of each call of `RBM.partial_fit`."""

from collections.abc import Mapping
from typing import Any

from adapted_dbn.data.training_table import Table
from adapted_dbn.errors import InputError
from adapted_dbn.inference.prediction import attach_hidden_units, load_hidden_kind
from adapted_dbn.models.hidden_units import HiddenUnits, get_hidden_units
from adapted_dbn.recipes.density import make_density_candidates
from adapted_dbn.serialization.model_file import SavedModel
from adapted_dbn.settings import Settings
from adapted_dbn.sweep.search import resolve_point
from adapted_dbn.training.methods import Method

# A schedule, checkpoints and the prior's ramp all need the total number of steps.
_STREAM_SETTINGS: dict[str, Any] = {
    "pretrain_schedule": "constant",
    "checkpoints": 0,
    "l1_cost": None,
}
# These determine the structure of the model or of its training state.
_FIXED_NAMES = (
    *("hidden", "upper", "bins", "visible", "hidden_units", "centring"),
    *("negative_phase", "temperatures", "pretrain_optimizer", "averaging"),
)


def choose_first_settings(table: Table, method: Method, overrides: Mapping[str, Any]) -> Settings:
    fixed = {"bins": 0, **overrides, **_STREAM_SETTINGS, "pretrain_epochs": 1}
    axes = {name: (value,) for name, value in fixed.items()}
    point = make_density_candidates(table, axes, "stream")[-1] | fixed
    return Settings(**resolve_point(method, point))


def make_next_settings(model: SavedModel, method: Method, overrides: Mapping[str, Any]) -> Settings:
    """Return the settings of `model` with `overrides`, for one more epoch.

    Raise `InputError` if an override cannot apply to the trained model.
    """
    require_unchanged("method", model.method, method.name)
    stored = model.settings | model.settings.get("code_settings", {}) | _STREAM_SETTINGS
    stored["hidden_units"] = load_hidden_kind(model)
    epoch_count = model.extras["reconstruction_curves"].shape[1]
    requested = {**stored, **overrides, **_STREAM_SETTINGS, "pretrain_epochs": epoch_count + 1}
    if isinstance(units := requested["hidden_units"], HiddenUnits) and model.custom_units:
        # Equal functions may be different objects, so compare their activations.
        units = load_hidden_kind(attach_hidden_units(model, units))
        stored["hidden_units"] = requested["hidden_units"] = units
    old = Settings(**resolve_point(method, stored))
    new = Settings(**resolve_point(method, requested))
    for name in _FIXED_NAMES:
        require_unchanged(name, getattr(old, name), getattr(new, name))
    for name in get_hidden_units(old.hidden_units).hyperparameters:
        require_unchanged(name, old.custom_values[name], new.custom_values[name])
    return new


def require_unchanged(name: str, old: object, new: object) -> None:
    if old != new:
        raise InputError(
            f"cannot change from {old} to {new} in partial_fit; restore it, or train a new model",
            parameter=name,
        )
