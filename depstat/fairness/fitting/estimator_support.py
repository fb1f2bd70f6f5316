"""The conventions of scikit-learn's estimators. Importing this module imports scikit-learn."""

from typing import Any

import numpy as np
from sklearn import get_config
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
    """Fit `estimator`, with any weights routed to it or else given to a pipeline's last step."""
    if weights is None:
        return estimator.fit(X, y)
    prefix, step = "", estimator
    while isinstance(step, Pipeline) and not get_config()["enable_metadata_routing"]:
        prefix, step = f"{prefix}{step.steps[-1][0]}__", step.steps[-1][1]
    return estimator.fit(X, y, **{f"{prefix}sample_weight": weights})
