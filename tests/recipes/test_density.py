import numpy as np
import pandas as pd
import pytest

from adapted_dbn.data.raw_table import to_training_cells
from adapted_dbn.data.records import RowSource, Split
from adapted_dbn.data.training_table import Table
from adapted_dbn.recipes.density import make_density_candidates

CODES = np.random.default_rng(0).integers(20, size=(1000, 40))


def make_table(values, data_kind="table", **fields):
    cells = to_training_cells(values, (), None)
    rows = Split(CODES, np.zeros(1000, int), None, RowSource(cells, np.arange(1000)))
    return Table(rows=rows, data_kind=data_kind, **fields)


TABLES = {
    "numbers": make_table(CODES),
    "bits": make_table(CODES % 2, may_be_images=True),
    "binary images": make_table(CODES % 2, "images"),
    "sequences": make_table(pd.DataFrame(CODES).astype("category"), "sequences"),
}


@pytest.mark.parametrize("name", TABLES)
def test_all_kinds_of_data_search_the_same_priors_with_adam(name):
    candidates = make_density_candidates(TABLES[name], {}, "fit")
    factor = 20**0.25 if name == "sequences" else 1
    costs = [candidate["l1_cost"] / factor for candidate in candidates]
    assert costs[1:] == pytest.approx([0.6, 0.05, 0.2], rel=0.05)
    dense_costs = [candidates[0][cost] for cost in ("l1_cost", "weight_cost")]
    assert dense_costs == ([0, 0.008] if name == "sequences" else [0.05, 0.025])
    assert {candidate["pretrain_optimizer"] for candidate in candidates} == {"adam"}


@pytest.mark.parametrize("name", ["pretrain_lr", "momentum"])
def test_a_requested_rate_or_momentum_is_that_of_sgd(name):
    candidates = make_density_candidates(TABLES["numbers"], {name: (0.5,)}, "fit")
    assert {candidate["pretrain_optimizer"] for candidate in candidates} == {"sgd"}
    assert not any(name in candidate for candidate in candidates)


def test_an_overridden_cost_leaves_only_distinct_candidates():
    candidates = make_density_candidates(TABLES["numbers"], {"l1_cost": (0.3,)}, "fit")
    assert [candidate["weight_cost"] for candidate in candidates] == [0.025, 0.0001]


@pytest.mark.parametrize("name", ["bits", "binary images"])
def test_possible_images_that_train_once_get_the_feature_settings(name):
    (candidate,) = make_density_candidates(TABLES[name], {"pretrain_epochs": (5,)}, "once")
    assert (candidate["pretrain_optimizer"], candidate["centring"]) == ("sgd", "inputs")
    assert "l1_cost" not in candidate
