import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import depstat as ds
from tests.cases import incomplete_frames


@pytest.fixture
def frame(rng):
    """A collider a -> c <- b, and its child d."""
    a, b, e, f = rng.normal(size=(4, 400))
    c = a**2 + b + e / 2
    return pd.DataFrame({"a": a, "b": b, "c": c, "d": np.where(c + f > 1, "high", "low")})


@pytest.mark.filterwarnings("ignore:.*is constant")
@settings(max_examples=15)
@given(incomplete_frames("xyz", n=60))
def test_pvalue_is_symmetric_and_ignores_call_order(data):
    first, second = ds.ConditionalTester(data), ds.ConditionalTester(data)
    assert 0 < first("x", "z", ["y"]) <= 1
    assert first("y", "x", ["z"]) == second(0, 1, [2])


def test_pvalue_matches_single_test(frame):
    tester = pickle.loads(pickle.dumps(ds.ConditionalTester(frame)))
    expected = ds.independence_test("a ~ d | c", data=frame, rng=0).pvalue
    assert tester("a", "d", "c") == pytest.approx(expected, rel=0.4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((0, 4), "position 4"), (("a", "e"), "not in the data"), ((0, 1, [1]), "repeats a column")],
)
def test_invalid_columns_raise(frame, arguments, message):
    with pytest.raises(ValueError, match=message):
        ds.ConditionalTester(frame)(*arguments)


def test_causal_learn_recovers_graph(frame):
    search = pytest.importorskip("causallearn.search.ConstraintBased.PC")
    ds.integrations.register_causal_learn()
    graph = search.pc(frame.to_numpy(), 0.01, "depstat", show_progress=False, rng=1)
    assert sorted(graph.find_fully_directed()) == [(0, 2), (1, 2), (2, 3)]


@pytest.mark.filterwarnings("ignore")
def test_pgmpy_recovers_graph(frame):
    discovery = pytest.importorskip("pgmpy.causal_discovery")
    test = ds.integrations.pgmpy_ci_test(frame)
    search = discovery.PC(ci_test=test, variant="stable", show_progress=False).fit(frame)
    assert sorted(search.causal_graph_.edges) == [("a", "c"), ("b", "c"), ("c", "d")]
    assert not test("a", "c")
    assert test.effect_size_ > 0.5
