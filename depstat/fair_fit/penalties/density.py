"""Penalties that are functions of a kernel density on a grid (Mary et al. 2019)."""

from typing import override

import torch
from torch import Tensor

from depstat.fair_fit.penalties.kernel import PenaltyInputs, PenaltyKernel, PenaltyState
from depstat.fair_fit.penalties.ranks import compute_midranks, compute_soft_ranks
from depstat.features.kde_grid import (
    compute_silverman_bandwidth,
    evaluate_grid_kernel,
    scale_density,
    standardize,
)


def _evaluate_kernel(values: Tensor, bandwidth: float) -> Tensor:
    # The floor keeps products of three weights out of the slow, subnormal range of float32.
    weights = evaluate_grid_kernel(values, bandwidth)
    return weights.clamp_min(1e-12) if weights.dtype == torch.float32 else weights


class DensityKernel(PenaltyKernel):
    """`spec.reduce` of the joint density of a score and an attribute, in each stratum."""

    def _reduce_sums(self, sums: Tensor, row_count: int, bandwidth: float) -> Tensor:
        assert self.spec.reduce is not None
        return self.spec.reduce(scale_density(sums, row_count, bandwidth))

    @override
    def _encode_attributes(self, inputs: PenaltyInputs, strata: Tensor) -> Tensor:
        values = inputs.attributes
        values = compute_midranks(values, inputs.weights) if self.spec.uses_ranks else values
        return standardize(values, strata[:, None])

    @override
    def _evaluate_strata(self, scores: Tensor, attributes: Tensor, strata: Tensor) -> Tensor:
        row_count, weights = scores.shape[-1], strata[:, None]
        bandwidth = compute_silverman_bandwidth(row_count, 2)
        values = compute_soft_ranks(scores, strata) if self.spec.uses_ranks else scores
        x = _evaluate_kernel(standardize(values, weights), bandwidth) * weights[:, None]
        sums = torch.einsum("ckan,cdbn->ckdab", x, _evaluate_kernel(attributes, bandwidth))
        return self._reduce_sums(sums, row_count, bandwidth)


class ConditionalDensityKernel(DensityKernel):
    """The paper's conditional form: a density in three dimensions, averaged over the target."""

    @override
    def prepare_state(self, inputs: PenaltyInputs) -> PenaltyState:
        target = inputs.target
        if target is None:
            assert inputs.strata is not None
            target = inputs.strata.argmax(0).to(inputs.attributes.dtype)
        return PenaltyState(torch.cat([inputs.attributes, target[None]]), inputs.weights[None])

    @override
    def _evaluate_strata(self, scores: Tensor, attributes: Tensor, strata: Tensor) -> Tensor:
        row_count = scores.shape[-1]
        bandwidth = compute_silverman_bandwidth(row_count, 3)
        x, y = (_evaluate_kernel(standardize(v, strata), bandwidth) for v in (scores, attributes))
        pairs = y[:-1, None] * (y[-1] * strata)[:, None]  # (d, target, attribute, n)
        sums = torch.einsum("kan,dcbn->kdcab", x, pairs)
        return self._reduce_sums(sums, row_count, bandwidth).mean(-1)[None]
