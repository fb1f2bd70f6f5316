"""Tests of the conditional independences that a causal diagram implies."""

from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import Any

__lazy_modules__ = ["networkx", "pandas"]

import networkx as nx
import numpy as np
import pandas as pd

from depstat.backend import Seed
from depstat.conditional_tester import ConditionalTester
from depstat.data.containers import split_columns
from depstat.data.selection import resolve_columns, select_columns
from depstat.measures import Method
from depstat.multiple_testing import ADJUSTMENTS, adjust_pvalues
from depstat.parallel import create_progress_bar
from depstat.results.graph import GraphResult
from depstat.validation import UntestableError, check_choice, check_fraction

MAX_NODES = 100  # imply up to 4,950 tests


def graph_test(
    graph: Any,
    *,
    data: Any,
    latent: Iterable[Any] | str = (),
    time: Any = None,
    cluster: Any = None,
    method: Method = "adaptive",
    p_adjust: str = "holm",
    conf_level: float = 0.95,
    rng: Seed = 0,
    progress: bool = True,
) -> GraphResult:
    """Test the conditional independences that a directed acyclic graph implies.

    Each pair of observed nodes without an edge is tested given one minimal set of observed nodes
    that d-separates it, if there is one. A small p-value contradicts the graph. Large ones do not
    confirm it, because other graphs imply the same statements.

    Parameters
    ----------
    graph : list of (cause, effect) pairs, or networkx.DiGraph
        The diagram, whose nodes are column names.
    data : frame or dict
        The columns, of any types. Rows with missing values are dropped test by test.
    latent : name or list of names
        The nodes that were not measured.
    time, cluster : array_like or column name, optional
        The sampling design, as for `independence_test`.
    method : str, measure or callable
        As for `independence_test`.
    p_adjust : str
        The adjustment for multiple tests, as for `pairwise_test`.
    conf_level : float
        The confidence level of the intervals.
    rng : int, Generator or None
        The seed of the resampling.
    progress : bool
        Whether to show a progress bar after two seconds.

    Returns
    -------
    GraphResult
        One test for each implied independence.

    Examples
    --------
    >>> a, b, c = np.random.default_rng(0).normal(size=(3, 300))
    >>> data = {"a": a, "b": a + b, "c": a**2 + b + c}
    >>> result = graph_test([("a", "b"), ("b", "c")], data=data)
    >>> bool(result.tidy().pvalue[0] < 0.001)
    True
    """
    check_choice("p_adjust", p_adjust, ADJUSTMENTS)
    check_fraction("conf_level", conf_level, 0.95)
    diagram, frame = _read_graph(graph), split_columns(data, "data")
    hidden = [latent] if isinstance(latent, str) else list(map(str, latent))
    for name in hidden:
        check_choice("latent", name, diagram.nodes)
    observed = sorted(set(diagram) - set(hidden))
    try:
        columns = dict(select_columns(frame, observed, "graph"))
    except ValueError as error:
        raise ValueError(f"{error} If it was not measured, name it in `latent`.") from error
    if not (statements := list(_iter_statements(diagram, observed))):
        raise ValueError(
            "`graph` implies no independence between observed nodes, so no data can contradict it. "
            "Remove an edge, or measure a latent node."
        )
    design = {
        name: resolve_columns(value, frame, name)[0][1] if isinstance(value, str) else value
        for name, value in {"time": time, "cluster": cluster}.items()
    }
    tester, records = ConditionalTester(columns, **design, method=method, rng=rng), []
    with create_progress_bar(len(statements), "tests", progress) as progress_bar:
        for x, y, given in statements:
            records.append(
                {"x": x, "y": y, "given": given} | _test_statement(tester, x, y, given, conf_level)
            )
            progress_bar.update()
    table = pd.DataFrame(records).reindex(columns=GraphResult.COLUMNS)
    table["pvalue_adjusted"] = adjust_pvalues(table["pvalue"].to_numpy(float), p_adjust)
    return GraphResult(p_adjust, conf_level, table)


def _read_graph(graph: Any) -> Any:
    if not isinstance(graph, nx.DiGraph):
        is_sequence = isinstance(graph, Iterable) and not isinstance(graph, str | nx.Graph)
        edges: list[Any] = list(graph) if is_sequence else [None]
        if not all(isinstance(edge, tuple | list) and len(edge) == 2 for edge in edges):
            raise TypeError(
                '`graph` is not directed edges. Give pairs such as [("cause", "effect")], '
                "or a networkx DiGraph."
            )
        graph = nx.DiGraph(list(map(tuple, edges)))
    diagram = nx.DiGraph(nx.relabel_nodes(graph, str))
    if len(diagram) > MAX_NODES:
        raise ValueError(
            f"`graph` has {len(diagram):,} nodes; the limit is {MAX_NODES}. Test a part of it."
        )
    if not nx.is_directed_acyclic_graph(diagram):
        cycle = " -> ".join(cause for cause, _ in nx.find_cycle(diagram))
        raise ValueError(
            f"`graph` has a cycle through {cycle}. Remove an edge, or give each time its own node."
        )
    return diagram


def _iter_statements(
    diagram: Any, observed: list[str]
) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    for x, y in combinations(observed, 2):
        if not (diagram.has_edge(x, y) or diagram.has_edge(y, x)):
            given = nx.find_minimal_d_separator(diagram, x, y, restricted=set(observed) - {x, y})
            if given is not None:
                yield x, y, tuple(sorted(given))


def _test_statement(
    tester: ConditionalTester, x: str, y: str, given: tuple[str, ...], conf_level: float
) -> dict[str, Any]:
    try:
        pvalue, effect, row_count = tester._run_with_effect(x, y, given, conf_level)
    except UntestableError as error:
        return {"pvalue": np.nan, "n_obs": 0, "note": str(error)}
    interval = {"estimate": effect.estimate, "conf_low": effect.low, "conf_high": effect.high}
    return {"pvalue": pvalue, **interval, "n_obs": row_count, "note": ""}
