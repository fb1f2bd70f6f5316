"""The conventions of scikit-learn's estimators. Importing this module imports scikit-learn."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state
from sklearn.utils.validation import column_or_1d

from depstat.backend import FloatArray
from depstat.data.containers import NamedColumns, split_columns


def create_generator(random_state: Any) -> np.random.Generator:
    # scikit-learn maps None to numpy's global generator, whose state would advance.
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def split_target(y: Any) -> NamedColumns:
    raw_columns = split_columns(y, "y")
    if len(raw_columns) != 1:
        raise ValueError(f"`y` has {len(raw_columns)} columns. Give one, of labels or values.")
    if isinstance(y, np.ndarray):
        column_or_1d(y, warn=True)
    return raw_columns


def fit_weighted(estimator: Any, X: Any, y: Any, weights: FloatArray | None) -> Any:
    """Fit `estimator`, passing any weights to it or to the last step of a pipeline."""
    prefix = f"{estimator.steps[-1][0]}__" if isinstance(estimator, Pipeline) else ""
    return estimator.fit(X, y, **{} if weights is None else {f"{prefix}sample_weight": weights})
