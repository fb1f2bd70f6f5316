"""Limits on the work for one p-value."""

from dataclasses import dataclass
from typing import Any

from depstat.backend import Array, FloatArray

MAX_COARSE_CELLS = 16  # a smaller table's statistic takes few distinct values


class SharedNulls:
    """A cache of draws. They depend on `seed` alone, so every worker gets the same ones."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.draws: dict[tuple[Any, int, int], FloatArray] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedNulls, (self.seed,)


@dataclass(frozen=True)
class ResamplingBudget:
    """The number of resamples, and the stopping thresholds of `null="auto"`."""

    n_resamples: int = 9999
    max_exceedances: int = 100
    """Resampling stops at this many exceedances, for a relative error of its inverse root."""
    max_operations: float = 2e10
    """Multiplications for all resamples; the default takes about one second."""
    min_refined_pvalue: float = 1e-6
    """A conservative approximation below this is not refined by resampling."""
    max_refined_pvalue: float = 1.0
    """An asymptotic p-value above this is not refined by resampling."""
    max_tail_correction: float = 0.0
    """An asymptotic p-value is not refined if the tail correction scales it by less than this."""
    max_accurate_z: float = 4.0
    """The textbook distribution of a correlation is used if it is accurate up to this."""
    n_jobs: int | None = None
    progress: bool = False
    orients_rows: bool = True
    """False lets a plain test skip the canonical orientation, which acts like another seed."""
    shared_nulls: SharedNulls | None = None
    """Lets the pairs of columns without ties share their permutations."""

    def accepts_approximation(
        self, uncorrected: Array, corrected: Array, table_size: Array
    ) -> Array:
        is_fine = table_size > MAX_COARSE_CELLS  # the correction ignores discreteness
        return (
            (is_fine & (corrected < self.max_tail_correction * uncorrected))
            | (corrected < self.min_refined_pvalue)
            | (uncorrected > self.max_refined_pvalue)
        )
