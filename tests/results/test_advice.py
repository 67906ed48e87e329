import json

import numpy as np
import pandas as pd
import pytest

from adapted_dbn.results.advice import build_advice

NOISE = np.resize([0.05, -0.05], 40)


def make_winner(name, valid_score, test_score, at_chance=(), average_valid_score=np.nan):
    """Return a winner's row, beside a linear model whose test log-loss is 0.5."""

    def describe_costs(costs):
        return {"costs": {"log_loss": costs.tolist()}, "at_chance": list(at_chance)}

    details = {
        "chosen_by": "log_loss",
        "winner": describe_costs(test_score + NOISE),
        "baselines": {"linear model": describe_costs(np.full(40, 0.5))},
    }
    return {
        "row": name,
        "valid_score": valid_score,
        "average_valid_score": average_valid_score,
        "model": f"{name}.npz",
        "test_details": json.dumps(details),
    }


@pytest.mark.parametrize(
    ("test_score", "at_chance", "expected_text", "expected_path"),
    [
        (0.4, [], "Use A. ", "A.npz"),
        (0.49, [], "Use A or the simpler linear model", "A.npz"),
        (0.6, [], "Use the linear model. ", None),
        (0.5, ["log_loss"], "Use no model yet. ", None),
    ],
)
def test_advice_follows_the_interval_of_the_difference_from_the_linear_model(
    test_score, at_chance, expected_text, expected_path
):
    advice = build_advice(pd.DataFrame([make_winner("A", 0.3, test_score, at_chance)]))
    assert advice.text.startswith(expected_text)
    assert advice.model_path == expected_path


def test_the_validation_score_of_the_average_chooses_and_the_test_score_does_not():
    winners = [make_winner("A", 0.30, 0.1), make_winner("B", 0.35, 0.4, average_valid_score=0.25)]
    assert build_advice(pd.DataFrame(winners)).model_path == "B.npz"
