"""Samplers for the model's term of Eq. 3, selected by `Settings.negative_phase`.

Each maps `(key, state, data_hidden, settings)` to the model's sample and the persistent chains for
the next step.
"""

import jax
from jax import Array

from adapted_dbn.models import prng
from adapted_dbn.models.chains import Phase, gibbs_chain, jump, tempered_chain
from adapted_dbn.models.prng import is_static_zero
from adapted_dbn.settings import Settings
from adapted_dbn.training.layer import LayerState


def sample_negative_phase(
    key: Array, state: LayerState, data_hidden: Array, settings: Settings
) -> tuple[Phase, Array | None]:
    name = "cd" if state.chains is None else settings.negative_phase
    return NEGATIVE_PHASES[name](key, state, data_hidden, settings)


def _run_chains_from_data(
    key: Array, state: LayerState, data_hidden: Array, settings: Settings
) -> tuple[Phase, Array | None]:
    steps = settings.cd_steps
    end = gibbs_chain(
        key, state.rbm, data_hidden, steps, settings.sample_visible, settings.precision
    )
    return end, state.chains


def _run_persistent_chains(
    key: Array, state: LayerState, data_hidden: Array, settings: Settings
) -> tuple[Phase, Array]:
    assert state.chains is not None
    steps = settings.cd_steps
    end = gibbs_chain(key, state.rbm, state.chains, steps, True, settings.precision)
    if not is_static_zero(settings.jumps):
        # The Gibbs chain has folded in the indices below `steps`.
        should_jump = prng.sample_uniform(prng.fold_in(key, steps), ()) < settings.jumps
        jump_key = prng.fold_in(key, steps + 1)
        end = jax.lax.cond(
            should_jump,
            lambda: jump(jump_key, state.rbm, end.visible, data_hidden, settings.precision),
            lambda: end,
        )
    return end, end.hidden


def _run_tempered_chains(
    key: Array, state: LayerState, data_hidden: Array, settings: Settings
) -> tuple[Phase, Array]:
    assert state.chains is not None
    replicas = tempered_chain(key, state.rbm, state.chains, settings.cd_steps)
    return Phase(replicas.visible[0], replicas.hidden[0]), replicas.hidden


NEGATIVE_PHASES = {
    "cd": _run_chains_from_data,
    "pcd": _run_persistent_chains,
    "tempering": _run_tempered_chains,
}
