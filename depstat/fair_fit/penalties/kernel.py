"""The interface of a differentiable measure.

Shapes: n rows, k scores, d attribute columns, c strata of the target, and p or q features.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from depstat.fair_fit.penalties.ranks import compute_midranks, compute_windows
from depstat.measures.protocols import PenaltySpec


class PenaltyInputs(NamedTuple):
    """The part of a batch that involves no prediction. Rows run along the last axis."""

    attributes: Tensor  # (d, n)
    weights: Tensor  # (n,), with 0 for a row to ignore
    strata: Tensor | None = None  # (c, n) membership
    target: Tensor | None = None  # (n,) values of a continuous target, instead of `strata`
    has_only_groups: bool = False  # whether every attribute column is known to be binary
    reliable_group_size: int = 10  # a smaller group has less than its full weight


class PenaltyState(NamedTuple):
    """What a kernel precomputes from its inputs. Rows run along the last axis."""

    attributes: Tensor
    strata: Tensor  # (c, n) weights

    def pack_rows(self) -> "PenaltyState":
        """Store each row contiguously, which makes `take` several times faster."""
        return PenaltyState(*(part.movedim(-1, 0).contiguous().movedim(0, -1) for part in self))

    def take(self, indices: Tensor) -> "PenaltyState":
        return PenaltyState(
            *(part.movedim(-1, 0).index_select(0, indices).movedim(0, -1) for part in self)
        )


def compute_stratum_weights(strata: Tensor) -> Tensor:
    """Weigh the strata equally, except those with few rows."""
    row_counts = strata.sum(-1)
    reliability = (row_counts - 1).clamp_min(0) / (row_counts + 20)
    return reliability / reliability.sum().clamp_min(1e-6)


class PenaltyKernel(ABC):
    """Evaluates a `PenaltySpec`. No shape depends on the values, so a CUDA graph can capture it."""

    window_count = 9
    """The number of overlapping strata that replace a continuous target."""
    max_training_rows = 2**62
    is_additive = False
    """Whether the penalty is a sum over the (d, q) features of the attributes."""

    def __init__(self, spec: PenaltySpec) -> None:
        self.spec = spec

    @torch.no_grad()
    def prepare_state(self, inputs: PenaltyInputs) -> PenaltyState:
        strata = inputs.weights[None]
        if inputs.target is not None:
            ranks = compute_midranks(inputs.target, inputs.weights)
            strata = strata * compute_windows(ranks, self.window_count)
        elif inputs.strata is not None:
            strata = strata * inputs.strata
        return PenaltyState(self._encode_attributes(inputs, strata), strata)

    def compute_penalty(self, scores: Tensor, state: PenaltyState) -> Tensor:
        """Return the (models,) penalties of (models, n, k) scores.

        A penalty is a mean over the scores and strata, of a sum over the attribute columns.
        """
        values = self._evaluate_strata(scores.mT.flatten(0, 1), *state).sum(-1)
        values = (compute_stratum_weights(state.strata)[:, None] * values).sum(0)
        return values.unflatten(0, (len(scores), -1)).mean(-1)

    def _encode_attributes(self, inputs: PenaltyInputs, strata: Tensor) -> Tensor:
        return inputs.attributes

    @abstractmethod
    def _evaluate_strata(self, scores: Tensor, attributes: Tensor, strata: Tensor) -> Tensor:
        """Return the (c, k, d) values of (k, n) scores."""
