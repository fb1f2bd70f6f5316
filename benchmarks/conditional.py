"""The conditional test beside causal-learn's: ``python -m benchmarks.conditional [section]``.

Each cell shows the level and the power at 5%. The alternative is a correlation of 3 / sqrt(n)
between the noises. KCI takes cubic time, so it is limited to 400 rows.
"""

import time
import warnings
from functools import partial

import joblib
import numpy as np
import pandas as pd
import scipy
import statsmodels.api as sm
from causallearn.graph.Dag import Dag
from causallearn.graph.GraphNode import GraphNode
from causallearn.graph.SHD import SHD
from causallearn.search.ConstraintBased.PC import pc
from causallearn.utils.cit import CIT
from causallearn.utils.DAG2CPDAG import dag2cpdag
from statsmodels.stats.power import TTestPower

import depstat as ds
from benchmarks.confounders import DEVELOPMENT, HELD_OUT, draw_noises, standardize
from benchmarks.timing import compare_times, main, measure_seconds

# Rows, confounders and the number of samples under the null hypothesis.
CELLS = [(200, 1, 200), (200, 20, 120), (2000, 10, 60), (20_000, 5, 16)]


def compute_pvalue(method, x, y, z, rng=None):
    if method == "depstat":
        return ds.independence_test(x, y, given=z, rng=rng, n_resamples=399).pvalue
    data = np.column_stack([x, y, pd.get_dummies(pd.DataFrame(z), drop_first=True)]).astype(float)
    return CIT(data, method)(0, 1, range(2, data.shape[1]))


def simulate_rejection_rate(method, family, n, d, rho, sample_count, seed=0):
    rng = np.random.default_rng([seed, n, d])
    with warnings.catch_warnings(action="ignore"):
        samples = (family(rng, n, d, rho) for _ in range(sample_count))
        return np.mean([compute_pvalue(method, *s, i) <= 0.05 for i, s in enumerate(samples)])


def format_cell(method, family, n, d, sample_count):
    simulate = partial(simulate_rejection_rate, method, family, n, d)
    return f"{simulate(0, sample_count):.3f} / {simulate(3 / n**0.5, sample_count // 4):.2f}"


def print_table(families, columns):
    tasks = [(c[0], family, *c[1:]) for family in families.values() for c in columns.values()]
    cells = joblib.Parallel(-1)(joblib.delayed(format_cell)(*task) for task in tasks)
    print(pd.DataFrame(np.reshape(cells, (len(families), -1)), families, columns).to_string())


def development():
    """Level / power on the families that were used in development, by rows x confounders"""
    print_table(DEVELOPMENT, {f"{n} x {d}": ("depstat", n, d, count) for n, d, count in CELLS})


def held_out():
    """Level / power on the held-out families, by rows x confounders"""
    print_table(HELD_OUT, {f"{n} x {d}": ("depstat", n, d, count) for n, d, count in CELLS})


def peers():
    """Level / power on 400 rows with five confounders"""
    methods = ("depstat", "kci", "rcit", "fisherz")
    print_table(DEVELOPMENT | HELD_OUT, {method: (method, 400, 5, 100) for method in methods})


def efficiency():
    """Rows for equal power on linear Gaussian data, relative to Fisher's z"""
    for n, d in ((200, 1), (400, 5), (400, 20)):
        rates = [
            simulate_rejection_rate(method, DEVELOPMENT["linear"], n, d, 2.8 / n**0.5, 600)
            for method in ("depstat", "fisherz")
        ]
        shifts = scipy.special.ndtri(rates) + 1.96
        print(f"{n} x {d}: powers {np.round(rates, 3)}, {(shifts[1] / shifts[0]) ** 2:.2f}x")


def compute_t_pvalue(x, y, z):
    terms = np.column_stack([x, np.ones(len(x)), *([] if z is None else [z])])
    return sm.OLS(y, terms).fit().pvalues[0]


def draw_gaussian(rng, n, d):
    """Return a case and the t test's p-value, at a correlation where its power is about 0.8."""
    x, y, z = DEVELOPMENT["linear"](rng, n, max(d, 1), np.tanh(2.8 / np.sqrt(n - d - 2.5)))
    if d == 0:
        x, y, z = *draw_noises(rng, n, np.tanh(2.8 / np.sqrt(n - 2.5))), None
    return x, y, {"given": z}, compute_t_pvalue(x, y, z)


def draw_matched_pairs(rng, count, argument):
    pairs, is_treated = np.divmod(np.arange(2 * count), 2)
    shift = TTestPower().solve_power(nobs=count, alpha=0.05, power=0.8) * np.sqrt(2)
    y = 2 * rng.normal(size=count)[pairs] + shift * is_treated + rng.normal(size=2 * count)
    design = {"given": pd.Categorical(pairs)} if argument == "labels" else {argument: pairs}
    return is_treated, y, design, scipy.stats.ttest_rel(y[::2], y[1::2]).pvalue


def compare_with_t_test(draw, size, option, sample_count):
    rng, pvalues = np.random.default_rng(size), []
    for _ in range(sample_count):
        x, y, design, expected = draw(rng, size, option)
        with warnings.catch_warnings(action="ignore"):
            result = ds.independence_test(x, y, **design, n_resamples=999, rng=rng)
        pvalues.append((result.pvalue, expected))
    return np.mean(np.array(pvalues) <= 0.05, axis=0)


def small_samples(sample_count=1000):
    """Power beside the t test: by rows and confounders, and by matched pairs and their argument"""
    cells = [(draw_gaussian, n, d) for n in (20, 30, 50, 100) for d in (0, 1, 3)]
    cells += [
        (draw_matched_pairs, k, name)
        for k in (10, 20, 50)
        for name in ("given", "labels", "cluster")
    ]
    tasks = (joblib.delayed(compare_with_t_test)(*cell, sample_count) for cell in cells)
    labels = [f"{size} {'rows' if f is draw_gaussian else 'pairs'}, {o}" for f, size, o in cells]
    print(pd.DataFrame(joblib.Parallel(-1)(tasks), labels, ["depstat", "t test"]))


def draw_graph(rng, n, node_count=10, edge_count=12):
    """Return data from a random graph with nonlinear additive mechanisms, and its edges."""
    pairs = np.column_stack(np.triu_indices(node_count, 1))
    edges = pairs[np.sort(rng.choice(len(pairs), edge_count, replace=False))]
    curves = (np.square, np.tanh, np.abs, lambda v: np.sin(2 * v), lambda v: v)
    data = rng.normal(size=(node_count, n))
    for parent, child in edges:
        data[child] += standardize(curves[rng.integers(len(curves))](standardize(data[parent])))
    return data.T, edges


def search():
    """PC on nonlinear graphs of 10 nodes and 1,000 rows: structural Hamming distance and time"""
    ds.integrations.register_causal_learn()
    for seed in range(2):
        data, edges = draw_graph(np.random.default_rng(seed), 1000)
        nodes = [GraphNode(f"X{j + 1}") for j in range(10)]
        dag = Dag(nodes)
        for parent, child in edges:
            dag.add_directed_edge(nodes[parent], nodes[child])
        for method in ("depstat", "kci"):
            start = time.process_time()
            graph = pc(data, 0.05, method, show_progress=False).G
            seconds, distance = time.process_time() - start, SHD(dag2cpdag(dag), graph).get_shd()
            print(f"graph {seed}, {method}: distance {distance}, {seconds:.1f} s", flush=True)


def speed():
    """The mean time of a p-value given five confounders, against KCI"""
    rng = np.random.default_rng(0)
    for n in (400, 2000):
        samples = [DEVELOPMENT[name](rng, n, 5, 0) for name in list(DEVELOPMENT)[:8]]

        def run_tests(samples=samples):
            return [ds.independence_test(x, y, given=z).pvalue for x, y, z in samples]

        seconds = measure_seconds(run_tests) / len(samples)
        compare_times(f"{n:,} rows", seconds, partial(compute_pvalue, "kci", *samples[0]))
    for n in (20_000, 200_000):
        test = partial(compute_pvalue, "depstat", *DEVELOPMENT["additive"](rng, n, 5, 0))
        print(f"{n:,} rows: {measure_seconds(test):.2f} s")


if __name__ == "__main__":
    main([development, held_out, peers, efficiency, small_samples, search, speed])
