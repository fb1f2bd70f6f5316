import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import depstat as ds
from benchmarks import audits


def audit_counts(successes, sizes, **options):
    decisions = np.concatenate([np.arange(n) < k for k, n in zip(successes, sizes, strict=True)])
    group = np.repeat(list("abcd")[: len(sizes)], sizes)
    options = {"max_dependence": 0.1, "rng": 0} | options
    return ds.fairness_audit(y_pred=decisions, sensitive_features=group, **options)


def test_low_uncertain_ratio_is_undecided():
    audit = audit_counts([160, 25], [4000, 1000])
    assert audit.verdict == "undecided"
    assert audit.get_findings().estimate[0] == pytest.approx(0.625)
    assert audit_counts([160, 25], [4000, 1000], min_ratio=None).verdict == "within"
    assert (
        audit_counts(
            [160, 25], [4000, 1000], max_dependence=None, max_gap={"selection_rate": 0.1}
        ).verdict
        == "undecided"
    )


@settings(max_examples=30)
@given(
    st.lists(st.integers(30, 3000), min_size=2, max_size=4),
    st.floats(0.01, 0.99),
    st.floats(0.7, 1),
)
def test_within_implies_every_observed_ratio(sizes, rate, ratio):
    rates = np.r_[rate * ratio, np.full(len(sizes) - 1, rate)]
    audit = audit_counts(np.round(rates * sizes), sizes, max_dependence=0.5)
    observed = np.round(rates * sizes) / sizes
    is_met = all(v.min() > 0.8 * v.max() for v in (observed, 1 - observed))
    assert audit.verdict != ("exceeds" if is_met else "within")


def test_fair_decisions_pass(rng):
    assert audits.count_verdicts(audits.draw_fair_decisions, 60, rng)["within"] >= 54


def test_quartiles_are_certified_against_each_other(rng):
    age = 20 * (np.arange(80_000) // 20_000 + rng.random(80_000))
    decisions = np.arange(80_000) % 100 < np.repeat([15, 17, 17, 20], 20_000)
    audit = ds.fairness_audit(y_pred=decisions, sensitive_features=age, max_dependence=0.1)
    assert audit.verdict == "undecided"
    assert audit.get_findings().estimate[0] == pytest.approx(0.75)


def test_verdict_needs_two_groups_and_two_decisions():
    assert audit_counts([2000, 10], [4000, 20]).verdict == "undecided"
    assert "Every row gets the same decision" in str(audit_counts([0, 0], [4000, 4000]))


def test_check_gates_and_truth_value_is_an_error():
    passing = audit_counts([2000, 2000], [4000, 4000])
    pickle.loads(pickle.dumps(passing)).check()
    with pytest.raises(TypeError, match=r"check\(\)"):
        bool(passing)
    for successes, options in [
        ([2000, 1000], {}),
        ([16, 15], {}),
        ([2000, 2000], {"max_dependence": None}),
    ]:
        with pytest.raises(ds.FairnessError, match='must be "within"'):
            audit_counts(successes, [4000, 4000], **options).check()


@pytest.mark.parametrize("threshold_type", [float, np.float32])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, "Float32"])
@pytest.mark.parametrize("value", [0.7, 0.1])
def test_score_equal_to_threshold_is_selected(value, dtype, threshold_type):
    scores = pd.Series(np.repeat([0.05, value, 0.9], [130, 20, 50])).astype(dtype)
    audit = ds.fairness_audit(
        y_pred=scores, sensitive_features=[0, 1] * 100, threshold=threshold_type(value)
    )
    assert audit.get_group_metrics().estimate[0] == pytest.approx(0.35)
    assert audit.tidy().disparate_impact[0] == 1


def test_advised_min_group_size_certifies_the_rest(rng):
    group = np.repeat(list("abcd"), [9000, 5000, 150, 60])
    options = {"y_pred": rng.random(14_210), "sensitive_features": group, "max_dependence": 0.1}
    audit = ds.fairness_audit(**options)
    assert audit.get_required_rows().set_index("group").rows.to_dict() == {"c": 150, "d": 60}
    assert "`min_group_size=151` to certify the other groups, which hold 98.5%" in " ".join(
        str(audit).split()
    )
    assert ds.fairness_audit(**options, min_group_size=151).verdict == "within"


def test_group_that_may_be_mistreated_is_not_advised_away():
    audit = audit_counts([4500, 2500, 35], [9000, 5000, 100])
    assert audit.verdict == "undecided"
    assert "min_group_size" not in str(audit)
    assert audit.get_required_rows().rows_needed.isna().all()


@pytest.mark.parametrize("kind", ["scores", "decisions", "gap"])
def test_planned_rows_certify(kind, rng):
    size, share = audits.measure_planned_audits(kind, 20, rng)
    assert share >= 0.75
    assert size < 8000


def test_intersection_is_no_better_than_its_attributes(rng):
    attributes = {"race": np.repeat(list("abc"), [6000, 6000, 40]), "sex": np.arange(12_040) % 2}
    audit = ds.fairness_audit(
        y_pred=rng.random(12_040), sensitive_features=attributes, max_dependence=0.1
    )
    assert audit.tidy().verdict.tolist() == ["undecided", "within", "undecided"]


def test_findings_lead_with_the_most_affected_rows():
    favorable = audit_counts([5000, 1500, 0], [10_000, 5000, 200], pos_label=True).get_findings()
    assert favorable.group.tolist()[:2] == ["b", "c"]
    shortfalls = np.array([5000, 200]) * 6500 / 15_200 - [1500, 0]
    assert (favorable.n_affected[:2] / shortfalls).between(0.9, 1).all()


def test_column_names_equal_columns(rng):
    frame = pd.DataFrame(rng.integers(2, size=(600, 5)), columns=["y", "p", "a", "b", "z"])
    frame = frame.assign(unit=np.arange(600) // 3, w=1 + rng.random(600))
    names = {
        "y_true": "y",
        "y_pred": "p",
        "sensitive_features": ["a", "b"],
        "given": "z",
        "cluster": "unit",
        "sample_weight": "w",
    }
    expected = ds.fairness_audit(**{k: frame[v] for k, v in names.items()}, rng=0)
    assert ds.fairness_audit(**names, data=frame, rng=0).tidy().equals(expected.tidy())
    with pytest.raises(ValueError, match="'q', which `y_pred` refers to"):
        ds.fairness_audit(y_pred="q", sensitive_features="a", data=frame)


def test_strata_without_both_groups_are_undecided(rng):
    group = np.arange(40) % 4
    options = {"given": np.array(list("abcdefghij"))[np.arange(40) % 10], "max_dependence": 0.1}
    y_true = (np.arange(40) < 30) & (group > 0)
    audit = ds.fairness_audit(
        y_true=y_true, y_pred=rng.random(40), sensitive_features=group, **options
    )
    assert audit.tidy().set_index("criterion").verdict["equal_opportunity"] == "undecided"
