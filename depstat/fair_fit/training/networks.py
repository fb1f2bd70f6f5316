"""Multilayer perceptrons, alone or stacked."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from depstat.validation import check_count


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
        self._templates = [network]  # a list keeps the template's parameters unregistered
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

    def extract_model(self, index: int) -> nn.Sequential:
        network = copy.deepcopy(self._templates[0])
        for layer, weight, bias in zip(network[::2], self.weights, self.biases, strict=True):
            layer.load_state_dict({"weight": weight[index], "bias": bias[index, :, 0]})
        return network.eval()
