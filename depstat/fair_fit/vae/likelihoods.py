"""Reconstruction losses: mean negative log likelihoods, up to a constant."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from depstat.fair_fit.preprocessing.encoders import CategoricalEncoder, Encoder

# Without this floor, a column that is nearly constant would dominate the likelihood.
MIN_SD = 1.0


class TableLikelihood(nn.Module):
    """Categorical blocks, Gaussian numbers, and Bernoulli indicators of missing numbers."""

    block_membership: Tensor  # (features, categorical columns)
    numeric_indices: Tensor
    indicator_indices: Tensor

    def __init__(self, encoders: list[Encoder]) -> None:
        super().__init__()
        source = np.repeat(np.arange(len(encoders)), [encoder.width for encoder in encoders])
        is_categorical = np.array([isinstance(e, CategoricalEncoder) for e in encoders])
        is_first = np.r_[True, np.diff(source) > 0]
        buffers = {
            "block_membership": (source[:, None] == np.flatnonzero(is_categorical)).astype("f4"),
            "numeric_indices": np.flatnonzero(~is_categorical[source] & is_first),
            "indicator_indices": np.flatnonzero(~is_categorical[source] & ~is_first),
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)
        self.log_sd = nn.Parameter(torch.full(self.numeric_indices.shape, -0.5).float())

    def forward(self, outputs: Tensor, features: Tensor) -> Tensor:
        terms = []
        if self.block_membership.numel():
            logits = outputs.clamp(-30, 30)
            # One matrix product sums within every block of levels.
            log_normalizers = (logits.exp() @ self.block_membership).log()
            terms.append(((features @ self.block_membership) * log_normalizers).sum())
            terms.append(-(features * logits).sum(0) @ self.block_membership.sum(1))
        if len(self.numeric_indices):
            sd = MIN_SD + self.log_sd.exp()
            errors = (outputs - features).index_select(1, self.numeric_indices) / sd
            terms += [errors.square().sum() / 2, len(features) * sd.log().sum()]
        if len(self.indicator_indices):
            pair = (part.index_select(1, self.indicator_indices) for part in (outputs, features))
            terms.append(_sum_binary_losses(*pair))
        return sum(terms[1:], terms[0]) / len(features)


class PixelLikelihood(nn.Module):
    """Bernoulli pixels."""

    def forward(self, outputs: Tensor, images: Tensor) -> Tensor:
        return _sum_binary_losses(outputs, images) / len(images)


def _sum_binary_losses(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
