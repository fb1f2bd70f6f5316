"""Two audits side by side: a model before and after a repair."""

from dataclasses import dataclass
from os import PathLike

__lazy_modules__ = ["pandas"]

import pandas as pd

from depstat.results import printing
from depstat.results.audit import markup, text
from depstat.results.audit.details import (
    PERFORMANCE_LABELS,
    AuditDetails,
    AuditSettings,
    format_criterion,
)

type AuditParts = tuple[AuditSettings, AuditDetails]
SIDES = ("before", "after")
MAX_PRINTED_ROWS = 18


@dataclass(frozen=True, eq=False, repr=False)
class AuditComparison(printing.TableResult):
    """The verdicts, disparities and predictive performance of two audits.

    Examples
    --------
    >>> from depstat import fairness_audit
    >>> options = {"sensitive_features": ["a", "b"] * 100}
    >>> before = fairness_audit(y_pred=[1, 1, 1, 0] * 50, **options)
    >>> after = fairness_audit(y_pred=[1, 1, 0, 0] * 50, **options)
    >>> before.compare(after).tidy().query("measure == 'ratio'").change.tolist()
    [1.0]
    """

    _before: AuditParts
    _after: AuditParts

    def tidy(self) -> pd.DataFrame:
        """Return one row for each measure that both audits have.

        Returns
        -------
        pandas.DataFrame
            `attribute`, `criterion`, `measure`, its values `before` and `after`, their `change`,
            `verdict_before` and `verdict_after`. The measures of an attribute are "dependence",
            "gap" and "ratio", the lowest of any decision. A verdict is its criterion's. Those of
            the model are "accuracy", "auc" and "mean_absolute_error", if `y_true` defines them.

        Examples
        --------
        >>> from depstat import fairness_audit
        >>> group, decision = ["a", "b"] * 100, [1, 1, 1, 0] * 50
        >>> audit = fairness_audit(y_pred=decision, sensitive_features=group, max_dependence=0.1)
        >>> audit.compare(audit).tidy().measure.tolist()
        ['dependence', 'ratio']
        """
        before, after = (_tabulate_measures(*parts) for parts in (self._before, self._after))
        frame = before.merge(
            after, on=["attribute", "criterion", "measure"], suffixes=("_before", "_after")
        )
        frame = frame.rename(columns={"value_before": "before", "value_after": "after"})
        frame["change"] = frame["after"] - frame["before"]
        return frame[
            [
                "attribute",
                "criterion",
                "measure",
                *SIDES,
                "change",
                "verdict_before",
                "verdict_after",
            ]
        ]

    def to_html(self, path: str | PathLike[str] | None = None) -> str | None:
        """Write a self-contained page with the table, and the overview of each audit.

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
        >>> "Before and after" in audit.compare(audit).to_html()
        True
        """
        from depstat.results.audit.overview import render_overview

        overviews = [
            markup.element(
                "details",
                markup.element("summary", side.capitalize()),
                *render_overview(*parts),
                open="",
            )
            for side, parts in zip(SIDES, (self._before, self._after), strict=True)
        ]
        document = markup.render_document("Before and after", *self._render_table(), *overviews)
        return markup.write_or_return(document, path)

    def _describe_change(self) -> list[str]:
        (first, before), (second, after) = self._before, self._after
        lines = [f"Verdict: {before.verdict or 'none'} before, {after.verdict or 'none'} after."]
        lines += [
            f"{label}: {before.performance[name]:.3f} before, {after.performance[name]:.3f} after "
            f"({after.performance[name] - before.performance[name]:+.3f})."
            for name, label in PERFORMANCE_LABELS.items()
            if name in before.performance and name in after.performance
        ] or ["The cost in accuracy is unknown. Pass `y_true` to both audits."]
        if text.describe_limits(first) != text.describe_limits(second):
            lines.append("The audits have different limits.")
        if first.row_count != second.row_count:
            lines.append(
                f"The audits have different rows: {first.row_count:,} and {second.row_count:,}."
            )
        return lines

    def _summary(self) -> printing.Summary:
        table = self.tidy().dropna(subset="attribute").round(3)
        notes = (
            [f"`tidy()` has {len(table) - MAX_PRINTED_ROWS:,} more rows."]
            if len(table) > MAX_PRINTED_ROWS
            else []
        )
        table = table.head(MAX_PRINTED_ROWS).drop(columns="change")
        return printing.Summary("Before and after", self._describe_change(), table, notes)

    def _render_table(self) -> list[markup.Markup]:
        rows = [
            [
                markup.element(
                    "td",
                    row.attribute,
                    markup.element("p", f"{format_criterion(row.criterion)}, {row.measure}"),
                ),
                *(
                    markup.render_verdict_cell(
                        getattr(row, f"verdict_{side}"),
                        markup.element("small", f"{getattr(row, side):.3f}"),
                    )
                    for side in SIDES
                ),
            ]
            for row in self.tidy().dropna(subset="attribute").itertuples()
        ]
        lines = (
            markup.element("p", markup.render_code_spans(line)) for line in self._describe_change()
        )
        return [
            markup.element(
                "header",
                markup.element("h1", "Before and after"),
                *lines,
                class_=self._after[1].verdict or "",
            ),
            markup.render_table(["Measure", "Before", "After"], rows),
        ]

    def _repr_html_(self) -> str:
        return markup.render_fragment(*self._render_table())


def _tabulate_measures(settings: AuditSettings, details: AuditDetails) -> pd.DataFrame:
    records: list[tuple[object, ...]] = []
    for row in details.results.to_dict("records"):
        key, is_gap = (row["attribute"], row["criterion"]), row["criterion"].endswith(" gap")
        measure = ("gap", row["gap"]) if is_gap else ("dependence", row["estimate"])
        records.append((*key, *measure, row.get("verdict")))
        if pd.notna(row["lowest_ratio"]):
            records.append((*key, "ratio", row["lowest_ratio"], row.get("verdict")))
    records += [(None, None, name, value, None) for name, value in details.performance.items()]
    return pd.DataFrame(records, columns=["attribute", "criterion", "measure", "value", "verdict"])
