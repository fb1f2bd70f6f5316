"""Monte Carlo and exact p-values."""

from collections.abc import Callable
from contextlib import nullcontext
from itertools import takewhile
from threading import Event

import numpy as np
from numpy.typing import NDArray

from depstat.backend import CPU_CHUNK_SIZE, FloatArray, IntArray, Seed, iter_chunks, to_numpy
from depstat.inference.budget import ResamplingBudget
from depstat.inference.outcome import Outcome, Procedure, Qualifier
from depstat.inference.samplers import NullSampler
from depstat.measures.pair_statistic import PairStatistic
from depstat.parallel import create_progress_bar, map_in_threads

MAX_OPERATIONS = 2e13  # multiplications, about 15 minutes
MIN_PROGRESS_OPERATIONS = 3e10  # a quick test should not spend time on creating a bar
MIN_RESAMPLES = 199  # establish a p-value of 0.005 before any approximation is used
MAX_STREAMS = 32  # the most threads that one test can use


def mark_exceedances(null_statistics: FloatArray, observed: float) -> NDArray[np.bool_]:
    """Mark the statistics that are at least `observed`, with a tolerance for rounding."""
    tolerance = 1e-9 * max(abs(observed), float(np.abs(null_statistics).mean()))
    return null_statistics >= observed - tolerance


def draw_null_statistics(
    sampler: NullSampler,
    resample_count: int,
    rng: np.random.Generator,
    n_jobs: int | None = None,
    *,
    progress: bool = False,
) -> FloatArray:
    """Draw from up to `MAX_STREAMS` seeded streams, so that `n_jobs` does not change the result."""

    def split_into_batches(count: int, chunk_size: int) -> list[int]:
        size = sampler.elements_per_resample
        chunks = iter_chunks(count, size, max(chunk_size, size * sampler.min_batch_size))
        return [chunk.stop - chunk.start for chunk in chunks]

    def draw_stream(stream: tuple[int, Seed]) -> FloatArray:
        generator = np.random.default_rng(stream[1])
        batch_sizes = split_into_batches(stream[0], sampler.backend.chunk_size)
        batches = []
        for size in takewhile(lambda _: not is_cancelled.is_set(), batch_sizes):
            batches.append(sampler.draw_statistics(generator, size))
            if progress_bar is not None:
                progress_bar.update(size)
        return np.concatenate([[], *batches])

    is_cancelled = Event()
    # The streams follow the CPU's batches on every backend, which keeps the resamples equal.
    batch_sizes = split_into_batches(resample_count, CPU_CHUNK_SIZE)
    stream_count = min(len(batch_sizes), MAX_STREAMS)
    seeds = [rng] if stream_count == 1 else rng.integers(2**63, size=stream_count).tolist()
    streams = [(sum(batch_sizes[i::stream_count]), seed) for i, seed in enumerate(seeds)]
    is_slow = progress and sampler.cost * resample_count > MIN_PROGRESS_OPERATIONS
    with (
        create_progress_bar(resample_count, "resamples", True)
        if is_slow
        else nullcontext() as progress_bar
    ):
        return np.concatenate(map_in_threads(draw_stream, streams, n_jobs, is_cancelled))


def run_fixed_test(
    sampler: NullSampler, null: str, budget: ResamplingBudget, rng: np.random.Generator
) -> Outcome:
    """Draw exactly `budget.n_resamples` statistics."""
    n_resamples = budget.n_resamples
    max_operations = MAX_OPERATIONS * (100 if sampler.backend.is_accelerator else 1)
    if sampler.cost * n_resamples > max_operations:
        raise ValueError(
            f"`n_resamples` is {n_resamples:,}, and the limit for this method on {sampler.n:,} "
            f'rows is {int(max_operations / sampler.cost):,}. Lower it, or use `null="auto"`.'
        )
    statistics = draw_null_statistics(
        sampler, n_resamples, rng, budget.n_jobs, progress=budget.progress
    )
    pvalue = (1 + int(mark_exceedances(statistics, sampler.observed).sum())) / (1 + n_resamples)
    return _build_outcome(sampler.observed, pvalue, null, statistics)


def run_sequential_test(
    sampler: NullSampler,
    null: str,
    budget: ResamplingBudget,
    rng: np.random.Generator,
    approximate_tail: Callable[[FloatArray], float] | None = None,
) -> Outcome:
    """Stop at `budget.max_exceedances`, which gives an exact p-value (Besag and Clifford 1991).

    Without any exceedance, `approximate_tail` maps the null statistics to a p-value below the
    resampling floor. It must be valid only there. `budget.max_operations` applies only with it.
    """
    observed, max_exceedances = sampler.observed, budget.max_exceedances
    n_resamples = budget.n_resamples
    if approximate_tail:
        affordable_count = max(MIN_RESAMPLES, budget.max_operations / sampler.cost)
        n_resamples = int(min(n_resamples, affordable_count))
    statistics, exceedances, tail_pvalue = np.empty(0), np.empty(0, dtype=np.intp), 1.0
    while len(statistics) < n_resamples and len(exceedances) < max_exceedances:
        count = min(n_resamples, 2 * max(len(statistics), max_exceedances)) - len(statistics)
        drawn = draw_null_statistics(sampler, count, rng, budget.n_jobs, progress=budget.progress)
        statistics = np.concatenate([statistics, drawn])
        exceedances = np.flatnonzero(mark_exceedances(statistics, observed))
        is_beyond = not len(exceedances) and len(statistics) >= min(MIN_RESAMPLES, n_resamples)
        if approximate_tail and is_beyond:
            tail_pvalue = approximate_tail(statistics)
            if tail_pvalue < budget.min_refined_pvalue:
                break
    if len(exceedances) >= max_exceedances:
        statistics = statistics[: exceedances[max_exceedances - 1] + 1]
        pvalue = max_exceedances / len(statistics)
        return _build_outcome(observed, pvalue, null, statistics, "stopped early")
    pvalue = (1 + len(exceedances)) / (1 + len(statistics))
    if not len(exceedances) and tail_pvalue < pvalue:
        return _build_outcome(observed, tail_pvalue, null, statistics, "approximate tail")
    return _build_outcome(observed, pvalue, null, statistics)


def run_exact_test(statistic: PairStatistic, permutations: IntArray) -> Outcome:
    """Evaluate `permutations`, which must be all the distinct ones."""
    chunks = iter_chunks(len(permutations), statistic.elements_per_resample)
    batches = (statistic.backend.from_numpy(permutations[chunk]) for chunk in chunks)
    statistics = np.concatenate([to_numpy(statistic.evaluate_indices(batch)) for batch in batches])
    pvalue = max(1, int(mark_exceedances(statistics, statistic.observed).sum())) / len(statistics)
    return _build_outcome(statistic.observed, pvalue, "permutation", statistics, procedure="exact")


def _build_outcome(
    observed: float,
    pvalue: float,
    null: str,
    statistics: FloatArray,
    qualifier: Qualifier | None = None,
    procedure: Procedure = "monte_carlo",
) -> Outcome:
    return Outcome(
        statistic=observed,
        pvalue=pvalue,
        null=null,
        procedure=procedure,
        get_null_statistics=statistics.copy,
        qualifier=qualifier,
        n_resamples=len(statistics),
    )
