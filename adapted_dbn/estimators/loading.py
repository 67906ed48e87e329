"""Loading of a model file as a fitted estimator."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from adapted_dbn.estimators.classifier import DBNClassifier
from adapted_dbn.estimators.imputer import RBMImputer
from adapted_dbn.estimators.rbm import RBM
from adapted_dbn.inference.prediction import attach_hidden_units
from adapted_dbn.models.hidden_units import HiddenUnits
from adapted_dbn.serialization.model_file import SavedModel, read_model


def load_model(
    path: str | os.PathLike[str], hidden_units: HiddenUnits | None = None
) -> DBNClassifier | RBM:
    """Load a model file that `save` or a grid wrote.

    Parameters
    ----------
    path : str or path-like
        The model file, of this format or an older one.
    hidden_units : HiddenUnits, optional
        The model's hidden units, if they are custom. No other custom function is needed to predict.

    Returns
    -------
    DBNClassifier, RBM or RBMImputer
        A fitted estimator, whose parameters are the settings that it was trained with. Those
        in which the candidates of an averaged model differ are None.

    Raises
    ------
    InputError
        If the file is invalid, or if its custom `hidden_units` are missing or differ.
    """
    model = attach_hidden_units(read_model(Path(path).expanduser()), hidden_units)
    rbm_class = RBMImputer if model.details.get("is_imputer") else RBM
    estimator: Any = rbm_class() if model.kind == "rbm" else DBNClassifier()
    names = {
        name: estimator._hyperparameter_names.get(name, name) for name in estimator.get_params()
    }
    arguments = {
        parameter: model.settings[name]
        for parameter, name in names.items()
        if name in model.settings
    }
    widths = tuple(len(rbm["hidden_bias"]) for rbm in model.rbms)
    arguments |= {
        "hidden": widths if widths[1:] else widths[0],
        "random_state": model.settings["seed"],
        "data_kind": model.data_kind,
        "method": model.method,
        "method_params": model.settings.get("code_settings"),
        "hidden_units": model.custom_units or model.settings["hidden_units"],
    }
    if model.kind == "classifier":
        estimator.classes_ = _restore_classes(model)
        arguments["unlabelled"] = model.details.get("unlabelled")
        # These need validation or unlabelled rows, which `fit(X, y)` on a clone does not have.
        arguments |= {"keep": None, "patience": None, "consistency": None}
        # No one value describes the members of an average, so a clone's recipe chooses again.
        arguments |= dict.fromkeys(names.keys() & model.details.get("varied_settings", ()))
    return estimator.set_params(**arguments)._set_model(model)


def _restore_classes(model: SavedModel) -> np.ndarray:
    """Return the labels in their stored dtype, or without one as integers if all parse as such."""
    if "class_dtype" in model.details:
        return np.array(model.classes, model.details["class_dtype"])
    are_integers = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) for label in model.classes)
    return np.array([int(label) for label in model.classes] if are_integers else model.classes)
