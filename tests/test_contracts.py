"""Properties that every registered measure has, with every resampling scheme and backend."""

import re
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import scipy
from hypothesis import given, settings

import depstat as ds
from depstat.backend import create_backend, to_numpy
from depstat.data import read_sample
from depstat.data.batch import SampleBatch, VariableBatch
from depstat.inference.conditional import STRATIFIED_SCHEMES
from depstat.inference.dispatch import SCHEMES
from depstat.inference.samplers import IndexSampler
from depstat.measures import MEASURES
from depstat.measures.correlation import Correlation
from depstat.measures.pair_statistic import PairStatistic
from depstat.measures.protocols import Measure, SupportsBatches, SupportsMoments
from tests.cases import columns, incomplete_frames, numeric_pairs, pairs, seeds


@dataclass(frozen=True)
class MinimalMeasure(Measure):
    """Implements no optional protocol. It correlates the ranks of y with folded ranks of x."""

    name, title, symbol = "minimal", "Minimal", "T"

    def bind_pair(self, x, y, backend=None):
        return MinimalStatistic(x, y)


class MinimalStatistic(PairStatistic):
    def __init__(self, x, y):
        self.x, self.y = abs(x.levels.codes - x.levels.codes.mean()), y.levels.codes
        self.n = self.cost = self.elements_per_resample = x.n

    def evaluate_indices(self, y_indices, x_indices=None):
        return np.vecdot(self.x if x_indices is None else self.x[x_indices], self.y[y_indices])


MEASURE_LIST = [*MEASURES.values(), ds.HGR(margins="standard"), ds.Chi2(margins="standard")]
each_measure = pytest.mark.parametrize("measure", MEASURE_LIST, ids=repr)
each_device = pytest.mark.parametrize(
    "device", [None, "cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)
each_torch_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)
each_scheme = pytest.mark.parametrize("scheme", SCHEMES)
few_examples = settings(max_examples=10)


@cache
def accepts_variable(measure, kind):
    """Return whether the measure takes "columns", a joint variable, or "text"."""
    x = np.eye(9) if kind == "columns" else list("abc") * 3
    try:
        ds.independence_test(x, range(9), method=measure, n_resamples=1)
    except ValueError as error:
        return not re.search("has several columns|has unordered categories", str(error))
    return True


def encode_unsupported(measure, values):
    """Replace labels by their codes if the measure requires an order."""
    is_text = pd.api.types.is_string_dtype(pd.Series(values).dropna())
    if not is_text or accepts_variable(measure, "text"):
        return values
    return pd.Series(values).map(dict(zip("abcd", range(4), strict=True))).to_numpy(float)


def draw_shape(measure, rng, shape, n=150):
    shape = shape if shape != "text" or accepts_variable(measure, shape) else "counts"
    x, y = rng.normal(size=(2, n, 2))
    return {
        "numbers": (x[:, 0], y[:, 0]),
        "text": (np.where(x[:, 0] > 0.5, "a", np.where(x[:, 1] > 0, "b", "c")), y[:, 0]),
        "counts": rng.integers(3, size=(2, n)),
        "columns": (x, y[:, 0]),
    }[shape]


@each_measure
@few_examples
@given(pairs(), seeds)
def test_statistic_ignores_row_order(measure, pair, seed):
    pair = [encode_unsupported(measure, values) for values in pair]
    order = np.random.default_rng(seed).permutation(len(pair[0]))
    first, second = (
        ds.independence_test(x, y, method=measure, n_resamples=19, rng=0)
        for x, y in (pair, (pair[0][order], pair[1][order]))
    )
    assert 0 < first.pvalue <= 1
    assert first.statistic == pytest.approx(second.statistic, rel=1e-6, abs=1e-6)


@each_measure
@few_examples
@given(pairs())
def test_statistic_is_symmetric(measure, pair):
    if not measure.is_symmetric:
        pytest.skip("the measure is directional")
    pair = [encode_unsupported(measure, values) for values in pair]
    first, second = (
        ds.independence_test(*sides, method=measure, n_resamples=1) for sides in (pair, pair[::-1])
    )
    assert first.statistic == pytest.approx(second.statistic, rel=1e-6, abs=1e-6)


@each_measure
@few_examples
@given(numeric_pairs())
def test_pvalue_ignores_shift_and_scale(measure, pair):
    x, y = pair
    options = {"method": measure, "n_resamples": 99, "rng": 0}
    rescaled = ds.independence_test(2.0**30 * x, y / 1024 + 8, **options)
    assert rescaled.pvalue == pytest.approx(ds.independence_test(x, y, **options).pvalue, rel=1e-3)


@pytest.mark.filterwarnings("ignore:.*is constant")
@each_measure
@each_scheme
@few_examples
@given(incomplete_frames())
def test_incomplete_rows_are_dropped(measure, scheme, frame):
    options = {"method": measure, "null": scheme, "n_resamples": 19, "rng": 0}
    frame = frame.apply(partial(encode_unsupported, measure))
    result = ds.independence_test("y ~ x", data=frame, **options)
    complete = frame.dropna()
    expected = ds.independence_test(complete.x, complete.y, **options)
    assert (result.n_obs, result.n_dropped) == (len(complete), len(frame) - len(complete))
    assert (result.statistic, result.pvalue) == (expected.statistic, expected.pvalue)
    if (complete.nunique() == 1).any():
        assert (result.statistic, result.pvalue, result.estimate) == (0, 1, 0)


@each_measure
@each_device
@few_examples
@given(columns(50), columns(50), columns(50), seeds)
def test_permuted_statistic_equals_statistic_of_permuted_rows(measure, device, a, b, y, seed):
    a, y = (encode_unsupported(measure, values) for values in (a, y))
    order = np.random.default_rng(seed).permutation(50)
    for x in (a, pd.DataFrame({"a": a, "b": b}))[: 1 + accepts_variable(measure, "columns")]:
        sample, permuted = read_sample(x, y), read_sample(x, y[order])
        statistic = measure.bind_pair(sample.x, sample.y, create_backend(device))
        (actual,) = to_numpy(statistic.evaluate_indices(statistic.backend.from_numpy(order[None])))
        expected = measure.bind_pair(permuted.x, permuted.y).observed
        assert actual == pytest.approx(expected, rel=1e-6, abs=1e-8)


@each_measure
@each_scheme
@pytest.mark.parametrize("shape", ["numbers", "text", "counts"])
def test_fast_path_has_distribution_of_plain_indices(measure, scheme, shape, rng):
    sample = read_sample(*draw_shape(measure, rng, shape, 60))
    statistic, resampler = measure.bind_pair(sample.x, sample.y), SCHEMES[scheme](sample.n)
    fast = IndexSampler(statistic, resampler).draw_statistics(rng, 600)
    plain = statistic.evaluate_indices(*resampler.draw_indices(rng, 600))
    assert scipy.stats.ks_2samp(fast.round(9), plain.round(9)).pvalue > 1e-4


@each_measure
@each_torch_device
@pytest.mark.parametrize(
    ("null", "condition"),
    [
        *((scheme, None) for scheme in SCHEMES),
        *((scheme, "strata") for scheme in STRATIFIED_SCHEMES),
        ("sign_flip", "continuous"),
    ],
)
def test_device_matches_numpy(measure, device, null, condition, rng):
    if condition == "continuous" and not isinstance(measure, SupportsMoments):
        pytest.skip("sign flips require moments")
    z = {"strata": rng.integers(3, size=150), "continuous": rng.normal(size=150)}.get(condition)
    for shape in ("numbers", "text", "columns")[: 2 + accepts_variable(measure, "columns")]:
        options = {"given": z, "method": measure, "null": null, "n_resamples": 19, "rng": 0}
        pair = draw_shape(measure, rng, shape)
        expected, actual = (
            ds.independence_test(*pair, **options, device=d) for d in (None, device)
        )
        assert actual.null_distribution == pytest.approx(expected.null_distribution, 1e-4, 1e-5)
        assert actual.pvalue == expected.pvalue


@each_measure
@each_device
def test_batch_matches_single_samples(measure, device, rng):
    if not isinstance(measure, SupportsBatches):
        pytest.skip("the measure has no vectorized path")
    x, y = rng.normal(size=(2, 5, 130))
    batch = SampleBatch(VariableBatch(x, "x"), VariableBatch(y, "y"))
    expected = [measure.bind_pair(s.x, s.y).observed for s in map(read_sample, x, y)]
    if (actual := measure.evaluate_batch(batch, create_backend(device))) is None:
        pytest.skip("the measure declines this batch")
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("measure", [*MEASURE_LIST, MinimalMeasure()], ids=repr)
def test_measure_detects_pattern_in_test_screen_and_study(measure):
    pattern = "linear" if isinstance(measure, Correlation) else "quadratic"
    x, y = ds.simulate(pattern, 200, 0.1, rng=0)
    assert ds.independence_test(x, y, method=measure, n_resamples=199, rng=0).pvalue <= 0.005
    screen = ds.pairwise_test({"x": x, "y": y}, method=measure, rng=0)
    assert screen.tidy(estimates=False).pvalue[0] <= 0.005
    study = ds.power_simulation(pattern, [measure], n=200, noise=0.1, n_reps=40, rng=0)
    assert study.tidy().power[0] > 0.9


def test_measure_without_weights_receives_repeated_rows():
    table = np.array([[50_000, 30_000, 100], [20_000, 40_000, 300], [10, 20, 9000]])
    x, y = (indices.ravel().repeat(table.ravel()) for indices in np.indices(table.shape))
    options = {"method": MinimalMeasure(), "n_resamples": 1}
    expected = ds.independence_test(x, y, **options).statistic
    assert ds.independence_test(table=table, **options).statistic == pytest.approx(expected)
