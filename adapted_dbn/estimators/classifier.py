"""A deep belief net as a scikit-learn classifier."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from adapted_dbn.data.bins import Bins
from adapted_dbn.data.cells import Cells, format_list
from adapted_dbn.data.encoding.encoder import Encoder, encode_cells, fit_encoder
from adapted_dbn.data.kinds import DataKind
from adapted_dbn.data.labels import find_unlabelled_rows
from adapted_dbn.data.ordering import find_first_copies
from adapted_dbn.data.records import NO_CLASS, RowSource, Split
from adapted_dbn.data.sparse import is_sparse
from adapted_dbn.data.training_table import Table, add_validation_rows
from adapted_dbn.engine.epoch_callbacks import OnEpoch
from adapted_dbn.engine.inputs import require_training_memory
from adapted_dbn.errors import InputError
from adapted_dbn.estimators.base import (
    StackEstimator,
    make_hyperparameter_base,
    resolve_seed,
)
from adapted_dbn.estimators.inputs import (
    Features,
    RandomState,
    TrainingInput,
    check_sample_weight,
    convert_value_errors,
    read_inference_input,
    warn_on_distribution_shift,
    warn_on_unused_columns,
)
from adapted_dbn.inference.prediction import (
    load_bins,
    load_network,
    predict_class_probabilities,
    predict_top_activations,
)
from adapted_dbn.inference.sampling import get_label_conditioning, sample_rows
from adapted_dbn.models.network import Network
from adapted_dbn.recipes.validation import VALIDATION_FRACTION
from adapted_dbn.serialization.model_file import SavedModel
from adapted_dbn.sweep.grid import Grid
from adapted_dbn.training.methods import AUTO, Method, get_method

_HyperparameterBase: Any = make_hyperparameter_base(
    AUTO.scopes - {"shape"} | {"autoencoder", "head"},
    renamed=("pretrain_epochs", "finetune_epochs", "batch_size"),
)


@dataclasses.dataclass(eq=False, repr=False)
class DBNClassifier(ClassifierMixin, StackEstimator, _HyperparameterBase):
    """A deep belief net: a stack of RBMs, pretrained and then fine-tuned as a classifier.

    `fit` encodes the columns, and tries a few settings on validation folds. For a table it averages
    the folds' networks into one, and for images it refits the best setting on all the rows. Both
    are calibrated. Every hyperparameter of the grid is a keyword. An explicit value is fixed, and
    None lets the recipe or the search choose.

    Parameters
    ----------
    method : str or Method, optional
        `prop1`, `prop2`, `dbn1`, `dbn3`, or any other of the grid's classifiers. The default is
        `prop1` for images, and otherwise `auto`, in which validation rows weight networks with and
        without Prop1's pretraining.
    hidden : int or tuple of int, optional
        A width, or one for each layer, of each averaged network. The class code applies to the
        top layer.
    pretrain_epochs, finetune_epochs, batch_size : int, optional
        The epochs of each phase, and the rows in each step.
    random_state : int or RandomState, optional
        The seed of the folds and of training. An integer is equivalent to a grid's seed.
    method_params : dict, optional
        Values of the hyperparameters that `method` or custom `hidden_units` declare.
    data_kind : {"table", "images", "sequences"}, optional
        Selects the recipe. By default it is detected from `X`.
    bins : int, optional
        Quantile bins for each numeric column. 0 uses none.
    validation_fraction : float, default=0.2
        The fraction of rows in each fold. 0 trains once, without calibration.
    class_weight : "balanced" or dict, optional
        Equal total weights for the classes, or a weight for each label.
    unlabelled : object, optional
        The value of `y` that marks rows without a label, such as -1, as a number or as text.
        The default is -1 among text labels, and none otherwise. With "", -1 is always a class.
    verbose : bool, default=False
        Show a progress bar.
    on_epoch : callable, optional
        Called with a dict of each epoch's metrics during `fit`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in the dtype of `y`.
    data_kind_ : str
        The kind of data, as set or detected.
    settings_ : dict
        Every hyperparameter value used in training.
    search_results_ : list of dict
        Each candidate and its validation score, the best first. In an average it has a `weight`.
    network_ : Network
        The fine-tuned weights.
    rbms_ : tuple of RBMParams
        The pretrained RBMs, bottom first.

    References
    ----------
    Q. Huang, "Simplified learning with binary orthogonal constraints", ICASSP 2016.
    """

    method: str | Method | None = None
    hidden: int | tuple[int, ...] | None = None
    pretrain_epochs: int | None = None
    finetune_epochs: int | None = None
    batch_size: int | None = None
    random_state: RandomState = None
    _: dataclasses.KW_ONLY
    method_params: Mapping[str, Any] | None = None
    data_kind: DataKind | None = None
    bins: int | None = None
    validation_fraction: float = VALIDATION_FRACTION
    unlabelled: object = None
    verbose: bool = False
    on_epoch: OnEpoch | None = None

    def fit(
        self,
        X: Features,
        y: ArrayLike,
        validation: tuple[Features, ArrayLike] | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        timestamps: ArrayLike | None = None,
    ) -> Self:
        """Search, train and calibrate the classifier.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            Training rows, in any units, with text and missing values. An array of three or more
            dimensions is images, and is flattened.
        y : array-like of shape (n_samples,)
            The labels.
        validation : tuple of (X, y), optional
            Rows for selection and calibration, instead of random folds. They are not trained on.
        sample_weight : array-like of shape (n_samples,), optional
            Relative weights. A small integer weight of n is n copies of the row.
        groups : array-like of shape (n_samples,), optional
            Rows of one group share a fold. The default is a DataFrame's column that is named like
            an identifier and repeats.
        timestamps : array-like of shape (n_samples,), optional
            Numbers or dates. The held-out rows are then the latest.

        Returns
        -------
        self : DBNClassifier
            The fitted estimator.
        """
        data = self._read_training_input(X, y, groups=groups, timestamps=timestamps)
        table = self._make_table(data, sample_weight)
        warn_on_unused_columns(table.encoder, table.feature_names)
        if validation is not None:
            table = add_validation_rows(table, self._read_validation_rows(*validation, table))
        fraction = self._check_validation_fraction()
        fitted = self._fit_table(table, self._make_grid(table, fraction), fraction)
        if fitted is None:
            raise InputError("training diverged: lower pretrain_lr or finetune_lr")
        if fitted.has_collapsed:
            raise InputError(
                "training collapsed to a constant prediction, although a linear model outperforms "
                "the class prior on X: change finetune_lr or pretrain_lr, or use more epochs or "
                "fewer layers"
            )
        self.classes_ = cast(np.ndarray, table.class_values)
        return self._set_model(_store_unlabelled_marker(fitted.model, self.unlabelled))

    def transform(self, X: Features) -> np.ndarray:
        """Compute the top hidden layer's activations, after fine-tuning.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            Rows in the units and columns of the training data.

        Returns
        -------
        ndarray of shape (n_samples, n_hidden)
            The activations, in float32. An average has the units of all its members.
        """
        rows = self._validate_rows(X)
        return predict_top_activations(self.network_, rows, self.encoder_, self.bins_)

    def predict_proba(self, X: Features) -> np.ndarray:
        """Compute the probability of each class.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            Rows in the units and columns of the training data.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities in float32, with columns in the order of `classes_`.
        """
        rows = self._validate_rows(X)
        return predict_class_probabilities(self.network_, rows, self.encoder_, self.bins_)

    def predict(self, X: Features) -> np.ndarray:
        """Predict the most probable class.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            Rows in the units and columns of the training data.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]

    def score(self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the accuracy on the rows that have a label.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            Rows in the units and columns of the training data.
        y : array-like of shape (n_samples,)
            The labels. Rows with the marker `unlabelled` are skipped.
        sample_weight : array-like of shape (n_samples,), optional
            Relative weights.

        Returns
        -------
        float
            The weighted fraction of labelled rows whose prediction is correct.
        """
        predictions = self.predict(X)
        with convert_value_errors():
            labels = column_or_1d(y)
            check_consistent_length(predictions, labels, sample_weight)
        is_labelled = self._find_labelled_rows(labels, self.classes_)
        weight = None if sample_weight is None else np.asarray(sample_weight)[is_labelled]
        return accuracy_score(labels[is_labelled], predictions[is_labelled], sample_weight=weight)

    def sample(
        self,
        count: int = 1,
        label: object = None,
        *,
        steps: int = 1000,
        means: bool = False,
        random_state: RandomState = None,
    ) -> np.ndarray | pd.DataFrame:
        """Sample rows from the pretrained stack.

        Parameters
        ----------
        count : int, default=1
            The number of rows.
        label : object, optional
            The class to sample. It needs a code that does not depend on the row.
        steps : int, default=1000
            Gibbs steps for each row.
        means : bool, default=False
            Return the visible means of the last step instead of a sample.
        random_state : int or RandomState, optional
            The seed of the sampler.

        Returns
        -------
        ndarray or DataFrame of shape (count, n_features)
            Rows in the units of X, with its dtypes if it was a DataFrame.
        """
        check_is_fitted(self)
        code = (
            ()
            if label is None
            else get_label_conditioning(self.model_, self.classes_.tolist(), label)
        )
        return sample_rows(self.model_, count, steps, means, resolve_seed(random_state), *code)

    @property
    def network_(self) -> Network:
        """The fine-tuned weights."""
        return load_network(self.model_)

    @property
    def bins_(self) -> Bins | None:
        """Quantile bins or None. With bins, `network_` and `rbms_` read `binned(bins_, x)`."""
        return load_bins(self.model_)

    @property
    def loss_curve_(self) -> np.ndarray:
        """The mean training loss in each epoch of fine-tuning."""
        return self.model_.extras["train_loss_curve"]

    @property
    def validation_curve_(self) -> np.ndarray:
        """The error after each epoch of fine-tuning, or NaN without validation rows."""
        return self.model_.extras["valid_error_curve"]

    def _make_table(self, data: TrainingInput, sample_weight: ArrayLike | None) -> Table:
        weight = check_sample_weight(sample_weight, data.cells.count)
        classes, labels = self._encode_labels(cast(np.ndarray, data.y), weight)
        order = data.order_rows(labels, weight)
        cells = data.cells.select_rows(order.indices)
        encoder = fit_encoder(cells, find_first_copies(order.row_ids))
        return data.make_table(
            order,
            _encode_cells(encoder, cells),
            labels[order.indices],
            encoder=encoder,
            classes=tuple(map(str, classes)),
            class_values=classes,
            class_weights=self._compute_class_weights(classes),
        )

    def _encode_labels(
        self, y: np.ndarray, weight: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the classes and each row's class index. A row of zero weight is unlabelled."""
        is_labelled = np.ones(len(y), bool) if weight is None else weight > 0
        is_labelled &= ~find_unlabelled_rows(y, self.unlabelled)
        with convert_value_errors():
            check_classification_targets(y[is_labelled])
        labels = np.full(len(y), NO_CLASS, np.int32)
        classes, labels[is_labelled] = np.unique(y[is_labelled], return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"y has {len(classes)} class, but a classifier needs at least 2")
        return classes, labels

    def _find_labelled_rows(self, y: np.ndarray, classes: np.ndarray) -> np.ndarray:
        is_labelled = ~find_unlabelled_rows(y, self.unlabelled, classes)
        if not is_labelled.any():
            raise InputError(f"all {len(y):,} held-out rows are unlabelled; expected a label in y")
        return is_labelled

    def _compute_class_weights(self, classes: np.ndarray) -> np.ndarray | None:
        """Return None for "balanced", which is a hyperparameter of the trials."""
        if self.class_weight is None or isinstance(self.class_weight, str):
            return None
        with convert_value_errors():
            weights = compute_class_weight(self.class_weight, classes=classes, y=classes)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise InputError(
                "must be finite, non-negative and not all zero; "
                f"got [{format_list(weights.tolist())}]",
                parameter="class_weight",
            )
        return weights

    def _read_validation_rows(self, X: Features, y: ArrayLike, table: Table) -> Split:
        encoder = cast(Encoder, table.encoder)
        classes = cast(np.ndarray, table.class_values)
        cells = read_inference_input(self, X, encoder, table.row_shape, require_dense=True)
        warn_on_distribution_shift(self, encoder, cells)
        labels = np.asarray(y)
        if labels.shape == (cells.count,):
            rows = np.flatnonzero(self._find_labelled_rows(labels, classes))
            cells = cells.select_rows(rows)
            labels = labels[rows]
        unknown = pd.unique(labels[~np.isin(labels, classes)]).tolist()
        if labels.shape != (cells.count,) or unknown:
            raise InputError(
                f"labels must have shape {(cells.count,)} and values in classes_="
                f"[{format_list(classes.tolist())}]; got shape {labels.shape} and unknown labels "
                f"[{format_list(unknown)}]",
                parameter="validation",
            )
        indices = np.searchsorted(classes, labels).astype(np.int32)
        origin = RowSource(cells, np.arange(cells.count))
        return Split(_encode_cells(encoder, cells), indices, None, origin)

    def _make_grid(self, table: Table, validation_fraction: float) -> Grid:
        overrides = self._collect_overrides()
        if isinstance(self.class_weight, str):
            overrides["class_weight"] = self.class_weight
        # A refit has no validation rows with which to select the best epoch.
        refit = table.valid is None
        is_validated = not refit or (validation_fraction and table.data_kind != "images")
        if not is_validated and (overrides.get("keep") == "best" or overrides.get("patience")):
            raise InputError(
                "keep='best' and patience need fit(X, y, validation=(X_valid, y_valid)) for images "
                "and with validation_fraction=0"
            )
        if overrides.get("consistency") and table.is_labelled.all():
            raise InputError("consistency needs rows without a label: mark them with unlabelled=-1")
        seed = resolve_seed(self.random_state)
        method = self._get_method()
        if self.method is None and table.data_kind == "images":
            method = get_method("prop1")
        return Grid("tuned", methods=method, seeds=seed, refit=refit, **overrides)

    def _get_method(self) -> Method:
        return AUTO if self.method is None else super()._get_method()


def _store_unlabelled_marker(model: SavedModel, marker: object) -> SavedModel:
    """Return `model` with `marker` in its details, so that `score` skips it after `load_model`."""
    marker = marker.item() if isinstance(marker, np.generic) else marker
    if not isinstance(marker, str | int | float):
        return model
    return dataclasses.replace(model, details=model.details | {"unlabelled": marker})


def _encode_cells(encoder: Encoder, cells: Cells) -> np.ndarray:
    if not is_sparse(cells.numbers):
        require_training_memory(cells.count, encoder.width)
    return encode_cells(encoder, cells)
