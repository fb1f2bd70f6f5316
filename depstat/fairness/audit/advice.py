"""What a verdict covers, the rows that it lacks, and the next step."""

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.fairness.audit.subjects import AuditedAttribute
from depstat.fairness.comparisons.estimates import join_labels
from depstat.fairness.comparisons.subgroups import mark_required_groups
from depstat.results.audit.details import Finding, format_share

MAX_ADVISED_GROUPS = 3
REQUIRED_ROW_COLUMNS = ["attribute", "group", "rows", "rows_needed", "additional_rows"]
NEXT_STEPS = {
    "exceeds": "Do not approve the model under these limits. `audit.explain(X)` ranks the features "
    "that carry the difference, and `FairPostprocessor` or `fair_fit` can repair it.",
    "within": "No repair is needed under these limits. Repeat the audit when the model or the "
    "population changes.",
    None: "Set `max_dependence`, such as 0.1, to get a verdict.",
}


def compute_coverage(subjects: list[AuditedAttribute], min_group_size: int) -> float:
    """Return the share of the rows whose group must be certified in every attribute."""
    is_covered = np.ones(len(subjects[0].is_present), bool)
    for subject in subjects:
        if not subject.sensitive.is_intersection:
            is_required = mark_required_groups(subject.groups.counts, min_group_size)
            is_covered &= subject.is_present
            is_covered[subject.is_present] &= is_required[subject.groups.codes]
    return float(is_covered.mean())


def tabulate_required_rows(findings: list[Finding]) -> pd.DataFrame:
    """Return the largest need of each group over its undecided findings."""
    needs: dict[tuple[str, str | None, int], list[float]] = {}
    for f in findings:
        if f.verdict == "undecided" and f.group_size:
            needs.setdefault((f.attribute, f.group, f.group_size), []).append(
                f.growth * f.group_size
            )
    records = []
    for (attribute, group, size), values in needs.items():
        needed = _round_up(np.maximum(np.fmax.reduce(values), size + 1))
        records.append((attribute, group, size, needed, needed - size))
    frame = pd.DataFrame(records, columns=REQUIRED_ROW_COLUMNS)
    return frame.astype({"rows": "int64", "rows_needed": "Int64", "additional_rows": "Int64"})


def find_certifying_size(findings: list[Finding]) -> int | None:
    """Return the `min_group_size` that exempts every cause of the verdict, if there is one."""
    causes = [finding for finding in findings if finding.verdict]
    if not causes or not all(f.verdict == "undecided" and f.is_exemptible for f in causes):
        return None
    return max(finding.group_size for finding in causes) + 1


def format_next_step(
    verdict: str | None,
    findings: list[Finding],
    required_rows: pd.DataFrame,
    exemption: tuple[int, float] | None,
) -> str:
    """`exemption` is a `min_group_size` that certifies the other groups, with their coverage."""
    if verdict != "undecided":
        return NEXT_STEPS[verdict]
    sentences = list(dict.fromkeys(f.remedy for f in findings if f.verdict and f.remedy))
    lacking, unfixable = [], []
    for row in required_rows.itertuples():
        label = (
            f"{row.attribute} as a whole"
            if pd.isna(row.group)
            else f"{row.attribute} = {row.group}"
        )
        if pd.isna(row.rows_needed):
            unfixable.append(label)
        else:
            lacking.append(f"{row.additional_rows:,} for {label}")
    if unfixable:
        sentences.append(
            f"Repair the model or review the data for {join_labels(unfixable, 2)}, which more rows "
            "are unlikely to certify."
        )
    if lacking:
        sentences.append(f"Add rows: about {join_labels(lacking, MAX_ADVISED_GROUPS)}.")
    if exemption:
        sentences.append(
            f"Or set `min_group_size={exemption[0]}` to certify the other groups, which hold "
            f"{format_share(exemption[1])} of the rows."
        )
    return " ".join(sentences)


def _round_up(count: float) -> float:
    """Round a planned size up to two significant digits. One that is not finite becomes NaN."""
    if not count < 1e15:
        return np.nan
    unit = 10.0 ** max(int(np.log10(count)) - 1, 0)
    return float(np.ceil(count / unit) * unit)
