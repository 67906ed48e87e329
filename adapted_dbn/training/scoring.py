"""Predictions and scores of a network on a set of rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from adapted_dbn.metrics import compute_error_rate, compute_log_loss
from adapted_dbn.models.gradient import subtract_offset
from adapted_dbn.models.network import Network, logits
from adapted_dbn.training import batches
from adapted_dbn.training.batches import Rows


class Score(NamedTuple):
    """Weighted means over a set of rows.

    Attributes
    ----------
    error : Array
        Fraction of misclassified rows, or NaN if `loss` is NaN.
    loss : Array
        Cross-entropy in nats.
    """

    error: Array
    loss: Array


def predict_log_probabilities(
    network: Network, rows: Rows, mean: Array | None = None, precision: str = "float32"
) -> Array:
    scores = batches.map_blocks(
        lambda x: logits(network, subtract_offset(x, mean), None, precision), rows
    )
    return jax.nn.log_softmax(scores)


def score(
    network: Network, rows: Rows, mean: Array | None = None, precision: str = "float32"
) -> Score:
    """Compute the weighted error rate and cross-entropy of `network` on `rows`.

    Parameters
    ----------
    network : Network
        Parameters of the classifier.
    rows : Rows
        Labelled rows.
    mean : Array of shape (n_features,), default=None
        Subtracted from the inputs. Pass `TuningState.mean` to score `TuningState.network`.
    precision : {"float32", "bfloat16"}, default="float32"
        Precision of the matrix products' operands.

    Returns
    -------
    Score
        The scalars `error` and `loss`.
    """
    batches.check_labels(rows)
    return score_predictions(predict_log_probabilities(network, rows, mean, precision), rows)


def score_predictions(log_p: Array, rows: Rows) -> Score:
    weighted_targets = rows.weighted_targets
    loss = compute_log_loss(log_p, weighted_targets)
    return Score(
        jnp.where(jnp.isnan(loss), jnp.nan, compute_error_rate(log_p, weighted_targets)), loss
    )
