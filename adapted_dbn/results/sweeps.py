"""Which hyperparameters a search varied, read from its trials, and the winners' values."""

import itertools
import numbers
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from adapted_dbn.results.paper import TITLES
from adapted_dbn.results.schema import SCHEMAS
from adapted_dbn.results.text import TextRows, format_value
from adapted_dbn.settings import HYPERPARAMETERS, list_hyperparameters


class Sweep(NamedTuple):
    """The validation scores of trials that differ in `hyperparameter`."""

    data: str
    grid: str
    name: str
    hyperparameter: str
    metric: str
    points: pd.DataFrame
    """`seed`, `value` and `score` of each trial. The score of a diverged trial is NaN."""
    is_sampled: bool
    """Whether most values have one trial per seed while other hyperparameters vary too, as in a
    random search. Scores at neighbouring values then do not form a curve."""


def list_hyperparameter_columns(trials: pd.DataFrame) -> list[str]:
    """Return the built-in hyperparameters except `seed`, then the user-defined ones."""
    stored_names = set(SCHEMAS["trials"].names)
    built_in = [name for name in HYPERPARAMETERS if name != "seed"]
    return [*built_in, *(name for name in trials.columns if name not in stored_names)]


def label_unset_values(trials: pd.DataFrame) -> pd.DataFrame:
    """Set each unset optional hyperparameter to "none", unlike one that does not apply."""
    labelled = {}
    for name, declaration in HYPERPARAMETERS.items():
        if declaration.default is None and trials[name].notna().any():
            scopes = [s for s in trials.scopes.unique() if name in list_hyperparameters(s.split())]
            is_unset = trials[name].isna() & trials.scopes.isin(scopes)
            labelled[name] = trials[name].astype(object).mask(is_unset, "none")
    return trials.assign(**labelled)


def list_varied_hyperparameters(trials: pd.DataFrame) -> list[str]:
    value_counts = trials[list_hyperparameter_columns(trials)].nunique()
    return list(value_counts.index[value_counts > 1])


def select_first_rung_trials(winners: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """Return the trials at rung 0 of the contests of `winners`. It has every configuration."""
    return trials[trials.trial.isin(winners.first_rung_trials.explode())]


def is_numeric(values: pd.Series) -> bool:
    return all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in values)


def is_sampled(trials: pd.DataFrame, hyperparameter: str) -> bool:
    """Return the `Sweep.is_sampled` of `trials`."""
    other_names = set(list_varied_hyperparameters(trials)) - {hyperparameter}
    trial_counts = trials.groupby(["seed", hyperparameter], sort=False).size()
    return bool(other_names) and bool(trial_counts.median() < 2)


def find_sweeps(winners: pd.DataFrame, trials: pd.DataFrame) -> Iterator[Sweep]:
    """Yield the sweeps within each contest, and across contests that differ in one value alone."""
    for (data, grid), grid_winners in winners.groupby(["data", "grid"], sort=False):
        grid_trials = select_first_rung_trials(grid_winners, trials)
        contests = {
            name: select_first_rung_trials(rows, grid_trials)
            for name, rows in grid_winners.groupby("row", sort=False)
        }
        varied_names = list_varied_hyperparameters(grid_trials)
        for hyperparameter in varied_names:
            if hyperparameter == "metric":  # Scores by different metrics share no scale.
                continue
            for name, rows in _group_contests(contests, hyperparameter, varied_names):
                if rows[hyperparameter].nunique() > 1:
                    yield _make_sweep(data, grid, name, hyperparameter, rows)


def _group_contests(
    contests: dict[str, pd.DataFrame], hyperparameter: str, varied_names: Sequence[str]
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield names and trials, pooling the contests that differ only in a fixed `hyperparameter`."""
    other_columns = ["method", "code", *(name for name in varied_names if name != hyperparameter)]
    pools: dict[Hashable, list[str]] = defaultdict(list)
    for name, rows in contests.items():
        if rows[hyperparameter].nunique() > 1:
            yield name, rows
        else:
            configurations = rows[other_columns].to_numpy(str).tolist()
            pools[frozenset(map(tuple, configurations))].append(name)
    for names in pools.values():
        if len(names) > 1:
            pooled = pd.concat(contests[name] for name in names).drop_duplicates("trial")
            # Distinct trials with equal settings differ in something else, such as a function.
            if not pooled.duplicated(["seed", *varied_names]).any():
                yield _name_pool(names, pooled.method.iloc[0]), pooled


def _name_pool(names: Sequence[str], method: str) -> str:
    """Return the comma-separated prefix that `names` share, or else the title of `method`.

    >>> _name_pool(["Prop1, deep, p = 0.25", "Prop1, deep"], "prop1")
    'Prop1, deep'
    """
    aligned_parts = zip(*(name.split(", ") for name in names), strict=False)
    shared = itertools.takewhile(lambda parts: len(set(parts)) == 1, aligned_parts)
    return ", ".join(parts[0] for parts in shared) or TITLES.get(method, method)


def _make_sweep(
    data: str, grid: str, name: str, hyperparameter: str, trials: pd.DataFrame
) -> Sweep:
    trials = trials.dropna(subset=hyperparameter)
    metric = trials.metric.iloc[0]
    scores = trials.valid_nll if metric == "nll" else trials.valid_score
    points = pd.DataFrame({"seed": trials.seed, "value": trials[hyperparameter], "score": scores})
    sampled = is_sampled(trials, hyperparameter)
    return Sweep(data, grid, name, hyperparameter, metric, points, sampled)


def _select_winning_trials(winners: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """Return each winner's trial, with the index of `winners`. It is NaN if all trials diverged."""
    return trials.set_index("trial").reindex(winners.trial).set_axis(winners.index)


def build_winner_settings(winners: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """Return one row per contest and seed, with every hyperparameter that applies to any."""
    settings = _select_winning_trials(winners, trials)[list_hyperparameter_columns(trials)]
    applicable = settings.dropna(axis=1, how="all").convert_dtypes()
    names = winners[["grid", "data", "row", "seed", "trial"]]
    names = names.rename(columns={"data": "dataset", "row": "method"})
    return pd.concat([names, applicable], axis=1)


def tabulate_winner_settings(winners: pd.DataFrame, trials: pd.DataFrame) -> TextRows:
    """Tabulate the winners' values of the hyperparameters that vary in one grid on one dataset.

    Seeds with equal values share a row. Return [] if no hyperparameter varies.
    """
    winners = winners[winners.trial != ""]
    names = list_varied_hyperparameters(select_first_rung_trials(winners, trials))
    if not names:
        return []
    settings = _select_winning_trials(winners, trials)[names].to_numpy(object)
    seeds: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for contest, seed, values in zip(winners.row, winners.seed, settings, strict=True):
        cells = ("-" if pd.isna(value) else format_value(value) for value in values)
        seeds[contest, *cells].append(str(seed))
    rows = ([contest, ", ".join(labels), *cells] for (contest, *cells), labels in seeds.items())
    return [["method", "seeds", *names], *rows]
