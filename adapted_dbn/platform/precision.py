"""The choice of matmul precision for the hardware."""

import functools
import re
from pathlib import Path

import jax


def resolve_precision(precision: str) -> str:
    if precision != "auto":
        return precision
    return "bfloat16" if _has_bfloat16() else "float32"


@functools.cache
def _has_bfloat16() -> bool:
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        cpu_info = Path("/proc/cpuinfo")
        return (
            cpu_info.exists()
            and re.search(r"\b(avx512|amx)_bf16\b", cpu_info.read_text()) is not None
        )
    capability = str(getattr(device, "compute_capability", ""))  # For NVIDIA, such as "9.0".
    return device.platform == "tpu" or ("." in capability and float(capability) >= 8)
