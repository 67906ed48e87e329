"""The marginal distribution of a real column: ordered bins, each with a fine histogram.

An RBM models the bin of a value, and the histogram models the value given its bin. Samples thus
keep the column's point masses, empty intervals and rounding, and likelihoods are in its units.
Only a common value is a point mass, and no edge is derived from the exact value of a rare one.
"""

import itertools
from typing import NamedTuple

import numpy as np

from adapted_dbn.data.encoding.categories import compute_min_count

_SAMPLE_ROWS = 50_000
_MAX_DECIMALS = 12
_SEGMENT_PENALTY = 3.0  # The log-likelihood gain, in nats, required of each extra segment.
_CANDIDATE_COUNT = 40  # Bounds the number of candidate segment edges in a bin.
_WIDE_INTERVAL_FRACTION = 0.2  # Of the column's range. A longer empty interval gets a cut.


class Marginal(NamedTuple):
    edges: np.ndarray  # Of the histogram segments. They include the bin edges.
    probabilities: np.ndarray  # The probability of each segment given its bin.
    cuts: np.ndarray  # The cut points between bins.
    step: float  # The resolution of the values, and so the width of a point mass.
    is_rounded: bool  # Whether every value is a multiple of the step.
    rows: int  # The number of training values.
    common_values: np.ndarray  # Sorted, and to the last bit as they were in training.

    @property
    def segment_bins(self) -> np.ndarray:
        return np.searchsorted(self.cuts, self.edges[:-1], "right")

    @property
    def bounds(self) -> np.ndarray:
        """The lowest and the highest value that can be sampled."""
        return self.edges[[0, -1]] + np.array([0.5, -0.5]) * self.step


def fit_marginal(
    numbers: np.ndarray,
    bins: int,
    weight: np.ndarray | None = None,
    counted_rows: np.ndarray | slice = slice(None),
) -> Marginal:
    """Fit a marginal to `numbers`, which must have no NaN and at least two distinct values.

    Only the rows `counted_rows` count towards a common value.
    """
    step = _detect_step(numbers)
    distinct, first_rows, indices = np.unique(
        _round_to_step(numbers.astype(float), step), return_index=True, return_inverse=True
    )
    counted_indices = indices[counted_rows]
    min_count = compute_min_count(len(counted_indices))
    is_common = np.bincount(counted_indices, minlength=len(distinct)) >= min_count
    if np.count_nonzero(distinct) == 1 and not is_common[distinct != 0].any():
        step = _detect_step(np.append(numbers, 1))  # The step would be the rare value itself.
    blurred = np.where(is_common, distinct, _blur_values(distinct, min_count, step))[indices]
    weight = np.ones(len(numbers)) if weight is None else weight
    subsample = np.random.RandomState(0).permutation(len(numbers))[:_SAMPLE_ROWS]
    subsample = np.union1d(subsample, [blurred.argmin(), blurred.argmax()])
    values, value_indices = np.unique(blurred[subsample], return_inverse=True)
    counts = np.bincount(value_indices, weight[subsample] / weight[subsample].mean()) + 1e-9
    spacing = np.diff(distinct).min()
    spacing = spacing if is_common.all() else 10 ** np.floor(np.log10(spacing / 2))
    half_step = (step or max(spacing, _compute_min_step(values))) / 2
    bin_starts = _find_bin_starts(values, counts, max(bins, 2))
    previous_values = values[bin_starts - 1]
    spacings = values[bin_starts] - values[bin_starts - 1]
    cuts = previous_values + (spacings // (2 * step) * step + half_step if step else spacings / 2)
    cuts = np.minimum(cuts, values[bin_starts] - half_step) if step else cuts
    bin_bounds = itertools.pairwise([values[0] - half_step, *cuts, values[-1] + half_step])
    margins = _compute_margins(values, min_count, step, half_step)
    margins[np.isin(values, distinct[is_common])] = half_step
    bin_slices = itertools.starmap(slice, itertools.pairwise([0, *bin_starts, len(values)]))
    histograms = (
        _fit_histogram(values[part], counts[part], margins[part], bounds, half_step)
        for part, bounds in zip(bin_slices, bin_bounds, strict=True)
    )
    lows, probabilities = zip(*histograms, strict=True)
    edges = np.append(np.concatenate(lows), values[-1] + half_step)
    # A narrower dtype restores its own values from their decimals.
    common_values = (numbers[first_rows] if numbers.dtype == float else distinct)[is_common]
    return Marginal(
        edges,
        np.concatenate(probabilities),
        cuts,
        2 * half_step,
        step > 0,
        len(numbers),
        common_values,
    )


def _measure_neighbourhoods(values: np.ndarray, neighbour_count: int) -> np.ndarray:
    """Return the distances of the sorted `values` to their n-th lower and higher neighbours.

    The shape is (n_values, 2). A side without any neighbour is infinite.
    """
    indices = np.arange(len(values))[:, None] + [-neighbour_count, neighbour_count]
    distances = abs(values.take(indices, mode="clip") - values[:, None])
    return np.where(distances > 0, distances, np.inf)


def _blur_values(values: np.ndarray, neighbour_count: int, step: float) -> np.ndarray:
    """Round the sorted `values`, within their range, to the scale of their neighbourhoods.

    >>> _blur_values(np.array([41234.56, 48765.43, 52345.67, 9876543.21]), 1, 0.01).tolist()
    [42000.0, 49000.0, 52000.0, 9000000.0]
    """
    distances = _measure_neighbourhoods(values, neighbour_count).min(1)
    exponents = np.floor(np.log10(distances / 2)).clip(-300)
    # Division by a power of ten is exact where multiplication by its reciprocal is not.
    factors = 10.0 ** np.maximum(exponents, 0)
    divisors = 10.0 ** np.maximum(-exponents, 0)
    scale = divisors / factors
    multiples = (values * scale).round()
    multiples = multiples.clip(np.ceil(values[0] * scale), np.floor(values[-1] * scale))
    rounded = _round_to_step(multiples * factors / divisors, step).clip(values[0], values[-1])
    return np.where(factors / divisors > step, rounded, values)


def _compute_margins(
    values: np.ndarray, neighbour_count: int, step: float, half_step: float
) -> np.ndarray:
    """Return the distances from each rare value to its lower and upper candidate edge.

    An edge lies as far from the value as its neighbours on the other side do, or else midway to the
    next value, so that no segment isolates it.
    """
    margins = np.minimum(
        _measure_neighbourhoods(values, 1) / 2,
        _measure_neighbourhoods(values, neighbour_count)[:, ::-1],
    )
    margins[0, 0] = margins[-1, 1] = 0
    return margins // step * step + half_step if step else np.maximum(margins, half_step)


def _compute_min_step(values: np.ndarray) -> float:
    return 8 * float(np.spacing(abs(values).max()))


def _detect_step(numbers: np.ndarray) -> float:
    """Return the largest decimal step that divides all `numbers`, or 0 if there is none.

    >>> _detect_step(np.float32([1.25, 0.5, 14.75])), _detect_step(np.array([np.pi, 1]))
    (0.25, 0.0)
    """
    is_float32 = (np.float32(numbers) == numbers).all()
    relative_tolerance = 2 * np.finfo(np.float32 if is_float32 else float).eps

    def are_integers(scaled: np.ndarray) -> bool:
        tolerance = np.minimum(relative_tolerance * abs(scaled), 0.01)
        return abs(scaled).max() < 2**50 and (abs(scaled - scaled.round()) <= tolerance).all()

    numbers = numbers.astype(float)
    for factor in (10**decimals for decimals in range(_MAX_DECIMALS + 1)):
        if are_integers(numbers[:100] * factor) and are_integers(numbers * factor):
            return int(np.gcd.reduce((numbers * factor).round().astype(np.int64))) / factor
    return 0.0


def _round_to_step(numbers: np.ndarray, step: float) -> np.ndarray:
    if not step:
        return numbers
    multiples = (numbers / step).round() * step
    decimals = len(np.format_float_positional(step).partition(".")[2])
    return multiples.round(decimals) if decimals else multiples


def _find_bin_starts(values: np.ndarray, counts: np.ndarray, bins: int) -> np.ndarray:
    """Return the index in `values` at which each bin but the lowest starts.

    The outer bins hold fewer rows, because values are sparser in the tails.
    """
    if len(values) <= bins:
        return np.arange(1, len(values))
    uniform = np.arange(1, bins) / bins
    quantiles = uniform - np.sin(2 * np.pi * uniform) / (4 * np.pi)
    cdf = counts.cumsum() / counts.sum()
    last_indices = [abs(cdf[:-1] - quantile).argmin() for quantile in quantiles]
    # Cut at each wide empty interval, so that no bin merges two clusters.
    low, high = values[np.searchsorted(cdf, [0.02, 0.98])]
    is_central = abs(cdf[:-1] - 0.5) < 0.48
    is_wide = (np.diff(values) > _WIDE_INTERVAL_FRACTION * (high - low)) & is_central
    for index in np.flatnonzero(is_wide):
        last_indices[abs(quantiles - cdf[index]).argmin()] = index
    return np.unique(last_indices) + 1


def _fit_histogram(
    values: np.ndarray,
    counts: np.ndarray,
    margins: np.ndarray,
    bounds: tuple[float, float],
    half_step: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower edges and probabilities of Bayesian blocks (Scargle et al. 2013)."""
    most_frequent, widest = (
        np.argsort(-a, kind="stable")[:_CANDIDATE_COUNT] for a in (counts, np.diff(values))
    )
    evenly_spaced = np.linspace(0, len(values) - 1, _CANDIDATE_COUNT // 4).astype(int)
    repeated = most_frequent[counts[most_frequent] > 1.5]
    widest = widest[: _CANDIDATE_COUNT // 8]
    starts = [*repeated, *evenly_spaced, *widest + 1]
    stops = [*repeated, *widest, len(values) - 1]
    inner = np.unique([*values[starts] - margins[starts, 0], *values[stops] + margins[stops, 1]])
    inner = inner[(np.diff(inner, prepend=bounds[0]) > half_step) & (bounds[1] - inner > half_step)]
    edges = np.array([bounds[0], *inner, bounds[1]])
    cumulative_counts = np.append(0, counts.cumsum())[np.searchsorted(values, edges)]
    best_scores = np.zeros(len(edges))
    paths = [[0]]
    for stop in range(1, len(edges)):
        row_counts = cumulative_counts[stop] - cumulative_counts[:stop]
        densities = row_counts.clip(1e-9) / (edges[stop] - edges[:stop])
        gains = best_scores[:stop] + row_counts * np.log(densities)
        best_scores[stop] = gains.max() - _SEGMENT_PENALTY
        paths.append([*paths[gains.argmax()], stop])
    # A pseudocount of 0.5, uniform over the bin, keeps every density positive.
    pseudocounts = 0.5 * np.diff(edges[paths[-1]]) / (bounds[1] - bounds[0])
    segment_counts = np.diff(cumulative_counts[paths[-1]]) + pseudocounts
    return edges[paths[-1][:-1]], segment_counts / segment_counts.sum()


def encode_thermometer(marginal: Marginal, numbers: np.ndarray) -> np.ndarray:
    """Return levels of shape (n_rows, n_cuts): 1 where a number >= a cut, NaN if it is missing."""
    return np.where(np.isnan(numbers[:, None]), np.nan, numbers[:, None] >= marginal.cuts)


def compute_log_density_in_bin(marginal: Marginal, numbers: np.ndarray) -> np.ndarray:
    """Return the log-density of each of `numbers` given its bin, or 0 if it is missing.

    Each outer bin gives about one row's probability to a tail beyond the training range.
    """
    edges = marginal.edges
    cuts = marginal.cuts
    segment = (np.searchsorted(edges, numbers, "right") - 1).clip(
        0, len(marginal.probabilities) - 1
    )
    tail = 1 / (2 + marginal.rows / (2 * len(cuts) + 2))
    is_outer = (numbers < cuts[0]) | (numbers >= cuts[-1])
    inside = np.log(
        marginal.probabilities[segment] / np.diff(edges)[segment] * (1 - tail * is_outer)
    )
    tail_scale = (edges[-1] - edges[0]) / 10
    excess = np.maximum(edges[0] - numbers, numbers - edges[-1])
    outside = np.log(2 * tail / tail_scale) + compute_log_tail(excess / tail_scale)
    return np.where(np.isnan(numbers), 0, np.where(excess > 0, outside, inside))


def compute_log_tail(distance: np.ndarray) -> np.ndarray:
    """Return the log of a power-law tail that integrates to 1/2 over positive `distance`.

    The tail is heavy so that one outlier cannot dominate a mean log-likelihood.
    """
    return -3 * np.log1p(np.fmax(distance, 0))


def compute_expected_values(marginal: Marginal, levels: np.ndarray) -> np.ndarray:
    """Return each row's expected value, given its probability `levels` of reaching each cut."""
    midpoints = (marginal.edges[:-1] + marginal.edges[1:]) / 2
    bin_means = np.bincount(marginal.segment_bins, marginal.probabilities * midpoints)
    return _clip_and_round(marginal, bin_means[0] + levels @ np.diff(bin_means))


def sample_values(marginal: Marginal, levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample a value in each row's bin, within the training range."""
    edges = marginal.edges
    bins = levels.sum(1).round()
    segment = np.searchsorted(marginal.probabilities.cumsum(), bins + rng.random(len(bins)))
    segment = segment.clip(0, len(edges) - 2)
    # The narrowest segments are point masses, such as a repeated 0.
    offset = np.where(np.diff(edges)[segment] < 1.5 * marginal.step, 0.5, rng.random(len(bins)))
    return _clip_and_round(marginal, edges[segment] + offset * np.diff(edges)[segment])


def _clip_and_round(marginal: Marginal, numbers: np.ndarray) -> np.ndarray:
    rounded = _round_to_step(numbers.clip(*marginal.bounds), marginal.step * marginal.is_rounded)
    # Arithmetic cannot restore a value such as float32's 3.9, which is 3.900000095367432.
    common = np.append(marginal.common_values, np.inf)
    nearest = common[np.searchsorted(common, rounded - marginal.step / 2)]
    exact = np.where(nearest <= rounded + marginal.step / 2, nearest, rounded)
    return exact + 0.0  # Turns -0.0 into 0.0.
