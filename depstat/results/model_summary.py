"""The summary of a fair model."""

from typing import Any

__lazy_modules__ = ["pandas"]

import pandas as pd

from depstat.results import printing

MAX_PRINTED_NOTES = 3
VERDICT_TEXTS = {
    "within": ("Every limit is met.", "Audit the model on new rows with `{}`."),
    "undecided": (
        "No violation is proven, but the rows are too few to certify every limit.",
        "Audit the model on a larger sample with `{}`.",
    ),
    "not met": (
        "A limit is violated.",
        "Do not use the model under these limits. Follow the first note, and fit again.",
    ),
    None: ("The fit had no limit.", "Check the model on new rows before you rely on it."),
}
METRIC_LABELS = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "r2": "R-squared",
    "mse": "Mean squared error",
    "retained": "Share of the input's variance retained",
    "target_auc": "AUC for y",
}


class ModelSummary(printing.TableResult):  # numpydoc ignore=PR01
    """The performance of a fitted model, and what it reveals about each attribute.

    Examples
    --------
    >>> from depstat.fair_fit import FairRegressor
    >>> X, y, group = [[0], [1]] * 20, [3, 5] * 20, list("aabb") * 10
    >>> FairRegressor("linear", strength=0).fit(X, y, group).summary().verdict is None
    True
    """

    def __init__(
        self,
        *,
        title: str,
        verdict: str | None,
        lines: list[str],
        records: list[dict[str, Any]],
        metrics: dict[str, float],
        baselines: dict[str, dict[str, float]],
        settings: dict[str, float],
        audit_function: str = "fairness_audit",
    ) -> None:
        self._title, self._lines, self._frame = title, lines, pd.DataFrame(records)
        self._verdict, self._audit_function = verdict, audit_function
        self._metrics, self._baselines, self._settings = metrics, baselines, settings

    @property
    def verdict(self) -> str | None:
        """The worst of "within", "undecided" and "not met", or None if there was no limit."""
        return self._verdict

    def tidy(self) -> "pd.DataFrame":
        """Return one row for each attribute and intersection.

        Returns
        -------
        pandas.DataFrame
            The maximal correlation or the probe's AUC, any verdict, the performance of the model
            and of its baselines, and the strength. Under a limit, `estimate` comes from rows that
            the fit did not use, and `validation_estimate` and `upper_limit` from the validation
            rows.

        Examples
        --------
        >>> from depstat.fair_fit import FairRegressor
        >>> X, y, group = [[0], [1]] * 20, [3, 5] * 20, list("aabb") * 10
        >>> summary = FairRegressor("linear", strength=0).fit(X, y, group).summary()
        >>> summary.tidy().r2_constant.tolist()
        [0.0]
        """
        baselines = {
            f"{metric}_{name}": value
            for name, metrics in self._baselines.items()
            for metric, value in metrics.items()
        }
        columns = self._metrics | self._settings | baselines
        return self._frame.assign(**{k: v for k, v in columns.items() if k not in self._frame})

    def _summary(self) -> printing.Summary:
        meaning, next_step = VERDICT_TEXTS[self.verdict]
        lines = [f"Verdict: {self.verdict or 'none'}. {meaning}", *self._lines]
        for name, metrics in ({"this model": self._metrics} | self._baselines).items():
            values = [f"{METRIC_LABELS.get(k, k)}: {v:<8.4g}" for k, v in metrics.items()]
            lines += [f"{name:>15}   {'  '.join(values)}".rstrip()] if values else []
        if any(" & " in name for name in self._frame.get("attribute", [])):
            lines.append("An intersection with few rows for its groups need not be certified.")
        frame = self._frame.reindex(
            columns=self._frame.columns.union(["verdict", "note"], sort=False)
        )
        is_worst = frame["verdict"] == self.verdict
        frame = frame.loc[is_worst.sort_values(ascending=False, kind="stable").index]
        texts, notes = [note for note in frame["note"].dropna() if note], []
        for number, text in enumerate(texts[:MAX_PRINTED_NOTES], 1):
            notes += printing.wrap_text(text, 2, f"{number}. ")
        notes += printing.wrap_text(next_step.format(self._audit_function), 1, "Next: ")
        # The heading takes three lines, and the table adds a header, a footer and two blank ones.
        row_count = max(printing.MAX_SUMMARY_LINES - len(lines) - len(notes) - 7, 1)
        table = self._frame.loc[frame.index[:row_count].sort_values()].drop(
            columns="note", errors="ignore"
        )
        if omitted_count := len(frame) - len(table):
            notes.insert(0, f"`tidy()` has {omitted_count:,} more attributes and intersections.")
        return printing.Summary(self._title, lines, table.round(3), notes)


def format_row_counts(training_count: int, validation_count: int, dropped_count: int) -> str:
    dropped = f" ({dropped_count} deleted due to missingness)" if dropped_count else ""
    return f"Rows: {training_count} training, {validation_count} validation{dropped}"
