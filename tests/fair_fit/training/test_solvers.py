import numpy as np
import pytest
import torch
from torch import nn

from depstat.fair_fit import FairClassifier, FairVAE, tradeoff
from depstat.fair_fit.training.graphs import GraphedStep
from depstat.fair_fit.training.solvers import AdamSolver
from tests.fair_fit.samples import FEATURES, simulate_wages

FRAME = simulate_wages(1000)
X = FRAME[FEATURES]
OPTIONS = {"strength": 1, "max_epochs": 5, "batch_size": 512, "random_state": 0}
CRITERIA = ["demographic_parity", "equalized_odds", "equal_opportunity"]


class SynchronizingModule(nn.Linear):
    def forward(self, features):
        return super().forward(features) * (1 + 0 * features.sum().item())


def fit_probabilities(device, model="mlp", **options):
    estimator = FairClassifier(model, device=device, pos_label="yes", **OPTIONS | options)
    return estimator.fit(X, FRAME.rich, FRAME[["age", "sex"]]).predict_proba(X)


@pytest.fixture
def captured_graphs(monkeypatch):
    graphs, capture_graph = [], GraphedStep._capture_graph

    def record_graph(self, arguments):
        graphs.append(capture_graph(self, arguments))
        return graphs[-1]

    monkeypatch.setattr(GraphedStep, "_capture_graph", record_graph)
    return graphs


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_penalized_front_equals_separate_fits(device):
    estimator = FairClassifier(device=device, penalty="adaptive", **OPTIONS)
    front = tradeoff(estimator, X, FRAME.rich, sensitive_features=FRAME.age, strengths=[0, 0.3, 1])
    for stacked in front.estimators:
        expected = FairClassifier(**stacked.get_params()).fit(X, FRAME.rich, FRAME.age)
        assert stacked.predict_proba(X) == pytest.approx(expected.predict_proba(X), abs=2e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("penalty", ["adaptive", "chi2", "kl", "dcov", "hgr"])
@pytest.mark.parametrize("criterion", CRITERIA)
def test_cuda_fit_equals_cpu_fit(penalty, criterion, captured_graphs):
    expected, actual, repeated = (
        fit_probabilities(device, penalty=penalty, criterion=criterion)
        for device in ("cpu", "cuda", "cuda")
    )
    # Each fit captures its step without and with the penalty, unless eigvalsh synchronizes.
    assert len(captured_graphs) == (2 if penalty == "hgr" else 4)
    assert np.abs(actual - expected).max() < 5e-3
    assert (repeated == actual).all()


@pytest.mark.gpu
def test_synchronizing_module_runs_eagerly(captured_graphs):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        module = SynchronizingModule(6, 1)
    expected, actual = (fit_probabilities(device, module) for device in ("cpu", "cuda"))
    assert not captured_graphs
    assert np.abs(actual - expected).max() < 5e-3


@pytest.mark.gpu
def test_cuda_autoencoder_equals_cpu_autoencoder(captured_graphs):
    options = {"beta": 1000, "max_epochs": 5, "batch_size": 256, "random_state": 0}
    expected, actual, repeated = (
        FairVAE(2, device=device, **options).fit_transform(X, None, FRAME.sex, rng=0)
        for device in ("cpu", "cuda", "cuda")
    )
    assert len(captured_graphs) == 2
    assert np.abs(actual - expected).max() < 2e-2
    assert (repeated == actual).all()


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:The validation rows are too few", "ignore:The codes reveal")
def test_captured_adversary_equals_eager_adversary(captured_graphs, monkeypatch):
    def fit_codes():
        model = FairVAE(2, device="cuda", max_epochs=5, batch_size=256, random_state=0)
        return model.fit_transform(X, None, FRAME.age, rng=0)

    actual = fit_codes()
    assert captured_graphs
    monkeypatch.setattr("depstat.fair_fit.training.solvers.GraphedStep", lambda step: step)
    assert actual == pytest.approx(fit_codes(), abs=1e-4)


@pytest.mark.gpu
def test_round_does_not_synchronize_after_capture(monkeypatch):
    run_round, checked_rounds = AdamSolver.run_round, []

    def run_checked_round(self, strengths):
        is_captured = self.penalized_step.graph is not None
        checked_rounds.append(is_captured)
        torch.cuda.set_sync_debug_mode("error" if is_captured else "default")
        try:
            return run_round(self, strengths)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(AdamSolver, "run_round", run_checked_round)
    fit_probabilities("cuda")
    assert sum(checked_rounds) >= 4


@pytest.mark.gpu
def test_cuda_prediction_equals_cpu_prediction(monkeypatch):
    model = FairClassifier(device="cuda", **OPTIONS).fit(X, FRAME.rich, FRAME.age)
    expected = model.predict_proba(X)
    monkeypatch.setattr("depstat.fair_fit.training.devices.MIN_CUDA_INFERENCE_ROWS", 1)
    assert model.predict_proba(X) == pytest.approx(expected, abs=1e-12)
