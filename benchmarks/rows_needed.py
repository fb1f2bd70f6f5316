"""The rows that each method needs for 80% power, over those that the adaptive test needs.

Run as ``python -m benchmarks.rows_needed [tuning | held_out]``.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import depstat as ds
from benchmarks import shapes

BASELINES = {
    "hgr": ds.HGR(margins="standard"),
    "chi2": ds.Chi2(margins="standard"),
    "dcov": ds.DCov(),
    "rdc": ds.RDC(),
}
MAX_ROWS = 8000


def solve_row_count(pattern, method, n_reps=1000):
    """Interpolate the probit of power between sizes a factor of 1.3 apart, up to `MAX_ROWS`."""

    def power(n, reps):
        study = ds.power_simulation(
            pattern, [method], n=round(n), noise=1, n_reps=reps, rng=0, progress=False
        )
        return study.tidy().power[0]

    n = 40.0
    while n < MAX_ROWS and power(n, 200) < 0.65:
        n *= 1.3
    tried = {n: power(n, n_reps)}
    while (max(tried.values()) < 0.8 and n < MAX_ROWS) or min(tried.values()) >= 0.8:
        n = max(tried) * 1.3 if max(tried.values()) < 0.8 else min(tried) / 1.3
        tried[n] = power(n, n_reps)
    sizes = sorted(tried)
    powers = np.maximum.accumulate([tried[size] for size in sizes])
    return min(MAX_ROWS, np.exp(np.interp(0.8, powers, np.log(sizes))))


def main(which="held_out"):
    warnings.simplefilter("ignore")
    methods = {"adaptive": "adaptive", **BASELINES}
    rows = pd.DataFrame(
        {
            label: {
                name: solve_row_count(f, m) for name, f in getattr(shapes, which.upper()).items()
            }
            for label, m in methods.items()
        }
    )
    ratios = rows[list(BASELINES)].div(rows.adaptive, axis=0)
    print(rows.round().astype(int).assign(adaptive_over_best=(1 / ratios.min(axis=1)).round(2)))
    print("Geometric mean of the ratios:", np.exp(np.log(ratios).mean()).round(2).to_dict())


if __name__ == "__main__":
    main(*sys.argv[1:])
