"""Penalty terms for the subgroups that violate a limit, with a Lagrange multiplier for each.

One strength for everything would flatten all scores for the sake of one small subgroup.
"""

from dataclasses import replace

import torch

from depstat.backend import IntArray
from depstat.fair_fit.estimators.objective import RELIABLE_GROUP_SIZE, PredictorObjective
from depstat.fair_fit.penalties.kernel import PenaltyInputs
from depstat.fair_fit.training.trainer import compute_update_factor
from depstat.fairness.comparisons.subgroups import SensitiveVariable
from depstat.fairness.fitting.constraints import ConstraintReport

MAX_SLOT_COUNT = 32
INITIAL_WEIGHT = 0.1
MAX_WEIGHT = 3.0

type SubgroupKey = tuple[int, int, int]
"""The index of the variable, the index of its partition, and the code of the subgroup."""


class SubgroupWeights:
    """Extends an additive penalty by a fixed number of slots, so that no tensor changes shape.

    Any other penalty gets no slots, and its strength then responds to every comparison.
    """

    def __init__(
        self, objective: PredictorObjective, variables: list[SensitiveVariable], indices: IntArray
    ) -> None:
        self.objective, self._variables, self._indices = objective, variables, indices
        self.weights: dict[SubgroupKey, float] = {}
        self._slots: list[SubgroupKey | None] = []
        if objective.state is None or not objective.kernel.is_additive:
            return
        subgroup_count = sum(len(p.labels) for variable in variables for p in variable.partitions)
        self._slots = [None] * min(subgroup_count, MAX_SLOT_COUNT)
        features = objective.state.attributes.flatten(1, 2)  # (c, d * q, n)
        padded = torch.nn.functional.pad(features, (0, 0, 0, len(self._slots)))[:, :, None]
        self.objective = replace(
            objective,
            state=objective.state._replace(attributes=padded).pack_rows(),
            subgroup_weights=padded.new_zeros(len(self._slots)),
        )

    def update_weights(self, report: ConstraintReport) -> float:
        """Update the multipliers, and return the largest ratio that the strength must control."""
        if not self._slots:
            return report.limit_ratio
        ratios: dict[SubgroupKey, float] = {}
        main_ratio = 0.0
        for index, comparisons in enumerate(report.comparisons):
            for estimate, ratio in comparisons:
                if estimate.position:
                    key = index, *estimate.position
                    ratios[key] = max(ratios.get(key, 0), ratio)
                elif estimate.kind == "attribute" and not self._variables[index].is_intersection:
                    main_ratio = max(main_ratio, ratio)
        weights = {
            key: max(self.weights.get(key, 0), INITIAL_WEIGHT * (ratio > 1))
            * compute_update_factor(ratio)
            for key, ratio in sorted(ratios.items(), key=lambda item: -item[1])
            if ratio > 1 or key in self.weights
        }
        largest = sorted(weights, key=lambda key: -weights[key])[: len(self._slots)]
        self.set_weights({key: min(weights[key], MAX_WEIGHT) for key in largest})
        # The strength must not fall while a subgroup violates, and takes over from a capped weight.
        is_capped = any(weights[key] > MAX_WEIGHT for key in largest)
        return max(main_ratio, min(report.limit_ratio, 1.2 if is_capped else 1.0))

    def set_weights(self, weights: dict[SubgroupKey, float]) -> None:
        self.weights, state, target = weights, self.objective.state, self.objective.subgroup_weights
        if state is None or target is None:
            return
        for key in (key for key in weights if key not in self._slots):
            slot = next(i for i, held in enumerate(self._slots) if held not in weights)
            self._slots[slot] = key
            variable, partition, code = key
            is_member = self._variables[variable].partitions[partition].codes == code
            indicator = torch.from_numpy(is_member[self._indices]).to(target.device).float()
            inputs = PenaltyInputs(
                indicator[None],
                torch.ones_like(indicator),
                state.strata,
                None,
                True,
                RELIABLE_GROUP_SIZE,
            )
            features = self.objective.kernel.prepare_state(inputs).attributes
            state.attributes[:, slot - len(self._slots)] = features[:, 0]
        target.copy_(torch.tensor([weights.get(key, 0.0) if key else 0.0 for key in self._slots]))
