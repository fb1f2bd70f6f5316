"""Array types, and the operations that run on both numpy arrays and torch tensors."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

type FloatArray = NDArray[Any]
type IntArray = NDArray[Any]
type Array = Any
"""A numpy array or a torch tensor."""
type Seed = int | np.random.Generator | np.random.SeedSequence | None

CPU_CHUNK_SIZE = 2**18  # elements of a temporary array that fits the L2 cache
GPU_CHUNK_SIZE = 2**26  # elements that amortize a kernel launch


@dataclass(frozen=True)
class Backend:
    """Where arrays are stored: in numpy if `device` is None, otherwise on that torch device."""

    device: Any = None

    @property
    def chunk_size(self) -> int:
        return CPU_CHUNK_SIZE if self.device is None else _get_device_chunk_size(self.device)

    @property
    def is_accelerator(self) -> bool:
        return self.chunk_size == GPU_CHUNK_SIZE

    def from_numpy(self, values: NDArray[Any]) -> Array:
        if self.device is None:
            return values
        import torch

        return torch.tensor(np.ascontiguousarray(values), device=self.device)


NUMPY = Backend()


def create_backend(device: Any) -> Backend:
    """Return the backend for the user's `device` argument."""
    if device is None:
        return NUMPY
    try:
        import torch
    except ImportError as error:
        raise ImportError("`device` requires torch. Install depstat's `fair` extra.") from error
    try:
        probe = torch.zeros(1, dtype=torch.float64, device=device)
        probe.item()
    except (AssertionError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"`device` is {device!r}, where torch cannot compute in float64: "
            f'{str(error).splitlines()[0]}. Use "cpu", an available "cuda" device, or None.'
        ) from error
    return Backend(probe.device)


@cache
def supports_triton(device: Any) -> bool:
    if device.type != "cuda" or not find_spec("triton"):
        return False
    import torch

    # Triton compiles its launcher with the system's C compiler.
    has_compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return bool(has_compiler) and torch.cuda.get_device_capability(device) >= (8, 0)


def _get_device_chunk_size(device: Any) -> int:
    return CPU_CHUNK_SIZE if str(device) == "cpu" else GPU_CHUNK_SIZE


def get_chunk_size(array: Array) -> int:
    """Return the preferred number of elements of a temporary array on the device of `array`."""
    return _get_device_chunk_size(array.device)


def get_namespace(array: Array) -> Any:
    """Return the array API module for `array`."""
    return np if isinstance(array, np.ndarray | np.generic) else array_namespace(array)


def to_numpy(array: Array) -> NDArray[Any]:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def cast_like(constant: Array, array: Array) -> Array:
    """Return `constant` with the array type, dtype and device of `array`."""
    return get_namespace(array).asarray(constant, dtype=array.dtype, device=array.device)


class Constants:
    """numpy arrays that are copied to each dtype and device once."""

    def __init__(self, *arrays: FloatArray) -> None:
        self._arrays = tuple(np.array(array, order="C") for array in arrays)
        self._copies: dict[tuple[Any, Any], tuple[Array, ...]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Constants, self._arrays

    def cast_like(self, array: Array) -> tuple[Array, ...]:
        key = array.dtype, array.device
        if key not in self._copies:
            self._copies[key] = tuple(cast_like(constant, array) for constant in self._arrays)
        return self._copies[key]


def take_rows(array: Array, indices: Array) -> Array:
    """Return `array[indices]`. numpy's `take` is several times faster than its indexing."""
    return array.take(indices, axis=0) if isinstance(array, np.ndarray) else array[indices]


def iter_chunks(length: int, item_size: int, chunk_size: int = CPU_CHUNK_SIZE) -> Iterator[slice]:
    """Yield slices over `length` items of `item_size` elements, about `chunk_size` at a time."""
    step = max(1, chunk_size // max(1, item_size))
    for start in range(0, length, step):
        yield slice(start, min(start + step, length))
