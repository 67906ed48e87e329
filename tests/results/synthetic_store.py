"""Write contests with chosen scores to a store, without training."""

import json

import numpy as np

from adapted_dbn.results.store import append_rows
from adapted_dbn.settings import HYPERPARAMETERS

TEST_ROW_COUNT = 1000


def write_contest(
    store, name, points, test_errors=(0.1,), method="custom", code=None, plugins=None, **selection
):
    """Write a finished contest, with a seed for each of `test_errors`.

    Each of `points` holds a trial's hyperparameters and its `error` on the validation rows: a
    number, a list with one per seed, or None if it diverged. `selection` overrides those columns.
    """
    names = dict.fromkeys(key for point in points for key in point if key != "error")
    axes = {key: list(dict.fromkeys(point[key] for point in points)) for key in names}
    defaults = {"dataset": "toy", "source": "", "grid": "custom", "refit": False}
    contest = defaults | selection | {"contest": name, "axes": json.dumps(axes)}
    contest_id = json.dumps([contest, plugins])
    contest |= {
        "contest_id": contest_id,
        "fingerprint": contest["dataset"],
        "position": len(list(store.glob("selections/*"))),
        "search": "exhaustive",
        "rule": "lowest validation error, then lowest validation loss",
        "rung": 0,
        "final": True,
    }
    for seed, test_error in enumerate(test_errors):
        common = {"method": method, "code": code, "seed": seed, "dataset": contest["dataset"]}
        common["plugins"] = plugins and json.dumps(plugins)
        trials = [_make_trial(f"{contest_id}{point}{seed}", point, common) for point in points]
        finite = [trial for trial in trials if trial["status"] == "done"]
        ranked = sorted(finite, key=lambda trial: trial["valid_error"])
        winners = [trial["trial"] for trial in ranked[:1]]
        keys = {
            "selection": f"{contest_id}{seed}",
            "candidates": [trial["trial"] for trial in trials],
            "winners": winners,
        }
        evaluations = [_make_evaluation(key, test_error, contest["refit"]) for key in winners]
        append_rows(store, "trials", trials)
        append_rows(store, "selections", [contest | keys | {"seed": seed}])
        append_rows(store, "evaluations", evaluations)


def _make_trial(key, point, common):
    error = point.get("error", 0.1)
    error = error[common["seed"]] if isinstance(error, list) else error
    built_in = {name: value for name, value in point.items() if name in HYPERPARAMETERS}
    custom = {name: value for name, value in point.items() if name not in {*built_in, "error"}}
    return {
        "trial": key,
        "scopes": "finetune pretrain shape",
        "status": "diverged" if error is None else "done",
        "valid_error": error,
        "parameters": 100,
        "code_settings": json.dumps(custom) if custom else None,
        **common,
        **built_in,
    }


def _make_evaluation(trial, test_error, refit):
    is_mistake = np.arange(TEST_ROW_COUNT) < round(TEST_ROW_COUNT * test_error)
    return {
        "evaluation": trial,
        "trial": trial,
        "refit": refit,
        "test_error": is_mistake.mean(),
        "test_rows": TEST_ROW_COUNT,
        "mistakes": np.packbits(is_mistake).tobytes(),
        "model": "models/absent.npz",
    }
