"""Repeated conditional tests on the columns of one table, as causal discovery needs."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from depstat.backend import Seed
from depstat.data import Sample, Variable
from depstat.data.containers import split_columns
from depstat.data.design_arguments import DesignArguments
from depstat.data.reading import read_column
from depstat.data.sample import attach_design, check_sides, check_size, drop_incomplete_rows
from depstat.data.selection import select_columns
from depstat.effect import estimate_effect
from depstat.effect.interval import Effect
from depstat.inference import ResamplingBudget, plan_test, run_test
from depstat.measures import Method, as_measure
from depstat.planning import AnalysisPlan
from depstat.validation import UntestableError, as_generator, warn_caller

MAX_CACHED_ROWS = 200_000  # over all cached conditioning sets, each with its fitted regressions
BUDGET = ResamplingBudget(
    max_exceedances=30, max_operations=1e9, min_refined_pvalue=1e-4, max_tail_correction=2
)


class ConditionalTester:
    """A callable that tests two columns of a table, given any others.

    It caches the p-values, each column's features, and the regressions on recent conditioning
    sets. Rows with missing values are dropped test by test. A test that its rows
    cannot support, as when too few are complete, gives a p-value of 1 and a warning.

    Parameters
    ----------
    data : frame, dict or array of shape (n, d)
        The columns, of any types that `independence_test` accepts.
    time, cluster : array_like, optional
        The sampling design, as for `independence_test`. A time index implies `time`.
    method : str, measure or callable
        As for `independence_test`.
    rng : int, Generator or None
        Seeds the resampling. A p-value does not depend on the order of the calls.

    Examples
    --------
    >>> z, a, b = np.random.default_rng(0).normal(size=(3, 300))
    >>> tester = ConditionalTester({"x": z + a, "y": z**2 + b, "z": z})
    >>> tester("x", "y") < 0.001 < tester("x", "y", ["z"])
    True
    """

    def __init__(
        self,
        data: Any,
        *,
        time: Any = None,
        cluster: Any = None,
        method: Method = "adaptive",
        rng: Seed = 0,
    ) -> None:
        self._measure, self._seed = as_measure(method), int(as_generator(rng).integers(2**63))
        frame = split_columns(data, "data")
        check_sides({"data": frame})
        self._named_indices = [(name, index) for index, (name, _) in enumerate(frame)]
        design = DesignArguments(time, cluster).read_design(frame, frame)
        self._columns = [attach_design(*read_column(*entry), *design) for entry in frame]
        self._variables = [Variable((column,)) for column, _ in self._columns]
        self._conditions: dict[tuple[int, ...], Variable] = {}
        self._pvalues: dict[tuple[int, ...], float] = {}

    def __call__(
        self, x: int | str, y: int | str, given: Iterable[int | str] | None = None
    ) -> float:
        """Return the p-value of the independence of two columns.

        Parameters
        ----------
        x, y : int or str
            The position or the name of a column.
        given : list of int or str, optional
            The columns to condition on.

        Returns
        -------
        float
            The p-value, which is symmetric in `x` and `y`.

        Examples
        --------
        >>> ConditionalTester(np.arange(200).reshape(100, 2))(0, 1) < 1e-9
        True
        """
        key = self._get_indices(x, y, given)
        if key not in self._pvalues:
            try:
                self._pvalues[key] = self._compute_pvalue(key, self._plan_test(key))
            except UntestableError as error:
                warn_caller(f"{error} The p-value of this test is 1.")
                self._pvalues[key] = 1.0
        return self._pvalues[key]

    def _compute_pvalue(self, key: tuple[int, ...], plan: AnalysisPlan) -> float:
        rng = np.random.default_rng([self._seed, *key])
        return run_test(self._measure, plan, "auto", BUDGET, rng).pvalue

    def _run_with_effect(
        self, x: Any, y: Any, given: Any, conf_level: float
    ) -> tuple[float, Effect, int]:
        """Return the p-value, the effect and the number of rows, from one plan."""
        plan = self._plan_test(key := self._get_indices(x, y, given))
        return self._compute_pvalue(key, plan), estimate_effect(plan, conf_level), plan.sample.n

    def _get_indices(self, x: Any, y: Any, given: Any) -> tuple[int, ...]:
        given = [] if given is None else [given] if isinstance(given, str | Integral) else given
        pair = sorted([self._get_index(x, "x"), self._get_index(y, "y")])
        key = (*pair, *sorted({self._get_index(column, "given") for column in given}))
        if len(set(key)) < len(key):
            raise ValueError(
                f"`x` is {x!r}, `y` is {y!r} and `given` is {given!r}, which repeats a column. "
                "Give two different columns, and condition on others."
            )
        return key

    def _get_index(self, column: Any, argument: str) -> int:
        if not isinstance(column, Integral):
            return select_columns(self._named_indices, column, argument)[0][1]
        if not 0 <= int(column) < len(self._columns):
            raise ValueError(
                f"`{argument}` has the position {column}, and the data have {len(self._columns)} "
                "columns. Give a position from 0, or a name."
            )
        if dict(self._named_indices).get(str(column), column) != column:
            raise ValueError(
                f"`{argument}` has {column}, which is both a position and the name of another "
                f"column. Write the name as {str(column)!r}, or rename the columns."
            )
        return int(column)

    def _plan_test(self, indices: tuple[int, ...]) -> AnalysisPlan:
        return plan_test(self._measure, self._build_sample(indices))

    def _estimate_effect(self, x: Any, y: Any, given: Any) -> float:
        try:
            return estimate_effect(self._plan_test(self._get_indices(x, y, given)), 0.95).estimate
        except UntestableError:
            return 0.0

    def _build_sample(self, indices: tuple[int, ...]) -> Sample:
        i, j, *others = indices
        if any(self._columns[k][1].any() for k in indices):
            sides = [[self._columns[k] for k in side] for side in ([i], [j], others) if side]
            return drop_incomplete_rows(sides)
        condition = self._get_condition(tuple(others)) if others else None
        return check_size(Sample(self._variables[i], self._variables[j], condition))

    def _get_condition(self, indices: tuple[int, ...]) -> Variable:
        """Return the variable of a conditioning set, from a least recently used cache."""
        cache = self._conditions
        variable = cache.pop(indices, None) or Variable(tuple(self._columns[k][0] for k in indices))
        if cache and len(cache) * variable.n > MAX_CACHED_ROWS:
            del cache[next(iter(cache))]
        cache[indices] = variable
        return variable
