"""Multi-host initialization for `grid`: under Slurm, on a TPU pod, or from explicit flags."""

import ipaddress
import os
import re
import signal
import socket
import sys
from typing import Any

from absl import flags

from adapted_dbn.errors import InputError
from adapted_dbn.results.text import escape_control_characters

_JOIN_TIMEOUT_SECONDS = 3600
_SRUN_COMMAND = "srun --ntasks-per-node=1 adapted-dbn grid --distributed ..."


def define_host_flags(values: flags.FlagValues) -> None:
    help_text = "Join the other hosts of a Slurm job or a TPU pod."
    flags.DEFINE_bool("distributed", False, help_text, flag_values=values)
    help_text = "HOST:PORT of host 0, to join hosts without a cluster manager."
    flags.DEFINE_string("coordinator", None, help_text, flag_values=values)
    help_text = "With --coordinator: the number of hosts."
    flags.DEFINE_integer("hosts", None, help_text, lower_bound=1, flag_values=values)
    help_text = "With --coordinator: the index of this host, from 0."
    flags.DEFINE_integer("host_index", None, help_text, lower_bound=0, flag_values=values)


def join_hosts(values: flags.FlagValues) -> None:
    """Wait for the hosts that the flags specify, if any, and print which one holds the store."""
    from adapted_dbn.sweep.distributed import get_host_group

    if (arguments := build_initialize_arguments(values)) is None:
        return
    if values.host_index == 0:
        _require_free_port(values.coordinator)
    print("Waiting for the other hosts.", file=sys.stderr, flush=True)
    _initialize_distributed(arguments)
    hosts = get_host_group()
    host_names = hosts.gather_values(socket.gethostname())
    print(
        f"This is host {hosts.index} of {len(host_names)}. "
        f"Host 0, {escape_control_characters(host_names[0])}, holds the store."
    )


def build_initialize_arguments(values: flags.FlagValues) -> dict[str, Any] | None:
    """Return the keywords of `jax.distributed.initialize`, or None for a single host."""
    manual_values = [values.coordinator, values.hosts, values.host_index]
    is_incomplete = manual_values.count(None) not in (0, 3)
    if is_incomplete or (values.hosts and values.host_index >= values.hosts):
        raise InputError(
            "--coordinator, --hosts and --host_index must be set together, with --host_index "
            f"below --hosts; got --coordinator={values.coordinator} --hosts={values.hosts} "
            f"--host_index={values.host_index}"
        )
    if values.coordinator is not None:
        return {
            "coordinator_address": values.coordinator,
            "num_processes": values.hosts,
            "process_id": values.host_index,
            "coordinator_bind_address": _select_bind_address(values.coordinator),
            "cluster_detection_method": "deactivate",
        }
    # Open MPI assigns its own process ranks, even inside a Slurm job.
    if (
        values.distributed
        and "SLURM_JOB_ID" in os.environ
        and "OMPI_COMM_WORLD_RANK" not in os.environ
    ):
        gpu_indices = None if "JAX_LOCAL_DEVICE_IDS" in os.environ else _select_slurm_gpus()
        return {"cluster_detection_method": "slurm", "local_device_ids": gpu_indices}
    return {} if values.distributed else None


def _initialize_distributed(arguments: dict[str, Any]) -> None:
    import jax

    from adapted_dbn.sweep.distributed import run_interruptibly

    try:
        run_interruptibly(
            lambda: jax.distributed.initialize(
                **arguments, initialization_timeout=_JOIN_TIMEOUT_SECONDS
            )
        )
    except ValueError as error:
        raise InputError(
            f"--distributed detected no cluster ({error}); "
            "set --coordinator, --hosts and --host_index instead"
        ) from None
    # Restore our SIGTERM handler: with JAX's, a terminated job would not save its checkpoints.
    signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))


def _select_bind_address(coordinator: str) -> str | None:
    """Return the address that host 0 binds, or None for all interfaces.

    A host name is not bound, because on host 0 it often resolves only to the loopback address.
    """
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"--coordinator must be HOST:PORT, not {coordinator!r}")
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return coordinator if host == "localhost" else None
    return coordinator


def _require_free_port(address: str) -> None:
    """Raise `InputError` if `address` cannot be bound, in which case JAX would crash."""
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), int(port)), family=family).close()
    except OSError as error:
        raise InputError(
            f"host 0 cannot listen at --coordinator={address}: {error.strerror}; "
            "use an address of this host and a free port"
        ) from None


def _select_slurm_gpus() -> list[int]:
    """Return the indices of this task's GPUs among the visible ones, or an empty list for all.

    By default JAX assigns one GPU to each task, regardless of the node's GPU count.
    """
    if "SLURM_STEP_NODELIST" not in os.environ:
        raise InputError(f"under Slurm, start --distributed with srun: {_SRUN_COMMAND}")
    task_index = int(os.environ.get("SLURM_LOCALID", 0))
    task_count = max(_count_node_tasks(), task_index + 1)
    allocated_count = int(os.environ.get("SLURM_GPUS_ON_NODE", 0))
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible_count = len(visible_devices.split(",")) if visible_devices else allocated_count
    if task_count == 1 or visible_count < allocated_count or "SLURM_GPUS_PER_TASK" in os.environ:
        return []  # Only this task's GPUs are visible to it.
    if 0 < visible_count < task_count:
        raise InputError(
            f"--distributed needs a GPU for each task, but this node has {task_count} tasks "
            f"and {visible_count} GPUs. Use: {_SRUN_COMMAND}"
        )
    return list(range(task_index, visible_count, task_count)) or [task_index]


def _count_node_tasks() -> int:
    """Return the number of Slurm tasks on this node.

    Slurm writes `2(x3),1` for three nodes with two tasks each, followed by a node with one.
    """
    layout = os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get("SLURM_TASKS_PER_NODE")
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", layout or "")
    task_counts = [
        int(task_count) for task_count, node_count in runs for _ in range(int(node_count or 1))
    ]
    return task_counts[int(os.environ.get("SLURM_NODEID", 0))] if task_counts else 1
