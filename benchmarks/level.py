"""How often each method and null rejects a true null hypothesis at the 5% level.

Run as ``python -m benchmarks.level [plain | conditional]``. A rate of NaN means that every
sample got a warning.
"""

import sys
import warnings
from itertools import product

import joblib
import numpy as np
import pandas as pd
import scipy

import depstat as ds

METHODS = ("adaptive", "hgr", "chi2", "dcov", "rdc")
NULLS = ("auto", "permutation", "bootstrap", "asymptotic")
SIZES = {20: 1000, 100: 1000, 1000: 1000, 10_000: 400, 100_000: 100}  # rows: samples


def draw_unbalanced(rng, n):
    def draw_flags(proportion):
        return rng.permutation(np.arange(n) < max(2, proportion * n))

    return draw_flags(0.03), draw_flags(0.1) * rng.exponential(size=n)


MARGINS = {
    "normal": lambda rng, n: rng.normal(size=(2, n)),
    "cauchy": lambda rng, n: rng.standard_cauchy((2, n)),
    "tied": lambda rng, n: (rng.poisson(0.7, n), rng.integers(3, size=n)),
    "unbalanced": draw_unbalanced,
}


def build_confounded_sampler(draw, compute_x, compute_y):
    def draw_sample(rng, n):
        z = draw(rng, n)
        return compute_x(z, rng.normal(size=n)), compute_y(z, rng.normal(size=n)), z

    return draw_sample


def draw_normal(rng, n):
    return rng.normal(size=n)


def draw_mixed(rng, n):
    z = pd.DataFrame({"number": rng.normal(size=n), "group": rng.choice(list("abc"), n)})
    shift = np.where(z.group == "a", -z.number, z.number) + (z.group == "b")
    return shift + rng.normal(size=n), shift + rng.normal(size=n), z


CONFOUNDERS = {
    "linear": build_confounded_sampler(draw_normal, lambda z, e: z + e, lambda z, e: 2 * z + e),
    "wavy": build_confounded_sampler(
        draw_normal, lambda z, e: np.sin(3 * z) + e / 2, lambda z, e: np.cos(2 * z) + z * z + e / 2
    ),
    "skewed": build_confounded_sampler(
        lambda rng, n: rng.lognormal(size=n), lambda z, e: z + e, lambda z, e: np.sqrt(z) + e / 2
    ),
    "spread": build_confounded_sampler(
        draw_normal, lambda z, e: np.exp(z / 2) * e, lambda z, e: z + abs(z) * e
    ),
    "binary": build_confounded_sampler(
        draw_normal, lambda z, e: z + e > 0, lambda z, e: 2 * z + e > 1
    ),
    "strata": build_confounded_sampler(
        lambda rng, n: rng.integers(5, size=n), lambda z, e: z + e, lambda z, e: (1 + z) * e
    ),
    "three_columns": build_confounded_sampler(
        lambda rng, n: rng.normal(size=(n, 3)),
        lambda z, e: z.sum(axis=1) + e,
        lambda z, e: z[:, 0] * z[:, 1] + z[:, 2] + e,
    ),
    "rounded": build_confounded_sampler(draw_normal, *[lambda z, e: np.round(3 * z + e / 2)] * 2),
    "mixed": draw_mixed,
}


def simulate_rejection_rate(draw, n, sample_count, **options):
    """Return the rejection rate among the samples without a warning, and their number."""
    rng, rejections = np.random.default_rng(n), []
    for _ in range(sample_count):
        x, y, *given = draw(rng, n)
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = ds.independence_test(x, y, given=(given or [None])[0], rng=rng, **options)
        rejections += [] if caught else [result.pvalue <= 0.05]
    return (np.mean(rejections) if rejections else np.nan), len(rejections)


def compute_max_plausible_rate(sample_count, level=0.05):
    """Return the rate that a test of this level exceeds once in a thousand simulations."""
    return scipy.stats.binom.ppf(0.999, sample_count, level) / sample_count


def simulate_plain_cell(n, margins, method, null):
    resamples = {"permutation": 99, "bootstrap": 99}.get(null, 399) if n < 10**5 else 39
    options = {"method": method, "null": null, "n_resamples": resamples}
    return simulate_rejection_rate(MARGINS[margins], n, SIZES[n], **options)


def simulate_conditional_cell(confounder, method):
    return simulate_rejection_rate(
        CONFOUNDERS[confounder], 500, 1000, method=method, n_resamples=199
    )


def main(section="plain"):
    if section == "plain":
        run, axes = (
            simulate_plain_cell,
            {"n": SIZES, "data": MARGINS, "method": METHODS, "null": NULLS},
        )
    else:
        run, axes = simulate_conditional_cell, {"confounder": CONFOUNDERS, "method": METHODS}
    frame = pd.DataFrame(list(product(*axes.values())), columns=list(axes))
    tasks = (joblib.delayed(run)(*cell) for cell in product(*axes.values()))
    frame[["rate", "sample_count"]] = joblib.Parallel(-1)(tasks)
    print(frame.set_index(list(axes)).rate.unstack("method").to_string())
    limits = compute_max_plausible_rate(frame.sample_count.clip(lower=1))
    print("Above 5% beyond simulation error:", frame[frame.rate > limits], sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
