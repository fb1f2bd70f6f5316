import numpy as np
import pytest

from depstat.features.ranks import compute_orthonormal_cosines


def test_cosines_are_orthonormal_under_heavy_ties():
    counts = np.r_[10**6, np.ones(60, int)]
    values = compute_orthonormal_cosines(counts, 24)
    assert values.T * counts @ values / counts.sum() == pytest.approx(np.eye(24), abs=1e-8)
