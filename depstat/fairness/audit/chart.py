"""The rows of the chart that opens a report."""

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.fairness.audit.records import AuditRecords
from depstat.fairness.verdicts import VERDICTS
from depstat.results.audit.details import Chart, Finding

CHART_COLUMNS = ["attribute", "group", "n_obs", "estimate", "low", "high", "status"]


def build_chart(records: AuditRecords, findings: list[Finding], is_ratio_stated: bool) -> Chart:
    """Show the ratios under demographic parity or, if no limit applies to them, the dependence."""
    limits = records.limits
    if records.ratios and (limits.min_ratio or limits.max_dependence is None):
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
    doubts = [
        f for f in findings if f.verdict == "undecided" and (is_undecided or f.rule == "min_ratio")
    ]
    has_doubt = keys.isin([(f.attribute, f.group) for f in doubts if f.is_primary])
    statuses = {
        "reference": is_reference,
        "exceeds": has_violation & (frame["high"] < (limit or 0)),
        "within": is_stated & ~has_doubt & (frame["low"] >= (limit or np.inf)),
        "too small": ~frame["is_required"],
        "undecided": has_doubt | is_stated,
    }
    frame["status"] = np.select(list(statuses.values()), list(statuses), "")
    frame["status"] = frame["status"].where(frame["status"] != "")
    return Chart("ratio", outcome, limit, frame[[*CHART_COLUMNS, "rate"]])
