"""Optimizers that advance one round at a time."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol

import torch
from torch import Tensor, nn

from depstat.fair_fit.training.devices import CPU, transfer_async
from depstat.fair_fit.training.graphs import GraphedStep


class Objective(Protocol):
    """The training loss of a module that holds one model or a stack of them."""

    @property
    def row_count(self) -> int: ...

    @property
    def is_capturable(self) -> bool:
        """False if the loss depends on Python state, which a CUDA graph would freeze."""

    def draw_inputs(self, batch_size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        """Draw the other random inputs of a batch on the CPU, so that all devices agree."""
        ...

    def compute_loss(
        self, module: nn.Module, strengths: Tensor | None, indices: Tensor, *inputs: Tensor
    ) -> Tensor:
        """Return the (models,) losses of a batch, without the penalty if `strengths` is None."""
        ...


class Solver(Protocol):
    def run_round(self, strengths: list[float]) -> nn.Module:
        """Optimize with one penalty strength for each model, and return a copy of the module."""
        ...


def _create_strength_tensor(strengths: list[float], device: torch.device) -> Tensor:
    # The `beta` of FairVAE can exceed the range of float32; MPS has no float64.
    dtype = torch.float32 if device.type == "mps" else torch.float64
    return transfer_async(torch.tensor(strengths, dtype=dtype, device=CPU), device)


class AdamSolver:
    """Runs `step_count` steps of AdamW in each round, and returns the mean of the iterates.

    Averaging removes the dependence that the noise of individual batches reintroduces. On CUDA a
    step is one graph launch, and a round never synchronizes with the host.
    """

    def __init__(
        self,
        module: nn.Module,
        objective: Objective,
        generator: torch.Generator,
        *,
        batch_size: int,
        step_count: int,
        learning_rate: float,
        weight_decay: float = 0.0,
        model_count: int = 1,
    ) -> None:
        self._module, self._step_count = module.train(), step_count
        parameters = _get_trainable_parameters(module)
        self._device = parameters[0].device
        is_cuda = self._device.type == "cuda"
        optimizer = torch.optim.AdamW(
            parameters,
            learning_rate,
            weight_decay=weight_decay,
            fused=is_cuda or self._device.type == "cpu",
            capturable=is_cuda and objective.is_capturable,
        )
        self._batches = _iter_batches(objective, batch_size, generator, self._device)
        self._strengths = _create_strength_tensor([0.0] * model_count, self._device)
        self._sums = sums = [torch.zeros_like(parameter) for parameter in parameters]

        def run_step(strengths: Tensor | None, *batch: Tensor) -> None:
            objective.compute_loss(module, strengths, *batch).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            with torch.no_grad():
                torch._foreach_add_(sums, parameters)

        steps: list[Callable[..., None]] = [partial(run_step, s) for s in (None, self._strengths)]
        if is_cuda and objective.is_capturable:
            steps = [GraphedStep(step) for step in steps]
        self.unpenalized_step, self.penalized_step = steps

    def run_round(self, strengths: list[float]) -> nn.Module:
        self._strengths.copy_(_create_strength_tensor(strengths, self._device))
        run_step = self.penalized_step if any(strengths) else self.unpenalized_step
        torch._foreach_zero_(self._sums)
        for _ in range(self._step_count):
            run_step(*next(self._batches))
        average = copy.deepcopy(self._module).eval()
        for parameter, total in zip(_get_trainable_parameters(average), self._sums, strict=True):
            torch.div(total, self._step_count, out=parameter.data)
        return average


def _get_trainable_parameters(module: nn.Module) -> list[Tensor]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def _iter_batches(
    objective: Objective, max_size: int, generator: torch.Generator, device: torch.device
) -> Iterator[tuple[Tensor, ...]]:
    """Yield the row indices and other inputs of each batch, indefinitely.

    All batches have the same size, so an epoch omits fewer random rows than it has batches.
    """
    batch_count = math.ceil(objective.row_count / max_size)
    size = objective.row_count // batch_count
    while True:
        order = torch.randperm(objective.row_count, generator=generator, device=CPU)
        for indices in transfer_async(order, device)[: batch_count * size].view(batch_count, size):
            inputs = objective.draw_inputs(size, generator)
            yield indices, *(transfer_async(values, device) for values in inputs)


class LBFGSSolver:
    """Minimizes one linear model's ridge-penalized loss on all rows, with a warm start."""

    def __init__(self, module: nn.Module, objective: Objective, ridge: float) -> None:
        self._module, self._objective, self._ridge = module, objective, ridge
        self._indices = torch.arange(objective.row_count, device=next(module.parameters()).device)

    def run_round(self, strengths: list[float]) -> nn.Module:
        parameters = list(self._module.parameters())
        is_penalized = any(strengths)
        weights = _create_strength_tensor(strengths, self._indices.device) if is_penalized else None
        optimizer = torch.optim.LBFGS(
            parameters,
            max_iter=40 if is_penalized else 200,
            history_size=20,
            line_search_fn="strong_wolfe",
        )

        def evaluate_loss() -> Tensor:
            optimizer.zero_grad()
            loss = self._objective.compute_loss(self._module, weights, self._indices).sum()
            loss = loss + self._ridge * parameters[0].square().sum()
            loss.backward()
            return loss.detach()

        optimizer.step(evaluate_loss)
        return copy.deepcopy(self._module).eval()
