"""An audit as JSON. `docs/audit_json.md` describes the keys in this module."""

import json
import math
from collections.abc import Mapping
from typing import Any

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from depstat.results.audit import text
from depstat.results.audit.details import FINDING_COLUMNS, AuditDetails, AuditSettings, Finding

SCHEMA_VERSION = 1


def tabulate_findings(findings: list[Finding]) -> pd.DataFrame:
    rows = [[getattr(finding, name) for name in FINDING_COLUMNS] for finding in findings]
    return pd.DataFrame(rows, columns=FINDING_COLUMNS).astype({"n_affected": "Int64"})


def serialize_audit(settings: AuditSettings, details: AuditDetails) -> str:
    exemption = details.exemption
    document = {
        "schema_version": SCHEMA_VERSION,
        "verdict": details.verdict,
        "summary": text.describe_verdict(settings, details),
        "next_step": details.next_step,
        "coverage": details.coverage,
        "exemption": exemption and {"min_group_size": exemption[0], "coverage": exemption[1]},
        "settings": vars(settings),
        "performance": details.performance,
        "results": details.results.reindex(
            columns=details.results.columns.union(["verdict", "gap"], sort=False)
        ),
        "findings": tabulate_findings(details.findings),
        "required_rows": details.required_rows,
        "chart": details.chart._asdict(),
        "groups": details.groups.reindex(
            columns=details.groups.columns.union(["verdict"], sort=False)
        ),
        "metrics": details.metrics,
        "scores": [
            {
                "attribute": t.attribute,
                "groups": t.groups,
                "sizes": t.sizes,
                "bin_centers": t.histogram.index.to_numpy(),
                "histograms": t.histogram.to_numpy().T,
                "thresholds": t.selection_rates.index.to_numpy(),
                "selection_rates": t.selection_rates.to_numpy().T,
            }
            for t in details.score_tables
        ],
        "exclusions": details.exclusions,
        "dropped_rows": details.dropped_rows,
    }
    return json.dumps(_convert_to_json(document), indent=1, allow_nan=False)


def _convert_to_json(value: Any) -> Any:
    """Convert to built-in types. JSON has no NaN or infinity, so they become null."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_convert_to_json, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
