import numpy as np
import pandas as pd
import pytest

import depstat as ds
from tests.cases import METHODS


@pytest.fixture
def frame(rng):
    """Related columns: untied, tied, mostly zero, binary, incomplete and constant."""
    values = rng.normal(size=(400, 36)) + rng.normal(size=(400, 1)) * rng.random(36) ** 2
    values[:, 1:20:3] = (8 * values[:, 1:20:3]).round()
    values[:, 2:12:3] = values[:, 2:12:3].clip(1.2)
    values[:, 30], values[:5, 31], values[:, 32] = values[:, 30] > 0, np.nan, 1
    return pd.DataFrame(values)


def compute_tests(frame, **options):
    return ds.pairwise_test(frame, rng=0, **options).tidy(estimates=False)


@pytest.mark.parametrize("device", [None, "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("method", "against"), [*((method, [0, 1, 30]) for method in METHODS), ("adaptive", None)]
)
def test_tiles_match_single_pairs(frame, method, against, device, monkeypatch):
    actual = compute_tests(frame, method=method, against=against, device=device)
    monkeypatch.setattr("depstat.screening.tiles.MAX_CPU_ROWS", 0)
    expected = compute_tests(frame, method=method, against=against)
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-6, atol=1e-300)


@pytest.mark.parametrize("p_adjust", ["holm", "BH", "bonferroni", "none", "BY"])
def test_max_pvalue_equals_filtered_screen(frame, p_adjust, monkeypatch):
    frame = frame.iloc[:, 12:]
    expected = compute_tests(frame, p_adjust=p_adjust).query("pvalue_adjusted <= 0.01")
    monkeypatch.setattr("depstat.screening.screen.MAX_UNTILED_PAIRS", 120)
    monkeypatch.setattr("depstat.screening.screen.MAX_KEPT_PAIRS", 280 if p_adjust == "BY" else 130)
    screen = ds.pairwise_test(frame, p_adjust=p_adjust, max_pvalue=0.01, rng=0)
    assert 10 < len(expected) < 130
    pd.testing.assert_frame_equal(screen.tidy(estimates=False), expected.reset_index(drop=True))
    assert "253 pairs tested" in str(screen)


@pytest.mark.parametrize(
    ("column_count", "message"), [(10_002, "max_pvalue"), (2002, "one at a time")]
)
def test_pair_limits_raise(column_count, message):
    with pytest.raises(ValueError, match=message):
        ds.pairwise_test(np.eye(3, column_count))
