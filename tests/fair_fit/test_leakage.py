import numpy as np
import pytest
import scipy
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from sklearn.metrics import roc_auc_score

from depstat.fair_fit import leakage_report
from depstat.fair_fit.probes import estimate_auc
from tests.fair_fit.samples import draw_frame, draw_numbers


@given(draw_numbers(20), arrays(bool, 20))
def test_auc_equals_scikit_learn(scores, is_positive):
    is_positive[:4] = True, True, False, False
    assert estimate_auc(scores, is_positive)[0] == pytest.approx(roc_auc_score(is_positive, scores))


@pytest.mark.parametrize("shift", [0, 1])
def test_auc_interval_has_nominal_coverage(shift, rng):
    is_positive, expected = np.arange(100) % 2 == 1, scipy.stats.norm.cdf(shift / 2**0.5)
    samples = shift * is_positive + rng.normal(size=(600, 100))
    aucs, errors = np.transpose([estimate_auc(scores, is_positive) for scores in samples])
    assert np.mean(np.abs(aucs - expected) > 1.96 * errors) == pytest.approx(0.05, abs=0.03)


@settings(max_examples=3)
@given(draw_frame(36))
def test_copy_of_attribute_is_detected_beside_any_columns(z):
    group = np.arange(36) % 2
    report = leakage_report(z.assign(copy=group), sensitive_features=group, rng=0)
    (row,) = report.tidy().itertuples()
    assert row.conf_low <= row.estimate == row.conf_high == 1


def test_nonlinear_leakage_is_reported(rng):
    z = rng.normal(size=(900, 3))
    group = np.where(z[:, 0] * z[:, 1] > 1, "<b>$_$", rng.choice(["a", "b"], 900))
    attributes = {"leaked": group, "independent": np.arange(900) % 2}
    report = leakage_report(
        z, sensitive_features=attributes, y=z[:, 2] + rng.normal(size=900), rng=0
    )
    leaked, independent, target = report.tidy().itertuples()
    assert leaked.group == "<b>$_$"
    assert leaked.probe != "linear"
    assert leaked.conf_low > 0.9
    assert independent.conf_low < 0.5 < independent.conf_high
    assert target.conf_low < 0.5 < target.conf_high
    assert "<b>" not in report._repr_html_()
    assert report.plot().has_data()
