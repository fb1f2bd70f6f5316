"""Signed tests, lags and `nonmonotone`: ``python -m benchmarks.correlations [section]``."""

import numpy as np
import pandas as pd
import scipy
import statsmodels.api as sm

import depstat as ds
from benchmarks.timing import main


def simulate_design(rng, kind, n, correlation=0.0):
    """Return the arguments of a test whose adjusted Pearson correlation is `correlation`."""
    a, noise, z = rng.normal(size=(3, n))
    b = correlation * a + (1 - correlation**2) ** 0.5 * noise
    groups = np.arange(n) * 25 // n
    match kind:
        case "normal":
            return {"x": a, "y": b}
        case "skewed":
            return {"x": np.exp(a), "y": np.exp(b)}
        case "rare":
            return {"x": 1 * (a > 1.5), "y": 1 * (b > 1.5)}
        case "linear":
            return {"x": a + z, "y": b - 2 * z, "given": z}
        case "shared scale":
            return {"x": a * np.exp(z / 2), "y": b * np.exp(z / 2), "given": z}
        case "strata":
            return {
                "x": a + groups,
                "y": b + groups % 3,
                "given": pd.Categorical(groups),
            }
        case "clusters":
            return {"x": a + a[groups], "y": b + b[groups], "cluster": groups}
        case "weights":
            return {"x": a, "y": b, "sample_weight": np.exp(z / 2)}
        case "series":
            x, y = scipy.signal.lfilter([1], [1, -0.8], [a, b]) + np.arange(n) / n
            return {"x": x, "y": y, "time": True}
        case "policy":
            y = scipy.signal.lfilter([1], [1, -0.5], b)
            return {"x": np.arange(n) > 0.6 * n, "y": y, "time": True}
    raise ValueError(kind)


LINEAR_KINDS = ("normal", "linear", "shared scale", "strata", "clusters", "weights", "series")
KINDS = (*LINEAR_KINDS, "skewed", "rare", "policy")


def signed():
    """Data | Level: Pearson two-sided, greater; Spearman two-sided, less | Power | Coverage"""
    rng = np.random.default_rng(0)

    def run_tests(kind, correlation=0.0, **options):
        samples = (simulate_design(rng, kind, 150, correlation) for _ in range(400))
        return [ds.independence_test(**s, **options, n_resamples=499, rng=0) for s in samples]

    methods = ds.Pearson(), ds.Pearson(alternative="greater")
    methods += ds.Spearman(), ds.Spearman(alternative="less")
    for kind in KINDS:
        rates = [np.mean([r.pvalue <= 0.05 for r in run_tests(kind, method=m)]) for m in methods]
        if kind in LINEAR_KINDS:
            results = run_tests(kind, 0.3, method="pearson")
            rates.append(np.mean([r.pvalue <= 0.05 for r in results]))
            rates.append(np.mean([r.conf_int.low <= 0.3 <= r.conf_int.high for r in results]))
        print(f"| {kind} | " + " | ".join(f"{rate:.3f}" for rate in rates) + " |", flush=True)


SYSTEMS = {
    "none": lambda past: 0,
    "first lag": lambda past: 0.22 * past[0],
    "all lags": lambda past: 0.08 * past.sum(),
    "opposite lags": lambda past: 0.19 * (past[0] - past[2]),
    "square": lambda past: 0.25 * past[1] ** 2,
    "absolute value": lambda past: 0.6 * abs(past[0]),
}


def simulate_system(rng, n, effect):
    """Draw two autoregressions with correlated shocks, of which x acts on y through `effect`."""
    x, y = np.zeros((2, n + 50))
    shocks = rng.multivariate_normal([0, 0], [[1, 0.3], [0.3, 1]], n + 50)
    for t in range(4, n + 50):
        x[t] = 0.5 * x[t - 1] + shocks[t, 0]
        y[t] = 0.5 * y[t - 1] + effect(x[t - 4 : t][::-1]) + shocks[t, 1]
    return pd.DataFrame({"x": x[50:], "y": y[50:]})


def run_robust_f_test(frame):
    lags = np.column_stack([frame[name].shift(k) for name in "xy" for k in range(1, 5)])[4:]
    fit = sm.OLS(frame.y.to_numpy()[4:], sm.add_constant(lags, prepend=False)).fit(cov_type="HC3")
    return fit.f_test(np.eye(9)[:4]).pvalue


def granger():
    """Effect of x | Rejection rate | That of the robust F test"""
    rng, formula = np.random.default_rng(0), "y ~ lag(x, 1:4) | lag(y, 1:4)"
    for name, effect in SYSTEMS.items():
        frames = [simulate_system(rng, 200, effect) for _ in range(300)]
        pvalues = [
            ds.independence_test(formula, data=f, n_resamples=499, rng=0).pvalue for f in frames
        ]
        rates = np.mean(np.array([pvalues, list(map(run_robust_f_test, frames))]) <= 0.05, axis=1)
        print(f"| {name} | {rates[0]:.2f} | {rates[1]:.2f} |", flush=True)


CURVES = {
    "line": lambda x: x,
    "step": lambda x: np.sign(x),
    "parabola": lambda x: x**2,
    "tilted parabola": lambda x: x**2 + x / 2,
    "sine": lambda x: np.sin(6 * x),
}


def estimate_nonmonotone(rng, curve, n):
    x = rng.uniform(-1, 1, n)
    y = curve(x) / curve(x).std() + rng.uniform(-2, 2, n)
    columns = ["nonmonotone", "nonmonotone_low", "nonmonotone_high"]
    return ds.pairwise_test({"x": x, "y": y}, time=False, rng=0).tidy()[columns].to_numpy()[0]


def nonmonotone():
    """Curve | Value at a million rows | Mean at 1,000 rows | Coverage"""
    rng = np.random.default_rng(0)
    for name, curve in CURVES.items():
        truth = 0 if name in ("line", "step") else estimate_nonmonotone(rng, curve, 10**6)[0]
        estimates, low, high = np.array(
            [estimate_nonmonotone(rng, curve, 1000) for _ in range(200)]
        ).T
        coverage = np.mean((low <= truth) & (truth <= high))
        print(f"| {name} | {truth:.3f} | {estimates.mean():.3f} | {coverage:.3f} |", flush=True)


if __name__ == "__main__":
    main([signed, granger, nonmonotone])
