"""Training under a limit on dependence, which the classifier and the regressor share."""

import copy
from collections.abc import Sequence
from typing import Any, Self, override

import pandas as pd
import torch
from sklearn.base import is_classifier
from torch import Tensor, nn

from depstat.backend import Array, FloatArray
from depstat.data import Column
from depstat.data.containers import NamedColumns
from depstat.fair_fit.estimators import modules
from depstat.fair_fit.estimators.base import FairEstimator
from depstat.fair_fit.estimators.evaluation import confirm_dependence, measure_scores
from depstat.fair_fit.estimators.fitting import PredictorTrainer
from depstat.fair_fit.estimators.frontier import FrontierFit, build_stack
from depstat.fair_fit.estimators.preparation import PreparedFit, prepare_fit
from depstat.fair_fit.penalties.kernel import PenaltyKernel
from depstat.fair_fit.penalties.registry import PenaltyMethod
from depstat.fair_fit.preprocessing.features import encode_features
from depstat.fair_fit.stages.boosting import BoostedInputs, is_pipeline
from depstat.fair_fit.summary import FitSummary
from depstat.fair_fit.training.devices import (
    CPU,
    convert_to_array,
    select_device,
    select_inference_device,
)
from depstat.fair_fit.training.global_state import isolate_training, use_standard_settings
from depstat.fair_fit.training.networks import Ensemble, Ramps, build_mlp
from depstat.fairness.fitting.decisions import select_limited_outputs
from depstat.fairness.frontier.levels import LevelMap, apply_level_map
from depstat.fairness.performance import warn_if_uninformative
from depstat.validation import warn_caller


class FairPredictor(FairEstimator):
    """The base class of `FairClassifier` and `FairRegressor`."""

    n_outputs_: int
    basis_width_: int | None
    boosted_inputs_: BoostedInputs | None
    level_map_: LevelMap | None
    estimator_: Any
    test_rows_: dict[str, Any] | None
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
        prepared, data = prepare_fit(self, X, y, sensitive_features, sample_weight, groups)
        device = select_device(self.device, prepared.plan.workload)
        if self.basis_width_ is None:
            self._fit_by_penalty(prepared, device)
        else:
            frontier = FrontierFit(self, prepared, device)
            self._load_frontier(frontier, prepared, strength := frontier.search_strength())
            self.dependence_ = frontier.evaluate_pooled_rows(strength).records
        if prepared.constraint.has_limit:
            confirm_dependence(self, prepared, data, device)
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
        measure_scores(self, scores[1], scores[0], prepared, trainer.constraint)
        outputs = select_limited_outputs(scores[1], self.threshold_)
        self.dependence_ = trainer.constraint.evaluate_outputs(outputs).records
        return self

    def _load_frontier(self, frontier: FrontierFit, prepared: PreparedFit, strength: float) -> None:
        self.level_map_, self.strength_ = (
            frontier.get_level_map(strength),
            strength * self._get_loss_unit(),
        )
        scores, unconstrained = map(frontier.compute_validation_scores, (strength, 0.0))
        measure_scores(self, scores, unconstrained, prepared, frontier.constraint)

    def _load_module(self, module: nn.Module) -> None:
        with use_standard_settings(CPU):
            self.module_ = modules.convert_for_inference(module, self._get_input_width())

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
