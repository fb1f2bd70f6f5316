"""Device selection and transfers."""

from typing import Any

import torch
from torch import Tensor

from depstat.backend import Array

CPU = torch.device("cpu")
# Below this many rows processed by a fit, initializing CUDA takes longer than the CPU's training.
MIN_CUDA_WORKLOAD = 9_000_000
MIN_CUDA_INFERENCE_ROWS = 200_000


def select_device(device: Any, workload: float) -> torch.device:
    """Resolve `device`. `workload` is the number of rows that all training steps process."""
    if isinstance(device, str) and device == "auto":
        device = "cuda" if workload >= MIN_CUDA_WORKLOAD and torch.cuda.is_available() else "cpu"
    try:
        return torch.zeros(1, device=device).device
    except (AssertionError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"`device` is {device!r}, which torch cannot use: {str(error).splitlines()[0]}. "
            'Use "auto", "cpu" or an available "cuda" device.'
        ) from error


def select_inference_device(device: Any, row_count: int) -> torch.device:
    """Return the CUDA device that `device` allows if the data are large, and otherwise the CPU.

    Inference alone does not repay the initialization of CUDA, so it never triggers it.
    """
    if row_count < MIN_CUDA_INFERENCE_ROWS or not torch.cuda.is_initialized():
        return CPU
    requested = torch.device("cuda" if device == "auto" else device)
    is_usable = requested.type == "cuda" and (requested.index or 0) < torch.cuda.device_count()
    return requested if is_usable else CPU


def convert_to_array(values: Tensor) -> Array:
    """Return a CPU tensor as a numpy array, whose operations are faster, and any other as is."""
    return values.numpy() if values.is_cpu else values


def transfer_async(values: Tensor, device: torch.device) -> Tensor:
    """Copy a CPU tensor to `device` without waiting for the kernels that are queued on it."""
    if device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)
