"""What must not change a result, on every route and on both sides of every size threshold."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import depstat as ds
from benchmarks.designs import filter_noise
from tests.cases import assert_pooled_level, seeds

pytestmark = pytest.mark.filterwarnings("ignore:.*autocorrelated in row order")
# The fine-scale test, rank cells, priors, winsorizing, the asymptotic null and blocks of rows.
THRESHOLDS = (49, 96, 100, 128, 140, 199, 280, 400, 512)
sizes = st.sampled_from([36, *THRESHOLDS, *(n + 1 for n in THRESHOLDS)])
CASES = {
    "rows": ("rows", "x", "y", {}),
    "labels": ("rows", "label", "flag", {}),
    "ties": ("rows", "count", "y", {}),
    "several columns": ("rows", ["x", "z", "label"], ["y", "count"], {}),
    "strata": ("strata", "x", "y", {"given": ["label"]}),
    "regression": ("regression", "x", "y", {"given": ["z"]}),
    "mixed regression": ("regression", "flag", "y", {"given": ["z", "count", "label"]}),
    "clusters": ("clusters", "x", "y", {"cluster": "unit"}),
    "weights": ("clusters", "x", "flag", {"sample_weight": "weight"}),
    "panel": ("clusters", "x", "y", {"cluster": "unit", "time": "wave"}),
    "series": ("series", "u", "v", {"time": "time"}),
    "confounded series": ("series", "u", "v", {"time": "time", "given": ["z"]}),
    "policy": ("fixed_regressor", "policy", "v", {"time": "time"}),
    "trend": ("fixed_regressor", "year", "v", {"time": "time"}),
}
QUANTITIES = ["x", "y", "z", "u", "v", "count", "year"]


def simulate_table(seed, n, effect=0.3):
    """Return columns that float32 represents exactly. With no `effect`, every null is true."""
    rng, times = np.random.default_rng(seed), np.arange(n)
    z, a, b, c = rng.normal(size=(4, n))
    b = b + effect * a
    numbers = {"x": np.exp(a / 2), "y": b + effect * z**2, "z": z, "weight": rng.uniform(1, 3, n)}
    numbers |= {"u": filter_noise(a, 0.95), "v": filter_noise(b, 0.8)}
    return pd.DataFrame({name: np.float32(v).astype(float) for name, v in numbers.items()}).assign(
        label=rng.choice(list("abc"), n, p=[0.5, 0.3, 0.2]),
        flag=c + effect * a > 0.3,
        count=rng.poisson(3, n),
        unit=times % 12,
        wave=times // 12,
        time=times,
        year=times // 6,
        policy=times > 0.4 * n,
    )


def run_case(name, data, *, is_swapped=False, seed=0):
    _, x, y, options = CASES[name]
    if is_swapped:
        x, y = (side if isinstance(side, str) else side[::-1] for side in (y, x))
        options = {key: v[::-1] if key == "given" else v for key, v in options.items()}
    return ds.independence_test(x, y, data=data, **options, n_resamples=99, rng=seed)


def summarize_result(result):
    return result.statistic, result.pvalue, result.estimate, *result.conf_int


def iter_equivalent_tables(table, rng):
    scales = dict(zip(QUANTITIES, 10.0 ** rng.uniform(-3, 3, len(QUANTITIES)), strict=True))
    converted = {name: (table[name] + 32) * scale for name, scale in scales.items()}
    yield "units", table.assign(**converted, time=2000 + table.time / 12, wave=table.wave / 7)
    negated = {name: -table[name] for name in QUANTITIES if rng.random() < 0.5}
    yield "sign", table.assign(**negated, flag=~table.flag, policy=~table.policy)
    yield "dtype", table.astype({"x": "float32", "z": "Float64", "count": float, "flag": "int8"})
    labels = table.label.map({"a": "late", "b": "early", "c": "middle"}).astype("category")
    flags = np.where(table.flag, "a", "b")
    yield (
        "labels",
        table.assign(label=labels, flag=flags, unit="unit " + table.unit.map(get_unit_letter)),
    )
    yield "container", {name: column.tolist() for name, column in table.items()}
    yield "row order", table.sample(frac=1, random_state=rng)


def get_unit_letter(index):
    return "qwertyuiopas"[index]


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=8)
@given(seed=seeds, n=sizes)
@example(seed=0, n=5001)  # strata are no longer permuted
def test_result_depends_on_the_information_and_the_seed_alone(name, seed, n):
    table = simulate_table(seed, n)
    result = run_case(name, table)
    expected = pytest.approx(summarize_result(result), rel=1e-4, abs=1e-6)
    assert result.plan.route == CASES[name][0] or n < 90  # few rows can lack serial dependence
    assert summarize_result(run_case(name, table, is_swapped=True)) == expected, "argument order"
    for change, data in iter_equivalent_tables(table, np.random.default_rng(seed)):
        assert summarize_result(run_case(name, data)) == expected, change


@pytest.mark.parametrize("name", CASES)
def test_seed_affects_only_the_pvalue_and_no_global_state(name):
    table, state = simulate_table(0, 120), np.random.get_state()[1].copy()  # noqa: NPY002
    first, again, other = (run_case(name, table, seed=seed) for seed in (1, 1, 2))
    assert str(first) == str(again)
    assert (first.statistic, first.conf_int) == (other.statistic, other.conf_int)
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


def test_test_and_interval_exclude_zero_at_their_stated_rates():
    results = {
        name: [run_case(name, simulate_table([k, seed], 150, 0), seed=seed) for seed in range(60)]
        for k, name in enumerate(CASES)
    }
    assert_pooled_level({name: [r.pvalue for r in runs] for name, runs in results.items()})
    pooled = [result for runs in results.values() for result in runs]
    assert np.mean([r.conf_int.low > 0 for r in pooled]) <= 0.05
    assert np.mean([r.conf_int.low > 0 and r.pvalue > 0.2 for r in pooled]) <= 0.025


@pytest.mark.parametrize("name", CASES)
def test_test_and_interval_agree_on_a_strong_relation(name):
    table = simulate_table(0, 400, effect=1)
    table = table.assign(
        label=np.where(table.x > 1.3, "c", table.label),
        count=table["count"] + 3 * (table.y > 1),
        v=table.v + {"policy": 12 * table.policy, "trend": table.year / 4}.get(name, 0),
    )
    result = run_case(name, table)
    assert result.pvalue <= 0.05
    assert 0 < result.conf_int.low <= result.estimate <= result.conf_int.high
