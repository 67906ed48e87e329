"""The aligned layout of accelerators against the plain layout, both run on a CPU."""

import re

import jax
import numpy as np
import pytest

from adapted_dbn import Settings
from adapted_dbn.training import aligned
from adapted_dbn.training.batches import Rows
from adapted_dbn.training.finetune import finetune, starting_network
from adapted_dbn.training.methods import METHODS
from adapted_dbn.training.pretrain import pretrain
from tests import toys

ROWS = Rows(*toys.make_patterns(60), 3)
SMALL = {"hidden": 9, "batch_size": 7, "pretrain_epochs": 1, "finetune_epochs": 2}
SMALL |= {"precision": "bfloat16", "finetune_lr": 0.5}


def train_method(method, settings):
    stack = pretrain(ROWS, settings, METHODS[method])
    return stack, finetune(starting_network(stack, settings), ROWS, ROWS, settings, ROWS)


def run_in_both_layouts(monkeypatch, run_trial):
    plain = run_trial()
    monkeypatch.setattr(aligned, "is_on_accelerator", lambda: True)
    return plain, run_trial()


@pytest.mark.parametrize(
    ("method", "overrides"),
    [
        ("prop2", {"upper": "5", "dropout": 0.3, "momentum": 0.5}),
        (
            "dbn1",
            {"centring": "both", "negative_phase": "pcd", "averaging": 0.1, "optimizer": "adam"}
            | {"finetune_lr": 0.01, "input_dropout": 0.2, "adversarial": 0.1, "consistency": 0.1},
        ),
    ],
)
@pytest.mark.slow
def test_aligned_layout_changes_only_rounding_and_returns_unpadded_arrays(
    monkeypatch, method, overrides
):
    def run_trial(seed=0):
        return jax.jit(lambda s: train_method(method, s))(Settings(**SMALL | overrides, seed=seed))

    other_seed = run_trial(seed=1)
    plain, padded = run_in_both_layouts(monkeypatch, run_trial)
    assert jax.tree.map(np.shape, padded) == jax.tree.map(np.shape, plain)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(padded)} == {"float32"}

    def compute_distance(result):
        pairs = zip(*map(jax.tree.leaves, (result, plain)), strict=True)
        return sum(abs(a - b).sum() for a, b in pairs if a.ndim == 2 and len(a) != 7)

    assert 0 < compute_distance(padded) < compute_distance(other_seed) / 20


def test_vmapped_step_multiplies_aligned_bfloat16_operands(monkeypatch):
    stacked_settings = jax.tree.map(
        lambda *v: np.array(v), *(Settings(**SMALL, seed=n) for n in range(3))
    )

    def collect_operand_types():
        program = jax.jit(jax.vmap(lambda s: pretrain(ROWS, s, METHODS["prop1"]))).lower(
            stacked_settings
        )
        lines = re.findall(r"dot_general.*: \((.*)\) ->", program.as_text())
        return {shape for line in lines for shape in re.findall(r"<3x(.*?)>", line)}

    plain, padded = run_in_both_layouts(monkeypatch, collect_operand_types)
    assert "9x12xbf16" in plain
    assert padded == {"8x16xbf16", "16x16xbf16"}
