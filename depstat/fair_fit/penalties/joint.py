"""The joint dependence of a vector on the attributes.

It is the distance between densities of Liu et al. (2022) with fixed variances, after whitening.
Without the whitening, an encoder hides an attribute in directions of small variance.
"""

import math

import torch
from torch import Tensor

from depstat.backend import iter_chunks
from depstat.fair_fit.penalties.kernel import PenaltyState, compute_stratum_weights
from depstat.fair_fit.penalties.ranks import normalize_weights

# Each kernel is a power of the widest. Its variance is this multiple of the dimension.
WIDEST_VARIANCE = 1.5
POWERS = (1, 3, 9)
# The value at a correlation of 1 with one of many dimensions, to first order.
LINEAR_GAIN = sum(p / WIDEST_VARIANCE * math.exp(-p / WIDEST_VARIANCE) for p in POWERS)
MAX_PARTNER_ROWS = 2048  # that each row is compared with, so the time is linear in the batch
RIDGE = 1e-3  # of the correlation matrix


def compute_joint_penalty(vectors: Tensor, state: PenaltyState, batch_size: int) -> Tensor:
    """Return the penalty of (n, d) `vectors`, of which the first `batch_size` have a gradient.

    `state` holds the (strata, attributes, features, n) features of the adaptive penalty. Like that
    penalty, the value is unbiased, and is about the squared correlation for a linear relation.
    """
    (n, width), is_used = vectors.shape, state.strata.any(0)
    row_weights = normalize_weights(is_used.to(vectors.dtype))[:, None]
    centered = torch.where(is_used[:, None], vectors, 0)
    centered = centered - (row_weights * centered).sum(0)
    covariance = (centered * row_weights).T @ centered
    scales = (covariance.diagonal() + 1e-8 * covariance.diagonal().mean() + 1e-20).rsqrt()
    identity = torch.eye(width, dtype=vectors.dtype, device=vectors.device)
    factor = torch.linalg.cholesky_ex(covariance * scales * scales[:, None] + RIDGE * identity).L
    whitening = torch.linalg.solve_triangular(factor, identity * scales, upper=False).T
    # Constant or collinear columns add no dimension.
    rank = (whitening * (covariance @ whitening)).sum().detach().clamp_min(1)
    whitening = whitening / (2 * WIDEST_VARIANCE * rank) ** 0.5
    # A row's gradient as a partner equals that as a row. The caller scales it by n / batch_size.
    fixed, change = centered.detach(), (vectors - vectors.detach())[:batch_size]
    rows = (fixed[:batch_size] + change * (2 * batch_size / n)) @ whitening
    partners = fixed[:MAX_PARTNER_ROWS] @ whitening
    weights = (
        normalize_weights(state.strata) * compute_stratum_weights(state.strata)[:, None].sqrt()
    )
    features = (state.attributes * weights[:, None, None]).flatten(0, 2).T
    total, row_gradient, partner_gradient = _sum_kernels(rows, partners, features)
    change = (rows * row_gradient).sum() + (partners * partner_gradient).sum()
    scale = (n / batch_size) * (n / len(partners)) * rank / LINEAR_GAIN
    return scale * (total + (change - change.detach()))


@torch.no_grad()
def _sum_kernels(rows: Tensor, partners: Tensor, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the sum of kernels times products of features, and its two gradients, by tiles."""
    total, row_gradients, partner_gradient = rows.new_zeros(()), [], torch.zeros_like(partners)
    partner_norms = partners.square().sum(1)
    for tile in iter_chunks(len(rows), len(partners), 2**16 if rows.is_cpu else 2**25):
        exponents = torch.addmm(partner_norms, rows[tile], partners.T, beta=-1, alpha=2)
        first = exponents.sub_(rows[tile].square().sum(1, keepdim=True)).clamp_(-5, 0).exp_()
        third = first.pow(3)
        ninth = third.pow(3)
        products = features[tile] @ features[: len(partners)].T
        products.diagonal(tile.start).zero_()
        kernel = (first + third).add_(ninth)
        # Subtracting the mean removes the bias from leaving out a row's product with itself.
        total = total + kernel.sub_(kernel.mean()).mul_(products).sum()
        slopes = first.add_(third, alpha=3).add_(ninth, alpha=9).mul_(products)
        row_gradients.append(slopes @ partners - slopes.sum(1, keepdim=True) * rows[tile])
        partner_gradient += slopes.T @ rows[tile] - slopes.sum(0)[:, None] * partners
    return total, 2 * torch.cat(row_gradients), 2 * partner_gradient
