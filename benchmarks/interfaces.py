"""Milliseconds for each call through each kind of input: ``python -m benchmarks.interfaces``."""

import io
import sys
import time
import tracemalloc
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl

import depstat as ds
from benchmarks.timing import measure_new_process, measure_seconds


def build_calls(n):
    rng = np.random.default_rng(n)
    x, z, noise, *more = rng.normal(size=(7, n))
    y = x * x / 4 + z + noise
    text = np.array(list("abcdefgh"), dtype=object)[rng.integers(8, size=n)]
    columns = {"x": x, "y": y, "z": z, "ties": x.round(), "text": text}
    frame = pd.DataFrame(columns).assign(date=pd.to_datetime(1e9 + 1e7 * x, unit="s"))
    polars, wide = pl.DataFrame(columns | {"text": text.tolist()}), np.column_stack([x, *more])

    def printed(*arguments, **options):
        return lambda: str(ds.independence_test(*arguments, **options))

    def plotted():
        ds.independence_test(x, y).plot().savefig(io.BytesIO())
        plt.close()

    return {
        "arrays, p-value only": lambda: ds.independence_test(x, y).pvalue,
        "arrays": printed(x, y),
        "lists": printed(x.tolist(), y.tolist()),
        **{name: printed(f"y ~ {name}", data=frame) for name in ("x", "ties", "text", "date")},
        "polars text": printed("y ~ text", data=polars),
        **{method: printed(x, y, method=method) for method in ("hgr", "dcov", "rdc")},
        # Fresh rows each time, since the null distribution of several columns is cached.
        "five columns": lambda: printed(wide + rng.normal(size=wide.shape) / 100, y)(),
        "given text": printed("y ~ x | text", data=frame),
        "given a number": printed("y ~ x | z", data=frame),
        "plot": plotted,
        "screen of six": lambda: ds.pairwise_test(frame, progress=False).tidy(),
        "audit": lambda: str(
            ds.fairness_audit(y_true=z > 0, y_pred=y, sensitive_features=frame.text)
        ),
    }


def measure_peak_megabytes(call):
    tracemalloc.start()
    start = time.perf_counter()
    call()
    took, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return took, peak / 1e6


def main(*sizes):
    sizes = [int(n) for n in sizes] or [50, 2000, 20_000, 200_000, 10**6]
    table = {
        n: {name: 1000 * measure_seconds(f, 0.1) for name, f in build_calls(n).items()}
        for n in sizes[:-1]
    }
    last = {name: measure_peak_megabytes(call) for name, call in build_calls(sizes[-1]).items()}
    table[sizes[-1]] = {name: 1000 * took for name, (took, _) in last.items()}
    table["MB"] = {name: peak for name, (_, peak) in last.items()}
    print(pd.DataFrame(table).round(1).to_string())
    for method in ("adaptive", "dcov"):
        test = f"ds.independence_test(*ds.simulate('sine', 500), method='{method}')"
        print(
            f"New process, {method}:",
            measure_new_process(f"import depstat as ds; str({test})")[0],
            "s",
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
