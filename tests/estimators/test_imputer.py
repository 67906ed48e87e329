import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from adapted_dbn import RBMImputer, load_model

SERVICES = [f"service {index}" for index in range(8)]


def make_customers(seed):
    """`plan` determines whether the eight services exist."""
    rng = np.random.default_rng(seed)
    is_phone = rng.random(400) < 0.25
    choices = rng.choice(["yes", "no"], (400, 8))
    table = pd.DataFrame(np.where(is_phone[:, None], "no service", choices), columns=SERVICES)
    return table.assign(plan=np.where(is_phone, "phone", "internet"))


@pytest.mark.slow
def test_a_pipeline_imputes_a_block_of_cells_from_the_mode_of_the_known_cell(tmp_path):
    train = make_customers(0)
    train.loc[::2, SERVICES] = None  # Training must find the mode too.
    imputer = RBMImputer(16, 500, random_state=0).set_output(transform="pandas")
    pipeline = make_pipeline(imputer, OneHotEncoder(), LogisticRegression())
    pipeline.fit(train, train.plan == "phone")
    complete = make_customers(1)
    incomplete = complete.assign(**dict.fromkeys(SERVICES), note="unused").iloc[:, ::-1]
    imputed = imputer.transform(incomplete)
    assert list(imputed) == list(complete) == imputer.get_feature_names_out().tolist()
    assert imputed.plan.equals(complete.plan)
    assert (imputed == "no service").equals(complete == "no service")
    assert pipeline.score(incomplete, complete.plan == "phone") == 1
    samples = imputer.sample(200, steps=200, random_state=0)
    assert ((samples.plan == "phone") == (samples["service 0"] == "no service")).mean() > 0.95
    assert not hasattr(imputer, "inverse_transform")
    imputer.save(tmp_path / "imputer.npz")
    assert load_model(tmp_path / "imputer.npz").transform(incomplete).equals(imputed)
