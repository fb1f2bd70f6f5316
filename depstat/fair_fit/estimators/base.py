"""Input handling and persistence that all estimators share."""

import math
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from depstat.backend import FloatArray
from depstat.data.containers import NamedColumns, check_aligned, split_columns
from depstat.data.selection import select_columns
from depstat.fair_fit.options import check_number
from depstat.fair_fit.preprocessing.encoders import Encoder
from depstat.fair_fit.preprocessing.features import fit_features, is_frame, read_features
from depstat.fair_fit.serialization.schema import export_model
from depstat.fairness.fitting.estimator_support import create_generator, split_target
from depstat.fairness.fitting.model_files import write_model
from depstat.fairness.fitting.training_data import TrainingData, read_training_data
from depstat.validation import check_count, warn_caller

MAX_ROUND_COUNT = 30
MAX_STEP_COUNT = 3000


class StepPlan(NamedTuple):
    round_count: int
    steps_per_round: int
    workload: int  # the number of rows that all steps process


class FairEstimator(BaseEstimator):
    """The base class of the predictors and the autoencoder."""

    sensitive: Any
    random_state: Any
    batch_size: int
    max_epochs: int | None
    learning_rate: float
    validation_fraction: float
    encoders_: list[Encoder]
    module_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "module_")

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model to one file, atomically. `fair_fit.load` reads it.

        Parameters
        ----------
        path : str or path-like
            The file to create or replace, in an existing directory.

        Examples
        --------
        >>> from depstat import fair_fit
        >>> from tempfile import TemporaryDirectory
        >>> data = {"x": [1, 2, 3, 4], "y": [2, 4, 6, 8], "group": list("abba")}
        >>> model = fair_fit.fit("y ~ x", data, sensitive="group", model="linear", strength=0)
        >>> with TemporaryDirectory() as directory:
        ...     model.save(f"{directory}/model.safetensors")
        """
        check_is_fitted(self)
        write_model(path, *export_model(self))

    def _restore_module(self, state: dict[str, Tensor]) -> None:
        """Set `module_` from saved tensors. The other fitted attributes must be set."""
        raise NotImplementedError

    def _start_fit(self) -> np.random.Generator:
        """Delete the fitted attributes, validate the shared options, and return a generator."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        check_count("batch_size", self.batch_size, 2, 10**7)
        if self.max_epochs is not None:
            check_count("max_epochs", self.max_epochs, 1, 10**6)
        check_number("learning_rate", self.learning_rate, 1e-9, 10)
        check_number("validation_fraction", self.validation_fraction, 0, 0.9)
        return create_generator(self.random_state)

    def _plan_steps(
        self, row_count: int, batch_size: int, *, default_epoch_count: int, min_step_count: int
    ) -> StepPlan:
        """Divide the steps into rounds. The bounds on steps apply if `max_epochs` is None."""
        steps_per_epoch = math.ceil(row_count / batch_size)
        if self.max_epochs is None:
            max_step_count = max(MAX_STEP_COUNT, 4 * steps_per_epoch)
            total = min(max(default_epoch_count * steps_per_epoch, min_step_count), max_step_count)
        else:
            total = steps_per_epoch * int(self.max_epochs)
        round_count = min(MAX_ROUND_COUNT, total)
        return StepPlan(round_count, total // round_count, total * (row_count // steps_per_epoch))

    def _select_sensitive_columns(self, raw_columns: NamedColumns) -> NamedColumns:
        if self.sensitive is None:
            return []
        return select_columns(raw_columns, self.sensitive, "sensitive")

    def _collect_attributes(
        self, raw_columns: NamedColumns, sensitive_features: Any
    ) -> NamedColumns:
        """Return the columns of `sensitive_features` and those named by `sensitive`, each once."""
        passed = split_sensitive_features(sensitive_features)
        named = self._select_sensitive_columns(raw_columns)
        return passed + [entry for entry in named if entry[0] not in dict(passed)]

    def _fit_features(
        self, X: Any, raw_columns: NamedColumns, *, is_invertible: bool = False
    ) -> FloatArray:
        """Fit the encoders of the columns that are not sensitive, and return their matrix."""
        excluded = dict(self._select_sensitive_columns(raw_columns))
        feature_columns = [entry for entry in raw_columns if entry[0] not in excluded]
        if not feature_columns or not len(feature_columns[0][1]):
            raise ValueError(
                "`X` has no rows, or only sensitive columns. Give at least one feature and 2 rows."
            )
        check_aligned(raw_columns)
        self.n_features_in_ = len(raw_columns)
        if is_frame(X):
            self.feature_names_in_ = np.array([name for name, _ in raw_columns], dtype=object)
        self.encoders_, features = fit_features(feature_columns, is_invertible=is_invertible)
        return features

    def _read_training_data(
        self,
        raw_columns: NamedColumns,
        y: Any,
        sensitive_features: Any,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> TrainingData:
        raw_attributes = self._collect_attributes(raw_columns, sensitive_features)
        raw_targets = [] if y is None else split_target(y)
        data = read_training_data(
            raw_columns[:1], raw_targets, raw_attributes, sample_weight, groups
        )
        self.n_dropped_ = data.dropped_count
        return data

    def _match_columns(self, X: Any) -> NamedColumns:
        """Return the columns of new data under the names that they had in training."""
        check_is_fitted(self)
        raw_columns, names = read_features(X), getattr(self, "feature_names_in_", None)
        if is_frame(X) and names is not None:
            check_aligned(raw_columns)
            return raw_columns
        if is_frame(X) or names is not None:
            warn_caller(
                "Only one of `X` and the training data has column names, so the columns are "
                "matched by position. Check their order, or use frames for both."
            )
        if len(raw_columns) == len(self.encoders_):
            names = [encoder.name for encoder in self.encoders_]
        elif len(raw_columns) != self.n_features_in_:
            raise ValueError(
                f"X has {len(raw_columns)} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Give the columns used in training."
            )
        names = [f"x{j}" for j in range(len(raw_columns))] if names is None else names
        return [(name, values) for name, (_, values) in zip(names, raw_columns, strict=True)]


def split_sensitive_features(sensitive_features: Any) -> NamedColumns:
    if sensitive_features is None:
        return []
    return split_columns(sensitive_features, "sensitive_features")
