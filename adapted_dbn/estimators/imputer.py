"""An RBM as a scikit-learn imputer."""

import dataclasses
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from adapted_dbn.estimators.inputs import Features, get_feature_names, select_columns
from adapted_dbn.estimators.rbm import RBM
from adapted_dbn.serialization.model_file import SavedModel


class RBMImputer(OneToOneFeatureMixin, RBM):
    """An `RBM` whose `transform` imputes missing values, for pipelines.

    It has the parameters and attributes of `RBM`.

    Examples
    --------
    >>> x = np.array([[0, 0], [1, 1]] * 50, float)
    >>> RBMImputer(hidden=4, epochs=500, random_state=0).fit(x).transform([[1, np.nan]])
    array([[1., 1.]])
    """

    def transform(self, X: Features) -> np.ndarray | pd.DataFrame:
        """Impute each missing value, as `impute` does.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            Rows in the units and columns of the training data.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_features)
            The imputed columns of `get_feature_names_out`, in that order.
        """
        imputed = self.impute(X)
        has_names = isinstance(X, pd.DataFrame) and not isinstance(X.columns, pd.RangeIndex)
        return select_columns(imputed, get_feature_names(self)) if has_names else imputed

    def _set_model(self, model: SavedModel) -> Self:
        details = model.details | {"is_imputer": True}  # For `load_model`.
        return super()._set_model(dataclasses.replace(model, details=details))

    # The inherited method would read imputed rows as hidden activations.
    inverse_transform = available_if(lambda _: False)(RBM.inverse_transform)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
