from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import depstat as ds
from benchmarks.level import compute_max_plausible_rate

CHAIN = [("a", "b"), ("b", "c"), ("c", "d")]


def draw_chain(rng, n=300, shortcut=0):
    a, *noise = rng.normal(size=(4, n))
    b = np.tanh(a) + noise[0] / 2
    c = np.array(["low", "high"])[1 * (b + noise[1] > 0)]
    return pd.DataFrame({"a": a, "b": b, "c": c, "d": (c == "high") + shortcut * a**2 + noise[2]})


def test_true_graph_keeps_the_familywise_level(rng):
    pvalues = [
        ds.graph_test(CHAIN, data=draw_chain(rng), rng=rng).tidy().pvalue_adjusted.min()
        for _ in range(60)
    ]
    assert np.mean(np.array(pvalues) <= 0.05) <= compute_max_plausible_rate(60)


def test_missing_nonlinear_edge_is_reported_first(rng):
    result = ds.graph_test(CHAIN, data=draw_chain(rng, shortcut=0.6))
    assert result.tidy().set_index(["x", "y"]).pvalue_adjusted["a", "d"] < 1e-4
    assert result.plot().get_yticklabels()[0].get_text().startswith("a \N{UP TACK} d")


@settings(max_examples=10)
@given(
    st.lists(st.sampled_from(list(combinations("abcde", 2))), min_size=1, unique=True), st.randoms()
)
def test_statements_have_zero_partial_correlation(edges, random):
    """In a linear model with these edges, the covariance matrix confirms each statement."""
    graph = nx.DiGraph(edges)
    graph.add_nodes_from("abcde")
    assume(len(edges) < 10)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 5)), columns=list("abcde"))
    table = ds.graph_test(graph, data=frame).tidy()
    mixing = np.linalg.inv(np.eye(5) - 0.7 * nx.to_numpy_array(graph, list("abcde")))
    covariance = pd.DataFrame(mixing.T @ mixing, frame.columns, frame.columns)
    assert len(table) == 10 - len(edges)
    for row in table.itertuples():
        names = [row.x, row.y, *row.given]
        assert np.linalg.inv(covariance.loc[names, names])[0, 1] == pytest.approx(0, abs=1e-9)
    shuffled = nx.DiGraph(random.sample(edges, len(edges)))
    shuffled.add_nodes_from("edcba")
    pd.testing.assert_frame_equal(ds.graph_test(shuffled, data=frame[list("edcba")]).tidy(), table)


def test_latent_nodes_are_not_conditioned_on(rng):
    table = ds.graph_test(CHAIN, data=draw_chain(rng).drop(columns="b"), latent="b").tidy()
    assert table[["x", "y", "given"]].to_numpy().tolist() == [["a", "d", ("c",)]]


def test_untestable_statement_gets_a_note(rng):
    frame = draw_chain(rng)
    frame.loc[:149, "a"] = frame.loc[150:, "d"] = np.nan
    result = ds.graph_test(CHAIN, data=frame.assign(unit=frame.index // 2), cluster="unit")
    assert result.tidy().pvalue.isna().tolist() == [False, True, False]
    assert "1 could not be tested" in str(result)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ([*CHAIN, ("d", "a")], "has a cycle"),
        ([*CHAIN, ("d", "e")], "'e'.*name it in `latent`"),
        (CHAIN[:1], "implies no independence"),
        (nx.Graph(CHAIN), "not directed edges"),
        ("a -> b", "not directed edges"),
    ],
)
def test_invalid_graph_raises(graph, message, rng):
    with pytest.raises((ValueError, TypeError), match=message):
        ds.graph_test(graph, data=draw_chain(rng))
