from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import depstat as ds
from benchmarks import audits
from benchmarks.level import compute_max_plausible_rate
from tests.fair_fit.samples import draw_column, draw_numbers


def run_audit(**arguments):
    return ds.fairness_audit(rng=0, **arguments)


def test_each_criterion_tests_its_own_hypothesis(rng):
    group = rng.random(8000) < 0.5
    truth = rng.random(8000) < np.where(group, 0.7, 0.3)
    score = truth + rng.normal(size=8000)
    result = run_audit(y_true=truth, y_pred=score, sensitive_features=group, max_dependence=0.1)
    assert result.tidy().set_index("criterion").verdict.to_dict() == {
        "demographic_parity": "exceeds",
        "equalized_odds": "within",
        "equal_opportunity": "within",
        "calibration": "exceeds",
    }
    assert result.verdict == "exceeds"


def test_scores_are_not_taken_for_labels():
    result = run_audit(y_pred=[0.2, 0.3, 7.0, 9.0] * 25, sensitive_features=list("aabb") * 25)
    assert result.tidy().estimate[0] == 1
    assert np.isnan(result.tidy().disparate_impact[0])


@pytest.mark.parametrize("codes", [list("abc"), [0, 1, 2]])
def test_zero_selection_rate_group_is_reported(codes, rng):
    group = np.repeat(codes, [6000, 3900, 100])
    is_selected = (rng.random(10_000) < 0.3) & (group != codes[2])
    result = run_audit(y_pred=is_selected, sensitive_features=group, max_dependence=0.1)
    (row,) = result.tidy().itertuples()
    assert (row.verdict, row.worst_group, row.disparate_impact) == ("exceeds", str(codes[2]), 0)
    assert row.conf_high < 0.1
    assert row.group_estimate == pytest.approx(0.15 / np.sqrt(0.15 * 0.85), abs=0.03)
    assert f"1. Of 100 rows with sensitive_features = {codes[2]}, 0.0% have" in str(result)
    assert (
        f"= {codes[2]}," in run_audit(y_pred=is_selected, sensitive_features=group).tidy().note[0]
    )


def test_group_too_small_to_certify_is_reported(rng):
    group = np.repeat(["a", "b", "tiny"], [5000, 4953, 50])
    result = run_audit(y_pred=rng.random(10_003), sensitive_features=group, max_dependence=0.1)
    assert result.verdict == "undecided"
    assert "The 50 rows with sensitive_features = tiny are too few" in result.tidy().note[0]


def test_headline_rates_equal_manual_values():
    truth = np.tile(["yes", "yes", "yes", "yes", "no"], 40)
    decision = np.tile(["yes"] * 4 + ["no"] + ["yes"] + ["no"] * 3 + ["yes"], 20)
    group = np.tile(np.repeat(["a", "b"], 5), 20)
    tidy = run_audit(
        y_true=truth, y_pred=decision, sensitive_features=group, pos_label="yes"
    ).tidy()
    assert (tidy.disparate_impact[0], tidy.deo[2]) == (0.5, 0.75)


@pytest.mark.parametrize(
    ("draw_arguments", "wrong_verdicts"),
    [
        (audits.draw_groups_at_limit, ["within", "exceeds"]),
        (audits.draw_shifted_group_at_limit, ["within", "exceeds"]),
        (audits.draw_gap_at_limit, ["within", "exceeds"]),
        (audits.draw_ratio_at_limit, ["within", "exceeds"]),
        (audits.draw_rare_ratio_at_limit, ["within", "exceeds"]),
        (audits.draw_common_ratio_at_limit, ["within", "exceeds"]),
        (audits.draw_very_rare_ratio_at_limit, ["within", "exceeds"]),
        (partial(audits.draw_noise_with_small_groups, has_target=False), ["exceeds"]),
    ],
)
def test_wrong_verdicts_have_nominal_level(draw_arguments, wrong_verdicts, rng):
    counts = audits.count_verdicts(draw_arguments, 50, rng)
    assert max(counts[verdict] for verdict in wrong_verdicts) <= 6  # 1.2% of runs exceed it at 5%


def test_fair_scores_are_within(rng):
    assert audits.count_verdicts(audits.draw_fair_scores, 1, rng) == {"within": 1}


def test_pvalues_have_nominal_level(rng):
    def pvalues():
        age, target_noise, noise = rng.normal(size=(3, 300))
        truth = age + target_noise > 0
        criteria = ["equalized_odds", "equal_opportunity"]
        result = ds.fairness_audit(
            y_true=truth, y_pred=truth + noise, sensitive_features=age, criterion=criteria, rng=rng
        )
        return result.tidy().pvalue

    assert (
        np.mean([pvalues() <= 0.05 for _ in range(40)], axis=0) <= compute_max_plausible_rate(40)
    ).all()


@given(draw_numbers(40), draw_column(40), st.permutations(range(40)))
def test_row_order_does_not_change_result(scores, attribute, order):
    assume(attribute.nunique() > 1 and attribute.count() >= 3)
    options = {"max_dependence": 0.3, "min_group_size": 5}
    expected, actual = (
        run_audit(y_pred=scores[rows], sensitive_features=attribute.iloc[rows], **options).tidy()
        for rows in (slice(None), order)
    )
    pd.testing.assert_frame_equal(actual.drop(columns="pvalue"), expected.drop(columns="pvalue"))
    assert actual.n_obs[0] + actual.n_dropped[0] == 40
    assert 0 <= actual.conf_low[0] <= actual.estimate[0] <= actual.conf_high[0] <= 1


def test_attributes_drop_missing_rows_separately(rng):
    frame = pd.DataFrame({"$a_$<b>": rng.choice(["u", "v", None], 300), "age": rng.random(300)})
    p = rng.random(300)
    result = run_audit(
        y_pred=np.column_stack([1 - p, p]), sensitive_features=frame, max_dependence=0.1
    )
    assert result.tidy().equals(
        run_audit(y_pred=p, sensitive_features=frame, max_dependence=0.1).tidy()
    )
    assert result.tidy().n_obs.tolist() == [*frame.count(), len(frame.dropna())]
    assert (result.groups().kind == "group").sum() == 1
    assert "<b>" not in result._repr_html_()
    result.plot().figure.canvas.draw()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "equalized_odds"}, "requires the true labels"),
        ({"criterion": "parity"}, "Choose from"),
        (
            {"criterion": "equal_opportunity", "y_true": list("ny") * 20},
            "`pos_label` is None.*'n', 'y'",
        ),
        ({"pos_label": "Y", "y_true": list("ny") * 20}, "`pos_label` is 'Y'"),
        ({"y_pred": ["accept", "reject"] * 20}, "favorable one as `pos_label`"),
        (
            {"y_pred": [0, 1] * 20, "y_true": list("ab") * 20, "pos_label": "a"},
            "labels of `y_true`",
        ),
        ({"max_gap": {"fpr": 0.1}}, "do not define"),
        ({"min_ratio": 80}, "`min_ratio` is 80"),
        ({"max_dependence": 10}, "`max_dependence` is 10"),
        ({"sensitive_features": [1] * 40}, "single value"),
        ({"sensitive_features": [0, 1]}, "40 rows"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        run_audit(**{"y_pred": range(40), "sensitive_features": [0, 1] * 20, **options})


@pytest.mark.parametrize("n_classes", [7, 20])
def test_integer_classes_are_separate_strata(n_classes, rng):
    truth, group = rng.integers(1, n_classes, size=6000), rng.choice(["a", "b"], 6000)
    truth[:100] = 0
    predicted = np.where((truth == 0) & (group == "b"), 4, truth)
    result = run_audit(
        y_true=truth,
        y_pred=predicted,
        sensitive_features=group,
        criterion="equalized_odds",
        max_dependence=0.1,
    )
    assert result.verdict == "exceeds"


def test_group_without_comparable_rows_is_undecided(rng):
    group, noise = rng.choice(["a", "b"], 3000), rng.normal(size=3000)
    truth = (noise > 0) & (group == "a")
    options = {"sensitive_features": group, "max_dependence": 0.1, "y_pred": rng.random(3000) < 0.5}
    result = run_audit(y_true=truth, criterion="equal_opportunity", **options)
    assert result.verdict == "undecided"
    assert "There are 0 rows with sensitive_features = b" in result.tidy().note[0]
    assert np.isnan(result.tidy().deo[0])
    disjoint = run_audit(y_true=noise + 8 * (group == "b"), criterion="equalized_odds", **options)
    assert disjoint.verdict == "undecided"


def audit_parity(y_pred, sensitive_features, **options):
    options = {"max_dependence": 0.1, "criterion": "demographic_parity"} | options
    return run_audit(y_pred=y_pred, sensitive_features=sensitive_features, **options)


def test_missing_target_does_not_drop_rows_from_parity():
    group = np.repeat(list("abc"), 1000)
    is_approved = np.arange(3000) % 10 < np.repeat([6, 6, 2], 1000)
    y_true = np.where(is_approved, np.arange(3000) % 2, np.nan)
    result = audit_parity(is_approved, group, y_true=y_true, criterion=None)
    parity, *others = result.tidy().itertuples()
    assert (parity.verdict, parity.n_dropped) == ("exceeds", 0)
    assert parity.disparate_impact == pytest.approx(1 / 3)
    assert {row.verdict for row in others} == {"undecided"}
    assert result.get_dropped_rows().missing_y_true.tolist() == [400, 400, 800]


@pytest.mark.parametrize("argument", ["y_pred", "y_true"])
def test_group_without_complete_rows_is_undecided(argument, rng):
    group = np.repeat(list("abc"), [5000, 5000, 500])
    arguments = {"y_pred": rng.random(10_500), "y_true": rng.integers(2, size=10_500) * 1.0}
    arguments[argument][group == "c"] = np.nan
    result = audit_parity(sensitive_features=group, criterion="equalized_odds", **arguments)
    assert result.verdict == "undecided"
    assert "missing values in sensitive_features = c (500 of 500 rows)" in result.tidy().note[0]


@pytest.mark.parametrize(
    ("true_labels", "predicted_labels", "pos_label"),
    [
        (["no", "yes"], [0, 1], "yes"),
        (["bad", "good"], [False, True], "good"),
        ([-1, 1], [-1, 1], None),
        ([1, 2], [0, 1], 2),
        ([0, 1], ["No", "Yes"], 1),
        (["no", "yes"], ["no", "yes"], None),
        ([2, 1], [2, 1], 1),
    ],
)
def test_label_types_give_same_rates(true_labels, predicted_labels, pos_label):
    y_true = np.array(true_labels)[[1, 1, 1, 1, 0] * 40]
    y_pred = np.array(predicted_labels)[[1, 1, 1, 1, 0, 1, 0, 0, 0, 1] * 20]
    group = np.tile(np.repeat(["a", "b"], 5), 20)
    tidy = run_audit(
        y_true=y_true, y_pred=y_pred, sensitive_features=group, pos_label=pos_label
    ).tidy()
    assert (tidy.disparate_impact[0], tidy.deo[2]) == (0.5, 0.75)


@pytest.mark.parametrize("min_ratio", [0.8, None])
def test_integer_code_is_reported(min_ratio, rng):
    region = rng.integers(50, size=20_000)
    is_approved = rng.random(20_000) < np.where(region == 23, 0.2, 0.5)
    result = audit_parity(is_approved, region, min_ratio=min_ratio)
    assert (result.verdict, result.tidy().worst_group[0]) == ("exceeds", "23")


def test_tail_of_continuous_attribute_is_reported(rng):
    age = np.r_[rng.uniform(18, 80, 49_680), rng.uniform(80, 95, 320)]
    result = audit_parity((rng.random(50_000) < 0.3) & (age < 80), age, min_ratio=None)
    assert result.verdict == "exceeds"
    assert result.tidy().worst_group[0].startswith("80.")


@pytest.mark.parametrize("rates", [(0.08, 0.045), (0.012, 0), (0.92, 0.955)])
def test_unequal_rare_outcomes_exceed(rates, rng):
    group = np.arange(12_000) % 2
    is_hired = rng.random(12_000) < np.array(rates)[group]
    assert audit_parity(is_hired, group).verdict == "exceeds"
    assert audit_parity(is_hired, group, min_ratio=None).verdict != "exceeds"


def test_significant_ratio_below_minimum_is_not_within():
    group = np.arange(2400) % 2
    result = audit_parity(np.arange(2400) // 2 % 200 < np.where(group, 9, 16), group)
    assert result.verdict == "undecided"
    assert "4.5% have the prediction True, against 8.0%" in result.tidy().note[0]


@pytest.mark.parametrize("sign", [1, -1])
def test_extreme_scores_in_one_group_exceed(sign, rng):
    scores, group = np.sort(rng.normal(size=50_000)), rng.integers(2, size=50_000)
    group[-300:] = 1
    assert audit_parity(sign * scores, group).verdict == "exceeds"
    assert audit_parity(sign * scores, group, threshold=0, max_dependence=0.15).verdict == "within"


def test_intersection_is_reported(rng):
    sex, race = rng.random((2, 6000)) < 0.5
    is_approved = rng.random(6000) < np.where(sex == race, 0.9, 0.1)
    attributes = {"sex": sex, "race": race}
    verdicts = audit_parity(is_approved, attributes).tidy().set_index("attribute").verdict
    assert verdicts.to_dict() == {"sex": "within", "race": "within", "sex & race": "exceeds"}
    assert audit_parity(is_approved, attributes, intersections=1).verdict == "within"


def test_scores_that_identify_group_exceed(rng):
    levels = rng.integers(400, size=20_000)
    assert audit_parity(levels / 400, levels % 2).verdict == "exceeds"
    assert audit_parity(levels / 400, rng.permutation(levels) % 2).verdict == "within"


def test_small_group_sets_no_headline_and_can_still_exceed():
    group = np.repeat(["a", "b", "Unknown"], [20_000, 15_000, 2])
    is_selected = np.r_[np.arange(20_000) % 100 < 50, np.arange(15_000) % 100 < 44, 0, 0]
    (row,) = audit_parity(is_selected, group).tidy().itertuples()
    assert (row.verdict, row.disparate_impact) == ("within", pytest.approx(0.88))
    assert "Unknown (2 rows)" in row.note
    assert (
        audit_parity(np.r_[is_selected, [0] * 25], np.r_[group, ["Unknown"] * 25]).verdict
        == "exceeds"
    )


def test_calibration_report_states_hypothesis(rng):
    p, group = rng.random(4000), rng.integers(2, size=4000)
    result = audit_parity(p**8, group, y_true=rng.random(4000) < p, criterion="calibration")
    assert "does not test whether probabilities are accurate" in result.to_html()


@pytest.mark.parametrize("is_discrete", [True, False])
def test_given_explains_only_legitimate_difference(is_discrete, rng):
    group = rng.integers(2, size=20_000)
    factor = group + rng.normal(size=20_000)
    factor = factor.clip(-1, 2).round() if is_discrete else factor
    scores = factor + rng.normal(size=20_000)
    assert audit_parity(scores, group).verdict == "exceeds"
    assert audit_parity(scores, group, given=factor, max_dependence=0.15).verdict == "within"
    assert audit_parity(scores + group / 2, group, given=factor).verdict == "exceeds"


@pytest.mark.parametrize("kind", ["continuous", "integer", "text"])
def test_min_ratio_applies_under_many_valued_given(kind, rng):
    group, factor = rng.integers(2, size=10_000), rng.uniform(0, 400, 10_000)
    factors = {
        "continuous": factor,
        "integer": factor // 20,
        "text": pd.Categorical(factor.round()),
    }
    is_approved = rng.random(10_000) < np.where(group, 0.002, 0.016)
    result = audit_parity(is_approved, group, given=factors[kind])
    assert result.verdict == "exceeds"
    assert result.get_findings().rule[0] == "min_ratio"


@pytest.mark.parametrize("column_count", [1, 2])
def test_rare_outcome_explained_by_given_shows_no_violation(column_count, rng):
    group = rng.integers(2, size=8000)
    factors = rng.normal(size=(8000, column_count)) + 0.6 * group[:, None]
    scores = factors.sum(axis=1) + rng.normal(size=8000)
    is_approved = scores > np.quantile(scores, 0.95)
    assert audit_parity(is_approved, group).verdict == "exceeds"
    assert audit_parity(is_approved, group, given=factors, min_ratio=0.5).verdict == "within"
    assert audit_parity(is_approved, group, given=factors).verdict == "undecided"


def test_refused_tail_exceeds_under_two_continuous_factors(rng):
    age, factors = rng.uniform(18, 85, 8000), rng.normal(size=(8000, 2))
    is_approved = (factors.sum(axis=1) + 2 * rng.normal(size=8000) > 0) & (age < 84.3)
    assert audit_parity(is_approved, age, given=factors).verdict == "exceeds"


@pytest.mark.filterwarnings("error")
def test_scores_of_other_class_warn(rng):
    group, p = rng.integers(2, size=400), rng.random(400)
    options = {"y_true": 1 * (rng.random(400) < p), "pos_label": 0}
    with pytest.warns(UserWarning, match="`pos_label` is 0.*appears to score the other class"):
        audit_parity(p, group, **options)
    for scores in (1 - p, np.c_[1 - p, p]):
        audit_parity(scores, group, **options)


def test_limits_by_attribute(rng):
    age, weight, noise = rng.normal(size=(3, 10_000))
    arguments = 0.2 * age + noise, {"age": age, "weight": weight}
    options = {"min_ratio": None, "intersections": 1}
    assert (
        audit_parity(*arguments, max_dependence={"age": 0.5, "weight": 0.1}, **options).verdict
        == "within"
    )
    assert (
        audit_parity(*arguments, max_dependence={"age": 0.1, "weight": 0.5}, **options).verdict
        == "exceeds"
    )
    with pytest.raises(ValueError, match="no limit for `weight`"):
        audit_parity(*arguments, max_dependence={"age": 0.1})


@pytest.mark.parametrize(
    ("limit", "expected"), [(0.02, "exceeds"), (0.05, "undecided"), (0.1, "within")]
)
def test_gap_limit(limit, expected):
    group, y_true = np.repeat(["a", "b"], 10_000), np.arange(20_000) % 100 >= 80
    y_pred = y_true | (np.arange(20_000) % 100 < np.repeat([20, 24], 10_000))
    result = run_audit(
        y_true=y_true, y_pred=y_pred, sensitive_features=group, max_gap={"fpr": limit}
    )
    assert result.verdict == expected
    assert result.tidy().gap.max() == pytest.approx(0.05)
    sentence = "a gap of 0.050"
    assert (sentence in result.tidy().note.iloc[-1]) == (expected != "within")
