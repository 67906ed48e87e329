"""Pretraining of a layer and fine-tuning of a stack, behind one interface for the engine."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from adapted_dbn.models.network import Network
from adapted_dbn.models.rbm import RBMParams
from adapted_dbn.settings import Settings
from adapted_dbn.training import aligned, finetune
from adapted_dbn.training.batches import Rows, TrialData, is_finite
from adapted_dbn.training.finetune import EpochInfo, TuningState
from adapted_dbn.training.layer import Layer, LayerState
from adapted_dbn.training.plugins import NO_PLUGINS, PhasePlugins
from adapted_dbn.training.pretrain import init_layer, pretrain_epoch
from adapted_dbn.training.scoring import predict_log_probabilities

_MAX_ABS_WEIGHT = 1e4
_MAX_RECONSTRUCTION_ERROR = 2.0  # For rows in [0, 1].

RBMs = tuple[RBMParams, ...]


class PhaseResult(NamedTuple):
    """The output of a phase."""

    finite: Array | np.bool
    kept_epoch: Array | np.integer
    network: Network | None = None
    valid_log_p: Array | None = None  # float32, like a saved model.


@dataclasses.dataclass(frozen=True)
class Pretraining:
    layer: Layer

    name = "pretrain"
    logged_metrics = ("reconstruction_error",)
    # Other stages start from its final state, so that state is always cached.
    is_shared = True

    @property
    def index(self) -> int:
        return self.layer.index

    @property
    def identity(self) -> Hashable:
        layer = self.layer
        role = ["model"] if layer.is_model else []
        return layer.width, layer.learner, layer.code, *role, *filter(None, layer.plugins)

    def get_epoch_count(self, settings: Settings) -> int:
        return settings.pretrain_epochs

    def build_inputs(self, below: Sequence[LayerState], settings: Settings) -> RBMs:
        """Return this phase's inputs from the layers `below`: their trained parameters."""
        return tuple(state.kept for state in below)

    def init_state(self, data: TrialData, settings: Settings, inputs: RBMs) -> LayerState:
        return init_layer(data.pretraining, settings, self.layer, inputs)

    def run_epoch(
        self,
        epochs_done: Array,
        state: LayerState,
        data: TrialData,
        settings: Settings,
        inputs: RBMs,
    ) -> tuple[LayerState, Array]:
        return pretrain_epoch(epochs_done, state, data.pretraining, settings, self.layer, inputs)

    def should_stop(self, epochs_done: Array, state: LayerState, settings: Settings) -> Array:
        return ~is_finite((state.rbm, state.head))

    def is_numerically_stable(self, state: LayerState, curve: np.ndarray) -> bool:
        """Return whether a host `state` and the last value of `curve` are finite and bounded.

        Weights can diverge for many epochs before they overflow.
        """
        rbm = state.rbm
        std = 1 if rbm.variance is None else np.sqrt(np.asarray(rbm.variance))
        all_finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
        is_bounded = all_finite and abs(np.asarray(rbm.weights) * std).max() < _MAX_ABS_WEIGHT
        return bool(is_bounded and (curve[-1:] < _MAX_RECONSTRUCTION_ERROR).all())

    def count_multiplications(
        self, weight_counts: Sequence[int], settings: Settings
    ) -> tuple[int, int]:
        """Count the multiplications per training row and per validation row.

        `weight_counts` has the number of weights in each layer, ending with the head.
        """
        temperature_count = settings.temperatures if settings.negative_phase == "tempering" else 1
        product_count = 3 + 2 * settings.cd_steps * temperature_count + round(4 * settings.jumps)
        return sum(weight_counts[:-2]) + product_count * weight_counts[-2], 0


@dataclasses.dataclass(frozen=True)
class Finetuning:
    unused: tuple[str, ...] = ()
    """Names of traced settings that are 0, whose operations the compiled program omits."""
    plugins: PhasePlugins = NO_PLUGINS

    name = "finetune"
    logged_metrics = EpochInfo._fields
    is_shared = False
    index = None

    @property
    def identity(self) -> Hashable:
        return self.plugins if any(self.plugins) else None

    @classmethod
    def from_settings(cls, settings: Settings, plugins: PhasePlugins) -> "Finetuning":
        # A CPU runs trials without `vmap`, so a `cond` skips dropout and all rates share one
        # program.
        dropouts = ("dropout", "input_dropout") if aligned.is_on_accelerator() else ()
        names = "adversarial", "consistency", *dropouts
        return cls(tuple(name for name in names if not getattr(settings, name)), plugins)

    def _zero_unused_settings(self, settings: Settings) -> Settings:
        zeros: dict[str, Any] = dict.fromkeys(self.unused, 0.0)
        return dataclasses.replace(settings, **zeros)

    def _get_unlabelled_rows(self, data: TrialData) -> Rows | None:
        return None if "consistency" in self.unused else data.with_unlabelled

    def get_epoch_count(self, settings: Settings) -> int:
        return settings.finetune_epochs

    def build_inputs(self, below: Sequence[LayerState], settings: Settings) -> Network:
        return finetune.starting_network(below, settings)

    def init_state(self, data: TrialData, settings: Settings, inputs: Network) -> TuningState:
        return finetune.init_tuning(
            inputs,
            self._get_unlabelled_rows(data) or data.train,
            self._zero_unused_settings(settings),
        )

    def run_epoch(
        self,
        epochs_done: Array,
        state: TuningState,
        data: TrialData,
        settings: Settings,
        inputs: Network,
    ) -> tuple[TuningState, EpochInfo]:
        settings = self._zero_unused_settings(settings)
        unlabelled = self._get_unlabelled_rows(data)
        return finetune.finetune_epoch(
            epochs_done, state, data.train, data.valid, settings, unlabelled, self.plugins
        )

    def should_stop(self, epochs_done: Array, state: TuningState, settings: Settings) -> Array:
        has_diverged = ~is_finite(state.network)
        return has_diverged | finetune.is_patience_exhausted(epochs_done, state, settings)

    def compute_result(
        self, epochs_done: Array, state: TuningState, data: TrialData, settings: Settings
    ) -> PhaseResult:
        network = finetune.select_final_network(state, settings)
        log_p = predict_log_probabilities(network, data.valid) if data.valid else None
        epoch = state.best_epoch if settings.keep == "best" else epochs_done
        return PhaseResult(is_finite((state.network, log_p)), epoch, network, log_p)

    def is_numerically_stable(self, state: TuningState, curve: np.ndarray) -> bool:
        return all(
            abs(leaf).max() < _MAX_ABS_WEIGHT for leaf in jax.tree.leaves(state.network.trainable)
        )

    def count_multiplications(
        self, weight_counts: Sequence[int], settings: Settings
    ) -> tuple[int, int]:
        backpropagation = 3 * sum(weight_counts) - weight_counts[0]
        input_gradient = 2 * sum(weight_counts)
        unlabelled = finetune.UNLABELLED_PER_ROW * (
            sum(weight_counts) + input_gradient + backpropagation
        )
        perturbations = input_gradient * bool(settings.adversarial)
        perturbations += unlabelled * bool(settings.consistency)
        return backpropagation + perturbations, sum(weight_counts)
