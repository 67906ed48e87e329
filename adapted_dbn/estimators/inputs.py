"""Validation of arrays, sparse matrices and DataFrames, and their conversion to `Cells`."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_X_y
from sklearn.utils.validation import validate_data

from adapted_dbn.data.cells import Cells, format_list, get_column_name, require_no_missing_values
from adapted_dbn.data.dtypes import to_pandas_or_numpy
from adapted_dbn.data.encoding.distribution_shift import (
    DEFAULT_RANGE_MARGIN,
    detect_distribution_shift,
)
from adapted_dbn.data.encoding.encoder import Encoder
from adapted_dbn.data.image_shapes import (
    RowShape,
    flatten_rows,
    get_row_shape,
    require_same_row_shape,
)
from adapted_dbn.data.io.column_matching import match_names
from adapted_dbn.data.io.dataframes import convert_plain_rows
from adapted_dbn.data.io.identifiers import separate_identifiers
from adapted_dbn.data.kinds import ResolvedKind, resolve_data_kind
from adapted_dbn.data.ordering import RowOrder, order_rows
from adapted_dbn.data.raw_table import (
    get_implied_kind,
    has_numeric_dtypes,
    to_matching_cells,
    to_training_cells,
)
from adapted_dbn.data.records import RowSource, Split, select_optional_rows
from adapted_dbn.data.sequences import require_same_sites
from adapted_dbn.data.training_table import Table
from adapted_dbn.engine.inputs import require_training_memory
from adapted_dbn.errors import InputError

# Of shape (n_samples, n_features). An array may have further dimensions.
type Features = ArrayLike | pd.DataFrame | pa.Table | scipy.sparse.sparray | scipy.sparse.spmatrix
type RandomState = int | np.random.RandomState | None

_FLOAT_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))
# A narrower or denser sparse matrix trains faster as an array, and gives the same model.
_MIN_SPARSE_WIDTH = 256
_MAX_SPARSE_DENSITY = 0.25
_MAX_LOOPED_ROWS = 16  # A DataFrame with more is converted faster by columns.
# Non-finite values are left to the checks of `Cells`, which report their position.
_NUMERIC_CHECK_OPTIONS: dict[str, Any] = {"accept_sparse": "csr", "ensure_all_finite": False}


@contextmanager
def convert_value_errors() -> Iterator[None]:
    """Re-raise the `ValueError` of scikit-learn's input checks as `InputError`."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(str(error)) from error


def get_feature_names(estimator: BaseEstimator) -> list[str] | None:
    names = getattr(estimator, "feature_names_in_", None)
    return None if names is None else names.tolist()


class TrainingInput(NamedTuple):
    """The validated arguments of `fit`, before encoding."""

    cells: Cells
    y: np.ndarray | None
    kind: ResolvedKind
    is_sparse: bool
    image_shape: tuple[int, int] | None
    feature_names: tuple[str, ...] | None
    row_shape: RowShape | None
    groups: np.ndarray | None = None
    timestamps: np.ndarray | None = None

    def order_rows(self, labels: np.ndarray, weight: np.ndarray | None) -> RowOrder:
        return order_rows(self.cells, labels, weight, self.kind.name, self.groups, self.timestamps)

    def make_table(self, order: RowOrder, x: np.ndarray, y: np.ndarray, **fields: Any) -> Table:
        """Return the rows in `order` as a table, given their encoded features and labels."""
        keys = (select_optional_rows(key, order.indices) for key in (self.groups, self.timestamps))
        return Table(
            rows=Split(x, y, order.weight, RowSource(self.cells, order.indices), *keys),
            row_ids=order.row_ids,
            data_kind=self.kind.name,
            may_be_images=self.kind.may_be_images,
            is_sparse_input=self.is_sparse,
            feature_names=self.feature_names,
            image_shape=self.image_shape,
            row_shape=self.row_shape,
            name="X",
            **fields,
        )


def read_training_input(
    estimator: BaseEstimator,
    X: Any,
    *y: ArrayLike,
    groups: ArrayLike | None = None,
    timestamps: ArrayLike | None = None,
) -> TrainingInput:
    """Validate `X` and `y`, and set `n_features_in_` and `feature_names_in_` on `estimator`."""
    with convert_value_errors():
        X = _convert_to_numpy(X)
        implied_kind = get_implied_kind(X)
        row_shape = get_row_shape(X)
        X, image_shape = _flatten_images(X)
        separated = separate_identifiers(X, groups, timestamps)
        if separated.features:
            X = X.iloc[:, separated.features]
        if _is_mixed_table(X):
            validate_data(estimator, X, *y, skip_check_array=True)
            labels = check_X_y(np.zeros((len(X), 1)), *y)[1] if y else None
        else:
            validated = validate_data(estimator, X, *y, **_NUMERIC_CHECK_OPTIONS)
            array, labels = validated if y else (validated, None)
            X = X if isinstance(X, pd.DataFrame) else array  # A DataFrame keeps its dtypes.
    for note in separated.notes:
        warnings.warn(note, stacklevel=4)
    names = get_feature_names(estimator)
    if not estimator.bins and _can_stay_sparse(X):
        matrix = scipy.sparse.csr_array(X, dtype=np.float32, copy=True)
        matrix.sum_duplicates()
        cells = Cells(matrix)
    else:
        cells = to_training_cells(densify_rows(X), (), names)
    kind = resolve_data_kind(cells, estimator.data_kind, implied_kind)
    is_sparse = scipy.sparse.issparse(X)
    feature_names = tuple(names or ()) or None
    keys = separated.groups, separated.timestamps
    return TrainingInput(
        cells, labels, kind, is_sparse, image_shape, feature_names, row_shape, *keys
    )


def read_inference_input(
    estimator: BaseEstimator,
    X: Any,
    encoder: Encoder | None,
    row_shape: Sequence[int] | None,
    *,
    require_dense: bool = False,
    allow_missing: bool = False,
) -> Cells:
    """Validate `X` against the training columns. `require_dense` densifies sparse input."""
    names = get_feature_names(estimator)
    categorical = encoder.categories if encoder else {}
    only_scales = encoder is None or encoder.only_scales
    # scikit-learn's checks take longer than predicting a row, and plain arrays need none.
    is_float_array = type(X) is np.ndarray and X.dtype in _FLOAT_DTYPES and X.size > 0 and not names
    if (
        only_scales
        and is_float_array
        and X.shape[1:] == (estimator.n_features_in_,)
        and _is_finite(X)
    ):
        return Cells(X)
    is_small_frame = type(X) is pd.DataFrame and 0 < len(X) <= _MAX_LOOPED_ROWS
    fills_missing = not allow_missing and encoder is not None and encoder.allows_missing
    if (
        is_small_frame
        and fills_missing
        and X.columns.tolist() == names
        and (plain_cells := convert_plain_rows(X, categorical))
    ):
        return plain_cells
    X = _convert_to_numpy(X)
    require_same_row_shape(row_shape, get_row_shape(X))
    X, _ = _flatten_images(X)
    if get_implied_kind(X) == "sequences":
        require_same_sites(names, X.columns.tolist())
    with convert_value_errors():
        X = select_columns(X, names)
        # scikit-learn would convert integer codes to floats.
        is_mixed_table = _is_mixed_table(X) or bool(
            categorical and isinstance(X, pd.DataFrame) and X.size
        )
        if is_mixed_table:
            validate_data(estimator, X, reset=False, skip_check_array=True)
        else:
            X = validate_data(estimator, X, reset=False, **_NUMERIC_CHECK_OPTIONS)
    if only_scales and not (is_mixed_table or require_dense) and _is_finite(X):
        return Cells(X)
    cells = to_matching_cells(densify_rows(X), X.shape[1], categorical, names)
    if not (allow_missing or (encoder and encoder.allows_missing)):
        require_no_missing_values(cells.numbers, names)
    return cells


def warn_on_distribution_shift(
    estimator: BaseEstimator,
    encoder: Encoder | None,
    cells: Cells,
    range_margin: float = DEFAULT_RANGE_MARGIN,
) -> None:
    if encoder is None:
        return
    names = get_feature_names(estimator)
    is_classifier = isinstance(estimator, ClassifierMixin)
    messages = detect_distribution_shift(
        encoder, cells, names, range_margin, is_classifier=is_classifier
    )
    for message in messages.values():
        warnings.warn(message, stacklevel=4)


def warn_on_unused_columns(encoder: Encoder | None, names: Sequence[str] | None) -> None:
    columns = encoder.columns if encoder else ()
    if unused := [
        get_column_name(names, n) for n, column in enumerate(columns) if not column.width
    ]:
        warnings.warn(
            f"Nothing can be learned from column(s) {format_list(unused)}: they are empty, or too "
            "few distinct rows share any of their values.",
            stacklevel=3,
        )


def check_sample_weight(sample_weight: ArrayLike | None, row_count: int) -> np.ndarray | None:
    """Return a float64 weight for each row, or None."""
    if sample_weight is None:
        return None
    with convert_value_errors():
        weight = np.asarray(sample_weight, np.float64)
    if weight.shape not in ((), (row_count,)):
        reason = f"has shape {weight.shape}, but X has {row_count:,} rows: expected {(row_count,)}"
        raise InputError(reason, parameter="sample_weight")
    if not (np.isfinite(weight).all() and weight.min() >= 0 and weight.any()):
        raise InputError("must be finite, non-negative and not all zero", parameter="sample_weight")
    return np.broadcast_to(weight, row_count)


def _flatten_images(X: Any) -> tuple[Any, tuple[int, int] | None]:
    return flatten_rows(X) if isinstance(X, np.ndarray) and X.ndim >= 3 else (X, None)


def _convert_to_numpy(X: Any) -> Any:
    return to_pandas_or_numpy(np.asarray(X) if isinstance(X, jax.Array) else X)


def _is_mixed_table(X: Any) -> bool:
    """Return whether `X` is a non-empty 2-D table that may contain non-numeric values."""
    if not isinstance(X, pd.DataFrame | np.ndarray) or X.ndim != 2 or not X.size:
        return False
    if isinstance(X, pd.DataFrame):
        return not has_numeric_dtypes(X)
    return X.dtype.kind in "US" or (
        X.dtype == object and any(isinstance(cell, str) for cell in X.flat)
    )


def select_columns(X: Any, names: list[str] | None) -> Any:
    """Return the columns `names` of `X` in that order, or `X` if either has no column names."""
    if not names or not hasattr(X, "columns") or list(X.columns) == names:
        return X
    columns = match_names(names, list(X.columns))
    return X.iloc[:, columns].set_axis(names, axis=1) if isinstance(X, pd.DataFrame) else X[names]


def _is_finite(X: Any) -> bool:
    """Return whether the sum of `X` is finite. On overflow, the slower checks still accept `X`."""
    with np.errstate(all="ignore"):
        return X.dtype.kind != "f" or bool(np.isfinite(X.sum()))


def _can_stay_sparse(X: Any) -> bool:
    if not (scipy.sparse.issparse(X) and X.shape[1] >= _MIN_SPARSE_WIDTH and _is_finite(X)):
        return False
    return 0 < X.nnz < _MAX_SPARSE_DENSITY * X.shape[0] * X.shape[1] and X.data.min() >= 0


def densify_rows(X: Any) -> Any:
    """Convert a sparse `X` to a float32 array, after a memory check. Other input is unchanged."""
    if scipy.sparse.issparse(X):
        require_training_memory(*X.shape)
        return X.astype(np.float32).toarray()
    return X
