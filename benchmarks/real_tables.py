"""Speed on wide, sparse and incomplete tables: ``python -m benchmarks.real_tables [section]``."""

import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
import scipy

import depstat as ds
from benchmarks.timing import main, measure_seconds

rng = np.random.default_rng(0)
run_screen = partial(ds.pairwise_test, progress=False, rng=0)


def simulate_columns(rng, kind, n, column_count):
    """Return independent columns of one kind."""
    shape = n, column_count
    if kind == "sparse counts":
        means = 0.3 * np.exp(rng.normal(-1.5, 1, column_count))
        return scipy.sparse.csr_array(rng.negative_binomial(0.3, 0.3 / (0.3 + means), shape))
    if kind == "labels":
        return pd.DataFrame(rng.integers(5, size=shape)).astype("category")
    values = rng.normal(size=shape)
    return np.where(rng.random(shape) < 0.05, np.nan, values) if kind == "5% missing" else values


def time_call(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_megabytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def screens():
    """Kind of 300 columns | Rows | Microseconds a pair, first call | Later calls"""
    run_screen(rng.normal(size=(300, 5)))  # imports
    cases = [("normal", 1000), ("5% missing", 1000), ("labels", 1000)]
    for kind, n in [*cases, ("normal", 5000), ("sparse counts", 5000)]:
        screen = partial(run_screen, simulate_columns(rng, kind, n, 300))
        first, later = time_call(screen), min(time_call(screen) for _ in range(2))
        print(f"| {kind} | {n:,} | {first / 0.04485:.0f} | {later / 0.04485:.0f} |", flush=True)


def real_screens():
    """The diabetes data, and `score_features` against `mutual_info_classif`"""
    from sklearn.feature_selection import mutual_info_classif

    run_screen(rng.normal(size=(300, 5)))
    screen = partial(run_screen, ds.datasets.load_diabetes().sample(5000, random_state=0))
    print(f"Diabetes, 5,000 by 48: {time_call(screen):.1f} s, then {time_call(screen):.1f} s")
    images, digits = ds.datasets.load_mnist(subset="test")
    pixels = images.reshape(len(images), -1)
    ours = partial(ds.score_features, pixels, pd.Categorical(digits))
    peer = time_call(partial(mutual_info_classif, pixels, digits, random_state=0))
    print(f"MNIST: {time_call(ours):.2f} s, then {measure_seconds(ours):.2f} s; peer {peer:.1f} s")


def wide():
    """Columns a side, 2,000 rows | Seconds for the p-value | Printed | Megabytes"""
    for kind, count in [
        ("normal", 384),
        ("normal", 1536),
        ("sparse counts", 1536),
        ("normal", 20_000),
    ]:
        x, y = (simulate_columns(rng, kind, 2000, count) for _ in range(2))
        test = partial(ds.independence_test, x, y, rng=0)
        start, result = time.perf_counter(), test()
        seconds = time.perf_counter() - start
        printed = seconds + time_call(result.__repr__)
        print(
            f"| {count:,}, {kind} | {seconds:.1f} | {printed:.1f} | {measure_megabytes(test):.0f} |"
        )


def simulate_wide_pair(rng, kind, n, d):
    x, y = rng.normal(size=(2, n, d))
    match kind:
        case "dense":
            y += x * (3.5 / n) ** 0.5
        case "common factor":
            a, b = rng.normal(size=(2, n, 1))
            x, y = x + a / 2, y + (b + a * 2.5 / n**0.5) / 2
        case "one column":
            y[:, 0] += x[:, 0] * 6 / n**0.5
        case "one curve":
            y[:, 0] += x[:, 0] ** 2 * 6 / n**0.5
        case "null, sparse":
            x, y = (1.0 * (v + rng.normal(size=(n, 1)) / 2 > 2.6) for v in (x, y))
        case "null, factors":
            x, y = (v + rng.standard_t(3, (n, 2)) @ rng.normal(size=(2, d)) for v in (x, y))
    return x, y


def wide_power():
    """Signal in 66 columns a side, 400 rows | Default | All features, by permutations | dCov"""
    options = [{}, {"null": "permutation"}, {"method": "dcov"}]
    for kind in (
        "null",
        "null, sparse",
        "null, factors",
        "dense",
        "common factor",
        "one column",
        "one curve",
    ):
        pairs = [simulate_wide_pair(rng, kind, 400, 66) for _ in range(80)]
        rates = [
            np.mean(
                [
                    ds.independence_test(
                        *p, **o, n_resamples=39, progress=False, time=False, rng=0
                    ).pvalue
                    <= 0.05
                    for p in pairs
                ]
            )
            for o in options[: 1 if "null" in kind else 3]
        ]
        print(f"| {kind} | " + " | ".join(f"{rate:.2f}" for rate in rates) + " |", flush=True)


def conditional():
    """Job | Seconds | Megabytes"""
    adult = ds.datasets.load_adult()
    z = rng.normal(size=(200_000, 5))
    x, y = np.sin(2 * z).sum(axis=1) + rng.normal(size=(2, len(z)))
    test = partial(ds.independence_test, rng=0, time=False)
    four = "hours_per_week ~ sex | age + education + occupation + marital_status"
    jobs = {
        "Adult, four confounders": partial(test, four, data=adult),
        "Adult, all columns": partial(test, "hours_per_week ~ sex | .", data=adult),
        "Five confounders, 20,000 rows": partial(test, x[:20_000], y[:20_000], given=z[:20_000]),
        "Five confounders, 200,000 rows": partial(test, x, y, given=z),
    }
    for name, job in jobs.items():
        print(f"| {name} | {time_call(job):.1f} | {measure_megabytes(job):.0f} |", flush=True)


def descriptions():
    """Printed call | Seconds and megabytes on German credit | On Adult"""
    german = ds.datasets.load_german()[["amount", "duration", "age", "job", "housing"]]
    adult = ds.datasets.load_adult()[["hours_per_week", "education_num", "age", "race", "sex"]]
    test, edges = partial(ds.independence_test, rng=0), ["za", "ay", "zx", "xy", "bx"]
    jobs = {
        "Spearman's test": lambda f: test("y ~ x", data=f, method="spearman"),
        "Pearson's, given a number": lambda f: test("y ~ x | z", data=f, method="pearson"),
        "Spearman's, in strata": lambda f: test("y ~ x | a", data=f, method="spearman"),
        "Default test with its shape": lambda f: test("y ~ x", data=f),
        "Granger's test, four lags": lambda f: test("y ~ lag(x, 1:4) | lag(y, 1:4)", data=f),
        "`screen_lags`, given a series": lambda f: ds.screen_lags(
            "x", "y", given="z", data=f, max_lag=3
        ),
        "Screen of five columns, `tidy()`": lambda f: run_screen(f).tidy(),
        "`get_confounders`": lambda f: run_screen(f).get_confounders("x", "y"),
        "`select_features`": lambda f: ds.select_features(f.drop(columns="y"), f.y).tidy(),
        "`graph_test`, five nodes": lambda f: ds.graph_test(list(map(tuple, edges)), data=f),
    }
    for name, job in jobs.items():
        frames = (frame.set_axis(list("yxzab"), axis=1) for frame in (german, adult))
        calls = [lambda job=job, frame=frame: str(job(frame)) for frame in frames]
        cells = [f"{measure_seconds(c, 0.2):.3f} s, {measure_megabytes(c):.0f} MB" for c in calls]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def search():
    """PC on the first eleven columns of German credit"""
    from causallearn.search.ConstraintBased.PC import pc

    frame = ds.datasets.load_german().iloc[:, :11]
    ds.integrations.register_causal_learn()
    job = partial(pc, frame.to_numpy(object), 0.05, "depstat", show_progress=False)
    print(f"{time_call(job):.1f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main([screens, real_screens, wide, wide_power, conditional, descriptions, search])
