"""Isolation of a fit from torch's global settings and random state, and from other fits."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import RLock
from typing import Any

import torch
from torch.backends import cuda, cudnn, mkldnn

from depstat.fair_fit.penalties.precision import disable_autocast, has_reduced_precision
from depstat.fair_fit.training.devices import CPU
from depstat.parallel import SharedOverride

# The global generators and CUDA graph capture support one user at a time.
_exclusive_lock = RLock()


def _override_backend_flags(restore_stack: ExitStack) -> None:
    """Select full float32 precision and deterministic convolutions."""
    overrides: list[tuple[Any, str, Any]] = [
        (cudnn, "benchmark", False),
        (cudnn, "deterministic", True),
        (cudnn.conv, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
    ]
    for backend, name, value in overrides:
        restore_stack.callback(setattr, backend, name, getattr(backend, name))
        setattr(backend, name, value)
    if has_reduced_precision("cpu") or has_reduced_precision("cuda"):
        for backend in (cuda.matmul, mkldnn.matmul):  # type: ignore[attr-defined]
            restore_stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        try:
            precision = torch.get_float32_matmul_precision()
        except RuntimeError:  # only the per-backend flags were set
            precision = "highest"
        restore_stack.callback(torch.set_float32_matmul_precision, precision)
        torch.set_float32_matmul_precision("highest")


_backend_override = SharedOverride(_override_backend_flags)


@contextmanager
def use_standard_settings(device: torch.device) -> Iterator[None]:
    """Disable autocast, reduced precision and any default device, and restore them on exit."""
    with _backend_override.hold_settings(), ExitStack() as stack:
        stack.enter_context(disable_autocast(device))
        stack.enter_context(disable_autocast(CPU))
        if torch.get_default_device() != CPU:  # the context adds overhead to every operator
            stack.enter_context(CPU)
        yield


@contextmanager
def seed_global_generators(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators for exclusive use, and restore their state on exit."""
    cuda_indices = [device.index] if device.type == "cuda" else []
    with _exclusive_lock, torch.random.fork_rng(cuda_indices, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        for index in cuda_indices:
            torch.cuda.default_generators[index].manual_seed(seed)
        yield


@contextmanager
def isolate_training(
    seed: int, device: torch.device, *, uses_global_generator: bool = False
) -> Iterator[torch.Generator]:
    """Set up a fit, and yield the CPU generator of its initial weights, batches and noise.

    The generator is private, so fits can run in parallel threads. A user's module draws from the
    global generators, as dropout does, so those fits run one at a time, like fits on CUDA.
    """
    with ExitStack() as stack:
        if uses_global_generator or device.type == "cuda":
            stack.enter_context(seed_global_generators(seed, device))
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        stack.enter_context(use_standard_settings(device))
        stack.enter_context(torch.enable_grad())
        if uses_global_generator:
            yield torch.default_generator
        else:
            yield torch.Generator(CPU).manual_seed(seed)
