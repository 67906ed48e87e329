"""Selecting each contest's winner on validation rows. Stored work is skipped."""

import json
import math
from typing import NamedTuple

from adapted_dbn.engine.costs import estimate_remaining_operations
from adapted_dbn.engine.stages import Trial
from adapted_dbn.errors import InputError
from adapted_dbn.results.store import Row
from adapted_dbn.sweep.plan import (
    Plan,
    list_remaining_stages,
    list_untrained_trials,
    require_resources,
)
from adapted_dbn.sweep.progress import ProgressTracker
from adapted_dbn.sweep.rows import make_selection_row
from adapted_dbn.sweep.rungs import load_or_train_predictions, select_host_trials, train_trials
from adapted_dbn.sweep.search import Rung
from adapted_dbn.sweep.stores import Decisions, Scores, get_score


class Winner(NamedTuple):
    rung: Rung  # The final one of its contest and seed.
    trial: Trial


def select_trials(plan: Plan, tracker: ProgressTracker) -> tuple[list[str], list[Winner]]:
    """Train and select rung by rung. Return the keys of all the rungs, and the winners."""
    hosts = plan.hosts
    if len({json.dumps(ids) for ids in hosts.gather_values([rung.id for rung in plan.rungs])}) > 1:
        raise InputError(
            "the hosts differ in their data, grid or precision; "
            "run the same command on the same data on every host"
        )
    scores, decisions = hosts.run_on_coordinator(plan.store.read_state, plan.table.fingerprint)
    rungs = plan.rungs
    rung_ids = []
    winners = []
    while rungs:
        if undecided := [rung for rung in rungs if rung.id not in decisions]:
            scores |= train_rungs(plan, undecided, scores, tracker)
            decisions |= hosts.run_on_coordinator(_decide_rungs, plan, undecided, scores, tracker)
        rung_ids += [rung.id for rung in rungs]
        for rung in (rung for rung in rungs if rung.is_final):
            winners += [Winner(rung, t) for t in rung.trials if t.id in decisions[rung.id]]
        rungs = list(filter(None, (rung.make_next_rung(decisions[rung.id]) for rung in rungs)))
    return rung_ids, winners


def train_rungs(plan: Plan, rungs: list[Rung], scores: Scores, tracker: ProgressTracker) -> Scores:
    """Train and store the trials of `rungs` that are not in `scores`, and return their scores."""
    hosts = plan.hosts
    host_trials = select_host_trials(plan, list_untrained_trials(rungs, scores))

    def prepare_host() -> None:
        stages = list_remaining_stages(plan, rungs, scores)
        require_resources(plan, stages)
        plan.store.require_writable()
        tracker.set_remaining_operations(
            estimate_remaining_operations(stages, plan.shape, plan.store.cache) / hosts.count
        )

    hosts.run_synchronized(prepare_host)
    host_rows = hosts.run_synchronized(train_trials, plan, rungs, host_trials, tracker)
    rows_by_host = hosts.gather_values(host_rows)
    if remote_rows := [row for rows in rows_by_host[1:] for row in rows]:
        hosts.run_on_coordinator(_store_remote_trials, plan, remote_rows)
    return {row["trial"]: get_score(row) for rows in rows_by_host for row in rows}


def _store_remote_trials(plan: Plan, rows: list[Row]) -> None:
    """Store the other hosts' trials where they do not share the coordinator's disk."""
    stored_scores, _ = plan.store.read_state(plan.table.fingerprint)
    for row in rows:
        if row["trial"] not in stored_scores:
            plan.store.add_trial(row)
    plan.store.flush_trials(is_last=True)


def _decide_rungs(
    plan: Plan, rungs: list[Rung], scores: Scores, tracker: ProgressTracker
) -> Decisions:
    decisions = {
        rung.id: rung.select_winners(scores, _compute_prior_score(plan, rung)) for rung in rungs
    }
    retriable = [
        Winner(rung, trial)
        for rung in rungs
        for trial in rung.trials
        if rung.is_final and rung.retries and trial.id in decisions[rung.id]
    ]
    predictions = load_or_train_predictions(plan, [trial for _, trial in retriable], tracker)
    for rung, trial in retriable:
        if plan.tasks[trial.data].has_collapsed(trial, predictions[trial.id]):
            decisions[rung.id] = []
    plan.store.add_selections(make_selection_row(plan, rung, decisions[rung.id]) for rung in rungs)
    return decisions


def _compute_prior_score(plan: Plan, rung: Rung) -> float:
    if rung.is_final:
        return math.inf
    trial = rung.trials[0]
    return plan.tasks[trial.data].compute_prior_score(trial)
