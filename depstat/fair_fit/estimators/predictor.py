"""Training under a limit on dependence, which the classifier and the regressor share."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self, override

import numpy as np
import pandas as pd
import torch
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing
from torch import Tensor, nn

from depstat.backend import FloatArray
from depstat.data import Column
from depstat.data.containers import NamedColumns, check_aligned, split_columns
from depstat.fair_fit.estimators import modules
from depstat.fair_fit.estimators.base import FairEstimator, StepPlan, TrainingData
from depstat.fair_fit.estimators.fitting import PredictorTrainer, PreparedFit
from depstat.fair_fit.options import check_number
from depstat.fair_fit.penalties.kernel import PenaltyKernel
from depstat.fair_fit.penalties.registry import PenaltyMethod, create_kernel, resolve_penalty
from depstat.fair_fit.preprocessing.encoders import CategoricalEncoder
from depstat.fair_fit.preprocessing.features import encode_features, read_features
from depstat.fair_fit.stages.boosting import BoostedInputs, fit_boosted_inputs, is_pipeline
from depstat.fair_fit.stages.rounding import ScoreRounding, requires_rounding
from depstat.fair_fit.summary import FitSummary
from depstat.fair_fit.training.devices import CPU, select_device, select_inference_device
from depstat.fair_fit.training.global_state import isolate_training, use_standard_settings
from depstat.fair_fit.training.networks import StackedMLP, build_mlp
from depstat.fair_fit.training.trainer import Checkpoint
from depstat.fairness.comparisons.sampling import thin_by_weight
from depstat.fairness.criteria import create_training_criterion
from depstat.fairness.fitting.constraints import DependenceConstraint
from depstat.fairness.fitting.splitting import RowSplit
from depstat.fairness.limits import FairnessLimits
from depstat.validation import check_choice, warn_caller

LBFGS_PASS_COUNT = 40  # the approximate number of passes over the rows in a linear fit
MAX_STACKED_OUTPUTS = 64
# On a CPU, stacking is faster only while the overhead of each operator outweighs its arithmetic.
MAX_CPU_STACKED_BATCH_SIZE = 1024
# With fewer rows, a test set would be too small, so the dependence is cross-fitted instead.
MIN_TEST_SPLIT_ROWS = 8000
TEST_FRACTION = 0.1
MIN_TEST_ROWS, MAX_TEST_ROWS = 1500, 20_000
CROSS_FIT_FOLD_COUNT = 3
MAX_ROUNDING_CHECK_ROWS = 50_000


class FairPredictor(FairEstimator):
    """The base class of `FairClassifier` and `FairRegressor`."""

    n_outputs_: int
    # A model file of format 1 has none of these.
    boosted_inputs_: BoostedInputs | None = None
    estimator_: Any = None
    rounding_: ScoreRounding | None = None

    def __init__(
        self,
        model: Any = "mlp",
        *,
        criterion: str = "demographic_parity",
        penalty: PenaltyMethod = "adaptive",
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

    def _compute_constant_scores(self, targets: Tensor) -> FloatArray:
        """Return the (k,) scores of the best model that ignores the features."""
        raise NotImplementedError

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
        trainer = PredictorTrainer(self, prepared, device)
        if prepared.constraint.has_limit:
            checkpoint = trainer.search_strength()
        else:
            (checkpoint,) = trainer.train_strengths([(self.strength or 0) / self._get_loss_unit()])
        is_penalized = bool(checkpoint.strength and data.attributes)
        baseline = (
            trainer.train_strengths([0.0], is_baseline=True)[0] if is_penalized else checkpoint
        )
        self._load_checkpoint(checkpoint, 0, prepared, trainer.constraint)
        self._measure_baselines(baseline, prepared, trainer.constraint)
        if prepared.constraint.has_limit:
            history = trainer.history[: checkpoint.round_number]
            self._measure_test_dependence(prepared, data, history, device)
        for record in self.dependence_:
            if record.get("note"):
                warn_caller(record["note"])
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
        kernel = create_kernel(resolve_penalty(self.penalty, "penalty"), criterion)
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
        split, seed = (
            self._split_rows(data, target, constraint.has_limit, rng),
            int(rng.integers(2**63)),
        )
        self.n_rows_, row_indices = [len(split.training), len(split.validation)], data.indices
        checked = split.training[:MAX_ROUNDING_CHECK_ROWS]
        rounds_scores = (
            constraint.has_limit
            and self.n_outputs_ == 1
            and requires_rounding(features[row_indices[checked]], constraint.take(checked))
        )
        if self._has_base_model():
            raw = self._select_pipeline_input(raw_columns)
            self.boosted_inputs_, self.estimator_, features = fit_boosted_inputs(
                self.model,
                features[row_indices],
                raw if raw is None else _safe_indexing(raw, row_indices),
                target,
                data.attributes,
                data.weights,
                split.training,
                seed % 2**31,
            )
            row_indices = np.arange(len(features))
        if self._is_linear():
            plan = StepPlan(
                10 if constraint.has_limit else 2, 1, LBFGS_PASS_COUNT * len(split.training)
            )
        else:
            plan = self._plan_steps(
                len(split.training), self.batch_size, default_epoch_count=100, min_step_count=300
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
            rounds_scores=rounds_scores,
            kernel=kernel,
            plan=plan,
            seed=seed,
        )
        return prepared, data

    def _select_pipeline_input(self, raw_columns: NamedColumns) -> Any:
        """Return the columns of X that are not sensitive if `model` is a pipeline, or else None."""
        if not is_pipeline(self.model):
            return None
        columns = dict(raw_columns)
        frame = pd.DataFrame({encoder.name: columns[encoder.name] for encoder in self.encoders_})
        return frame if hasattr(self, "feature_names_in_") else frame.to_numpy()

    def _split_rows(
        self, data: TrainingData, target: Column, has_limit: bool, rng: np.random.Generator
    ) -> RowSplit:
        split = RowSplit(*data.hold_out_rows(None, target, self.validation_fraction, rng))
        if not has_limit or len(data.indices) < MIN_TEST_SPLIT_ROWS:
            return split
        size = np.clip(TEST_FRACTION * len(data.indices), MIN_TEST_ROWS, MAX_TEST_ROWS)
        fraction = min(size / len(split.training), 0.5)
        training, test = data.hold_out_rows(split.training, None, fraction, rng)
        return RowSplit(training, split.validation, test)

    def _create_limits(self, data: TrainingData) -> FairnessLimits:
        """Return the limits, which are None if the strength is fixed or there is no attribute."""
        check_number("weight_decay", self.weight_decay, 0, 100)
        if self.strength is not None:
            check_strength(self.strength)
        if not data.attributes:
            warn_caller(
                "No sensitive attribute was given, so the model is fitted without a penalty and "
                "may be unfair. Pass `sensitive_features=` to `fit`, or set `sensitive=`."
            )
        if self.strength is not None or not data.attributes:
            return FairnessLimits(max_dependence=None, min_ratio=None, intersections=1)
        if not self.validation_fraction or self.max_dependence is None:
            raise ValueError(
                f"`max_dependence` is {self.max_dependence} and `validation_fraction` is "
                f"{self.validation_fraction}. Make both positive, or set `strength`."
            )
        return FairnessLimits(
            max_dependence=self.max_dependence,
            min_ratio=self.min_ratio,
            intersections=self.intersections,
        )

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

    def _get_stack_size(self, device: torch.device) -> int:
        """Return how many strengths `_fit_strengths` should train together."""
        is_stackable = not (self._is_linear() or isinstance(self.model, nn.Module))
        batch_size = min(self.batch_size, self.n_rows_[0])
        if not is_stackable or (device == CPU and batch_size > MAX_CPU_STACKED_BATCH_SIZE):
            return 1
        return max(1, MAX_STACKED_OUTPUTS // self.n_outputs_)

    def _fit_strengths(
        self, prepared: PreparedFit, strengths: Sequence[float], device: torch.device
    ) -> list[Self]:
        """Return a fitted copy of the estimator for each strength."""
        trainer = PredictorTrainer(self, prepared, device)
        checkpoints = trainer.train_strengths([s / self._get_loss_unit() for s in strengths])
        estimators = [copy.copy(self).set_params(strength=strength) for strength in strengths]
        for index, estimator in enumerate(estimators):
            estimator._load_checkpoint(checkpoints[index], index, prepared, trainer.constraint)
        return estimators

    def _load_module(self, checkpoint: Checkpoint, index: int) -> None:
        module = checkpoint.module
        with use_standard_settings(CPU):
            module = module.extract_model(index) if isinstance(module, StackedMLP) else module
            self.module_ = modules.convert_for_inference(module, self._get_input_width())

    def _load_checkpoint(
        self,
        checkpoint: Checkpoint,
        index: int,
        prepared: PreparedFit,
        constraint: DependenceConstraint,
    ) -> None:
        """Set the fitted attributes from model `index`. `constraint` has the evaluation rows."""
        self._load_module(checkpoint, index)
        self.strength_ = checkpoint.strength * self._get_loss_unit()
        scores = self._compute_scores(prepared.get_features(prepared.evaluation_indices), CPU)
        if prepared.rounds_scores:
            self.rounding_ = ScoreRounding.fit_scores(scores)
            scores = self.rounding_.round_scores(scores)
        assert constraint.target is not None
        self.metrics_ = self._compute_metrics(scores, constraint.target)
        self.dependence_ = constraint.evaluate_outputs(scores).records

    def _measure_baselines(
        self, unconstrained: Checkpoint, prepared: PreparedFit, constraint: DependenceConstraint
    ) -> None:
        baseline = copy.copy(self)
        baseline.rounding_ = None
        baseline._load_module(unconstrained, 0)
        scores = baseline._compute_scores(prepared.get_features(prepared.evaluation_indices), CPU)
        constant = self._compute_constant_scores(prepared.targets[prepared.split.training])
        assert constraint.target is not None
        self.baselines_ = {
            "unconstrained": self._compute_metrics(scores, constraint.target),
            "constant": self._compute_metrics(0 * scores + constant, constraint.target),
        }

    def _measure_test_dependence(
        self, prepared: PreparedFit, data: TrainingData, history: list[Any], device: torch.device
    ) -> None:
        """Estimate the dependence on rows that influenced neither the weights nor the search."""
        indices = prepared.split.test
        if len(indices):
            scores = self._compute_scores(prepared.get_features(indices), CPU)
        else:
            indices, scores = self._cross_fit_scores(prepared, data, history, device)
        self.test_rows_ = {"count": len(indices), "is_cross_fitted": not len(prepared.split.test)}
        cluster_count = None
        if data.clusters is not None:
            cluster_count = len(np.unique(data.clusters[prepared.split.validation]))
        constraint = prepared.constraint.take(indices)
        self.dependence_ = constraint.confirm_records(self.dependence_, scores, cluster_count)

    def _cross_fit_scores(
        self, prepared: PreparedFit, data: TrainingData, history: list[Any], device: torch.device
    ) -> tuple[Any, FloatArray]:
        """Score each fold of the training rows by repeating the search's rounds without it."""
        training, rng = prepared.split.training, np.random.default_rng(prepared.seed)
        keys = np.arange(len(training)) if data.clusters is None else data.clusters[training]
        folds = np.unique(keys, return_inverse=True)[1] % CROSS_FIT_FOLD_COUNT
        indices, scores = [], []
        for fold in np.unique(folds):
            kept = np.concatenate([training[folds != fold], prepared.split.validation])
            indices.append(thin_by_weight(training[folds == fold], data.weights, rng))
            refit = replace(prepared, split=RowSplit(kept, indices[-1]))
            scores.append(PredictorTrainer(self, refit, device).replay_history(history))
        pooled = np.vstack(scores)
        if prepared.rounds_scores:
            pooled = ScoreRounding.fit_scores(pooled).round_scores(pooled)
        return np.concatenate(indices), pooled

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
            module = self._build_module(generator)
            self.module_ = modules.convert_for_inference(module, self._get_input_width())
        self.module_.load_state_dict(state)

    def _compute_scores(self, features: Tensor, device: torch.device) -> FloatArray:
        module = self.module_ if device == CPU else copy.deepcopy(self.module_).to(device)
        features = features.to(device, modules.get_input_dtype(module))
        with use_standard_settings(device):
            outputs = modules.compute_chunked_outputs(module, features, self.n_outputs_)
        scores = self._convert_to_scores(outputs[0])
        return self.rounding_.round_scores(scores) if self.rounding_ else scores

    def _predict_scores(self, X: Any) -> FloatArray:
        raw_columns = self._match_columns(X)
        features = encode_features(self.encoders_, raw_columns)
        if self.boosted_inputs_:
            raw = self._select_pipeline_input(raw_columns)
            features = self.boosted_inputs_.compute_inputs(features, self.estimator_, raw)
        device = select_inference_device(self.device, len(features))
        return self._compute_scores(torch.from_numpy(features), device)


def check_strength(strength: Any) -> float:
    return check_number("strength", strength, 0, 1e9)


def check_finite_target(target: Column) -> None:
    if np.isinf(target.data).any():
        raise ValueError(
            f"`{target.name}` contains infinity, which cannot be fitted. Drop those rows."
        )


def check_same_index(X: Any, y: Any) -> None:
    check_aligned(read_features(X)[:1] + split_columns(y, "y"))
