"""Caches of pretrained layers and interim checkpoints. A missing entry is trained again."""

import shutil
import threading
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from adapted_dbn.data.datasets.cache import get_cache_directory
from adapted_dbn.engine.cache_keys import compute_digest
from adapted_dbn.engine.stages import Stage
from adapted_dbn.platform.atomic import open_atomic_writer

SECONDS_PER_UPLOAD = 600.0
_DRIVE_DIRECTORY_NAMES = {"MyDrive", "My Drive", "Shareddrives", "Shared drives"}


class Checkpoint(NamedTuple):
    """The state of a stage after `len(curve)` epochs."""

    state: Any
    curve: np.ndarray  # Shape (epochs, metrics that the phase logs).
    seconds: float


class MemoryCache:
    """A checkpoint cache that lasts as long as the process."""

    def __init__(self) -> None:
        self._checkpoints: dict[str, dict[int, Checkpoint]] = {}

    def list_saved_epochs(self, stage: Stage) -> list[int]:
        """List the epoch counts from which `stage` can resume, in descending order."""
        return sorted((n for n in self._list_all_epochs(stage) if n <= stage.epochs), reverse=True)

    def _list_all_epochs(self, stage: Stage) -> list[int]:
        return list(self._checkpoints.get(stage.lineage, ()))

    def load_checkpoint(
        self, stage: Stage, epochs: int, get_shapes: Callable[[], Any]
    ) -> Checkpoint | None:
        return self._checkpoints[stage.lineage].get(epochs)

    def save_checkpoint(self, stage: Stage, checkpoint: Checkpoint) -> None:
        self._checkpoints.setdefault(stage.lineage, {})[len(checkpoint.curve)] = checkpoint

    def remove_checkpoint(self, stage: Stage, epochs: int) -> None:
        self._checkpoints[stage.lineage].pop(epochs, None)

    def discard_checkpoints(self, stage: Stage) -> None:
        for epochs in self.list_saved_epochs(stage):
            self.remove_checkpoint(stage, epochs)

    def flush(self) -> None:
        """Write pending changes. Called when a run ends, also after an exception."""


class DiskCache(MemoryCache):
    """A checkpoint cache with one .npz file for each lineage and epoch count."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def _get_path(self, stage: Stage, epochs: int | str) -> Path:
        return self.directory / stage.lineage[:2] / f"{stage.lineage}-{epochs}.npz"

    def _list_all_epochs(self, stage: Stage) -> list[int]:
        pattern = self._get_path(stage, "*")
        suffixes = (path.stem.partition("-")[2] for path in pattern.parent.glob(pattern.name))
        return [int(suffix) for suffix in suffixes if suffix.isdigit()]

    def load_checkpoint(
        self, stage: Stage, epochs: int, get_shapes: Callable[[], Any]
    ) -> Checkpoint | None:
        """Load a checkpoint, or return None if it is missing, corrupt or of other shapes.

        `get_shapes` returns the expected state as a pytree of `jax.ShapeDtypeStruct`.
        """
        shapes, structure = jax.tree.flatten(get_shapes())
        try:
            with self._get_path(stage, epochs).open("rb") as file:
                *leaves, curve, seconds = np.lib.npyio.NpzFile(file).values()
        except (FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError):
            return None
        expected = [*(shape.shape for shape in shapes), (epochs, len(stage.phase.logged_metrics))]
        if [array.shape for array in (*leaves, curve)] != expected:
            return None
        # NumPy reads bfloat16 back as raw bytes.
        leaves = [leaf.view(shape.dtype) for leaf, shape in zip(leaves, shapes, strict=True)]
        return Checkpoint(jax.tree.unflatten(structure, leaves), curve, float(seconds))

    def save_checkpoint(self, stage: Stage, checkpoint: Checkpoint) -> None:
        with open_atomic_writer(self._get_path(stage, len(checkpoint.curve))) as file:
            np.savez(file, *jax.tree.leaves(checkpoint))

    def remove_checkpoint(self, stage: Stage, epochs: int) -> None:
        self._get_path(stage, epochs).unlink(missing_ok=True)


class DriveCache(DiskCache):
    """A cache on the local disk that moves its files to Google Drive periodically.

    This keeps superseded checkpoints off Drive, where deleted files count against the quota.
    """

    def __init__(self, directory: Path) -> None:
        super().__init__(
            get_cache_directory() / "checkpoints" / compute_digest(str(directory.resolve()))
        )
        self._drive = DiskCache(directory)
        self._superseded: set[Path] = set()
        self._lock = threading.RLock()
        self._uploaded_at = time.monotonic()

    def _list_all_epochs(self, stage: Stage) -> list[int]:
        with self._lock:
            return list({*super()._list_all_epochs(stage), *self._drive._list_all_epochs(stage)})

    def load_checkpoint(
        self, stage: Stage, epochs: int, get_shapes: Callable[[], Any]
    ) -> Checkpoint | None:
        return super().load_checkpoint(stage, epochs, get_shapes) or self._drive.load_checkpoint(
            stage, epochs, get_shapes
        )

    def save_checkpoint(self, stage: Stage, checkpoint: Checkpoint) -> None:
        with self._lock:
            # Flush first: after the save, the superseded checkpoint would be uploaded too.
            if time.monotonic() - self._uploaded_at >= SECONDS_PER_UPLOAD:
                self.flush()
            super().save_checkpoint(stage, checkpoint)
            self._superseded.discard(self._drive._get_path(stage, len(checkpoint.curve)))

    def remove_checkpoint(self, stage: Stage, epochs: int) -> None:
        with self._lock:
            super().remove_checkpoint(stage, epochs)
            self._superseded.add(self._drive._get_path(stage, epochs))

    def flush(self) -> None:
        with self._lock:
            for path in list(self.directory.glob("*/*.npz")):
                target = self._drive.directory / path.relative_to(self.directory)
                # Another run on the same store may move it first.
                with (
                    suppress(FileNotFoundError),
                    path.open("rb") as source_file,
                    open_atomic_writer(target) as target_file,
                ):
                    shutil.copyfileobj(source_file, target_file)
                path.unlink(missing_ok=True)
            while self._superseded:
                self._superseded.pop().unlink(missing_ok=True)
            self._uploaded_at = time.monotonic()


def open_cache(directory: Path) -> DiskCache:
    """Return the cache for `directory`: a `DriveCache` if it is on Google Drive."""
    is_on_drive = not _DRIVE_DIRECTORY_NAMES.isdisjoint(directory.resolve().parts)
    return DriveCache(directory) if is_on_drive else DiskCache(directory)
