"""The penalized loss of a predictor on a fixed set of rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from depstat.data import Column
from depstat.fair_fit.estimators.modules import compute_outputs
from depstat.fair_fit.penalties.kernel import PenaltyInputs, PenaltyKernel, PenaltyState
from depstat.fairness.criteria import TrainingCriterion
from depstat.fairness.labels import encode_attribute, has_groups

MIN_PENALTY_ROWS = 4096  # the ranks and moments of fewer rows give biased, noisy gradients
RELIABLE_GROUP_SIZE = 100  # a network can memorize the rows of a smaller group
MAX_STATE_ENTRIES = 5 * 10**7  # rows times strata times attribute columns


@dataclass(frozen=True, kw_only=True)
class PredictorObjective:
    """The task loss plus a multiple of the penalty.

    `row_indices` selects this objective's rows from `features`. `targets` and `state` hold only
    those rows. `state` is None if there is no sensitive attribute.
    """

    features: Tensor
    row_indices: Tensor
    targets: Tensor
    weights: Tensor | None
    kernel: PenaltyKernel
    state: PenaltyState | None
    compute_row_losses: Callable[[Tensor, Tensor], Tensor]
    compute_penalty_scores: Callable[[Tensor], Tensor]
    is_capturable: bool = True

    @property
    def row_count(self) -> int:
        return len(self.row_indices)

    def get_features(self, indices: Tensor) -> Tensor:
        return self.features.index_select(0, self.row_indices.index_select(0, indices))

    def iter_feature_batches(self, batch_size: int, max_batch_count: int) -> Iterator[Tensor]:
        row_indices = self.row_indices[: batch_size * max_batch_count]
        for indices in row_indices.tensor_split(math.ceil(len(row_indices) / batch_size)):
            yield self.features.index_select(0, indices)

    def compact_features(self) -> Self:
        """Return the objective with a copy of its own rows as `features`."""
        indices = torch.arange(self.row_count, device=self.row_indices.device)
        return replace(self, features=self.get_features(indices), row_indices=indices)

    def draw_inputs(self, batch_size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        """Draw a separate, larger batch for the penalty if `batch_size` is too small for it."""
        size = min(MIN_PENALTY_ROWS, self.row_count, self.kernel.max_training_rows)
        if self.state is None or 4 * batch_size >= size:
            return ()
        if self.row_count > 8 * size:  # few rows repeat, and a permutation would be slow
            return (torch.randint(self.row_count, (size,), generator=generator, device="cpu"),)
        return (torch.randperm(self.row_count, generator=generator, device="cpu")[:size],)

    def compute_loss(
        self, module: nn.Module, strengths: Tensor | None, indices: Tensor, *inputs: Tensor
    ) -> Tensor:
        width = self.targets.shape[1]
        outputs = compute_outputs(module, self.get_features(indices), width)
        if strengths is None or not inputs:
            return self.compute_output_loss(outputs, strengths, indices)
        penalty_outputs = compute_outputs(module, self.get_features(inputs[0]), width)
        penalties = self._compute_penalties(penalty_outputs, strengths, inputs[0])
        return self.compute_output_loss(outputs, None, indices) + penalties

    def compute_output_loss(
        self, outputs: Tensor, strengths: Tensor | None, indices: Tensor
    ) -> Tensor:
        """Return the (models,) losses of the (models, n, k) outputs for the rows `indices`."""
        losses = self.compute_row_losses(outputs, self.targets.index_select(0, indices))
        if self.weights is not None:
            losses = losses * self.weights.index_select(0, indices)
        if strengths is None or self.state is None:
            return losses.mean(-1)
        return losses.mean(-1) + self._compute_penalties(outputs, strengths, indices)

    def _compute_penalties(self, outputs: Tensor, strengths: Tensor, indices: Tensor) -> Tensor:
        assert self.state is not None
        if len(indices) > self.kernel.max_training_rows:
            indices = indices[: self.kernel.max_training_rows]
            outputs = outputs[:, : len(indices)]
        scores, state = self.compute_penalty_scores(outputs), self.state.take(indices)
        strengths = strengths.to(outputs.dtype)
        return strengths * self.kernel.compute_penalty(scores, state)


def prepare_penalty_states(
    kernel: PenaltyKernel,
    criterion: TrainingCriterion,
    attributes: list[Column],
    target: Column,
    subsets: list[Tensor],
    weights: list[Tensor | None],
) -> list[PenaltyState | None]:
    """Prepare the penalty once for each subset of row indices, on the device of those indices."""
    if not attributes:
        return [None] * len(subsets)
    widths = [a.n_levels if has_groups(a) and a.n_levels > 2 else 1 for a in attributes]
    strata, values = criterion.stratify_column(target)
    stratum_count = (
        kernel.window_count if values is not None else 1 if strata is None else len(strata)
    )
    if len(subsets[0]) * sum(widths) * stratum_count > MAX_STATE_ENTRIES:
        raise ValueError(
            f"`sensitive_features` encodes to {sum(widths)} columns of {len(subsets[0]):,} rows; "
            f"the limit is {MAX_STATE_ENTRIES // stratum_count:,} values. Merge groups, or use "
            "fewer rows."
        )
    encoded = np.hstack([encode_attribute(attribute) for attribute in attributes]).T
    has_only_groups = all(has_groups(attribute) for attribute in attributes)
    arrays = [encoded, strata, values]
    tensors = [a if a is None else torch.from_numpy(a).to(subsets[0].device) for a in arrays]
    states: list[PenaltyState | None] = []
    for indices, row_weights in zip(subsets, weights, strict=True):
        parts: list[Any] = [t if t is None else t[..., indices].float() for t in tensors]
        row_weights = torch.ones_like(parts[0][0]) if row_weights is None else row_weights
        inputs = PenaltyInputs(
            parts[0], row_weights, parts[1], parts[2], has_only_groups, RELIABLE_GROUP_SIZE
        )
        states.append(kernel.prepare_state(inputs).pack_rows())
    return states
