"""Cache keys of results. Every input that can change a result must change its key."""

import hashlib
import json

from adapted_dbn.settings import Settings
from adapted_dbn.training.layer import Layer

ALGORITHM_VERSION = 1
"""Increment on any change to the results of all training, so that no stale result is reused."""


def list_revisions(layer: Layer, settings: Settings) -> list[str]:
    """Name the corrections within `ALGORITHM_VERSION` that change how `layer` is pretrained.

    The names enter the keys, so only the affected trials are trained again.
    """
    has_jumps = settings.negative_phase == "pcd" and settings.jumps > 0
    has_metropolis_step = layer.learner == "rbm" and (
        has_jumps or settings.negative_phase == "tempering"
    )
    is_gaussian = layer.index == 0 and settings.visible == "gaussian"
    is_plain_cd = (
        layer.learner == "rbm"
        and settings.negative_phase == "cd"
        and settings.pretrain_dropout == 0
    )
    applies = {
        "float32 Metropolis": has_metropolis_step and settings.precision == "bfloat16",
        "uncentred Gaussian": is_gaussian and settings.centring == "none" and not is_plain_cd,
        "imputation from the chains": layer.is_model and settings.negative_phase != "cd",
    }
    return [name for name in applies if applies[name]]


def compute_digest(*parts: object) -> str:
    """Hash `parts` and `ALGORITHM_VERSION` to 20 hexadecimal digits."""
    text = json.dumps([ALGORITHM_VERSION, *parts], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:20]
