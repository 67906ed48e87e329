"""Checks that a result of `train_trial` is that of the trial as which it is recorded."""

import numpy as np

from adapted_dbn.engine.stages import Trial
from adapted_dbn.errors import InputError
from adapted_dbn.inference.prediction import probe_hidden_units
from adapted_dbn.models.hidden_units import HiddenUnits, bind_hidden_units, get_hidden_units
from adapted_dbn.training.batches import Rows
from adapted_dbn.training.trial import TrialResult, collect_numeric_settings

_RELATIVE_TOLERANCE = 1e-5  # A value that is computed under `jit` may be rounded differently.


def require_matching_result(trial: Trial, result: TrialResult, valid: Rows) -> None:
    """Raise `InputError` if one trial's `result`, of NumPy arrays, contradicts `trial`."""
    network = result.network
    layers = trial.stage.layers
    widths = [len(dense.bias) for dense in (*network.layers, network.head)]
    _require_equal(
        "the layer widths ",
        [network.layers[0].weights.shape[1], *widths],
        [valid.x.shape[1], *(layer.width for layer in layers), valid.classes],
    )
    _require_equal("joint=", network.joint, layers[-1].learner == "joint")
    _require_equal(
        "hidden_units=",
        get_hidden_units(network.top_kind).name,
        get_hidden_units(trial.settings.hidden_units).name,
    )
    visible = result.stack[0].rbm.kind
    if trial.settings.visible != "mixed":  # The kinds of a mixed layer depend on the rows.
        _require_equal(
            "visible=", visible if isinstance(visible, str) else "mixed", trial.settings.visible
        )
    _require_equal_numeric_settings(trial, result)
    if isinstance(network.top_kind, HiddenUnits):
        _require_equal_activations(trial, result)


def _require_equal(prefix: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise InputError(
            f"have {prefix}{actual!s}, but the other arguments imply {expected}; "
            "pass the method and the settings that train_trial received",
            parameter="results",
        )


def _require_equal_numeric_settings(trial: Trial, result: TrialResult) -> None:
    expected_values = collect_numeric_settings(trial.method, trial.settings)
    for name in expected_values | result.numeric_settings:
        actual = result.numeric_settings.get(name)
        expected = expected_values.get(name)
        is_close = (
            actual is not None
            and isinstance(expected, float)
            and np.isclose(actual, expected, _RELATIVE_TOLERANCE, atol=0)
        )
        if not is_close:
            _require_equal(f"{name}=", actual, expected)


def _require_equal_activations(trial: Trial, result: TrialResult) -> None:
    """Compare custom units of one name by their outputs, as the result's units have no hash."""
    values = trial.applied_settings.get("code_settings", {})
    numeric_values = {name: values[name] for name in values.keys() & result.numeric_settings.keys()}
    actual, _ = bind_hidden_units(result.network.top_kind, numeric_values)
    expected, _ = bind_hidden_units(trial.settings.hidden_units, values)
    width = trial.stage.layers[-1].width
    activations = probe_hidden_units(actual, width)
    if not np.allclose(activations, probe_hidden_units(expected, width), equal_nan=True):
        raise InputError(
            f"have hidden_units {get_hidden_units(actual).name!r} that compute other activations "
            "than those in settings; pass the HiddenUnits that train_trial received",
            parameter="results",
        )
