"""The rows of the chart that opens a report."""

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.fairness.audit.records import AuditRecords
from depstat.fairness.verdicts import VERDICTS
from depstat.results.audit.details import Chart, Finding

CHART_COLUMNS = ["attribute", "group", "n_obs", "estimate", "low", "high", "status"]


def build_chart(records: AuditRecords, findings: list[Finding], is_ratio_stated: bool) -> Chart:
    """Show the ratios under demographic parity, unless another quantity decides the verdict."""
    limits, lead = records.limits, findings[0] if findings and findings[0].verdict else None
    if lead and lead.rule == "max_gap":
        rows = [
            (f.attribute, f.group, f.n_obs, f.estimate, f.lower_limit, f.upper_limit, f.verdict)
            for f in findings
            if (f.rule, f.outcome) == (lead.rule, lead.outcome)
        ]
        return Chart("gap", lead.outcome, lead.limit, pd.DataFrame(rows, columns=CHART_COLUMNS))
    is_other = bool(lead and lead.verdict == "exceeds" and lead.criterion != "demographic_parity")
    if records.ratios and not is_other and (limits.min_ratio or limits.max_dependence is None):
        return _build_ratio_chart(
            pd.DataFrame(records.ratios), findings, limits.min_ratio, is_ratio_stated
        )
    frame = pd.DataFrame(records.groups).query("kind in ('group', 'range')")
    frame = frame.rename(columns={"lower_limit": "low", "upper_limit": "high", "verdict": "status"})
    frame["rank"] = [VERDICTS.index(v) if v in VERDICTS else len(VERDICTS) for v in frame["status"]]
    worst = frame.sort_values(["rank", "high"], ascending=[True, False]).drop_duplicates(
        ["attribute", "group"]
    )
    names = [r["attribute"] for r in records.results]
    values = {limits.get_limit([name]) for name in set(names) & set(worst["attribute"])}
    return Chart(
        "dependence",
        None,
        values.pop() if len(values) == 1 else None,
        worst.sort_index()[[*CHART_COLUMNS, "criterion"]],
    )


def _build_ratio_chart(
    frame: pd.DataFrame, findings: list[Finding], limit: float | None, is_stated: bool
) -> Chart:
    """Show the outcome of the first finding about rates, or else the one with the lowest ratio."""
    parity = [f for f in findings if f.criterion == "demographic_parity" and f.is_primary]
    candidates = frame[frame["is_required"]].sort_values(["is_advantage", "high"], kind="stable")
    outcomes = [f.outcome for f in parity if f.outcome in set(frame["outcome"])]
    outcome = (outcomes or candidates["outcome"].tolist())[0]
    frame = frame[frame["outcome"] == outcome].copy()
    is_reference = frame["group"] == frame["reference"]
    frame.loc[is_reference, ["estimate", "low", "high"]] = 1.0
    keys = pd.MultiIndex.from_frame(frame[["attribute", "group"]])
    has_violation = keys.isin([(f.attribute, f.group) for f in parity if f.verdict == "exceeds"])
    is_undecided = bool(findings) and findings[0].verdict == "undecided"
    doubts = findings if is_undecided else []
    has_doubt = keys.isin([(f.attribute, f.group) for f in doubts if f.is_primary and f.verdict])
    statuses = {
        "reference": is_reference,
        "exceeds": has_violation & (frame["high"] < (limit or 0)),
        "too small": ~frame["is_required"],
        "within": is_stated & (frame["low"] >= (limit or np.inf)),
        "undecided": has_doubt | is_stated,
    }
    frame["status"] = np.select(list(statuses.values()), list(statuses), "")
    frame["status"] = frame["status"].where(frame["status"] != "")
    return Chart("ratio", outcome, limit, frame[[*CHART_COLUMNS, "rate"]])
