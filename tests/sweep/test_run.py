import collections
import dataclasses
import shutil
import threading

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from adapted_dbn import (
    Code,
    Contest,
    Grid,
    InputError,
    Method,
    Settings,
    load_model,
    load_results,
    load_winners,
    run_grid,
)
from adapted_dbn.data import Split
from adapted_dbn.engine import loop, scheduler
from adapted_dbn.engine.devices import DeviceLayout, detect_device_layout
from adapted_dbn.serialization.model_file import read_model
from adapted_dbn.sweep import progress
from adapted_dbn.training.batches import Rows
from adapted_dbn.training.finetune import finetune, starting_network
from adapted_dbn.training.methods import METHODS
from adapted_dbn.training.pretrain import pretrain
from tests import toys

DATA = toys.make_dataset()
RATES = {"pretrain_lr": [0.1, 0.5], "finetune_lr": [0.001, 0.01, 1.0]}
RESULT_COLUMNS = ["trial", "status", "valid_error", "valid_loss", "kept_epoch", "test_error"]


def select_result_columns(rows):
    return rows[RESULT_COLUMNS].sort_values("trial").reset_index(drop=True)


def load_weights(rows):
    (path,) = rows.model.dropna()
    model = read_model(path)
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves((model.rbms, model.layers))])


@pytest.fixture
def epoch_counts(monkeypatch):
    """Count the trained epochs, keyed by layer index or "finetune"."""
    counts = collections.Counter()
    record_epochs = progress.ProgressTracker.record_epochs

    def count_epochs(self, stage, start_epoch, curve):
        name = stage.phase.layer.index if stage.phase.name == "pretrain" else "finetune"
        counts.update([name] * len(curve))
        record_epochs(self, stage, start_epoch, curve)

    monkeypatch.setattr(progress.ProgressTracker, "record_epochs", count_epochs)
    return counts


def test_only_the_winner_is_evaluated_and_its_model_reproduces_its_errors(tmp_path):
    rows = run_grid(DATA, toys.make_grid(seeds=[0, 1], **RATES), tmp_path)
    assert len(rows) == 12
    for _, trials in rows.groupby("seed"):
        best, *others = trials.sort_values(["valid_error", "valid_loss"]).itertuples()
        assert all(pd.isna(row.test_error) and pd.isna(row.model) for row in others)
        model = load_model(best.model)
        assert 1 - model.score(DATA.test.x, DATA.test.y) == pytest.approx(best.test_error)
        assert 1 - model.score(DATA.valid.x, DATA.valid.y) == pytest.approx(best.valid_error)
        assert best.test_error < 0.15
    pd.testing.assert_frame_equal(
        select_result_columns(load_results(tmp_path)), select_result_columns(rows)
    )


def test_engine_matches_the_pure_functions(tmp_path):
    actual = load_model(run_grid(DATA, toys.make_grid(), tmp_path).model[0]).network_
    train, valid = (Rows(split.x, split.y, 3) for split in (DATA.train, DATA.valid))

    @jax.jit
    def run_trial(settings):
        stack = pretrain(train, settings, METHODS["prop1"])
        return finetune(starting_network(stack, settings), train, valid, settings)

    expected = run_trial(Settings(**toys.SMALL))
    np.testing.assert_allclose(actual.layers[0].weights, expected.layers[0].weights, atol=1e-4)


@pytest.mark.slow
def test_stages_are_shared_and_a_rerun_trains_nothing(tmp_path, epoch_counts):
    contests = [
        Contest("shallow", "dbn1", **toys.SMALL | RATES, p=[0.1, 0.9]),
        Contest("dropout", "dbn1", **toys.SMALL | RATES, dropout=[0, 0.5]),
        Contest("deep", "dbn3", **toys.SMALL, upper="9x9"),
    ]
    first = run_grid(DATA, Grid(contests=contests), tmp_path)
    assert epoch_counts == {0: 2 * 3, 1: 3, 2: 3, "finetune": 13 * 9}
    assert first.p.isna().all()
    epoch_counts.clear()
    pd.testing.assert_frame_equal(run_grid(DATA, Grid(contests=contests), tmp_path), first)
    assert not epoch_counts


def make_unbatched_layout():
    """Return a layout without vmap, as rounding on an accelerator varies with the vmap width."""
    return dataclasses.replace(detect_device_layout(), width=1)


def test_a_single_trial_equals_the_same_trial_in_a_larger_grid():
    single = run_grid(DATA, toys.make_grid())
    grid_rows = run_grid(
        DATA, toys.make_grid(seeds=[1, 0], **RATES), layout=make_unbatched_layout()
    )
    (matching_row,) = grid_rows[grid_rows.trial == single.trial[0]].itertuples()
    assert (matching_row.valid_loss, matching_row.kept_epoch) == (
        single.valid_loss[0],
        single.kept_epoch[0],
    )


def test_shuffling_the_test_labels_changes_no_selection():
    labels = np.random.default_rng(0).permutation(DATA.test.y)
    shuffled = dataclasses.replace(DATA, test=Split(DATA.test.x, labels))
    original, permuted = (
        run_grid(dataset, toys.make_grid(**RATES)).dropna(subset="test_error")
        for dataset in (DATA, shuffled)
    )
    selection_columns = ["pretrain_lr", "finetune_lr", "valid_loss"]
    assert (
        original[selection_columns].to_numpy().tolist()
        == permuted[selection_columns].to_numpy().tolist()
    )
    assert permuted.test_error.item() > 0.5 > original.test_error.item()


def test_new_traced_values_compile_nothing(compilations):
    jax.jit(lambda: 1)()
    assert compilations
    run_grid(DATA, toys.make_grid())
    compilations.clear()
    traced_values = {
        "p": 0.3,
        "dropout": 0.2,
        "weight_cost": 0,
        "pretrain_epochs": 70,
        "patience": 2,
    }
    run_grid(
        DATA,
        toys.make_grid(seeds=5, mix_negative=1, **RATES, **traced_values),
        layout=make_unbatched_layout(),
    )
    assert not compilations


@pytest.mark.parametrize("phase", ["pretrain", "finetune"])
def test_a_cancelled_run_resumes_mid_stage_and_equals_an_uninterrupted_run(
    tmp_path, monkeypatch, epoch_counts, phase
):
    grid = toys.make_grid(pretrain_epochs=500, finetune_epochs=500, dropout=0.2)
    uninterrupted = run_grid(DATA, grid, tmp_path / "uninterrupted")
    epoch_counts.clear()
    advance = loop._advance_slots

    def cancel_after_100_epochs(context, *arguments):
        if epoch_counts[0 if phase == "pretrain" else "finetune"] > 100:
            context.cancelled.set()
        return advance(context, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "_advance_slots", cancel_after_100_epochs)
        with pytest.raises(loop.WorkerCancelledError):
            run_grid(DATA, grid, tmp_path / "interrupted")
    resumed = run_grid(DATA, grid, tmp_path / "interrupted")
    assert epoch_counts == {0: 500, "finetune": 500}
    np.testing.assert_array_equal(load_weights(resumed), load_weights(uninterrupted))
    curves = (
        load_results(tmp_path / name, curves=True).train_loss_curve[0]
        for name in ("interrupted", "uninterrupted")
    )
    np.testing.assert_array_equal(*curves)


VMAP_LAYOUT = DeviceLayout(tuple(jax.local_devices()), width=4)


@pytest.mark.parametrize("layout", [None, VMAP_LAYOUT], ids=["threads", "vmap"])
def test_a_diverged_trial_is_stored_never_selected_and_affects_no_other_trial(tmp_path, layout):
    rows = run_grid(
        DATA,
        toys.make_grid(pretrain_lr=[0.1, 1e30], finetune_lr=[1.0, 1e30]),
        tmp_path,
        layout=layout,
    )
    finite = rows[(rows.pretrain_lr < 1e30) & (rows.finetune_lr < 1e30)]
    assert sorted(rows.status) == ["diverged"] * 3 + ["done"]
    assert rows.test_error.dropna().index.tolist() == finite.index.tolist()
    assert finite.valid_loss.item() == pytest.approx(
        run_grid(DATA, toys.make_grid()).valid_loss[0], rel=1e-3
    )


@pytest.mark.parametrize("search", ["exhaustive", "halving"])
def test_a_contest_in_which_all_diverge_has_no_winner(tmp_path, search):
    rows = run_grid(DATA, toys.make_grid(finetune_lr=[1e30, 2e30, 3e30], search=search), tmp_path)
    assert set(rows.status) == {"diverged"}
    assert load_winners(tmp_path).test_error.isna().tolist() == [True]


def test_device_out_of_memory_retries_with_fewer_slots(monkeypatch):
    sizes = []

    def train_with_memory_limit(context, stages):
        sizes.append(len(stages))
        if len(stages) > max_slot_count:
            jax.numpy.zeros((2**25, 2**25), "uint8").block_until_ready()
        return loop.load_or_train_stages(context, stages)

    monkeypatch.setattr(scheduler, "load_or_train_stages", train_with_memory_limit)
    max_slot_count = 1
    grid = toys.make_grid(finetune_lr=[0.001, 0.01, 0.1, 1.0])
    assert set(run_grid(DATA, grid, layout=VMAP_LAYOUT).status) == {"done"}
    assert [size for size in sizes if size > 1] == [4, 2]
    max_slot_count = 0
    with pytest.raises(InputError, match="does not fit in the device's memory"):
        run_grid(DATA, grid, layout=dataclasses.replace(VMAP_LAYOUT, threads=2))


def test_a_worker_still_running_after_an_interrupt_writes_nothing(tmp_path, monkeypatch):
    released = threading.Event()
    exited = threading.Event()

    def train_after_release(context, stages):
        released.wait()
        try:
            return loop.load_or_train_stages(context, stages)
        finally:
            exited.set()

    def raise_interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(scheduler, "load_or_train_stages", train_after_release)
    monkeypatch.setattr(scheduler, "_SHUTDOWN_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(scheduler, "_SECONDS_PER_TICK", 0)
    with pytest.raises(KeyboardInterrupt):
        run_grid(DATA, toys.make_grid(), tmp_path, on_progress=raise_interrupt)
    released.set()
    assert exited.wait(60)
    assert not list(tmp_path.glob("**/*.*"))


def test_longer_pretraining_resumes_from_a_shorter_checkpoint(tmp_path, epoch_counts):
    run_grid(
        DATA,
        toys.make_grid(pretrain_epochs=[300, 100, 150]),
        tmp_path,
        layout=make_unbatched_layout(),
    )
    assert epoch_counts[0] == 300
    rows = run_grid(DATA, toys.make_grid(pretrain_epochs=200), tmp_path)
    assert epoch_counts[0] == 350
    single = run_grid(DATA, toys.make_grid(pretrain_epochs=200))
    assert rows.valid_loss.item() == single.valid_loss.item()


def test_the_metric_chooses_the_epoch_and_the_winner(tmp_path):
    # With a third of the validation labels wrong, the most confident model has the highest loss.
    noisy = Split(DATA.valid.x, np.where(np.arange(30) < 10, (DATA.valid.y + 1) % 3, DATA.valid.y))
    for metric in ("error", "log_loss"):
        grid = toys.make_grid(metric=metric, finetune_lr=[0.03, 0.1, 1.0], finetune_epochs=40)
        run_grid(dataclasses.replace(DATA, valid=noisy), grid, tmp_path)
    rows = load_results(tmp_path, curves=True).sort_values("finetune_lr")
    by_error, by_loss = (rows[rows.metric == metric] for metric in ("error", "log_loss"))
    np.testing.assert_allclose(by_error.valid_score, by_error.valid_error_curve.map(min), atol=1e-6)
    assert by_loss.valid_score.tolist() == by_loss.valid_loss.tolist()
    assert (by_loss.valid_loss.to_numpy() - by_error.valid_loss.to_numpy()).min() < -0.001
    winners = load_winners(tmp_path).set_index("metric")
    assert winners.trial.error == by_error.sort_values(["valid_error", "valid_loss"]).trial.iloc[0]
    assert winners.valid_loss.log_loss == rows.valid_loss.min()
    probabilities = load_model(winners.model.log_loss).predict_proba(noisy.x)
    assert log_loss(noisy.y, probabilities) == pytest.approx(rows.valid_loss.min(), rel=1e-5)


def test_halving_prunes_continues_pretraining_and_ends_with_full_epochs(tmp_path, epoch_counts):
    axes = {"pretrain_lr": [0.1, 0.2, 0.5], "finetune_lr": [1e-4, 1e-3, 0.01, 0.1, 1.0]}
    axes |= {"pretrain_epochs": 18, "finetune_epochs": 27}
    rows = run_grid(DATA, toys.make_grid(search="halving", **axes), tmp_path / "halving")
    rungs = rows.groupby(["pretrain_epochs", "finetune_epochs"])
    assert rungs.size().to_dict() == {(2, 3): 15, (6, 9): 3, (18, 27): 2}
    assert rungs.status.agg(lambda status: (status == "pruned").sum()).tolist() == [12, 1, 0]
    assert epoch_counts[0] == rows.groupby("pretrain_lr").pretrain_epochs.max().sum()
    exhaustive = run_grid(DATA, toys.make_grid(**axes)).set_index("trial")
    last = rows[rows.finetune_epochs == 27]
    assert last.valid_loss.tolist() == exhaustive.valid_loss[last.trial].tolist()


def test_halving_prunes_nothing_while_no_trial_beats_the_prior_baseline():
    zero_features = Split(np.zeros_like(DATA.valid.x), DATA.valid.y)
    grid = toys.make_grid(search="halving", finetune_lr=[1e-4, 1e-3, 0.01, 0.1, 1.0])
    rows = run_grid(dataclasses.replace(DATA, valid=zero_features), grid)
    assert rows.groupby("finetune_epochs").size().to_dict() == {1: 5, 3: 5, 9: 5}
    assert (rows.status == "done").all()
    assert rows.test_error.count() == 1


def test_two_grids_in_one_store_have_separate_winners(tmp_path):
    run_grid(DATA, toys.make_grid(finetune_lr=[0.001, 1.0]), tmp_path)
    rows = run_grid(DATA, toys.make_grid(finetune_lr=[0.001]), tmp_path)
    assert rows.test_error.notna().tolist() == [True]
    assert sorted(load_winners(tmp_path).finetune_lr) == [0.001, 1.0]


def test_a_refit_trains_on_the_validation_rows_too_and_reports_the_winners_validation(tmp_path):
    without_refit = run_grid(DATA, toys.make_grid(), tmp_path)
    refitted = run_grid(DATA, toys.make_grid(refit=True), tmp_path)
    x, y = (
        np.concatenate([getattr(DATA.train, field), getattr(DATA.valid, field)]) for field in "xy"
    )
    merged = dataclasses.replace(DATA, train=Split(x, y))
    expected = run_grid(merged, toys.make_grid(keep="last"), tmp_path)
    assert refitted.valid_loss[0] == without_refit.valid_loss[0]
    np.testing.assert_allclose(load_weights(refitted), load_weights(expected), atol=1e-5)


def test_missing_or_corrupt_models_and_checkpoints_are_retrained(tmp_path):
    first = run_grid(DATA, toys.make_grid(), tmp_path)
    expected = load_weights(first)
    for path in tmp_path.glob("**/*.npz"):
        path.write_bytes(path.read_bytes()[:300])
    np.testing.assert_array_equal(
        load_weights(run_grid(DATA, toys.make_grid(), tmp_path)), expected
    )
    shutil.rmtree(tmp_path / "cache")
    shutil.rmtree(tmp_path / "models")
    assert load_results(tmp_path).model.isna().all()
    np.testing.assert_array_equal(
        load_weights(run_grid(DATA, toys.make_grid(), tmp_path)), expected
    )


def test_only_pretrained_layers_stay_in_the_cache(tmp_path):
    run_grid(DATA, toys.make_grid(**RATES), tmp_path)
    assert len(list(tmp_path.glob("cache/*/*"))) == 2


def test_a_custom_code_trains_and_its_version_is_part_of_its_key(tmp_path):
    def compute_striped_code(state, hidden, labels, classes):
        return (np.arange(hidden.shape[1]) % classes == labels[:, None]).astype("float32")

    methods = [Method("striped", Code("striped", compute_striped_code, version=n)) for n in (1, 2)]
    rows = run_grid(DATA, toys.make_grid(methods), tmp_path)
    assert sorted(rows.code.str.partition("#")[0]) == ["striped@1", "striped@2"]
    assert (rows.test_error < 0.15).all()


@pytest.mark.parametrize("method", ["prop2", "mlp", "dae_prop2", "classrbm"])
def test_each_method_learns_and_saves_a_model_that_reproduces_its_test_error(tmp_path, method):
    grid = toys.make_grid(method, pretrain_epochs=20, finetune_epochs=40, keep_head=True)
    (row,) = run_grid(DATA, grid, tmp_path).itertuples()
    assert row.test_error < 0.15
    assert 1 - load_model(row.model).score(DATA.test.x, DATA.test.y) == pytest.approx(
        row.test_error
    )
