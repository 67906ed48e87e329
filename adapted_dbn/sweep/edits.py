"""Detection of plug-ins that were edited between two batches of an external contest.

A hash also depends on shapes and static hyperparameters, which a search may vary. So the current
functions are hashed at the settings of a stored trial, and compared with that trial's hashes.
"""

import json
from collections.abc import Iterable

import pandas as pd

from adapted_dbn.engine.fingerprints import Fingerprinter
from adapted_dbn.errors import InputError
from adapted_dbn.models.hidden_units import HIDDEN_UNITS, HiddenUnits, get_hidden_units
from adapted_dbn.results.store import Row
from adapted_dbn.settings import HYPERPARAMETERS, Settings, validate_hyperparameter
from adapted_dbn.sweep.grid import Contest
from adapted_dbn.sweep.plan import Plan
from adapted_dbn.sweep.rows import make_plugin_columns
from adapted_dbn.sweep.search import resolve_point
from adapted_dbn.training.methods import Method


def require_unedited_plugins(plan: Plan, contest: Contest, stored_trials: pd.DataFrame) -> None:
    """Raise `InputError` if the functions of `contest` differ from those of `stored_trials`."""
    planned_labels = [_collect_labels(t.method, t.settings) for t in plan.rungs[0].trials]
    available_units = [*HIDDEN_UNITS, *contest.list_values("hidden_units")]
    for stored in _select_representatives(stored_trials):
        stored_labels = _parse_labels(stored)
        if stored_labels in planned_labels:
            continue
        # Custom units that this batch does not use cannot be traced.
        name = _get_units_name(stored)
        namesakes = [units for units in available_units if get_hidden_units(units).name == name]
        labels = [_compute_labels(plan, contest.method, units, stored) for units in namesakes]
        if labels and stored_labels not in labels:
            raise InputError(
                f"{contest.name!r} holds trials with {_format_labels(stored_labels - labels[0])}, "
                f"but these have {_format_labels(labels[0] - stored_labels)}, as after an edit of "
                "a function or an upgrade of JAX; use a new contest name",
                parameter="contest",
            )


def _select_representatives(trials: pd.DataFrame) -> Iterable[Row]:
    """Return a trial for each type of units and each choice of the values that select branches."""
    representatives = {}
    for trial in trials.to_dict("records"):
        row = {str(name): value for name, value in trial.items() if pd.notna(value)}
        values = json.loads(row.get("code_settings", "{}")).items()
        choices = frozenset(item for item in values if isinstance(item[1], bool | str))
        representatives[_get_units_name(row), choices] = row
    return representatives.values()


def _get_units_name(row: Row) -> str:
    return str(row["hidden_units"]).rsplit("@", 1)[0]


def _compute_labels(plan: Plan, method: Method, units: str | HiddenUnits, stored: Row) -> set[str]:
    """Return the labels of `method` and `units` at the settings of the `stored` trial."""
    # Both columns hold labels of functions, and no plug-in's hash depends on the optimiser.
    names = stored.keys() & HYPERPARAMETERS.keys() - {"hidden_units", "optimizer"}
    point = {name: validate_hyperparameter(name, stored[name]) for name in names}
    point |= json.loads(stored.get("code_settings", "{}")) | {"hidden_units": units}
    settings = Settings(**resolve_point(method, point))
    data = plan.rungs[0].trials[0].data
    rows = plan.tasks[data].inputs.get_trial_data(data, settings).pretraining
    return _collect_labels(*Fingerprinter(method).fingerprint_trial(settings, rows))


def _collect_labels(method: Method, settings: Settings) -> set[str]:
    return _parse_labels(make_plugin_columns(method) | {"hidden_units": settings.hidden_units})


def _parse_labels(row: Row) -> set[str]:
    """Return `role name@version#hash` for each plug-in in a trial's `row`."""
    labels = json.loads(row.get("plugins") or "{}")
    labels |= {role: row[role] for role in ("code", "hidden_units") if row.get(role)}
    return {f"{role} {label}" for role, label in labels.items()}


def _format_labels(labels: set[str]) -> str:
    return ", ".join(sorted(labels)) or "no such plug-in"
