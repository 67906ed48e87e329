"""The encoder of a density model, which samples columns and computes their likelihood.

Unlike a classifier's encoder, it keeps every common category and encodes a missing value as NaN.
"""

import math

import numpy as np

from adapted_dbn.data.cells import Cells, iter_row_blocks
from adapted_dbn.data.encoding.categories import (
    UNKNOWN,
    compute_min_count,
    find_value_indices,
    sort_values,
)
from adapted_dbn.data.encoding.encoder import (
    Column,
    Encoder,
    contains_nan,
    find_non_binary_columns,
    fit_categories,
    require_units,
    select_column_types,
)
from adapted_dbn.data.encoding.marginals import (
    Marginal,
    compute_log_density_in_bin,
    compute_log_tail,
    encode_thermometer,
    fit_marginal,
    sample_values,
)
from adapted_dbn.data.encoding.scaler import (
    Scaler,
    compute_log_slope,
    fit_scaler,
    make_identity_scaler,
    scale,
)
from adapted_dbn.data.kinds import DataKind
from adapted_dbn.data.sparse import compute_range_rows, is_sparse

_SAMPLE_ROWS = 4096


def find_real_columns(cells: Cells) -> np.ndarray:
    """Return the indices of the numeric columns with more than two distinct values."""
    return np.setdiff1d(
        np.flatnonzero(find_non_binary_columns(compute_range_rows(cells.numbers))),
        list(cells.values),
    )


def fit_density_encoder(
    cells: Cells,
    bins: int,
    data_kind: DataKind,
    weight: np.ndarray | None = None,
    counted_rows: np.ndarray | slice = slice(None),
    is_stream: bool = False,
) -> Encoder:
    """Fit a density encoder. With `bins=0`, a real column is one unit, scaled into [0, 1].

    Only the rows `counted_rows` count towards a common value. With `is_stream`, a column of
    one or two numbers is scaled even if they are rare, as later batches may widen its range.
    """
    x = compute_range_rows(cells.numbers)
    real_columns = find_real_columns(cells).tolist()
    bounds = np.array([np.fmin.reduce(x), np.fmax.reduce(x)], float)
    scaler = _fit_density_scaler(cells.numbers, data_kind)
    # A constant 0 or 1 is binary, and a greyscale pixel with two observed values is not.
    is_bit = np.isin(scale(scaler, bounds), (0, 1)).all(0) & ~find_non_binary_columns(x)
    columns = [Column("two-valued" if bit else "number") for bit in is_bit]
    binned_columns = real_columns if bins else []
    empty_columns = np.flatnonzero(np.isnan(bounds[0])).tolist()
    is_dense_table = data_kind == "table" and not (is_stream or is_sparse(cells.numbers))
    if is_dense_table and (bins or not real_columns):
        # One unit would store and sample these values exactly.
        for n in _find_rare_bounds(cells, bounds, real_columns, counted_rows):
            (binned_columns if bounds[0, n] < bounds[1, n] else empty_columns).append(n)
    is_counted = np.zeros(cells.count, bool)
    is_counted[counted_rows] = True
    marginals = {}
    for n in sorted(binned_columns):
        rows = ~np.isnan(x[:, n])
        row_weights = None if weight is None else weight[rows] + 1e-9
        marginals[n] = fit_marginal(x[rows, n], bins, row_weights, is_counted[rows])
        columns[n] = Column("number")
        _set_column_scaler(scaler, n, _fit_marginal_scaler(marginals[n], x[rows, n]))
    for n in empty_columns:
        columns[n] = Column("category")
        _set_column_scaler(scaler, n, make_identity_scaler(1))
    for n, column in _fit_density_categories(cells, data_kind, counted_rows).items():
        columns[n] = column
    types = select_column_types(cells, columns)
    encoder = Encoder(tuple(columns), scaler, marginals, cells.count, types)
    return require_units(encoder, cells.count)


def _fit_density_categories(
    cells: Cells, data_kind: DataKind, counted_rows: np.ndarray | slice
) -> dict[int, Column]:
    """Return each categorical column's encoding. Each site of an alignment has its alphabet."""
    if data_kind == "sequences":
        alphabet = sort_values({value for values in cells.values.values() for value in values})
        return dict.fromkeys(cells.values, Column("category", alphabet))
    return {n: fit_categories(cells, n, counted_rows) for n in cells.values}


def _find_rare_bounds(
    cells: Cells, bounds: np.ndarray, real_columns: list[int], counted_rows: np.ndarray | slice
) -> list[int]:
    """Return the columns of one or two numbers, of which one is rare and not -1, 0 or 1."""
    is_informative = ~np.isin(bounds, (-1, 0, 1)) & ~np.isnan(bounds)
    rare_columns = []
    for n in np.setdiff1d(np.flatnonzero(is_informative.any(0)), [*real_columns, *cells.values]):
        numbers = cells.numbers[:, n][counted_rows]
        counts = (numbers[:, None] == bounds[is_informative[:, n], n]).sum(0)
        if counts.min() < compute_min_count(int(np.count_nonzero(~np.isnan(numbers)))):
            rare_columns.append(int(n))
    return rare_columns


def _fit_marginal_scaler(marginal: Marginal, numbers: np.ndarray) -> Scaler:
    """Fit the scaler, which only range checks read, to samples: `numbers` may be rare values."""
    levels = encode_thermometer(marginal, numbers[:: 1 + len(numbers) // _SAMPLE_ROWS])
    samples = sample_values(marginal, levels, np.random.default_rng(0))
    return fit_scaler(np.append(samples, marginal.bounds)[:, None])


def _set_column_scaler(scaler: Scaler, index: int, column_scaler: Scaler) -> None:
    for entries, (entry,) in zip(scaler, column_scaler, strict=True):
        entries[index] = entry


def _fit_density_scaler(x: np.ndarray, data_kind: DataKind) -> Scaler:
    """Fit a scaler that is the identity on 0/1 columns, even constant, and images in [0, 1]."""
    low = np.fmin.reduce(compute_range_rows(x))
    high = np.fmax.reduce(compute_range_rows(x))
    is_bit = np.isin(low, (0, 1)) & np.isin(high, (0, 1))
    if is_bit.all() or (low.min() >= 0 and high.max() <= 1 and data_kind == "images"):
        return make_identity_scaler(x.shape[1])
    if contains_nan(x):
        subsample = x[:: 1 + len(x) // _SAMPLE_ROWS]
        medians = np.nan_to_num(
            np.ma.median(np.ma.masked_invalid(subsample), 0).filled(np.nan), nan=0
        )
        x = np.where(np.isnan(x), np.nan_to_num(medians.clip(low, high)), x)
    fitted = fit_scaler(x)
    pairs = zip(make_identity_scaler(x.shape[1]), fitted, strict=True)
    return Scaler(
        *(
            np.where(is_bit & (fitted.bend == 0), identity_field, fitted_field)
            for identity_field, fitted_field in pairs
        )
    )


def compute_log_density_given_units(
    encoder: Encoder | None, cells: Cells, is_density: bool
) -> np.ndarray:
    """Return, per row, the log-density of `cells` minus the log-probability of their units.

    With `is_density`, the units are real-valued, so the log-Jacobian of the scaler is included.
    """
    log_density = np.zeros(cells.numbers.shape[0])
    if encoder is None:
        return log_density
    for n, marginal in encoder.marginals.items():
        log_density += compute_log_density_in_bin(marginal, cells.numbers[:, n].astype(float))
    for n in (n for n in encoder.categorical if encoder.units[n]):
        value_indices = np.array(find_value_indices(encoder.columns[n].values, cells.values[n]))
        # Rare and unknown categories share the rare unit's probability. Without that unit, an
        # unknown category is marginalized, and gets about one row's probability.
        share_count = 1 + (encoder.columns[n].rare_count or encoder.rows)
        log_density -= cells.map_categories(n, value_indices == UNKNOWN, 0) * math.log(share_count)
    scaled = np.setdiff1d(range(len(encoder.columns)), [*encoder.marginals, *encoder.categorical])
    scaler = Scaler(*(field[scaled] for field in encoder.scaler))
    low, high = encoder.training_range[:, scaled]
    tail_scale = np.where(high > low, high - low, np.maximum(abs(high), 1)) / 10
    for rows in iter_row_blocks(len(log_density), len(encoder.columns)) if len(scaled) else ():
        x = cells.get_dense_rows(rows)[:, scaled]
        if is_density:
            log_density[rows] += np.nansum(compute_log_slope(scaler, x.clip(low, high)), 1)
        if (np.fmin.reduce(x) < low).any() or (np.fmax.reduce(x) > high).any():
            log_density[rows] += compute_log_tail(np.maximum(low - x, x - high) / tail_scale).sum(1)
    return log_density
