"""The recent rows of a training loop, which extend a small batch."""

import torch
from torch import Tensor, nn


class BatchMemory:
    """The last `size` rows of `parts`: the (n, k) scores, followed by the columns of the data.

    The shapes are constant, so a compiled step is not recompiled as the memory fills. Until then it
    is padded with rows of missing data, which a penalty ignores.
    """

    def __init__(self, parts: list[Tensor], size: int) -> None:
        batch = torch.cat(parts, 1).detach()
        # Copies of real scores keep the padding within their range.
        self._rows = batch[torch.arange(size, device=batch.device) % len(batch)].nan_to_num(0, 0, 0)
        self._rows[:, parts[0].shape[1] :] = torch.nan
        self._row_count = batch.new_zeros(())

    def is_compatible(self, parts: list[Tensor], size: int) -> bool:
        rows, shape = self._rows, (size, sum(part.shape[1] for part in parts))
        return (
            rows.shape == shape and rows.dtype == parts[0].dtype and rows.device == parts[0].device
        )

    def extend_batch(self, parts: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """Return `parts` followed by earlier rows, and the number of rows that are not padding.

        The gradient of the scores is scaled as if every row had one. The batch is then stored.
        """
        (batch_size, width), size = parts[0].shape, len(self._rows)
        rows = torch.cat([torch.cat(parts, 1).detach(), self._rows[: size - batch_size]])
        row_count = (self._row_count + batch_size).clamp_max(size)
        scores, *columns = rows.split([part.shape[1] for part in parts], 1)
        # A step that overflowed, as under a gradient scaler, must not affect the following ones.
        stored = torch.where(scores.isfinite().all(1, keepdim=True), rows, torch.nan)
        # No update is in place, because a compiled backward pass may read the old tensors again.
        self._rows = torch.cat([stored[:, :width].nan_to_num(), stored[:, width:]], 1)
        self._row_count = row_count
        gradient = (parts[0] - parts[0].detach()) * (row_count / batch_size)
        scores = scores + nn.functional.pad(gradient, (0, 0, 0, size - batch_size))
        return [scores, *columns], row_count
