"""Decode visible units back to the columns of the input table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from adapted_dbn.data.dtypes import cast_values
from adapted_dbn.data.encoding.encoder import Column, Encoder
from adapted_dbn.data.encoding.marginals import compute_expected_values, sample_values
from adapted_dbn.data.encoding.scaler import unscale

RARE_CATEGORY = "(rare)"  # The decoded value of the unit that rare categories share.
# Gives a mean of 0.5 a standard deviation of 1/6, like a normal column scaled from ±3 std.
_BETA_CONCENTRATION = 8


def decode_columns(
    encoder: Encoder, encoded: np.ndarray, random: np.random.Generator | None = None
) -> list[np.ndarray]:
    """Return each input column's values. A category takes the value of its highest unit.

    A binned column takes its expected value or, with `random`, a value sampled within its bin.
    """
    width = encoder.width
    numbers = unscale(encoder.scaler, encoded[:, [min(u.start, width - 1) for u in encoder.units]])
    is_integer = ((numbers % 1 == 0) & (abs(numbers) < 2**53)).all(0) & encoder.keeps_missing_values
    for index, marginal in encoder.marginals.items():
        levels = encoded[:, encoder.units[index]].astype(float)
        numbers[:, index] = (
            sample_values(marginal, levels, random)
            if random
            else compute_expected_values(marginal, levels)
        )
        is_integer[index] = marginal.is_rounded and marginal.step % 1 == 0
    columns = []
    for index, (column, units) in enumerate(zip(encoder.columns, encoder.units, strict=True)):
        values = numbers[:, index].astype(np.int64 if is_integer[index] else float)
        columns.append(_decode_column(column, encoded[:, units.start : units.stop], values))
    return columns


def decode_table(
    encoder: Encoder,
    encoded: np.ndarray,
    names: Sequence[str] | None = None,
    random: np.random.Generator | None = None,
) -> pd.DataFrame:
    """Return `decode_columns` as a DataFrame, with the dtypes of the training columns.

    Without `random` the numbers are means, which an integer or boolean dtype would round.
    """
    columns = {}
    for index, values in enumerate(decode_columns(encoder, encoded, random)):
        has_dtype = encoder.types and encoder.types[index].dtype
        if has_dtype and (random or encoder.columns[index].is_categorical):
            columns[index] = cast_values(values, encoder.types[index])
        else:
            columns[index] = pd.Series(values.tolist() if values.dtype == object else values)
    frame = pd.DataFrame(columns)
    return frame if names is None else frame.set_axis(list(names), axis=1)


def decode_to_input_format(
    encoder: Encoder | None,
    encoded: np.ndarray,
    names: Sequence[str] | None,
    is_table: bool,
    random: np.random.Generator | None = None,
) -> np.ndarray | pd.DataFrame:
    """Decode to a DataFrame for categories or a table of named columns, and else to an array."""
    if encoder is None:
        return encoded
    if (is_table and names and encoder.types) or any(column.values for column in encoder.columns):
        return decode_table(encoder, encoded, names, random)
    if encoder.only_scales:
        return unscale(encoder.scaler, encoded)
    return np.stack(decode_columns(encoder, encoded, random), axis=1, dtype=float)


def _decode_column(column: Column, units: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    if not column.width:
        return np.full(len(units), np.nan)
    if column.kind == "category":
        states = [*column.values, *[RARE_CATEGORY] * column.rare, *[None] * column.gaps]
        return np.array(states, object)[units.argmax(1)]
    values = numbers
    if column.values:
        values = np.array(column.values, object)[(units[:, 0] > 0.5).astype(int)]
    return np.where(units[:, -1] > 0.5, np.nan, values) if column.gaps else values


def sample_categories(
    encoder: Encoder, samples: np.ndarray, means: np.ndarray, seed: int
) -> np.ndarray:
    """Resample each categorical column of `samples` as one-hot, in proportion to `means`.

    Independently sampled units can activate no category, or several.
    """
    samples = samples.copy()
    rng = np.random.default_rng(seed)
    for column, units in zip(encoder.columns, encoder.units, strict=True):
        if column.kind == "category" and units:
            samples[:, units] = _sample_one_hot(means[:, units], rng)
    return samples


def replace_rare_categories(
    encoder: Encoder, units: np.ndarray, means: np.ndarray, rng: np.random.Generator | None
) -> np.ndarray:
    """Switch off the rare units, which have no value to decode to.

    With `rng`, a row that had one on gets a common category, sampled in proportion to `means`.
    """
    units = units.copy()
    for column, unit_range in zip(encoder.columns, encoder.units, strict=True):
        if column.rare:
            common = slice(unit_range.start, unit_range.start + len(column.values))
            if rng:
                rows = np.flatnonzero(units[:, common.stop] > 0.5)
                units[rows, common] = _sample_one_hot(means[rows, common], rng)
            units[:, common.stop] = 0
    return units


def _sample_one_hot(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    categories = (weights.clip(1e-30) / rng.exponential(size=weights.shape)).argmax(1)
    return categories[:, None] == np.arange(weights.shape[1])


def find_scaled_units(encoder: Encoder) -> list[int]:
    """Return the units that each hold a whole real column, whose 0 and 1 are its extremes."""
    return [
        encoder.units[index].start
        for index, column in enumerate(encoder.columns)
        if column.kind == "number" and index not in encoder.marginals
    ]


def sample_levels(means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample continuous values in [0, 1] with these `means`, in place of bits."""
    means = means.clip(1e-6, 1 - 1e-6)
    return rng.beta(_BETA_CONCENTRATION * means, _BETA_CONCENTRATION * (1 - means))
