"""Multilayer perceptrons, alone or stacked."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from depstat.backend import FloatArray
from depstat.validation import check_count

MAX_RAMPS = 96
MAX_COLUMN_RAMPS = 24
ROWS_PER_RAMP = 500


def create_layer(layer_type: Any, *arguments: int, generator: torch.Generator) -> nn.Module:
    """Return a float32 CPU layer with torch's default initialization, drawn from `generator`."""
    layer = layer_type(*arguments, device="meta", dtype=torch.float32)
    bound = (layer.weight.numel() / len(layer.weight)) ** -0.5
    for name, placeholder in list(layer.named_parameters()):
        values = torch.empty(placeholder.shape, dtype=torch.float32, device="cpu")
        setattr(layer, name, nn.Parameter(values.uniform_(-bound, bound, generator=generator)))
    return layer


def build_mlp(
    input_width: int, hidden: Sequence[int], output_width: int, generator: torch.Generator
) -> nn.Sequential:
    hidden_widths = [check_count("hidden", width, 1, 10**5) for width in hidden]
    layers: list[nn.Module] = []
    for widths in pairwise([input_width, *hidden_widths, output_width]):
        layers += [create_layer(nn.Linear, *widths, generator=generator), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class StackedMLP(nn.Module):
    """Copies of a `build_mlp` network that train together, through batched matrix products."""

    def __init__(self, network: nn.Sequential, model_count: int) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        layer: Any
        for layer in network[::2]:
            self.weights.append(layer.weight.detach().repeat(model_count, 1, 1))
            self.biases.append(layer.bias.detach()[:, None].repeat(model_count, 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        """Map (n, d) features to (models, n, k) outputs."""
        (first_weight, first_bias), *layers = zip(self.weights, self.biases, strict=True)
        # The models share their input, so the first layer is a single matrix product.
        values = torch.addmm(first_bias.flatten(0, 1), first_weight.flatten(0, 1), features.T)
        values = values.unflatten(0, first_weight.shape[:2])  # (models, width, n)
        for weight, bias in layers:
            values = torch.baddbmm(bias, weight, values.relu())
        return values.mT


class Ramps(nn.Module):
    """Appends piecewise linear features of numeric columns (Gorishniy et al. 2022).

    Ramp j rises from -1/2 to 1/2 while column `columns[j]` crosses the interval `bounds[:, j]`.
    """

    columns: Tensor
    bounds: Tensor

    def __init__(self, columns: Tensor, bounds: Tensor) -> None:
        super().__init__()
        self.register_buffer("columns", columns)
        self.register_buffer("bounds", bounds)

    @classmethod
    def fit_features(cls, features: FloatArray) -> "Ramps":
        """Place the knots at quantiles, with a tied value weighted by the root of its count."""
        levels = [np.unique(column, return_counts=True) for column in features.T]
        numeric = [j for j, (values, _) in enumerate(levels) if len(values) > 2]
        count = min(
            MAX_RAMPS // max(len(numeric), 1), MAX_COLUMN_RAMPS, len(features) // ROWS_PER_RAMP
        )
        columns: list[int] = []
        bounds: list[tuple[float, float]] = []
        for j in numeric if count > 1 else []:
            values, counts = levels[j]
            quantiles = np.linspace(0, 1, count + 1)
            knots = np.unique(
                np.quantile(values, quantiles, weights=counts**0.5, method="inverted_cdf")
            )
            columns += [j] * (len(knots) - 1)
            bounds += pairwise(knots.tolist())
        options = {"device": "cpu"}
        return cls(
            torch.tensor(columns, dtype=torch.int64, **options),
            torch.tensor(bounds, dtype=torch.float32, **options).reshape(-1, 2).T.contiguous(),
        )

    def forward(self, features: Tensor) -> Tensor:
        low, high = self.bounds
        ramps = ((features[:, self.columns] - low) / (high - low)).clamp(0, 1) - 0.5
        return torch.cat([features, ramps], dim=1)


class Ensemble(nn.Module):
    """The mean of a stack of networks."""

    def __init__(self, ramps: Ramps, stack: StackedMLP) -> None:
        super().__init__()
        self.ramps, self.stack = ramps, stack

    def forward(self, features: Tensor) -> Tensor:
        return self.stack(self.ramps(features)).mean(0)
