"""The measures that training can minimize, and the kernel that evaluates each."""

from typing import Any

from depstat.fair_fit.penalties.density import ConditionalDensityKernel, DensityKernel
from depstat.fair_fit.penalties.distances import DistanceKernel
from depstat.fair_fit.penalties.kernel import PenaltyKernel
from depstat.fair_fit.penalties.kl import KL
from depstat.fair_fit.penalties.moments import AdaptiveKernel, MomentKernel
from depstat.fairness.criteria import TrainingCriterion
from depstat.measures import MEASURES
from depstat.measures.protocols import SupportsPenalty
from depstat.validation import check_choice

type PenaltyMethod = str | SupportsPenalty

KERNELS: dict[str, type[PenaltyKernel]] = {
    "adaptive": AdaptiveKernel,
    "moments": MomentKernel,
    "density": DensityKernel,
    "distances": DistanceKernel,
}


def get_penalties() -> dict[str, Any]:
    return {n: m for n, m in MEASURES.items() if isinstance(m, SupportsPenalty)} | {KL.name: KL()}


def resolve_penalty(penalty: PenaltyMethod, argument: str) -> Any:
    """Return the measure for a name, a measure or its class. `argument` is for error messages."""
    if isinstance(penalty, SupportsPenalty):
        return penalty() if isinstance(penalty, type) else penalty
    check_choice(argument, penalty, get_penalties())
    return get_penalties()[penalty]


def create_kernel(measure: SupportsPenalty, criterion: TrainingCriterion) -> PenaltyKernel:
    spec = measure.describe_penalty()
    if spec.kernel == "density" and not spec.uses_ranks and criterion.conditions_on_target:
        return ConditionalDensityKernel(spec)
    return KERNELS[spec.kernel](spec)
