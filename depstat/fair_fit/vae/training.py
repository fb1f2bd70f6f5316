"""The training of `FairVAE`, whose penalty adapts to a limit on leakage."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from depstat.backend import FloatArray, IntArray
from depstat.fair_fit.estimators.base import TrainingData
from depstat.fair_fit.estimators.objective import prepare_penalty_states
from depstat.fair_fit.penalties.registry import create_kernel
from depstat.fair_fit.training.devices import CPU, select_device
from depstat.fair_fit.training.global_state import isolate_training
from depstat.fair_fit.training.solvers import AdamSolver
from depstat.fair_fit.training.trainer import Evaluation, Schedule, train_models
from depstat.fair_fit.vae import inputs
from depstat.fair_fit.vae.adversary import Adversary
from depstat.fair_fit.vae.autoencoder import Autoencoder
from depstat.fair_fit.vae.leakage_constraint import CodeSampler, LeakageConstraint
from depstat.fair_fit.vae.objective import VAEObjective
from depstat.fairness.criteria import DemographicParity
from depstat.fairness.labels import has_groups
from depstat.measures import Adaptive

# The initial and the largest strength. A larger one makes the noise of the gradients dominate.
DENSITY_STRENGTHS, JOINT_STRENGTHS = (2.0, 500.0), (100.0, 130.0)
MAX_PROBED_ROUNDS = 12  # a probe takes as long as a hundred steps
MAX_IMAGE_BATCH_SIZE = 256
MAX_ALIGNMENT_ROWS = 200_000
MAX_RETENTION_ROWS = 2000
# The CPU time of one row, relative to a row of a predictor.
TABLE_ROW_COST, IMAGE_ROW_COST = 4, 100


def train_autoencoder(
    estimator: Any,
    features: FloatArray,
    data: TrainingData,
    training_indices: IntArray,
    validation_indices: IntArray,
    rng: np.random.Generator,
) -> list[str]:
    """Set `module_`, `strength_` and `leakage_`, and return the notes of the constraint."""
    is_aligned = estimator.beta is None and bool(data.attributes)
    # Alignment alone removes groups from one dimension.
    is_exact = estimator.requires_attribute and all(map(has_groups, data.attributes))
    adapt_strength = is_aligned and not (is_exact and estimator.n_components_ == 1)
    limit = estimator.max_auc if is_aligned else None
    constraint = LeakageConstraint(
        data.attributes, training_indices, validation_indices, limit, estimator.max_r2
    )
    batch_size, learning_rate, row_cost = (
        estimator.batch_size,
        estimator.learning_rate,
        TABLE_ROW_COST,
    )
    if estimator.image_shape_:
        batch_size = min(batch_size, MAX_IMAGE_BATCH_SIZE)
        learning_rate, row_cost = learning_rate / 3, IMAGE_ROW_COST
    plan = estimator._plan_steps(
        len(training_indices), batch_size, default_epoch_count=36, min_step_count=600
    )
    round_count = min(plan.round_count, MAX_PROBED_ROUNDS) if adapt_strength else plan.round_count
    device = select_device(estimator.device, row_cost * plan.workload)

    def create_sampler(module: Autoencoder) -> CodeSampler:
        features, groups = training.features, training.groups
        if is_aligned:
            indices = training.row_indices[:MAX_ALIGNMENT_ROWS]
            module.fit_alignment(features[indices], groups[indices], rng)

        def draw_codes(indices: IntArray) -> FloatArray:
            noise = rng.standard_normal((len(indices), estimator.n_components_))
            return module.draw_codes(features[indices], groups[indices], noise)

        return draw_codes

    def evaluate_model(module: Any, _: list[float]) -> list[Evaluation]:
        loss = _sum_losses(validation, module, batch_size, generator)
        if adapt_strength and math.isfinite(loss):
            report = constraint.evaluate_outputs(create_sampler(module))
            return [Evaluation(loss, report.limit_ratio)]
        # With a fixed `beta`, all finite losses tie, so the last round is kept.
        return [Evaluation(loss if estimator.beta is None else 0 * loss)]

    with isolate_training(int(rng.integers(2**63)), device) as generator:
        training = _build_objective(estimator, features, data, training_indices, device)
        strength, max_strength = DENSITY_STRENGTHS
        if adapt_strength and (estimator.is_embedding_ or not is_exact):
            training = _add_adversary(estimator, training, data, generator)
            strength, max_strength = JOINT_STRENGTHS
        # Without validation rows, one batch suffices to show that the loss is finite.
        validation = replace(training, row_indices=training.row_indices[:batch_size])
        if len(validation_indices):
            indices = torch.from_numpy(validation_indices).to(device)
            validation = replace(training, row_indices=indices)
        solver = AdamSolver(
            estimator._build_module(generator).to(device),
            training,
            generator,
            batch_size=batch_size,
            step_count=plan.round_count * plan.steps_per_round // round_count,
            learning_rate=learning_rate,
        )
        schedule = Schedule(
            round_count=round_count,
            n_iter_no_change=10,
            adapt_strength=adapt_strength,
            max_strength=max_strength,
            warm_up_round_count=int(training.adversary is not None),
        )
        strength = strength if adapt_strength else estimator.beta or 0.0
        (best,) = train_models(
            solver, evaluate_model, [strength], schedule, progress=estimator.progress
        )
        assert isinstance(best.module, Autoencoder)
        sampler = create_sampler(best.module)
        report = constraint.evaluate_outputs(sampler) if len(validation_indices) else None
        estimator.metrics_ = {"retained": _measure_retention(validation, best.module, generator)}
        if report and data.target and has_groups(data.target) and data.target.n_levels == 2:
            probe = replace(constraint, attributes=[data.target], limit=None)
            estimator.metrics_["target_auc"] = probe.evaluate_outputs(sampler).records[0]["auc"]
    estimator.leakage_ = report.records if report else []
    estimator.strength_ = best.strength
    estimator.module_ = best.module.to(CPU, torch.float64)
    return report.get_notes() if report else []


def _build_objective(
    estimator: Any,
    features: FloatArray,
    data: TrainingData,
    indices: IntArray,
    device: torch.device,
) -> VAEObjective:
    def transfer(values: FloatArray) -> Tensor:
        return torch.from_numpy(values).to(device).contiguous()

    row_count, targets = len(data.indices), None
    if estimator.target_encoder_ and data.target:
        encoders = [estimator.target_encoder_]
        targets = transfer(inputs.encode_complete_columns(encoders, [data.target], row_count))
    groups = inputs.encode_complete_columns(estimator.group_encoders_, data.attributes, row_count)
    codes = np.array([attribute.levels.codes for attribute in data.attributes], np.int32)
    return VAEObjective(
        features=transfer(features[data.indices] if row_count < len(features) else features),
        groups=transfer(groups),
        group_codes=transfer(codes.reshape(-1, row_count)),
        targets=targets,
        row_indices=transfer(indices),
        noise_width=estimator.n_components_,
        is_balanced=estimator.beta is None,
    )


def _add_adversary(
    estimator: Any, objective: VAEObjective, data: TrainingData, generator: torch.Generator
) -> VAEObjective:
    """Return the objective with the joint penalty, for any attribute and dense codes."""
    device, criterion = objective.features.device, DemographicParity()
    rows = [torch.arange(len(data.indices), device=device)]
    (state,) = prepare_penalty_states(
        create_kernel(Adaptive(), criterion),
        criterion,
        data.attributes,
        data.attributes[0],
        rows,
        [None],
    )
    assert state is not None
    adversary = Adversary(
        estimator.n_components_, state.attributes.shape[:3].numel(), generator, device
    )
    return replace(objective, state=state, adversary=adversary)


@torch.no_grad()
def _measure_retention(
    objective: VAEObjective, module: Autoencoder, generator: torch.Generator
) -> float:
    """Return the share of the input's variance that the decoder recovers from the codes."""
    indices = objective.row_indices[:MAX_RETENTION_ROWS]
    features, groups = objective.features[indices], objective.groups[indices]
    mean, log_variance = module.encode_features(features, groups)
    noise = objective.draw_inputs(len(indices), generator)[0].to(mean.device)
    outputs = module.decode_codes(mean + (log_variance / 2).exp() * noise, groups)
    error = module.likelihood.compute_squared_errors(outputs, features).mean()
    return (
        float(1 - error / module.likelihood.compute_variance(features))
        if len(indices) > 1
        else np.nan
    )


@torch.no_grad()
def _sum_losses(
    objective: VAEObjective, module: Autoencoder, batch_size: int, generator: torch.Generator
) -> float:
    """Return the unpenalized loss, summed over the rows of `objective`."""
    device = objective.row_indices.device
    # Without the penalty, rows are independent, so a GPU can take several batches at a time.
    chunk_size = batch_size * (1 if device == CPU else 16)
    losses = []
    for indices in torch.arange(objective.row_count, device=device).split(chunk_size):
        noise = objective.draw_inputs(len(indices), generator)[0].to(device)
        losses.append(len(indices) * objective.compute_loss(module, None, indices, noise))
    return float(torch.cat(losses).sum())
