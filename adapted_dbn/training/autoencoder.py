"""A denoising autoencoder with tied weights, stored as `RBMParams`."""

from jax import Array

from adapted_dbn.models import prng
from adapted_dbn.models.codes import mix
from adapted_dbn.models.gradient import Offsets, subtract_offset
from adapted_dbn.models.matmul import apply_weights, sum_outer_products
from adapted_dbn.models.rbm import RBMParams, hidden_probabilities, visible_mean
from adapted_dbn.settings import Settings
from adapted_dbn.training.batches import Batch
from adapted_dbn.training.cd import CORRUPTION_STREAM, sample_hidden_mask
from adapted_dbn.training.layer import CodeFn, GradientEstimate, LayerState


def compute_autoencoder_gradient(
    state: LayerState, batch: Batch, key: Array, settings: Settings, code_fn: CodeFn
) -> GradientEstimate:
    """Compute the gradient of log P(`batch.x` | mixed activations of the corrupted rows)."""
    rbm = state.rbm
    mean = state.mean
    precision = settings.precision
    # A masked input becomes zero or, with centring, its mean.
    input_mask = prng.sample_dropout_mask(
        prng.fold_in(key, CORRUPTION_STREAM), batch.x.shape, settings.corruption
    )
    corrupted = (
        input_mask * batch.x
        if mean is None
        else mean[None] + input_mask * subtract_offset(batch.x, mean)
    )
    hidden = hidden_probabilities(rbm, corrupted, precision)
    code, p, head = code_fn(hidden)
    mask = sample_hidden_mask(key, hidden, settings)
    mixed = mask * mix(hidden, code, p)
    reconstruction = visible_mean(rbm, mixed, precision)
    residual = batch.weight[:, None] * (batch.x - reconstruction)
    hidden_delta = (
        mask * p * hidden * (1 - hidden) * apply_weights(residual, rbm.weights, precision)
    )
    weights = sum_outer_products(
        [mixed, hidden_delta], [residual, subtract_offset(corrupted, mean)], precision
    )
    gradient = RBMParams(weights, residual.sum(0), hidden_delta.sum(0))
    return GradientEstimate(gradient, reconstruction, head, Offsets(mean))
