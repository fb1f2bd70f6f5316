"""Validation and gathering of the batches from a user's training loop."""

from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor


def read_batch(name: str, values: Any, reference: Tensor) -> Tensor:
    """Return `values` as an (n, d) tensor with the row count and device of `reference`."""
    if not isinstance(values, Tensor):
        try:
            values = torch.tensor(np.asarray(values), device=reference.device)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(
                f"`{name}` is not numeric. Give a tensor, with categories as integer codes or "
                "one-hot columns."
            ) from error
    if values.ndim not in (1, 2) or len(values) != len(reference) or not values.numel():
        raise ValueError(
            f"`{name}` has shape {tuple(values.shape)} in a batch of {len(reference)} rows. "
            "Give (n,) or (n, d), with at least one row."
        )
    return values.to(reference.device).reshape(len(values), -1)


def gather_batches(tensors: list[Tensor]) -> list[Tensor]:
    """Concatenate the (n, d) batches of all processes, if `torch.distributed` is initialized.

    Each process differentiates through its own rows only. DistributedDataParallel averages the
    gradients where they should be summed, so they are multiplied by the number of processes.
    """
    if not (dist.is_available() and dist.is_initialized()) or dist.get_world_size() == 1:
        return tensors
    local, process_count = torch.cat(tensors, dim=1), dist.get_world_size()
    row_counts = local.new_zeros(process_count, dtype=torch.int64)
    row_counts[dist.get_rank()] = len(local)
    dist.all_reduce(row_counts)
    padded = torch.nn.functional.pad(local.detach(), (0, 0, 0, int(row_counts.max()) - len(local)))
    batches = [torch.empty_like(padded) for _ in range(process_count)]
    dist.all_gather(batches, padded)
    batches = [batch[:count] for batch, count in zip(batches, row_counts.tolist(), strict=True)]
    batches[dist.get_rank()] = local.detach() + (local - local.detach()) * process_count
    return list(torch.cat(batches).split([tensor.shape[1] for tensor in tensors], dim=1))
