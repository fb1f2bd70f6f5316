"""Distances between the groups' mixtures of Gaussian posteriors (Liu et al. 2022)."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from depstat.fair_fit.options import check_number
from depstat.fair_fit.penalties.batches import gather_batches, read_batch
from depstat.fair_fit.penalties.overlaps import (
    OverlapSum,
    PairWeights,
    compute_log_self_overlaps,
    select_overlap_sum,
)
from depstat.fair_fit.penalties.precision import promote_dtype

MAX_ROWS = 65_536
MIN_VARIANCE = 1e-10


def compute_mixture_distance(
    mean: Tensor,
    variance: Tensor,
    groups: Tensor,
    *,
    is_balanced: bool,
    sum_overlaps: OverlapSum | None = None,
) -> tuple[Tensor, Tensor]:
    """Return a squared L2 distance of densities as (value, log scale), which cannot underflow.

    It is the sum over groups of p^2 |q_k - q|^2 or, if `is_balanced`, the mean of |q_k - q_rest|^2.
    """
    n, sorted_groups = len(groups), groups.sort().values
    starts, stops = (torch.searchsorted(sorted_groups, groups, right=r) for r in (False, True))
    counts = stops - starts  # the size of each row's group
    proportions = counts.to(mean.dtype) / n
    within_weights = torch.ones_like(proportions)
    if is_balanced:
        group_count = (1 / (n * proportions)).sum()
        inverse_variances = torch.where(counts < n, (proportions * (1 - proportions)) ** -2, 0)
        within_weights = inverse_variances / group_count
    row_weights = within_weights * proportions
    row_weights = row_weights - row_weights.mean() / 2
    variance = variance.clamp_min(MIN_VARIANCE)
    log_self_overlaps = compute_log_self_overlaps(variance)
    log_scale = log_self_overlaps.detach().max()
    off_diagonal = (sum_overlaps or select_overlap_sum(mean.device))(
        mean, variance, log_scale, PairWeights(groups, within_weights, row_weights)
    )
    diagonal = ((within_weights - 2 * row_weights) * (log_self_overlaps - log_scale).exp()).sum()
    return (2 * off_diagonal + diagonal) / n**2, log_scale


def _read_posteriors(
    mean: Tensor, variance: Tensor, sensitive: Any, *, is_training: bool
) -> tuple[Tensor, Tensor, Tensor]:
    are_tensors = isinstance(mean, Tensor) and isinstance(variance, Tensor)
    if not are_tensors or mean.shape != variance.shape:
        raise ValueError("`mean` and `variance` differ in shape or type. Give two (n, d) tensors.")
    arguments = {"mean": mean, "variance": variance, "sensitive": sensitive}
    mean, variance, groups = (read_batch(name, value, mean) for name, value in arguments.items())
    if groups.shape[1] > 1 or (groups.is_floating_point() and groups.frac().any()):
        raise ValueError(
            "`sensitive` is not one column of group codes. Give integers with no missing values; "
            "bin a continuous attribute, or use `Penalty`."
        )
    if variance.is_cpu and (variance < 0).any():  # on a GPU, the check would synchronize
        raise ValueError("`variance` is negative. If it is a log variance, pass its `exp()`.")
    tensors = [tensor.to(promote_dtype(mean)) for tensor in (mean, variance, groups)]
    mean, variance, groups = gather_batches(tensors) if is_training else tensors
    if len(mean) > MAX_ROWS:
        raise ValueError(
            f"The batch has {len(mean):,} rows, and this penalty is quadratic, with a limit of "
            f"{MAX_ROWS:,}. Use smaller batches."
        )
    return mean, variance, groups[:, 0].int()


class DensityPenalty(nn.Module):
    """The penalty of FairDisCo: Equations 12 to 14 of Liu et al. (2022).

    It is the squared L2 distance between the joint density of (z, s) and the product of its
    margins. The paper calls it distance covariance, but it is not the statistic of Szekely et al.
    It shrinks by a factor with each dimension of z, so a suitable weight depends on the dimension.

    Examples
    --------
    >>> mean, variance = torch.tensor([[0.0], [100.0]]), torch.full((2, 1), 1 / (4 * math.pi))
    >>> round(DensityPenalty()(mean, variance, [0, 1]).item(), 6)
    0.25
    """

    def forward(self, mean: Tensor, variance: Tensor, sensitive: Any) -> Tensor:
        """Compute the penalty of a batch of diagonal Gaussian posteriors.

        Parameters
        ----------
        mean, variance : tensor of shape (n, d)
            The parameters of each row's posterior.
        sensitive : tensor of shape (n,)
            The integer code of each row's group.

        Returns
        -------
        torch.Tensor
            A scalar in float64, because it can be below the range of float32.

        Examples
        --------
        >>> DensityPenalty()(torch.zeros(2, 1), torch.ones(2, 1), [0, 1]).item() < 1e-6
        True
        """
        batch = _read_posteriors(mean, variance, sensitive, is_training=self.training)
        value, log_scale = compute_mixture_distance(*batch, is_balanced=False)
        return value.double() * log_scale.double().exp()


class MMDPenalty(nn.Module):
    """The mean squared MMD of each group against the rest: Proposition 5 of Liu et al. (2022).

    Parameters
    ----------
    gamma : float, optional
        The kernel is ``exp(-gamma * |a - b|^2)``. The default is 1 / d.

    Examples
    --------
    >>> round(MMDPenalty()(torch.tensor([[0.0], [100.0]]), torch.zeros(2, 1), [0, 1]).item(), 4)
    2.0
    """

    def __init__(self, *, gamma: float | None = None) -> None:
        super().__init__()
        self.gamma = gamma if gamma is None else check_number("gamma", gamma, 1e-9, 1e9)

    def forward(self, mean: Tensor, variance: Tensor, sensitive: Any) -> Tensor:
        """Compute the penalty of a batch of diagonal Gaussian posteriors, in closed form.

        Parameters
        ----------
        mean, variance : tensor of shape (n, d)
            The parameters of each row's posterior.
        sensitive : tensor of shape (n,)
            The integer code of each row's group.

        Returns
        -------
        torch.Tensor
            A scalar.

        Examples
        --------
        >>> MMDPenalty()(torch.zeros(2, 1), torch.ones(2, 1), [0, 1]).item() < 1e-4
        True
        """
        mean, variance, groups = _read_posteriors(
            mean, variance, sensitive, is_training=self.training
        )
        width = mean.shape[1]
        gamma = self.gamma or 1 / width
        value, log_scale = compute_mixture_distance(
            mean, variance + 1 / (4 * gamma), groups, is_balanced=True
        )
        return value * (log_scale + width / 2 * math.log(math.pi / gamma)).exp()
