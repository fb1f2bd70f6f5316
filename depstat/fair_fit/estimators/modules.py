"""Validation and evaluation of a predictor's module, which may be the user's own."""

import copy
from itertools import chain

import torch
from torch import Tensor, nn

from depstat.backend import iter_chunks
from depstat.fair_fit.training.devices import CPU
from depstat.fair_fit.training.networks import StackedMLP

PROBE_ROW_COUNT = 16
MAX_RANGE_PROBE_COUNT = 32
STATE_PROBE_COUNT = 8


def copy_user_module(model: nn.Module, input_width: int, output_width: int) -> nn.Module:
    """Return a float32 CPU copy of `model`, with its lazy layers initialized."""
    module = copy.deepcopy(model).to(CPU, torch.float32).eval()
    expected_shape_message = (
        f"It must map (n, {input_width}) features, with a column for each category, to "
        f"(n, {output_width}) logits or values. `nn.LazyLinear` infers the input width."
    )
    try:
        shape = tuple(module(torch.zeros(2, input_width, dtype=torch.float32)).shape)
    except (RuntimeError, TypeError, AttributeError) as error:
        raise ValueError(f"`model` failed on a batch: {error}. {expected_shape_message}") from error
    if shape not in ([(2,), (2, 1), (2, 2)] if output_width == 1 else [(2, output_width)]):
        raise ValueError(f"`model` returned shape {shape} for 2 rows. {expected_shape_message}")
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise ValueError("`model` has no trainable parameters. Set `requires_grad` on some.")
    return module


def _draw_probe_features(input_width: int, generator: torch.Generator) -> Tensor:
    return torch.randn(PROBE_ROW_COUNT, input_width, generator=generator, dtype=torch.float32)


@torch.no_grad()
def check_output_range(module: nn.Module, input_width: int) -> None:
    """Raise if a final activation confines the outputs, whatever the weights are.

    A single output must be able to take both signs, and several must be able to leave [0, 1].
    """
    probe, generator = copy.deepcopy(module), torch.Generator(CPU).manual_seed(0)
    minimum, maximum = torch.inf, -torch.inf
    for _ in range(MAX_RANGE_PROBE_COUNT):
        outputs = probe(_draw_probe_features(input_width, generator)).reshape(PROBE_ROW_COUNT, -1)
        minimum = min(minimum, outputs.nan_to_num(torch.inf).min().item())
        maximum = max(maximum, outputs.nan_to_num(-torch.inf).max().item())
        if minimum < 0 < maximum or (outputs.shape[1] > 1 and (minimum < 0 or maximum > 1)):
            return
        for parameter in probe.parameters():
            if parameter.is_floating_point():
                parameter.normal_(generator=generator)
    raise ValueError(
        f"`model` returned only values from {minimum:.3g} to {maximum:.3g} under random weights, "
        "as it does after a final Sigmoid, Softmax or ReLU. It must return logits, or unbounded "
        "values for the standardized target of a regressor. Remove the final activation."
    )


@torch.no_grad()
def has_python_state(module: nn.Module, input_width: int) -> bool:
    """Whether a forward pass changes attributes or draws random numbers outside torch.

    A CUDA graph replays kernels only, so it would freeze such state.
    """
    probe = copy.deepcopy(module).train()
    features = _draw_probe_features(input_width, torch.Generator(CPU).manual_seed(0))

    def run_probe() -> tuple[Tensor, list[object]]:
        with torch.random.fork_rng([]):
            outputs = probe(features)
        attributes = chain.from_iterable(vars(layer).values() for layer in probe.modules())
        # Containers change in place, so their lengths represent them.
        return outputs, [len(v) if isinstance(v, list | dict) else v for v in attributes]

    first_outputs, first_state = run_probe()
    return any(
        not torch.equal(outputs, first_outputs) or not _is_same_state(state, first_state)
        for outputs, state in (run_probe() for _ in range(STATE_PROBE_COUNT))
    )


def _is_same_state(first: list[object], second: list[object]) -> bool:
    return len(first) == len(second) and all(
        a is b or (isinstance(a, int | float) and a == b)
        for a, b in zip(first, second, strict=True)
    )


@torch.no_grad()
def convert_for_inference(module: nn.Module, input_width: int) -> nn.Module:
    """Move `module` to the CPU, in float64 if it supports that.

    Float64 makes a row's prediction independent of the other rows in its batch, to 15 digits.
    """
    try:
        module.to(CPU, torch.float64).eval()(torch.zeros(2, input_width, dtype=torch.float64))
    except RuntimeError:  # the module casts its input, as `x.float()` does
        return module.to(CPU, torch.float32)
    return module


def get_input_dtype(module: nn.Module) -> torch.dtype:
    return next(p.dtype for p in module.parameters() if p.is_floating_point())


def compute_outputs(module: nn.Module, features: Tensor, output_width: int) -> Tensor:
    """Return (models, n, output_width) outputs. Two logits of two classes become one difference."""
    outputs = module(features)
    if not isinstance(module, StackedMLP):
        outputs = outputs.reshape(1, len(features), -1)
    return outputs.diff() if outputs.shape[-1] == 2 * output_width else outputs


@torch.no_grad()
def compute_chunked_outputs(module: nn.Module, features: Tensor, output_width: int) -> Tensor:
    """Return `compute_outputs` for any number of rows, in bounded memory."""
    if not len(features):
        return features.new_zeros(1, 0, output_width)
    chunks = iter_chunks(len(features), features.shape[1], 2**21)
    parts = [compute_outputs(module, features[c].contiguous(), output_width) for c in chunks]
    return torch.cat(parts, dim=1)
