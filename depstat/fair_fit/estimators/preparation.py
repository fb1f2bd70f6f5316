"""The steps of a predictor's fit that precede training: validation, encoding and splitting."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing
from torch import Tensor, nn

from depstat.backend import FloatArray, IntArray
from depstat.data import Column
from depstat.data.containers import check_aligned, split_columns
from depstat.fair_fit.estimators.base import StepPlan, TrainingData
from depstat.fair_fit.options import check_number
from depstat.fair_fit.penalties.kernel import PenaltyKernel
from depstat.fair_fit.penalties.registry import create_kernel, resolve_penalty
from depstat.fair_fit.preprocessing.encoders import CategoricalEncoder
from depstat.fair_fit.preprocessing.features import read_features
from depstat.fair_fit.stages.boosting import fit_boosted_inputs
from depstat.fair_fit.training.devices import CPU
from depstat.fairness.criteria import TrainingCriterion, create_training_criterion
from depstat.fairness.fitting.constraints import DependenceConstraint
from depstat.fairness.fitting.decisions import create_fit_limits, read_threshold
from depstat.fairness.fitting.splitting import RowSplit, split_clusters
from depstat.fairness.limits import FairnessLimits
from depstat.validation import check_choice, warn_caller

LBFGS_PASS_COUNT = 40  # the approximate number of passes over the rows in a linear fit
MIN_BATCH_SIZE = 128
STEPS_PER_EPOCH = 32  # of the default fit, whose loss needs no large batch
TEST_FRACTION = 0.1
MIN_TEST_ROWS, MAX_TEST_ROWS = 1500, 20_000
MAX_TEST_FRACTION = 0.25  # of the training rows


@dataclass(frozen=True, kw_only=True)
class PreparedFit:
    """The validated inputs of a fit, which do not depend on the strength.

    `split` indexes the complete rows, and `row_indices` maps those to the rows of `features`.
    """

    features: FloatArray
    row_indices: IntArray
    targets: Tensor
    weights: FloatArray | None
    split: RowSplit
    criterion: TrainingCriterion
    attributes: list[Column]
    constraint: DependenceConstraint
    base_scores: FloatArray | None  # of a base model that gives probabilities or values
    kernel: PenaltyKernel
    plan: StepPlan
    seed: int

    @property
    def evaluation_indices(self) -> IntArray:
        """The validation rows or, if there are none, the training rows."""
        return self.split.validation if len(self.split.validation) else self.split.training

    def get_features(self, indices: IntArray, device: torch.device = CPU) -> Tensor:
        """Return the features of the rows `indices`, which are gathered on `device`."""
        row_indices = torch.from_numpy(self.row_indices[indices]).to(device)
        return torch.from_numpy(self.features).to(device)[row_indices]


def prepare_fit(
    estimator: Any,
    X: Any,
    y: Any,
    sensitive_features: Any,
    sample_weight: Any = None,
    groups: Any = None,
) -> tuple[PreparedFit, TrainingData]:
    """Validate the options and data, and fit everything that precedes the network."""
    rng = estimator._start_fit()
    _check_model(estimator)
    criterion = create_training_criterion(estimator.criterion, estimator.pos_label)
    kernel = create_kernel(resolve_penalty(estimator.penalty or "adaptive", "penalty"), criterion)
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    raw_columns = read_features(X)
    features = estimator._fit_features(X, raw_columns)
    data = estimator._read_training_data(raw_columns, y, sensitive_features, sample_weight, groups)
    assert data.target is not None
    targets, target = estimator._fit_target(data.target)
    constraint = DependenceConstraint.for_attributes(
        criterion, data.attributes, target, _create_limits(estimator, data)
    )
    _warn_of_sensitive_features(estimator, features, data)
    estimator.threshold_ = read_threshold(estimator, getattr(estimator, "classes_", None), 0.5)
    is_solved = constraint.has_limit and uses_solver(estimator)
    split = _split_rows(estimator, data, target, constraint.has_limit and not is_solved, rng)
    seed, row_indices, base_scores = int(rng.integers(2**63)), data.indices, None
    estimator.n_rows_ = [len(split.training), len(split.validation)]
    estimator.basis_width_ = 0 if is_solved else None
    estimator.boosted_inputs_ = None
    estimator.level_map_ = None
    estimator.estimator_ = None
    estimator.test_rows_ = None
    if _has_base_model(estimator):
        raw, base_rows = estimator._select_pipeline_input(raw_columns), split.training
        if not isinstance(estimator.model, str):  # it may overfit, so later stages get other rows
            keys = base_rows if data.clusters is None else data.clusters[base_rows]
            first, second = split_clusters(keys, target.take(base_rows), 0.5, rng)
            base_rows, split = (
                base_rows[first],
                split._replace(training=rng.permutation(base_rows[second])),
            )
        estimator.boosted_inputs_, estimator.estimator_, features = fit_boosted_inputs(
            estimator.model,
            features[row_indices],
            raw if raw is None else _safe_indexing(raw, row_indices),
            target,
            data.weights,
            base_rows,
            seed % 2**31,
        )
        row_indices, base_scores = (
            np.arange(len(features)),
            estimator._recover_base_scores(features),
        )
    prepared = PreparedFit(
        features=features,
        row_indices=row_indices,
        targets=targets,
        weights=data.weights,
        split=split,
        criterion=criterion,
        attributes=data.attributes,
        constraint=constraint,
        base_scores=base_scores,
        kernel=kernel,
        plan=_plan_training(estimator, constraint.has_limit),
        seed=seed,
    )
    return prepared, data


def uses_solver(estimator: Any) -> bool:
    """Whether a limit is met by the solver, as opposed to a penalty on the model's own loss."""
    is_penalized = (
        estimator.penalty is not None
        or estimator._is_linear()
        or isinstance(estimator.model, nn.Module)
    )
    if is_penalized and estimator.max_gap:
        raise ValueError(
            '`max_gap` has no penalty for gradient descent. Omit `penalty`, and use "mlp", '
            '"boosting" or a scikit-learn estimator as `model`.'
        )
    return not is_penalized


def get_batch_size(estimator: Any) -> int:
    if estimator.basis_width_ is None:
        return estimator.batch_size
    return min(estimator.batch_size, max(estimator.n_rows_[0] // STEPS_PER_EPOCH, MIN_BATCH_SIZE))


def _has_base_model(estimator: Any) -> bool:
    return (
        estimator.model == "boosting"
        if isinstance(estimator.model, str)
        else not isinstance(estimator.model, nn.Module)
    )


def _check_model(estimator: Any) -> None:
    if not (isinstance(estimator.model, nn.Module) or hasattr(estimator.model, "get_params")):
        check_choice("model", estimator.model, ("mlp", "linear", "boosting"))
    elif _has_base_model(estimator) and is_classifier(estimator.model) != is_classifier(estimator):
        kind = "classifier" if is_classifier(estimator) else "regressor"
        raise ValueError(
            f"`model` is {estimator.model!r}. {type(estimator).__name__} requires a {kind}."
        )


def _plan_training(estimator: Any, has_limit: bool) -> StepPlan:
    row_count, is_solved = estimator.n_rows_[0], estimator.basis_width_ is not None
    if estimator._is_linear():
        return StepPlan(10 if has_limit else 2, 1, LBFGS_PASS_COUNT * row_count)
    return estimator._plan_steps(
        row_count,
        get_batch_size(estimator),
        default_epoch_count=16 if is_solved else 100,
        min_step_count=300,
    )


def _split_rows(
    estimator: Any,
    data: TrainingData,
    target: Column,
    has_test_rows: bool,
    rng: np.random.Generator,
) -> RowSplit:
    split = RowSplit(*data.hold_out_rows(None, target, estimator.validation_fraction, rng))
    if not has_test_rows:
        return split
    size = np.clip(TEST_FRACTION * len(data.indices), MIN_TEST_ROWS, MAX_TEST_ROWS)
    fraction = min(size / len(split.training), MAX_TEST_FRACTION)
    training, test = data.hold_out_rows(split.training, None, fraction, rng)
    return RowSplit(training, split.validation, test)


def _create_limits(estimator: Any, data: TrainingData) -> FairnessLimits:
    """Return the limits, which are None if the strength is fixed or there is no attribute."""
    check_number("weight_decay", estimator.weight_decay, 0, 100)
    if estimator.strength is not None:
        check_strength(estimator.strength)
        if estimator.max_gap:
            raise ValueError("`strength` disables the limit of `max_gap`. Set only one of them.")
    if not data.attributes:
        warn_caller(
            "No sensitive attribute was given, so the model is fitted without a penalty and "
            "may be unfair. Pass `sensitive_features=` to `fit`, or set `sensitive=`."
        )
    if estimator.strength is not None or not data.attributes:
        return FairnessLimits(max_dependence=None, min_ratio=None, intersections=1)
    if not estimator.validation_fraction or (
        estimator.max_dependence is None and not estimator.max_gap
    ):
        raise ValueError(
            f"`max_dependence` is {estimator.max_dependence} and `validation_fraction` is "
            f"{estimator.validation_fraction}. Make both positive, or set `strength`."
        )
    return create_fit_limits(estimator)


def _warn_of_sensitive_features(estimator: Any, features: FloatArray, data: TrainingData) -> None:
    """Warn if a feature duplicates an attribute, which is valid but rarely intended."""
    positions = np.arange(0, len(data.indices), len(data.indices) // 500 + 1)
    offsets = np.cumsum([encoder.width for encoder in estimator.encoders_])[:-1]
    blocks = np.hsplit(features[data.indices[positions]], offsets)
    for attribute in data.attributes if len(positions) >= 30 else []:
        codes = np.unique(attribute.data[positions], return_inverse=True)[1]
        for encoder, block in zip(estimator.encoders_, blocks, strict=True):
            values = block.argmax(1) if isinstance(encoder, CategoricalEncoder) else block[:, 0]
            if codes.any() and (np.unique(values, return_inverse=True)[1] == codes).all():
                warn_caller(
                    f"The sensitive `{encoder.name}` is also a column of `X`, so the model "
                    "uses it and `predict` requires it. To exclude it, name it in `sensitive=`."
                )


def check_strength(strength: Any) -> float:
    return check_number("strength", strength, 0, 1e9)


def check_finite_target(target: Column) -> None:
    if np.isinf(target.data).any():
        raise ValueError(
            f"`{target.name}` contains infinity, which cannot be fitted. Drop those rows."
        )


def check_same_index(X: Any, y: Any) -> None:
    check_aligned(read_features(X)[:1] + split_columns(y, "y"))
