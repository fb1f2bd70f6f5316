"""The penalized negative evidence lower bound."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from depstat.fair_fit.penalties.joint import compute_joint_penalty
from depstat.fair_fit.penalties.kernel import PenaltyState
from depstat.fair_fit.penalties.mixtures import compute_mixture_distance
from depstat.fair_fit.vae.adversary import Adversary


@dataclass(frozen=True, kw_only=True)
class VAEObjective:
    """The loss on the rows `row_indices` of the tensors, which have a row for each observation."""

    features: Tensor
    groups: Tensor  # one-hot
    group_codes: Tensor  # (attributes, n)
    targets: Tensor | None
    row_indices: Tensor
    noise_width: int  # the width of the code
    is_balanced: bool  # False for the penalty of Liu et al. (2022)
    state: PenaltyState | None = None  # with `adversary`, it replaces the distance between groups
    adversary: Adversary | None = None
    is_capturable: bool = True

    @property
    def row_count(self) -> int:
        return len(self.row_indices)

    def draw_inputs(self, batch_size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        shape = batch_size, self.noise_width
        return (torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu"),)

    def compute_loss(
        self, module: Any, strengths: Tensor | None, indices: Tensor, *noise: Tensor
    ) -> Tensor:
        indices = self.row_indices.index_select(0, indices)
        features, groups = (part.index_select(0, indices) for part in (self.features, self.groups))
        mean, log_variance = module.encode_features(features, groups)
        variance = log_variance.exp()
        decoded = codes = mean + variance.sqrt() * noise[0]
        loss = (mean.square() + variance - 1 - log_variance).sum() / (2 * len(indices))
        if self.targets is not None:
            # Alignment alone removes the groups from one dimension, so it needs little noise.
            target_weight = 300 if self.noise_width == 1 or self.adversary else 10
            targets = self.targets.index_select(0, indices)
            loss = loss + target_weight * module.target_likelihood(
                module.target_head(codes), targets
            )
            decoded = codes.detach()  # only the target trains the encoder
        loss = loss + module.likelihood(module.decode_codes(decoded, groups), features)
        if strengths is None:
            return loss[None]
        if self.state is not None and self.adversary:
            state = self.state.take(indices)
            penalty = compute_joint_penalty(codes, state, len(codes))
            penalty = penalty + self.adversary.compute_penalty(
                codes, state.attributes.flatten(0, 2).T
            )
            return loss + strengths.to(loss.dtype) * penalty
        # The balanced distance is measured in units of the prior's squared L2 norm.
        log_unit = self.noise_width / 2 * math.log(4 * math.pi) if self.is_balanced else 0
        log_strengths = (strengths.log() + log_unit).to(loss.dtype)
        for group_codes in self.group_codes.index_select(1, indices):
            value, log_scale = compute_mixture_distance(
                mean, variance, group_codes, is_balanced=self.is_balanced
            )
            loss = loss + value * (log_scale + log_strengths).exp()
        return loss.reshape(1)
