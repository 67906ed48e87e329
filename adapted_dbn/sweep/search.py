"""The rungs of a search, which rank a contest's trials by validation score."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from adapted_dbn.engine.cache_keys import compute_digest
from adapted_dbn.engine.fingerprints import Fingerprinter
from adapted_dbn.engine.inputs import Inputs
from adapted_dbn.engine.stages import Trial
from adapted_dbn.errors import InputError
from adapted_dbn.metrics import METRICS, Metric
from adapted_dbn.platform.precision import resolve_precision
from adapted_dbn.recipes import density
from adapted_dbn.recipes.candidates import Configuration
from adapted_dbn.recipes.classification import RETRY_RATE_FACTORS
from adapted_dbn.settings import HYPERPARAMETERS, Settings
from adapted_dbn.sweep.grid import Contest, Grid
from adapted_dbn.sweep.search_space import MAX_TRIALS
from adapted_dbn.sweep.stores import Scores
from adapted_dbn.sweep.task import Task
from adapted_dbn.training.methods import Method

# The halving rungs before the last divide both phases' epochs by these, and keep a fifth.
_EPOCH_DIVISORS = (9, 3)
_REDUCTION_FACTOR = 5
_MIN_PROMOTED = 2


@dataclasses.dataclass(frozen=True, eq=False)
class Rung:
    """One round of one contest, for one seed."""

    contest: Contest
    contest_id: str
    position: int  # The index of the contest in its grid.
    seed: int
    full_trials: tuple[Trial, ...]  # With their full epoch counts.
    divisors: tuple[int, ...]  # The epoch divisors of this and later non-final rungs.
    number: int = 0
    retries: tuple[tuple[Trial, ...], ...] = ()  # The trials of each retry, if these all fail.
    first_divisors: tuple[int, ...] = ()  # The `divisors` of a retry.
    point_indices: tuple[int, ...] = ()  # For a first rung, each point's index in `full_trials`.

    @property
    def id(self) -> str:
        return compute_digest(self.contest_id, self.seed, self.number)

    @property
    def metric(self) -> Metric:
        return METRICS[self.contest.axes.get("metric", [Settings.metric])[0]]

    @property
    def rule(self) -> str:
        if not self.contest.method.classifies:
            return "lowest validation nll by the worse of forward and reverse AIS, then by forward"
        return f"lowest validation {self.metric.name}, then {self.metric.tie_break_name}"

    @property
    def is_final(self) -> bool:
        return not self.divisors or len(self.full_trials) <= _MIN_PROMOTED

    @property
    def winner_count(self) -> int:
        """The number of trials that this rung selects."""
        return (
            1
            if self.is_final
            else max(_MIN_PROMOTED, math.ceil(len(self.full_trials) / _REDUCTION_FACTOR))
        )

    @cached_property
    def trials(self) -> tuple[Trial, ...]:
        """The trials to train. Before the final rung, epochs and schedules are shortened."""
        if self.is_final:
            return self.full_trials
        return tuple(_shorten_trial(trial, self.divisors[0]) for trial in self.full_trials)

    def get_point_trial(self, point_index: int) -> Trial:
        """Return the trial of one of the requested points. Equivalent points share a trial."""
        return self.full_trials[self.point_indices[point_index]]

    def select_winners(self, scores: Scores, prior_score: float) -> list[str]:
        """Return the keys of the best finite trials, best first. Ties go to the earliest.

        If no trial of a non-final rung beats `prior_score`, the ranking is uninformative, so all
        finite trials are promoted.
        """
        finite = {t.id: score for t in self.trials if (score := scores[t.id]) is not None}
        should_prune = self.is_final or any(score[0] < prior_score for score in finite.values())
        ranked = sorted(finite, key=finite.__getitem__)
        return ranked[: self.winner_count] if should_prune else ranked

    def make_next_rung(self, winners: Sequence[str]) -> "Rung | None":
        """Return the next rung, a retry if the final rung has no winner, or None at the end."""
        if not self.is_final:
            return self._promote_winners(winners)
        if winners or not self.retries:
            return None
        return dataclasses.replace(
            self,
            full_trials=self.retries[0],
            divisors=self.first_divisors,
            number=self.number + 1,
            retries=self.retries[1:],
        )

    def _promote_winners(self, winners: Sequence[str]) -> "Rung":
        winner_ids = set(winners)
        pairs = zip(self.full_trials, self.trials, strict=True)
        promoted = (full_trial for full_trial, trial in pairs if trial.id in winner_ids)
        return dataclasses.replace(
            self, full_trials=tuple(promoted), divisors=self.divisors[1:], number=self.number + 1
        )

    def forecast_rungs(self) -> list["Rung"]:
        """Return this rung and placeholders for the later ones, to estimate remaining work."""
        if self.is_final:
            return [self]
        stride = len(self.trials) // self.winner_count
        promoted = self._promote_winners(
            [trial.id for trial in self.trials[::stride][: self.winner_count]]
        )
        return [self, *promoted.forecast_rungs()]


def _shorten_trial(trial: Trial, divisor: int) -> Trial:
    def divide_epochs(epochs: int) -> int:
        return max(epochs // divisor, min(epochs, 1))

    return trial.replace(
        pretrain_epochs=divide_epochs(trial.settings.pretrain_epochs),
        finetune_epochs=divide_epochs(trial.settings.finetune_epochs),
    )


def require_trial_limit(contests: Sequence[Contest], seeds: Sequence[int]) -> None:
    trial_count = sum(contest.size for contest in contests) * len(seeds)
    if trial_count > MAX_TRIALS:
        raise InputError(
            f"this grid has {trial_count:,} trials, and the limit is {MAX_TRIALS:,}; "
            "use fewer axis values, methods or seeds"
        )


def make_first_rungs(
    grid: Grid, position: int, tasks: Sequence[Task], overridden: Collection[str]
) -> list[Rung]:
    """Return the first rung of the contest at `position` for each seed, given each seed's task.

    A retry changes the rates that are not `overridden`.
    """
    requested = grid.contests[position]
    folds = tasks[0].folds
    protocol = tasks[0].protocol
    contest, point_trials = _expand_contest(requested, folds.name, tasks[0].inputs)
    trials = _deduplicate_trials(point_trials, keeps_last=any(requested.candidates))
    indices = {trial.id: index for index, trial in enumerate(trials)}
    point_indices = tuple(indices[trial.id] for trial in point_trials)
    methods = dict.fromkeys(trial.method.identity for trial in trials)
    key_parts: list[object] = [*methods, contest.axes, grid.search, grid.refit]
    key_parts += sorted({name for trial in trials for name in trial.revisions})
    if any(requested.candidates) or not requested.space.is_product:
        # The axes alone do not determine the points.
        key_parts.append([trial.settings.get_overrides() for trial in trials])
    if not requested.space.is_product:
        key_parts.append(list(indices))  # These keys also cover static custom hyperparameters.
    table_key = folds.table.fingerprint + protocol.key_suffix
    contest_id = compute_digest(table_key, grid.name, contest.name, *key_parts)
    is_density_recipe = any(requested.candidates) and not contest.method.classifies
    halving_divisors = density.EPOCH_DIVISORS if is_density_recipe else _EPOCH_DIVISORS
    divisors = halving_divisors if grid.search == "halving" else ()
    space = requested.space
    fixed_names = {*overridden, *space.distributions}.union(*space.configurations)
    free_rates = [name for name in ("pretrain_lr", "finetune_lr") if name not in fixed_names]
    # Without a fold there is no average, and one training decides.
    recovers = protocol.recovers or (protocol.averages and not folds.indices)
    can_retry = recovers and contest.method.classifies and free_rates
    factors = RETRY_RATE_FACTORS if can_retry else ()
    rungs = []
    for seed, task in zip(grid.seeds, tasks, strict=True):
        seeded_trials = tuple(
            dataclasses.replace(trial, data=task.folds.name).replace(seed=seed) for trial in trials
        )
        retries = tuple(_scale_rates(seeded_trials, free_rates, factor) for factor in factors)
        rungs.append(
            Rung(
                contest,
                contest_id,
                position,
                seed,
                seeded_trials,
                divisors,
                0,
                retries,
                divisors,
                point_indices,
            )
        )
    return rungs


def _deduplicate_trials(trials: Sequence[Trial], keeps_last: bool) -> list[Trial]:
    """Drop duplicates. With `keeps_last`, a recipe's default candidate stays the last trial."""
    step = -1 if keeps_last else 1
    return list({trial.id: trial for trial in trials[::step]}.values())[::step]


def _scale_rates(trials: Sequence[Trial], names: Sequence[str], factor: float) -> tuple[Trial, ...]:
    return tuple(
        trial.replace(**{name: factor * getattr(trial.settings, name) for name in names})
        for trial in trials
    )


def resolve_point(method: Method, point: Configuration) -> dict[str, Any]:
    """Return the keywords of `Settings` that affect `method`, with every custom hyperparameter."""
    values = {name: value for name, value in point.items() if name in HYPERPARAMETERS}
    values["precision"] = resolve_precision(values.get("precision", "auto"))
    defaults = method.collect_custom_defaults(values.get("hidden_units"))
    custom_values = {name: point.get(name, default) for name, default in defaults.items()}
    return method.get_effective_settings(Settings(method_params=custom_values, **values))


def _expand_contest(contest: Contest, data: str, inputs: Inputs) -> tuple[Contest, list[Trial]]:
    """Return a contest whose axes list the values that have an effect, and each point's trial."""
    points = contest.list_points()
    names = dict.fromkeys(name for point in points for name in (*point, "precision"))
    used_values: dict[str, dict[object, None]] = {name: {} for name in names}
    trials = []
    fingerprinter = Fingerprinter(contest.method)
    for point in points:
        values = resolve_point(contest.method, point)
        settings = Settings(**values)
        rows = inputs.get_trial_data(data, settings).pretraining
        method, settings = fingerprinter.fingerprint_trial(settings, rows)
        trials.append(Trial(data, method, settings))
        values = {name: getattr(settings, name) for name in values} | values["method_params"]
        for name in names.keys() & values.keys():
            used_values[name][values[name]] = None
    axes: dict[str, Any] = {name: list(values) for name, values in used_values.items() if values}
    return Contest(contest.name, contest.method, **axes), trials
