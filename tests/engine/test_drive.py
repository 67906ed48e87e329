import pytest

from adapted_dbn import run_grid
from adapted_dbn.engine import checkpoints, loop
from tests import toys

DATA = toys.make_dataset()
GRID = toys.make_grid(pretrain_epochs=400)


@pytest.fixture
def drive(tmp_path, monkeypatch):
    """A store on Drive, with a checkpoint after every call."""
    monkeypatch.setenv("ADAPTED_DBN_CACHE", str(tmp_path / "runtime"))
    monkeypatch.setattr(loop, "SECONDS_PER_CHECKPOINT", 0)
    return tmp_path / "MyDrive" / "results"


def test_short_run_uploads_no_interim_checkpoint(drive, tmp_path):
    on_drive = set()
    local = set()

    def record_files(_):
        on_drive.update(drive.glob("cache/*/*"))
        local.update(tmp_path.glob("runtime/**/*.npz"))

    run_grid(DATA, GRID, drive, on_epoch=record_files)
    assert not on_drive
    assert len(local) > 3
    (final_checkpoint,) = drive.glob("cache/*/*")
    assert final_checkpoint.name.endswith("-400.npz")
    assert not list(tmp_path.glob("runtime/**/*.npz"))


def test_new_runtime_resumes_from_the_last_uploaded_checkpoint(drive, tmp_path, monkeypatch):
    def simulate_disconnect(epoch):
        if epoch["epoch"] > 300:
            patch.setattr(checkpoints.DriveCache, "flush", lambda _: None)
            raise ConnectionError

    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(checkpoints, "SECONDS_PER_UPLOAD", 0)
        run_grid(DATA, GRID, drive, on_epoch=simulate_disconnect)
    assert len(list(drive.glob("cache/*/*"))) == 1
    monkeypatch.setenv("ADAPTED_DBN_CACHE", str(tmp_path / "new runtime"))
    events = []
    resumed = run_grid(DATA, GRID, drive, on_epoch=events.append)
    assert events[0]["epoch"] > 150
    assert resumed.valid_loss.item() == run_grid(DATA, GRID).valid_loss.item()
