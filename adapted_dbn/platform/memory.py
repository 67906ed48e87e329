"""The memory available to this process, and checks of estimates against it."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from adapted_dbn.errors import InputError

_PROCESS_CGROUPS_PATH = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# For each controller (unnamed in cgroups v2): the file with the limit, and the key of the usage
# in `memory.stat`. The usage excludes the page cache, which the kernel can reclaim.
_CGROUP_NAMES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def get_available_bytes() -> int:
    """Return the available bytes, within the limits of a container, a Slurm job or `ulimit -v`."""
    process = psutil.Process()
    usage = process.memory_info()
    headrooms = [psutil.virtual_memory().available, *_read_cgroup_available_bytes(usage.rss)]
    if requested_bytes := _read_slurm_request():
        headrooms.append(requested_bytes - usage.rss)
    if (
        psutil.LINUX
        and (address_space_limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY
    ):
        headrooms.append(address_space_limit - usage.vms)
    return max(0, min(headrooms))


def _read_cgroup_available_bytes(rss_bytes: int) -> Iterator[int]:
    """Yield the bytes available under each limit from this process's cgroup up to the root.

    A job's limit is set on an intermediate cgroup. `rss_bytes` is the fallback for the usage.
    """
    for line in _read_lines(_PROCESS_CGROUPS_PATH):
        _, controller, path = line.split(":", 2)
        if controller in _CGROUP_NAMES:
            limit_file, usage_key = _CGROUP_NAMES[controller]
            cgroup = Path(path.lstrip("/"))
            for directory in (
                _CGROUP_ROOT / controller / group for group in (cgroup, *cgroup.parents)
            ):
                if (limit := "".join(_read_lines(directory / limit_file))).isdigit():
                    statistics = dict(map(str.split, _read_lines(directory / "memory.stat")))
                    yield int(limit) - int(statistics.get(usage_key, rss_bytes))


def _read_lines(path: Path) -> list[str]:
    return path.read_text().splitlines() if os.access(path, os.R_OK) else []


def _read_slurm_request() -> int:
    """Return the bytes requested on this node, which some clusters enforce without cgroups."""
    mib_per_node = int(os.environ.get("SLURM_MEM_PER_NODE") or 0)
    mib_per_cpu = int(os.environ.get("SLURM_MEM_PER_CPU") or 0)
    cpu_count = int(os.environ.get("SLURM_CPUS_ON_NODE") or 0)
    return (mib_per_node or mib_per_cpu * cpu_count) * 2**20


def format_bytes(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.0f} MB"


def require_memory(description: str, required_bytes: float, limit: float | None = None) -> None:
    """Raise `InputError` if `required_bytes` exceeds `limit`, by default the available memory.

    `description` is the subject of the error message.
    """
    limit = get_available_bytes() if limit is None else limit
    if required_bytes > limit:
        raise InputError(
            f"{description} needs about {format_bytes(required_bytes)} of memory, "
            f"but {format_bytes(limit)} is available"
        )
