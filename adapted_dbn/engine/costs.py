"""Estimates of operations and memory, for progress, slot counts and memory checks."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from adapted_dbn.engine.checkpoints import MemoryCache
from adapted_dbn.engine.devices import DeviceLayout
from adapted_dbn.engine.stages import Stage
from adapted_dbn.platform.memory import require_memory
from adapted_dbn.settings import Settings
from adapted_dbn.training.batches import TrialData

# The cost of a weight update, as an equivalent number of batch rows.
_UPDATE_COST_ROWS = 13
# The fixed overhead of a step, as an equivalent number of operations.
_STEP_OPERATIONS = 5e6
_SCORED_ROWS = 512


class DataShape(NamedTuple):
    """The size of a training problem."""

    rows: int
    features: int
    classes: int
    valid_rows: int
    labelled_rows: int = 0  # At most `rows`, which includes unlabelled rows.
    sparse_values: int = 0  # Stored values of sparse training rows; 0 if they are dense.

    @property
    def data_bytes(self) -> int:
        dense_rows = self.valid_rows + self.rows * (not self.sparse_values)
        return 4 * dense_rows * (self.features + 1) + 8 * self.sparse_values


def get_data_shape(data: TrialData) -> DataShape:
    rows, features = data.pretraining.x.shape
    valid_rows = len(data.valid.y) if data.valid else 0
    values = getattr(data.pretraining.x, "nnz", 0)
    return DataShape(rows, features, data.train.classes, valid_rows, len(data.train.y), values)


def _list_widths(stage: Stage, shape: DataShape) -> list[int]:
    return [shape.features, *(layer.width for layer in stage.layers), shape.classes]


def _count_weights(stage: Stage, shape: DataShape) -> list[int]:
    """Count the weights of each hidden layer, followed by those of the head."""
    return [a * b for a, b in itertools.pairwise(_list_widths(stage, shape))]


def count_parameters(stage: Stage, shape: DataShape) -> int:
    return sum(_count_weights(stage, shape)) + sum(_list_widths(stage, shape)[1:])


def estimate_epoch_operations(stage: Stage, shape: DataShape) -> float:
    """Estimate the floating-point operations of one epoch, including equivalent overhead."""
    is_finetuning = stage.phase.name == "finetune"
    rows = (stage.settings.labels or shape.labelled_rows) * is_finetuning or shape.rows
    batch_size = min(stage.settings.batch_size, rows)
    per_row, per_valid_row = stage.phase.count_multiplications(
        _count_weights(stage, shape), stage.settings
    )
    per_step = 2 * per_row * (batch_size + _UPDATE_COST_ROWS) + _STEP_OPERATIONS
    return -(-rows // batch_size) * per_step + 2 * shape.valid_rows * per_valid_row


def _count_remaining_epochs(stages: Iterable[Stage], cache: MemoryCache) -> dict[Stage, int]:
    """Count the uncached epochs of the longest stage of each lineage that `stages` need."""
    needed = sorted(
        (stage for goal in stages for stage in goal.chain), key=lambda stage: stage.epochs
    )
    longest = {stage.lineage: stage for stage in needed}.values()
    return {
        stage: stage.epochs - max(cache.list_saved_epochs(stage), default=0) for stage in longest
    }


def estimate_remaining_operations(
    stages: Iterable[Stage], shape: DataShape, cache: MemoryCache
) -> float:
    return sum(
        n * estimate_epoch_operations(stage, shape)
        for stage, n in _count_remaining_epochs(stages, cache).items()
    )


def estimate_cache_bytes(stages: Iterable[Stage], shape: DataShape, cache: MemoryCache) -> int:
    """Estimate the disk space of the pretrained layers that are not yet cached."""
    pending = (
        stage
        for stage, remaining in _count_remaining_epochs(stages, cache).items()
        if stage.is_reusable and remaining
    )
    return sum(
        4 * _count_cached_copies(stage.settings) * _count_weights(stage, shape)[-2]
        for stage in pending
    )


def _count_cached_copies(settings: Settings) -> int:
    """Count the copies of the weights in a pretrained layer's state."""
    adam_copies = 2 * (settings.pretrain_optimizer == "adam")
    return 1 + adam_copies + bool(settings.averaging) + settings.checkpoints


def estimate_slot_bytes(stage: Stage, shape: DataShape) -> int:
    """Estimate one trial slot's peak memory: host and device weight copies, and activations."""
    settings = stage.settings
    top_layer = stage.layers[-1]
    copies = 20 if settings.optimizer != "sgd" or settings.momentum else 12
    copies += 4 * (_count_cached_copies(stage.chain[0].settings) - 1)
    replica_count = settings.temperatures if settings.negative_phase == "tempering" else 1
    rows = max(min(settings.batch_size, shape.rows) * replica_count, _SCORED_ROWS)
    per_class = shape.classes * top_layer.width * (top_layer.learner == "joint")
    activations = rows * (6 * sum(_list_widths(stage, shape)) + 2 * per_class)
    scores = 4 * shape.valid_rows * shape.classes
    return 4 * (copies * count_parameters(stage, shape) + activations + scores + 4 * shape.rows)


def require_slot_memory(stages: Iterable[Stage], shape: DataShape, layout: DeviceLayout) -> None:
    """Raise `InputError` if the largest stage and the data exceed one device's memory."""
    if largest := max(stages, key=lambda stage: estimate_slot_bytes(stage, shape), default=None):
        widths = " × ".join(f"{layer.width:,}" for layer in largest.layers)
        description = f"training {widths} hidden units on {shape.rows:,} × {shape.features:,} rows"
        require_memory(
            description,
            estimate_slot_bytes(largest, shape) + shape.data_bytes,
            layout.get_available_bytes(),
        )
