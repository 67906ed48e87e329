import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from adapted_dbn import RBM, DBNClassifier, RBMImputer


@pytest.mark.slow
@parametrize_with_checks(
    [
        DBNClassifier(hidden=8, pretrain_epochs=2, finetune_epochs=30, finetune_lr=0.05, bins=0),
        RBM(8, 2),
        RBMImputer(8, 2),
    ]
)
def test_estimator_passes_sklearn_check(estimator, check):
    check(estimator)
