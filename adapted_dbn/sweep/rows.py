"""The store's rows for a trial and for a selection."""

import functools
import importlib.metadata
import json
from collections.abc import Sequence

import jax

from adapted_dbn import __version__
from adapted_dbn.data.training_table import Table
from adapted_dbn.engine.cache_keys import ALGORITHM_VERSION
from adapted_dbn.engine.checkpoints import Checkpoint
from adapted_dbn.engine.loop import StageOutput
from adapted_dbn.engine.stages import Trial
from adapted_dbn.results.store import Row
from adapted_dbn.sweep.plan import Plan
from adapted_dbn.sweep.search import Rung
from adapted_dbn.training.methods import Method


def make_trial_row(plan: Plan, trial: Trial, folds: Sequence[StageOutput]) -> Row:
    """Return the row of `trial`. Scores cover all `folds`, and other columns the first fold."""
    output = folds[0]
    is_finite = all(fold.result.finite for fold in folds)
    pretrained = output.checkpoints[: len(trial.stage.layers)]
    settings = trial.applied_settings
    code_settings = settings.pop("code_settings", None)
    network = output.result.network
    weights = network.trainable if network else pretrained[0].state.rbm
    return {
        "trial": trial.id,
        **_make_data_columns(plan.table),
        "method": trial.method.name,
        **settings,
        "code_settings": json.dumps(code_settings) if code_settings else None,
        "status": "done" if is_finite else "diverged",
        **(plan.tasks[trial.data].score_trial(trial, folds) if is_finite else {}),
        "reconstruction_curve": pretrained[-1].curve[:, 0].tolist(),
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(weights)),
        "pretrain_seconds": sum(checkpoint.seconds for checkpoint in pretrained),
        **(
            _make_finetuning_columns(output.checkpoints[-1])
            if trial.method.classifies
            else {"metric": "nll"}
        ),
        **make_plugin_columns(trial.method),
        "scopes": " ".join(sorted(trial.method.scopes)),
        "device": plan.layout.devices[0].device_kind,
        "versions": _format_versions(),
    }


def make_plugin_columns(method: Method) -> Row:
    return {
        "code": method.code and str(method.code),
        "plugins": json.dumps(method.plugins, default=str) if method.plugins else None,
    }


def _make_finetuning_columns(checkpoint: Checkpoint) -> Row:
    return {
        "train_loss_curve": checkpoint.curve[:, 0].tolist(),
        "valid_error_curve": checkpoint.curve[:, 1].tolist(),
        "finetune_seconds": checkpoint.seconds,
    }


def make_selection_row(plan: Plan, rung: Rung, winners: list[str]) -> Row:
    return {
        "selection": rung.id,
        **_make_data_columns(plan.table),
        "grid": plan.grid.name,
        "contest": rung.contest.name,
        "contest_id": rung.contest_id,
        "position": rung.position,
        "axes": json.dumps(rung.contest.axes, default=str),
        "search": plan.grid.search,
        "refit": plan.grid.refit,
        "seed": rung.seed,
        "rung": rung.number,
        "final": rung.make_next_rung(winners) is None,
        "rule": rung.rule,
        "candidates": list(dict.fromkeys(trial.id for trial in rung.trials)),
        "winners": winners,
    }


def _make_data_columns(table: Table) -> Row:
    return {"dataset": table.name, "source": table.source, "fingerprint": table.fingerprint}


@functools.cache
def _format_versions() -> str:
    libraries = {name: importlib.metadata.version(name) for name in ("jax", "jaxlib", "optax")}
    return json.dumps({"adapted_dbn": __version__, "algorithm": ALGORITHM_VERSION, **libraries})
