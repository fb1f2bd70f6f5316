"""A limit on the AUC with which a probe predicts the groups from the codes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.data import Column
from depstat.fair_fit.probes import create_probe, estimate_auc, predict_group_probabilities
from depstat.fairness.comparisons.estimates import MAX_LISTED_GROUPS
from depstat.fairness.fitting.constraints import ConstraintReport
from depstat.fairness.labels import get_level_labels, select_compared_groups
from depstat.fairness.verdicts import judge_fit

MAX_PROBE_ROWS = 25_000
DRAW_COUNT = 3
Z_95 = 1.645  # one-sided
CERTIFIABLE_STANDARD_ERRORS = 2.5

type CodeSampler = Callable[[IntArray], FloatArray]
"""Draws new codes for the given row indices."""


class GroupAUC(NamedTuple):
    group: str
    auc: float
    standard_error: float

    def count_standard_errors(self, limit: float) -> float:
        """Return the distance from 0.5 to `limit` in standard errors."""
        return (limit - 0.5) / self.standard_error

    def select_constrained_value(self, limit: float) -> float:
        """Return the upper limit, the estimate or the lower limit, as the group gets smaller."""
        if np.isnan(self.auc):
            return 0.5
        precision = self.count_standard_errors(limit) / CERTIFIABLE_STANDARD_ERRORS
        direction = 1 if precision >= 1 else 0 if precision >= 0.5 else -1
        return self.auc + direction * Z_95 * self.standard_error


@dataclass(frozen=True)
class LeakageConstraint:
    """Fits gradient boosting on codes of the training rows, and scores it on validation rows."""

    attributes: list[Column]
    training_indices: IntArray
    validation_indices: IntArray
    limit: float | None

    @property
    def has_limit(self) -> bool:
        return self.limit is not None

    def evaluate_outputs(self, outputs: CodeSampler) -> ConstraintReport:
        training_codes = outputs(self.training_indices[:MAX_PROBE_ROWS])
        validation_codes = outputs(np.tile(self.validation_indices, DRAW_COUNT))
        records, ratios = [], [0.0]
        for attribute in self.attributes:
            aucs = self._estimate_aucs(attribute, training_codes, validation_codes)
            worst = max(aucs, key=lambda a: np.nan_to_num(a.auc - Z_95 * a.standard_error))
            record: dict[str, Any] = {"attribute": attribute.name, **worst._asdict()}
            if (limit := self.limit) is not None:
                ratios += [(a.select_constrained_value(limit) - 0.5) / (limit - 0.5) for a in aucs]
                record |= _describe_verdict(attribute.name, aucs, worst, limit)
            records.append(record)
        return ConstraintReport(records, max(ratios))

    def _estimate_aucs(
        self, attribute: Column, training_codes: FloatArray, validation_codes: FloatArray
    ) -> list[GroupAUC]:
        groups, counts, _ = attribute.levels
        probabilities = predict_group_probabilities(
            create_probe("gradient boosting", is_classifier=True, seed=0),
            training_codes,
            groups[self.training_indices[:MAX_PROBE_ROWS]],
            validation_codes,
            len(counts),
        )
        labels, aucs = get_level_labels(attribute), []
        for level in select_compared_groups(counts):
            is_member = groups[self.validation_indices] == level
            # A recipient has one draw, so each is scored separately. Averaging reduces the noise.
            draws = np.split(probabilities[:, level], DRAW_COUNT)
            means = np.mean([estimate_auc(scores, is_member) for scores in draws], axis=0)
            aucs.append(GroupAUC(str(labels[level]), *means.tolist()))
        return aucs


def _describe_verdict(
    name: str, aucs: list[GroupAUC], worst: GroupAUC, limit: float
) -> dict[str, str]:
    violation_note = uncertainty_note = ""
    if any(min(a.auc, a.select_constrained_value(limit)) > limit for a in aucs):
        violation_note = (
            f"The codes reveal `{name}`: a probe predicts {worst.group!r} with an AUC of "
            f"{worst.auc:.3f}, above `max_auc={limit:g}`. Do not release them. Increase "
            "`max_epochs`, lower `n_components`, or add rows."
        )
    # The negated comparison includes a standard error of NaN.
    if small_groups := [
        a.group for a in aucs if not a.count_standard_errors(limit) >= CERTIFIABLE_STANDARD_ERRORS
    ]:
        uncertainty_note = (
            f"The validation rows are too few to certify an AUC of {limit:g} for "
            f"{str(small_groups[:MAX_LISTED_GROUPS])[1:-1]} of `{name}`. Add rows, or run "
            "`leakage_report` on a larger sample."
        )
    return judge_fit(violation_note, uncertainty_note)
