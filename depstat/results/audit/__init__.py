"""The result of an audit, as text, HTML and JSON."""

from depstat.results.audit.result import Audit, FairnessError

__all__ = ["Audit", "FairnessError"]
