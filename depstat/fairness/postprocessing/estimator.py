"""The repair of a fitted model's scores. It requires scikit-learn, and not torch."""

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

from depstat.backend import FloatArray
from depstat.data import Column
from depstat.data.containers import NamedColumns, check_aligned, split_columns
from depstat.fairness.comparisons.sampling import thin_by_weight
from depstat.fairness.criteria import create_training_criterion
from depstat.fairness.fitting.constraints import DependenceConstraint
from depstat.fairness.fitting.decisions import (
    create_fit_limits,
    describe_fit_limits,
    read_threshold,
)
from depstat.fairness.fitting.estimator_support import create_generator, fit_weighted, split_target
from depstat.fairness.fitting.row_hashes import hash_feature_rows
from depstat.fairness.fitting.training_data import read_training_data
from depstat.fairness.labels import decide_classes, get_level_keys, has_groups
from depstat.fairness.performance import (
    measure_classification,
    measure_regression,
    warn_if_uninformative,
)
from depstat.fairness.postprocessing import base_models
from depstat.fairness.postprocessing.inputs import get_row_labels, hash_row_ids, read_new_attributes
from depstat.fairness.postprocessing.probes import describe_probe_columns
from depstat.fairness.postprocessing.repair import RepairProblem
from depstat.fairness.responses import read_attribute_columns
from depstat.fairness.verdicts import get_worst_verdict
from depstat.results.model_summary import ModelSummary, format_row_counts
from depstat.validation import check_fraction, warn_caller


class FairPostprocessor(MetaEstimatorMixin, BaseEstimator):
    """Adjusts the scores of any scikit-learn classifier or regressor to meet a fairness limit.

    Each score moves part of the way to the pooled distribution's quantile at its rank in its own
    group, by about the smallest fraction that meets the limits of `fairness_audit`. That keeps the
    order within a group. If no fraction meets them, and for decisions or more than two classes, a
    solver assigns the rows to the most accurate levels that do. The same input always gets the same
    output. Predicting requires the attributes, which may not be lawful in every use.

    Parameters
    ----------
    estimator : estimator or "precomputed"
        The classifier or regressor, which receives X unchanged. With "precomputed", X holds stored
        scores of rows that their model was not trained on.
    criterion : {"demographic_parity", "equalized_odds", "equal_opportunity"}
        The definition of fairness.
    max_dependence : float or dict
        The limit on the maximal correlation, as for `fairness_audit`.
    min_ratio : float or None
        The four-fifths rule, as for `fairness_audit`.
    threshold : float, optional
        The score of `pos_label`, or of the second class, from which it is predicted. The limits
        then apply to the decisions only. Otherwise `predict` uses the estimator's own threshold.
    max_gap : dict, optional
        Limits on the difference between any two groups in the "selection_rate", "tpr" or "fpr" of
        the decisions. They replace `criterion`, `max_dependence` and `min_ratio`.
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
        threshold: float | None = None,
        max_gap: dict[str, float] | None = None,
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
        self.threshold = threshold
        self.max_gap = max_gap
        self.intersections = intersections
        self.prefit = prefit
        self.sensitive = sensitive
        self.pos_label = pos_label
        self.validation_fraction = validation_fraction
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self._get_base_model())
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
        rng, limits = create_generator(self.random_state), create_fit_limits(self)
        criterion = create_training_criterion(self.criterion, self.pos_label)
        (X,), raw_targets = indexable(X), split_target(y)
        raw_attributes = self._collect_attributes(X, sensitive_features)
        reference = [("X", get_row_labels(X))]
        data = read_training_data(reference, raw_targets, raw_attributes, sample_weight, groups)
        assert data.target is not None
        self.n_dropped_, labels = data.dropped_count, np.asarray(raw_targets[0][1])[data.indices]
        if labels.dtype == object:  # a missing value hides the dtype of the other labels
            labels = pd.Series(labels).infer_objects().to_numpy()
        if self.prefit or isinstance(self.estimator, str):
            is_stored, training = isinstance(self.estimator, str), data.indices[:0]
            self.estimator_ = (
                base_models.create_stored_model(X, labels) if is_stored else self.estimator
            )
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
        self.uses_labels_ = base_models.requires_labels(self.estimator_, rows)
        self.probe_columns_ = (
            None if isinstance(self.estimator, str) else describe_probe_columns(rows)
        )
        scores = self._compute_base_scores(rows)
        self.threshold_ = base_models.infer_threshold(self.estimator_, rows, scores)
        cut = read_threshold(
            self, getattr(self, "classes_", None), self.threshold_, self._get_middle_score()
        )
        self.threshold_ = self.threshold_ if cut is None else cut
        hashes = hash_feature_rows(rows, len(scores))
        arguments = scores, columns, constraint, hashes, self.seed_, cut
        self._fit_adjustments(RepairProblem(*arguments, is_regressor(self)), rng)
        for note in (record["note"] for record in self.dependence_ if record["note"]):
            warn_caller(note)
        warn_if_uninformative(self.metrics_, self.baselines_)
        return self

    @property
    def fraction_(self) -> float:
        """How far the scores move, from 0 (unchanged) to 1 (equal distributions, or levels)."""
        return self.adjustments_[0].fraction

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

    @available_if(lambda self: hasattr(self._get_base_model(), "predict_proba"))
    def predict_proba(
        self, X: Any, sensitive_features: Any = None, row_ids: Any = None
    ) -> FloatArray:
        """Predict adjusted probabilities, which are no longer calibrated within each group.

        Parameters
        ----------
        X : frame, array_like or sparse matrix
            The input of the estimator.
        sensitive_features : array_like, series or frame, optional
            The attributes of the rows. They are required unless `sensitive` names columns of X.
        row_ids : array_like of shape (n,), optional
            A permanent identifier of each row. It lets the adjustment give equal rows different
            scores, which is more accurate if the features or the stored scores repeat.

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
        scores = self._predict_scores(X, sensitive_features, row_ids)
        return np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores

    @available_if(lambda self: base_models.has_margins(self._get_base_model()))
    def decision_function(
        self, X: Any, sensitive_features: Any = None, row_ids: Any = None
    ) -> FloatArray:
        """Predict adjusted margins, if the base classifier has no probabilities.

        Parameters
        ----------
        X : frame, array_like or sparse matrix
            The input of the estimator.
        sensitive_features : array_like, series or frame, optional
            The attributes of the rows, as for `predict_proba`.
        row_ids : array_like of shape (n,), optional
            Their identifiers, as for `predict_proba`.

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
        scores = self._predict_scores(X, sensitive_features, row_ids)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any, sensitive_features: Any = None, row_ids: Any = None) -> Any:
        """Predict labels from the adjusted scores, or adjusted values.

        Parameters
        ----------
        X : frame, array_like or sparse matrix
            The input of the estimator.
        sensitive_features : array_like, series or frame, optional
            The attributes of the rows, as for `predict_proba`.
        row_ids : array_like of shape (n,), optional
            Their identifiers, as for `predict_proba`.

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
        scores = self._predict_scores(X, sensitive_features, row_ids)
        if not is_classifier(self):
            return scores[:, 0]
        return self.classes_[decide_classes(scores, self._get_threshold())]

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
        check_aligned([("X", get_row_labels(X)), *split_columns(y, "y")])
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
        change = f"Scores move {self.fraction_:.0%} of the way"
        if level_map := self.adjustments_[0].level_map:
            change = f"The solver assigns {len(np.unique(level_map.values, axis=0))} values"
        lines = [
            describe_fit_limits(self),
            f"{change}; predicting requires the attributes",
            format_row_counts(self.n_rows_[0], self.n_rows_[1], self.n_dropped_),
        ]
        if "validation_estimate" in self.dependence_[0]:
            lines.append(
                "estimate: on a quarter of the validation rows, with a map fitted on the others"
            )
            lines.append("upper_limit: of validation_estimate")
        lines += ["", "On the validation rows:"]
        return ModelSummary(
            title=f"FairPostprocessor ({type(self.estimator_).__name__})",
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
    def load(cls, path: str | PathLike[str], *, estimator: Any = None) -> Self:
        """Read a file that `save` wrote, without running any code from it.

        Parameters
        ----------
        path : str or path-like
            The file.
        estimator : estimator, optional
            The fitted base model: the `estimator_` of the post-processor that was saved. A model
            that gives other scores on synthetic rows raises ValueError. Stored scores need none.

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
        is_model = hasattr(self.estimator, "__sklearn_tags__") and (
            is_classifier(self.estimator) or is_regressor(self.estimator)
        )
        if not (is_model or (isinstance(self.estimator, str) and self.estimator == "precomputed")):
            raise ValueError(
                f"`estimator` is {self.estimator!r}. Give a scikit-learn classifier or regressor, "
                'or "precomputed".'
            )
        if y is None:
            raise ValueError("FairPostprocessor requires y to be passed, but the target y is None.")
        check_fraction("validation_fraction", self.validation_fraction, 0.3)
        if self.prefit and is_model:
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

    def _get_base_model(self) -> Any:
        if isinstance(self.estimator, str):
            return getattr(self, "estimator_", base_models.StoredProbabilities())
        return self.estimator

    def _get_middle_score(self) -> float:
        return 0.0 if hasattr(self, "decision_function") else 0.5

    def _get_threshold(self) -> float:
        return self._get_middle_score() if self.threshold_ is None else self.threshold_

    def _compute_base_scores(self, X: Any) -> FloatArray:
        has_scores = hasattr(self, "predict_proba") or hasattr(self, "decision_function")
        uses_labels = self.uses_labels_ or (is_classifier(self) and not has_scores)
        return base_models.compute_base_scores(self.estimator_, X, uses_labels=uses_labels)

    def _fit_adjustments(self, problem: RepairProblem, rng: np.random.Generator) -> None:
        """Fit the adjustment and, if rows repeat, a second one that splits them by identifier."""
        repair, target = problem.find_repair(), problem.constraint.target
        assert target is not None
        self.adjustments_, records = [repair.adjustment], problem.confirm_repair(repair, rng)
        split_metrics = {}
        if repair.adjustment.fraction and problem.has_repeated_rows:
            identified = replace(problem, hashes=rng.integers(2**63, size=len(target.data)))
            split = identified.find_repair()
            if split.report.limit_ratio <= max(repair.report.limit_ratio, 1):
                self.adjustments_.append(split.adjustment)
                split_metrics["with_row_ids"] = self._measure_performance(
                    identified.transform_scores(split.adjustment), target
                )
            if split.report.limit_ratio <= 1 < repair.report.limit_ratio:
                remedy = (
                    "Equal rows must be split to meet the limits, so pass `row_ids` to predict. "
                )
                records = [r | {"note": remedy + r["note"]} if r["note"] else r for r in records]
        scores = problem.scores
        constant = (
            target.data.mean()
            if scores.shape[1] == 1
            else np.bincount(target.data, minlength=scores.shape[1])
        )
        offset = 0.5 - self._get_middle_score() if is_classifier(self) else 0
        self.metrics_ = self._measure_performance(
            problem.transform_scores(repair.adjustment), target
        )
        self.baselines_ = {
            "unconstrained": self._measure_performance(scores, target),
            "constant": self._measure_performance(0 * scores + constant - offset, target),
        }
        self.baselines_ |= split_metrics
        self.dependence_ = records

    def _measure_performance(self, scores: FloatArray, target: Column) -> dict[str, float]:
        if is_classifier(self):
            return measure_classification(scores, target, self._get_threshold())
        return measure_regression(scores, target)

    def _predict_scores(self, X: Any, sensitive_features: Any, row_ids: Any) -> FloatArray:
        check_is_fitted(self)
        scores, raw_columns = (
            self._compute_base_scores(X),
            self._collect_attributes(X, sensitive_features),
        )
        check_aligned([("X", get_row_labels(X)), *raw_columns])
        attributes = read_new_attributes(raw_columns, self.attribute_names_, self.attribute_keys_)
        adjustment, hashes = self.adjustments_[0], np.zeros(len(scores), np.int64)
        identifiers = None if row_ids is None else hash_row_ids(row_ids, X)
        if identifiers is not None and len(self.adjustments_) > 1:
            adjustment, hashes = self.adjustments_[1], identifiers
        elif adjustment.uses_hashes:
            hashes = hash_feature_rows(X, len(scores))
        scores = adjustment.transform_scores(scores, attributes, hashes, self.seed_)
        if len(adjustment.transports) > 1 and self._get_middle_score():  # only in format 2
            scores = (scores + 1e-12) / (scores + 1e-12).sum(1, keepdims=True)
        return scores
