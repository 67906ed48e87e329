"""Grids and fits under non-default JAX configurations, and with many compiled shapes."""

import contextlib
import functools
import gc
import io
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from adapted_dbn import run_grid
from adapted_dbn.platform import jit_cache
from tests import toys


def run_script(script, **environment):
    command = [sys.executable, "-c", f"from tests import toys\n{script}"]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return [float(token) for token in result.stdout.split()]


@pytest.mark.slow
def test_optimised_bfloat16_grid_matches_float32_within_rounding_error():
    script = """
from adapted_dbn import run_grid
rows = run_grid(toys.make_dataset(), toys.make_grid(precision="bfloat16", finetune_epochs=30))
print(rows.valid_loss.item(), rows.test_error.item())
"""
    loss, error = run_script(script, JAX_DISABLE_MOST_OPTIMIZATIONS="false")
    float32_loss = run_grid(
        toys.make_dataset(), toys.make_grid(finetune_epochs=30)
    ).valid_loss.item()
    assert loss == pytest.approx(float32_loss, rel=0.1)
    assert loss != pytest.approx(float32_loss, rel=1e-5)
    assert error < 0.15


@pytest.mark.slow
def test_64_bit_mode_changes_no_result():
    script = """
import jax, numpy as np
from adapted_dbn import RBM, Settings, run_grid
from adapted_dbn.models.likelihood import annealed_log_partition
from adapted_dbn.training.batches import Rows
from adapted_dbn.training.finetune import finetune, score, starting_network
from adapted_dbn.training.methods import METHODS
from adapted_dbn.training.pretrain import pretrain
x, y = toys.make_patterns(60)
rows = Rows(np.float64(x), np.int64(y), 3)
def run_trial(rate):
    settings = Settings(**toys.SMALL | {"pretrain_lr": rate, "finetune_lr": rate})
    start = starting_network(pretrain(rows, settings, METHODS["prop2"]), settings)
    return score(finetune(start, rows, rows, settings), rows).loss
rbm = RBM(9, 3, 8, random_state=0, negative_phase="tempering", precision="float32").fit(x)
log_z = annealed_log_partition(jax.random.key(0), *rbm.rbms_, np.float64(x.mean(0)), 20, 10)
print(run_grid(toys.make_dataset(), toys.make_grid()).valid_loss.item())
print(jax.jit(run_trial)(np.float64(0.5)))
print(rbm.score(x), rbm.sample(4, steps=2, random_state=0).sum(), log_z.value)
table = toys.make_mixed_table(60).mask(np.eye(60, 3, dtype=bool))
mixed = RBM(9, 3, 8, random_state=0, precision="float32", bins=3).fit(table, None, y + 0.5)
print(mixed.score(table), mixed.impute(table).rent.sum())
"""
    x64_results = run_script(script, JAX_ENABLE_X64="1")
    with contextlib.redirect_stdout(io.StringIO()) as out:
        exec(script, {"toys": toys})
    np.testing.assert_allclose(x64_results, np.float64(out.getvalue().split()), rtol=1e-4)


def test_settings_is_a_pytree_without_further_imports():
    script = """
import jax
from adapted_dbn import Settings
print(jax.jit(lambda settings: settings.p)(Settings(p=0.25)))
"""
    command = [sys.executable, "-c", script]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "0.25\n"


def test_unknown_xla_option_is_omitted(monkeypatch):
    monkeypatch.setitem(
        jit_cache._COMPILER_OPTIONS, jax.default_backend(), {"xla_unknown_option": 1}
    )
    monkeypatch.setattr(
        jit_cache, "_get_supported_options", jit_cache._get_supported_options.__wrapped__
    )
    assert jit_cache.run_compiled_function(lambda x: x + 1, np.int32(1)) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="counts Linux's memory mappings")
@pytest.mark.slow
def test_evicted_programs_release_their_memory_mappings(monkeypatch):
    monkeypatch.setattr(
        jit_cache, "_jit_function", functools.lru_cache(2)(jit_cache._jit_function.__wrapped__)
    )

    def count_mappings_after(widths):
        for width in widths:
            jit_cache.run_compiled_function(jax.nn.softmax, np.ones(width, np.float32))
        gc.collect()
        return len(Path("/proc/self/maps").read_text().splitlines())

    before = count_mappings_after(range(2, 6))
    assert count_mappings_after(range(6, 26)) < before + 20
