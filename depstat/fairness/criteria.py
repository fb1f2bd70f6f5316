"""Fairness criteria, each expressed as a hypothesis of independence for audits and training."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, override

import numpy as np

from depstat.backend import Array, FloatArray, IntArray
from depstat.data import Column, Sample, Variable
from depstat.fairness.labels import (
    encode_quantity,
    get_level_labels,
    has_groups,
    mark_positive_rows,
    require_positive_rows,
)
from depstat.validation import check_choice

type Stratification = tuple[Array | None, Array | None]
"""The (strata, n) membership of the rows, or else the (n,) values of a continuous target."""


@dataclass(frozen=True)
class Criterion(ABC):
    """A definition of fairness. `pos_label` is the target's favorable class."""

    pos_label: Any = None

    name: ClassVar[str]
    description: ClassVar[str]
    """What it requires, in words for a printout."""
    requires_target: ClassVar[bool] = True
    compared_noun: ClassVar[str] = "prediction"
    """What must not depend on the attribute."""
    has_ratio_rule: ClassVar[bool] = False
    """Whether `min_ratio` applies."""
    headline_metric: ClassVar[str | None] = None
    """The metric whose group rates `compare_rates` summarizes."""

    @abstractmethod
    def build_sample(self, scores: Variable, sensitive: Variable, target: Column | None) -> Sample:
        """Return the sample in which x must be independent of y, the sensitive variable."""

    def select_rows(self, target: Column | None) -> IntArray | None:
        """Return the indices of the rows that the criterion applies to, or None for all."""
        return None

    def is_applicable(self, target: Column | None) -> bool:
        """Whether an audit evaluates this criterion by default."""
        return target is not None or not self.requires_target

    def compare_rates(self, rates: FloatArray) -> dict[str, float]:
        """Summarize the groups' rates of `headline_metric`."""
        return {}


class TrainingCriterion(Criterion):
    """A criterion that conditions on the target at most, so that a penalty can enforce it."""

    conditions_on_target: ClassVar[bool] = False

    def stratify_column(self, target: Column) -> Stratification:
        """Stratify the target of a data set."""
        return None, None

    def stratify_batch(self, target: Array) -> Stratification:
        """Stratify an (n, 1) numeric target, or an (n, classes) one-hot target."""
        return None, None


class DemographicParity(TrainingCriterion):
    """The scores are independent of the attribute."""

    name = "demographic_parity"
    description = "predictions have the same distribution in every group"
    requires_target = False
    has_ratio_rule = True
    headline_metric = "selection_rate"

    @override
    def build_sample(self, scores: Variable, sensitive: Variable, target: Column | None) -> Sample:
        return Sample(scores, sensitive)

    @override
    def compare_rates(self, rates: FloatArray) -> dict[str, float]:
        return {"disparate_impact": rates.min() / rates.max()} if rates.any() else {}


class EqualizedOdds(TrainingCriterion):
    """The scores are independent of the attribute, given the target."""

    name = "equalized_odds"
    description = "rows with the same true outcome get the same predictions in every group"
    conditions_on_target = True

    @override
    def build_sample(self, scores: Variable, sensitive: Variable, target: Column | None) -> Sample:
        assert target is not None
        return Sample(scores, sensitive, Variable((_convert_to_classes(target, scores),)))

    @override
    def stratify_column(self, target: Column) -> Stratification:
        if target.kind == "nominal":
            return np.arange(target.n_levels)[:, None] == target.levels.codes, None
        return None, encode_quantity(target)[:, 0]

    @override
    def stratify_batch(self, target: Array) -> Stratification:
        return (target.T, None) if target.shape[1] > 1 else (None, target[:, 0])


class EqualOpportunity(TrainingCriterion):
    """The scores are independent of the attribute in the rows whose target is `pos_label`."""

    name = "equal_opportunity"
    description = "rows with the positive true outcome get the same predictions in every group"
    headline_metric = "tpr"

    @override
    def build_sample(self, scores: Variable, sensitive: Variable, target: Column | None) -> Sample:
        return Sample(scores, sensitive)

    @override
    def select_rows(self, target: Column | None) -> IntArray:
        assert target is not None
        return np.flatnonzero(require_positive_rows(target, self.pos_label))

    @override
    def is_applicable(self, target: Column | None) -> bool:
        if target is None:
            return False
        is_positive = mark_positive_rows(target, None)
        return self.pos_label is not None or (is_positive is not None and bool(is_positive.any()))

    @override
    def compare_rates(self, rates: FloatArray) -> dict[str, float]:
        return {"deo": np.ptp(rates)}

    @override
    def stratify_column(self, target: Column) -> Stratification:
        return require_positive_rows(target, self.pos_label)[None], None

    @override
    def stratify_batch(self, target: Array) -> Stratification:
        if target.shape[1] == 1:
            return (target == self.pos_label).T, None
        return target[:, int(self.pos_label)][None], None


class Calibration(Criterion):
    """The target is independent of the attribute, given the scores."""

    name = "calibration"
    compared_noun = "true outcome"
    description = (
        "a prediction has the same meaning in every group, that is, the same true outcomes; this "
        "does not test whether probabilities are accurate"
    )

    @override
    def build_sample(self, scores: Variable, sensitive: Variable, target: Column | None) -> Sample:
        assert target is not None
        return Sample(Variable((target,)), sensitive, scores)


CRITERIA: dict[str, type[Criterion]] = {
    DemographicParity.name: DemographicParity,
    EqualizedOdds.name: EqualizedOdds,
    EqualOpportunity.name: EqualOpportunity,
    Calibration.name: Calibration,
}
TRAINING_CRITERIA = {
    name: criterion_type
    for name, criterion_type in CRITERIA.items()
    if issubclass(criterion_type, TrainingCriterion)
}


def create_training_criterion(name: str, pos_label: Any) -> TrainingCriterion:
    check_choice("criterion", name, TRAINING_CRITERIA)
    return TRAINING_CRITERIA[name](pos_label)


def _convert_to_classes(target: Column, scores: Variable) -> Column:
    """Make `target` nominal if it is discrete, or if its values repeat and include every score."""
    predictions, *other_columns = scores.columns
    predicts_labels = (
        not other_columns
        and predictions.kind == target.kind
        and target.levels.counts.min() > 1
        and bool(np.isin(predictions.levels.values, target.levels.values).all())
    )
    if not (has_groups(target) or predicts_labels):
        return target
    labels = np.array(get_level_labels(target), object)
    return Column(target.name, "nominal", target.levels.codes, labels)
