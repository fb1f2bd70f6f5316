import pickle

import numpy as np
import pytest

import depstat as ds
from benchmarks.designs import filter_noise
from depstat.conditioning.regression import model


def test_plan_states_the_hypothesis_and_each_decision(rng):
    series = filter_noise(rng.normal(size=(3, 200)), 0.9)
    data = dict(zip(["sales", "price", "heat"], series, strict=True))
    result = ds.independence_test("sales ~ price | heat", data=data, time=True)
    hypothesis = "sales is independent of price, given heat, trends, seasons and their own past"
    assert result.plan.hypothesis == hypothesis
    assert f"null hypothesis: {hypothesis}\n" in str(result)
    ((rule, value, threshold, _),) = result.plan.decisions
    assert value > threshold
    assert f"{rule}: {value:.3g} against {threshold:.3g}" in str(result.plan)


def test_test_estimate_and_cells_share_one_fit(rng, monkeypatch):
    columns, fit_column_model = [], model.fit_column_model
    monkeypatch.setattr(
        model, "fit_column_model", lambda c, *a: columns.append(c) or fit_column_model(c, *a)
    )
    x, y, z = rng.normal(size=(3, 200))
    result = ds.independence_test(x, y, given=z.round(2))
    str(result), result.locate_dependence()
    assert len(columns) == 2


@pytest.mark.parametrize("argument", ["given", "cluster", "time"])
def test_result_survives_pickling(argument, rng):
    x, y = rng.normal(size=(2, 120)).cumsum(axis=1)
    options = {"time": False, argument: np.arange(120) // (6 if argument == "cluster" else 1)}
    result = ds.independence_test(x, y, **options, rng=0)
    assert str(result) == str(pickle.loads(pickle.dumps(result)))


def test_cycle_in_given_does_not_depend_on_its_units(rng):
    days = np.arange(365)
    x, y = 2 * (days % 7 > 4) + rng.normal(size=(2, 365))
    first, second = (
        ds.independence_test(x, y, given=z, time=False, rng=0) for z in (days, days / 7)
    )
    assert first.pvalue == pytest.approx(second.pvalue)
    assert ds.independence_test(x, y, time=days / 7, period=7).pvalue > 0.01
