"""Power curves of several methods over several patterns."""

from collections.abc import Iterable, Mapping
from itertools import product
from math import ceil
from typing import Any, Literal
from zlib import crc32

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.backend import Seed, create_backend
from depstat.measures import MEASURES, as_measure
from depstat.parallel import run_tasks
from depstat.power.cell import MethodSpec, SimulationConfig, simulate_cell
from depstat.power.design_pattern import DesignPattern, detect_design
from depstat.power.patterns import MAX_ROWS, PATTERNS, Curve, Pattern, as_pattern, check_noise
from depstat.results.power import PowerStudy
from depstat.validation import as_generator, check_choice, check_count, check_fraction, warn_caller

NOISE_LEVELS = tuple(round(0.3 * step, 1) for step in range(1, 11))
MAX_REPS = 10**6
MAX_SIMULATED_ROWS = 10**11
MIN_LEVEL = 1e-4


def power_simulation(
    patterns: Any = PATTERNS,
    methods: Any = ("adaptive", "hgr", "chi2", "dcov", "rdc"),
    *,
    n: int | Iterable[int] = 500,
    noise: float | Iterable[float] = NOISE_LEVELS,
    n_reps: int = 500,
    sig_level: float = 0.05,
    critical: Literal["auto", "simulated", "test"] = "auto",
    conf_level: float = 0.95,
    rng: Seed = None,
    n_jobs: int | None = None,
    device: Any = None,
    progress: bool = True,
) -> PowerStudy:
    """Estimate each method's power at each pattern, size and noise level.

    Every method is applied to the same samples, and the noise levels of a pattern share their
    random numbers, so the errors along a curve are correlated. If you interrupt a study, it returns
    the cells that finished, with a warning.

    Parameters
    ----------
    patterns : pattern, list of patterns, or dict of them by name
        As for `simulate`. A function that returns a dict adds confounders or a sampling design.
    methods : method, list of methods, or dict of them by name
        As for `independence_test`, or "oracle", which knows a built-in pattern's true function.
    n : int or sequence of int
        The sample sizes, as for `simulate`.
    noise : float or sequence of float
        The noise levels, as for `simulate`.
    n_reps : int
        The number of replicates in each cell.
    sig_level : float
        The significance level of the tests.
    critical : {"auto", "simulated", "test"}
        "simulated" is the protocol of Mary et al. (2019): critical values come from independent
        samples with the same margins. "test" gives every sample a real p-value. "auto" is "test"
        if any pattern returns a dict, and otherwise "simulated".
    conf_level : float
        The level of the intervals for power.
    rng : int, Generator or None
        Seeds the study. The result does not depend on the workers.
    n_jobs : int, optional
        The number of joblib workers. Inside ``joblib.parallel_config("dask")``, a cluster runs it.
    device : str or torch.device, optional
        The device for the built-in statistics of single columns of floats. It requires torch.
    progress : bool
        Whether to show a progress bar after two seconds.

    Returns
    -------
    PowerStudy
        The power of each method in each cell, with its interval.

    Examples
    --------
    >>> study = power_simulation("linear", ["adaptive", "dcov"], n=100, noise=0, rng=1)
    >>> study.tidy().power.tolist()
    [1.0, 1.0]

    With confounders, the null hypothesis is that x and y are independent given them.

    >>> def draw_confounded(n, noise, rng):
    ...     z, u, e = rng.normal(size=(3, n))
    ...     return {"x": z + u, "y": z + u + noise * e, "given": z}
    >>> study = power_simulation(draw_confounded, "adaptive", n=100, noise=0.2, n_reps=5, rng=1)
    >>> study.critical, study.tidy().power.item()
    ('test', 1.0)
    """
    patterns_by_label = _read_labelled("patterns", patterns, _read_pattern)
    methods_by_label = _read_labelled("methods", methods, _read_method)
    sizes = list(dict.fromkeys(check_count("n", value, 3, MAX_ROWS) for value in _as_list("n", n)))
    noise_levels = list(dict.fromkeys(map(check_noise, _as_list("noise", noise))))
    patterns_by_label = {
        label: detect_design(pattern, sizes[0], noise_levels[0])
        for label, pattern in patterns_by_label.items()
    }
    critical = _resolve_critical(critical, patterns_by_label)
    backend = create_backend(device)
    sig_level = check_sig_level(sig_level)
    # With fewer, no simulated statistic lies beyond the critical value.
    n_reps = check_count(
        "n_reps", n_reps, ceil(1 / sig_level) if critical == "simulated" else 1, MAX_REPS
    )
    row_count = len(patterns_by_label) * len(noise_levels) * sum(sizes) * n_reps
    if row_count > MAX_SIMULATED_ROWS:
        raise ValueError(
            f"The study simulates {row_count:.1e} rows; the limit is {MAX_SIMULATED_ROWS:.0e}. "
            "Lower `n_reps` or `n`, or split it into several calls."
        )
    custom_labels = [
        label for label, pattern in patterns_by_label.items() if not isinstance(pattern, Curve)
    ]
    if custom_labels and "oracle" in methods_by_label.values():
        raise ValueError(
            f'`methods` has "oracle", which cannot know the true function of `{custom_labels[0]}`. '
            "Pass your own oracle as a method: a function `f(x, y)`."
        )
    seed = int(as_generator(rng).integers(2**63))
    conf_level = check_fraction("conf_level", conf_level, 0.95)
    config = SimulationConfig(n_reps, sig_level, critical, seed, conf_level, backend)
    cells = list(product(patterns_by_label, sizes, noise_levels))
    # A cell's seed depends on its pattern and size only, so adding cells does not change it, and
    # the noise levels of one curve have common random numbers.
    tasks = [
        (
            patterns_by_label[c[0]],
            *c[1:],
            [*methods_by_label.values()],
            config,
            [seed, crc32(repr(c[:2]).encode())],
        )
        for c in cells
    ]
    holds_gil = bool(custom_labels) or any(
        m != "oracle" and m.holds_gil for m in methods_by_label.values()
    )
    results = run_tasks(
        simulate_cell,
        tasks,
        n_jobs=n_jobs,
        unit="cells",
        progress=progress,
        holds_gil=holds_gil or critical == "test",
    )
    finished = []
    try:
        for powers in results:
            finished.append(powers)
    except KeyboardInterrupt:
        warn_caller(
            f"Interrupted: the result holds the {len(finished)} finished cells of {len(cells)}."
        )
    frame = pd.DataFrame(
        [
            (pattern, method, size, level, *power)
            for (pattern, size, level), powers in zip(cells, finished, strict=False)
            for method, power in zip(methods_by_label, powers, strict=True)
        ],
        columns=["pattern", "method", "n", "noise", "power", "conf_low", "conf_high"],
    )
    previews = {
        label: _draw_preview(patterns_by_label[label], min(max(sizes), 300), min(noise_levels))
        for label in frame["pattern"].unique()
    }
    return PowerStudy(frame, previews, n_reps, sig_level, critical, len(finished) == len(cells))


def check_sig_level(sig_level: Any) -> float:
    level = check_fraction("sig_level", sig_level, 0.05)
    if level < MIN_LEVEL:
        raise ValueError(
            f"`sig_level` is {level:g}, too small to simulate. Give {MIN_LEVEL:g} or more."
        )
    return level


def _resolve_critical(critical: str, patterns: dict[str, Any]) -> Literal["simulated", "test"]:
    check_choice("critical", critical, ("auto", "simulated", "test"))
    labels = [label for label, pattern in patterns.items() if isinstance(pattern, DesignPattern)]
    if labels and critical == "simulated":
        raise ValueError(
            f'`critical` is "simulated", but the pattern `{labels[0]}` returns a dict. Pairing x '
            "with the y of another sample is not a valid null under confounders or a sampling "
            'design. Use `critical="test"`, or return `(x, y)` if the rows are independent.'
        )
    return "test" if labels or critical == "test" else "simulated"


def _as_list(argument: str, values: Any) -> list[Any]:
    if isinstance(values, np.ndarray):
        values = values.ravel().tolist()
    items = (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
    if not items:
        raise ValueError(f"`{argument}` is empty. Give one value or several.")
    return items


def _read_labelled(argument: str, values: Any, read: Any) -> dict[str, Any]:
    if isinstance(values, Mapping):
        return {str(key): read(values[key], str(key))[1] for key in _as_list(argument, values)}
    labelled: dict[str, Any] = {}
    for value in _as_list(argument, values):
        label, item = read(value, None)
        repeats = sum(key.partition(" #")[0] == label for key in labelled)
        labelled[f"{label} #{repeats + 1}" if repeats else label] = item
    return labelled


def _read_pattern(value: Any, label: str | None) -> tuple[str, Pattern]:
    pattern = as_pattern(value, "patterns", label)
    return pattern.name, pattern


def _read_method(value: Any, label: str | None) -> tuple[str, MethodSpec]:
    if isinstance(value, str) and value == "oracle":
        return "oracle", "oracle"
    measure = as_measure(value, "methods")
    has_custom_settings = measure != MEASURES.get(measure.name, measure) and not callable(value)
    return repr(measure) if has_custom_settings else measure.name, measure


def _draw_preview(pattern: Pattern | DesignPattern, n: int, noise: float) -> tuple[Any, Any] | None:
    """Return points that show the shape, where x and y are single columns of numbers."""
    if isinstance(pattern, DesignPattern):  # a scatter plot would show the unadjusted relation
        return None
    n, noise = (300, 0.02) if isinstance(pattern, Curve) else (n, noise)
    try:
        x, y = (
            np.asarray(v[0], float) for v in pattern.draw(np.random.default_rng(0), 1, n, noise)
        )
    except (TypeError, ValueError, KeyboardInterrupt):
        return None
    return (x, y) if x.ndim == y.ndim == 1 else None
