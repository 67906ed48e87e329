"""Class-coded RBM pretraining in JAX, after Huang (ICASSP 2016)."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from adapted_dbn.data import load_dataset as load_dataset
    from adapted_dbn.errors import InputError as InputError
    from adapted_dbn.estimators.classifier import DBNClassifier as DBNClassifier
    from adapted_dbn.estimators.imputer import RBMImputer as RBMImputer
    from adapted_dbn.estimators.loading import load_model as load_model
    from adapted_dbn.estimators.rbm import RBM as RBM
    from adapted_dbn.models.codes import Code as Code
    from adapted_dbn.models.hidden_units import HiddenUnits as HiddenUnits
    from adapted_dbn.report.sensitivity import plot_sensitivity as plot_sensitivity
    from adapted_dbn.results.comparison import compare_methods as compare_methods
    from adapted_dbn.results.tables import load_results as load_results
    from adapted_dbn.results.tables import load_winners as load_winners
    from adapted_dbn.settings import Settings as Settings
    from adapted_dbn.sweep.external_trials import run_trials as run_trials
    from adapted_dbn.sweep.grid import Contest as Contest
    from adapted_dbn.sweep.grid import Grid as Grid
    from adapted_dbn.sweep.open_contests import evaluate_contest as evaluate_contest
    from adapted_dbn.sweep.recorded_trials import record_trials as record_trials
    from adapted_dbn.sweep.run import run_grid as run_grid
    from adapted_dbn.training.batches import Rows as Rows
    from adapted_dbn.training.methods import Method as Method
    from adapted_dbn.training.methods import get_method as get_method
    from adapted_dbn.training.plugins import Learner as Learner
    from adapted_dbn.training.trial import train_trial as train_trial

# Imported on first use, so that `--help` imports neither JAX nor scikit-learn.
_MODULE_BY_NAME = {
    "Code": "models.codes",
    "Contest": "sweep.grid",
    "DBNClassifier": "estimators.classifier",
    "Grid": "sweep.grid",
    "HiddenUnits": "models.hidden_units",
    "InputError": "errors",
    "Learner": "training.plugins",
    "Method": "training.methods",
    "RBM": "estimators.rbm",
    "RBMImputer": "estimators.imputer",
    "Rows": "training.batches",
    "Settings": "settings",
    "compare_methods": "results.comparison",
    "evaluate_contest": "sweep.open_contests",
    "get_method": "training.methods",
    "load_dataset": "data",
    "load_model": "estimators.loading",
    "load_results": "results.tables",
    "load_winners": "results.tables",
    "plot_sensitivity": "report.sensitivity",
    "record_trials": "sweep.recorded_trials",
    "run_grid": "sweep.run",
    "run_trials": "sweep.external_trials",
    "train_trial": "training.trial",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
