"""Solving for the sample size, the noise or the power."""

import warnings
from dataclasses import dataclass, replace
from math import ceil, exp, floor, inf, isnan, nan
from typing import Any

import numpy as np
import scipy

from depstat.backend import Seed
from depstat.data import read_sample
from depstat.effect import estimate_effect
from depstat.effect.correlation import estimate_directed_effect
from depstat.inference import ResamplingBudget, run_test
from depstat.measures import Adaptive, Measure, Method, apply_alternative, as_measure
from depstat.measures.correlation import Alternative, Correlation
from depstat.parallel import create_progress_bar, limit_blas_threads
from depstat.planning import plan_analysis
from depstat.power.cell import PowerEstimate, SimulationConfig, simulate_cell
from depstat.power.design_pattern import DesignPattern, detect_design
from depstat.power.patterns import (
    MAX_ROWS,
    GaussianPair,
    Pattern,
    PatternLike,
    as_pattern,
    check_noise,
)
from depstat.power.pilot import PilotPattern
from depstat.power.search import Solution, Trial, solve_for_power
from depstat.power.study import MAX_REPS, check_sig_level
from depstat.results.plan import PowerTest
from depstat.validation import (
    UntestableError,
    as_generator,
    check_count,
    check_fraction,
    warn_caller,
)

MIN_SEARCH_ROWS, MAX_SEARCH_ROWS = 4, 100_000
MIN_NOISE, MAX_NOISE = 1e-3, 1e3
START_SIZE, START_NOISE = 100, 1.0
MIN_PILOT_ROWS = 20
MIN_REPS = 20
PILOT_BUDGET = ResamplingBudget(999, max_exceedances=50)
MIN_SIMULATED_CORRELATION = 0.12


def power_test(
    pattern: PatternLike | None = None,
    *,
    n: int | None = None,
    noise: float | None = None,
    power: float | None = None,
    pilot: tuple[Any, Any] | None = None,
    effect: float | None = None,
    sig_level: float = 0.05,
    method: Method = "adaptive",
    alternative: Alternative = "two-sided",
    n_reps: int = 6000,
    conf_level: float = 0.95,
    rng: Seed = None,
    progress: bool = True,
) -> PowerTest:
    """Solve for whichever of `n`, `noise` and `power` is left as None.

    A target that cannot be reached gives NaN, with a warning that says what was reached.

    Parameters
    ----------
    pattern : str or callable
        As for `simulate`. A function that returns a dict adds confounders or a sampling design,
        and each of its replicates costs one call of `independence_test`.
    n : int, optional
        The sample size, as for `simulate`. The search starts at 100, and goes up to 100,000 rows.
    noise : float, optional
        The noise level, as for `simulate`.
    power : float, optional
        The probability of rejecting independence.
    pilot : tuple of (x, y), optional
        Columns of any kind to plan from, instead of `pattern` and `noise`.
    effect : float, optional
        A maximal correlation to plan for, instead of `pattern` and `noise`. It is simulated as a
        Gaussian pair, so a relation that is not monotone needs more rows. With
        `alternative="less"`, its correlation is minus `effect`.
    sig_level : float
        The significance level of the test.
    method, alternative : optional
        As for `independence_test`.
    n_reps : int
        The approximate number of replicates to simulate near the solution.
    conf_level : float
        The confidence level of the solution's interval. For a pilot the interval reflects the
        uncertainty in the effect size; for a pattern, the Monte Carlo error.
    rng : int, Generator or None
        Seeds the simulations.
    progress : bool
        Whether to show a progress bar after two seconds.

    Returns
    -------
    PowerTest
        The solution and its interval.

    Examples
    --------
    >>> power_test("linear", n=100, noise=0.1, n_reps=200, rng=1).power
    1.0
    """
    measure = apply_alternative(as_measure(method), alternative)
    direction = measure.direction if isinstance(measure, Correlation) else 0
    if effect is not None:
        if any(argument is not None for argument in (pattern, noise, pilot)):
            raise ValueError("`effect` replaces `pattern`, `noise` and `pilot`. Leave those out.")
        correlation = (direction or 1) * check_fraction("effect", effect, 0.3)
        pattern, noise = GaussianPair(correlation), 1.0  # type: ignore[assignment]
    if (
        isinstance(pattern, tuple | list)
        or (pattern is None) == (pilot is None)
        or (pilot is not None and noise is not None)
    ):
        raise ValueError("Give either `pattern` with `noise`, or `pilot=(x, y)` without them.")
    arguments = (
        {"n": n, "power": power} if pilot is not None else {"n": n, "noise": noise, "power": power}
    )
    unknown = [name for name, value in arguments.items() if value is None]
    if len(unknown) != 1:
        raise ValueError(
            f"Exactly one of {', '.join(f'`{name}`' for name in arguments)} must be None, to be "
            f"solved for; {len(unknown)} are."
        )
    sig_level = check_sig_level(sig_level)
    if power is not None and check_fraction("power", power, 0.8) <= sig_level:
        raise ValueError(
            f"`power` is {power}, which a test at `sig_level` {sig_level} has on pure noise. "
            "Ask for more, such as 0.8."
        )
    plan = PowerTest(
        n=nan if n is None else check_count("n", n, 3, MAX_ROWS),
        noise=nan if noise is None else check_noise(noise),
        power=nan if power is None else float(power),
        sig_level=sig_level,
        conf_level=check_fraction("conf_level", conf_level, 0.95),
        solved_for=unknown[0],
        method=measure.title + {0: "", 1: " (greater)", -1: " (less)"}[direction],
    )
    n_reps = check_count("n_reps", n_reps, MIN_REPS, MAX_REPS)
    with limit_blas_threads(), create_progress_bar(None, "samples", progress) as progress_bar:
        planner = _Planner(plan, measure, n_reps, as_generator(rng), progress_bar)
        if pattern is None:
            plan = planner.solve_for_pilot(pilot)
        else:
            source = detect_design(
                pattern if isinstance(pattern, Pattern) else as_pattern(pattern, "pattern"),
                *_get_start(plan),
            )
            plan = (
                planner.solve_for_design(source)
                if isinstance(source, DesignPattern)
                else planner.solve_for_pattern(source)
            )
    if not plan.reached:
        warn_caller(plan.note)
    return plan if effect is None else replace(plan, noise=nan)


def _get_start(plan: PowerTest) -> tuple[int, float]:
    """Return the n and noise of `plan`, with the start of the search for one that is NaN."""
    return (
        START_SIZE if isnan(plan.n) else int(plan.n),
        START_NOISE if isnan(plan.noise) else plan.noise,
    )


@dataclass(frozen=True)
class _Planner:
    plan: PowerTest
    measure: Measure
    n_reps: int
    rng: np.random.Generator
    progress_bar: Any
    rows_per_unit: float = 1.0
    """The number of rows for each unit of n, such as the size of a cluster."""

    def _simulate_power(
        self, pattern: Pattern | DesignPattern, n: int, noise: float, n_reps: int
    ) -> PowerEstimate:
        seed = int(self.rng.integers(2**63))
        config = SimulationConfig(n_reps, self.plan.sig_level, "test", seed, self.plan.conf_level)
        (power,) = simulate_cell(pattern, n, noise, [self.measure], config, [seed])
        self.progress_bar.update(n_reps)
        return power

    def _search_target(self, pattern: Pattern | DesignPattern, start: float) -> Solution:
        plan = self.plan

        def simulate_size(n: float, n_reps: int) -> Trial:
            try:
                power = self._simulate_power(pattern, round(n), plan.noise, n_reps).power
            except UntestableError:
                if round(n) >= start or not isinstance(pattern, DesignPattern):
                    raise
                power = 0.0  # the search has gone below the design's minimum size
            return Trial(round(n), power, n_reps)

        def simulate_noise(noise: float, n_reps: int) -> Trial:
            return Trial(
                noise, self._simulate_power(pattern, int(plan.n), noise, n_reps).power, n_reps
            )

        if plan.solved_for == "n":
            max_size = max(MAX_SEARCH_ROWS / self.rows_per_unit, START_SIZE)
            return solve_for_power(
                simulate_size, plan.power, start, MIN_SEARCH_ROWS, max_size, self.n_reps
            )
        return solve_for_power(
            simulate_noise, plan.power, START_NOISE, MAX_NOISE, MIN_NOISE, self.n_reps
        )

    def solve_for_design(self, pattern: DesignPattern) -> PowerTest:
        if self.plan.solved_for == "power":
            plan = self.solve_for_pattern(pattern)
        else:
            n, noise = _get_start(self.plan)
            # A warning about a size that the search rejects does not apply to the study.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                row_count = pattern.estimate_row_count(n, noise)
                plan = replace(self, rows_per_unit=row_count / n).solve_for_pattern(pattern)
            if not plan.reached:
                return plan
            plan = self._validate_solution(pattern, plan)
        row_count = pattern.estimate_row_count(*_get_start(plan))
        note = (
            f"n is the size argument of `{pattern.name}`, and gives about {row_count:,.0f} rows; "
            "the interval is the error of simulation"
        )
        return replace(plan, note=note)

    def _validate_solution(self, pattern: DesignPattern, plan: PowerTest) -> PowerTest:
        """Emit the test's warnings at the solution, and raise n to the design's minimum size."""
        try:
            self._simulate_power(pattern, *_get_start(plan), MIN_REPS)
        except UntestableError:
            if plan.solved_for != "n" or plan.n >= START_SIZE:
                raise
            n = plan.n + 1  # the probit fit interpolates across the jump in power at the minimum
            conf_int = n, max(n, plan.conf_int[1])
            return self._validate_solution(pattern, replace(plan, n=n, conf_int=conf_int))
        return plan

    def solve_for_pattern(
        self, pattern: Pattern | DesignPattern, start: float = START_SIZE
    ) -> PowerTest:
        plan = replace(self.plan, pattern=pattern.name)
        name = plan.solved_for
        if name == "power":
            power, *interval = self._simulate_power(pattern, int(plan.n), plan.noise, self.n_reps)
            trial = Trial(plan.n, power, self.n_reps)
            return replace(plan, power=power, conf_int=(interval[0], interval[1]), _trials=(trial,))
        value, error, trials = self._search_target(pattern, start)
        plan, last = replace(plan, _trials=tuple(trials)), trials[-1]
        boundary_text = (
            f"At {name} = {last.value:,g}, the end of the search, the power was {last.power:.2f}."
        )
        if isnan(value):
            return replace(plan, note=f"A power of {plan.power:g} was not reached. {boundary_text}")
        if name == "noise" and value == MAX_NOISE:
            return replace(
                plan, note=f"A power as low as {plan.power:g} was not reached. {boundary_text}"
            )
        factor = exp(-scipy.special.ndtri((1 - plan.conf_level) / 2) * error)
        low, high = value / factor, value * factor
        if name == "noise":
            return replace(plan, noise=value, conf_int=(low, high))
        return replace(plan, n=ceil(value - 1e-9), conf_int=(floor(low + 1e-9), ceil(high - 1e-9)))

    def solve_for_pilot(self, pilot: Any) -> PowerTest:
        if (
            hasattr(pilot, "columns")
            or not hasattr(pilot, "__len__")
            or len(pilot) != 2
            or isinstance(pilot[0], str)
        ):
            raise ValueError("`pilot` is not two columns of data. Give them as `pilot=(x, y)`.")
        sample = read_sample(*pilot)
        if sample.n < MIN_PILOT_ROWS or sample.is_constant:
            remark = " and a constant" if sample.is_constant else ""
            raise ValueError(
                f"`pilot` has {sample.n} complete rows{remark}, "
                f"too little to plan from. Give {MIN_PILOT_ROWS} or more in which x and y vary."
            )
        analysis = plan_analysis(sample)
        if isinstance(measure := self.measure, Correlation):
            effect = estimate_directed_effect(measure, analysis, self.plan.conf_level)
        else:
            effect, measure = estimate_effect(analysis, self.plan.conf_level), Adaptive()
        pvalue = run_test(measure, analysis, "auto", PILOT_BUDGET, self.rng).pvalue
        is_significant = effect.estimate > 0 and pvalue < 1 - self.plan.conf_level
        name, transformations = self.plan.solved_for, effect.get_transformations()

        def solve_for_correlation(correlation: float, planner: _Planner) -> PowerTest:
            # For weak dependence n is proportional to 1 / correlation**2.
            simulated = max(correlation, MIN_SIMULATED_CORRELATION) if name == "n" else correlation
            pattern = PilotPattern(sample, transformations, simulated)
            plan = planner.solve_for_pattern(
                pattern, max(12 / max(simulated, MIN_SIMULATED_CORRELATION) ** 2, 10)
            )
            if simulated == correlation or not plan.reached:
                return plan
            factor = (simulated / correlation) ** 2
            trials = tuple((n * factor, *rest) for n, *rest in plan._trials)
            return replace(plan, n=ceil(plan.n * factor), _trials=trials)  # type: ignore[arg-type]

        coarse_planner = replace(self, n_reps=self.n_reps // 4)
        null_value = inf if name == "n" else self.plan.sig_level
        optimistic = getattr(solve_for_correlation(effect.high, coarse_planner), name)
        pessimistic = (
            getattr(solve_for_correlation(effect.low, coarse_planner), name)
            if is_significant and effect.low > 0
            else nan
        )
        optimistic, pessimistic = (
            null_value if isnan(value) else value for value in (optimistic, pessimistic)
        )
        estimate_text = f"{effect.estimate:.2f} ({effect.low:.2f} to {effect.high:.2f})"
        if not is_significant:
            note = (
                f"The target was not reached: the pilot cannot tell its relation from noise "
                f"(p-value {pvalue:.2g}), so only the interval's optimistic end is known. "
                "Collect a larger pilot, or plan from a pattern."
            )
            low, high = sorted((optimistic, pessimistic))
            return replace(self.plan, pattern="pilot", conf_int=(low, high), note=note)
        plan = solve_for_correlation(effect.estimate, self)
        bounds = [optimistic, pessimistic, getattr(plan, name)][: 2 + plan.reached]
        note = plan.note or f"The pilot's {sample.n} rows give a correlation of {estimate_text}."
        return replace(plan, conf_int=(min(bounds), max(bounds)), note=note)
