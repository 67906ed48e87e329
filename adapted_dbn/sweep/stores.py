"""Where the pipeline records its work: in memory for a `fit`, and in Parquet files for a grid."""

import abc
import itertools
import shutil
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from adapted_dbn.engine.checkpoints import MemoryCache, open_cache
from adapted_dbn.errors import InputError
from adapted_dbn.platform.atomic import open_atomic_writer
from adapted_dbn.platform.memory import format_bytes
from adapted_dbn.results.schema import CURVES
from adapted_dbn.results.store import Row, TrialWriter, append_rows, read_table, require_writable
from adapted_dbn.serialization.keys import DENSE_KEYS
from adapted_dbn.serialization.model_file import Layers

SCORE_COLUMNS = ["trial", "status", "valid_score", "valid_tie_break"]

Scores = dict[str, tuple[float, float] | None]
"""By trial key: its metric and the tie-break, or None if it diverged."""
Decisions = dict[str, list[str]]
"""By rung key: its winning trials."""


def get_score(row: Row) -> tuple[float, float] | None:
    return (row["valid_score"], row["valid_tie_break"]) if row["status"] == "done" else None


class Store(abc.ABC):
    cache: MemoryCache

    @abc.abstractmethod
    def read_state(self, fingerprint: str) -> tuple[Scores, Decisions]:
        """Return what earlier runs recorded for the data with this fingerprint."""

    @abc.abstractmethod
    def read_trials(self, keys: Collection[str]) -> dict[str, Row]:
        """Return the rows of those trials that are stored."""

    @abc.abstractmethod
    def add_trial(self, row: Row) -> None:
        """Record a trial by the next `flush_trials`."""

    @abc.abstractmethod
    def flush_trials(self, is_last: bool = False) -> None:
        """Write the added trials if it is time to, or if `is_last`."""

    @abc.abstractmethod
    def add_selections(self, rows: Iterable[Row]) -> None:
        """Record the winners of some rungs."""

    @abc.abstractmethod
    def save_predictions(self, key: str, predictions: np.ndarray) -> None:
        """Cache a trial's out-of-fold predictions."""

    @abc.abstractmethod
    def load_predictions(self, key: str) -> np.ndarray | None:
        """Return a trial's cached predictions, or None if they are missing or corrupt."""

    @abc.abstractmethod
    def save_layers(self, key: str, layers: Layers) -> None:
        """Cache the network of one fold."""

    @abc.abstractmethod
    def load_layers(self, key: str) -> Layers | None:
        """Return a fold's cached network, or None if it is missing or corrupt."""

    @abc.abstractmethod
    def require_capacity(self, cache_bytes: float) -> None:
        """Raise `InputError` unless the cache has space for `cache_bytes` more."""

    @abc.abstractmethod
    def require_writable(self) -> None:
        """Raise `InputError` before any training if the store is not writable."""


class MemoryStore(Store):
    """The store of a single run, which cannot be resumed."""

    def __init__(self) -> None:
        self.cache = MemoryCache()
        self._trials: dict[str, Row] = {}
        self._predictions: dict[str, np.ndarray] = {}
        self._layers: dict[str, Layers] = {}

    def read_state(self, fingerprint: str) -> tuple[Scores, Decisions]:
        return {}, {}

    def read_trials(self, keys: Collection[str]) -> dict[str, Row]:
        return {key: self._trials[key] for key in keys if key in self._trials}

    def add_trial(self, row: Row) -> None:
        self._trials[row["trial"]] = row

    def flush_trials(self, is_last: bool = False) -> None:
        pass

    def add_selections(self, rows: Iterable[Row]) -> None:
        pass

    def save_predictions(self, key: str, predictions: np.ndarray) -> None:
        self._predictions[key] = predictions

    def load_predictions(self, key: str) -> np.ndarray | None:
        return self._predictions.get(key)

    def save_layers(self, key: str, layers: Layers) -> None:
        self._layers[key] = layers

    def load_layers(self, key: str) -> Layers | None:
        return self._layers.get(key)

    def require_capacity(self, cache_bytes: float) -> None:
        pass

    def require_writable(self) -> None:
        pass


class ParquetStore(Store):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.cache = open_cache(path / "cache")
        self._writer = TrialWriter(path)

    def read_state(self, fingerprint: str) -> tuple[Scores, Decisions]:
        selections = read_table(self.path, "selections")
        trials = read_table(self.path, "trials", without=CURVES)
        rows = trials.loc[trials.fingerprint == fingerprint, SCORE_COLUMNS].to_dict("records")
        scores = {row["trial"]: get_score(row) for row in rows}
        # A selection with a missing trial is recomputed.
        decisions = {
            row.selection: list(row.winners)
            for row in selections.itertuples()
            if all(trial in scores for trial in row.candidates)
        }
        return scores, decisions

    def read_trials(self, keys: Collection[str]) -> dict[str, Row]:
        trials = read_table(self.path, "trials")
        return {row["trial"]: row for row in trials[trials.trial.isin(keys)].to_dict("records")}

    def add_trial(self, row: Row) -> None:
        self._writer.add(row)

    def flush_trials(self, is_last: bool = False) -> None:
        self._writer.flush(is_last)
        if is_last:  # A new writer does not rewrite the finished files.
            self._writer = TrialWriter(self.path)

    def add_selections(self, rows: Iterable[Row]) -> None:
        append_rows(self.path, "selections", rows)

    def _get_predictions_path(self, key: str) -> Path:
        return self.path / "cache" / "predictions" / f"{key}.npy"

    def save_predictions(self, key: str, predictions: np.ndarray) -> None:
        with open_atomic_writer(self._get_predictions_path(key)) as file:
            np.save(file, predictions)

    def load_predictions(self, key: str) -> np.ndarray | None:
        try:
            return np.load(self._get_predictions_path(key), allow_pickle=False)
        except (FileNotFoundError, EOFError, ValueError):
            return None

    def _get_layers_path(self, key: str) -> Path:
        return self.path / "cache" / "networks" / f"{key}.npz"

    def save_layers(self, key: str, layers: Layers) -> None:
        with open_atomic_writer(self._get_layers_path(key)) as file:
            np.savez(file, *(layer[name] for layer in layers for name in DENSE_KEYS))

    def load_layers(self, key: str) -> Layers | None:
        try:
            with self._get_layers_path(key).open("rb") as file:
                arrays = list(np.lib.npyio.NpzFile(file).values())
        except (FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError):
            return None
        by_layer = itertools.batched(arrays, len(DENSE_KEYS))
        return tuple(dict(zip(DENSE_KEYS, layer, strict=True)) for layer in by_layer)

    def require_capacity(self, cache_bytes: float) -> None:
        directory = self.path.absolute()
        existing = next(path for path in (directory, *directory.parents) if path.exists())
        free_bytes = shutil.disk_usage(existing).free
        if cache_bytes > free_bytes:
            raise InputError(
                f"this grid's pretrained layers need about {format_bytes(cache_bytes)} in "
                f"{self.path}, but {format_bytes(free_bytes)} is free; "
                "free disk space or choose another store"
            )

    def require_writable(self) -> None:
        require_writable(self.path)
