import pickle
from importlib import import_module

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
    assert sorted(pickle.loads(pickle.dumps(graph)).find_fully_directed()) == [
        (0, 2),
        (1, 2),
        (2, 3),
    ]


def test_causal_learn_cache_is_written_and_read(frame, tmp_path):
    create_test = pytest.importorskip("causallearn.utils.cit").CIT
    ds.integrations.register_causal_learn()
    arguments, path = (frame.to_numpy(), "depstat"), str(tmp_path / "cache.json")
    test = create_test(*arguments, cache_path=path, rng=1)
    test.SAVE_CACHE_CYCLE_SECONDS, expected = -1, test(0, 1, [3])
    test.save_to_local_cache()
    assert create_test(*arguments, cache_path=path, rng=2)(1, 0, [3]) == expected


def test_pair_without_complete_rows_warns(frame):
    frame = frame.assign(a=frame.a.where(frame.index < 200), b=frame.b.where(frame.index >= 200))
    with pytest.warns(UserWarning, match="have 0 rows.*p-value of this test is 1"):
        assert ds.ConditionalTester(frame)("a", "b") == 1


@pytest.mark.filterwarnings("ignore")
def test_pgmpy_recovers_graph(frame):
    pgmpy, test = pytest.importorskip("pgmpy"), ds.integrations.pgmpy_ci_test(frame)
    options = {"ci_test": test, "variant": "stable", "show_progress": False}
    if pgmpy.__version__.startswith("1.0"):
        graph = (
            import_module("pgmpy.estimators")
            .PC(frame.astype({"d": "category"}))
            .estimate(**options)
        )
    else:
        graph = import_module("pgmpy.causal_discovery").PC(**options).fit(frame).causal_graph_
        dag = import_module("pgmpy.base").DAG(list(graph.edges))
        assert import_module("pgmpy.metrics").FisherC(ci_test=test).evaluate(frame, dag) > 0.01
        assert min(dag.edge_strength(frame, ci_test=test).values()) > 0.3
    assert sorted(graph.edges) == [("a", "c"), ("b", "c"), ("c", "d")]
    assert not test("a", "c")
    assert test.effect_size_ > 0.5
