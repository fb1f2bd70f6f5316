"""A penalty on dependence, for any training loop."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from depstat.fair_fit.penalties.batches import gather_batches, read_batch
from depstat.fair_fit.penalties.joint import compute_joint_penalty
from depstat.fair_fit.penalties.kernel import PenaltyInputs
from depstat.fair_fit.penalties.memory import BatchMemory
from depstat.fair_fit.penalties.precision import (
    disable_autocast,
    promote_dtype,
    select_matmul_dtype,
)
from depstat.fair_fit.penalties.registry import PenaltyMethod, create_kernel, resolve_penalty
from depstat.fairness.comparisons.subgroups import MAX_GROUPS
from depstat.fairness.criteria import create_training_criterion
from depstat.validation import check_count

DEFAULT_MEMORY_SIZE = 2048
VECTOR_MEMORY_SIZE = 1024  # each remembered row is compared with every row of the batch
MAX_SMALL_BATCH_SIZE = 512
MAX_CLASS_SCORE_WIDTH = 4  # up to which each column is also penalized, at a finer resolution


class Penalty(nn.Module):
    """The dependence of a batch of predictions on sensitive attributes, as a differentiable loss.

    Call it as ``penalty(prediction, sensitive, target)`` and add a multiple of it to your loss. It
    sums over the attributes' columns. For a prediction of several columns, such as an embedding,
    "adaptive" measures their joint dependence, and the other methods average over them. In training
    mode under `torch.distributed`, it is computed over the batches of all processes together.

    Parameters
    ----------
    method : {"adaptive", "hgr", "chi2", "dcov", "rdc", "kl"} or measure
        "adaptive" is an unbiased chi-squared divergence of soft ranks, so it can be negative. It
        gives equal weight to the two groups of a binary column. ``Chi2(margins="standard")`` is
        the penalty of Mary et al. (2019), which a network can learn to evade.
    criterion : {"demographic_parity", "equalized_odds", "equal_opportunity"}
        The definition of fairness.
    pos_label : number
        The value of the target that equal opportunity conditions on.
    n_groups : int or sequence, optional
        Declares that `sensitive` holds group codes from 0 to ``n_groups - 1``. For several
        columns, give one count for each, with None for a quantity.
    memory_size : int, optional
        The number of recent rows, including the batch, that ranks and moments are computed from.
        For "adaptive" on batches under 512 rows, the default is 2,048, or 1,024 for more than four
        columns; otherwise it is 0. The memory is used only in training mode for predictions that
        require a gradient, so give each model its own `Penalty`.

    Examples
    --------
    >>> age = torch.linspace(20, 60, 500)
    >>> bool(Penalty()(prediction=(age - 40) ** 2, sensitive=age) > 1)
    True
    """

    def __init__(
        self,
        method: PenaltyMethod = "adaptive",
        *,
        criterion: str = "demographic_parity",
        pos_label: float = 1,
        n_groups: int | Sequence[int | None] | None = None,
        memory_size: int | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(pos_label, int | float):
            raise TypeError(
                f"`pos_label` is {pos_label!r}. Give the number that encodes it in `target`."
            )
        self.measure = resolve_penalty(method, "method")
        self.criterion, self.pos_label, self.n_groups = criterion, pos_label, n_groups
        self._criterion = create_training_criterion(criterion, pos_label)
        self._kernel = create_kernel(self.measure, self._criterion)
        self._group_counts = [
            count if count is None else check_count("n_groups", count, 2, MAX_GROUPS)
            for count in (n_groups if isinstance(n_groups, Sequence) else [n_groups])
        ]
        self._has_checked_codes = False
        self.memory_size = memory_size and check_count("memory_size", memory_size, 0, 10**6)
        self._memory: BatchMemory | None = None

    def extra_repr(self) -> str:  # numpydoc ignore=GL08
        return f"{self.measure!r}, criterion={self.criterion!r}"

    def forward(self, prediction: Tensor, sensitive: Any, target: Any = None) -> Tensor:
        """Compute the penalty of a batch. Rows with NaN in `sensitive` or `target` are ignored.

        Parameters
        ----------
        prediction : tensor of shape (n,) or (n, k)
            The model's outputs.
        sensitive : tensor of shape (n,) or (n, d)
            Quantities as floats, binary or one-hot columns, or the codes that `n_groups` declares.
        target : tensor of shape (n,) or (n, 1), optional
            The true values, which demographic parity ignores. Give more than two unordered
            classes as one-hot columns.

        Returns
        -------
        torch.Tensor
            A scalar.

        Examples
        --------
        >>> region = torch.arange(600) % 3
        >>> bool(Penalty(n_groups=3)((region == 1).float(), region) > 1)
        True
        """
        if not isinstance(prediction, Tensor) or not prediction.ndim:
            raise TypeError("`prediction` is not a batch. Give the model's output, as a tensor.")
        scores = read_batch("prediction", prediction, prediction)
        parts = [scores, self._encode_groups(read_batch("sensitive", sensitive, prediction))]
        if self._criterion.requires_target:
            if target is None:
                raise ValueError(
                    f"`target` is None, and {self.criterion!r} requires it. Pass the true values."
                )
            parts.append(read_batch("target", target, prediction))
        parts = [part.to(select_matmul_dtype(prediction)) for part in parts]
        with disable_autocast(prediction.device):
            parts = gather_batches(parts) if self.training else parts
            batch_size, row_count = len(parts[0]), None
            if self.training and scores.requires_grad and torch.is_grad_enabled():
                parts, row_count = self._extend_batch(parts)
            value = self._evaluate_batch(batch_size, row_count, *parts)
        return value.to(promote_dtype(prediction))

    def _extend_batch(self, parts: list[Tensor]) -> tuple[list[Tensor], Tensor | None]:
        """Return the result of `BatchMemory.extend_batch`, if the batch needs a memory."""
        size, batch_size = self.memory_size, len(parts[0])
        if size is None:
            is_small = self._kernel.is_additive and batch_size < MAX_SMALL_BATCH_SIZE
            is_vector = parts[0].shape[1] > MAX_CLASS_SCORE_WIDTH
            size = (VECTOR_MEMORY_SIZE if is_vector else DEFAULT_MEMORY_SIZE) if is_small else 0
        if size <= batch_size:
            return parts, None
        if self._memory is None or not self._memory.is_compatible(parts, size):
            self._memory = BatchMemory(parts, size)
        return self._memory.extend_batch(parts)

    def _evaluate_batch(
        self, batch_size: int, row_count: Tensor | None, scores: Tensor, *columns: Tensor
    ) -> Tensor:
        is_complete = ~torch.cat(columns, 1).isnan().any(1)
        attributes, *targets = (part.nan_to_num() for part in columns)
        strata, target = self._criterion.stratify_batch(*targets) if targets else (None, None)
        inputs = PenaltyInputs(attributes.T, is_complete.to(scores.dtype), strata, target)
        state, width = self._kernel.prepare_state(inputs), scores.shape[1]
        if width == 1 or not self._kernel.is_additive:
            return self._kernel.compute_penalty(scores[None], state)[0]
        value = compute_joint_penalty(scores, state, batch_size, row_count)
        if width > MAX_CLASS_SCORE_WIDTH:
            return value
        return (value + self._kernel.compute_penalty(scores[None], state)[0]) / 2

    def _encode_groups(self, sensitive: Tensor) -> Tensor:
        """Replace each column of declared codes with one-hot columns, and keep NaN as NaN."""
        width = sensitive.shape[1]
        counts = self._group_counts * (width if self.n_groups is None else 1)
        if len(counts) != width:
            raise ValueError(
                f"`n_groups` is {self.n_groups!r}, and `sensitive` has {width} columns. Give one "
                "count for each column, with None for a quantity."
            )
        # The check reads values, so on an accelerator only the first batch pays for it. A compiled
        # graph cannot read them.
        is_readable = not (sensitive.is_meta or torch.compiler.is_compiling())
        if is_readable and (sensitive.is_cpu or not self._has_checked_codes):
            self._check_codes(sensitive, counts)
            self._has_checked_codes = True
        if self.n_groups is None:
            return sensitive
        blocks = []
        for column, count in zip(sensitive.split(1, dim=1), counts, strict=True):
            if count is not None and count > 2:
                levels = torch.arange(count, device=column.device)
                column = torch.where(column.isnan(), torch.nan, column == levels)
            blocks.append(column)
        return torch.cat(blocks, 1)

    def _check_codes(self, sensitive: Tensor, counts: list[int | None]) -> None:
        if sensitive.dtype == torch.bool:
            return
        if self.n_groups is None and not sensitive.is_floating_point():
            if ((sensitive != sensitive.amin(0)) & (sensitive != sensitive.amax(0))).any():
                raise ValueError(
                    "`sensitive` has integers with more than two values, which could be group "
                    "codes or a quantity. Declare codes with `Penalty(n_groups=...)`, or pass a "
                    "quantity as `sensitive.float()`."
                )
            return
        for column, count in zip(sensitive.T, counts, strict=True):
            if count and ((column < 0) | (column >= count) | (column.float().frac() > 0)).any():
                raise ValueError(
                    f"`sensitive` has a value that is not an integer from 0 to {count - 1}, as "
                    f"`n_groups={self.n_groups!r}` requires. Recode it; NaN marks a missing group."
                )
