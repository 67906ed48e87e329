"""An RBM, or a stack of them, as a scikit-learn transformer."""

import dataclasses
import functools
import numbers
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array, check_is_fitted

from adapted_dbn.data.encoding.density_encoder import compute_log_density_given_units
from adapted_dbn.data.encoding.streaming import make_identity_encoder, update_stream_encoder
from adapted_dbn.data.kinds import DataKind, ResolvedKind
from adapted_dbn.data.training_table import Table
from adapted_dbn.engine.epoch_callbacks import OnEpoch
from adapted_dbn.errors import InputError
from adapted_dbn.estimators.base import (
    StackEstimator,
    get_single_device_layout,
    make_hyperparameter_base,
    resolve_seed,
)
from adapted_dbn.estimators.imputation import fill_missing_values
from adapted_dbn.estimators.inputs import (
    Features,
    RandomState,
    TrainingInput,
    check_sample_weight,
    convert_value_errors,
    densify_rows,
    read_inference_input,
    warn_on_distribution_shift,
    warn_on_unused_columns,
)
from adapted_dbn.estimators.stream_settings import (
    choose_first_settings,
    make_next_settings,
    require_unchanged,
)
from adapted_dbn.inference import sampling, scoring
from adapted_dbn.inference.conditions import (
    describe_improbable_conditions,
    parse_conditions,
    sample_conditionally,
)
from adapted_dbn.inference.imputation import describe_unfilled_cells
from adapted_dbn.inference.likelihood import BidirectionalEstimate
from adapted_dbn.inference.missing_values import map_imputed_rows
from adapted_dbn.models import likelihood
from adapted_dbn.models.rbm import stack_features
from adapted_dbn.recipes.validation import VALIDATION_FRACTION
from adapted_dbn.serialization.model_file import SavedModel
from adapted_dbn.settings import Settings
from adapted_dbn.sweep.grid import Grid
from adapted_dbn.sweep.incremental import continue_training
from adapted_dbn.training.methods import METHODS, Method

# In multiples of the training range, which the first batches of a stream underestimate.
_STREAM_RANGE_MARGIN = 20
_DIVERGED_MESSAGE = "training diverged: lower learning_rate"
_HyperparameterBase: Any = make_hyperparameter_base(
    {"pretrain", "top", "chain", "likelihood"},
    renamed=("pretrain_epochs", "pretrain_lr", "batch_size"),
)


@dataclasses.dataclass(eq=False, repr=False)
class RBM(StackEstimator, _HyperparameterBase):
    """A restricted Boltzmann machine: a generative model of rows, and a feature extractor.

    `fit` holds out rows to choose the prior on the weights, then trains on all the rows. Every
    pretraining hyperparameter of the grid is a keyword. An explicit value is fixed, and None lets
    the recipe or the search choose.

    Parameters
    ----------
    hidden : int or tuple of int, default=256
        A width, or one for each RBM of a stack.
    epochs : int, optional
        If set, `fit` trains once for this many epochs, and holds out no row.
    batch_size : int, optional
        The rows in each step.
    learning_rate : float, optional
        The rate of SGD, unless `pretrain_optimizer="adam"` is set too.
    random_state : int or RandomState, optional
        The seed of the folds and of training. An integer is equivalent to a grid's seed.
    method : "rbm" or Method, default="rbm"
        A custom method supplies a learner, a penalty or an augmentation for pretraining.
    method_params : dict, optional
        Values of the hyperparameters that `method` or custom `hidden_units` declare.
    data_kind : {"table", "images", "sequences"}, optional
        Selects the recipe. By default it is detected from `X`.
    bins : int, optional
        Ordered bins for each real column. 0 scales it into one unit, as for a pixel.
    validation_fraction : float, default=0.2
        The fraction of rows to hold out. 0 trains once.
    verbose : bool, default=False
        Show a progress bar.
    on_epoch : callable, optional
        Called with a dict of each epoch's metrics during `fit`.

    Attributes
    ----------
    components_ : ndarray of shape (n_hidden, n_units)
        The first RBM's weights, on the encoder's units.
    intercept_hidden_ : ndarray of shape (n_hidden,)
        Its hidden biases.
    intercept_visible_ : ndarray of shape (n_units,)
        Its visible biases.
    data_kind_ : str
        The kind of data, as set or detected.
    settings_ : dict
        Every hyperparameter value used in training.
    search_results_ : list of dict
        Each candidate that was not pruned and its validation likelihood, the best first.
    """

    hidden: int | tuple[int, ...] | None = 256
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    random_state: RandomState = None
    _: dataclasses.KW_ONLY
    method: str | Method = "rbm"
    method_params: Mapping[str, Any] | None = None
    data_kind: DataKind | None = None
    bins: int | None = None
    validation_fraction: float = VALIDATION_FRACTION
    verbose: bool = False
    on_epoch: OnEpoch | None = None

    _hyperparameter_names: ClassVar[Mapping[str, str]] = {
        "epochs": "pretrain_epochs",
        "learning_rate": "pretrain_lr",
    }

    def fit(
        self,
        X: Features,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        timestamps: ArrayLike | None = None,
    ) -> Self:
        """Search the settings on held-out rows, and train the best on all rows.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            Training rows, in any units, with text and missing values. An array of three or more
            dimensions is images, and is flattened.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            Relative weights. A small integer weight of n is n copies of the row.
        groups : array-like of shape (n_samples,), optional
            Rows of one group share a fold. The default is a DataFrame's column that is named like
            an identifier and repeats.
        timestamps : array-like of shape (n_samples,), optional
            Numbers or dates. The held-out rows are then the latest.

        Returns
        -------
        self : RBM
            The fitted estimator.
        """
        data = self._read_training_input(X, groups=groups, timestamps=timestamps)
        table = _make_table(data, check_sample_weight(sample_weight, data.cells.count))
        seed = resolve_seed(self.random_state)
        grid = Grid("quick", methods=self._get_method(), seeds=seed, **self._collect_overrides())
        fraction = self._check_validation_fraction()
        fitted = self._fit_table(table, grid, fraction if self.epochs is None else 0)
        if fitted is None:
            raise InputError(_DIVERGED_MESSAGE)
        self._set_model(fitted.model)
        warn_on_unused_columns(self.encoder_, table.feature_names)
        return self

    def partial_fit(self, X: Features, y: ArrayLike | None = None) -> Self:
        """Train for one more epoch, over these rows, at a constant rate and without `l1_cost`.

        The first call fixes `data_kind_` and the categories. By default a numeric column is one
        unit. The scaler's range expands to cover all rows so far, and there is no scaler while they
        lie in [0, 1].

        A later call applies the parameters that `set_params` has changed, or raises `InputError` if
        one determines the structure of the model or of its training state.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            Training rows, in any units, with text and missing values. An array of three or more
            dimensions is images, and is flattened.
        y : None
            Ignored.

        Returns
        -------
        self : RBM
            The fitted estimator.
        """
        previous_model = self.model_ if self.__sklearn_is_fitted__() else None
        data = (
            self._read_next_batch(X, previous_model)
            if previous_model
            else self._read_first_batch(X)
        )
        table = _make_table(data, None)
        settings = self._choose_stream_settings(table, previous_model)
        old_encoder = self.encoder_ if previous_model else None
        encoder = update_stream_encoder(
            old_encoder,
            table.rows.cells,
            not previous_model,
            settings.bins,
            table.data_kind,
            table.counted_rows,
        )
        method = self._get_method()
        layout = get_single_device_layout()
        with self._track_progress() as callbacks:
            model = continue_training(
                table, encoder, method, settings, previous_model, layout, *callbacks
            )
        if model is None:
            raise InputError(_DIVERGED_MESSAGE)
        return self._set_model(model)

    def transform(self, X: Features) -> np.ndarray:
        """Compute the top hidden layer's activations.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            Rows in the units and columns of the training data.

        Returns
        -------
        ndarray of shape (n_samples, n_hidden)
            The activations, in float32.
        """
        rows = self._validate_rows(X)
        return map_imputed_rows(stack_features, self.rbms_, self.model_, rows, self.encoder_)

    def inverse_transform(self, H: ArrayLike) -> np.ndarray | pd.DataFrame:
        """Compute the mean row for each row of activations.

        Parameters
        ----------
        H : array-like of shape (n_samples, n_hidden)
            The top hidden layer's activations.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_features)
            Rows in the units of X. A categorical column takes its most probable value.
        """
        check_is_fitted(self)
        with convert_value_errors():
            hidden = check_array(H, dtype=np.float32)
        if hidden.shape[1] != self._n_features_out:
            raise InputError(
                f"H has {hidden.shape[1]} columns, not {self._n_features_out}: "
                "expected one for each unit of the top hidden layer"
            )
        return sampling.reconstruct_from_hidden(self.model_, hidden)

    def sample(
        self,
        count: int = 1,
        *,
        conditions: Mapping[Any, Any] | None = None,
        steps: int = 1000,
        means: bool = False,
        random_state: RandomState = None,
    ) -> np.ndarray | pd.DataFrame:
        """Sample rows from the model.

        Parameters
        ----------
        count : int, default=1
            The number of rows.
        conditions : dict, optional
            Fixed values, by column name or, without names, by index. The other columns are drawn
            from the first RBM. It warns if it finds a condition nearly impossible.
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
        model = self.model_
        seed = resolve_seed(random_state)
        if conditions is None or not len(conditions):
            return sampling.sample_rows(model, count, steps, means, seed)
        parsed = parse_conditions(model, conditions)
        if message := describe_improbable_conditions(model, parsed):
            warnings.warn(message, stacklevel=2)
        decode = functools.partial(sampling.decode_rows, model, as_means=means, seed=seed)
        return sample_conditionally(model, parsed, count, steps, seed, decode)

    def gibbs(
        self, X: Features, *, steps: int = 1, random_state: RandomState = None
    ) -> np.ndarray | pd.DataFrame:
        """Run Gibbs steps in the first RBM, starting from each row of `X`.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            Rows in the units and columns of the training data.
        steps : int, default=1
            The number of steps.
        random_state : int or RandomState, optional
            The seed of the sampler.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_features)
            The rows after the steps, in the units of X.
        """
        rows = self._validate_rows(X)
        return sampling.run_gibbs_steps(self.model_, rows, steps, resolve_seed(random_state))

    def impute(
        self, X: Features, *, draw: bool = False, random_state: RandomState = None
    ) -> np.ndarray | pd.DataFrame:
        """Impute each missing value, conditioned on the observed values of its row.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            Rows in the units and columns of the training data.
        draw : bool, default=False
            Sample the values, for multiple imputation. By default a continuous column takes its
            conditional mean, and a categorical or binary column its most probable value.
        random_state : int or RandomState, optional
            The seed of the sampler.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_features)
            An imputed copy of X, as a DataFrame or an Arrow table if X is one. Every other cell
            and every dtype is unchanged.
        """
        cells = self._validate_rows(X)
        for message in describe_unfilled_cells(self.model_, cells).values():
            warnings.warn(message, stacklevel=2)
        seed = resolve_seed(random_state) if draw else None
        return fill_missing_values(X, cells, self.model_, seed)

    def log_likelihood(self, X: Features) -> np.ndarray:
        """Compute the log-likelihood of each row's observed values under the first RBM.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            Rows in the units and columns of the training data.

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats, using the larger of the forward and reverse estimates of log Z.
        """
        rows = self._validate_rows(X)
        return scoring.compute_log_likelihoods(self.model_, rows, self.encoder_)

    def score(
        self, X: Features, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Compute the mean `log_likelihood`.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            Rows in the units and columns of the training data.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            Weights for the mean.

        Returns
        -------
        float
            In nats per row.
        """
        log_likelihood = self.log_likelihood(X)
        weight = check_sample_weight(sample_weight, len(log_likelihood))
        return float(np.average(log_likelihood, weights=weight))

    def score_samples(self, X: Features) -> np.ndarray:
        """Compute the pseudo-likelihood for binary units, and otherwise the log-likelihood.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            Rows in the units and columns of the training data.

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats. `BernoulliRBM` estimates the same pseudo-likelihood.
        """
        rows = self._validate_rows(X)
        rbm = self.rbms_[0]
        if rbm.kind != "binary":
            return scoring.compute_log_likelihoods(self.model_, rows, self.encoder_)
        unit_scores = map_imputed_rows(
            likelihood.pseudo_likelihood, rbm, self.model_, rows, self.encoder_
        )
        return unit_scores + compute_log_density_given_units(
            self.encoder_, rows, is_density=False
        ).astype("f")

    def free_energy(self, X: Features) -> np.ndarray:
        """Compute each row's free energy, `-log_likelihood - log Z`, which needs no AIS.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            Rows in the units and columns of the training data.

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats.
        """
        rows = self._validate_rows(X)
        return scoring.compute_row_energies(self.model_, rows, self.encoder_)

    def reconstruction_error(self, X: Features) -> np.ndarray:
        """Compute the error of each encoded row after a pass up and down the first RBM.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            Rows in the units and columns of the training data.

        Returns
        -------
        ndarray of shape (n_samples,)
            The squared error, averaged over the visible units.
        """
        rows = self._validate_rows(X)
        error_fn = likelihood.reconstruction_error
        return map_imputed_rows(error_fn, self.rbms_[0], self.model_, rows, self.encoder_)

    @property
    def likelihood_curve_(self) -> dict[str, list[Any]]:
        """The selected candidate's likelihood at each of `checkpoints`. Empty without a search."""
        return dict(self.model_.details.get("curve", {}))

    def log_partition(self) -> BidirectionalEstimate:
        """Compute log Z of the first RBM, once. It is then saved with the model.

        It is exact if a layer is small, and is otherwise estimated by forward and reverse AIS.

        Returns
        -------
        BidirectionalEstimate
            `forward`, `reverse`, their standard errors, and the `worse` of the two.
        """
        check_is_fitted(self)
        return scoring.load_or_compute_log_z(self.model_)

    @property
    def components_(self) -> np.ndarray:
        """The first RBM's weights, of shape (n_hidden, n_units)."""
        return self.model_.rbms[0]["weights"]

    @property
    def intercept_hidden_(self) -> np.ndarray:
        """The first RBM's hidden biases."""
        return self.model_.rbms[0]["hidden_bias"]

    @property
    def intercept_visible_(self) -> np.ndarray:
        """The first RBM's visible biases."""
        return self.model_.rbms[0]["visible_bias"]

    def _read_first_batch(self, X: Features) -> TrainingInput:
        data = self._read_training_input(X)
        cells = dataclasses.replace(data.cells, numbers=densify_rows(data.cells.numbers))
        return data._replace(cells=cells)

    def _read_next_batch(self, X: Features, model: SavedModel) -> TrainingInput:
        cells = read_inference_input(
            self, X, self.encoder_, model.row_shape, require_dense=True, allow_missing=True
        )
        encoder = self.encoder_ or make_identity_encoder(self.n_features_in_)
        warn_on_distribution_shift(self, encoder, cells, _STREAM_RANGE_MARGIN)
        shape = (model.image_shape[0], model.image_shape[1]) if model.image_shape else None
        names = tuple(model.feature_names or ()) or None
        row_shape = tuple(model.row_shape or ()) or None
        kind = ResolvedKind(model.data_kind)
        return TrainingInput(cells, None, kind, False, shape, names, row_shape)

    def _get_method(self) -> Method:
        method = super()._get_method()
        if method.classifies and method.name in METHODS:
            raise InputError(f"must be 'rbm' or a custom Method, not {method.name!r}", "method")
        return dataclasses.replace(method, classifies=False)

    def _set_model(self, model: SavedModel) -> Self:
        self._fitted_bins = self.bins  # `settings_` has 0 if the recipe chose units without bins.
        return super()._set_model(model)

    def _choose_stream_settings(self, table: Table, model: SavedModel | None) -> Settings:
        overrides = self._collect_overrides()
        if model is None or isinstance(self.random_state, numbers.Integral):
            overrides["seed"] = resolve_seed(self.random_state)
        if model is None:
            return choose_first_settings(table, self._get_method(), overrides)
        require_unchanged("data_kind", model.data_kind, self.data_kind or model.data_kind)
        if self.bins not in (None, self._fitted_bins):
            require_unchanged("bins", model.settings["bins"], self.bins)
        return make_next_settings(model, self._get_method(), overrides)


def _make_table(data: TrainingInput, weight: np.ndarray | None) -> Table:
    labels = np.zeros(data.cells.count, np.int32)
    order = data.order_rows(labels, weight)
    # Each trial encodes the cells for its own `bins`, so the table has no encoded features.
    features = np.empty((len(order.indices), 0), np.float32)
    return data.make_table(order, features, labels[order.indices])
