"""The default test on real data: ``python -m benchmarks.real_data [held_out] [section]``.

The right answers come from classical tests, or from the construction of each case. Without
`held_out`, the cases come from the half of the data sets that development may use.
"""

import sys
import warnings
from itertools import combinations, permutations

import joblib
import numpy as np
import pandas as pd
import scipy
import statsmodels.api as sm
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import depstat as ds
from benchmarks.real_sets import load_series, load_tables

CLEAR_PVALUE = 1e-3
MAX_CASES_PER_TABLE = 20


def build_nuisance_terms(z):
    """Return an orthonormal basis of the dummies of `z`, or of `z` and a quartic in its ranks."""
    if z.dtype == "category":
        return scipy.linalg.orth(pd.get_dummies(z).to_numpy(float))
    powers = np.vander(z.rank(pct=True), min(z.nunique(), 5))
    return scipy.linalg.orth(np.column_stack([powers, scipy.stats.zscore(z)]))


def is_clear_effect(x, y, z):
    """Whether HC3 regressions of the values and of the ranks are both decisive."""
    nuisance, pvalues = build_nuisance_terms(z), []
    if min(v.groupby(z, observed=True).nunique().max() for v in (x, y)) == 1 < len(z) / z.nunique():
        return False  # `z` determines a variable, as a subject determines a baseline value
    for a, b in ((x, y), (x.rank(), y.rank())):
        terms = np.column_stack([scipy.stats.zscore(a), nuisance])
        if np.linalg.matrix_rank(terms, 1e-6) < terms.shape[1]:
            return False
        pvalues.append(sm.OLS(b.to_numpy(float), terms).fit(cov_type="HC3", use_t=True).pvalues[0])
    return max(pvalues) < CLEAR_PVALUE


def iter_clear_effects(half, rng):
    for name, table in load_tables(half).items():
        pairs = combinations(table.select_dtypes("number"), 2)
        triples = [(*pair, z) for pair in pairs for z in table if z not in pair]
        columns = ([table[c] for c in triples[i]] for i in rng.permutation(len(triples))[:100])
        clear = [triple for triple in columns if is_clear_effect(*triple)]
        for x, y, z in clear[:MAX_CASES_PER_TABLE]:
            yield f"{name}: {y.name} ~ {x.name} | {z.name}", x, y, {"given": z}


def draw_column_names(table, rng):
    """Return the names of x, y and up to three confounders, at most one for each 15 rows."""
    x, y, *others = rng.permutation(table.columns)
    return x, y, others[: rng.integers(1, np.clip(len(table) // 15, 1, 3) + 1)] or [x]


def iter_shuffled_columns(half, rng, case_count=1500):
    tables = load_tables(half)
    for name in rng.choice(list(tables), case_count):
        table = tables[name].sample(min(len(tables[name]), 1000), random_state=rng)
        x, y, given = draw_column_names(table, rng)
        shuffled = table[x].sample(frac=1, random_state=rng).set_axis(table.index)
        yield f"{name}: {y} ~ shuffled {x} | {given}", shuffled, table[y], {"given": table[given]}


def fit_column_sampler(column, confounders):
    """Return a function that draws `column` at given rows, from a boosted model of it."""
    options = {"max_iter": 50, "max_depth": 3, "early_stopping": False}
    if column.dtype == "category" or column.nunique() == 2:
        model = HistGradientBoostingClassifier(**options).fit(confounders, pd.factorize(column)[0])
        probabilities = model.predict_proba(confounders)
        return lambda rows, rng: pd.Categorical(rng.multinomial(1, probabilities[rows]).argmax(1))
    means = HistGradientBoostingRegressor(**options).fit(confounders, column).predict(confounders)
    return lambda rows, rng: means[rows] + rng.choice(column - means, len(rows))


def iter_confounded_nulls(half, rng, model_count=100, sample_count=10):
    tables = {name: table for name, table in load_tables(half).items() if len(table) >= 200}
    for name in rng.choice(list(tables), model_count):
        table = tables[name]
        x, y, given = draw_column_names(table, rng)
        samplers = [fit_column_sampler(table[column], table[given]) for column in (x, y)]
        for _ in range(sample_count):
            rows = rng.choice(len(table), min(len(table), rng.choice([40, 100, 300, 1000])), False)
            confounders = table[given].iloc[rows].reset_index(drop=True)
            columns = (draw(rows, rng) for draw in samplers)
            yield f"{name}: {y} ~ {x} | {given}", *columns, {"given": confounders}


def draw_window(group, length, rng):
    series = group[rng.integers(len(group))]
    start = rng.integers(len(series) - length + 1)
    return series[start : start + length]


def iter_unrelated_series(half, rng, case_count=1500):
    groups = load_series(half)
    pairs = list(permutations(range(len(groups)), 2))
    for i, j in rng.choice(pairs, case_count):
        length = rng.integers(40, min(len(groups[i][0]), len(groups[j][0])) + 1)
        series = (draw_window(groups[k], length, rng) for k in (i, j))
        yield f"series {min(i, j)} and {max(i, j)}", *series, {"time": True}


def iter_placebo_dates(half, rng, case_count=1500):
    groups = load_series(half)
    for i in rng.integers(len(groups), size=case_count):
        length = rng.integers(40, len(groups[i][0]) + 1)
        is_after = np.arange(length) >= length * rng.uniform(0.15, 0.85)
        yield f"series {i}", is_after, draw_window(groups[i], length, rng), {"time": True}


NULLS = {
    "shuffled_columns": iter_shuffled_columns,
    "confounded_nulls": iter_confounded_nulls,
    "unrelated_series": iter_unrelated_series,
    "placebo_dates": iter_placebo_dates,
}


def compute_pvalue(seed, x, y, options):
    with warnings.catch_warnings(action="ignore"):
        try:
            return ds.independence_test(x, y, **options, n_resamples=1999, rng=seed).pvalue
        except ValueError:  # counted as refused
            return np.nan


def compute_pvalues(iter_cases, half):
    """Return the p-values of the cases, indexed by their labels."""
    with warnings.catch_warnings(action="ignore"):
        cases = list(iter_cases(half, np.random.default_rng(0)))
    tasks = (joblib.delayed(compute_pvalue)(i, *case[1:]) for i, case in enumerate(cases))
    return pd.Series(joblib.Parallel(-1)(tasks), [case[0] for case in cases])


def main(arguments):
    half = "held_out" if "held_out" in arguments else "development"
    sections = {"clear_effects": iter_clear_effects} | NULLS
    for name in [name for name in sections if name in arguments] or sections:
        pvalues = compute_pvalues(sections[name], half)
        print(f"\n{name}: {len(pvalues)} cases, {pvalues.isna().sum()} refused")
        if name in NULLS:
            rates = [f"{(pvalues.dropna() <= a).mean():.4f} at {a}" for a in (0.05, 0.01, 0.001)]
            print("Level", ", ".join(rates), flush=True)
            print((pvalues <= 0.05).groupby(level=0).agg(["sum", "size"]).nlargest(4, "sum"))
        else:
            missed = pvalues[~(pvalues <= 0.01)]
            print(f"{len(missed) / len(pvalues):.3f} have p > 0.01", missed.to_string(), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
