"""Twenty shapes of dependence, each at a fixed strength.

The adaptive statistic's constants were chosen on `TUNING`. `HELD_OUT` is only for reporting.
"""

import numpy as np


def build_uniform_pattern(effect):
    """y is `effect(x, rng)`, with x uniform on [0, 1]."""

    def pattern(n, noise, rng):
        x = rng.random(n)
        return x, effect(x, rng)

    return pattern


def build_pattern(draw, effect):
    def pattern(n, noise, rng):
        x = draw(rng, n)
        return x, effect(x, rng)

    return pattern


def draw_noise(x, rng):
    return rng.standard_normal(len(x))


def normal(rng, n):
    return rng.standard_normal(n)


def bump(x, centre, width):
    return np.exp(-(((x - centre) / width) ** 2) / 2)


def shared_scale(n, noise, rng):
    return tuple(rng.standard_normal((2, n)) / np.sqrt(rng.chisquare(4, n)))


def checkerboard(n, noise, rng):
    x, y = rng.random((2, n))
    wrong = (np.floor(5 * x) + np.floor(5 * y)) % 2 == 1
    return x, np.where(wrong & (rng.random(n) < 0.5), (y + 0.2) % 1, y)


def spiral(n, noise, rng):
    t = rng.uniform(1, 4 * np.pi, n)
    return tuple(np.array([t * np.cos(t), t * np.sin(t)]) + 1.2 * rng.standard_normal((2, n)))


def cluster(n, noise, rng):
    x, y = rng.standard_normal((2, n))
    inside = rng.random(n) < 0.08
    return np.where(inside, 0.8 + 0.1 * x, x), np.where(inside, -0.5 + 0.1 * y, y)


def rotated_square(n, noise, rng):
    a, b = rng.uniform(-1, 1, (2, n))
    return a + 0.2 * b, b - 0.2 * a


TUNING = {
    "cauchy_trend": build_uniform_pattern(lambda x, r: 1.5 * x + r.standard_cauchy(len(x))),
    "shared_scale": shared_scale,
    "fan": build_uniform_pattern(lambda x, r: (1 + 0.8 * x) * draw_noise(x, r)),
    "spread_wave": build_uniform_pattern(
        lambda x, r: np.exp(0.3 * np.sin(5 * np.pi * x)) * draw_noise(x, r)
    ),
    "narrow_bump": build_uniform_pattern(lambda x, r: 1.5 * bump(x, 0.35, 0.03) + draw_noise(x, r)),
    "tail_jump": build_pattern(normal, lambda x, r: 1.2 * (x > 1.7) + draw_noise(x, r)),
    "ripple": build_uniform_pattern(lambda x, r: 0.5 * np.sin(10 * np.pi * x) + draw_noise(x, r)),
    "checkerboard": checkerboard,
    "likert_trend": build_pattern(
        lambda r, n: r.integers(5, size=n) * 1.0,
        lambda x, r: np.clip(np.round(0.15 * x + 2 + draw_noise(x, r)), 0, 4),
    ),
    "binary_bend": build_pattern(
        normal, lambda x, r: (r.random(len(x)) < 0.2 + 0.3 * (abs(x) > 1)) * 1.0
    ),
}
HELD_OUT = {
    "t2_parabola": build_pattern(normal, lambda x, r: 0.3 * x**2 + r.standard_t(2, len(x))),
    "lognormal_trend": build_pattern(
        lambda r, n: r.lognormal(size=n), lambda x, r: x**0.2 * r.lognormal(size=len(x))
    ),
    "bow_tie": build_pattern(normal, lambda x, r: (1 + 0.5 * abs(x)) * draw_noise(x, r)),
    "quiet_window": build_uniform_pattern(
        lambda x, r: np.where(abs(x - 0.6) < 0.08, 0.3, 1) * draw_noise(x, r)
    ),
    "two_bumps": build_uniform_pattern(
        lambda x, r: 1.1 * (bump(x, 0.3, 0.03) - bump(x, 0.45, 0.03)) + draw_noise(x, r)
    ),
    "cluster": cluster,
    "sawtooth": build_uniform_pattern(lambda x, r: 1.3 * (4 * x % 1) + draw_noise(x, r)),
    "spiral": spiral,
    "rotated_square": rotated_square,
    "zero_inflated_counts": build_pattern(
        lambda r, n: r.exponential(size=n) * (r.random(n) < 0.4),
        lambda x, r: r.poisson(1 + 0.8 * bump(x, 0.7, 0.5) * (x > 0)) * 1.0,
    ),
}
