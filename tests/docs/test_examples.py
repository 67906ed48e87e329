"""The code in the README and the docs."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from adapted_dbn import load_winners

pytestmark = pytest.mark.examples

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SMALL_FLAGS = ["--hidden=9", "--pretrain_epochs=1", "--finetune_epochs=1", "--methods=prop1"]
CODE_BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run_shell_line(line, command):
    program, *arguments = shlex.split(line, comments=True)
    if program == "adapted-dbn":
        small_flags = SMALL_FLAGS[:2] if "--methods=rbm" in arguments else SMALL_FLAGS
        status, _, stderr = command(*arguments, *small_flags * (arguments[0] == "grid"))
        assert status == 0, f"{line}: {stderr}"
    elif program == "python":
        subprocess.run([sys.executable, *arguments], check=True)
    else:  # .ci/run covers the installs.
        assert line.startswith("python3 -m venv"), f"no test runs {line!r}"


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if find_code_blocks(p, "python") or find_code_blocks(p, "sh")],
    ids=lambda p: p.stem,
)
def test_a_pages_examples_run_in_order_in_an_empty_directory(page, command):
    namespace = {"__name__": "example"}
    for language, source in CODE_BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(source, page.name, "exec"), namespace)
        else:
            for line in source.splitlines():
                run_shell_line(line, command)


def test_the_nnx_example_runs_alone_without_tensorboardx(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    (source,) = [s for s in find_code_blocks(ROOT / "docs/own_loop.md", "python") if "nnx" in s]
    exec(compile(source, "own_loop.md", "exec"), {"__name__": "example"})


# Two nodes with a task each. Both are local processes that bind only the loopback address.
MOCK_SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do shift; done
export SLURM_JOB_ID=$$ SLURM_STEP_NODELIST=127.0.0.1 SLURM_NTASKS=2 SLURM_LOCALID=0
export SLURM_STEP_TASKS_PER_NODE="1(x2)"
export JAX_COORDINATOR_BIND_ADDRESS=127.0.0.1:$((SLURM_JOB_ID % 4096 + 61440))  # JAX's port.
SLURM_PROCID=1 SLURM_NODEID=1 "$@" &
SLURM_PROCID=0 SLURM_NODEID=0 "$@" && wait $!
"""


def test_the_slurm_job_script_runs_a_grid_on_two_hosts(tmp_path):
    (script,) = find_code_blocks(ROOT / "docs/clusters.md", "bash")
    (tmp_path / "srun").write_text(MOCK_SRUN)
    (tmp_path / "srun").chmod(0o755)
    environment = os.environ | {
        "PATH": os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.defpath]),
        "SLURM_CPUS_PER_TASK": "1",
        "no_proxy": "127.0.0.1",
    }
    job = [
        "timeout",
        "90",
        "bash",
        "-c",
        script,
        "grid.sbatch",
        *SMALL_FLAGS,
        "--pretrain_lr=0.1,0.5",
        "--finetune_lr=1",
    ]
    stdout = subprocess.check_output(job, cwd=tmp_path, env=environment, text=True)
    assert all(f"This is host {index} of 2." in stdout for index in (0, 1))
    assert load_winners(tmp_path / "results").test_error.notna().all()


def list_anchors(page):
    """Return the anchor that GitHub generates for each heading of `page`."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.+)$", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def find_broken_links(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    return broken_links


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_relative_links_resolve_to_files_and_anchors(page):
    assert find_broken_links(page) == []


def test_link_check_reports_missing_files_and_anchors(tmp_path):
    page = tmp_path / "page.md"
    links = ["#what-fit-does", "page.md#what-fit-does", "#comment", "page.md#absent", "absent.md"]
    markdown_links = " ".join(f"[text]({link})" for link in links)
    page.write_text(f"## What `fit` does\n\n```sh\n# comment\n```\n\n{markdown_links}\n")
    assert find_broken_links(page) == links[2:]
