"""Probes: models that predict a column from a representation."""

from typing import Any

import numpy as np
import scipy
from sklearn import ensemble, linear_model
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from depstat.backend import FloatArray, IntArray
from depstat.data import Column
from depstat.data.reading import Mask

MAX_GROUPS = 100
PROBE_NAMES = ("linear", "random forest", "gradient boosting")


def check_groups(attribute: Column) -> None:
    if attribute.n_levels > MAX_GROUPS:
        raise ValueError(
            f"`{attribute.name}` has {attribute.n_levels:,} groups; the limit is {MAX_GROUPS}. "
            "Merge the rare groups."
        )


def create_probe(name: str, *, is_classifier: bool, seed: int) -> Any:
    if name == "linear":
        classifier = linear_model.LogisticRegression(max_iter=1000)
        return make_pipeline(
            StandardScaler(), classifier if is_classifier else linear_model.Ridge()
        )
    if name == "random forest":  # unpruned, so that it memorizes a code that several rows share
        forest_types = ensemble.RandomForestRegressor, ensemble.RandomForestClassifier
        return forest_types[is_classifier](50, max_features="sqrt", random_state=seed)
    boosting_types = ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier
    return boosting_types[is_classifier](
        early_stopping=False, max_iter=50, l2_regularization=1, random_state=seed
    )


def predict_group_probabilities(
    probe: Any, features: FloatArray, groups: IntArray, new_features: FloatArray, group_count: int
) -> FloatArray:
    """Fit `probe`, and return (rows, group_count) probabilities, with 0 for an unseen group."""
    probabilities = np.zeros((len(new_features), group_count))
    if (groups != groups[0]).any():
        probe.fit(features, groups)
        probabilities[:, np.unique(groups)] = probe.predict_proba(new_features)
    return probabilities


def estimate_auc(scores: FloatArray, is_positive: Mask) -> tuple[float, float]:
    """Return the AUC and DeLong's standard error, or NaN if a class has fewer than 2 rows."""
    positives, negatives = scores[is_positive], scores[~is_positive]
    if min(len(positives), len(negatives)) < 2:
        return np.nan, np.nan
    ranks = scipy.stats.rankdata(scores)
    placements = (
        (ranks[is_positive] - scipy.stats.rankdata(positives)) / len(negatives),
        (ranks[~is_positive] - scipy.stats.rankdata(negatives)) / len(positives),
    )
    # The second term is a floor, because a few placements can be equal by chance.
    variance = sum(p.var(ddof=1) / len(p) + 0.25 / len(p) ** 2 for p in placements)
    return float(placements[0].mean()), float(np.sqrt(variance))
