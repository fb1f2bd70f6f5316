"""The fair regressor."""

from typing import Any, override

import torch
from sklearn.base import RegressorMixin
from torch import Tensor

from depstat.backend import FloatArray
from depstat.data import Column
from depstat.fair_fit.estimators.docstrings import ATTRIBUTES, PARAMETERS
from depstat.fair_fit.estimators.predictor import FairPredictor
from depstat.fair_fit.estimators.preparation import check_finite_target, check_same_index
from depstat.fairness.performance import measure_regression


class FairRegressor(RegressorMixin, FairPredictor):
    __doc__ = f"""A regressor with a limit on the dependence of its predictions on attributes.

    {PARAMETERS}

    {ATTRIBUTES}

    Examples
    --------
    >>> import numpy as np
    >>> age, skill, noise = np.random.default_rng(0).normal(size=(3, 16_000))
    >>> X, y = np.column_stack([age + skill, age - skill]), age + skill + noise
    >>> model = FairRegressor("linear", random_state=0).fit(X, y, sensitive_features=age)
    >>> model.summary().verdict
    'within'
    """

    def predict(self, X: Any) -> FloatArray:
        """Predict the target.

        Parameters
        ----------
        X : frame or array_like of shape (n, d)
            New rows. The columns of a frame are matched by name.

        Returns
        -------
        ndarray of shape (n,)
            The predictions, in the units of the target.

        Examples
        --------
        >>> X, y, group = [[0], [1]] * 20, [3, 5] * 20, list("aabb") * 10
        >>> FairRegressor("linear", strength=0).fit(X, y, group).predict([[1], [0]]).round()
        array([5., 3.])
        """
        return self._predict_scores(X)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the coefficient of determination of the predictions.

        Parameters
        ----------
        X : frame or array_like of shape (n, d)
            The rows to predict.
        y : array_like of shape (n,)
            The true values. A series must have the same index as X.
        sample_weight : array_like of shape (n,), optional
            The weight of each row.

        Returns
        -------
        float
            R-squared.

        Examples
        --------
        >>> X, y, group = [[0], [1]] * 20, [3, 5] * 20, list("aabb") * 10
        >>> round(FairRegressor("linear", strength=0).fit(X, y, group).score(X, y), 2)
        1.0
        """
        check_same_index(X, y)
        return super().score(X, y, sample_weight)

    @override
    def _get_loss_unit(self) -> float:
        return self.target_scale_**2

    @override
    def _fit_target(self, target: Column) -> tuple[Tensor, Column]:
        if target.kind != "number":
            raise ValueError(
                f"`{target.name}` is not numeric. Use `FairClassifier`, or convert it with "
                "`pd.to_numeric`."
            )
        check_finite_target(target)
        self.target_mean_: float = float(target.data.mean())
        self.target_scale_: float = float(target.data.std()) or 1.0
        self.n_outputs_ = 1
        standardized = (target.data[:, None] - self.target_mean_) / self.target_scale_
        return torch.from_numpy(standardized).float(), target

    @override
    def _compute_row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square()[..., 0]

    @override
    def _convert_to_scores(self, outputs: Tensor) -> FloatArray:
        return outputs.cpu().double().numpy() * self.target_scale_ + self.target_mean_

    @override
    def _convert_targets(self, targets: Tensor) -> FloatArray:
        return self._convert_to_scores(targets)

    @override
    def _compute_metrics(self, scores: FloatArray, target: Column) -> dict[str, float]:
        return measure_regression(scores, target)
