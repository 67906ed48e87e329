"""The log-likelihood of rows under a saved model's first RBM."""

import functools

import numpy as np

from adapted_dbn.data.cells import Cells
from adapted_dbn.data.encoding.encoder import Encoder
from adapted_dbn.inference.likelihood import (
    SELECTION_BUDGET,
    BidirectionalEstimate,
    compute_free_energies,
    compute_log_z,
)
from adapted_dbn.inference.prediction import get_data_mean, load_rbms
from adapted_dbn.inference.sampling import compute_chain_means, get_component_means
from adapted_dbn.serialization.keys import ESTIMATE_KEYS, to_fields, to_stored_dict
from adapted_dbn.serialization.model_file import SavedModel


def load_or_compute_log_z(model: SavedModel) -> BidirectionalEstimate:
    """Return log Z from `model.details`, where it is stored at first use."""
    if "log_z" not in model.details:
        rbm = load_rbms(model)[0]
        chains = model.extras.get("chains_0")
        rows = None if chains is None else compute_chain_means(rbm, chains)
        estimate = compute_log_z(rbm, get_data_mean(model), rows, SELECTION_BUDGET)
        model.details["log_z"] = to_stored_dict(estimate, ESTIMATE_KEYS)
    return BidirectionalEstimate(**to_fields(model.details["log_z"], ESTIMATE_KEYS))


def compute_row_energies(model: SavedModel, cells: Cells, encoder: Encoder | None) -> np.ndarray:
    load_guess = functools.partial(get_component_means, model)
    return compute_free_energies(load_rbms(model)[0], load_guess, cells, encoder).astype("f")


def compute_log_likelihoods(model: SavedModel, cells: Cells, encoder: Encoder | None) -> np.ndarray:
    return -compute_row_energies(model, cells, encoder) - load_or_compute_log_z(model).worse
