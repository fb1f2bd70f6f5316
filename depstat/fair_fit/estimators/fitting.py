"""The training runs of a predictor: by gradient descent on the penalized loss."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from depstat.backend import FloatArray
from depstat.fair_fit.estimators import modules
from depstat.fair_fit.estimators.objective import PredictorObjective, prepare_penalty_states
from depstat.fair_fit.estimators.preparation import PreparedFit
from depstat.fair_fit.training.global_state import isolate_training
from depstat.fair_fit.training.solvers import AdamSolver, LBFGSSolver, Solver
from depstat.fair_fit.training.trainer import Checkpoint, Evaluation, Schedule, train_models
from depstat.fairness.fitting.decisions import select_limited_outputs

INITIAL_STRENGTH = 2.0
# At a limit of 0.1, a larger strength only fits the sampling noise of the validation rows.
MAX_STRENGTH = 20.0
VIOLATION_WEIGHT = INITIAL_STRENGTH * 0.1**2
BATCH_NORM_BATCH_COUNT = 16


class PredictorTrainer:
    """Trains the modules of `estimator` on one split, with the data on `device`."""

    def __init__(self, estimator: Any, prepared: PreparedFit, device: torch.device) -> None:
        self._estimator, self._prepared, self._device = estimator, prepared, device
        self._is_user_module = isinstance(estimator.model, nn.Module)
        self.constraint = prepared.constraint.take(prepared.evaluation_indices)
        with self._isolate():
            self._training, self._validation = self._build_objectives()

    def train_strength(self, strength: float, *, is_baseline: bool = False) -> Checkpoint:
        schedule = self._create_schedule()
        if is_baseline:
            schedule = replace(schedule, n_iter_no_change=2, warm_up_round_count=0)
        with self._isolate() as generator:
            solver = self._create_solver(self._training, generator)
            progress = self._estimator.progress and not is_baseline
            return train_models(
                solver, self._evaluate_losses, [strength], schedule, progress=progress
            )[0]

    def search_strength(self) -> Checkpoint:
        """Raise the strength while the validation rows violate a limit, and otherwise lower it."""
        limits = self.constraint.limits
        limit = min(limits.get_limit(v.attribute_names) or 1 for v in self.constraint.variables)
        max_strength = MAX_STRENGTH * max(1, (0.1 / limit) ** 2)
        schedule = replace(self._create_schedule(), adapt_strength=True, max_strength=max_strength)

        def evaluate_model(module: nn.Module, strengths: list[float]) -> list[Evaluation]:
            outputs = self._compute_validation_outputs(module)
            loss = self._validation.compute_output_loss(
                outputs, None, self._validation.row_indices
            ).item()
            if not np.isfinite(loss):
                return [Evaluation(loss)]
            scores = self._estimator._convert_to_scores(outputs[0])
            limited = select_limited_outputs(scores, self._estimator.threshold_)
            return [Evaluation(loss, self.constraint.evaluate_outputs(limited).limit_ratio)]

        with self._isolate() as generator:
            solver = self._create_solver(self._training, generator)
            progress = self._estimator.progress
            (best,) = train_models(
                solver, evaluate_model, [INITIAL_STRENGTH], schedule, progress=progress
            )
        return best

    @contextmanager
    def _isolate(self) -> Iterator[torch.Generator]:
        options = {"uses_global_generator": self._is_user_module}
        with isolate_training(self._prepared.seed, self._device, **options) as generator:
            yield generator

    def _build_objectives(self) -> tuple[PredictorObjective, PredictorObjective]:
        prepared, estimator = self._prepared, self._estimator

        def transfer(values: FloatArray) -> Tensor:
            return torch.from_numpy(values).to(self._device)

        features, row_indices = (
            transfer(prepared.features).contiguous(),
            transfer(prepared.row_indices),
        )
        subsets = [transfer(prepared.split.training), transfer(prepared.evaluation_indices)]
        # The validation rows are a sample in proportion to their weights, so they need none.
        weights = [
            None if prepared.weights is None else transfer(prepared.weights)[subsets[0]].float(),
            None,
        ]
        targets, target = prepared.targets.to(self._device), prepared.constraint.target
        assert target is not None
        states = prepare_penalty_states(
            prepared.kernel, prepared.criterion, prepared.attributes, target, subsets, weights
        )
        training, validation = (
            PredictorObjective(
                features=features,
                row_indices=row_indices[indices],
                targets=targets[indices],
                weights=subset_weights,
                kernel=prepared.kernel,
                state=state,
                compute_row_losses=estimator._compute_row_losses,
                compute_penalty_scores=partial(
                    estimator._compute_penalty_scores, kernel=prepared.kernel
                ),
            )
            for indices, subset_weights, state in zip(subsets, weights, states, strict=True)
        )
        return training, validation.compact_features()

    def _create_schedule(self) -> Schedule:
        round_count = self._prepared.plan.round_count
        schedule = Schedule(
            round_count=round_count,
            n_iter_no_change=8,
            warm_up_round_count=round_count // 15,
            violation_weight=VIOLATION_WEIGHT,
        )
        if self._estimator._is_linear():
            return replace(schedule, n_iter_no_change=5, adaptation_rate=1.5, warm_up_round_count=1)
        return schedule

    def _create_solver(self, objective: PredictorObjective, generator: torch.Generator) -> Solver:
        estimator = self._estimator
        module, width = estimator._build_module(generator), estimator._get_input_width()
        if self._is_user_module:
            modules.check_output_range(module, width)
            if self._device.type == "cuda" and modules.has_python_state(module, width):
                objective = replace(objective, is_capturable=False)
        module = module.to(self._device)
        if estimator._is_linear():
            return LBFGSSolver(module, objective, ridge=0.5 / objective.row_count)
        return AdamSolver(
            module,
            objective,
            generator,
            batch_size=estimator.batch_size,
            step_count=self._prepared.plan.steps_per_round,
            learning_rate=estimator.learning_rate,
            weight_decay=estimator.weight_decay,
        )

    @torch.no_grad()
    def _compute_validation_outputs(self, module: nn.Module) -> Tensor:
        # The running statistics of batch normalization belong to the last step, not the average.
        batch_size, width = self._estimator.batch_size, self._estimator.n_outputs_
        update_bn(self._training.iter_feature_batches(batch_size, BATCH_NORM_BATCH_COUNT), module)
        return modules.compute_chunked_outputs(module, self._validation.features, width)

    def _evaluate_losses(self, module: nn.Module, strengths: list[float]) -> list[Evaluation]:
        outputs = self._compute_validation_outputs(module)
        weights = outputs.new_tensor(strengths) if any(strengths) else None
        losses = self._validation.compute_output_loss(
            outputs, weights, self._validation.row_indices
        )
        # Without validation rows, all finite losses tie, so the last round is kept.
        has_validation_rows = len(self._prepared.split.validation) > 0
        return list(map(Evaluation, (losses * has_validation_rows).tolist()))
