"""The result of `fairness_audit`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, NoReturn

__lazy_modules__ = ["pandas"]

import pandas as pd

from depstat.backend import Seed
from depstat.results.audit import document, markup, text
from depstat.results.audit.comparison import AuditComparison
from depstat.results.audit.details import AuditDetails, AuditSettings

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class FairnessError(AssertionError):
    """`Audit.check` found a verdict other than "within". The message is the printed audit."""


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The dependence of predictions on each attribute, under each criterion.

    Examples
    --------
    >>> from depstat import fairness_audit
    >>> audit = fairness_audit(
    ...     y_pred=[1, 0] * 100, sensitive_features=["a", "b"] * 100, max_dependence=0.1
    ... )
    >>> audit.verdict
    'exceeds'
    """

    _settings: AuditSettings
    _details: AuditDetails
    _explain: Callable[..., Any]

    @property
    def verdict(self) -> str | None:
        """The worst verdict of any row, or None if no limit was given and no rule is violated."""
        return self._details.verdict

    @property
    def max_dependence(self) -> float | Mapping[Any, float] | None:
        """The limit that the verdicts refer to."""
        return self._settings.max_dependence

    @property
    def conf_level(self) -> float:
        """The confidence level of the intervals and of the one-sided limits."""
        return self._settings.conf_level

    def check(self) -> None:
        """Raise `FairnessError` unless the verdict is "within", to gate a test or a release.

        Examples
        --------
        >>> from depstat import fairness_audit
        >>> group, decision = ["a", "b"] * 2000, [1, 1, 0, 0] * 1000
        >>> fairness_audit(y_pred=decision, sensitive_features=group, max_dependence=0.1).check()
        """
        if self.verdict != "within":
            raise FairnessError(f'The verdict is {self.verdict!r}, and must be "within".\n{self}')

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "An audit has three verdicts, so it is neither true nor false. Call `audit.check()`, "
            'or test `audit.verdict == "within"`.'
        )

    def get_findings(self) -> pd.DataFrame:
        """Return every reason for the verdict, the most consequential first.

        Returns
        -------
        pandas.DataFrame
            One row for each finding, with its sentence in `text`. `rule` is the argument that is
            violated or not certified, or a problem of the data. `estimate`, `lower_limit` and
            `upper_limit` are in the units of its `limit`. `rate` is the share of the `n_obs` rows
            of `group` that have `outcome`, and `reference_rate` is that of `reference`, or of the
            other rows if that is missing. At least `n_affected` more of its rows would have the
            outcome at the rate of all rows. `is_stated` is False for derived subgroups and for cuts
            of the scores that the user did not choose, which follow the others of their verdict.

        Examples
        --------
        >>> from depstat import fairness_audit
        >>> group, decision = ["a", "b"] * 100, [1, 1, 1, 0] * 50
        >>> audit = fairness_audit(y_pred=decision, sensitive_features=group, max_dependence=0.1)
        >>> audit.get_findings().n_affected.tolist()[0]
        20
        """
        return document.tabulate_findings(self._details.findings)

    def get_required_rows(self) -> pd.DataFrame:
        """Return the groups that are undecided, with the rows that would certify them.

        Returns
        -------
        pandas.DataFrame
            `attribute`, `group`, which is missing for a whole attribute, its `rows`, `rows_needed`
            and `additional_rows`. With `rows_needed`, the group is certified about nine times in
            ten, if all groups grow in proportion. That assumes no true difference, unless the
            observed one is significant. It is missing if more rows are unlikely to certify.

        Examples
        --------
        >>> from depstat import fairness_audit
        >>> group, decision = ["a", "b"] * 100, [1, 1, 0, 0] * 50
        >>> audit = fairness_audit(y_pred=decision, sensitive_features=group, max_dependence=0.1)
        >>> bool((audit.get_required_rows().additional_rows > 0).all())
        True
        """
        return self._details.required_rows.copy()

    def explain(
        self, X: Any, model: Any = None, *, criterion: str | None = None, rng: Seed = 0
    ) -> pd.DataFrame:
        """Rank the features that carry the dependence from each attribute to the predictions.

        A feature contributes as far as it both moves the predictions and varies with the
        attribute. This describes the model, and not the causes of the outcome.

        Parameters
        ----------
        X : frame or array_like of shape (n, d)
            The features of the audited rows, in the same order.
        model : estimator or callable, optional
            The audited model, or a function of X that returns `y_pred`. Without it, boosted trees
            from scikit-learn learn the predictions from X, and may confuse features that carry
            the same information.
        criterion : str, optional
            One of the audit's criteria except calibration. The default is the first.
        rng : int, Generator or None
            The seed of the sampled rows.

        Returns
        -------
        pandas.DataFrame
            For each `attribute`, every `feature` in decreasing order of its `contribution`, a
            Shapley value. The contributions sum to about the maximal correlation, and a negative
            one offsets others. `share` divides by their sum, and is NaN unless the dependence is
            significant. Without `model`, the last row, "(not in X)", holds what X does not predict.

        Examples
        --------
        >>> import numpy as np
        >>> from depstat import fairness_audit
        >>> age, skill, noise = np.random.default_rng(0).normal(size=(3, 2000))
        >>> X = {"skill": skill, "tenure": age + noise}
        >>> audit = fairness_audit(y_pred=skill + X["tenure"], sensitive_features=age)
        >>> audit.explain(X).feature[0]
        'tenure'
        """
        results = self._details.results.set_index(["attribute", "criterion"])
        is_significant = (results["pvalue"] <= 1 - self.conf_level).to_dict()
        return self._explain(is_significant, X, model, criterion, rng)

    def compare(self, other: "Audit") -> AuditComparison:
        """Compare this audit, before a repair, with `other`, after it.

        Parameters
        ----------
        other : Audit
            The audit of the repaired model, preferably on the same rows and limits.

        Returns
        -------
        AuditComparison
            A printable result with `tidy` and `to_html`. With `y_true` in both audits, it shows
            the cost in accuracy.

        Examples
        --------
        >>> from depstat import fairness_audit
        >>> group, decision = ["a", "b"] * 100, [1, 1, 1, 0] * 50
        >>> audit = fairness_audit(y_pred=decision, sensitive_features=group, max_dependence=0.1)
        >>> audit.compare(audit).tidy().change.tolist()
        [0.0, 0.0]
        """
        if not isinstance(other, Audit):
            raise TypeError(
                f"`other` is a {type(other).__name__}. Give a result of `fairness_audit`."
            )
        comparison = AuditComparison(
            (self._settings, self._details), (other._settings, other._details)
        )
        if comparison.tidy()["attribute"].isna().all():
            raise ValueError(
                "`other` shares no attribute and criterion with this audit. Audit both models with "
                "the same `sensitive_features` and `criterion`."
            )
        return comparison

    def tidy(self) -> pd.DataFrame:
        """Return one row for each attribute or intersection, and each criterion or gap.

        Returns
        -------
        pandas.DataFrame
            `estimate` is the maximal correlation, and `group_estimate` is that of `worst_group`
            against the rest at equal weight. `upper_limit` is the largest one-sided limit of
            either kind. If the predictions are decisions, `disparate_impact` is the lowest rate
            of positive decisions in a group divided by the highest, and `deo` is the range of
            the groups' true positive rates. An intersection's verdict is "too small" if it shows no
            violation and has too few rows to certify, and it is never better than that of its
            attributes. `lowest_ratio` is the lowest ratio of any decision that `min_ratio` limits,
            and `gap` is the largest difference that `max_gap` limits.

        Examples
        --------
        >>> from depstat import fairness_audit
        >>> audit = fairness_audit(
        ...     y_pred=[1, 0] * 100, sensitive_features=["a", "b"] * 100, max_dependence=0.1
        ... )
        >>> audit.tidy().disparate_impact.tolist()
        [0.0]
        """
        return self._details.results.copy()

    def groups(self) -> pd.DataFrame:
        """Return the comparison of each group with the rest, at equal weight.

        Returns
        -------
        pandas.DataFrame
            One row for each attribute, criterion, stratum and group, with the maximal correlation
            and its one-sided limits. Two groups share one row. `kind` is "group", "range", "tail",
            "value" or "intersection". The verdict "too small" does not affect the audit's.

        Examples
        --------
        >>> from depstat import fairness_audit
        >>> audit = fairness_audit(
        ...     y_pred=[1, 0] * 100, sensitive_features=["a", "b"] * 100, max_dependence=0.1
        ... )
        >>> audit.groups().n_obs.tolist()
        [100]
        """
        return self._details.groups.copy()

    def get_group_metrics(self) -> pd.DataFrame:
        """Return the rates or means of each group, quartile range and intersection.

        Returns
        -------
        pandas.DataFrame
            One row for each attribute, metric and group. The metrics are "selection_rate", "tpr",
            "fpr", "precision" and "accuracy" for decisions, and "mean_prediction", "mean_error"
            and "mean_absolute_error" for numbers. More than two classes get the first four for each
            class, which `label` names. `n` counts the rows in the denominator, and
            `ratio` divides the estimate by the highest one among the groups of at least
            `min_group_size` rows. The intervals are two-sided. They follow the sampling design,
            and are not adjusted for multiplicity or for `given`.

        Examples
        --------
        >>> from depstat import fairness_audit
        >>> group, decision = ["a", "b"] * 100, [1, 1, 1, 0] * 50
        >>> audit = fairness_audit(y_pred=decision, sensitive_features=group, max_dependence=0.1)
        >>> audit.get_group_metrics().ratio.tolist()
        [1.0, 0.5]
        """
        return self._details.metrics.copy()

    def get_dropped_rows(self) -> pd.DataFrame:
        """Return the number of rows with missing values in each group.

        Returns
        -------
        pandas.DataFrame
            One row for each attribute and group, with its size `n` and a count of missing values
            for each of `y_pred`, `y_true` and `given`, and for the design if any row lacks it. A
            missing `group` holds the rows in which the attribute itself is missing.

        Examples
        --------
        >>> from depstat import fairness_audit
        >>> group, decision = ["a", "b"] * 100, [1, 1, 1, 0] * 50
        >>> audit = fairness_audit(y_pred=decision, sensitive_features=group, max_dependence=0.1)
        >>> audit.get_dropped_rows().missing_y_pred.tolist()
        [0, 0]
        """
        return self._details.dropped_rows.copy()

    def to_html(self, path: str | PathLike[str] | None = None) -> str | None:
        """Write a self-contained report for a reviewer who does not know this package.

        Parameters
        ----------
        path : str or path-like, optional
            The file to create or replace.

        Returns
        -------
        str or None
            The document if `path` is None.

        Examples
        --------
        >>> from depstat import fairness_audit
        >>> group, decision = ["a", "b"] * 100, [1, 1, 1, 0] * 50
        >>> audit = fairness_audit(y_pred=decision, sensitive_features=group, max_dependence=0.1)
        >>> "exceeds" in audit.to_html()
        True
        """
        from depstat.results.audit.report import render_report

        return markup.write_or_return(render_report(self._settings, self._details), path)

    def to_json(self, path: str | PathLike[str] | None = None) -> str | None:
        """Write everything that the report has, in the schema of `docs/audit_json.md`.

        Parameters
        ----------
        path : str or path-like, optional
            The file to create or replace.

        Returns
        -------
        str or None
            The document if `path` is None.

        Examples
        --------
        >>> import json
        >>> from depstat import fairness_audit
        >>> group, decision = ["a", "b"] * 100, [1, 1, 1, 0] * 50
        >>> audit = fairness_audit(y_pred=decision, sensitive_features=group, max_dependence=0.1)
        >>> json.loads(audit.to_json())["verdict"]
        'exceeds'
        """
        return markup.write_or_return(document.serialize_audit(self._settings, self._details), path)

    def __repr__(self) -> str:
        return text.format_audit(self._settings, self._details)

    def _repr_html_(self) -> str:
        from depstat.results.audit.overview import render_overview

        return markup.render_fragment(*render_overview(self._settings, self._details))

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Plot each estimate with its interval, the worst group, and the limit.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default creates a figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that contain the plot.

        Examples
        --------
        >>> from depstat import fairness_audit
        >>> audit = fairness_audit(
        ...     y_pred=[1, 0] * 100, sensitive_features=["a", "b"] * 100, max_dependence=0.1
        ... )
        >>> audit.plot().get_xlabel()
        'maximal correlation'
        """
        from depstat.results.audit.plots import plot_estimates

        return plot_estimates(self._details.results, self.max_dependence, ax)
