"""The accuracy of `result.shape`: ``python -m benchmarks.shape_labels [section]``.

The rules were designed on `development`. The patterns of `held_out` had no part in that.
"""

from collections import Counter

import numpy as np

import depstat as ds
from benchmarks.timing import main

MONOTONE = ("increasing", "decreasing")
DEVELOPMENT = {
    "line": ("increasing", lambda u: u),
    "root": ("increasing", lambda u: u**0.25),
    "step": ("decreasing", lambda u: -1.0 * (u > 0.5)),
    "hinge": ("increasing", lambda u: np.maximum(u - 0.7, 0)),
    "parabola": ("U-shaped", lambda u: (u - 0.5) ** 2),
    "bell": ("inverted U", lambda u: np.exp(-((u - 0.5) ** 2) / 0.02)),
    "sine": ("periodic", lambda u: np.sin(4 * np.pi * u)),
    "fast sine": ("periodic", lambda u: np.sin(32 * np.pi * u)),
    "fan": ("spread", lambda u: u + 0.1),
    "cubic": ("other", lambda u: 20 * (u - 0.5) ** 3 - 3.5 * (u - 0.5)),
}
HELD_OUT = {
    "logistic": ("increasing", lambda u: 1 / (1 + np.exp(12 - 20 * u))),
    "decay": ("decreasing", lambda u: np.exp(-6 * u)),
    "staircase": ("increasing", lambda u: np.floor(4 * u)),
    "plateau": ("decreasing", lambda u: -np.minimum(u, 0.3)),
    "inflection": ("increasing", lambda u: (u - 0.5) ** 3),
    "vee": ("U-shaped", lambda u: abs(u - 0.4)),
    "bathtub": ("U-shaped", lambda u: (u - 0.5) ** 4),
    "arch": ("inverted U", lambda u: np.sqrt(u * (1 - u))),
    "gamma": ("inverted U", lambda u: u * np.exp(-4 * u)),
    "window": ("inverted U", lambda u: 1.0 * (abs(u - 0.6) < 0.15)),
    "sawtooth": ("periodic", lambda u: 5 * u % 1),
    "square wave": ("periodic", lambda u: np.sign(np.cos(6 * np.pi * u))),
    "rectified sine": ("periodic", lambda u: abs(np.sin(7 * np.pi * u))),
    "bow tie": ("spread", lambda u: abs(u - 0.5) + 0.05),
    "variance step": ("spread", lambda u: 1 + 3.0 * (u > 0.6)),
    "two bumps": ("other", lambda u: (abs(u - 0.15) < 0.05) + 1.0 * (abs(u - 0.7) < 0.2)),
}


def simulate_pattern(rng, shape, function, n, correlation):
    """Draw uniform or normal x, with normal or heavy-tailed noise."""
    u = rng.random(n) if rng.random() < 0.5 else rng.normal(0.5, 0.2, n).clip(0, 1)
    noise = rng.normal(size=n) if rng.random() < 0.5 else rng.standard_t(4, n) / 2**0.5
    signal = function(u)
    if shape == "spread":
        return u, signal * noise
    return u, correlation * signal / signal.std() + (1 - correlation**2) ** 0.5 * noise


def count_labels(patterns, sizes, correlations, repetition_count, rng):
    """Return the counts of the labels of the significant samples of each pattern."""
    return {
        name: Counter(
            ds.independence_test(*simulate_pattern(rng, *pattern, n, r), time=False, rng=0).shape
            for n in sizes
            for r in correlations
            for _ in range(repetition_count)
        )
        for name, pattern in patterns.items()
    }


def report_accuracy(patterns):
    rng = np.random.default_rng(0)
    clear = count_labels(patterns, (300, 1000, 5000), (0.6, 0.9), 20, rng)
    for name, counts in clear.items():
        print(f"| {name} | {patterns[name][0]} | {dict(counts.most_common())} |")
    right = sum(counts[patterns[name][0]] for name, counts in clear.items())
    print(f"Clear patterns: {right / sum(counts.total() for counts in clear.values()):.3f} right")
    monotone = {name: pattern for name, pattern in patterns.items() if pattern[0] in MONOTONE}
    weak = count_labels(monotone, (50, 200, 1000, 10_000), (0.1, 0.2, 0.4, 0.8), 15, rng)
    significant = sum(counts.total() - counts[None] for counts in weak.values())
    right = sum(counts[patterns[name][0]] for name, counts in weak.items())
    print(f"Monotone at any strength: {1 - right / significant:.3f} wrong of {significant}")
    print(dict(sum(weak.values(), Counter())))


def development():
    """Pattern | Expected label | Labels"""
    report_accuracy(DEVELOPMENT)


def held_out():
    """Pattern | Expected label | Labels"""
    report_accuracy(HELD_OUT)


if __name__ == "__main__":
    main([development, held_out])
