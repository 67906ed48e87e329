"""Insertion of imputed values into a copy of the input, with observed values unchanged."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from adapted_dbn.data.cells import Cells
from adapted_dbn.data.dtypes import replace_arrow_columns, to_pandas_or_numpy
from adapted_dbn.data.io.column_matching import match_names
from adapted_dbn.data.io.dataframes import IN_MEMORY, Origin
from adapted_dbn.inference.imputation import impute_columns
from adapted_dbn.serialization.model_file import SavedModel


def fill_missing_values(X: Any, cells: Cells, model: SavedModel, seed: int | None) -> Any:
    """Return an imputed copy of `X`: a DataFrame or Arrow table if `X` is one, or an array."""
    converted = to_pandas_or_numpy(X)
    if isinstance(converted, pd.DataFrame):
        imputed = _impute_frame(converted, cells, model, IN_MEMORY, seed)
        return (
            imputed if isinstance(X, pd.DataFrame) else replace_arrow_columns(pa.table(X), imputed)
        )
    array = X.toarray() if scipy.sparse.issparse(X) else np.asarray(converted)
    is_numeric = array.dtype.kind in "biuf"
    frame = pd.DataFrame(array.reshape(len(array), -1), dtype=None if is_numeric else object)
    dense_cells = Cells(cells.get_dense_rows(slice(None)), cells.values)
    imputed = _impute_frame(frame, dense_cells, model, Origin(is_text=True), seed)
    dtype = getattr(X, "dtype", array.dtype) if is_numeric else object
    return imputed.to_numpy().astype(dtype).reshape(array.shape)


def _impute_frame(
    frame: pd.DataFrame, cells: Cells, model: SavedModel, origin: Origin, seed: int | None
) -> pd.DataFrame:
    names = model.feature_names
    has_names = names and not isinstance(frame.columns, pd.RangeIndex)
    indices = match_names(names or (), list(frame.columns)) if has_names else range(frame.shape[1])
    imputed = frame.copy()
    for n, column, _ in impute_columns(
        model, cells, lambda n: frame.iloc[:, indices[n]], origin, seed
    ):
        imputed.isetitem(indices[n], column)
    return imputed
