"""The result of `independence_test`."""

import textwrap
from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import TYPE_CHECKING, override

__lazy_modules__ = ["pandas"]

import pandas as pd

from depstat.backend import FloatArray
from depstat.effect.deferred import DeferredEstimate
from depstat.effect.influence import count_decisive_rows
from depstat.effect.shape import Shape
from depstat.inference import Outcome
from depstat.inference.mantel_haenszel import CommonAssociation, compute_common_association
from depstat.localization import locate_dependence
from depstat.measures.correlation import Correlation
from depstat.results import printing
from depstat.results.correlation import ConfidenceInterval, SampleResult
from depstat.results.descriptions import describe_shape, name_direction

if TYPE_CHECKING:
    from matplotlib.figure import Figure


RESAMPLE_NOUNS = {"bootstrap": "bootstrap samples", "sign_flip": "sign flips"}


def describe_procedure(outcome: Outcome) -> str:
    """Return the source of the p-value, as the heading of a test states it."""
    noun = RESAMPLE_NOUNS.get(outcome.null, f"{outcome.null.replace('_', ' ')}s")
    text = {
        "constant": "constant input",
        "determined": "a variable is a function of the conditions",
        "regression": "autocorrelated errors",
        "exact": f"exact, all {outcome.n_resamples} orders",
        "monte_carlo": f"{outcome.n_resamples} {noun}"
        + (" within strata" if outcome.is_stratified else ""),
        "asymptotic": "asymptotic",
        "simulated_asymptotic": "asymptotic, simulated",
    }[outcome.procedure]
    return f"{text}, {outcome.qualifier}" if outcome.qualifier else text


def _format_test(statistics: dict[str, float], df: int | None, pvalue: float) -> str:
    parts = [f"{name} = {printing.format_number(value, 5)}" for name, value in statistics.items()]
    parts += [] if df is None else [f"df = {df}"]
    return ", ".join([*parts, f"p-value {printing.format_pvalue(pvalue)}"])


@dataclass(frozen=True, eq=False, repr=False)
class HTest(SampleResult):
    """A test of independence. The estimate is computed when it is first read.

    Attributes
    ----------
    statistic, pvalue : float
        The test statistic and its p-value.
    estimate : float
        The maximal correlation. "spearman" and "pearson" give their signed coefficient, and an
        unconditional "dcov" test gives the distance correlation.
    conf_int : tuple of (low, high)
        The interval of the estimate. The distance correlation has none, and both are NaN.
    shape : str or None
        How y changes along x: "increasing", "decreasing", "U-shaped", "inverted U", "periodic",
        "spread" or "other". It is None unless the p-value is at most 1 - `conf_level`.
    n_obs, n_dropped : int
        The rows used, and those dropped for missing values.
    method : str
        The statistic and the source of the p-value, in words.
    null : str
        The null distribution that was used, which is never "auto".
    null_distribution : ndarray
        The resampled statistics or, for an asymptotic p-value, draws from its distribution.
    n_resamples : int
        The resamples drawn.
    df : int or None
        The degrees of freedom of a table, or of the test of a signed correlation.
    plan : AnalysisPlan
        The hypothesis, what was adjusted for, and each decision with its value and threshold.
    """

    _outcome: Outcome
    _estimate: DeferredEstimate

    @property
    def method(self) -> str:
        if self._correlation:
            partial = ", partial" * bool(self.plan.adjusted_for and self.plan.route != "strata")
            partial = ", within strata" if self.plan.route == "strata" else partial
            return f"{self._correlation.title}{partial} ({describe_procedure(self._outcome)})"
        hypothesis = "conditional independence" if self._sample.given else "independence"
        hypothesis = f"mutual {hypothesis}" if self._outcome.mutual_name else hypothesis
        return f"{self._outcome.title} test of {hypothesis} ({describe_procedure(self._outcome)})"

    @property
    def statistic(self) -> float:
        return self._outcome.statistic

    @property
    def pvalue(self) -> float:
        return self._outcome.pvalue

    @property
    def null(self) -> str:
        return self._outcome.null

    @property
    def n_resamples(self) -> int:
        return self._outcome.n_resamples

    @property
    def df(self) -> int | None:
        return self._common_association.df if self._common_association else self._outcome.df

    @property
    def shape(self) -> Shape | None:
        return self._estimate.shape if self.pvalue <= 1 - self.conf_level else None

    @property
    def _correlation(self) -> Correlation | None:
        measure = self._estimate.measure
        return measure if isinstance(measure, Correlation) else None

    @cached_property
    def _common_association(self) -> CommonAssociation | None:
        sample, is_stratified = self._sample, self.plan.route == "strata" and not self._correlation
        is_table = sample.x.is_unordered and sample.y.is_unordered
        return compute_common_association(sample) if is_stratified and is_table else None

    @cached_property
    def null_distribution(self) -> FloatArray:
        statistics = self._outcome.get_null_statistics()
        statistics.flags.writeable = False
        return statistics

    @property
    def estimate(self) -> float:
        return self._estimate.values[0]

    @property
    def conf_int(self) -> ConfidenceInterval:
        return ConfidenceInterval(*self._estimate.values[1:])

    @property
    def _summary(self) -> str:
        outcome = self._outcome
        statistics = {outcome.symbol: self.statistic}
        if outcome.symbol == "Z" and outcome.df:
            statistics["M^2"] = self.statistic**2
        return _format_test(statistics, outcome.df, self.pvalue)

    @property
    def _descriptions(self) -> dict[str, str]:
        """The labelled lines between the hypotheses and the interval."""
        lines, sample = {}, self._sample
        if association := self._common_association:
            lines["Cochran-Mantel-Haenszel, for an effect common to the strata"] = _format_test(
                {"M^2": association.statistic}, association.df, association.pvalue
            )
        if self._outcome.pair_name:
            lines["most significant pair"] = self._outcome.pair_name
        if self.shape and sample.x.has_order and sample.y.has_order:
            is_maximal = self._estimate.name == "maximal"
            count = count_decisive_rows(self._estimate.effect, sample.n) if is_maximal else 0
            lines["shape"] = describe_shape(self.shape, sample, count)
        return lines

    @property
    def _alternative(self) -> str:
        if self._correlation is None:
            return f"true {self._estimate.name} correlation is greater than 0"
        relation = ("less than", "not equal to", "greater than")[self._correlation.direction + 1]
        return f"true correlation is {relation} 0"

    @property
    @override
    def data_name(self) -> str:
        names = self._outcome.mutual_name
        return f"{names}, most strongly {self._sample.name}" if names else self._sample.name

    @property
    def _hypothesis(self) -> str:
        names, sample = self._outcome.mutual_name, self._sample
        if self._correlation:
            x, y = map(name_direction, (sample.x, sample.y))
            is_linear = self.plan.route == "regression" and sample.x.design.times is None
            method = " (by linear regression)" * is_linear
            return f"{y} is uncorrelated with {x}{self.plan.conditions}{method}"
        return f"{names} are mutually independent" if names else self.plan.hypothesis

    @property
    def _note(self) -> str:
        """The reason why the p-value and the interval disagree about zero, or are void."""
        is_significant, low = self.pvalue <= 1 - self.conf_level, self.conf_int.low
        if self._outcome.procedure == "determined":
            return (
                "The conditions determine one of the variables, so the data contain no evidence "
                "for or against a relation. Condition on less."
            )
        excludes_zero = low > 0 or self.conf_int.high < 0
        if is_significant and low == 0 and not self._correlation:
            return (
                "The test rejects independence, but the interval includes 0. The dependence is too "
                "weak, or confined to too few rows, for the held-out rows to measure it."
            )
        if not is_significant and excludes_zero:
            return (
                "The interval excludes 0, but the test does not reject independence. The interval "
                "rests on more approximations, so rely on the p-value."
            )
        return ""

    def tidy(self) -> pd.DataFrame:
        """Return the result as a frame.

        Returns
        -------
        DataFrame
            One row, with the attributes as columns and `conf_int` as `conf_low` and `conf_high`.

        Examples
        --------
        >>> import depstat as ds
        >>> ds.independence_test(table=[[30, 10], [10, 30]]).tidy().df.item()
        1
        """
        low, high = self.conf_int
        row = {
            "statistic": self.statistic,
            "pvalue": self.pvalue,
            "estimate": self.estimate,
            "conf_low": low,
            "conf_high": high,
            "df": nan if self.df is None else self.df,
            "n_obs": self.n_obs,
            "n_dropped": self.n_dropped,
            "method": self.method,
            "shape": self.shape,
        }
        return pd.DataFrame([row])

    def locate_dependence(self) -> pd.DataFrame:
        """Test the cells of a grid over x and y, to show where the dependence lies.

        Numbers are cut at up to six quantiles, and each frequent label is a bin. A `given` with few
        large strata has a grid in each; any other `given` has one grid of residuals.

        Returns
        -------
        DataFrame
            One row for each cell, with the smallest p-value first: its `stratum` if any, its bins
            `x` and `y`, the `observed` and `expected` counts, their standardized `residual`, and
            `pvalue` and `pvalue_adjusted`, by Holm's method over all cells.

        Examples
        --------
        >>> import depstat as ds
        >>> result = ds.independence_test(table=[[90, 30, 30], [30, 30, 30], [30, 30, 30]])
        >>> result.locate_dependence().iloc[0, :3].tolist()
        ['rows = 0', 'columns = 0', np.int64(90)]
        """
        return locate_dependence(self.plan).reset_index(drop=True)

    def plot(self) -> "Figure":
        """Draw the data, the transformations that correlate best, and the null distribution.

        With `given` or times, the data are adjusted, and a curve shows the mean of y. Otherwise,
        for two single columns, the significant cells of `locate_dependence` are outlined.

        Returns
        -------
        matplotlib.figure.Figure
            A figure with four panels, and for series two more with a time axis.

        Examples
        --------
        >>> import depstat as ds
        >>> len(ds.independence_test(*ds.simulate("sine", 200, rng=0)).plot().axes)
        4
        """
        from depstat.results.plots import draw_null_distribution, outline_cells, plot_relation

        text = f"{self._estimate.name} correlation {self.estimate:.2f}"
        figure = plot_relation(
            self.plan, self._estimate.effect, self.method, text, has_null_panel=True
        )
        sample = self._sample
        if (
            sample.given is None
            and sample.x.design.is_exchangeable
            and len(sample.x.columns + sample.y.columns) == 2
        ):
            outline_cells(figure.axes[0], sample, locate_dependence(self.plan), 1 - self.conf_level)
        draw_null_distribution(
            figure.axes[3],
            self.null_distribution,
            self.statistic,
            self._outcome.symbol,
            self._summary,
        )
        return figure

    def __repr__(self) -> str:
        signed = self._correlation
        name = signed.coefficient_symbol if signed else f"{self._estimate.name} cor"
        descriptions = (f"{label}: {text}" for label, text in self._descriptions.items())
        lines = [
            *printing.format_heading(self.method),
            f"data:  {self._data_text}",
            *([f"design:  {self.plan.design}"] if self.plan.design else []),
            self._summary,
            f"null hypothesis: {self._hypothesis}",
            f"alternative hypothesis: {self._alternative}",
            *(line for text in descriptions for line in printing.wrap_text(text, 3)),
            *printing.format_estimate_lines(name, self.estimate, self.conf_int, self.conf_level),
        ]
        if self._note:
            lines += [*textwrap.wrap(f"NOTE: {self._note}", 79), ""]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        name = f"{self._estimate.name} correlation"
        numbers = self._format_estimate_rows(name, self.estimate, *self.conf_int)
        rows = [("data", self._data_text), ("test", self._summary), *numbers]
        remarks = {
            "null hypothesis": self._hypothesis,
            **({"alternative hypothesis": self._alternative} if self._correlation else {}),
            **self._descriptions,
            "design": self.plan.design,
            "note": self._note,
        }
        rows += [(label, text) for label, text in remarks.items() if text]
        return printing.format_html_table(self.method, rows)
