"""The input data of trials: named sets of rows, encoded according to each trial's settings."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from adapted_dbn.data.bins import Bins, binned, fit_bins
from adapted_dbn.data.cells import Cells, iter_row_blocks
from adapted_dbn.data.encoding.density_encoder import fit_density_encoder
from adapted_dbn.data.encoding.encoder import Encoder, contains_nan, encode_cells
from adapted_dbn.data.kinds import DataKind
from adapted_dbn.data.linear_inputs import LinearInputs, apply_linear_inputs, fit_linear_inputs
from adapted_dbn.data.sparse import is_sparse
from adapted_dbn.engine.likelihood_scoring import LikelihoodScorer
from adapted_dbn.engine.stages import Trial
from adapted_dbn.models.groups import Group, Groups
from adapted_dbn.platform.memory import require_memory
from adapted_dbn.settings import Settings
from adapted_dbn.training.batches import UNLABELLED, Rows, TrialData, round_up_to_bucket

_MAX_PADDED_CELLS = 10**7  # Beyond this, a copy costs more than a compilation.


class Inputs:
    """A source of encoded training data."""

    def get_trial_data(self, name: str, settings: Settings) -> TrialData:
        """Return the set `name`, which is a `Trial.data`, encoded for `settings`."""
        raise NotImplementedError

    def collect_trial_data(self, trials: Iterable[Trial]) -> dict[str, TrialData]:
        """Return the data that `trials` read, keyed by `Stage.data` as `run_stages` expects."""
        references = (
            (trial, name) for trial in trials for name in (trial.data, trial.pretrained_on)
        )
        distinct = {
            trial.format_inputs_key(name): (name, trial.settings)
            for trial, name in references
            if name is not None
        }
        return {key: self.get_trial_data(*request) for key, request in distinct.items()}


class ClassifierInputs(Inputs):
    """Labelled sets. Bins are fitted and applied lazily, once for each distinct array."""

    def __init__(self, sets: Mapping[str, TrialData], encoder: Encoder | None = None) -> None:
        """Store `sets`, which `encoder` produced. The first set's pretraining rows fit the bins."""
        self.sets = sets
        self._encoder = encoder
        self._bins: dict[int, Bins] = {}
        self._binned: dict[tuple[int, int], np.ndarray] = {}
        self._linear_inputs: dict[int, LinearInputs | None] = {}
        self._extended: dict[tuple[int, bool], np.ndarray] = {}  # By the binned array's `id`.

    def collect_trial_data(self, trials: Iterable[Trial]) -> dict[str, TrialData]:
        trials = list(trials)
        extended = {
            trial.stage.data: self._get_finetuning_data(trial)
            for trial in trials
            if trial.settings.linear_inputs or trial.settings.padded_inputs
        }
        labelled = {
            trial.pretraining.data: self._get_labelled_data(trial)
            for trial in trials
            if trial.settings.pretrain_rows == "labelled"
        }
        return super().collect_trial_data(trials) | extended | labelled

    def _get_labelled_data(self, trial: Trial) -> TrialData:
        """Return the labelled rows with their weights in pretraining, without class weights."""
        data = self.get_trial_data(trial.data, trial.settings)
        weight = data.pretraining.weight
        if weight is not None:
            weight = weight[data.pretraining.y != UNLABELLED]
        return TrialData(dataclasses.replace(data.train, weight=weight))

    def get_linear_inputs(self, settings: Settings) -> LinearInputs | None:
        """Return the map that `settings` request, unless the rows are sparse or have no numbers."""
        x = next(iter(self.sets.values())).pretraining.x
        if not (settings.linear_inputs or settings.padded_inputs) or is_sparse(x):
            return None
        if settings.bins not in self._linear_inputs:
            self._linear_inputs[settings.bins] = fit_linear_inputs(x, self.get_bins(settings.bins))
        inputs = self._linear_inputs[settings.bins]
        return inputs if inputs is None or settings.linear_inputs else inputs.to_padding()

    def _get_finetuning_data(self, trial: Trial) -> TrialData:
        data = self.get_trial_data(trial.data, trial.settings)
        if (inputs := self.get_linear_inputs(trial.settings)) is None:
            return data

        def extend_rows(rows: Rows) -> Rows:
            if (key := (id(rows.x), trial.settings.linear_inputs)) not in self._extended:
                require_training_memory(len(rows.y), rows.x.shape[1] + inputs.appended_count)
                self._extended[key] = apply_linear_inputs(inputs, rows.x)
            x = self._extended[key]
            return dataclasses.replace(rows, x=x, linear_count=inputs.appended_count)

        return TrialData(*(rows and extend_rows(rows) for rows in data))  # type: ignore[arg-type]

    def get_bins(self, count: int) -> Bins | None:
        if count and count not in self._bins:
            x = next(iter(self.sets.values())).pretraining.x
            self._bins[count] = fit_bins(np.asarray(x), count)
        return self._bins.get(count)

    def get_trial_data(self, name: str, settings: Settings) -> TrialData:
        def encode_rows(rows: Rows) -> Rows:
            bins = self.get_bins(settings.bins)
            width = rows.x.shape[1]
            groups = build_groups(self._encoder, width, bins) if settings.visible == "mixed" else ()
            return dataclasses.replace(rows, x=self._apply_bins(rows, settings.bins), groups=groups)

        return TrialData(*(rows and encode_rows(rows) for rows in self.sets[name]))  # type: ignore[arg-type]

    def _apply_bins(self, rows: Rows, count: int) -> np.ndarray:
        if (bins := self.get_bins(count)) is None:
            return rows.x  # type: ignore[return-value]
        if (key := (id(rows.x), count)) not in self._binned:
            shape = len(rows.y), len(bins.column)
            require_memory(f"{shape[0]:,} rows in {shape[1]:,} bins", 8.0 * shape[0] * shape[1])
            self._binned[key] = np.empty(shape, np.float32)
            for block in iter_row_blocks(*shape):
                self._binned[key][block] = binned(bins, rows.x[block])
        return self._binned[key]


class DensityInputs(Inputs):
    """Unlabelled sets, which are the same rows with different weights."""

    def __init__(
        self,
        parts: Sequence[Cells],
        data_kind: DataKind,
        weights: Mapping[str, np.ndarray | None],
        encoders: Mapping[int, Encoder | None] | None = None,
        image_shape: tuple[int, ...] | None = None,
        counted_rows: np.ndarray | slice = slice(None),
    ) -> None:
        """Store the rows as `parts`, with `weights` by set name and `encoders` by bin count.

        An encoder that is not in `encoders` is fitted on the first part with the first weights.
        Only its rows `counted_rows` count towards a common value.
        """
        self._parts = parts
        self._data_kind = data_kind
        self._weights = weights
        self._image_shape = image_shape
        self._counted_rows = counted_rows
        self._encoders = dict(encoders or {})
        self._rows: dict[int, Rows] = {}

    def get_encoder(self, bins: int) -> Encoder | None:
        if bins not in self._encoders:
            cells = self._parts[0]
            weight = next(iter(self._weights.values()))
            weight = None if weight is None else weight[: cells.count]
            self._encoders[bins] = fit_density_encoder(
                cells, bins, self._data_kind, weight, self._counted_rows
            )
        return self._encoders[bins]

    def get_trial_data(self, name: str, settings: Settings) -> TrialData:
        if settings.bins not in self._rows:
            self._rows[settings.bins] = self._encode_parts(self.get_encoder(settings.bins))
        rows = self._rows[settings.bins]
        groups = rows.groups if settings.visible == "mixed" else ()
        return TrialData(dataclasses.replace(rows, weight=self._weights[name], groups=groups))

    def make_scorer(self, trial: Trial) -> LikelihoodScorer:
        """Return a likelihood scorer with the encoder and weighted mean of `trial`'s rows."""
        rows = self.get_trial_data(trial.data, trial.settings).train
        weight = np.ones(len(rows.y), "f") if rows.weight is None else np.asarray(rows.weight)
        x: Any = rows.x
        observed_weight = weight @ np.isfinite(x) if rows.has_gaps else weight.sum()
        weighted_sum = weight @ (np.nan_to_num(x) if rows.has_gaps else x)
        mean = (weighted_sum / np.maximum(observed_weight, 1e-30)).astype("f")
        return LikelihoodScorer(self.get_encoder(trial.settings.bins), mean)

    def _encode_parts(self, encoder: Encoder | None) -> Rows:
        count = sum(cells.count for cells in self._parts)
        width = encoder.width if encoder else self._parts[0].numbers.shape[1]
        if not is_sparse(self._parts[0].numbers):
            require_training_memory(count, width)
        parts = [
            encode_cells(encoder, c) if encoder else np.float32(c.numbers) for c in self._parts
        ]
        x: Any = np.concatenate(parts) if parts[1:] else parts[0]
        return Rows(
            x,
            np.zeros(count, np.int32),
            0,
            None,
            build_groups(encoder, width),
            contains_nan(x),
            image_shape=self._image_shape,
        )


def pad_rows(sets: Mapping[str, TrialData], batch_size: int) -> dict[str, TrialData]:
    """Pad the training rows to a bucket size, so that tables of similar size share programs."""
    padded_arrays: dict[int, np.ndarray] = {}  # By `id`, as sets share arrays.

    def pad_array(array: np.ndarray) -> np.ndarray:
        if id(array) not in padded_arrays:
            padding = [(0, round_up_to_bucket(len(array)) - len(array))] + [(0, 0)] * (
                array.ndim - 1
            )
            padded_arrays[id(array)] = np.pad(array, padding)
        return padded_arrays[id(array)]

    def pad_row_set(rows: Rows) -> Rows:
        is_small = isinstance(rows.x, np.ndarray) and rows.x.size <= _MAX_PADDED_CELLS
        if len(rows.y) < batch_size or not is_small:
            return rows
        count = np.asarray(len(rows.y), np.int32)
        return dataclasses.replace(jax.tree.map(pad_array, rows), count=count)

    return {
        name: data._replace(
            train=pad_row_set(data.train),
            with_unlabelled=data.with_unlabelled and pad_row_set(data.with_unlabelled),
        )
        for name, data in sets.items()
    }


def require_training_memory(rows: int, width: int) -> None:
    """Raise `InputError` unless raw, encoded and device copies of the rows fit in memory."""
    require_memory(f"training on {rows:,} × {width:,} rows", 12.0 * rows * width)


def build_groups(encoder: Encoder | None, width: int, bins: Bins | None = None) -> Groups:
    """Return the visible groups of `width` encoded units, optionally discretized by `bins`."""
    bin_counts = np.bincount(bins.column).tolist() if bins else [1] * width
    if encoder is None:
        return tuple(Group("ordinal", count) for count in bin_counts)
    groups = []
    for index, (column, units) in enumerate(zip(encoder.columns, encoder.units, strict=True)):
        if index in encoder.marginals:
            groups.append(Group("ordinal", len(units)))
        elif column.kind == "category" and units:
            groups.append(Group("categorical", sum(bin_counts[unit] for unit in units)))
        else:
            groups += (Group("ordinal", bin_counts[unit]) for unit in units)
    return tuple(groups)
