"""Import of the user's objects that a flag names as `MODULE:NAME`."""

import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from adapted_dbn.errors import InputError

if TYPE_CHECKING:
    from adapted_dbn.models.hidden_units import HiddenUnits
    from adapted_dbn.serialization.model_file import SavedModel


def import_reference(flag_name: str, reference: str) -> object:
    module_name, _, name = reference.partition(":")
    if "" not in sys.path:
        sys.path.insert(0, "")  # The working directory, as for `python -m`.
    try:
        return getattr(importlib.import_module(module_name), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"--{flag_name}={reference} could not be imported: {error}") from error


def import_hidden_units(reference: str) -> "HiddenUnits":
    from adapted_dbn.models.hidden_units import HiddenUnits

    imported = import_reference("hidden_units", reference)
    if not isinstance(imported, HiddenUnits):
        raise InputError(
            f"--hidden_units={reference} must be a HiddenUnits; got {type(imported).__name__}"
        )
    return imported


def define_hidden_units_flag(values: flags.FlagValues) -> None:
    help_text = "MODULE:NAME of the model's HiddenUnits, if they are custom."
    flags.DEFINE_string("hidden_units", None, help_text, flag_values=values)


def read_model_with_units(path: Path, values: flags.FlagValues) -> "SavedModel":
    """Read a model, and attach the custom hidden units that `--hidden_units` names."""
    from adapted_dbn.inference.prediction import attach_hidden_units
    from adapted_dbn.serialization.model_file import read_model

    units = import_hidden_units(values.hidden_units) if values.hidden_units else None
    return attach_hidden_units(read_model(path), units)
