from types import SimpleNamespace

import psutil
import pytest

from adapted_dbn.platform import memory

GB = 2**30


@pytest.fixture(autouse=True)
def write_cgroups(tmp_path, monkeypatch):
    """Mock 500 GB of free memory and an RSS of 1 GB. Return a writer of mock cgroup files."""
    monkeypatch.setattr(memory, "_PROCESS_CGROUPS_PATH", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=500 * GB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=GB, vms=0))
    for name in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
        monkeypatch.delenv(name, raising=False)

    def write_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write_files


@pytest.mark.parametrize(
    ("files", "expected_gb"),
    [
        ({}, 500),
        ({"cgroup": "0::/", "memory.max": 8 * GB}, 7),
        (
            {
                "cgroup": "0::/slurm/job_7/step_0/task_0",
                "slurm/memory.max": 400 * GB,
                "slurm/job_7/memory.max": 16 * GB,
                "slurm/job_7/memory.stat": f"anon {3 * GB}\nfile {12 * GB}",
                "slurm/job_7/step_0/task_0/memory.max": "max",
            },
            13,
        ),
        (
            {
                "cgroup": "5:cpu,cpuacct:/other\n4:memory:/slurm/job_7/step_0\n0::/",
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/slurm/job_7/memory.limit_in_bytes": 16 * GB,
                "memory/slurm/job_7/memory.stat": f"rss 0\ntotal_rss {5 * GB}",
                "memory/slurm/job_8/memory.limit_in_bytes": GB,
            },
            11,
        ),
    ],
    ids=["no cgroups", "container", "job in version 2", "job in version 1"],
)
def test_the_lowest_ancestor_cgroup_limit_bounds_available_memory(
    write_cgroups, files, expected_gb
):
    write_cgroups(files)
    assert memory.get_available_bytes() == expected_gb * GB


@pytest.mark.parametrize(
    ("variables", "expected_gb"),
    [
        ({"MEM_PER_NODE": "4096"}, 3),
        ({"MEM_PER_CPU": "2048", "CPUS_ON_NODE": "3"}, 5),
        ({"MEM_PER_NODE": "0"}, 500),  # --mem=0 requests the whole node.
    ],
)
def test_a_slurm_request_bounds_available_memory_without_cgroups(
    monkeypatch, variables, expected_gb
):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert memory.get_available_bytes() == expected_gb * GB
