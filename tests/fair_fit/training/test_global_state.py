from contextlib import contextmanager

import pytest
import torch
from torch import nn

from depstat.fair_fit import FairClassifier, FairVAE
from tests.fair_fit.samples import FEATURES, simulate_wages

FRAME = simulate_wages(200)
X = FRAME[FEATURES]


@contextmanager
def set_temporarily(get_value, set_value, value):
    previous = get_value()
    set_value(value)
    try:
        yield
        assert get_value() == value
    finally:
        set_value(previous)


SETTINGS = {
    "float64": lambda _: set_temporarily(
        torch.get_default_dtype, torch.set_default_dtype, torch.float64
    ),
    "matmul_precision": lambda _: set_temporarily(
        torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "medium"
    ),
    "default_device": lambda device: torch.device("meta" if device == "cpu" else "cuda"),
    "autocast": torch.autocast,
    "no_grad": lambda _: torch.no_grad(),
}


def compute_outputs(name, module, device):
    options = {"max_epochs": 6, "random_state": 0, "device": device}
    if name == "vae":
        model = FairVAE(2, beta=10, **options).fit(X, sensitive_features=FRAME.sex)
        codes = model.transform(X, FRAME.sex, rng=0)
        return model.inverse_transform(codes, "F").tenure.to_numpy()
    model = FairClassifier(module if name == "module" else name, strength=1, **options)
    return model.fit(X, FRAME.rich, FRAME.sex).predict_proba(X)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["mlp", "module", "vae"])
def test_global_settings_do_not_change_fit(name, device):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        module = nn.Sequential(nn.Linear(6, 4), nn.Dropout(), nn.Linear(4, 1))
    expected = compute_outputs(name, module, device)
    for setting, apply_setting in SETTINGS.items():
        with apply_setting(device):
            assert compute_outputs(name, module, device) == pytest.approx(expected), setting
