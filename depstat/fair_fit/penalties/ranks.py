"""Ranks, windows and whitening in torch, with no data-dependent shape or host synchronization."""

import math

import torch
from torch import Tensor

TAIL_STRETCH = 0.98


def compute_midranks(values: Tensor, weights: Tensor) -> Tensor:
    """Return average ranks in [0, 1] along the last axis, among the rows of positive weight."""
    is_used = weights > 0
    values = torch.where(is_used, values, torch.inf).contiguous()
    ordered = values.sort().values
    starts, stops = (torch.searchsorted(ordered, values, right=side) for side in (False, True))
    return ((starts + stops).to(values.dtype) / (2 * is_used.sum().clamp_min(1))).clamp_max(1)


def compute_soft_ranks(values: Tensor, weights: Tensor, anchor_count: int = 24) -> Tensor:
    """Return differentiable (c, k, n) ranks of (k, n) values under each of (c, n) weightings.

    A rank counts the quantiles below a value, each smoothed by the distance to its neighbors. A
    network therefore gains nothing by compressing most predictions or by inflating a few.
    """
    ordered, order = values.sort()
    median = ordered[:, values.shape[-1] // 2, None].detach()
    values, ordered = values - median, ordered - median
    mass = anchor_count * normalize_weights(weights)[:, order]
    # An anchor is the mean of a slice of the rows, so that its gradient is spread over them.
    ends, totals = mass.cumsum(-1), (mass * ordered).cumsum(-1)  # (c, k, n)
    levels = torch.linspace(0, 1, anchor_count + 1, device=values.device, dtype=values.dtype)
    levels = levels * ends[..., -1:]
    indices = torch.searchsorted(ends, levels).clamp_max(values.shape[-1] - 1)
    overshoot = (ends.gather(-1, indices) - levels) * ordered.expand_as(ends).gather(-1, indices)
    anchors = (totals.gather(-1, indices) - overshoot).diff()
    spacings = anchors.diff().abs()
    padded = torch.cat([spacings[..., :1], spacings, spacings[..., -1:]], -1)
    bandwidths = 0.25 * (padded[..., 1:] + padded[..., :-1])
    slopes = 1 / (bandwidths + 1e-3 * spacings.mean(-1, keepdim=True) + 1e-6)[..., None]
    return torch.addcmul(-anchors[..., None] * slopes, values[:, None], slopes).sigmoid().mean(-2)


def compute_cosines(ranks: Tensor, count: int) -> Tensor:
    """Return (..., count, n) features of (..., n) ranks, orthonormal if those are uniform."""
    frequencies = torch.arange(1, count + 1, device=ranks.device, dtype=ranks.dtype) * math.pi
    return 2**0.5 * (frequencies[:, None] * ranks[..., None, :]).cos()


def compute_tail_cosines(ranks: Tensor, count: int) -> Tensor:
    """Return orthonormal cosines whose frequency, and so their resolution, rises in the tails."""
    centered, max_angle = TAIL_STRETCH * (1 - 2 * ranks), math.asin(TAIL_STRETCH)
    slopes = (1 - centered * centered).rsqrt() * (TAIL_STRETCH / max_angle)
    warped = 0.5 - centered.asin() / (2 * max_angle)
    return compute_cosines(warped, count) * slopes.sqrt()[..., None, :]


def compute_windows(ranks: Tensor, count: int) -> Tensor:
    """Return (count, n) triangular weights that sum to 1. Two values never share a window."""
    centers = torch.arange(count, device=ranks.device)[:, None]
    return (1 - (ranks * (count - 1) - centers).abs()).clamp_min(0)


def normalize_weights(weights: Tensor) -> Tensor:
    return weights / weights.sum(-1, keepdim=True).clamp_min(1e-6)


def center_features(features: Tensor, probabilities: Tensor) -> Tensor:
    return features - (features * probabilities).sum(-1, keepdim=True)


def whiten_features(features: Tensor, probabilities: Tensor, ridge: float) -> Tensor:
    """Orthonormalize (..., p, n) features in order. A redundant feature becomes nearly 0."""
    features = center_features(features, probabilities)
    gram = (features * probabilities) @ features.mT
    identity = torch.eye(gram.shape[-1], device=gram.device, dtype=gram.dtype)
    root = torch.linalg.cholesky_ex(gram + ridge * identity).L
    return torch.linalg.solve_triangular(root, identity, upper=False) @ features
