import os
import subprocess
import sys

import pytest

PROGRAM = """
import jax
from adapted_dbn.cli.compilation_cache import enable_compilation_cache
enable_compilation_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.jit(jax.numpy.sin)(1.0)
"""


@pytest.mark.parametrize(("mode", "is_used"), [(None, True), (0o777, False)])
@pytest.mark.slow
def test_the_cache_is_used_only_if_no_other_user_can_write_to_it(tmp_path, mode, is_used):
    cache_directory = tmp_path / "compiled"
    if mode:
        cache_directory.mkdir()
        cache_directory.chmod(mode)
    environment = os.environ | {"ADAPTED_DBN_CACHE": str(tmp_path)}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True)
    assert bool(list(cache_directory.glob("*sin*"))) == is_used
    assert cache_directory.stat().st_mode & 0o777 == (mode or 0o700)


def run_program(environment, suffix=""):
    """Return the stderr of `PROGRAM + suffix`."""
    arguments = [sys.executable, "-c", PROGRAM + suffix]
    result = subprocess.run(arguments, env=environment, check=True, capture_output=True, text=True)
    return result.stderr


@pytest.mark.parametrize("byte_count", [0, 100])
@pytest.mark.slow
def test_a_truncated_entry_is_replaced_without_a_warning(tmp_path, byte_count):
    environment = os.environ | {"ADAPTED_DBN_CACHE": str(tmp_path)}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    run_program(environment, "jax.jit(jax.numpy.sinh)(1.0)")
    (entry,) = tmp_path.glob("compiled/jit_sin-*-cache")
    (other_entry,) = tmp_path.glob("compiled/jit_sinh-*-cache")
    os.truncate(entry, byte_count)

    assert "compilation cache" not in run_program(environment)
    assert entry.stat().st_size > byte_count
    assert other_entry.exists()

    modification_time = entry.stat().st_mtime_ns
    run_program(environment | {"JAX_RAISE_PERSISTENT_CACHE_ERRORS": "true"})
    assert entry.stat().st_mtime_ns == modification_time


@pytest.mark.slow
def test_a_truncated_entry_in_a_user_defined_directory_is_reported_and_kept(tmp_path):
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    run_program(environment)
    (entry,) = tmp_path.glob("jit_sin-*-cache")
    os.truncate(entry, 100)

    stderr = run_program(environment, "import warnings; warnings.warn('unrelated')")
    assert f"delete the directory {tmp_path}" in stderr
    assert "UserWarning: unrelated" in stderr
    assert entry.stat().st_size == 100
