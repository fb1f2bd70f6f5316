import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from depstat import fair_fit
from depstat.fair_fit import FairVAE
from tests.fair_fit.samples import FEATURES, draw_frame, simulate_wages

pytestmark = pytest.mark.filterwarnings("ignore:The validation rows are too few")
COLUMNS = [*FEATURES, "sex"]
SMALL, LARGE, TEST = simulate_wages(400), simulate_wages(8000), simulate_wages(8000, seed=1)


@pytest.fixture(autouse=True)
def fix_process_key(monkeypatch):
    monkeypatch.setattr("depstat.fair_fit.vae.noise._PROCESS_KEY", "a" * 64)


@pytest.fixture(scope="module")
def small_vae():
    return FairVAE(3, sensitive="sex", max_epochs=3, max_auc=0.9, random_state=0).fit(
        SMALL[COLUMNS]
    )


def compute_probe_auc(vae, column):
    model = HistGradientBoostingClassifier(random_state=0).fit(
        vae.transform(LARGE, rng=0), LARGE[column]
    )
    return roc_auc_score(TEST[column], model.predict_proba(vae.transform(TEST, rng=1))[:, 1])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_supervised_code_predicts_target_and_not_attribute(device):
    vae = FairVAE(sensitive="sex", device=device, max_epochs=30, random_state=0).fit(
        LARGE[COLUMNS], LARGE.rich
    )
    assert compute_probe_auc(vae, "sex") < 0.52
    assert compute_probe_auc(vae, "rich") > 0.85
    assert vae.summary().tidy().target_auc[0] > 0.85
    assert "AUC for y" in str(vae.summary())
    averaged = np.mean([vae.transform(TEST) for _ in range(20)], axis=0)
    assert averaged == pytest.approx(vae.transform(TEST))


def test_unsupervised_code_decodes_into_any_group():
    frame = LARGE[COLUMNS].assign(**{f"skill_{j}": LARGE.skill.fillna(0) for j in range(4)})[:4000]
    vae = FairVAE(
        sensitive="sex",
        batch_size=256,
        max_epochs=12,
        hidden=(32,),
        learning_rate=0.01,
        n_components=3,
        max_auc=0.55,
        random_state=0,
    ).fit(frame)
    z = vae.transform(frame, rng=0)
    report = fair_fit.leakage_report(
        z, sensitive_features=frame.sex, y=LARGE.rich[:4000], rng=0
    ).tidy()
    assert report.conf_low[0] < 0.55
    assert report.estimate[1] > 0.75
    women, men = (vae.inverse_transform(z, sensitive_features=sex) for sex in "FM")
    assert ((women.job == "care").mean() > 0.8, (men.job == "care").mean() < 0.2) == (True, True)
    assert women.skill.corr(men.skill) > 0.9
    assert women.hired.between(frame.hired.min(), frame.hired.max()).all()


def test_leaking_code_warns(monkeypatch):
    monkeypatch.setattr(
        "depstat.fair_fit.vae.autoencoder.Autoencoder.draw_codes",
        lambda self, x, s, noise: s.numpy(),
    )
    with pytest.warns(UserWarning, match="The codes reveal `sex`"):
        FairVAE(sensitive="sex", max_epochs=1, random_state=0).fit(SMALL[COLUMNS])


def test_round_trips_preserve_seeded_codes(small_vae, tmp_path):
    small_vae.save(tmp_path / "vae")
    loaded, codes = fair_fit.load(tmp_path / "vae"), small_vae.transform(SMALL, rng=0)
    for other in (
        loaded,
        pickle.loads(pickle.dumps(small_vae)),
        clone(small_vae).fit(SMALL[COLUMNS]),
    ):
        assert (other.transform(SMALL, rng=5) == small_vae.transform(SMALL, rng=5)).all()
    assert loaded.inverse_transform(codes, "M").equals(small_vae.inverse_transform(codes, "M"))
    assert loaded.leakage_ == small_vae.leakage_


def test_row_keeps_its_code_in_any_batch(small_vae):
    subset, codes = SMALL.iloc[::-3].reset_index(drop=True), small_vae.transform(SMALL)
    assert (small_vae.transform(SMALL) == codes).all()
    assert small_vae.transform(subset) == pytest.approx(codes[::-3])


def test_noise_depends_on_key_that_is_not_serialized(small_vae, monkeypatch):
    codes, pickled = small_vae.transform(SMALL), pickle.dumps(small_vae)
    monkeypatch.setattr("depstat.fair_fit.vae.noise._PROCESS_KEY", "b" * 64)
    assert (pickle.loads(pickled).transform(SMALL) != codes).mean() > 0.99
    monkeypatch.setenv("DEPSTAT_NOISE_KEY", "a" * 64)
    assert (pickle.loads(pickled).transform(SMALL) == codes).all()
    monkeypatch.setenv("DEPSTAT_NOISE_KEY", "password")
    with pytest.raises(ValueError, match="has 8 characters"):
        small_vae.transform(SMALL)


def test_repeating_row_in_batch_gives_no_further_draws(small_vae):
    assert np.ptp(small_vae.transform(SMALL.iloc[[0] * 50]), axis=0).max() < 1e-9


def test_codes_of_discrete_features_cannot_be_averaged(rng):
    X = SMALL[["job", "sex"]]
    vae = FairVAE(2, beta=1, sensitive="sex", max_epochs=1, random_state=0)
    codes, order = vae.fit_transform(X), rng.permutation(400)
    assert len(np.unique(codes, axis=0)) == 400  # a probe could memorize a shared code
    shuffled = X.iloc[order].reset_index(drop=True)
    with pytest.raises(ValueError, match="`row_ids` is None"):
        vae.transform(shuffled)
    with pytest.raises(ValueError, match="`row_ids` has missing values"):
        vae.transform(X[:2], row_ids=[1, None])
    for ids in (order, 1.0 * order):
        assert vae.transform(shuffled, row_ids=ids) == pytest.approx(codes[order])
    assert vae.transform(X.rename_axis("id").iloc[[7, 7, 5]]) == pytest.approx(codes[[7, 7, 5]])


@settings(max_examples=8)
@given(draw_frame(12))
def test_any_columns_round_trip_to_same_shape(X):
    vae, group = (
        FairVAE(2, beta=1, max_epochs=1, validation_fraction=0, random_state=0),
        list("ab") * 6,
    )
    codes = vae.fit_transform(X, None, group, rng=0)
    assert np.isfinite(codes).all()
    assert vae.inverse_transform(codes, group).shape == X.shape


def test_routed_rng_reaches_transform():
    with sklearn.config_context(enable_metadata_routing=True):
        vae = FairVAE(2, beta=1, sensitive="sex", max_epochs=1, random_state=0)
        pipeline = make_pipeline(vae.set_transform_request(rng=True))
        codes = pipeline.fit_transform(SMALL[COLUMNS], rng=3)
    assert (codes == vae.transform(SMALL, rng=3)).all()


def test_codes_are_standard_normal_in_each_group(small_vae):
    z = small_vae.transform(TEST)
    for sex in "FM":
        assert z[TEST.sex == sex].mean(axis=0) == pytest.approx(0, abs=0.1)
        assert z[TEST.sex == sex].std(axis=0) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("beta", [None, 1e7])
def test_rare_groups_give_finite_codes(beta):
    groups = SMALL[["sex"]].assign(region=np.r_[["lone", "pair", "pair"], ["a", "b"] * 198, ["a"]])
    vae = FairVAE(beta=beta, batch_size=32, max_epochs=1, max_auc=0.9, random_state=0)
    assert np.isfinite(vae.fit_transform(SMALL[FEATURES], sensitive_features=groups)).all()


def test_images_decode_into_another_color(rng):
    color, images = np.arange(300) % 3, np.zeros((300, 3, 9, 10))
    images[np.arange(300), color, rng.integers(9, size=300)] = 1
    vae = FairVAE(2, beta=10, batch_size=32, max_epochs=20, random_state=0)
    z = vae.fit_transform(images, sensitive_features=color)
    swapped = vae.inverse_transform(z, sensitive_features=(color + 1) % 3)
    assert swapped.shape == images.shape
    assert (swapped.sum(axis=(2, 3)).argmax(axis=1) == (color + 1) % 3).mean() > 0.95


def test_booleans_decode_as_booleans(rng):
    frame = pd.DataFrame(rng.random((400, 2)) < 0.5, columns=["flag", "group"])
    frame["echo"] = frame["again"] = frame.flag
    vae = FairVAE(
        2, beta=1, sensitive="group", max_epochs=60, learning_rate=0.02, random_state=0
    ).fit(frame)
    decoded = vae.inverse_transform(vae.transform(frame, rng=0), frame.group)
    assert decoded.flag.cat.categories.tolist() == [False, True]
    assert (decoded.flag == frame.flag).mean() > 0.8


def test_pipeline():
    vae = FairVAE(sensitive="sex", max_epochs=20, learning_rate=0.02, random_state=0).set_output(
        transform="pandas"
    )
    pipeline = make_pipeline(vae, LogisticRegression()).fit(SMALL[COLUMNS], SMALL.rich)
    assert pipeline.score(TEST[COLUMNS], TEST.rich) > 0.7


def test_invalid_input_raises(small_vae):
    for call, message in [
        (
            lambda: small_vae.transform(SMALL.assign(sex="X")),
            "'X', a group that was not in the training",
        ),
        (lambda: small_vae.transform(SMALL.assign(sex=None)), "`sex` is missing in"),
        (lambda: small_vae.transform(SMALL[FEATURES]), "'sex'"),
        (lambda: small_vae.inverse_transform(np.zeros((2, 9)), "F"), r"shape \(n, 3\)"),
        (lambda: FairVAE(sensitive="age", beta=1).fit(SMALL), "supports groups only"),
        (lambda: FairVAE().fit(np.full((9, 4, 4), 255.0)), "pixels from 0 to 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
