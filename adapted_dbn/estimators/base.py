"""The base class of `RBM` and `DBNClassifier`. A fitted estimator is a view of a `SavedModel`."""

import dataclasses
import numbers
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from adapted_dbn.data import Encoder, Scaler
from adapted_dbn.data.cells import Cells
from adapted_dbn.data.kinds import DataKind
from adapted_dbn.data.training_table import Table
from adapted_dbn.engine.devices import DeviceLayout, detect_device_layout
from adapted_dbn.engine.epoch_callbacks import OnEpoch
from adapted_dbn.errors import InputError
from adapted_dbn.estimators.inputs import (
    Features,
    RandomState,
    TrainingInput,
    convert_value_errors,
    read_inference_input,
    read_training_input,
    warn_on_distribution_shift,
)
from adapted_dbn.inference.prediction import encode_rows, load_bins, load_rbms
from adapted_dbn.models.rbm import RBMParams
from adapted_dbn.serialization.encoders import load_encoder
from adapted_dbn.serialization.model_file import SavedModel, write_model
from adapted_dbn.settings import (
    HYPERPARAMETERS,
    list_hyperparameters,
    to_tuple,
    validate_hyperparameter,
)
from adapted_dbn.sweep.finalization import REFIT_SUFFIX, FittedModel
from adapted_dbn.sweep.grid import Grid
from adapted_dbn.sweep.pipeline import fit_models
from adapted_dbn.sweep.plan import make_plan
from adapted_dbn.sweep.progress import OnProgress, Progress, ProgressTracker
from adapted_dbn.sweep.stores import MemoryStore
from adapted_dbn.training.methods import Method, get_method

# Parameters that accept more types than the hyperparameter of the same name.
_MULTI_TYPE_PARAMETERS = ("hidden", "class_weight")


def make_hyperparameter_base(scopes: Collection[str], renamed: Collection[str] = ()) -> type:
    """Return a dataclass with a keyword, None by default, for each hyperparameter in `scopes`.

    `seed` and the names in `renamed` are omitted, because the estimator declares them itself.
    """
    names = (name for name in list_hyperparameters(scopes) if name not in ("seed", *renamed))
    fields = [(name, Any, dataclasses.field(default=None)) for name in names]
    return dataclasses.make_dataclass("Keywords", fields, eq=False, repr=False, kw_only=True)


def resolve_seed(random_state: RandomState) -> int:
    """Return an integer `random_state` unchanged, as a grid uses it, or else sample a seed."""
    if isinstance(random_state, numbers.Integral) and 0 <= int(random_state) < 2**31:
        return int(random_state)
    with convert_value_errors():
        return int(check_random_state(random_state).randint(2**31))


class StackEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Input validation, training and fitted attributes of an estimator with a stack of RBMs."""

    model_: SavedModel
    encoder_: Encoder | None
    method: Any  # A name or a `Method`. The classifier also takes None.
    method_params: Mapping[str, Any] | None
    hidden: int | tuple[int, ...] | None
    random_state: RandomState
    on_epoch: OnEpoch | None
    validation_fraction: float
    verbose: bool

    # Maps a constructor parameter to its hyperparameter, where their names differ.
    _hyperparameter_names: ClassVar[Mapping[str, str]] = {}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole model, without pickle, for `load_model` and the commands.

        Parameters
        ----------
        path : str or path-like
            The output file. It is an `.npz` archive, regardless of its suffix.
        """
        check_is_fitted(self)
        write_model(Path(path).expanduser(), self.model_)

    def encode(self, X: Features) -> np.ndarray:
        """Return the input of `rbms_` and `network_`: the rows, encoded, scaled and binned.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            Rows in the units and columns of the training data.

        Returns
        -------
        ndarray of shape (n_samples, n_visible)
            Values in [0, 1]. An `RBM` gives NaN for the units of a missing value.
        """
        return encode_rows(self._validate_rows(X), self.encoder_, load_bins(self.model_))

    @property
    def rbms_(self) -> tuple[RBMParams, ...]:
        """The pretrained RBMs, bottom first, for the pure functions. They read `encode(X)`."""
        return load_rbms(self.model_)

    @property
    def data_kind_(self) -> DataKind:
        """`table`, `images` or `sequences`: the argument `data_kind`, or what `fit` detected."""
        return self.model_.data_kind

    @property
    def scaler_(self) -> Scaler | None:
        """The scaling of each input column into [0, 1], or None if rows are read unchanged."""
        return self.encoder_.scaler if self.encoder_ else None

    @property
    def settings_(self) -> dict[str, Any]:
        """Every hyperparameter value used in training, including defaults."""
        return dict(self.model_.settings)

    @property
    def search_results_(self) -> list[dict[str, Any]]:
        """Each candidate that `fit` trained and its validation score, the best first."""
        return list(self.model_.details.get("search", ()))

    @property
    def reconstruction_curves_(self) -> np.ndarray:
        """The negative phase's mean squared error from the data, of shape (n_layers, n_epochs)."""
        return self.model_.extras["reconstruction_curves"]

    @property
    def _n_features_out(self) -> int:
        return self.model_.member_count * len(self.model_.rbms[-1]["hidden_bias"])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _set_model(self, model: SavedModel) -> Self:
        self.encoder_ = load_encoder(model)
        self.model_ = model
        self.n_features_in_ = len(model.columns) or model.encoded_width
        if model.feature_names is not None:
            self.feature_names_in_ = np.array(model.feature_names, dtype=object)
        return self

    def _read_training_input(
        self, X: Features, *y: ArrayLike, **keys: ArrayLike | None
    ) -> TrainingInput:
        self.__dict__.pop("model_", None)  # A failed fit must leave the estimator unfitted.
        return read_training_input(self, X, *y, **keys)

    def _fit_table(
        self, table: Table, grid: Grid, validation_fraction: float
    ) -> FittedModel | None:
        """Run the pipeline with a store in memory. Return None if every candidate diverges."""
        plan = make_plan(
            table,
            grid,
            MemoryStore(),
            get_single_device_layout(),
            validation_fraction=validation_fraction,
            requires_scores=False,
        )
        fitted: list[FittedModel] = []
        with self._track_progress() as (on_progress, on_epoch):
            fit_models(plan, ProgressTracker(plan.shape, on_progress, on_epoch), fitted.append)
        return next(iter(fitted), None)

    @contextmanager
    def _track_progress(self) -> Iterator[tuple[OnProgress, OnEpoch | None]]:
        """Yield the callbacks for `verbose` and `on_epoch`."""
        on_epoch = self.on_epoch

        def report_epoch(metrics: dict[str, Any]) -> None:
            assert on_epoch is not None
            is_refit = metrics["trial"].endswith(REFIT_SUFFIX)
            on_epoch(metrics | {"trial": "final"} if is_refit else metrics)

        with tqdm(total=100, unit="%", disable=not self.verbose) as bar:

            def report_progress(progress: Progress) -> None:
                bar.update(max(int(100 * progress.done / (progress.total or 1)) - bar.n, 0))

            yield report_progress, report_epoch if on_epoch else None

    def _validate_rows(self, X: Features) -> Cells:
        if not self.__sklearn_is_fitted__():  # `check_is_fitted` is slow relative to one row.
            check_is_fitted(self)
        cells = read_inference_input(
            self, X, self.encoder_, self.model_.row_shape, allow_missing=self.model_.kind == "rbm"
        )
        warn_on_distribution_shift(self, self.encoder_, cells)
        return cells

    def _check_validation_fraction(self) -> float:
        fraction = self.validation_fraction
        if not isinstance(fraction, numbers.Real) or not 0 <= float(fraction) < 1:
            raise InputError(f"must be a number in [0, 1), not {fraction!r}", "validation_fraction")
        return float(fraction)

    def _get_method(self) -> Method:
        try:
            return get_method(self.method)
        except InputError as error:
            reason = f"{error.reason}. A custom method must be passed as its Method"
            raise InputError(reason, "method") from None

    def _collect_method_params(self) -> dict[str, Any]:
        """Return the validated `method_params`, whose names the method must declare."""
        values = {} if self.method_params is None else self.method_params
        declared = self._get_method().collect_custom_defaults(self.get_params()["hidden_units"])
        if not isinstance(values, Mapping) or not values.keys() <= declared.keys():
            raise InputError(
                f"must be a dict with keys among the method's hyperparameters {list(declared)}; "
                f"got {values!r}",
                parameter="method_params",
            )
        return {name: validate_hyperparameter(name, values[name], declared) for name in values}

    def _collect_overrides(self) -> dict[str, Any]:
        """Return the hyperparameters that the user has set, which no recipe may change."""
        overrides = self._collect_method_params()
        for argument, value in self.get_params().items():
            name = self._hyperparameter_names.get(argument, argument)
            if value is not None and name in HYPERPARAMETERS and name not in _MULTI_TYPE_PARAMETERS:
                try:
                    overrides[name] = validate_hyperparameter(name, value)
                except InputError as error:
                    raise error.rename_parameter(argument) from None
        if self.hidden is not None:
            first, *upper = (
                validate_hyperparameter("hidden", width)
                for width in to_tuple(self.hidden) or [None]
            )
            overrides |= {"hidden": first, "upper": "x".join(map(str, upper))}
        return overrides


def get_single_device_layout() -> DeviceLayout:
    """Return a layout of one device, so that the model does not depend on the device count."""
    return dataclasses.replace(detect_device_layout(), devices=tuple(jax.local_devices()[:1]))
