"""An incremental encoder for `partial_fit`. Its units are fixed, and its ranges grow."""

import dataclasses

import numpy as np

from adapted_dbn.data.cells import Cells
from adapted_dbn.data.encoding.density_encoder import fit_density_encoder
from adapted_dbn.data.encoding.encoder import Column, Encoder, find_non_binary_columns
from adapted_dbn.data.encoding.scaler import fit_scaler, make_identity_scaler, widen_scaler
from adapted_dbn.data.kinds import DataKind

# A median and a scale estimated from fewer rows would compress later batches.
_MIN_ROWS_FOR_SOFTSIGN = 100


def update_stream_encoder(
    encoder: Encoder | None,
    cells: Cells,
    is_first: bool,
    bins: int,
    data_kind: DataKind,
    counted_rows: np.ndarray | slice = slice(None),
) -> Encoder | None:
    """Return `encoder` updated with the batch `cells`, or None while all rows lie in [0, 1]."""
    x = cells.numbers
    if (
        encoder is None
        and not (cells.values or bins)
        and 0 <= np.fmin.reduce(x, None) <= np.fmax.reduce(x, None) <= 1
    ):
        return None
    if is_first:
        initial = fit_density_encoder(cells, bins, data_kind, None, counted_rows, is_stream=True)
        is_reliable = len(x) >= _MIN_ROWS_FOR_SOFTSIGN or not initial.scaler.bend.any()
        return (
            initial
            if is_reliable
            else dataclasses.replace(initial, scaler=fit_scaler(initial.training_range))
        )
    return _widen_encoder(encoder or make_identity_encoder(x.shape[1]), x)


def make_identity_encoder(width: int) -> Encoder:
    return Encoder((Column("number"),) * width, make_identity_scaler(width))


def _widen_encoder(encoder: Encoder, x: np.ndarray) -> Encoder:
    if encoder.categorical:
        x = np.where(np.isin(range(x.shape[1]), encoder.categorical), np.nan, x)
    observed = np.vstack([encoder.training_range, x])
    columns = list(encoder.columns)
    for n in np.flatnonzero(find_non_binary_columns(observed)):
        columns[n] = columns[n]._replace(kind="number")
    scaler = widen_scaler(encoder.scaler, x)
    return dataclasses.replace(encoder, columns=tuple(columns), scaler=scaler)
