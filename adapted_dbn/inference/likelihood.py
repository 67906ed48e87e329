"""The likelihood of input rows, with log Z exact or estimated by forward and reverse AIS."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from adapted_dbn.data.cells import Cells
from adapted_dbn.data.encoding.density_encoder import compute_log_density_given_units
from adapted_dbn.data.encoding.encoder import Encoder
from adapted_dbn.data.sparse import to_dense
from adapted_dbn.errors import InputError
from adapted_dbn.inference.missing_values import map_rows_with_missing
from adapted_dbn.models import annealing, gaps
from adapted_dbn.models.annealing import Chains, Estimate
from adapted_dbn.models.likelihood import count_enumerated_states, log_partition
from adapted_dbn.models.rbm import RBMParams, free_energy
from adapted_dbn.platform.jit_cache import run_compiled_function

_REPLICATE_COUNT = 4
_CHAINS_PER_REPLICATE = 32
_BURN_IN_STEPS = 50  # Gibbs steps before reverse AIS.
_MAX_ENUMERATION_COST = 1e9  # States times units; takes a few seconds.
# AIS steps to the first checkpoint, which is the longest segment, and between later checkpoints.
_CURVE_STEPS = (500, 60)


class AISBudget(NamedTuple):
    """The step counts and the stopping criterion of bidirectional AIS."""

    steps: tuple[int, ...]  # AIS steps of each round.
    tolerance: float  # Stop once forward and reverse differ by at most this many nats.


SELECTION_BUDGET = AISBudget((1000, 3000), 0.5)
REPORTING_BUDGET = AISBudget((4000, 12_000), 0.3)


class BidirectionalEstimate(NamedTuple):
    """Forward and reverse AIS estimates of log Z, or of a negative log-likelihood, in nats.

    Attributes
    ----------
    forward : float
        The forward estimate. It tends to be too low, which overstates the likelihood.
    reverse : float
        The reverse estimate. It tends to be too high.
    forward_error, reverse_error : float
        Their standard errors, or 0 if the value is exact or no error was estimated.
    steps : int
        The AIS steps of the last round, or 0 if the value is exact or a point of a curve.
    worse : float
        The larger of `forward` and `reverse`, which gives the lower likelihood.
    """

    forward: float
    reverse: float
    forward_error: float = 0.0
    reverse_error: float = 0.0
    steps: int = 0

    @property
    def worse(self) -> float:
        return max(self.forward, self.reverse)

    def add_offset(self, nats: float) -> "BidirectionalEstimate":
        return self._replace(forward=self.forward + nats, reverse=self.reverse + nats)


def compute_free_energies(
    rbm: RBMParams, load_guess: Callable[[], np.ndarray], cells: Cells, encoder: Encoder | None
) -> np.ndarray:
    """Compute each row's NLL minus log Z, in input units, with missing values marginalized."""
    encoded_energies = map_rows_with_missing(
        free_energy, _compute_marginal_energy, rbm, load_guess, cells, encoder
    )
    return encoded_energies - compute_log_density_given_units(
        encoder, cells, rbm.units.has_variance
    )


def _compute_marginal_energy(model: tuple[RBMParams, Array], rows: Array) -> Array:
    return gaps.known_free_energy(jax.random.key(0), model[0], rows, model[1])


def compute_log_z(
    rbm: RBMParams, mean: np.ndarray, rows: np.ndarray | None, budget: AISBudget
) -> BidirectionalEstimate:
    """Compute log Z by enumeration if `rbm` is small, and otherwise by bidirectional AIS.

    `mean` is the training mean. `rows` are validation rows, or others distributed like the data.
    """
    if _is_enumerable(rbm, _MAX_ENUMERATION_COST):
        exact = float(run_compiled_function(log_partition, rbm))
        return BidirectionalEstimate(exact, exact)
    return estimate_log_z(rbm, mean, rows, budget)


def estimate_log_z(
    rbm: RBMParams, mean: np.ndarray, rows: np.ndarray | None, budget: AISBudget
) -> BidirectionalEstimate:
    """Estimate log Z by forward and reverse AIS, with more steps until the two agree.

    Each direction has two initializations and takes the higher estimate, because a missed mode
    lowers either. Forward chains start from `mean` and from zero biases, which finds modes far from
    the data. Reverse chains start at `rows` and at the final states of the forward chains.
    """
    if rbm.units.has_variance and rbm.hidden_kind != "binary":
        raise InputError(
            "Gaussian visible units with hidden_units='rectified' have no finite likelihood; "
            "use hidden_units='binary'"
        )
    starts = [_make_base_rbm(rbm, mean), _make_base_rbm(rbm, None)]
    for steps in budget.steps:
        ends = [_run_forward_ais([start, rbm], [steps])[-1] for start in starts]
        estimates = [run_compiled_function(annealing.mean_weight, chains) for chains in ends]
        best_index = int(annealing.is_significantly_higher(*estimates[::-1]))
        final_visible = np.asarray(ends[best_index].visible)
        halves = [
            final_visible[::2],
            final_visible[1::2]
            if rows is None
            else _select_start_rows(rows, mean, len(final_visible) // 2),
        ]
        (chain_estimates,) = _run_reverse_ais(
            [starts[best_index], rbm], np.concatenate(halves), [steps]
        )
        reverse = max(
            Estimate(h.mean(), h.std() / math.sqrt(len(h))) for h in np.split(chain_estimates, 2)
        )
        values, errors = zip(estimates[best_index], reverse, strict=True)
        estimate = BidirectionalEstimate(*map(float, (*values, *errors)), steps)  # type: ignore[call-arg, arg-type]
        if abs(estimate.reverse - estimate.forward) <= budget.tolerance:
            break
    return estimate


def estimate_log_z_curve(
    rbms: Sequence[RBMParams], mean: np.ndarray, rows: np.ndarray
) -> list[BidirectionalEstimate]:
    """Estimate log Z roughly for successive checkpoints, in one forward and one reverse pass."""
    if _is_enumerable(rbms[0], _MAX_ENUMERATION_COST / len(rbms) / 4):
        return [compute_log_z(rbm, mean, rows, SELECTION_BUDGET) for rbm in rbms]
    path = [_make_base_rbm(rbms[0], mean), *rbms]
    segment_steps = [_CURVE_STEPS[segment > 0] for segment in range(len(rbms))]
    forward = (
        run_compiled_function(annealing.mean_weight, end)
        for end in _run_forward_ais(path, segment_steps)
    )
    reverse = _run_reverse_ais(
        path,
        _select_start_rows(rows, mean, _REPLICATE_COUNT * _CHAINS_PER_REPLICATE),
        segment_steps,
    )
    return [
        BidirectionalEstimate(float(f.value), float(r.mean()))
        for f, r in zip(forward, reverse, strict=True)
    ]


def estimate_max_ais_operations(weight_count: int, budget: AISBudget) -> float:
    """Bound the operations of AIS: each round has three passes of two matrix products per step."""
    return 12.0 * weight_count * _REPLICATE_COUNT * _CHAINS_PER_REPLICATE * sum(budget.steps)


def _is_enumerable(rbm: RBMParams, max_cost: float) -> bool:
    return count_enumerated_states(rbm) * max(rbm.weights.shape) <= max_cost


def _make_base_rbm(rbm: RBMParams, mean: np.ndarray | None) -> RBMParams:
    return jax.device_get(run_compiled_function(annealing.independent_units, rbm, mean))


def _select_start_rows(rows: np.ndarray, mean: np.ndarray, count: int) -> np.ndarray:
    """Select `count` rows with a fixed seed, and replace missing values by `mean`."""
    chosen = to_dense(rows[np.resize(np.random.RandomState(0).permutation(rows.shape[0]), count)])
    return np.where(np.isnan(chosen), mean, chosen).astype(np.float32)


def _anneal_chains(
    seed: int, start: RBMParams, end: RBMParams, chains: Chains, steps: int, resample: bool
) -> Chains:
    key = jax.random.key(seed)
    return run_compiled_function(
        annealing.anneal, key, start, end, chains, np.int32(steps), resample
    )


def _init_forward_chains(start: RBMParams) -> Chains:
    return annealing.first_chains(jax.random.key(0), start, _REPLICATE_COUNT, _CHAINS_PER_REPLICATE)


def _init_reverse_chains(rbm: RBMParams, visible: Array) -> Chains:
    return annealing.init_chains_from_visible(jax.random.key(1), rbm, visible, _REPLICATE_COUNT)


def _run_forward_ais(path: Sequence[RBMParams], segment_steps: Sequence[int]) -> list[Chains]:
    """Run forward AIS from the base model `path[0]`, and return the chains at each later RBM.

    `segment_steps` has the step count from each RBM to the next.
    """
    chains_by_rbm = [run_compiled_function(_init_forward_chains, path[0])]
    for segment, steps in enumerate(segment_steps, start=1):
        chains_by_rbm.append(
            _anneal_chains(
                2 * segment, path[segment - 1], path[segment], chains_by_rbm[-1], steps, True
            )
        )
    return chains_by_rbm[1:]


def _run_reverse_ais(
    path: Sequence[RBMParams], visible: np.ndarray, segment_steps: Sequence[int]
) -> np.ndarray:
    """Run reverse AIS, and return each chain's estimate of log Z for each RBM after `path[0]`."""
    chains = run_compiled_function(_init_reverse_chains, path[-1], visible)
    chains = _anneal_chains(3, path[-1], path[-1], chains, _BURN_IN_STEPS, False)
    log_weights: list[np.ndarray] = []
    for segment, steps in reversed(list(enumerate(segment_steps, start=1))):
        log_weights.insert(0, np.ravel(chains.log_weights))
        chains = _anneal_chains(
            2 * segment + 3, path[segment], path[segment - 1], chains, steps, False
        )
    base_log_z = float(run_compiled_function(annealing.compute_base_log_z, path[0]))
    return base_log_z + np.array(log_weights, np.float64) - np.ravel(chains.log_weights)
