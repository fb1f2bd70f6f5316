"""The bias, interval width and coverage of `maximal_correlation`, where the truth is known.

Run as ``python -m benchmarks.effect [rows] [samples]``. The tests run a small version.
"""

import sys

import numpy as np
import pandas as pd
import scipy

import depstat as ds


def build_gaussian_case(correlation, f=lambda x: x, g=lambda y: y):
    def draw(rng, n):
        x, noise = rng.normal(size=(2, n))
        return f(x), g(correlation * x + np.sqrt(1 - correlation**2) * noise)

    return draw, correlation


def rotate(x):
    """A one-to-one map that is not monotone."""
    return (scipy.special.ndtr(x) + 0.4) % 1


def compute_maximal_correlation(joint):
    q = joint / np.sqrt(np.outer(joint.sum(axis=1), joint.sum(axis=0)))
    return np.linalg.svd(q, compute_uv=False)[1].round(12)


def build_table_case(shape, strength):
    rng = np.random.default_rng(1)
    margins = [rng.dirichlet(np.full(k, 3.0)) for k in shape]
    joint = np.outer(*margins) * np.exp(strength * rng.normal(size=shape))
    joint /= joint.sum()

    def draw(rng, n):
        cells = np.unravel_index(rng.choice(joint.size, n, p=joint.ravel()), shape)
        return tuple(map(pd.Categorical, cells))

    return draw, compute_maximal_correlation(joint)


def build_wave_case(cycle_count, noise):
    """y is a sine of x plus noise. The true value comes from a fine grid."""

    def draw(rng, n):
        x = rng.random(n)
        return x, np.sin(2 * np.pi * cycle_count * x) + noise * rng.normal(size=n)

    means, y = np.sin(np.linspace(0, 2 * np.pi, 400, endpoint=False)), np.linspace(-8, 8, 800)
    joint = scipy.stats.norm.pdf(y, means[:, None], noise) + 1e-300
    return draw, compute_maximal_correlation(joint / joint.sum())


def draw_zipf_labels(rng, n):
    return tuple(pd.Categorical(rng.zipf(1.8, n)) for _ in range(2))


CASES = {
    "independent Zipf labels": (draw_zipf_labels, 0),
    **{f"{k} cycles, noise {s}": build_wave_case(k, s) for k in (8, 30) for s in (0.3, 1)},
    **{f"gaussian {r}": build_gaussian_case(r) for r in (0, 0.1, 0.2, 0.3, 0.6, 0.9)},
    "monotone maps 0.6": build_gaussian_case(0.6, np.exp, lambda y: -(y**3)),
    **{
        f"1/x and rotation {r}": build_gaussian_case(r, lambda x: 1 / x, rotate)
        for r in (0.3, 0.6, 0.9)
    },
    **{
        f"{a} by {b} table, {name}": build_table_case((a, b), strength)
        for a, b in ((2, 2), (4, 5), (10, 10))
        for name, strength in (("independent", 0), ("weak", 0.25), ("strong", 1))
    },
}


def simulate_estimates(case, n, sample_count, **options):
    draw, truth = CASES[case]
    rng = np.random.default_rng(0)
    results = [ds.maximal_correlation(*draw(rng, n), **options) for _ in range(sample_count)]
    estimate, low, high = np.array([(r.estimate, *r.conf_int) for r in results]).T
    return {
        "truth": truth,
        "bias": estimate.mean() - truth,
        "sd": estimate.std(),
        "width": np.mean(high - low),
        "coverage": np.mean((low <= truth) & (truth <= high)),
    }


def main(n=2000, sample_count=1000):
    rows = {case: simulate_estimates(case, int(n), int(sample_count)) for case in CASES}
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
