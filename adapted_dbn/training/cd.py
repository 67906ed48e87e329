"""The paper's pretraining step: contrastive divergence, with a class code in the hidden layer.

With the default settings, `mask` is 1, the negative phase is one Gibbs step from the data, and
there are no offsets. The classification RBM has its own step, in `joint`.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from adapted_dbn.models import prng
from adapted_dbn.models.chains import Phase
from adapted_dbn.models.codes import Code, mix
from adapted_dbn.models.gradient import cd_gradient, centring_offsets
from adapted_dbn.models.plugins import Keywords
from adapted_dbn.models.prng import is_static_zero
from adapted_dbn.models.rbm import hidden_probabilities
from adapted_dbn.settings import Settings
from adapted_dbn.training.batches import UNLABELLED, Batch
from adapted_dbn.training.layer import CodeFn, GradientEstimate, LayerState
from adapted_dbn.training.negative_phases import sample_negative_phase

# Indices that are folded into a step's key, one for each use.
CHAIN_STREAM, DROPOUT_STREAM, CORRUPTION_STREAM, IMPUTATION_STREAM = range(4)


def compute_cd_gradient(
    state: LayerState, batch: Batch, key: Array, settings: Settings, code_fn: CodeFn
) -> GradientEstimate:
    """Estimate the log-likelihood's gradient on one batch, by the paper's Eqs. 3 and 4."""
    hidden = hidden_probabilities(state.rbm, batch.x, settings.precision)
    code, p, head = code_fn(hidden)
    mask = sample_hidden_mask(key, hidden, settings)

    # Eq. 4: h = p h + (1 - p) S.
    data = Phase(batch.x, mask * mix(hidden, code, p))

    # The chain starts from the mixed units. `mix_negative` selects the interpretation of Eq. 5 that
    # also mixes the code into its final state.
    end, chains = sample_negative_phase(
        prng.fold_in(key, CHAIN_STREAM), state, data.hidden, settings
    )
    negative_p = 1 - settings.mix_negative * (1 - p)
    model = Phase(end.visible, mask * mix(end.hidden, code, negative_p))

    # Eq. 3: Δw = ε (<v h>data - <v h>model). The optimiser multiplies by ε.
    offsets = centring_offsets(settings.centring, state.mean, data, model, batch.weight)
    gradient = cd_gradient(data, model, batch.weight, offsets, settings.precision)
    return GradientEstimate(gradient, model.visible, head, offsets, chains)


def compute_class_code(
    code: Code | None,
    keywords: Keywords,
    state: LayerState,
    batch: Batch,
    settings: Settings,
    hidden: Array,
) -> tuple[Array | float, Array | float, Any]:
    """Return Eq. 4's S and p, and the code's next state. Without a code or a label, p = 1."""
    if code is None:
        return 0.0, 1.0, None
    is_labelled = batch.y != UNLABELLED
    labels = batch.y.clip(0)
    targets = code.compute_code(keywords, state.head, hidden, labels, state.classes)
    p = settings.p
    if settings.p_final is not None:
        p += (settings.p_final - p) * keywords["progress"]
    step_sizes = jnp.where(is_labelled, settings.pretrain_lr * batch.weight, 0.0)
    head = code.update_state(keywords, state.head, hidden, labels, step_sizes)
    return targets, jnp.where(is_labelled, p, 1.0)[:, None], head


def sample_hidden_mask(key: Array, hidden: Array, settings: Settings) -> Array | float:
    """Sample the mask of `pretrain_dropout`, which both phases share."""
    if is_static_zero(settings.pretrain_dropout):
        return 1.0
    return prng.sample_dropout_mask(
        prng.fold_in(key, DROPOUT_STREAM), hidden.shape, settings.pretrain_dropout
    )
