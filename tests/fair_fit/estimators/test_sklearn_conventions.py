import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from depstat.fair_fit import FairClassifier, FairRegressor, FairVAE
from tests.fair_fit.samples import EXPECTED_FAILURES, AlternatingGroups


class PenalizedClassifier(AlternatingGroups, FairClassifier):
    pass


class PenalizedRegressor(AlternatingGroups, FairRegressor):
    pass


class PenalizedVAE(AlternatingGroups, FairVAE):
    pass


OPTIONS = {"hidden": (8,), "learning_rate": 0.1, "validation_fraction": 0, "random_state": 0}


@pytest.mark.filterwarnings("ignore:The sensitive .* is also a column")
@parametrize_with_checks(
    [
        PenalizedClassifier(strength=0.01, max_epochs=8, **OPTIONS),
        PenalizedRegressor(strength=0.01, max_epochs=12, **OPTIONS),
        PenalizedVAE(2, beta=1, max_epochs=1, **OPTIONS),
    ],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_estimator_checks(estimator, check):
    check(estimator)
