"""The scores of a scikit-learn estimator, and the attributes in its input."""

from typing import Any

import numpy as np
import scipy

from depstat.data.containers import NamedColumns, split_columns
from depstat.data.formula import select_columns

RESPONSE_METHODS = ("predict_proba", "decision_function", "predict")


def read_attribute_columns(X: Any, sensitive: Any) -> NamedColumns:
    """Return the columns of a frame by name, or those of a matrix by position."""
    if scipy.sparse.issparse(X):
        return [(str(j), X.tocsc()[:, [j]].toarray()[:, 0]) for j in np.atleast_1d(sensitive)]
    columns = split_columns(X, "X")
    if not (hasattr(X, "columns") or isinstance(X, dict)):
        columns = [(str(index), values) for index, (_, values) in enumerate(columns)]
    return select_columns(columns, sensitive, "sensitive")


def compute_response(estimator: Any, X: Any, method: str | None = None) -> Any:
    """Call `method`, which defaults to the first of `RESPONSE_METHODS` that `estimator` has."""
    method = method or next(name for name in RESPONSE_METHODS if hasattr(estimator, name))
    return np.asarray(getattr(estimator, method)(X))
