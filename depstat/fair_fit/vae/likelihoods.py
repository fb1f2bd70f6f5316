"""Reconstruction losses: mean negative log likelihoods, up to a constant."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from depstat.fair_fit.preprocessing.encoders import CategoricalEncoder, Encoder

# Without this floor, a column that is nearly constant would dominate the likelihood.
MIN_SD = 1.0
EMBEDDING_WEIGHT = 180  # against the divergence from the prior, which would leave only noise
MIN_EMBEDDING_WIDTH = 16
MAX_EMBEDDING_SCALE_RATIO = 20  # of the largest standard deviation to the median


def is_embedding(encoders: list[Encoder]) -> bool:
    """Whether the columns are many complete numbers in one unit, whose variances are meaningful."""
    scales = [e.scale for e in encoders if not isinstance(e, CategoricalEncoder) and e.width == 1]
    is_numeric = len(scales) == len(encoders) >= MIN_EMBEDDING_WIDTH
    return is_numeric and bool(max(scales) < MAX_EMBEDDING_SCALE_RATIO * np.median(scales))


class EmbeddingLikelihood(nn.Module):
    """The squared error in the original unit, as a share of the total variance."""

    weights: Tensor

    def __init__(self, encoders: list[Any]) -> None:
        super().__init__()
        variances = np.square([encoder.scale for encoder in encoders], dtype=np.float32)
        self.register_buffer(
            "weights", torch.from_numpy(variances / variances.sum()), persistent=False
        )

    def forward(self, outputs: Tensor, features: Tensor) -> Tensor:
        return EMBEDDING_WEIGHT * self.compute_squared_errors(outputs, features).mean()

    def compute_squared_errors(self, outputs: Tensor, features: Tensor) -> Tensor:
        return (outputs - features).square() @ self.weights

    def compute_variance(self, features: Tensor) -> Tensor:
        return features.var(0) @ self.weights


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

    def compute_squared_errors(self, outputs: Tensor, features: Tensor) -> Tensor:
        masses = outputs.clamp(-30, 30).exp()
        totals = masses @ self.block_membership @ self.block_membership.T
        means = torch.where(totals > 0, masses / totals, outputs)
        means[:, self.indicator_indices] = outputs[:, self.indicator_indices].sigmoid()
        return (means - features).square().sum(1)

    def compute_variance(self, features: Tensor) -> Tensor:
        return features.var(0).sum()


class PixelLikelihood(nn.Module):
    """Bernoulli pixels."""

    def forward(self, outputs: Tensor, images: Tensor) -> Tensor:
        return _sum_binary_losses(outputs, images) / len(images)

    def compute_squared_errors(self, outputs: Tensor, images: Tensor) -> Tensor:
        return (outputs.sigmoid() - images).square().flatten(1).sum(1)

    def compute_variance(self, images: Tensor) -> Tensor:
        return images.var(0).sum()


def _sum_binary_losses(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
