"""A trial as a chain of stages. Trials with equal inputs and settings for a stage share it."""

import dataclasses
from collections.abc import Hashable
from functools import cached_property
from typing import Any

from adapted_dbn.engine.cache_keys import compute_digest, list_revisions
from adapted_dbn.models.plugins import merge_hyperparameters
from adapted_dbn.settings import Settings, list_hyperparameters
from adapted_dbn.training.layer import Layer
from adapted_dbn.training.methods import Method
from adapted_dbn.training.phases import Finetuning, Pretraining


@dataclasses.dataclass(frozen=True, eq=False)
class Stage:
    """The pretraining of one layer, or the fine-tuning of a network."""

    data: str  # The key of its training data.
    phase: Pretraining | Finetuning
    settings: Settings  # Fields that do not affect this stage have their defaults.
    layers: tuple[Layer, ...]  # The layers that it trains or reads.
    parent: "Stage | None"

    @property
    def epochs(self) -> int:
        return self.phase.get_epoch_count(self.settings)

    @property
    def is_reusable(self) -> bool:
        """Whether the final state stays cached for reuse, which `checkpoints` rules out."""
        return self.phase.is_shared and not self.settings.checkpoints

    @cached_property
    def lineage(self) -> str:
        """A key that is equal for stages that differ only in the epoch at which they stop."""
        settings = self.settings.get_overrides()
        plugins = self.layers[-1].list_custom_plugins(self.settings)
        # With any of these, earlier epochs depend on the total epoch count.
        is_scheduled = settings.keys() & {"pretrain_schedule", "checkpoints", "p_final", "l1_cost"}
        if not (is_scheduled or any(plugin.requests("progress") for plugin in plugins)):
            settings.pop("pretrain_epochs", None)
        parent_id = self.parent and self.parent.id
        revisions = list_revisions(self.layers[-1], self.settings)
        return compute_digest(self.data, self.phase.identity, settings, parent_id, *revisions)

    @cached_property
    def id(self) -> str:
        return f"{self.lineage}-{self.epochs}"

    @cached_property
    def program(self) -> Hashable:
        """A key that is equal for stages that can be slots of one compiled call."""
        return (
            self.data,
            self.phase,
            self.settings.reset_traced_fields(),
            self.parent and self.parent.program,
        )

    @property
    def chain(self) -> tuple["Stage", ...]:
        """The stages up to and including this one, bottom first."""
        return (*self.parent.chain, self) if self.parent else (self,)


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    """A method and settings, as `Fingerprinter` returns them, on a dataset."""

    data: str  # The dataset's fingerprint.
    method: Method
    settings: Settings
    pretrained_on: str | None = None  # Replaces `data` in a pretraining that folds share.
    pretrain_seed: int | None = None  # Replaces the seed of such a pretraining.
    stored_id: str | None = None  # Replaces `id` for a result that the engine did not train.

    @cached_property
    def id(self) -> str:
        return self.stored_id or compute_digest(
            self.data, self.method.identity, self.settings.get_overrides(), *self.revisions
        )

    @property
    def revisions(self) -> list[str]:
        """The corrections that change this trial's results."""
        layers = self.method.build_layers(self.settings) if self.method.learner else ()
        return [name for layer in layers for name in list_revisions(layer, self.settings)]

    def format_inputs_key(self, data: str) -> str:
        """Return the key of the set `data` as encoded for this trial's pretraining."""
        bins = f"+{self.settings.bins} bins" if self.settings.bins else ""
        return data + bins + "+mixed" * (self.settings.visible == "mixed")

    @cached_property
    def pretraining(self) -> Stage:
        """The top layer's stage. A method without pretraining has layers of zero epochs."""
        settings = self.settings
        layers = self.method.build_layers(self.settings)
        if self.method.learner is None:
            settings = dataclasses.replace(settings, pretrain_epochs=0)
        if self.pretrain_seed is not None:
            settings = dataclasses.replace(settings, seed=self.pretrain_seed)
        inputs_key = self.format_inputs_key(self.pretrained_on or self.data)
        inputs_key += "+labelled" * (settings.pretrain_rows == "labelled")

        def build_stage(depth: int) -> Stage:
            layer = layers[depth]
            parent = build_stage(depth - 1) if depth else None
            layer_settings = layer.restrict_settings(settings)
            return Stage(
                inputs_key, Pretraining(layer), layer_settings, layers[: depth + 1], parent
            )

        return build_stage(len(layers) - 1)

    @cached_property
    def stage(self) -> Stage:
        """The last stage."""
        if not self.method.classifies:
            return self.pretraining
        plugins = self.method.finetune_plugins
        finetune_settings = self.settings.restrict_to_scopes(
            {"finetune", "head"} & self.method.scopes, merge_hyperparameters(filter(None, plugins))
        )
        parent = self.pretraining
        extension = "+linear" * self.settings.linear_inputs
        extension += "+padded" * self.settings.padded_inputs
        return Stage(
            self.format_inputs_key(self.data) + extension,
            Finetuning.from_settings(finetune_settings, plugins),
            finetune_settings,
            parent.layers,
            parent,
        )

    @property
    def applied_settings(self) -> dict[str, Any]:
        """The settings that the method uses, as plain values for the store and the model file."""
        values = {
            name: getattr(self.settings, name) for name in list_hyperparameters(self.method.scopes)
        }
        labels = {
            name: str(values[name]) for name in ("optimizer", "hidden_units") if name in values
        }
        custom_values = self.method.collect_custom_defaults(self.settings.hidden_units)
        custom_values |= self.settings.custom_values
        return values | labels | ({"code_settings": custom_values} if custom_values else {})

    def replace(self, **settings: Any) -> "Trial":
        changed = dataclasses.replace(self.settings, **settings)
        if "hidden_units" in settings:  # The hyperparameters of the former units no longer apply.
            declared = self.method.collect_custom_defaults(changed.hidden_units)
            values = {n: value for n, value in changed.custom_values.items() if n in declared}
            changed = dataclasses.replace(changed, method_params=values, code_values={})
        return dataclasses.replace(
            self, settings=Settings(**self.method.get_effective_settings(changed))
        )
