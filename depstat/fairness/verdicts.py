"""The verdicts of comparisons, audits and fits.

"within" needs every required confidence limit to pass, so a wrong one needs one particular limit to
be wrong (Berger 1982), and those limits are not adjusted. The limits behind "exceeds" are.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from depstat.fairness.comparisons.estimates import GroupEstimate
from depstat.fairness.comparisons.hypotheses import FairnessHypothesis

VERDICTS = ("exceeds", "not met", "undecided", "within")  # a fit says "not met" for "exceeds"


class Judgement(NamedTuple):
    verdict: str | None
    rule: str | None = None  # the argument that is violated or not certified


def get_worst_verdict(verdicts: Iterable[Any]) -> str | None:
    """Return the worst of the verdicts, ignoring None, NaN and "too small"."""
    present = set(verdicts)
    return next((verdict for verdict in VERDICTS if verdict in present), None)


def list_judgements(estimate: GroupEstimate, hypothesis: FairnessHypothesis) -> list[Judgement]:
    """Return the judgement of each rule that applies to one comparison."""
    limit, min_ratio, judgements = hypothesis.limit, hypothesis.min_ratio, []
    is_ratio_doubtful = bool(estimate.ratio and estimate.ratio.violation > 1)
    if limit is not None:
        is_doubtful = estimate.is_possible_violation and not is_ratio_doubtful
        verdict = judge_bounds(
            estimate.lower_limit, estimate.upper_limit, limit, estimate.is_required or is_doubtful
        )
        judgements.append(Judgement(verdict, "max_dependence"))
    is_certified = limit is not None or bool(hypothesis.limits.max_gap)
    if estimate.violates_ratio(min_ratio):
        judgements.append(Judgement("exceeds", "min_ratio"))
    elif is_certified and estimate.is_possible_violation and is_ratio_doubtful:
        judgements.append(Judgement("undecided", "min_ratio"))
    elif min_ratio and (ratio := estimate.required_ratio):
        judgements.append(
            Judgement("within" if ratio.low >= min_ratio else "undecided", "min_ratio")
        )
    return judgements


def judge_comparison(estimate: GroupEstimate, hypothesis: FairnessHypothesis) -> str | None:
    verdicts = [judgement.verdict for judgement in list_judgements(estimate, hypothesis)]
    worst = get_worst_verdict(verdicts)
    return "too small" if "too small" in verdicts and worst in ("within", None) else worst


def judge_bounds(lower_limit: float, upper_limit: float, limit: float, is_required: bool) -> str:
    if lower_limit > limit:
        return "exceeds"
    if upper_limit <= limit:
        return "within"
    return "undecided" if is_required else "too small"


def judge_hypothesis(
    hypothesis: FairnessHypothesis, estimates: list[GroupEstimate], verdicts: Iterable[str | None]
) -> str | None:
    """Return the worst of the findings' `verdicts`, or else the verdict without findings."""
    if worst := get_worst_verdict(verdicts):
        return worst
    whole = {judge_comparison(e, hypothesis) for e in estimates if e.kind == "attribute"}
    if hypothesis.sensitive.is_intersection and whole == {"too small"}:
        return "too small"
    return "within" if hypothesis.limit is not None or hypothesis.has_required_ratios else None


def judge_intersection(verdict: str | None, attribute_verdicts: Iterable[Any]) -> str | None:
    """An intersection refines its attributes, so it is never better certified than they are."""
    worst = get_worst_verdict([verdict, *attribute_verdicts])
    return (
        verdict
        if worst in ("within", None) or (verdict, worst) == ("too small", "undecided")
        else worst
    )


def judge_fit(violation_note: str, uncertainty_note: str) -> dict[str, str]:
    """Return the verdict and note of a record. An empty note means that its case does not apply."""
    verdict = "not met" if violation_note else "undecided" if uncertainty_note else "within"
    return {"verdict": verdict, "note": violation_note or uncertainty_note}
