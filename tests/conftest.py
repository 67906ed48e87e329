import atexit
import os
import shutil
import tempfile

import pytest

# Compilation dominates the test time. Set these before JAX is imported; subprocesses inherit them.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "true")
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)


@pytest.fixture
def compilations():
    """Yield a list that gains one entry for each program that XLA compiles."""
    import jax

    events = []
    is_active = True

    def record_compilation(event, duration, **details):
        if is_active and event.endswith("backend_compile_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    yield events
    is_active = False


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command in `tmp_path` and returns (status, stdout, stderr)."""
    from adapted_dbn.cli.main import run_command_line

    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        status = run_command_line([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run_command
