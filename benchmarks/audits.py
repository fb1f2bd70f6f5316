"""Error rates and speed of the audit: ``python -m benchmarks.audits [section]``."""

import time
import warnings
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import scipy

import depstat as ds
from benchmarks.timing import main

SMALL_GROUP_PROPORTIONS = [0.5, 0.3, 0.12, 0.05, 0.022, 0.008]
DEPENDENCES = 0, 0.1, 0.3


def draw_noise_with_small_groups(rng, n=1000, has_target=True):
    group = rng.choice(list("abcdef"), n, p=SMALL_GROUP_PROPORTIONS)
    y_true = rng.random(n) < 0.3 if has_target else None
    return {"y_true": y_true, "y_pred": rng.random(n), "sensitive_features": group}


def draw_fair_scores(rng, n=20_000):
    attributes = {"sex": rng.choice(["F", "M"], n), "age": rng.integers(18, 80, n)}
    scores = rng.random(n)
    return {"y_true": rng.random(n) < scores, "y_pred": scores, "sensitive_features": attributes}


def draw_rare_decisions(rng, n=3000):
    attributes = {"region": rng.integers(50, size=n), "sex": rng.choice(["F", "M"], n)}
    return {"y_pred": rng.random(n) < 0.02, "sensitive_features": attributes}


def draw_groups_at_limit(rng, n=4000):
    """Rates of 45% and 55% have a dependence of exactly 0.1."""
    group = rng.random(n) < 0.3
    return {"y_pred": rng.random(n) < 0.45 + 0.1 * group, "sensitive_features": group}


def draw_shifted_group_at_limit(rng, n=8000):
    """A shift of 0.201 standard deviations has a dependence of 0.1."""
    group = rng.choice(list("abc"), n, p=[0.45, 0.45, 0.1])
    scores = rng.normal(size=n) + 0.201 * (group == "c")
    return {"y_pred": scores, "sensitive_features": group, "min_ratio": None}


def draw_intersection_at_limit(rng, n=12_000):
    sex, race = rng.random((2, n)) < 0.5
    decisions = rng.random(n) < 0.45 + 0.1 * (sex == race)
    return {"y_pred": decisions, "sensitive_features": {"sex": sex, "race": race}}


def draw_ratio_at_limit(rng, n=20_000):
    """Three of six groups are selected at exactly 0.8 times the rate of the others."""
    group = rng.integers(6, size=n)
    return {"y_pred": rng.random(n) < 0.1 - 0.02 * (group < 3), "sensitive_features": group}


def draw_ratio_below_limit(rng, n=4000):
    """Rates of 8% and 4.5% have a ratio of 0.56, and a dependence of only 0.07."""
    group = rng.random(n) < 0.5
    return {"y_pred": rng.random(n) < 0.08 - 0.035 * group, "sensitive_features": group}


def draw_pair(rng, sizes, rates):
    group = np.repeat(["a", "b"], sizes)
    return {"y_pred": rng.random(len(group)) < np.repeat(rates, sizes), "sensitive_features": group}


def draw_rare_ratio_at_limit(rng):
    return draw_pair(rng, [4000, 1000], [0.04, 0.032])


def draw_common_ratio_at_limit(rng):
    """The rare outcome is the negative one, whose rates have a ratio of 0.8."""
    return draw_pair(rng, [20_000, 20_000], [0.9, 0.92])


def draw_very_rare_ratio_at_limit(rng):
    return draw_pair(rng, [500, 500], [0.002, 0.0016])


def draw_fair_decisions(rng):
    return draw_pair(rng, [2000, 2000], [0.4, 0.4])


def draw_gap_at_limit(rng, n=4000):
    group = rng.random(n) < 0.5
    arguments = {"y_pred": rng.random(n) < 0.5 + 0.03 * group, "sensitive_features": group}
    return arguments | {"max_gap": {"selection_rate": 0.03}}


def draw_fair_given_factor(rng, n=4000):
    age, noise = rng.normal(size=(2, n))
    tenure = age + rng.normal(size=n)
    return {"y_pred": tenure + noise, "sensitive_features": age, "given": tenure}


def count_verdicts(draw_arguments, sample_count, rng):
    audits = (
        ds.fairness_audit(**draw_arguments(rng), max_dependence=0.1, rng=0)
        for _ in range(sample_count)
    )
    return Counter(audit.verdict for audit in audits)


def verdicts():
    """The shares of "within", "undecided" and "exceeds", at a limit of 0.1"""
    sample_counts = {
        draw_groups_at_limit: 1000,
        draw_shifted_group_at_limit: 1000,
        draw_gap_at_limit: 1000,
        draw_ratio_below_limit: 1000,
        draw_rare_ratio_at_limit: 1000,
        draw_common_ratio_at_limit: 1000,
        draw_very_rare_ratio_at_limit: 1000,
        draw_ratio_at_limit: 400,
        draw_fair_decisions: 1000,
        draw_intersection_at_limit: 200,
        draw_rare_decisions: 200,
        draw_noise_with_small_groups: 200,
        draw_fair_given_factor: 100,
        draw_fair_scores: 60,
    }
    for function, total in sample_counts.items():
        counts = count_verdicts(function, total, np.random.default_rng(0))
        shares = " | ".join(f"{counts[v] / total:.1%}" for v in ("within", "undecided", "exceeds"))
        print(f"| {function.__name__} | {total:,} | {shares} |", flush=True)


def draw_small_group(rng, n, kind):
    """A tenth of the rows form group c. The model is fair."""
    group, scores = np.array(list("aaaaabbbbc"))[np.arange(n) % 10], rng.random(n)
    options = {
        "scores": {"y_pred": scores},
        "decisions": {"y_pred": scores < 0.1},
        "gap": {"y_pred": scores < 0.5, "max_gap": {"selection_rate": 0.03}},
        "calibration": {
            "y_pred": scores,
            "y_true": rng.random(n) < scores,
            "criterion": "calibration",
        },
    }
    return options[kind] | {"sensitive_features": group}


def measure_planned_audits(kind, sample_count, rng):
    """Return the rows that an audit plans for group c, and how often they certify it."""
    sizes, successes = [], []
    while len(sizes) < sample_count:
        first = ds.fairness_audit(**draw_small_group(rng, 1000, kind), max_dependence=0.1, rng=0)
        for size in first.get_required_rows().query("group == 'c'").rows_needed.dropna():
            arguments = draw_small_group(rng, 10 * min(size, 20_000), kind)
            second = ds.fairness_audit(**arguments, max_dependence=0.1, rng=0)
            sizes.append(size)
            successes.append("c" not in set(second.get_findings().group))
    return np.median(sizes), np.mean(successes)


def planned_rows():
    """The median of `rows_needed` for a fair group of 100 rows, and the share that it certifies"""
    for kind in ("scores", "decisions", "gap", "calibration"):
        size, share = measure_planned_audits(kind, 100, np.random.default_rng(0))
        print(f"| {kind} | {size:,.0f} | {share:.0%} |", flush=True)


def draw_clusters(rng, count, mean_size, is_attribute_constant):
    """Return a standard normal latent variable, a binary attribute and the design arguments.

    The sizes are lognormal, and the intraclass correlation is 0.5.
    """
    sizes = 1 + rng.poisson((mean_size - 1) * rng.lognormal(-0.18, 0.6, count))
    cluster = np.arange(count).repeat(sizes)
    latent = (rng.normal(size=count)[cluster] + rng.normal(size=len(cluster))) / 2**0.5
    if is_attribute_constant:
        return latent, cluster % 2 == 0, {"cluster": cluster}
    group = rng.random(len(cluster)) < rng.beta(3, 3, count)[cluster]
    return latent, group, {"cluster": cluster}


def draw_series(rng, score_correlation, attribute_correlation, n=4000):
    """Return autoregressive series. The attribute is the sign of one."""
    latent, attribute = (
        scipy.signal.lfilter([(1 - r**2) ** 0.5], [1, -r], rng.normal(size=2 * n))[n:]
        for r in (score_correlation, attribute_correlation)
    )
    return latent, attribute > 0, {"time": True}


def draw_transactions(rng, day_count=120, n=6000):
    """The score and the mix of groups have independent random effects of the day."""
    day = rng.integers(day_count, size=n)
    latent = 0.3**0.5 * rng.normal(size=day_count)[day] + 0.7**0.5 * rng.normal(size=n)
    return latent, rng.random(n) < rng.beta(3, 3, day_count)[day], {"time": day}


def draw_survey(rng, n=8000):
    """One group's low latent values are sampled four times as often as its high ones."""
    latent, group = rng.normal(size=n), rng.random(n) < 0.5
    probability = np.where(group, np.where(latent < 0, 0.8, 0.2), rng.uniform(0.2, 0.8, n))
    is_sampled = rng.random(n) < probability
    return latent[is_sampled], group[is_sampled], {"sample_weight": 1 / probability[is_sampled]}


DESIGNS = {
    "10 clusters of 100, attribute constant": partial(
        draw_clusters, count=10, mean_size=100, is_attribute_constant=True
    ),
    "10 clusters of 300, attribute varying": partial(
        draw_clusters, count=10, mean_size=300, is_attribute_constant=False
    ),
    "40 clusters of 50, attribute constant": partial(
        draw_clusters, count=40, mean_size=50, is_attribute_constant=True
    ),
    "1,500 people of 4 rows": partial(
        draw_clusters, count=1500, mean_size=4, is_attribute_constant=True
    ),
    "AR(0.9) score and attribute": partial(
        draw_series, score_correlation=0.9, attribute_correlation=0.9
    ),
    "AR(0.99) score and attribute": partial(
        draw_series, score_correlation=0.99, attribute_correlation=0.99
    ),
    "AR(0.99) score, independent attribute": partial(
        draw_series, score_correlation=0.99, attribute_correlation=0
    ),
    "120 days of 50 rows": draw_transactions,
    "Informative survey weights": draw_survey,
}


def audit_design(sample, dependence, has_scores, uses_design):
    """Audit decisions at rates of (1 +- dependence) / 2, or scores that have `dependence`."""
    latent, group, design = sample
    if has_scores:  # the shifts of a normal score that have these maximal correlations
        shift = {0: 0, 0.1: 0.201, 0.3: 0.628}[dependence]
        arguments = {"y_pred": latent + shift * group, "min_ratio": None, "threshold": 0}
    else:
        rates = 0.5 + dependence * (group - 0.5)
        arguments = {"y_pred": latent < scipy.special.ndtri(rates)}
    arguments |= design if uses_design else {}
    with warnings.catch_warnings(action="ignore"):
        return ds.fairness_audit(**arguments, sensitive_features=group, max_dependence=0.1, rng=0)


def measure_design(draw_sample, sample_count, has_scores, uses_design):
    """Return the level, the coverage, and the rates of four verdicts.

    Those are "within" if fair, "within" and "exceeds" at the limit, and "exceeds" at 0.3.
    """
    rng, records = np.random.default_rng(0), []
    for _ in range(sample_count):
        sample = draw_sample(rng)
        fair, at_limit, unfair = (
            audit_design(sample, dependence, has_scores, uses_design) for dependence in DEPENDENCES
        )
        rates = fair.get_group_metrics().query("metric == 'selection_rate'")
        records.append(
            [
                fair.tidy().pvalue[0] <= 0.05,
                ((rates.conf_low <= 0.5) & (rates.conf_high >= 0.5)).mean(),
                fair.verdict == "within",
                at_limit.verdict == "within",
                at_limit.verdict == "exceeds",
                unfair.verdict == "exceeds",
            ]
        )
    return np.mean(records, axis=0)


def format_rate_pairs(rates, rates_without_design):
    pairs = zip(rates, rates_without_design, strict=True)
    return " | ".join(f"{100 * a:.1f} ({100 * b:.0f})" for a, b in pairs)


def print_design_rates(has_scores, sample_count):
    for name, draw_sample in DESIGNS.items():
        rates = (measure_design(draw_sample, sample_count, has_scores, u) for u in (True, False))
        print(f"| {name} | {format_rate_pairs(*rates)} |", flush=True)


def decision_designs():
    """Percent with (and without) the design, for decisions"""
    print_design_rates(has_scores=False, sample_count=300)


def score_designs():
    """Percent with (and without) the design, for continuous scores"""
    print_design_rates(has_scores=True, sample_count=100)


def draw_fair_people(rng, count=400):
    """Age and six groups are constant in a person. All four criteria hold."""
    latent, _, design = draw_clusters(rng, count, 6, is_attribute_constant=True)
    person, scores = design["cluster"], scipy.special.ndtr(latent)
    group = rng.choice(list("abcdef"), count, p=SMALL_GROUP_PROPORTIONS)
    attributes = {"group": group[person], "age": rng.integers(18, 80, count)[person]}
    y_true = rng.random(count)[person] < scores
    return {"y_true": y_true, "y_pred": scores, "sensitive_features": attributes}, design


def draw_fair_rare_decisions_of_people(rng, count=600):
    latent, _, design = draw_clusters(rng, count, 8, is_attribute_constant=True)
    region = rng.integers(20, size=count)[design["cluster"]]
    return {"y_pred": latent > 2, "sensitive_features": pd.Categorical(region)}, design


def draw_fair_clusters_given_factor(rng, count=30):
    latent, group, design = draw_clusters(rng, count, 60, is_attribute_constant=True)
    tenure = group + rng.normal(size=len(group))
    return {"y_pred": tenure + latent, "sensitive_features": group, "given": tenure}, design


def draw_fair_survey_given_factor(rng):
    latent, group, design = draw_survey(rng)
    tenure = group + rng.normal(size=len(group))
    return {"y_pred": tenure + latent, "sensitive_features": group, "given": tenure}, design


def draw_ratio_of_people_at_limit(rng):
    latent, group, design = draw_clusters(rng, 500, 20, is_attribute_constant=True)
    decisions = latent < scipy.special.ndtri(0.1 - 0.02 * group)
    return {"y_pred": decisions, "sensitive_features": group}, design


def draw_gap_in_clusters_at_limit(rng):
    latent, group, design = draw_clusters(rng, 30, 200, is_attribute_constant=False)
    arguments = {"y_pred": latent < scipy.special.ndtri(0.5 + 0.03 * group)}
    return arguments | {"sensitive_features": group, "max_gap": {"selection_rate": 0.03}}, design


def draw_random_walks(rng):
    scores, attribute = rng.normal(size=(2, 2000)).cumsum(1)
    group = attribute > np.median(attribute)
    return {"y_pred": scores, "sensitive_features": group}, {"time": True}


RULE_SAMPLE_COUNTS = {
    draw_fair_people: 30,
    draw_fair_rare_decisions_of_people: 200,
    draw_fair_clusters_given_factor: 100,
    draw_fair_survey_given_factor: 100,
    draw_ratio_of_people_at_limit: 200,
    draw_gap_in_clusters_at_limit: 400,
    draw_random_walks: 200,
}


def print_rule_rates(draw_arguments, sample_count):
    rng, records = np.random.default_rng(0), []
    for _ in range(sample_count):
        arguments, design = draw_arguments(rng)
        with warnings.catch_warnings(action="ignore"):
            audits = [
                ds.fairness_audit(**arguments, **options, max_dependence=0.1, rng=0)
                for options in (design, {})
            ]
        records.append([[a.verdict == v for v in ("within", "exceeds")] for a in audits])
    cells = format_rate_pairs(*np.mean(records, axis=0))
    print(f"| {draw_arguments.__name__} | {sample_count} | {cells} |", flush=True)


def rule_designs():
    """Percent with (and without) the design of "within" and of "exceeds", at a limit of 0.1"""
    for draw_arguments, sample_count in RULE_SAMPLE_COUNTS.items():
        print_rule_rates(draw_arguments, sample_count)


def speed():
    """CPU seconds for scores in eight groups under four criteria, and in plain tests"""
    rng = np.random.default_rng(0)
    for n in (2000, 50_000, 1_000_000):
        scores, x = rng.random((2, n))
        group, y = pd.Categorical(rng.integers(8, size=n)), rng.random(n) < scores
        start = time.process_time()
        str(ds.independence_test(x, scores, rng=0))
        middle = time.process_time()
        str(
            ds.fairness_audit(y_true=y, y_pred=scores, sensitive_features=group, max_dependence=0.1)
        )
        elapsed = time.process_time() - middle
        print(f"| {n:,} | {elapsed:.2f} s | {elapsed / (middle - start):.0f} |", flush=True)


if __name__ == "__main__":
    main([verdicts, planned_rows, decision_designs, score_designs, rule_designs, speed])
