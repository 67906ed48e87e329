"""The commands' persistent compilation cache. The library itself changes no JAX setting."""

import contextlib
import functools
import glob
import os
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

_MAX_CACHE_BYTES = 500_000_000
_LOCK_TIMEOUT_SECONDS = 10
_READ_ERROR = re.compile(
    r"Error reading persistent compilation cache entry for '(?P<program_name>[^']+)'"
)


def enable_compilation_cache() -> None:
    """Enable JAX's persistent compilation cache in the user's cache directory.

    The directory is used only if no other user can write to it, because cache entries are
    executable code.
    """
    import jax

    from adapted_dbn.data.datasets.cache import get_cache_directory

    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        # Other programs may use this directory, so nothing in it is deleted.
        directory = os.environ["JAX_COMPILATION_CACHE_DIR"]
        _handle_read_errors(functools.partial(_report_unreadable_entry, directory))
        return
    # This cache also holds datasets, so it may be shared between users or read-only.
    cache_directory = get_cache_directory() / "compiled"
    with contextlib.suppress(OSError):
        cache_directory.mkdir(0o700, parents=True, exist_ok=True)
        status = cache_directory.stat()
        if os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022):
            jax.config.update("jax_compilation_cache_dir", str(cache_directory))
            jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)
            _handle_read_errors(functools.partial(_delete_entries, cache_directory))


def _handle_read_errors(handler: Callable[[str], None]) -> None:
    """Call `handler(program_name)` in place of JAX's warning about an unreadable cache entry.

    The warning is JAX's only public signal. It comes before the program is compiled and cached.
    """
    show_warning = warnings.showwarning

    def dispatch_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if match := _READ_ERROR.match(str(message)):
            handler(match["program_name"])
        else:
            show_warning(message, *args, **kwargs)

    warnings.filterwarnings("always", _READ_ERROR.pattern)
    warnings.showwarning = dispatch_warning


def _delete_entries(directory: Path, program_name: str) -> None:
    """Delete every entry of `program_name`, as JAX never overwrites one and omits its key."""
    from filelock import FileLock

    try:
        # JAX holds this lock while it reads, writes or evicts entries.
        with FileLock(directory / ".lockfile", timeout=_LOCK_TIMEOUT_SECONDS):
            for path in directory.glob(f"{glob.escape(program_name)}-*"):
                path.unlink()
    except OSError:
        _report_unreadable_entry(directory, program_name)


def _report_unreadable_entry(directory: Path | str, program_name: str) -> None:
    print(
        f"warning: cannot read the compilation cache entry for {program_name!r}, so it is "
        f"recompiled. If this repeats, delete the directory {directory}",
        file=sys.stderr,
    )
