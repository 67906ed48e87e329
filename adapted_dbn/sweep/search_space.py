"""The points of a search: a product of axes, a random sample, or explicit configurations."""

import dataclasses
import math
import numbers
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from adapted_dbn.errors import InputError
from adapted_dbn.recipes.candidates import Configuration, expand_axes
from adapted_dbn.settings import to_tuple, validate_hyperparameter
from adapted_dbn.sweep.axes import (
    Axes,
    collect_custom_defaults,
    make_axis_generator,
    parse_distribution,
    sample_axis,
    validate_axis,
)
from adapted_dbn.training.methods import Method

MAX_TRIALS = 200_000
_CANDIDATE_AXIS = "recipe candidate"


@dataclasses.dataclass(frozen=True)
class SearchSpace:
    """Validated axes, distributions and configurations.

    Without `trial_count`, the points are the product of `axes` and any `configurations`. With it,
    they are that many random draws from `axes` and `distributions`.
    """

    axes: Axes = dataclasses.field(default_factory=dict)
    distributions: dict[str, Any] = dataclasses.field(default_factory=dict)
    configurations: tuple[Configuration, ...] = ()
    trial_count: int | None = None
    custom_defaults: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.configurations and (self.trial_count or self.distributions):
            raise InputError(
                "lists its points, so it cannot be combined with trial_count or a distribution",
                parameter="configurations",
            )

    @property
    def is_product(self) -> bool:
        return not (self.configurations or self.trial_count)

    @cached_property
    def draws(self) -> dict[str, list[Any]]:
        """`trial_count` values of each distribution."""
        if self.distributions and self.trial_count is None:
            raise InputError(
                f"is required to sample the distribution of {next(iter(self.distributions))}",
                parameter="trial_count",
            )
        return {
            name: sample_axis(name, distribution, self.trial_count or 0, self.custom_defaults)
            for name, distribution in self.distributions.items()
        }

    def check_draws(self) -> None:
        """Raise `InputError` if `trial_count` is missing, or if a drawn value is invalid."""
        _ = self.draws

    @property
    def fixed_names(self) -> list[str]:
        """The names that every point sets."""
        first, *others = self.configurations or ({},)
        common = [name for name in first if all(name in other for other in others)]
        return list(dict.fromkeys([*self.axes, *self.distributions, *common]))

    def list_values(self, name: str, defaults: Sequence[Any] = ()) -> tuple[Any, ...]:
        """Return the distinct values of `name`. A point that does not set it takes `defaults`."""
        values = self.draws[name] if name in self.distributions else self.axes.get(name, defaults)
        by_configuration = [[c[name]] if name in c else values for c in self.configurations or [{}]]
        return tuple(dict.fromkeys(value for group in by_configuration for value in group))

    def count_points(self, candidate_count: int) -> int:
        size = candidate_count * math.prod(map(len, self.axes.values()))
        if self.trial_count is None:
            return size * max(len(self.configurations), 1)
        return self.trial_count if self.distributions else min(self.trial_count, size)

    def list_points(self, candidates: Sequence[Configuration]) -> list[Configuration]:
        """Return the settings of each trial. A recipe's `candidates` act as one more axis."""
        if self.draws or self.count_points(len(candidates)) == self.trial_count:
            return self._sample_points(candidates)
        return [
            candidate | point | configuration
            for candidate in candidates
            for configuration in self.configurations or [{}]
            for point in expand_axes(self.axes)
        ]

    def _sample_points(self, candidates: Sequence[Configuration]) -> list[Configuration]:
        """Draw distinct points. Contests with an axis in common draw the same values of it."""
        lists = {_CANDIDATE_AXIS: candidates, **self.axes}
        generators = {name: make_axis_generator(name) for name in lists}
        points: dict[tuple[int, ...], Configuration] = {}
        while len(points) < (self.trial_count or 0):
            indices = {name: generators[name].randint(len(lists[name])) for name in lists}
            point = {name: lists[name][index] for name, index in indices.items()}
            point |= {name: values[len(points)] for name, values in self.draws.items()}
            key = (len(points),) if self.draws else tuple(indices.values())
            points[key] = point.pop(_CANDIDATE_AXIS) | point
        return list(points.values())

    def restrict_to_names(self, names: Sequence[str]) -> "SearchSpace":
        """Return a copy with only `names`, in their order."""

        def restrict_mapping(mapping: Mapping[str, Any]) -> dict[str, Any]:
            return {name: mapping[name] for name in names if name in mapping}

        return dataclasses.replace(
            self,
            axes=restrict_mapping(self.axes),
            distributions=restrict_mapping(self.distributions),
            configurations=tuple(map(restrict_mapping, self.configurations)),
        )

    def apply_overrides(self, overrides: "SearchSpace") -> "SearchSpace":
        """Return a copy in which `overrides` replace the values of their `fixed_names`."""
        if self.configurations and overrides.configurations:
            raise InputError(
                "must be passed to the Grid or to its contests, not both", "configurations"
            )
        replaced = overrides.fixed_names
        return SearchSpace(
            _omit_names(self.axes, replaced) | overrides.axes,
            _omit_names(self.distributions, replaced) | overrides.distributions,
            overrides.configurations
            or tuple(_omit_names(c, replaced) for c in self.configurations),
            overrides.trial_count or self.trial_count,
            self.custom_defaults | overrides.custom_defaults,
        )


def make_search_space(
    axes: Mapping[str, Any],
    configurations: Iterable[Mapping[str, Any]] | None,
    trial_count: Any,
    methods: Iterable[Method],
    hidden_units: Iterable[object] = (),
) -> SearchSpace:
    """Validate the arguments of a `Grid` or a `Contest`.

    The valid names include those that `methods` and `hidden_units` declare.
    """
    points = [] if configurations is None else list_configurations(configurations)
    if any("seed" in values for values in (axes, *points)):
        raise InputError(
            "seed is not an axis, because each seed has its own winner; use Grid(seeds=...)"
        )
    parsed = {name: parse_distribution(name, axis) for name, axis in axes.items()}
    distributions = {name: value for name, value in parsed.items() if value is not None}
    lists = {name: to_tuple(axis) for name, axis in axes.items() if name not in distributions}
    all_units = [*hidden_units, *lists.get("hidden_units", ())]
    all_units += [point.get("hidden_units") for point in points]
    defaults = collect_custom_defaults(methods, all_units)
    for name, distribution in distributions.items():
        sample_axis(name, distribution, 1, defaults)  # Rejects an unknown name.
    space = SearchSpace(
        {name: validate_axis(name, values, defaults) for name, values in lists.items()},
        distributions,
        tuple({n: validate_hyperparameter(n, v, defaults) for n, v in p.items()} for p in points),
        _validate_trial_count(trial_count),
        defaults,
    )
    for name in space.axes:
        if points and all(name in point for point in points):
            raise InputError("is both an axis and in every configuration; remove one", name)
    for name in ("metric", "class_weight"):
        if len(space.list_values(name, [None])) > 1:
            raise InputError(
                "takes one value, because it ranks the trials of a contest; "
                f"got {space.list_values(name, [None])}",
                parameter=name,
            )
    return space


def list_configurations(configurations: Any) -> list[Mapping[str, Any]]:
    """Return `configurations` as a list, or raise unless they are one or more mappings."""
    points = list(to_tuple(configurations))
    if not points or not all(isinstance(point, Mapping) for point in points):
        raise InputError(
            f"must be a list of one or more dicts, not {configurations!r:.100}", "configurations"
        )
    return points


def _validate_trial_count(count: Any) -> int | None:
    if count is None:
        return None
    if not isinstance(count, numbers.Integral) or not 1 <= int(count) <= MAX_TRIALS:
        raise InputError(
            f"must be an integer from 1 to {MAX_TRIALS:,}, not {count!r}", "trial_count"
        )
    return int(count)


def _omit_names(mapping: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name not in names}
