"""The training loop: rounds of optimization, with early stopping and a search for the strength."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import nn

from depstat.fair_fit.training.solvers import Solver
from depstat.parallel import create_progress_bar

# Slightly under the limit, so that most rounds satisfy it.
TARGET_LIMIT_RATIO = 0.96


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The number of rounds, and how the strength changes between them.

    With `adapt_strength`, the strength rises while the limit is violated and falls otherwise, by a
    factor whose logarithm is proportional to `adaptation_rate`. Training runs up to twice
    `round_count` rounds while no checkpoint satisfies the limit. The warm-up rounds have no
    penalty, because the ranks of random scores give uninformative gradients.

    Among checkpoints that violate the limit, `violation_weight` is the loss that one unit of the
    squared ratio is worth. The default selects the one closest to the limit.
    """

    round_count: int
    n_iter_no_change: int
    adapt_strength: bool = False
    max_strength: float = 500.0
    violation_weight: float = 1e12
    adaptation_rate: float = 1.0
    warm_up_round_count: int = 0


class Evaluation(NamedTuple):
    """A model's validation loss, and the ratio of its constrained value to the limit."""

    loss: float
    limit_ratio: float = 0.0

    def get_sort_key(self, violation_weight: float) -> tuple[bool, float]:
        if self.limit_ratio <= 1:
            return False, self.loss
        return True, self.loss + violation_weight * (self.limit_ratio**2 - 1)


class Checkpoint(NamedTuple):
    module: nn.Module
    strength: float
    evaluation: Evaluation
    round_number: int


def compute_update_factor(limit_ratio: float) -> float:
    """Return the factor for the weight of a penalty: above 1 if its limit is violated."""
    return float(np.clip(limit_ratio / TARGET_LIMIT_RATIO, np.exp(-0.4), np.exp(0.7)))


class _Search:
    """The strength, best checkpoint and stopping state of one model."""

    def __init__(self, strength: float, schedule: Schedule) -> None:
        self.strength, self._schedule = strength, schedule
        self._strength_bounds = strength / 1e3, schedule.max_strength
        self._stale_round_count = 0
        self.best: Checkpoint | None = None
        self.is_finished = False

    def record_round(self, round_number: int, module: nn.Module, evaluation: Evaluation) -> None:
        if not math.isfinite(evaluation.loss):
            raise ValueError(
                f"The loss became {evaluation.loss} in round {round_number}. Lower `learning_rate` "
                "or `strength`, and check that a custom `model` returns finite outputs."
            )
        weight = self._schedule.violation_weight
        key = evaluation.get_sort_key(weight)
        if self.best is None or key <= self.best.evaluation.get_sort_key(weight):
            self.best = Checkpoint(module, self.strength, evaluation, round_number)
        best, schedule = self.best.evaluation, self._schedule
        self._stale_round_count = 0 if evaluation.loss <= best.loss else self._stale_round_count + 1
        self.is_finished = best.limit_ratio <= 1 and (
            round_number >= schedule.round_count
            or self._stale_round_count >= schedule.n_iter_no_change
        )
        if schedule.adapt_strength:
            factor = compute_update_factor(evaluation.limit_ratio) ** schedule.adaptation_rate
            self.strength = float(np.clip(self.strength * factor, *self._strength_bounds))


def train_models(
    solver: Solver,
    evaluate_models: Callable[[nn.Module, list[float]], list[Evaluation]],
    initial_strengths: list[float],
    schedule: Schedule,
    *,
    progress: bool,
) -> list[Checkpoint]:
    """Train one model for each initial strength, and return each model's best checkpoint.

    The best checkpoint has the lowest loss among those that satisfy the limit, or else the lowest
    loss plus weighted violation. Ties go to the later round.
    """
    searches = [_Search(strength, schedule) for strength in initial_strengths]
    with create_progress_bar(schedule.round_count, "rounds", progress) as progress_bar:
        for _ in range(schedule.warm_up_round_count):
            solver.run_round([0.0] * len(searches))
        for round_number in range(1, 2 * schedule.round_count + 1):
            strengths = [search.strength for search in searches]
            module = solver.run_round(strengths)
            for search, result in zip(searches, evaluate_models(module, strengths), strict=True):
                if not search.is_finished:
                    search.record_round(round_number, module, result)
            progress_bar.update()
            if all(search.is_finished for search in searches):
                break
    return [search.best for search in searches if search.best is not None]
