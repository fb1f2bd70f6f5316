"""The default fit: networks predict the target and the attributes' basis, for the solver."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from depstat.backend import NUMPY, Array, Backend, FloatArray, IntArray, get_namespace, to_numpy
from depstat.fair_fit.estimators.preparation import PreparedFit, get_batch_size
from depstat.fair_fit.training.devices import CPU
from depstat.fair_fit.training.global_state import isolate_training
from depstat.fair_fit.training.networks import Ensemble, Ramps, StackedMLP, build_mlp
from depstat.fair_fit.training.solvers import AdamSolver
from depstat.fair_fit.training.trainer import Evaluation, Schedule, train_models
from depstat.fairness.comparisons.sampling import thin_by_weight
from depstat.fairness.fitting.constraints import ConstraintReport, DependenceConstraint
from depstat.fairness.fitting.decisions import select_limited_outputs
from depstat.fairness.frontier.basis import build_basis
from depstat.fairness.frontier.levels import LevelMap, apply_level_map
from depstat.fairness.frontier.path import MAX_SOLVER_ROWS, RepairRows, SolverPath, search_strength

FOLD_COUNT = 3
ROUND_COUNT = 10
MAX_EVALUATION_ROWS = 8192
MAX_KNOT_ROWS = 20_000
MAX_POOLED_ROWS = 100_000
MARGIN_FACTORS = 1.4 ** np.array([1, 2, 4, 7, 11])
MAX_MARGIN_COST = 0.02  # of the gain over a constant, as a standard error can be most of it
BASIS_WEIGHT = 0.5  # of the basis's squared error, beside the target's loss


@dataclass(frozen=True)
class FoldObjective:
    """The loss of each network of a stack, on the rows outside its own fold."""

    features: Tensor
    targets: Tensor
    basis: Tensor  # with unit variances
    weights: Tensor
    folds: Tensor
    compute_row_losses: Callable[[Tensor, Tensor], Tensor]
    is_capturable: bool = True

    @property
    def row_count(self) -> int:
        return len(self.features)

    def draw_inputs(self, batch_size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        return ()

    def compute_loss(
        self, module: nn.Module, strengths: Tensor | None, indices: Tensor, *inputs: Tensor
    ) -> Tensor:
        losses, is_own_fold = self._compute_row_losses(module, indices)
        return (losses * ~is_own_fold).mean(1)

    @torch.no_grad()
    def compute_held_out_loss(self, module: nn.Module) -> float:
        indices = torch.arange(min(self.row_count, MAX_EVALUATION_ROWS), device=self.folds.device)
        losses, is_own_fold = self._compute_row_losses(module, indices)
        return (losses * is_own_fold).sum(0).mean().item()

    def _compute_row_losses(self, module: nn.Module, indices: Tensor) -> tuple[Tensor, Tensor]:
        outputs, width = module(self.features.index_select(0, indices)), self.targets.shape[1]
        losses = self.compute_row_losses(outputs[..., :width], self.targets[indices])
        errors = (outputs[..., width:] - self.basis.index_select(0, indices)).square().sum(-1)
        losses = losses + BASIS_WEIGHT * errors / max(self.basis.shape[1], 1) ** 0.5
        is_own_fold = (
            self.folds[indices] == torch.arange(FOLD_COUNT, device=indices.device)[:, None]
        )
        return losses * self.weights[indices], is_own_fold


def build_stack(estimator: Any, ramps: Ramps, generator: torch.Generator) -> StackedMLP:
    input_width = estimator._get_input_width() + len(ramps.columns)
    network = build_mlp(
        input_width, estimator.hidden, estimator.n_outputs_ + estimator.basis_width_, generator
    )
    return StackedMLP(network, FOLD_COUNT)


class FrontierFit:
    """Trains the `module_` of `estimator`, and then finds its level map for any strength.

    The solver sees the mean of the networks, as new rows do. Their noisier out-of-fold outputs
    would understate the dependence.
    """

    def __init__(self, estimator: Any, prepared: PreparedFit, device: torch.device) -> None:
        self._estimator, self._prepared, split = estimator, prepared, prepared.split
        backend = NUMPY if device == CPU else Backend(device)
        basis = build_basis(
            prepared.constraint.take(split.training), self._take_weights(split.training), backend
        )
        scales, estimator.basis_width_ = get_namespace(basis).std(basis, axis=0), basis.shape[1]
        estimator._load_module(self._train_ensemble(basis / scales.clip(1e-9), device))
        solved = split.training[:MAX_SOLVER_ROWS]
        self._inputs, self._validation_inputs = (
            self._compute_inputs(rows, device) for rows in (solved, split.validation)
        )
        width, self._targets = (
            estimator.n_outputs_,
            estimator._convert_targets(prepared.targets[solved]),
        )
        rows = RepairRows(
            scores=to_numpy(self._inputs[:, :width]),
            predictors=self._inputs[:, width:],
            regression=np.diag(to_numpy(scales)),
            basis=basis[: len(solved)],
            targets=self._targets,
            weights=self._take_weights(solved),
            threshold=estimator.threshold_,
            is_regression=not hasattr(estimator, "classes_"),
        )
        self._path = SolverPath(rows)
        self._maps: dict[float, LevelMap | None] = {0.0: None}
        self._reports: dict[float, ConstraintReport] = {}
        self.constraint = prepared.constraint.take(split.validation)

    def get_level_map(self, strength: float) -> LevelMap | None:
        if strength not in self._maps:
            self._maps[strength] = self._path.solve(strength)
        return self._maps[strength]

    def compute_validation_scores(self, strength: float) -> FloatArray:
        return self._transform(self._validation_inputs, strength)

    def evaluate_validation_rows(self, strength: float) -> ConstraintReport:
        return self.constraint.evaluate_outputs(self._compute_validation_outputs(strength))

    def _compute_validation_outputs(self, strength: float) -> Any:
        scores = self.compute_validation_scores(strength)
        return select_limited_outputs(scores, self._estimator.threshold_)

    def search_strength(self) -> float:
        """Return the weakest strength that passes on all rows and that held-out rows confirm.

        That model is at its limit, so half of all new samples would fail it. If it is "within", the
        strength rises while the error stays within one standard error (Breiman et al. 1984).
        """

        def compute_ratio(strength: float) -> float:
            if (ratio := self.evaluate_pooled_rows(strength).limit_ratio) > 1:
                return ratio
            outputs = self._compute_validation_outputs(strength)
            return max(ratio, self.constraint.compute_confirmation_ratio(outputs))

        if compute_ratio(0.0) <= 1:
            return 0.0
        strength = search_strength(compute_ratio)
        if any(r["verdict"] != "within" for r in self.evaluate_pooled_rows(strength).records):
            return strength
        errors = self._compute_squared_errors(strength)
        gain = self._targets.var(0).sum() - errors.mean()
        max_error = errors.mean() + min(errors.std() / len(errors) ** 0.5, MAX_MARGIN_COST * gain)
        for candidate in (strength * MARGIN_FACTORS).tolist():
            if self._compute_squared_errors(candidate).mean() > max_error:
                break
            strength = candidate if compute_ratio(candidate) <= 1 else strength
        return strength

    def _compute_squared_errors(self, strength: float) -> FloatArray:
        return ((self._transform(self._inputs, strength) - self._targets) ** 2).sum(1)

    def evaluate_pooled_rows(self, strength: float) -> ConstraintReport:
        """Evaluate training and validation rows together, which resolves smaller subgroups."""
        if strength not in self._reports:
            constraint, inputs = self._pooled_rows
            outputs = select_limited_outputs(
                self._transform(inputs, strength), self._estimator.threshold_
            )
            self._reports[strength] = constraint.evaluate_outputs(outputs)
        return self._reports[strength]

    @cached_property
    def _pooled_rows(self) -> tuple[DependenceConstraint, Array]:
        split, rng = self._prepared.split, np.random.default_rng(self._prepared.seed)
        training = split.training[: min(len(self._inputs), MAX_POOLED_ROWS)]
        positions = thin_by_weight(np.arange(len(training)), self._take_weights(training), rng)
        constraint = self._prepared.constraint.take(np.r_[training[positions], split.validation])
        parts = [self._inputs[positions], self._validation_inputs]
        return constraint, get_namespace(self._inputs).concat(parts)

    def _transform(self, inputs: Array, strength: float) -> FloatArray:
        return apply_level_map(self.get_level_map(strength), inputs, self._estimator.n_outputs_)

    def _take_weights(self, indices: IntArray) -> FloatArray | None:
        return None if self._prepared.weights is None else self._prepared.weights[indices]

    def _compute_inputs(self, indices: IntArray, device: torch.device) -> Array:
        base_scores = self._prepared.base_scores
        features = self._prepared.get_features(indices, device)
        return self._estimator._compute_inputs(
            features, None if base_scores is None else base_scores[indices], device
        )

    def _train_ensemble(self, basis: Array, device: torch.device) -> nn.Module:
        estimator, prepared, rows = self._estimator, self._prepared, self._prepared.split.training
        weights, clusters = self._take_weights(rows), prepared.attributes[0].design.clusters
        keys = (
            np.arange(len(rows))
            if clusters is None
            else np.unique(clusters[rows], return_inverse=True)[1]
        )
        with isolate_training(prepared.seed, device, uses_global_generator=False) as generator:
            features = prepared.get_features(rows, device)
            ramps = Ramps.fit_features(features[:MAX_KNOT_ROWS].cpu().numpy()).to(device)
            tensors = (
                ramps(features),
                prepared.targets[rows],
                torch.as_tensor(basis),
                torch.from_numpy(np.ones(len(rows)) if weights is None else weights).float(),
                torch.from_numpy(keys % FOLD_COUNT),
            )
            features, targets, scaled, row_weights, folds = (
                t.to(device).contiguous() for t in tensors
            )
            objective = FoldObjective(
                features, targets, scaled, row_weights, folds, estimator._compute_row_losses
            )
            step_count = prepared.plan.round_count * prepared.plan.steps_per_round
            solver = AdamSolver(
                build_stack(estimator, ramps, generator).to(device),
                objective,
                generator,
                batch_size=get_batch_size(estimator),
                step_count=max(step_count // ROUND_COUNT, 1),
                learning_rate=estimator.learning_rate,
                weight_decay=estimator.weight_decay,
            )
            (best,) = train_models(
                solver,
                lambda module, _: [Evaluation(objective.compute_held_out_loss(module))],
                [0.0],
                Schedule(round_count=min(ROUND_COUNT, step_count), n_iter_no_change=2),
                progress=estimator.progress,
            )
        return Ensemble(ramps, best.module)
