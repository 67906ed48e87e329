"""The notebooks at a reduced size, with mocks of Colab's upload dialog and Drive."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from sklearn.datasets import load_wine

from adapted_dbn import load_model, load_results

pytestmark = pytest.mark.examples

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted(ROOT.glob("colab/*.ipynb"))
parametrize_notebooks = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
INSTALL_CELL_INDEX = 1

MOCK_COLAB = """
import os, shutil, sys, types

def upload_file(target_dir="."):
    return {shutil.copy(os.environ["UPLOAD"], target_dir): b""}

def mount_drive(directory):
    os.makedirs(f"{directory}/MyDrive")

def flush_and_unmount():
    os.rename("drive", "uploaded")

colab = sys.modules["google.colab"] = types.ModuleType("google.colab")
colab.output = None  # JAX imports it.
colab.files = types.SimpleNamespace(upload=upload_file)
colab.drive = types.SimpleNamespace(mount=mount_drive, flush_and_unmount=flush_and_unmount)
"""

# pytest's filters do not reach the kernel's process.
RAISE_DEPRECATIONS = """
import warnings

for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
    warnings.simplefilter("error", category)
warnings.filterwarnings("ignore", module="ipykernel")  # It warns about its own shutdown handler.
"""


def run_process(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """Return a git repository of the current package, with a wheel and a zip in its parent."""
    directory = tmp_path_factory.mktemp("sources") / "clone"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "adapted_dbn", directory / "adapted_dbn", ignore=ignored)
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, directory)
    git = ["git", "-C", directory, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for step in ("init", "add .", "commit -m Start", "archive -o ../adapted_dbn.zip HEAD"):
        run_process(*git, *step.split())
    run_process(sys.executable, "-m", "pip", "wheel", "--no-deps", directory, cwd=directory.parent)
    return directory


@pytest.fixture(scope="module")
def empty_venv(tmp_path_factory):
    directory = tmp_path_factory.mktemp("venv")
    run_process(sys.executable, "-m", "venv", directory)
    return directory


@pytest.fixture
def run_install_cell(empty_venv, tmp_path):
    """Yield a function that runs the install cell and returns pip's direct_url.json."""

    def run_install_cell(source="", upload="", directory=tmp_path, on_colab=True):
        cell = nbformat.read(NOTEBOOKS[0], as_version=4).cells[INSTALL_CELL_INDEX].source
        cell = cell.replace('SOURCE = ""  # @param', f"SOURCE = {source!r}  # @param")
        check = "\nimport adapted_dbn; print(adapted_dbn.__file__)"
        environment = os.environ | {"PIP_NO_DEPS": "1", "UPLOAD": str(upload)}
        stdout = run_process(
            empty_venv / "bin/python",
            "-Ic",
            (MOCK_COLAB if on_colab else "") + cell + check,
            cwd=directory,
            env=environment,
        )
        assert stdout.splitlines()[-1].startswith(str(empty_venv))
        (record,) = empty_venv.glob("lib/*/site-packages/adapted_dbn-*/direct_url.json")
        return record.read_text()

    yield run_install_cell
    for directory in empty_venv.glob("lib/*/site-packages/adapted_dbn*"):
        shutil.rmtree(directory)


@parametrize_notebooks
def test_notebook_opens_with_title_and_shared_install_cell(path):
    title, install = nbformat.read(path, as_version=4).cells[:2]
    assert title.cell_type == "markdown"
    assert title.source.startswith("# ")
    assert install.source == nbformat.read(NOTEBOOKS[0], as_version=4).cells[1].source
    assert len(install.source.splitlines()) <= 12


def test_install_accepts_git_url(run_install_cell, clone):
    assert '"vcs": "git"' in run_install_cell(f"git+{clone.as_uri()}")


@pytest.mark.parametrize("pattern", ["*.whl", "*.zip"])
def test_install_on_colab_defaults_to_uploaded_file(pattern, run_install_cell, clone, tmp_path):
    (archive,) = clone.parent.glob(pattern)
    assert archive.name in run_install_cell(upload=archive)
    # Colab would rename a second upload into the same directory, and pip refuses that name.
    assert not (tmp_path / archive.name).exists()


def test_install_outside_colab_defaults_to_checkout(run_install_cell, clone):
    (clone / "colab").mkdir()
    assert "dir_info" in run_install_cell(directory=clone / "colab", on_colab=False)


def test_failed_install_stops_notebook_with_cause(run_install_cell):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run_install_cell("git+file:///absent")
    assert "/absent" in failure.value.stderr


def read_reduced_notebook(path, directory):
    """Return the notebook with two epochs, and with the mocks in place of its install cell."""
    notebook = nbformat.read(path, as_version=4)
    notebook.cells[INSTALL_CELL_INDEX].source = MOCK_COLAB + RAISE_DEPRECATIONS
    for cell in notebook.cells:
        cell.source = re.sub(r"(?m)^EPOCHS = \d+$", "EPOCHS = 2", cell.source)
        cell.source = cell.source.replace("/content/", f"{directory}/")
    return notebook


def execute_notebook(notebook, directory):
    NotebookClient(notebook, resources={"metadata": {"path": directory}}).execute()


@parametrize_notebooks
def test_notebook_runs_after_its_install_cell(path, tmp_path):
    notebook = read_reduced_notebook(path, tmp_path)
    if path.stem.startswith("2"):
        save_errors = "jnp.save('valid_errors.npy', results.valid_error)"
        notebook.cells.insert(-1, nbformat.v4.new_code_cell(save_errors))
    execute_notebook(notebook, tmp_path)
    assert notebook.cells[-1].get("outputs") or notebook.cells[-2].get("outputs")
    if path.stem.startswith("2"):
        assert re.search(r"Prop1 & .*pm.*\nCodebook & .*pm", notebook.cells[-1].outputs[-1].text)
        trials = load_results(tmp_path / "results")
        seed_counts = trials.query("method == 'codebook'").groupby("density").seed.nunique()
        assert seed_counts.to_dict() == {0.1: 3, 0.25: 3, 0.5: 3}
        # The first vmapped row has the settings of these grid trials. Allow one row for rounding.
        prop1 = trials.query("method == 'prop1' and pretrain_lr == 0.1 and seed < 2")
        vmapped_errors = np.load(tmp_path / "valid_errors.npy")
        assert vmapped_errors.shape == (3, 2)
        expected = prop1.sort_values("seed").valid_error
        np.testing.assert_allclose(vmapped_errors[0], expected, atol=0.0051)
    if any("drive.mount" in cell.source for cell in notebook.cells):
        assert "flush_and_unmount" in notebook.cells[-1].source
        assert (tmp_path / "uploaded/MyDrive/adapted_dbn/model.npz").exists()


@pytest.mark.parametrize("file_name", ["wine.csv", "wine.tsv", "wine.parquet"])
def test_own_data_notebook_reads_each_format(file_name, tmp_path):
    table = load_wine(as_frame=True).frame.rename(columns={"ash": "ash, in g"})
    table["target"] = table.target.map({0: "first", 1: "second", 2: "third"}).mask(table.index < 3)
    path = tmp_path / file_name
    if path.suffix == ".parquet":
        table.to_parquet(path)
    else:
        table.to_csv(path, sep="\t" if path.suffix == ".tsv" else ",", index=False)
    notebook = read_reduced_notebook(NOTEBOOKS[2], tmp_path)
    for cell in notebook.cells:
        cell.source = cell.source.replace('FILE = ""', f"FILE = {file_name!r}")
    # The section on few labels needs more rows, and does not read the file.
    titles = [cell.source.partition("\n")[0] for cell in notebook.cells]
    del notebook.cells[titles.index("## Learn from few labels") :]
    execute_notebook(notebook, tmp_path)
    model = load_model(tmp_path / "drive/MyDrive/adapted_dbn/model.npz")
    assert model.classes_.tolist() == ["first", "second", "third"]
    assert model.feature_names_in_.tolist() == table.columns[:-1].tolist()
