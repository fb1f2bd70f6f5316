"""The result of `fairness_audit`."""

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.results import printing
from depstat.results.audit.details import AuditDetails, Frame

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PRINTED_COLUMNS = ["attribute", "criterion", "estimate", "conf_low", "conf_high", "pvalue"]
OPTIONAL_COLUMNS = ["disparate_impact", "deo", "verdict"]


def get_worst_verdict(verdicts: Iterable[Any]) -> str | None:
    """Return the worst of the verdicts, ignoring None and NaN."""
    present = set(verdicts)
    return next((v for v in ("exceeds", "undecided", "within") if v in present), None)


@dataclass(frozen=True, eq=False, repr=False)
class Audit(printing.TableResult):
    """The dependence of predictions on each attribute, under each criterion.

    Attributes
    ----------
    max_dependence : float, dict or None
        The limit that the verdicts refer to.
    conf_level : float
        The confidence level of the intervals and of the one-sided limits.

    Examples
    --------
    >>> from depstat import fairness_audit
    >>> audit = fairness_audit(
    ...     y_pred=[1, 0] * 100, sensitive_features=["a", "b"] * 100, max_dependence=0.1
    ... )
    >>> audit.verdict
    'exceeds'
    """

    _frame: Frame
    _group_frame: Frame
    _details: AuditDetails
    max_dependence: float | Mapping[Any, float] | None
    conf_level: float

    @property
    def verdict(self) -> str | None:
        """The worst verdict of any row, or None if no limit was given and no rule is violated."""
        return get_worst_verdict(self._frame.get("verdict", []))

    def tidy(self) -> pd.DataFrame:
        """Return one row for each attribute or intersection, and each criterion or gap.

        Returns
        -------
        pandas.DataFrame
            `estimate` is the maximal correlation, and `group_estimate` is that of `worst_group`
            against the rest at equal weight. `upper_limit` is the largest one-sided limit of
            either kind. If the predictions are decisions, `disparate_impact` is the lowest rate
            of favorable decisions in a group divided by the highest, and `deo` is the range of
            the groups' true positive rates. An intersection's verdict is "too small" if it shows no
            violation and has too few rows to certify.

        Examples
        --------
        >>> from depstat import fairness_audit
        >>> audit = fairness_audit(
        ...     y_pred=[1, 0] * 100, sensitive_features=["a", "b"] * 100, max_dependence=0.1
        ... )
        >>> audit.tidy().disparate_impact.tolist()
        [0.0]
        """
        return self._frame.copy()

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
        return self._group_frame.copy()

    def get_group_metrics(self) -> pd.DataFrame:
        """Return the rates or means of each group, quartile range and intersection.

        Returns
        -------
        pandas.DataFrame
            One row for each attribute, metric and group. The metrics are "selection_rate", "tpr",
            "fpr", "precision" and "accuracy" for decisions, and "mean_prediction", "mean_error"
            and "mean_absolute_error" for numbers. `n` counts the rows in the denominator, and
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

        document = render_report(self._frame, self._details, self.verdict, self.conf_level)
        if path is None:
            return document
        Path(path).expanduser().write_text(document, encoding="utf-8")
        return None

    def _summary(self) -> printing.Summary:
        frame, details = self._frame, self._details
        lines = [f"estimate: maximal correlation, with a {100 * self.conf_level:g}% interval"]
        lines += [
            textwrap.fill(f"{name}: {description}", 95, subsequent_indent="  ")
            for name, description in details.criteria.items()
        ]
        if details.design_text:
            lines.append(
                textwrap.fill(f"design: {details.design_text}", 95, subsequent_indent="  ")
            )
        if details.factor_names:
            lines.append(f"given: {', '.join(details.factor_names)}")
        limits = {"max_dependence": details.limit_text, "min_ratio": details.min_ratio}
        limits |= (
            {"threshold": details.threshold} if frame["disparate_impact"].notna().any() else {}
        )
        if self.verdict:
            settings = ", ".join(f"{name} = {v}" for name, v in limits.items() if v is not None)
            lines.append(f"{settings or 'max_gap'}: {self.verdict}")
        if dropped_count := frame["n_dropped"].max():
            lines.append(f"rows dropped for missing values: up to {dropped_count:.0f}")
        table = frame[PRINTED_COLUMNS].join(
            frame.filter(OPTIONAL_COLUMNS).dropna(axis=1, how="all")
        )
        pvalues = table["pvalue"].dropna()
        formatted = pd.Series(printing.format_pvalue_column(pvalues), pvalues.index)
        table = table.assign(pvalue=formatted).round(3)
        notes = [
            textwrap.fill(
                f"{row.attribute}, {row.criterion}. {row.note}", 95, subsequent_indent="  "
            )
            for row in frame.itertuples()
            if row.note
        ]
        return printing.Summary("Fairness audit", lines, table, notes)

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
        from depstat.results.plots import (
            BLUE,
            GREY,
            RED,
            escape_label,
            get_or_create_axes,
            hide_spines,
        )

        frame = self._frame.dropna(subset="estimate").reset_index(drop=True)
        ax, positions = (
            get_or_create_axes(ax, 8, min(1.5 + 0.45 * len(frame), 30)),
            np.arange(len(frame)),
        )
        ax.hlines(positions, frame["conf_low"], frame["conf_high"], BLUE)
        ax.plot(frame["estimate"], positions, "o", color=BLUE, label="whole attribute")
        if frame["group_estimate"].notna().any():
            label = "worst group, at equal weight"
            ax.plot(frame["group_estimate"], positions + 0.25, "x", color=RED, label=label)
        for y, row in frame.dropna(subset="worst_group").iterrows():
            text = "  " + escape_label(row["worst_group"], 24)
            ax.text(row["group_estimate"], y + 0.25, text, va="center", fontsize=8, color=RED)
        limits = self.max_dependence
        values = set(limits.values()) if isinstance(limits, Mapping) else {limits} - {None}
        for index, limit in enumerate(values):
            ax.axvline(limit or 0, color=GREY, linestyle="--", label=None if index else "limit")
        names = zip(frame["attribute"], frame["criterion"].str.replace("_", " "), strict=True)
        ax.set_yticks(
            positions,
            [f"{escape_label(attribute, 30)}: {criterion}" for attribute, criterion in names],
        )
        ax.set(xlabel="maximal correlation", ylim=(len(frame) - 0.4, -0.6))
        ax.set_xlim(0, ax.get_xlim()[1] * 1.2)
        ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), fontsize=9)
        hide_spines(ax)
        return ax
