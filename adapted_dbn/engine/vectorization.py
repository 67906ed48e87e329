"""Application of jit, vmap and sharding to one trial's functions. A trial slot runs one stage."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from adapted_dbn.data.sparse import is_sparse
from adapted_dbn.platform.jit_cache import get_jitted_function, run_compiled_function
from adapted_dbn.settings import Settings
from adapted_dbn.training.batches import TrialData
from adapted_dbn.training.phases import Finetuning, PhaseResult, Pretraining
from adapted_dbn.training.sparse import to_sparse_rows

MAX_EPOCHS_PER_CALL = 64

_REPLICATED = PartitionSpec()
_PER_SLOT = PartitionSpec("slots")

AnyPhase = Pretraining | Finetuning


class TrialSlot(NamedTuple):
    """Settings, inputs and state of one vmapped trial.

    `inputs` and `state` are pytrees that the phase defines.
    """

    settings: Settings
    inputs: Any
    state: Any = None
    epochs_done: Any = 0  # An int, or an array with one count for each stacked slot.


class _KeyData(NamedTuple):
    """The raw data of a PRNG key in a user-defined state, which NumPy can stack and save."""

    data: Any


def unwrap_keys(state: Any) -> Any:
    def unwrap_leaf(leaf: Any) -> Any:
        is_key = jnp.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key)
        return _KeyData(jax.random.key_data(leaf)) if is_key else jnp.asarray(leaf)

    return jax.tree.map(unwrap_leaf, state)


def wrap_keys(state: Any) -> Any:
    def wrap_leaf(leaf: Any) -> Any:
        return jax.random.wrap_key_data(leaf.data) if isinstance(leaf, _KeyData) else leaf

    return jax.tree.map(wrap_leaf, state, is_leaf=lambda leaf: isinstance(leaf, _KeyData))


def init_slot(phase: AnyPhase, data: TrialData, slot: TrialSlot) -> Any:
    return unwrap_keys(phase.init_state(data, slot.settings, slot.inputs))


def advance_slot(
    phase: AnyPhase, data: TrialData, slot: TrialSlot, max_epochs: Array
) -> tuple[Any, ...]:
    """Run up to `max_epochs` more epochs.

    Returns the state, the total epochs done, the metrics of the new epochs (padded to
    `MAX_EPOCHS_PER_CALL` rows), and whether the stage has finished.
    """
    settings = slot.settings
    epoch_count = phase.get_epoch_count(settings)

    def run_epoch(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, epochs_done, curve = carry
        state, metrics = phase.run_epoch(epochs_done, state, data, settings, slot.inputs)
        curve = curve.at[epochs_done - slot.epochs_done].set(jnp.array(metrics).reshape(-1))
        return state, epochs_done + 1, curve

    def should_continue(carry: tuple[Any, ...]) -> Array:
        state, epochs_done, _ = carry
        return (
            (epochs_done < slot.epochs_done + max_epochs)
            & (epochs_done < epoch_count)
            & ~phase.should_stop(epochs_done, state, settings)
        )

    empty_curve = jnp.zeros((MAX_EPOCHS_PER_CALL, len(phase.logged_metrics)), jnp.float32)
    state, epochs_done, curve = jax.lax.while_loop(
        should_continue, run_epoch, (wrap_keys(slot.state), slot.epochs_done, empty_curve)
    )
    # Fewer than `max_epochs` epochs imply an early stop, so its test is compiled only once.
    is_finished = (epochs_done < slot.epochs_done + max_epochs) | (epochs_done >= epoch_count)
    return unwrap_keys(state), epochs_done, curve, is_finished


def finalize_slot(phase: Finetuning, data: TrialData, slot: TrialSlot) -> PhaseResult:
    return phase.compute_result(slot.epochs_done, wrap_keys(slot.state), data, slot.settings)


def map_slots(function: Callable[..., Any], phase: AnyPhase, mesh: Mesh, *arguments: Any) -> Any:
    """Run `init_slot`, `advance_slot` or `finalize_slot` on the devices of `mesh`.

    `arguments` are the data, the stacked slots, and any values that all slots share.
    """
    return run_compiled_function(_run_sharded, *arguments, static=(function, phase, mesh))


def _run_sharded(
    function: Callable[..., Any],
    phase: AnyPhase,
    mesh: Mesh,
    data: TrialData,
    slots: TrialSlot,
    *shared: Any,
) -> Any:
    def run_shard(data: TrialData, slots: TrialSlot, shared: tuple[Any, ...]) -> Any:
        def run_slot(slot: TrialSlot) -> Any:
            return function(phase, data, slot, *shared)

        if len(slots.epochs_done) > 1:
            return jax.vmap(run_slot)(slots)
        # Batched matrix products do not use the fast CPU kernels, even with a batch of one.
        return jax.tree.map(lambda a: a[None], run_slot(jax.tree.map(lambda a: a[0], slots)))

    specs = (_REPLICATED, _PER_SLOT, _REPLICATED)
    return jax.shard_map(
        run_shard, mesh=mesh, in_specs=specs, out_specs=_PER_SLOT, check_vma=False
    )(data, slots, shared)


def infer_state_shapes(phase: AnyPhase, data: TrialData, slot: TrialSlot) -> Any:
    """Return the shapes and dtypes of a slot's state without computing it."""
    return get_jitted_function(init_slot, (phase,), (data, slot)).eval_shape(data, slot)


def replicate_data(sets: Mapping[str, TrialData], mesh: Mesh) -> dict[str, TrialData]:
    """Copy `sets` to every device. An array that several sets share is copied once."""
    distinct = {id(array): array for array in jax.tree.leaves(dict(sets))}
    distinct = {key: to_sparse_rows(a) if is_sparse(a) else a for key, a in distinct.items()}
    replicated = jax.device_put(distinct, NamedSharding(mesh, _REPLICATED))
    return jax.tree.map(lambda array: replicated[id(array)], dict(sets))


def stack_slots(slots: Sequence[Any], mesh: Mesh) -> Any:
    """Stack and shard `slots`, padded with the last one to a multiple of the device count."""

    def stack_leaves(*leaves: Any) -> np.ndarray:
        if len(leaves) == 1 and isinstance(leaves[0], np.ndarray):
            return leaves[0][None]  # A view, which a CPU device can use without a copy.
        return np.array(leaves, {int: np.int32, float: np.float32}.get(type(leaves[0])))

    padded = [*slots, *[slots[-1]] * (-len(slots) % mesh.size)]
    return jax.device_put(jax.tree.map(stack_leaves, *padded), NamedSharding(mesh, _PER_SLOT))


def unstack_slots(stacked: Any, count: int) -> list[Any]:
    on_host = jax.device_get(stacked)
    return [jax.tree.map(lambda a, i=index: a[i], on_host) for index in range(count)]
