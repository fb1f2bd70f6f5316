import numpy as np
import pytest
import scipy
import torch

import depstat as ds
from benchmarks.level import compute_max_plausible_rate
from depstat.data import read_sample
from depstat.features.spectrum import compute_spectrum
from depstat.inference.fine_scale import compute_fine_pvalue

NULL_MARGINS = {
    "untied": lambda rng: rng.normal(size=(2, 300)),
    "tied": lambda rng: (rng.integers(200, size=300), rng.normal(size=300)),
    "rare flag": lambda rng: (rng.normal(size=1000), rng.random(1000) < 0.02),
    "zipf": lambda rng: (rng.zipf(1.5, 1000), rng.random(1000) < 0.05),
}


@pytest.mark.parametrize("margins", NULL_MARGINS)
def test_level(margins, rng):
    samples = (read_sample(*NULL_MARGINS[margins](rng)) for _ in range(1000))
    pvalues = np.array([compute_fine_pvalue(*s.x.columns, *s.y.columns) for s in samples])
    for level in (0.05, 0.002):
        assert np.mean(pvalues <= level) <= compute_max_plausible_rate(1000, level)


@pytest.mark.parametrize("is_swapped", [False, True])
def test_fine_structure_is_detected_and_measured(is_swapped, rng):
    uniform, integers, days = rng.random(1000), rng.integers(120, size=1000), np.arange(730)
    weekend = 2.0 * (days % 7 > 4)
    cases = [
        (uniform, np.sin(60 * np.pi * uniform), 1),
        (integers, integers % 2, 1),
        (days, weekend + rng.normal(size=730), np.sqrt(weekend.var() / (weekend.var() + 1))),
    ]
    for x, y, expected in cases:
        result = ds.independence_test(*(x, y)[:: -1 if is_swapped else 1], rng=0)
        assert result.pvalue < 1e-10
        assert result.conf_int.low <= expected <= result.conf_int.high
        assert result.estimate == pytest.approx(expected, abs=0.1)


def test_power_study_includes_fine_scale_component():
    def draw_wave(n, noise, rng):
        x = rng.random(n)
        return x, np.sin(60 * np.pi * x) + noise * rng.normal(size=n)

    assert ds.power_test(draw_wave, n=600, noise=0.5, n_reps=20, rng=0).power == 1


def test_torch_spectrum_matches_scipy(rng):
    values = rng.normal(size=(3, 37))
    expected = scipy.fft.dct(values, norm="ortho")
    assert compute_spectrum(torch.tensor(values)).numpy() == pytest.approx(expected)
