"""The plan of one analysis, which its test and its estimate share."""

import textwrap
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from depstat.conditioning.adjustment import Adjustment, NuisanceModel, fit_intercept_model
from depstat.conditioning.series.fixed_regressor import RegressorFit, TimeTerms, fit_fixed_regressor
from depstat.conditioning.transformations import RESIDUAL_PREFIX
from depstat.data import Sample, Variable
from depstat.data.copies import estimate_design_effect
from depstat.data.design import INDEPENDENT_ROWS, Design
from depstat.features.orientation import OrientedSample, orient_sample

type Route = Literal["rows", "strata", "regression", "clusters", "series", "fixed_regressor"]
NULL_DESCRIPTIONS = {
    "rows": "the rows are exchangeable",
    "strata": "the rows are exchangeable within strata",
    "regression": "the products of the residuals are independent, with mean 0",
    "clusters": "the sums of products in each cluster are independent, with mean 0",
    "series": "the adjusted series can be shifted against each other",
    "fixed_regressor": "the errors are an autoregression plus a random walk",
}


class Decision(NamedTuple):
    """A quantity of the data, the threshold that it was compared with, and the consequence."""

    rule: str
    value: float
    threshold: float
    result: str


@dataclass(frozen=True, eq=False, repr=False)
class AnalysisPlan:
    """What a test or an estimate adjusts for, and how its rows depend on each other.

    Attributes
    ----------
    hypothesis : str
        The null hypothesis, in words.
    route : str
        "rows", "strata", "regression", "clusters", "series" or "fixed_regressor".
    adjusted_for : tuple of str
        The conditioning columns, and any trend and seasons.
    null : str
        The assumption from which the p-value follows.
    design : str
        The times, clusters and weights, in words. It is empty for independent rows.
    decisions : tuple of (rule, value, threshold, result)
        The choices of computation that the data made.
    """

    sample: Sample
    """The user's rows and columns, with the design that the analysis uses."""
    route: Route = "rows"
    adjusted_for: tuple[str, ...] = ()
    design: str = ""
    declared_design: Design = INDEPENDENT_ROWS
    """The design that the arguments define, of which the analysis may use only a part."""
    decisions: tuple[Decision, ...] = ()
    nuisance_model: NuisanceModel = fit_intercept_model
    """It takes the sample in its canonical orientation."""
    regressor_index: int = 0
    """The side of the oriented sample that is the fixed regressor."""
    time_terms: TimeTerms = TimeTerms()  # noqa: RUF009

    @property
    def conditions(self) -> str:
        """The clause of a hypothesis that names what is adjusted for."""
        *others, last = ("", *self.adjusted_for)
        text = " and ".join(filter(None, [", ".join(others[1:]), last]))
        return f", given {text}" if text else ""

    @property
    def hypothesis(self) -> str:
        return f"{self.sample.y.name} is independent of {self.sample.x.name}{self.conditions}"

    @property
    def null(self) -> str:
        return NULL_DESCRIPTIONS[self.route]

    @cached_property
    def oriented(self) -> OrientedSample:
        return orient_sample(self.sample)

    @cached_property
    def design_effect(self) -> float:
        """The variance factor of copies, which clusters and times allow for by themselves."""
        return estimate_design_effect(self.sample) if self.sample.x.design.is_exchangeable else 1.0

    @cached_property
    def adjustments(self) -> list[Adjustment]:
        return self.nuisance_model(self.oriented.sample)

    @cached_property
    def regressor_fit(self) -> RegressorFit | None:
        sample = self.oriented.sample
        sample = Sample(sample.y, sample.x, sample.given) if self.regressor_index else sample
        return fit_fixed_regressor(sample, self.time_terms)

    @property
    def is_y_regressor(self) -> bool:
        """Whether the user's y, and not x, is the fixed regressor."""
        return bool(self.regressor_index) != self.oriented.is_swapped

    def restore_orientation(self, adjustment: Adjustment) -> Adjustment:
        """Return `adjustment` with the user's labels, signs and order of x and y, for display."""
        oriented, variables = self.oriented, []
        for side, adjusted in zip(
            (oriented.sample.x, oriented.sample.y), adjustment.variables, strict=True
        ):
            columns, by_name = [], {column.name: column for column in side.columns}
            for column in adjusted.columns:
                name = column.name
                origin = by_name.get(name) or by_name[name.removeprefix(RESIDUAL_PREFIX)]
                source = oriented.sources[origin]
                if column.name == origin.name:
                    column = source.permute(adjustment.order)
                elif not np.array_equal(source.data, origin.data):
                    column = replace(column, data=-column.data)
                columns.append(column)
            variables.append(Variable(tuple(columns)))
        return replace(adjustment, variables=variables[::-1] if oriented.is_swapped else variables)

    def __repr__(self) -> str:
        lines = [f"hypothesis: {self.hypothesis}", f"design: {self.design or 'independent rows'}"]
        lines.append(f"null ({self.route}): {self.null}")
        lines += ["{}: {:.3g} against {:.3g}, so {}".format(*d) for d in self.decisions]
        if self.design_effect > 1:
            lines.append(f"copies of rows multiply the null variance by {self.design_effect:.3g}")
        return "\n".join(textwrap.fill(line, 79, subsequent_indent="  ") for line in lines)
