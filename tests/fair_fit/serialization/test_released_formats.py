"""Models that the released versions saved, with the outputs that those versions gave."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from torch import nn

from depstat import fair_fit
from tests.fair_fit.samples import simulate_wages

DIRECTORY = Path(__file__).parent / "format_2"
NUMERIC_FEATURES = ["tenure", "age"]


def build_base_model(name, parameters=None):
    """Return the user's model that the file `name` does not contain, or None."""
    frame = simulate_wages(1500)
    if name == "custom_module":
        return nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1))
    if name == "stacked_classifier":  # its fitted copy saw the encoded training rows
        model = LogisticRegression().fit(np.eye(2), [0, 1])
        model.coef_, model.intercept_ = map(np.array, parameters)
        return model
    if name == "postprocessed_classifier":
        return LogisticRegression().fit(frame[NUMERIC_FEATURES], frame.rich)
    if name == "postprocessed_regressor":
        return LinearRegression().fit(frame[NUMERIC_FEATURES], frame.wage)
    return None


def compute_outputs(name, model):
    frame = simulate_wages(8, seed=1)
    if name.startswith("vae"):
        return model.transform(frame, rng=0)
    predict = model.predict_proba if "classifier" in name else model.predict
    if name.startswith("postprocessed"):
        return predict(frame[NUMERIC_FEATURES], sensitive_features=frame[model.attribute_names_])
    return predict(frame)


@pytest.mark.parametrize("name", sorted(path.stem for path in DIRECTORY.glob("*.safetensors")))
def test_format_2_loads(name):
    expected = json.loads((DIRECTORY / "expected.json").read_text())[name]
    base_model = build_base_model(name, expected.get("parameters"))
    model = fair_fit.load(DIRECTORY / f"{name}.safetensors", model=base_model)
    assert compute_outputs(name, model) == pytest.approx(np.array(expected["outputs"]), abs=1e-5)
    assert model.summary().verdict == expected["verdict"]
