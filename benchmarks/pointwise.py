"""The papers' formulas written plainly, as oracles for the tests and as peers in speed."""

from itertools import product

import numpy as np
from array_api_compat import array_namespace


def compute_pointwise_density(*columns):
    """Return the density on a grid with an axis for each numpy or torch column."""
    xp, n, d = array_namespace(*columns), len(columns[0]), len(columns)
    points = xp.stack([(c - xp.mean(c)) / xp.std(c, correction=1) for c in columns], axis=1)
    h = (n * (d + 2) / 4) ** (-1 / (d + 4))
    line = np.linspace(-2.5, 2.5, int(min(50, 5 / h)))
    grid = xp.asarray(np.array(list(product(line, repeat=d))), dtype=points.dtype)
    step = max(1, 2**18 // n)
    sums = [
        xp.sum(
            xp.exp(xp.sum((grid[i : i + step, None] - points) ** 2, axis=-1) / -2 / h**2), axis=1
        )
        for i in range(0, len(grid), step)
    ]
    density = xp.concat(sums) / (n * (2 * np.pi) ** 0.5 * h) + 1e-10
    return xp.reshape(density, (len(line),) * d)


def compute_q_matrix(density):
    joint = density / density.sum((-2, -1))[..., None, None]
    return joint / (joint.sum(-1)[..., :, None] * joint.sum(-2)[..., None, :]) ** 0.5


def compute_pointwise_hgr(x, y):
    return np.linalg.svd(compute_q_matrix(compute_pointwise_density(x, y)), compute_uv=False)[1]


def compute_pointwise_chi2(*columns):
    """With three columns, the mean over the grid of the first."""
    return ((compute_q_matrix(compute_pointwise_density(*columns)) ** 2).sum((-2, -1)) - 1).mean()


def compute_broadcast_penalty(mean, variance, groups):
    """Equations 12 and 14 of Liu et al. (2022) on torch tensors, by broadcasting."""

    def overlap(a, b):
        spread, gaps = variance[a, None] + variance[b], mean[a, None] - mean[b]
        return (-(gaps**2 / spread + (2 * np.pi * spread).log()).sum(-1) / 2).exp().mean()

    total = 0
    for rows in (groups == k for k in groups.unique()):
        share = rows.double().mean().item()
        distance = overlap(rows, rows) + overlap(~rows, ~rows) - 2 * overlap(rows, ~rows)
        total = total + (share * (1 - share)) ** 2 * distance
    return total
