"""Limits on how well a probe predicts the attributes from the codes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy

from depstat.backend import FloatArray, IntArray
from depstat.data import Column
from depstat.fair_fit.probes import create_probe, estimate_auc, predict_group_probabilities
from depstat.fairness.comparisons.estimates import MAX_LISTED_GROUPS
from depstat.fairness.fitting.constraints import ConstraintReport
from depstat.fairness.labels import get_level_labels, has_groups, select_compared_groups
from depstat.fairness.verdicts import judge_fit

MAX_PROBE_ROWS = 25_000
DRAW_COUNT = 3
MAX_LINEAR_PREDICTIONS = 8
Z_95 = 1.645  # one-sided
CERTIFIABLE_STANDARD_ERRORS = 2.5
REMEDY = "Do not release them. Increase `max_epochs`, lower `n_components`, or add rows."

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
    max_r2: float

    @property
    def has_limit(self) -> bool:
        return self.limit is not None

    def evaluate_outputs(self, outputs: CodeSampler) -> ConstraintReport:
        training = self.training_indices[:MAX_PROBE_ROWS]
        codes = outputs(training), outputs(np.tile(self.validation_indices, DRAW_COUNT))
        records, ratios = [], [0.0]
        for attribute in self.attributes:
            training_codes, validation_codes = _append_linear_predictions(
                attribute.take(training), *codes
            )
            if not has_groups(attribute):
                fields, ratio = self._evaluate_quantity(attribute, training_codes, validation_codes)
                records.append({"attribute": attribute.name, **fields})
                ratios.append(ratio)
                continue
            aucs = self._estimate_aucs(attribute, training_codes, validation_codes)
            worst = max(aucs, key=lambda a: np.nan_to_num(a.auc - Z_95 * a.standard_error))
            record: dict[str, Any] = {"attribute": attribute.name, **worst._asdict()}
            if (limit := self.limit) is not None:
                ratios += [(a.select_constrained_value(limit) - 0.5) / (limit - 0.5) for a in aucs]
                record |= _describe_verdict(attribute.name, aucs, worst, limit)
            records.append(record)
        return ConstraintReport(records, max(ratios))

    def _evaluate_quantity(
        self, attribute: Column, training_codes: FloatArray, validation_codes: FloatArray
    ) -> tuple[dict[str, Any], float]:
        """Return the R-squared of the attribute's ranks with its verdict, and its ratio."""
        ranks, probe = (
            scipy.stats.rankdata(attribute.data),
            create_probe("gradient boosting", is_classifier=False, seed=0),
        )
        probe.fit(training_codes, ranks[self.training_indices[:MAX_PROBE_ROWS]])
        draws = np.split(probe.predict(validation_codes), DRAW_COUNT)
        # The squared correlation forgives a probe's overfitted scale, which would hide a weak leak.
        observed = ranks[self.validation_indices]
        correlation = max(float(np.mean([_correlate(observed, draw) for draw in draws])), 0)
        error, violation_note, uncertainty_note = len(observed) ** -0.5, "", ""
        is_certifiable = self.max_r2**0.5 >= CERTIFIABLE_STANDARD_ERRORS * error
        value = max(correlation + (Z_95 if is_certifiable else -Z_95) * error, 0)
        # The training rows are more, and a linear fit hardly overfits them.
        training_ranks, (n, width) = (
            ranks[self.training_indices[:MAX_PROBE_ROWS]],
            training_codes.shape,
        )
        linear = max(_correlate(training_ranks, training_codes[:, -1]) ** 2 - width / n, 0) ** 0.5
        correlation, value = max(correlation, linear), max(value, linear - Z_95 * n**-0.5)
        if min(value, correlation) ** 2 > self.max_r2:
            violation_note = (
                f"The codes reveal `{attribute.name}`: a probe has an R-squared of "
                f"{correlation**2:.3f}, above `max_r2={self.max_r2:g}`. {REMEDY}"
            )
        elif not is_certifiable or value**2 > self.max_r2:
            uncertainty_note = (
                f"The validation rows are too few to certify an R-squared of {self.max_r2:g} for "
                f"`{attribute.name}`. Add rows, or run `leakage_report` on a larger sample."
            )
        return {
            "r2": correlation**2,
            **judge_fit(violation_note, uncertainty_note),
        }, value / self.max_r2**0.5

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


def _append_linear_predictions(
    attribute: Column, training_codes: FloatArray, new_codes: FloatArray
) -> list[FloatArray]:
    """Trees alone would miss a leak along an oblique direction of small variance."""
    levels, counts, _ = attribute.levels
    frequent = np.argsort(-counts, kind="stable")[
        : min(max(len(counts) - 1, 1), MAX_LINEAR_PREDICTIONS)
    ]
    targets = 1.0 * (levels[:, None] == frequent if has_groups(attribute) else levels[:, None])
    slopes = np.linalg.lstsq(training_codes - training_codes.mean(0), targets - targets.mean(0))[0]
    return [np.hstack([codes, codes @ slopes]) for codes in (training_codes, new_codes)]


def _correlate(a: FloatArray, b: FloatArray) -> float:
    return float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) and np.ptp(b) else 0.0


def _describe_verdict(
    name: str, aucs: list[GroupAUC], worst: GroupAUC, limit: float
) -> dict[str, str]:
    violation_note = uncertainty_note = ""
    if any(min(a.auc, a.select_constrained_value(limit)) > limit for a in aucs):
        violation_note = (
            f"The codes reveal `{name}`: a probe predicts {worst.group!r} with an AUC of "
            f"{worst.auc:.3f}, above `max_auc={limit:g}`. {REMEDY}"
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
