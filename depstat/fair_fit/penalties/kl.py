"""Mutual information as a penalty."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from torch import Tensor

from depstat.measures.protocols import PenaltySpec
from depstat.validation import check_choice


@dataclass(frozen=True, kw_only=True)
class KL:
    """The mutual information of a kernel density estimate. It is a penalty, and not a test.

    Parameters
    ----------
    margins : {"rank", "standard"}
        Whether the density is that of the ranks or of the standardized values, as for `HGR`.

    Examples
    --------
    >>> import torch
    >>> from depstat.fair_fit import Penalty
    >>> age = torch.linspace(20, 60, 500)
    >>> bool(Penalty(KL(margins="standard"))(age, age) > 0.5)
    True
    """

    margins: Literal["rank", "standard"] = "rank"
    name: ClassVar[str] = "kl"

    def __post_init__(self) -> None:
        check_choice("margins", self.margins, ("rank", "standard"))

    def describe_penalty(self) -> PenaltySpec:  # numpydoc ignore=GL08
        uses_ranks = self.margins == "rank"
        return PenaltySpec(kernel="density", reduce=_compute_information, uses_ranks=uses_ranks)


def _compute_information(density: Tensor) -> Tensor:
    joint = density / density.sum((-2, -1), keepdim=True)
    log_margins = joint.sum(-1, keepdim=True).log() + joint.sum(-2, keepdim=True).log()
    return (joint * (joint.log() - log_margins)).sum((-2, -1))
