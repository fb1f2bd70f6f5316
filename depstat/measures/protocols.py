"""The interface of a measure, and the optional capabilities that it can add.

`Measure` alone is enough for resampling tests, screens and power studies.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, runtime_checkable

from depstat.backend import NUMPY, Array, Backend, FloatArray
from depstat.data import Sample, Variable
from depstat.data.batch import SampleBatch
from depstat.features.basis import Features, FeatureWeights
from depstat.measures.moment_statistic import MomentStatistic
from depstat.measures.pair_statistic import PairStatistic
from depstat.measures.reductions import MomentReduction


class Measure(ABC):
    """Hashable settings of a statistic. A measure stores no data and no null distribution."""

    name: ClassVar[str]
    """The value of `method=` that selects it."""
    title: ClassVar[str]
    """Its name in the heading of a printed test."""
    symbol: ClassVar[str]
    """The label of the statistic in a printed test."""
    is_symmetric: ClassVar[bool] = True
    has_fine_scale_test: ClassVar[bool] = False
    """Whether `null="auto"` adds the spectral test of `inference.fine_scale`."""
    holds_gil: ClassVar[bool] = False
    """Whether its time is spent in Python code, so that parallel work needs processes."""

    @abstractmethod
    def bind_pair(self, x: Variable, y: Variable, backend: Backend = NUMPY) -> PairStatistic:
        """Return the statistic of two nonconstant variables. It may ignore `backend`."""

    def select_for_sample(self, x: Variable, y: Variable, needs_moments: bool = False) -> "Measure":
        """Return the measure to run on these variables, if another one suits them better.

        `needs_moments` means that the test will use the features, and not `bind_pair`.
        """
        return self

    def read_custom_sample(self, x: Any, y: Any) -> Sample | None:
        """Return the sample if x and y are not columns of observations for this measure."""
        return None

    def supports_weights(self, x: Variable, y: Variable) -> bool:
        """Return whether `bind_pair` uses frequency weights. If not, it receives repeated rows."""
        return False

    def get_degrees_of_freedom(self, sample: Sample) -> int | None:
        """Return the degrees of freedom if the test of `sample` is Pearson's, otherwise None."""
        return None


@runtime_checkable
class SupportsMoments(Protocol):
    """A measure that is, or is approximated by, a reduction of the cross-moments of features.

    This enables asymptotic p-values, p-values below the resampling floor and a continuous `given`.
    """

    def get_features(self, variable: Variable) -> Features: ...

    def get_reduction(self, x: FeatureWeights, y: FeatureWeights) -> MomentReduction: ...

    def bind_moments(
        self, x: Variable, y: Variable, backend: Backend = NUMPY
    ) -> MomentStatistic: ...

    def select_for_residuals(self) -> "SupportsMoments":
        """Return the measure to apply to the residuals of a regression."""
        return self


@runtime_checkable
class SupportsBatches(Protocol):
    """A measure that is vectorized over the replicates of a power study."""

    def evaluate_batch(self, batch: SampleBatch, backend: Backend) -> FloatArray | None:
        """Return one statistic for each replicate, or None if `batch` has no fast path."""

    def bind_untied_ranks(self, n: int) -> PairStatistic | None:
        """Return the statistic of any `n` untied rows, or None if it depends on their values."""


@runtime_checkable
class SupportsEstimate(Protocol):
    """A measure whose unconditional tests report its own correlation coefficient."""

    estimate_name: ClassVar[str]

    def compute_estimate(self, x: Variable, y: Variable) -> float: ...


@dataclass(frozen=True, kw_only=True)
class PenaltySpec:
    """A measure's training penalty, described without torch.

    `kernel` selects the differentiable component of `fair_fit` that evaluates it:

    - "adaptive": an unbiased chi-squared divergence of soft ranks.
    - "moments": `reduce` of the (..., p, q) cross-moments of features of soft ranks.
    - "density": `reduce` of a (..., a, b) kernel density on a grid.
    - "distances": the squared distance correlation.
    """

    kernel: Literal["adaptive", "moments", "density", "distances"]
    reduce: Callable[[Array], Array] | None = None
    build_features: Callable[[Array], Array] | None = None
    """Maps (..., 1) ranks to (..., p) features that need whitening. None means cosines."""
    compute_damping: Callable[[Array, int], Array] | None = None
    """Maps the orders of the cosines, and the row count, to their weights."""
    uses_ranks: bool = True
    """False if the penalty depends on the values, so that it needs probabilities, not logits."""


@runtime_checkable
class SupportsPenalty(Protocol):
    """A measure that `fair_fit` can minimize."""

    def describe_penalty(self) -> PenaltySpec: ...
