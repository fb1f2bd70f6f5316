"""The metrics and the dependence of a fitted predictor, on held-out rows."""

from typing import Any

import numpy as np
import torch

from depstat.backend import FloatArray
from depstat.fair_fit.estimators.base import TrainingData
from depstat.fair_fit.estimators.preparation import PreparedFit
from depstat.fair_fit.training.devices import CPU
from depstat.fairness.fitting.constraints import DependenceConstraint
from depstat.fairness.fitting.decisions import select_limited_outputs


def measure_scores(
    estimator: Any,
    scores: FloatArray,
    unconstrained: FloatArray,
    prepared: PreparedFit,
    constraint: DependenceConstraint,
) -> None:
    """Set the metrics and baselines from the scores of the rows of `constraint`."""
    assert constraint.target is not None
    constant = estimator._convert_targets(prepared.targets[prepared.split.training]).mean(0)
    estimator.metrics_ = estimator._compute_metrics(scores, constraint.target)
    estimator.baselines_ = {
        "unconstrained": estimator._compute_metrics(unconstrained, constraint.target),
        "constant": estimator._compute_metrics(0 * scores + constant, constraint.target),
    }


def confirm_dependence(
    estimator: Any, prepared: PreparedFit, data: TrainingData, device: torch.device
) -> None:
    """Audit the test rows if there are any, and otherwise the validation rows."""
    split = prepared.split
    if len(indices := split.test):
        estimator.test_rows_ = {"count": len(indices), "is_cross_fitted": False}
    else:
        indices = split.validation
    base_scores = None if prepared.base_scores is None else prepared.base_scores[indices]
    device = CPU if estimator.basis_width_ is None else device  # as for its validation scores
    scores = estimator._compute_scores(prepared.get_features(indices), base_scores, device)
    cluster_count = (
        None if data.clusters is None else len(np.unique(data.clusters[split.validation]))
    )
    outputs = select_limited_outputs(scores, estimator.threshold_)
    constraint = prepared.constraint.take(indices)
    estimator.dependence_ = constraint.confirm_records(
        estimator.dependence_, outputs, cluster_count
    )
