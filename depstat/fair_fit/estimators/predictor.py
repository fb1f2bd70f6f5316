"""Training under a limit on dependence, which the classifier and the regressor share."""

import copy
from collections.abc import Sequence
from typing import Any, Self, override

import numpy as np
import pandas as pd
import torch
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing
from torch import Tensor, nn

from depstat.backend import Array, FloatArray
from depstat.data import Column
from depstat.data.containers import NamedColumns, check_aligned, split_columns
from depstat.fair_fit.estimators import modules
from depstat.fair_fit.estimators.base import FairEstimator, StepPlan, TrainingData
from depstat.fair_fit.estimators.fitting import PredictorTrainer, PreparedFit
from depstat.fair_fit.estimators.frontier import FrontierFit, build_stack
from depstat.fair_fit.options import check_number
from depstat.fair_fit.penalties.kernel import PenaltyKernel
from depstat.fair_fit.penalties.registry import PenaltyMethod, create_kernel, resolve_penalty
from depstat.fair_fit.preprocessing.encoders import CategoricalEncoder
from depstat.fair_fit.preprocessing.features import encode_features, read_features
from depstat.fair_fit.stages.boosting import BoostedInputs, fit_boosted_inputs, is_pipeline
from depstat.fair_fit.summary import FitSummary
from depstat.fair_fit.training.devices import (
    CPU,
    convert_to_array,
    select_device,
    select_inference_device,
)
from depstat.fair_fit.training.global_state import isolate_training, use_standard_settings
from depstat.fair_fit.training.networks import Ensemble, Ramps, build_mlp
from depstat.fairness.criteria import create_training_criterion
from depstat.fairness.fitting.constraints import DependenceConstraint
from depstat.fairness.fitting.decisions import (
    create_fit_limits,
    read_threshold,
    select_limited_outputs,
)
from depstat.fairness.fitting.splitting import RowSplit, split_clusters
from depstat.fairness.frontier.levels import LevelMap, apply_level_map
from depstat.fairness.limits import FairnessLimits
from depstat.fairness.performance import warn_if_uninformative
from depstat.validation import check_choice, warn_caller

LBFGS_PASS_COUNT = 40  # the approximate number of passes over the rows in a linear fit
MIN_BATCH_SIZE = 128
STEPS_PER_EPOCH = 32  # of the default fit, whose loss needs no large batch
TEST_FRACTION = 0.1
MIN_TEST_ROWS, MAX_TEST_ROWS = 1500, 20_000
MAX_TEST_FRACTION = 0.25  # of the training rows


class FairPredictor(FairEstimator):
    """The base class of `FairClassifier` and `FairRegressor`."""

    n_outputs_: int
    threshold: float | None = None  # only a classifier has these two parameters
    max_gap: dict[str, float] | None = None

    def __init__(
        self,
        model: Any = "mlp",
        *,
        criterion: str = "demographic_parity",
        penalty: PenaltyMethod | None = None,
        max_dependence: float | dict[Any, float] = 0.1,
        min_ratio: float | None = 0.8,
        intersections: int = 2,
        strength: float | None = None,
        sensitive: Any = None,
        pos_label: Any = None,
        hidden: Sequence[int] = (64, 32),
        batch_size: int = 4096,
        learning_rate: float = 5e-3,
        weight_decay: float = 0.5,
        max_epochs: int | None = None,
        validation_fraction: float = 0.25,
        device: Any = "auto",
        random_state: Any = None,
        progress: bool = True,
    ) -> None:
        self.model = model
        self.criterion = criterion
        self.penalty = penalty
        self.max_dependence = max_dependence
        self.min_ratio = min_ratio
        self.intersections = intersections
        self.strength = strength
        self.sensitive = sensitive
        self.pos_label = pos_label
        self.hidden = hidden
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.max_epochs = max_epochs
        self.validation_fraction = validation_fraction
        self.device = device
        self.random_state = random_state
        self.progress = progress

    def _fit_target(self, target: Column) -> tuple[Tensor, Column]:
        """Return the (n, n_outputs_) values to fit, and the column that criteria condition on."""
        raise NotImplementedError

    def _compute_row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the (models, n) losses of (models, n, k) outputs."""
        raise NotImplementedError

    def _compute_penalty_scores(self, outputs: Tensor, kernel: PenaltyKernel) -> Tensor:
        return outputs

    def _convert_to_scores(self, outputs: Tensor) -> FloatArray:
        """Convert (n, k) outputs to the scores that a limit applies to."""
        raise NotImplementedError

    def _convert_targets(self, targets: Tensor) -> FloatArray:
        """Convert the values of `_fit_target` to the units of the scores."""
        raise NotImplementedError

    def _convert_base_scores(self, scores: FloatArray) -> FloatArray:
        """Convert a base model's logits or values to scores."""
        return scores

    def _compute_metrics(self, scores: FloatArray, target: Column) -> dict[str, float]:
        raise NotImplementedError

    def _get_loss_unit(self) -> float:
        """Return the ratio of the loss in the target's units to the loss that is optimized."""
        return 1.0

    def fit(
        self,
        X: Any,
        y: Any,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the model. Rows with a missing `y` or attribute are dropped and counted.

        Parameters
        ----------
        X : frame or array_like of shape (n, d)
            Numbers, text, categories and dates, or a sparse matrix. Missing values are allowed.
        y : array_like of shape (n,)
            The labels or values to predict.
        sensitive_features : array_like, series or frame, optional
            One column for each attribute, as for `fairness_audit`.
        sample_weight : array_like of shape (n,), optional
            The weights of the rows in the loss and the penalty. Their scale has no effect.
            Validation rows are sampled in proportion to them.
        groups : array_like of shape (n,), optional
            Cluster labels. The rows of a cluster are held out together.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from depstat.fair_fit import FairRegressor
        >>> X, y = [[1], [2], [3], [4]], [2, 4, 6, 8]
        >>> FairRegressor("linear", strength=0).fit(X, y, sensitive_features=list("abba")).n_rows_
        [3, 1]
        """
        prepared, data = self._prepare_fit(X, y, sensitive_features, sample_weight, groups)
        device = select_device(self.device, prepared.plan.workload)
        if self.basis_width_ is None:
            self._fit_by_penalty(prepared, device)
        else:
            frontier = FrontierFit(self, prepared, device)
            self._load_frontier(frontier, prepared, strength := frontier.search_strength())
            self.dependence_ = frontier.evaluate_pooled_rows(strength).records
        if prepared.constraint.has_limit:
            self._confirm_dependence(prepared, data, device)
        for record in self.dependence_:
            if record.get("note"):
                warn_caller(record["note"])
        if self.level_map_:
            warn_if_uninformative(self.metrics_, self.baselines_)
        return self

    def summary(self) -> FitSummary:
        """Describe the fit and its results on the validation rows.

        Returns
        -------
        FitSummary
            A printable result with a `verdict` and a `tidy` method.

        Examples
        --------
        >>> from depstat.fair_fit import FairRegressor
        >>> X, y = [[1], [2], [3], [4]], [2, 4, 6, 8]
        >>> model = FairRegressor("linear", strength=0).fit(X, y, list("abba"))
        >>> model.summary().tidy().strength.tolist()
        [0.0]
        """
        return FitSummary(self)

    def _is_linear(self) -> bool:
        return isinstance(self.model, str) and self.model == "linear"

    def _has_base_model(self) -> bool:
        return (
            self.model == "boosting"
            if isinstance(self.model, str)
            else not isinstance(self.model, nn.Module)
        )

    def _check_model(self) -> None:
        if not (isinstance(self.model, nn.Module) or hasattr(self.model, "get_params")):
            check_choice("model", self.model, ("mlp", "linear", "boosting"))
        elif self._has_base_model() and is_classifier(self.model) != is_classifier(self):
            kind = "classifier" if is_classifier(self) else "regressor"
            raise ValueError(f"`model` is {self.model!r}. {type(self).__name__} requires a {kind}.")

    def _prepare_fit(
        self, X: Any, y: Any, sensitive_features: Any, sample_weight: Any = None, groups: Any = None
    ) -> tuple[PreparedFit, TrainingData]:
        """Validate the options and data, and fit everything that precedes the network."""
        rng = self._start_fit()
        self._check_model()
        criterion = create_training_criterion(self.criterion, self.pos_label)
        kernel = create_kernel(resolve_penalty(self.penalty or "adaptive", "penalty"), criterion)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        raw_columns = read_features(X)
        features = self._fit_features(X, raw_columns)
        data = self._read_training_data(raw_columns, y, sensitive_features, sample_weight, groups)
        assert data.target is not None
        targets, target = self._fit_target(data.target)
        constraint = DependenceConstraint.for_attributes(
            criterion, data.attributes, target, self._create_limits(data)
        )
        self._warn_of_sensitive_features(features, data)
        self.threshold_ = read_threshold(self, getattr(self, "classes_", None), 0.5)
        uses_solver = constraint.has_limit and self._uses_solver()
        split = self._split_rows(data, target, constraint.has_limit and not uses_solver, rng)
        seed, row_indices, base_scores = int(rng.integers(2**63)), data.indices, None
        self.n_rows_ = [len(split.training), len(split.validation)]
        self.basis_width_: int | None = 0 if uses_solver else None
        self.boosted_inputs_: BoostedInputs | None = None
        self.level_map_: LevelMap | None = None
        self.estimator_: Any = None
        self.test_rows_: dict[str, Any] | None = None
        if self._has_base_model():
            raw, base_rows = self._select_pipeline_input(raw_columns), split.training
            if not isinstance(self.model, str):  # it may overfit, so later stages get other rows
                keys = base_rows if data.clusters is None else data.clusters[base_rows]
                first, second = split_clusters(keys, target.take(base_rows), 0.5, rng)
                base_rows, split = (
                    base_rows[first],
                    split._replace(training=rng.permutation(base_rows[second])),
                )
            self.boosted_inputs_, self.estimator_, features = fit_boosted_inputs(
                self.model,
                features[row_indices],
                raw if raw is None else _safe_indexing(raw, row_indices),
                target,
                data.weights,
                base_rows,
                seed % 2**31,
            )
            row_indices, base_scores = np.arange(len(features)), self._recover_base_scores(features)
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
            plan=self._plan_training(constraint.has_limit),
            seed=seed,
        )
        return prepared, data

    def _uses_solver(self) -> bool:
        """Whether a limit is met by the solver, as opposed to a penalty on the model's own loss."""
        is_penalized = (
            self.penalty is not None or self._is_linear() or isinstance(self.model, nn.Module)
        )
        if is_penalized and self.max_gap:
            raise ValueError(
                '`max_gap` has no penalty for gradient descent. Omit `penalty`, and use "mlp", '
                '"boosting" or a scikit-learn estimator as `model`.'
            )
        return not is_penalized

    def _get_batch_size(self) -> int:
        if self.basis_width_ is None:
            return self.batch_size
        return min(self.batch_size, max(self.n_rows_[0] // STEPS_PER_EPOCH, MIN_BATCH_SIZE))

    def _plan_training(self, has_limit: bool) -> StepPlan:
        row_count, uses_solver = self.n_rows_[0], self.basis_width_ is not None
        if self._is_linear():
            return StepPlan(10 if has_limit else 2, 1, LBFGS_PASS_COUNT * row_count)
        return self._plan_steps(
            row_count,
            self._get_batch_size(),
            default_epoch_count=16 if uses_solver else 100,
            min_step_count=300,
        )

    def _recover_base_scores(self, inputs: FloatArray) -> FloatArray | None:
        """Return a base model's scores for the solver. Mere margins need the network's instead."""
        base = self if self.estimator_ is None else self.estimator_
        has_margins = is_classifier(base) and not hasattr(base, "predict_proba")
        if self.boosted_inputs_ is None or self.basis_width_ is None or has_margins:
            return None
        return self._convert_base_scores(self.boosted_inputs_.recover_scores(inputs))

    def _select_pipeline_input(self, raw_columns: NamedColumns) -> Any:
        """Return the columns of X that are not sensitive if `model` is a pipeline, or else None."""
        if not is_pipeline(self.model):
            return None
        columns = dict(raw_columns)
        frame = pd.DataFrame({encoder.name: columns[encoder.name] for encoder in self.encoders_})
        return frame if hasattr(self, "feature_names_in_") else frame.to_numpy()

    def _split_rows(
        self, data: TrainingData, target: Column, has_test_rows: bool, rng: np.random.Generator
    ) -> RowSplit:
        split = RowSplit(*data.hold_out_rows(None, target, self.validation_fraction, rng))
        if not has_test_rows:
            return split
        size = np.clip(TEST_FRACTION * len(data.indices), MIN_TEST_ROWS, MAX_TEST_ROWS)
        fraction = min(size / len(split.training), MAX_TEST_FRACTION)
        training, test = data.hold_out_rows(split.training, None, fraction, rng)
        return RowSplit(training, split.validation, test)

    def _create_limits(self, data: TrainingData) -> FairnessLimits:
        """Return the limits, which are None if the strength is fixed or there is no attribute."""
        check_number("weight_decay", self.weight_decay, 0, 100)
        if self.strength is not None:
            check_strength(self.strength)
            if self.max_gap:
                raise ValueError(
                    "`strength` disables the limit of `max_gap`. Set only one of them."
                )
        if not data.attributes:
            warn_caller(
                "No sensitive attribute was given, so the model is fitted without a penalty and "
                "may be unfair. Pass `sensitive_features=` to `fit`, or set `sensitive=`."
            )
        if self.strength is not None or not data.attributes:
            return FairnessLimits(max_dependence=None, min_ratio=None, intersections=1)
        if not self.validation_fraction or (self.max_dependence is None and not self.max_gap):
            raise ValueError(
                f"`max_dependence` is {self.max_dependence} and `validation_fraction` is "
                f"{self.validation_fraction}. Make both positive, or set `strength`."
            )
        return create_fit_limits(self)

    def _warn_of_sensitive_features(self, features: FloatArray, data: TrainingData) -> None:
        """Warn if a feature duplicates an attribute, which is valid but rarely intended."""
        positions = np.arange(0, len(data.indices), len(data.indices) // 500 + 1)
        offsets = np.cumsum([encoder.width for encoder in self.encoders_])[:-1]
        blocks = np.hsplit(features[data.indices[positions]], offsets)
        for attribute in data.attributes if len(positions) >= 30 else []:
            codes = np.unique(attribute.data[positions], return_inverse=True)[1]
            for encoder, block in zip(self.encoders_, blocks, strict=True):
                values = block.argmax(1) if isinstance(encoder, CategoricalEncoder) else block[:, 0]
                if codes.any() and (np.unique(values, return_inverse=True)[1] == codes).all():
                    warn_caller(
                        f"The sensitive `{encoder.name}` is also a column of `X`, so the model "
                        "uses it and `predict` requires it. To exclude it, name it in `sensitive=`."
                    )

    def _fit_by_penalty(self, prepared: PreparedFit, device: torch.device) -> Self:
        trainer = PredictorTrainer(self, prepared, device)
        if prepared.constraint.has_limit:
            checkpoint = trainer.search_strength()
        else:
            checkpoint = trainer.train_strength((self.strength or 0) / self._get_loss_unit())
        is_penalized = bool(checkpoint.strength and prepared.attributes)
        baseline = trainer.train_strength(0.0, is_baseline=True) if is_penalized else checkpoint
        features, scores = prepared.get_features(prepared.evaluation_indices), []
        for module in (baseline.module, checkpoint.module):
            self._load_module(module)
            scores.append(self._compute_inputs(features, None, CPU))
        self.strength_ = checkpoint.strength * self._get_loss_unit()
        self._measure_scores(scores[1], scores[0], prepared, trainer.constraint)
        outputs = select_limited_outputs(scores[1], self.threshold_)
        self.dependence_ = trainer.constraint.evaluate_outputs(outputs).records
        return self

    def _load_frontier(self, frontier: FrontierFit, prepared: PreparedFit, strength: float) -> None:
        self.level_map_, self.strength_ = (
            frontier.get_level_map(strength),
            strength * self._get_loss_unit(),
        )
        scores, unconstrained = map(frontier.compute_validation_scores, (strength, 0.0))
        self._measure_scores(scores, unconstrained, prepared, frontier.constraint)

    def _load_module(self, module: nn.Module) -> None:
        with use_standard_settings(CPU):
            self.module_ = modules.convert_for_inference(module, self._get_input_width())

    def _measure_scores(
        self,
        scores: FloatArray,
        unconstrained: FloatArray,
        prepared: PreparedFit,
        constraint: DependenceConstraint,
    ) -> None:
        """Set the metrics and baselines from the scores of the rows of `constraint`."""
        assert constraint.target is not None
        constant = self._convert_targets(prepared.targets[prepared.split.training]).mean(0)
        self.metrics_ = self._compute_metrics(scores, constraint.target)
        self.baselines_ = {
            "unconstrained": self._compute_metrics(unconstrained, constraint.target),
            "constant": self._compute_metrics(0 * scores + constant, constraint.target),
        }

    def _confirm_dependence(
        self, prepared: PreparedFit, data: TrainingData, device: torch.device
    ) -> None:
        """Audit the test rows if there are any, and otherwise the validation rows."""
        split = prepared.split
        if len(indices := split.test):
            self.test_rows_ = {"count": len(indices), "is_cross_fitted": False}
        else:
            indices = split.validation
        base_scores = None if prepared.base_scores is None else prepared.base_scores[indices]
        device = device if self.basis_width_ is not None else CPU  # as in `_fit_by_penalty`
        scores = self._compute_scores(prepared.get_features(indices), base_scores, device)
        cluster_count = (
            None if data.clusters is None else len(np.unique(data.clusters[split.validation]))
        )
        outputs = select_limited_outputs(scores, self.threshold_)
        constraint = prepared.constraint.take(indices)
        self.dependence_ = constraint.confirm_records(self.dependence_, outputs, cluster_count)

    def _get_input_width(self) -> int:
        boosted_width = len(self.boosted_inputs_.mean) if self.boosted_inputs_ else 0
        return boosted_width + sum(encoder.width for encoder in self.encoders_)

    def _build_module(self, generator: torch.Generator) -> nn.Module:
        if isinstance(self.model, nn.Module):
            return modules.copy_user_module(self.model, self._get_input_width(), self.n_outputs_)
        hidden = () if self._is_linear() else self.hidden
        return build_mlp(self._get_input_width(), hidden, self.n_outputs_, generator)

    @override
    def _restore_module(self, state: dict[str, Tensor]) -> None:
        is_user_module = isinstance(self.model, nn.Module)
        with isolate_training(0, CPU, uses_global_generator=is_user_module) as generator:
            if self.basis_width_ is None:
                module = self._build_module(generator)
            else:
                ramps = Ramps(state["ramps.columns"], state["ramps.bounds"])
                module = Ensemble(ramps, build_stack(self, ramps, generator))
            self.module_ = modules.convert_for_inference(module, self._get_input_width())
        self.module_.load_state_dict(state)

    def _compute_inputs(
        self, features: Tensor, base_scores: FloatArray | None, device: torch.device
    ) -> Array:
        """Return the scores before any level map and the predictors of the basis, on `device`."""
        module = self.module_ if device == CPU else copy.deepcopy(self.module_).to(device)
        features, width = features.to(device, modules.get_input_dtype(module)), self.n_outputs_
        with use_standard_settings(device):
            (outputs,) = modules.compute_chunked_outputs(
                module, features, width + (self.basis_width_ or 0)
            )
        scores = self._convert_to_scores(outputs[:, :width]) if base_scores is None else base_scores
        parts = [torch.asarray(scores, dtype=torch.float64, device=device), outputs[:, width:]]
        return convert_to_array(torch.cat(parts, dim=1))

    def _compute_scores(
        self, features: Tensor, base_scores: FloatArray | None, device: torch.device
    ) -> FloatArray:
        inputs = self._compute_inputs(features, base_scores, device)
        return apply_level_map(self.level_map_, inputs, self.n_outputs_)

    def _predict_scores(self, X: Any) -> FloatArray:
        raw_columns = self._match_columns(X)
        features = encode_features(self.encoders_, raw_columns)
        if self.boosted_inputs_:
            raw = self._select_pipeline_input(raw_columns)
            features = self.boosted_inputs_.compute_inputs(features, self.estimator_, raw)
        device = select_inference_device(self.device, len(features))
        return self._compute_scores(
            torch.from_numpy(features), self._recover_base_scores(features), device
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
