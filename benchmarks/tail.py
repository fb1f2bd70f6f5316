"""The probability that a screen's p-value is very small, when nothing is related.

Run as ``python -m benchmarks.tail [section]``. It samples the tail by sequential importance
resampling: half of a population of permutations survives each rising threshold, and random swaps
that stay above the threshold spread the survivors out again.
"""

import numpy as np
import pandas as pd

import depstat as ds
from benchmarks.timing import main
from depstat.data import read_sample
from depstat.measures import MEASURES

COLUMNS = {
    "untied": lambda rng, n: rng.normal(size=n),
    "counts": lambda rng, n: rng.poisson(1, n),
    "mostly zero": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.1),
    "rare flag": lambda rng, n: np.arange(n) < 0.04 * n,
}


def iter_extreme_permutations(statistic, rng, size, n_swaps):
    """Yield populations of permutations above rising thresholds, with each tail probability."""
    x, y = (side.basis.take(side.codes) for side in (statistic.x, statistic.y))
    n, members = len(x), np.arange(size)
    x = x * np.sqrt(n - 1) / n
    permutations, probability = rng.permuted(np.tile(np.arange(n), (size, 1)), axis=1), 1.0
    while True:
        yield probability, permutations
        z = x.T @ y[permutations]
        scores = statistic.reduction(z)
        threshold = np.median(scores) + 1e-9
        probability *= np.mean(scores > threshold)
        chosen = rng.choice(np.flatnonzero(scores > threshold), size)
        permutations, z = permutations[chosen], z[chosen]
        for i, j in rng.integers(n, size=(n_swaps, 2, size)):
            a, b = permutations[members, i], permutations[members, j]
            proposal = z + (x[i] - x[j])[:, :, None] * (y[b] - y[a])[:, None, :]
            accepted = np.flatnonzero(statistic.reduction(proposal) > threshold)
            z[accepted] = proposal[accepted]
            permutations[accepted, i[accepted]], permutations[accepted, j[accepted]] = (
                b[accepted],
                a[accepted],
            )


def compute_size_ratios(x, y, method, levels, size=600, is_incomplete=False):
    """Return P(p-value <= level) / level for each level. The ratio saturates near 4."""
    sample, rng = read_sample(x, y), np.random.default_rng(0)
    statistic = (
        MEASURES[method].select_for_sample(sample.x, sample.y).bind_moments(sample.x, sample.y)
    )
    populations, ratios = iter_extreme_permutations(statistic, rng, size, len(x)), {}
    for level in levels:
        probability, permutations = next(p for p in populations if p[0] < 6 * level)
        table = np.column_stack([x, y[permutations].T])
        if is_incomplete:  # further rows, in each of which one side is missing
            extra = table[: len(x) // 10].copy()
            extra[::2, 0], extra[1::2, 1:] = np.nan, np.nan
            table = np.vstack([table, extra])
        options = {"method": method, "time": False, "rng": 0, "progress": False}
        screen = ds.pairwise_test(table[:, 1:], against=table[:, 0], **options)
        ratios[level] = probability * np.mean(screen.tidy(estimates=False).pvalue <= level) / level
    return ratios


def report_ratios(settings, levels):
    rng, rows = np.random.default_rng(0), {}
    cases = [(name, name) for name in COLUMNS] + [("rare flag", "untied")]
    for n, method, is_incomplete in settings:
        for a, b in cases:
            if n >= 600 or b != "rare flag":  # four rare rows cannot reach the smallest level
                x, y = (1.0 * COLUMNS[name](rng, n) for name in (a, b))
                ratios = compute_size_ratios(x, y, method, levels, is_incomplete=is_incomplete)
                rows[n, method, is_incomplete, a, b] = ratios
    print(pd.DataFrame(rows).T.round(2).to_string())


def default():
    """The default method, on complete and on incomplete columns"""
    report_ratios([(600, "adaptive", False), (600, "adaptive", True)], (1e-5, 1e-9))


def others():
    """Few rows, and other methods"""
    settings = [(100, "adaptive", False), (600, "chi2", False), (600, "dcov", False)]
    report_ratios(settings, (1e-3, 1e-5, 1e-7))


if __name__ == "__main__":
    main([default, others])
