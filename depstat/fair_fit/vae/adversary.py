"""A network that predicts the attributes from the codes during training."""

import torch
from torch import Tensor

from depstat.fair_fit.training.networks import build_mlp

HIDDEN_WIDTHS = (128, 64)
LEARNING_RATE = 3e-3


class Adversary:
    """Finds the fine structure that a kernel misses on batches of a few hundred rows."""

    def __init__(
        self, code_width: int, feature_count: int, generator: torch.Generator, device: torch.device
    ) -> None:
        self._network = build_mlp(code_width, HIDDEN_WIDTHS, feature_count, generator).to(device)
        self._optimizer = torch.optim.Adam(
            self._network.parameters(),
            LEARNING_RATE,
            fused=device.type in ("cpu", "cuda"),
            capturable=device.type == "cuda",
        )

    def compute_penalty(self, codes: Tensor, features: Tensor) -> Tensor:
        """Take one step, and then return the variance of `features` that the network explains.

        Simultaneous steps with the encoder would oscillate.
        """
        inputs = (codes - codes.mean(0)) * (codes.var(0, correction=0) + 1e-6).rsqrt()
        self._optimizer.zero_grad()
        self._network.requires_grad_(True)
        (self._network(inputs.detach()) - features).square().mean().backward()
        self._optimizer.step()
        self._network.requires_grad_(False)  # the penalty needs the gradient of `codes` only
        return (features.square() - (self._network(inputs) - features).square()).sum(1).mean()
