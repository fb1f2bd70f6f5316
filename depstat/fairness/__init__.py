"""Dependence of predictions on sensitive attributes. This package does not import torch."""

from depstat.fairness.audit.api import fairness_audit
from depstat.fairness.scorer import make_fairness_scorer

__all__ = ["fairness_audit", "make_fairness_scorer"]
