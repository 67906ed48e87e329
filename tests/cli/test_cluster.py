"""Hosts are local processes on the loopback interface. Slurm is mocked by its variables."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import jax
import pytest
from absl import flags

from adapted_dbn import load_results
from adapted_dbn.cli.cluster import build_initialize_arguments, define_host_flags
from tests import toys

# A host loads its data once the test creates its `go-INDEX` file. JAX's backend times out after
# two minutes without the other hosts, so it must not start until every host has loaded.
SCRIPT = """
import pathlib, sys, time
from jax._src import xla_bridge
from adapted_dbn import data
from adapted_dbn.cli.main import main

load_dataset = data.load_dataset
start_backend = xla_bridge._init_backend
host_index = sys.argv[-1][-1]

def load_dataset_on_signal(*arguments, **keywords):
    while not pathlib.Path(f"go-{host_index}").exists():
        time.sleep(0.05)
    dataset = load_dataset(*arguments, **keywords)
    pathlib.Path(f"loaded-{host_index}").touch()
    print("loaded", file=sys.stderr, flush=True)
    return dataset

def start_backend_after_loading(platform):
    assert len(list(pathlib.Path().glob("loaded-*"))) == 2
    return start_backend(platform)

data.load_dataset = load_dataset_on_signal
xla_bridge._init_backend = start_backend_after_loading
main("grid")
"""


@pytest.fixture
def start_host(tmp_path):
    """Yield a function that starts one of two hosts, each with a separate store."""
    toys.write_csv(tmp_path / "rows.csv")
    address = f"127.0.0.1:{toys.find_free_port()}"

    def start_host(index, *extra_flags, is_delayed=False):
        if not is_delayed:
            (tmp_path / f"go-{index}").touch()
        host_flags = [f"--store=store-{index}", f"--coordinator={address}", "--hosts=2"]
        arguments = [
            "--dataset=rows.csv",
            *toys.FLAGS,
            *host_flags,
            *extra_flags,
            f"--host_index={index}",
        ]
        process = subprocess.Popen(
            [sys.executable, "-c", SCRIPT, *arguments],
            cwd=tmp_path,
            env=os.environ | {"no_proxy": "127.0.0.1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start_host


def wait_for_stderr(text, process):
    assert any(text in line for line in process.stderr)
    time.sleep(0.5)  # Let the process enter JAX's blocking call.


@pytest.mark.slow
def test_hosts_wait_for_a_delayed_host_and_print_the_coordinator(start_host, tmp_path):
    hosts = [start_host(0, "--seeds=0,1"), start_host(1, "--seeds=0,1", is_delayed=True)]
    wait_for_stderr("loaded", hosts[0])
    (tmp_path / "go-1").touch()
    for index, host in enumerate(hosts):
        stdout, stderr = host.communicate(timeout=90)
        assert host.returncode == 0, stderr
        assert f"host {index} of 2. Host 0, {socket.gethostname()}, holds the store." in stdout
    assert load_results(tmp_path / "store-0").test_error.notna().sum() == 2
    assert len(load_results(tmp_path / "store-1")) == 1


@pytest.mark.slow
def test_an_input_error_on_one_host_propagates_to_both(start_host):
    for host in (start_host(0), start_host(1, "--dataset=absent.csv")):
        assert "error: host 1: --dataset must be" in host.communicate(timeout=60)[1]
        assert host.returncode == 2


def assert_signal_stops_host(host, signal_number):
    host.send_signal(signal_number)
    assert host.wait(timeout=10) == 128 + signal_number
    assert "Stopped" in host.stderr.read()


@pytest.mark.slow
def test_sigint_stops_a_host_that_waits_to_join(start_host):
    host = start_host(1)
    wait_for_stderr("Waiting for the other hosts", host)
    assert_signal_stops_host(host, signal.SIGINT)


@pytest.mark.slow
def test_sigterm_stops_a_host_while_another_loads_data(start_host):
    host = start_host(0)
    start_host(1, is_delayed=True)
    wait_for_stderr("loaded", host)
    assert_signal_stops_host(host, signal.SIGTERM)


@pytest.fixture
def set_environment(monkeypatch):
    """Clear the cluster variables, mock JAX's initialization, and return a variable setter."""
    for name in [n for n in os.environ if n.startswith(("SLURM_", "OMPI_", "CUDA_VISIBLE"))]:
        monkeypatch.delenv(name)

    def raise_no_cluster(**arguments):
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr(jax.distributed, "initialize", raise_no_cluster)
    return lambda **variables: [monkeypatch.setenv(*item) for item in variables.items()]


def parse_initialize_arguments(*command_line):
    values = flags.FlagValues()
    define_host_flags(values)
    values(["grid", *command_line])
    return build_initialize_arguments(values)


SLURM_STEP = {"SLURM_JOB_ID": "7", "SLURM_STEP_NODELIST": "localhost", "SLURM_NTASKS": "8"}
SLURM_STEP |= {"SLURM_NODEID": "2", "SLURM_PROCID": "5", "SLURM_GPUS_ON_NODE": "4"}


@pytest.mark.parametrize(
    ("tasks_per_node", "task_index", "visible_devices", "expected_gpus"),
    [
        ("1(x8)", 0, "0,1,2,3", None),
        ("2(x2),4", 1, "0,1,2,3", [1]),
        ("2(x3),1(x2)", 1, "4,5,6,7", [1, 3]),
        ("2(x2),4", 3, "0", None),  # Slurm has bound each task to its own GPU.
    ],
)
def test_slurm_tasks_partition_the_gpus_of_their_node(
    set_environment, tasks_per_node, task_index, visible_devices, expected_gpus
):
    from jax._src.clusters import ClusterEnv

    set_environment(
        **SLURM_STEP, SLURM_STEP_TASKS_PER_NODE=tasks_per_node, SLURM_LOCALID=str(task_index)
    )
    set_environment(CUDA_VISIBLE_DEVICES=visible_devices)
    arguments = parse_initialize_arguments("--distributed")
    assert arguments["cluster_detection_method"] == "slurm"
    address, host_count, index, gpus = ClusterEnv.auto_detect_unset_distributed_params(
        None, None, None, arguments["local_device_ids"], "slurm", None
    )
    assert (address.partition(":")[0], host_count, index, gpus or None) == (
        "localhost",
        8,
        5,
        expected_gpus,
    )


@pytest.mark.parametrize(
    ("variables", "flag", "message"),
    [
        ({}, "--distributed", "--distributed detected no cluster"),
        ({"SLURM_JOB_ID": "7"}, "--distributed", "with srun: srun --ntasks-per-node=1"),
        (
            SLURM_STEP | {"SLURM_STEP_TASKS_PER_NODE": "8(x3)"},
            "--distributed",
            "8 tasks and 4 GPUs. Use: srun --ntasks-per-node=1",
        ),
        ({}, "--coordinator=localhost --hosts=2 --host_index=0", "must be HOST:PORT"),
    ],
)
def test_an_invalid_cluster_configuration_is_rejected(
    command, set_environment, variables, flag, message
):
    set_environment(**variables)
    status, _, stderr = command("grid", *flag.split())
    assert status == 2
    assert message in stderr


def test_a_port_in_use_is_rejected(command, set_environment):
    with socket.create_server(("127.0.0.1", 0)) as server:
        flag = f"--coordinator=127.0.0.1:{server.getsockname()[1]}"
        status, _, stderr = command("grid", flag, "--hosts=2", "--host_index=0")
    assert status == 2
    assert f"host 0 cannot listen at {flag}" in stderr


@pytest.mark.parametrize(
    ("coordinator", "binds_all_interfaces"),
    [("node1:99", True), ("localhost:99", False), ("127.0.0.1:99", False), ("[::1]:99", False)],
)
def test_a_coordinator_host_name_binds_all_interfaces(coordinator, binds_all_interfaces):
    arguments = parse_initialize_arguments(
        f"--coordinator={coordinator}", "--hosts=2", "--host_index=0"
    )
    assert arguments["coordinator_bind_address"] == (None if binds_all_interfaces else coordinator)
