"""The summary of a fair model."""

import textwrap
from typing import Any

__lazy_modules__ = ["pandas"]

import pandas as pd

from depstat.results import printing

MODEL_VERDICTS = ("within", "undecided", "not met")
METRIC_LABELS = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "r2": "R-squared",
    "mse": "Mean squared error",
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
        lines: list[str],
        records: list[dict[str, Any]],
        metrics: dict[str, float],
        baselines: dict[str, dict[str, float]],
        settings: dict[str, float],
    ) -> None:
        self._title, self._lines, self._frame = title, lines, pd.DataFrame(records)
        self._metrics, self._baselines, self._settings = metrics, baselines, settings

    @property
    def verdict(self) -> str | None:
        """The worst of "within", "undecided" and "not met", or None if there was no limit."""
        return max(self._frame.get("verdict", []), key=MODEL_VERDICTS.index, default=None)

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
        lines = list(self._lines)
        for name, metrics in ({"this model": self._metrics} | self._baselines).items():
            values = [f"{METRIC_LABELS.get(k, k)}: {v:<8.4g}" for k, v in metrics.items()]
            lines += [f"{name:>15}   {'  '.join(values)}".rstrip()] if values else []
        notes = [textwrap.fill(note, 95) for note in self._frame.get("note", []) if note]
        table = self._frame.drop(columns="note", errors="ignore").round(3)
        return printing.Summary(self._title, lines, table, notes)


def format_row_counts(training_count: int, validation_count: int, dropped_count: int) -> str:
    dropped = f" ({dropped_count} deleted due to missingness)" if dropped_count else ""
    return f"Rows: {training_count} training, {validation_count} validation{dropped}"
