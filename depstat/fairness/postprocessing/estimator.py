"""The repair of a fitted model's scores. It requires scikit-learn, and not torch."""

import re
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from depstat.backend import FloatArray, IntArray
from depstat.data import Column
from depstat.data.containers import NamedColumns, check_aligned, split_columns
from depstat.data.reading import read_column_unchecked
from depstat.fairness.comparisons.sampling import thin_by_weight
from depstat.fairness.comparisons.subgroups import select_attribute_sets
from depstat.fairness.criteria import TrainingCriterion, create_training_criterion
from depstat.fairness.fitting.constraints import DependenceConstraint
from depstat.fairness.fitting.estimator_support import create_generator, fit_weighted, split_target
from depstat.fairness.fitting.row_hashes import convert_to_uniform, hash_feature_rows
from depstat.fairness.fitting.splitting import split_clusters
from depstat.fairness.fitting.training_data import read_training_data
from depstat.fairness.labels import get_level_keys, has_groups
from depstat.fairness.limits import FairnessLimits
from depstat.fairness.performance import measure_classification, measure_regression
from depstat.fairness.postprocessing.transport import (
    Attribute,
    ScoreTransport,
    TransportPath,
    plan_stages,
)
from depstat.fairness.responses import compute_response, read_attribute_columns
from depstat.fairness.verdicts import get_worst_verdict
from depstat.results.model_summary import ModelSummary, format_row_counts
from depstat.results.printing import format_limit
from depstat.validation import check_fraction, warn_caller

BISECTION_STEP_COUNT = 6
# The map is evaluated on the rows that fitted it, so the search understates the fraction.
FRACTION_MARGIN = 0.2
TARGET_BIN_COUNT = 8
MIN_CONFIRMATION_ROWS = 30
MIN_REPEAT_COUNT = 3  # of equal rows in `fit`, from which their ties are broken randomly
DEFAULT_NAME = re.compile(r"sensitive_features(\[\d+\])?|\d+")  # of a column without a name


class FairPostprocessor(MetaEstimatorMixin, BaseEstimator):
    """Adjusts the scores of any scikit-learn classifier or regressor to meet a fairness limit.

    Each score moves part of the way to the pooled distribution's quantile at its rank in its own
    group, by about the smallest fraction that meets the limits of `fairness_audit`. The order of
    the scores within a group is kept, except between the scores of more than two classes. If the
    model gives tied scores, the adjusted ones take at most 200 values, so that none identifies a
    group. Ties are broken by a hash of the row, except that a row whose features occurred at least
    three times in `fit` gets a new random draw in each call. Predicting requires the attributes,
    which may not be lawful in every use.

    Parameters
    ----------
    estimator : estimator
        The classifier or regressor. It receives X unchanged.
    criterion : {"demographic_parity", "equalized_odds", "equal_opportunity"}
        The definition of fairness. Equalized odds can be met only if the model ranks about equally
        well in every group.
    max_dependence : float or dict
        The limit on the maximal correlation, as for `fairness_audit`.
    min_ratio : float or None
        The four-fifths rule, as for `fairness_audit`.
    intersections : int
        The largest number of attributes in an intersection.
    prefit : bool
        Whether `estimator` is already fitted. Then give `fit` rows that it was not trained on.
    sensitive : column name or list of names, optional
        The columns of X that are attributes, as an alternative to `sensitive_features`.
    pos_label : object, optional
        The favorable class, for equal opportunity.
    validation_fraction : float
        The fraction of rows, up to 30,000 rows, that fit the adjustment instead of `estimator`.
        It is ignored if `prefit` is set.
    random_state : int, Generator or RandomState, optional
        The seed of the fit, and of the hash that orders tied scores.

    Attributes
    ----------
    estimator_ : estimator
        The fitted base model.
    fraction_ : float
        How far the scores move, from 0 (unchanged) to 1 (equal distributions).
    dependence_ : list of dict
        For each attribute and intersection, the maximal correlation and the verdict.
    metrics_ : dict
        The predictive performance on the rows that fitted the adjustment.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> age, skill = np.random.default_rng(0).normal(size=(2, 10_000))
    >>> X = np.column_stack([age, skill])
    >>> model = FairPostprocessor(LinearRegression(), random_state=0)
    >>> model.fit(X, age + skill, sensitive_features=age).summary().verdict
    'within'
    """

    def __init__(
        self,
        estimator: Any,
        *,
        criterion: str = "demographic_parity",
        max_dependence: float | dict[Any, float] = 0.1,
        min_ratio: float | None = 0.8,
        intersections: int = 2,
        prefit: bool = False,
        sensitive: Any = None,
        pos_label: Any = None,
        validation_fraction: float = 0.3,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.criterion = criterion
        self.max_dependence = max_dependence
        self.min_ratio = min_ratio
        self.intersections = intersections
        self.prefit = prefit
        self.sensitive = sensitive
        self.pos_label = pos_label
        self.validation_fraction = validation_fraction
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.estimator_type, tags.input_tags = inner.estimator_type, inner.input_tags
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        tags.target_tags.required = True
        return tags

    def __sklearn_clone__(self) -> Self:
        copied = super().__sklearn_clone__()
        return copied.set_params(estimator=self.estimator) if self.prefit else copied

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "dependence_")

    def fit(
        self,
        X: Any,
        y: Any,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the adjustment and, unless `prefit` is set, a copy of the estimator.

        Parameters
        ----------
        X : frame, array_like or sparse matrix
            The input of the estimator.
        y : array_like of shape (n,)
            The labels or values. Rows where it or an attribute is missing are dropped and counted.
        sensitive_features : array_like, series or frame, optional
            One column for each attribute, of groups or of numbers.
        sample_weight : array_like of shape (n,), optional
            The weights of the rows. The adjustment is fitted on a sample in proportion to them.
        groups : array_like of shape (n,), optional
            Cluster labels. The rows of a cluster are held out together, and the limits allow for
            their dependence, as with `cluster` in `fairness_audit`.

        Returns
        -------
        self
            The fitted post-processor.

        Examples
        --------
        >>> from sklearn.linear_model import LinearRegression
        >>> X, group = np.arange(9000)[:, None] // 2, ["a", "b"] * 4500
        >>> FairPostprocessor(LinearRegression(), random_state=0).fit(X, X[:, 0], group).fraction_
        0.0
        """
        self._check_options(y)
        self.__dict__.pop("dependence_", None)
        rng, criterion = (
            create_generator(self.random_state),
            create_training_criterion(self.criterion, self.pos_label),
        )
        limits = FairnessLimits(
            max_dependence=self.max_dependence,
            min_ratio=self.min_ratio,
            intersections=self.intersections,
        )
        (X,), raw_targets = indexable(X), split_target(y)
        raw_attributes = self._collect_attributes(X, sensitive_features)
        reference = [("X", _get_row_labels(X))]
        data = read_training_data(reference, raw_targets, raw_attributes, sample_weight, groups)
        assert data.target is not None
        self.n_dropped_, labels = data.dropped_count, np.asarray(raw_targets[0][1])[data.indices]
        if labels.dtype == object:  # a missing value hides the dtype of the other labels
            labels = pd.Series(labels).infer_objects().to_numpy()
        if self.prefit:
            self.estimator_, training = self.estimator, data.indices[:0]
            indices = thin_by_weight(np.arange(len(labels)), data.weights, rng)
        else:
            training, indices = data.hold_out_rows(None, data.target, self.validation_fraction, rng)
            training = np.sort(training)
            self.estimator_ = fit_weighted(
                clone(self.estimator),
                _safe_indexing(X, data.indices[training]),
                labels[training],
                None if data.weights is None else data.weights[training],
            )
        self.n_rows_, self.seed_ = [len(training), len(indices)], int(rng.integers(2**63))
        self.attribute_names_ = [name for name, _ in raw_attributes]
        target, *columns = (column.take(indices) for column in (data.target, *data.attributes))
        self.attribute_keys_ = [get_level_keys(c) if has_groups(c) else None for c in columns]
        if is_classifier(self):
            codes = pd.Index(self.classes_).get_indexer(labels[indices])
            if (codes < 0).any():
                raise ValueError(
                    f"`y` has the label {labels[indices][codes.argmin()]!r}, which `estimator` was "
                    f"not fitted on. Use the labels {self.classes_.tolist()[:10]}."
                )
            target = Column(target.name, "nominal", codes, np.asarray(self.classes_, object))
        constraint = DependenceConstraint.for_attributes(criterion, columns, target, limits)
        constraint = replace(constraint, is_strict=True)
        is_whole = len(indices) == len(reference[0][1])
        rows = X if is_whole else _safe_indexing(X, data.indices[indices])
        self._fit_transports(rows, columns, constraint, criterion, rng)
        for note in (record["note"] for record in self.dependence_ if record["note"]):
            warn_caller(note)
        return self

    @property
    def classes_(self) -> Any:
        """The class labels of the base classifier."""
        return self.estimator_.classes_

    @property
    def n_features_in_(self) -> int:
        """The number of features of the base model."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        """The column names of the base model."""
        return self.estimator_.feature_names_in_

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any, sensitive_features: Any = None) -> FloatArray:
        """Predict adjusted probabilities, which are no longer calibrated within each group.

        Parameters
        ----------
        X : frame, array_like or sparse matrix
            The input of the estimator.
        sensitive_features : array_like, series or frame, optional
            The attributes of the rows. They are required unless `sensitive` names columns of X.

        Returns
        -------
        ndarray of shape (n, n_classes)
            The probabilities, in the order of `classes_`.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> X, y, group = [[0], [1]] * 4000, [0, 1] * 4000, list("aabb") * 2000
        >>> model = FairPostprocessor(DecisionTreeClassifier(), random_state=0).fit(X, y, group)
        >>> model.predict_proba([[1]], sensitive_features=["a"])
        array([[0., 1.]])
        """
        scores = self._predict_scores(X, sensitive_features)
        return np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores

    @available_if(
        lambda self: (
            hasattr(self.estimator, "decision_function")
            and not hasattr(self.estimator, "predict_proba")
        )
    )
    def decision_function(self, X: Any, sensitive_features: Any = None) -> FloatArray:
        """Predict adjusted margins, if the base classifier has no probabilities.

        Parameters
        ----------
        X : frame, array_like or sparse matrix
            The input of the estimator.
        sensitive_features : array_like, series or frame, optional
            The attributes of the rows, as for `predict_proba`.

        Returns
        -------
        ndarray of shape (n,) or (n, n_classes)
            The margins. With two classes, a positive one predicts the second.

        Examples
        --------
        >>> from sklearn.linear_model import RidgeClassifier
        >>> X, y, group = [[0], [1]] * 4000, [0, 1] * 4000, list("aabb") * 2000
        >>> model = FairPostprocessor(RidgeClassifier(), random_state=0).fit(X, y, group)
        >>> model.decision_function([[1]], sensitive_features=["a"]).round()
        array([1.])
        """
        scores = self._predict_scores(X, sensitive_features)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any, sensitive_features: Any = None) -> Any:
        """Predict labels from the adjusted scores, or adjusted values.

        Parameters
        ----------
        X : frame, array_like or sparse matrix
            The input of the estimator.
        sensitive_features : array_like, series or frame, optional
            The attributes of the rows, as for `predict_proba`.

        Returns
        -------
        ndarray of shape (n,)
            Labels from `classes_`, or values.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> X, y, group = [[0], [1]] * 4000, [0, 1] * 4000, list("aabb") * 2000
        >>> model = FairPostprocessor(DecisionTreeClassifier(), random_state=0).fit(X, y, group)
        >>> model.predict([[1], [0]], sensitive_features=["a", "b"])
        array([1, 0])
        """
        scores = self._predict_scores(X, sensitive_features)
        if not is_classifier(self):
            return scores[:, 0]
        is_binary = scores.shape[1] == 1
        return self.classes_[
            1 * (scores[:, 0] > self._get_threshold()) if is_binary else scores.argmax(1)
        ]

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, sensitive_features: Any = None
    ) -> float:
        """Compute the accuracy of a classifier, or the R-squared of a regressor.

        Parameters
        ----------
        X : frame, array_like or sparse matrix
            The input of the estimator.
        y : array_like of shape (n,)
            The true labels or values.
        sample_weight : array_like of shape (n,), optional
            The weight of each row.
        sensitive_features : array_like, series or frame, optional
            The attributes of the rows, as for `predict_proba`.

        Returns
        -------
        float
            The score of the adjusted predictions.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> X, y, group = [[0], [1]] * 4000, [0, 1] * 4000, list("aabb") * 2000
        >>> model = FairPostprocessor(DecisionTreeClassifier(), random_state=0).fit(X, y, group)
        >>> model.score(X, y, sensitive_features=group)
        1.0
        """
        check_aligned([("X", _get_row_labels(X)), *split_columns(y, "y")])
        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(y, self.predict(X, sensitive_features), sample_weight=sample_weight))

    def summary(self) -> ModelSummary:
        """Describe the adjustment, and its cost beside the unadjusted model and a constant.

        Returns
        -------
        ModelSummary
            A printable result with a `verdict` and a `tidy` method.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> X, y, group = [[0], [1]] * 4000, [0, 1] * 4000, list("aabb") * 2000
        >>> model = FairPostprocessor(DecisionTreeClassifier(), random_state=0).fit(X, y, group)
        >>> model.summary().tidy().auc_unconstrained.tolist()
        [1.0]
        """
        check_is_fitted(self)
        lines = [
            f"Criterion: {self.criterion}, max_dependence = {format_limit(self.max_dependence)}",
            f"Scores move {self.fraction_:.0%} of the way; predicting requires the attributes",
            format_row_counts(self.n_rows_[0], self.n_rows_[1], self.n_dropped_),
            "estimate: on a quarter of the validation rows, with a map fitted on the others",
            "upper_limit: of validation_estimate",
            "",
            "On the validation rows:",
        ]
        return ModelSummary(
            title=f"FairPostprocessor ({type(self.estimator).__name__})",
            verdict=get_worst_verdict(record["verdict"] for record in self.dependence_),
            lines=lines,
            records=self.dependence_,
            metrics=self.metrics_,
            baselines=self.baselines_,
            settings={"fraction": self.fraction_},
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write the adjustment to one file, atomically. The file does not contain `estimator_`.

        Parameters
        ----------
        path : str or path-like
            The file to create or replace, in an existing directory.

        Examples
        --------
        >>> from tempfile import TemporaryDirectory
        >>> from sklearn.linear_model import Ridge
        >>> X, y, group = [[0], [1]] * 4000, [0, 1] * 4000, list("aabb") * 2000
        >>> with TemporaryDirectory() as directory:
        ...     FairPostprocessor(Ridge(), random_state=0).fit(X, y, group).save(f"{directory}/map")
        """
        from depstat.fairness.postprocessing.schema import write_postprocessor

        check_is_fitted(self)
        write_postprocessor(self, path)

    @classmethod
    def load(cls, path: str | PathLike[str], *, estimator: Any) -> Self:
        """Read a file that `save` wrote, without running any code from it.

        Parameters
        ----------
        path : str or path-like
            The file.
        estimator : estimator
            The fitted base model: the `estimator_` of the post-processor that was saved. If it
            accepts numeric rows, a model that gives other scores raises ValueError.

        Returns
        -------
        FairPostprocessor
            The fitted post-processor.

        Examples
        --------
        >>> from tempfile import TemporaryDirectory
        >>> from sklearn.linear_model import Ridge
        >>> X, y, group = [[0], [1]] * 4000, [0, 1] * 4000, list("aabb") * 2000
        >>> model = FairPostprocessor(Ridge(), random_state=0).fit(X, y, group)
        >>> with TemporaryDirectory() as directory:
        ...     model.save(f"{directory}/map")
        ...     FairPostprocessor.load(f"{directory}/map", estimator=model.estimator_).fraction_
        0.0
        """
        from depstat.fairness.postprocessing.schema import read_postprocessor

        return read_postprocessor(cls, path, estimator)

    def _check_options(self, y: Any) -> None:
        if not hasattr(self.estimator, "__sklearn_tags__") or not (
            is_classifier(self) or is_regressor(self)
        ):
            raise ValueError(
                f"`estimator` is {self.estimator!r}. Give a scikit-learn classifier or regressor."
            )
        if y is None:
            raise ValueError("FairPostprocessor requires y to be passed, but the target y is None.")
        check_fraction("validation_fraction", self.validation_fraction, 0.3)
        if self.max_dependence is None:
            raise ValueError("`max_dependence` is None. Give a limit, such as 0.1.")
        if self.prefit:
            check_is_fitted(
                self.estimator, msg="`prefit` is True, and %(name)s is not fitted. Fit it first."
            )

    def _collect_attributes(self, X: Any, sensitive_features: Any) -> NamedColumns:
        columns = (
            []
            if sensitive_features is None
            else split_columns(sensitive_features, "sensitive_features")
        )
        is_complete = self.__sklearn_is_fitted__() and len(columns) >= len(self.attribute_names_)
        if self.sensitive is not None and not is_complete:
            columns += [
                e for e in read_attribute_columns(X, self.sensitive) if e[0] not in dict(columns)
            ]
        if not columns:
            raise ValueError(
                "`sensitive_features` is None, and the adjustment depends on the attributes. Pass "
                "them, or set `sensitive=`. `FairClassifier` predicts without them."
            )
        return columns

    def _get_threshold(self) -> float:
        return 0.0 if hasattr(self, "decision_function") else 0.5

    def _compute_base_scores(self, X: Any) -> FloatArray:
        """Return (n, k) scores, with one column for two classes."""
        scores = compute_response(self.estimator_, X)
        if is_classifier(self) and self._get_threshold() and not hasattr(self, "predict_proba"):
            scores = scores[:, None] == self.classes_  # the classifier only predicts labels
        scores = np.asarray(scores, np.float64).reshape(len(scores), -1)
        if not np.isfinite(scores).all():
            raise ValueError("`estimator` returned NaN or infinity. Check its input and its fit.")
        return scores[:, 1:] if scores.shape[1] == 2 else scores

    def _draw_tie_noise(self, hashes: IntArray, rng: np.random.Generator) -> FloatArray:
        """Return uniform values: a hash of the row, or random ones if it repeated in `fit`."""
        noise = convert_to_uniform(hashes, self.seed_)
        # Any function of the features would put all equal rows on one side of a threshold.
        is_repeated = np.isin(hashes, self.repeated_row_hashes_)
        noise[is_repeated] = rng.random(is_repeated.sum())
        return noise

    def _combine_columns(self, columns: list[FloatArray]) -> FloatArray:
        scores = np.column_stack(columns)
        if len(columns) > 1 and self._get_threshold():
            scores = (scores + 1e-12) / (scores + 1e-12).sum(1, keepdims=True)
        return scores

    def _transform_scores(
        self,
        transports: list[ScoreTransport],
        scores: FloatArray,
        attributes: list[Attribute],
        noise: FloatArray,
    ) -> FloatArray:
        pairs = zip(transports, scores.T, strict=True)
        return self._combine_columns([t.transform_scores(s, attributes, noise) for t, s in pairs])

    def _fit_transports(
        self,
        X: Any,
        columns: list[Column],
        constraint: DependenceConstraint,
        criterion: TrainingCriterion,
        rng: np.random.Generator,
    ) -> None:
        scores, target = self._compute_base_scores(X), constraint.target
        assert target is not None
        self.has_ties_ = bool(
            np.unique(scores[:, 0], return_counts=True)[1].max() > max(1, len(scores) / 2000)
        )
        self.repeated_row_hashes_, noise = np.zeros(0, np.int64), np.full(len(scores), 0.5)
        if self.has_ties_:
            hashes = hash_feature_rows(X, len(scores))
            distinct_hashes, counts = np.unique(hashes, return_counts=True)
            self.repeated_row_hashes_ = distinct_hashes[counts >= MIN_REPEAT_COUNT]
            noise = self._draw_tie_noise(hashes, rng)
        strata = _assign_strata(criterion, target)
        plan = plan_stages(columns, select_attribute_sets(len(columns), self.intersections))

        def select_attributes(rows: Any) -> list[Attribute]:
            return [(column.take(rows), np.zeros(len(scores), bool)[rows]) for column in columns]

        def fit_paths(rows: Any) -> list[TransportPath]:
            arguments = select_attributes(rows), strata[rows], noise[rows], plan, self.has_ties_
            return [TransportPath(column[rows], *arguments) for column in scores.T]

        paths, attributes = fit_paths(slice(None)), select_attributes(slice(None))

        def compute_ratio(fraction: float) -> float:
            # The constraint depends only on the order of a score. Each class is moved separately.
            ranks = (path.rank_outputs(fraction)[:, None] for path in paths)
            return max(constraint.evaluate_outputs(values).limit_ratio for values in ranks)

        self.fraction_ = _search_fraction(compute_ratio)
        self.transports_ = [path.create_transport(self.fraction_) for path in paths]
        adjusted = self._transform_scores(self.transports_, scores, attributes, noise)
        self.metrics_ = self._measure_performance(adjusted, target)
        constant = (
            target.data.mean()
            if scores.shape[1] == 1
            else np.bincount(target.data, minlength=scores.shape[1])
        )
        offset = 0.5 - self._get_threshold() if is_classifier(self) else 0
        self.baselines_ = {
            "unconstrained": self._measure_performance(scores, target),
            "constant": self._measure_performance(0 * scores + constant - offset, target),
        }
        records = constraint.evaluate_outputs(adjusted).records
        clusters = columns[0].design.clusters
        cluster_count = None if clusters is None else len(np.unique(clusters))
        if len(scores) >= 4 * MIN_CONFIRMATION_ROWS and cluster_count != 1:
            if clusters is None:
                second, first = np.split(rng.permutation(len(scores)), [len(scores) // 4])
            else:
                first, second = split_clusters(clusters, None, 1 / 4, rng)
            transports = [path.create_transport(self.fraction_) for path in fit_paths(first)]
            held_out = self._transform_scores(
                transports, scores[second], select_attributes(second), noise[second]
            )
            records = constraint.take(second).confirm_records(records, held_out, cluster_count)
        self.dependence_ = records

    def _measure_performance(self, scores: FloatArray, target: Column) -> dict[str, float]:
        if is_classifier(self):
            return measure_classification(scores, target, self._get_threshold())
        return measure_regression(scores, target)

    def _predict_scores(self, X: Any, sensitive_features: Any) -> FloatArray:
        check_is_fitted(self)
        scores, raw_columns = (
            self._compute_base_scores(X),
            self._collect_attributes(X, sensitive_features),
        )
        names = self.attribute_names_
        if len(raw_columns) != len(names):
            raise ValueError(
                f"`sensitive_features` has {len(raw_columns)} columns. Pass the {len(names)} that "
                f"were used in `fit`: {names}."
            )
        check_aligned([("X", _get_row_labels(X)), *raw_columns])
        raw_columns = _match_attributes(raw_columns, names)
        attributes = [read_column_unchecked(*entry) for entry in raw_columns]
        for attribute, keys in zip(attributes, self.attribute_keys_, strict=True):
            _check_new_attribute(attribute, keys)
        noise = np.full(len(scores), 0.5)
        if self.has_ties_:
            noise = self._draw_tie_noise(hash_feature_rows(X, len(scores)), _create_tie_generator())
        return self._transform_scores(self.transports_, scores, attributes, noise)


def _create_tie_generator() -> np.random.Generator:
    """Return an unseeded generator, because a seeded one would repeat its draws after `load`."""
    return np.random.default_rng()


def _match_attributes(raw_columns: NamedColumns, names: list[str]) -> NamedColumns:
    """Return the columns in the order of `names`. Unnamed ones are matched by position."""
    remaining, matched = list(raw_columns), {}
    for index, name in enumerate(names):
        if name in (remaining_names := [entry[0] for entry in remaining]):
            matched[index] = remaining.pop(remaining_names.index(name))
    unmatched_indices = [index for index in range(len(names)) if index not in matched]
    for index, entry in zip(unmatched_indices, remaining, strict=True):
        if not (DEFAULT_NAME.fullmatch(entry[0]) or DEFAULT_NAME.fullmatch(names[index])):
            raise ValueError(
                f"`sensitive_features` has the columns {[name for name, _ in raw_columns]}, and "
                f"`fit` used {names}. Pass those columns, or rename {entry[0]!r}."
            )
        matched[index] = entry
    return [matched[index] for index in range(len(names))]


def _get_row_labels(X: Any) -> Any:
    """Return a column with the length and any index of X."""
    row_count = (
        X.shape[0]
        if hasattr(X, "shape")
        else len(X)
        if hasattr(X, "__len__")
        else len(np.asarray(X))
    )
    return pd.Series(0, X.index) if isinstance(X, pd.DataFrame | pd.Series) else np.zeros(row_count)


def _check_new_attribute(attribute: Attribute, keys: list[str] | None) -> None:
    column, missing = attribute
    observed = column.take(~missing)
    if keys is None and len(observed.data) and column.labels is not None:
        raise ValueError(f"`{column.name}` was numeric in `fit`, and is not now. Convert it.")
    unseen = sorted(set(get_level_keys(observed)) - set(keys)) if keys else []
    if unseen or missing.any():
        cause = f"the unseen groups {unseen[:5]}" if unseen else f"{missing.sum():,} missing values"
        warn_caller(
            f"`{column.name}` has {cause}. Those rows are not adjusted for it, so the limit may "
            "not hold for them. Correct the values, or fit again on rows that include them."
        )


def _assign_strata(criterion: TrainingCriterion, target: Column) -> IntArray:
    """Return the stratum of each row, with -1 where the criterion does not apply."""
    membership, values = criterion.stratify_column(target)
    if membership is not None:
        return np.where(membership.any(0), membership.argmax(0), -1)
    if values is None:
        return np.zeros(len(target.data), np.intp)
    return np.digitize(
        values, np.quantile(values, np.arange(1, TARGET_BIN_COUNT) / TARGET_BIN_COUNT), right=True
    )


def _search_fraction(compute_ratio: Callable[[float], float]) -> float:
    """Bisect for the smallest fraction whose ratio is at most 1, or else nearest to that."""
    ratios = {0.0: compute_ratio(0.0)}
    if ratios[0.0] <= 1:
        return 0.0
    low, high = 0.0, 1.0
    for _ in range(BISECTION_STEP_COUNT):
        middle = (low + high) / 2
        ratios[middle] = compute_ratio(middle)
        low, high = (middle, high) if ratios[middle] > 1 else (low, middle)
    padded = high + FRACTION_MARGIN * (1 - high)
    ratios[padded] = compute_ratio(padded)
    if ratios[padded] <= 1:
        return padded
    return min(ratios, key=lambda fraction: (max(ratios[fraction], 1), fraction))
