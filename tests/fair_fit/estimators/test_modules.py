import numpy as np
import pytest
import torch
from torch import nn

from depstat.fair_fit import FairClassifier, FairRegressor
from depstat.fair_fit.estimators.modules import has_python_state
from tests.fair_fit.samples import simulate_wages

FRAME = simulate_wages(400).fillna(0)
X = FRAME[["skill", "tenure"]]
OPTIONS = {"strength": 0, "max_epochs": 40, "learning_rate": 0.05, "random_state": 0}


class CastingModule(nn.Linear):
    def forward(self, features):
        return super().forward(features.float())


class CountingModule(nn.Linear):
    call_count = 0

    def forward(self, features):
        self.call_count += 1
        return super().forward(features)


@pytest.fixture(autouse=True)
def seed_modules():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield


@pytest.mark.parametrize(("width", "activation"), [(1, nn.Sigmoid()), (2, nn.Softmax(1))], ids=str)
def test_module_that_returns_probabilities_raises(width, activation):
    with pytest.raises(ValueError, match="must return logits"):
        FairClassifier(nn.Sequential(nn.Linear(2, width), activation)).fit(X, FRAME.rich, FRAME.age)


@pytest.mark.parametrize("name", ["casting", "log_softmax"])
def test_module_reaches_accuracy_of_linear_model(name):
    log_softmax = nn.Sequential(nn.Linear(2, 2), nn.LogSoftmax(1))
    module = CastingModule(2, 1) if name == "casting" else log_softmax
    actual, expected = (
        FairClassifier(model, **OPTIONS).fit(X, FRAME.rich, FRAME.age).score(X, FRAME.rich)
        for model in (module, "linear")
    )
    assert actual == pytest.approx(expected, abs=0.03)


def test_batch_norm_statistics_match_averaged_weights():
    module = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
    options = OPTIONS | {"validation_fraction": 0, "batch_size": 100, "max_epochs": 30}
    fitted = FairRegressor(module, **options).fit(X, FRAME.wage, FRAME.age).module_
    # The features are standardized, so the mean activation of the first layer is its bias.
    np.testing.assert_allclose(fitted[1].running_mean, fitted[0].bias.detach(), atol=1e-5)


def test_python_state_is_detected():
    assert has_python_state(CountingModule(2, 1), 2)
    assert not has_python_state(nn.Sequential(nn.Linear(2, 2), nn.Dropout(), nn.BatchNorm1d(2)), 2)
