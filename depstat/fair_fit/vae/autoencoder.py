"""The autoencoder's networks, for tables and for images."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from depstat.backend import FloatArray, iter_chunks
from depstat.fair_fit.preprocessing.encoders import Encoder
from depstat.fair_fit.training.networks import build_mlp, create_layer
from depstat.fair_fit.vae.alignment import NORMAL_QUANTILES, fit_knots, map_quantiles
from depstat.fair_fit.vae.likelihoods import EmbeddingLikelihood, PixelLikelihood, TableLikelihood


class _Crop(nn.Module):
    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self._height, self._width = height, width

    def forward(self, images: Tensor) -> Tensor:
        return images[..., : self._height, : self._width]


def _build_convolutions(
    shape: Sequence[int], generator: torch.Generator
) -> tuple[nn.Module, nn.Module, int]:
    """Return a downsampler to at most 8 by 8 pixels, its upsampler, and the flattened width."""
    channel_count, height, width = shape if len(shape) == 3 else (1, *shape)
    depth = max(1, math.ceil(math.log2(max(height, width) / 8)))
    channels = [channel_count, *(min(16 * 2**level, 64) for level in range(depth))]
    reduced_shape = (channels[-1], math.ceil(height / 2**depth), math.ceil(width / 2**depth))
    downsampler, upsampler = nn.Sequential(), nn.Sequential(nn.Unflatten(1, reduced_shape))
    for level in range(depth):
        down, up = channels[level : level + 2], channels[::-1][level : level + 2]
        downsampler.append(create_layer(nn.Conv2d, *down, 3, 2, 1, generator=generator))
        downsampler.append(nn.ReLU())
        upsampler.append(nn.ReLU())
        upsampler.append(create_layer(nn.ConvTranspose2d, *up, 4, 2, 1, generator=generator))
    nn.init.constant_(list(upsampler.parameters())[-1], -2)  # most pixels are near 0
    downsampler.append(nn.Flatten())
    upsampler.append(_Crop(height, width))
    return downsampler, upsampler, math.prod(reduced_shape)


class Autoencoder(nn.Module):
    """A conditional VAE. The decoder receives the attributes, so the code need not hold them."""

    knots: Tensor
    downsampler: nn.Module
    upsampler: nn.Module
    likelihood: Any

    def __init__(
        self,
        *,
        encoders: list[Encoder],
        image_shape: Sequence[int] | None,
        attribute_encoders: Sequence[Encoder],
        requires_attribute: bool,
        is_embedding: bool,
        code_width: int,
        hidden: Sequence[int],
        target_encoder: Encoder | None,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self._attribute_widths = [encoder.width for encoder in attribute_encoders]
        self._requires_attribute, group_width = requires_attribute, sum(self._attribute_widths)
        # A continuous attribute has one column, and so forms one group.
        group_counts = self._attribute_widths if requires_attribute else []
        knots_shape = math.prod(group_counts), code_width, len(NORMAL_QUANTILES)
        self.register_buffer("knots", torch.zeros(knots_shape, dtype=torch.float32))
        if image_shape:
            self.downsampler, self.upsampler, width = _build_convolutions(image_shape, generator)
            self.likelihood = PixelLikelihood()
        else:
            self.downsampler, self.upsampler = nn.Identity(), nn.Identity()
            self.likelihood = (EmbeddingLikelihood if is_embedding else TableLikelihood)(encoders)
            width = sum(encoder.width for encoder in encoders)
        self.encoder = build_mlp(
            width + (group_width if requires_attribute else 0), hidden, 2 * code_width, generator
        )
        self.decoder = build_mlp(code_width + group_width, hidden[::-1], width, generator)
        if target_encoder:
            self.target_head = build_mlp(code_width, (), target_encoder.width, generator)
            self.target_likelihood = TableLikelihood([target_encoder])

    def encode_features(self, features: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the log variance of the posterior."""
        inputs = self.downsampler(features)
        outputs = self.encoder(
            torch.cat([inputs, groups], 1) if self._requires_attribute else inputs
        )
        mean, log_variance = outputs.chunk(2, 1)
        return mean, log_variance.clamp(-12, 6)

    def decode_codes(self, codes: Tensor, groups: Tensor) -> Tensor:
        return self.upsampler(self.decoder(torch.cat([codes, groups], 1)))

    @torch.no_grad()
    def compute_posterior(self, features: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
        """Return the means and standard deviations of any number of rows, in bounded memory."""
        budget = 2**24 if features.is_cuda else 2**19
        chunks = iter_chunks(len(features), features[0].numel(), budget)
        parts = [self.encode_features(features[chunk], groups[chunk]) for chunk in chunks]
        mean, log_variance = map(torch.cat, zip(*parts, strict=True))
        return mean, (log_variance / 2).exp()

    def _get_joint_groups(self, groups: Tensor) -> Tensor:
        """Return the index of each row's combination of groups."""
        joint = groups.new_zeros(len(groups), dtype=torch.int64)
        for block in groups.split(self._attribute_widths, 1) if self._requires_attribute else []:
            joint = joint * block.shape[1] + block.argmax(1)
        return joint

    def fit_alignment(self, features: Tensor, groups: Tensor, rng: np.random.Generator) -> None:
        mean, sd = self.compute_posterior(features, groups)
        knots = fit_knots(mean, sd, self._get_joint_groups(groups), len(self.knots), rng)
        self.knots.copy_(knots)

    def align_codes(self, codes: Tensor, groups: Tensor, *, inverse: bool = False) -> Tensor:
        """Map codes to normal margins, or back. Without a fitted alignment, return them as is."""
        if not self.knots.any():
            return codes
        return map_quantiles(codes, self._get_joint_groups(groups), self.knots, inverse=inverse)

    def draw_codes(self, features: Tensor, groups: Tensor, noise: FloatArray) -> FloatArray:
        """Return the codes of `transform`, given standard normal `noise` of the same shape."""
        mean, sd = self.compute_posterior(features, groups)
        codes = mean + sd * torch.from_numpy(noise).to(mean.device)
        return self.align_codes(codes, groups).cpu().numpy()
