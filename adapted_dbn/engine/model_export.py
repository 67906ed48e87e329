"""Conversion of a trained trial to a `SavedModel`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from adapted_dbn.data.cells import Arrays
from adapted_dbn.data.encoding.encoder import Encoder
from adapted_dbn.data.linear_inputs import fold_linear_inputs
from adapted_dbn.data.training_table import Table
from adapted_dbn.engine.inputs import ClassifierInputs
from adapted_dbn.engine.likelihood_scoring import LikelihoodScorer, get_checkpoint_rbms
from adapted_dbn.engine.loop import CheckpointChain, StageOutput
from adapted_dbn.engine.stages import Trial
from adapted_dbn.engine.vectorization import wrap_keys
from adapted_dbn.errors import InputError
from adapted_dbn.inference.prediction import (
    compute_features,
    load_hidden_kind,
    load_rbms,
    probe_hidden_units,
)
from adapted_dbn.models.codes import BLOCKS, RANKED, Code
from adapted_dbn.models.hidden_units import HiddenUnits
from adapted_dbn.models.rbm import RBMParams
from adapted_dbn.platform.jit_cache import run_compiled_function
from adapted_dbn.serialization.encoders import serialize_encoder
from adapted_dbn.serialization.keys import (
    BINS_KEYS,
    DENSE_KEYS,
    LAYER_STATE_KEYS,
    RBM_KEYS,
    KeyMap,
    to_stored_dict,
)
from adapted_dbn.serialization.model_file import Layers, SavedModel
from adapted_dbn.settings import Settings
from adapted_dbn.training.batches import Rows
from adapted_dbn.training.layer import Average, LayerState
from adapted_dbn.training.plugins import StepContext
from adapted_dbn.training.updates import init_optimizer_state

_ROWS_PER_CLASS = 256  # Sample size of each class's mean activation.
_RESTORED_AVERAGE_STEPS = 10_000


def build_classifier_model(
    trial: Trial, output: StageOutput, inputs: ClassifierInputs, table: Table
) -> SavedModel:
    *pretrained, finetuned = output.checkpoints
    model = build_pretrained_model(trial, tuple(pretrained), inputs, table)
    curves = {"train_loss_curve": finetuned.curve[:, 0], "valid_error_curve": finetuned.curve[:, 1]}
    layers = export_layers(trial, output, inputs)
    return dataclasses.replace(model, layers=layers, extras=model.extras | curves)


def export_layers(trial: Trial, output: StageOutput, inputs: ClassifierInputs) -> Layers:
    """Return the fine-tuned network of `output`, for the inputs that the first RBM reads."""
    network = output.result.network
    assert network is not None
    first, *rest = (to_stored_dict(layer, DENSE_KEYS) for layer in (*network.layers, network.head))
    if linear_inputs := inputs.get_linear_inputs(trial.settings):
        weights, bias = fold_linear_inputs(linear_inputs, first["weights"], first["bias"])
        first = {"weights": weights, "bias": bias}
    return first, *rest


def build_pretrained_model(
    trial: Trial, pretrained: CheckpointChain, inputs: ClassifierInputs, table: Table
) -> SavedModel:
    """Return a classifier without its `layers` and the curves of fine-tuning."""
    train = inputs.get_trial_data(trial.data, trial.settings).train
    bins = inputs.get_bins(trial.settings.bins)
    rbms = tuple(checkpoint.state.kept for checkpoint in pretrained)
    class_indices = (np.flatnonzero(train.y == label) for label in range(train.classes))
    class_features = (
        compute_features(rbms, train.x[rows[:_ROWS_PER_CLASS]]) for rows in class_indices
    )
    model = SavedModel(
        kind="classifier",
        method=trial.method.name,
        settings=trial.applied_settings,
        joint=pretrained[-1].state.joint,
        groups=_serialize_groups(rbms[0]),
        bins=to_stored_dict(bins, BINS_KEYS) if bins else {},
        rbms=tuple(_serialize_arrays(rbm, RBM_KEYS) for rbm in rbms),
        extras={
            "class_activations": np.stack([h.sum(0) / max(len(h), 1) for h in class_features]),
            "reconstruction_curves": _stack_reconstruction_curves(pretrained),
            **_serialize_class_codes(trial, pretrained[-1].state, train),
        },
        **_serialize_classes(table),
        **_serialize_columns(table, table.encoder),
    )
    return _add_custom_units(model, trial)


def _add_custom_units(model: SavedModel, trial: Trial) -> SavedModel:
    """Attach any custom hidden units, and the activations that identify them after loading."""
    units = trial.settings.hidden_units
    if not isinstance(units, HiddenUnits):
        return model
    model = dataclasses.replace(model, custom_units=units)
    probe = probe_hidden_units(load_hidden_kind(model), len(model.rbms[-1]["hidden_bias"]))
    return dataclasses.replace(model, extras=model.extras | {"activation_probe": probe})


def _serialize_classes(table: Table) -> dict[str, Any]:
    values = table.class_values
    if values is None:
        return {"classes": list(table.classes)}
    return {"classes": values.tolist(), "details": {"class_dtype": values.dtype.str}}


def _serialize_columns(table: Table, encoder: Encoder | None) -> dict[str, Any]:
    return {
        "data_kind": table.data_kind,
        "feature_names": list(table.feature_names) if table.feature_names else None,
        "label_column": table.label_column,
        "image_shape": list(table.image_shape) if table.image_shape else None,
        "row_shape": list(table.row_shape) if table.row_shape else None,
        **serialize_encoder(encoder),
    }


def _serialize_class_codes(trial: Trial, top: LayerState, train: Rows) -> Arrays:
    """Return each class's code for sampling, unless it depends on the row or is built in.

    Prop1's block code is recomputed from the shapes, so it is not stored.
    """
    if trial.method.code in (None, BLOCKS, RANKED):
        return {}
    shape = (min(trial.settings.batch_size, len(train.y)), len(top.rbm.hidden_bias))
    hidden = np.random.default_rng(0).random((2, *shape), np.float32)
    row_count = float(train.host_weighted_targets.sum())
    static: tuple[Any, ...] = (
        trial.method.code,
        StepContext(1.0, train.classes, row_count, train.image_shape),
    )
    codes = run_compiled_function(
        _compute_class_codes, top.head, trial.settings, hidden, static=static
    )
    codes = np.asarray(codes, np.float32)
    return {"class_codes": codes[:, 0, 0]} if (codes == codes[:, :1, :1]).all() else {}


def _compute_class_codes(
    code: Code, context: StepContext, state: Any, settings: Settings, batches: Any
) -> Any:
    """Apply `code` for each class. The result has shape (classes, batches, rows, units)."""
    classes = context.classes

    def compute_class_code(label: Any) -> Any:
        labels = jnp.full(batches.shape[1], label)
        codes = []
        for index, hidden in enumerate(batches):  # A code that depends on the key also differs.
            keywords = context.make_keywords(jax.random.key(index), settings)
            codes.append(code.compute_code(keywords, wrap_keys(state), hidden, labels, classes))
        return jnp.stack(codes)

    return jax.lax.map(compute_class_code, jnp.arange(classes, dtype=jnp.int32))


def build_rbm_model(
    trial: Trial,
    output: StageOutput,
    scorer: LikelihoodScorer,
    table: Table,
    kept_epoch: int | None = None,
) -> SavedModel:
    """Build the saved RBM, with the layer state that `partial_fit` needs after `load_model`."""
    rbms = [checkpoint.state.kept for checkpoint in output.checkpoints]
    rbms[0] = rbms[0] if kept_epoch is None else get_checkpoint_rbms(output)[kept_epoch]
    extras = {"reconstruction_curves": _stack_reconstruction_curves(output.checkpoints)}
    for depth, (state, *_) in enumerate(output.checkpoints):
        state_arrays = _serialize_arrays(state, LAYER_STATE_KEYS)
        state_arrays |= _serialize_arrays(state.velocity, RBM_KEYS) if state.velocity else {}
        state_arrays |= {
            f"learner_{n}": leaf for n, leaf in enumerate(jax.tree.leaves(state.learner_state))
        }
        # After a completed schedule the optimiser restarts, so its large state is not stored.
        if trial.settings.pretrain_schedule == "constant" and kept_epoch is None:
            state_arrays |= {
                f"motion_{n}": leaf
                for n, leaf in enumerate(jax.tree.leaves(_get_optimizer_state(state)))
            }
        extras |= {f"{name}_{depth}": np.asarray(array) for name, array in state_arrays.items()}
    model = SavedModel(
        kind="rbm",
        method=trial.method.name,
        settings=trial.applied_settings,
        groups=_serialize_groups(rbms[0]),
        details={} if kept_epoch is None else {"kept_epoch": kept_epoch},
        rbms=tuple(_serialize_arrays(rbm, RBM_KEYS) for rbm in rbms),
        extras=extras | {"data_mean": scorer.mean},
        **_serialize_columns(table, scorer.encoder),
    )
    return _add_custom_units(model, trial)


def _get_optimizer_state(state: LayerState) -> tuple[Any, ...]:
    """Return Adam's state and, with averaging, the latest weights and the step count."""
    rbm = dataclasses.replace(state.rbm, hidden_keywords=None)  # These are saved as settings.
    return state.adam, state.average and (rbm, state.average.steps)


def restore_layer_states(model: SavedModel, settings: Settings) -> list[LayerState]:
    """Restore the layer states of a saved RBM, to continue training with `settings`."""
    states = []
    for depth, rbm in enumerate(load_rbms(model)):
        names = ("mean", "chains", "weights", "visible_bias", "hidden_bias")
        saved: list[Any] = [model.extras.get(f"{name}_{depth}") for name in names]
        state = run_compiled_function(
            init_optimizer_state, LayerState(rbm, None, saved[0], saved[1]), settings
        )
        state = jax.device_get(state)
        if saved[2] is not None and state.velocity is not None:
            state = dataclasses.replace(state, velocity=RBMParams(*saved[2:]))
        if state.average:  # With a small step count, one epoch would overwrite the average.
            average = Average(rbm, np.float32(_RESTORED_AVERAGE_STEPS))  # type: ignore[arg-type]
            state = dataclasses.replace(state, average=average)
        leaves, structure = jax.tree.flatten(_get_optimizer_state(state))
        adam, latest = jax.tree.unflatten(
            structure,
            [model.extras.get(f"motion_{n}_{depth}", leaf) for n, leaf in enumerate(leaves)],
        )
        averaging_fields = {"rbm": latest[0], "average": Average(rbm, latest[1])} if latest else {}
        states.append(dataclasses.replace(state, adam=adam, **averaging_fields))
    return states


def restore_learner_state(model: SavedModel, depth: int, shapes: Any) -> Any:
    """Restore a custom learner's state, which must match the pytree `shapes`."""
    leaves, structure = jax.tree.flatten(shapes)
    saved = [model.extras.get(f"learner_{n}_{depth}") for n in range(len(leaves))]
    expected = [leaf.shape for leaf in leaves]
    actual = [getattr(array, "shape", None) for array in saved]
    if actual != expected:
        raise InputError(
            f"the learner's state has the shapes {expected}, but the model holds {actual}; "
            "restore the learner and its hyperparameters, or train a new model"
        )
    return jax.tree.unflatten(structure, saved)


def _serialize_groups(rbm: RBMParams) -> list[tuple[str, int]]:
    return [] if isinstance(rbm.kind, str) else list(rbm.kind)


def _serialize_arrays(record: object, keys: KeyMap) -> Arrays:
    return {key: array for key, array in to_stored_dict(record, keys).items() if array is not None}


def _stack_reconstruction_curves(pretrained: CheckpointChain) -> np.ndarray:
    return np.stack([checkpoint.curve[:, 0] for checkpoint in pretrained])
