"""The generalized Cochran-Mantel-Haenszel statistic of a stratified table."""

from typing import NamedTuple

import numpy as np
import scipy

from depstat.data import Sample

MAX_CELLS = 400  # of one stratum; the statistic inverts a matrix of this order
MAX_ELEMENTS = 10**7


class CommonAssociation(NamedTuple):
    statistic: float
    df: int
    pvalue: float


def compute_common_association(sample: Sample) -> CommonAssociation | None:
    """Return the test of Landis, Heyman and Koch (1978), or None if the table is too large."""
    assert sample.given is not None
    x, y, strata = (variable.levels for variable in (sample.x, sample.y, sample.given))
    p, q, k = shape = len(x.counts), len(y.counts), len(strata.counts)
    if p * q > MAX_CELLS or k * max(p, q) ** 2 > MAX_ELEMENTS:
        return None
    cells = (x.codes * q + y.codes) * k + strata.codes
    tables, counts = np.bincount(cells, minlength=p * q * k).reshape(shape), strata.counts
    rows, columns = (tables.sum(axis=axis) / counts for axis in (1, 0))
    excess = (tables.sum(axis=2) - (rows * counts) @ columns.T).ravel()
    a, b = (
        (np.eye(len(shares))[..., None] * shares - shares[:, None] * shares).reshape(-1, k)
        for shares in (rows, columns)
    )
    covariance = (a * counts**2 / np.maximum(counts - 1, 1)) @ b.T
    covariance = covariance.reshape(p, p, q, q).swapaxes(1, 2).reshape(p * q, -1)
    inverse, df = scipy.linalg.pinvh(covariance, atol=1e-9, rtol=1e-11, return_rank=True)
    statistic = float(excess @ inverse @ excess)
    return CommonAssociation(statistic, int(df), float(scipy.special.chdtrc(df or 1, statistic)))
