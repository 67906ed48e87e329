"""The specification of a search: a preset or custom contests, with overridden axes."""

import copy
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from adapted_dbn.errors import InputError
from adapted_dbn.recipes.candidates import Configuration
from adapted_dbn.settings import HYPERPARAMETERS, list_hyperparameters, to_tuple
from adapted_dbn.sweep.axes import Axes, collect_custom_defaults, validate_seeds
from adapted_dbn.sweep.presets import PRESETS
from adapted_dbn.sweep.search_space import SearchSpace, make_search_space
from adapted_dbn.training.methods import Method, get_method

SEARCHES = ("exhaustive", "halving")


@dataclasses.dataclass(frozen=True, init=False)
class Contest:
    """The competing trials of one method, with one winner per seed.

    By default the trials are the product of the axes. Each contest is one row of the results table.

    Parameters
    ----------
    name : str
        The label of the contest in the results.
    method : str or Method
        The method to train, or the name of a built-in one.
    configurations : iterable of dict, optional
        Explicit points. Each is combined with every point of the axes.
    trial_count : int, optional
        Draw this many random points from the axes. A distribution as an axis requires it.
    **axes : scalar, sequence or SciPy distribution
        The values of a hyperparameter. Axes that do not apply to `method` are dropped, and other
        settings take the defaults of `Settings`. `metric`, `class_weight` and `labels` take one
        value, and `seed` is not an axis.

    Attributes
    ----------
    name : str
        The label of the contest.
    method : Method
        The resolved method.
    axes : dict of str to tuple
        The distinct values of each axis that applies to `method` and is not a distribution.
    size : int
        The number of settings combinations per seed.

    Raises
    ------
    InputError
        If `method` is unknown, or an axis has an unknown name or an invalid value.

    Examples
    --------

    >>> Contest("DBN-1", "dbn1", hidden=[500, 800], p=[0.3, 0.5], dropout=0.2).axes
    {'hidden': (500, 800), 'dropout': (0.2,)}
    """

    name: str
    method: Method
    space: SearchSpace
    candidates: tuple[Configuration, ...] = ({},)
    """A recipe's points. Each is combined with every point of `space`, which takes precedence."""

    def __init__(
        self,
        name: str,
        method: str | Method,
        *,
        configurations: Iterable[Mapping[str, Any]] | None = None,
        trial_count: int | None = None,
        **axes: Any,
    ) -> None:
        method = get_method(method)
        space = make_search_space(axes, configurations, trial_count, [method])
        vars(self).update(name=name, method=method, space=_restrict_space(space, method))

    @property
    def axes(self) -> Axes:
        return self.space.axes

    @property
    def size(self) -> int:
        return self.space.count_points(len(self.candidates))

    def replace_candidates(self, candidates: Iterable[Configuration]) -> "Contest":
        """Return a copy with `candidates`, without the settings that `method` ignores."""
        names = list_hyperparameters(self.method.scopes)
        applied = tuple({key: point[key] for key in names if key in point} for point in candidates)
        return self._replace_fields(candidates=applied)

    def apply_overrides(self, overrides: SearchSpace, suffix: str = "") -> "Contest":
        """Return a copy with those `overrides` that apply to `method`, and `suffix` in its name."""
        space = _restrict_space(self.space.apply_overrides(overrides), self.method)
        return self._replace_fields(name=self.name + suffix, space=space)

    def _replace_fields(self, **fields: Any) -> "Contest":
        contest = copy.copy(self)
        vars(contest).update(fields)
        return contest

    def list_points(self) -> list[Configuration]:
        """Return the settings of each trial."""
        return self.space.list_points(self.candidates)

    def list_values(self, name: str) -> tuple[Any, ...]:
        """Return the distinct values that the hyperparameter `name` takes."""
        default = HYPERPARAMETERS[name].default
        defaults = [candidate.get(name, default) for candidate in self.candidates]
        return self.space.list_values(name, defaults)


def _restrict_space(space: SearchSpace, method: Method) -> SearchSpace:
    """Return `space` without the hyperparameters that `method` ignores."""
    if "labels" in space.distributions or len(space.list_values("labels", [0])) > 1:
        raise InputError(
            "labels takes one value in a contest, because the largest count would always win. "
            "Use Grid(labels=[...]) for one contest per count"
        )
    custom_names = collect_custom_defaults([method], space.list_values("hidden_units"))
    return space.restrict_to_names([*list_hyperparameters(method.scopes), *custom_names])


@dataclasses.dataclass(frozen=True, init=False)
class Grid:
    """The specification of a search, equivalent to the flags of the `grid` command.

    Parameters
    ----------
    name : {"quick", "paper", "tuned"}, optional
        The preset. The default is "quick" for the labelled benchmarks, and "tuned" for other data
        or with a `labels` axis. With `contests`, any string, which labels the results.
    methods : str, Method or iterable of these, optional
        The methods to train instead of the preset's. Mutually exclusive with `contests`.
    seeds : int or iterable of int, default=0
        The random seeds. Each contest has one winner per seed.
    search : {"exhaustive", "halving"}, optional
        Whether to train every trial for all its epochs, or to prune by successive halving. The
        default is "halving" for presets without labels, else "exhaustive".
    refit : bool, optional
        Whether to retrain each winner on the training and validation rows before evaluating it.
        The default is True for the "tuned" preset and for presets without labels, else False.
    contests : iterable of Contest, optional
        Custom contests to run instead of a preset.
    configurations : iterable of dict, optional
        Explicit points for every contest. Each is combined with the contest's other axes.
    trial_count : int, optional
        Draw this many random points from each contest's axes. A distribution requires it.
    **axes : scalar, sequence or SciPy distribution
        The values of a hyperparameter, which override that axis in every contest.

    Attributes
    ----------
    name, search, refit
        As passed.
    methods : tuple of Method
        The distinct, resolved methods.
    seeds : tuple of int
        The distinct seeds.
    contests : tuple of Contest
        The custom contests.
    axes : dict of str to tuple
        The distinct values of each overridden axis that is not a distribution.

    Raises
    ------
    InputError
        If an argument is invalid, or both `methods` and `contests` are passed.

    Examples
    --------

    >>> Grid("paper", methods=["prop1"], hidden=[500, 800]).axes
    {'hidden': (500, 800)}
    """

    name: str | None
    methods: tuple[Method, ...]
    seeds: tuple[int, ...]
    search: str | None
    refit: bool | None
    contests: tuple[Contest, ...]
    space: SearchSpace

    def __init__(
        self,
        name: str | None = None,
        *,
        methods: str | Method | Iterable[str | Method] = (),
        seeds: int | Iterable[int] = 0,
        search: str | None = None,
        refit: bool | None = None,
        contests: Iterable[Contest] = (),
        configurations: Iterable[Mapping[str, Any]] | None = None,
        trial_count: int | None = None,
        **axes: Any,
    ) -> None:
        contests = tuple(contests)
        methods = tuple(map(get_method, to_tuple(methods)))
        if contests and methods:
            raise InputError(
                "pass methods or contests, not both: each Contest specifies its method"
            )
        if not contests and name not in (None, *PRESETS):
            raise InputError(f"must be one of {', '.join(PRESETS)}, not {name!r}", "grid")
        if search not in (None, *SEARCHES):
            raise InputError(f"must be one of {', '.join(SEARCHES)}, not {search!r}", "search")
        all_methods = [*methods, *(contest.method for contest in contests)]
        units = [u for contest in contests for u in contest.space.list_values("hidden_units")]
        space = make_search_space(axes, configurations, trial_count, all_methods, units)
        for contest_space in [contest.space for contest in contests] or [SearchSpace()]:
            contest_space.apply_overrides(space).check_draws()
        vars(self).update(
            name=name,
            methods=tuple(dict.fromkeys(methods)),
            seeds=validate_seeds(seeds),
            search=search,
            refit=refit,
            contests=contests,
            space=space,
        )

    @property
    def axes(self) -> Axes:
        return self.space.axes

    @property
    def needs_no_labels(self) -> bool:
        methods = [*self.methods, *(contest.method for contest in self.contests)]
        if not methods:
            return self.axes.get("metric") == ("nll",)
        return not any(method.classifies for method in methods)
