import re
import subprocess
import sys
from pathlib import Path

import pytest

from adapted_dbn import load_results
from adapted_dbn.cli.main import COMMANDS
from adapted_dbn.settings import HYPERPARAMETERS
from adapted_dbn.training.methods import METHODS
from tests import toys


@pytest.mark.slow
def test_a_run_prints_the_score_table_and_a_rerun_prints_the_same_output(command):
    flags = ["grid", "--methods=prop1", "--hidden=9", "--pretrain_epochs=1", "--finetune_epochs=2"]
    assert "6 distinct trials, of which results has 0" in command(*flags, "--dry_run")[1]
    assert not Path("results").exists()
    status, first_stdout, progress = command(*flags)
    (winner,) = load_results("results").dropna(subset="test_error").itertuples()
    assert status == 0
    assert "quick (a small part of the paper's grid)" in first_stdout
    expected = (
        rf"Prop1 +0 +hidden=9 pretrain_lr={winner.pretrain_lr} finetune_lr={winner.finetune_lr}"
    )
    # Nine hidden units are not comparable with the paper, so its error is not shown.
    scores = rf"{winner.valid_error:.2%} +{winner.test_error:.2%}"
    assert re.search(rf"{expected} +{scores} *\n", first_stdout)
    assert re.search(rf"Prop1 +0 +{winner.model}\n", first_stdout)
    assert re.search(r"of 6 trials, \d+ s elapsed", progress)
    assert "\r" not in progress
    assert command(*flags) == (0, first_stdout, "")
    assert "has 6.\nEstimated for the rest: 0 s" in command(*flags, "--dry_run")[1]


@pytest.mark.slow
def test_a_file_defaults_to_the_tuned_grid_and_has_no_paper_column(command):
    toys.write_csv("rows.csv")
    introduction = command("grid", "--dataset=rows.csv", "--dry_run")[1]
    assert all(text in introduction for text in ("Grid: tuned", "kind: table", "draws 5 fold(s)"))
    assert (
        "kind: images"
        in command("grid", "--dataset=rows.csv", "--dry_run", "--data_kind=images")[1]
    )
    _, stdout, _ = command(
        "grid", "--dataset=rows.csv", *toys.FLAGS, "--seeds=0,1", "--finetune_lr=1e30"
    )
    assert "every trial diverged" in stdout
    assert re.search(r"validation +test\n", stdout)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--methods=prop3", "--methods must be among dbn1, dbn3, prop1"),
        ("--grid=huge", "--grid must be one of quick, paper, tuned"),
        ("--search=random", "--search must be one of exhaustive, halving"),
        ("--data_kind=audio", "--data_kind must be one of table, images, sequences"),
        ("--source=web", "--source must be generated or original"),
        ("--dataset=circles", "--dataset must be rectangles, mnist_basic"),
        ("--hidden=500,many", "--hidden must be an integer from 1"),
        ("--p=2", "--p must be a number from 0 to 1"),
        ("--seeds=-1", "--seeds is a list of seeds"),
        ("--hiden=5", "--hiden is not a flag of grid (did you mean --hidden?). Valid: --dataset"),
        ("--dry_run=perhaps", "--dry_run"),
        ("--hosts=2", "--coordinator, --hosts and"),
        ("rectangles", "'rectangles' is not a flag"),
        ("--upper=900000x900000", "GB of memory, but"),
        (
            "--seeds=" + ",".join(map(str, range(11_000))),
            "209,000 trials, and the limit is 200,000",
        ),
    ],
    ids=lambda text: text[:16],
)
def test_invalid_input_prints_one_line_and_exits_with_status_2(command, flag, message):
    status, _, stderr = command("grid", flag)
    assert status == 2
    assert message in stderr
    assert stderr.count("\n") == 1


def test_help_lists_every_hyperparameter_and_method_and_no_library_flag(command):
    status, stdout, _ = command("grid", "--help")
    assert status == 0
    assert all(name in stdout for name in [*HYPERPARAMETERS, *METHODS])
    assert "logtostderr" not in stdout


def test_help_imports_no_numerical_library():
    script = f"""
import sys
from adapted_dbn.cli.main import run_command_line
assert all(run_command_line([name, "--help"]) == 0 for name in {list(COMMANDS)})
assert not {{"jax", "numpy", "pandas", "sklearn"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.slow
def test_importing_changes_no_jax_setting_and_starts_no_backend():
    script = """
import os, jax
from jax._src import xla_bridge
config_before = dict(jax.config.values)
environment_before = dict(os.environ)
import adapted_dbn
[getattr(adapted_dbn, name) for name in adapted_dbn.__all__]
assert all(jax.config.values[name] == value for name, value in config_before.items())
new_variables = os.environ.keys() - environment_before.keys()
assert not [name for name in new_variables if name.startswith(("JAX", "XLA"))]
assert not xla_bridge.backends_are_initialized()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_help_groups_the_flags_and_shows_each_hyperparameters_default(command):
    _, stdout, _ = command("grid", "--help")
    groups = {block.partition(":")[0]: " ".join(block.split()) for block in stdout.split("\n\n")}
    assert "--categorical_columns Columns whose" in groups["Data"]
    assert "--trial_count " in groups["Search"]
    assert (
        "above 0. Default: 0.1. --finetune_weight_cost" in groups["Hyperparameters of fine-tuning"]
    )
    hyperparameters = " ".join(text for title, text in groups.items() if "Hyperparameters" in title)
    assert hyperparameters.count("Default: ") == len(HYPERPARAMETERS) - 1


def test_help_lists_the_flags_of_a_custom_method(command):
    methods = "--methods=tests.engine.test_custom_functions:SCALED_CODE"
    status, out, _ = command("grid", methods, "--help")
    assert status == 0
    assert "--level" in out.partition("Custom hyperparameters:")[2]
