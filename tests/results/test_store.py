import errno
import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pandas as pd
import pyarrow.parquet as pq
import pytest

from adapted_dbn import InputError, load_results, load_winners, run_grid
from adapted_dbn.engine.checkpoints import DiskCache
from adapted_dbn.results import snapshots
from adapted_dbn.results import store as store_module
from adapted_dbn.results.schema import FORMAT_KEY
from adapted_dbn.sweep import rungs
from tests import toys

DATA = toys.make_dataset()
GRID = toys.make_grid(finetune_lr=[0.01, 0.1, 1.0])


@pytest.fixture
def store(tmp_path):
    run_grid(DATA, GRID, tmp_path / "store")
    return tmp_path / "store"


def get_trials_file(store):
    (path,) = store.glob("trials/*.parquet")
    return path


def test_pandas_reads_table_directory(store):
    assert sorted(pd.read_parquet(store / "trials").finetune_lr) == [0.01, 0.1, 1.0]


def test_stores_merge_by_copying_and_can_be_moved(store, tmp_path):
    run_grid(DATA, toys.make_grid(finetune_lr=[1.0, 2.0]), tmp_path / "other")
    run_grid(DATA, GRID, tmp_path / "other")
    shutil.copytree(store, tmp_path / "other", dirs_exist_ok=True)
    shutil.rmtree(store)
    assert sorted(load_results(tmp_path / "other").finetune_lr) == [0.01, 0.1, 1.0, 2.0]
    assert load_winners(tmp_path / "other").model.notna().tolist() == [True, True]


def test_concurrent_runs_yield_no_duplicate_trials(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda _: run_grid(DATA, GRID, tmp_path), range(2)))
    assert [len(rows) for rows in (*runs, load_results(tmp_path))] == [3, 3, 3]
    assert len(load_winners(tmp_path)) == 1


def test_a_writer_merges_its_small_files_and_keeps_every_row(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "SECONDS_PER_FLUSH", 0)
    writer = store_module.TrialWriter(tmp_path)
    for index in range(105):
        writer.add({"trial": str(index)})
        writer.flush()
    writer.flush(last=True)
    assert len(list(tmp_path.glob("trials/*"))) == 2
    assert len(store_module.read_table(tmp_path, "trials")) == 105


def test_truncated_file_raises_until_deleted(store):
    path = get_trials_file(store)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{path.name} is truncated"):
        run_grid(DATA, GRID, store)
    path.unlink()
    assert len(run_grid(DATA, GRID, store)) == 3


def test_non_parquet_files_are_ignored_and_foreign_parquet_raises(store):
    (store / "trials" / ".half-written.tmp").write_text("x")
    (store / "trials" / "desktop.ini").write_text("x")
    assert len(load_results(store)) == 3
    pd.DataFrame({"a": [1]}).to_parquet(store / "trials" / "mine.parquet")
    with pytest.raises(InputError, match=r"mine\.parquet was not written by adapted_dbn"):
        load_results(store)


def test_newer_store_format_raises_with_its_version(store):
    table = pq.read_table(get_trials_file(store))
    pq.write_table(table.replace_schema_metadata({FORMAT_KEY: b"99"}), get_trials_file(store))
    with pytest.raises(InputError, match="store format 99"):
        run_grid(DATA, GRID, store)


def test_missing_hyperparameter_column_gets_default_where_applicable(store):
    table = pq.read_table(get_trials_file(store))
    pq.write_table(table.drop_columns(["mix_negative", "corruption"]), get_trials_file(store))
    rows = load_results(store)
    assert rows.mix_negative.tolist() == [0.0] * 3
    assert rows.corruption.isna().all()


def test_unwritable_store_raises_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr(rungs, "run_stages", lambda *_: pytest.fail("trained"))
    (tmp_path / "file").write_text("")
    with pytest.raises(InputError, match="cannot be written"):
        run_grid(DATA, GRID, tmp_path / "file" / "store")


def test_a_finished_store_may_be_read_only(store, monkeypatch):
    def raise_read_only_error(*args, **kwargs):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(store_module.tempfile, "TemporaryFile", raise_read_only_error)
    assert len(run_grid(DATA, GRID, store)) == 3
    with pytest.raises(InputError, match="cannot be written: Read-only"):
        run_grid(DATA, toys.make_grid(finetune_lr=0.3), store)


def test_full_disk_preserves_finished_trials(tmp_path, monkeypatch):
    save = DiskCache.save_checkpoint

    def save_or_raise_disk_full(cache, stage, checkpoint):
        if stage.phase.name == "finetune":
            raise OSError(errno.ENOSPC, "No space left on device")
        save(cache, stage, checkpoint)

    with monkeypatch.context() as patch:
        patch.setattr(DiskCache, "save_checkpoint", save_or_raise_disk_full)
        with pytest.raises(OSError, match="No space left"):
            run_grid(DATA, GRID, tmp_path)
    assert len(load_results(tmp_path)) >= 1
    assert run_grid(DATA, GRID, tmp_path).test_error.notna().sum() == 1


def read_trial_keys(store):
    store_module._read_directory.cache_clear()  # As in a new process.
    return set(store_module.read_table(store, "trials").trial)


@pytest.fixture
def keys_in_many_files(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "MIN_FILE_COUNT", 5)
    keys = set("abcde")
    for key in keys:
        store_module.append_rows(tmp_path, "trials", [{"trial": key, "train_loss_curve": [1.0]}])
    return keys


def test_a_snapshot_replaces_reading_the_files_that_it_holds(
    tmp_path, keys_in_many_files, monkeypatch
):
    store_module.append_rows(tmp_path, "trials", [{"trial": "f"}])
    expected = store_module.read_table(tmp_path, "trials")
    store_module.append_rows(tmp_path, "trials", [{"trial": "g"}])
    monkeypatch.setattr(store_module, "_read_file", spy := Mock(wraps=store_module._read_file))
    rows = store_module.read_table(tmp_path, "trials")
    assert spy.call_count == 1
    assert set(rows.trial) == keys_in_many_files | {"f", "g"}
    pd.testing.assert_frame_equal(rows[:-1], expected)


def test_a_snapshot_hides_neither_a_deleted_nor_a_truncated_file(tmp_path, keys_in_many_files):
    assert read_trial_keys(tmp_path) == keys_in_many_files
    path = next(tmp_path.glob("trials/*"))
    deleted_keys = set(pd.read_parquet(path).trial)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="truncated"):
        read_trial_keys(tmp_path)
    path.unlink()
    assert read_trial_keys(tmp_path) == keys_in_many_files - deleted_keys


def test_a_table_is_read_if_its_snapshot_is_damaged_or_cannot_be_written(
    tmp_path, keys_in_many_files
):
    read_trial_keys(tmp_path)
    (path,) = tmp_path.glob("cache/*")
    path.write_bytes(path.read_bytes()[:100])
    assert read_trial_keys(tmp_path) == keys_in_many_files
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert read_trial_keys(tmp_path) == keys_in_many_files
