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


def compute_joint_penalty(
    vectors: Tensor, state: PenaltyState, batch_size: int, row_count: Tensor | None = None
) -> Tensor:
    """Return the penalty of (n, d) `vectors`, of which the first `batch_size` have a gradient.

    `state` holds the (strata, attributes, features, n) features of the adaptive penalty. Like that
    penalty, the value is unbiased, and is about the squared correlation for a linear relation.
    `row_count` is the number of leading rows that are not padding, which is n by default.
    """
    n = vectors.new_full((), len(vectors)) if row_count is None else row_count
    value, gradient = _evaluate_penalty(vectors.detach(), state, batch_size, n)
    return value + ((vectors - vectors.detach())[:batch_size] * gradient).sum()


@torch.no_grad()
def _evaluate_penalty(
    vectors: Tensor, state: PenaltyState, batch_size: int, row_count: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the penalty, and its gradient for the first `batch_size` rows.

    The closed form needs no derivative of the Cholesky factor. It also keeps matrix products out of
    the backward pass, which `torch.compile` runs under the caller's autocast.
    """
    width, is_used = vectors.shape[1], state.strata.any(0)
    row_weights = normalize_weights(is_used.to(vectors.dtype))[:, None]
    centered = torch.where(is_used[:, None], vectors, 0)
    centered = centered - (row_weights * centered).sum(0)
    weighted = centered * row_weights
    covariance = weighted.T @ centered
    scales = (covariance.diagonal() + 1e-8 * covariance.diagonal().mean() + 1e-20).rsqrt()
    identity = torch.eye(width, dtype=vectors.dtype, device=vectors.device)
    factor = torch.linalg.cholesky_ex(covariance * scales * scales[:, None] + RIDGE * identity).L
    inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
    # The trace of the whitened covariance, to which constant or collinear columns add nothing.
    rank = (width - RIDGE * inverse.square().sum()).clamp_min(1)
    variance = 2 * WIDEST_VARIANCE * rank
    whitening = (inverse * (scales * variance.rsqrt())).T
    whitened = centered[: max(batch_size, MAX_PARTNER_ROWS)] @ whitening
    rows, partners = whitened[:batch_size], whitened[:MAX_PARTNER_ROWS]
    weights = (
        normalize_weights(state.strata) * compute_stratum_weights(state.strata)[:, None].sqrt()
    )
    features = (state.attributes * weights[:, None, None]).flatten(0, 2).T
    total, row_gradient, partner_gradient = _sum_kernels(rows, partners, features, is_used)
    # The kernels depend on the whitening only through the inverse of the covariance with its ridge.
    moments = torch.addmm(rows.T @ row_gradient, partners.T, partner_gradient)
    covariance_gradient = whitening @ moments @ whitening.T * (1 + RIDGE * identity)
    # A row's gradient as a partner equals that as a row. The caller divides it by this share.
    share = batch_size / row_count
    gradient = 2 * share * (row_gradient @ whitening.T) - variance * (
        weighted[:batch_size] @ covariance_gradient
    )
    scale = (row_count / len(partners)).clamp_min(1) * rank / (share * LINEAR_GAIN)
    return scale * total, scale * gradient


def _sum_kernels(
    rows: Tensor, partners: Tensor, features: Tensor, is_used: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the sum of kernels times products of features, and its two gradients, by tiles."""
    total, row_gradients, partner_gradient = rows.new_zeros(()), [], torch.zeros_like(partners)
    partner_norms, weights = partners.square().sum(1), is_used.to(rows.dtype)
    partner_weights = normalize_weights(weights[: len(partners)])
    for tile in iter_chunks(len(rows), len(partners), 2**16 if rows.is_cpu else 2**25):
        exponents = torch.addmm(partner_norms, rows[tile], partners.T, beta=-1, alpha=2)
        first = exponents.sub_(rows[tile].square().sum(1, keepdim=True)).clamp_(-5, 0).exp_()
        third = first.pow(3)
        ninth = third.pow(3)
        products = features[tile] @ features[: len(partners)].T
        products.diagonal(tile.start).zero_()
        kernel = (first + third).add_(ninth)
        # Subtracting the mean removes the bias from leaving out a row's product with itself.
        mean = normalize_weights(weights[tile]) @ (kernel @ partner_weights)
        total = total + kernel.sub_(mean).mul_(products).sum()
        slopes = first.add_(third, alpha=3).add_(ninth, alpha=9).mul_(products)
        row_gradients.append(slopes @ partners - slopes.sum(1, keepdim=True) * rows[tile])
        partner_gradient += slopes.T @ rows[tile] - slopes.sum(0)[:, None] * partners
    return total, 2 * torch.cat(row_gradients), 2 * partner_gradient
