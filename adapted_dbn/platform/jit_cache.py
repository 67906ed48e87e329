"""`jax.jit` with an LRU cache of programs, and with the compiler options that XLA supports."""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

# A program holds up to a few hundred memory mappings, and Linux allows a process 65,530.
_MAX_PROGRAMS = 96
_COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": {"xla_cpu_prefer_vector_width": 512},
    # Autotuning takes longer than most trials, and its choices differ between runs.
    "gpu": {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0},
}
_lock = threading.Lock()


def get_jitted_function(
    function: Callable[..., Any], static: tuple[Hashable, ...], arguments: Any
) -> Any:
    """Return `function` with `static` bound, jitted for the shapes of the pytree `arguments`.

    The least recently used programs are evicted.
    """
    leaves, treedef = jax.tree.flatten(arguments)
    with _lock:  # Prevents two threads from compiling the same program.
        return _jit_function(function, static, treedef, tuple(map(np.shape, leaves)))


def run_compiled_function(
    function: Callable[..., Any], *arguments: Any, static: tuple[Hashable, ...] = ()
) -> Any:
    """Return `function(*static, *arguments)`, computed by a cached compiled program."""
    return get_jitted_function(function, static, arguments)(*arguments)


@functools.lru_cache(_MAX_PROGRAMS)
def _jit_function(
    function: Callable[..., Any], static: tuple[Hashable, ...], *shapes: Hashable
) -> Any:
    # JAX frees programs only with their function, so each cache entry jits a new partial.
    return jax.jit(functools.partial(function, *static), compiler_options=_get_supported_options())


@functools.cache
def _get_supported_options() -> dict[str, Any]:
    """Return the backend's compiler options, or none if this version of XLA rejects any.

    The options affect only speed, so they are safe to omit.
    """
    options = _COMPILER_OPTIONS.get(jax.default_backend(), {})
    try:
        jax.jit(lambda: None, compiler_options=options).lower().compile()
    except (RuntimeError, ValueError):
        return {}
    return options
