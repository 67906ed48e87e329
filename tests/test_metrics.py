import jax
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from adapted_dbn.metrics import METRICS


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("class_count", [2, 4])
def test_auc_matches_scikit_learn_with_ties_weights_and_an_absent_class(class_count, seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(40) % class_count
    weight = rng.integers(4, size=40) / 2
    one_hot = np.eye(5)[labels]
    scores = (one_hot + rng.normal(size=(40, 5))).round()
    areas = [
        roc_auc_score(labels == label, scores[:, label], sample_weight=weight)
        for label in range(class_count)
    ]
    for measure in (METRICS["auc"].measure, jax.jit(METRICS["auc"].measure)):
        actual = measure(scores, one_hot * weight[:, None])
        assert actual == pytest.approx(1 - np.mean(areas), abs=1e-6)


def test_auc_of_a_single_class_is_at_chance():
    assert METRICS["auc"].measure(np.log([[0.9, 0.1], [0.2, 0.8]]), np.eye(2)[[0, 0]]) == 0.5
