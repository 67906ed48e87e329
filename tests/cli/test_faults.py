import re
import signal
import subprocess
import sys

import pytest

from tests import kill_grid, toys

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux signals and limits")


@pytest.mark.slow
def test_a_killed_and_resumed_grid_equals_an_uninterrupted_one(tmp_path):
    assert kill_grid.run_with_kills(tmp_path, "halving", kill_count=2) >= 1


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM], ids=lambda n: n.name)
@pytest.mark.slow
def test_a_signal_checkpoints_pretraining_and_prints_how_to_resume(tmp_path, signal_number):
    toys.write_csv(tmp_path / "rows.csv")
    script = """
from adapted_dbn.cli import main, terminal
terminal._LOG_INTERVAL_SECONDS = 0
main.main("grid")
"""
    flags = ["--dataset=rows.csv", *toys.FLAGS, "--pretrain_epochs=1000000"]
    options = {
        "cwd": tmp_path,
        "stderr": subprocess.PIPE,
        "stdout": subprocess.DEVNULL,
        "text": True,
    }
    with subprocess.Popen([sys.executable, "-c", script, *flags], **options) as process:
        assert any("remaining" in line for line in process.stderr)
        process.send_signal(signal_number)
        assert "Run the same command again to resume" in process.stderr.read()
    assert process.returncode == 128 + signal_number
    (checkpoint,) = tmp_path.glob("results/cache/*/*.npz")
    assert 0 < int(checkpoint.stem.partition("-")[2]) < 1_000_000


@pytest.mark.slow
def test_a_layer_above_the_memory_limit_is_rejected_with_the_estimate_and_limit(tmp_path):
    script = """
import resource, psutil, jax
from adapted_dbn.cli.main import main
from adapted_dbn.sweep import run
jax.devices()
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2 * 10**9, -1))
main("grid")
"""
    command = [sys.executable, "-c", script, "--hidden=100000", "--methods=dbn1"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    # JAX's threads reserve a varying part of the 2 GB.
    assert re.search(r"about 5\.0 GB of memory, but (1\.\d GB|\d+ MB) is available", result.stderr)
