"""The distance correlation as a penalty."""

from typing import override

import torch
from torch import Tensor

from depstat.fair_fit.penalties.kernel import PenaltyKernel
from depstat.fair_fit.penalties.ranks import normalize_weights
from depstat.features.kde_grid import standardize
from depstat.measures.dcov_statistics import compute_squared_dcov

MAX_ROWS = 8192


class DistanceKernel(PenaltyKernel):
    """The squared distance correlation. Unlike the covariance, it ignores the scale."""

    max_training_rows = 1024

    @override
    def _evaluate_strata(self, scores: Tensor, attributes: Tensor, strata: Tensor) -> Tensor:
        if scores.shape[-1] > MAX_ROWS:
            raise ValueError(
                f'The batch has {scores.shape[-1]:,} rows, and "dcov" is quadratic, with a limit '
                f'of {MAX_ROWS:,}. Use smaller batches, or "adaptive".'
            )
        weights = normalize_weights(strata).T  # (n, c)
        a, b = ((v[:, None] - v[..., None]).abs() for v in map(standardize, (scores, attributes)))
        x, y = (a[:, None], a[:, None] @ weights), (b, b @ weights)  # with their row means

        def compute_covariance(x: tuple[Tensor, Tensor], y: tuple[Tensor, Tensor]) -> Tensor:
            parts = torch.broadcast_tensors((x[0] * y[0]) @ weights, x[1] * y[1], x[1], y[1])
            return compute_squared_dcov((torch.stack(parts, -1) * weights[..., None]).sum(-3), 1)

        variances = compute_covariance(x, x) * compute_covariance(y, y)
        return (compute_covariance(x, y) * (variances + 1e-12).rsqrt()).permute(2, 0, 1)
