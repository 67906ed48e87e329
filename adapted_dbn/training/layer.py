"""Records of one layer's pretraining: its configuration, its state and a batch's gradient."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import optax
from flax import struct
from jax import Array

from adapted_dbn.models.codes import BUILT_IN_CODES, Code
from adapted_dbn.models.gradient import UNCENTRED, Offsets
from adapted_dbn.models.plugins import Plugin
from adapted_dbn.models.rbm import RBMParams
from adapted_dbn.settings import Settings
from adapted_dbn.training.plugins import NO_PLUGINS, Learner, PhasePlugins

CodeFn = Callable[[Array], tuple[Array | float, Array | float, Any]]
"""Maps a batch's hidden means to Eq. 4's S and p, and to the code's next state."""


@dataclasses.dataclass(frozen=True)
class Layer:
    """Static configuration of one pretrained layer.

    Attributes
    ----------
    width : int
        Number of hidden units.
    code : Code or None
        Class code that Eq. 4 mixes into the hidden units.
    learner : {"rbm", "autoencoder", "joint"} or Learner
        The gradient estimator.
    index : int
        Index in the stack. Layer 0 reads the data.
    is_top : bool
        Whether it is the top layer, to which `Settings.hidden_units` applies. Equality ignores it.
    is_model : bool
        Whether it is a density model, which is selected by its likelihood and not fine-tuned.
    plugins : PhasePlugins
        The penalty and the augmentation.
    """

    width: int
    code: Code | None = None
    learner: str | Learner = "rbm"
    index: int = 0
    is_top: bool = dataclasses.field(default=True, compare=False)
    is_model: bool = False
    plugins: PhasePlugins = NO_PLUGINS

    @property
    def has_chain(self) -> bool:
        """Whether the learner can read the settings of the negative phase."""
        if isinstance(self.learner, Learner):
            return self.learner.requests("settings")
        return self.learner != "autoencoder"

    @property
    def scopes(self) -> set[str]:
        """The scopes of the hyperparameters that affect this layer."""
        has_code = self.code is not None
        applies = {
            "pretrain": True,
            "top": self.is_top,
            "chain": self.has_chain,
            "autoencoder": self.learner == "autoencoder",
            "code": has_code,
            "coded_chain": has_code and self.has_chain,
            "likelihood": self.is_model,
        }
        return {scope for scope in applies if applies[scope]}

    def list_custom_plugins(self, settings: Settings) -> list[Plugin]:
        """List the plug-ins of this layer that are not built in."""
        code = None if self.code in BUILT_IN_CODES else self.code
        parts = code, self.learner, *self.plugins, self.is_top and settings.hidden_units
        return [part for part in parts if isinstance(part, Plugin)]

    def restrict_settings(self, settings: Settings) -> Settings:
        """Return `settings` without the values that do not affect this layer."""
        plugins = self.list_custom_plugins(settings)
        custom_names = {name for plugin in plugins for name in plugin.hyperparameters}
        return settings.restrict_to_scopes(self.scopes, custom_names)


class Average(NamedTuple):
    """A running average of the parameters, and the number of steps so far."""

    rbm: RBMParams
    steps: Array


@struct.dataclass
class LayerState:
    """State of one layer's pretraining. Fields that the settings do not use are None.

    Attributes
    ----------
    rbm : RBMParams
        Current parameters. The property `kept` gives the result of training.
    head : pytree
        The code's state, or a classification RBM's label weights.
    mean : Array of shape (n_visible,)
        Mean of the layer's inputs, for centring.
    chains : Array of shape (n_chains, n_hidden)
        Hidden probabilities of the persistent chains. Tempering adds a leading axis of
        temperatures.
    velocity : RBMParams
        Momentum buffer.
    classes : int
        Number of classes.
    joint : bool
        Whether the layer is a classification RBM.
    adam : optax.OptState
        Adam's step count and moments.
    average : Average
        Running average of `rbm`.
    checkpoints : RBMParams
        `kept` after each of `checkpoint_epochs`, stacked along a leading axis.
    learner_state : pytree
        A custom learner's state.
    """

    rbm: RBMParams
    head: Any = None
    mean: Array | None = None
    chains: Array | None = None
    velocity: RBMParams | None = None
    classes: int = struct.field(pytree_node=False, default=0)
    joint: bool = struct.field(pytree_node=False, default=False)
    adam: optax.OptState | None = None
    average: Average | None = None
    checkpoints: RBMParams | None = None
    learner_state: Any = None

    @property
    def kept(self) -> RBMParams:
        """The result of training so far: the averaged parameters if any, and otherwise `rbm`."""
        return self.rbm if self.average is None else self.average.rbm


class GradientEstimate(NamedTuple):
    """A learner's result for one batch, which `pretrain_step` applies.

    Attributes
    ----------
    gradient : RBMParams
        The ascent direction of the weights and biases, before weight decay and the optimiser.
    reconstruction : Array of shape (n_rows, n_visible) or None
        Its error is logged. None means the visible means after one pass up and down.
    head : pytree or None
        The code's next state. None updates it on the hidden means of the batch.
    offsets : Offsets
        The offsets of a centred `gradient`.
    chains : Array or None
        The next `LayerState.chains`. None leaves them unchanged.
    learner_state : pytree or None
        The next `LayerState.learner_state`. None leaves it unchanged.
    """

    gradient: RBMParams
    reconstruction: Array | None = None
    head: Any = None
    offsets: Offsets = UNCENTRED
    chains: Array | None = None
    learner_state: Any = None
