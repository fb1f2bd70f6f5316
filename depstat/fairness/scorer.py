"""The dependence of a model's predictions, as a scikit-learn scorer."""

from dataclasses import dataclass
from typing import Any

from depstat.fairness.audit.cases import measure_worst_dependence
from depstat.fairness.criteria import CRITERIA
from depstat.fairness.responses import RESPONSE_METHODS, compute_response, read_attribute_columns
from depstat.validation import check_choice


@dataclass(frozen=True, kw_only=True)
class FairnessScorer:
    sensitive: Any
    criterion: str
    pos_label: Any
    response_method: str | None

    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        attributes = dict(read_attribute_columns(X, self.sensitive))
        predictions = compute_response(estimator, X, self.response_method)
        return -measure_worst_dependence(
            y, predictions, attributes, self.criterion, self.pos_label, sample_weight
        )

    def _accept_sample_weight(self) -> bool:
        """scikit-learn's searches ask each of several scorers, if metadata routing is off."""
        return True

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=self)
        request.score.add_request(param="sample_weight", alias=True)
        return request


def make_fairness_scorer(
    sensitive: Any,
    *,
    criterion: str = "demographic_parity",
    pos_label: Any = None,
    response_method: str | None = None,
) -> FairnessScorer:
    """Create a scorer for `scoring=` in scikit-learn's model selection.

    Parameters
    ----------
    sensitive : column name or list of names
        The columns of X that are sensitive attributes; their positions if X is an array.
    criterion : str
        One of the criteria of `fairness_audit`.
    pos_label : object, optional
        The favorable label, for equal opportunity.
    response_method : {"predict_proba", "decision_function", "predict"}, optional
        The method whose output is scored. The default is the first that the estimator has.

    Returns
    -------
    callable
        ``scorer(estimator, X, y, sample_weight)`` returns minus the largest maximal correlation of
        the output with an attribute or a pair of them, or minus a subgroup's lower confidence limit
        if that is larger. Greater is better, and 0 is independence. Weights are survey weights.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> X = np.arange(200.0)[:, None]
    >>> make_fairness_scorer(sensitive=0)(LinearRegression().fit(X, X[:, 0]), X)
    -1.0
    """
    check_choice("criterion", criterion, CRITERIA)
    if response_method is not None:
        check_choice("response_method", response_method, RESPONSE_METHODS)
    return FairnessScorer(
        sensitive=sensitive,
        criterion=criterion,
        pos_label=pos_label,
        response_method=response_method,
    )
