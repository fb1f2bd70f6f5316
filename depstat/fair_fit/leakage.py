"""The information that a representation contains about sensitive attributes and a target."""

from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import scipy
from sklearn.metrics import r2_score

from depstat.backend import FloatArray, IntArray, Seed
from depstat.data import Column
from depstat.data.containers import split_columns
from depstat.data.reading import Mask, read_column
from depstat.data.sample import check_sides
from depstat.fair_fit.preprocessing.features import fit_features, read_features
from depstat.fair_fit.probes import (
    PROBE_NAMES,
    check_groups,
    create_probe,
    estimate_auc,
    predict_group_probabilities,
)
from depstat.fairness.fitting.splitting import split_rows
from depstat.fairness.labels import get_level_labels, has_groups, select_compared_groups
from depstat.parallel import run_tasks
from depstat.results import printing
from depstat.validation import as_generator, check_fraction

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MIN_ROWS = 30
MAX_TRAINING_ROWS = 50_000
MAX_INFORMATIVE_WIDTH = 0.4  # of the interval of an AUC


@dataclass(frozen=True, eq=False, repr=False)
class LeakageReport(printing.TableResult):
    """The scores of the probes of a representation.

    Attributes
    ----------
    conf_level : float
        The confidence level of the intervals.

    Examples
    --------
    >>> group = np.arange(40) % 2
    >>> report = leakage_report(group, sensitive_features=group, rng=0)
    >>> report.conf_level
    0.95
    """

    _probes: pd.DataFrame
    conf_level: float

    def probes(self) -> pd.DataFrame:
        """Return the score of every probe.

        Returns
        -------
        pandas.DataFrame
            One row for each column, group and probe, with an estimate and an interval.

        Examples
        --------
        >>> group = np.arange(40) % 2
        >>> report = leakage_report(group, sensitive_features=group, rng=0)
        >>> report.probes().probe.tolist()
        ['linear', 'random forest', 'gradient boosting']
        """
        return self._probes.copy()

    def tidy(self) -> pd.DataFrame:
        """Return the score of the best probe for each attribute and for y.

        Returns
        -------
        pandas.DataFrame
            For an attribute, the AUC of the most predictable group, with an interval that is
            adjusted for that selection; 0.5 means no leakage. For y, the mean AUC of its classes.
            A continuous column has R-squared instead, where 0 means none.

        Examples
        --------
        >>> group = np.arange(40) % 2
        >>> report = leakage_report(group, sensitive_features=group, rng=0)
        >>> report.tidy().estimate.tolist()
        [1.0]
        """
        records = []
        for (_, role), scores in self._probes.dropna(subset="estimate").groupby(
            ["column", "role"], sort=False
        ):
            if role == "target":
                means = scores.groupby("probe")[["estimate", "conf_low", "conf_high"]].mean()
                best = means["estimate"].idxmax()
                records.append({**scores.iloc[0], "probe": best, "group": None, **means.loc[best]})
            else:  # select by the lower limit, because a small group's estimate is noisy
                worst = scores.sort_values(["conf_low", "estimate"]).iloc[-1]
                worst = scores.loc[
                    scores["estimate"][scores["group"].isin([worst["group"]])].idxmax()
                ]
                records.append({**worst, **scores[["conf_low", "conf_high"]].max()})
        return pd.DataFrame(records, columns=self._probes.columns)

    def _summary(self) -> printing.Summary:
        lines = [f"the best probe on held-out rows, with a {100 * self.conf_level:g}% interval"]
        lines.append("an AUC of 0.5, or an R-squared of 0, means no leakage")
        width = self._probes["conf_high"] - self._probes["conf_low"]
        imprecise = self._probes[
            ~(width < MAX_INFORMATIVE_WIDTH) & (self._probes["role"] == "sensitive")
        ].drop_duplicates(["column", "group"])
        notes = [
            f"Too few rows for an estimate: {row.column}"
            + (f", {row.group!r}." if isinstance(row.group, str) else ".")
            for row in imprecise.itertuples()
        ]
        return printing.Summary(
            "Leakage report", lines, self.tidy().fillna({"group": ""}).round(3), notes
        )

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Plot each column's estimate with its interval.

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
        >>> group = np.arange(40) % 2
        >>> report = leakage_report(group, sensitive_features=group, rng=0)
        >>> report.plot().has_data()
        True
        """
        from depstat.results.plots import (
            BLUE,
            GREY,
            RED,
            escape_label,
            get_or_create_axes,
            hide_spines,
        )

        frame = self.tidy()
        ax, positions = get_or_create_axes(ax, 6.5, 1.2 + 0.5 * len(frame)), np.arange(len(frame))
        colors = [BLUE if role == "target" else RED for role in frame["role"]]
        ax.hlines(positions, frame["conf_low"], frame["conf_high"], colors)
        ax.scatter(frame["estimate"], positions, c=colors)
        ax.axvline(0.5, color=GREY, linestyle="--")
        ax.set_yticks(
            positions,
            [
                f"{escape_label(row.column, 30)} ({row.role}, {row.metric})"
                for row in frame.itertuples()
            ],
        )
        ax.set(
            xlabel="the best probe's score; an AUC of 0.5 is chance", ylim=(len(frame) - 0.5, -0.5)
        )
        hide_spines(ax)
        return ax


def leakage_report(
    z: Any,
    *,
    sensitive_features: Any,
    y: Any = None,
    conf_level: float = 0.95,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> LeakageReport:
    """Measure how well each attribute, and y, can be predicted from a representation.

    A linear model, a random forest and gradient boosting are each fitted on two thirds of the
    rows, up to 50,000, and scored on the rest. A stronger probe or more rows may score higher.

    Parameters
    ----------
    z : array_like or frame of shape (n, d)
        The representation.
    sensitive_features : array_like, series or frame
        One column for each attribute, of groups or of numbers.
    y : array_like, optional
        The target that the representation should predict.
    conf_level : float
        The confidence level of the intervals.
    rng : int, Generator or None
        The seed of the splits and the probes.
    n_jobs : int, optional
        The number of joblib workers.
    progress : bool
        Whether to show a progress bar after two seconds.

    Returns
    -------
    LeakageReport
        The score of each probe, with a confidence interval.

    Examples
    --------
    >>> group = np.arange(300) % 2
    >>> leakage_report(group[:, None], sensitive_features=group, rng=0).tidy().estimate.tolist()
    [1.0]
    """
    alpha, generator = 1 - check_fraction("conf_level", conf_level, 0.95), as_generator(rng)
    raw_columns = split_columns(z, "z") if np.ndim(z) == 1 else read_features(z)
    roles = {"sensitive": split_columns(sensitive_features, "sensitive")}
    if y is not None:
        roles["target"] = split_columns(y, "y")
    check_sides({"z": raw_columns[:1], **roles})
    _, features = fit_features(raw_columns)
    tasks = []
    for role, entries in roles.items():
        for entry in entries:
            problem = _create_problem(role, *read_column(*entry), features, generator)
            tasks += [
                (problem, name, int(generator.integers(2**31)), alpha) for name in PROBE_NAMES
            ]
    results = run_tasks(_run_probe, tasks, n_jobs=n_jobs, unit="probes", progress=progress)
    return LeakageReport(pd.DataFrame(chain.from_iterable(results)), conf_level)


class _ProbeProblem(NamedTuple):
    """A column to predict from `features`, without its missing rows."""

    role: str
    column: Column
    features: FloatArray
    training_indices: IntArray
    test_indices: IntArray


def _create_problem(
    role: str, column: Column, missing: Mask, features: FloatArray, rng: np.random.Generator
) -> _ProbeProblem:
    column, features = column.take(~missing), features[~missing]
    if len(features) < MIN_ROWS or column.n_levels == 1:
        raise ValueError(
            f"`{column.name}` has {len(features)} rows and {column.n_levels} distinct values. "
            f"Give at least {MIN_ROWS} rows and 2 distinct values."
        )
    if has_groups(column):
        check_groups(column)
    training_indices, test_indices = split_rows(len(features), column, 1 / 3, rng)
    return _ProbeProblem(role, column, features, training_indices[:MAX_TRAINING_ROWS], test_indices)


def _score_probe(problem: _ProbeProblem, probe: Any) -> list[tuple[str | None, float, float]]:
    """Return the label, AUC and standard error of each group, or else those of R-squared."""
    _, column, features, training, test = problem
    if has_groups(column):
        (groups, counts, _), labels = column.levels, get_level_labels(column)
        probabilities = predict_group_probabilities(
            probe, features[training], groups[training], features[test], len(counts)
        )
        return [
            (str(labels[level]), *estimate_auc(probabilities[:, level], groups[test] == level))
            for level in select_compared_groups(counts)
        ]
    observed = column.data[test]
    predicted = probe.fit(features[training], column.data[training]).predict(features[test])
    r2 = r2_score(observed, predicted)
    influence = (observed - predicted) ** 2 - (1 - r2) * (observed - observed.mean()) ** 2
    return [(None, r2, influence.std() / observed.var() / np.sqrt(len(observed)))]


def _run_probe(problem: _ProbeProblem, name: str, seed: int, alpha: float) -> list[dict[str, Any]]:
    is_classifier = has_groups(problem.column)
    scores = _score_probe(problem, create_probe(name, is_classifier=is_classifier, seed=seed))
    # The report takes the largest lower limit, so that side has a Bonferroni adjustment.
    lower_z = -scipy.special.ndtri(alpha / 2 / (len(PROBE_NAMES) * len(scores)))
    upper_z = -scipy.special.ndtri(alpha / 2)
    return [
        {
            "column": problem.column.name,
            "role": problem.role,
            "group": group,
            "probe": name,
            "metric": "AUC" if is_classifier else "R-squared",
            "estimate": estimate,
            "conf_low": estimate - lower_z * standard_error,
            "conf_high": min(estimate + upper_z * standard_error, 1),
            "n_obs": len(problem.features),
        }
        for group, estimate, standard_error in scores
    ]
