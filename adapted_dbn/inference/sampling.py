"""Samples, Gibbs steps and reconstructions from a saved model, decoded to its input columns."""

import numbers
import weakref
from typing import Any

import jax
import numpy as np
from jax import Array

from adapted_dbn.data.bins import decode_bins
from adapted_dbn.data.cells import Cells
from adapted_dbn.data.encoding.decoding import (
    decode_table,
    decode_to_input_format,
    find_scaled_units,
    replace_rare_categories,
    sample_categories,
    sample_levels,
)
from adapted_dbn.data.encoding.encoder import contains_nan
from adapted_dbn.data.encoding.streaming import make_identity_encoder
from adapted_dbn.data.sparse import compute_range_rows
from adapted_dbn.errors import InputError
from adapted_dbn.inference.prediction import (
    get_class_codes,
    get_data_mean,
    load_bins,
    load_rbms,
    map_in_threads,
    map_rows,
)
from adapted_dbn.models import gaps, prng, sampling
from adapted_dbn.models.chains import get_coldest_chains, gibbs_step
from adapted_dbn.models.rbm import (
    RBMParams,
    hidden_probabilities,
    sample_hidden,
    sample_visible,
    visible_mean,
)
from adapted_dbn.platform.jit_cache import run_compiled_function
from adapted_dbn.platform.memory import require_memory
from adapted_dbn.serialization.encoders import load_encoder
from adapted_dbn.serialization.model_file import SavedModel

# Chains are resampled by importance weight, so even a few samples need many chains.
_BLOCK_CHAINS = (256, 1024)
_COMPONENT_COUNT = 3 * _BLOCK_CHAINS[0]  # In the blocks of a small sample, to share its program.
_COMPONENT_STEPS = 200
_VISIBLE_STREAM = np.int32(2**31 - 1)  # Distinct from every block offset.
_COMPONENT_MEANS: weakref.WeakKeyDictionary[SavedModel, np.ndarray] = weakref.WeakKeyDictionary()


def _require_nonnegative_integers(**values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, numbers.Integral) or not 0 <= int(value) < 2**31:
            raise InputError(f"{name} must be an integer from 0 to {2**31 - 1}; got {value!r}")


def sample_rows(
    model: SavedModel, count: int, steps: int, means: bool, seed: int, *conditioning: Any
) -> Any:
    """Sample `count` rows: a DataFrame or an array, as `decode_to_input_format` decides.

    `conditioning` is empty, or the class code and `p` of the label to sample.
    """
    return decode_rows(model, sample_means(model, count, steps, seed, *conditioning), means, seed)


def sample_table(model: SavedModel, count: int, steps: int, seed: int, *conditioning: Any) -> Any:
    """Sample `count` rows as a DataFrame, with the dtypes of the training columns."""
    return decode_samples(model, sample_means(model, count, steps, seed, *conditioning), seed)


def decode_samples(model: SavedModel, means: np.ndarray, seed: int) -> Any:
    """Sample a DataFrame's row from each row of the visible `means`."""
    encoder = load_encoder(model) or make_identity_encoder(model.encoded_width)
    return decode_table(
        encoder, _sample_columns(model, means, seed), model.feature_names, _make_rng(seed)
    )


def get_label_conditioning(
    model: SavedModel, labels: list[Any], label: Any
) -> tuple[np.ndarray, float]:
    """Return the class code and `p` that condition samples on `label`."""
    if (codes := get_class_codes(model)) is None:
        raise InputError(
            "label requires a method with a code that does not depend on the row, such as prop1; "
            f"got method {model.method!r}"
        )
    if label not in labels:
        raise InputError(f"label must be one of {labels}; got {label!r}")
    strongest_p = min(p for p in map(model.settings.get, ("p", "p_final")) if p is not None)
    return codes[labels.index(label)], strongest_p


def sample_means(
    model: SavedModel, count: int, steps: int, seed: int, *conditioning: Any
) -> np.ndarray:
    """Sample `count` hidden states and return the first RBM's visible means for them."""
    rbms = load_rbms(model)
    _check_sampling_arguments(rbms[0], count, steps)
    # A classifier's RBMs are trained as feature extractors, and are accurate only near the data.
    if model.kind == "classifier":
        key = jax.random.key(seed)
        return np.array(
            run_compiled_function(
                _sample_by_gibbs, key, rbms, steps, *conditioning, static=(count,)
            )
        )
    return _sample_annealed_means(model, rbms, count, steps, seed)


def sample_clamped_means(
    model: SavedModel, units: np.ndarray, count: int, steps: int, seed: int
) -> np.ndarray:
    """Sample the first RBM's visible means, conditional on those `units` that are not NaN."""
    rbm = load_rbms(model)[0]
    _check_sampling_arguments(rbm, count, steps)
    clamped = run_compiled_function(gaps.clamp_visible_units, rbm, units, get_data_mean(model))
    means = _sample_annealed_means(model, (jax.device_get(clamped),), count, steps, seed)
    return np.where(np.isnan(units), means, units)


def get_component_means(model: SavedModel) -> np.ndarray:
    """Return the first RBM's visible means for many of its hidden states, sampled at first use.

    Chains for missing values start from these; see `gaps.init_chains`.
    """
    if model not in _COMPONENT_MEANS:
        _COMPONENT_MEANS[model] = _sample_annealed_means(
            model, load_rbms(model)[:1], _COMPONENT_COUNT, _COMPONENT_STEPS, seed=0
        )
    return _COMPONENT_MEANS[model]


def _check_sampling_arguments(rbm: RBMParams, count: int, steps: int) -> None:
    _require_nonnegative_integers(count=count, steps=steps)
    require_memory(f"{count:,} samples", 16.0 * count * sum(rbm.weights.shape))


def _sample_annealed_means(
    model: SavedModel, rbms: tuple[RBMParams, ...], count: int, steps: int, seed: int
) -> np.ndarray:
    """Sample from `rbms`, which stand for the lowest layers of `model`."""
    top = len(rbms) - 1
    block_size = _BLOCK_CHAINS[count > 3 * _BLOCK_CHAINS[0]]
    chains = model.extras.get(f"chains_{top}")
    mean = model.extras.get(f"mean_{top}") if top else get_data_mean(model)

    def sample_block(offset: int) -> np.ndarray:
        means = run_compiled_function(
            _sample_by_annealing,
            jax.random.key(seed),
            np.int32(offset),
            rbms,
            steps,
            mean,
            None if chains is None else get_coldest_chains(chains),
            static=(block_size,),
        )
        return np.asarray(means)

    blocks = map_in_threads(sample_block, range(0, max(count, 1), block_size))
    # Shuffle, because resampling makes adjacent chains correlated.
    return np.random.RandomState(seed).permutation(np.concatenate(blocks))[:count]


def compute_chain_means(rbm: RBMParams, chains: np.ndarray) -> np.ndarray:
    """Return the visible means of the persistent `chains` of `rbm`."""
    return map_rows(_propagate_down, (rbm,), get_coldest_chains(chains), is_encoded=True)


def _sample_by_gibbs(count: int, key: Array, rbms: Any, *arguments: Any) -> Array:
    return sampling.sample_means(key, rbms, count, *arguments)


def _sample_by_annealing(count: int, key: Array, block: Array, rbms: Any, *arguments: Any) -> Array:
    return sampling.annealed_means(prng.fold_in(key, block), rbms, count, *arguments)


def sample_visible_units(model: SavedModel, means: np.ndarray, seed: int) -> np.ndarray:
    key = run_compiled_function(prng.fold_in, jax.random.key(seed), _VISIBLE_STREAM)
    return map_rows(_sample_visible_block, load_rbms(model)[0], means, key=key, is_encoded=True)


def _sample_visible_block(rbm: RBMParams, means: Array, key: Array) -> Array:
    return sample_visible(key, rbm, means)


def _merge_bins(model: SavedModel, units: np.ndarray) -> np.ndarray:
    bins = load_bins(model)
    return decode_bins(bins, units) if bins else units


def _sample_columns(model: SavedModel, means: np.ndarray, seed: int) -> np.ndarray:
    units = sample_visible_units(model, means, seed)
    if (encoder := load_encoder(model)) is None:
        return _merge_bins(model, units)
    rng = np.random.default_rng([seed, 2])
    if has_scaled_numbers(model):
        units = _soften_scaled_units(model, find_scaled_units(encoder), units, means, rng)
    rows = _merge_bins(model, units)
    if not encoder.categorical:
        return rows
    means = _merge_bins(model, means)
    if not model.groups:
        rows = sample_categories(encoder, rows, means, seed)
    return rows if model.has_raw_samples else replace_rare_categories(encoder, rows, means, rng)


def has_scaled_numbers(model: SavedModel) -> bool:
    """Return whether a scaled column is a number, and not a probability as a pixel is."""
    has_bits = model.settings.get("visible", "binary") in ("binary", "mixed")
    return model.data_kind == "table" and has_bits and not model.has_raw_samples


def _soften_scaled_units(
    model: SavedModel,
    features: list[int],
    units: np.ndarray,
    means: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Replace the highest active unit of each of `features`, or else its lowest, by a fraction.

    Bits alone decode to a column's extremes or quantiles, which are values of training rows.
    """
    bins = load_bins(model)
    unit_features = bins.column if bins else np.arange(units.shape[1])
    starts = np.flatnonzero(np.diff(unit_features, prepend=-1))
    active_indices = np.where(units > 0.5, np.arange(units.shape[1], dtype=np.int32), 0)
    highest = np.maximum(np.maximum.reduceat(active_indices, starts, axis=1), starts)[:, features]
    units = units.copy()
    np.put_along_axis(units, highest, sample_levels(np.take_along_axis(means, highest, 1), rng), 1)
    return units


def _make_rng(seed: int) -> np.random.Generator:
    """Create the generator for values within bins, independent of `sample_categories`' stream."""
    return np.random.default_rng([seed, 1])


def decode_rows(model: SavedModel, means: np.ndarray, as_means: bool, seed: int) -> Any:
    encoder = load_encoder(model)
    rows = _merge_bins(model, means) if as_means else _sample_columns(model, means, seed)
    if as_means and encoder and not model.has_raw_samples:
        rows = replace_rare_categories(encoder, rows, rows, None)
    rng = None if as_means else _make_rng(seed)
    is_table = model.data_kind == "table"
    return decode_to_input_format(encoder, rows, model.feature_names, is_table, rng)


def run_gibbs_steps(model: SavedModel, cells: Cells, steps: int, seed: int) -> Any:
    """Return the rows of `cells` after `steps` Gibbs steps in the first RBM."""
    _require_nonnegative_integers(steps=steps)
    if steps < 1:
        raise InputError(f"steps must be at least 1; got {steps}")
    encoder = load_encoder(model)
    has_missing = contains_nan(compute_range_rows(cells.numbers))
    guess = get_component_means(model) if has_missing else get_data_mean(model)
    params = load_rbms(model)[0], guess, np.int32(steps)
    means = map_rows(_compute_gibbs_means, params, cells, encoder, key=jax.random.key(seed))
    return decode_rows(model, means, False, seed)


def _compute_gibbs_means(params: tuple[RBMParams, Array, Any], rows: Array, key: Array) -> Array:
    rbm, guess, steps = params
    start = gaps.init_chains(prng.fold_in(key, steps), rbm, rows, guess)
    hidden = hidden_probabilities(rbm, start)

    def run_gibbs_step(index: Array, hidden: Array) -> Array:
        return gibbs_step(prng.fold_in(key, index), rbm, hidden).hidden

    hidden = jax.lax.fori_loop(1, steps, run_gibbs_step, hidden)
    return visible_mean(rbm, sample_hidden(prng.fold_in(key, 0), rbm, hidden))


def reconstruct_from_hidden(model: SavedModel, hidden: np.ndarray) -> Any:
    """Decode the visible mean for each row of `hidden`, the top layer's activations."""
    return decode_rows(
        model, map_rows(_propagate_down, load_rbms(model), hidden, is_encoded=True), True, 0
    )


def _propagate_down(rbms: tuple[RBMParams, ...], hidden: Array) -> Array:
    for rbm in reversed(rbms):
        hidden = visible_mean(rbm, hidden)
    return hidden
