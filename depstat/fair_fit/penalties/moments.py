"""Penalties that are functions of the cross-moments of features of ranks, as the tests are."""

from typing import override

import torch
from torch import Tensor

from depstat.fair_fit.penalties.kernel import PenaltyInputs, PenaltyKernel
from depstat.fair_fit.penalties.ranks import (
    center_features,
    compute_cosines,
    compute_midranks,
    compute_soft_ranks,
    compute_tail_cosines,
    normalize_weights,
    whiten_features,
)

COSINE_COUNT = 8
MIN_GROUP_PROPORTION = 0.005


class MomentKernel(PenaltyKernel):
    """`spec.reduce` of the cross-moments."""

    window_count = 5
    anchor_count = 24
    score_cosine_count = COSINE_COUNT

    def _build_cosines(self, ranks: Tensor, count: int) -> Tensor:
        return compute_cosines(ranks, count)

    def _build_custom_features(self, ranks: Tensor, probabilities: Tensor) -> Tensor:
        assert self.spec.build_features is not None
        # The features can be nearly collinear, so whitening them needs float64.
        features = self.spec.build_features(ranks.double()[..., None]).mT
        return whiten_features(features, probabilities.double(), 1e-15).to(ranks.dtype)

    def _apply_damping(self, features: Tensor) -> Tensor:
        if self.spec.compute_damping is None:
            return features
        count, row_count = features.shape[-2:]
        orders = torch.arange(1, count + 1, device=features.device, dtype=features.dtype)
        return features * self.spec.compute_damping(orders, row_count)[:, None]

    def _scale_indicators(
        self, features: Tensor, indicators: Tensor, strata: Tensor, min_size: int
    ) -> Tensor:
        """Return the features that replace `features` for the binary attribute columns."""
        return features

    @override
    def _encode_attributes(self, inputs: PenaltyInputs, strata: Tensor) -> Tensor:
        """Return (c, d, q, n) features, orthonormal in each stratum and free of the target."""
        probabilities = normalize_weights(strata)[:, None, None]
        ranks = compute_midranks(inputs.attributes, inputs.weights)
        is_unused = inputs.weights == 0
        is_lowest = ranks == ranks.amin(-1, keepdim=True)
        if self.spec.build_features:
            features = self._build_custom_features(ranks, probabilities)
        elif inputs.has_only_groups:  # a binary column has one nonconstant feature
            features = whiten_features(is_lowest[:, None].to(ranks.dtype), probabilities, 1e-6)
        else:
            cosines = self._build_cosines(ranks, COSINE_COUNT)
            features = whiten_features(cosines, probabilities, 1e-4)
        if inputs.target is not None:
            target_cosines = compute_cosines(compute_midranks(inputs.target, inputs.weights), 3)
            trends = whiten_features(target_cosines, probabilities, 1e-4)
            features = features - (features * probabilities) @ trends.mT @ trends
        is_highest = ranks == ranks.masked_fill(is_unused, 0).amax(-1, keepdim=True)
        is_binary = (is_lowest | is_highest | is_unused).all(-1)[:, None, None]
        scaled = self._scale_indicators(features, is_lowest, strata, inputs.reliable_group_size)
        return torch.where(is_binary, scaled, self._apply_damping(features))

    @override
    def _evaluate_strata(self, scores: Tensor, attributes: Tensor, strata: Tensor) -> Tensor:
        probabilities = normalize_weights(strata)[:, None, None]
        ranks = compute_soft_ranks(scores, strata, self.anchor_count)
        if self.spec.build_features:
            features = self._build_custom_features(ranks, probabilities)
        else:
            cosines = self._build_cosines(ranks, self.score_cosine_count)
            features = center_features(cosines, probabilities)
        features, weighted = self._apply_damping(features), attributes * probabilities
        (_, k, p, _), (_, d, q, _) = features.shape, attributes.shape
        moments = (features.flatten(1, 2) @ weighted.flatten(1, 2).mT).reshape(-1, k, p, d, q)
        return self._reduce_moments(moments.transpose(2, 3), features, weighted)

    def _reduce_moments(self, moments: Tensor, features: Tensor, weighted: Tensor) -> Tensor:
        """Reduce (c, k, d, p, q) `moments`, which are `features` times `weighted`."""
        assert self.spec.reduce is not None
        return self.spec.reduce(moments)


class AdaptiveKernel(MomentKernel):
    """An unbiased chi-squared divergence, in which the two groups of a column have equal weight."""

    # At a lower resolution, a network moves the dependence into the detail of its scores.
    anchor_count = 32
    score_cosine_count = 12
    is_additive = True

    @override
    def _build_cosines(self, ranks: Tensor, count: int) -> Tensor:
        return compute_tail_cosines(ranks, count)

    @override
    def _scale_indicators(
        self, features: Tensor, indicators: Tensor, strata: Tensor, min_size: int
    ) -> Tensor:
        totals = strata.sum(-1, keepdim=True)
        counts = (indicators * strata[:, None]).sum(-1)
        counts = torch.minimum(counts, totals - counts)  # (c, d), of the smaller group
        proportions = (counts / totals.clamp_min(1e-6)).clamp_min(MIN_GROUP_PROPORTION)
        # The term of a tiny group is mostly noise, whose gradient would dominate the others.
        reliability = (counts / (totals / 4).clamp(1, min_size)).clamp_max(1)
        scales = reliability * (4 * proportions * (1 - proportions)).rsqrt()
        return features * scales[..., None, None]

    @override
    def _reduce_moments(self, moments: Tensor, features: Tensor, weighted: Tensor) -> Tensor:
        # Without each row's product with itself, the mean is 0 under independence.
        diagonal = features.square().sum(2) @ weighted.square().sum(2).mT
        return moments.square().sum((-2, -1)) - diagonal
