from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import sklearn
import torch
from hypothesis import given, settings
from torch import nn

import depstat as ds
from depstat import fair_fit
from depstat.fair_fit.serialization.schema import ESTIMATORS
from depstat.fairness.fitting import model_files
from tests.fair_fit.samples import FEATURES, draw_frame, simulate_wages

FRAME = simulate_wages(200)
FAST_OPTIONS = {"sensitive": "age", "strength": 1, "max_epochs": 3, "random_state": 0}


@pytest.fixture
def model_path(tmp_path):
    fair_fit.fit("rich ~ .", FRAME, **FAST_OPTIONS).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("target", ["rich", "wage"])
def test_round_trip_preserves_every_attribute(target, tmp_path):
    model = fair_fit.fit(
        f"{target} ~ .", FRAME, penalty=ds.Chi2(margins="standard"), **FAST_OPTIONS
    )
    model.save(tmp_path / "model")
    loaded = fair_fit.load(tmp_path / "model")
    assert (loaded.predict(FRAME) == model.predict(FRAME)).all()
    assert (loaded.get_params(), str(loaded.summary())) == (
        model.get_params(),
        str(model.summary()),
    )
    assert vars(loaded).keys() == vars(model).keys()


@settings(max_examples=10)
@given(draw_frame(12))
def test_any_columns_survive_round_trip(tmp_path_factory, X):
    path = tmp_path_factory.mktemp("model") / "model"
    model = fair_fit.FairRegressor(strength=1, max_epochs=1, random_state=0)
    model.fit(X, np.arange(12.0), list("ab") * 6).save(path)
    assert (fair_fit.load(path).predict(X) == model.predict(X)).all()


def test_output_format_and_metadata_requests_survive_round_trip(tmp_path):
    model = fair_fit.FairVAE(2, beta=1, max_epochs=1, random_state=0).set_output(transform="pandas")
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sensitive_features="group")
    model.fit(FRAME[FEATURES], sensitive_features=FRAME.sex).save(tmp_path / "model")
    loaded = fair_fit.load(tmp_path / "model")
    assert list(loaded.transform(FRAME, FRAME.sex).columns) == ["fairvae0", "fairvae1"]
    assert loaded.get_metadata_routing().fit.requests["sensitive_features"] == "group"


@pytest.mark.parametrize("name", ["classifier", "regressor", "vae"])
def test_format_1_loads(name):
    directory = Path(__file__).parent / "format_1"
    model, frame = fair_fit.load(directory / f"{name}.safetensors"), FRAME[:1]
    frame = frame.assign(
        skill=0.5, tenure=-1.0, job="care", hired=np.datetime64("2021-01-01"), sex="F"
    )
    calls = {"classifier": "predict_proba", "regressor": "predict", "vae": "transform"}
    outputs = getattr(model, calls[name])(frame, **({"rng": 0} if name == "vae" else {}))
    assert np.ravel(outputs) == pytest.approx(np.loadtxt(directory / f"{name}.txt", ndmin=1))
    assert "Fair" in str(model.summary())
    saved_fields = model_files.read_model(directory / f"{name}.safetensors")[0]["fitted"]
    assert saved_fields.keys() <= ESTIMATORS[type(model).__name__].fitted.keys()


def test_custom_module_requires_its_architecture(tmp_path):
    def build_network(width):
        return nn.Sequential(nn.LazyLinear(width), nn.BatchNorm1d(width), nn.Linear(width, 1))

    model = fair_fit.fit(
        "wage ~ .", FRAME[[*FEATURES, "age", "wage"]], model=build_network(4), **FAST_OPTIONS
    )
    model.save(tmp_path / "model")
    assert (
        fair_fit.load(tmp_path / "model", model=build_network(4)).predict(FRAME)
        == model.predict(FRAME)
    ).all()
    for module, message in ((None, "custom `Sequential`"), (build_network(5), "does not match")):
        with pytest.raises(ValueError, match=message):
            fair_fit.load(tmp_path / "model", model=module)


def test_corrupted_file_raises(model_path):
    content = model_path.read_bytes()
    flipped = content[:-1] + bytes([content[-1] ^ 1])
    other = safetensors.torch.save({"weight": torch.ones(1)})
    for corrupted in (b"", content[:-9], flipped, content.replace(b"care", b"cure"), other):
        model_path.write_bytes(corrupted)
        with pytest.raises(ValueError, match="is corrupted"):
            fair_fit.load(model_path)


def test_newer_format_raises(model_path, monkeypatch):
    monkeypatch.setattr(model_files, "FORMAT_VERSION", 0)
    with pytest.raises(ValueError, match=r"format version \d.*Upgrade"):
        fair_fit.load(model_path)


def test_failed_save_preserves_existing_file(model_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("disk full")

    content = model_path.read_bytes()
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="disk full"):
        fair_fit.fit("wage ~ .", FRAME, **FAST_OPTIONS).save(model_path)
    assert (list(model_path.parent.iterdir()), model_path.read_bytes()) == ([model_path], content)
