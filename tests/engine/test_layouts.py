"""A grid gives the same results on one device, several devices, vmapped slots and two hosts."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from adapted_dbn import load_results, run_grid
from tests import toys

# Seven slots are not divisible by any device count here. One learning rate is clearly the best.
AXES = {"finetune_lr": [1e-6, 1e-5, 1e-4, 2e-4, 1e-3, 2e-3, 1.0], "seeds": [0, 1, 2]}
AXES |= {"pretrain_epochs": 1}
SCRIPT = """
import sys, jax
store, width, port, host = sys.argv[1], *map(int, sys.argv[2:])
if port:
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, host, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
from adapted_dbn import run_grid
from adapted_dbn.engine.devices import DeviceLayout
from tests import toys
from tests.engine.test_layouts import AXES
layout = DeviceLayout(tuple(jax.local_devices()), width)
rows = run_grid(toys.make_dataset(), toys.make_grid(**AXES), store, layout=layout)
print(len(layout.devices), len(rows), rows.test_error.notna().sum())
"""


def start_grid_process(store, devices=1, width=1, port=0, host=0):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "no_proxy": "127.0.0.1"}
    command = [sys.executable, "-c", SCRIPT, *map(str, (store, width, port, host))]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def read_last_line(process):
    try:
        output = process.communicate(timeout=200)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return output.splitlines()[-1]


@pytest.fixture(scope="module")
def expected():
    return run_grid(toys.make_dataset(), toys.make_grid(**AXES)).sort_values("trial")


def assert_same_trials(store, expected):
    rows = load_results(store).sort_values("trial")
    assert rows.trial.tolist() == expected.trial.tolist()
    assert rows.test_error.notna().tolist() == expected.test_error.notna().tolist()
    np.testing.assert_allclose(rows.valid_loss, expected.valid_loss, rtol=1e-3)


@pytest.mark.parametrize(("devices", "width"), [(4, 1), (2, 8)])
@pytest.mark.slow
def test_sharded_and_vmapped_slots_give_the_same_trials(tmp_path, expected, devices, width):
    assert read_last_line(start_grid_process(tmp_path, devices, width)) == f"{devices} 21 3"
    assert_same_trials(tmp_path, expected)


@pytest.mark.parametrize("shared_disk", [True, False])
@pytest.mark.slow
def test_two_hosts_partition_the_trials_and_write_one_store(tmp_path, expected, shared_disk):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    stores = [tmp_path / "coordinator", tmp_path / ("coordinator" if shared_disk else "worker")]
    hosts = [start_grid_process(store, port=port, host=index) for index, store in enumerate(stores)]
    try:
        assert [read_last_line(host) for host in hosts] == ["1 21 3"] * 2
    finally:
        hosts[1].kill()
    assert_same_trials(stores[0], expected)
    assert len(load_results(stores[1])) == (21 if shared_disk else 7)
