"""The power of several methods in one cell of a study: one pattern, size and noise level."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from math import ceil, floor, hypot, sqrt
from threading import Lock
from typing import Literal, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from depstat.backend import NUMPY, Backend, FloatArray, iter_chunks
from depstat.data import Sample
from depstat.data.batch import SampleBatch, VariableBatch
from depstat.inference import ResamplingBudget, fine_scale, plan_test, run_test
from depstat.inference.monte_carlo import draw_null_statistics
from depstat.inference.samplers import IndexSampler
from depstat.measures import Measure
from depstat.measures.callback import CallbackMeasure
from depstat.measures.protocols import SupportsBatches
from depstat.power.design_pattern import DesignPattern
from depstat.power.patterns import Curve, Pattern
from depstat.resampling.permutation import Permutation
from depstat.validation import UntestableError, warn_caller

type MethodSpec = Measure | Literal["oracle"]
_RANK_NULL_LOCK = Lock()


class PowerEstimate(NamedTuple):
    power: float
    conf_low: float
    conf_high: float


@dataclass(frozen=True)
class SimulationConfig:
    n_reps: int
    sig_level: float
    critical: str
    seed: int
    """Seeds the null distributions that cells share."""
    conf_level: float = 0.95
    backend: Backend = NUMPY

    @property
    def permutation_count(self) -> int:
        return max(min(10 * self.n_reps, 20_000), ceil(50 / self.sig_level)) - 1

    @property
    def budget(self) -> ResamplingBudget:
        """The resampling that decides whether a p-value is below `sig_level`."""
        return ResamplingBudget(
            n_resamples=ceil(20 / self.sig_level) - 1,
            max_exceedances=20,
            orients_rows=False,
            max_operations=1e12,
            min_refined_pvalue=self.sig_level / 5,
            max_refined_pvalue=max(0.25, 3 * self.sig_level),
        )


def simulate_cell(
    pattern: Pattern | DesignPattern,
    n: int,
    noise: float,
    methods: list[MethodSpec],
    config: SimulationConfig,
    seed: list[int],
) -> list[PowerEstimate]:
    """Return the power of each of `methods`, all on the same replicates."""
    if isinstance(pattern, DesignPattern):
        return _simulate_design_cell(pattern, n, noise, methods, config, seed)
    rng = np.random.default_rng(seed)
    rejections: dict[int, list[bool]] = defaultdict(list)
    observed: dict[int, list[float]] = defaultdict(list)
    nulls: dict[int, list[float]] = defaultdict(list)
    chunk_size = 2**16 if config.backend == NUMPY else 2**22
    for chunk_index, chunk in enumerate(iter_chunks(config.n_reps, n, chunk_size)):
        count = chunk.stop - chunk.start
        # A null replicate pairs x with the y of another replicate, so there are at least two.
        xs, ys = pattern.draw(rng, max(count, 2), n, noise)
        x, y = VariableBatch(xs, "x"), VariableBatch(ys, "y")
        paired, unpaired = SampleBatch(x, y), SampleBatch(x, y, shift=1)
        for k, method in enumerate(methods):
            if (null := _get_rank_null(method, paired, config)) is not None:
                statistics = _evaluate_batch(method, pattern, paired, config.backend)[:count]
                level, is_rejected = config.sig_level, np.zeros(count, dtype=bool)
                if method != "oracle" and method.has_fine_scale_test and n >= fine_scale.MIN_ROWS:
                    pvalues = fine_scale.compute_batch_pvalues(paired)[:count]
                    is_rejected = pvalues <= level * fine_scale.LEVEL_SHARE
                    level *= 1 - fine_scale.LEVEL_SHARE
                rejections[k].extend(is_rejected | _mark_rejections(statistics, null, level))
            elif config.critical == "test":
                measure = _build_oracle(pattern) if method == "oracle" else method
                test_rng = np.random.default_rng([*seed, chunk_index + 1])
                rejections[k].extend(
                    run_test(
                        measure, plan_test(measure, sample), "auto", config.budget, test_rng
                    ).pvalue
                    <= config.sig_level
                    for sample in paired.build_samples()[:count]
                )
            else:
                for batch, results in ((paired, observed), (unpaired, nulls)):
                    results[k].extend(
                        _evaluate_batch(method, pattern, batch, config.backend)[:count]
                    )
    return [
        _estimate_power(rejections[k], np.array(observed[k]), np.sort(nulls[k]), config)
        for k in range(len(methods))
    ]


def _simulate_design_cell(
    pattern: DesignPattern,
    n: int,
    noise: float,
    methods: list[MethodSpec],
    config: SimulationConfig,
    seed: list[int],
) -> list[PowerEstimate]:
    """Test every replicate. One that cannot be tested is a study that does not reject."""
    rejections: list[list[bool]] = [[] for _ in methods]
    errors: list[list[str]] = [[] for _ in methods]
    for index in range(config.n_reps):
        # With one stream per replicate, noise levels stay aligned if their draw counts differ.
        try:
            sample = pattern.draw_sample(np.random.default_rng([*seed, index, 1]), n, noise)
        except UntestableError as error:
            for messages in errors:
                messages.append(str(error))
            continue
        for k, measure in enumerate(methods):
            assert measure != "oracle"
            test_rng = np.random.default_rng([*seed, index, 2])
            try:
                outcome = run_test(
                    measure, plan_test(measure, sample), "auto", config.budget, test_rng
                )
                rejections[k].append(outcome.pvalue <= config.sig_level)
            except UntestableError as error:
                errors[k].append(str(error))
    call = pattern.source.describe_call(n, noise)
    for messages in filter(None, errors):
        if len(messages) == config.n_reps:
            raise UntestableError(f"{call} returned no sample that can be tested. {messages[0]}")
        warn_caller(
            f"{call} returned {len(messages)} of {config.n_reps} samples that cannot be tested, "
            f"which count as not significant. {messages[0]}"
        )
    return [_estimate_power(marks, np.empty(0), np.empty(0), config) for marks in rejections]


def _build_oracle(pattern: Pattern) -> CallbackMeasure:
    assert isinstance(pattern, Curve)
    return CallbackMeasure(pattern.oracle)


def _evaluate_batch(
    method: MethodSpec, pattern: Pattern, batch: SampleBatch, backend: Backend
) -> FloatArray:
    if method == "oracle":
        return _build_oracle(pattern).function(*batch.get_values())
    if isinstance(method, SupportsBatches):
        statistics = method.evaluate_batch(batch, backend)
        if statistics is not None:
            return statistics
    return np.array([_evaluate_sample(method, sample) for sample in batch.build_samples()])


def _evaluate_sample(measure: Measure, sample: Sample) -> float:
    x, y = sample.x, sample.y
    return 0.0 if sample.is_constant else measure.select_for_sample(x, y).bind_pair(x, y).observed


def _get_rank_null(
    method: MethodSpec, batch: SampleBatch, config: SimulationConfig
) -> FloatArray | None:
    """Return the sorted permutation null, if it depends on the number of rows alone."""
    if not (isinstance(method, SupportsBatches) and batch.is_untied):
        return None
    with _RANK_NULL_LOCK:
        return _simulate_rank_null(method, batch.n, config.permutation_count, config.seed)


@lru_cache(maxsize=64)
def _simulate_rank_null(
    measure: SupportsBatches, n: int, permutation_count: int, seed: int
) -> FloatArray | None:
    if (statistic := measure.bind_untied_ranks(n)) is None:
        return None
    sampler = IndexSampler(statistic, Permutation(n))
    return np.sort(
        draw_null_statistics(sampler, permutation_count, np.random.default_rng([seed, n]))
    )


def _mark_rejections(statistics: FloatArray, null: FloatArray, level: float) -> NDArray[np.bool_]:
    """Mark the statistics whose Monte Carlo p-value in the sorted `null` is at most `level`."""
    rank = floor(level * (len(null) + 1) + 1e-9)
    if rank < 1 or not len(null):
        return np.zeros(len(statistics), dtype=bool)
    critical_value = null[-min(rank, len(null))]
    return statistics > critical_value + 1e-9 * abs(critical_value)


def _estimate_power(
    rejections: list[bool], observed: FloatArray, null: FloatArray, config: SimulationConfig
) -> PowerEstimate:
    """Return the power with Wilson's interval, widened by the error of the critical value."""
    from statsmodels.stats.proportion import proportion_confint

    level, alpha, n_reps = config.sig_level, 1 - config.conf_level, config.n_reps
    margin = -scipy.special.ndtri(alpha / 2) * sqrt(level * (1 - level) / max(len(null), 1))
    min_count, count, max_count = (
        int(np.sum(rejections) + _mark_rejections(observed, null, threshold).sum())
        for threshold in (max(level - margin, 1 / (len(null) + 1)), level, level + margin)
    )
    low, high = proportion_confint(count, n_reps, alpha, method="wilson")
    power = count / n_reps
    return PowerEstimate(
        power,
        max(0.0, power - hypot(power - low, (count - min_count) / n_reps)),
        min(1.0, power + hypot(high - power, (max_count - count) / n_reps)),
    )
