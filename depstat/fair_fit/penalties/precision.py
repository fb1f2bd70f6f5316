"""Floating-point precision that does not depend on torch's global settings."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.backends import cuda, mkldnn


def has_reduced_precision(device_type: str) -> bool:
    """Whether float32 matrix products may round their inputs to TF32 or bfloat16."""
    backend: Any = {"cpu": mkldnn, "cuda": cuda}.get(device_type)
    return backend is not None and backend.matmul.fp32_precision in ("tf32", "bf16")


# `torch.compile` cannot trace the flag. `torch.compiler.assume_constant_result` sets this attribute
# too, but it imports the compiler, which takes a second.
has_reduced_precision._dynamo_marked_constant = True  # type: ignore[attr-defined]


def promote_dtype(values: Tensor) -> torch.dtype:
    return torch.promote_types(values.dtype, torch.float32)


def select_matmul_dtype(values: Tensor) -> torch.dtype:
    """Return a dtype whose matrix products have at least float32 precision.

    Changing the global flag would not suffice, because the caller runs the backward pass.
    """
    return torch.float64 if has_reduced_precision(values.device.type) else promote_dtype(values)


def disable_autocast(device: torch.device) -> AbstractContextManager[Any]:
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()
