"""Boosted trees as plain arrays, which a model file can hold without pickle."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from depstat.backend import FloatArray, IntArray


@dataclass(frozen=True)
class TreeEnsemble:
    """The nodes of all trees. A leaf has the feature -1, and its value in `thresholds`."""

    baseline: FloatArray  # (outputs,)
    roots: IntArray  # (iterations, outputs)
    features: IntArray
    thresholds: FloatArray
    children: IntArray  # (nodes, 2)

    def __post_init__(self) -> None:
        # The compiled traversal checks no bounds, and a file may have been edited.
        count, inner = len(self.features), np.flatnonzero(self.features >= 0)
        if not (
            self.thresholds.shape == (count,)
            and self.children.shape == (count, 2)
            and self.roots.shape[1:] == self.baseline.shape
            and ((self.roots >= 0) & (self.roots < count)).all()
            and ((self.children[inner] > inner[:, None]) & (self.children[inner] < count)).all()
        ):
            raise ValueError("The trees have inconsistent node indices. Save the model again.")

    @classmethod
    def from_estimator(cls, estimator: Any, probe_features: FloatArray) -> Self:
        """Copy a fitted HistGradientBoosting model, and verify the copy on `probe_features`."""
        trees = [tree.nodes for iteration in estimator._predictors for tree in iteration]
        sizes = [len(nodes) for nodes in trees]
        nodes, roots = np.concatenate(trees), np.cumsum([0, *sizes[:-1]])
        ensemble = cls(
            np.ravel(estimator._baseline_prediction),
            roots.reshape(len(estimator._predictors), -1),
            np.where(nodes["is_leaf"], -1, nodes["feature_idx"]).astype(np.int64),
            np.where(nodes["is_leaf"], nodes["value"], nodes["num_threshold"]),
            np.column_stack([nodes["left"], nodes["right"]]) + np.repeat(roots, sizes)[:, None],
        )
        expected = getattr(estimator, "decision_function", estimator.predict)(probe_features)
        if not np.allclose(ensemble.compute_scores(probe_features).ravel(), expected.ravel()):
            raise RuntimeError(
                'This scikit-learn stores its trees in a layout that `model="boosting"` cannot '
                "read. Pass a HistGradientBoosting estimator as `model` instead."
            )
        return ensemble

    def compute_scores(self, features: FloatArray) -> FloatArray:
        """Return the (n, outputs) raw scores of (n, d) features."""
        from depstat.fair_fit.stages.trees_numba import sum_leaves

        if self.features.max() >= features.shape[1]:
            raise ValueError("The trees use features that the model lacks. Save the model again.")
        arrays = self.roots, self.features, self.thresholds, self.children
        return self.baseline + sum_leaves(features, *arrays)
