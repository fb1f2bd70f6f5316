"""The fair classifier."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, override

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from torch import Tensor
from torch.nn import functional

from depstat.backend import FloatArray
from depstat.data import Column
from depstat.fair_fit.estimators.docstrings import ATTRIBUTES, DECISION_PARAMETERS, PARAMETERS
from depstat.fair_fit.estimators.predictor import FairPredictor
from depstat.fair_fit.estimators.preparation import check_finite_target, check_same_index
from depstat.fair_fit.penalties.kernel import PenaltyKernel
from depstat.fair_fit.penalties.registry import PenaltyMethod
from depstat.fairness.labels import decide_classes
from depstat.fairness.performance import measure_classification

MAX_CLASSES = 1000


class FairClassifier(ClassifierMixin, FairPredictor):
    __doc__ = f"""A classifier with a limit on the dependence of its probabilities on attributes.

    {PARAMETERS}
    {DECISION_PARAMETERS}

    {ATTRIBUTES}
    classes_ : ndarray
        The sorted class labels.

    Examples
    --------
    >>> import numpy as np
    >>> age, skill, noise = np.random.default_rng(0).normal(size=(3, 16_000))
    >>> X, y = np.column_stack([age + skill, age - skill]), age + skill + noise > 0
    >>> model = FairClassifier("linear", random_state=0).fit(X, y, sensitive_features=age)
    >>> model.summary().verdict
    'within'
    """

    def __init__(
        self,
        model: Any = "mlp",
        *,
        criterion: str = "demographic_parity",
        penalty: PenaltyMethod | None = None,
        max_dependence: float | dict[Any, float] = 0.1,
        min_ratio: float | None = 0.8,
        threshold: float | None = None,
        max_gap: dict[str, float] | None = None,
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
        super().__init__(
            model,
            criterion=criterion,
            penalty=penalty,
            max_dependence=max_dependence,
            min_ratio=min_ratio,
            intersections=intersections,
            strength=strength,
            sensitive=sensitive,
            pos_label=pos_label,
            hidden=hidden,
            batch_size=batch_size,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            max_epochs=max_epochs,
            validation_fraction=validation_fraction,
            device=device,
            random_state=random_state,
            progress=progress,
        )
        self.threshold = threshold
        self.max_gap = max_gap

    def predict_proba(self, X: Any) -> FloatArray:
        """Predict the probability of each class.

        Parameters
        ----------
        X : frame or array_like of shape (n, d)
            New rows. The columns of a frame are matched by name.

        Returns
        -------
        ndarray of shape (n, n_classes)
            The probabilities, in the order of `classes_`.

        Examples
        --------
        >>> X, y, group = [[0], [1]] * 20, ["no", "yes"] * 20, list("aabb") * 10
        >>> FairClassifier("linear", strength=0).fit(X, y, group).predict_proba([[1]]).round()
        array([[0., 1.]])
        """
        scores = self._predict_scores(X)
        return np.hstack([1 - scores, scores]) if self.n_outputs_ == 1 else scores

    def predict(self, X: Any) -> Any:
        """Predict the most probable class or, with `threshold`, the decision at that probability.

        Parameters
        ----------
        X : frame or array_like of shape (n, d)
            New rows. The columns of a frame are matched by name.

        Returns
        -------
        ndarray of shape (n,)
            Labels from `classes_`.

        Examples
        --------
        >>> X, y, group = [[0], [1]] * 20, ["no", "yes"] * 20, list("aabb") * 10
        >>> FairClassifier("linear", strength=0).fit(X, y, group).predict([[1], [0]]).tolist()
        ['yes', 'no']
        """
        scores = self._predict_scores(X)
        return self.classes_[decide_classes(scores, self.threshold_ or 0.5)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of the predictions.

        Parameters
        ----------
        X : frame or array_like of shape (n, d)
            The rows to predict.
        y : array_like of shape (n,)
            The true labels. A series must have the same index as X.
        sample_weight : array_like of shape (n,), optional
            The weight of each row.

        Returns
        -------
        float
            The fraction of correct predictions.

        Examples
        --------
        >>> X, y, group = [[0], [1]] * 20, ["no", "yes"] * 20, list("aabb") * 10
        >>> FairClassifier("linear", strength=0).fit(X, y, group).score(X, y)
        1.0
        """
        check_same_index(X, y)
        return super().score(X, y, sample_weight)

    @override
    def _fit_target(self, target: Column) -> tuple[Tensor, Column]:
        check_finite_target(target)
        labels = _get_class_labels(target)
        order = np.argsort(labels, kind="stable")  # scikit-learn's scorers assume sorted classes
        self.classes_, codes = labels[order], np.argsort(order)[target.levels.codes]
        self.n_outputs_ = len(labels) if len(labels) > 2 else 1
        indicators = codes[:, None] == (np.arange(len(labels)) if len(labels) > 2 else 1)
        classes = replace(target, kind="nominal", data=codes, labels=self.classes_)
        return torch.from_numpy(indicators).float(), classes

    @override
    def _compute_row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.n_outputs_ > 1:
            return -(outputs.log_softmax(-1) * targets).sum(-1)
        targets = targets.expand_as(outputs)
        losses = functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
        return losses[..., 0]

    @override
    def _compute_penalty_scores(self, outputs: Tensor, kernel: PenaltyKernel) -> Tensor:
        if not kernel.spec.uses_ranks:
            return self._compute_probabilities(outputs)
        # Logits have the same ranks as probabilities, and do not saturate.
        return outputs if self.n_outputs_ == 1 else outputs.log_softmax(-1)

    def _compute_probabilities(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid() if self.n_outputs_ == 1 else outputs.softmax(-1)

    @override
    def _convert_to_scores(self, outputs: Tensor) -> FloatArray:
        return self._compute_probabilities(outputs.cpu().double()).numpy()

    @override
    def _convert_targets(self, targets: Tensor) -> FloatArray:
        return targets.double().numpy()

    @override
    def _convert_base_scores(self, scores: FloatArray) -> FloatArray:
        return self._convert_to_scores(torch.from_numpy(scores))

    @override
    def _compute_metrics(self, scores: FloatArray, target: Column) -> dict[str, float]:
        return measure_classification(scores, target, self.threshold_ or 0.5)


def _get_class_labels(target: Column) -> Any:
    """Return the user's label for each level of `target`."""
    values = target.levels.values
    if target.labels is None and (
        target.kind == "date" or (len(values) > 2 and (values % 1).any())
    ):
        raise ValueError(
            f"Unknown label type: `{target.name}` is continuous. Use `FairRegressor`, or bin it "
            "into classes."
        )
    if not 2 <= len(values) <= MAX_CLASSES:
        raise ValueError(
            f"`{target.name}` has {len(values):,} class{'es' if len(values) > 1 else ''}. Give "
            f"from 2 to {MAX_CLASSES:,}, or use `FairRegressor` if it is a quantity."
        )
    labels = values if target.labels is None else target.labels[values]
    return labels if isinstance(labels[0], str) else np.array(labels.tolist())
