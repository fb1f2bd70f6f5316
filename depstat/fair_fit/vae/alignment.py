"""Quantile mapping of each dimension of a code to a standard normal, within each group.

The penalty leaves small differences between the groups. This mapping removes those in the marginal
distributions, and therefore all of them in a code of one dimension.
"""

import math

import numpy as np
import scipy
import torch
from torch import Tensor

from depstat.backend import get_namespace
from depstat.fair_fit.training.devices import convert_to_array

NORMAL_QUANTILES = np.linspace(-3, 3, 97)
MIN_DRAW_COUNT = 100_000
MAX_DRAWS_PER_ROW = 200
MIN_GROUP_ROWS = 20


def fit_knots(
    mean: Tensor, sd: Tensor, groups: Tensor, group_count: int, rng: np.random.Generator
) -> Tensor:
    """Return the (groups, d, quantiles) quantiles of the codes. Small groups use pooled ones."""

    def estimate_quantiles(indices: Tensor | slice) -> Tensor:
        means, sds = mean[indices], sd[indices]
        repeat_count = min(MAX_DRAWS_PER_ROW, math.ceil(MIN_DRAW_COUNT / len(means)))
        noise = torch.from_numpy(rng.standard_normal((repeat_count, *means.shape), np.float32))
        draws = convert_to_array(
            (means + sds * noise.to(means.device)).flatten(0, 1).T.contiguous()
        )
        ordered = get_namespace(draws).sort(draws, axis=1, stable=False)
        ranks = (scipy.special.ndtr(NORMAL_QUANTILES) * draws.shape[1]).astype(np.intp)
        return torch.as_tensor(ordered[:, ranks])

    is_large = (groups.bincount(minlength=group_count) >= MIN_GROUP_ROWS).cpu().numpy()
    knots = mean.new_empty(group_count, mean.shape[1], len(NORMAL_QUANTILES))
    if not is_large.all():
        knots[:] = estimate_quantiles(slice(None))
    for group in np.flatnonzero(is_large).tolist():
        knots[group] = estimate_quantiles(groups == group)
    return knots


def map_quantiles(codes: Tensor, groups: Tensor, knots: Tensor, *, inverse: bool = False) -> Tensor:
    """Map (n, d) `codes` from the `knots` of their groups to normal quantiles, or back."""
    mapped, knots = torch.empty_like(codes), knots.to(codes.dtype)
    normal = codes.new_tensor(NORMAL_QUANTILES).repeat(codes.shape[1], 1)
    for group in groups.unique().tolist():
        (indices,) = (groups == group).nonzero(as_tuple=True)
        points = (normal, knots[group]) if inverse else (knots[group], normal)
        mapped[indices] = _interpolate_rows(codes[indices].T.contiguous(), *points).T
    return mapped


def _interpolate_rows(values: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Return `np.interp(values[j], x[j], y[j])` for each row j."""
    slopes = torch.nn.functional.pad(y.diff() / x.diff(), (1, 1))  # 0 beyond the ends
    x_starts, y_starts = (torch.cat([points[:, :1], points], dim=1) for points in (x, y))
    # No value is assigned to the empty interval between equal knots, whose slope is infinite.
    indices = torch.searchsorted(x, values, right=True)
    offsets = values - x_starts.gather(1, indices)
    return y_starts.gather(1, indices).addcmul_(slopes.gather(1, indices), offsets)
