import numpy as np
import pytest

from depstat import fair_fit
from depstat.data import Column
from depstat.fair_fit.vae.leakage_constraint import LeakageConstraint

pytestmark = pytest.mark.filterwarnings("ignore:The validation rows|The codes reveal")


def draw_embeddings(rng, n=3000):
    """Three factors and an attribute, mixed into 20 columns."""
    factors = rng.normal(size=(n, 4))
    return factors @ rng.normal(size=(4, 20)), factors[:, 0], factors[:, 3]


@pytest.mark.parametrize("requires_attribute", [True, False])
def test_continuous_attribute_is_removed_and_content_kept(requires_attribute, rng, tmp_path):
    X, content, age = draw_embeddings(rng)
    options = {"hidden": (32,), "batch_size": 256, "random_state": 0}
    model = fair_fit.FairVAE(3, requires_attribute=requires_attribute, **options)
    model.fit(X, sensitive_features=age).save(tmp_path / "model")
    attribute = age if requires_attribute else None
    codes = fair_fit.load(tmp_path / "model").transform(X, attribute, rng=0)
    assert (codes == model.transform(X, attribute, rng=0)).all()
    leakage, retention = (
        fair_fit.leakage_report(codes, sensitive_features=age, y=content, rng=0).tidy().estimate
    )
    assert leakage < 0.03 < 0.85 < retention
    assert model.metrics_["retained"] > 0.85
    assert "variance retained" in str(model.summary())


def test_probe_finds_a_direction_of_small_variance(rng):
    age, factor, noise = rng.normal(size=(3, 4000))
    codes = np.c_[factor + 1e-3 * (age + noise), factor]
    constraint = LeakageConstraint(
        [Column("age", "number", age)], *np.split(np.arange(4000), 2), 0.52, 0.01
    )
    (record,) = constraint.evaluate_outputs(codes.__getitem__).records
    assert (record["verdict"], record["r2"]) == ("not met", pytest.approx(0.47, abs=0.06))


def test_report_finds_continuous_attribute(rng):
    age, noise = rng.normal(size=(2, 1500))
    (row,) = fair_fit.leakage_report(age + noise, sensitive_features=age, rng=0).tidy().itertuples()
    assert row.metric == "R-squared"
    assert row.conf_low < 0.5 < row.conf_high


def test_renamed_attribute_is_refused(rng):
    a, b = rng.integers(2, size=(2, 40))
    model = fair_fit.FairVAE(2, beta=1, max_epochs=1).fit(np.eye(40), None, {"a": a, "b": b})
    with pytest.raises(ValueError, match="rename 'c'"):
        model.transform(np.eye(40), {"b": b, "c": a})
